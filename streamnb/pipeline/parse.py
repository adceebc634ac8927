"""JSON to events, within the limits on size and depth."""

import codecs
import math
import re
from typing import Any

import numpy as np
import orjson

from streamnb.errors import EventError, shown
from streamnb.model.compiled import Array, kernel
from streamnb.model.features.block import Event, Problems
from streamnb.model.spec import Limits

_MAY_BE_INFINITE = re.compile(rb"NaN|Infinity|[eE]\+?\d{3}|(?<!\d)\d{309}")
_STRING_OR_NUMBER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(-?(?:NaN|Infinity|(?<![\d.])(?:\d{309,}+|\d++(?:\.\d++)?[eE]\+?\d{3,}+)))', re.DOTALL
)


def parse_batch(values: list[Any], limits: Limits, faults: Problems) -> list[Event]:
    """One event for each value. A tombstone, or a value with a fault, becomes an empty one."""
    try:
        longest = max(map(len, values), default=0)
        if longest <= limits.max_event_bytes and (longest <= 2 * limits.max_depth or _shallow(values, limits)):
            events = list(map(orjson.loads, values))
            if set(map(type, events)) <= {dict}:
                return events
    except (TypeError, orjson.JSONDecodeError):
        pass
    events = []
    for row, value in enumerate(values):
        try:
            events.append({} if value is None or row in faults else parse_one(value, limits))
        except EventError as error:
            events.append({})
            faults[row] = error
    return events


def parse_one(value: bytes, limits: Limits) -> Event:
    if len(value) > limits.max_event_bytes:
        raise EventError("too_large", f"the event is over limits.max_event_bytes ({limits.max_event_bytes})")
    if len(value) > 2 * limits.max_depth and not _shallow([value], limits):
        raise EventError("too_deep", f"the event is nested deeper than limits.max_depth ({limits.max_depth})")
    event = loads(value)
    if type(event) is not dict:
        raise EventError("not_an_object", f"an event must be a JSON object, not {shown(event)}")
    return event


def loads(value: bytes) -> Any:
    """JSON, in which the NaN and Infinity that Python's own encoder writes are read as null."""
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        value = value.removeprefix(codecs.BOM_UTF8)
    if _MAY_BE_INFINITE.search(value):
        value = _STRING_OR_NUMBER.sub(lambda m: b"null" if m[1] and not math.isfinite(float(m[1])) else m[0], value)
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        raise EventError("bad_json", f"not valid JSON: {error.msg} (at character {error.pos + 1})") from None


def _shallow(values: list[bytes], limits: Limits) -> bool:
    sizes = np.fromiter(map(len, values), np.int64, len(values))
    return _deepest(np.frombuffer(b"".join(values), np.uint8), sizes, limits.max_depth) <= limits.max_depth


@kernel
def _deepest(data: Array, sizes: Array, limit: int) -> int:
    """The deepest nesting among those values that have more than `limit` opening brackets at all."""
    deepest = start = 0
    for size in sizes:
        value, brackets = data[start : start + size], np.int32(0)
        start += size
        for i in range(len(value)):
            brackets = np.int32(brackets + ((value[i] | 32) == ord("{")))  # setting that bit turns [ into {
        depth, quoted, escaped = 0, False, False
        for i in range(len(value) if brackets > limit else 0):
            if escaped:
                escaped = False
            elif quoted:
                quoted, escaped = value[i] != ord('"'), value[i] == ord("\\")
            else:
                quoted = value[i] == ord('"')
                depth += int((value[i] | 32) == ord("{")) - int((value[i] | 32) == ord("}"))
                deepest = max(deepest, depth)
    return deepest


def warm_up() -> None:
    _shallow([b"{}"], Limits())
