"""JSON Lines. A line that is not valid text is passed on as it is, to be rejected alone."""

import codecs
import io
import os
import select
import sys
from collections.abc import Iterator, Sequence

from streamnb.transports.files.chunk import CHUNK_ROWS, Chunk

_IDLE_SECONDS = 0.1


def stdin_blocks(size: int) -> Iterator[bytes]:
    """Whatever has arrived, or nothing after a moment's wait, so that the caller can checkpoint or stop."""
    descriptor = sys.stdin.fileno()
    while True:
        if not select.select([descriptor], [], [], _IDLE_SECONDS)[0]:
            yield b""
        elif block := os.read(descriptor, size):
            yield block
        else:
            return


def read_lines(blocks: Iterator[bytes], encoding: str, longest: int) -> Iterator[Chunk]:
    """Of a line over `longest` bytes, only enough is kept to show that."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), translate=True)
    partial, number = b"", 1
    for block in blocks:
        lines = decoder.decode(block).encode(errors="surrogateescape").split(b"\n")
        lines[0] = partial if len(partial) > longest else (partial + lines[0])[: longest + 1]
        partial = lines.pop()
        yield from _chunks(lines, number)
        number += len(lines)
    last = partial + decoder.decode(b"", final=True).encode(errors="surrogateescape").rstrip(b"\n")
    if last.strip():
        yield from _chunks([last], number)


def _chunks(lines: list[bytes], first: int) -> Iterator[Chunk]:
    numbers: Sequence[int] = range(first, first + len(lines))
    if not all(lines) or any(map(bytes.isspace, lines)):
        numbers = [number for number, line in zip(numbers, lines) if line.strip()]
        lines = [line for line in lines if line.strip()]
    for start in range(0, len(lines) or 1, CHUNK_ROWS):
        values = lines[start : start + CHUNK_ROWS]
        yield Chunk(numbers[start : start + CHUNK_ROWS], values, values, {})
