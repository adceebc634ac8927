"""A sheet of an Excel workbook, as a table's grid.

openpyxl streams a sheet, but slowly, and a table is read several times. So the sheet is copied once to a temporary
file, a row to a line. openpyxl holds the rest of the workbook in memory, chiefly the texts that cells share, and one
row at a time. A workbook is a zip file, which can unpack to a thousand times its size, so both are measured first.
"""

import datetime
import tempfile
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import IO

import openpyxl
import orjson

from streamnb.errors import InputError, shown
from streamnb.settings import did_you_mean
from streamnb.transports.files.blocks import BLOCK_BYTES, Snapshot
from streamnb.transports.files.decimals import Exact
from streamnb.transports.files.grid import HEAD_LINES
from streamnb.transports.files.header import Header, Names, likeliest, no_header, numbered, with_titles
from streamnb.transports.files.rows import Dialect, Row

MAX_HELD_BYTES = 2**27
MAX_ROW_BYTES = 2**24
_MAX_ROWS = 2**20  # as in Excel
_DIALECT = Dialect(",", has_quotes=True)  # so that a sheet and the CSV saved from it can share a bookmark


class Workbook:
    def __init__(self, file: Snapshot, sheet: str | None, max_row_characters: int) -> None:
        self._file = file
        self._max_row_characters = max_row_characters
        with _explaining_errors():
            _check_sizes(file.stored())
            self._book = openpyxl.load_workbook(file.stored(), read_only=True, data_only=True, keep_links=False)
        titles = [each.title for each in self._book.worksheets]
        if sheet and sheet not in titles:
            hint = did_you_mean(sheet, titles) or f"; it has {', '.join(map(shown, titles[:12]))}"
            raise InputError(f"there is no sheet {shown(sheet)}{hint}")
        visible = [each.title for each in self._book.worksheets if each.sheet_state == "visible"]
        self._choices = [sheet] if sheet else visible
        self._copy: Snapshot | None = None
        self.warnings: list[str] = []

    @property
    def fraction_read(self) -> float:
        return self._copy.fraction_read if self._copy else 0.0

    def header(self, names: Names, columns: list[str] | None) -> Header:
        """The first call also chooses the sheet: the first of those whose header has most of the names."""
        heads = {title: head for title in self._choices if (head := self._head(title))}
        if not heads:
            raise InputError("the workbook is empty" if len(self._choices) != 1 else "the sheet is empty")
        headers = {title: _header(head, names, columns) for title, head in heads.items()}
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
        assert self._copy
        stored = self._copy.stored()
        for line in stored:
            self._copy.fraction_read = stored.tell() / self._copy.stat.st_size
            number, is_oversized, cells, exact = orjson.loads(line)
            if number > header.line:
                for index in exact:
                    cells[index] = Exact(cells[index])
                yield Row(number, number, cells + [""] * (len(header.cells) - len(cells)), is_oversized, True)

    def _head(self, title: str) -> list[Header]:
        """The first rows that are not empty, each as the header that it may be."""
        head = []
        characters = 0
        for row in islice(self._read(title), HEAD_LINES):
            head.append(Header(row.first_line, _DIALECT, list(map(str, row.cells))))
            characters += sum(map(len, row.cells))
            if characters > self._max_row_characters:
                break
        return head

    def _read(self, title: str) -> Iterator[Row]:
        for number, values in enumerate(_values(self._book, title), 1):
            if number > _MAX_ROWS:
                raise InputError(f"the sheet has over {_MAX_ROWS:,} rows, which Excel does not allow")
            cells: list[str] = []
            room = self._max_row_characters
            for cell in map(_text, values):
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
        with _explaining_errors():
            book = openpyxl.load_workbook(self._file.stored(), read_only=True, keep_links=False)
        for values in islice(_values(book, title), header.line, head[-1].line):
            for index, name in empty.items():
                if index < len(values) and str(values[index]).startswith("="):
                    self.warnings.append(
                        f"the column {shown(name)} has formulas with no saved result, which read as empty. Open the "
                        "workbook in a spreadsheet and save it"
                    )
                    return


def _header(head: list[Header], names: Names, columns: list[str] | None) -> Header:
    if columns:
        widths = Counter(len(row.cells) for row in head)
        return Header(0, _DIALECT, numbered(columns, max(widths)))
    return with_titles(likeliest(head, names) or head[0], head)


def _values(book: openpyxl.Workbook, title: str) -> Iterator[tuple[object, ...]]:
    sheet = book[title]
    sheet.reset_dimensions()  # some programs state too small a size, which would cut it
    rows = sheet.iter_rows(values_only=True)
    while True:
        with _explaining_errors():
            values = next(rows, None)
        if values is None:
            return
        yield values


def _text(value: object) -> str:
    """A cell as Excel would write it in a CSV file, but with every digit, and times in ISO form."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | float):
        return Exact(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def _check_sizes(file: IO[bytes]) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if not any(member.filename.endswith("workbook.xml") for member in members):
            raise InputError(
                "this is a zip archive, but no .xlsx workbook. Unpack it, or if it is another kind of spreadsheet "
                "(.ods, .xlsb, .numbers), save it as .xlsx"
            )
        sheets = {
            member for member in members if "/worksheets/" in member.filename and "/_rels/" not in member.filename
        }
        held = [member for member in members if member not in sheets and member.filename.endswith((".xml", ".rels"))]
        if sum(member.file_size for member in held if "/pivotCache/" not in member.filename) > MAX_HELD_BYTES:
            raise InputError(f"the workbook's texts and styles take over {MAX_HELD_BYTES >> 20} MiB. Save it as CSV")
        for member in sheets:
            if member.file_size > MAX_ROW_BYTES:
                with archive.open(member) as xml:
                    _check_rows(xml)


def _check_rows(xml: IO[bytes]) -> None:
    since_last_row = 0
    while block := xml.read(BLOCK_BYTES):
        since_last_row = 0 if b"row>" in block or b"<row " in block else since_last_row + len(block)
        if since_last_row > MAX_ROW_BYTES:
            raise InputError(f"a row of the workbook takes over {MAX_ROW_BYTES >> 20} MiB. Save it as CSV")


@contextmanager
def _explaining_errors() -> Iterator[None]:
    """openpyxl has no error of its own for a damaged file, and warns of styles and such that do not matter here."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"the workbook cannot be read ({shown(str(error))}). It is damaged, or is still being written"
        ) from None
