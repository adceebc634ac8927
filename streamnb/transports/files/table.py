"""CSV and TSV, as JSON events. The whole file is checked before the first event is given out."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import orjson

from streamnb.errors import InputError
from streamnb.transports.files import decimals
from streamnb.transports.files.chunk import (
    CHUNK_BYTES,
    CHUNK_ROWS,
    JSON,
    KEPT_RECORD_BYTES,
    NUMBER,
    Chunk,
    FileOptions,
    Layout,
)
from streamnb.transports.files.header import Header, Names, find_header, given_header
from streamnb.transports.files.rows import MAX_CELLS, CutRow, Dialect, Row, RowReader

_HEAD_LINES = 60  # the header must be among them


class Table:
    def __init__(
        self, blocks: Callable[[], Iterator[bytes]], encoding: str, form: str, options: FileOptions, layout: Layout
    ) -> None:
        """`blocks` reads the file from its start, each time that it is called."""
        self._blocks = blocks
        self._encoding = encoding
        self._max_event_bytes = layout.max_event_bytes
        # Doubled quotes can make a row twice as long as its cells.
        self._max_row_characters = 2 * max(layout.max_event_bytes, KEPT_RECORD_BYTES)
        self.cut_row: str | None = None  # why the last row is left out, if it is

        names = Names(layout.names)
        self._header = self._read_header(form, options.columns, names)
        self._delimiter = self._header.dialect.delimiter
        self.header_content = self._content(self._header.cells)
        self._columns = names.columns(self._header.cells)
        kinds = {name: layout.kind(name) for name in self._columns if name}
        self._json_columns = [name for name, kind in kinds.items() if kind == JSON]
        numeric = {index: name for index, name in enumerate(self._columns) if name and kinds[name] == NUMBER}
        self._decimal_marks = self._check_rows(numeric, options.decimal)

    def chunks(self) -> Iterator[Chunk]:
        lines: list[int] = []
        chunk = Chunk(lines, [], [], {})
        size = 0
        for row in self._rows():
            content = self._content(row.cells)
            if fault := self._fault(row):
                chunk.faults[len(lines)] = fault
                value = content
            else:
                value = orjson.dumps(self._event(row.cells))
            lines.append(row.first_line)
            chunk.values.append(value[: self._max_event_bytes + 1])  # enough to be rejected as too large
            chunk.content.append(content)
            size += max(len(content), len(value))
            if len(lines) == CHUNK_ROWS or size > CHUNK_BYTES:
                yield chunk
                lines = []
                chunk = Chunk(lines, [], [], {})
                size = 0
        yield chunk

    def _reader(self) -> RowReader:
        return RowReader(self._blocks(), self._encoding, self._max_row_characters)

    def _read_header(self, form: str, columns: list[str] | None, names: Names) -> Header:
        head = self._read_head()
        beginning = "".join(head[:2])
        if beginning.count("\0") > len(beginning) / 4:
            raise UnicodeError("it is full of zero bytes")
        dialects = [Dialect("\t", has_quotes=form == "csv")]
        if form != "tsv":
            dialects = [Dialect(",", True), Dialect(";", True), *dialects, Dialect("|", True)]
        if columns:
            return given_header(head, dialects, columns)
        try:
            return find_header(head, dialects, names)
        except InputError:
            if "" not in head:
                raise
            raise InputError(
                f"no header row was found, and line {head.index('') + 1} is too long to be one: it has over "
                f"{self._max_row_characters:,} characters"
            ) from None

    def _read_head(self) -> list[str]:
        """The first lines: fewer than usual if they are long. An oversized one is empty."""
        reader = self._reader()
        head: list[str] = []
        while len(head) < _HEAD_LINES and sum(map(len, head)) < self._max_row_characters:
            line = reader.next_line()
            if line is None:
                break
            head.append(line)
        return head

    def _rows(self) -> Iterator[Row]:
        reader = self._reader()
        for _ in range(self._header.line):
            reader.next_line()
        try:
            for row in reader.rows(self._header.dialect):
                # A header is repeated where exports were joined.
                if row.cells == self._header.cells or not (any(row.cells) or row.is_oversized):
                    continue
                if not row.has_line_end and len(row.cells) > 1:
                    self._refuse_cut_header(row)
                yield row
        except CutRow as cut:
            self.cut_row = str(cut)

    def _refuse_cut_header(self, row: Row) -> None:
        if self.header_content.startswith(self._content(row.cells)):
            raise CutRow(row.first_line, "a repeat of the header")

    def _check_rows(self, numeric: dict[int, str], decimal_mark: str | None) -> dict[str, str]:
        """Read every row, so that a broken file is refused whole. Returns each numeric column's decimal mark."""
        survey = decimals.Survey()
        for row in self._rows():
            if not decimal_mark and not self._fault(row):
                for index, name in numeric.items():
                    if index < len(row.cells):
                        survey.see(name, row.cells[index], row.first_line)
        return {name: decimal_mark or survey.mark(name, self._delimiter) for name in numeric.values()}

    def _fault(self, row: Row) -> tuple[str, str] | None:
        if len(row.cells) > MAX_CELLS:
            return "too_large", f"the row has over {MAX_CELLS:,} cells"
        if row.is_oversized:
            limit = f"limits.max_event_bytes ({self._max_event_bytes})"
            return "too_large", f"the row, which ends on line {row.last_line}, is over {limit}"
        if any(row.cells[len(self._columns) :]):
            return "bad_row", f"the row has {len(row.cells)} cells, but the header has {len(self._columns)}"
        return None

    def _content(self, cells: list[str]) -> bytes:
        return self._delimiter.join(cells).encode(errors="surrogateescape")

    def _event(self, cells: list[str]) -> dict[str, object]:
        texts = {name: cell or None for name, cell in zip(self._columns, cells) if name}
        event: dict[str, object] = dict(texts)
        for name, mark in self._decimal_marks.items():
            if text := texts.get(name):
                event[name] = decimals.number(text, mark)
        for name in self._json_columns:
            with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
                event[name] = orjson.Fragment(orjson.dumps(orjson.loads(texts.get(name) or "null")))
        return event
