"""A worker against each make of registry, and what it does about a schema that it cannot get or use."""

from collections import Counter
from unittest import mock

import orjson
import pytest

from streamnb.deployment.schemas import Schemas
from streamnb.errors import ConfigError
from streamnb.transports.schema_registry import Registry
from streamnb.worker.loop import Worker
from tests.support.fake_registry import MAKES, FakeRegistry
from tests.support.framing import Proto, avro_bytes, avro_record, prefix
from tests.wire.test_workers import MODES, Plant, _timeless, during_a_pause, never_pausing, registry  # noqa: F401

# ruff: noqa: F811
PART = avro_record("Part", id="string", size="double")
PROTO = 'syntax = "proto3"; message Part { string id = 1; optional double size = 2; map<string, string> tags = 3; }'
SIZES = {"output": {"copy": ["size"]}}


@pytest.fixture(autouse=True)
def _no_endless_pause(_timeless, monkeypatch):
    never_pausing(monkeypatch)


class Paused(BaseException):
    pass


def run_to_a_pause(plant, monkeypatch):
    during_a_pause(monkeypatch, mock.Mock(side_effect=Paused))
    with pytest.raises(Paused):
        plant.run()
    never_pausing(monkeypatch)


def send(plant, values, topic="in", key=None):
    for value in values:
        plant.kafka.append(topic, 0, key, value)


def parts(number, count, schema=PART, name="p"):
    return [prefix(number) + avro_bytes(schema, {"id": f"{name}{n}", "size": n + 0.5}) for n in range(count)]


def sizes(plant):
    return {each["id"]: each["fields"]["size"] for each in map(orjson.loads, plant.kafka.values("out"))}


@pytest.mark.parametrize("make", MAKES)
def test_each_registry_gives_each_format(make, tmp_path):
    with FakeRegistry(make=make) as server:
        plant = Plant(tmp_path, server, "one worker", **SIZES)
        server.add("part", PART)
        send(
            plant, [prefix(server.add("in-value", ["Part"], references={"Part": "part"})) + b"\0" + parts(1, 1)[0][5:]]
        )
        body = Proto(PROTO).bytes("Part", {"id": "proto", "size": 2, "tags": {"a": "b"}})
        send(plant, [prefix(server.add("in-value", PROTO, "PROTOBUF")) + body])
        send(plant, [prefix(server.add("in-value", {}, "JSON")) + b'{"id": "json", "size": 3}'])
        plant.run()
    assert sizes(plant) == {"p0": 0.5, "proto": 2, "json": 3}


@pytest.mark.parametrize("make", MAKES)
def test_a_descriptor_serves_where_the_text_cannot_be_compiled(make, tmp_path):
    proto = Proto('syntax = "proto3"; message Part { string id = 1; double size = 2; }')
    text = proto.text.replace("= 2;", "= 2 [(unheard.of) = 1];")
    with FakeRegistry(make=make) as server:
        server.descriptors[text] = proto.serialized
        plant = Plant(tmp_path, server, "one worker", **SIZES)
        send(plant, [prefix(server.add("in-value", text, "PROTOBUF")) + proto.bytes("Part", {"id": "p", "size": 2})])
        plant.run()
    assert sizes(plant) == {"p": 2}


@pytest.mark.parametrize("mode", MODES)
def test_skip_schemas_is_the_way_past_one_that_cannot_be_used(mode, registry, tmp_path, monkeypatch, caplog):
    plant = Plant(tmp_path, registry, mode)
    bad = prefix(registry.add("in-value", avro_record("R", x="Missing"))) + b"\0"
    send(plant, [bad, *parts(registry.add("in-value", PART), 2)])
    run_to_a_pause(plant, monkeypatch)
    assert "cannot be used" in caplog.text and "add 1 to kafka.schema_registry.skip_schemas" in caplog.text
    plant.connection["schema_registry"]["skip_schemas"] = [1]
    plant.run()
    assert plant.predicted() == Counter(["p0", "p1"]) and plant.dead() == [("unknown_schema", bad)]


def test_a_replay_skips_what_was_skipped_whatever_the_config_has_become(registry, tmp_path, monkeypatch):
    plant = Plant(tmp_path, registry, "one worker")
    schema = avro_record("Part", id="string", size="double", label="string")
    labeled = [plant.framed(schema, {"id": f"p{n}", "size": n, "label": "good"}) for n in range(3)]
    send(plant, labeled[:1])
    plant.run()
    plant.connection["schema_registry"]["skip_schemas"] = [1]
    send(plant, labeled[1:2])
    with monkeypatch.context() as dying:
        dying.setattr(Worker, "_checkpoint", mock.Mock(side_effect=SystemExit))
        with pytest.raises(SystemExit):
            plant.run()
    del plant.connection["schema_registry"]["skip_schemas"]
    send(plant, labeled[2:])
    assert plant.run() == 2 and plant.dead() == [("unknown_schema", labeled[1])]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("hidden", ["in-value", "in-key"])
def test_a_schema_that_the_user_may_not_read_pauses_the_worker(hidden, mode, tmp_path, monkeypatch, caplog):
    with FakeRegistry(make="karapace") as server:
        plant = Plant(tmp_path, server, mode)
        value = prefix(server.add("in-value", avro_record("R", size="int"))) + b"\2"
        for name in b"a", b"b":
            send(plant, [value], key=prefix(server.add("in-key", '"string"')) + b"\2" + name)
        server.forbidden = {hidden}
        during_a_pause(monkeypatch, lambda _: server.forbidden.pop())
        plant.run()
    assert f"may read the subject {hidden}" in caplog.text
    assert plant.predicted() == Counter("ab") and not plant.dead()


def test_a_lone_stray_is_a_dead_letter_after_a_restart_too(registry, tmp_path):
    plant = Plant(tmp_path, registry, "one worker")
    send(plant, parts(registry.add("in-value", PART), 1))
    plant.run()
    send(plant, parts(98, 1))
    plant.run()
    assert plant.dead() == [("unknown_schema", parts(98, 1)[0])]


def test_only_the_first_few_records_of_an_unknown_schema_are_strays(registry, tmp_path, monkeypatch):
    plant = Plant(tmp_path, registry, "one worker")
    batch = Schemas.batch
    monkeypatch.setattr(Schemas, "batch", lambda schemas, records: batch(schemas, records[:2]))
    send(plant, [value for pair in zip(parts(registry.add("in-value", PART), 15), parts(99, 15)) for value in pair])
    run_to_a_pause(plant, monkeypatch)
    assert len(plant.dead()) == 10


def test_a_rebuild_does_not_pause_for_old_dead_letters(registry, tmp_path, monkeypatch):
    never_pausing(monkeypatch)
    plant = Plant(tmp_path, registry, "cluster")
    for name in "abc":
        send(plant, [*parts(registry.add("in-value", PART), 1, name=name), *parts(99, 6)])
        plant.run()
    assert len(plant.dead()) == 18 and plant.predicted().total() == 3


@pytest.mark.parametrize("mode", MODES)
def test_a_schema_is_found_in_the_context_of_its_topic(mode, registry, tmp_path):
    plant = Plant(tmp_path, registry, mode, **SIZES)
    assert registry.add("other-value", '"string"') == registry.contexts[".plant"].add("in-value", PART)
    send(plant, parts(1, 2))
    plant.run()
    assert sizes(plant) == {"p0": 0.5, "p1": 1.5}


def test_one_id_in_two_contexts_is_never_read_with_the_wrong_schema(registry, tmp_path, monkeypatch, caplog):
    plant = Plant(tmp_path, registry, "one worker")
    plant.kafka.create("linked", 2, {})
    plant.connection["input_topics"].append("linked")
    other = avro_record("Part", id="string", weight="double")
    send(plant, parts(registry.add("in-value", PART), 1))
    plant.run()
    value = prefix(registry.contexts[".far"].add("linked-value", other)) + avro_bytes(other, {"id": "q", "weight": 1})
    send(plant, [value], "linked")
    run_to_a_pause(plant, monkeypatch)
    assert "different contexts" in caplog.text and plant.predicted() == Counter(["p0"])


def protobuf_plant(directory, registry, fields, values, **tables):
    proto = Proto(f'syntax = "proto3"; message Part {{ string id = 1; double size = 2; {fields} }}')
    plant = Plant(directory, registry, "one worker", **tables)
    head = prefix(registry.add("in-value", proto.serialized, "PROTOBUF"))
    send(plant, [head + proto.bytes("Part", value) for value in values])
    return plant


@pytest.mark.parametrize(
    ("fields", "default"),
    [("bool label = 3;", "false"), ("int32 label = 3;", "0"), ("enum V { GOOD = 0; BAD = 1; } V label = 3;", "GOOD")],
)
def test_a_label_that_cannot_be_unset_is_refused_unless_it_is_accepted(fields, default, registry, tmp_path):
    plant = protobuf_plant(tmp_path, registry, fields, [{"id": "p", "size": 1}])
    with pytest.raises(ConfigError, match=rf"learned as '{default}'.*optional\.for\.nullables.*accept_default_labels"):
        plant.run()
    plant.connection["schema_registry"]["accept_default_labels"] = True
    assert plant.run() == 1 and not plant.dead()


def test_it_is_refused_inside_debeziums_envelope(registry, tmp_path):
    fields = "message Value { double size = 1; bool label = 2; } Value after = 3; string op = 4;"
    plant = protobuf_plant(tmp_path, registry, fields, [{"after": {}, "op": "c"}], events={"unwrap": "debezium"})
    with pytest.raises(ConfigError, match=r"'after\.label' cannot be unset"):
        plant.run()


def test_an_optional_label_may_be_false_or_absent(registry, tmp_path):
    fields = "optional bool label = 3; message Box { int32 label = 1; } Box box = 4;"
    plant = protobuf_plant(tmp_path, registry, fields, [{"id": "a", "size": 1}, {"id": "b", "size": 1, "label": False}])
    assert plant.run() == 1 and plant.predicted() == Counter("a")


def test_feedback_in_an_events_message_gets_no_defaults(registry, tmp_path):
    early = [{"id": "a", "label": "good"}, {"id": "a", "size": 5}]
    erased = [{"id": "b", "size": 6, "label": "bad"}, {"id": "b", "erase": True}]
    plant = protobuf_plant(tmp_path, registry, "string label = 3; bool erase = 4;", early + erased)
    assert plant.run() == 1
    assert plant.predicted() == Counter("a") and not plant.dead()


@pytest.mark.parametrize("mode", ["one worker", "cluster"])
def test_a_schema_kept_with_no_subject_serves_until_the_registry_replaces_it(mode, registry, tmp_path, monkeypatch):
    """Format 2 asked under no subject, and so may have kept another context's schema."""
    plant = Plant(tmp_path, registry, mode, output={"copy": ["size", "shift"]})
    registry.add("other-value", avro_record("Part", id="string", size="double"))
    registry.contexts[".plant"].add("in-value", avro_record("Part", id="string", shift="double"))
    ask = Registry.schema
    with monkeypatch.context() as old:
        old.setattr(Registry, "schema", lambda client, number, _: ask(client, number, ""))
        send(plant, parts(1, 1, name="a"))
        plant.run()
    for name, failure in ("b", (503, b"")), ("c", None):
        registry.failure = failure
        send(plant, parts(1, 1, name=name))
        plant.run()
    fields = {each["id"]: each["fields"] for each in map(orjson.loads, plant.kafka.values("out"))}
    assert fields == {"a0": {"size": 0.5}, "b0": {"size": 0.5}, "c0": {"shift": 0.5}}
