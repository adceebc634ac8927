"""A table's text as rows of cells, in bounded memory.

The `csv` module does the parsing, but it gathers a whole row first, however long that is. So the text is fed to it
through a counter. Once a row has too many characters or cells, its quotes are followed to its true end, and
nothing more is kept. The next row then starts in the right place, even after line breaks inside a quoted cell.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Literal, NamedTuple

from streamnb.errors import InputError
from streamnb.transports.files import escapes

MAX_CELLS = 500_000  # a short cell takes some forty times its length in memory
_LINE_ENDS = ("\n", "\r")


class Dialect(NamedTuple):
    delimiter: str
    has_quotes: bool
    gap: re.Pattern[str] | None = None  # the white space that counts as one delimiter, if that is what splits cells
    has_escapes: bool = False

    def parse(self, lines: Iterable[str], strict: bool = False) -> Iterator[list[str]]:
        """Each row's cells, without their padding."""
        quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        if gap := self.gap:
            lines = (gap.sub(self.delimiter, line.strip()) + "\n" for line in lines)
        for cells in csv.reader(
            map(escapes.protected, lines) if self.has_escapes else lines,
            delimiter=self.delimiter,
            quoting=quoting,
            escapechar="\\" if self.has_escapes else None,
            skipinitialspace=True,
            strict=strict,
        ):
            texts = map(escapes.decoded, cells) if self.has_escapes else cells
            yield [text.strip().lstrip("\ufeff") for text in texts]


# Columns that are lined up two or more spaces apart may have single spaces in their cells.
SPACED = [Dialect(" ", True, re.compile(r"[ \t]+")), Dialect("\t", False, re.compile(r"[ \t]{2,}"))]


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]  # of an oversized row, only its beginning
    is_oversized: bool
    has_line_end: bool
    stored: list[str] | None = None  # the cells as the file has them, if they are read otherwise


class CutRow(Exception):
    """The file stops at a place where no finished file can."""

    def __init__(self, line: int, place: str) -> None:
        super().__init__(f"line {line} stops inside {place}")


class _Oversized(Exception):
    def __init__(self, beginning: str) -> None:
        self.beginning = beginning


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


class _LongRow:
    """Follows a row as a strict `csv` parser would, but only counts its cells."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._place = _Place.CELL_START
        self._open_escape = ""  # a backslash that the last piece ended in
        self.has_escaped_line_end = False
        self.cells = 1
        self.beginning = io.StringIO()

    @property
    def is_inside_quotes(self) -> bool:
        return self._place is _Place.QUOTED_CELL

    def follow(self, text: str) -> None:
        if self._dialect.has_escapes:
            plain = escapes.ESCAPE.sub("x", self._open_escape + text)
            self._open_escape = "\\" if plain.endswith("\\") else ""
            self.has_escaped_line_end = text.endswith(_LINE_ENDS) and not plain.endswith(_LINE_ENDS)
            text = plain.removesuffix("\\")
        parts = text.split('"') if self._dialect.has_quotes else [text]
        for index, part in enumerate(parts):
            if index:
                self._place = _AFTER_A_QUOTE[self._place]
            if part and not self.is_inside_quotes:
                self._follow_unquoted(part)

    def _follow_unquoted(self, text: str) -> None:
        delimiter = self._dialect.delimiter
        if self._place is _Place.AFTER_QUOTE and not text.startswith((delimiter, *_LINE_ENDS)):
            raise csv.Error(f"{delimiter!r} expected after '\"'")
        self.cells += text.count(delimiter)
        unpadded = text.rstrip(" ")
        if unpadded.endswith(delimiter):
            self._place = _Place.CELL_START
        elif unpadded:
            self._place = _Place.PLAIN_CELL


class RowReader:
    """One pass over a table. Its text comes in *pieces*: lines, which are cut further where a block ends."""

    def __init__(self, blocks: Iterator[bytes], encoding: str, max_characters: int) -> None:
        csv.field_size_limit(2**31 - 1)  # rows are bounded here instead
        self._max_characters = max_characters
        self._short_row_characters = min(max_characters, MAX_CELLS)  # up to which a row needs no watching
        self._pieces = self._decode(blocks, encoding)
        self._line = 1  # the one being read
        self._at_line_end = True
        self._at_end = False
        self._ends_inside_character = False
        self._start_row()

    def next_line(self) -> str | None:
        """A line, whatever its quotes. It is empty if it is oversized, and None if the file has ended."""
        self._start_row()
        try:
            return next(self._lines(Dialect("\n", has_quotes=False)), None)  # in which a line is one cell
        except _Oversized:
            return ""

    def rows(self, dialect: Dialect) -> Iterator[Row]:
        """The remaining rows. Raises CutRow in place of a last one that is plainly unfinished."""
        parser = dialect.parse(self._lines(dialect), strict=True)
        while True:
            first_line = self._line
            self._start_row()
            is_oversized = False
            try:
                cells = next(parser, None)
            except _Oversized as oversized:
                is_oversized = True
                cells = next(dialect.parse([oversized.beginning]))
                parser = dialect.parse(self._lines(dialect), strict=True)  # the exception has ended the last one
            except csv.Error as error:
                raise self._quote_error(first_line, error, dialect) from None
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
            try:
                text = decoder.decode(block)
            except UnicodeDecodeError as error:
                before = line_ends.decode(error.object[: error.start].decode(encoding, "replace"), final=True)
                line = self._line + io.StringIO(before, newline=None).read().count("\n")
                raise UnicodeError(f"line {line} has the byte 0x{error.object[error.start]:02X}") from None
            yield from io.StringIO(line_ends.decode(text), newline="")
        yield from io.StringIO(line_ends.decode("", final=True), newline="")
        self._at_end = True
        self._ends_inside_character = bool(decoder.getstate()[0])

    def _start_row(self) -> None:
        self._row: list[str] = []  # the pieces of the row being read, until `_long_row` takes them
        self._row_characters = 0
        self._long_row: _LongRow | None = None

    def _lines(self, dialect: Dialect) -> Iterator[str]:
        line = ""
        for piece in self._pieces:
            self._count_line(piece)
            self._row.append(piece)
            self._row_characters += len(piece)
            if self._row_characters > self._short_row_characters:
                self._watch_long_row(dialect)
            line += piece
            if self._at_line_end:
                yield line
                line = ""
        if line:
            yield line

    def _count_line(self, piece: str) -> None:
        self._at_line_end = piece.endswith(_LINE_ENDS)
        if self._at_line_end:
            self._line += 1

    def _watch_long_row(self, dialect: Dialect) -> None:
        """If the row is oversized, pass over the rest of it and raise _Oversized."""
        if self._long_row is None:
            self._long_row = _LongRow(dialect)
        row = self._long_row
        text = "".join(self._row)
        self._row = []
        row.beginning.write(text)
        row.follow(text)
        if self._row_characters <= self._max_characters and row.cells <= MAX_CELLS:
            return
        while row.is_inside_quotes or row.has_escaped_line_end or not self._at_line_end:
            piece = next(self._pieces, None)
            if piece is None:
                break
            self._count_line(piece)
            row.follow(piece)
        if row.is_inside_quotes:
            raise csv.Error("unexpected end of data")
        raise _Oversized(row.beginning.getvalue())

    def _quote_error(self, first_line: int, error: csv.Error, dialect: Dialect) -> Exception:
        # An open quote that runs over several lines may be a stray one, which has swallowed whole rows.
        if self._at_end and self._line == first_line and "end of data" in str(error):
            return CutRow(first_line, "a quoted cell")
        remedy = "A quote inside a quoted cell must be doubled"
        if not dialect.has_escapes:
            remedy += '. If the export writes it as \\", add --backslash-escapes'
        if self._at_end:
            remedy += ". If the file is still being written, run again later"
        return InputError(f"line {first_line}: the row's quotes do not pair up ({error}). {remedy}")
