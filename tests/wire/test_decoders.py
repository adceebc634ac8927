"""What each format's records become, and what happens to those that are damaged or too large."""

import datetime
import decimal
import subprocess
import sys
import uuid

import orjson
import pytest

from streamnb.codecs.framed.decoder import FieldUses, UnusableSchema
from streamnb.codecs.framed.unframer import Unframer, in_batches
from streamnb.errors import ConfigError, EventError
from streamnb.records import Batch, Record
from streamnb.schema.event_settings import Limits
from tests.support.commands import ROOT
from tests.support.envelopes import DECIMAL, TIMESTAMP
from tests.support.framing import Proto, avro_bytes, avro_record, prefix, registered
from tests.support.pipelines import Driven

MOMENT = datetime.datetime(2026, 3, 1, 8, 0, 0, 100_000, datetime.UTC)
PART = avro_record("Part", id="string", torque=["null", "double"], kind={"type": "enum", "name": "K", "symbols": ["L"]})
PROTO = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "google/protobuf/struct.proto";
message Part {
  enum Verdict { VERDICT_UNSPECIFIED = 0; GOOD = 1; }
  enum Shift { DAY = 0; NIGHT = 1; }
  message Probe { float reading = 1; }
  string id = 1; bool jam = 2; int64 wear = 3; optional double torque = 4; Shift shift = 5; Verdict label = 6;
  repeated Probe probes = 7; map<string, int32> counts = 8; google.protobuf.Timestamp at = 9;
  google.protobuf.DoubleValue speed = 10; google.protobuf.Struct notes = 11;
  oneof origin { string supplier = 12; int32 cell = 13; }
}
message Check { string id = 1; string label = 2; }
"""
JSON_SCHEMA = {"type": "object", "properties": {"torque": {"type": ["number", "null"]}}, "required": ["id"]}


def records(values, key=None):
    return [Record("parts", 0, offset, 0, key, value, ()) for offset, value in enumerate(values)]


def unframer(schema, uses=None, **limits):
    return Unframer({schema.id: schema}, Limits(**limits), uses or FieldUses(labels=["label"]))


def read(schema, body, uses=None, **limits):
    """The document, or else the reason and the message of its dead letter."""
    batch = unframer(schema, uses, **limits).batch(records([prefix(1) + body]))
    assert batch.record(0).value == prefix(1) + body
    return batch.faults.get(0) or orjson.loads(batch.values[0])


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (["null", "double"], None, None),
        (["null", "string", avro_record("Probe", v="int")], {"v": 3}, {"v": 3}),
        ("float", 298.1, 298.1),
        ("double", float("nan"), None),
        ("long", -(2**63), -(2**63)),
        ("bytes", b"\xff\0", "/wA="),
        ({"type": "map", "values": {"type": "array", "items": "float"}}, {"a": [0.1]}, {"a": [0.1]}),
        (logical("bytes", "decimal", precision=6, scale=2), decimal.Decimal("-42.80"), -42.8),
        (logical("bytes", "big-decimal"), b"\4\x10\xb8\4", 42.8),
        (logical("bytes", "big-decimal"), b"\2\xff\3", -100),
        (logical("bytes", "big-decimal"), b"\4\x10", "BBA="),
        (logical({"type": "int"}, "unheard-of"), 5, 5),
        (logical("fixed", "decimal", name="F", size=4, precision=6, scale=1), decimal.Decimal("1.5"), 1.5),
        (["null", logical("long", "timestamp-millis")], MOMENT, "2026-03-01T08:00:00.100000Z"),
        (logical("long", "timestamp-micros"), 2**63 - 1, 2**63 - 1),
        (logical("long", "local-timestamp-micros"), MOMENT.replace(tzinfo=None), "2026-03-01T08:00:00.100000"),
        (logical("int", "date"), MOMENT.date(), "2026-03-01"),
        (logical("int", "time-millis"), MOMENT.time(), "08:00:00.100000"),
        (logical("string", "uuid"), uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({"type": "int", "connect.name": "io.debezium.time.Date"}, 1, "1970-01-02"),
    ],
)
def test_avros_types(kind, written, expected):
    writable = kind["type"] if isinstance(kind, dict) and isinstance(kind["type"], dict) else kind
    body = avro_bytes(avro_record("R", x=writable), {"x": written})
    assert read(registered("AVRO", avro_record("R", x=kind)), body) == {"x": expected}


def test_a_time_stays_a_count_for_a_number_feature():
    schema = avro_record("R", x=logical("int", "time-millis"))
    assert read(registered("AVRO", schema), avro_bytes(schema, {"x": 1500}), FieldUses(numbers=["x"])) == {"x": 1500}


def test_avro_references_and_a_union_of_event_types():
    probe = avro_record("plant.Probe", v="float")
    references = {"plant.Probe": probe, "plant.Part": avro_record("plant.Part", a="Probe", b=["null", "plant.Probe"])}
    references["plant.Check"] = avro_record("plant.Check", label="string")
    schema = registered("AVRO", ["plant.Part", "plant.Check"], references)
    body = avro_bytes(probe, {"v": 0.1})
    assert read(schema, b"\0" + body + b"\2" + body) == {"a": {"v": 0.1}, "b": {"v": 0.1}}
    assert read(schema, b"\2\4ok") == {"label": "ok"}


def test_a_protobuf_value_gets_its_schemas_defaults():
    schema = registered("PROTOBUF", Proto(PROTO).serialized)
    defaults = {"jam": False, "wear": 0, "shift": "DAY", "label": None, "probes": [], "counts": {}}
    assert read(schema, Proto(PROTO).bytes("Part", {"id": "p"})) == {"id": "p"} | defaults
    old = Proto('syntax = "proto2"; message P { optional int32 a = 1 [default = 7]; optional int32 b = 2; }')
    assert read(registered("PROTOBUF", old.serialized), old.bytes("P", {})) == {"a": 7}


def test_protobufs_types():
    fields = {"id": "p", "jam": True, "wear": 2**60, "torque": 0.0, "shift": "NIGHT", "label": "GOOD", "cell": 0}
    fields |= {"probes": [{"reading": 298.1}], "counts": {"a": 2}, "at": "2026-03-01T08:00:00.100000Z", "speed": 0.0}
    fields |= {"notes": {"a": [1.0, None, "b", {"c": False}]}}
    assert read(registered("PROTOBUF", Proto(PROTO).serialized), Proto(PROTO).bytes("Part", fields)) == fields


def test_message_indexes_choose_the_message():
    proto = Proto(PROTO)
    schema = registered("PROTOBUF", proto.serialized)
    assert read(schema, proto.bytes("Check", {"label": "ok"}, b"\2\2")) == {"id": "", "label": "ok"}
    assert read(schema, proto.bytes("Part.Probe", {"reading": 2}, b"\4\0\0")) == {"reading": 2}
    assert "no message at the indexes [5]" in read(schema, b"\2\x0a")[1]


def test_protobuf_as_text_with_references_and_confluents_decimal():
    probe = 'syntax = "proto3"; package plant; message Probe { double v = 1; }'
    number = 'syntax = "proto3"; package confluent.type; message Decimal { bytes value = 1; int32 scale = 3; }'
    text = """syntax = "proto3"; import "plant/probe.proto"; import "confluent/type/decimal.proto";
        message Part { plant.Probe probe = 1; confluent.type.Decimal cost = 2; }"""
    proto = Proto(text, ("plant/probe.proto", probe), ("confluent/type/decimal.proto", number))
    body = proto.bytes("Part", {"probe": {}, "cost": {"value": "ELg=", "scale": 2}})
    assert read(registered("PROTOBUF", text, {"plant/probe.proto": probe}), body) == {"probe": {"v": 0}, "cost": 42.8}


MAP_FIRST = """syntax = "proto3"; package plant;
    message Outer { map<string, string> tags = 1; message Part { string id = 1; } message Check { int32 n = 1; } }"""
MAP_WRITTEN_OUT = """syntax = "proto3"; package plant;
    message Outer {
      repeated .plant.Outer.TagsEntry tags = 1;
      message TagsEntry { option map_entry = true; string key = 1; string value = 2; }
      message Part { string id = 1; }
    }"""


@pytest.mark.parametrize(
    ("text", "name", "indexes", "fields"),
    [
        (MAP_FIRST, "Outer.Part", b"\4\0\0", {"id": "p"}),
        (MAP_FIRST, "Outer.Check", b"\4\0\2", {"n": 3}),
        (MAP_FIRST, "Outer.Check", b"\4\0\4", {"n": 3}),  # by protoc's count, since there is no third otherwise
        (MAP_WRITTEN_OUT, "Outer.Part", b"\4\0\2", {"id": "p"}),
        (MAP_WRITTEN_OUT, "Outer", b"\0", {"tags": {"a": "b"}}),
        (None, "Outer.Part", b"\4\0\2", {"id": "p"}),
    ],
    ids=["first", "second", "python", "written out", "still a map", "descriptor"],
)
def test_message_indexes_count_the_messages_that_are_declared(text, name, indexes, fields):
    proto = Proto(MAP_FIRST)
    assert (
        read(registered("PROTOBUF", text or proto.serialized), proto.bytes(f"plant.{name}", fields, indexes)) == fields
    )


def test_a_maps_entry_is_never_a_record():
    assert "no message at" in read(registered("PROTOBUF", Proto(MAP_FIRST).serialized), b"\4\0\0\x0a\1p")[1]


def test_a_schema_that_only_imports_another_publicly_stands_for_it():
    wrapper = 'syntax = "proto3"; /* import "old.proto"; */ import public "{}";'.format
    references = {"part.proto": MAP_FIRST, "inner.proto": wrapper("part.proto")}
    schema = registered("PROTOBUF", wrapper("inner.proto"), references)
    assert read(schema, Proto(MAP_FIRST).bytes("plant.Outer", {"tags": {"a": "b"}})) == {"tags": {"a": "b"}}
    assert read(schema, Proto(MAP_FIRST).bytes("plant.Outer.Part", {"id": "p"}, b"\4\0\0")) == {"id": "p"}


def test_apicurio_names_the_message_in_place_of_indexes():
    body = Proto(PROTO).bytes("Check", {"id": "p", "label": "ok"}, b"\7\x0a\5Check")
    assert read(registered("PROTOBUF", Proto(PROTO).serialized), body) == {"id": "p", "label": "ok"}


def test_confluents_own_files_need_no_reference():
    text = """syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/variant.proto";
        import "confluent/types/decimal.proto"; import "confluent/type/decimal.proto";
        message Part {
          option (confluent.message_meta) = { rules: [{name: "sound", expr: "this.n > 0", sql: "n > 0"}] };
          int32 n = 1 [(confluent.field_meta) = { params: [{key: "unit", value: "g"}], rules: [{doc: ""}] }];
          confluent.type.Variant extra = 2; confluent.type.Decimal cost = 3;
        }"""
    body = b"\0\x08\3" + b"\x12\3\x12\1\0" + b"\x1a\5\x0a\1\x0f\x18\1"
    assert read(registered("PROTOBUF", text), body) == {"n": 3, "extra": {"metadata": "", "value": "AA=="}, "cost": 1.5}


def test_a_declared_default_is_no_label_and_a_zero_is_no_weight():
    old = Proto('syntax = "proto2"; message P { optional bool label = 1 [default = false]; }')
    assert read(registered("PROTOBUF", old.serialized), old.bytes("P", {})) == {}
    new = Proto('syntax = "proto3"; message P { double n = 1; }')
    for sent, expected in (0, None), (2, 2):
        body = new.bytes("P", {"n": sent})
        assert read(registered("PROTOBUF", new.serialized), body, FieldUses(weight="n")) == {"n": expected}


def test_a_json_schema_is_not_enforced():
    properties = {"mail": {"type": "string", "pattern": r"^[\w-.]+@\w+$"}, "other": {"$ref": "absent.json"}}
    schema = registered("JSON", {"properties": properties, "required": ["id"], "additionalProperties": False})
    values = [b'{"n": 1, "mail": 7, "new": NaN}', b'{"n": "high"}']
    batch = unframer(schema).batch(records([prefix(1) + each for each in values]))
    output = Driven({"n": "number"}).pipeline.process(batch).output
    assert output.rows == [0] and [letter.reason for letter in output.dead] == ["bad_value"]


def test_json_schema_converters_logical_types():
    cost = {"type": "number", "title": DECIMAL, "connect.type": "bytes", "connect.parameters": {"scale": "2"}}
    moment = {"type": "integer", "title": TIMESTAMP}
    optional = {"oneOf": [{"type": "null"}, cost]}
    fields = {
        "plain": (cost, "ELg=", 42.8),
        "numeric": (cost, 42.8, 42.8),
        "optional": (optional, "/w==", -0.01),
        "null": (optional, None, None),
        "unread": (cost, "not base64", "not base64"),
        "list": ({"type": "array", "items": cost}, ["ELg="], [42.8]),
        "map": ({"type": "object", "additionalProperties": cost}, {"a": "ELg="}, {"a": 42.8}),
        "local": ({"$ref": "#/definitions/Row"}, {"v": "ELg=", "next": None}, {"v": 42.8, "next": None}),
        "far": ({"$ref": "cost.json"}, "ELg=", 42.8),
        "at": (moment, 1772352000000, "2026-03-01T08:00:00Z"),
        "age": (moment, 1772352000000, 1772352000000),
    }
    properties, sent, expected = ({name: each[place] for name, each in fields.items()} for place in range(3))
    row = {"properties": {"v": cost, "next": {"$ref": "#/definitions/Row"}}}
    schema = registered("JSON", {"properties": properties, "definitions": {"Row": row}}, {"cost.json": cost})
    assert read(schema, orjson.dumps(sent), FieldUses(numbers=["age"])) == expected


@pytest.mark.parametrize(
    ("value", "headers", "words"),
    [
        (b"\4p1", [("apicurio.value.globalId", (13).to_bytes(8))], "header apicurio.value.globalId"),
        (prefix(1) + b"\0", [("apicurio.value.contentId", (13).to_bytes(8))], "header apicurio.value.contentId"),
        (b"\0" + (13).to_bytes(8) + b"\4p2", [], "Apicurio's id of 8 bytes (13)"),
    ],
)
def test_apicurios_own_framing_is_named_with_its_remedy(value, headers, words):
    sent = [each._replace(headers=headers) for each in records([value])]
    reader = unframer(registered("AVRO", PART))
    reason, message = reader.batch(sent).faults[0]
    assert reason == "unknown_schema" and words in message and "apicurio.registry.as-confluent=true" in message
    assert reader.wanted(sent, ()) == []


def test_a_schema_that_is_named_in_a_header_is_not_taken_for_bad_json():
    headers = [("__value_schema_id", b"\1" + bytes(16))]
    batch = unframer(registered("AVRO", PART)).batch(
        [each._replace(headers=headers) for each in records([b"\2p", b"{}"])]
    )
    assert list(batch.faults) == [0] and "__value_schema_id" in batch.faults[0][1]


@pytest.mark.parametrize(
    "schema",
    [
        registered("AVRO", avro_record("R", x="Missing")),
        registered("AVRO", "{"),
        registered("PROTOBUF", 'syntax = "proto3"; import "absent.proto";'),
        registered("JSON", f"{{{DECIMAL}"),
        registered("THRIFT", ""),
    ],
    ids=lambda schema: schema.format,
)
def test_a_schema_that_cannot_be_used(schema):
    with pytest.raises(UnusableSchema):
        unframer(schema).prepare(schema)


def samples():
    yield registered("AVRO", PART), avro_bytes(PART, {"id": "part-1", "torque": 42.8, "kind": "L"})
    yield registered("PROTOBUF", Proto(PROTO).serialized), Proto(PROTO).bytes("Part", {"probes": [{"reading": 1}]})
    yield registered("JSON", JSON_SCHEMA), b'{"id": "part-1", "torque": 42.8}'


def test_a_record_cut_at_any_byte_is_a_dead_letter_that_says_so():
    for schema, body in samples():
        whole = prefix(1) + body
        cut = [whole[:length] for length in range(1, len(whole))]
        if schema.format == "PROTOBUF":
            cut.remove(whole[:6])  # it has no mark for its end, so a cut between two fields leaves a sound message
        batch = unframer(schema).batch(records([*cut, whole]))
        assert set(batch.faults) == set(range(len(cut)))
        assert all(reason == "schema_mismatch" and "cut short" in text for reason, text in batch.faults.values())


@pytest.mark.parametrize(
    ("sample", "body", "cause"),
    [
        (0, b"\2p\0\0extra", "last 5 bytes belong to no field"),
        (0, b"\2p\4\0", "union has no branch number 2"),
        (0, b"\2p\3\0", "union has no branch number -2"),
        (0, b"\2p\0\1", "enum has no symbol number -1"),
        (0, b"\2\xff\0\0", "not UTF-8"),
        (0, b"\1\0\0", "a length is negative"),
        (1, b"\0\x1a\1x", "'wear' holds another type"),
        (1, b"\0\x0a\1\xff", "not UTF-8"),
        (1, b"\0\x0f", "no wire type 7"),
        (2, b"{'id': 1}", "not valid JSON"),
    ],
)
def test_a_record_that_does_not_fit_its_schema(sample, body, cause):
    reason, message = read(list(samples())[sample][0], body)
    assert reason == "schema_mismatch" and "does not fit its schema (id 1)" in message and cause in message


def bombs():
    """Each is a schema, a small record that stands for a huge or deep one, and the reason for which it is rejected."""
    nulls = avro_record("R", x={"type": "array", "items": "null"})
    yield registered("AVRO", nulls), avro_bytes("long", 2**40) + b"\0", "too_large"
    yield registered("AVRO", avro_record("R", x="string")), avro_bytes("long", 2**40), "schema_mismatch"
    names = avro_record("R", x={"type": "array", "items": {"type": "enum", "name": "E", "symbols": ["A" * 9000]}})
    yield registered("AVRO", names), avro_bytes("long", 10**6) + b"\0" * (10**6 + 1), "too_large"
    yield registered("AVRO", avro_record("R", x=["null", "R"])), b"\2" * 10**6 + b"\0", "too_deep"
    wide = " ".join(f"double reading_{n} = {n};" for n in range(1, 2000))
    rows = Proto(f'syntax = "proto3"; message R {{ repeated W x = 1; }} message W {{ {wide} }}')
    yield registered("PROTOBUF", rows.serialized), b"\0" + b"\x0a\0" * 400_000, "too_large"
    nested = b""
    for _ in range(2000):
        nested = b"\x0a" + bytes([len(nested) & 127 | 128, len(nested) >> 7]) + nested
    recursive = Proto('syntax = "proto3"; message R { R x = 1; }')
    yield registered("PROTOBUF", recursive.serialized), b"\0" + nested, "too_deep"
    yield registered("JSON", {"items": {"$ref": "#"}}), b"[" * 400_000 + b"]" * 400_000, "too_deep"


_UNDER_A_CAP = """
import resource
from tests.wire.test_decoders import bombs, read, samples
cases = list(bombs())
assert all(read(*sample) for sample in samples())  # which imports the libraries
room = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + 200 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (room, room))
print(*(read(schema, body)[0] for schema, body, _ in cases))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on address space")
def test_the_limits_hold_under_a_memory_cap():
    done = subprocess.run([sys.executable, "-c", _UNDER_A_CAP], cwd=ROOT, capture_output=True, text=True, timeout=240)
    assert done.stdout.split() == [reason for *_, reason in bombs()], done.stderr


def test_the_limits_are_those_of_the_decoded_event():
    schema = avro_record("R", **{"a_long_name" * 10: "int"})
    assert read(registered("AVRO", schema), b"\2", max_event_bytes=100)[0] == "too_large"
    deep = Proto('syntax = "proto3"; message R { R x = 1; double n = 2; }')
    reader = unframer(registered("PROTOBUF", deep.serialized), max_depth=2)
    batch = reader.batch(records([prefix(1) + deep.bytes("R", each) for each in ({"x": {"x": {}}}, {"x": {}})]))
    output = Driven({"n": "number"}, limits={"max_depth": 2}).pipeline.process(batch).output
    assert [letter.reason for letter in output.dead] == ["too_deep"] and output.rows == [1]


def test_a_batch_is_cut_short_once_its_text_is_large():
    schema = avro_record("R", x={"type": "enum", "name": "E", "symbols": ["A" * 500_000]})
    batches = in_batches([records([prefix(1) + b"\0"] * 100)], unframer(registered("AVRO", schema)).batch)
    sizes = [len(batch.values) for batch in batches]
    assert sum(sizes) == 100 and max(sizes) < 40


@pytest.mark.parametrize(
    ("schema", "body", "expected"),
    [
        (registered("AVRO", '"string"'), b"\6p-2", "p-2"),
        (registered("AVRO", '"long"'), b"\4", "2"),
        (registered("AVRO", avro_record("Key", part="int")), b"\4", "2"),
        (registered("AVRO", avro_record("Key", line="string", part="int")), b"\2a\4", '{"line":"a","part":2}'),
        (registered("JSON", {"type": "object"}), b'{"part": "p-2"}', "p-2"),
    ],
)
def test_a_framed_key_is_an_id(schema, body, expected):
    assert unframer(schema).batch(records([b"{}"], prefix(1) + body)).identity(0) == expected


def test_a_key_that_only_looks_framed_is_verbatim_and_a_damaged_one_is_an_error():
    reader = unframer(registered("AVRO", '"string"'))
    assert reader.batch(records([b"{}"], (2**40).to_bytes(8))).key(0) == (2**40).to_bytes(8)
    with pytest.raises(EventError, match=r"record's key.*cut short"):
        reader.batch(records([b"{}"], prefix(1) + b"\6p")).key(0)


def test_a_framed_record_with_no_registry_names_that_cause():
    batch = Batch.of(records([prefix(7) + b"\2x"]))
    (letter,) = Driven({"n": "number"}).pipeline.process(batch).output.dead
    assert "schema id 7" in letter.message and "[kafka.schema_registry]" in letter.message


@pytest.mark.parametrize(
    ("kind", "module", "library", "extra"),
    [
        ("AVRO", "avro", "fastavro", "avro"),
        ("PROTOBUF", "protobuf", "google.protobuf.message", "protobuf"),
    ],
)
def test_a_missing_extra_is_named(kind, module, library, extra, monkeypatch):
    monkeypatch.delitem(sys.modules, f"streamnb.codecs.framed.{module}", raising=False)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ConfigError, match=rf'pip install ".\[{extra}\]"'):
        read(registered(kind, "{}"), b"")
