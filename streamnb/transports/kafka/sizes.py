"""What records weigh. A compressed log says little about that, so every limit is on unpacked bytes."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

from streamnb.records import Record
from streamnb.transports.kafka.client import Message

MIB = 2**20
_RECORD_OBJECTS = 250  # the bytes of the Python objects around a record's data
_HEADER_OBJECTS = 150
_HEADER_FRAMING = 10
_KEY, _VALUE, _HEADERS = map(itemgetter, map(Record._fields.index, ("key", "value", "headers")))


def in_memory(records: Sequence[Record]) -> int:
    return _RECORD_OBJECTS * len(records) + sum(map(len, filter(None, map(_VALUE, records)))) + beside_values(records)


def beside_values(records: Sequence[Record]) -> int:
    """The memory of the keys and headers."""
    total = sum(map(len, filter(None, map(_KEY, records))))
    for headers in filter(None, map(_HEADERS, records)):
        for name, data in headers:
            total += _HEADER_OBJECTS + len(name) + len(data or b"")
    return total


def on_the_wire(message: Message) -> int:
    key, value, headers = message
    total = len(key or b"") + len(value or b"")
    for name, data in headers:
        total += _HEADER_FRAMING + len(name.encode()) + len(data or b"")
    return total


def total_on_the_wire(messages: Sequence[Message]) -> int:
    if any(map(itemgetter(2), messages)):
        return sum(map(on_the_wire, messages))
    return sum(map(len, filter(None, chain.from_iterable(messages))))  # the same, without a call for each
