"""An input file, or standard input, as chunks of JSON events."""

import codecs
import gzip
import io
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streamnb.errors import InputError
from streamnb.transports.files.chunk import Chunk, FileOptions, Layout
from streamnb.transports.files.lines import read_lines, stdin_blocks
from streamnb.transports.files.table import Table

_BLOCK = 2**18
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}


class Source:
    """A file can be read any number of times. Standard input can be read once, and yields empty chunks when idle."""

    def __init__(self, path: str, options: FileOptions, layout: Layout) -> None:
        self.is_stdin = path == "-"
        self.name = "stdin" if self.is_stdin else path.encode(errors="backslashreplace").decode()
        self.fraction_read = 0.0
        self._path, self._options, self._max_bytes = Path(path), options, layout.max_event_bytes
        self._zipped = self._path.suffix.lower() == ".gz"
        try:
            self._encoding = {"utf-8": "utf-8-sig"}.get(name := codecs.lookup(options.encoding).name, name)
        except LookupError:
            raise InputError(f"--encoding: there is no encoding called {options.encoding!r}") from None
        self._streams = self.is_stdin and options.format in (None, "jsonl")
        with self._reading():
            if not self._streams and not self._path.is_file():
                self._spool()
            self._form = "jsonl" if self._streams else options.format or self._guess_format()
            if self._form == "jsonl" and not self._streams:
                self._check_json_lines()
        self.lay_out(layout)

    def lay_out(self, layout: Layout) -> None:
        """Say what a table's columns are."""
        with self._reading():
            self._table = None if self._form == "jsonl" else Table(self._text, self._form, self._options, layout)

    @property
    def is_table(self) -> bool:
        return self._table is not None

    def is_same_file(self, other: Path) -> bool:
        own = os.fstat(sys.stdin.fileno()) if self._streams else self._path.stat()
        return other.exists() and os.path.samestat(own, other.stat())

    def chunks(self) -> Iterator[Chunk]:
        with self._reading():
            if self._table:
                yield from self._table.chunks()
            else:
                blocks = stdin_blocks(_BLOCK) if self._streams else self._blocks()
                yield from read_lines(blocks, self._encoding, self._max_bytes)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            encoding = self._encoding.removesuffix("-sig").upper()
            cause = getattr(error, "reason", error)
            raise InputError(
                f"{self.name} is not {encoding} text ({cause}). Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16; save a workbook as CSV first"
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def _spool(self) -> None:
        """A pipe is copied to a file, which can be read twice."""
        self._copy = tempfile.NamedTemporaryFile()  # noqa: SIM115 (it lives as long as this source)
        with sys.stdin.buffer if self.is_stdin else self._path.open("rb") as pipe:
            shutil.copyfileobj(pipe, self._copy)
        self._copy.flush()
        self._path = Path(self._copy.name)

    @contextmanager
    def _binary(self) -> Iterator[Any]:
        with self._path.open("rb") as self._file:
            self._size = self._path.stat().st_size or 1
            yield gzip.GzipFile(fileobj=self._file) if self._zipped else self._file

    def _blocks(self) -> Iterator[bytes]:
        with self._binary() as file:
            while block := file.read(_BLOCK):
                self.fraction_read = self._file.tell() / self._size
                yield block

    def _text(self) -> Iterator[str]:
        with self._binary() as file:
            text = io.TextIOWrapper(file, self._encoding, newline="")
            for number, line in enumerate(iter(lambda: text.readline(8 * self._max_bytes), "")):
                if not number % 256:
                    self.fraction_read = self._file.tell() / self._size
                yield line

    def _beginning(self) -> str:
        with self._binary() as file:
            return str(file.read(4096).decode(self._encoding, "replace")).lstrip()

    def _guess_format(self) -> str:
        suffix = Path(self.name.lower().removesuffix(".gz")).suffix
        return _FORMATS.get(suffix) or ("jsonl" if self._beginning()[:1] in ("{", "") else "unknown")

    def _check_json_lines(self) -> None:
        beginning = self._beginning()
        if beginning.lstrip("\ufffd").lstrip("\0").startswith("{\0"):
            raise UnicodeError("every other byte is zero")
        if "".join(beginning.split()).startswith("[{") or beginning.split("\n")[0].strip() == "{":
            raise InputError("this is one JSON document, not one event per line. `jq -c '.[]'` converts a list")
