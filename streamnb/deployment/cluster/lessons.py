"""A batch's lessons as a message for the cluster's log, and back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamnb.deployment.cluster.messages import HANDED_OVER, Lessons, LoggedLesson, ReplacedLabel, Word
from streamnb.model.ops import AppliedLabel, EvidenceSnapshot
from streamnb.pipeline.results import Results
from streamnb.records import Record


class Delivered(NamedTuple):
    """A lesson with its part of the body."""

    lesson: LoggedLesson
    value: bytes
    snapshot: EvidenceSnapshot | None

    def standing(self, epoch: int) -> ReplacedLabel | None:
        """Return the label that the model holds after this lesson, which is from a message of that epoch."""
        lesson = self.lesson
        if lesson.label is None:
            return None
        if lesson.partition == HANDED_OVER and lesson.replaces:
            return lesson.replaces
        return ReplacedLabel(lesson.label, lesson.weight, epoch, lesson.age)


@dataclass
class Posted:
    """A message of lessons, as it was read from the log."""

    message: Lessons
    body: bytes
    offset: int = 0  # of its last chunk
    first_offset: int = 0
    read_again: Callable[[], bytes] | None = None  # for a body that was too large to keep

    def __iter__(self) -> Iterator[Delivered]:
        body = self.read_again() if self.read_again else self.body
        at = 0
        for lesson in self.message.lessons:
            value = body[at : at + lesson.size]
            at += lesson.size
            snapshot = None
            if lesson.snapshot_shape:
                height, classes = lesson.snapshot_shape
                snapshot = EvidenceSnapshot(body[at : at + 4 * height * classes], classes, lesson.labels_seen)
                at += len(snapshot.data)
            yield Delivered(lesson, value, snapshot)

    @cached_property
    def words(self) -> dict[str, Word]:
        """By key. Lessons that no worker ranked, such as those of format 2, have the lowest time."""
        ranked = {word.key: word for word in self.message.words}
        return ranked or {lesson.key: Word(lesson.key) for lesson in self.message.lessons if lesson.key}

    def last_lessons(self) -> dict[str, Delivered]:
        return {each.lesson.key: each for each in self if each.lesson.key}


def lessons_of(results: Results, records: list[Record], age: float) -> Iterator[Delivered]:
    for row, key, value, label, weight, unlearn, is_late, snapshot, erases in results.lessons:
        record = records[row] if row < len(records) else None  # a verdict that is not finished has been put back
        shape = snapshot.values.shape if snapshot else () if is_late else None
        labels_seen = snapshot.labels_seen if snapshot else None
        # A label from a file may have waited since a hand-over.
        place = (max(record.partition, 0), record.offset) if record else (0, -1)
        lesson = LoggedLesson(
            key, *place, label, weight, age, replaced(unlearn), len(value), shape, labels_seen, erases
        )
        yield Delivered(lesson._replace(digest=results.digests.get(row)), value, snapshot)


def restated(key: str, label: ReplacedLabel | None, value: bytes) -> Delivered:
    """Make a lesson that says how an event stands, and teaches nothing."""
    name, weight, _, age = label or (None, 1.0, 0, 0.0)
    return Delivered(LoggedLesson(key, HANDED_OVER, -1, name, weight, age, label, len(value), None), value, None)


def replaced(applied: AppliedLabel | None) -> ReplacedLabel | None:
    """In a cluster's ledger a label's `update_seq` is its epoch; see `Stamp`."""
    return ReplacedLabel(applied.label, applied.weight, applied.update_seq, applied.age) if applied else None


def packed(lessons: Iterable[Delivered]) -> tuple[Lessons, bytes]:
    """Return the message that holds these lessons, and its body."""
    message = Lessons()
    body = []
    for lesson, value, snapshot in lessons:
        message.lessons.append(lesson)
        body += [value, snapshot.data] if snapshot else [value]
    return message, b"".join(body)
