"""One worker as a `Deployment`: running or stopped, on files or on Kafka. All that it keeps is in its directory."""

import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streamnb.config import Config
from streamnb.deployment.file import FileSession
from streamnb.deployment.interface import Eraser, Relearn, Retraining, Stored, broker_errors, no_model
from streamnb.deployment.kafka import KafkaSession
from streamnb.deployment.kafka_inbox import KafkaInbox
from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.records import Batch, Record, Submitted
from streamnb.state import requests
from streamnb.state.history import History
from streamnb.state.inbox import LocalInbox
from streamnb.state.ledger import SqliteLedger
from streamnb.state.meta import FilePositions
from streamnb.state.store import Damaged, read_checkpoint, read_ledger, set_aside, storage_errors
from streamnb.transports.kafka.client import Client
from streamnb.transports.kafka.factory import make_client
from streamnb.worker import handover
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Session, Worker
from streamnb.worker.ownership import check_owner
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_CHECKPOINT_WAIT_SECONDS = 60
_ADOPTION_WAIT_SECONDS = 1800
_PAUSE_SECONDS = 0.5


class Single:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._resources = resources
        self._directory = config.state_directory

    def session(
        self, client: Client, status: Status, until_end: bool, reconfigure: bool, reset: Collection[str]
    ) -> Session:
        local = LocalState(self._config, status, reset)
        self._resources.callback(local.store.close)
        return KafkaSession(local, client, status, until_end)

    def model(self, before: float | None = None) -> Stored:
        models = History(self._directory, 0).models()
        data = None
        if before is not None:
            data = next((path.read_bytes() for moment, path in reversed(models) if moment <= before), None)
        elif checkpoint := read_checkpoint(self._directory):
            check_owner(self._config, checkpoint.meta)
            data = checkpoint.model
        if data is None:
            raise no_model(self._directory, before)
        return Stored(data, [moment for moment, _ in models])

    @contextmanager
    def ledger(self) -> Iterator[tuple[Model, SqliteLedger]]:
        directory = self._directory
        if os.access(directory, os.W_OK) and requests.is_running(directory):
            requests.request_checkpoint(directory, time.monotonic() + _CHECKPOINT_WAIT_SECONDS)
        with read_ledger(directory) as (checkpoint, store):
            yield archive.loads(checkpoint.model, f"the model in {directory}"), store

    def restore(self, data: bytes, model: Model) -> bool:
        with storage_errors(self._directory):
            try:
                return self._replace(data, model)
            except Damaged:
                log.warning(
                    "the damaged checkpoint is now in %s. Its ledger and its bookmarks in files are lost; "
                    "on Kafka, reading goes on from the group's offsets",
                    set_aside(self._directory),
                )
                return self._replace(data, model)

    def retrain(self, relearn: Relearn, force: bool) -> Retraining:
        self.model()  # says so if there is none
        with storage_errors(self._directory), handover.offering(self._directory) as offer:
            with self.ledger() as (old, store):
                terms = handover.Terms(old.update_seq, self._config.pipeline_table(), force)
                offer.publish(relearn(old, store, terms.first_seq, offer.keep)[0], terms)
            deadline = time.monotonic() + _ADOPTION_WAIT_SECONDS
            while not (adopted := offer.answer()):
                if time.monotonic() > deadline:
                    raise StateError("the worker has not taken up the retrained model in time; its log will say why")
                self._prompt_worker(deadline)
        for table in adopted.postponed:
            log.warning("the edit to [%s] applies from the worker's next start", table)
        return Retraining(adopted.labels, adopted.rejected, Path(adopted.replaced))

    def eraser(self) -> Eraser:
        self.model()  # says so if there is none
        return _Eraser(self._config, self._resources)

    def _prompt_worker(self, deadline: float) -> None:
        """Have a running worker look for a retrained model, or do so in a stopped one's place."""
        with requests.borrowing(self._directory):
            if not requests.is_running(self._directory):
                with stopped_worker(self._config) as local:
                    local.save()  # so that the replaced model is known as one of this state's own
                    local.take_retrained()
                return
        requests.request_checkpoint(self._directory, deadline)
        time.sleep(_PAUSE_SECONDS)

    def _replace(self, data: bytes, model: Model) -> bool:
        with stopped_worker(self._config) as local:
            own = local.replace_model(data, model)
            local.meta.restored = True
            local.save()
            return own


class _Eraser:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._directory = config.state_directory
        checkpoint = read_checkpoint(self._directory)
        assert checkpoint
        self._files = checkpoint.meta.files or FilePositions()
        self._local_inbox = resources.enter_context(closing(LocalInbox(self._directory)))
        self._topic = None
        if config.kafka and checkpoint.meta.kafka:
            client = make_client(config.kafka, config.name)
            self._topic = resources.enter_context(closing(KafkaInbox(client, config.kafka, config.name)))

    @contextmanager
    def ledger(self, deadline: float) -> Iterator[tuple[Model, SqliteLedger]]:
        accepted = 0 if self._topic else self._local_inbox.end()
        while True:
            self._bring_up_to_date(deadline)
            with read_ledger(self._directory) as (checkpoint, store):
                if (checkpoint.meta.files or FilePositions()).inbox >= accepted or time.monotonic() > deadline:
                    yield archive.loads(checkpoint.model), store
                    break
            time.sleep(_PAUSE_SECONDS)
        # The worker may have saved that unasked, and not yet have scrubbed its files, which a reader also holds up.
        if checkpoint.meta.needs_scrubbing and requests.is_running(self._directory):
            requests.request_checkpoint(self._directory, time.monotonic() + _CHECKPOINT_WAIT_SECONDS)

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
