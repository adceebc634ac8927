"""What a field's name suggests."""

import re
from collections.abc import Collection

from streamnb.errors import shown

_SURE_ID_WORDS = frozenset({"id", "uid", "udi", "uuid", "guid", "serial", "sn", "barcode", "unnamed"})
_ID_WORDS = _SURE_ID_WORDS | {"key", "index", "row", "no", "nr"}
_CODE_WORDS = (_ID_WORDS | {"code", "zip", "postcode"}) - {"no", "index"}
_THINGS = frozenset({"part", "record", "seq", "sequence"})  # as a whole name
_TIME_WORDS = frozenset({"timestamp", "ts", "date", "datetime", "epoch"})
_EVENT_WORDS = frozenset({"event", "source", "sample", "created", "utc", "ms", "s"})  # beside one for time
_TAG_WORDS = frozenset({"tag", "tagname", "sensor", "variable", "metric", "parameter", "signal", "channel", "name"})
_MACHINE_WORDS = frozenset({"machine", "line", "station", "device", "asset", "equipment", "plant", "site", "host"})
_REMARK_WORDS = frozenset({"quality", "status", "uom", "units", "description", "q"})
_LOT_WORDS = frozenset({"lot", "batch"})
_AUTHOR_WORDS = frozenset({"author", "user", "username", "sender", "from", "account", "poster", "uid", "handle"})
_NAMING_WORDS = _CODE_WORDS | {"name", "no", "num", "number"}
# Steps of a path that only carry a value, in OPC UA, in gateways' lists of tags, and in Avro's JSON.
_CARRIERS = re.compile(r"\d+|messages|payload|values?|v|data|body|string|double|float|int|long|boolean", re.IGNORECASE)
_SELECTION = re.compile(r"[^.]*\[[^=.\[\]]+=(.*?)\](?=\.|$)")
_NAMED = 3


def short_name(path: str) -> str:
    """
    >>> short_name("Messages.0.Payload.torque.Value"), short_name("values[id=Oven.Temp].v"), short_name("value")
    ('torque', 'Oven.Temp', 'value')
    """
    steps = _SELECTION.sub(r"\1", path).split(".")
    return ".".join(step for step in steps if not _CARRIERS.fullmatch(step)) or path


def words(path: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", short_name(path)).lower()))


def is_surely_an_id(path: str) -> bool:
    return not _SURE_ID_WORDS.isdisjoint(words(path))


def may_be_an_id(path: str) -> bool:
    return not _ID_WORDS.isdisjoint(words(path)) or short_name(path).lower() in _THINGS


def may_be_a_code(path: str) -> bool:
    return not _CODE_WORDS.isdisjoint(words(path))


def is_a_time(path: str) -> bool:
    return not _TIME_WORDS.isdisjoint(words(path))


def is_an_event_time(path: str) -> bool:
    """
    >>> [is_an_event_time(name) for name in ("Time", "eventTimestamp", "created_at", "birth_date", "cycle_time")]
    [True, True, True, False, False]
    """
    own = words(path.rpartition(".")[2])
    return _only(own, _TIME_WORDS | {"time", "stamp", "t", "at"}, _EVENT_WORDS)


def is_a_tag(path: str) -> bool:
    return not _TAG_WORDS.isdisjoint(words(path))


def is_a_remark(path: str) -> bool:
    """On a historian's reading."""
    return not _REMARK_WORDS.isdisjoint(words(path))


def is_a_machine(path: str) -> bool:
    """
    >>> [is_a_machine(name) for name in ("machine", "Line No", "meta.deviceId", "line_speed", "id")]
    [True, True, True, False, False]
    """
    return _names_one_of(path, _MACHINE_WORDS)


def is_a_lot(path: str) -> bool:
    return _names_one_of(path, _LOT_WORDS)


def is_an_author(path: str) -> bool:
    return _names_one_of(path, _AUTHOR_WORDS)


def _names_one_of(path: str, things: frozenset[str]) -> bool:
    steps = short_name(path).split(".")
    return any(_only(words(".".join(steps[-count:])), things, _NAMING_WORDS) for count in (1, 2))


def _only(own: set[str], wanted: frozenset[str], allowed: frozenset[str]) -> bool:
    return not own.isdisjoint(wanted) and own <= wanted | allowed


def listed(values: Collection[object], most: int = _NAMED) -> str:
    """
    >>> listed(["a", "b", "c", -1, "e"], most=4)
    "'a', 'b', 'c', -1 and 1 more"
    """
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, list(values)[:most])) + more
