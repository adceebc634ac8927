"""Moments and lengths of time, both in milliseconds. A moment is counted from 1970, and is in UTC unless it says."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Annotated

from pydantic import AfterValidator

from streamnb.errors import EventError, shown
from streamnb.schema.logical_types import from_mongodb
from streamnb.schema.values import trimmed

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_END = 253_402_300_800_000  # of the year 9999
_MOST_SECONDS = 10**11  # in the year 5138. As milliseconds, it is in 1973
_LONGEST_TEXT = 64
_NUMBER = re.compile(r"-?\d+(\.\d*)?([eE]\+?\d+)?")
_DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d-%b-%Y", "%d-%b-%y"]  # none can be read in two ways
_CLOCKS = [" %H:%M:%S", " %H:%M:%S.%f", " %H:%M", " %I:%M:%S %p", " %I:%M %p", ""]
_DAY_OR_MONTH_FIRST = re.compile(r"\d\d?[/-]\d\d?[/-]\d\d")
_LENGTH = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)")
_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def milliseconds(value: object) -> int | None:
    """Read a moment. A number's size tells its unit. Returns None if it is missing, and raises EventError.

    >>> milliseconds("1970-01-02T01:00:00+01:00"), milliseconds(86400), milliseconds("02.01.1970 00:00")
    (86400000, 86400000, 86400000)
    """
    moment = None
    if isinstance(value, str):
        if not (text := trimmed(value)):
            return None
        moment = _from_text(text) if len(text) <= _LONGEST_TEXT else None
    elif type(value) is int or type(value) is float:
        moment = _from_number(value)
    elif value is None:
        return None
    elif (plain := from_mongodb(value)) is not value:
        return milliseconds(plain)
    if moment is None:
        raise EventError("bad_time", f"a time must be ISO 8601, or seconds or ms since 1970, not {shown(value)}")
    if not 0 <= moment < _END:
        raise EventError("bad_time", f"the time {shown(value)} is not between the years 1970 and 9999")
    return moment


def _from_number(number: float) -> int | None:
    if abs(number) < _MOST_SECONDS:
        return round(number * 1000)
    for per_millisecond in (1, 1000, 10**6):
        if abs(number) < _MOST_SECONDS * 1000 * per_millisecond:
            return int(number // per_millisecond)
    return None


def _from_text(text: str) -> int | None:
    if _NUMBER.fullmatch(text):
        return _from_number(int(text) if text.isdigit() else float(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if (spelled := _from_other_spelling(text)) is None:
            return None
        moment = spelled
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MILLISECOND


def _from_other_spelling(text: str) -> datetime | None:
    if _DAY_OR_MONTH_FIRST.match(text):
        message = f"the time {shown(text)} does not say whether the day or the month is first; write it as 2026-03-31"
        raise EventError("bad_time", message)
    with suppress(ValueError):
        return datetime.fromisoformat(text.upper().removesuffix(" UTC"))
    day, space, clock = text.partition(" ")
    for date in _DATES:
        with suppress(ValueError):
            datetime.strptime(day, date)
            for pattern in _CLOCKS:
                with suppress(ValueError):
                    return datetime.strptime(day + space + clock, date + pattern)
    with suppress(ValueError, OverflowError):
        return parsedate_to_datetime(text)
    return None


def missing_time(setting: str, field: str | None) -> EventError:
    """Return the error for an event with no time, where `setting` needs one."""
    if field:
        return EventError("missing_time", f"{setting} needs each event's time, and this one has none in {shown(field)}")
    remedy = 'name the field that holds it, as in time = "timestamp" under [events]'
    return EventError("missing_time", f"{setting} needs each event's time, and a file's rows have none: {remedy}")


def iso(moment: int) -> str:
    """
    >>> iso(86_400_000), iso(1500)
    ('1970-01-02T00:00:00Z', '1970-01-01T00:00:01.500Z')
    """
    text = (_EPOCH + moment * _MILLISECOND).isoformat(timespec="milliseconds" if moment % 1000 else "seconds")
    return text.replace("+00:00", "Z")


def length(text: str) -> int:
    """Read a length of time.

    >>> length("1.5s"), length("5m")
    (1500, 300000)
    """
    found = _LENGTH.fullmatch(text)
    if not found or not 1 <= float(found[1]) * _UNITS[found[2]] < _END:
        raise ValueError('should be a length of time in ms, s, m, h or d, as in "10m"')
    return round(float(found[1]) * _UNITS[found[2]])


def _checked(text: str) -> str:
    length(text)
    return text


Length = Annotated[str, AfterValidator(_checked)]
