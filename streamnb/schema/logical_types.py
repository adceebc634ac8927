"""Decimals and times, as Avro, Protobuf and Kafka Connect pack them, turned into the values that JSON would hold.

None of these raises. A time that no calendar holds is a sentinel, and stays the number that it was.
"""

from datetime import datetime, timedelta
from decimal import Decimal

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


def time_of_day(count: int, per_second: int) -> str | int:
    if not 0 <= count < 86_400 * per_second:
        return count
    return (_EPOCH + timedelta(0, 0, count * 10**6 // per_second)).time().isoformat()
