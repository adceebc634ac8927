"""A cluster's first model: an empty one, or that of the single worker which it replaces."""

import logging
from collections.abc import Collection
from contextlib import closing
from itertools import islice

from streamnb.config import Config
from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.records import Offsets, offsets_from_json, offsets_to_json
from streamnb.runtime.cluster.lessons import Lesson, notes
from streamnb.runtime.cluster.log import ClusterLog
from streamnb.runtime.connections import KafkaConnections
from streamnb.runtime.local_state import LocalState
from streamnb.runtime.status import Status
from streamnb.state.store import read_checkpoint
from streamnb.transports.kafka.topics import partitions_of

log = logging.getLogger("streamnb")
_LABELS_PER_PARCEL = 20_000


def found(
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
        publish_first_model(kafka, cluster, Model.new(config), {})


def publish_first_model(
    kafka: KafkaConnections, cluster: ClusterLog, model: Model, offsets: Offsets, ids: dict[str, str] | None = None
) -> None:
    if not offsets and kafka.settings.start == "latest":
        offsets = kafka.admin.ends(partitions_of(kafka.topics))
    head = {"kind": "genesis", "offsets": offsets_to_json(offsets), "topics": ids or kafka.topic_ids}
    kafka.committer.commit([cluster.parcel(head, archive.dumps(model))])


def _hand_over(local: LocalState, kafka: KafkaConnections, cluster: ClusterLog, committed: Offsets) -> None:
    local.load()
    stored = local.facts.get("kafka") or {"offsets": offsets_to_json(committed), "topics": {}}
    offsets = offsets_from_json(stored["offsets"])
    if any(offset > offsets.get(partition, 0) for partition, offset in committed.items()):
        raise StateError(
            f"the checkpoint in {local.store.directory} is behind the group's offsets. "
            "Run the worker once more without cluster = true, and stop it with SIGTERM"
        )
    local.adopt_config()
    model, store = local.pipeline.model, local.store.ledger
    standing = store.labels()
    while labels := list(islice(standing, _LABELS_PER_PARCEL)):
        known = [tuple(Lesson(key, -1, -1, label, weight, age, None, 0, None)) for key, label, weight, age in labels]
        kafka.committer.commit([cluster.parcel(notes(known, []))])
    waits = [(key, w.partition, w.label, w.weight, store.release(key).as_json()) for key, w in list(store.waiting())]
    kafka.committer.commit([cluster.parcel(notes([], waits))])
    publish_first_model(kafka, cluster, model, offsets, stored["topics"])
    log.info("handed %d labels from %s over to the cluster", model.labels_seen, local.store.directory)
