"""The real loop, killed or interrupted between every two steps of commit and checkpoint, with no broker."""

import heapq
import random
import tempfile
from contextlib import closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from unittest import mock

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb.config import Config
from streamnb.deployment.file import DEAD_LETTERS, FileSession
from streamnb.deployment.inputs import open_source
from streamnb.deployment.kafka import KafkaSession
from streamnb.state.history import History
from streamnb.state.inbox import LocalInbox
from streamnb.state.journal import Journal
from streamnb.state.store import Store, read_checkpoint
from streamnb.transports.files.chunk import FileOptions
from streamnb.transports.files.sink import Sink
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.support.commands import as_bytes, write_events
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse, Killed
from tests.support.pipelines import Driven, cut_batches_short
from tests.support.traffic import FEATURES, Traffic

pytestmark = [pytest.mark.slow, pytest.mark.gate]

# The weighted method, a budget and a small window all make the result depend on the exact order of records.
TABLES = {"features": FEATURES, "feedback": {"window": 40, "wait": 15}, "alert": {"class": "bad", "budget": 0.2}}
TABLES |= {"model": {"min_labels": 2}}
DURABLE_STEPS = [
    (Journal, "append"),
    (Journal, "clear"),
    (Store, "save"),
    (History, "keep"),
    (Sink, "write"),
    (Sink, "sync"),
]


@contextmanager
def wired(fuse, rng):
    """Every durable step can fail, nothing sleeps, and checkpoints fall at random."""
    patches = [mock.patch.object(kind, name, fuse.around(name, getattr(kind, name))) for kind, name in DURABLE_STEPS]
    patches += [mock.patch.object(Status, "sleep"), mock.patch("streamnb.transports.files.lines.CHUNK_ROWS", 20)]
    patches += [mock.patch.object(LocalState, "wants_checkpoint", property(lambda _: rng.random() < 0.15))]
    for patch in patches:
        patch.start()
    try:
        with tempfile.TemporaryDirectory() as directory:
            yield Path(directory)
    finally:
        mock.patch.stopall()


def run_to_the_end(config, make_session):
    while True:
        status = Status("test")
        local = LocalState(config, status)
        with closing(local.store), suppress(Killed):
            return Worker(make_session(local, status), status, checkpoint_seconds=3600).run()


def on_kafka(seed, fuse, count=70, delivery="exactly_once"):
    rng = random.Random(seed)
    kafka = FakeKafka(rng, fuse)
    kafka.create("in", 3, {})
    for number, record in enumerate([*Traffic(seed).records(count), b"[1]"]):
        kafka.append("in", rng.randrange(3), None, as_bytes(record), timestamp=number + rng.randint(-20, 20))
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out", "delivery": delivery}
    with wired(fuse, rng) as directory:
        config = Config.read(TABLES | {"name": "test", "kafka": connection, "state": {"path": str(directory)}})
        run_to_the_end(config, lambda local, status: KafkaSession(local, kafka.client(), status, until_end=True))
        model = read_checkpoint(directory).model
    # A run that never failed, over the records in the order in which they were committed.
    clean = Driven(**TABLES)
    for before, after in pairwise([{}, *kafka.commits]):
        parts = [kafka.logs[partition][before.get(partition, 0) : end] for partition, end in sorted(after.items())]
        clean.feed([record.value for record in heapq.merge(*parts, key=lambda record: record.timestamp)])
    assert sum(kafka.offsets.values()) == count + 1
    assert model == clean.saved
    return kafka, clean


def check_exactly_once(seed, fuse):
    kafka, clean = on_kafka(seed, fuse)
    assert sorted(kafka.values("out")) == sorted(clean.output.splitlines())
    assert sorted(kafka.values("test-dead-letters")) == sorted(letter.record.value for letter in clean.dead)


@pytest.mark.parametrize("failure", [Killed, RecoverableError])
def test_a_failure_at_each_step_in_turn(failure):
    check_exactly_once(1, undisturbed := Fuse())
    assert {"after append", "before clear", "before keep", "after the broker's send_offsets"} <= set(undisturbed.steps)
    for step, name in enumerate(undisturbed.steps, 1):
        if failure is Killed or "broker" in name:
            check_exactly_once(1, Fuse([step], failure))


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sets(st.integers(1, 300), max_size=7), st.sampled_from([Killed, RecoverableError]))
def test_many_failures_also_during_recovery(seed, steps, failure):
    check_exactly_once(seed, Fuse(steps, failure))


@given(st.integers(0, 2**32), st.sets(st.integers(1, 200), max_size=7))
def test_without_transactions_predictions_may_repeat_but_labels_do_not(seed, steps):
    kafka, clean = on_kafka(seed, Fuse(steps), delivery="at_least_once")
    assert set(kafka.values("out")) >= set(clean.output.splitlines())


@pytest.mark.parametrize("failure", [Killed, RecoverableError])
def test_batches_that_are_cut_short(failure, monkeypatch):
    put_back = cut_batches_short(monkeypatch, KafkaSession)
    for seed in range(4):
        check_exactly_once(seed, Fuse(random.Random(seed).sample(range(1, 400), 2 * seed), failure))
    assert put_back.call_count > 40


def on_a_file(fuse):
    with wired(fuse, random.Random(3)) as directory:
        path, output = write_events(directory / "in.jsonl", [b"[1]", *Traffic().records(200)]), directory / "out.jsonl"
        config = Config.read(TABLES | {"name": "test", "state": {"path": str(directory / "state")}})
        inbox = LocalInbox(config.state_directory)
        run_to_the_end(
            config,
            lambda local, _: FileSession(local, open_source(str(path), FileOptions(), config.spec), output, inbox),
        )
        letters = [
            orjson.loads(line)["line"] for line in (directory / "state" / DEAD_LETTERS).read_bytes().splitlines()
        ]
        return output.read_bytes(), letters, read_checkpoint(directory / "state").model


def test_a_file_run_killed_at_each_step_in_turn():
    expected = on_a_file(undisturbed := Fuse())
    assert all(expected) and undisturbed.steps.count("after save") > 2
    for step in range(1, len(undisturbed.steps) + 1):
        assert on_a_file(Fuse([step, step + 9])) == expected, undisturbed.steps[step - 1]
