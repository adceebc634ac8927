"""Where a cluster's worker gets the records that it scores: its share of the input topics' partitions."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streamnb.errors import StateError
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, Partition, Record, offsets_to_json
from streamnb.runtime.cluster.lessons import lessons_head
from streamnb.runtime.cluster.log import ClusterLog
from streamnb.runtime.connections import KafkaConnections
from streamnb.runtime.status import Status
from streamnb.transports.kafka.chunked import ChunkedMessage, Head
from streamnb.transports.kafka.client import Consumer, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.topics import partitions_of


class Past(NamedTuple):
    """What a partition's new owner reads to rebuild its ledger."""

    ends: Offsets
    records: Iterable[list[Record]]  # those before `ends`, oldest first
    lessons: Iterable[ChunkedMessage]  # newest first


class Intake:
    def __init__(self, kafka: KafkaConnections, log: ClusterLog, status: Status) -> None:
        self.kafka = kafka
        self._log = log
        self._status = status

    def subscribe(self) -> None:
        self._check_routing()  # before joining, which would interrupt the other workers
        self.kafka.subscribe()

    def join(self) -> Offsets:
        """Wait for an assignment, and return where to read each of its partitions from."""
        kafka = self.kafka
        # Only a new consumer makes the group's leader look at the topics again, so this is left to a recovery.
        require_same_topics(kafka)
        partitions = kafka.join()
        require_same_topics(kafka)
        self._catch_up()
        self._check_routing()
        return starting_offsets(kafka, self._log, partitions)

    def look_on(self, consumer: Consumer) -> Offsets:
        """Instead of joining: get ready to read the `past` of all partitions, and return how far each has been read."""
        kafka = self.kafka
        kafka.consumer = consumer
        kafka.committed = kafka.group_offsets()
        return starting_offsets(kafka, self._log, partitions_of(kafka.topics))

    def read_from(self, starts: Offsets) -> None:
        kafka = self.kafka
        kafka.read_from(starts)
        progress = self._log.replica.progress
        if any(offset < progress.get(partition, 0) for partition, offset in starts.items()):
            # After a gap, the log's record of progress is of records that no longer exist.
            kafka.commit(None, [stamped(kafka, self._log, lessons_head())])
        elif kafka.has_moved:
            kafka.commit(None)

    def poll(self, most: int) -> Batch:
        return self.kafka.poll(most)

    def commit(self, results: Results | None, messages: list[Sending]) -> None:
        self.kafka.commit(results, messages)

    def is_drained(self) -> bool:
        return self.kafka.is_drained()

    def lag(self) -> Offsets:
        return self.kafka.reader.lag()

    def home(self, event_id: str, partition: int) -> int:
        """The number of the partition whose owner must remember an id that was met in `partition`."""
        return partition

    def original(self, record: Record) -> Record:
        """A record as it was in the input."""
        return record

    def past(self, ends: Offsets, reach: int) -> Past:
        return Past(ends, self._read_back(ends, reach), self._log.lessons_backwards())

    def _read_back(self, ends: Offsets, reach: int) -> Iterator[list[Record]]:
        earliest = self.kafka.admin.starts(list(ends))
        starts = {partition: max(earliest[partition], end - reach) for partition, end in ends.items()}
        yield from self.kafka.read_from(starts).read_to(ends, self._status.tick)

    def _catch_up(self) -> None:
        with self._status.waiting("lessons", "catching up on the lessons topic"):
            self._log.catch_up()

    def _check_routing(self) -> None:
        if self._log.repartitioning:
            raise StateError(
                "this cluster routes records by id, so every worker needs repartition = true under [kafka]. To do "
                "without it: stop the producers, run with the setting and --until-end, export the model, and restore "
                'it under a new name with start = "latest"'
            )


def require_same_topics(kafka: KafkaConnections) -> None:
    if kafka.have_topics_changed():
        raise RecoverableError("an input topic has changed")


def starting_offsets(kafka: KafkaConnections, log: ClusterLog, partitions: list[Partition]) -> Offsets:
    """The log also records how far the input was read, so lost or reset group offsets teach nothing twice."""
    topic_ids = dict(log.replica.meta.topics)
    progress = log.replica.progress
    if kafka.settings.on_gap == "continue":
        for topic in {topic for topic, _ in kafka.committed}:
            if topic_ids.get(topic, kafka.topics[topic].id) != kafka.topics[topic].id:
                # Deleting a topic drops its group offsets, so another worker has already gone on in the new one.
                del topic_ids[topic]
                progress = {partition: offset for partition, offset in progress.items() if partition[0] != topic}
    wanted = {each: max(kafka.committed.get(each, -1), progress.get(each, -1)) for each in partitions}
    return kafka.check_starts(wanted, topic_ids)


def stamped(kafka: KafkaConnections, log: ClusterLog, head: Head, body: bytes = b"") -> Sending:
    """A message for the log, which also says how far `kafka` has read, and under which config and model."""
    stamp = {
        "offsets": offsets_to_json(kafka.reader.offsets),
        "topics": kafka.topic_ids,
        "era": log.replica.epoch,
    }
    return log.message(head | stamp, body)
