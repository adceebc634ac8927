"""The AI4I stream of a milling machine, with its schemas in each format, and confluent-kafka's own serializers."""

import random
from functools import cache

import orjson
from confluent_kafka.schema_registry import SchemaRegistryClient, topic_record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import SerializationContext

from benchmarks.streams import DATA, STREAMS
from tests.support.framing import Proto, avro_record

FORMATS = "avro", "protobuf", "json-schema"
READINGS = {
    "air_temperature_k": float,
    "process_temperature_k": float,
    "rotational_speed_rpm": int,
    "torque_nm": float,
    "tool_wear_min": int,
}
FEATURES = {"type": "categorical"} | dict.fromkeys(READINGS, "number")
PART = {"id": str, "label": str, "type": str} | READINGS  # each field's type; only the label may be absent
IS_SIMULATED = not DATA.exists()
_AVRO = {str: "string", int: "long", float: "double"}
_PROTOBUF = {str: "string", int: "int64", float: "double"}
_JSON = {str: "string", int: "integer", float: "number"}


@cache
def events():
    """All labeled. Where the public data is absent, they are simulated."""
    return _simulated() if IS_SIMULATED else STREAMS["ai4i2020"].events()


def _simulated():
    rng = random.Random(0)
    found = []
    for number in range(10_000):
        air, torque, wear = rng.gauss(300, 2), rng.gauss(40, 10), number * 3 % 240
        readings = air, air + rng.gauss(10, 1), 2150 - 15 * torque + rng.gauss(0, 60), torque, wear
        label = "failure" if torque + wear / 20 + rng.gauss(0, 3) > 66 else "ok"
        event = {"id": f"simulated-{number}", "label": label, "type": rng.choice("LLLMMH")}
        found.append(event | {name: kind(round(value, 1)) for (name, kind), value in zip(READINGS.items(), readings)})
    return found


def schema_text(form, name, fields):
    if form == "avro":
        record = avro_record(name, **{key: _AVRO[kind] for key, kind in fields.items()})
        for field in record["fields"]:
            if field["name"] == "label":
                field |= {"type": ["null", "string"], "default": None}
        return orjson.dumps(record).decode()
    if form == "protobuf":
        lines = [f"{_PROTOBUF[kind]} {key} = {number};" for number, (key, kind) in enumerate(fields.items(), 1)]
        return f'syntax = "proto3"; message {name} {{ {" ".join(lines)} }}'
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": name, "type": "object"}
    schema["properties"] = {key: {"type": _JSON[kind]} for key, kind in fields.items()}
    return orjson.dumps(schema | {"required": [key for key in fields if key != "label"]}).decode()


def serializer(url, topic, form, name, fields, part="value"):
    """A function from a dict to its bytes. Its first call registers the schema."""
    text = schema_text(form, name, fields)
    client = SchemaRegistryClient.new_client({"url": url})
    settings = {"subject.name.strategy": topic_record_subject_name_strategy}
    context = SerializationContext(topic, part)
    if form == "protobuf":
        message = Proto(text).type(name)
        write = ProtobufSerializer(message, client, settings)
        return lambda value: write(message(**value), context)
    if form == "avro":
        write = AvroSerializer(client, text, conf=settings)
    else:
        write = JSONSerializer(text, client, conf=settings)
    return lambda value: write(value, context)
