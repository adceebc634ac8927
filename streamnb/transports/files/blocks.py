"""The bytes of a file or of standard input, a bounded block at a time."""

import gzip
import io
import os
import select
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from streamnb.errors import InputError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BLOCK_BYTES = 2**18
_IDLE_SECONDS = 0.1
_GZIP_MARK = b"\x1f\x8b"


def stdin_blocks() -> Iterator[bytes]:
    """Whatever has arrived, or nothing after a moment's wait, so that the caller can checkpoint or stop.

    Windows can only `select` on sockets, so there each read waits for input.
    """
    descriptor = sys.stdin.fileno()
    while True:
        if sys.platform != "win32" and not select.select([descriptor], [], [], _IDLE_SECONDS)[0]:
            yield b""
        elif block := os.read(descriptor, BLOCK_BYTES):
            yield block
        else:
            return


class Snapshot:
    """A file as long as it was when it was opened.

    A run passes over its input several times: to check it, to find its bookmark, and to process it. Every pass must
    see the same bytes, even if the file is added to or renamed meanwhile.
    """

    def __init__(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close)
        self._file = file
        self.stat = os.fstat(file.fileno())
        self.is_zipped = self.stored().read(len(_GZIP_MARK)) in (_GZIP_MARK, _GZIP_MARK[:1])
        self.fraction_read = 0.0

    @classmethod
    def open(cls, path: Path | None) -> "Snapshot":
        """With no path, of standard input. A pipe is copied to a temporary file, which can be read twice."""
        if path and path.is_file():
            return cls(path.open("rb"))
        with path.open("rb") if path else sys.stdin.buffer as pipe:
            return cls.of(iter(lambda: pipe.read(BLOCK_BYTES), b""))

    @classmethod
    def of(cls, blocks: Iterable[bytes]) -> "Snapshot":
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (the snapshot closes it)
        copy.writelines(blocks)
        copy.flush()
        return cls(copy)

    def stored(self) -> io.BufferedReader:
        """The bytes as they are on disk, in a reader with a position of its own."""
        return io.BufferedReader(_Prefix(self._file, self.stat.st_size))

    def start(self, most: int) -> bytes:
        """The first bytes, unzipped."""
        data = bytearray()
        for block in self.blocks():
            data += block
            if len(data) >= most:
                break
        return bytes(data[:most])

    def unzipped(self) -> "Snapshot":
        return Snapshot.of(self.blocks()) if self.is_zipped else self

    def blocks(self) -> Iterator[bytes]:
        """From the start, unzipped."""
        stored = self.stored()
        reader = gzip.GzipFile(fileobj=stored) if self.is_zipped else stored
        try:
            while block := reader.read(BLOCK_BYTES):
                self.fraction_read = stored.tell() / self.stat.st_size
                yield block
        except EOFError:
            raise InputError(
                "the gzip data stops short of its end. If the file is still being written, run again once it is closed"
            ) from None


class _Prefix(io.RawIOBase):
    """The first `size` bytes of an open file, with a position of its own."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self._file = file
        self._size = size
        self.position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self._size}
        self.position = min(max(origins[whence] + offset, 0), self._size)
        return self.position

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        room = memoryview(buffer)
        self._file.seek(self.position)
        data = self._file.read(min(len(room), self._size - self.position))
        room[: len(data)] = data
        self.position += len(data)
        return len(data)
