"""Feedback in another partition than its event, with each worker's turns chosen by the test. No broker is needed."""

import random
from itertools import permutations

import pytest

from streamnb.config import Config
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.model.describe import describe
from streamnb.worker.status import Status
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse
from tests.support.pipelines import Driven

FEATURES = {"size": "number"}
EVENT = {"id": "e", "size": 7}
GOOD, BAD = ({"id": "e", "label": label} for label in ("good", "bad"))
RETRACT, ERASE = ({"id": "e", order: True} for order in ("retract", "erase"))


class Cluster:
    """Worker n owns partition n, unless it is restarted with others."""

    def __init__(self, workers=2, events=(), has_feedback=True, **feedback):
        self.kafka = kafka = FakeKafka(random.Random(0), Fuse(), most_polled=50)
        kafka.create("in", workers, {})
        kafka.group.join = self._join
        kafka.group.leave = lambda member: None
        connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out", "cluster": True}
        tables = {"name": "test", "features": FEATURES, "model": {"method": "textbook"}, "events": dict(events)}
        self._config = Config.read(tables | {"feedback": feedback if has_feedback else None, "kafka": connection})
        self._clock = 0
        self.sessions = [None] * workers
        for number in range(workers):
            self.restart(number)

    def _join(self, member):
        self.kafka.group.members.append(member)
        member.generation = self.kafka.group.generation
        return [("in", partition) for partition in self._joining]

    def restart(self, number, partitions=None):
        """As after a kill."""
        self._joining = partitions or [number]
        self.sessions[number] = ClusterSession(self._config, self.kafka.client(), Status("test"))
        self.sessions[number].recover()

    def send(self, partition, record, timestamp=None):
        self._clock += 1
        self.kafka.append("in", partition, None, as_bytes(record), timestamp=timestamp or self._clock)

    def turn(self, *numbers):
        """Each takes a batch before any of them commits, so none hears the others."""
        sessions = [self.sessions[number] for number in numbers]
        batches = [session.poll() for session in sessions]
        for session, batch in zip(sessions, batches):
            results = session.pipeline.process(batch) if batch.values else None
            if results and results.records < len(batch.values):
                session.put_back(results.records)
            session.deliver(results)

    def rest(self):
        for _ in range(5):
            for number in range(len(self.sessions)):
                self.turn(number)
        return self

    @property
    def classes(self):
        first, *others = (describe(session.pipeline.model) for session in self.sessions)
        assert all(other == first for other in others)
        return {name: count for name, count in first["classes"].items() if count}

    @property
    def holders(self):
        return [number for number, session in enumerate(self.sessions) if "e" in session.pipeline.ledger.numbers]


@pytest.fixture(autouse=True)
def _timeless(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streamnb.deployment.cluster.exchange._SETTLE_SECONDS", 0)
    monkeypatch.setattr("streamnb.deployment.cluster.session.warm_up", lambda *_: None)


STORIES = {
    "corrected": ([EVENT, GOOD, BAD], {"bad": 1}),
    "retracted": ([EVENT, GOOD, RETRACT], {}),
    "erased": ([EVENT, GOOD, ERASE], {}),
    "erased with no label": ([EVENT, EVENT, ERASE], {}),
    "erased with its own label": ([EVENT | GOOD, EVENT | GOOD, ERASE], {}),
    "repeated": ([EVENT | GOOD] * 3, {"good": 1}),
    "held twice": ([EVENT, EVENT, GOOD], {"good": 1}),
    "corrected back": ([EVENT | GOOD, BAD, GOOD], {"good": 1}),
    "repeated with another label": ([EVENT | GOOD, EVENT | BAD, EVENT], {"bad": 1}),
    "labeled again": ([EVENT | GOOD, RETRACT, BAD], {"bad": 1}),
    "early": ([GOOD, BAD, EVENT], {"bad": 1}),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("story", STORIES)
@pytest.mark.slow
@pytest.mark.gate
def test_the_last_word_stands_whichever_worker_reads_first(story, restarts):
    records, classes = STORIES[story]
    in_turn = [[[number] for number in order] for order in permutations(range(3))]
    for turns in [*in_turn, [[0, 1, 2]], [[2, 1, 0]], [[0], [2, 1]], [[2], [0, 1]]]:
        cluster = Cluster(3)
        for partition, record in enumerate(records):
            cluster.send(partition, record)
        for numbers in turns:
            cluster.turn(*numbers)
            for number in range(3 * restarts):
                cluster.restart(number)
        assert cluster.rest().classes == classes, turns
        for number in range(3 * restarts):
            cluster.restart(number)
        if ERASE in records:
            assert cluster.holders == [], turns
        else:  # every ledger agrees with the model
            for partition in range(3):
                cluster.send(partition, {"id": "e", "label": str(partition)})
                assert cluster.rest().classes == {str(partition): 1}, turns
        assert cluster.kafka.values("test-dead-letters") == []


@pytest.mark.parametrize("seed", range(12))
def test_random_turns_and_kills_give_what_one_worker_does(seed):
    rng = random.Random(seed)
    events = [{"id": number, "size": rng.randrange(100)} for number in range(6)]
    records = list(events)
    for event in rng.choices(events, k=40):
        label = {"id": event["id"], "label": rng.choice("abc")}
        records.append(rng.choice([label, label, event | label, event, {"id": event["id"], "retract": True}]))
    cluster = Cluster(3)
    for record in records:
        cluster.send(rng.randrange(3), record)
        if rng.random() < 0.4:
            cluster.turn(*rng.sample(range(3), rng.randint(1, 3)))
        if rng.random() < 0.1:
            cluster.restart(rng.randrange(3))
    alone = Driven(FEATURES, "textbook", feedback={})
    alone.feed(records)
    assert cluster.rest().classes == {name: count for name, count in alone.summary["classes"].items() if count}
    learned = describe(cluster.sessions[0].pipeline.model)["features"]["size"]["classes"]
    for name in cluster.classes:
        assert learned[name]["mean"] == pytest.approx(alone.summary["features"]["size"]["classes"][name]["mean"])


@pytest.mark.parametrize("later", [GOOD, EVENT | GOOD], ids=["label", "repeat"])
def test_an_erasure_holds_when_its_worker_takes_over_the_event_before_it_is_answered(later):
    cluster = Cluster(3)
    cluster.send(0, EVENT)
    cluster.turn(0)
    cluster.send(1, ERASE)
    cluster.turn(1)
    cluster.restart(1, partitions=[0, 1])
    for _ in range(5):
        cluster.turn(1, 2)
    cluster.restart(0)
    cluster.restart(1)
    cluster.send(2, later)
    assert (cluster.rest().classes, cluster.holders) == ({}, [])


def test_a_label_gives_up_only_once_every_worker_has_looked_for_its_event():
    cluster = Cluster(wait=1)
    cluster.send(0, EVENT)
    for record in (GOOD, {"id": "nowhere", "label": "bad"}, {"id": "x", "size": 1}, {"id": "y", "size": 1}):
        cluster.send(1, record)
        for _ in range(4):
            cluster.turn(1)
    assert cluster.kafka.values("test-dead-letters") == []
    cluster.rest().send(1, {"id": "z", "size": 1})
    assert cluster.rest().classes == {"good": 1}
    assert cluster.kafka.values("test-dead-letters") == [as_bytes({"id": "nowhere", "label": "bad"})]


def test_a_producer_whose_clock_is_behind_can_still_correct_a_label():
    cluster = Cluster()
    cluster.send(0, EVENT | GOOD, timestamp=5000)
    cluster.rest().send(1, BAD, timestamp=1000)
    assert cluster.rest().classes == {"bad": 1}


def test_a_label_from_elsewhere_is_about_the_latest_edit():
    cluster = Cluster(on_repeat="replace")
    for partition, record in [(0, EVENT | GOOD), (0, EVENT | {"size": 9}), (1, BAD)]:
        cluster.send(partition, record)
        cluster.rest()
    assert cluster.classes == {"bad": 1}
    assert describe(cluster.sessions[0].pipeline.model)["features"]["size"]["classes"]["bad"]["mean"] == 9


def test_an_id_that_is_used_again_after_the_window_is_another_event():
    cluster = Cluster(window=4)
    cluster.send(0, EVENT | GOOD)
    for number in range(10):
        cluster.rest().send(number % 2, {"id": number, "size": 1, "label": "other"})
    cluster.rest().send(1, EVENT | {"size": 9} | BAD)
    assert cluster.rest().classes == {"good": 1, "other": 10, "bad": 1}


@pytest.mark.parametrize("quiet", [0, 3])
def test_a_new_owner_remembers_a_busy_partition_as_far_back_as_the_last_one_did(quiet):
    cluster = Cluster(workers=4, window=40, wait=1)
    cluster.send(0, EVENT)
    for number in range(30 + quiet):
        cluster.send(0 if number < 30 else 1, {"id": number, "size": 1})
    cluster.rest()
    del cluster.sessions[1:]
    cluster.restart(0, [0, 1, 2, 3])
    cluster.send(2, GOOD)
    assert cluster.rest().classes == {"good": 1}


@pytest.mark.parametrize("limit", ["_RECENT_BYTES", "_LARGEST_KEPT_BODY"])
def test_a_rival_that_has_left_memory_is_read_again(monkeypatch, limit):
    monkeypatch.setattr(f"streamnb.deployment.cluster.log.{limit}", 0)
    cluster = Cluster()
    cluster.send(0, EVENT | GOOD)
    cluster.send(1, EVENT | BAD)
    cluster.turn(0, 1)
    assert cluster.rest().classes == {"bad": 1}
