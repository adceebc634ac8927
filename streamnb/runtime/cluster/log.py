"""The cluster's log, from which every worker gets the same model.

The method is state-machine replication over a log (Schneider, 1990). The model is the state machine, the lessons
topic is the log, and checkpoints are its snapshots. The rules:

1. *A worker changes its model only by applying the log*, even for labels that it joined itself. The topic has one
   partition, so all workers apply the same messages in the same order, and need no other agreement.
2. *A message is written in the same transaction as the input offsets that caused it*, and only committed messages
   are read. So each label is in the log exactly once, whoever dies when.
3. *A checkpoint is the state at one offset of the log, between two messages.* Loading it and applying the rest gives
   what applying the whole log would. A message that was half read at that offset would be lost to whoever loads it.
4. *A checkpoint is written in one transaction.* It replaces the last one chunk by chunk, under the same keys, so
   compaction must never see a part of one.
5. *To catch up is to read to the high watermark*, not to the last stable offset. An open transaction hides the
   committed ones behind it, and those may be the last words of a partition's former owner.
6. *A gap in the log is fatal.* A worker that skipped it would hold another model than the others, and not know.

Partition 0 of the checkpoints topic holds the latest checkpoint, and partition 1 the earlier models kept for rollback.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import chain
from typing import NamedTuple

from streamnb.errors import StateError
from streamnb.records import Offsets, Partition, Record, offsets_from_json, offsets_to_json
from streamnb.runtime.cluster.replica import Replica, ReplicaMeta
from streamnb.runtime.internal_topics import COMPACTED, RETAINED, ensure_topic
from streamnb.state.history import worth_keeping
from streamnb.transports.kafka.backwards import BackwardReader
from streamnb.transports.kafka.chunked import ChunkedMessage, Chunks, Head, Reassembler, tombstones
from streamnb.transports.kafka.client import Admin, AssignmentLost, Client, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import Reader

_LATEST = 0  # the partitions of the checkpoints topic
_EARLIER = 1
_LATEST_SLOT = "latest"
_CHECKPOINT_READ_ATTEMPTS = 3
_FOLLOW_SECONDS = 0.5
_FOLLOW_RECORDS = 256
_FAR_BEHIND = 100  # offsets; beyond this, more records are surely on their way
_FETCH_SECONDS = 0.05


class Repartitioning(NamedTuple):
    """That the cluster routes records by id. The first message to state a fact settles it."""

    partitions: int
    began_at: Offsets | None = None  # the input before these offsets was scored without being forwarded
    input_ids: dict[str, str] | None = None  # of the topics to which those offsets belong

    def as_json(self) -> Head:
        began_at = None if self.began_at is None else offsets_to_json(self.began_at)
        return {"partitions": self.partitions, "began_at": began_at, "input_ids": self.input_ids}

    @classmethod
    def from_json(cls, stored: Head) -> "Repartitioning":
        began_at = None if stored["began_at"] is None else offsets_from_json(stored["began_at"])
        return cls(stored["partitions"], began_at, stored["input_ids"])


class ClusterLog:
    replica: Replica
    _reader: Reader

    def __init__(self, client: Client, admin: Admin, name: str, tick: Callable[[], None], resources: ExitStack) -> None:
        """`tick` is called throughout any long read, and may raise to end it."""
        self._client = client
        self._admin = admin
        self._tick = tick
        self._lessons_topic = f"{name}-lessons"
        self._checkpoints_topic = f"{name}-checkpoints"
        self.lessons: Partition = (self._lessons_topic, 0)
        self._consumer = resources.enter_context(closing(client.consumer(None)))
        self._reassembler = Reassembler()
        self._latest_chunks = 0
        self.earlier: dict[str, int] = {}  # how many chunks each earlier model has, by its time
        self.repartitioning: Repartitioning | None = None
        self.on_message: Callable[[ChunkedMessage], None] = lambda message: None

    def exists(self) -> bool:
        return len(self._admin.topics([self._lessons_topic, self._checkpoints_topic])) == 2

    def ensure_topics(self, replicas: int | None) -> None:
        ensure_topic(self._admin, self._lessons_topic, 1, RETAINED, replicas)
        ensure_topic(self._admin, self._checkpoints_topic, 2, COMPACTED, replicas)

    def load(self) -> Replica:
        """The latest checkpoint, brought up to date. Its model is None if the cluster has never had one."""
        topic_id = self._admin.topics([self._lessons_topic])[self._lessons_topic].id
        self.replica = self._load_checkpoint() or Replica(ReplicaMeta(log=topic_id))
        offset = self.replica.meta.offset
        if self.replica.meta.log != topic_id or offset < self._admin.starts([self.lessons])[self.lessons]:
            raise StateError(
                f"the topic {self._lessons_topic!r} no longer holds the lessons since the last checkpoint. Export the "
                "checkpoint with `streamnb export --before 0s`, delete the lessons and checkpoints topics, and "
                "restore it"
            )
        self._reader = Reader(self._consumer, {self.lessons: offset}, {self.lessons: offset})
        self.catch_up()
        return self.replica

    def catch_up(self) -> None:
        """Apply all that has been written so far. The reader gives up if an open transaction never ends."""
        high_watermark = self._admin.ends([self.lessons], settled=False)
        with self._reading_lessons():
            for records in self._reader.read_to(high_watermark, self._tick):
                self._apply(records)

    def follow(self, timeout: float = 0) -> bool:
        """Apply what has arrived, for up to half a second. Returns whether that was all."""
        deadline = time.monotonic() + _FOLLOW_SECONDS
        with self._reading_lessons():
            while records := self._reader.next_batch(timeout, _FOLLOW_RECORDS):
                self._apply(records)
                if time.monotonic() > deadline:
                    return False
                timeout = _FETCH_SECONDS if self.lag > _FAR_BEHIND else 0
        return True

    @property
    def lag(self) -> int:
        return self._reader.lag()[self.lessons]

    @property
    def is_between_messages(self) -> bool:
        return self._reassembler.unfinished_from is None

    def message(self, head: Head, body: bytes = b"") -> Sending:
        """A message for the log, to be committed by the caller."""
        return Sending(self._lessons_topic, list(Chunks(head, body)), 0)

    def lessons_backwards(self, offsets: range | None = None) -> Iterator[ChunkedMessage]:
        with self._backwards(self.lessons, lambda head: head["kind"] == "lessons", offsets) as messages:
            yield from (message for message in messages if message.head["kind"] == "lessons")

    def checkpoint(self, keep_days: float, spacing: float) -> Iterator[Sending]:
        """The records of one checkpoint, for one transaction. Earlier models are kept `spacing` seconds apart."""
        model_file = self.replica.export()
        now = time.time()
        if keep_days and now - max(map(float, self.earlier), default=0) >= spacing:
            earlier = Chunks({"time": now}, model_file, slot=repr(now))
            self.earlier[repr(now)] = len(earlier)
            for record in earlier:
                yield Sending(self._checkpoints_topic, [record], _EARLIER)

        kept = worth_keeping(map(float, self.earlier), now, keep_days)
        for slot in [slot for slot in self.earlier if float(slot) not in kept]:
            yield Sending(self._checkpoints_topic, tombstones(slot, 0, self.earlier.pop(slot)), _EARLIER)

        head: Head = {"time": now, "facts": self.replica.meta.model_dump(by_alias=True), "earlier": self.earlier}
        if self.repartitioning:
            head["repartition"] = self.repartitioning.as_json()
        latest = Chunks(head, model_file, _LATEST_SLOT)
        for record in chain(latest, tombstones(_LATEST_SLOT, len(latest), self._latest_chunks)):
            yield Sending(self._checkpoints_topic, [record], _LATEST)
        self._latest_chunks = len(latest)

    def checkpointed_offset(self) -> int | None:
        """The offset of the log at the latest checkpoint. Call it before writing one, to learn what that replaces."""
        latest = self._latest_checkpoint(wants_body=lambda head: False)
        return int(latest.head["facts"]["offset"]) if latest else None

    def earlier_model(self, before: float) -> bytes | None:
        """The file of the last model that was kept at that time or earlier."""
        latest = self._latest_checkpoint(wants_body=lambda head: head["time"] <= before)
        if latest and latest.head["time"] <= before:
            return latest.body
        wanted = max((moment for moment in map(float, self.earlier) if moment <= before), default=None)
        if wanted is None:
            return None
        with self._backwards((self._checkpoints_topic, _EARLIER), lambda head: head["time"] == wanted) as messages:
            return next((message.body for message in messages if message.head["time"] == wanted), None)

    def _load_checkpoint(self) -> Replica | None:
        latest = self._latest_checkpoint(wants_body=lambda head: True)
        if latest is None:
            return None
        self._note_repartitioning(latest.head)
        replica = Replica(ReplicaMeta.model_validate(latest.head["facts"]))
        replica.load(latest.body, f"the checkpoint in {self._checkpoints_topic!r}")
        return replica

    def _latest_checkpoint(self, wants_body: Callable[[Head], bool]) -> ChunkedMessage | None:
        for _ in range(_CHECKPOINT_READ_ATTEMPTS):  # compaction can take a chunk away during the reading
            with self._backwards((self._checkpoints_topic, _LATEST), wants_body) as messages:
                for latest in messages:
                    self.earlier = latest.head["earlier"]
                    self._latest_chunks = latest.chunks
                    return latest
                if not messages.saw_records:
                    return None
        raise StateError(f"the topic {self._checkpoints_topic!r} holds no whole checkpoint")

    @contextmanager
    def _backwards(
        self, partition: Partition, wants_body: Callable[[Head], bool], offsets: range | None = None
    ) -> Iterator[BackwardReader]:
        if offsets is None:
            offsets = range(self._admin.starts([partition])[partition], self._admin.ends([partition])[partition])
        with closing(self._client.consumer(None)) as consumer:
            yield BackwardReader(consumer, partition, offsets, self._tick, wants_body)

    @contextmanager
    def _reading_lessons(self) -> Iterator[None]:
        try:
            yield
        except AssignmentLost as error:  # it is no rebalance, so the caller must not just join again
            raise RecoverableError(f"in the lessons topic, {error}") from error
        self.replica.meta.offset = self._reader.offsets[self.lessons]  # past transaction markers too

    def _apply(self, records: Iterable[Record]) -> None:
        for message in self._reassembler.feed(records):
            self.replica.apply(message, partial(self._lessons_since_retraining, message))
            self._note_repartitioning(message.head)
            self.on_message(message)

    def _lessons_since_retraining(self, message: ChunkedMessage) -> list[ChunkedMessage]:
        return list(self.lessons_backwards(range(message.head["retrained_at"], message.first_offset)))[::-1]

    def _note_repartitioning(self, head: Head) -> None:
        if "repartition" not in head:
            return
        stated = Repartitioning.from_json(head["repartition"])
        if self.repartitioning is None:
            self.repartitioning = stated
        elif self.repartitioning.began_at is None:
            self.repartitioning = stated._replace(partitions=self.repartitioning.partitions)
