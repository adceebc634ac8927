"""Framed records to JSON text, in front of the pipeline.

A *framed* value or key is a zero byte, a schema's id, and then Avro, Protobuf or JSON. No JSON text begins with a zero
byte, so framed and plain records can share a topic. The rules:

1. *Everything after this module sees JSON.* The ledger and a cluster's log keep that text, so a stored event needs no
   schema, and it is read the second time exactly as it was the first.
2. *The record itself is not changed.* A dead letter has the bytes that came, and a prediction has its event's key.
3. *The result depends only on the records and on the schemas given.* Nothing is fetched here; see `runtime.schemas`.
4. *Each record is read with its writer's schema*, and fields are then found by name. That is all that evolution needs.
5. *A few bytes can stand for gigabytes.* So each decoder checks the limits before it builds anything, and a batch is
   cut short once its text is large.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import orjson

from streamnb.codecs.framed.decoder import PREFIX_BYTES, Decoder, FieldUses, UnusableSchema, schema_id, too_large
from streamnb.codecs.json_text import loads
from streamnb.errors import EventError, missing_extra, shown
from streamnb.records import Batch, Record, RegisteredSchema
from streamnb.schema.settings import Limits

_BATCH_BYTES = 2**24
_LARGEST_ID = 2**31 - 1  # a registry takes a larger one for a bad URL, and not for an unknown schema
_BINARY_KEY_LENGTHS = 8, 16  # a Java Long and a UUID, which may begin with a zero byte and yet have no frame
_KEY, _VALUE, _HEADERS = map(attrgetter, ("key", "value", "headers"))
_FIRST_BYTE = itemgetter(0)
_PREFIX = itemgetter(slice(PREFIX_BYTES))
_ID_IN_HEADER = (
    "its schema is named in the header __value_schema_id, which streamnb does not read. "
    "Have the producer put the schema's id before the value, as it does by default"
)


class Wanted(NamedTuple):
    schema_id: int
    row: int  # the first record that needs it
    is_guess: bool  # only keys that may well have no frame point to it


class Unframer:
    """
    >>> schemas = {7: RegisteredSchema(7, "AVRO", '{"type": "map", "values": "int"}', {}, "")}
    >>> values = [b"\\0\\0\\0\\0\\7" + b"\\2\\2x\\6\\0", b'{"x":4}']
    >>> unframer = Unframer(schemas, Limits(), FieldUses())
    >>> unframer.batch([Record("parts", 0, 0, 0, None, value, ()) for value in values]).values
    [b'{"x":3}', b'{"x":4}']
    """

    def __init__(self, schemas: Mapping[int, RegisteredSchema] | None, limits: Limits, uses: FieldUses) -> None:
        """`schemas` may grow later. None means that there is no registry, and records then pass as they are."""
        self._schemas = schemas
        self._limits = limits
        self._uses = uses
        self._decoders: dict[bytes, Decoder] = {}  # by prefix

    def wanted(self, records: Sequence[Record], settled: Collection[int]) -> list[Wanted]:
        """The schemas that the records name, other than those `settled`, in the order in which they are needed."""
        prefixes = _prefixes(map(_VALUE, records)) | _prefixes(map(_KEY, records))
        if all(not _has_frame(prefix) or schema_id(prefix) in settled for prefix in prefixes):
            return []
        found: dict[int, Wanted] = {}
        for row, record in enumerate(records):
            for data in (record.value, record.key):
                if data and _has_frame(data) and (number := schema_id(data)) not in settled:
                    is_guess = data is not record.value and _may_be_binary(data)
                    first = found.get(number, Wanted(number, row, is_guess))
                    found[number] = first._replace(is_guess=first.is_guess and is_guess)
        return list(found.values())

    def prepare(self, schema: RegisteredSchema) -> None:
        """Make its decoder. Raises UnusableSchema, or ConfigError if its format's library is not installed."""
        self._decoders[b"\0" + schema.id.to_bytes(4)] = _decoder(schema, self._limits, self._uses)

    def batch(self, records: Sequence[Record]) -> Batch:
        """Of the first records: at least one, and nearly always all."""
        if self._schemas is None:
            return Batch.of(records)
        decoders = self._decoders
        longest = self._limits.max_event_bytes
        values: list[bytes | None] = list(map(_VALUE, records))
        faults = _ids_in_headers(records) if any(map(_HEADERS, records)) else {}
        size = 0
        for row, value in enumerate(values):
            if not value or value[0] or len(value) > longest or row in faults:  # one too long is rejected as any other
                continue
            try:
                text = (decoders.get(value[:PREFIX_BYTES]) or self._find_decoder(value)).to_json(value)
            except EventError as error:
                faults[row] = error.reason, error.message
                continue
            size += len(text)
            if len(text) <= longest:
                values[row] = text
            else:
                faults[row] = "too_large", too_large(self._limits).message
            if size > _BATCH_BYTES:
                del values[row + 1 :]
                faults = {earlier: fault for earlier, fault in faults.items() if earlier <= row}
                break
        return Batch(values, records.__getitem__, faults, self._key)

    def _key(self, key: bytes) -> bytes:
        """The text of a string, of a number, or of a structure's only field. Any other structure is its JSON."""
        if not _has_frame(key):
            return key
        try:
            text = (self._decoders.get(key[:PREFIX_BYTES]) or self._find_decoder(key)).to_json(key)
        except EventError as error:
            if _may_be_binary(key):
                return key
            raise EventError(error.reason, f"the id is the record's key, which cannot be read: {error}") from None
        content = loads(text)
        if isinstance(content, dict) and len(content) == 1:
            (content,) = content.values()
        if content is None:
            return b""
        return content.encode() if isinstance(content, str) else orjson.dumps(content)

    def _find_decoder(self, framed: bytes) -> Decoder:
        if len(framed) < PREFIX_BYTES:
            raise EventError("schema_mismatch", "the record is cut short, inside the id of its schema")
        schema = (self._schemas or {}).get(schema_id(framed))
        if schema is None:
            raise EventError("unknown_schema", f"the schema registry has no schema with the id {schema_id(framed)}")
        self.prepare(schema)
        return self._decoders[framed[:PREFIX_BYTES]]


def in_batches(lists: Iterable[Sequence[Record]], unframe: Callable[[Sequence[Record]], Batch]) -> Iterator[Batch]:
    """All the records, for a caller that cannot put any back."""
    for records in lists:
        while records:
            batch = unframe(records)
            yield batch
            records = records[len(batch.values) :]


def _has_frame(data: bytes) -> bool:
    return len(data) >= PREFIX_BYTES and not data[0] and schema_id(data) <= _LARGEST_ID


def _prefixes(parts: Iterable[bytes | None]) -> set[bytes]:
    """Of values or keys; it may hold those of unframed ones too. There is no Python loop, since every batch pays it."""
    present = list(filter(None, parts))
    return set(map(_PREFIX, present)) if 0 in map(_FIRST_BYTE, present) else set()


def _ids_in_headers(records: Sequence[Record]) -> dict[int, tuple[str, str]]:
    """As faults. JSON needs no schema to be read, wherever its id is."""
    return {
        row: ("unknown_schema", _ID_IN_HEADER)
        for row, record in enumerate(records)
        if record.value and "__value_schema_id" in dict(record.headers) and not record.value.startswith(b"{")
    }


def _may_be_binary(key: bytes) -> bool:
    return len(key) in _BINARY_KEY_LENGTHS or not schema_id(key)


def _decoder(schema: RegisteredSchema, limits: Limits, uses: FieldUses) -> Decoder:
    """Only the library of a format that is met gets imported."""
    if schema.format == "AVRO":
        try:
            from streamnb.codecs.framed.avro import AvroDecoder
        except ImportError:
            raise missing_extra("reading Avro", "avro", "fastavro") from None
        return AvroDecoder(schema, limits, uses)
    if schema.format == "PROTOBUF":
        try:
            from streamnb.codecs.framed.protobuf import ProtobufDecoder

            return ProtobufDecoder(schema, limits, uses)
        except ImportError:
            packages = "protobuf googleapis-common-protos grpcio-tools"
            raise missing_extra("reading Protobuf", "protobuf", packages) from None
    if schema.format == "JSON":
        try:
            from streamnb.codecs.framed.json_schema import JsonSchemaDecoder
        except ImportError:
            raise missing_extra("reading JSON Schema", "json-schema", "jsonschema-rs") from None
        return JsonSchemaDecoder(schema, limits)
    raise UnusableSchema(f"its type is {shown(schema.format)}, and not AVRO, PROTOBUF or JSON")
