"""Tags, history, counts and episodes, with the real loop killed between every two steps, and no broker."""

import random
from contextlib import suppress
from itertools import cycle
from unittest import mock
from zlib import crc32

import pytest

from streamnb.config import Config
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.deployment.file import FileSession
from streamnb.deployment.inputs import open_source
from streamnb.deployment.kafka import KafkaSession
from streamnb.state.inbox import LocalInbox
from streamnb.state.store import read_checkpoint
from streamnb.transports.files.chunk import FileOptions
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.service.test_cluster_crashes import _small_and_timeless  # noqa: F401
from tests.service.test_crashes import run_to_the_end, wired
from tests.support import plant
from tests.support.commands import as_bytes, write_events
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Frozen, Fuse, Killed
from tests.support.pipelines import Driven, cut_batches_short

pytestmark = [pytest.mark.slow, pytest.mark.gate]
RECORDS = list(plant.Plant().records(45))


@pytest.fixture(scope="module")
def clean():
    run = Driven(**plant.TABLES)
    run.feed(record for _, record in RECORDS)
    assert not run.dead and {each["state"] for each in run.episodes} == {"open", "closed"}
    return run


def config_for(state="state", **kafka):
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out"} | kafka
    episodes = plant.TABLES["episodes"] | {"topic": "pages"}
    return Config.read(
        plant.TABLES | {"name": "test", "episodes": episodes, "kafka": connection, "state": {"path": state}}
    )


def kafka_with(records, rng, fuse, partitions=3):
    kafka = FakeKafka(rng, fuse, most_polled=8)
    kafka.create("in", partitions, {})
    send(kafka, records, partitions)
    return kafka


def send(kafka, records, partitions=3, first=1):
    for timestamp, (key, record) in enumerate(records, first):
        partition = int(key[1]) % partitions if len(key) == 2 else crc32(key.encode()) % partitions
        kafka.append("in", partition, key.encode(), as_bytes(record), timestamp=timestamp)


def run_cluster(kafka, rng, state="state"):
    def work(delay):
        for _ in range(delay):
            kafka.pass_time()
        while True:
            status = Status("test")
            session = ClusterSession(config_for(state, cluster=True), kafka.client(), status, until_end=True)
            with suppress(Killed):
                return Worker(session, status, checkpoint_seconds=3600).run()

    kafka.turns.run([lambda: work(0), lambda: work(rng.randrange(300))][: 1 if state != "state" else 2])


def check_cluster(kafka, clean):
    assert plant.facts(kafka.values("out")) == plant.facts(clean.output.splitlines())
    assert plant.episodes(kafka.values("pages")) == plant.episodes(clean.episodes)
    assert kafka.values("test-dead-letters") == []
    with mock.patch("streamnb.deployment.cluster.survey.make_client", lambda *_: kafka.client()):
        assert plant.taught_under(config_for(cluster=True)) == plant.taught(clean.pipeline.ledger.store) != {}


def test_a_cluster_with_a_failure_at_one_step_after_another(clean):
    def run(fuse):
        rng = random.Random(1)
        run_cluster(kafka := kafka_with(RECORDS, rng, fuse), rng)
        check_cluster(kafka, clean)

    run(undisturbed := Fuse())
    for step, failure in zip(
        range(1, len(undisturbed.steps), len(undisturbed.steps) // 18), cycle([Killed, RecoverableError, Frozen])
    ):
        print(f"{failure.__name__} at step {step}, {undisturbed.steps[step - 1]}")
        run(Fuse([step], failure))


def test_a_cluster_whose_batches_are_cut_short_and_that_fails_often(clean, monkeypatch):
    cut_batches_short(monkeypatch, ClusterSession)
    for seed, failure in enumerate([Killed, RecoverableError, Frozen]):
        rng = random.Random(seed)
        run_cluster(kafka := kafka_with(RECORDS, rng, Fuse(rng.sample(range(1, 400), 6), failure)), rng)
        check_cluster(kafka, clean)


def test_a_single_worker_hands_its_past_to_a_cluster_and_closes_its_episodes(clean, tmp_path):
    rng, state = random.Random(0), str(tmp_path / "single")
    half = next(n for n in range(30, 90) if open_episodes_after(RECORDS[:n]))
    kafka = kafka_with(RECORDS[:half], rng, Fuse())
    run_to_the_end(config_for(state), lambda local, status: KafkaSession(local, kafka.client(), status, until_end=True))
    before = plant.episodes(kafka.values("pages"))
    run_cluster(kafka, rng, state)
    states = [state for _, state, *_ in plant.episodes(kafka.values("pages"))]
    assert len(states) > len(before) and states.count("open") == states.count("closed")
    send(kafka, RECORDS[half:], first=half + 1)
    run_cluster(kafka, rng)
    without_episodes = [
        [(each[0], each[1], each[3]) for each in plant.facts(lines)]
        for lines in (kafka.values("out"), clean.output.splitlines())
    ]
    assert without_episodes[0] == without_episodes[1]


def open_episodes_after(records):
    run = Driven(**plant.TABLES)
    run.feed(record for _, record in records)
    return run.pipeline.past.open_episodes()


@pytest.mark.parametrize(("key", "is_split"), [(lambda n, key: key, False), (lambda n, key: f"{key[:2]}@{n}", True)])
def test_a_cluster_says_when_a_group_is_split(key, is_split, caplog):
    rng = random.Random(0)
    run_cluster(kafka_with([(key(n, own), record) for n, (own, record) in enumerate(RECORDS)], rng, Fuse()), rng)
    assert ("[history]: a group's records" in caplog.text and "Key the input by 'machine'" in caplog.text) == is_split


def test_one_worker_killed_at_every_seventh_step(clean):
    def run(fuse):
        rng = random.Random(1)
        kafka = kafka_with(RECORDS, rng, fuse, partitions=1)
        with wired(fuse, rng) as directory:
            config = config_for(str(directory))
            run_to_the_end(config, lambda local, status: KafkaSession(local, kafka.client(), status, until_end=True))
            assert read_checkpoint(directory).model == clean.saved
        assert kafka.values("out") == clean.output.splitlines()
        assert plant.episodes(kafka.values("pages")) == plant.episodes(clean.episodes)

    run(undisturbed := Fuse())
    for step in range(1, len(undisturbed.steps), 7):
        run(Fuse([step]))


def test_a_file_run_killed_at_each_step_in_turn(clean):
    def run(fuse):
        with wired(fuse, random.Random(3)) as directory:
            path = write_events(directory / "in.jsonl", [record for _, record in RECORDS])
            config = Config.read(plant.TABLES | {"name": "test", "state": {"path": str(directory / "state")}})
            output, inbox = directory / "out.jsonl", LocalInbox(config.state_directory)
            run_to_the_end(
                config,
                lambda local, _: FileSession(local, open_source(str(path), FileOptions(), config.spec), output, inbox),
            )
            return output.read_bytes(), (directory / "out.episodes.jsonl").read_bytes()

    expected = run(undisturbed := Fuse())
    assert expected[0].startswith(clean.output) and expected[0].count(b"\n") == 45 and expected[1]
    for step in range(1, len(undisturbed.steps) + 1):
        assert run(Fuse([step, step + 9])) == expected, undisturbed.steps[step - 1]
