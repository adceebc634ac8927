"""The `erase` command: find a person's events in the ledger, send an erasure for each, and see that they are gone.

An erasure is a record like any other, so it holds through a replay and a rebuild. The search is repeated until it
finds nothing, which proves the erasures, and also catches events that were still in the input the time before.
"""

import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple, Protocol

import orjson

from streamnb.admin.models import broker_errors, read_model, stopped_worker
from streamnb.admin.remembered import is_cluster, require_ledger
from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.cluster.lessons import Posted
from streamnb.deployment.cluster.survey import Survey
from streamnb.deployment.file import FileSession
from streamnb.deployment.kafka_connections import kafka_settings
from streamnb.deployment.kafka_inbox import KafkaInbox
from streamnb.errors import ConfigError, shown
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.records import Batch, Record, Submitted
from streamnb.schema.event_settings import ERASE
from streamnb.schema.events import Document, Event
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.sources import id_of
from streamnb.schema.values import as_text, is_digest
from streamnb.sections import did_you_mean
from streamnb.state import requests
from streamnb.state.inbox import LocalInbox
from streamnb.state.ledger import SqliteLedger
from streamnb.state.meta import FilePositions
from streamnb.state.store import read_checkpoint, read_ledger, storage_errors
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.topics import partitions_of
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status

_PAUSE_SECONDS = 0.5
_LAST_SEARCH_SECONDS = 30
Conditions = list[tuple[str, str]]  # a field and its value; an event must meet them all


class Found(NamedTuple):
    """What one search found."""

    erasures: dict[str, Submitted | None]  # by key; None for an event whose id cannot be spelled
    labeled: set[str]
    searched: int
    labels_out_of_reach: int  # the model holds them, but their events have left the ledger
    absent: list[str]  # the fields that no event has, each with a hint


class Outcome(NamedTuple):
    erased: int
    searched: int
    pending: list[str]  # sent, and not applied in time
    unreachable: list[str]
    labels_out_of_reach: int


class _Deployment(Protocol):
    def search(self, conditions: Conditions, deadline: float) -> Found: ...

    def send(self, erasures: list[Submitted], deadline: float) -> None: ...

    def missed(self, labeled: set[str]) -> set[str]:
        """Of these erased events, those whose labels the model still holds."""


def erase(config: Config, conditions: Conditions, timeout: float) -> Outcome:
    require_ledger(config, "erase")
    deadline = time.monotonic() + timeout
    with broker_errors(), ExitStack() as resources:
        deployment: _Deployment = _Cluster(config, resources) if is_cluster(config) else _Single(config, resources)
        found = first = deployment.search(conditions, deadline)
        if first.absent:
            raise ConfigError(f"--where: no event in the ledger has the field {first.absent[0]}")
        sent: set[str] = set()
        labeled: set[str] = set()
        while any(found.erasures.values()) and (not sent or time.monotonic() < deadline):
            if new := {key: each for key, each in found.erasures.items() if each and key not in sent}:
                deployment.send(list(new.values()), deadline)
                sent.update(new)
                labeled |= found.labeled
            else:
                time.sleep(_PAUSE_SECONDS)
            found = deployment.search(conditions, deadline + _LAST_SEARCH_SECONDS)
        pending = [key for key, each in found.erasures.items() if each]
        missed = deployment.missed(labeled.difference(found.erasures))
    unreachable = [*(key for key, each in found.erasures.items() if not each), *sorted(missed)]
    erased = len(sent.difference(pending, missed))
    return Outcome(erased, first.searched, pending, unreachable, first.labels_out_of_reach)


class _Single:
    """One worker, running or stopped, on Kafka or not."""

    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._directory = config.state_directory
        read_model(config)  # says so if there is none
        checkpoint = read_checkpoint(self._directory)
        assert checkpoint
        self._files = checkpoint.meta.files or FilePositions()
        self._local_inbox = resources.enter_context(closing(LocalInbox(self._directory)))
        self._topic = None
        if config.kafka and checkpoint.meta.kafka:
            client = make_client(config.kafka, config.name)
            self._topic = resources.enter_context(closing(KafkaInbox(client, config.kafka, config.name)))

    def search(self, conditions: Conditions, deadline: float) -> Found:
        accepted = 0 if self._topic else self._local_inbox.end()
        while True:
            self._bring_up_to_date(deadline)
            with read_ledger(self._directory) as (checkpoint, store):
                if (checkpoint.meta.files or FilePositions()).inbox >= accepted or time.monotonic() > deadline:
                    return _search(archive.loads(checkpoint.model), store, conditions)
            time.sleep(_PAUSE_SECONDS)

    def send(self, erasures: list[Submitted], deadline: float) -> None:
        """A stopped worker on Kafka gets them at once. They go to its inbox too, in case it becomes a cluster."""
        with storage_errors(self._directory):
            (self._topic or self._local_inbox).append(erasures)
        if self._topic and not requests.is_running(self._directory):
            with stopped_worker(self._config) as local:
                records = [Record("inbox", -1, 0, 0, each.key, each.value, ()) for each in erasures]
                for _ in local.pipeline.process_all(Batch.of(records)):
                    pass
                local.save(final=True)

    def missed(self, labeled: set[str]) -> set[str]:
        return set()

    def _bring_up_to_date(self, deadline: float) -> None:
        if requests.is_running(self._directory):
            requests.request_checkpoint(self._directory, deadline)
        elif self._topic:
            with stopped_worker(self._config):
                pass
        elif self._local_inbox.read(0):  # it holds only what no checkpoint has
            status = Status(self._config.name)
            local = LocalState(self._config, status)
            output = Path(self._files.inbox_output) if self._files.inbox_output else None
            with closing(local.store), storage_errors(self._directory):
                session = FileSession(local, None, output, self._local_inbox, until_end=True)
                Worker(session, status, self._config.state.checkpoint_seconds).run()


class _Cluster:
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

    def search(self, conditions: Conditions, deadline: float) -> Found:
        surveyed = self._survey.ledger()
        with closing(surveyed.store):
            return _search(surveyed.model, surveyed.store, conditions)

    def send(self, erasures: list[Submitted], deadline: float) -> None:
        """And wait, since each search reads the whole window again."""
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


def _search(model: Model, store: SqliteLedger, conditions: Conditions) -> Found:
    """An event matches if any version of it does, and so does a label that still waits for its event."""
    if ERASE in model.fields.known:
        raise ConfigError(f"a feature is named {ERASE!r}, so no record can be an erasure. Rename that field")
    id_field = model.spec.events.id_field
    codec = JsonCodec(model.fields, model.spec.events, model.spec.limits)
    waiting = {key: store.waiting_record(key) for key, _ in list(store.waiting())}
    decoded = codec.decode(Batch.of(list(waiting.values())))
    erasures: dict[str, Submitted | None] = {}
    unmet = {name for name, _ in conditions}
    names: set[str] = set()
    keys = set()

    def examine(key: str, event: Event) -> None:
        identifier = event.get(id_field) if is_digest(id_of(key)) else id_of(key)
        values = [_value(event, name, identifier if name == id_field else ABSENT) for name, _ in conditions]
        unmet.difference_update(name for (name, _), value in zip(conditions, values) if value is not ABSENT)
        if unmet and len(names) < 5000:
            names.update(event)
        if all(_is(value, wanted) for value, (_, wanted) in zip(values, conditions)):
            text = as_text(identifier)
            erasure = orjson.dumps(codec.identity(event) | {id_field: text, ERASE: True})
            erasures[key] = Submitted(text.encode(), erasure) if text else None

    for key, value in store.versions():
        if value != b"{}":  # or it has been erased
            keys.add(key)
            examine(key, codec.decode_stored([value])[0])
    for key, event in zip(waiting, decoded.events.rows):
        examine(key, event)
    labeled = {each.key for each in store.standing_labels()}
    absent = [f"{shown(name)}{did_you_mean(name, names)}" for name in sorted(unmet)] if keys else []
    return Found(erasures, labeled & erasures.keys(), len(keys), max(model.labels_seen - len(labeled), 0), absent)


def _value(event: Document, path: str, otherwise: object) -> object:
    value = find(event, path, Unpacker())
    return otherwise if value is ABSENT else value


def _is(value: object, wanted: str) -> bool:
    """Letter case counts, since ids that differ only in that are different people's."""
    if isinstance(value, list):
        return any(_is(item, wanted) for item in value)
    return value is not ABSENT and not isinstance(value, dict) and as_text(value) == as_text(wanted)
