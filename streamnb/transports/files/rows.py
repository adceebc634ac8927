"""A table's text as rows of cells, in bounded memory.

The `csv` module does the parsing, but it gathers a whole row first, however long that is. So the text is fed to it
through a counter. Once a row passes the limit, its quotes are followed to the row's true end, keeping nothing more.
The next row then starts in the right place, even if the long one had line breaks inside a quoted cell.
"""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain
from typing import Literal, NamedTuple

from streamnb.errors import InputError

_LINE_ENDS = ("\n", "\r")


class Dialect(NamedTuple):
    delimiter: str
    has_quotes: bool

    def parse(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        """Each row's cells, without their padding."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        for cells in csv.reader(lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=strict):
            yield [cell.strip().lstrip("\ufeff") for cell in cells]


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]  # of an oversized row, only its beginning
    is_oversized: bool
    has_line_end: bool


class CutRow(Exception):
    """The file stops at a place where no finished file can."""

    def __init__(self, line: int, place: str) -> None:
        super().__init__(f"line {line} stops inside {place}")


class _Oversized(Exception):
    pass


class _Place(Enum):
    """Where a parser is within a row."""

    CELL_START = auto()
    PLAIN_CELL = auto()
    QUOTED_CELL = auto()
    AFTER_QUOTE = auto()  # which closes the cell, unless another follows


_AFTER_A_QUOTE = {
    _Place.CELL_START: _Place.QUOTED_CELL,
    _Place.PLAIN_CELL: _Place.PLAIN_CELL,
    _Place.QUOTED_CELL: _Place.AFTER_QUOTE,
    _Place.AFTER_QUOTE: _Place.QUOTED_CELL,
}


class RowReader:
    """One pass over a table. Its text comes in *pieces*: lines, which are cut further where a block ends."""

    def __init__(self, blocks: Iterator[bytes], encoding: str, max_characters: int) -> None:
        csv.field_size_limit(2**31 - 1)  # rows are bounded here instead
        self._max_characters = max_characters
        self._pieces = self._decode(blocks, encoding)
        self._line = 1  # the one being read
        self._row: list[str] = []  # the pieces of the row being read
        self._row_characters = 0
        self._at_line_end = True
        self._at_end = False
        self._ends_inside_character = False

    def next_line(self) -> str | None:
        """A line, whatever its quotes. It is empty if it is oversized, and None if the file has ended."""
        self._start_row()
        try:
            return next(self._lines(), None)
        except _Oversized:
            self._skip_rest_of_row(Dialect("", has_quotes=False))
            return ""

    def rows(self, dialect: Dialect) -> Iterator[Row]:
        """The remaining rows. Raises CutRow in place of a last one that is plainly unfinished."""
        parser = dialect.parse(self._lines(), strict=True)
        while True:
            first_line = self._line
            self._start_row()
            is_oversized = False
            try:
                try:
                    cells = next(parser, None)
                except _Oversized:
                    is_oversized = True
                    self._skip_rest_of_row(dialect)
                    cells = next(dialect.parse(["".join(self._row)]))
                    parser = dialect.parse(self._lines(), strict=True)
            except csv.Error as error:
                raise self._quote_error(first_line, error) from None
            if self._at_end and self._ends_inside_character:
                raise CutRow(first_line, "a character")
            if cells is None:
                return
            last_line = self._line - 1 if self._at_line_end else self._line
            yield Row(first_line, last_line, cells, is_oversized, self._at_line_end)

    def _decode(self, blocks: Iterator[bytes], encoding: str) -> Iterator[str]:
        decoder = codecs.getincrementaldecoder(encoding)()
        line_ends = io.IncrementalNewlineDecoder(None, translate=False)  # keeps a CR with its LF
        for block in blocks:
            yield from io.StringIO(line_ends.decode(decoder.decode(block)), newline="")
        yield from io.StringIO(line_ends.decode("", final=True), newline="")
        self._at_end = True
        self._ends_inside_character = bool(decoder.getstate()[0])

    def _start_row(self) -> None:
        self._row = []
        self._row_characters = 0

    def _lines(self) -> Iterator[str]:
        line = ""
        for piece in self._pieces:
            self._row.append(piece)
            self._row_characters += len(piece)
            self._at_line_end = piece.endswith(_LINE_ENDS)
            self._line += self._at_line_end
            if self._row_characters > self._max_characters:
                raise _Oversized
            line += piece
            if self._at_line_end:
                yield line
                line = ""
        if line:
            yield line

    def _skip_rest_of_row(self, dialect: Dialect) -> None:
        place = _Place.CELL_START
        self._line -= sum(piece.endswith(_LINE_ENDS) for piece in self._row)  # they are about to be counted again
        for piece in chain(self._row, self._pieces):
            self._at_line_end = piece.endswith(_LINE_ENDS)
            self._line += self._at_line_end
            if dialect.has_quotes:
                place = _follow_quotes(place, piece, dialect.delimiter)
            if self._at_line_end and place is not _Place.QUOTED_CELL:
                return
        if place is _Place.QUOTED_CELL:
            raise csv.Error("unexpected end of data")

    def _quote_error(self, first_line: int, error: csv.Error) -> Exception:
        # An open quote that runs over several lines may be a stray one, which has swallowed whole rows.
        if self._at_end and self._line == first_line and "end of data" in str(error):
            return CutRow(first_line, "a quoted cell")
        remedy = "A quote inside a quoted cell must be doubled"
        if self._at_end:
            remedy += ". If the file is still being written, run again later"
        return InputError(f"line {first_line}: the row's quotes do not pair up ({error}). {remedy}")


def _follow_quotes(place: _Place, text: str, delimiter: str) -> _Place:
    """Where a strict `csv` parser would be after reading `text`."""
    for index, between_quotes in enumerate(text.split('"')):
        if index:
            place = _AFTER_A_QUOTE[place]
        if not between_quotes or place is _Place.QUOTED_CELL:
            continue
        if place is _Place.AFTER_QUOTE and not between_quotes.startswith((delimiter, *_LINE_ENDS)):
            raise csv.Error(f"{delimiter!r} expected after '\"'")
        unpadded = between_quotes.rstrip(" ")
        if unpadded.endswith(delimiter):
            place = _Place.CELL_START
        elif unpadded:
            place = _Place.PLAIN_CELL
    return place
