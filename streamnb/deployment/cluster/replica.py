"""The cluster's model, as of an offset in its log: the state machine of `log.py`.

Applying a message never fails and asks nothing of the worker's own config, so the same log gives the same model
everywhere. Senders check the limits. Labels in flight together may take the model a little past them.

Each message but one of lessons begins an *epoch*. A worker cannot know the `update_seq` at which its lesson will be
learned, so its ledger keeps the epoch instead. That is enough to tell which features existed then.

Without feedback, a repeat may reach another worker before that has heard of the first. So the replica keeps the
digests, and passes over a lesson whose digest it has. Workers only read them. With feedback they are of
files' rows, which count once too.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import numpy as np
import orjson
from pydantic import BaseModel, Field

from streamnb.codecs.json_events import JsonCodec
from streamnb.deployment.cluster.lessons import Delivered, Posted
from streamnb.deployment.cluster.messages import (
    Genesis,
    Lessons,
    Reconfigure,
    ReplacedLabel,
    Restore,
    Retrained,
    message_in,
)
from streamnb.deployment.cluster.rivals import Between, to_learn
from streamnb.deployment.portions import in_portions
from streamnb.errors import StreamnbError
from streamnb.model import archive, ops
from streamnb.model.migrate import migrate
from streamnb.model.model import Model
from streamnb.model.ops import AppliedLabel, Ops
from streamnb.model.spec import Spec
from streamnb.model.undo_log import UndoLog, event_digest
from streamnb.pipeline.join.repeats import Seen, Sieve
from streamnb.records import Offsets, RegisteredSchema, offsets_from_json, offsets_to_json
from streamnb.schema.events import EventBatch
from streamnb.transports.kafka.chunked import ChunkedMessage
from streamnb.upgrades.model_file import upgrade_tables
from streamnb.worker.config_edit import ConfigEdit

_UNDO_LOG, _SEEN = "undo", "seen"  # the attachments' names in a model file
MOST_SOURCES = 10_000
_IN_THE_LOG = "the model in the lessons topic"
_EVENT_BYTES = 2**22  # decoded at a time
_WORKING_BYTES = 2**25
_NEVER = 2**62  # an update_seq past any other


class ReplicaMeta(BaseModel, defer_build=True):
    log: str  # the lessons topic's id
    offset: int = 0
    topics: dict[str, str] = {}  # the input topics' ids
    progress: list[tuple[str, int, int]] = []  # input offsets before which every label has been learned
    epochs: Annotated[list[int], Field(alias="eras")] = []  # the model's update_seq as each one began
    rolled_back_ranges: Annotated[list[tuple[int, int]], Field(alias="voids")] = []  # of the log, by restores
    schemas: list[RegisteredSchema] = []  # that any worker has fetched
    sources: list[str] = []  # that have sent CloudEvents to any worker
    settled: int = 0  # the offset of the log that every partition has settled; see `exchange.py`
    settled_by: list[tuple[str, int, int]] = []  # the same for each partition
    was_repartitioned: bool = False  # in format 2; see `upgrades.envelope`


class Replica:
    def __init__(self, meta: ReplicaMeta) -> None:
        self.meta = meta
        self.model: Model | None = None
        self.schemas = {schema.id: schema for schema in meta.schemas}
        self._undo_log = UndoLog()
        self.seen = Seen()
        self.sources = set(meta.sources)

    @property
    def progress(self) -> Offsets:
        return offsets_from_json(self.meta.progress)

    @property
    def epoch(self) -> int:
        return len(self.meta.epochs)

    def load(self, model_file: bytes, source: str) -> Model:
        self.model = None  # so that this holds one model at a time
        self.model = archive.loads(model_file, source)
        self._undo_log = UndoLog(archive.attachment(model_file, _UNDO_LOG) or b"")
        self.seen = Seen(archive.attachment(model_file, _SEEN) or b"")
        return self.model

    def apply(self, chunked: ChunkedMessage, between: Between = lambda start, stop: iter(())) -> Posted | None:
        """Apply the log's next message. Returns it if it was one of lessons."""
        meta = self.meta
        posted = None
        match message := message_in(chunked.head):
            case Genesis() if self.model is None:
                # Epoch 0 is that of the labels which a single worker handed over.
                meta.epochs = [self.load(chunked.body, _IN_THE_LOG).update_seq]
            case Restore():
                restored = self.load(chunked.body, _IN_THE_LOG)
                meta.rolled_back_ranges = [*message.rolled_back_ranges, (message.valid_before, chunked.offset)]
                meta.epochs = [min(seq, restored.update_seq) for seq in [*meta.epochs, restored.update_seq]]
            case Retrained():
                retrained = self.load(chunked.body, _IN_THE_LOG)
                for earlier in reversed(list(between(message.retrained_at, chunked.first_offset))):
                    # Their snapshots are of the old model's channels.
                    lessons = (each._replace(snapshot=None) for each in to_learn(earlier, between))
                    self._learn_all(retrained, lessons, were_read_earlier=True)
                meta.epochs = [retrained.update_seq] * (len(meta.epochs) + 1)
            case Reconfigure() if self.model:
                self._reconfigure(self.model, message)
            case Lessons() if self.model:
                posted = Posted(message, chunked.body, chunked.offset, chunked.first_offset)
                self._learn_all(self.model, to_learn(posted, between))
                self.seen.add(message.rows)
                self._note_settling(message)
                self._note_sources(message.sources)
                meta.was_repartitioned |= message.repartition is not None
            case _:
                return None
        if message.schemas:
            self.schemas.update({each.id: each for each in message.schemas})
            meta.schemas = list(self.schemas.values())
        self._note_progress(message.topics, offsets_from_json(message.offsets))
        return posted

    def export(self) -> bytes:
        """The model's file. Its ZIP comment gives its place in the log, by which a restore knows what it undoes."""
        assert self.model
        place = self.meta.model_dump(include={"log", "offset", "rolled_back_ranges"}, by_alias=True)
        return model_file(self.model, self._undo_log, self.seen.dump(), orjson.dumps(place))

    def restoring(self, exported: bytes, model: Model) -> tuple[Restore, bytes]:
        """The message, and its body, that restores `model`, which is the file `exported` under today's config."""
        comment = archive.comment(exported)
        message = Restore(valid_before=0, rolled_back_ranges=[])
        undo_log = UndoLog()
        seen = b""
        if comment.startswith(orjson.dumps({"log": self.meta.log})[:-1] + b","):  # one of this cluster's own
            place = ReplicaMeta.model_validate_json(comment)
            message = Restore(valid_before=place.offset, rolled_back_ranges=place.rolled_back_ranges)
            undo_log = UndoLog(archive.attachment(exported, _UNDO_LOG) or b"")
            seen = archive.attachment(exported, _SEEN) or b""
        return message, model_file(model, undo_log, seen)

    def _reconfigure(self, model: Model, message: Reconfigure) -> None:
        with suppress(StreamnbError):  # the model has changed since the sender checked; the sender will say so
            self.model = migrate(model, Spec.read(upgrade_tables(message.spec)), message.reset)
            self.meta.epochs.append(self.model.update_seq)

    def _learn_all(self, model: Model, lessons: Iterator[Delivered], were_read_earlier: bool = False) -> None:
        for portion in _portions(lessons, model):
            if new := self._without_repeats(portion):
                with model.turns:
                    self._learn(model, new, were_read_earlier)

    def _without_repeats(self, lessons: list[Delivered]) -> list[Delivered]:
        rows = [row for row, each in enumerate(lessons) if each.lesson.digest is not None]
        if not rows:
            return lessons
        sieve = Sieve(self.seen, rows, np.array([lessons[row].lesson.digest for row in rows], np.int64))
        for row in rows:
            sieve.take(row)
        self.seen.add(list(sieve.taken.values()))
        return [each for row, each in enumerate(lessons) if row in sieve.taken or row not in sieve.digests]

    def _learn(self, model: Model, lessons: list[Delivered], were_read_earlier: bool) -> None:
        codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
        lessons = [self._as_retrained(each, codec, were_read_earlier) for each in lessons]
        events = EventBatch(codec.decode_stored([each.value for each in lessons]))
        own = Ops(events, [each.lesson.label for each in lessons], [each.lesson.weight for each in lessons])
        learned: dict[bytes, AppliedLabel] = {}  # here, and so not yet in the undo log
        for op, (lesson, value, snapshot) in enumerate(lessons):
            if lesson.snapshot_shape is not None:
                own.late[op] = snapshot
            digest = event_digest(lesson.key, value) if lesson.key else b""
            if lesson.erases:
                own.erase.add(op)
            if replaced := lesson.replaces:
                exact = learned.pop(digest, None) or self._undo_log.take(digest, replaced.label, replaced.weight)
                own.unlearn[op] = exact or self._approximately(replaced)
            if lesson.label and digest:
                own.applied[op] = learned[digest] = AppliedLabel(lesson.label, lesson.weight, 0, 0)
        ops.learn(model, own)
        for digest, applied in learned.items():
            self._undo_log.add(digest, applied)

    def _as_retrained(self, delivered: Delivered, codec: JsonCodec, was_read_earlier: bool) -> Delivered:
        """A lesson that came during retraining is read again under the new config, and so is a change to its label."""
        lesson, value, _ = delivered
        if lesson.key and (was_read_earlier or lesson.replaces):
            _, (again,) = codec.read_again([value])
            if was_read_earlier or event_digest(lesson.key, again) in self._undo_log:
                return delivered._replace(value=again)
        return delivered

    def _approximately(self, replaced: ReplacedLabel) -> AppliedLabel:
        """As if it had been learned at the end of its epoch."""
        epochs = self.meta.epochs
        update_seq = epochs[replaced.epoch] - 1 if replaced.epoch < len(epochs) else _NEVER
        return AppliedLabel(replaced.label, replaced.weight, update_seq, replaced.age)

    def _note_sources(self, sources: list[str]) -> None:
        for source in sources:
            if source not in self.sources and len(self.sources) < MOST_SOURCES:
                self.sources.add(source)
                self.meta.sources.append(source)

    def _note_settling(self, message: Lessons) -> None:
        if message.settles is None:
            return
        meta = self.meta
        before = offsets_from_json(meta.settled_by)
        partitions = [(topic, number) for topic, count in message.partitions.items() for number in range(count)]
        settled_by = {partition: before.get(partition, meta.settled) for partition in partitions}
        settled_by |= dict.fromkeys(offsets_from_json(message.offsets), message.settles)
        meta.settled_by = offsets_to_json(settled_by)
        meta.settled = max(meta.settled, min(settled_by.values()))

    def _note_progress(self, topics: dict[str, str], offsets: Offsets) -> None:
        meta = self.meta
        recreated = {name for name, identity in topics.items() if meta.topics.get(name, identity) != identity}
        progress = {partition: offset for partition, offset in self.progress.items() if partition[0] not in recreated}
        meta.progress = offsets_to_json(progress | offsets)
        meta.topics |= topics


def model_file(model: Model, undo_log: UndoLog, seen: bytes = b"", comment: bytes = b"") -> bytes:
    return archive.dumps(model, {_UNDO_LOG: undo_log.dump(), _SEEN: seen}, comment)


def reconfiguring(edit: ConfigEdit) -> Reconfigure:
    return Reconfigure(spec=edit.spec.table(), reset=list(edit.reset))


def _portions(lessons: Iterator[Delivered], model: Model) -> Iterator[list[Delivered]]:
    """Small enough to decode and learn in bounded memory."""

    def is_full(count: int) -> bool:
        return count * (model.column_bytes + 8 * model.shape.channels) > _WORKING_BYTES or count >= model.turns.most_ops

    return in_portions(lessons, lambda lesson: len(lesson.value), _EVENT_BYTES, is_full)
