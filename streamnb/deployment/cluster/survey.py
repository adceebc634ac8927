"""The whole cluster's ledger, for a command. No worker holds it, so it is rebuilt for all partitions.

The survey joins no group, and so disturbs no worker.
"""

from contextlib import ExitStack, closing
from typing import NamedTuple
from uuid import uuid4

from streamnb.config import Config
from streamnb.deployment.cluster.board import Board
from streamnb.deployment.cluster.intake import Intake
from streamnb.deployment.cluster.label_times import followups_by_time
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.past_topic import PastTopic
from streamnb.deployment.cluster.rebuild import Rebuild
from streamnb.deployment.interface import no_model
from streamnb.deployment.kafka_connections import KafkaConnections, kafka_settings
from streamnb.deployment.schemas import Schemas
from streamnb.model.model import Model
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.pipeline_settings import FeedbackSettings
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.factory import make_client
from streamnb.worker.status import Status


class Surveyed(NamedTuple):
    model: Model
    store: SqliteLedger
    offset: int  # of the log, up to which the model and the labels go


class Survey:
    def __init__(self, config: Config, resources: ExitStack) -> None:
        self._config = config
        self._resources = resources
        status = Status(config.name)
        self._client = client = make_client(kafka_settings(config), config.name)
        self.kafka = KafkaConnections(client, config, status, resources)
        self.log = ClusterLog(client, self.kafka.admin, config.name, status.tick, resources)
        if not self.log.exists() or self.log.load().model is None:
            raise no_model(f"the cluster {config.name!r}")
        self.kafka.open_producer(uuid4().hex)
        self._schemas = Schemas(config, status)
        self._schemas.start(self.log.replica.schemas, lambda schemas: None)
        self._intake = Intake(self.kafka, self.log, status)

    def ledger(self, with_followups: bool = False) -> Surveyed:
        self.log.catch_up()
        replica = self.log.replica
        assert replica.model
        offset = replica.meta.offset
        store = self._resources.enter_context(closing(SqliteLedger.temporary()))
        feedback = self._config.feedback or FeedbackSettings()
        pipeline = Pipeline(self._config, replica.model, mode=Mode.FORWARD)
        with ExitStack() as resources:
            consumer = resources.enter_context(closing(self._client.consumer(None)))
            ends = self._intake.look_on(consumer)
            if self._config.keeps_past:
                PastTopic(self.kafka, pipeline, resources).take_up([], ends, lambda: None)
            # Each worker may hold a whole window, and there may be one for each partition.
            whole = feedback.model_copy(
                update={"window": feedback.window * len(ends), "wait": feedback.records_to_wait}
            )
            ledger = Ledger(store, whole)
            pipeline.use_ledger(ledger, self._intake.original)
            board = resources.enter_context(closing(Board(ledger, feedback.window)))
            rebuild = Rebuild(pipeline, board, ends, feedback.records_to_wait)
            rebuild.run(self._intake, self._schemas, self.log, dict.fromkeys(ends, feedback.window))
            if with_followups:
                store.followups.add(followups_by_time(board, rebuild.timestamps()), 0)
            for key, (wait, _, _) in board.waits.items():
                if wait.label:
                    ledger.hold(key, wait.label, wait.weight, board.waiting_record(key))
        return Surveyed(replica.model, store, offset)
