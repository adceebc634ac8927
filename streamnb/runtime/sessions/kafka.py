"""One worker on Kafka.

Each batch is journaled, and then its output and offsets C are committed together. A checkpoint saves the state at
offsets S, and only state whose batches are known to be committed, so S <= C. Recovery loads the checkpoint and
replays from S to C in the journal's order, sending nothing.
"""

import logging
import time
from contextlib import ExitStack
from typing import Any

from streamnb.errors import StateError
from streamnb.pipeline.pipeline import Pipeline, Results
from streamnb.records import Batch, Offsets, Partition, offsets_from_json, offsets_to_json
from streamnb.runtime.connections import KafkaConnections
from streamnb.runtime.local_state import LocalState
from streamnb.runtime.status import Status
from streamnb.state.journal import Journal
from streamnb.transports.kafka.client import Client, RecoverableError
from streamnb.transports.kafka.topics import partitions_of

log = logging.getLogger("streamnb")


class KafkaSession:
    _kafka: KafkaConnections

    def __init__(self, local: LocalState, client: Client, status: Status, until_end: bool = False) -> None:
        self._local, self._client, self._status, self._until_end = local, client, status, until_end
        self._journal = Journal(local.store.directory)
        self._resources = ExitStack()
        self._name = local.config.name
        self._delivered: Offsets = {}

    @property
    def pipeline(self) -> Pipeline:
        return self._local.pipeline

    @property
    def wants_checkpoint(self) -> bool:
        return self._local.wants_checkpoint

    def recover(self) -> None:
        self.catch_up()
        self._local.adopt_config()
        self.checkpoint()
        if self._kafka.has_moved:
            self._kafka.commit(None)
        log.info("reading %s with %d labels learned", ", ".join(self._kafka.topics), self.pipeline.model.labels_seen)

    def catch_up(self, check_config: bool = True) -> None:
        """Bring the state to the group's committed offsets."""
        self._resources.close()
        self._local.load(check_config)
        kafka = self._kafka = KafkaConnections(self._client, self._local.config, self._status, self._resources)
        # Before the producer is made: with a copy of this state, that would fence a worker that is still running.
        self._wait_for_empty_group()
        kafka.open_producer(self._local.facts["id"])
        kafka.subscribe()
        partitions = kafka.join()
        if partitions != partitions_of(kafka.topics):
            raise RecoverableError("the group gave this worker only some of the partitions")
        stored = self._local.facts.get("kafka") or self._first_run(partitions)
        saved = offsets_from_json(stored["offsets"])
        starts = kafka.check_starts({partition: saved.get(partition, -1) for partition in partitions}, stored["topics"])
        self._replay(starts)
        self._delivered = dict(kafka.reader.offsets)

    def poll(self) -> Batch | None:
        batch = self._kafka.poll()
        return None if self._until_end and self._kafka.is_drained() else batch

    def deliver(self, results: Results | None) -> None:
        kafka = self._kafka
        if kafka.has_moved:
            self._journal.append(kafka.reader.offsets)
            kafka.commit(results)
            self._delivered = kafka.committed

    def checkpoint(self, final: bool = False) -> None:
        # Topics that have left the config keep their place, in case they come back.
        before = self._local.facts.get("kafka") or {"offsets": [], "topics": {}}
        self._local.facts["kafka"] = {
            "offsets": offsets_to_json(offsets_from_json(before["offsets"]) | self._delivered),
            "topics": before["topics"] | self._kafka.topic_ids,
            "stopped_cleanly": final,
        }
        self._local.save()
        self._journal.clear()

    def measure(self) -> None:
        self._status.activity.lag = self._kafka.reader.lag()

    def close(self) -> None:
        self._resources.close()
        self._journal.close()

    def _wait_for_empty_group(self) -> None:
        """A worker that was killed stays a member for one session timeout."""
        admin, timeout = self._kafka.admin, self._kafka.settings.seconds("session.timeout.ms")
        if not admin.members(self._name):
            return
        log.info("waiting up to %g s for the last worker to leave the group %r", timeout, self._name)
        deadline = time.monotonic() + timeout + 3
        while admin.members(self._name):
            if time.monotonic() > deadline:
                raise StateError(
                    f"another worker is in the consumer group {self._name!r}. Stop it, give this one another name, "
                    "or set cluster = true under [kafka] for both"
                )
            self._status.sleep(0.1)

    def _first_run(self, partitions: list[Partition]) -> dict[str, Any]:
        kafka = self._kafka
        if kafka.committed and not self._local.facts.get("restored"):
            raise StateError(
                f"the consumer group {self._name!r} has read part of its input, but {self._local.store.directory} "
                "holds no checkpoint of that. Bring the directory back; or run `streamnb restore` with a saved model, "
                "to go on from the group's offsets; or change `name`, to learn everything again"
            )
        offsets = kafka.admin.ends(partitions) if kafka.settings.start == "latest" else {}
        return {"offsets": offsets_to_json(offsets | kafka.committed), "topics": {}}

    def _replay(self, starts: Offsets) -> None:
        kafka = self._kafka
        reader, ends = kafka.read_from(starts), kafka.admin.ends(list(starts), settled=False)
        same_log = self._local.facts.get("kafka", {}).get("topics", {})
        committed = {
            partition: offset
            for partition, offset in kafka.committed.items()
            if offset <= ends[partition] and same_log.get(partition[0]) in (None, "", kafka.topics[partition[0]].id)
        }
        saved = offsets_from_json(self._local.facts.get("kafka", {}).get("offsets", []))
        if any(committed.get(partition, 0) < offset == saved.get(partition) for partition, offset in starts.items()):
            log.warning("the group's offsets are missing or behind the checkpoint; going on from the checkpoint")
        done = [
            batch for batch in self._journal.read() if all(end <= committed.get(p, end) for p, end in batch.items())
        ]
        replayed = 0
        for batch_ends in [*done, committed]:
            for records in reader.read_to(
                {p: end for p, end in batch_ends.items() if p in committed}, self._status.tick
            ):
                self.pipeline.process(Batch.of(records))
                replayed += len(records)
        if replayed:
            log.info("replayed %d records that were delivered after the last checkpoint", replayed)
