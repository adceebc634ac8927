"""Numbers among a column's values, and what stands in for a number that is missing."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from streamnb.onboarding.names import may_be_a_code, may_be_an_id
from streamnb.schema.values import reading
from streamnb.transports.files.decimals import is_placeholder, readings
from streamnb.transports.files.usual import is_number

MOST_WORDS = 12  # more different words than this are no set of placeholders
_DIGITS_OF_A_CODE = re.compile(r"0\d+|\d{16,}")
# What a person would call a number, though no parser here reads it: <0.5, 1 1/2", 1.2x10^3, pH 7.1 or 0x1F.
_LIKE_A_NUMBER = re.compile(
    r"(?:[<>≤≥~≈±= ]*|\D{1,5}[ =:](?=-?\d+[.,]\d))[-+−(]?[$€£¥₹]?(?!\d+\.\d+\.\d)[.,]?\d[\d.,' ]*"
    r"(?:/\d+|[x×*] ?10\^?-?\d+|± ?[\d.,]+)?\D{0,12}[23]?|0x[0-9a-f]+",
    re.IGNORECASE,
)
_REPEATED_DIGITS = re.compile(r"9{2,}[0-8]?|8{4,}|7{4,}")
_REGISTER_ENDS = {str(2**bits - less) for bits in (7, 8, 15, 16, 31, 32) for less in (0, 1)}
_Value = TypeVar("_Value")


def is_reading(value: object) -> bool:
    """Whether a `number` feature takes it, if only as a missing value."""
    if type(value) is float or type(value) is int:
        return True
    try:
        reading(value)
    except ValueError:
        return False
    return True


def is_like_a_number(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= 40 and (is_number(value) or _LIKE_A_NUMBER.fullmatch(value.strip()) is not None)
    return type(value) in (int, float)


def has_digits_of_a_code(value: object) -> bool:
    """A leading zero, or more digits than a measurement has."""
    return isinstance(value, str) and _DIGITS_OF_A_CODE.fullmatch(value) is not None


def is_mostly(is_numeric: Callable[[_Value], bool], counts: Counter[_Value]) -> bool:
    """Placeholders do not count. Nor do a few words beside many different numbers: a sensor may be down for long."""
    telling = [value for value in counts if not (isinstance(value, str) and is_placeholder(value[:100]))]
    numbers = set(filter(is_numeric, telling))
    others = set(telling) - numbers
    if len(numbers) >= max(8, 2 * len(others)) and len(others) <= MOST_WORDS:
        return True
    return bool(numbers) and sum(counts[value] for value in numbers) >= sum(counts[value] for value in others)


def looks_numeric(name: str, cells: list[str]) -> bool:
    """Whether a table's column is to be read as numbers. Ids and codes stay as they are written."""
    counts = Counter(cells)
    has_fractions = any(("." in cell or "," in cell) and "E+" not in cell and is_number(cell) for cell in counts)
    if not has_fractions and any(map(has_digits_of_a_code, counts)):
        return False
    if not has_fractions and (may_be_an_id(name) or may_be_a_code(name)):
        return all("E+" not in cell for cell in counts) and is_mostly(lambda cell: bool(readings(cell)), counts)
    return is_mostly(is_number, counts)


def fault_codes(numbers: Iterable[float]) -> list[float]:
    """Values that lie far from all the others, and that either look like a code or recur exactly.

    The gap is measured in spans of the other values. It must be wide, since 999 may as well be a price.

    >>> fault_codes([176.9, 192.3, -9999, 180.5, 6553.5, 184.9, 199, 177.0]), fault_codes([3, 12, 40, 99, 7, 61])
    ([-9999, 6553.5], [])
    """
    counts = Counter(numbers)
    values = sorted(counts)
    odd = {value for value in [*values[:4], *values[-4:]] if _looks_like_a_code(value)}
    usual = [value for value in values if value not in odd]
    codes = []
    for end in (0, -1):
        rest = usual[1:] if end == 0 else usual[:-1]
        if len(rest) >= 10 and usual[end] and counts[usual[end]] >= 3 and _spans_away(usual[end], rest) > 10:
            codes.append(usual[end])
            usual = rest
    for value in odd:
        if len(usual) >= (1 if abs(value) >= 999 else 5):
            is_only_negative = value <= -99 and usual[0] >= 0
            if is_only_negative or _spans_away(value, usual) > 3:
                codes.append(value)
    return sorted(codes)


def has_lone_zeros(numbers: Iterable[float]) -> bool:
    """Zeros far below every other reading, which may be a dead sensor or a stopped machine."""
    others = sorted(values := set(numbers))[1:]
    return len(others) >= 10 and min(values) == 0 and _spans_away(0, others) > 3


def _looks_like_a_code(value: float) -> bool:
    """Nines, or the end of a register's range. A gateway may have scaled either by a power of ten."""
    digits = f"{abs(value):.12g}".replace(".", "")
    is_round = abs(value) >= 1e6 and digits.partition("e")[0].rstrip("0") == "1"
    has_pattern = digits in _REGISTER_ENDS or _REPEATED_DIGITS.fullmatch(digits) is not None
    return value in (-1, -1000) or is_round or (has_pattern and abs(value) >= 99)


def _spans_away(value: float, ordered: list[float]) -> float:
    span = ordered[-1] - ordered[0] or abs(ordered[0]) or 1
    return max(ordered[0] - value, value - ordered[-1]) / span
