"""Batches from several partitions, in timestamp order.

Without that order, a backlog of events could pass through the ledger before any of their labels were read.
A batch's order depends only on its records, so a replay that knows where the batch ended repeats it exactly.
"""

import heapq
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import groupby, islice
from operator import itemgetter

from streamnb.records import Offsets, Partition, Record
from streamnb.transports.kafka.client import HANGING, REQUEST_TIMEOUT_S, Consumer, RecoverableError

BATCH_RECORDS = 5000
_BUFFER_RECORDS, _BUFFER_BYTES = 4 * BATCH_RECORDS, 2**24
_FAR_BEHIND = 1000  # records; a smaller lag is usually just a producer's open transaction
_CLOCK_SKEW_SECONDS = 3600
_STALL_SECONDS = 3.0  # how long one silent partition may hold up the others
_PARTITION, _OFFSET, _TIMESTAMP = itemgetter(0, 1), itemgetter(2), itemgetter(3)


class Reader:
    def __init__(self, consumer: Consumer, offsets: Offsets, ends: Offsets) -> None:
        """`ends` are the partitions' ends as of now."""
        self._consumer, self._ends = consumer, ends
        self.offsets = dict(offsets)  # past everything given out
        self._buffers: dict[Partition, list[Record]] = {partition: [] for partition in sorted(offsets)}
        self._paused: set[Partition] = set()
        self._stalled: set[Partition] = set()
        self._blocked_since: float | None = None
        consumer.start(offsets)

    def next_batch(self, timeout: float, most: int = BATCH_RECORDS) -> list[Record]:
        """Whatever is ready; it waits only if nothing is."""
        awaited, buffered = self._awaited(), sum(map(len, self._buffers.values()))
        if buffered < most or awaited:
            self._fetch(0 if buffered and not awaited else timeout)
        records = [] if self._is_blocked() else self._take(self._buffers, most, self._behind())
        for partition, buffer in self._buffers.items():
            if not buffer and not records:
                self.offsets[partition] = max(self.offsets[partition], self._consumer.position(partition))
        return records

    def read_to(self, ends: Offsets, tick: Callable[[], None]) -> Iterator[list[Record]]:
        """Every record before `ends`, in batches."""
        ends = {partition: end for partition, end in ends.items() if end > self.offsets.get(partition, end)}
        deadline = time.monotonic() + 3 * REQUEST_TIMEOUT_S
        while True:
            tick()
            incomplete = {partition for partition, end in ends.items() if self._consumer.position(partition) < end}
            ready = {p: self._buffers[p][: bisect_left(self._buffers[p], ends[p], key=_OFFSET)] for p in sorted(ends)}
            if not incomplete and not any(ready.values()):
                self.offsets.update(ends)
                return
            if all(ready[partition] for partition in incomplete):
                yield self._take(ready, BATCH_RECORDS, incomplete)
            elif not self._fetch(0.05) & incomplete:
                if time.monotonic() > deadline:
                    raise RecoverableError(f"no progress in reading {min(incomplete)[0]!r}. {HANGING}")
                continue
            deadline = time.monotonic() + 3 * REQUEST_TIMEOUT_S

    def lag(self) -> dict[Partition, int]:
        highwater = self._consumer.highwater
        return {p: max(highwater(p), self._ends[p], offset) - offset for p, offset in self.offsets.items()}

    def _behind(self) -> set[Partition]:
        """Partitions that have more to fetch, and so perhaps something older than the others' next record."""
        if len(self._buffers) == 1:
            return set()
        position, highwater = self._consumer.position, self._consumer.highwater
        live = self._buffers.keys() - self._stalled
        return {p for p in live if position(p) < max(self._ends[p], highwater(p) - _FAR_BEHIND)}

    def _awaited(self) -> set[Partition]:
        return {partition for partition in self._behind() if not self._buffers[partition]}

    def _is_blocked(self) -> bool:
        awaited = self._awaited()
        self._blocked_since = (self._blocked_since or time.monotonic()) if awaited else None
        if self._blocked_since and time.monotonic() - self._blocked_since > _STALL_SECONDS:
            self._stalled |= awaited
            self._blocked_since = None
        return self._blocked_since is not None

    def _fetch(self, timeout: float) -> set[Partition]:
        for partition, buffer in self._buffers.items():
            fullness = (
                len(buffer) * max(1 / _BUFFER_RECORDS, len(buffer[-1].value or b"") / _BUFFER_BYTES) if buffer else 0
            )
            if fullness > 1 and partition not in self._paused:
                self._paused.add(partition)
                self._consumer.pause(partition)
            elif fullness < 0.5 and partition in self._paused:
                self._paused.remove(partition)
                self._consumer.resume(partition)
        heard, fetched = set(), self._consumer.poll(timeout, 2 * BATCH_RECORDS)
        latest = (time.time() + _CLOCK_SKEW_SECONDS) * 1000
        if max(map(_TIMESTAMP, fetched), default=0) > latest:  # it would hold its whole partition back
            fetched = [record._replace(timestamp=0) if record.timestamp > latest else record for record in fetched]
        for partition, records in groupby(fetched, _PARTITION):
            self._buffers[partition] += records
            heard.add(partition)
        self._stalled -= heard
        return heard

    def _take(self, ready: dict[Partition, list[Record]], most: int, incomplete: set[Partition]) -> list[Record]:
        """Merge, but stop where an incomplete partition runs dry."""
        queues = {partition: records for partition, records in ready.items() if records}
        if len(queues) == 1:
            taken = next(iter(queues.values()))[:most]
        else:
            taken = []
            last = {id(queues[partition][-1]) for partition in incomplete if partition in queues}
            for record in islice(heapq.merge(*queues.values(), key=_TIMESTAMP), most):
                taken.append(record)
                if id(record) in last:
                    break
        for partition, record in dict(zip(map(_PARTITION, taken), taken)).items():
            buffer = self._buffers[partition]
            del buffer[: bisect_left(buffer, record.offset, key=_OFFSET) + 1]
            self.offsets[partition] = record.offset + 1
        return taken
