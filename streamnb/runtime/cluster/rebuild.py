"""A new owner's ledger for its partitions: events from the input, and their labels from the lessons."""

from collections.abc import Iterable

from streamnb.errors import EventError
from streamnb.model.model import Model
from streamnb.model.plan import Taught
from streamnb.model.spec import RETRACT
from streamnb.pipeline.decode import decode
from streamnb.pipeline.ledger import Ledger, ledger_key
from streamnb.records import Batch, Offsets, Record, offsets_from_json
from streamnb.runtime.cluster.lessons import Lesson
from streamnb.runtime.cluster.log import ClusterLog


def remember_events(ledger: Ledger, model: Model, records: list[Record]) -> None:
    """What was saved when they were scored is gone, so their labels will train the counts but not the layer."""
    decoded, new = decode(Batch.of(records), model), []
    flawed = decoded.faults | decoded.bad_labels | decoded.bad_features
    for row, (record, event, label) in enumerate(zip(records, decoded.events, decoded.labels)):
        if row in flawed or event.get(RETRACT) or (label is not None and not model.fields.has_values(event)):
            continue
        try:
            key = ledger_key(event.get(model.spec.events.id), record.key)
        except EventError:
            continue
        if key not in ledger.numbers:
            new.append((ledger.enter(key), key, record.value or b"", b"", 0))
    ledger.store.add(new)


def remember_labels(ledger: Ledger, log: ClusterLog, starts: Offsets) -> None:
    """Read the lessons backwards, to before `starts`. An id's last word counts, so that is the first one met."""
    numbers, unreached = {number for _, number in starts}, dict(starts)
    labeled: set[str] = set()
    waited: set[str] = set()
    waiting = []
    for parcel in log.backwards(log.lessons, 256):
        head = parcel.head
        if head["kind"] != "lessons":
            continue
        if not any(start <= parcel.offset < end for start, end in log.replica.facts.voids):
            changes = []
            for lesson in _last_words(map(Lesson._make, head["lessons"]), numbers, labeled):
                if lesson.key in ledger.numbers:
                    taught = Taught(lesson.label, lesson.weight, head["era"], lesson.age) if lesson.label else None
                    changes.append((ledger.numbers[lesson.key], taught))
            ledger.store.relabel(changes, 0)
        for key, partition, label, weight, record in reversed(head["waits"]):
            if partition in numbers and key not in waited:
                waited.add(key)
                waiting += [(key, label, weight, Record.from_json(record))] if record else []
        for partition, offset in offsets_from_json(head["offsets"]).items():
            if offset < unreached.get(partition, 0):
                del unreached[partition]
        if not unreached:
            break
    for entry in reversed(waiting):
        ledger.hold(*entry)


def _last_words(lessons: Iterable[Lesson], numbers: set[int], seen: set[str]) -> Iterable[Lesson]:
    for lesson in reversed(list(lessons)):
        # Partition -1 marks a label handed over by a single worker, which did not record partitions.
        if lesson.key is not None and lesson.key not in seen and (lesson.partition in numbers or lesson.partition < 0):
            seen.add(lesson.key)
            yield lesson
