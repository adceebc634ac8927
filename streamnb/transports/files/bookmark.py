"""How far an input has been read.

A file is known by its records, not by its name, so it may be renamed, zipped or appended to. A bookmark is the count,
size and CRC-32 of the records read, each followed by a newline. A file agrees with a bookmark if it starts with
those records, with two allowances:

1. **The last record may have been cut.** A file that is being written can stop in mid-line, which looks just like a
   finished file with no last newline. The bookmark's size tells how much of that record was there, so the checksum
   can still be verified. The records before it are skipped, and it is read again, whole.
2. **A long record counts by its beginning**, since readers do not keep the rest. How much they kept depended on
   `limits.max_event_bytes` at the time, so each likely length is tried.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

from streamnb.transports.files.chunk import KEPT_RECORD_BYTES, Chunk
from streamnb.transports.files.source import Source

_PADDING = b",;|\t "  # empty cells and spaces at a record's end, which do not change it


class Bookmark(NamedTuple):
    """Its fields are stored in this order."""

    first: int = 0  # the checksum of the first record
    records: int = 0
    size: int = 0
    checksum: int = 0

    def after(self, content: list[bytes], longest: int) -> "Bookmark":
        """This one moved past more records, of which only the first `longest` bytes count."""
        if not content:
            return self
        if max(map(len, content)) > longest:
            content = [record[:longest] for record in content]
        data = b"\n".join(content) + b"\n"
        first = self.first if self.records else crc32(content[0])
        return Bookmark(first, self.records + len(content), self.size + len(data), crc32(data, self.checksum))


class Place(NamedTuple):
    """Where to go on in a file."""

    read: Bookmark = Bookmark()  # of the records to skip
    match: Bookmark | None = None  # the stored bookmark that led here
    cut_line: int | None = None  # the line of the next record, if an earlier run read only a part of it
    begins_alike: bool = False  # with no match: some bookmark fits the first record, but not the rest


def counted_bytes(source: Source) -> int:
    """How much of a record a new bookmark counts."""
    return max(source.max_event_bytes, KEPT_RECORD_BYTES) + 1


def find_place(source: Source, bookmarks: list[Bookmark]) -> Place:
    """After the furthest bookmark that the file agrees with."""
    search = _Search(source, bookmarks)
    for chunk in source.chunks():
        search.read(chunk)
        if not search.ahead:
            break
    search.finish()
    return search.place


def skipping(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk.after(count) if count else chunk
        count = max(count - len(chunk.values), 0)


class _Search:
    """One pass over a file, which tries each bookmark on reaching that bookmark's last record."""

    def __init__(self, source: Source, bookmarks: list[Bookmark]) -> None:
        self.place = Place()
        self.ahead: dict[int, list[Bookmark]] = defaultdict(list)  # by the count of records before their last
        for bookmark in bookmarks:
            self.ahead[bookmark.records - 1].append(bookmark)
        self._header = source.header_content
        self._counted = counted_bytes(source)
        lengths = {KEPT_RECORD_BYTES + 1, source.max_event_bytes + 1, sys.maxsize}
        self._read = dict.fromkeys(lengths, Bookmark())  # the records so far, by how much of each one counts

    @property
    def _here(self) -> Bookmark:
        return self._read[self._counted]

    def read(self, chunk: Chunk) -> None:
        if chunk.content and not self._here.records:
            self._drop_other_files(chunk.content[0])
        base = self._here.records
        done = 0
        for row in range(len(chunk.content)):
            if bookmarks := self.ahead.pop(base + row, None):
                self._advance(chunk.content[done:row])
                done = row
                for bookmark in bookmarks:
                    self._try_cut_header(bookmark)
                    self._try_record(bookmark, chunk.content[row], chunk.lines[row])
        self._advance(chunk.content[done:])

    def finish(self) -> None:
        for bookmark in self.ahead.get(self._here.records, []):
            self._try_cut_header(bookmark)

    def _drop_other_files(self, first_record: bytes) -> None:
        """A bookmark of a single record stays, since that record may have been cut."""
        firsts = {crc32(first_record[:longest]) for longest in self._read}
        for before, bookmarks in list(self.ahead.items()):
            alike = [bookmark for bookmark in bookmarks if bookmark.first in firsts]
            if alike:
                self.place = Place(begins_alike=True)
            if before and alike:
                self.ahead[before] = alike
            elif before:
                del self.ahead[before]

    def _advance(self, content: list[bytes]) -> None:
        self._read = {longest: read.after(content, longest) for longest, read in self._read.items()}

    def _unread_part(self, bookmark: Bookmark, record: bytes) -> bytes | None:
        """What the bookmark lacks of the next record, or None if it does not end in that record at all."""
        for longest, read in self._read.items():
            length = bookmark.size - read.size - 1
            if 0 < length <= longest and read.after([record], length) == bookmark:
                return record[length:longest]
        return None

    def _try_record(self, bookmark: Bookmark, record: bytes, line: int) -> None:
        unread = self._unread_part(bookmark, record)
        if unread is None:
            return
        if unread.strip(_PADDING):
            self._offer(Place(self._here, bookmark, cut_line=line))
        else:
            self._offer(Place(self._here.after([record], self._counted), bookmark))

    def _try_cut_header(self, bookmark: Bookmark) -> None:
        """The start of a repeated header looks like a record. Once it is whole, it is none."""
        if self._here.records and self._unread_part(bookmark, self._header) is not None:
            self._offer(Place(self._here, bookmark))

    def _offer(self, place: Place) -> None:
        if place.read.records >= self.place.read.records:
            self.place = place
