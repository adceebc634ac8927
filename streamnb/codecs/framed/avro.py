"""Avro, decoded by fastavro.

The schema that fastavro gets is rewritten, so that what it returns is ready for JSON: each logical type is read by a
function of ours. Its own would reject a whole event for one sentinel date in a field that nothing reads.
"""

from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any
from uuid import UUID

import fastavro
import numpy as np
import orjson
from fastavro.read import LOGICAL_READERS
from fastavro.schema import SchemaParseException

from streamnb.codecs.framed.avro_bounds import AvroBounds, AvroSchema
from streamnb.codecs.framed.decoder import PREFIX_BYTES, FieldUses, UnusableSchema, mismatch, read_zigzag
from streamnb.errors import EventError
from streamnb.records import RegisteredSchema
from streamnb.schema import logical_types
from streamnb.schema.event_settings import Limits

_OURS = "streamnb."  # fastavro's table of logical types is global, so ours have names that no other program uses
_WRAPPER = "value"
_DEBEZIUM_TIMES = {  # which it marks only with a name
    "io.debezium.time.Date": "date",
    "io.debezium.time.Time": "time-millis",
    "io.debezium.time.MicroTime": "time-micros",
    "io.debezium.time.NanoTime": "time-nanos",
    "io.debezium.time.Timestamp": "timestamp-millis",
    "io.debezium.time.MicroTimestamp": "timestamp-micros",
    "io.debezium.time.NanoTimestamp": "timestamp-nanos",
}
_STRUCTURE = "name", "namespace", "size", "symbols"
_ONE_BYTE_NEGATIVES = 64


def _instant(per_second: int, has_zone: bool) -> Callable[..., object]:
    return lambda count, _, __: logical_types.timestamp(count, per_second, has_zone)


def _big_decimal(data: bytes, *_: object) -> object:
    """Read a decimal that carries its own scale: its bytes hold an Avro `bytes`, and then an `int`."""
    with suppress(EventError):
        length, start = read_zigzag(data, 0)
        if length > 0:
            scale, end = read_zigzag(data, start + length)
            if end == len(data):
                return logical_types.decimal(data[start : start + length], scale)
    return b64encode(data).decode()


# By a type and its logical type. Each is given the value, its schema, and a reader's schema, which is None.
_READERS: dict[tuple[str, str], Callable[..., object]] = {
    ("float", ""): lambda value, _, __: np.float32(value),  # so that 298.1 is not written as 298.1000061035156
    ("bytes", ""): lambda data, _, __: b64encode(data).decode(),
    ("fixed", ""): lambda data, _, __: b64encode(data).decode(),
    ("bytes", "decimal"): lambda data, schema, _: logical_types.decimal(data, schema["places"]),
    ("fixed", "decimal"): lambda data, schema, _: logical_types.decimal(data, schema["places"]),
    ("bytes", "big-decimal"): _big_decimal,
    ("fixed", "uuid"): lambda data, _, __: UUID(bytes=data) if len(data) == 16 else b64encode(data).decode(),
    ("int", "date"): lambda days, _, __: logical_types.date(days),
    ("int", "time-millis"): lambda count, _, __: logical_types.time_of_day(count, 10**3),
    ("long", "time-micros"): lambda count, _, __: logical_types.time_of_day(count, 10**6),
    ("long", "time-nanos"): lambda count, _, __: logical_types.time_of_day(count, 10**9),
    **{
        ("long", f"{local}timestamp-{unit}"): _instant(per_second, has_zone=not local)
        for local in ("", "local-")
        for unit, per_second in (("millis", 10**3), ("micros", 10**6), ("nanos", 10**9))
    },
}
LOGICAL_READERS.update({f"{kind}-{_OURS}{logical}": read for (kind, logical), read in _READERS.items()})


class AvroDecoder:
    def __init__(self, schema: RegisteredSchema, limits: Limits, uses: FieldUses) -> None:
        named: dict[str, AvroSchema] = {}
        try:
            for text in schema.references.values():
                fastavro.parse_schema(_rewritten(orjson.loads(text), uses), named)
            own = _rewritten(orjson.loads(schema.text), uses)
            # fastavro would parse anything but a record again for each value. A record of one field has the same bytes.
            self._is_wrapped = not isinstance(own, dict) or own["type"] != "record"
            wrapper = {"type": "record", "name": "StreamnbWrapper", "fields": [{"name": _WRAPPER, "type": own}]}
            self._schema: AvroSchema = fastavro.parse_schema(wrapper if self._is_wrapped else own, named)
            root = self._schema["fields"][0]["type"] if self._is_wrapped else self._schema
            self._bounds = AvroBounds(root, named, limits)
        except (SchemaParseException, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UnusableSchema(f"{type(error).__name__}: {error}") from None
        self._is_raw = own == _rewritten("bytes", uses)  # Confluent's serializers write those with no length
        _refuse_negative_indices([self._schema, *named.values()])

    def to_json(self, framed: bytes) -> bytes:
        if self._is_raw:
            return b'"%b"' % b64encode(framed[PREFIX_BYTES:])
        if len(framed) > self._bounds.surely_within:
            self._bounds.check(framed)
        stream = BytesIO(framed)
        stream.seek(PREFIX_BYTES)
        try:
            value: Any = fastavro.schemaless_reader(stream, self._schema)
        except UnicodeDecodeError:
            raise mismatch(framed, "a string is not UTF-8") from None
        except (EOFError, LookupError, ValueError, OverflowError):
            self._bounds.check(framed)  # which knows the cause
            raise mismatch(framed, "a value is out of its type's range") from None
        if stream.tell() < len(framed):
            raise mismatch(framed, f"its last {len(framed) - stream.tell():,} bytes belong to no field")
        return orjson.dumps(value[_WRAPPER] if self._is_wrapped else value, option=orjson.OPT_SERIALIZE_NUMPY)


def _rewritten(schema: AvroSchema, uses: FieldUses, field_name: str = "") -> AvroSchema:
    """With only what decoding needs. Defaults go too: producers write some that fastavro refuses."""
    if isinstance(schema, list):
        return [_rewritten(branch, uses, field_name) for branch in schema]
    if isinstance(schema, str):
        schema = {"type": schema}
    kind = "record" if schema["type"] == "error" else schema["type"]
    if not isinstance(kind, str):
        return _rewritten(kind, uses, field_name)
    kept: dict[str, object] = {"type": kind}
    if kind in ("record", "enum", "fixed"):
        kept |= {key: schema[key] for key in _STRUCTURE if key in schema}
    if kind == "record":
        kept["fields"] = [
            {"name": each["name"], "type": _rewritten(each["type"], uses, each["name"])} for each in schema["fields"]
        ]
    elif kind in ("array", "map"):
        inner = "items" if kind == "array" else "values"
        kept[inner] = _rewritten(schema[inner], uses, field_name)
    if kind in ("int", "long") and uses.is_number(field_name):
        return kind
    stated = schema.get("logicalType") or _DEBEZIUM_TIMES.get(schema.get("connect.name"), "")
    for logical in (stated, ""):  # one that is not known is read as its plain type
        if (kind, logical) in _READERS:
            return kept | {"logicalType": _OURS + logical, "places": int(schema.get("scale", 0))}
    return kept if len(kept) > 1 else kind


def _refuse_negative_indices(schemas: list[AvroSchema]) -> None:
    """fastavro would count a negative index from the end of a union or an enum, and so read a damaged record."""
    seen = set()
    while schemas:
        schema = schemas.pop()
        if id(schema) in seen or isinstance(schema, str):
            continue
        seen.add(id(schema))
        if isinstance(schema, list):
            schemas += schema
            schema += ["no such type"] * _ONE_BYTE_NEGATIVES
        elif isinstance(schema.get("symbols"), list):
            schema["symbols"] = dict(enumerate(schema["symbols"]))
        else:
            schemas += [schema[key] for key in ("items", "values") if key in schema]
            schemas += [field["type"] for field in schema.get("fields", ())]
