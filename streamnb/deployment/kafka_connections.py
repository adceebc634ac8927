"""A worker's connections to Kafka, which are dropped together and made afresh after any error."""

import logging
import time
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from operator import attrgetter

import numpy as np

from streamnb.config import Config
from streamnb.deployment.kafka_inbox import InboxWatch
from streamnb.errors import ConfigError
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, Partition, Record
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import (
    HANGING,
    AssignmentLost,
    Client,
    Consumer,
    Denied,
    Operation,
    RecoverableError,
)
from streamnb.transports.kafka.delivery import Committer, OutputTopics, Sending
from streamnb.transports.kafka.kafka_settings import KafkaSettings, cluster_topics, past_topic
from streamnb.transports.kafka.reader import BATCH_RECORDS, Reader
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
JOIN_TIMEOUT_S = 45.0  # beyond the session timeout, for which a dead member can hold up the group
FETCH_TIMEOUT_S = 20.0  # for a record that the broker is known to have
_POLL_SECONDS = 0.05
_CHECK_TOPICS_SECONDS = 1.0


def kafka_settings(config: Config) -> KafkaSettings:
    if config.kafka is None:
        raise ConfigError("the config has no [kafka] table. Add one, or use `run --input FILE`")
    return config.kafka


class KafkaConnections:
    consumer: Consumer
    committer: Committer
    reader: Reader

    def __init__(self, client: Client, config: Config, status: Status, resources: ExitStack) -> None:
        """Whatever is opened is closed with `resources`."""
        self.client = client
        self._name = config.name
        self._status = status
        self._resources = resources
        self.settings = settings = kafka_settings(config)
        with status.waiting("broker", f"connecting to Kafka at {settings.bootstrap_servers}"):
            self.admin = topics.connect(client, settings)
        resources.callback(self.admin.close)
        self._more_outputs = config.review_topic, config.episode_topic
        self.past_topic = past_topic(config.name)
        self._keeps_past = config.keeps_past
        self._inbox: InboxWatch | None = None
        if status.liveness.is_failing:
            self._look_for_an_outage()
        self.topics = topics.require(self.admin, settings.input_topics)
        partitions = max(topic.partitions for topic in self.topics.values())
        if config.feedback or (config.http and config.http.api):
            self._inbox = InboxWatch(self.admin, settings, config)
            self.topics |= self._inbox.find()
        headers = config.output.headers
        self.outputs = OutputTopics(self.admin, settings, config.name, partitions, headers, *self._more_outputs)
        self._batch_limit = status.batch_limits[settings.input_topics[0]]
        self._topics_checked = self._fetching_checked = time.monotonic()
        self._unfetched: Offsets = {}  # the positions that had records beyond them at the last check
        self.committed: Offsets = {}
        self.records: list[Record] = []  # the last batch

    @property
    def topic_ids(self) -> dict[str, str]:
        return {name: topic.id for name, topic in self.topics.items()}

    @property
    def has_moved(self) -> bool:
        return self.reader.offsets != self.committed

    def have_topics_changed(self) -> bool:
        return self.admin.topics(list(self.topics)) != self.topics

    def take_up_inbox(self) -> bool:
        """Subscribe to the inbox too if it has just appeared, which makes the group rebalance. Returns whether so."""
        found = self._inbox.find() if self._inbox else {}
        if found:
            self.topics |= found
            self._check_permissions()
            self.consumer.subscribe(list(self.topics))
        return bool(found)

    def group_offsets(self) -> Offsets:
        """Without joining the group."""
        return self.admin.group_offsets(self._name, topics.partitions_of(self.topics))

    def open_producer(self, identity: str) -> None:
        transactional_id = f"{self._name}-{identity}" if self.settings.transactional else None
        with self._status.waiting("output", "opening the producer"):
            self.committer = Committer(self.client, transactional_id, self.outputs.room)
        self._resources.callback(self.committer.close)

    def subscribe(self) -> None:
        self._check_permissions()
        self.consumer = self.client.consumer(self._name)
        self._resources.callback(self.consumer.close)
        self.consumer.subscribe(list(self.topics))

    def join(self) -> list[Partition]:
        timeout = JOIN_TIMEOUT_S + self.settings.seconds("session.timeout.ms")
        with self._status.waiting("group", f"joining the group {self._name!r}", timeout):
            while (partitions := self.consumer.join()) is None:
                self._status.tick()
        with self._status.waiting("group", "waiting for open transactions to end"):
            try:
                self.committed = self.consumer.committed(partitions)
            except RecoverableError as error:
                raise RecoverableError(f"cannot read the group's offsets ({error}). {HANGING}") from error
        return partitions

    def check_starts(self, wanted: Offsets, ids: dict[str, str]) -> Offsets:
        starts = topics.check_starts(self.admin, wanted, ids, self.topics, self.settings.on_gap)
        for gap in starts.gaps:
            log.warning("going on after a gap: %s", gap)
        self._status.activity.gaps += len(starts.gaps)
        return starts.offsets

    def read_from(self, offsets: Offsets) -> Reader:
        self.reader = Reader(self.consumer, offsets, self.admin.ends(list(offsets)))
        self._unfetched = {}
        return self.reader

    def poll(self, most: int = BATCH_RECORDS) -> Batch:
        self.records = []
        if time.monotonic() - self._topics_checked > _CHECK_TOPICS_SECONDS:
            self._check_topics()
        if time.monotonic() - self._fetching_checked > FETCH_TIMEOUT_S:
            self._check_fetching()
        self.records = self.reader.next_batch(_POLL_SECONDS, most, self._batch_limit.bytes)
        if self.reader.has_backlog:
            self._status.has_backlog = True
        return Batch.of(self.records)

    def put_back(self, kept: int) -> None:
        if kept < len(self.records):
            self.reader.put_back(self.records, kept)
            self.records = self.records[:kept]

    def nothing(self) -> Batch:
        self.records = []
        return Batch.of([])

    def is_drained(self) -> bool:
        """Whether every record has been committed."""
        if self.records or self.has_moved or any(self.reader.lag().values()):
            return False
        offsets = self.reader.offsets
        return all(offsets[partition] >= end for partition, end in self.admin.ends(list(offsets)).items())

    def commit(self, results: Results | None, more: Iterable[Sending] = ()) -> None:
        """The last batch's output, and the reader's offsets. The time that it takes sets the next batch's size."""
        sendings = self.outputs.sendings(self.records, results.output) if results else []
        input_bytes = self.reader.batch_bytes
        began = time.monotonic()
        try:
            output_bytes = self.committer.commit([*sendings, *more], self.reader.offsets, self.consumer)
        except (RecoverableError, Denied) as error:
            if self.records:
                self._batch_limit.failed(input_bytes)
            if isinstance(error, Denied):
                with suppress(RecoverableError):
                    self._check_permissions()  # which can tell the topics apart
            raise
        self.committed = dict(self.reader.offsets)
        if self.records:
            timeout_share = (time.monotonic() - began) / self.settings.seconds("transaction.timeout.ms")
            self._batch_limit.committed(input_bytes, output_bytes, timeout_share)
        if results:
            timestamps = np.fromiter(map(attrgetter("timestamp"), self.records), np.float64, len(self.records))
            self._status.activity.add_latencies(timestamps)

    def _permissions(self) -> dict[str, Collection[Operation]]:
        needed: dict[str, Collection[Operation]] = {topic: ["Read"] for topic in self.settings.input_topics}
        for topic in self.settings.output_topics(self._name, *self._more_outputs):
            needed[topic] = "Write", "DescribeConfigs"
        if self._inbox and self._inbox.topic in self.topics:
            needed[self._inbox.topic] = ["Read", "Write", "DescribeConfigs"] if self._inbox.is_needed else ["Read"]
        if self.settings.cluster:
            for topic in cluster_topics(self._name) + [self.past_topic] * self._keeps_past:
                needed[topic] = "Read", "Write", "DescribeConfigs"
        return needed

    def _check_permissions(self) -> None:
        topics.check_permissions(self.admin, self._permissions())

    def _look_for_an_outage(self) -> None:
        liveness = self._status.liveness
        try:
            broker = topics.broker_down(self.admin, list(self._permissions()))
        except RecoverableError as error:
            liveness.broker_is_down(f"Kafka does not answer: {error}")
            raise
        if broker is not None:
            log.warning("broker %d is down, and holds partitions that this worker uses", broker)
            liveness.broker_is_down(f"broker {broker} is down")

    def _check_topics(self) -> None:
        """A client would read on in a recreated topic, from the old one's offsets."""
        with self._status.waiting("broker", "asking Kafka about the topics"):
            self._check_permissions()
            if self.have_topics_changed() or self.take_up_inbox():
                raise AssignmentLost("an input topic has changed")
        self._topics_checked = time.monotonic()

    def _check_fetching(self) -> None:
        """A consumer that is stuck looks just like one with nothing to read, so the broker is asked."""
        positions = self.reader.awaiting_fetch()
        for partition, position in positions.items():
            if self._unfetched.get(partition) == position:
                raise RecoverableError(
                    f"{partition[0]}[{partition[1]}] has records from offset {position}, "
                    f"but none has arrived in {FETCH_TIMEOUT_S:g} s"
                )
        ends = self.admin.ends(list(positions))
        self.reader.ends |= ends
        self._unfetched = {partition: at for partition, at in positions.items() if at < ends[partition]}
        self._fetching_checked = time.monotonic()
