"""JSON Schema: the text is JSON already, and the schema only says which values are Kafka Connect's logical types.

A record is not validated against its schema. Confluent's Java serializer does not do so by default, so a sound topic
holds records that would fail, over fields that nothing here reads. Each feature checks its own value.
"""

from urllib.parse import unquote

import orjson

from streamnb.codecs.framed.decoder import PREFIX_BYTES, FieldUses, UnusableSchema, cut_short, mismatch
from streamnb.codecs.json_text import check_limits, loads
from streamnb.errors import EventError
from streamnb.records import RegisteredSchema
from streamnb.schema import connect_types
from streamnb.schema.event_settings import Limits
from streamnb.schema.paths import Unpacker

_MOST_PARTS = 200_000  # of a schema with its `$ref`s written out, which can be exponential in its length
_ConnectSchema = dict[str, object]


class JsonSchemaDecoder:
    def __init__(self, schema: RegisteredSchema, limits: Limits, uses: FieldUses) -> None:
        self._limits = limits
        self._convert = None
        texts = schema.references | {"": schema.text}
        if any(map(connect_types.is_named_in, texts.values())):
            try:
                as_connect = _Translation({name: orjson.loads(text) for name, text in texts.items()}).of_reference("#")
                self._convert = connect_types.converter(as_connect, "", Unpacker(), uses.is_number)
            except (orjson.JSONDecodeError, RecursionError) as error:
                raise UnusableSchema(f"{type(error).__name__}: {error}") from None

    def to_json(self, framed: bytes) -> bytes:
        text = framed[PREFIX_BYTES:]
        if self._convert:
            check_limits(text, self._limits)
        try:
            document = loads(text)
        except EventError as error:
            check_limits(text, self._limits)
            raise (cut_short(framed) if _is_unfinished(text) else mismatch(framed, error.message)) from None
        return orjson.dumps(self._convert(document)) if self._convert else text


class _Translation:
    """Turns a JSON Schema back into the Connect schema that JsonSchemaConverter made it from."""

    def __init__(self, documents: dict[str, object]) -> None:
        """`documents` are the schema's references by name, and its own under the empty name."""
        self._documents = documents
        self._open: list[tuple[str, str]] = []  # the references being followed: a document's name, and a pointer
        self._parts = 0

    def of_reference(self, reference: str) -> _ConnectSchema:
        """Translate what a `$ref` points to. One that leads nowhere, or back to itself, has no logical types."""
        name, _, pointer = reference.partition("#")
        name = name or (self._open[-1][0] if self._open else "")
        if (name, pointer) in self._open:
            return {}
        found = self._documents.get(name)
        for step in unquote(pointer).split("/")[1:]:
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        self._open.append((name, pointer))
        translated = self._of(found)
        self._open.pop()
        return translated

    def _of(self, schema: object) -> _ConnectSchema:
        self._parts += 1
        if self._parts > _MOST_PARTS:
            raise UnusableSchema(f"with its references written out, it has over {_MOST_PARTS:,} parts")
        match schema:
            case {"$ref": str(reference)}:
                return self.of_reference(reference)
            case {"oneOf": [{"type": "null"}, value] | [value, {"type": "null"}]}:  # an optional field
                return self._of(value)
            case {"items": items}:
                return {"items": self._of(items)}
            case {"properties": dict(properties), **rest}:
                fields = [self._of(each) | {"field": name} for name, each in properties.items()]
                return {"name": rest.get("title"), "fields": fields}
            case {"additionalProperties": values}:
                return {"values": self._of(values)}
            case {"title": name, **rest}:
                return {"name": name, "parameters": rest.get("connect.parameters")}
        return {}


def _is_unfinished(text: bytes) -> bool:
    text = text.lstrip()
    return not text or (text.startswith(b"{") and text.count(b"{") > text.count(b"}"))
