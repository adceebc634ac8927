"""A sheet of an Excel workbook, as a table's grid.

openpyxl streams a sheet, but slowly, and a table is read several times. So the sheet is copied once to a temporary
file, a row to a line.
"""

import tempfile
from collections.abc import Iterator
from itertools import islice

import orjson

from streamnb.errors import InputError, shown
from streamnb.sections import did_you_mean
from streamnb.transports.files import xlsx
from streamnb.transports.files.blocks import Snapshot
from streamnb.transports.files.decimals import Exact
from streamnb.transports.files.grid import HEAD_LINES
from streamnb.transports.files.header import Header, Names, likeliest, no_header, numbered, with_titles
from streamnb.transports.files.merges import Merge, filled_down, merges_when_saved, stacked_header, stacks
from streamnb.transports.files.rows import Dialect, Row

_DIALECT = Dialect(",", has_quotes=True)  # so that a sheet and the CSV saved from it can share a bookmark


class Workbook:
    def __init__(self, file: Snapshot, sheet: str | None, max_row_characters: int) -> None:
        self._file = file
        self._max_row_characters = max_row_characters
        self._book = xlsx.open_book(file)
        titles = [each.title for each in self._book.worksheets]
        if sheet and sheet not in titles:
            hint = did_you_mean(sheet, titles) or f"; it has {', '.join(map(shown, titles[:12]))}"
            raise InputError(f"there is no sheet {shown(sheet)}{hint}")
        visible = [each.title for each in self._book.worksheets if each.sheet_state == "visible"]
        self._choices = [sheet] if sheet else visible
        self._copy: Snapshot | None = None
        self._merges: dict[str, list[Merge]] = {}  # by sheet
        self.warnings: list[str] = []

    @property
    def fraction_read(self) -> float:
        return self._copy.fraction_read if self._copy else 0.0

    def header(self, names: Names, columns: list[str] | None) -> Header:
        """The first call also chooses the sheet: the first of those whose header has most of the names."""
        heads = {title: head for title in self._choices if (head := self._head(title))}
        if not heads:
            raise InputError("the workbook is empty" if len(self._choices) != 1 else "the sheet is empty")
        self._merges = self._merges or {title: xlsx.merges(self._book, title) for title in heads}
        headers = {title: _header(head, self._merges[title], names, columns) for title, head in heads.items()}
        found = {title: names.likeness(header.cells).names for title, header in headers.items()}
        chosen, *rivals = [title for title in heads if found[title] == max(found.values())]
        if not found[chosen] and not columns:
            raise no_header(max((row.cells for row in heads[chosen][:5]), key=len), names)
        if self._copy is None:
            self._choices = [chosen]
            self._copy = self._copied(chosen)
            if rivals:
                self.warnings.append(
                    f"only the sheet {shown(chosen)} is read, though {', '.join(map(shown, rivals[:5]))} could be too. "
                    "Choose with --sheet"
                )
            self._check_formulas(chosen, headers[chosen], heads[chosen])
        return headers[chosen]

    def rows(self, header: Header) -> Iterator[Row]:
        for row in filled_down(self._rows_below(header), self._merges[self._choices[0]]):
            if row.stored and sum(map(len, row.cells)) > self._max_row_characters:
                row = row._replace(is_oversized=True)
            yield row

    def _rows_below(self, header: Header) -> Iterator[Row]:
        assert self._copy
        stored = self._copy.stored()
        for line in stored:
            self._copy.fraction_read = stored.tell() / self._copy.stat.st_size
            number, is_oversized, cells, exact = orjson.loads(line)
            if number <= header.line or cells in header.stacked:
                continue
            for index in exact:
                cells[index] = Exact(cells[index])
            row = Row(number, number, cells + [""] * (len(header.cells) - len(cells)), is_oversized, True)
            if b"_x" in line:
                as_bookmarked = [cell.replace("x005F_", "") for cell in row.cells]
                row = row._replace(cells=list(map(xlsx.unescaped, row.cells)), stored=as_bookmarked)
            yield row

    def _head(self, title: str) -> list[Header]:
        """The first rows that are not empty, each as the header that it may be."""
        head = []
        characters = 0
        for row in islice(self._read(title), HEAD_LINES):
            head.append(Header(row.first_line, _DIALECT, [xlsx.unescaped(str(cell)) for cell in row.cells]))
            characters += sum(map(len, row.cells))
            if characters > self._max_row_characters:
                break
        return head

    def _read(self, title: str) -> Iterator[Row]:
        for number, values in enumerate(xlsx.values(self._book, title), 1):
            if number > xlsx.MAX_ROWS:
                raise InputError(f"the sheet has over {xlsx.MAX_ROWS:,} rows, which Excel does not allow")
            cells: list[str] = []
            room = self._max_row_characters
            for cell in map(xlsx.text, values):
                cells.append(cell if len(cell) <= room else cell[:room])
                room -= len(cell)
                if room < 0:
                    break
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(number, number, cells, room < 0, True)

    def _copied(self, title: str) -> Snapshot:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (the snapshot closes it)
        for row in self._read(title):
            exact = [index for index, cell in enumerate(row.cells) if type(cell) is Exact]
            copy.write(orjson.dumps([row.first_line, row.is_oversized, row.cells, exact]) + b"\n")
        copy.flush()
        return Snapshot(copy)

    def _check_formulas(self, title: str, header: Header, head: list[Header]) -> None:
        """A program that writes a formula may leave out its result, and the cell then reads as empty."""
        below = [row.cells for row in head if row.line > header.line]
        in_use = {index for cells in below for index, cell in enumerate(cells) if cell}
        empty = {index: name for index, name in enumerate(header.cells) if name and index not in in_use}
        if not (below and empty):
            return
        book = xlsx.open_book(self._file, with_formulas=True)
        for values in islice(xlsx.values(book, title), header.line, head[-1].line):
            for index, name in empty.items():
                if index < len(values) and str(values[index]).startswith("="):
                    self.warnings.append(
                        f"the column {shown(name)} has formulas with no saved result, which read as empty. Open the "
                        "workbook in a spreadsheet and save it"
                    )
                    return


def _header(head: list[Header], merges: list[Merge], names: Names, columns: list[str] | None) -> Header:
    if columns:
        return Header(0, _DIALECT, numbered(columns, max(len(row.cells) for row in head)))
    merges = [merge for merge in merges if merge.top <= head[-1].line] + merges_when_saved(head)
    candidates = [stacked_header(stack, merges, names) for stack in stacks(head, merges)]
    return with_titles(likeliest(candidates, names) or head[0], head)
