"""Where a table's cells come from."""

from collections.abc import Callable, Iterator
from typing import Protocol

from streamnb.errors import InputError
from streamnb.transports.files.header import Header, Names, candidates, find_header, given_header
from streamnb.transports.files.merges import merges_when_saved, stacked_header, stacks
from streamnb.transports.files.rows import SPACED, Dialect, Row, RowReader

HEAD_LINES = 60  # the header must be among them


class Grid(Protocol):
    """Rows of cells, which can be read any number of times."""

    def header(self, names: Names, columns: list[str] | None) -> Header:
        """`columns` are the names to use, if the table has none of its own."""

    def rows(self, header: Header) -> Iterator[Row]:
        """Those below the header. Raises CutRow in place of a last one that is plainly unfinished."""


class DelimitedText:
    def __init__(
        self,
        blocks: Callable[[], Iterator[bytes]],
        encoding: str,
        form: str,
        has_escapes: bool,
        max_row_characters: int,
    ) -> None:
        """`blocks` reads the file from its start, each time that it is called."""
        self._blocks = blocks
        self._encoding = encoding
        self._max_row_characters = max_row_characters
        self._dialects = [Dialect("\t", has_quotes=form == "csv")]
        if form != "tsv":
            self._dialects = [Dialect(",", True), Dialect(";", True), *self._dialects, Dialect("|", True), *SPACED]
        self._dialects = [dialect._replace(has_escapes=has_escapes) for dialect in self._dialects]

    def header(self, names: Names, columns: list[str] | None) -> Header:
        head = self._read_head()
        beginning = "".join(head[:2])
        if beginning.count("\0") > len(beginning) / 4:
            raise UnicodeError("it is full of zero bytes")
        if columns:
            return given_header(head, self._dialects, columns)
        try:
            header = find_header(head, self._dialects, names)
        except InputError:
            if "" not in head:
                raise
            raise InputError(
                f"no header row was found, and line {head.index('') + 1} is too long to be one: it has over "
                f"{self._max_row_characters:,} characters"
            ) from None
        near = [row for row in candidates(head[: header.line + 1], [header.dialect]) if row.line >= header.line - 1]
        merges = merges_when_saved(near)
        for stack in stacks(near, merges):
            if len(stack) > 1 and header.line in (row.line for row in stack):
                return stacked_header(stack, merges, names)._replace(titles=header.titles)
        return header

    def rows(self, header: Header) -> Iterator[Row]:
        reader = self._reader()
        for _ in range(header.line):
            reader.next_line()
        return (row for row in reader.rows(header.dialect) if row.cells not in header.stacked)

    def _reader(self) -> RowReader:
        return RowReader(self._blocks(), self._encoding, self._max_row_characters)

    def _read_head(self) -> list[str]:
        """The first lines: fewer than usual if they are long. An oversized one is empty."""
        reader = self._reader()
        head: list[str] = []
        while len(head) < HEAD_LINES and sum(map(len, head)) < self._max_row_characters:
            line = reader.next_line()
            if line is None:
                break
            head.append(line)
        return head
