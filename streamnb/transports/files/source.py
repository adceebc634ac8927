"""An input file, a directory of Parquet files, or standard input, as chunks of JSON events."""

import codecs
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from streamnb.errors import InputError, missing_extra
from streamnb.transports.files.blocks import Snapshot, stdin_blocks
from streamnb.transports.files.chunk import KEPT_RECORD_BYTES, Chunk, FileOptions, Layout
from streamnb.transports.files.formats import find_format
from streamnb.transports.files.grid import DelimitedText
from streamnb.transports.files.json_list import read_list
from streamnb.transports.files.lines import read_lines
from streamnb.transports.files.table import TableReader

if TYPE_CHECKING:
    from streamnb.transports.files.parquet import Parquet
    from streamnb.transports.files.workbook import Workbook


class Source:
    """A file can be read any number of times. Standard input can be read once, and yields empty chunks when idle."""

    def __init__(self, path: str, options: FileOptions, layout: Layout) -> None:
        self.is_stdin = path == "-"
        self.name = "stdin" if self.is_stdin else path.encode(errors="backslashreplace").decode()
        self.max_event_bytes = layout.max_event_bytes
        self._options = options
        self._encoding = _codec_name(options.encoding)
        self._form = "jsonl"
        self._file: Snapshot | None = None  # None for JSON Lines on stdin, which are read as they arrive
        self._table: TableReader | None = None
        self._workbook: Workbook | None = None
        self._parquet: Parquet | None = None
        self._directory = Path(path) if not self.is_stdin and Path(path).is_dir() else None
        if self._directory:
            self._form = "parquet"
        elif not self.is_stdin or options.format not in (None, "jsonl"):
            with self._explaining_errors():
                self._file = Snapshot.open(None if self.is_stdin else Path(path))
                start = next(self._file.blocks(), b"")[:4096]
                self._form = find_format(self.name, start, self._encoding, options.format)
                if self._file.is_zipped and self._form in ("parquet", "xlsx"):
                    raise InputError(f"this is a gzipped {self._form} file. Unpack it first")
        self.lay_out(layout)

    def lay_out(self, layout: Layout) -> None:
        """Say what a table's columns are."""
        if self._form in ("jsonl", "json"):
            return
        # Doubled quotes can make a row twice as long as its cells.
        max_row_characters = 2 * max(layout.max_event_bytes, KEPT_RECORD_BYTES)
        with self._explaining_errors():
            if self._form == "parquet":
                self._parquet = _open_parquet(self._directory or self._file, layout)
                return
            assert self._file
            if self._form == "xlsx":
                self._workbook = self._workbook or _open_workbook(self._file, self._options.sheet, max_row_characters)
                self._table = TableReader(self._workbook, self._options, layout)
            else:
                has_escapes = self._options.backslash_escapes
                text = DelimitedText(self._file.blocks, self._encoding, self._form, has_escapes, max_row_characters)
                self._table = TableReader(text, self._options, layout)

    @property
    def is_table(self) -> bool:
        """Whether its cells are text, which only a layout makes numbers."""
        return self._table is not None

    @property
    def warnings(self) -> list[str]:
        """What the check of a table found, under the present layout."""
        return [
            f"{self.name}: {warning}" for each in (self._workbook, self._table) if each for warning in each.warnings
        ]

    @property
    def header_content(self) -> bytes:
        """A table's header, in the form of a chunk's `content`."""
        return self._table.header_content if self._table else b""

    @property
    def fraction_read(self) -> float:
        reader = self._parquet or self._workbook or self._file
        return reader.fraction_read if reader else 0.0

    def is_same_file(self, other: Path) -> bool:
        if self._directory:
            return False
        own = self._file.stat if self._file else os.fstat(sys.stdin.fileno())
        return other.exists() and os.path.samestat(own, other.stat())

    def chunks(self) -> Iterator[Chunk]:
        with self._explaining_errors():
            if reader := self._table or self._parquet:
                yield from reader.chunks()
            else:
                blocks = self._file.blocks() if self._file else stdin_blocks()
                read = read_list if self._form == "json" else read_lines
                yield from read(blocks, self._encoding, self.max_event_bytes)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            encoding = self._encoding.removesuffix("-sig").upper()
            cause = getattr(error, "reason", error)
            raise InputError(
                f"{self.name} is not {encoding} text ({cause}). Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16"
            ) from None
        except (OSError, zlib.error) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        except InputError as error:
            message = str(error).replace("--columns", "--label-columns") if self._options.holds_labels else error
            raise InputError(f"{self.name}: {message}") from None


def _codec_name(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding: there is no encoding called {encoding!r}") from None
    return "utf-8-sig" if name == "utf-8" else name  # which passes over a byte-order mark


def _open_parquet(source: Snapshot | Path | None, layout: Layout) -> "Parquet":
    try:
        from streamnb.transports.files.parquet import Parquet
    except ImportError:
        what = "a directory of Parquet files" if isinstance(source, Path) else "a Parquet file"
        raise missing_extra(what, "parquet", "pyarrow") from None
    assert source
    return Parquet(source, layout)


def _open_workbook(file: Snapshot, sheet: str | None, max_row_characters: int) -> "Workbook":
    try:
        from streamnb.transports.files.workbook import Workbook
    except ImportError:
        raise missing_extra("an Excel workbook", "xlsx", "openpyxl defusedxml") from None
    return Workbook(file, sheet, max_row_characters)
