"""An input record's form in the repartition topic.

An *envelope* is one value that holds the whole input record: a line of JSON with its origin and the lengths of its
parts, and then the key, the value and the headers' values. One that is too large for a record is cut into chunks.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import orjson

from streamnb.errors import StateError
from streamnb.records import Offsets, Partition, Record
from streamnb.transports.kafka.chunked import CHUNK_BYTES, Chunks, Reassembler
from streamnb.transports.kafka.client import Consumer
from streamnb.transports.kafka.client import Message as OutgoingRecord

_ORIGIN_HEADER = "streamnb.origin"
_BURST_RECORDS = 10


def pack(record: Record) -> list[OutgoingRecord]:
    parts = [record.key, record.value, *(data for _, data in record.headers)]
    origin = [record.topic, record.partition, record.offset]
    names = [name for name, _ in record.headers]
    lengths = [None if part is None else len(part) for part in parts]
    envelope = b"".join([orjson.dumps([origin, record.timestamp, names, lengths]), b"\n", *filter(None, parts)])
    if len(envelope) <= CHUNK_BYTES:
        return [(None, envelope, ())]
    return list(Chunks({}, envelope))


def original(record: Record) -> Record:
    """The input record, from what `UnpackingConsumer` made of its envelope."""
    *headers, (_, origin) = record.headers
    topic, partition, offset = orjson.loads(origin or b"")
    return Record(topic, partition, offset, record.timestamp, record.key, record.value, headers)


class UnpackingConsumer:
    """A consumer of the repartition topic that gives each input record's timestamp, key, value and headers.

    The topic, partition and offset remain the envelope's, since commits and the ledger go by them. The origin rides
    in a last header, so that it stays with a label that waits for its event.

    A chunked envelope has the offset of its first chunk, and the position stays there until its last has been read.
    So reading on from any offset that this gives out neither loses a record nor repeats one.
    """

    def __init__(self, consumer: Consumer, on_burst: Callable[[], None]) -> None:
        """`on_burst` is called when many records have come at once, before they are given out."""
        self._consumer = consumer
        self._on_burst = on_burst
        self._reassemblers: defaultdict[Partition, Reassembler] = defaultdict(Reassembler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._consumer, name)

    def start(self, offsets: Offsets) -> None:
        self._reassemblers.clear()
        self._consumer.start(offsets)

    def seek(self, partition: Partition, offset: int) -> None:
        self._reassemblers.pop(partition, None)
        self._consumer.seek(partition, offset)

    def poll(self, timeout: float, most: int) -> list[Record]:
        unpacked = []
        for record in self._consumer.poll(timeout, most):
            if not record.headers:
                unpacked.append(_unpack(record, record.value or b""))
                continue
            for message in self._reassemblers[record.topic, record.partition].feed([record]):
                unpacked.append(_unpack(record._replace(offset=message.first_offset), message.body))
        if len(unpacked) >= _BURST_RECORDS:
            self._on_burst()
        return unpacked

    def position(self, partition: Partition) -> int:
        unfinished_from = self._reassemblers[partition].unfinished_from
        if unfinished_from is None:
            return self._consumer.position(partition)
        return unfinished_from


def _unpack(carrier: Record, envelope: bytes) -> Record:
    try:
        at = envelope.index(b"\n") + 1
        origin, timestamp, names, lengths = orjson.loads(envelope[:at])
        parts: list[bytes | None] = []
        for length in lengths:
            if length is None:
                parts.append(None)
            else:
                parts.append(envelope[at : at + length])
                at += length
        key, value, *header_values = parts
    except (ValueError, TypeError):
        place = f"{carrier.topic}[{carrier.partition}] at offset {carrier.offset}"
        raise StateError(f"{place} is damaged, or was not written by streamnb") from None
    headers = [*zip(names, header_values), (_ORIGIN_HEADER, orjson.dumps(origin))]
    return Record(carrier.topic, carrier.partition, carrier.offset, timestamp, key, value, headers)
