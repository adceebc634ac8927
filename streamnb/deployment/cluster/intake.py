"""Where a cluster's worker gets the records that it scores: its share of the input topics' partitions."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import cast

from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import Lessons
from streamnb.deployment.kafka_connections import KafkaConnections
from streamnb.pipeline.results import Results
from streamnb.records import Offsets, Partition, Record, offsets_to_json
from streamnb.transports.kafka.client import Consumer, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import Reader
from streamnb.transports.kafka.topics import partitions_of
from streamnb.upgrades import envelope
from streamnb.worker.status import Status


class Intake:
    def __init__(self, kafka: KafkaConnections, log: ClusterLog, status: Status) -> None:
        self.kafka = kafka
        self._log = log
        self._status = status
        self._copies = ""  # the repartition topic, if format 2 left one
        if log.replica.meta.was_repartitioned and (found := kafka.admin.topics([f"{status.name}-repartition"])):
            (self._copies,) = found
            kafka.topics |= found

    def subscribe(self) -> None:
        self.kafka.subscribe()
        self.kafka.consumer = self._unpacking(self.kafka.consumer)

    def join(self) -> Offsets:
        """Wait for an assignment, and return where to read each of its partitions from."""
        kafka = self.kafka
        # Only a new consumer makes the group's leader look at the topics again, so this is left to a recovery.
        require_same_topics(kafka)
        partitions = kafka.join()
        require_same_topics(kafka)
        with self._status.waiting("lessons", "catching up on the lessons topic"):
            self._log.catch_up()
        return starting_offsets(kafka, self._log, partitions)

    def look_on(self, consumer: Consumer) -> Offsets:
        """Instead of joining: get ready to read back in all partitions, and return how far each has been read."""
        kafka = self.kafka
        kafka.consumer = self._unpacking(consumer)
        kafka.committed = kafka.group_offsets()
        return starting_offsets(kafka, self._log, partitions_of(kafka.topics))

    def read_from(self, starts: Offsets) -> None:
        kafka = self.kafka
        kafka.read_from(starts)
        progress = self._log.replica.progress
        if any(offset < progress.get(partition, 0) for partition, offset in starts.items()):
            # After a gap, the log's record of progress is of records that no longer exist.
            kafka.commit(None, [stamped(kafka, self._log, Lessons())])
        elif kafka.has_moved:
            kafka.commit(None)

    def shares_of(self, window: int, ends: Offsets) -> Offsets:
        """Return how many offsets of each of a worker's partitions its window may span.

        A busy partition has more of the window than a quiet one, and its length says how busy it is. None gets less
        than an equal share, since a short one may only be new.
        """
        earliest = self.kafka.admin.starts(list(ends))
        lengths = {partition: max(end - earliest[partition], 0) for partition, end in ends.items()}
        totals: Counter[str] = Counter()
        for (topic, _), length in lengths.items():
            totals[topic] += length
        equal = window // len({number for _, number in ends})
        return {each: max(equal, window * length // max(totals[each[0]], 1)) for each, length in lengths.items()}

    def read_back(self, ends: Offsets, reach: Offsets) -> Iterator[list[Record]]:
        """Yield the records in each partition's last `reach` offsets before `ends`, oldest first."""
        yield from self.kafka.read_from(self._starts(ends, reach)).read_to(ends, self._status.tick)

    def read_back_everywhere(self, reach: int) -> Iterator[list[Record]]:
        """Likewise in all input partitions, whoever owns them, before where the group has got to."""
        kafka = self.kafka
        ends = {partition: end for partition, end in kafka.group_offsets().items() if partition[0] != self._copies}
        with closing(kafka.client.consumer(None)) as consumer:
            starts = self._starts(ends, dict.fromkeys(ends, reach))
            yield from Reader(consumer, starts, ends).read_to(ends, self._status.tick)

    def commit(self, results: Results | None, messages: list[Sending]) -> None:
        """Predictions and dead letters are made from the input's own records."""
        if self._copies:
            self.kafka.records = list(map(self.original, self.kafka.records))
            dead = results.output.dead if results else []
            dead[:] = [letter._replace(record=self.original(letter.record)) for letter in dead]
        self.kafka.commit(results, messages)

    def original(self, record: Record) -> Record:
        """Return a record as it was in the input."""
        return envelope.original(record) if record.topic == self._copies else record

    def _starts(self, ends: Offsets, reach: Offsets) -> Offsets:
        earliest = self.kafka.admin.starts(list(ends))
        return {partition: max(earliest[partition], end - reach[partition]) for partition, end in ends.items()}

    def _unpacking(self, consumer: Consumer) -> Consumer:
        return cast(Consumer, envelope.UnpackingConsumer(consumer, self._copies)) if self._copies else consumer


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


def stamped(kafka: KafkaConnections, log: ClusterLog, message: Lessons, body: bytes = b"") -> Sending:
    """Add to a message how far `kafka` has read, how much of the log it has heard, and under which config and model."""
    message.offsets = offsets_to_json(kafka.reader.offsets)
    message.topics = kafka.topic_ids
    message.epoch = log.replica.epoch
    message.heard = log.heard
    return log.message(message, body)
