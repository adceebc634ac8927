"""An input file, a directory of Parquet files, mailboxes or standard input, as chunks of records."""

import codecs
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from streamnb.errors import InputError, missing_extra
from streamnb.transports.files.blocks import Snapshot, stdin_blocks
from streamnb.transports.files.chunk import KEPT_RECORD_BYTES, Chunk, FileOptions, Input, Layout
from streamnb.transports.files.formats import MAIL_FORMATS, find_format, mail_format
from streamnb.transports.files.grid import DelimitedText
from streamnb.transports.files.json_list import read_list
from streamnb.transports.files.lines import read_lines
from streamnb.transports.files.mailboxes import Mailboxes, holds_mail
from streamnb.transports.files.table import TableReader

if TYPE_CHECKING:
    from streamnb.transports.files.parquet import Parquet
    from streamnb.transports.files.workbook import Workbook


class Source:
    """A file can be read any number of times. Standard input can be read once, and yields empty chunks when idle."""

    def __init__(self, inputs: str | Sequence[Input], options: FileOptions, layout: Layout) -> None:
        """Only mail may come in several inputs, or with a label for the whole."""
        self._inputs = [Input(inputs)] if isinstance(inputs, str) else inputs
        self.is_stdin = any(each.path == "-" for each in self._inputs)
        names = [each.name for each in self._inputs]
        self.name = " and ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1:,} more"
        self.max_event_bytes = layout.max_event_bytes
        self._options = options
        self._layout = layout
        self._encoding = _codec_name(options.encoding)
        self._form = "jsonl"
        self._file: Snapshot | None = None  # None for JSON Lines on stdin, which are read as they arrive
        self._directory: Path | None = None
        self._table: TableReader | None = None
        self._workbook: Workbook | None = None
        self._parquet: Parquet | None = None
        self._mail: Mailboxes | None = None
        self.classes = [each.label for each in self._inputs if each.label]
        self._must_be_mail = bool(self.classes) or len(self._inputs) > 1
        for given in self._inputs:
            with self._explaining_errors(given.name):
                self._open(given)
        if self._mail and self.classes:
            with self._explaining_errors():
                self._mail.sort_by_time()
        self.lay_out(layout)

    def _open(self, given: Input) -> None:
        path = None if given.path == "-" else Path(given.path)
        stated = self._options.format
        expects_mail = self._must_be_mail or bool(self._layout.takes_mail)
        if path and path.is_dir():
            if self._must_be_mail or stated in MAIL_FORMATS or holds_mail(path, expects_mail):
                self._add_mail(given, None, "eml")
            else:
                self._directory, self._form = path, "parquet"
            return
        if not (path or self._must_be_mail or stated not in (None, "jsonl")):
            return
        file = Snapshot.open(path)
        start = next(file.blocks(), b"")
        if form := mail_format(given.name, start, stated, expects_mail):
            self._add_mail(given, file, form)
            return
        self._file = file
        self._form = find_format(given.name, start[:4096], self._encoding, stated)
        if self._must_be_mail:
            raise InputError(
                "--as and several inputs are for mail, and this does not look like any. If it is, add --format eml or "
                "--format mbox"
            )
        if file.is_zipped and self._form in ("parquet", "xlsx"):
            raise InputError(f"this is a gzipped {self._form} file. Unpack it first")

    def _add_mail(self, given: Input, file: Snapshot | None, form: str) -> Mailboxes:
        if self._layout.takes_mail is False:
            raise InputError('this is mail, which needs a config with unwrap = "mail" under [events]')
        self._mail = self._mail or Mailboxes(self._layout)
        self._mail.add(given, file, form)
        return self._mail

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
    def is_mail(self) -> bool:
        return self._mail is not None

    @property
    def warnings(self) -> list[str]:
        """What the check of a table found, under the present layout, or the listing of mailboxes."""
        if self._mail:
            return list(self._mail.warnings)
        return [
            f"{self.name}: {warning}" for each in (self._workbook, self._table) if each for warning in each.warnings
        ]

    @property
    def header_content(self) -> bytes:
        """A table's header, in the form of a chunk's `content`."""
        return self._table.header_content if self._table else b""

    @property
    def fraction_read(self) -> float:
        reader = self._mail or self._parquet or self._workbook or self._file
        return reader.fraction_read if reader else 0.0

    def is_same_file(self, other: Path) -> bool:
        if self._directory or self._mail:
            return False
        own = self._file.stat if self._file else os.fstat(sys.stdin.fileno())
        return other.exists() and os.path.samestat(own, other.stat())

    def chunks(self) -> Iterator[Chunk]:
        with self._explaining_errors():
            if reader := self._mail or self._table or self._parquet:
                yield from reader.chunks()
            elif self._file:
                read = read_list if self._form == "json" else read_lines
                yield from read(self._file.blocks(), self._encoding, self.max_event_bytes)
            else:
                yield from self._stdin_chunks()

    def _stdin_chunks(self) -> Iterator[Chunk]:
        """JSON Lines as they arrive, unless the first bytes are those of mail, which is read to its end."""
        blocks = stdin_blocks()
        for first in blocks:
            if first:
                break
            yield Chunk([], [], [], {})
        else:
            return
        if form := mail_format("", first, self._options.format, bool(self._layout.takes_mail and first.strip())):
            yield from self._add_mail(Input("-"), Snapshot.of(chain([first], blocks)), form).chunks()
        else:
            yield from read_lines(chain([first], blocks), self._encoding, self.max_event_bytes)

    @contextmanager
    def _explaining_errors(self, name: str | None = None) -> Iterator[None]:
        name = name or self.name
        try:
            yield
        except UnicodeError as error:
            encoding = self._encoding.removesuffix("-sig").upper()
            cause = getattr(error, "reason", error)
            raise InputError(
                f"{name} is not {encoding} text ({cause}). Name its encoding, as in --encoding cp1252 or "
                "--encoding utf-16"
            ) from None
        except (OSError, zlib.error) as error:
            raise InputError(
                f"cannot read {getattr(error, 'filename', None) or name}: {getattr(error, 'strerror', None) or error}"
            ) from None
        except InputError as error:
            message = str(error).replace("--columns", "--label-columns") if self._options.holds_labels else error
            raise InputError(f"{name}: {message}") from None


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
