"""The topic through which a partition's past follows it to its next owner. It is a changelog, as in Kafka Streams.

The rules, and why:

1. **What a batch changed is written in the batch's transaction.** So the topic always holds the past as it was at the
   group's offsets, whoever dies when.
2. **A message is one slot, under that slot's key**, so compaction bounds the topic as the slots bound the memory.
3. **A new owner reads to the high watermark**, since an open transaction may hide its predecessor's last words.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from zlib import crc32

from streamnb.deployment.internal_topics import COMPACTED, ensure_topic
from streamnb.deployment.kafka_connections import KafkaConnections
from streamnb.deployment.portions import in_portions
from streamnb.pipeline.past.past import partition_name
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.slots import Change
from streamnb.records import Partition
from streamnb.state.ledger import SqliteLedger
from streamnb.state.past import SqlitePast
from streamnb.transports.kafka.chunked import Chunks, Reassembler
from streamnb.transports.kafka.client import Message
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.reader import Reader
from streamnb.transports.kafka.topics import partitions_of

_PARTITIONS = 8
_PORTION_BYTES = 2**22


class PastTopic:
    def __init__(self, kafka: KafkaConnections, pipeline: Pipeline, resources: ExitStack) -> None:
        self._kafka = kafka
        self._pipeline = pipeline
        self._name = kafka.past_topic
        self._store = resources.enter_context(closing(SqliteLedger.temporary())).past
        self._unsent: list[Change] = []
        ensure_topic(kafka.admin, self._name, _PARTITIONS, COMPACTED, kafka.settings.replication_factor)

    def take_up(self, kept: Iterable[Partition], new: Iterable[Partition], tick: Callable[[], None]) -> None:
        """Give the pipeline the past of just these partitions. Nobody else has read the `kept` ones since it did."""
        past = self._pipeline.past
        kept_names, new_names = list(map(partition_name, kept)), list(map(partition_name, new))
        self._store.keep_only_partitions(kept_names)
        self._store.save(self._read(new_names, tick))
        self._unsent = [each for each in self._unsent if each.partition in kept_names]
        self._unsent += self._store.keep_only(past.part_names)
        with self._pipeline.model.turns:
            past.hold(kept_names, new_names, self._store)

    def sendings(self) -> list[Sending]:
        """Return what has changed, for the transaction of the batch that changed it."""
        with self._pipeline.model.turns:
            changes, self._unsent = self._unsent + self._pipeline.past.save(), []
        return self._as_sendings(changes)

    def copy_to(self, partitions: list[Partition], store: SqlitePast) -> None:
        """Give each partition a single worker's whole past, since any group may be in any of them."""
        for partition in map(partition_name, partitions):
            changes = (each._replace(partition=partition) for each in store.everything())
            for portion in in_portions(changes, lambda each: len(each.data or b""), _PORTION_BYTES):
                self._kafka.committer.commit(self._as_sendings(portion))

    def _as_sendings(self, changes: list[Change]) -> list[Sending]:
        messages: dict[int, list[Message]] = {}
        for partition, part, slot, data in changes:
            key = f"{partition}/{crc32(part.encode()):08x}/{slot}"
            chunks = Chunks({"partition": partition, "part": part, "slot": slot}, data or b"", key)
            messages.setdefault(_place_of(partition), []).extend(chunks)
        return [Sending(self._name, own, place) for place, own in messages.items()]

    def _read(self, partitions: list[str], tick: Callable[[], None]) -> Iterator[Change]:
        kafka = self._kafka
        places = sorted({(self._name, _place_of(partition)) for partition in partitions})
        if not places:
            return
        starts, ends = kafka.admin.starts(places), kafka.admin.ends(places, settled=False)
        reassembler = Reassembler()
        with closing(kafka.client.consumer(None)) as consumer:
            for records in Reader(consumer, starts, ends).read_to(ends, tick):
                for head, body, *_ in reassembler.feed(records):
                    if head["partition"] in partitions:
                        yield Change(head["partition"], head["part"], head["slot"], body or None)


def hand_over_past(kafka: KafkaConnections, single: Pipeline, store: SqlitePast) -> list[Sending]:
    """Publish a single worker's past. Its episodes would close once in each partition, so they are closed now.

    Returns their records, for the transaction that founds the cluster.
    """
    for each in single.past.held.values():
        if each.episodes:
            each.episodes.close_everything()
    single.past.save()
    with ExitStack() as resources:
        PastTopic(kafka, single, resources).copy_to(partitions_of(kafka.topics), store)
    return kafka.outputs.episodes([(each.id, each.line()) for each in single.past.news()])


def _place_of(partition: str) -> int:
    return int(partition.rpartition(":")[2]) % _PARTITIONS
