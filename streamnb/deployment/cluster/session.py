"""One of a cluster's workers.

It scores its partitions and joins feedback to their events, but learns nothing directly. Each batch's lessons go to
the cluster's log in the batch's transaction, and every worker learns from there: see `log.py`. So does feedback for
other workers' events: see `exchange.py`. Nothing that matters is on local disk, so to recover is to start afresh.
"""

import logging
from collections.abc import Collection
from contextlib import ExitStack, closing
from uuid import uuid4

from streamnb.config import Config
from streamnb.deployment.cluster.board import Board
from streamnb.deployment.cluster.bootstrap import bootstrap
from streamnb.deployment.cluster.case_topic import CaseWriter, open_topic
from streamnb.deployment.cluster.checkpointer import Checkpointer
from streamnb.deployment.cluster.exchange import Exchange
from streamnb.deployment.cluster.intake import Intake, stamped
from streamnb.deployment.cluster.lessons import lessons_of, packed
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import Lessons
from streamnb.deployment.cluster.past_topic import PastTopic
from streamnb.deployment.cluster.rebuild import Rebuild
from streamnb.deployment.cluster.replica import reconfiguring
from streamnb.deployment.cluster.split_groups import SplitGroups
from streamnb.deployment.kafka_connections import KafkaConnections, kafka_settings
from streamnb.deployment.schemas import Schemas
from streamnb.errors import StateError, counted
from streamnb.model.migrate import differences
from streamnb.model.model import Model
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.pipeline_settings import FeedbackSettings
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, Partition, RegisteredSchema
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.client import AssignmentLost, Client, RecoverableError
from streamnb.transports.kafka.reader import BATCH_RECORDS
from streamnb.transports.kafka.topics import partitions_of
from streamnb.worker.compiling import warm_up
from streamnb.worker.config_edit import ConfigEdit
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_FIRST_BATCH = 50  # batches start small, since a batch is scored before any of its labels is learned
_OWN_LESSONS_SECONDS = 0.2  # how long a small batch's lessons are waited for
_JOIN_ATTEMPTS = 10
_FOR_EVER = 2**60  # records; in a cluster the exchange ends a wait, and not the join


class ClusterSession:
    pipeline: Pipeline
    _intake: Intake
    _log: ClusterLog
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
        if kafka_settings(config).repartition:
            log.warning("kafka.repartition does nothing now, since feedback always finds its event. Remove it")
        self._config = config
        self._client = client
        self._status = status
        self._until_end = until_end
        self._reconfigure = reconfigure or bool(reset)
        self._edit = ConfigEdit(config.spec, reset)
        self._resources = ExitStack()
        self._checkpointer = Checkpointer(config.state, status.activity)
        self._schemas = Schemas(config, status)
        self._batch_limit = _FIRST_BATCH
        self._exchange: Exchange | None = None  # with [feedback]
        self._cases: CaseWriter | None = None  # likewise
        self._ledger_resources = ExitStack()
        self._held: set[Partition] = set()  # the partitions that have been in this ledger
        self._others_ends: Offsets | None = None  # see `_is_finished`
        self._must_catch_up = False
        self._past: PastTopic | None = None
        self._split_groups = SplitGroups()

    def recover(self) -> None:
        self._resources.close()
        self._forget_model()
        self._schemas.wait_for_registry()
        config = self._config
        status = self._status
        kafka = KafkaConnections(self._client, config, status, self._resources)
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
        self.pipeline = Pipeline(config, self._model, mode=Mode.FORWARD, seen=self._log.replica.seen)
        if config.feedback and open_topic(kafka, config.name):
            self._cases = CaseWriter(self.pipeline, config.name, config.feedback.window)
        warm_up(self.pipeline, self._status.has_api)
        self._past = PastTopic(kafka, self.pipeline, self._resources) if config.keeps_past else None
        schemas = self._schemas
        schemas.start(self._log.replica.schemas, self._keep_schemas)
        self._intake = Intake(kafka, self._log, status)
        self._intake.kafka.outputs.encoder = schemas.encoder()
        self._intake.subscribe()
        self._take_partitions({})

    def poll(self) -> Batch | None:
        kafka = self._intake.kafka
        with self._status.waiting("lessons", "learning from the lessons topic"):
            if self._must_catch_up or (self._exchange and self._exchange.is_far_ahead):
                self._log.catch_up()
                self._must_catch_up = False
            if not self._log.follow():
                return kafka.nothing()  # learning comes before scoring
        if self._model is not self.pipeline.model:
            raise RecoverableError("the cluster's model was restored or reconfigured")
        if self._exchange and self._exchange.has_answers:
            kafka.records = self._exchange.answers()
            return self._unframed()
        try:
            kafka.poll(self._batch_limit)
            return None if self._until_end and self._is_finished() else self._unframed()
        except AssignmentLost:
            self._take_partitions(kafka.committed)
            return kafka.nothing()

    def put_back(self, kept: int) -> None:
        kafka = self._intake.kafka
        self._must_catch_up = True  # the next label may be waiting for the model to learn this batch's
        if self._exchange and self._exchange.is_answering:
            self._exchange.put_back(kept)
            del kafka.records[kept:]
        else:
            kafka.put_back(kept)

    def deliver(self, results: Results | None) -> None:
        kafka = self._intake.kafka
        lessons = list(lessons_of(results, kafka.records, self._model.age())) if results else []
        message, body = self._exchange.conclude(results, lessons) if self._exchange and results else packed(lessons)
        has_feedback = bool(message.has_feedback or message.marks or message.sources)
        if self._exchange:
            hurry = self._until_end and results is None
            message.writer = self._exchange.writer
            message.settles = self._exchange.settles(kafka.reader.offsets, kafka.admin.ends, hurry)
        if message.settles is not None:
            message.partitions = {name: topic.partitions for name, topic in kafka.topics.items()}
        messages = [stamped(kafka, self._log, message, body)] if has_feedback or message.partitions else []
        messages += self._past.sendings() if self._past and results else []
        messages += self._cases.sendings(results, message, self._log.heard) if self._cases else []
        if results or messages or kafka.has_moved:
            self._intake.commit(results, messages)
        # All the labels may be in other workers' partitions.
        if (has_feedback or self._model.labels_seen) and self._batch_limit <= len(kafka.records) < BATCH_RECORDS:
            self._batch_limit = min(2 * self._batch_limit, BATCH_RECORDS)
            self._log.follow(_OWN_LESSONS_SECONDS if has_feedback else 0)

    def checkpoint(self, final: bool = False) -> None:
        self._checkpointer.write(self._intake.kafka, self._log)

    def measure(self) -> None:
        activity = self._status.activity
        activity.lesson_lag = self._log.lag
        activity.waiting_labels = self._exchange.waiting_labels if self._exchange else 0
        try:
            activity.lag = self._intake.kafka.reader.lag()
        except AssignmentLost:  # the next poll will see to it
            activity.lag = {}

    def close(self) -> None:
        self._ledger_resources.close()
        self._resources.close()

    @property
    def _model(self) -> Model:
        assert self._log.replica.model
        return self._log.replica.model

    def _is_finished(self) -> bool:
        """Whether its input is drained. With feedback the others' must be too, since it may be about these events."""
        kafka = self._intake.kafka
        if not kafka.is_drained():
            return False
        if self._exchange:
            if self._others_ends is None:
                others = [each for each in partitions_of(kafka.topics) if each not in kafka.committed]
                self._others_ends = kafka.admin.ends(others)
            committed = kafka.group_offsets() if self._others_ends else {}
            if any(committed.get(partition, 0) < end for partition, end in self._others_ends.items()):
                return False
        with self._status.waiting("lessons", "catching up on the lessons topic"):
            self._log.catch_up()
        return not (self._exchange and (self._exchange.has_answers or self._exchange.has_to_settle))

    def _unframed(self) -> Batch:
        records = self._intake.kafka.records
        batch = self._schemas.batch(records)
        if len(batch.values) < len(records):
            self.put_back(len(batch.values))
        if self._past and batch.values:
            topics = self._intake.kafka.topics
            inputs = {name: topics[name] for name in self._intake.kafka.settings.input_topics}
            self._split_groups.look_at(batch, self.pipeline, inputs)
            self._status.activity.split_groups = sorted(self._split_groups.found)
        return batch

    def _keep_schemas(self, new: list[RegisteredSchema]) -> None:
        """In the log, so that no other worker, and no rebuild, needs the registry for them."""
        self._intake.kafka.committer.commit([self._log.message(Lessons(schemas=new))])

    def _forget_model(self) -> None:
        """Before the next one is loaded, so that a worker never needs the memory for two."""
        for holder in ("pipeline", "_intake", "_log"):
            vars(self).pop(holder, None)
        self._ledger_resources.close()
        self._exchange = self._past = self._cases = None

    def _adopt_config(self, kafka: KafkaConnections) -> None:
        """An edit needs the user's word, once."""
        edit = self._edit
        if edit.changes(self._model) and self._reconfigure:
            edit.check(self._model)
            edit.announce(self._model, has_ledger=self._config.feedback is not None)
            kafka.committer.commit([self._log.message(reconfiguring(edit.spelled_out(self._model)))])
            self._log.catch_up()
        self._reconfigure = False
        self._edit = edit._replace(reset=())
        if found := differences(self._model, edit.spec):
            raise StateError(
                f"this config disagrees with the cluster's model: {'; '.join(found)}. "
                "Use the cluster's config, or change it for all workers by running once with --reconfigure"
            )

    def _take_partitions(self, delivered: Offsets) -> None:
        """`delivered` is how far this worker had got in the partitions that it had."""
        kafka = self._intake.kafka
        self._others_ends = None
        self._status.is_out_of_group = True
        starts = self._join(delivered)
        self._status.is_out_of_group = False
        with self._status.waiting("lessons", "reading the last checkpoint"):
            self._checkpointer.assign(self._log, is_writer=partitions_of(kafka.topics)[0] in starts)
        owned = ", ".join(f"{topic}[{number}]" for topic, number in starts) or "no partition"
        log.info("reading %s with %s learned", owned, counted(self._model.labels_seen, "label"))

    def _join(self, delivered: Offsets) -> Offsets:
        for _ in range(_JOIN_ATTEMPTS):
            try:
                starts = self._intake.join()
                if self._past:
                    kept = [each for each, offset in starts.items() if delivered.get(each) == offset]
                    with self._status.waiting("replay", "reading the partitions' past"):
                        self._past.take_up(kept, starts.keys() - kept, self._status.tick)
                if self._config.feedback:
                    with self._status.waiting("replay", "rebuilding the ledger"):
                        self._rebuild_ledger(starts, delivered)
                self._intake.read_from(starts)
            except AssignmentLost:
                self._exchange = None  # the ledger may be half rebuilt
                delivered = {}
                self._log.on_lessons = lambda posted: None
            else:
                return starts
        raise RecoverableError(f"the group rebalanced {_JOIN_ATTEMPTS} times before this worker could start reading")

    def _rebuild_ledger(self, starts: Offsets, delivered: Offsets) -> None:
        """Partitions that nobody else has read since this worker did keep their entries."""
        settings = self._config.feedback
        assert settings
        stale = {partition: offset for partition, offset in starts.items() if delivered.get(partition) != offset}
        must_forget = self._exchange and self._held - starts.keys() and not self._exchange.may_keep_others_events
        if self._exchange is None or must_forget or stale.keys() & self._held or not starts:
            self._exchange = self._new_exchange(settings)
            self._held = set()
            stale = starts
        exchange = self._exchange
        self.pipeline.epoch = self._log.replica.epoch
        self._held |= starts.keys()
        if stale:
            rebuild = Rebuild(self.pipeline, exchange.board, stale, settings.records_to_wait)
            reach = self._intake.shares_of(settings.window, starts)
            exchange.erase_later(rebuild.run(self._intake, self._schemas, self._log, reach))
        exchange.assign(list(starts), partitions_of(self._intake.kafka.topics))

    def _new_exchange(self, settings: FeedbackSettings) -> Exchange:
        resources = self._ledger_resources
        with self._model.turns:  # so that no question is asked of the old one
            self.pipeline.use_ledger(None)
        resources.close()
        store = resources.enter_context(closing(SqliteLedger.temporary()))
        ledger = Ledger(store, settings.model_copy(update={"wait": _FOR_EVER}))
        self.pipeline.use_ledger(ledger, self._intake.original)
        board = resources.enter_context(closing(Board(ledger, settings.window)))
        exchange = Exchange(self.pipeline, board, self._log, settings.records_to_wait)
        self.pipeline.joiner.prepare = exchange.before_join
        self.pipeline.observe = exchange.after_join
        self._log.on_lessons = exchange.hear
        return exchange
