"""A partition's messages, newest first.

Kafka only reads forwards, so this goes back in passes. Each pass reads the messages that begin in one stretch of
offsets, and gives them in reverse. Stretches start short, since the caller often needs only the last few messages,
and a pass holds no more than `PASS_BYTES`, or one message if that is larger.
"""

import heapq
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from streamnb.records import Partition
from streamnb.transports.kafka.chunked import ChunkedMessage, Head, Reassembler
from streamnb.transports.kafka.client import Consumer
from streamnb.transports.kafka.reader import Reader

PASS_BYTES = 2**24
_FIRST_STRETCH = 16
_LONGEST_STRETCH = 8192
_FINISHING_STEP = 8  # offsets read at a time past a stretch's end


@dataclass
class BackwardReader:
    consumer: Consumer
    partition: Partition
    offsets: range
    tick: Callable[[], None]
    wants_body: Callable[[Head], bool]
    saw_records: bool = False

    def __iter__(self) -> Iterator[ChunkedMessage]:
        stop = self.offsets.stop
        length = _FIRST_STRETCH
        while stop > self.offsets.start:
            start = max(stop - length, self.offsets.start)
            length = min(2 * length, _LONGEST_STRETCH)
            held: list[tuple[int, ChunkedMessage]] = []  # a heap, with the oldest on top
            held_bytes = 0
            for message in self._beginning_in(start, stop):
                heapq.heappush(held, (message.first_offset, message))
                held_bytes += message.size
                while held_bytes > PASS_BYTES and len(held) > 1:
                    _, oldest = heapq.heappop(held)
                    held_bytes -= oldest.size
                    start = max(start, oldest.first_offset + 1)  # it is left for the next pass
                    length = stop - start
            for first_offset, message in sorted(held, reverse=True):
                if first_offset >= start:
                    yield message
            stop = start

    def _beginning_in(self, start: int, stop: int) -> Iterator[ChunkedMessage]:
        partition = self.partition
        end = self.offsets.stop
        reassembler = Reassembler(self.wants_body)
        reader = Reader(self.consumer, {partition: start}, {partition: end})
        for records in reader.read_to({partition: stop}, self.tick):
            self.saw_records = True
            yield from reassembler.feed(records)
        while reassembler.unfinished_from is not None and reader.offsets[partition] < end:
            further = min(reader.offsets[partition] + _FINISHING_STEP, end)
            for records in reader.read_to({partition: further}, self.tick):
                yield from reassembler.feed(records, only_begun=True)
