"""AI4I as confluent-kafka's serializers write it, on a real broker and through a real registry."""

from collections import Counter
from functools import cache, partial

import orjson
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from tests.registry.conftest import Address
from tests.support import milling
from tests.support.deployment import CLIENTS, Deployment
from tests.support.framing import Proto, avro_record

TABLES = {"features": milling.FEATURES, "feedback": {}, "output": {"explain": 2}, "state": {"checkpoint_seconds": 3600}}
KILL, CHANGE = 4000, 6000  # records
_DELAY = 50


@cache
def story():
    """Pairs of an id and a value. A fifth of the events carry their label, and a fifth get it later, by key alone."""
    events = milling.events()
    records = []
    for number, event in enumerate(events):
        unlabeled = {name: value for name, value in event.items() if name != "label"}
        records.append((event["id"], event if number % 5 == 0 else unlabeled))
        if number >= _DELAY and number % 5 == 1:
            earlier = events[number - _DELAY]
            records.append((earlier["id"], {"label": earlier["label"]}))
    return records


LABELS = sum("label" in value for _, value in story())


def framed_story(url, topic, form):
    """From the record CHANGE on, parts have a newer schema, with one more field and the others in a new order."""
    make = partial(milling.serializer, url, topic, form)
    key = make("Key", {"part": str}, "key")
    label = make("Check", {"label": str})
    old = make("Part", milling.PART)
    new = make("Part", {"operator": str} | dict(reversed(milling.PART.items())))
    for number, (name, value) in enumerate(story()):
        if "id" not in value:
            yield key({"part": name}), label(value)
        else:
            yield key({"part": name}), old(value) if number < CHANGE else new(value | {"operator": "kim"})


def send(deployment, records):
    for key, value in records:
        deployment.producer.produce(deployment.input, value, key)
    assert deployment.producer.flush(120) == 0


@pytest.fixture(scope="module")
def from_plain_json(broker, tmp_path_factory):
    deployment = Deployment(broker, tmp_path_factory.mktemp("plain"), "confluent", **TABLES)
    send(deployment, [(name, orjson.dumps(value)) for name, value in story()])
    deployment.drain()
    predictions = deployment.predictions()
    assert len(predictions) == 8000 and predictions[-1]["labels_seen"] > 0.99 * LABELS
    assert len({each["prediction"] for each in predictions} - {None}) == 2
    return predictions


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("form", milling.FORMATS)
@pytest.mark.gate(form="avro", client="kafka-python")
def test_the_same_predictions_as_plain_json(form, client, broker, registry, link, from_plain_json, tmp_path):
    """Through late labels, a kill, an outage that spans the restart, and a change of schema during the outage."""
    deployment = Deployment(broker, tmp_path, client, **TABLES)
    deployment.configure(kafka={"schema_registry": {"url": Address(link.port).url}})
    records = list(framed_story(registry.url, deployment.input, form))
    send(deployment, records[:KILL])
    with deployment.start() as worker:
        worker.until(lambda: deployment.committed() == KILL, "the first records")
    link.refusing = True
    cut_short = records[0][0], records[1][1][:-3]
    send(deployment, [*records[KILL:], cut_short])
    with deployment.start() as worker:
        worker.until(lambda: "paused until the schema registry answers" in worker.log, "the pause")
        assert "replayed" in worker.log
        assert deployment.committed() == CHANGE
        assert (worker.get("/readyz")[0], worker.get("/livez")[0]) == (503, 200)
        link.mend()
        worker.until(lambda: deployment.committed() == len(records) + 1, "the other records")
        worker.ready().stop()
    assert deployment.predictions() == from_plain_json
    (letter,) = deployment.messages(deployment.dead)
    assert (letter.key(), letter.value()) == cut_short
    assert b"cut short" in dict(letter.headers())["streamnb.errors.message"]


@pytest.mark.parametrize(("form", "client"), [("avro", "kafka-python"), ("protobuf", "confluent")])
def test_a_cluster_hands_over_with_no_registry(form, client, broker, registry, link, from_plain_json, tmp_path):
    deployment = Deployment(broker, tmp_path, client, partitions=2, **TABLES)
    settings = {"cluster": True, "schema_registry": {"url": Address(link.port).url}}
    deployment.configure(kafka=settings)
    records = list(framed_story(registry.url, deployment.input, form))
    send(deployment, records[: CHANGE + 500])
    with deployment.start() as first:
        first.holds(sum("label" in value for _, value in story()[: CHANGE + 500]))
        link.refusing = True
        with deployment.start() as second:
            second.ready()
            first.kill()
            send(deployment, records[CHANGE + 500 :])
            second.holds(LABELS)
            expected = Counter(each["id"] for each in from_plain_json)
            second.until(lambda: deployment.predicted().total() >= len(expected), "the last predictions")
    assert deployment.predicted() == expected and not list(deployment.messages(deployment.dead))


def test_references_and_an_unknown_schema(broker, registry, tmp_path):
    deployment = Deployment(broker, tmp_path, features={"probe.v": "number"}, output={"copy": ["probe.v"]})
    deployment.configure(kafka={"schema_registry": {"url": registry.url}})
    client = SchemaRegistryClient({"url": registry.url})
    client.register_schema("probe", Schema(orjson.dumps(avro_record("Probe", v="float")).decode(), "AVRO"))
    part = orjson.dumps(avro_record("Part", probe="Probe")).decode()
    avro = AvroSerializer(client, Schema(part, "AVRO", [SchemaReference("Probe", "probe", 1)]))
    text = """syntax = "proto3"; import "probe.proto"; import "google/protobuf/timestamp.proto";
        message Other {} message Part { Probe probe = 1; google.protobuf.Timestamp at = 2; }"""
    message = Proto(text, ("probe.proto", 'syntax = "proto3"; message Probe { float v = 1; }')).type("Part")
    values = [avro({"probe": {"v": 0.1}}, SerializationContext("a", "value"))]
    values += [ProtobufSerializer(message, client)(message(probe={"v": 0.2}), SerializationContext("p", "value"))]
    deployment.send([*values, b"\0\0\1\0\0unknown"])
    deployment.drain()
    assert [each["fields"] for each in deployment.predictions()] == [{"probe.v": 0.1}, {"probe.v": 0.2}]
    (letter,) = deployment.messages(deployment.dead)
    assert dict(letter.headers())["streamnb.errors.reason"] == b"unknown_schema"


@pytest.mark.parametrize("form", milling.FORMATS)
def test_init_reads_a_framed_topic(broker, registry, tmp_path, cli, form):
    deployment = Deployment(broker, tmp_path)
    write = milling.serializer(registry.url, deployment.input, form, "Part", milling.PART)
    deployment.send(map(write, milling.events()[:2000]))
    asked = "init", "--topic", deployment.input, "--bootstrap-servers", broker.bootstrap, "--label", "label"
    assert "--registry URL" in cli(*asked, code=2).err
    deployment.config.write_text(cli(*asked, "--registry", registry.url).out)
    assert "2,000 learned" in deployment.drain().err
