"""Messages of any size, as Kafka records.

A *message* is a JSON head and a binary body. It is cut into *chunks*, one to a record, and each record has a header
that gives the message's id, the chunk's place in it and a checksum. A body may be a whole model, so neither writing
nor reading makes a second copy of it.
"""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from uuid import uuid4
from zlib import crc32

import orjson

from streamnb.errors import StateError
from streamnb.records import Record
from streamnb.transports.kafka.client import Message as OutgoingRecord

VERSION = 3
CHUNK_BYTES = 512 * 1024
_HEADER = "streamnb.chunk"

Head = dict[str, Any]  # a JSON object


class ChunkedMessage(NamedTuple):
    head: Head
    body: bytes
    offset: int  # of its last chunk
    first_offset: int = 0
    chunks: int = 1
    size: int = 0  # the bytes of its head and body


class Chunks:
    """The records of one message, which are cut as they are asked for.

    With a `slot`, they are keyed by it and their index, so that compaction keeps only the slot's latest message.
    """

    def __init__(self, head: Head, body: bytes = b"", slot: str | None = None) -> None:
        self._head = orjson.dumps(head) + b"\n"
        self._body = body
        self._slot = slot

    def __len__(self) -> int:
        return math.ceil((len(self._head) + len(self._body)) / CHUNK_BYTES)

    def __iter__(self) -> Iterator[OutgoingRecord]:
        message_id = uuid4().hex
        for index in range(len(self)):
            chunk = self._cut(index * CHUNK_BYTES, (index + 1) * CHUNK_BYTES)
            key = _chunk_key(self._slot, index) if self._slot else None
            yield key, chunk, [(_HEADER, orjson.dumps([VERSION, message_id, index, len(self), crc32(chunk)]))]

    def _cut(self, start: int, stop: int) -> bytes:
        """A slice of the head and the body, as if they were joined."""
        skip = len(self._head)
        return self._head[start:stop] + self._body[max(start - skip, 0) : max(stop - skip, 0)]


def tombstones(slot: str, start: int, stop: int) -> list[OutgoingRecord]:
    """Records that make compaction drop a range of a slot's chunks."""
    return [(_chunk_key(slot, index), None, ()) for index in range(start, stop)]


def _chunk_key(slot: str, index: int) -> bytes:
    return f"{slot}/{index}".encode()


class _PartialMessage:
    def __init__(self, first_offset: int, wants_body: Callable[[Head], bool]) -> None:
        self.first_offset = first_offset
        self.chunks = 0
        self._wants_body = wants_body
        self._head_text = bytearray()
        self._head: Head | None = None
        self._body = io.BytesIO()  # unlike a list of chunks, it gives up its bytes without copying them

    def add(self, chunk: bytes) -> None:
        self.chunks += 1
        if self._head is None:
            text, newline, chunk = chunk.partition(b"\n")
            self._head_text += text
            if newline:
                self._head = orjson.loads(self._head_text)
        if self._head is not None and self._wants_body(self._head):
            self._body.write(chunk)

    def finish(self, offset: int) -> ChunkedMessage:
        assert self._head is not None
        body = self._body.getvalue()
        return ChunkedMessage(
            self._head, body, offset, self.first_offset, self.chunks, len(self._head_text) + len(body)
        )


class Reassembler:
    """Turns one partition's records back into messages.

    Chunks of different messages may be interleaved. A message of which a chunk was not read is passed over.
    """

    def __init__(self, wants_body: Callable[[Head], bool] = lambda head: True) -> None:
        """A body that is not wanted is checked but not kept."""
        self._wants_body = wants_body
        self._partial: dict[str, _PartialMessage] = {}

    @property
    def unfinished_from(self) -> int | None:
        """The offset at which the oldest unfinished message began."""
        return min((partial.first_offset for partial in self._partial.values()), default=None)

    def feed(self, records: Iterable[Record], only_begun: bool = False) -> Iterator[ChunkedMessage]:
        for record in records:
            if record.value is None:
                continue
            message_id, number, total = _read_header(record)
            if number == 0 and not only_begun:
                self._partial[message_id] = _PartialMessage(record.offset, self._wants_body)
            partial = self._partial.pop(message_id, None)
            if partial is None or partial.chunks != number:
                continue
            partial.add(record.value)
            if partial.chunks == total:
                yield partial.finish(record.offset)
            else:
                self._partial[message_id] = partial


def _read_header(record: Record) -> tuple[str, int, int]:
    """Return the message's id, this chunk's number, and how many chunks there are."""
    place = f"{record.topic}[{record.partition}] at offset {record.offset}"
    try:
        version, *fields = orjson.loads(dict(record.headers)[_HEADER] or b"")
        if version > VERSION:
            raise StateError(f"{place} was written by a later release. Upgrade streamnb")
        message_id, number, total, checksum = fields
        if checksum == crc32(record.value or b""):
            return message_id, number, total
    except (LookupError, ValueError, TypeError):
        pass
    raise StateError(f"{place} is damaged, or was not written by streamnb")
