"""What a column of a sample is: a feature of some type, or something to leave out.

A reading that is taken for a category or an id teaches nothing, and no later step would notice. So a column that is
mostly numbers is a `number`, or else carries a remark that says why not. Only a name such as `id` needs none.
"""

import re
import statistics
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from streamnb.errors import shown
from streamnb.onboarding import names, number_columns
from streamnb.schema.paths import ABSENT
from streamnb.schema.values import HUGE, class_key, folded, reading, truth
from streamnb.transports.files.damage import RoundedIds
from streamnb.transports.files.decimals import is_placeholder

EMPTY = "it is empty in every event"
CONSTANT = "it never varies"
IDENTIFIER = "it identifies an event"
TIMESTAMP = "it is a time"
MIXED = "its values are of mixed kinds"
UNREADABLE = "its numbers cannot be read as they are written"
_DATES = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4})|\d\d?[- ][A-Z][a-z]{2}[- ]\d{2,4}"
_TIME_VALUE = re.compile(rf"({_DATES}|\d\d?:\d\d)([T ,:].*)?")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?")
_PACKED_NUMBERS = re.compile(r"\[?(?:(?:\w+[=:] ?)?-?\d+(?:\.\d+)?(?:[,;|& ] ?|\]?$)){2,}")
_COLLECTIONS = (list, dict)
_NEARLY_ALL = 0.98
_FEW_VALUES = 12


class Column(NamedTuple):
    name: str
    values: list[object]  # as the feature would read them, with None where they are missing
    type: str | None = None
    left_out: str | None = None
    size: int | None = None
    missing: tuple[str | float, ...] = ()
    default: str | int | None = None
    case_sensitive: bool = False
    has_bad_values: bool = False  # that `missing` cannot list
    remarks: tuple[str, ...] = ()  # for warnings, each to follow the column's name

    def remarked(self, remark: str) -> "Column":
        return self._replace(remarks=(*self.remarks, remark))


def classify(name: str, given: list[object], is_from_a_database: bool = False) -> Column:
    """`given` has ABSENT where a record lacks the field."""
    values = [None if value is ABSENT else value for value in given]
    column = _classify(name, values, is_from_a_database)
    absent = sum(value is ABSENT for value in given)
    if column.type and absent >= 0.02 * len(given) and absent == values.count(None):
        return _with_default(column, given)
    return column


def _classify(name: str, values: list[object], is_from_a_database: bool) -> Column:
    present = [value for value in values if value is not None]
    collections = sum(isinstance(value, _COLLECTIONS) for value in present)
    if 2 * collections > len(present):
        return _classify_collection(name, values, present)
    if collections:
        scalars = [None if isinstance(value, _COLLECTIONS) else value for value in values]
        column = _classify(name, scalars, is_from_a_database)
        return column._replace(has_bad_values=True).remarked("some values are lists or objects, and are skipped")
    counts = Counter(present)
    if _are_rounded_ids(name, counts):
        return Column(name, values, left_out=IDENTIFIER).remarked(
            f"values such as {shown(present[0])} look like ids that a spreadsheet has rounded, so it is left out. "
            "Export them again, with that column formatted as text"
        )
    if not counts:
        return Column(name, values, left_out=EMPTY)
    if len(counts) == 1 and len(present) > _NEARLY_ALL * len(values):
        return Column(name, values, left_out=CONSTANT)
    if all(map(_is_truth, counts)):
        return Column(name, values, "bernoulli")
    times = sum(count for value, count in counts.items() if isinstance(value, str) and _TIME_VALUE.fullmatch(value))
    if times >= _NEARLY_ALL * len(present) - (len(present) >= 10):
        return Column(name, values, left_out=TIMESTAMP)
    if number_columns.is_mostly(number_columns.is_reading, counts):
        return _classify_numbers(name, values, counts)
    return _classify_strings(name, values, counts, is_from_a_database)


def _classify_collection(name: str, values: list[object], present: list[object]) -> Column:
    collections = [value for value in present if isinstance(value, _COLLECTIONS)]
    items = [item for value in collections for item in (value.values() if isinstance(value, dict) else value)]
    if len(collections) < len(present) or any(isinstance(item, _COLLECTIONS) for item in items):
        return Column(name, values, left_out=MIXED).remarked(f"{MIXED}, so it is left out")
    sizes = {len(value) if isinstance(value, list) else 0 for value in collections}
    if len(sizes) == 1 and sizes != {0} and all(type(item) in (int, float, type(None)) for item in items):
        vector = Column(name, values, "vector", size=sizes.pop())
        return _with_codes(vector, number_columns.fault_codes(item for item in items if item is not None))
    column = Column(name, values, "multinomial")
    if any(type(item) is float for item in items) and isinstance(collections[0], list):
        return column.remarked(
            'its lists of numbers differ in length, so they are read as tokens and not as a "vector"'
        )
    return column


def _classify_numbers(name: str, values: list[object], counts: Counter[object]) -> Column:
    """A column that is mostly numbers."""
    read = {value: _reading(value) for value in counts if number_columns.is_reading(value)}
    odd = [value for value, _ in counts.most_common() if value not in read]
    words = [value for value in odd if not is_placeholder(str(value))]
    present = [number for value in values if (number := read.get(value)) is not None]
    if not present:
        return Column(name, values, left_out=EMPTY)
    if names.is_a_time(name) or _are_epoch_times(name, present):
        return Column(name, values, left_out=TIMESTAMP)
    if all(number.is_integer() for number in present):
        if column := _as_id_or_code(name, values, counts, present):
            return column
        if words and len(set(present)) < 8:
            remark = f"it has few different numbers, beside {names.listed(words)}, so it is drafted as a category"
            return _categorical(name, values, counts).remarked(remark)
    codes = number_columns.fault_codes(present)
    column = Column(name, [None if number in codes else number for number in map(read.get, values)], "number")
    if len(odd) > number_columns.MOST_WORDS or not all(isinstance(value, str) and len(value) <= 100 for value in odd):
        column = column._replace(has_bad_values=True)
    elif odd:
        column = column._replace(missing=tuple({class_key(str(value)): str(value) for value in odd}.values()))
    if odd:
        column = column.remarked(f"among its numbers, {names.listed(odd, 6)} will be read as missing")
    if padded := next(filter(number_columns.has_digits_of_a_code, counts), None):
        column = column.remarked(f'it is drafted as a number. If {shown(padded)} is a code, make it "categorical"')
    if number_columns.has_lone_zeros(number for number in present if number not in codes):
        column = column.remarked("0 is far from all other readings. If it means that there is none, add it to missing")
    return _with_codes(column, codes)


def _reading(value: object) -> float | None:
    return value if type(value) is float and abs(value) < HUGE else reading(value)


def _with_codes(column: Column, codes: list[float]) -> Column:
    if not codes:
        return column
    plain = [int(code) if code == int(code) and abs(code) < 1e15 else code for code in codes]
    return column._replace(missing=(*column.missing, *plain)).remarked(
        f"{names.listed(plain)} is far from all other readings and looks like a fault code, so it is under missing"
    )


def _are_epoch_times(name: str, present: list[float]) -> bool:
    low, high = min(present), max(present)
    in_range = any(1e9 * scale < low and high < 4e9 * scale for scale in (1, 1e3, 1e6, 1e9))
    is_rising = len(present) >= 5 and all(a <= b for a, b in pairwise(present))
    return in_range and (is_rising or not {"time", "at", "t"}.isdisjoint(names.words(name)))


def _as_id_or_code(name: str, values: list[object], counts: Counter[object], present: list[float]) -> Column | None:
    """A column of whole numbers, unless they are readings."""
    is_unique = len(counts) == len(values)
    counts_rows = len(present) >= 3 and all(b == a + 1 for a, b in pairwise(present))
    are_long = min(present) >= 1e15
    if is_unique and (counts_rows or are_long or names.may_be_an_id(name)):
        column = Column(name, values, left_out=IDENTIFIER)
        if names.is_surely_an_id(name) or (counts_rows and names.may_be_an_id(name)):
            return column
        return column.remarked('its whole numbers never repeat, so it is taken for an id. A reading needs "number"')
    if are_long or names.may_be_a_code(name):
        remark = 'its whole numbers are taken for codes, so it is drafted as a category. A reading needs "number"'
        return _categorical(name, values, counts).remarked(remark)
    return None


def _are_rounded_ids(name: str, counts: Counter[object]) -> bool:
    """With a name that does not tell, these are huge numbers of at most six digits that keep repeating."""
    if names.may_be_an_id(name) or names.may_be_a_code(name):
        ids = RoundedIds(name)
        for value in counts.elements():
            ids.see(str(value))
        return ids.warning() is not None
    if not counts or 2 * len(counts) > counts.total():
        return False
    return all(type(value) is float and 1e11 <= value < 1e30 and float(f"{value:.5e}") == value for value in counts)


def _classify_strings(name: str, values: list[object], counts: Counter[object], is_from_a_database: bool) -> Column:
    present = [str(value) for value in values if value is not None]
    variety = len(counts) / len(present)
    examples = names.listed([value for value in counts if not number_columns.is_reading(value)][:3])
    if not names.is_surely_an_id(name) and (remark := _encoding(present, variety, is_from_a_database)):
        return Column(name, values, left_out=UNREADABLE).remarked(f"values such as {examples} {remark}")
    if not names.is_surely_an_id(name) and number_columns.is_mostly(number_columns.is_like_a_number, counts):
        remark = f"values such as {examples} cannot be read as numbers"
        if len(counts) <= _FEW_VALUES and variety <= 0.5:
            return _categorical(name, values, counts).remarked(f"{remark}, so it is drafted as a category")
        remedy = "so it is left out. Send them bare, in one unit"
        return Column(name, values, left_out=UNREADABLE).remarked(f"{remark}, {remedy}")
    length = sum(len(text.split()) for text in present) / len(present)
    is_unspaced = sum(len(text) for text in present if not text.isascii()) / len(present) > 8
    never_repeats = variety == 1 and len(present) >= 20
    if variety > 0.9 and length < 1.5 and not is_unspaced and (names.may_be_an_id(name) or never_repeats):
        return Column(name, values, left_out=IDENTIFIER)
    is_text = (length >= 3 or is_unspaced) and (variety > 0.3 or len(counts) > 50 or length >= 6)
    return Column(name, values, "text") if is_text else _categorical(name, values, counts)


def _encoding(present: list[str], variety: float, is_from_a_database: bool) -> str | None:
    """If numbers are packed into these strings, the rest of a sentence that says how."""
    if variety < 0.3 and len(set(present)) <= _FEW_VALUES:
        return None
    if all(len(text) <= 2000 and _PACKED_NUMBERS.fullmatch(text) for text in present):
        is_packed = any(mark in text for text in present[:20] for mark in "[;|&=") or present[0].count(".") > 1
        if is_packed:
            return "hold several numbers in one string, so it is left out. Send them as fields, or as a JSON list"
    if not all(map(_BASE64.fullmatch, present)):
        return None
    is_padded = 4 * sum(text.endswith("=") for text in present) > len(present)
    is_short = max(map(len, present)) <= 24
    if is_from_a_database and is_short and (is_padded or _are_mostly_mixed_case(set(present))):
        return (
            "look like decimals in base64, and no schema gives their scale, so it is left out. Set "
            "decimal.handling.mode=double in Debezium, or decimal.format=NUMERIC in Connect's JsonConverter"
        )
    if is_padded or all(text.startswith("eyJ") for text in present):  # which is how a JSON object begins
        return "look like base64, so it is left out. Send what they hold as numbers or as JSON"
    return None


def _categorical(name: str, values: list[object], counts: Counter[object]) -> Column:
    """Letter case is noise in words, but tells generated ids apart."""
    texts = {value for value in counts if isinstance(value, str)}
    spellings = defaultdict(list)
    for text in sorted(texts):
        spellings[folded(text)].append(text)
    twins = [each for each in spellings.values() if len(each) > 1]
    is_an_id = names.may_be_an_id(name) or names.may_be_a_code(name)
    are_generated = is_an_id or 2 * sum(any(map(str.isdigit, text)) for text in texts) > len(texts)
    column = Column(name, values, "categorical")
    if any(sum(map(_is_mixed_case, each)) > 1 for each in twins) or (are_generated and _are_mostly_mixed_case(texts)):
        return column._replace(case_sensitive=True)
    if twins and are_generated:
        remark = (
            f"{names.listed(twins[0])} differ only in letter case, so it is case_sensitive. Drop that if they are one"
        )
        return column._replace(case_sensitive=True).remarked(remark)
    return column


def _is_mixed_case(text: str) -> bool:
    """Beyond a capital first letter."""
    return " " not in text and text[1:] != text[1:].lower() and text != text.upper()


def _are_mostly_mixed_case(texts: set[str]) -> bool:
    return 2 * sum(map(_is_mixed_case, texts)) > len(texts)


def _with_default(column: Column, given: list[object]) -> Column:
    """Protobuf's JSON, and Go's, leave out a field at its usual value. So that value is the one that is never seen."""
    seen = [value for value in column.values if value is not None]
    default: str | int
    if column.type == "bernoulli" and len(truths := set(map(truth, seen))) == 1:
        default = not truths.pop()
    elif column.type == "categorical" and len(set(seen)) <= _FEW_VALUES:
        default = "(absent)"
    elif column.type == "number" and _skips_zero([value for value in seen if isinstance(value, float)]):
        default = 0
    else:
        return column
    values = [default if sent is ABSENT else value for sent, value in zip(given, column.values)]
    return column._replace(values=values, default=default).remarked(
        "it seems to be left out of a record when it has its usual value, so it has a default. Drop that if an absent "
        "value is unknown"
    )


def _skips_zero(seen: list[float]) -> bool:
    if not seen or 0 in seen:
        return False
    nearest = min(map(abs, seen))
    if all(value.is_integer() for value in seen):
        return nearest == 1 or nearest < statistics.pstdev(seen) / 2
    return min(seen) > 0 and nearest < statistics.pstdev(seen) / 2


def _is_truth(value: object) -> bool:
    try:
        truth(value)
    except ValueError:
        return False
    return True
