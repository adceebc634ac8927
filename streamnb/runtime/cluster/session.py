"""One of a cluster's workers.

It scores its partitions and joins their feedback, but learns nothing directly. Each batch's lessons go to the
lessons topic in the batch's transaction, and every worker learns from there. Nothing is kept on local disk.
"""

import logging
import time
from collections.abc import Collection
from contextlib import ExitStack
from typing import Any
from uuid import uuid4

from streamnb.config import Config
from streamnb.errors import ConfigError, StateError
from streamnb.model.migrate import differences, migrate
from streamnb.model.model import Model
from streamnb.pipeline.ledger import Ledger
from streamnb.pipeline.pipeline import Mode, Pipeline, Results
from streamnb.records import Batch, Offsets, offsets_to_json
from streamnb.runtime.cluster import bootstrap
from streamnb.runtime.cluster.lessons import notes, write_lessons
from streamnb.runtime.cluster.log import ClusterLog
from streamnb.runtime.cluster.rebuild import Rebuild
from streamnb.runtime.connections import KafkaConnections
from streamnb.runtime.status import Status
from streamnb.runtime.warm_up import warm_up
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.client import AssignmentLost, Client, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import BATCH_RECORDS
from streamnb.transports.kafka.topics import partitions_of

log = logging.getLogger("streamnb")
_FIRST_BATCH = 50  # batches start small, since a batch is scored before any of its labels is learned
_CHECKPOINTS_PER_EARLIER_MODEL = 10


class ClusterSession:
    pipeline: Pipeline
    _kafka: KafkaConnections
    _log: ClusterLog
    _store: SqliteLedger
    wants_checkpoint = False

    def __init__(
        self,
        config: Config,
        client: Client,
        status: Status,
        until_end: bool = False,
        reconfigure: bool = False,
        reset: Collection[str] = (),
    ) -> None:
        self._config, self._client, self._status, self._until_end = config, client, status, until_end
        self._reconfigure, self._reset = reconfigure or bool(reset), reset
        self._resources = ExitStack()
        self._batch_limit = _FIRST_BATCH
        self._held: set[int] = set()  # the partition numbers that have been in this ledger
        self._checkpointed: int | None = None  # the lessons' offset at the last checkpoint, if this worker makes them

    def recover(self) -> None:
        self._resources.close()
        config, status = self._config, self._status
        kafka = self._kafka = KafkaConnections(self._client, config, status, self._resources)
        if config.feedback and len({topic.partitions for topic in kafka.topics.values()}) > 1:
            raise ConfigError("with [feedback] in a cluster, all input topics must have the same number of partitions")
        kafka.open_producer(uuid4().hex)
        # Read before the log, so that offsets committed by a worker that has just founded the cluster do not mislead.
        committed = kafka.group_offsets()
        self._log = ClusterLog(self._client, kafka.admin, config.name, status.tick, self._resources)
        self._log.ensure_topics()
        if self._log.load().model is None:
            bootstrap.found(config, kafka, self._log, status, committed, self._reset)
            self._log.catch_up()
        if self._reconfigure and differences(self._model.spec, config):
            migrate(self._model, config, self._reset)
            head = {"kind": "reconfigure", "spec": config.table(), "reset": list(self._reset)}
            kafka.committer.commit([self._log.parcel(head)])
            self._log.catch_up()
        self._reconfigure = False
        self._start_pipeline()
        kafka.subscribe()
        self._take_partitions({})

    def poll(self) -> Batch | None:
        kafka = self._kafka
        if not self._log.follow():
            return kafka.nothing()
        if self._model is not self.pipeline.model:
            raise RecoverableError("the cluster's model was restored or reconfigured")
        try:
            batch = kafka.poll(self._batch_limit)
            if not (self._until_end and kafka.is_drained()):
                return batch
        except AssignmentLost:
            self._take_partitions(kafka.committed)
            return kafka.nothing()
        self._log.catch_up()
        return None

    def deliver(self, results: Results | None) -> None:
        kafka = self._kafka
        if not kafka.has_moved:
            return
        written = write_lessons(results, kafka.records, self._model) if results else None
        if written is None:
            kafka.commit(results)
            return
        kafka.commit(results, [self._parcel(*written)])
        if len(kafka.records) >= self._batch_limit < BATCH_RECORDS:
            self._batch_limit = min(2 * self._batch_limit, BATCH_RECORDS)
            self._log.follow(0.2)

    def checkpoint(self, final: bool = False) -> None:
        """By the owner of the first partition. The offsets in the transaction fence a former owner."""
        if self._checkpointed is None or not self._log.between_parcels:
            return
        offset, state = self._log.replica.facts.offset, self._config.state
        if offset != self._checkpointed:
            spacing = _CHECKPOINTS_PER_EARLIER_MODEL * state.checkpoint_seconds
            sendings = self._log.checkpoint(state.keep_days, spacing)
            self._kafka.committer.commit(sendings, self._kafka.committed, self._kafka.consumer)
            self._checkpointed = offset
        self._status.activity.checkpoint_time = time.time()

    def measure(self) -> None:
        activity = self._status.activity
        activity.lesson_lag = self._log.lag
        try:
            activity.lag = self._kafka.reader.lag()
        except AssignmentLost:  # the next poll will see to it
            activity.lag = {}

    def close(self) -> None:
        self._resources.close()

    @property
    def _model(self) -> Model:
        assert self._log.replica.model
        return self._log.replica.model

    def _parcel(self, head: dict[str, Any], body: bytes = b"") -> Sending:
        place = {"offsets": offsets_to_json(self._kafka.reader.offsets), "topics": self._kafka.topic_ids}
        return self._log.parcel(head | place | {"era": len(self._log.replica.facts.eras)}, body)

    def _start_pipeline(self) -> None:
        if found := differences(self._model.spec, self._config):
            raise StateError(
                f"this config disagrees with the cluster's model: {'; '.join(found)}. "
                "Use the cluster's config, or change it for all workers by running once with --reconfigure"
            )
        self.pipeline = Pipeline(self._config, self._model, mode=Mode.REROUTE)
        warm_up(self.pipeline)

    def _take_partitions(self, delivered: Offsets) -> None:
        kafka, activity = self._kafka, self._status.activity
        while True:
            try:
                partitions = kafka.join()
                if kafka.admin.topics(kafka.settings.input_topics) != kafka.topics:
                    raise RecoverableError("an input topic has changed")
                self._log.catch_up()
                starts = self._starts(partitions)
                if self._config.feedback:
                    self._rebuild_ledger(starts, delivered)
                kafka.read_from(starts)
                break
            except AssignmentLost:
                delivered = {}
        progress = self._log.replica.progress
        if any(offset < progress.get(partition, 0) for partition, offset in starts.items()):  # after a gap
            kafka.commit(None, [self._parcel(notes([], []))])
        elif kafka.has_moved:
            kafka.commit(None)
        self._checkpointed = activity.checkpoint_time = None
        if partitions_of(kafka.topics)[0] in starts:
            latest = self._log.latest_checkpoint()
            self._checkpointed, activity.checkpoint_time = latest.head["facts"]["offset"] if latest else -1, time.time()
        owned = ", ".join(f"{topic}[{number}]" for topic, number in partitions) or "no partition"
        log.info("reading %s with %d labels learned", owned, self._model.labels_seen)

    def _starts(self, partitions: list[tuple[str, int]]) -> Offsets:
        """The lessons also record how far the input was read, so lost or reset group offsets teach nothing twice."""
        kafka, replica = self._kafka, self._log.replica
        ids, progress = dict(replica.facts.topics), replica.progress
        for partition in kafka.committed:
            topic = partition[0]
            if kafka.settings.on_gap == "continue" and ids.get(topic, kafka.topics[topic].id) != kafka.topics[topic].id:
                del ids[topic]  # another worker has already gone on in the recreated topic
                progress = {other: offset for other, offset in progress.items() if other[0] != topic}
        return kafka.check_starts({p: max(kafka.committed.get(p, -1), progress.get(p, -1)) for p in partitions}, ids)

    def _rebuild_ledger(self, starts: Offsets, delivered: Offsets) -> None:
        """Partitions that nobody else has read since this worker did keep their entries."""
        settings, ledger, kafka = self._config.feedback, self.pipeline.ledger, self._kafka
        assert settings
        owned = {number for _, number in starts}
        stale = {partition[1] for partition, offset in starts.items() if delivered.get(partition) != offset}
        if ledger is None or stale & self._held:
            if ledger:
                self._store.close()
            self._store = SqliteLedger.temporary()
            ledger = self.pipeline.ledger = Ledger(self._store, settings)
            stale, self._held = owned, set()
        ledger.era = len(self._log.replica.facts.eras)
        self._held |= owned
        for key in [key for key, waiting in ledger.waiting.items() if waiting.partition not in owned]:
            ledger.release(key)
        ends = {partition: offset for partition, offset in starts.items() if partition[1] in stale}
        reach = settings.window // max(len(owned), 1)
        firsts = {p: max(low, ends[p] - reach) for p, low in kafka.admin.starts(list(ends)).items()}
        if firsts:
            rebuild = Rebuild(ledger, self._model, ends)
            for records in kafka.read_from(firsts).read_to(ends, self._status.tick):
                rebuild.add_events(records)
            rebuild.add_labels(self._log.backwards(self._log.lessons, 64), self._log.replica.facts.voids)
