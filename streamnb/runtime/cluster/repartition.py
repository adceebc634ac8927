"""Routing records by id, so that a label meets its event whatever partitions their producers chose.

As in Kafka Streams, the input is first copied to a repartition topic, and the workers share that topic's partitions
instead of the input's. The rules:

1. *A record's partition depends only on its id*, as the ledger reads it, and on a number of partitions that the
   cluster's log fixes for good.
2. *One worker, the forwarder, copies all the input*, in the order in which a single worker would read it. Several
   would race through a backlog, and let a correction overtake its label, or a label outrun its event by more than
   it can wait. The forwarder is the owner of the repartition topic's first partition.
3. *A batch's copies and its input offsets are one transaction*, made as a member of the workers' group. So each
   record is copied once, and the broker refuses a forwarder that has been replaced.
4. *A worker writes in the log that the cluster repartitions before it joins the group.* Its joining makes every
   other worker join again and read the log, and one without the setting then exits. So no record is both scored
   straight from the input and forwarded.
5. *The log keeps the offsets at which forwarding began.* Events before them are only in the input topics, and a
   ledger is rebuilt from there for as long as they are within its reach.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import cast
from zlib import crc32

from streamnb.codecs.framed.unframer import in_batches
from streamnb.config import Config
from streamnb.errors import StateError
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, Record, offsets_to_json
from streamnb.runtime.cluster import envelope
from streamnb.runtime.cluster.intake import Intake, Past, require_same_topics, stamped, starting_offsets
from streamnb.runtime.cluster.lessons import lessons_head
from streamnb.runtime.cluster.log import ClusterLog, Repartitioning
from streamnb.runtime.cluster.record_ids import record_ids
from streamnb.runtime.connections import KafkaConnections
from streamnb.runtime.internal_topics import RETAINED, ensure_topic
from streamnb.runtime.schemas import Schemas
from streamnb.runtime.status import Status
from streamnb.transports.kafka.client import Client, Consumer
from streamnb.transports.kafka.client import Message as OutgoingRecord
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import Reader
from streamnb.transports.kafka.topics import partitions_of

_OFFSETS_PER_RECORD = 2  # in a trickle, each record is followed by its transaction's marker


class RepartitionedIntake(Intake):
    def __init__(
        self,
        inputs: KafkaConnections,
        log: ClusterLog,
        status: Status,
        client: Client,
        config: Config,
        resources: ExitStack,
        schemas: Schemas,
    ) -> None:
        self._schemas = schemas
        self._inputs = inputs
        self._client = client
        self._topic = f"{config.name}-repartition"
        self._partitions = _declare(inputs, log, self._topic)
        settings = inputs.settings.model_copy(update={"input_topics": [self._topic]})
        kafka = KafkaConnections(
            client, config.model_copy(update={"kafka": settings}), status, resources, reads_inbox=False
        )
        kafka.committer = inputs.committer
        super().__init__(kafka, log, status)
        self._forwarder_resources = resources.enter_context(ExitStack())
        self._is_forwarder = False
        self._repartitioning = Repartitioning(self._partitions)

    def subscribe(self) -> None:
        self.kafka.subscribe()
        self._inputs.consumer = self.kafka.consumer  # whose membership fences the input's offsets too
        self.kafka.consumer = cast(Consumer, envelope.UnpackingConsumer(self.kafka.consumer, self._await_the_rest))

    def join(self) -> Offsets:
        self._is_forwarder = False
        self._forwarder_resources.close()
        require_same_topics(self._inputs)
        starts = super().join()
        is_forwarder = (self._topic, 0) in starts
        if is_forwarder or not self._forwarding_has_begun():
            input_starts = self._find_input_starts()
            if is_forwarder:
                self._start_forwarding(input_starts)
        return starts

    def look_on(self, consumer: Consumer) -> Offsets:
        self._forwarding_has_begun()
        return super().look_on(cast(Consumer, envelope.UnpackingConsumer(consumer, lambda: None)))

    def poll(self, most: int) -> Batch:
        if self._is_forwarder:
            with self._status.waiting("input", "forwarding the input to the repartition topic"):
                self._forward()
        return super().poll(most)

    def commit(self, results: Results | None, messages: list[Sending]) -> None:
        """Predictions and dead letters are made from the input's own records."""
        self.kafka.records = list(map(self.original, self.kafka.records))
        if results:
            dead = results.output.dead
            dead[:] = [letter._replace(record=self.original(letter.record)) for letter in dead]
        super().commit(results, messages)

    def is_drained(self) -> bool:
        return super().is_drained() and self._is_all_forwarded() and super().is_drained()

    def lag(self) -> Offsets:
        if self._is_forwarder:
            return super().lag() | self._inputs.reader.lag()
        return super().lag()

    def home(self, event_id: str, partition: int) -> int:
        if not event_id:  # it will be a dead letter, wherever it goes
            return partition % self._partitions
        return crc32(event_id.encode(errors="surrogatepass")) % self._partitions

    def past(self, ends: Offsets, reach: int) -> Past:
        forwarded = self._read_back(ends, _OFFSETS_PER_RECORD * reach)
        unforwarded = self._read_unforwarded(ends, reach - min(ends.values()) // _OFFSETS_PER_RECORD)
        # The forwarder's progress says nothing of what had been scored.
        lessons = (message for message in self._log.lessons_backwards() if "forwarded" not in message.head)
        return Past(ends | (self._repartitioning.began_at or {}), chain(unforwarded, forwarded), lessons)

    def _check_routing(self) -> None:
        """The constructor has made the log agree with this worker."""

    def _await_the_rest(self) -> None:
        """A forwarded batch arrives a partition at a time. Knowing where each ends, the reader merges them in order."""
        reader = self.kafka.reader
        if len(reader.offsets) > 1:
            reader.ends |= self.kafka.admin.ends(list(reader.offsets), settled=False)

    def _forwarding_has_begun(self) -> bool:
        assert self._log.repartitioning
        self._repartitioning = self._log.repartitioning
        return self._repartitioning.began_at is not None

    def _find_input_starts(self) -> Offsets:
        inputs = self._inputs
        partitions = partitions_of(inputs.topics)
        with self._status.waiting("group", "reading the input's offsets"):
            inputs.committed = inputs.consumer.committed(partitions)
        self._catch_up()  # if the log still shows no forwarding, those offsets are from before any
        starts = starting_offsets(inputs, self._log, partitions)
        if not self._forwarding_has_begun():
            self._repartitioning = Repartitioning(self._partitions, starts, inputs.topic_ids)
        return starts

    def _start_forwarding(self, starts: Offsets) -> None:
        inputs = self._inputs
        consumer = self._forwarder_resources.enter_context(closing(self._client.consumer(None)))
        inputs.reader = Reader(consumer, starts, inputs.admin.ends(list(starts)))
        if self._log.repartitioning == self._repartitioning:
            self._commit_forwarded([])
        else:
            # Offsets from before the topic's first tell a rebuild that it need read the log no further back.
            unread = dict.fromkeys(partitions_of(self.kafka.topics), -1)
            beginning = {
                "repartition": self._repartitioning.as_json(),
                "offsets": offsets_to_json(starts | unread),
                "topics": inputs.topic_ids | self.kafka.topic_ids,
            }
            inputs.commit(None, [self._log.message(lessons_head() | beginning)])
        self._is_forwarder = True

    def _forward(self) -> None:
        inputs = self._inputs
        inputs.poll()
        if not inputs.has_moved:
            return
        batch = self._schemas.batch(inputs.records)
        inputs.put_back(len(batch.values))
        copies: defaultdict[int, list[OutgoingRecord]] = defaultdict(list)
        for record, event_id in zip(inputs.records, self._ids(batch)):
            copies[self.home(event_id, record.partition)] += envelope.pack(record)
        self._commit_forwarded([Sending(self._topic, records, number) for number, records in copies.items()])

    def _commit_forwarded(self, copies: list[Sending]) -> None:
        progress = stamped(self._inputs, self._log, lessons_head() | {"forwarded": True})
        self._inputs.commit(None, [*copies, progress])

    def _is_all_forwarded(self) -> bool:
        inputs = self._inputs
        if self._is_forwarder:
            return inputs.is_drained()
        progress = self._log.replica.progress
        ends = inputs.admin.ends(partitions_of(inputs.topics))
        return all(progress.get(partition, 0) >= end for partition, end in ends.items())

    def _read_unforwarded(self, owned: Offsets, reach: int) -> Iterator[list[Record]]:
        """The last input records from before forwarding began, of the ids that now belong to `owned`."""
        inputs = self._inputs
        same_topics = {topic for topic, _ in inputs.topic_ids.items() & (self._repartitioning.input_ids or {}).items()}
        ends = {each: end for each, end in (self._repartitioning.began_at or {}).items() if each[0] in same_topics}
        if reach <= 0 or not any(ends.values()):
            return
        earliest = inputs.admin.starts(list(ends))
        starts = {partition: max(earliest[partition], end - reach) for partition, end in ends.items()}
        with closing(self._client.consumer(None)) as consumer:
            for records in Reader(consumer, starts, ends).read_to(ends, self._status.tick):
                batches = in_batches([records], self._schemas.batch)
                homes = [self.home(event_id, 0) for batch in batches for event_id in self._ids(batch)]
                if kept := [record for record, home in zip(records, homes) if (self._topic, home) in owned]:
                    yield kept

    def _ids(self, batch: Batch) -> list[str]:
        model = self._log.replica.model
        assert model
        return record_ids(batch, model)

    def original(self, record: Record) -> Record:
        """A label may have been waiting since before forwarding began."""
        return envelope.original(record) if record.topic == self._topic else record


def _declare(inputs: KafkaConnections, log: ClusterLog, topic: str) -> int:
    """See that the topic exists and that the log says it is in use. Returns how many of its partitions are."""
    wanted = max(each.partitions for each in inputs.topics.values())
    if log.repartitioning:
        wanted = log.repartitioning.partitions
    found = ensure_topic(inputs.admin, topic, wanted, RETAINED, inputs.settings.replication_factor, any_count=True)
    if log.repartitioning is None:
        declaration = {"repartition": Repartitioning(found.partitions).as_json()}
        inputs.committer.commit([log.message(lessons_head() | declaration)])
        log.catch_up()
    assert log.repartitioning
    if found.partitions < log.repartitioning.partitions:
        raise StateError(f"the topic {topic!r} must have {wanted} partitions, as it had before. Add the missing ones")
    return log.repartitioning.partitions
