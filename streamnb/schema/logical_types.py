"""Decimals and times, as Avro, Protobuf, Kafka Connect and MongoDB pack them, turned into plain JSON values.

None of these raises. A time that no calendar holds is a sentinel, and stays the number that it was.
"""

import math
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

_EPOCH = datetime(1970, 1, 1)
_LONGEST_DECIMAL = 1024  # bytes; turning an integer into digits takes quadratic time
_EXACT_POWERS = range(1, 23)  # of ten, in a float


def decimal(unscaled: bytes, scale: int) -> int | float | str | None:
    """From a big-endian integer, divided by ten `scale` times. It is text if a JSON number would lose digits.

    >>> decimal(b"\\x10\\xb8", 2), decimal(b"\\xff", 0), decimal(b"\\x01" * 9, 0)
    (42.8, -1, '18519084246547628289')
    """
    if len(unscaled) > _LONGEST_DECIMAL:
        return None
    whole = int.from_bytes(unscaled, signed=True)
    if scale == 0 and abs(whole) < 2**63:
        return whole
    if scale in _EXACT_POWERS and abs(whole) < 10**15:
        return whole / 10.0**scale
    if abs(scale) > 2**31:
        return None
    exact = Decimal(f"{whole}e{-scale}")
    return float(exact) if scale and Decimal(repr(float(exact))) == exact else str(exact)


def timestamp(count: int, per_second: int, has_zone: bool = True) -> str | int:
    """
    >>> timestamp(1772352000100, 1000), timestamp(2**63 - 1, 1000)
    ('2026-03-01T08:00:00.100000Z', 9223372036854775807)
    """
    try:
        text = (_EPOCH + timedelta(0, 0, count * 10**6 // per_second)).isoformat()
    except OverflowError:
        return count
    return text + "Z" if has_zone else text


def date(days: int) -> str | int:
    try:
        return (_EPOCH + timedelta(days)).date().isoformat()
    except OverflowError:
        return days


def from_mongodb(value: object, is_numeric: bool = False) -> object:
    """Take a value out of its wrapper of MongoDB's Extended JSON. Anything else is returned as it is.

    A date is ISO 8601 text, or milliseconds if it `is_numeric`.

    >>> [from_mongodb(each) for each in ({"$oid": "65f1"}, {"$numberLong": "7"}, {"$date": 0}, {"a": 1})]
    ['65f1', 7, '1970-01-01T00:00:00Z', {'a': 1}]
    """
    if type(value) is not dict or not 1 <= len(value) <= 2:
        return value
    with suppress(ValueError, ArithmeticError):
        match value:
            case {"$binary": str(data), "$type": "04"} | {"$binary": {"base64": str(data), "subType": "04"}}:
                return str(UUID(bytes=b64decode(data)))
            case {"$binary": str(data)} | {"$binary": {"base64": str(data)}}:
                return data
            case _ if len(value) > 1:
                return value
            case {"$oid": str(text)} | {"$uuid": str(text)} | {"$symbol": str(text)}:
                return text
            case {"$numberLong": str(text)} | {"$numberInt": str(text)} if abs(int(text)) <= 2**63 - 1:
                return int(text)
            case {"$numberDouble": str(text)}:
                return float(text)
            case {"$numberDecimal": str(text)} | {"$numberLong": str(text)}:
                is_exact = not math.isfinite(number := float(text)) or Decimal(repr(number)) == Decimal(text)
                return number if is_exact else text
            case {"$date": int(count) | str(count) | {"$numberLong": str(count)}}:
                if isinstance(count, str) and not count.lstrip("-").isdigit():
                    moment = datetime.fromisoformat(count)
                    since = moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH.replace(tzinfo=UTC)
                    count = since // timedelta(milliseconds=1)
                return int(count) if is_numeric else timestamp(int(count), 1000)
    return value


def time_of_day(count: int, per_second: int) -> str | int:
    if not 0 <= count < 86_400 * per_second:
        return count
    return (_EPOCH + timedelta(0, 0, count * 10**6 // per_second)).time().isoformat()
