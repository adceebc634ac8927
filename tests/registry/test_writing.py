"""The flat formats, as the programs that they are for read them."""

import subprocess
import time
from pathlib import Path

import orjson
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import SerializationContext

from tests.support import milling
from tests.support.deployment import Deployment

_NOW = int(time.time() * 1000)
TYPES = (
    "id:STRING timestamp:INT64 model:STRING prediction:STRING probability:FLOAT64 score:FLOAT64 alert:BOOLEAN "
    "review:BOOLEAN label:STRING flags:STRING reasons:STRING labels_seen:INT64 torque_nm:STRING Note____:STRING "
)


@pytest.fixture(scope="module")
def written(broker, registry, tmp_path_factory):
    def run(form, client):
        output = {"format": form, "labeled": True, "explain": 2, "copy": ["torque_nm", "Note (é)"], "headers": False}
        tables = {"features": milling.FEATURES, "output": output, "alert": {"class": "failure", "threshold": 0.2}}
        deployment = Deployment(broker, tmp_path_factory.mktemp(form), client, **tables)
        deployment.configure(kafka={"schema_registry": {"url": registry.url}})
        events = [event | {"Note (é)": 'a "ü"\n'} for event in milling.events()[:500]]
        deployment.send(events, timestamp=_NOW, headers={"content-type": "application/json"})
        deployment.drain()
        messages = list(deployment.messages(deployment.output))
        assert len(messages) == 500 and not any(message.headers() for message in messages)
        return [message.value() for message in messages]

    return run


@pytest.fixture(scope="module")
def flat(written):
    rows = without_model(map(orjson.loads, written("flat", "confluent")))
    assert {row["alert"] for row in rows} == {True, False} and rows[-1]["reasons"]
    return rows


def without_model(rows):
    """Each deployment has a name of its own."""
    return [row | {"model": bool(row["model"])} for row in rows]


def test_connects_converter_reads_a_struct_of_flat_fields(written, flat, connect_jars):
    command = ["java", "-cp", f"{connect_jars}/*", Path(__file__).with_name("Sink.java")]
    done = subprocess.run(command, input=b"\n".join(written("connect", "confluent")), capture_output=True, timeout=120)
    lines = done.stdout.decode().splitlines()
    assert set(lines[::2]) == {TYPES}, done.stderr
    assert without_model(map(orjson.loads, lines[1::2])) == flat


def test_a_stock_deserializer_reads_avro(written, flat, registry):
    read = AvroDeserializer(SchemaRegistryClient({"url": registry.url}))
    context = SerializationContext("predictions", "value")
    assert without_model(read(value, context) for value in written("avro", "kafka-python")) == flat
