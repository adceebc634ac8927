"""A deployment's model from outside its loop: reading, replacing and renaming it."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple
from uuid import uuid4

from streamnb.config import Config
from streamnb.deployment.cluster.bootstrap import publish_first_model
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.kafka import KafkaSession
from streamnb.deployment.kafka_connections import KafkaConnections, kafka_settings
from streamnb.errors import StateError, StreamnbError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.state.history import History
from streamnb.state.store import Damaged, read_checkpoint, set_aside, storage_errors
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.topics import connect
from streamnb.worker.config_edit import ConfigEdit
from streamnb.worker.local_state import LocalState
from streamnb.worker.ownership import check_owner
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")


class Stored(NamedTuple):
    data: bytes
    earlier: list[float]  # the times of the earlier models kept


def read_model(config: Config, before: float | None = None) -> Stored:
    """The latest model, or the latest one kept from `before` or earlier. A worker may be running."""
    if config.kafka and config.kafka.cluster:
        data, earlier = _read_from_cluster(config, before)
    else:
        models = History(config.state_directory, 0).models()
        earlier = [moment for moment, _ in models]
        if before is None:
            checkpoint = read_checkpoint(config.state_directory)
            if checkpoint:
                check_owner(config, checkpoint.meta)
            data = checkpoint.model if checkpoint else None
        else:
            data = next((path.read_bytes() for moment, path in reversed(models) if moment <= before), None)
    if data is None and before is not None:
        raise StateError("no model is kept from that time or earlier; `streamnb inspect` lists those that are")
    if data is None:
        place = f"the cluster {config.name!r}" if config.kafka and config.kafka.cluster else config.state_directory
        raise StateError(f"there is no model in {place} yet; `streamnb run` makes one")
    return Stored(data, earlier)


def restore(config: Config, data: bytes, source: str, reset: Collection[str]) -> Model:
    model = ConfigEdit(config.spec, reset).apply(archive.loads(data, source))
    with broker_errors():
        own = (_restore_cluster if config.kafka and config.kafka.cluster else _restore_local)(config, data, model)
    if config.feedback and not own:
        log.info(
            "this is not one of the deployment's own earlier models, so the ledger now holds no labels. A model file "
            "brings no events: use `streamnb send` for any that were predicted elsewhere and still await a label"
        )
    return model


def rename(config: Config) -> None:
    """Give a stopped worker's state to this config. Its other edits are left for the next run."""
    if read_checkpoint(config.state_directory) is None:
        raise StateError(f"there is no model in {config.state_directory} to rename; set state.path or --state")
    local = LocalState(config, Status(config.name))
    with closing(local.store), storage_errors(config.state_directory):
        local.load(check_config=False, renames=True)
        local.save()


@contextmanager
def broker_errors() -> Iterator[None]:
    """Outside the loop, nothing is retried."""
    try:
        yield
    except RecoverableError as error:
        raise StreamnbError(str(error)) from error


def _read_from_cluster(config: Config, before: float | None) -> tuple[bytes | None, list[float]]:
    settings = kafka_settings(config)
    client = make_client(settings, config.name)
    with broker_errors(), ExitStack() as resources:
        admin = resources.enter_context(closing(connect(client, settings)))
        cluster = ClusterLog(client, admin, config.name, lambda: None, resources)
        if not cluster.exists():
            return None, []
        if before is not None:
            return cluster.earlier_model(before), []
        replica = cluster.load()
        return replica.export() if replica.model else None, sorted(map(float, cluster.earlier))


def _restore_cluster(config: Config, data: bytes, model: Model) -> bool:
    client = make_client(kafka_settings(config), config.name)
    with ExitStack() as resources:
        kafka = KafkaConnections(client, config, Status(config.name), resources)
        kafka.open_producer(uuid4().hex)
        cluster = ClusterLog(client, kafka.admin, config.name, lambda: None, resources)
        cluster.ensure_topics(kafka.settings.replication_factor)
        if cluster.load().model is None:
            publish_first_model(kafka, cluster, archive.dumps(model), kafka.group_offsets())
        message, body = cluster.replica.restoring(data, model)
        kafka.committer.commit([cluster.message(message, body)])
        return bool(message.valid_before)


def _restore_local(config: Config, data: bytes, model: Model) -> bool:
    with storage_errors(config.state_directory):
        try:
            return _replace(config, data, model)
        except Damaged:
            log.warning(
                "the damaged checkpoint is now in %s. Its ledger and its bookmarks in files are lost; "
                "on Kafka, reading goes on from the group's offsets",
                set_aside(config.state_directory),
            )
            return _replace(config, data, model)


def _replace(config: Config, data: bytes, model: Model) -> bool:
    with stopped_worker(config) as local:
        own = local.replace_model(data, model)
        local.meta.restored = True
        local.save()
        return own


@contextmanager
def stopped_worker(config: Config) -> Iterator[LocalState]:
    """A single worker's state, under the config that it was saved with, and with all that it had delivered."""
    status = Status(config.name)
    local = LocalState(config, status)
    with closing(local.store), storage_errors(config.state_directory), broker_errors(), ExitStack() as resources:
        local.load(check_config=False)
        if local.store.is_damaged():
            raise Damaged(f"the checkpoint in {config.state_directory} is damaged; see `streamnb restore`")
        if config.kafka and local.meta.kafka and not local.meta.kafka.stopped_cleanly:
            # Batches delivered since the last checkpoint belong to the old model, and to the ledger.
            client = make_client(config.kafka, config.name)
            session = resources.enter_context(closing(KafkaSession(local, client, status)))
            session.catch_up(check_config=False)
            session.checkpoint(final=True)
        yield local
