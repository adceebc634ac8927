"""CSV and TSV, as JSON events. The whole file is checked before the first event is given out."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import orjson

from streamnb.errors import InputError, shown
from streamnb.settings import did_you_mean
from streamnb.transports.files import decimals
from streamnb.transports.files.chunk import CHUNK_ROWS, JSON, NUMBER, Chunk, FileOptions, Layout
from streamnb.transports.files.header import Names

_HEAD_LINES = 60  # the header must be among them
Row = tuple[int, list[str]]


class Table:
    def __init__(self, lines: Callable[[], Iterator[str]], form: str, options: FileOptions, layout: Layout) -> None:
        csv.field_size_limit(8 * layout.max_event_bytes)
        self._lines, self._form, self._names = lines, form, Names(layout.names)
        self._max_bytes = layout.max_event_bytes
        head = list(islice(lines(), _HEAD_LINES))
        if "".join(head[:2]).count("\0") > len("".join(head[:2])) / 4:
            raise UnicodeError("it is full of zero bytes")
        delimiters = "\t" if form == "tsv" else ",;\t|"
        if options.columns:
            self._header_line, self._header = 0, options.columns
            self._delimiter = max(delimiters, key=lambda each: self._rows_that_fit(head, each))
        else:
            self._delimiter, (self._header_line, self._header) = self._find_header(head, delimiters, layout.names)
        self._columns = self._names.columns(self._header)
        kinds = [(i, name, layout.kind(name)) for i, name in enumerate(self._columns) if name]
        self._json = [name for _, name, kind in kinds if kind == JSON]
        self._marks = self._survey([(i, name) for i, name, kind in kinds if kind == NUMBER], options.decimal)

    def chunks(self) -> Iterator[Chunk]:
        chunk, lines, size = Chunk([], [], [], {}), list[int](), 0
        for line, cells in self._body():
            content = self._delimiter.join(cells).encode()
            if any(cells[len(self._columns) :]):
                message = f"the row has {len(cells)} cells, but the header has {len(self._columns)}"
                chunk.faults[len(lines)] = "bad_row", message
            chunk.values.append(content if len(lines) in chunk.faults else orjson.dumps(self._event(cells)))
            chunk.content.append(content)
            lines.append(line)
            size += len(content)
            if len(lines) == CHUNK_ROWS or size > self._max_bytes:
                yield chunk._replace(lines=lines)
                chunk, lines, size = Chunk([], [], [], {}), [], 0
        yield chunk._replace(lines=lines)

    def _reader(self, lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
        quoted = self._form == "csv" or delimiter != "\t"
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)

    def _rows_that_fit(self, head: list[str], delimiter: str) -> int:
        with suppress(csv.Error):
            return sum(len(cells) == len(self._header) for cells in self._reader(head, delimiter))
        return 0

    def _find_header(self, head: list[str], delimiters: str, wanted: list[str]) -> tuple[str, Row]:
        rows = []
        for number, line in enumerate(head, 1):
            for delimiter in delimiters:
                with suppress(csv.Error):
                    rows += [(delimiter, (number, _cleaned(cells))) for cells in self._reader([line], delimiter)]
        if not any(any(cells) for _, (_, cells) in rows):
            raise InputError("the file is empty")
        best = max(rows, key=lambda row: (self._names.score(row[1][1]), sum(map(bool, row[1][1]))))
        if not self._names.score(best[1][1])[1]:
            cells = max((cells for _, (number, cells) in rows if number <= 5), key=len)
            hints = "".join([did_you_mean(name, cells) for name in wanted[:20]])
            raise InputError(
                f"no header row names a column {' or '.join(map(shown, wanted[:3]))}{hints}; the file begins "
                f"{', '.join(map(shown, cells[:8]))}. If it has no header, name its columns with --columns"
            )
        return best

    def _body(self) -> Iterator[Row]:
        reader = self._reader(islice(self._lines(), self._header_line, None), self._delimiter, strict=True)
        line = self._header_line + 1
        try:
            for raw in reader:
                cells = _cleaned(raw)
                if any(cells) and cells != self._header:  # a header is repeated where exports were joined
                    yield line, cells
                line = self._header_line + reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"line {line}: the row's quotes do not pair up, or a cell is too long ({error}). "
                "A quote inside a quoted cell must be doubled"
            ) from None

    def _survey(self, numeric: list[tuple[int, str]], decimal: str | None) -> dict[str, str]:
        survey = decimals.Survey()
        for line, cells in self._body():
            if not decimal and not any(cells[len(self._columns) :]):
                for i, name in numeric:
                    survey.see(name, cells[i] if i < len(cells) else "", line)
        return {name: decimal or survey.mark(name, self._delimiter) for _, name in numeric}

    def _event(self, cells: list[str]) -> dict[str, Any]:
        event: dict[str, Any] = {name: cell or None for name, cell in zip(self._columns, cells) if name}
        for name, mark in self._marks.items():
            if text := event.get(name):
                event[name] = decimals.number(text, mark)
        for name in self._json:
            with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
                event[name] = orjson.Fragment(orjson.dumps(orjson.loads(event.get(name) or "null")))
        return event


def _cleaned(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff") for cell in cells]
