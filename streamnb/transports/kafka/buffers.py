"""Fetched records that wait for their turn, in bounded memory.

The rules:

1. A partition is paused while it holds more than its share of the memory.
2. A share can be smaller than one record. So if the total is still too large, the partitions whose turn is furthest
   off are *evicted*: their records are dropped, to be fetched again. Only the first one's timestamp is kept, which is
   all that the merge needs in order to know when that turn has come.
3. The partition whose turn is next is never evicted, so reading always advances.
"""

import time
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from streamnb.records import OFFSET, PARTITION, TIMESTAMP, Offsets, Partition, Record
from streamnb.transports.kafka import sizes
from streamnb.transports.kafka.client import Consumer

_SHARED_BYTES = 64 * sizes.MIB
_LARGEST_SHARE_BYTES = 8 * sizes.MIB
_EVICT_ABOVE_BYTES = 2 * _SHARED_BYTES
_POLL_RECORDS = 10_000
_CLOCK_SKEW_SECONDS = 3600


class Evicted(NamedTuple):
    """What is remembered of a partition's next record."""

    offset: int
    timestamp: int
    size: int


@dataclass
class Buffer:
    records: list[Record] = field(default_factory=list)
    size: int = 0
    is_paused: bool = False
    evicted: Evicted | None = None


class Buffers(dict[Partition, Buffer]):
    """In the order of the partitions, which breaks ties between timestamps."""

    def __init__(self, consumer: Consumer, partitions: list[Partition]) -> None:
        super().__init__({partition: Buffer() for partition in sorted(partitions)})
        self._consumer = consumer
        self._share = min(_SHARED_BYTES // max(len(partitions), 1), _LARGEST_SHARE_BYTES)
        self._record_bytes = 1000  # the mean of the last poll

    @property
    def size(self) -> int:
        return sum(buffer.size for buffer in self.values())

    def fetch(self, timeout: float, ends: Offsets | None = None) -> set[Partition]:
        """Returns the partitions that gave records. With `ends`, records from there on are not wanted yet."""
        self._control_flow(ends)
        most = min(self._share // self._record_bytes + 1, _POLL_RECORDS)
        fetched = _without_future_timestamps(self._consumer.poll(timeout, most))
        heard = set()
        total = 0
        runs = [(PARTITION(fetched[0]), fetched)] if fetched and len(self) == 1 else groupby(fetched, PARTITION)
        for partition, run in runs:
            records = list(run)
            size = sizes.in_memory(records)
            buffer = self[partition]
            buffer.records += records
            buffer.size += size
            buffer.evicted = None
            heard.add(partition)
            total += size
        if fetched:
            self._record_bytes = total // len(fetched)
        return heard

    def remove_before(self, partition: Partition, offset: int) -> None:
        buffer = self[partition]
        count = bisect_left(buffer.records, offset, key=OFFSET)
        if count == len(buffer.records):
            buffer.size = 0
        else:
            buffer.size -= sizes.in_memory(buffer.records[:count])
        del buffer.records[:count]

    def _control_flow(self, ends: Offsets | None) -> None:
        for partition, buffer in self.items():
            if buffer.size > self._share:
                self._set_paused(partition, True)
            elif buffer.size < self._share / 2 and not buffer.evicted:
                self._set_paused(partition, False)
        if self.size > _EVICT_ABOVE_BYTES or any(buffer.evicted for buffer in self.values()):
            self._keep_the_earliest(ends)

    def _keep_the_earliest(self, ends: Offsets | None) -> None:
        """Fetches again only up to half of the limit, so that what comes back is not evicted at once."""
        total = 0
        for place, partition in enumerate(self._in_turn(ends)):
            buffer = self[partition]
            if buffer.evicted and self._consumer.position(partition) > buffer.evicted.offset:
                buffer.evicted = None  # compaction has removed the record meanwhile
            elif buffer.evicted:
                total += buffer.evicted.size
                self._set_paused(partition, place > 0 and total > _SHARED_BYTES)
            else:
                total += buffer.size
                if place > 0 and total > _EVICT_ABOVE_BYTES:
                    self._evict(partition)

    def _in_turn(self, ends: Offsets | None) -> list[Partition]:
        """Those whose next record is known."""
        turns = []
        for partition, buffer in self.items():
            if first := buffer.records[0] if buffer.records else buffer.evicted:
                is_unwanted = ends is not None and first.offset >= ends.get(partition, 0)
                turns.append((is_unwanted, first.timestamp, partition))
        return [partition for *_, partition in sorted(turns)]

    def _evict(self, partition: Partition) -> None:
        buffer = self[partition]
        first = buffer.records[0]
        self._set_paused(partition, True)
        self._consumer.seek(partition, first.offset)
        buffer.evicted = Evicted(first.offset, first.timestamp, sizes.in_memory([first]))
        buffer.records = []
        buffer.size = 0

    def _set_paused(self, partition: Partition, paused: bool) -> None:
        if self[partition].is_paused == paused:
            return
        self[partition].is_paused = paused
        if paused:
            self._consumer.pause(partition)
        else:
            self._consumer.resume(partition)


def _without_future_timestamps(records: list[Record]) -> list[Record]:
    """One wrong clock would hold its whole partition back."""
    latest = (time.time() + _CLOCK_SKEW_SECONDS) * 1000
    if max(map(TIMESTAMP, records), default=0) <= latest:
        return records
    return [record._replace(timestamp=0) if record.timestamp > latest else record for record in records]
