"""A new owner's ledger for its partitions: events from the input, and their labels from the cluster's log.

The input alone cannot say which labels stand: a restore may have undone some. The log alone lacks the events that
have no label yet. Snapshots are in neither, so a late label for a rebuilt event teaches the features but not the mixer.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamnb.model.admission import Admission
from streamnb.model.ops import AppliedLabel
from streamnb.pipeline.joined import WaitChange
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Batch, Offsets, Partition, offsets_from_json
from streamnb.runtime.cluster.lessons import all_lessons, logged_waits
from streamnb.transports.kafka.chunked import ChunkedMessage


class _Place(NamedTuple):
    partition: Partition
    offset: int


class Rebuild:
    def __init__(self, pipeline: Pipeline, ends: Offsets) -> None:
        """`ends` are the offsets from which the partitions will be read."""
        assert pipeline.ledger
        self._pipeline = pipeline
        self._ledger = pipeline.ledger
        self._ends = ends
        self._firsts: Offsets = {}  # of each partition's first remembered event
        self._unlabeled: dict[str, _Place] = {}  # events for which the log has not been heard yet

    @property
    def partition_numbers(self) -> dict[str, int]:
        """Of the events, by key. Ask before adding the labels."""
        return {key: place.partition[1] for key, place in self._unlabeled.items()}

    def add_events(self, records: Batch) -> None:
        """Oldest first."""
        pipeline = self._pipeline
        for batch in pipeline.slices(records):
            decoded = pipeline.codec.decode(batch, feedback=True)
            for row in pipeline.joiner.reenter_events(decoded, Admission(pipeline.model, counts_bytes=False)):
                record = batch.record(row)
                place = self._unlabeled[decoded.keys[row]] = _Place((record.topic, record.partition), record.offset)
                self._firsts.setdefault(*place)

    def add_labels(self, newest_first: Iterable[ChunkedMessage], rolled_back: list[tuple[int, int]]) -> None:
        """An id's last word counts, and going backwards that is the first one met."""
        numbers = {number for _, number in self._ends}
        waits: dict[str, WaitChange] = {}
        reached = dict(self._ends)  # how far back in the input the messages read so far go
        for message in _in_order_of_effect(newest_first):
            offsets = offsets_from_json(message.head["offsets"])
            if not any(start <= message.offset < stop for start, stop in rolled_back):
                self._add_last_words(message, offsets)
            may_still_wait = sum(self._ends.values()) - sum(reached.values()) <= self._ledger.wait
            if may_still_wait:
                for wait in reversed(logged_waits(message.head)):
                    if wait.partition in numbers:
                        waits.setdefault(wait.key, wait)
            elif all(reached[partition] <= first for partition, first in self._firsts.items()):
                break
            reached |= {partition: offsets[partition] for partition in reached.keys() & offsets.keys()}
        for wait in reversed(waits.values()):
            if wait.record:
                self._ledger.hold(wait.key, wait.label, wait.weight, wait.record)
        self._ledger.trim_keys(self._pipeline.codec.trimmed_key)

    def _add_last_words(self, message: ChunkedMessage, offsets: Offsets) -> None:
        """A label keeps the log's bytes, since its event may have been edited, or be read differently now."""
        labels: dict[int, AppliedLabel | None] = {}
        values = {}
        for lesson, value, _ in reversed(list(all_lessons(message))):
            key = self._pipeline.codec.trimmed_key(lesson.key or "", value)
            if key in self._unlabeled and key in self._ledger.numbers:
                partition, offset = self._unlabeled.pop(key)
                if offsets.get(partition, offset + 1) <= offset:  # it was about an earlier event with this id
                    continue
                number = self._ledger.numbers[key]
                labels[number] = None
                if lesson.label:
                    labels[number] = AppliedLabel(lesson.label, lesson.weight, message.head["era"], lesson.age)
                if value:
                    values[number] = value
        self._ledger.store.relabel(labels, 0, values)


def _in_order_of_effect(newest_first: Iterable[ChunkedMessage]) -> Iterator[ChunkedMessage]:
    """`retrain` restates the labels as of when it began, which must not override those that came while it ran."""
    held: list[ChunkedMessage] = []
    for message in newest_first:
        while held and message.offset < held[0].head["as_of"]:
            yield held.pop(0)
        if "as_of" in message.head:
            held.append(message)
        else:
            yield message
    yield from held
