"""Whether a table's numbers have a decimal point or a decimal comma. What could be either is never guessed."""

import re
from typing import NamedTuple

from streamnb.errors import InputError, shown

_GROUPING = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－", "0123456789.,-")
_READS_WITH = {
    mark: re.compile(
        rf"[-+]?(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


class _Cell(NamedTuple):
    line: int
    text: str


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
        return float(tidy.replace("," if mark == "." else ".", "").replace(",", "."))
    return text


def _tidy(text: str) -> str:
    if text.isascii() and " " not in text and "'" not in text:
        return text
    return _GROUPING.sub("", text).replace("\u2212", "-").translate(_FULL_WIDTH)


class Survey:
    """Sees every numeric cell, and then settles each column's mark."""

    def __init__(self) -> None:
        self._first: dict[str, dict[str, _Cell]] = {}  # by column, the first cell of each kind

    def see(self, column: str, text: str, line: int) -> None:
        if ("." in text or "," in text) and (marks := readings(text)):
            kind = marks if len(marks) == 1 else "either with " + ("." if "." in text else ",")
            kind = f"grouped {kind}" if "." in text and "," in text else kind
            self._first.setdefault(column, {}).setdefault(kind, _Cell(line, text))

    def mark(self, column: str, delimiter: str) -> str:
        own = self._first.get(column, {})
        certain = _certain(own)
        if len(certain) == 2:
            first, second = certain.values()
            raise InputError(
                f"the column {shown(column)} has both {first.text} (line {first.line}) and {second.text} "
                f"(line {second.line}). Say which is the decimal mark with --decimal"
            )
        marks = set(certain) or {mark for cells in self._first.values() for mark in _certain(cells)}
        if not marks and delimiter != ";":
            marks = {"."}
        for written in ".,":
            cell = own.get(f"either with {written}")
            if cell and marks != {written} and not any(kind.startswith("grouped") for kind in own):
                raise InputError(
                    f"line {cell.line}: {cell.text} in the column {shown(column)} could be a fraction or "
                    "thousands. Say which is the decimal mark with --decimal . or --decimal ,"
                )
        return marks.pop() if len(marks) == 1 else "."


def _certain(cells: dict[str, _Cell]) -> dict[str, _Cell]:
    return {kind[-1]: cell for kind, cell in cells.items() if not kind.startswith("either")}
