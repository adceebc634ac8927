"""A table's rows as JSON events. The whole table is checked before the first event is given out."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice, takewhile
from typing import NamedTuple

import orjson

from streamnb.errors import counted, shown
from streamnb.transports.files import decimals
from streamnb.transports.files.body import Body, Kind, Sorted
from streamnb.transports.files.chunk import JSON, NUMBER, Chunk, FileOptions, FileRecord, Layout, in_chunks
from streamnb.transports.files.damage import RoundedIds, StrayQuotes
from streamnb.transports.files.escapes import UnreadEscapes
from streamnb.transports.files.grid import HEAD_LINES, DelimitedText, Grid
from streamnb.transports.files.header import Names, loose
from streamnb.transports.files.rows import MAX_CELLS, CutRow, Row
from streamnb.transports.files.usual import Columns, Usual

_PLACES_NAMED = 5


class _Special(NamedTuple):
    """The columns under a header that need more than to be copied, each name by its position."""

    numbers: dict[int, str]
    json: dict[int, str]
    ids: dict[int, str]


class TableReader:
    def __init__(self, grid: Grid, options: FileOptions, layout: Layout) -> None:
        self._grid = grid
        self._layout = layout
        self._kind = cache(layout.kind)
        self._cut_row: str | None = None  # why the last row is left out, if it is
        self.warnings: list[str] = []
        self._spellings: dict[str, decimals.Spelling] = {}  # of each numeric column

        names = Names(layout.names)
        self._header = grid.header(names, options.columns)
        self._delimiter = self._header.dialect.delimiter
        self.header_content = self._content(self._header.cells)
        self._columns = names.columns(self._header.cells)
        self._usual = Usual(self._columns, self._first_rows(), self._special(self._columns).numbers.values())
        self._body = Body(self._header, names, self._usual)
        self._check(options.decimal)

    def chunks(self) -> Iterator[Chunk]:
        return in_chunks(self._records(), self._layout.max_event_bytes)

    def _records(self) -> Iterator[FileRecord]:
        special = self._special(self._columns)
        for row, kind, columns in self._body.sort(self._rows()):
            content = self._content(row.stored or row.cells)
            if kind is Kind.DATA:
                fault = self._fault(row, columns)
                value = content if fault else orjson.dumps(self._event(row.cells, columns, special))
                yield FileRecord(row.first_line, value, content, fault)
                continue
            if kind is Kind.HEADER:
                special = self._special(columns)
            if row.cells != self._header.cells:  # which stored bookmarks do not count
                yield FileRecord(row.first_line, None, content)

    def _rows(self) -> Iterator[Row]:
        try:
            for row in self._grid.rows(self._header):
                if not (any(row.cells) or row.is_oversized):
                    continue
                may_be_cut = not row.has_line_end and len(row.cells) > 1 and row.cells != self._header.cells
                if may_be_cut and self.header_content.startswith(self._content(row.cells)):
                    raise CutRow(row.first_line, "a repeat of the header")
                yield row
        except CutRow as cut:
            self._cut_row = str(cut)

    def _first_rows(self) -> Iterator[list[str]]:
        """Up to any other header, after which the columns may be in another order."""
        names = set(map(loose, self._header.cells)) - {""}
        rows = (row.cells for row in islice(self._rows(), HEAD_LINES) if not row.is_oversized)
        return takewhile(lambda cells: loose(cells[0][:1000]) not in names or not names <= set(map(loose, cells)), rows)

    def _special(self, columns: Columns) -> _Special:
        named = {index: name for index, name in enumerate(columns) if name}
        return _Special(
            {index: name for index, name in named.items() if self._kind(name) == NUMBER},
            {index: name for index, name in named.items() if self._kind(name) == JSON},
            {index: name for index, name in named.items() if name in self._layout.ids},
        )

    def _check(self, decimal_mark: str | None) -> None:
        """Read every row, so that a broken file is refused whole. Settles the spellings and the warnings."""
        survey = decimals.Survey()
        quotes = StrayQuotes(self._delimiter, self._usual)
        ids = {name: RoundedIds(name) for name in self._layout.ids}
        escapes = UnreadEscapes(self._delimiter)
        may_have_escapes = isinstance(self._grid, DelimitedText) and not self._header.dialect.has_escapes
        others = _OtherRows(self._body)
        # The first column is left out, since pandas and R put their row numbers there.
        unnamed = {index for index, cell in enumerate(self._header.cells) if index and not cell}
        unread: set[int] = set()
        special = self._special(self._columns)
        numeric = dict.fromkeys(special.numbers.values())
        has_data = False
        for each in self._body.sort(self._rows()):
            row, kind, columns = each
            if kind is Kind.HEADER:
                special = self._special(columns)
                numeric |= dict.fromkeys(special.numbers.values())
            if kind is not Kind.DATA:
                others.see(each)
                continue
            has_data = True
            if row.last_line > row.first_line:
                quotes.see(row, columns)
            if may_have_escapes:
                escapes.see(row.first_line, row.cells)
            if self._fault(row, columns):
                continue
            cells = row.cells + [""] * (len(columns) - len(row.cells))
            if unnamed and columns == self._columns:
                unread.update(index for index in unnamed if cells[index])
            for index, name in special.numbers.items():
                survey.see(name, cells[index], row.first_line)
            for index, name in special.ids.items():
                ids[name].see(cells[index])
        for name in numeric:
            mark = decimal_mark or survey.mark(name, self._delimiter)
            self._spellings[name] = decimals.Spelling(mark, survey.unit(name))
        damage = [
            quotes.warning(),
            escapes.warning(),
            _unnamed_warning(unread),
            *(each.warning() for each in ids.values()),
        ]
        self.warnings = [*others.warnings(), *filter(None, damage)]
        if units := [f"{shown(name)} in {shown(each.unit)}" for name, each in self._spellings.items() if each.unit]:
            self.warnings.append(
                f"reading {', '.join(units[:_PLACES_NAMED])} as bare numbers. Units are not converted, so other files "
                "must use the same ones, and JSON events none"
            )
        if self._cut_row:
            self.warnings.append(
                f"{self._cut_row}, as if the file were still being written. That row is left for a later run"
            )
        elif not has_data and self._header.line:
            self.warnings.append("it has a header, but no rows of data")

    def _fault(self, row: Row, columns: Columns) -> tuple[str, str] | None:
        if len(row.cells) > MAX_CELLS:
            return "too_large", f"the row has over {MAX_CELLS:,} cells"
        if row.is_oversized:
            limit = f"limits.max_event_bytes ({self._layout.max_event_bytes})"
            return "too_large", f"the row, which ends on line {row.last_line}, is over {limit}"
        if len(row.cells) == len(columns):
            return None
        counts = f"the row has {counted(len(row.cells), 'cell')}, but "
        counts += f"the header has {len(columns)}" if self._header.line else f"--columns names {len(columns)}"
        if self._header.dialect.gap and len(row.cells) < len(columns):
            return "bad_row", f"{counts}, and with only spaces between cells there is no telling which are missing"
        return ("bad_row", counts) if any(row.cells[len(columns) :]) else None

    def _content(self, cells: list[str]) -> bytes:
        return self._delimiter.join(cells).encode(errors="surrogateescape")

    def _event(self, cells: list[str], columns: Columns, special: _Special) -> dict[str, object]:
        texts = {name: cell or None for name, cell in zip(columns, cells) if name}
        event: dict[str, object] = dict(texts)
        for name in special.numbers.values():
            if text := texts.get(name):
                event[name] = decimals.number(text, self._spellings[name])
        for name in special.json.values():
            with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
                event[name] = orjson.Fragment(orjson.dumps(orjson.loads(str(texts.get(name) or "null"))))
        return event


def _unnamed_warning(columns: set[int]) -> str | None:
    if not columns:
        return None
    places = ", ".join(str(index + 1) for index in sorted(columns)[:_PLACES_NAMED])
    return (
        f"the header has no name for {counted(len(columns), 'column')} with values (number {places}), which cannot be "
        "read. Give each column a name in that row"
    )


class _OtherRows:
    """What there is to say about the rows that are no data."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._notes: list[str] = []
        self._count = 0
        self._poorer_header: str | None = None

    def see(self, each: Sorted) -> None:
        line = each.row.first_line
        if each.kind is Kind.NOTE:
            self._count += 1
            if len(self._notes) < _PLACES_NAMED:
                self._notes.append(f"line {line} ({shown(' '.join(filter(None, each.row.cells[:8])))})")
        elif not self._poorer_header and (lacking := self._body.lacking(each.columns)):
            self._poorer_header = (
                f"line {line} is a new header, which lacks {', '.join(map(shown, lacking[:_PLACES_NAMED]))}. "
                "In the rows below it that is missing"
            )

    def warnings(self) -> list[str]:
        found = [self._poorer_header] if self._poorer_header else []
        if self._count:
            more = ", ..." if self._count > len(self._notes) else ""
            rows = counted(self._count, "row")
            found.append(f"passed over {rows} of units, comments or totals: {', '.join(self._notes)}{more}")
        return found
