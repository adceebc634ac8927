"""What a column of a sample is: a feature of some type, or something to leave out."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

from streamnb.schema.values import reading, truth
from streamnb.transports.files.decimals import readings

CONSTANT, IDENTIFIER, TIMESTAMP, MIXED = (
    "it never varies",
    "it identifies an event",
    "it is a time",
    "its values are of mixed kinds",
)
_DATES = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ][A-Z][a-z]{2}[- ]\d{2,4}"
_TIME_VALUE = re.compile(rf"({_DATES}|\d\d?:\d\d)([T ,:].*)?")
_ID_WORDS = frozenset({"id", "uid", "udi", "uuid", "guid", "key", "serial", "index", "row", "no", "nr", "unnamed"})
_CODE_WORDS = _ID_WORDS | {"code", "zip", "postcode"}
_TIME_WORDS = frozenset({"timestamp", "ts", "date", "datetime", "epoch"})
_NEARLY_ALL = 0.98
_CODE = re.compile(r"0\d+|\d{16,}")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?|-+")
_WITH_UNIT = re.compile(r"[$€£¥] ?-?[\d.,]+|-?[\d.,]+ ?[%$€£¥]|-?\d*[.,]\d+ ?[^\d\s]{1,4}")
WITH_UNITS = "its numbers carry a unit or a sign; export them bare"


class Column(NamedTuple):
    name: str
    values: list[Any]  # None where missing
    type: str | None = None
    left_out: str | None = None
    size: int | None = None
    has_bad_values: bool = False


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def is_named_like_an_id(name: str) -> bool:
    return not _ID_WORDS.isdisjoint(words(name))


def looks_numeric(values: list[Any]) -> bool:
    """Of a table's cells, under either decimal mark. Digits after a leading zero are a code."""
    cells = {value for value in values if value is not None}
    if any(_CODE.fullmatch(cell) for cell in cells):
        return False
    numeric = {cell for cell in cells if readings(cell) or _parses(reading, cell)}
    return _nearly_all([value in numeric for value in values if _counts(value)])


def classify(name: str, values: list[Any]) -> Column:
    present = [value for value in values if value is not None]
    if any(isinstance(value, list | dict) for value in present):
        return _classify_collection(name, values, present)
    distinct = set(present)
    if len(distinct) <= 1 and (not distinct or len(present) > _NEARLY_ALL * len(values)):
        return Column(name, values, left_out=CONSTANT)
    if all(_parses(truth, value) for value in distinct):
        return Column(name, values, "bernoulli")
    numeric = {value for value in distinct if _parses(reading, value) and not _CODE.fullmatch(str(value))}
    if _nearly_all([value in numeric for value in present if _counts(value)]):
        column = _classify_numbers(name, [reading(value) if value in numeric else None for value in values])
        return column._replace(has_bad_values=column.type == "number" and numeric != distinct)
    if len(distinct) > 20 and _nearly_all([bool(_WITH_UNIT.fullmatch(str(value))) for value in present]):
        return Column(name, values, left_out=WITH_UNITS)
    return _classify_strings(name, values, list(map(str, present)))


def _classify_collection(name: str, values: list[Any], present: list[Any]) -> Column:
    if not all(isinstance(value, list | dict) for value in present):
        return Column(name, values, left_out=MIXED)
    items = [item for value in present for item in (value.values() if isinstance(value, dict) else value)]
    if any(isinstance(item, list | dict) for item in items):
        return Column(name, values, left_out=MIXED)
    sizes = {len(value) if isinstance(value, list) else 0 for value in present}
    if len(sizes) == 1 and sizes != {0} and all(type(item) in (int, float, type(None)) for item in items):
        return Column(name, values, "vector", size=sizes.pop())
    return Column(name, values, "multinomial")


def _classify_numbers(name: str, values: list[Any]) -> Column:
    present = [value for value in values if value is not None]
    if not present:
        return Column(name, values, left_out=CONSTANT)
    whole, unique = all(value.is_integer() for value in present), len(set(present)) == len(values)
    rising = len(present) >= 5 and all(a <= b for a, b in pairwise(present))
    in_epoch_range = any(1e9 * scale < min(present) and max(present) < 4e9 * scale for scale in (1, 1e3, 1e6, 1e9))
    if not _TIME_WORDS.isdisjoint(words(name)) or (in_epoch_range and (rising or {"time", "at"} & words(name))):
        return Column(name, values, left_out=TIMESTAMP)
    counts_rows = rising and max(present) - min(present) == len(present) - 1
    if whole and unique and (counts_rows or is_named_like_an_id(name)):
        return Column(name, values, left_out=IDENTIFIER)
    if whole and not _CODE_WORDS.isdisjoint(words(name) - {"no", "index"}):
        return Column(name, values, "categorical")
    return Column(name, values, "number")


def _classify_strings(name: str, values: list[Any], present: list[str]) -> Column:
    if _nearly_all([bool(_TIME_VALUE.fullmatch(text)) for text in present]):
        return Column(name, values, left_out=TIMESTAMP)
    variety, length = len(set(present)) / len(present), sum(len(text.split()) for text in present) / len(present)
    unspaced = sum(len(text) for text in present if not text.isascii()) / len(present) > 8
    if (
        variety > 0.9
        and length < 1.5
        and not unspaced
        and (is_named_like_an_id(name) or (variety == 1 and len(present) >= 20))
    ):
        return Column(name, values, left_out=IDENTIFIER)
    is_text = (length >= 3 or unspaced) and (variety > 0.3 or len(set(present)) > 50 or length >= 6)
    return Column(
        name, values, "text" if is_text and all(isinstance(value, str | None) for value in values) else "categorical"
    )


def _counts(value: Any) -> bool:
    """Whether a cell says anything about its column's type."""
    return value is not None and not _SPREADSHEET_ERROR.fullmatch(str(value))


def _parses(parse: Any, value: Any) -> bool:
    try:
        parse(value)
    except ValueError:
        return False
    return True


def _nearly_all(verdicts: list[bool]) -> bool:
    return bool(verdicts) and sum(verdicts) >= _NEARLY_ALL * len(verdicts) - (len(verdicts) >= 10)
