"""One worker on Kafka. Its method is a checkpoint and a deterministic replay, with the input topics as the log.

The model is on local disk and the output is in Kafka, and no transaction spans the two. So there are two positions in
the input: the *saved* offsets, up to which the checkpoint has learned, and the group's *committed* offsets, up to
which the output has been delivered. The rules:

1. A batch's output and its offsets are committed together (see `delivery.py`), so the broker knows what was delivered.
2. A checkpoint only holds batches that are known to be committed, so saved <= committed. After a failed commit the
   model in memory may hold a batch that was not, so it is dropped.
3. Recovery loads the checkpoint and replays from saved to committed, sending nothing. So each label is learned once.
4. Live reading merges the partitions as their records happen to arrive, and the model depends on that order. So each
   batch's end is written to a journal, and the replay cuts its batches at the same places. A journaled batch
   that was never committed is passed over.
5. The journal is cleared *after* a checkpoint, and every recovery ends with one, so that such a batch cannot be
   mistaken for a committed one later.
6. Opening the producer ends any transaction that the last run left open. That comes *before* the committed offsets are
   read, and after the group is seen to be empty, since it would fence a worker that runs on a copy of this state.
7. The replay runs under the checkpoint's config. Edits apply from the committed offsets on.
8. A new schema is checkpointed before the batch that needs it, so the replay needs no registry; see `schemas.py`.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack

from streamnb.codecs.framed.unframer import in_batches
from streamnb.deployment.kafka_connections import KafkaConnections
from streamnb.deployment.schemas import RegistryUnavailable, Schemas, unframer_for
from streamnb.errors import StateError, counted
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Offsets, Partition, RegisteredSchema, offsets_from_json, offsets_to_json
from streamnb.state.journal import Journal
from streamnb.state.meta import KafkaPositions
from streamnb.transports.kafka.client import Client, RecoverableError
from streamnb.transports.kafka.topics import partitions_of
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_EXPIRY_MARGIN_SECONDS = 3


class KafkaSession:
    _kafka: KafkaConnections
    must_finish = False

    def __init__(self, local: LocalState, client: Client, status: Status, until_end: bool = False) -> None:
        self._local = local
        self._client = client
        self._status = status
        self._until_end = until_end
        self._journal = Journal(local.store.directory)
        self._resources = ExitStack()
        self._name = local.config.name
        self._delivered: Offsets = {}
        self._has_joined = False
        self._schemas = Schemas(local.config, status)

    @property
    def pipeline(self) -> Pipeline:
        return self._local.pipeline

    @property
    def wants_checkpoint(self) -> bool:
        return self._local.wants_checkpoint

    def recover(self) -> None:
        self._resources.close()
        self._schemas.wait_for_registry()
        self.catch_up()
        self._local.adopt_config()
        kept = self._kept_schemas()
        self._schemas.start(kept or {}, self._keep_schemas)
        self._save_positions(list((kept or {}).values()) if self._kafka.settings.schema_registry else None)
        self._kafka.outputs.encoder = self._schemas.encoder()
        if self._kafka.has_moved:
            self._kafka.commit(None)
        labels = counted(self.pipeline.model.labels_seen, "label")
        log.info("reading %s with %s learned", ", ".join(self._kafka.topics), labels)

    def catch_up(self, check_config: bool = True) -> None:
        """Bring the state to the group's committed offsets."""
        self._resources.close()
        self._local.load(check_config)
        kafka = self._kafka = KafkaConnections(self._client, self._local.config, self._status, self._resources)
        self._wait_for_empty_group()
        kafka.open_producer(self._local.meta.id)
        kafka.subscribe()
        self._has_joined = True
        partitions = kafka.join()
        if partitions != partitions_of(kafka.topics):
            raise RecoverableError("the group gave this worker only some of the partitions")
        stored = self._local.meta.kafka or self._first_run(partitions)
        saved = offsets_from_json(stored.offsets)
        starts = kafka.check_starts({partition: saved.get(partition, -1) for partition in partitions}, stored.topics)
        with self._status.waiting("replay", "replaying what was delivered after the last checkpoint"):
            self._replay(starts)
        self._delivered = dict(kafka.reader.offsets)

    def poll(self) -> Batch | None:
        kafka = self._kafka
        kafka.poll()
        if self._until_end and kafka.is_drained():
            return None
        try:
            batch = self._schemas.batch(kafka.records)
        except RegistryUnavailable:
            self.checkpoint(final=True)  # the pause may outlast the records since the last one
            raise
        kafka.put_back(len(batch.values))
        return batch

    def put_back(self, kept: int) -> None:
        self._kafka.put_back(kept)

    def deliver(self, results: Results | None) -> None:
        kafka = self._kafka
        if kafka.has_moved:
            self._journal.append(kafka.reader.offsets)
            kafka.commit(results)
            self._delivered = kafka.committed

    def checkpoint(self, final: bool = False) -> None:
        self._save_positions((self._local.meta.kafka or KafkaPositions()).schemas, final, waits=False)
        if not final and self._local.take_retrained():
            self._schemas.use_config(self._local.config)

    def _save_positions(self, schemas: list[RegisteredSchema] | None, final: bool = False, waits: bool = True) -> None:
        # Topics that have left the config keep their place, in case they come back.
        before = self._local.meta.kafka or KafkaPositions()
        self._local.meta.kafka = KafkaPositions(
            offsets=offsets_to_json(offsets_from_json(before.offsets) | self._delivered),
            topics=before.topics | self._kafka.topic_ids,
            stopped_cleanly=final,
            schemas=schemas,
        )
        self._local.save(final, waits)
        self._journal.clear()

    def measure(self) -> None:
        self._status.activity.lag = self._kafka.reader.lag()

    def close(self) -> None:
        self._resources.close()
        self._journal.close()

    def _kept_schemas(self) -> dict[int, RegisteredSchema] | None:
        schemas = (self._local.meta.kafka or KafkaPositions()).schemas
        return None if schemas is None else {schema.id: schema for schema in schemas}

    def _keep_schemas(self, new: list[RegisteredSchema]) -> None:
        """Between two batches, when all that has been processed has been delivered."""
        schemas = (self._kept_schemas() or {}) | {schema.id: schema for schema in new}
        self._save_positions(list(schemas.values()))

    def _wait_for_empty_group(self) -> None:
        """A worker that was killed stays a member for one session timeout."""
        admin = self._kafka.admin
        if not admin.members(self._name):
            return
        timeout = self._kafka.settings.seconds("session.timeout.ms")
        log.info("waiting up to %g s for the last worker to leave the group %r", timeout, self._name)
        deadline = time.monotonic() + timeout + _EXPIRY_MARGIN_SECONDS
        with self._status.waiting("group", f"waiting for the last worker to leave the group {self._name!r}"):
            while admin.members(self._name):
                if time.monotonic() > deadline:
                    raise self._group_is_taken()
                self._status.sleep(0.1)

    def _group_is_taken(self) -> Exception:
        text = f"another worker is in the consumer group {self._name!r}"
        if self._has_joined:  # it may be this one's last self: a new coordinator starts each session's clock afresh
            return RecoverableError(text)
        return StateError(f"{text}. Stop it, give this one another name, or set cluster = true under [kafka] for both")

    def _first_run(self, partitions: list[Partition]) -> KafkaPositions:
        kafka = self._kafka
        if kafka.committed and not self._local.meta.restored:
            raise StateError(
                f"the consumer group {self._name!r} has read part of its input, but {self._local.store.directory} "
                "holds no checkpoint of that. Bring the directory back; or run `streamnb restore` with a saved model, "
                "to go on from the group's offsets; or change `name`, to learn everything again"
            )
        offsets = kafka.admin.ends(partitions) if kafka.settings.start == "latest" else {}
        return KafkaPositions(offsets=offsets_to_json(offsets | kafka.committed))

    def _replay(self, starts: Offsets) -> None:
        kafka = self._kafka
        reader = kafka.read_from(starts)
        ends = kafka.admin.ends(list(starts), settled=False)
        stored = self._local.meta.kafka or KafkaPositions()
        # The group's offsets outlive a topic that is recreated or truncated, and then mean nothing.
        committed = {
            partition: offset
            for partition, offset in kafka.committed.items()
            if offset <= ends[partition]
            and stored.topics.get(partition[0]) in (None, "", kafka.topics[partition[0]].id)
        }
        saved = offsets_from_json(stored.offsets)
        if any(committed.get(partition, 0) < offset == saved.get(partition) for partition, offset in starts.items()):
            log.warning("the group's offsets are missing or behind the checkpoint; going on from the checkpoint")
        replayed = 0
        unframer = unframer_for(self._kept_schemas(), self.pipeline.settings)
        for batch_ends in self._committed_batches(committed):
            for batch in in_batches(reader.read_to(batch_ends, self._status.tick), unframer.batch):
                replayed += sum(results.records for results in self.pipeline.process_all(batch))
        if replayed:
            log.info("replayed %s delivered after the last checkpoint", counted(replayed, "record"))

    def _committed_batches(self, committed: Offsets) -> Iterator[Offsets]:
        """The ends of each. The last covers whatever the journal lacks, as after a power failure."""
        for journaled in self._journal.read():
            ends = {partition: end for partition, end in journaled.items() if partition in committed}
            if all(end <= committed[partition] for partition, end in ends.items()):
                yield ends
        yield committed
