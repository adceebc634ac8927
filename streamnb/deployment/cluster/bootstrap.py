"""A cluster's first model: an empty one, or that of the single worker which it replaces."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from itertools import islice

from streamnb.config import Config
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import HANDED_OVER, Genesis, Lessons, LoggedLesson, LoggedVerdict, Wait
from streamnb.deployment.cluster.past_topic import hand_over_past
from streamnb.deployment.cluster.replica import model_file
from streamnb.deployment.kafka_connections import KafkaConnections
from streamnb.errors import StateError, counted
from streamnb.model.model import Model
from streamnb.model.undo_log import UndoLog, event_digest
from streamnb.records import Offsets, offsets_from_json, offsets_to_json
from streamnb.state.ledger import SqliteLedger
from streamnb.state.meta import KafkaPositions
from streamnb.state.store import read_checkpoint
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.topics import partitions_of
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_LABELS_PER_MESSAGE = 20_000
_BYTES_PER_MESSAGE = 2**22


def bootstrap(
    config: Config,
    kafka: KafkaConnections,
    cluster: ClusterLog,
    status: Status,
    committed: Offsets,
    reset: Collection[str],
) -> None:
    """If several workers do this at once, the first model in the log wins."""
    if read_checkpoint(config.state_directory):
        local = LocalState(config, status, reset)
        with closing(local.store):
            _hand_over(local, kafka, cluster, committed)
    elif committed:
        raise StateError(
            f"the consumer group {config.name!r} has read part of its input, but the cluster has no model. Start the "
            "first worker where the single worker's state directory is, or run `streamnb restore` with a saved model"
        )
    else:
        publish_first_model(kafka, cluster, model_file(Model.new(config.spec), UndoLog()), {})


def publish_first_model(
    kafka: KafkaConnections,
    cluster: ClusterLog,
    data: bytes,
    offsets: Offsets,
    single: KafkaPositions | None = None,
    more: Sequence[Sending] = (),
) -> None:
    """`single` is what the worker that the cluster replaces knew of its input, and `more` what it still has to send."""
    single = single or KafkaPositions()
    if not offsets and kafka.settings.start == "latest":
        offsets = kafka.admin.ends(partitions_of(kafka.topics))
    topics = single.topics or kafka.topic_ids
    genesis = Genesis(offsets=offsets_to_json(offsets), topics=topics, schemas=single.schemas or [])
    kafka.committer.commit([cluster.message(genesis, data), *more])


def _hand_over(local: LocalState, kafka: KafkaConnections, cluster: ClusterLog, committed: Offsets) -> None:
    """The ledger's labels go first, as lessons that no replica learns, for rebuilds to find. Then the model."""
    local.load()
    positions = local.meta.kafka or KafkaPositions(offsets=offsets_to_json(committed))
    offsets = offsets_from_json(positions.offsets)
    if any(offset > offsets.get(partition, 0) for partition, offset in committed.items()):
        raise StateError(
            f"the checkpoint in {local.store.directory} is behind the group's offsets. "
            "Run the worker once more without cluster = true, and stop it with SIGTERM"
        )
    local.adopt_config()
    store = local.store.ledger
    undo_log = UndoLog()
    for message in _standing_labels(store, undo_log):
        kafka.committer.commit([cluster.message(*message)])
    for waits in _waiting_labels(store):
        kafka.committer.commit([cluster.message(Lessons(waits=waits))])
    # A file's have no time at which they were sent, so they would seem to begin their wait now.
    records = local.pipeline.ledger.records if local.pipeline.ledger else 0
    verdicts = (each for each in store.lots.standing() if each.sent or each.due > records)
    while logged := [LoggedVerdict(each.verdict, each.sent, each.source, None) for each in islice(verdicts, 1000)]:
        kafka.committer.commit([cluster.message(Lessons(verdicts=logged))])
    marks = [(each.id_hash, each.digest) for each in store.marks()]
    for start in range(0, len(marks), _LABELS_PER_MESSAGE):
        kafka.committer.commit([cluster.message(Lessons(marks=marks[start : start + _LABELS_PER_MESSAGE]))])
    model = local.pipeline.model
    closings = hand_over_past(kafka, local.pipeline, store.past) if local.config.keeps_past else []
    data = model_file(model, undo_log, local.pipeline.seen.dump())
    publish_first_model(kafka, cluster, data, offsets, positions, closings)
    log.info("handed %s from %s over to the cluster", counted(model.labels_seen, "label"), local.store.directory)


def _standing_labels(store: SqliteLedger, undo_log: UndoLog) -> Iterator[tuple[Lessons, bytes]]:
    """Each with the event that it was learned from. They are added to `undo_log` too."""
    lessons = []
    body = bytearray()
    for number, key, applied in store.standing_labels():
        entry = store.recall([number], 1)[number]
        value = entry.labeled_value
        lesson = LoggedLesson(key, HANDED_OVER, -1, applied.label, applied.weight, applied.age, None, len(value), None)
        lessons.append(lesson._replace(scope=int(entry.scope)))
        body += value
        undo_log.add(event_digest(key, value), applied)
        if len(lessons) == _LABELS_PER_MESSAGE or len(body) > _BYTES_PER_MESSAGE:
            yield Lessons(lessons=lessons), bytes(body)
            lessons = []
            body.clear()
    if lessons:
        yield Lessons(lessons=lessons), bytes(body)


def _waiting_labels(store: SqliteLedger) -> Iterator[list[Wait]]:
    """The store is never saved after this, so releasing them takes nothing from the state directory."""
    waits = []
    size = 0
    for key, waiting in list(store.waiting()):
        record = store.release(key)
        waits.append(Wait(key, waiting.partition, waiting.label, waiting.weight, record.as_json()))
        size += len(record.value or b"")
        if size > _BYTES_PER_MESSAGE:
            yield waits
            waits = []
            size = 0
    yield waits
