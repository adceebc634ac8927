"""Paths to the values inside a document.

| Step | Goes to |
| --- | --- |
| `oven.temp` | A field of an object |
| `values.0` | An item of a list, by position |
| `values[id=oven.temp]` | The first object of a list whose `id` is `oven.temp` |
| `oven.*`, `values[id=*]` | Every field; every object that has an `id` |

Names may hold dots and brackets of their own, so a key that spells the rest of a path wins over taking it apart.
A string that holds a JSON object or list is entered as if it were one.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from streamnb.errors import EventError
from streamnb.schema.event_settings import Limits
from streamnb.schema.lenient_json import loads
from streamnb.schema.values import as_text

ABSENT = object()  # as opposed to null
LONGEST_NAME = 256  # that a pattern can match
_SELECTION = re.compile(r"([^.]*?)\[([^=.\[\]]+)=((?:[^\[\]]|\[[^\[\]]*\])*)\](?:\.|$)")
_INTO_A_LIST = re.compile(r"\[[^=.\[\]]+=.*?\](?=\.|$)|\.\d+(?=\.|$)")
_OPENS_JSON = re.compile(r"\s*[\[{]")
_DEEPEST = 250  # that any config allows


class _Index(NamedTuple):
    items: Sequence[object]  # held, so that no other list can get its id()
    by_tag: dict[str, object]


class Unpacker:
    """Opens up one document, within any limits. Each string is parsed once, and each list is indexed once."""

    __slots__ = ("_added_bytes", "_indexes", "_limits", "_unpacked")

    def __init__(self, limits: Limits | None = None) -> None:
        self._limits = limits
        self._unpacked: dict[tuple[str, int], object] = {}
        self._indexes: dict[tuple[int, str], _Index] = {}  # by the list's id(), and the field
        self._added_bytes = 0

    def add_bytes(self, count: int) -> None:
        """For a short value that stands for a longer text."""
        self._added_bytes += count
        self._check_size(self._added_bytes)

    def by_tag(self, items: Sequence[object], field: str) -> dict[str, object]:
        """The first object of a list that has each value of `field`, by that value as text."""
        if (id(items), field) not in self._indexes:
            found: dict[str, object] = {}
            for item in items:
                with suppress(ValueError):
                    if isinstance(item, dict) and (tag := as_text(item.get(field))):
                        found.setdefault(tag, item)
            self._indexes[id(items), field] = _Index(items, found)
        return self._indexes[id(items), field].by_tag

    def unpack(self, text: str, depth: int) -> object:
        """The object or list in a string that lies within `depth` others, or else None."""
        if not _OPENS_JSON.match(text):
            return None
        if (text, depth) not in self._unpacked:
            self._unpacked[text, depth] = self._parse(text.encode(errors="surrogatepass"), depth)
        return self._unpacked[text, depth]

    def _check_size(self, size: int) -> None:
        if self._limits and size > (most := self._limits.max_event_bytes):
            raise EventError("too_large", f"once unpacked, the event is over limits.max_event_bytes ({most})")

    def _parse(self, data: bytes, depth: int) -> object:
        limits = self._limits
        self._check_size(len(data))
        room = (limits.max_depth if limits else _DEEPEST) - depth
        try:
            value = loads(data)
        except EventError as error:
            if "depth" not in error.message:  # the parser's own limit
                return None
        else:
            if data.count(b"{") + data.count(b"[") <= room or _is_within(value, room):
                return value
        if limits:
            message = (
                f"with the JSON in its strings, the event is nested deeper than limits.max_depth ({limits.max_depth})"
            )
            raise EventError("too_deep", message)
        return None


def _is_within(value: object, depth: int) -> bool:
    level = [value]
    for _ in range(depth):
        items = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = [item for each in items for item in each if isinstance(item, dict | list)]
        if not level:
            return True
    return False


class _Selection(NamedTuple):
    """`holder[field=wanted].rest`"""

    holder: str
    field: str
    wanted: str
    rest: str | None


class _Step(NamedTuple):
    """A path's first step."""

    key: str
    rest: str | None
    position: int | None  # if the key is a number
    selection: _Selection | None


@lru_cache(maxsize=16_384)
def _first_step(path: str) -> _Step:
    key, dot, rest = path.partition(".")
    position = int(key) if key.isascii() and key.isdigit() and len(key) < 10 else None
    selection = None
    if match := _SELECTION.match(path):
        selection = _Selection(match[1], match[2], match[3], path[match.end() :] or None)
    return _Step(key, rest if dot else None, position, selection)


def is_path(name: str) -> bool:
    return "." in name or _first_step(name).selection is not None


def without_list_steps(path: str) -> str:
    """
    >>> without_list_steps("runs.0.values[id=oven.temp].at")
    'runs.values.at'
    """
    return _INTO_A_LIST.sub("", path)


def root(path: str) -> str:
    """The top-level field that a path goes into.

    >>> root("oven.temp"), root("values[id=oven.temp].v"), root("Torque [Nm]")
    ('oven', 'values', 'Torque [Nm]')
    """
    step = _first_step(path)
    return step.selection.holder if step.selection else step.key


def find(value: object, path: str | None, unpacker: Unpacker, depth: int = 0) -> object:
    """The value at a path with no `*`, or ABSENT.

    >>> tags = {"values": [{"id": "oven.temp", "v": '{"celsius": 181}'}]}
    >>> find(tags, "values[id=oven.temp].v.celsius", Unpacker()), find(tags, "values.0.id", Unpacker())
    (181, 'oven.temp')
    """
    while path is not None:
        if isinstance(value, str):
            value = unpacker.unpack(value, depth)
        if isinstance(value, dict) and path in value:
            return value[path]
        key, rest, position, selection = _first_step(path)
        depth += 1
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif selection:
            holder, field, wanted, rest = selection
            value = _tagged(value, holder, field, unpacker, depth).get(wanted, ABSENT)
            depth += bool(holder)
        elif position is not None and isinstance(value, list | tuple) and position < len(value):
            value = value[position]
        else:
            return ABSENT
        path = rest
    return value


def reach(
    value: object, path: str | None, unpacker: Unpacker, prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, object]]:
    """The values at a path, with their full names. A step with a `*` stands for every key or tag.

    >>> list(reach({"oven": {"top": 180, "floor": 175}}, "oven.*", Unpacker()))
    [('oven.top', 180), ('oven.floor', 175)]
    >>> list(reach({"values": [{"id": "top", "v": 180}]}, "values[id=*].v", Unpacker()))
    [('values[id=top].v', 180)]
    """
    if len(prefix) > LONGEST_NAME + 1:  # or one long key would be copied into the name of everything under it
        return
    if path is None:
        yield prefix[:-1], value
        return
    if "*" not in path:
        if (found := find(value, path, unpacker, depth)) is not ABSENT:
            yield prefix + path, found
        return
    if isinstance(value, str):
        value = unpacker.unpack(value, depth)
    if isinstance(value, dict) and path in value:
        yield prefix + path, value[path]
    key, rest, position, selection = _first_step(path)
    depth += 1
    if selection:
        holder, field, wanted, after = selection
        for tag, item in _tagged(value, holder, field, unpacker, depth).items():
            if tag == wanted or "*" in wanted:
                yield from reach(item, after, unpacker, f"{prefix}{holder}[{field}={tag}].", depth + bool(holder))
    if isinstance(value, dict):
        for name in value if "*" in key else value.keys() & {key}:
            if rest is None:
                yield f"{prefix}{name}", value[name]
            else:
                yield from reach(value[name], rest, unpacker, f"{prefix}{name}.", depth)
    elif position is not None and isinstance(value, list | tuple) and position < len(value):
        yield from reach(value[position], rest, unpacker, f"{prefix}{key}.", depth)


def _tagged(value: object, holder: str, field: str, unpacker: Unpacker, depth: int) -> dict[str, object]:
    """The objects of the list `value[holder]`, by their `field`. With no holder, `value` is the list."""
    if holder:
        value = value.get(holder) if isinstance(value, dict) else None
    if isinstance(value, str):
        value = unpacker.unpack(value, depth)
    return unpacker.by_tag(value, field) if isinstance(value, list | tuple) else {}
