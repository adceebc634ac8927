"""One of a cluster's workers.

It scores its partitions and joins their feedback, but learns nothing directly. Each batch's lessons go to the
cluster's log in the batch's transaction, and every worker learns from there: see `log.py`. Nothing that matters is
kept on local disk, so to recover is to start afresh.
"""

import logging
from collections.abc import Collection
from contextlib import ExitStack
from uuid import uuid4

from streamnb.codecs.framed.unframer import in_batches
from streamnb.config import Config
from streamnb.errors import ConfigError, StateError, counted
from streamnb.model.model import Model
from streamnb.pipeline.joined import WaitChange
from streamnb.pipeline.ledger import Ledger
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, RegisteredSchema
from streamnb.runtime.cluster.bootstrap import bootstrap
from streamnb.runtime.cluster.checkpointer import Checkpointer
from streamnb.runtime.cluster.intake import Intake, stamped
from streamnb.runtime.cluster.lessons import lessons_head, write_lessons
from streamnb.runtime.cluster.log import ClusterLog
from streamnb.runtime.cluster.misrouting import MisroutingWatch
from streamnb.runtime.cluster.rebuild import Rebuild
from streamnb.runtime.cluster.repartition import RepartitionedIntake
from streamnb.runtime.cluster.replica import reconfiguring
from streamnb.runtime.config_edit import ConfigEdit
from streamnb.runtime.connections import KafkaConnections, kafka_settings
from streamnb.runtime.schemas import Schemas
from streamnb.runtime.status import Status
from streamnb.runtime.warm_up import warm_up
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.client import AssignmentLost, Client, RecoverableError
from streamnb.transports.kafka.reader import BATCH_RECORDS
from streamnb.transports.kafka.topics import partitions_of

log = logging.getLogger("streamnb")
_FIRST_BATCH = 50  # batches start small, since a batch is scored before any of its labels is learned
_OWN_LESSONS_SECONDS = 0.2  # how long a small batch's lessons are waited for
_JOIN_ATTEMPTS = 10
_STRANDED_BATCH = 1000


class ClusterSession:
    pipeline: Pipeline
    _intake: Intake
    _log: ClusterLog
    _store: SqliteLedger
    wants_checkpoint = False
    must_finish = False

    def __init__(
        self,
        config: Config,
        client: Client,
        status: Status,
        until_end: bool = False,
        reconfigure: bool = False,
        reset: Collection[str] = (),
    ) -> None:
        self._repartitions = kafka_settings(config).repartition
        if self._repartitions and not config.feedback:
            raise ConfigError("kafka.repartition brings labels to their events, so it needs [feedback]")
        self._config = config
        self._client = client
        self._status = status
        self._until_end = until_end
        self._reconfigure = reconfigure or bool(reset)
        self._edit = ConfigEdit(config.spec, reset)
        self._resources = ExitStack()
        self._checkpointer = Checkpointer(config.state, status.activity)
        self._misrouting = MisroutingWatch(status.activity)
        self._schemas = Schemas(config, status)
        self._batch_limit = _FIRST_BATCH
        self._has_served = False
        self._owned: set[int] = set()  # partition numbers
        self._held: set[int] = set()  # the partition numbers that have been in this ledger
        self._stranded: list[str] = []  # the ids of labels that wait although their events are remembered
        self._released: list[WaitChange] = []  # those of them that make up the present batch
        self._must_catch_up = False

    def recover(self) -> None:
        self._resources.close()
        self._forget_model()
        self._schemas.wait_for_registry()
        config = self._config
        status = self._status
        kafka = KafkaConnections(self._client, config, status, self._resources)
        self._check_partition_counts(kafka)
        kafka.open_producer(uuid4().hex)
        # Read before the log, so that offsets committed by a worker that has just founded the cluster do not mislead.
        committed = kafka.group_offsets()
        self._log = ClusterLog(self._client, kafka.admin, config.name, status.tick, self._resources)
        self._log.ensure_topics(kafka.settings.replication_factor)
        with status.waiting("lessons", "reading the last checkpoint and the lessons since"):
            if self._log.load().model is None:
                bootstrap(config, kafka, self._log, status, committed, self._edit.reset)
                self._log.catch_up()
        self._adopt_config(kafka)
        self.pipeline = Pipeline(config, self._model, mode=Mode.FORWARD)
        warm_up(self.pipeline, self._status.has_api)
        schemas = self._schemas
        schemas.start(self._log.replica.schemas, self._keep_schemas)
        if self._repartitions:
            self._intake = RepartitionedIntake(kafka, self._log, status, self._client, config, self._resources, schemas)
        else:
            self._intake = Intake(kafka, self._log, status)
            self._log.on_message = self._misrouting.observe
        self._intake.kafka.outputs.encoder = schemas.encoder()
        self._intake.subscribe()
        self._take_partitions({})
        self._has_served = True

    def poll(self) -> Batch | None:
        kafka = self._intake.kafka
        with self._status.waiting("lessons", "learning from the lessons topic"):
            if self._must_catch_up:
                self._log.catch_up()
                self._must_catch_up = False
            if not self._log.follow():
                return kafka.nothing()  # learning comes before scoring
        if self._model is not self.pipeline.model:
            raise RecoverableError("the cluster's model was restored or reconfigured")
        if self._stranded:
            self._take_stranded_labels()
            return self._unframed()
        try:
            self._intake.poll(self._batch_limit)
            if not (self._until_end and self._intake.is_drained()):
                return self._unframed()
        except AssignmentLost:
            self._take_partitions(kafka.committed)
            return kafka.nothing()
        with self._status.waiting("lessons", "catching up on the lessons topic"):
            self._log.catch_up()
        return None

    def put_back(self, kept: int) -> None:
        kafka = self._intake.kafka
        self._must_catch_up = True  # the next label may be waiting for the model to learn this batch's
        if not self._released:
            kafka.put_back(kept)
            return
        assert self.pipeline.ledger
        for wait, record in zip(self._released[kept:], kafka.records[kept:]):
            self.pipeline.ledger.hold(wait.key, wait.label, wait.weight, record)
            self._stranded.append(wait.key)
        del self._released[kept:], kafka.records[kept:]

    def deliver(self, results: Results | None) -> None:
        kafka = self._intake.kafka
        if results is None and not kafka.has_moved:
            return
        messages = []
        if self._released:
            messages.append(stamped(kafka, self._log, lessons_head(waits=self._released)))
            self._released = []
        lessons = write_lessons(results, kafka.records, self._model.age()) if results else None
        if lessons:
            messages.append(stamped(kafka, self._log, *lessons))
        self._intake.commit(results, messages)
        if lessons and self._batch_limit <= len(kafka.records) < BATCH_RECORDS:
            self._batch_limit = min(2 * self._batch_limit, BATCH_RECORDS)
            self._log.follow(_OWN_LESSONS_SECONDS)

    def checkpoint(self, final: bool = False) -> None:
        self._checkpointer.write(self._intake.kafka, self._log)

    def measure(self) -> None:
        activity = self._status.activity
        activity.lesson_lag = self._log.lag
        if self.pipeline.ledger:
            self._misrouting.check(self.pipeline.ledger.numbers, self._owned)
        try:
            activity.lag = self._intake.lag()
        except AssignmentLost:  # the next poll will see to it
            activity.lag = {}

    def close(self) -> None:
        self._resources.close()

    @property
    def _model(self) -> Model:
        assert self._log.replica.model
        return self._log.replica.model

    def _unframed(self) -> Batch:
        records = self._intake.kafka.records
        batch = self._schemas.batch(records)
        if len(batch.values) < len(records):
            self.put_back(len(batch.values))
        return batch

    def _keep_schemas(self, new: list[RegisteredSchema]) -> None:
        """In the log, so that no other worker, and no rebuild, needs the registry for them."""
        self._intake.kafka.committer.commit([self._log.message(lessons_head() | {"schemas": new})])

    def _forget_model(self) -> None:
        """Before the next one is loaded, so that a worker never needs the memory for two."""
        for holder in ("pipeline", "_intake", "_log"):
            vars(self).pop(holder, None)
        self._released = []

    def _check_partition_counts(self, kafka: KafkaConnections) -> None:
        counts = {topic.partitions for topic in kafka.topics.values()}
        if len(counts) == 1 or self._repartitions or not self._config.feedback:
            return
        complaint = (
            "with [feedback] in a cluster, all input topics must have the same number of partitions, "
            "or labels miss their events. Add partitions, or set repartition = true under [kafka]"
        )
        if not self._has_served:
            raise ConfigError(complaint)
        log.warning("%s", complaint)  # topics are grown one at a time, so this may pass

    def _adopt_config(self, kafka: KafkaConnections) -> None:
        """An edit needs the user's word, once. An upgrade of the format does not."""
        edit = self._edit
        if edit.changes(self._model) and (self._reconfigure or not edit.differences(self._model)):
            edit.check(self._model)
            edit.announce(self._model, has_ledger=self._config.feedback is not None)
            kafka.committer.commit(
                [self._log.message(reconfiguring(edit.spelled_out(self._model), only_upgrades=not self._reconfigure))]
            )
            self._log.catch_up()
        self._reconfigure = False
        self._edit = edit._replace(reset=())
        if found := edit.differences(self._model):
            raise StateError(
                f"this config disagrees with the cluster's model: {'; '.join(found)}. "
                "Use the cluster's config, or change it for all workers by running once with --reconfigure"
            )

    def _take_partitions(self, delivered: Offsets) -> None:
        """`delivered` is how far this worker had got in the partitions that it had."""
        kafka = self._intake.kafka
        starts = self._join(delivered)
        self._owned = {number for _, number in starts}
        with self._status.waiting("lessons", "reading the last checkpoint"):
            self._checkpointer.assign(self._log, is_writer=partitions_of(kafka.topics)[0] in starts)
        owned = ", ".join(f"{topic}[{number}]" for topic, number in starts) or "no partition"
        log.info("reading %s with %s learned", owned, counted(self._model.labels_seen, "label"))

    def _join(self, delivered: Offsets) -> Offsets:
        for _ in range(_JOIN_ATTEMPTS):
            try:
                starts = self._intake.join()
                if self._config.feedback:
                    with self._status.waiting("replay", "rebuilding the ledger"):
                        self._rebuild_ledger(starts, delivered)
                self._intake.read_from(starts)
            except AssignmentLost:
                delivered = {}  # the ledger may be half rebuilt
            else:
                return starts
        raise RecoverableError(f"the group rebalanced {_JOIN_ATTEMPTS} times before this worker could start reading")

    def _rebuild_ledger(self, starts: Offsets, delivered: Offsets) -> None:
        """Partitions that nobody else has read since this worker did keep their entries."""
        settings = self._config.feedback
        ledger = self.pipeline.ledger
        intake = self._intake
        assert settings
        owned = {number for _, number in starts}
        stale = {partition[1] for partition, offset in starts.items() if delivered.get(partition) != offset}
        if ledger is None or stale & self._held:
            if ledger:
                self._store.close()
            self._store = SqliteLedger.temporary()
            ledger = Ledger(self._store, settings)
            self.pipeline.use_ledger(ledger, intake.original)
            stale = owned
            self._held = set()
        self.pipeline.epoch = self._log.replica.epoch
        self._held |= owned
        ends = {partition: offset for partition, offset in starts.items() if partition[1] in stale}
        if ends:
            past = intake.past(ends, reach=settings.window // len(owned))
            rebuild = Rebuild(self.pipeline, past.ends)
            for batch in in_batches(past.records, self._schemas.batch):
                rebuild.add_events(batch)
            rebuild.add_labels(past.lessons, self._log.replica.meta.rolled_back_ranges)
        for key in [key for key, waiting in ledger.waiting.items() if intake.home(key, waiting.partition) not in owned]:
            ledger.release(key)
        self._stranded = [key for key in ledger.waiting if key in ledger.numbers]

    def _take_stranded_labels(self) -> None:
        """Make the batch of labels that waited at the wrong worker, until this one came to hold their events too."""
        kafka = self._intake.kafka
        ledger = self.pipeline.ledger
        assert ledger
        kafka.records = []
        for key in self._stranded[:_STRANDED_BATCH]:
            if waiting := ledger.waiting.get(key):  # unless it has expired meanwhile
                kafka.records.append(ledger.release(key))
                self._released.append(WaitChange(key, waiting.partition, waiting.label, waiting.weight, None))
        del self._stranded[:_STRANDED_BATCH]
