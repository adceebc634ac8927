"""The real loops on framed records, with a registry that fails and a broker in memory."""

import io
import random
from collections import Counter
from contextlib import closing, suppress
from unittest import mock
from zlib import crc32

import fastavro
import orjson
import pytest

from streamnb.config import Config
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.deployment.kafka import KafkaSession
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fake_registry import FakeRegistry
from tests.support.framing import avro_bytes, avro_record, prefix
from tests.support.fuse import Fuse, Killed
from tests.support.traffic import TEXTBOOK, Traffic

EVENT = avro_record("Event", size="double", shift="string", note="string", label=["null", "string"])
LATER = avro_record("Event", extra=["null", "int"], note="string", shift="string", size="double")
LABEL = avro_record("Label", label="string")
KEY = avro_record("Key", part="string")
DOWN = 503, b""
MODES = {"one worker": {}, "cluster": {"cluster": True}}


class Plant:
    """Its ids are only in its records' keys."""

    def __init__(self, directory, registry, mode, fuse=None, **tables):
        self.registry = registry
        self.kafka = FakeKafka(random.Random(0), fuse or Fuse())
        self.kafka.create("in", 2, {})
        self.traffic = Traffic()
        self.connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out"} | MODES[mode]
        self.connection["schema_registry"] = {"url": registry.url}
        self._tables = TEXTBOOK | {"name": "test", "state": {"path": str(directory)}} | tables
        self._sent = 0

    def framed(self, schema, value):
        return prefix(self.registry.add("any", schema)) + avro_bytes(schema, value)

    def send(self, name, value):
        self._sent += 1
        partition = self._sent % 2 if self.connection.get("cluster") else crc32(name.encode()) % 2
        self.kafka.append("in", partition, self.framed(KEY, {"part": name}), as_bytes(value), timestamp=self._sent)

    def send_events(self, count, schema=EVENT):
        events = [self.traffic.event() for _ in range(count)]
        for event in events:
            self.send(event["id"], self.framed(schema, event) if schema else event)
        return [event["id"] for event in events]

    def send_labels(self, names):
        for number, name in enumerate(names):
            self.send(name, self.framed(LABEL, {"label": ("good", "bad")[number % 2]}))

    def run(self):
        """Through any kills. Returns the number of labels that the model then holds."""
        config = Config.read(self._tables | {"kafka": self.connection})
        while True:
            status = self.status = Status("test")
            with suppress(Killed):
                if config.kafka.cluster:
                    Worker(ClusterSession(config, self.kafka.client(), status, until_end=True), status, 3600).run()
                else:
                    local = LocalState(config, status)
                    with closing(local.store):
                        Worker(KafkaSession(local, self.kafka.client(), status, until_end=True), status, 3600).run()
                return status.summary.labels_seen

    def predicted(self):
        return Counter(orjson.loads(value)["id"] for value in self.kafka.values("out"))

    def dead(self):
        letters = self.kafka.records("test-dead-letters")
        return [(dict(each.headers)["streamnb.errors.reason"].decode(), each.value) for each in letters]


@pytest.fixture
def registry():
    with FakeRegistry() as server:
        yield server


@pytest.fixture(autouse=True)
def _timeless(monkeypatch):
    monkeypatch.setattr("streamnb.transports.kafka.reader._SILENCE_SECONDS", float("inf"))
    monkeypatch.setattr(Status, "sleep", lambda status, seconds: None)


def during_a_pause(monkeypatch, look):
    """Calls `look` with the status at each of a paused worker's waits."""
    monkeypatch.setattr("streamnb.deployment.schemas._RETRY_SECONDS", 123)
    monkeypatch.setattr(Status, "sleep", lambda status, seconds: look(status) if seconds == 123 else None)


def never_pausing(monkeypatch):
    during_a_pause(monkeypatch, lambda _: pytest.fail("the worker waits for the registry"))


@pytest.mark.parametrize("mode", MODES)
def test_plain_and_framed_records_and_bad_ones_share_a_topic(mode, registry, tmp_path):
    plant = Plant(tmp_path, registry, mode)
    names = plant.send_events(4) + plant.send_events(4, None) + plant.send_events(4, LATER)
    bad = {"unknown_schema": prefix(99) + b"\2x", "schema_mismatch": plant.framed(LABEL, {"label": "good"})[:-1]}
    for value in bad.values():
        plant.send("damaged", value)
    plant.send_labels(names)
    assert plant.run() == 12
    assert plant.predicted() == Counter(names)
    assert dict(plant.dead()) == bad
    assert {each.key for each in plant.kafka.records("out")} == {plant.framed(KEY, {"part": name}) for name in names}


@pytest.mark.parametrize("mode", MODES)
def test_an_outage_pauses_the_worker_at_the_first_new_schema(mode, registry, tmp_path, monkeypatch, caplog):
    plant = Plant(tmp_path, registry, mode)
    names = plant.send_events(4)
    plant.run()
    names += plant.send_events(4)
    waiting = plant.send_events(4, LATER)
    registry.failure = 404, b"a wrong URL"
    looks = []

    def look(status):
        status.liveness.deadline = 5
        looks.append((status.is_serving, status.liveness.is_alive, set(plant.predicted()) & set(waiting)))
        if len(looks) == 20:
            assert plant.predicted()[names[4]]
            registry.failure = None

    during_a_pause(monkeypatch, look)
    plant.run()
    assert looks == [(False, True, set())] * 20
    assert "paused until the schema registry answers" in caplog.text and "HTTP 404" in caplog.text
    assert plant.predicted() == Counter(names + waiting) and not plant.dead()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("failure", [DOWN, (404, {"error_code": 40403})], ids=["down", "emptied"])
def test_kept_schemas_serve_a_replay_and_a_rebuild(mode, failure, registry, tmp_path, monkeypatch):
    plant = Plant(tmp_path, registry, mode)
    names = plant.send_events(6) + plant.send_events(6, LATER)
    plant.send_labels(names[:2])
    with monkeypatch.context() as dying:
        dying.setattr(Worker, "_checkpoint", mock.Mock(side_effect=SystemExit))
        with pytest.raises(SystemExit):
            plant.run()
    plant.send_labels(names[2:])
    registry.failure = failure
    never_pausing(monkeypatch)
    assert plant.run() == 12
    assert plant.predicted() == Counter(names) and not plant.dead()


@pytest.mark.parametrize("mode", MODES)
def test_a_kill_at_each_step_in_turn(mode, registry, tmp_path):
    def run(fuse, directory):
        plant = Plant(directory, registry, mode, fuse)
        names = plant.send_events(2) + plant.send_events(2, LATER)
        plant.send_labels(names)
        assert plant.run() == 4
        assert plant.predicted() == Counter(names) and not plant.dead()

    run(undisturbed := Fuse(), tmp_path / "0")
    for step in range(1, len(undisturbed.steps) + 1):
        run(Fuse([step]), tmp_path / str(step))


def test_a_cluster_inherits_one_workers_schemas(registry, tmp_path, monkeypatch):
    plant = Plant(tmp_path, registry, "one worker")
    names = plant.send_events(6)
    plant.send_labels(names[:2])
    plant.run()
    plant.send_labels(names[2:])
    plant.connection["cluster"] = True
    registry.failure = DOWN
    never_pausing(monkeypatch)
    assert plant.run() == 6


@pytest.mark.parametrize("mode", ["one worker", "cluster"])
def test_avro_output_is_registered_once_and_then_needs_no_registry(mode, registry, tmp_path, monkeypatch):
    plant = Plant(tmp_path, registry, mode, output={"format": "avro"})
    names = plant.send_events(2)
    plant.run()
    names += plant.send_events(2)
    registry.failure = DOWN
    never_pausing(monkeypatch)
    plant.run()
    (number,) = registry.subjects["out-value"]
    schema = orjson.loads(registry.schemas[number]["schema"])
    values = plant.kafka.values("out")
    assert {value[:5] for value in values} == {prefix(number)}
    rows = [fastavro.schemaless_reader(io.BytesIO(value[5:]), schema) for value in values]
    assert sorted((row["timestamp"], row["id"]) for row in rows) == list(enumerate(names, 1))


@pytest.mark.parametrize("headers", [True, False])
def test_headers_are_copied_unless_that_is_turned_off(headers, registry, tmp_path):
    plant = Plant(tmp_path, registry, "one worker", output={"headers": headers})
    for value in b'{"id": 1, "size": 2}', b"[]":
        plant.kafka.append("in", 0, None, value, [("trace", b"7")])
    plant.run()
    assert [list(each.headers) for each in plant.kafka.records("out")] == [[("trace", b"7")] * headers]
    assert plant.kafka.records("test-dead-letters")[0].headers[0] == ("trace", b"7")
