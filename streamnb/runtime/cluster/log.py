"""The cluster's two topics: the lessons, and checkpoints that spare a new worker from reading them all.

Partition 0 of the checkpoints topic holds the latest one, and partition 1 the earlier models kept for rollback.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from streamnb.errors import ConfigError, StateError
from streamnb.model import archive
from streamnb.records import Partition, Record
from streamnb.runtime.cluster.replica import Facts, Replica
from streamnb.state.history import worth_keeping
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.chunked import CHUNK_BYTES, ChunkedMessage, Reassembler, chunk_key, wrap
from streamnb.transports.kafka.client import Admin, AssignmentLost, Client, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import Reader

_DAY_MS = 86_400_000
_LESSON_SETTINGS = {"cleanup.policy": "delete", "retention.ms": str(30 * _DAY_MS), "retention.bytes": "-1"}
_CHECKPOINT_SETTINGS = {
    "cleanup.policy": "compact",
    "segment.bytes": str(2**24),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.1",
}
_PARCELS_AT_A_TIME = 256
_MESSAGE_BYTES = CHUNK_BYTES + 2048


class ClusterLog:
    replica: Replica
    _reader: Reader

    def __init__(self, client: Client, admin: Admin, name: str, tick: Callable[[], None], resources: ExitStack) -> None:
        self._admin, self._tick, self._client, self._resources = admin, tick, client, resources
        self.lessons: Partition = f"{name}-lessons", 0
        self._checkpoints = f"{name}-checkpoints"
        self._consumer = client.consumer(None)
        resources.callback(self._consumer.close)
        self._reassembler = Reassembler()
        self.earlier: dict[str, int] = {}  # the chunks of each earlier model, by its time
        self._latest_chunks = 0

    def exists(self) -> bool:
        return len(self._admin.topics([self.lessons[0], self._checkpoints])) == 2

    def ensure_topics(self) -> None:
        for name, partitions, wanted in (
            (self.lessons[0], 1, _LESSON_SETTINGS),
            (self._checkpoints, 2, _CHECKPOINT_SETTINGS),
        ):
            found = topics.ensure(self._admin, name, partitions, wanted | {"max.message.bytes": "1048588"})
            settings, policy = self._admin.settings(name), wanted["cleanup.policy"]
            faults = {
                f"{partitions} partition(s), not {found.partitions}": found.partitions != partitions,
                f"cleanup.policy = {policy}": settings.get("cleanup.policy", policy) != policy,
                f"max.message.bytes >= {_MESSAGE_BYTES}": int(settings.get("max.message.bytes", _MESSAGE_BYTES))
                < _MESSAGE_BYTES,
                "retention.ms of a day or more": policy == "delete"
                and 0 <= int(settings.get("retention.ms", -1)) < _DAY_MS,
            }
            if any(faults.values()):
                raise ConfigError(
                    f"the topic {name!r} must have {' and '.join(text for text, bad in faults.items() if bad)}"
                )

    def load(self) -> Replica:
        """The latest checkpoint, brought up to date. Its model is None if the cluster has never had one."""
        identity = self._admin.topics([self.lessons[0]])[self.lessons[0]].id
        latest = self.latest_checkpoint()
        self.replica = Replica(Facts(identity))
        if latest:
            model = archive.loads(latest.body, f"the checkpoint in {self._checkpoints!r}")
            self.replica = Replica(Facts(**latest.head["facts"]), model)
        offset = self.replica.facts.offset
        if self.replica.facts.log != identity or offset < self._admin.starts([self.lessons])[self.lessons]:
            raise StateError(
                f"the topic {self.lessons[0]!r} no longer holds the lessons since the last checkpoint. Export the "
                "checkpoint with `streamnb export --before 0s`, delete both internal topics, and restore it"
            )
        self._reader = Reader(self._consumer, {self.lessons: offset}, {self.lessons: offset})
        self.catch_up()
        return self.replica

    def catch_up(self) -> None:
        """To the high watermark, since an open transaction can hide committed ones behind it."""
        for records in self._reader.read_to(self._admin.ends([self.lessons], settled=False), self._tick):
            self._apply(self._reassembler.feed(records))
        self._apply(())

    def follow(self, timeout: float = 0) -> bool:
        """Apply what has arrived, for up to half a second. False if there is more: learning comes before scoring."""
        deadline, records = time.monotonic() + 0.5, list[Record]()
        try:
            while time.monotonic() < deadline and (records := self._reader.next_batch(timeout, _PARCELS_AT_A_TIME)):
                self._apply(self._reassembler.feed(records))
                timeout = 0.05 if self.lag > 100 else 0
        except AssignmentLost as error:
            raise RecoverableError(f"in the lessons topic, {error}") from error
        self._apply(())
        return not records

    @property
    def lag(self) -> int:
        return self._reader.lag()[self.lessons]

    @property
    def between_parcels(self) -> bool:
        return not self._reassembler.partial

    def parcel(self, head: dict[str, Any], body: bytes = b"") -> Sending:
        return Sending(self.lessons[0], wrap(head, body), 0)

    def checkpoint(self, keep_days: float, spacing: float) -> list[Sending]:
        """The messages of one checkpoint, which must go in one transaction. `spacing` is that of earlier models."""
        data, now, history = self.replica.export(), time.time(), []
        if keep_days and now - max(map(float, self.earlier), default=0) >= spacing:
            history = wrap({"time": now}, data, repr(now))
            self.earlier[repr(now)] = len(history)
        kept = worth_keeping(map(float, self.earlier), now, keep_days)
        for slot in [slot for slot in self.earlier if float(slot) not in kept]:
            history += [(chunk_key(slot, index), None, ()) for index in range(self.earlier.pop(slot))]
        latest = wrap({"time": now, "facts": asdict(self.replica.facts), "earlier": self.earlier}, data, "latest")
        count, self._latest_chunks = self._latest_chunks, len(latest)
        latest += [(chunk_key("latest", index), None, ()) for index in range(len(latest), count)]
        return [Sending(self._checkpoints, latest, 0), Sending(self._checkpoints, history, 1)]

    def latest_checkpoint(self) -> ChunkedMessage | None:
        for _ in range(3):  # compaction can take a chunk away during the reading
            latest = next(self.backwards((self._checkpoints, 0), 16), None)
            if latest or not self._saw_records:
                break
        else:
            raise StateError(f"the topic {self._checkpoints!r} holds no whole checkpoint")
        if latest:
            self.earlier, self._latest_chunks = latest.head["earlier"], len(latest.body) // CHUNK_BYTES + 2
        return latest

    def earlier_model(self, before: float) -> bytes | None:
        latest = self.latest_checkpoint()
        if latest and latest.head["time"] <= before:
            return latest.body
        wanted = max((moment for moment in map(float, self.earlier) if moment <= before), default=None)
        found = (each for each in self.backwards((self._checkpoints, 1), 16) if each.head["time"] == wanted)
        return next((parcel.body for parcel in found), None) if wanted else None

    def backwards(self, partition: Partition, stride: int) -> Iterator[ChunkedMessage]:
        """Parcels, newest first, without reading more of the topic than the caller turns out to need."""
        low, end = self._admin.starts([partition])[partition], self._admin.ends([partition])[partition]
        self._saw_records, limit = False, end
        if low == end:
            return
        with ExitStack() as own:
            consumer = self._client.consumer(None)
            own.callback(consumer.close)
            while True:
                # Each pass reaches twice as far back. It reads to the old limit and a little more, so as to
                # finish the parcels whose first chunks the last pass missed.
                start, reassembler, found = max(limit - stride, low), Reassembler(), list[ChunkedMessage]()
                reader = Reader(consumer, {partition: start}, {partition: end})
                for records in reader.read_to({partition: limit}, self._tick):
                    self._saw_records = True
                    found += reassembler.feed(records)
                while reassembler.partial and reader.offsets[partition] < end:
                    for records in reader.read_to({partition: min(reader.offsets[partition] + 8, end)}, self._tick):
                        found += reassembler.feed(records, only_begun=True)
                yield from reversed(found)
                if start == low:
                    return
                limit, stride = start, min(2 * stride, _PARCELS_AT_A_TIME)

    def _apply(self, parcels: Iterable[ChunkedMessage]) -> None:
        for parcel in parcels:
            self.replica.apply(parcel)
        self.replica.facts.offset = self._reader.offsets[self.lessons]
