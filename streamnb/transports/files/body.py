"""Which of the rows below a table's header are data.

Exports put other things there: rows of units, comments, rulers, totals, and, where two exports were joined, the second
one's title and header. Taken as data, those make false classes or put one reading in another's place. But to pass over
a true row would lose it, so the rules are narrow:

- **A header** names two or more known columns and holds no number. The rows below it follow its order.
- **Units** come straight after a header, and have words where the numbers go.
- **A comment** begins with `#` or `//`, or is a lone phrase or a ruler, where the first column holds nothing like it.
- **Titles and totals** count as such only just before a header, and totals also at the end.

Any row with a cell that fits its column (see `Usual`) is data, unless it is marked as a comment or a total, or begins
like the first export's title. The table reports every row that is passed over.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from streamnb.errors import InputError
from streamnb.transports.files import decimals
from streamnb.transports.files.grid import HEAD_LINES
from streamnb.transports.files.header import Header, Names, loose
from streamnb.transports.files.rows import Row
from streamnb.transports.files.usual import Columns, Usual, filled, is_number

_MOST_UNIT_ROWS = 3
_LONGEST_NOTE = 2000
_COMMENT_MARKS = ("#", "//")
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?\b|(?:sum|summe|gesamt|average|mean)\b:?$|[合总總]计|合計", re.IGNORECASE)
_RULER = re.compile(r"[-=+_*~`: ]+")
_NUMBER_START = re.compile(r"-?\d")


class Kind(Enum):
    DATA = auto()
    HEADER = auto()
    NOTE = auto()
    # These are data or notes, according to what comes next.
    TITLE = auto()
    TOTAL = auto()


class Sorted(NamedTuple):
    row: Row
    kind: Kind  # DATA, HEADER or NOTE
    columns: Columns  # by the header that it is, or that it is under


class Body:
    def __init__(self, header: Header, names: Names, usual: Usual) -> None:
        self._header = header
        self._usual = usual
        self._columns = names.columns(header.cells)
        own = [name for name in self._columns if name and "*" not in name]
        self._names = Names([*names.wanted, *own])
        self._needed = {name for name in own if names.configured(name)}
        known = {*own, *header.cells, *(name for name in names.wanted if "*" not in name)} - {""}
        self._known = set(map(loose, known))
        self._known_by_case = set(map(str.casefold, known))

    def sort(self, rows: Iterable[Row]) -> Iterator[Sorted]:
        """Every row, in order."""
        columns: Columns = self._columns
        probe = self._probe(columns)
        since_header = 0  # how many rows have come, or at least _MOST_UNIT_ROWS once one of them was data
        held: list[Sorted] = []  # from the first row that may be a title or a total
        for row in rows:
            may_be_units = since_header < _MOST_UNIT_ROWS
            if not (may_be_units or held) and self._is_plainly_data(row.cells, probe):
                yield Sorted(row, Kind.DATA, columns)
                continue
            kind = self._kind(row, columns, may_be_units)
            since_header += 1 if kind is Kind.NOTE else _MOST_UNIT_ROWS
            if kind is Kind.HEADER:
                columns = self._names.columns(row.cells)
                probe = self._probe(columns)
                since_header = 0
            held.append(Sorted(row, kind, columns))
            if kind is Kind.HEADER:
                yield from _settled(held, notes=(Kind.TITLE, Kind.TOTAL))
            elif kind is Kind.DATA or held[0].kind is Kind.NOTE or len(held) > HEAD_LINES:
                yield from _settled(held, notes=())
        yield from _settled(held, notes=(Kind.TOTAL,))

    def lacking(self, columns: Columns) -> list[str]:
        """The config's columns that the first header has, and a later one does not."""
        return sorted(self._needed.difference(columns))

    def _probe(self, columns: Columns) -> int | None:
        """The column in which a number shows at a glance that a row is data."""
        numeric = [index for index, name in enumerate(columns) if name in self._usual.numeric]
        return next((index for index in reversed(numeric) if not _NUMBER_START.match(columns[index] or "")), None)

    def _is_plainly_data(self, cells: list[str], probe: int | None) -> bool:
        first = cells[0]
        if first.startswith(_COMMENT_MARKS) or first in self._header.titles or _TOTAL.match(first):
            return False
        if probe is not None:
            return probe < len(cells) and _NUMBER_START.match(cells[probe]) is not None
        is_full = len(cells) >= len(self._columns) and cells[-1][:1].isalnum()
        return is_full and self._known_by_case.isdisjoint(map(str.casefold, cells))

    def _kind(self, row: Row, columns: Columns, may_be_units: bool) -> Kind:
        cells = row.cells
        usual = self._usual
        if row.is_oversized:
            return Kind.DATA
        if cells == self._header.cells or self._is_header(cells, columns):
            return Kind.HEADER
        if len(columns) == 1 or sum(map(len, cells)) > _LONGEST_NOTE:
            return Kind.DATA
        if not any(cells[1:]):
            self._refuse_other_delimiter(row)
        if self._is_comment(cells, columns):
            return Kind.NOTE
        if _TOTAL.match(cells[0]) and self._is_odd_first_cell(cells, columns):
            return Kind.TOTAL
        if cells[0] in self._header.titles and self._is_odd_first_cell(cells, columns):
            return Kind.TITLE
        if usual.any_fits(columns, cells):
            return Kind.DATA
        has_word = usual.has_word_for_number(columns, cells)
        if may_be_units and has_word:
            return Kind.NOTE
        return Kind.TITLE if has_word or len(cells) < len(columns) else Kind.DATA

    def _is_header(self, cells: list[str], columns: Columns) -> bool:
        if self._known_by_case.isdisjoint(map(str.casefold, cells)):
            return False
        present = [cell for cell in cells if cell]
        named = [cell for cell in present if len(cell) <= _LONGEST_NOTE and loose(cell) in self._known]
        others = set(present).difference(named)
        if len(set(named)) < 2 or any(map(is_number, others)) or self._usual.any_fits(columns, cells):
            return False
        has_all_needed = len(self._needed) > 1 and self._needed <= set(map(self._names.configured, named))
        return not others or has_all_needed or self._usual.has_word_for_number(columns, cells)

    def _is_comment(self, cells: list[str], columns: Columns) -> bool:
        usual = self._usual
        first = cells[0]
        present = [cell for cell in cells if cell]
        is_short = len(cells) < len(columns)
        if all(map(_RULER.fullmatch, present)) and not usual.any_fits(columns, cells):
            if len(present) > 1:
                return bool(usual.numeric) or min(map(len, present)) > 1
            return len(first) > 2 and not usual.is_free_text(columns[0])
        is_marked = first.startswith(_COMMENT_MARKS) and (first in _COMMENT_MARKS or not decimals.is_placeholder(first))
        if is_marked and columns[0] in usual.numeric:
            return True
        if len(present) == 1 and first:
            if usual.is_free_text(columns[0]):
                return is_short and first.startswith(("# ", "// "))
            is_phrase = is_marked or (" " in first and bool(usual.numeric) and not decimals.is_placeholder(first))
            return is_phrase and self._is_odd_first_cell(cells, columns)
        if not is_marked:
            return False
        is_spaced = first.partition(" ")[0] in _COMMENT_MARKS
        if is_spaced and self._is_odd_first_cell(cells, columns):
            return True
        is_foreign = is_spaced or is_short or usual.has_word_for_number(columns, cells)
        return is_foreign and not usual.any_fits(columns, cells)

    def _is_odd_first_cell(self, cells: list[str], columns: Columns) -> bool:
        first = filled(columns[:1], cells)
        return not any(self._usual.is_free_text(name) or self._usual.fits(name, cell) for name, cell in first)

    def _refuse_other_delimiter(self, row: Row) -> None:
        for delimiter in ",;\t|":
            parts = [loose(part.strip('"')) for part in row.cells[0].split(delimiter)]
            if len(set(parts)) > 1 and self._known.issuperset(filter(None, parts)) and all(parts[:2]):
                raise InputError(
                    f"line {row.first_line} begins another export, with {delimiter!r} between its columns. "
                    "Put that one in a file of its own"
                )


def _settled(held: list[Sorted], notes: tuple[Kind, ...]) -> Iterator[Sorted]:
    """Empties `held`. Of the kinds that were in doubt, those in `notes` are notes and the others data."""
    for each in held:
        if each.kind in (Kind.TITLE, Kind.TOTAL):
            yield each._replace(kind=Kind.NOTE if each.kind in notes else Kind.DATA)
        else:
            yield each
    held.clear()
