"""What a field's name suggests."""

import re
from collections.abc import Collection

from streamnb.errors import shown

_SURE_ID_WORDS = frozenset({"id", "uid", "udi", "uuid", "guid", "serial", "sn", "barcode", "unnamed"})
_ID_WORDS = _SURE_ID_WORDS | {"key", "index", "row", "no", "nr"}
_CODE_WORDS = (_ID_WORDS | {"code", "zip", "postcode"}) - {"no", "index"}
_THINGS = frozenset({"part", "record", "seq", "sequence"})  # as a whole name
_TIME_WORDS = frozenset({"timestamp", "ts", "date", "datetime", "epoch"})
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


def listed(values: Collection[object], most: int = _NAMED) -> str:
    """
    >>> listed(["a", "b", "c", -1, "e"], most=4)
    "'a', 'b', 'c', -1 and 1 more"
    """
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, list(values)[:most])) + more
