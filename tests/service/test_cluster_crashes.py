"""A cluster's real loop, killed, interrupted or frozen between every two steps, with no broker.

Two workers take turns on a simulated stream. Whatever happens to them, each prediction and dead letter must appear
once, and the exported model must be that of the final labels.
"""

import random
from collections import Counter
from contextlib import suppress
from itertools import cycle
from unittest import mock
from zlib import crc32

import orjson
import pytest

from streamnb import Classifier
from streamnb.admin.models import read_model
from streamnb.config import Config
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Frozen, Fuse, Killed
from tests.support.pipelines import cut_batches_short
from tests.support.traffic import TEXTBOOK, Traffic

pytestmark = [pytest.mark.slow, pytest.mark.gate]

FAILURES = [Killed, RecoverableError, Frozen]
PARTITIONS = 3
CHUNK_BYTES = 2000  # so that checkpoints, and the lessons of padded events, have several chunks


@pytest.fixture(autouse=True)
def _small_and_timeless(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streamnb.transports.kafka.chunked.CHUNK_BYTES", CHUNK_BYTES)
    monkeypatch.setattr("streamnb.transports.kafka.backwards.PASS_BYTES", 2 * CHUNK_BYTES)
    monkeypatch.setattr("streamnb.transports.kafka.reader._SILENCE_SECONDS", float("inf"))
    monkeypatch.setattr("streamnb.deployment.cluster.exchange._SETTLE_SECONDS", 0)
    monkeypatch.setattr(Status, "sleep", lambda self, seconds: None)


def config_for():
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out"}
    return Config.read(TEXTBOOK | {"name": "test", "kafka": connection | {"cluster": True}})


def stream(traffic, rng, events):
    """Each event has one of these stories, and the stories are interleaved."""
    stories = [[b"{broken"]]
    traffic.bad = 1
    for number in range(events):
        event = traffic.event() | {"padding": "x" * rng.choice([0, 0, 2 * CHUNK_BYTES])}
        good, bad = ({"id": event["id"], "label": label} for label in ("good", "bad"))
        story, final = [
            ([event | good, good], "good"),
            ([event, bad], "bad"),
            ([good, event], "good"),
            ([event, good, bad], "bad"),
            ([event, bad, bad], "bad"),
            ([event, good, {"id": event["id"], "retract": True}], None),
            ([event | good, event | good], "good"),
            ([event, event | good, event | bad], "bad"),
            ([event, good, bad, good], "good"),
            ([event, bad, {"id": event["id"], "erase": True}], None),
        ][number % 10]
        stories.append(story)
        if event in story:
            traffic.unlabeled[event["id"]] = 1
        if final:
            traffic.final[event["id"]] = event, final
    while stories := [story for story in stories if story]:
        yield rng.choice(stories).pop(0)


class Scenario:
    """`routing` is "keyed", or "scattered" for a partition at random."""

    def __init__(self, routing, seed, fuse, events=10):
        self._rng = random.Random(seed)
        self.kafka = FakeKafka(self._rng, fuse, most_polled=8)
        self.kafka.create("in", PARTITIONS, {})
        self.traffic = Traffic(seed)
        for timestamp, record in enumerate(list(stream(self.traffic, self._rng, events)), 1):
            partition = self._rng.randrange(PARTITIONS)
            if routing == "keyed" and isinstance(record, dict):
                partition = crc32(record["id"].encode() * 2) % PARTITIONS
            self.kafka.append("in", partition, None, as_bytes(record), timestamp=timestamp)

    def run(self):
        with mock.patch.object(ClusterSession, "wants_checkpoint", property(lambda _: self._rng.random() < 0.2)):
            self.kafka.turns.run([lambda: self._work(0), lambda: self._work(self._rng.randrange(300))])
        return self

    def check(self):
        predicted = Counter(orjson.loads(value)["id"] for value in self.kafka.values("out"))
        assert predicted == self.traffic.unlabeled
        assert self.kafka.values("test-dead-letters") == [b"{broken"]
        self.check_model()

    def check_model(self):
        with mock.patch("streamnb.deployment.cluster.whole.make_client", lambda *_: self.kafka.client()):
            model_file = read_model(config_for()).data
        with open("model.npz", "wb") as file:
            file.write(model_file)
        self.traffic.check_model(Classifier.load("model.npz"))

    def _work(self, delay):
        for _ in range(delay):
            self.kafka.pass_time()
        while True:
            status = Status("test")
            session = ClusterSession(config_for(), self.kafka.client(), status, until_end=True)
            with suppress(Killed):
                return Worker(session, status, checkpoint_seconds=3600).run()


def test_a_failure_at_each_step_in_turn():
    """Each kind of step recurs many times, so the kinds of failure take turns at it."""
    undisturbed = Fuse()
    scenario = Scenario("scattered", 1, undisturbed).run()
    scenario.check()
    assert scenario.kafka.records("test-checkpoints")
    failures = {name: cycle(FAILURES) for name in undisturbed.steps}
    for step, name in enumerate(undisturbed.steps, 1):
        failure = next(failures[name])
        print(f"{failure.__name__} at step {step}, {name}")
        Scenario("scattered", 1, Fuse([step], failure)).run().check()


@pytest.mark.parametrize("routing", ["keyed", "scattered"])
def test_many_failures_also_during_recovery(routing):
    for seed, failure in enumerate(3 * FAILURES):
        steps = random.Random(seed).sample(range(1, 150), 6)
        Scenario(routing, seed, Fuse(steps, failure), events=20).run().check()


@pytest.mark.parametrize("routing", ["keyed", "scattered"])
def test_batches_that_are_cut_short(routing, monkeypatch):
    put_back = cut_batches_short(monkeypatch, ClusterSession)
    for seed, failure in enumerate(FAILURES):
        steps = random.Random(seed).sample(range(1, 150), 3)
        Scenario(routing, seed, Fuse(steps, failure), events=20).run().check()
    assert put_back.call_count > 5


@pytest.mark.parametrize("routing", ["keyed", "scattered"])
def test_lost_group_offsets_teach_nothing_twice(routing):
    """Only the batches since the last label may be scored again."""
    scenario = Scenario(routing, 0, Fuse(), events=20).run()
    scenario.kafka.offsets.clear()
    scenario.run().check_model()
    assert len(scenario.kafka.values("out")) < 1.5 * len(scenario.traffic.unlabeled)
