"""A batch's lessons as a message for the cluster's log, and back into ops.

The head lists the lessons, and the labels that began or ceased to wait. The body holds each lesson's event, whole,
followed by its snapshot if it has one.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamnb.model.ops import EvidenceSnapshot
from streamnb.pipeline.joined import WaitChange
from streamnb.pipeline.results import Results
from streamnb.records import Record
from streamnb.transports.kafka.chunked import ChunkedMessage, Head

HANDED_OVER = -1


class ReplacedLabel(NamedTuple):
    label: str
    weight: float
    epoch: int
    age: float


class LoggedLesson(NamedTuple):
    """As the head holds it, in a list."""

    key: str | None  # the id, with feedback
    partition: int  # HANDED_OVER for a label that a single worker had learned
    offset: int
    label: str | None  # None in a retraction
    weight: float
    age: float
    replaces: ReplacedLabel | None
    size: int  # of its event in the body; 0 for a label that was handed over in format 1
    snapshot_shape: tuple[int, ...] | None  # None unless the label is late; empty if its snapshot is lost
    labels_seen: int | None = None  # the snapshot's
    erases: bool = False


class Delivered(NamedTuple):
    """A lesson with its part of the body."""

    lesson: LoggedLesson
    value: bytes
    snapshot: EvidenceSnapshot | None


class LessonsMessage(NamedTuple):
    head: Head
    body: bytes


def lessons_head(lessons: Iterable[LoggedLesson] = (), waits: Iterable[WaitChange] = ()) -> Head:
    """A worker adds the input's offsets and the epoch, whose stored name is "era"."""
    return {
        "kind": "lessons",
        "lessons": [[*each[:6], each.replaces and list(each.replaces), *each[7:]] for each in lessons],
        "waits": [[*wait[:-1], wait.record and wait.record.as_json()] for wait in waits],
        "offsets": [],
        "era": 0,
    }


def write_lessons(results: Results, records: list[Record], age: float) -> LessonsMessage | None:
    if not results.lessons and not results.waits:
        return None
    logged = []
    body = []
    for row, key, value, label, weight, unlearn, is_late, snapshot, erases in results.lessons:
        record = records[row]
        # In a cluster's ledger a label's `update_seq` is its epoch; see `Stamp`.
        replaces = ReplacedLabel(unlearn.label, unlearn.weight, unlearn.update_seq, unlearn.age) if unlearn else None
        lesson = LoggedLesson(
            key, record.partition, record.offset, label, weight, age, replaces, len(value), None, None, erases
        )
        body.append(value)
        if snapshot:
            lesson = lesson._replace(snapshot_shape=snapshot.values.shape, labels_seen=snapshot.labels_seen)
            body.append(snapshot.values.tobytes())
        elif is_late:
            lesson = lesson._replace(snapshot_shape=())
        logged.append(lesson)
    return LessonsMessage(lessons_head(logged, results.waits), b"".join(body))


def logged_lessons(head: Head) -> list[LoggedLesson]:
    lessons = [LoggedLesson(*fields) for fields in head["lessons"]]
    return [each._replace(replaces=ReplacedLabel(*each.replaces)) if each.replaces else each for each in lessons]


def logged_waits(head: Head) -> list[WaitChange]:
    waits = head.get("waits", ())
    return [
        WaitChange(key, partition, label, weight, record and Record.from_json(record))
        for key, partition, label, weight, record in waits
    ]


def read_lessons(message: ChunkedMessage) -> Iterator[Delivered]:
    """Those that the model has yet to learn."""
    return (each for each in all_lessons(message) if each.lesson.partition != HANDED_OVER)


def all_lessons(message: ChunkedMessage) -> Iterator[Delivered]:
    at = 0
    for lesson in logged_lessons(message.head):
        value = message.body[at : at + lesson.size]
        at += lesson.size
        snapshot = None
        if lesson.snapshot_shape:
            values = np.ndarray(lesson.snapshot_shape, np.float32, message.body, at)
            at += values.nbytes
            snapshot = EvidenceSnapshot(values, lesson.labels_seen)
        yield Delivered(lesson, value, snapshot)
