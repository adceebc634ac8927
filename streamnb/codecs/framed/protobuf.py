"""Protobuf, parsed by Google's library.

After the prefix come the *message indexes*, which say which of the schema's messages this is; Apicurio's serializer
writes the message's name there instead. The library's own conversion to JSON is not used: it is slow, and it writes
64-bit integers as strings. The rules of ours:

1. A field has its name as the schema spells it, and an enum's value is its name.
2. A field that cannot tell "unset" from its default has that default, since the producer left it out to save bytes.
   So has one with a declared `[default = ...]`. Any other that is unset is absent.
3. A default never passes for a label, or no event would be predicted and all would be learned as one class. An empty
   string is no label, and nor is an enum's `..._UNSPECIFIED` zero, by Google's convention. Any other label must be
   able to be unset, unless the config says that its default is meant.
4. Feedback that sets no feature gets no feature's default. A late label would be an event of zeros, and an erasure
   would be no erasure.
5. Timestamps, durations, wrappers, `Struct` and Confluent's `Decimal` are the values that they stand for.
"""

from base64 import b64encode
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import orjson
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from streamnb.codecs.framed.decoder import PREFIX_BYTES, FieldUses, mismatch, read_zigzag, schema_id, too_deep
from streamnb.codecs.framed.proto_files import ProtoFile
from streamnb.codecs.framed.protobuf_bounds import ProtobufBounds
from streamnb.errors import ConfigError, shown
from streamnb.records import RegisteredSchema
from streamnb.schema import logical_types
from streamnb.schema.event_settings import ERASE, RETRACT, Limits
from streamnb.schema.paths import root

_Convert = Callable[[Any], object]  # from a field's value as the library gives it
_TIMESTAMP = "google.protobuf.Timestamp"
_WELL_KNOWN = "google/protobuf/", "confluent/"
_WRAPPERS = "google/protobuf/wrappers.proto"


class _Misfit(Exception):
    pass


class _MessageType(NamedTuple):
    parse: Callable[[bytes], Message]
    convert: _Convert
    bounds: ProtobufBounds


class ProtobufDecoder:
    def __init__(self, schema: RegisteredSchema, limits: Limits, uses: FieldUses) -> None:
        self._file = ProtoFile(schema)
        self._limits = limits
        self._uses = uses
        self._converters = _Converters(uses)
        self._types: dict[Descriptor, _MessageType] = {}
        self._by_indexes: dict[tuple[int, ...], Descriptor] = {}
        # Apicurio's head is a message of its own, after its length, whose one field holds the name.
        names = {each.name.encode(): each for each in self._file.messages if len(each.name) < 126}
        self._by_head = {bytes([len(name) + 2, 0x0A, len(name)]) + name: each for name, each in names.items()}
        self._first: _MessageType | None = None

    def to_json(self, framed: bytes) -> bytes:
        start = PREFIX_BYTES + 1
        message_type = self._first
        if message_type is None or len(framed) < start or framed[PREFIX_BYTES]:  # a lone zero stands for the first
            descriptor, start = self._read_head(framed)
            message_type = self._types.get(descriptor) or self._make_type(descriptor, framed)
        parse, convert, bounds = message_type
        if len(framed) > bounds.surely_within:
            bounds.check(framed, start)
        try:
            return orjson.dumps(convert(parse(framed[start:])), option=orjson.OPT_SERIALIZE_NUMPY)
        except DecodeError:
            bounds.check(framed, start)  # which may know the cause
            raise mismatch(framed, "a field is damaged, or a string is not UTF-8") from None
        except _Misfit as cause:
            raise mismatch(framed, str(cause)) from None
        except orjson.JSONEncodeError:  # proto2 lets a string hold any bytes
            raise mismatch(framed, "a string is not UTF-8") from None
        except RecursionError:
            raise too_deep(self._limits) from None

    def _read_head(self, framed: bytes) -> tuple[Descriptor, int]:
        """Find which message a record is, and where its fields begin."""
        head = framed[PREFIX_BYTES : PREFIX_BYTES + 1 + framed[PREFIX_BYTES]] if len(framed) > PREFIX_BYTES else b""
        if head in self._by_head:
            return self._by_head[head], PREFIX_BYTES + len(head)
        count, at = read_zigzag(framed, PREFIX_BYTES)
        if not 0 <= count <= self._limits.max_depth:
            raise mismatch(framed, "it does not begin with Protobuf's message indexes")
        indexes = []
        for _ in range(count):
            index, at = read_zigzag(framed, at)
            indexes.append(index)
        path = tuple(indexes) or (0,)
        if path not in self._by_indexes:
            if not (found := self._file.message_at(path)):
                raise mismatch(framed, f"the schema has no message at the indexes {list(path)}")
            self._by_indexes[path] = found
        return self._by_indexes[path], at

    def _make_type(self, descriptor: Descriptor, framed: bytes) -> _MessageType:
        for path in self._uses.explicit_labels:
            if (field := _field_at(descriptor, path)) and (default := _default_class(field)):
                raise _implicit_label(path, default, descriptor, schema_id(framed))
        try:
            convert = self._converters.of_record(descriptor)
        except RecursionError:
            raise too_deep(self._limits) from None
        made = _MessageType(GetMessageClass(descriptor).FromString, convert, ProtobufBounds(descriptor, self._limits))
        self._types[descriptor] = made
        if descriptor is self._file.messages[0]:
            self._first = made
        return made


def _field_at(descriptor: Descriptor, path: str) -> FieldDescriptor | None:
    name, _, rest = path.partition(".")
    field = descriptor.fields_by_name.get(name)
    if field is None or not rest:
        return field
    return field.message_type and _field_at(field.message_type, rest)


def _default_class(field: FieldDescriptor) -> str | None:
    """The class that a label in this field would have when its producer set none, if any."""
    if field.has_presence or field.is_repeated or field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return None
    if field.enum_type:
        first: str = field.enum_type.values[0].name
        return None if first.endswith("UNSPECIFIED") else first
    return "false" if field.type == field.TYPE_BOOL else "0"


def _implicit_label(path: str, default: str, message: Descriptor, number: int) -> ConfigError:
    return ConfigError(
        f"in the Protobuf message {shown(message.name)} of schema {number}, the label {shown(path)} cannot be unset, "
        f"so every event with no label would be learned as {shown(default)}. Declare the field `optional`; with "
        "Kafka Connect's ProtobufConverter, set optional.for.nullables=true. To make this schema's records dead "
        f"letters, add {number} to kafka.schema_registry.skip_schemas. If every such record is truly labeled, set "
        "kafka.schema_registry.accept_default_labels = true"
    )


class _Converters:
    """Makes, once for each type, the function that turns its values into JSON's."""

    def __init__(self, uses: FieldUses) -> None:
        self._uses = uses
        self._made: dict[str, _Convert] = {}

    def of_record(self, descriptor: Descriptor) -> _Convert:
        """For a message that is a whole record, and so may be feedback."""
        convert = self.of_message(descriptor)
        is_feature = self._uses.is_feature
        if is_feature is None or descriptor.file.name.startswith(_WELL_KNOWN):
            return convert
        features = {field.name for field in descriptor.fields if is_feature(field.name)}
        labels = [name for name in map(root, self._uses.labels) if name in descriptor.fields_by_name]
        orders = [name for name in (RETRACT, ERASE) if name in descriptor.fields_by_name and name not in features]
        if not (features and (labels or orders)):
            return convert

        def convert_record(message: Message) -> object:
            document: Any = convert(message)
            is_feedback = any(document.get(name) not in (None, "") for name in labels) or any(map(document.get, orders))
            if is_feedback and features.isdisjoint(field.name for field, _ in message.ListFields()):
                return {name: value for name, value in document.items() if name not in features or name in labels}
            return document

        return convert_record

    def of_message(self, descriptor: Descriptor) -> _Convert:
        name = descriptor.full_name
        if name not in self._made:
            self._made[name] = lambda message: self._made[name](message)  # for a type that holds itself
            self._made[name] = self._of_well_known(descriptor) or self._of_fields(descriptor)
        return self._made[name]

    def _of_fields(self, descriptor: Descriptor) -> _Convert:
        fields = list(descriptor.fields)
        declared = [field for field in fields if field.has_default_value and not self._uses.is_label(field.name)]
        always = [field.name for field in fields if not field.has_presence or field in declared]
        if_set = [field.name for field in fields if field.name not in always]
        required = [field.name for field in fields if field.is_required]
        converters = [(field.name, convert) for field in fields if (convert := self._of_field(field))]
        read_always = attrgetter(*always, "DESCRIPTOR", "DESCRIPTOR")  # padded, so that it always gives a tuple

        def convert_message(message: Message) -> object:
            # The parser sets a field of the wrong type aside, which would silently leave it at its default.
            if unknown := UnknownFieldSet(message):
                for each in unknown:
                    if field := descriptor.fields_by_number.get(each.field_number):
                        raise _Misfit(f"the field {field.name!r} holds another type than the schema says")
            for name in required:
                if not message.HasField(name):
                    raise _Misfit(f"the required field {name!r} is missing")
            document = dict(zip(always, read_always(message)))
            for name in if_set:
                if message.HasField(name):
                    document[name] = getattr(message, name)
            for name, convert in converters:
                if name in document:
                    document[name] = convert(document[name])
            return document

        return convert_message

    def _of_field(self, field: FieldDescriptor) -> _Convert | None:
        """None if its value is JSON's already."""
        if field.message_type and field.message_type.GetOptions().map_entry:
            of_value = self._of_single(field.message_type.fields_by_name["value"]) or (lambda value: value)
            # Sorted, since the library's order changes from one process to the next.
            return lambda entries: {_key_text(key): of_value(entries[key]) for key in sorted(entries)}
        convert = self._of_single(field)
        if not field.is_repeated:
            return convert
        return (lambda items: list(map(convert, items))) if convert else list

    def _of_single(self, field: FieldDescriptor) -> _Convert | None:
        if field.message_type:
            if field.message_type.full_name == _TIMESTAMP and self._uses.is_number(field.name):
                return lambda message: message.seconds * 1000 + message.nanos // 10**6
            return self.of_message(field.message_type)
        if field.enum_type:
            names: dict[int, str | None] = {value.number: value.name for value in reversed(field.enum_type.values)}
            if self._uses.is_label(field.name) and (names.get(0) or "").endswith("UNSPECIFIED"):
                names[0] = None
            return lambda number: names.get(number, number)
        if field.type == FieldDescriptor.TYPE_BYTES:
            return lambda data: b64encode(data).decode()
        if self._uses.is_weight(field.name) and not field.has_presence:
            return lambda weight: weight or None  # no label weighs nothing, so it was left unset
        if field.type == FieldDescriptor.TYPE_FLOAT:
            return np.float32  # so that 298.1 is not written as 298.1000061035156
        return None

    def _of_well_known(self, descriptor: Descriptor) -> _Convert | None:
        name = descriptor.full_name
        if not descriptor.file.name.startswith(_WELL_KNOWN):
            return None
        if name == _TIMESTAMP:
            return lambda message: logical_types.timestamp(message.seconds * 10**9 + message.nanos, 10**9)
        if name == "google.protobuf.Duration":
            return lambda message: message.seconds + message.nanos / 10**9
        if name == "confluent.type.Decimal":
            return lambda message: logical_types.decimal(message.value, message.scale)
        if descriptor.file.name in (_WRAPPERS, "google/protobuf/struct.proto"):
            # Each of these has one field, or one that is set, and stands for it.
            of_fields: Any = self._of_fields(descriptor)
            is_null = name == "google.protobuf.Value"
            return lambda message: (
                None if is_null and message.HasField("null_value") else next(iter(of_fields(message).values()), None)
            )
        return None


def _key_text(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)
