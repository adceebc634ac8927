"""Reading the repartition topic that a cluster of format 2 may have left. Nothing writes to it any more.

It holds copies of the input, of which the last may never have been scored, so it is one more input until it is
deleted. An *envelope* is one value that holds a whole input record: a line of JSON with its origin and the lengths of
its parts, and then the key, the value and the headers' values. One that was too large for a record is in chunks.
"""

from collections import defaultdict
from typing import Any

import orjson

from streamnb.errors import StateError
from streamnb.records import Offsets, Partition, Record
from streamnb.transports.kafka.chunked import Reassembler
from streamnb.transports.kafka.client import Consumer

_ORIGIN_HEADER = "streamnb.origin"


def original(record: Record) -> Record:
    """The input record, from what `UnpackingConsumer` made of its envelope."""
    *headers, (_, origin) = record.headers
    topic, partition, offset = orjson.loads(origin or b"")
    return Record(topic, partition, offset, record.timestamp, record.key, record.value, headers)


class UnpackingConsumer:
    """A consumer that gives, for each envelope in one topic, its input record's timestamp, key, value and headers.

    The topic, partition and offset remain the envelope's, since commits and the ledger go by them. The origin rides
    in a last header, so that it stays with a label that waits for its event.

    A chunked envelope has the offset of its first chunk, and the position stays there until its last has been read.
    So reading on from any offset that this gives out neither loses a record nor repeats one.
    """

    def __init__(self, consumer: Consumer, topic: str) -> None:
        self._consumer = consumer
        self._topic = topic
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
            if record.topic != self._topic:
                unpacked.append(record)
            elif not record.headers:
                unpacked.append(_unpack(record, record.value or b""))
            else:
                for message in self._reassemblers[record.topic, record.partition].feed([record]):
                    unpacked.append(_unpack(record._replace(offset=message.first_offset), message.body))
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
