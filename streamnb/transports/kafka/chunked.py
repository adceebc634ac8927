"""Payloads of any size as Kafka messages: a JSON head and a binary body, cut into checksummed chunks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from uuid import uuid4
from zlib import crc32

import orjson

from streamnb.errors import StateError
from streamnb.records import Record
from streamnb.transports.kafka.client import Message

VERSION = 1
CHUNK_BYTES = 512 * 1024
_HEADER = "streamnb.chunk"


class ChunkedMessage(NamedTuple):
    head: dict[str, Any]
    body: bytes
    offset: int  # of its last chunk


def wrap(head: dict[str, Any], body: bytes = b"", slot: str | None = None) -> list[Message]:
    """With a `slot`, chunks are keyed by it and their index, so that compaction keeps only its latest parcel."""
    data, identity = orjson.dumps(head) + b"\n" + body, uuid4().hex
    chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
    return [
        (
            chunk_key(slot, index) if slot else None,
            chunk,
            [(_HEADER, orjson.dumps([VERSION, identity, index, len(chunks), crc32(chunk)]))],
        )
        for index, chunk in enumerate(chunks)
    ]


def chunk_key(slot: str, index: int) -> bytes:
    return f"{slot}/{index}".encode()


class Reassembler:
    """Chunks of different parcels may be interleaved. A parcel whose first chunk was not read is passed over."""

    def __init__(self) -> None:
        self.partial: dict[str, list[bytes]] = {}

    def feed(self, records: Iterable[Record], only_begun: bool = False) -> Iterator[ChunkedMessage]:
        for record in records:
            if record.value is None:
                continue
            identity, index, count = _read_label(record)
            if only_begun and identity not in self.partial:
                continue
            chunks = self.partial.setdefault(identity, [])
            chunks.append(record.value)
            if len(chunks) != index + 1:
                del self.partial[identity]
            elif len(chunks) == count:
                head, _, body = b"".join(self.partial.pop(identity)).partition(b"\n")
                yield ChunkedMessage(orjson.loads(head), body, record.offset)


def _read_label(record: Record) -> tuple[str, int, int]:
    place = f"{record.topic}[{record.partition}] at offset {record.offset}"
    try:
        version, *rest = orjson.loads(dict(record.headers)[_HEADER] or b"")
        later = version > VERSION
        if not later and rest[3] == crc32(record.value or b""):
            return rest[0], rest[1], rest[2]
    except (LookupError, ValueError, TypeError):
        later = False
    if later:
        raise StateError(f"{place} was written by a later release. Upgrade streamnb")
    raise StateError(f"{place} is damaged, or was not written by streamnb")
