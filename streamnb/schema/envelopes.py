"""The envelopes of Kafka Connect, Debezium and CloudEvents, and the structured keys that go with them.

An envelope is known by its shape. A document of another shape is read as it is, so that plain labels may share a
topic with wrapped events.
"""

import base64
import re
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

import orjson

from streamnb.errors import EventError, shown
from streamnb.schema.connect_types import members, scaled_decimal, typed
from streamnb.schema.event_settings import Envelope
from streamnb.schema.events import Document
from streamnb.schema.logical_types import from_mongodb
from streamnb.schema.paths import Unpacker

_WITH_A_ROW = ("c", "r", "u")  # Debezium's operations: create, read in a snapshot, and update
_WITH_NO_ROW = ("d", "t", "m")  # delete, truncate, and a message in the database's log
_NOT_SENT = "__debezium_unavailable_value"  # in place of a large value that an update did not change
_STRUCT = re.compile(r"Struct\{[^=,]+=([^=]*)\}")  # as Connect's StringConverter writes a key with one field


class Contents(NamedTuple):
    document: Document | None  # None if there is no event, as in a delete
    is_update: bool = False
    id: object = None  # the envelope's own
    source: object = None  # within which that id is unique


def recognise(document: Document) -> Envelope | None:
    """
    >>> recognise({"schema": None, "payload": {"op": "c", "after": {}}}), recognise({"payload": "text"})
    ('debezium', None)
    """
    if _is_cloud_event(document):
        return "cloudevents"
    if _is_change(document.get("payload") if _has_schema(document) else document):
        return "debezium"
    return "connect" if _has_schema(document) else None


def unwrap(document: Document, envelope: Envelope, unpacker: Unpacker, numeric: Container[str] = ()) -> Contents:
    """Raises EventError. For `numeric`, see `connect_types.typed`.

    >>> unwrap({"before": None, "after": {"part": 1}, "op": "u"}, "debezium", Unpacker())
    Contents(document={'part': 1}, is_update=True, id=None, source=None)
    """
    if envelope == "mail":  # which is no JSON, so the codec has opened it
        return Contents(document)
    if envelope == "cloudevents":
        return _cloud_event(document, unpacker) if _is_cloud_event(document) else Contents(document)
    schema = None
    if _has_schema(document) or (len(document) == 1 and isinstance(document.get("payload"), dict)):
        if document["payload"] is None:
            return Contents(None)
        schema = document.get("schema")
        document = _object(document["payload"], "payload", unpacker)
    if envelope == "debezium":
        return _change(document, schema, unpacker, numeric)
    return Contents(_object(typed(document, schema, unpacker, numeric), "payload", unpacker))


def key_id(data: bytes, unpacker: Unpacker) -> object:
    """The id in a structured key; None if the key is to be taken verbatim.

    >>> [key_id(key, Unpacker()) for key in (b'{"part": 2}', b'"p2"', b"Struct{part=2}", b"p2")]
    [2, 'p2', '2', None]
    """
    text = data.decode(errors="backslashreplace")
    if struct := _STRUCT.fullmatch(text):
        return struct[1]
    if text.startswith('"'):
        with suppress(orjson.JSONDecodeError):
            return orjson.loads(text)
    key = unpacker.unpack(text, 0)
    if not isinstance(key, dict) or not (len(key) == 1 or _has_schema(key)):
        return None
    if _has_schema(key):
        key = typed(key["payload"], key.get("schema"), unpacker)
    if isinstance(key, dict) and len(key) == 1:
        (field,) = key.values()
        if isinstance(field, str) and field.startswith("{"):  # Debezium's for MongoDB is JSON in a string
            held = unpacker.unpack(field, 1)
            field = field if from_mongodb(held) is held else held
        key = from_mongodb(scaled_decimal(field))
    return orjson.dumps(key).decode() if isinstance(key, dict | list) else key


def _has_schema(document: Document) -> bool:
    """Whether it is in Connect's envelope."""
    if "payload" not in document:
        return False
    schema = document.get("schema")
    if isinstance(schema, dict):
        return "type" in schema or len(document) == 2
    if "schema" in document:
        return schema is None and len(document) == 2
    return len(document) == 1 and _is_change(document["payload"])


def _is_change(value: object) -> bool:
    if not isinstance(value, dict) or value.get("op") not in _WITH_A_ROW + _WITH_NO_ROW:
        return False
    return "after" in value or "before" in value or isinstance(value.get("source"), dict)


def _is_cloud_event(document: Document) -> bool:
    return "specversion" in document and ("data" in document or "data_base64" in document or "source" in document)


def _change(document: Document, schema: object, unpacker: Unpacker, numeric: Container[str]) -> Contents:
    row = document
    if _is_change(document):
        operation = document["op"]
        if operation in _WITH_NO_ROW:
            return Contents(None)
        schema = members(schema).get("after")
        row = _object(document.get("after"), "after", unpacker)  # MongoDB's is a string
    else:  # perhaps a row that Debezium's ExtractNewRecordState has unwrapped, and marked
        operation = document.get("__op")
        if operation in _WITH_NO_ROW or document.get("__deleted") in ("true", True):
            return Contents(None)
    if schema:
        row = _object(typed(row, schema, unpacker, numeric), "after", unpacker)
    decoded: Document = {}
    for name, value in row.items():
        if type(value) is dict:
            decoded[name] = scaled_decimal(value)
        elif not (type(value) is str and value == _NOT_SENT):
            decoded[name] = value
    return Contents(decoded, operation == "u")


def _cloud_event(document: Document, unpacker: Unpacker) -> Contents:
    data = document.get("data")
    if data is None and isinstance(encoded := document.get("data_base64"), str):
        try:
            data = base64.b64decode(encoded).decode()
        except ValueError:
            raise EventError("not_an_object", "the envelope's 'data_base64' must be JSON text in base64") from None
    if data is None:
        return Contents(None)
    return Contents(_object(data, "data", unpacker), id=document.get("id"), source=document.get("source"))


def _object(value: object, name: str, unpacker: Unpacker) -> Document:
    held = unpacker.unpack(value, 1) if isinstance(value, str) else value
    if not isinstance(held, dict):
        raise EventError("not_an_object", f"the envelope's {name!r} must be a JSON object, not {shown(value)}")
    return held
