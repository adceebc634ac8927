"""Whether a table's numbers have a decimal point or a decimal comma. What could be either is never guessed."""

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


class _Cell(NamedTuple):
    line: int
    text: str


@dataclass
class _Evidence:
    """What a column's cells say about its decimal mark, with the first example of each kind."""

    certain: dict[str, _Cell] = field(default_factory=dict)  # by the only mark that fits, as in 1.5
    ambiguous: dict[str, _Cell] = field(default_factory=dict)  # by the mark written, as in 1.551
    has_both_marks: bool = False  # as in 1.551,2, which shows that the column groups its thousands


def readings(text: str) -> str:
    """The decimal marks under which a cell is a number: "", ".", "," or both."""
    text = _tidy(text)
    return "".join(mark for mark, pattern in _READS_WITH.items() if pattern.fullmatch(text))


def number(text: str, mark: str) -> float | int | str:
    """The cell's number, or else the cell, for the pipeline to judge."""
    if text.isdecimal() and len(text) < 16:
        return int(text)
    tidy = _tidy(text)
    if _READS_WITH[mark].fullmatch(tidy):
        grouping = "," if mark == "." else "."
        return float(tidy.replace(grouping, "").replace(",", "."))
    return text


def _tidy(text: str) -> str:
    if text.isascii() and " " not in text and "'" not in text:
        return text
    return _GROUPING.sub("", text).replace("\u2212", "-").translate(_FULL_WIDTH)


class Survey:
    """Sees every numeric cell, and then settles each column's mark."""

    def __init__(self) -> None:
        self._columns: dict[str, _Evidence] = defaultdict(_Evidence)
        self._certain_marks: set[str] = set()  # in any column

    def see(self, column: str, text: str, line: int) -> None:
        if "." not in text and "," not in text:
            return
        marks = readings(text)
        if not marks:
            return
        evidence = self._columns[column]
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
