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

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Annotated

from pydantic import BaseModel, Field

from streamnb.deployment.cluster.lessons import Posted
from streamnb.deployment.cluster.messages import Lessons, Message, head_of, is_lessons, message_in
from streamnb.deployment.cluster.replica import Replica, ReplicaMeta
from streamnb.deployment.internal_topics import COMPACTED, RETAINED, ensure_topic
from streamnb.errors import StateError
from streamnb.records import Partition, Record
from streamnb.state.history import worth_keeping
from streamnb.transports.kafka.backwards import BackwardReader
from streamnb.transports.kafka.chunked import Chunks, Head, Reassembler, tombstones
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
_RECENT_BYTES = 2**23
_LARGEST_KEPT_BODY = 2**20


class _Kept(BaseModel, defer_build=True):
    """The head of an earlier model."""

    time: float


class _Checkpoint(_Kept):
    """The head of the latest checkpoint."""

    facts: ReplicaMeta
    earlier: dict[str, int]  # see `ClusterLog.earlier`
    repartition: Annotated[object, Field(exclude=True)] = None  # only format 2 has it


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
        self.on_lessons: Callable[[Posted], None] = lambda posted: None
        self._recent: deque[tuple[Posted, int]] = deque()  # each with its size
        self._recent_bytes = 0
        self._recent_from = 0  # `_recent` has every message with lessons that began at this offset or later

    def exists(self) -> bool:
        return len(self._admin.topics([self._lessons_topic, self._checkpoints_topic])) == 2

    def ensure_topics(self, replicas: int | None) -> None:
        ensure_topic(self._admin, self._lessons_topic, 1, RETAINED, replicas)
        ensure_topic(self._admin, self._checkpoints_topic, 2, COMPACTED, replicas)

    def load(self) -> Replica:
        """The latest checkpoint, brought up to date. Its model is None if the cluster has never had one."""
        topic_id = self._admin.topics([self._lessons_topic])[self._lessons_topic].id
        self.replica = self._load_checkpoint() or Replica(ReplicaMeta(log=topic_id))
        offset = self._recent_from = self.replica.meta.offset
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

    @property
    def heard(self) -> int:
        """Every message that began before this offset has been applied."""
        unfinished_from = self._reassembler.unfinished_from
        return self.replica.meta.offset if unfinished_from is None else unfinished_from

    def message(self, message: Message, body: bytes = b"") -> Sending:
        """A message for the log, to be committed by the caller."""
        return Sending(self._lessons_topic, list(Chunks(head_of(message), body)), 0)

    def lessons_backwards(self, offsets: range | None = None) -> Iterator[Posted]:
        with self._backwards(self.lessons, is_lessons, offsets) as messages:
            for each in messages:
                if isinstance(message := message_in(each.head), Lessons):
                    yield Posted(message, each.body, each.offset, each.first_offset)

    def checkpoint(self, keep_days: float, spacing: float) -> Iterator[Sending]:
        """The records of one checkpoint, for one transaction. Earlier models are kept `spacing` seconds apart."""
        model_file = self.replica.export()
        now = time.time()
        if keep_days and now - max(map(float, self.earlier), default=0) >= spacing:
            earlier = Chunks(_Kept(time=now).model_dump(), model_file, slot=repr(now))
            self.earlier[repr(now)] = len(earlier)
            for record in earlier:
                yield Sending(self._checkpoints_topic, [record], _EARLIER)

        kept = worth_keeping(map(float, self.earlier), now, keep_days)
        for slot in [slot for slot in self.earlier if float(slot) not in kept]:
            yield Sending(self._checkpoints_topic, tombstones(slot, 0, self.earlier.pop(slot)), _EARLIER)

        head = _Checkpoint(time=now, facts=self.replica.meta, earlier=self.earlier).model_dump(by_alias=True)
        latest = Chunks(head, model_file, _LATEST_SLOT)
        for record in chain(latest, tombstones(_LATEST_SLOT, len(latest), self._latest_chunks)):
            yield Sending(self._checkpoints_topic, [record], _LATEST)
        self._latest_chunks = len(latest)

    def checkpointed_offset(self) -> int | None:
        """The offset of the log at the latest checkpoint. Call it before writing one, to learn what that replaces."""
        latest, _ = self._latest_checkpoint(body_before=-math.inf)
        return latest.facts.offset if latest else None

    def earlier_model(self, before: float) -> bytes | None:
        """The file of the last model that was kept at that time or earlier."""
        latest, body = self._latest_checkpoint(body_before=before)
        if latest and latest.time <= before:
            return body
        wanted = max((moment for moment in map(float, self.earlier) if moment <= before), default=None)
        if wanted is None:
            return None

        def is_wanted(head: Head) -> bool:
            return _Kept.model_validate(head).time == wanted

        with self._backwards((self._checkpoints_topic, _EARLIER), is_wanted) as messages:
            return next((message.body for message in messages if is_wanted(message.head)), None)

    def _load_checkpoint(self) -> Replica | None:
        latest, body = self._latest_checkpoint(body_before=math.inf)
        if latest is None:
            return None
        replica = Replica(latest.facts)
        replica.meta.was_repartitioned |= "repartition" in latest.model_fields_set
        replica.load(body, f"the checkpoint in {self._checkpoints_topic!r}")
        return replica

    def _latest_checkpoint(self, body_before: float) -> tuple[_Checkpoint | None, bytes]:
        """Return its head, and its body if it was written by that time."""
        partition = self._checkpoints_topic, _LATEST
        for _ in range(_CHECKPOINT_READ_ATTEMPTS):  # compaction can take a chunk away during the reading
            with self._backwards(partition, lambda head: _Kept.model_validate(head).time <= body_before) as messages:
                for message in messages:
                    latest = _Checkpoint.model_validate(message.head)
                    self.earlier = latest.earlier
                    self._latest_chunks = message.chunks
                    return latest, message.body
                if not messages.saw_records:
                    return None, b""
        raise StateError(f"the topic {self._checkpoints_topic!r} holds no whole checkpoint")

    @contextmanager
    def _backwards(
        self, partition: Partition, wants_body: Callable[[Head], bool], offsets: range | None = None
    ) -> Iterator[BackwardReader]:
        first = self._admin.starts([partition])[partition]
        if offsets is None:
            offsets = range(self._admin.ends([partition])[partition])
        offsets = range(max(first, offsets.start), offsets.stop)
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
        for chunked in self._reassembler.feed(records):
            posted = self.replica.apply(chunked, self._between)
            if posted:
                self._remember(posted, chunked.size)
                self.on_lessons(posted)

    def _between(self, start: int, stop: int) -> Iterator[Posted]:
        if start < self._recent_from:
            return self.lessons_backwards(range(start, stop))
        recent = takewhile(lambda each: each.offset >= start, (each for each, _ in reversed(self._recent)))
        return (each for each in recent if each.first_offset >= start and each.offset < stop)

    def _body_at(self, first_offset: int, offset: int) -> bytes:
        messages = self.lessons_backwards(range(first_offset, offset + 1))
        return next(each.body for each in messages if each.offset == offset)

    def _remember(self, posted: Posted, size: int) -> None:
        """Keep the messages that a later one may have as rivals, to spare reading them again."""
        recent = self._recent
        if len(posted.body) > _LARGEST_KEPT_BODY:  # its head is enough to tell that it is no rival
            size -= len(posted.body)
            posted = replace(posted, body=b"", read_again=partial(self._body_at, posted.first_offset, posted.offset))
        recent.append((posted, size))
        self._recent_bytes += size
        settled = self.replica.meta.settled if posted.message.writer else posted.offset + 1
        while recent and (self._recent_bytes > _RECENT_BYTES or recent[0][0].offset < settled):
            oldest, size = recent.popleft()
            self._recent_bytes -= size
            if oldest.message.lessons:
                self._recent_from = oldest.offset + 1
