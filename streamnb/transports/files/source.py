"""An input file, or standard input, as chunks of JSON events."""

import codecs
import logging
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from streamnb.errors import InputError
from streamnb.transports.files.blocks import Snapshot, stdin_blocks
from streamnb.transports.files.chunk import Chunk, FileOptions, Layout
from streamnb.transports.files.lines import read_lines
from streamnb.transports.files.table import Table

log = logging.getLogger("streamnb")
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}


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
        self._table: Table | None = None
        if not self.is_stdin or options.format not in (None, "jsonl"):
            with self._explaining_errors():
                self._file = Snapshot.open(None if self.is_stdin else Path(path))
                beginning = next(self._file.blocks(), b"")[:4096].decode(self._encoding, "replace").lstrip()
                self._form = options.format or _guess_format(self.name, beginning)
                if self._form == "jsonl":
                    _check_json_lines(beginning)
        self.lay_out(layout)
        if self._table and self._table.cut_row:
            log.warning(
                "%s: %s, as if the file were still being written. That row is left for a later run",
                self.name,
                self._table.cut_row,
            )

    def lay_out(self, layout: Layout) -> None:
        """Say what a table's columns are."""
        if self._file and self._form != "jsonl":
            with self._explaining_errors():
                self._table = Table(self._file.blocks, self._encoding, self._form, self._options, layout)

    @property
    def is_table(self) -> bool:
        return self._table is not None

    @property
    def header_content(self) -> bytes:
        """A table's header, in the form of a chunk's `content`."""
        return self._table.header_content if self._table else b""

    @property
    def fraction_read(self) -> float:
        return self._file.fraction_read if self._file else 0.0

    def is_same_file(self, other: Path) -> bool:
        own = self._file.stat if self._file else os.fstat(sys.stdin.fileno())
        return other.exists() and os.path.samestat(own, other.stat())

    def chunks(self) -> Iterator[Chunk]:
        with self._explaining_errors():
            if self._table:
                yield from self._table.chunks()
            else:
                blocks = self._file.blocks() if self._file else stdin_blocks()
                yield from read_lines(blocks, self._encoding, self.max_event_bytes)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            encoding = self._encoding.removesuffix("-sig").upper()
            cause = getattr(error, "reason", error)
            raise InputError(
                f"{self.name} is not {encoding} text ({cause}). Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16; save a workbook as CSV first"
            ) from None
        except (OSError, zlib.error) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None


def _codec_name(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding: there is no encoding called {encoding!r}") from None
    return "utf-8-sig" if name == "utf-8" else name  # which passes over a byte-order mark


def _guess_format(name: str, beginning: str) -> str:
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    return "jsonl" if beginning[:1] in ("{", "") else "unknown"


def _check_json_lines(beginning: str) -> None:
    if beginning.lstrip("\ufffd").lstrip("\0").startswith("{\0"):
        raise UnicodeError("every other byte is zero")
    if "".join(beginning.split()).startswith("[{") or beginning.split("\n")[0].strip() == "{":
        raise InputError("this is one JSON document, not one event per line. `jq -c '.[]'` converts a list")
