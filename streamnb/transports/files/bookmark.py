"""How far an input has been read. A file is known by its content, so it may be renamed, zipped or appended to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from zlib import crc32

from streamnb.transports.files.chunk import Chunk


@dataclass
class Bookmark:
    first: int = 0  # the checksum of the first record
    records: int = 0
    size: int = 0
    checksum: int = 0

    def advance(self, content: list[bytes]) -> None:
        if content:
            data = b"\n".join(content) + b"\n"
            self.first = self.first if self.records else crc32(content[0])
            self.records += len(content)
            self.size += len(data)
            self.checksum = crc32(data, self.checksum)


def furthest_match(chunks: Iterator[Chunk], bookmarks: list[Bookmark]) -> tuple[Bookmark | None, bool]:
    """The furthest bookmark that this file agrees with, and whether one fits its first record but not the rest."""
    here, best = Bookmark(), None
    ahead = sorted(bookmarks, key=lambda mark: -mark.records)
    begins_alike = False
    for content in (chunk.content for chunk in chunks if chunk.content):
        if not here.records:
            ahead = [mark for mark in ahead if mark.first == crc32(content[0])]
            begins_alike = bool(ahead)
        while ahead and ahead[-1].records <= here.records + len(content):
            mark, there = ahead.pop(), replace(here)
            there.advance(content[: mark.records - here.records])
            best = mark if there == mark else best
        if not ahead:
            break
        here.advance(content)
    return best, begins_alike and best is None


def skipping(chunks: Iterator[Chunk], count: int) -> Iterator[Chunk]:
    for chunk in chunks:
        yield chunk.after(count) if count else chunk
        count = max(count - len(chunk.values), 0)
