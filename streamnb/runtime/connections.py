"""A worker's connections to Kafka, which are dropped together and made afresh after any error."""

import logging
import time
from collections.abc import Iterable
from contextlib import ExitStack
from operator import itemgetter

import numpy as np

from streamnb.config import Config
from streamnb.errors import ConfigError
from streamnb.pipeline.pipeline import Results
from streamnb.records import Batch, Offsets, Partition, Record
from streamnb.runtime.status import Status
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import HANGING, AssignmentLost, Client, Consumer, RecoverableError
from streamnb.transports.kafka.delivery import Committer, Outlets, Sending
from streamnb.transports.kafka.reader import BATCH_RECORDS, Reader
from streamnb.transports.kafka.settings import KafkaSettings

log = logging.getLogger("streamnb")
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
        self._client, self._name, self._status, self._resources = client, config.name, status, resources
        self.settings = settings = kafka_settings(config)
        self.admin = topics.connect(client, settings)
        resources.callback(self.admin.close)
        self.topics = topics.require(self.admin, settings.input_topics)
        self._outlets = Outlets(
            self.admin, settings, config.name, max(each.partitions for each in self.topics.values())
        )
        self._checked = time.monotonic()
        self.committed: Offsets = {}
        self.records: list[Record] = []

    @property
    def topic_ids(self) -> dict[str, str]:
        return {name: topic.id for name, topic in self.topics.items()}

    def group_offsets(self) -> Offsets:
        """Without joining the group."""
        return self.admin.group_offsets(self._name, topics.partitions_of(self.topics))

    def open_producer(self, identity: str) -> None:
        transactional_id = f"{self._name}-{identity}" if self.settings.transactional else None
        self.committer = Committer(self._client, transactional_id, self._outlets.room)
        self._resources.callback(self.committer.close)

    def subscribe(self) -> None:
        self.consumer = self._client.consumer(self._name)
        self._resources.callback(self.consumer.close)
        self.consumer.subscribe(self.settings.input_topics)

    def join(self) -> list[Partition]:
        while (partitions := self.consumer.join()) is None:
            self._status.tick()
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
        return self.reader

    def poll(self, most: int = BATCH_RECORDS) -> Batch:
        self.records = []
        if time.monotonic() - self._checked > _CHECK_TOPICS_SECONDS:
            # A client would read on in a recreated topic, from the old one's offsets.
            if self.admin.topics(self.settings.input_topics) != self.topics:
                raise AssignmentLost("an input topic has changed")
            self._checked = time.monotonic()
        self.records = self.reader.next_batch(_POLL_SECONDS, most)
        return Batch.of(self.records)

    def nothing(self) -> Batch:
        self.records = []
        return Batch.of([])

    def is_drained(self) -> bool:
        offsets = self.reader.offsets
        if self.records or offsets != self.committed or any(self.reader.lag().values()):
            return False
        return all(offsets[partition] >= end for partition, end in self.admin.ends(list(offsets)).items())

    @property
    def has_moved(self) -> bool:
        return self.reader.offsets != self.committed

    def commit(self, results: Results | None, more: Iterable[Sending] = ()) -> None:
        sendings = self._outlets.sendings(self.records, results.output) if results else []
        self.committer.commit([*sendings, *more], self.reader.offsets, self.consumer)
        self.committed = dict(self.reader.offsets)
        if results:
            timestamps = np.fromiter(map(itemgetter(3), self.records), np.float64, len(self.records))
            self._status.activity.add_latencies(timestamps)
