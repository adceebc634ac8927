"""The merge of partitions, with so little memory that it must pause them, evict them and cut its batches."""

import heapq
import random
from unittest import mock

import pytest

from streamnb.records import Record
from streamnb.transports.kafka import buffers, sizes
from streamnb.transports.kafka.batch_limit import MOST_INPUT_BYTES, BatchLimit
from streamnb.transports.kafka.reader import Reader

RECORD_BYTES = 5000  # at most
MEMORY = 20_000


class Log:
    """A consumer that gives a few records of one partition at a time, and counts the bytes that are out."""

    def __init__(self, seed):
        self._random = random.Random(seed)
        self.partitions = {("in", number): self._records(number) for number in range(12)}
        self.ends = {partition: len(records) for partition, records in self.partitions.items()}
        self.seeks = 0
        self._paused = set()
        self.pause = self._paused.add
        self.resume = self._paused.discard

    def _records(self, number):
        """Timestamps tie, and go backwards."""
        draw = self._random.randrange
        return [
            Record("in", number, offset, offset + draw(4), None, bytes(draw(RECORD_BYTES - 250)), ())
            for offset in range(draw(30))
        ]

    def start(self, offsets):
        self._positions = dict(offsets)
        self._paused.clear()

    def poll(self, timeout, most):
        unread = [p for p, end in self.ends.items() if self._positions[p] < end and p not in self._paused]
        if not unread:
            return []
        partition = self._random.choice(unread)
        records = self.partitions[partition][self._positions[partition] :][: min(most, 3)]
        self._positions[partition] += len(records)
        return records

    def seek(self, partition, offset):
        assert partition in self._paused
        self._positions[partition] = offset
        self.seeks += 1

    def position(self, partition):
        return self._positions[partition]

    def highwater(self, partition):
        return 0

    def bytes_held_by(self, reader):
        held = [records[reader.offsets[p] : self._positions[p]] for p, records in self.partitions.items()]
        return sum(map(sizes.in_memory, held))


@pytest.mark.parametrize("seed", range(20))
@mock.patch.multiple(buffers, _SHARED_BYTES=MEMORY // 2, _EVICT_ABOVE_BYTES=MEMORY)
def test_the_order_is_exact_in_little_memory_and_a_replay_repeats_it(seed):
    log = Log(seed)
    starts = dict.fromkeys(log.ends, 0)
    reader = Reader(log, starts, log.ends)
    read = []
    journal = []
    for _ in range(20_000):
        if batch := reader.next_batch(0, most_bytes=8000):
            assert sizes.in_memory(batch) <= 8000
            read += batch
            journal.append(dict(reader.offsets))
        assert log.bytes_held_by(reader) <= MEMORY + 3 * RECORD_BYTES
        if not reader.has_backlog:
            break
    assert log.seeks
    assert read == list(heapq.merge(*log.partitions.values(), key=lambda record: record.timestamp))

    for batch_ends in (journal, [log.ends]):
        replay = Reader(log, starts, log.ends)
        batches = [batch for ends in batch_ends for batch in replay.read_to(ends, lambda: None)]
        assert [record for batch in batches for record in batch] == read


def test_the_batch_limit_shrinks_after_a_failure_or_a_slow_commit_and_grows_back():
    limit = BatchLimit()

    def commit_quickly():
        for _ in range(20):
            limit.committed(limit.bytes, 1000, timeout_share=0.01)

    commit_quickly()
    assert limit.bytes == MOST_INPUT_BYTES
    limit.committed(limit.bytes, 1000, timeout_share=0.5)
    assert limit.bytes == MOST_INPUT_BYTES // 2
    limit.failed(40_000)
    assert limit.bytes == 10_000
    commit_quickly()
    assert limit.bytes == MOST_INPUT_BYTES


def test_the_batch_limit_allows_for_output_that_is_larger_than_its_input():
    limit = BatchLimit()
    limit.committed(limit.bytes, 64 * limit.bytes, timeout_share=0.01)
    assert 64 * limit.bytes == 4 * sizes.MIB
