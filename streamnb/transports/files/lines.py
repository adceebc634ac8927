"""JSON Lines. A line that is not valid text is passed on as it is, to be rejected alone."""

import codecs
import io
from collections.abc import Iterator, Sequence

from streamnb.transports.files.chunk import CHUNK_ROWS, KEPT_RECORD_BYTES, Chunk


def read_lines(blocks: Iterator[bytes], encoding: str, max_event_bytes: int) -> Iterator[Chunk]:
    """At least one chunk for each block. Of a line that is too long, only the beginning is kept."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)("surrogateescape"), translate=True)
    kept = max(max_event_bytes, KEPT_RECORD_BYTES) + 1
    unfinished = b""
    number = 1
    for block in blocks:
        lines = decoder.decode(block).encode(errors="surrogateescape").split(b"\n")
        lines[0] = unfinished + lines[0][: kept - len(unfinished)]
        unfinished = lines.pop()
        yield from _chunks(lines, number, max_event_bytes)
        number += len(lines)
    # The file may stop inside a character. A bookmark needs the line so far to be a prefix of the finished line, in
    # UTF-8, so the odd bytes of any other encoding are left out.
    if encoding.startswith("utf-8"):
        rest = decoder.decode(b"", final=True).encode(errors="surrogateescape").rstrip(b"\n")
        unfinished += rest[: kept - len(unfinished)]
    if unfinished.strip():
        yield from _chunks([unfinished], number, max_event_bytes)


def _chunks(lines: list[bytes], first_number: int, max_event_bytes: int) -> Iterator[Chunk]:
    numbers: Sequence[int] = range(first_number, first_number + len(lines))
    if not all(lines) or any(map(bytes.isspace, lines)):
        numbers = [number for number, line in zip(numbers, lines) if line.strip()]
        lines = [line for line in lines if line.strip()]
    for start in range(0, max(len(lines), 1), CHUNK_ROWS):
        content = lines[start : start + CHUNK_ROWS]
        values = content
        if max(map(len, content), default=0) > max_event_bytes:
            values = [line[: max_event_bytes + 1] for line in content]  # enough to be rejected as too large
        yield Chunk(numbers[start : start + CHUNK_ROWS], values, content, {})
