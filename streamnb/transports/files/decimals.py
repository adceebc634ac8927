"""The numbers in a table's cells, however an export spells them.

Two things are settled for a whole column, after every cell has been seen. One is the decimal mark: what could be
either a point or a comma is never guessed. The other is the unit, as in `1415 rpm` or `$12.50`, which is dropped only
if the column has no other, since `2 kg` and `2 g` are not one number.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from streamnb.errors import InputError, shown

_EXAMPLE_CHARACTERS = 40
# Spaces and apostrophes between groups of three digits.
_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")
# By decimal mark, what a number looks like. The other mark may group its thousands.
_READS_WITH = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_SIGNS = "$€£¥₹₩"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?)(?P<before>[A-Z]{{0,2}}[{_SIGNS}]|USD|EUR|GBP|CHF|JPY|)\s?(?P<digits>[-+]?[.,]?\d[\d.,]*+)\s?"
    rf"(?P<after>(?:[%‰°℃℉{_SIGNS}]|[^\W\d_]|(?<=\s)1/)\S{{0,11}}|)"
)
_RESPELLINGS = [
    (re.compile(r"'(.+)"), r"\1"),  # a spreadsheet's two ways to keep a cell as text
    (re.compile(r'="(.+)"'), r"\1"),
    (re.compile(r"\(([^-+()]+)\)"), r"-\1"),  # an accountant's minus
    (re.compile(r"([\d.,]+)-"), r"-\1"),  # SAP's
    (re.compile(r"([-+]?[\d.]+)[dD]([-+]\d+)"), r"\1e\2"),  # Fortran's exponent
]
_PLACEHOLDER = re.compile(
    r"[-–—?*.#_/ ]+|#(?-i:[A-Z][A-ZÄÖÜ/0. ]*)[!?]?|"
    r"[(<#]?(?:n[./]?[ad]\.?|nan|nat|null|nil|none|\\N|undefined|unknown|"
    r"unavailable|missing|blank|empty|no data|err|error|bad|bad input|i/o timeout|timeout|offline|tbd|pending)[)>]?",
    re.IGNORECASE,
)


class Exact(str):
    """A cell that a workbook holds as a number. Python wrote it out, so there is no doubt about its decimal mark."""


class Spelling(NamedTuple):
    """How a column writes its numbers."""

    mark: str
    unit: str | None = None


class Quantity(NamedTuple):
    digits: str
    unit: str


class _Cell(NamedTuple):
    line: int
    text: str


@dataclass
class _Evidence:
    """What a column's cells say about its decimal mark, with the first example of each kind."""

    certain: dict[str, _Cell] = field(default_factory=dict)  # by the only mark that fits, as in 1.5
    ambiguous: dict[str, _Cell] = field(default_factory=dict)  # by the mark written, as in 1.551
    has_both_marks: bool = False  # as in 1.551,2, which shows that the column groups its thousands
    units: set[str] = field(default_factory=set)  # up to two, which is already too many
    cells_with_units: int = 0
    cells: int = 0


def is_placeholder(text: str) -> bool:
    """Whether a cell is one of the usual ways to say that there is no value."""
    return _PLACEHOLDER.fullmatch(text) is not None


def quantity(text: str) -> Quantity | None:
    """A cell that is a number with a unit or a currency.

    >>> quantity("1415 rpm"), quantity("($1,200.50)"), quantity("1415")
    (Quantity(digits='1415', unit='rpm'), Quantity(digits='-1,200.50', unit='$'), None)
    """
    match = _QUANTITY.fullmatch(_tidy(text)) if len(text) <= _EXAMPLE_CHARACTERS else None
    if not match or not (unit := match["before"] + match["after"]) or readings(text):
        return None
    digits = match["sign"] + match["digits"]
    singular = unit.removesuffix("s") if len(unit) > 3 and unit.isalpha() else unit
    return Quantity(digits, singular) if readings(digits) else None


def readings(text: str) -> str:
    """The decimal marks under which a cell is a number: "", ".", "," or both."""
    text = _tidy(text)
    return "".join(mark for mark, pattern in _READS_WITH.items() if pattern.fullmatch(text))


def number(text: str, spelling: Spelling) -> float | int | str:
    """The cell's number, or else the cell, for the pipeline to judge."""
    if text.isdecimal() and len(text) < 16:
        return int(text)
    if type(text) is Exact:
        return float(text)
    mark, unit = spelling
    found = quantity(text) if unit else None
    tidy = found.digits if found and found.unit == unit else _tidy(text)
    if _READS_WITH[mark].fullmatch(tidy):
        grouping = "," if mark == "." else "."
        return float(tidy.replace(grouping, "").replace(",", "."))
    return text


def _tidy(text: str) -> str:
    if not text.strip("0123456789.,") or (text[0] == "-" and not text[1:].strip("0123456789.,")):
        return text
    text = _GROUPING.sub("", text).replace("\u2212", "-").translate(_FULL_WIDTH)
    for pattern, replacement in _RESPELLINGS:
        if match := pattern.fullmatch(text):
            text = match.expand(replacement)
    return text


class Survey:
    """Sees every numeric cell, and then settles each column's spelling."""

    def __init__(self) -> None:
        self._columns: dict[str, _Evidence] = defaultdict(_Evidence)
        self._certain_marks: set[str] = set()  # in any column

    def see(self, column: str, text: str, line: int) -> None:
        if not text:
            return
        evidence = self._columns[column]
        if text.isdecimal() or type(text) is Exact:
            evidence.cells += 1
            return
        marks = readings(text)
        if not marks and (found := quantity(text)):
            text = found.digits
            marks = readings(text)
            evidence.cells_with_units += 1
            if len(evidence.units) < 2:
                evidence.units.add(found.unit)
        evidence.cells += bool(marks)
        if not marks or ("." not in text and "," not in text):
            return
        if len(marks) == 1:
            examples = evidence.certain
            mark = marks
            self._certain_marks.add(mark)
        else:
            examples = evidence.ambiguous
            mark = "." if "." in text else ","
        if mark not in examples:
            examples[mark] = _Cell(line, text[:_EXAMPLE_CHARACTERS])
        if "." in text and "," in text:
            evidence.has_both_marks = True

    def unit(self, column: str) -> str | None:
        """Most cells must have it: a `5k` among bare numbers is not 5."""
        evidence = self._columns[column]
        is_usual = len(evidence.units) == 1 and 2 * evidence.cells_with_units > evidence.cells
        return min(evidence.units) if is_usual else None

    def mark(self, column: str, delimiter: str) -> str:
        """By the column's own cells, or else the other columns', or else the delimiter."""
        evidence = self._columns.get(column, _Evidence())
        if len(evidence.certain) == 2:
            first, second = evidence.certain.values()
            raise InputError(
                f"the column {shown(column)} has both {first.text} (line {first.line}) and {second.text} "
                f"(line {second.line}). Say which is the decimal mark with --decimal"
            )
        marks = set(evidence.certain or self._certain_marks)
        if not marks and delimiter != ";":
            marks = {"."}
        for written, cell in sorted(evidence.ambiguous.items(), reverse=True):
            if marks != {written} and not evidence.has_both_marks:
                raise InputError(
                    f"line {cell.line}: {cell.text} in the column {shown(column)} could be a fraction or "
                    "thousands. Say which is the decimal mark with --decimal . or --decimal ,"
                )
        return marks.pop() if len(marks) == 1 else "."
