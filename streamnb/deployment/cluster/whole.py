"""A cluster as a `Deployment`. All that it keeps is in Kafka, so its workers may keep running."""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from uuid import uuid4

from streamnb.config import Config
from streamnb.deployment.cluster.bootstrap import publish_first_model
from streamnb.deployment.cluster.case_topic import CaseReader, open_topic, sending
from streamnb.deployment.cluster.lessons import Posted
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import HANDED_OVER, Lessons, LoggedLesson, Retrained
from streamnb.deployment.cluster.replica import model_file
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.deployment.cluster.survey import Survey
from streamnb.deployment.interface import Eraser, Relearn, Retraining, Stored, no_model
from streamnb.deployment.kafka_connections import KafkaConnections, kafka_settings
from streamnb.deployment.kafka_inbox import KafkaInbox
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.model.undo_log import UndoLog, event_digest
from streamnb.pipeline.cases.notes import Rewind
from streamnb.records import Submitted
from streamnb.schema.sources import id_of
from streamnb.state.history import History
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.client import Client
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.topics import connect, partitions_of
from streamnb.worker.loop import Session
from streamnb.worker.relearning import Relearned
from streamnb.worker.status import Status

_PAUSE_SECONDS = 0.5


class Cluster:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._resources = resources

    def session(
        self, client: Client, status: Status, until_end: bool, reconfigure: bool, reset: Collection[str]
    ) -> Session:
        if self._config.feedback:
            status.shared_cases = CaseReader(client, self._config, self._config.feedback.window)
        return ClusterSession(self._config, client, status, until_end, reconfigure, reset)

    def model(self, before: float | None = None) -> Stored:
        name, settings = self._config.name, kafka_settings(self._config)
        client = make_client(settings, name)
        admin = self._resources.enter_context(closing(connect(client, settings)))
        log = ClusterLog(client, admin, name, lambda: None, self._resources)
        if log.exists():
            if before is None and log.load().model:
                return Stored(log.replica.export(), sorted(map(float, log.earlier)))
            if before is not None and (data := log.earlier_model(before)):
                return Stored(data, [])
        raise no_model(f"the cluster {name!r}", before)

    @contextmanager
    def ledger(self) -> Iterator[tuple[Model, SqliteLedger]]:
        yield Survey(self._config, self._resources).ledger(with_followups=True)[:2]

    def restore(self, data: bytes, model: Model) -> bool:
        config = self._config
        client = make_client(kafka_settings(config), config.name)
        kafka = KafkaConnections(client, config, Status(config.name), self._resources)
        kafka.open_producer(uuid4().hex)
        log = ClusterLog(client, kafka.admin, config.name, lambda: None, self._resources)
        log.ensure_topics(kafka.settings.replication_factor)
        if log.load().model is None:
            publish_first_model(kafka, log, archive.dumps(model), kafka.group_offsets())
        message, body = log.replica.restoring(data, model)
        sendings = [log.message(message, body)]
        if config.feedback and open_topic(kafka, config.name):
            sendings.append(sending(config.name, [Rewind(message.valid_before - 1)]))
        kafka.committer.commit(sendings)
        return bool(message.valid_before)

    def retrain(self, relearn: Relearn, force: bool) -> Retraining:
        survey = Survey(self._config, self._resources)
        surveyed = survey.ledger()
        undo_log = UndoLog()
        messages = []

        def keep(portion: list[Relearned]) -> None:
            """A ledger is rebuilt from the log, so that must say where a label now stands for other bytes, or fell."""
            lessons = []
            body = []
            scopes = surveyed.store.scopes(each.earlier.number for each in portion)
            for earlier, value, applied in portion:
                if applied:
                    undo_log.add(event_digest(earlier.key, value), applied)
                if applied is None or value != earlier.value or applied.age != earlier.applied.age:
                    label, age = (applied.label, applied.age) if applied else (None, 0.0)
                    weight = earlier.applied.weight
                    lesson = LoggedLesson(earlier.key, HANDED_OVER, -1, label, weight, age, None, len(value), None)
                    lessons.append(lesson._replace(scope=int(scopes.get(earlier.number, 0))))
                    body.append(value)
            if lessons:
                messages.append(survey.log.message(Lessons(lessons=lessons, as_of=surveyed.offset), b"".join(body)))

        model, rejected = relearn(surveyed.model, surveyed.store, 0, keep)
        history = History(self._config.state_directory, self._config.state.keep_days)
        replaced = history.keep_replaced(survey.log.replica.export(), time.time())
        message = Retrained(retrained_at=surveyed.offset)
        body = model_file(model, undo_log, survey.log.replica.seen.dump())
        survey.kafka.committer.commit([*messages, survey.log.message(message, body)])
        return Retraining(model.labels_seen, rejected, replaced)

    def eraser(self) -> Eraser:
        return _Eraser(self._config, self._resources)


class _Eraser:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        settings = kafka_settings(config)
        self._topic = settings.inbox_topic(config.name)
        self._inbox = resources.enter_context(
            closing(KafkaInbox(make_client(settings, config.name), settings, config.name))
        )
        self._inbox.check([])  # creates it, so that the survey reads it
        self._survey = Survey(config, resources)
        self._survey.log.on_lessons = self._note_erasures
        self._erased: set[str | None] = set()
        self._passed_on_at = -1  # the offset of the last erasure that a worker has passed to the others

    @contextmanager
    def ledger(self, deadline: float) -> Iterator[tuple[Model, SqliteLedger]]:
        surveyed = self._survey.ledger()
        with closing(surveyed.store):
            yield surveyed.model, surveyed.store

    def send(self, erasures: list[Submitted], deadline: float) -> None:
        """Send them and wait, since each search reads the whole window again."""
        self._inbox.append(erasures)
        kafka = self._survey.kafka
        ends = kafka.admin.ends(partitions_of({self._topic: kafka.topics[self._topic]}))
        while time.monotonic() < deadline:
            committed = kafka.group_offsets()
            if all(committed.get(partition, 0) >= end for partition, end in ends.items()):
                self._survey.log.catch_up()
                if self._survey.log.replica.meta.settled > self._passed_on_at:
                    return
            time.sleep(_PAUSE_SECONDS)

    def missed(self, labeled: set[str]) -> set[str]:
        """The survey reaches further back than a worker with many partitions remembers."""
        self._survey.log.catch_up()
        return {key for key in labeled if self._erased.isdisjoint([key, id_of(key)])}

    def _note_erasures(self, posted: Posted) -> None:
        self._erased.update(lesson.key for lesson in posted.message.lessons if lesson.erases)
        if posted.message.erasures:
            self._passed_on_at = posted.offset
