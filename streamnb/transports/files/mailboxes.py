"""Mail as chunks of records: from .eml files, directories of them, Maildirs and mboxes.

The messages are listed first, and each is read when its turn comes, so memory holds only their places. Labeled inputs
are merged by time, since a model that learns all the ham and then all the spam is not the one that a live run makes.

For a bookmark a message is its label and its hash, so reading a mail or moving it to `cur` changes nothing.
"""

import glob
import logging
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from streamnb import raw_mail
from streamnb.errors import InputError, counted
from streamnb.transports.files.blocks import Snapshot
from streamnb.transports.files.chunk import Chunk, FileRecord, Input, Layout, in_chunks
from streamnb.transports.files.formats import MAIL_BY_SUFFIX, mail_format, suffix_of

log = logging.getLogger("streamnb")
_MAILDIR_FOLDERS = ("cur", "new")
_LONGEST_LINE = 2**16  # that is held at once
_DATED_SEPARATOR = re.compile(rb"From .{,300}?\w{3} \w{3} +\d\d? \d\d?:\d\d")
_NUMBER = re.compile(r"\d+")
_EARLIEST = datetime.min.replace(tzinfo=UTC)


class _Message(NamedTuple):
    name: str  # for people
    file: Path | Snapshot
    label: str | None
    start: int = 0
    size: int | None = None  # None for a whole file

    def read(self, most: int) -> bytes | None:
        """Return its first bytes, or None if it has been deleted since it was listed."""
        if isinstance(self.file, Path):
            return _start_of_file(self.file, most)
        stored = self.file.stored()
        stored.seek(self.start)
        return stored.read(most if self.size is None else min(self.size, most))


class Mailboxes:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._messages: list[_Message] = []
        self.warnings: list[str] = []
        self.fraction_read = 0.0

    def add(self, given: Input, file: Snapshot | None, form: str) -> None:
        """A directory has no `file`. A file's `form` is "eml" for one message, or "mbox"."""
        if file is None:
            self._add_directory(given)
        elif form == "mbox":
            file = file.unzipped()
            for number, (start, end) in enumerate(_spans(file), 1):
                self._messages.append(_Message(f"{given.name}#{number}", file, given.label, start, end - start))
        else:
            is_plain = given.path != "-" and Path(given.path).is_file()  # then it need not be kept open
            self._messages.append(_Message(given.name, Path(given.path) if is_plain else file.unzipped(), given.label))

    def sort_by_time(self) -> None:
        """A message with no time follows the one before it."""
        times = [_EARLIEST]
        for message in self._messages:
            times.append(raw_mail.arrival(message.read(raw_mail.HEAD_BYTES) or b"") or times[-1])
        self._messages = [each for _, each in sorted(zip(times[1:], self._messages), key=lambda pair: pair[0])]

    def chunks(self) -> Iterator[Chunk]:
        return in_chunks(self._records(), self._layout.max_event_bytes)

    def _add_directory(self, given: Input) -> None:
        files = list(mail_files(Path(given.path)))
        others = []
        for path in files:
            form = "eml" if _is_in_a_maildir(path) else MAIL_BY_SUFFIX.get(suffix_of(path.name))
            if form == "mbox":
                self.add(Input(str(path), given.label), Snapshot.open(path), "mbox")
            elif form or raw_mail.begins_as_mail(_start_of_file(path, 200) or b""):
                self._messages.append(_Message(Input(str(path)).name, path, given.label))
            else:
                others.append(Input(str(path)).name)
        if others:
            self.warnings.append(f"passed over {counted(len(others), 'file')} with no mail, such as {others[0]}")
        if not files:
            self.warnings.append(f"there is no message in {given.name}")

    def _records(self) -> Iterator[FileRecord]:
        for number, message in enumerate(self._messages, 1):
            self.fraction_read = number / len(self._messages)
            data = message.read(self._layout.max_event_bytes + 1)  # enough to be rejected as too large
            if data is None:
                log.warning("%s was moved or deleted before it could be read", message.name)
                continue
            content = f"{message.label or ''} {raw_mail.message_id(raw_mail.canonical(data))}".encode()
            value = raw_mail.as_record(data, {self._layout.label: message.label} if message.label else {})
            yield FileRecord(number, value, content, origin=message.name)


def is_maildir(directory: Path) -> bool:
    """Version control and some archives drop its empty folders, so `cur` alone is enough."""
    return (directory / "cur").is_dir() or all((directory / name).is_dir() for name in ("new", "tmp"))


def holds_mail(directory: Path, is_expected: bool) -> bool:
    """Judge a directory by its first few files."""
    if is_maildir(directory):
        return True
    first = list(islice(mail_files(directory), 10))
    forms = (mail_format(path.name, _start_of_file(path, 2**14) or b"?", None, is_expected) for path in first)
    return any(forms) if first else is_expected


def mail_files(directory: Path) -> Iterator[Path]:
    """Yield the files in order of name, 9 before 10. Names with a dot first are left out, as is a Maildir's `.Junk`."""
    folders = [directory / name for name in _MAILDIR_FOLDERS] if is_maildir(directory) else [directory]
    paths = [path for folder in folders if folder.is_dir() for path in folder.iterdir() if path.name[0] != "."]
    for path in sorted(paths, key=lambda path: (_NUMBER.sub(lambda digits: digits[0].zfill(20), path.name), path)):
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from mail_files(path)


def _is_in_a_maildir(path: Path) -> bool:
    return path.parent.name in _MAILDIR_FOLDERS and is_maildir(path.parent.parent)


def _start_of_file(path: Path, most: int) -> bytes | None:
    """In a Maildir, a message is renamed when it is read or flagged."""
    for each in _names_of(path):
        try:
            file = Snapshot(each.open("rb"))
        except FileNotFoundError:
            continue
        try:
            return file.start(most)
        except InputError as error:
            raise InputError(f"{Input(str(each)).name}: {error}") from None
    return None


def _names_of(path: Path) -> Iterator[Path]:
    yield path
    if _is_in_a_maildir(path):
        yield from (path.parent.parent / "cur").glob(glob.escape(path.name.partition(":")[0]) + ":*")


def _spans(mbox: Snapshot) -> Iterator[tuple[int, int]]:
    """Yield where each message starts and ends.

    Some programs do not quote a `From` in a text. So such a line only begins a message if it has a date, or stands
    between an empty line and a header. Python's `mailbox` splits at every one, and holds each line whole.
    """
    stored = mbox.stored()
    start = position = 0
    has_content = False
    before = b"\n"
    line = stored.readline(_LONGEST_LINE)
    while line:
        after = stored.readline(_LONGEST_LINE)
        if line.startswith(b"From ") and before.endswith(b"\n") and _is_separator(before, line, after):
            if has_content:
                yield start, position
            start = position
        has_content = has_content or not line.isspace()
        position += len(line)
        before, line = line, after
    if has_content:
        yield start, position


def _is_separator(before: bytes, line: bytes, after: bytes) -> bool:
    is_before_a_header = raw_mail.begins_as_mail(after) and not after.startswith((b"From ", b"http:", b"https:"))
    return bool(_DATED_SEPARATOR.match(line)) or (before.isspace() and is_before_a_header)
