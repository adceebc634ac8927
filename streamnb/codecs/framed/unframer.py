"""Framed records to JSON text, in front of the pipeline.

A *framed* value or key is a zero byte, a schema's id, and then Avro, Protobuf or JSON. No JSON text begins with a zero
byte, so framed and plain records can share a topic. The rules:

1. *Everything after this module sees JSON.* The ledger and a cluster's log keep that text, so a stored event needs no
   schema, and it is read the second time exactly as it was the first.
2. *The record itself is not changed.* A dead letter has the bytes that came, and a prediction has its event's key.
3. *The result depends only on the records and on the schemas given.* Nothing is fetched here; see `deployment.schemas`.
4. *Each record is read with its writer's schema*, and fields are then found by name. That is all that evolution needs.
5. *A few bytes can stand for gigabytes.* So each decoder checks the limits before it builds anything, and a batch is
   cut short once its text is large.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress
from operator import attrgetter, itemgetter
from typing import NamedTuple

import orjson

from streamnb.codecs.framed.decoder import PREFIX_BYTES, Decoder, FieldUses, UnusableSchema, schema_id, too_large
from streamnb.codecs.framed.json_schema import JsonSchemaDecoder
from streamnb.codecs.json_text import loads
from streamnb.errors import EventError, missing_extra, shown
from streamnb.records import Batch, Record, RegisteredSchema
from streamnb.schema.event_settings import Limits

_BATCH_BYTES = 2**24
_LARGEST_ID = 2**31 - 1  # a registry takes a larger one for a bad URL, and not for an unknown schema
_APICURIO_PREFIX_BYTES = 9
_BINARY_KEY_LENGTHS = 8, 16  # a Java Long and a UUID, which may begin with a zero byte and yet have no frame
_TOPIC, _KEY, _VALUE, _HEADERS = map(attrgetter, ("topic", "key", "value", "headers"))
_FIRST_BYTE = itemgetter(0)
_PREFIX = itemgetter(slice(PREFIX_BYTES))
SKIPPED = "SKIPPED"  # as a schema's format: the config says that its records are dead letters
# Apicurio 2 frames by a "global id". Its Confluent-compatible API goes by other ids, and would give the wrong schema.
_APICURIO_REMEDY = (
    "Set apicurio.registry.headers.enabled=false and apicurio.registry.use-id=contentId in the producer, "
    "and with Apicurio 2 also apicurio.registry.as-confluent=true"
)
_ID_HEADERS = {  # each with its remedy
    "__value_schema_id": "Have the producer put the schema's id before the value, as it does by default",
    **{f"apicurio.value.{name}": _APICURIO_REMEDY for name in ("globalId", "contentId", "contentHash", "artifactId")},
}


class Use(NamedTuple):
    """A schema's id, and where it was met. A registry with several contexts needs both to find the schema."""

    schema_id: int
    topic: str
    part: str  # "value" or "key"

    @property
    def subject(self) -> str:
        return f"{self.topic}-{self.part}"


class Wanted(NamedTuple):
    use: Use
    rows: list[int]  # the records that need it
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

    def wanted(self, records: Sequence[Record], settled: Collection[Use]) -> list[Wanted]:
        """The schemas that the records name, other than those `settled`, in the order in which they are needed."""
        if all(use in settled for use in [*_uses(records, _VALUE, "value"), *_uses(records, _KEY, "key")]):
            return []
        found: dict[Use, Wanted] = {}
        unread = _ids_in_headers(records)
        for row, record in enumerate(records):
            for part, data in (("value", record.value), ("key", record.key)):
                if not data or not _has_frame(data) or row in unread:
                    continue
                if (use := Use(schema_id(data), record.topic, part)) not in settled:
                    is_guess = part == "key" and len(data) in _BINARY_KEY_LENGTHS
                    first = found.get(use) or Wanted(use, [], is_guess)
                    first.rows.append(row)
                    found[use] = first._replace(is_guess=first.is_guess and is_guess)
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
            if len(key) in _BINARY_KEY_LENGTHS:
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
        number = schema_id(framed)
        schema = (self._schemas or {}).get(number)
        if schema is None and not number and len(framed) >= _APICURIO_PREFIX_BYTES:
            long_id = int.from_bytes(framed[1:_APICURIO_PREFIX_BYTES])
            cause = f"it seems to begin with Apicurio's id of 8 bytes ({long_id}), which streamnb does not read"
            raise EventError("unknown_schema", f"{cause}. {_APICURIO_REMEDY}")
        if schema is None:
            raise EventError("unknown_schema", f"the schema registry has no schema with the id {number}")
        self.prepare(schema)
        return self._decoders[framed[:PREFIX_BYTES]]


class _Skipped:
    def to_json(self, framed: bytes) -> bytes:
        raise EventError("unknown_schema", f"its schema, {schema_id(framed)}, is in kafka.schema_registry.skip_schemas")


def in_batches(lists: Iterable[Sequence[Record]], unframe: Callable[[Sequence[Record]], Batch]) -> Iterator[Batch]:
    """All the records, for a caller that cannot put any back."""
    for records in lists:
        while records:
            batch = unframe(records)
            yield batch
            records = records[len(batch.values) :]


def _has_frame(data: bytes) -> bool:
    return len(data) >= PREFIX_BYTES and not data[0] and 0 < schema_id(data) <= _LARGEST_ID


def _uses(records: Sequence[Record], data_of: Callable[[Record], bytes | None], part: str) -> list[Use]:
    """Those of the records' values, or of their keys. There is no Python loop for each, since every batch pays it."""
    parts = list(map(data_of, records))
    present = list(filter(None, parts))
    if 0 not in map(_FIRST_BYTE, present):
        return []
    distinct = set(zip(map(_PREFIX, present), compress(map(_TOPIC, records), parts)))
    return [Use(schema_id(prefix), topic, part) for prefix, topic in distinct if _has_frame(prefix)]


def _ids_in_headers(records: Sequence[Record]) -> dict[int, tuple[str, str]]:
    """As faults. JSON needs no schema to be read, wherever its id is."""
    return {
        row: ("unknown_schema", f"its schema is named in the header {name}, which streamnb does not read. {remedy}")
        for row, record in enumerate(records)
        for name, _ in record.headers
        if (remedy := _ID_HEADERS.get(name)) and record.value and not record.value.startswith(b"{")
    }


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
        return JsonSchemaDecoder(schema, limits, uses)
    if schema.format == SKIPPED:
        return _Skipped()
    raise UnusableSchema(f"its type is {shown(schema.format)}, and not AVRO, PROTOBUF or JSON")
