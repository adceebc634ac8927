"""A new owner's ledger for its partitions: events from the input, and their labels from the lessons."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np

from streamnb.errors import EventError
from streamnb.model.model import Model
from streamnb.model.plan import Admission, Taught
from streamnb.pipeline.decode import decode, read_features
from streamnb.pipeline.feedback import is_label_alone, retracts
from streamnb.pipeline.ledger import Ledger, read_keys
from streamnb.records import Batch, Offsets, Partition, Record, offsets_from_json
from streamnb.runtime.cluster.lessons import Lesson
from streamnb.transports.kafka.chunked import ChunkedMessage


class Rebuild:
    def __init__(self, ledger: Ledger, model: Model, ends: Offsets) -> None:
        """`ends` are the offsets from which the partitions will be read."""
        self._ledger, self._model, self._ends = ledger, model, ends
        self._numbers = {number for _, number in ends}
        self._firsts: Offsets = {}  # each partition's first remembered event
        self._unlabeled: dict[str, tuple[Partition, int]] = {}  # where each event is, until its label is found

    def add_events(self, records: list[Record]) -> None:
        """What was saved when they were scored is gone, so their labels will train the counts but not the layer."""
        model, ledger, first = self._model, self._ledger, self._ledger.next_number
        decoded, admission, new = decode(Batch.of(records), model), Admission(model), []
        flawed = decoded.faults | decoded.bad_labels | read_features(decoded.events, model)[1]
        keys = read_keys(decoded, model.spec.events.id, flawed)
        for row, (record, key, event, label) in enumerate(zip(records, keys, decoded.events, decoded.labels)):
            with suppress(EventError):  # it was rejected at the time
                if row in flawed or key in ledger.numbers or retracts(event) or is_label_alone(event, label, model):
                    continue
                if label is not None:
                    admission.admit(label, event)
                ledger.enter(key)
                new.append(row)
                self._unlabeled[key] = record[:2], record.offset
                self._firsts.setdefault(record[:2], record.offset)
        values = [records[row].value or b"" for row in new]
        ledger.store.add(first, [keys[row] for row in new], values, np.empty((len(new), 0, 0), np.float32))

    def add_labels(self, newest_first: Iterable[ChunkedMessage], voids: list[list[int]]) -> None:
        """An id's last word counts, so that is the first one met."""
        waits: dict[str, tuple[str, float, Record] | None] = {}
        reached = dict(self._ends)
        for parcel in (each for each in newest_first if each.head["kind"] == "lessons"):
            offsets = offsets_from_json(parcel.head["offsets"])
            if not any(start <= parcel.offset < end for start, end in voids):
                self._ledger.store.relabel(dict(self._last_words(parcel, offsets)), 0)
            may_still_wait = sum(self._ends.values()) - sum(reached.values()) <= self._ledger.patience
            for key, partition, label, weight, record in reversed(parcel.head["waits"] if may_still_wait else []):
                if partition in self._numbers:
                    waits.setdefault(key, (label, weight, Record.from_json(record)) if record else None)
            if not may_still_wait and all(reached[partition] <= first for partition, first in self._firsts.items()):
                break
            reached |= {partition: offsets[partition] for partition in reached.keys() & offsets.keys()}
        for key, waiting in reversed(waits.items()):
            if waiting:
                self._ledger.hold(key, *waiting)

    def _last_words(self, parcel: ChunkedMessage, offsets: Offsets) -> Iterator[tuple[int, Taught | None]]:
        for lesson in map(Lesson._make, reversed(parcel.head["lessons"])):
            if lesson.key in self._unlabeled and lesson.key in self._ledger.numbers:
                partition, offset = self._unlabeled.pop(lesson.key)
                if offsets.get(partition, offset + 1) > offset:  # else it was about an earlier event with this id
                    taught = (
                        Taught(lesson.label, lesson.weight, parcel.head["era"], lesson.age) if lesson.label else None
                    )
                    yield self._ledger.numbers[lesson.key], taught
