"""Batches from several partitions, in timestamp order: a k-way merge, with ties going to the first partition.

Without that order, a backlog of events could pass through the ledger before any of their labels were read. The rules:

1. A batch is a prefix of the merge, wherever a limit cuts it. So its order depends only on its records, and a replay
   that knows where the batch ended repeats it exactly.
2. The merge stops where a partition that has more to give runs dry, since its next record could be the oldest.
3. Live reading waits only a few seconds for such a partition. A replay waits until it comes, or fails.
"""

import heapq
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import islice, takewhile

from streamnb.records import OFFSET, PARTITION, TIMESTAMP, Offsets, Partition, Record, ends_of
from streamnb.transports.kafka import sizes
from streamnb.transports.kafka.batch_limit import MOST_INPUT_BYTES
from streamnb.transports.kafka.buffers import Buffers
from streamnb.transports.kafka.client import HANGING, Consumer, RecoverableError

BATCH_RECORDS = 5000
READ_TIMEOUT_S = 60.0  # for records that are known to be there
_FAR_BEHIND = 1000  # records; a smaller lag is usually just a producer's open transaction
_SILENCE_SECONDS = 3.0  # how long silent partitions may hold up the others


class Reader:
    def __init__(self, consumer: Consumer, offsets: Offsets, ends: Offsets) -> None:
        self._consumer = consumer
        self.offsets = dict(offsets)  # past everything given out
        self.ends = dict(ends)  # up to which records are known to be there
        self.batch_bytes = 0  # of the last batch
        self._buffers = Buffers(consumer, list(offsets))
        self._silent: set[Partition] = set()
        self._blocked_since: float | None = None
        self._returned: list[Record] = []  # see `put_back`
        self._batch_starts = dict(offsets)
        consumer.start(offsets)

    @property
    def has_backlog(self) -> bool:
        return self._buffers.size > 0 or any(offset < self.ends[p] for p, offset in self.offsets.items())

    def next_batch(self, timeout: float, most: int = BATCH_RECORDS, most_bytes: int = MOST_INPUT_BYTES) -> list[Record]:
        """Whatever is ready; it waits only if nothing is. One record may be over `most_bytes`."""
        self._batch_starts = dict(self.offsets)
        if self._returned:
            records = self._returned
            self._returned = []
            self._move_past(records)
            return records
        buffers = self._buffers
        ready = {partition: buffer.records for partition, buffer in buffers.items()}
        count = sum(map(len, ready.values()))
        awaited = {partition for partition, records in ready.items() if not records and self._is_behind(partition)}
        if awaited or (count < most and buffers.size < most_bytes):
            heard = buffers.fetch(0 if count and not awaited else timeout)
            self._silent -= heard
            if heard & awaited:
                self._blocked_since = None
            ready = {partition: buffer.records for partition, buffer in buffers.items()}
        behind = set(filter(self._is_behind, buffers))
        records = self._take(ready, behind, most, most_bytes)
        if records:
            self._blocked_since = None
        else:
            self._stop_waiting_for({partition for partition in behind if not ready[partition]})
            self._pass_markers()
        return records

    def put_back(self, batch: list[Record], kept: int) -> None:
        """Make the last batch its first `kept` records. The others are the next batch."""
        self._returned = batch[kept:] + self._returned  # the batch may have been cut before
        self.offsets.update(self._batch_starts)
        self._move_past(batch[:kept])

    def read_to(self, ends: Offsets, tick: Callable[[], None]) -> Iterator[list[Record]]:
        """Every record before `ends`, in batches."""
        ends = {partition: end for partition, end in sorted(ends.items()) if end > self.offsets.get(partition, end)}
        deadline = time.monotonic() + READ_TIMEOUT_S
        last_positions: Offsets = {}
        while True:
            tick()
            positions = {partition: min(self._consumer.position(partition), end) for partition, end in ends.items()}
            incomplete = {partition for partition, end in ends.items() if positions[partition] < end}
            ready = {partition: self._buffered_before(partition, end) for partition, end in ends.items()}
            if not incomplete and not any(ready.values()):
                self.offsets.update(ends)
                return
            if records := self._take(ready, incomplete, BATCH_RECORDS, MOST_INPUT_BYTES):
                yield records
            else:
                self._buffers.fetch(0.05, ends)
            if records or positions != last_positions:
                deadline = time.monotonic() + READ_TIMEOUT_S
            elif time.monotonic() > deadline:
                raise RecoverableError(f"no progress in reading {min(incomplete)[0]!r}. {HANGING}")
            last_positions = positions

    def lag(self) -> dict[Partition, int]:
        highwater = self._consumer.highwater
        return {p: max(highwater(p), self.ends[p], offset) - offset for p, offset in self.offsets.items()}

    def awaiting_fetch(self) -> Offsets:
        """The positions of the partitions that only the broker keeps waiting."""
        idle = [partition for partition, buffer in self._buffers.items() if not (buffer.records or buffer.is_paused)]
        return {partition: self._consumer.position(partition) for partition in idle}

    def _move_past(self, records: list[Record]) -> None:
        self.offsets.update(ends_of(records, len(self._buffers)))

    def _is_behind(self, partition: Partition) -> bool:
        """Whether it has more to fetch, and so perhaps something older than the others' next record."""
        if len(self._buffers) == 1 or partition in self._silent:
            return False
        if self._buffers[partition].evicted:
            return True
        known_end = max(self.ends[partition], self._consumer.highwater(partition) - _FAR_BEHIND)
        return self._consumer.position(partition) < known_end

    def _stop_waiting_for(self, awaited: set[Partition]) -> None:
        awaited = {partition for partition in awaited if not self._buffers[partition].is_paused}
        if not awaited:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = time.monotonic()
        elif time.monotonic() - self._blocked_since > _SILENCE_SECONDS:
            self._silent |= awaited
            self._blocked_since = None

    def _pass_markers(self) -> None:
        """Transaction markers and aborted records take up offsets too."""
        for partition, buffer in self._buffers.items():
            if not buffer.records:
                self.offsets[partition] = max(self.offsets[partition], self._consumer.position(partition))

    def _buffered_before(self, partition: Partition, end: int) -> list[Record]:
        records = self._buffers[partition].records
        return records[: bisect_left(records, end, key=OFFSET)]

    def _take(
        self, ready: dict[Partition, list[Record]], incomplete: set[Partition], most: int, most_bytes: int
    ) -> list[Record]:
        """`incomplete` are the partitions that have more to give than is `ready`."""
        evicted_turns = []
        for partition in incomplete:
            if evicted := self._buffers[partition].evicted:
                evicted_turns.append((evicted.timestamp, partition))
            elif not ready[partition]:
                return []
        taken = _merge(ready, incomplete, most)
        if evicted_turns:
            turn = min(evicted_turns)
            taken = list(takewhile(lambda record: (record.timestamp, PARTITION(record)) < turn, taken))
        buffered = self._buffers.size
        if buffered > most_bytes:
            taken = _cut(taken, most_bytes)
        for partition, end in ends_of(taken, sum(map(bool, ready.values()))).items():
            self._buffers.remove_before(partition, end)
            self.offsets[partition] = end
        self.batch_bytes = buffered - self._buffers.size
        return taken


def _merge(ready: dict[Partition, list[Record]], incomplete: set[Partition], most: int) -> list[Record]:
    queues = {partition: records for partition, records in ready.items() if records}
    if len(queues) == 1:
        return next(iter(queues.values()))[:most]
    last_ones = {id(queues[partition][-1]) for partition in incomplete if partition in queues}
    merged = []
    for record in islice(heapq.merge(*queues.values(), key=TIMESTAMP), most):
        merged.append(record)
        if id(record) in last_ones:
            break
    return merged


def _cut(records: list[Record], most_bytes: int) -> list[Record]:
    """A prefix that fits, or the first record alone."""
    while len(records) > 1 and (size := sizes.in_memory(records)) > most_bytes:
        records = records[: max(len(records) * most_bytes // size, 1)]
    return records
