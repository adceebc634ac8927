"""Protobuf, parsed by Google's library.

After the prefix come the *message indexes*, which say which of the schema's messages this is. The library's own
conversion to JSON is not used: it is slow, and it writes 64-bit integers as strings. The rules of ours:

1. A field has its name as the schema spells it, and an enum's value is its name.
2. A field that cannot tell "unset" from its default has that default, since the producer left it out to save bytes.
   So has one with a declared `[default = ...]`. Any other that is unset is absent.
3. The one exception is a label whose enum is at an `..._UNSPECIFIED` zero, which by Google's convention means that
   there is none. It would otherwise be learned as a class, and no event would be predicted.
4. Timestamps, durations, wrappers, `Struct` and Confluent's `Decimal` are the values that they stand for.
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

from streamnb.codecs.framed.decoder import PREFIX_BYTES, FieldUses, UnusableSchema, mismatch, read_zigzag, too_deep
from streamnb.codecs.framed.proto_files import file_descriptor
from streamnb.codecs.framed.protobuf_bounds import ProtobufBounds
from streamnb.records import RegisteredSchema
from streamnb.schema import logical_types
from streamnb.schema.settings import Limits

_Convert = Callable[[Any], object]  # from a field's value as the library gives it
_TIMESTAMP = "google.protobuf.Timestamp"
_WRAPPERS = "google/protobuf/wrappers.proto"


class _Misfit(Exception):
    pass


class _MessageType(NamedTuple):
    parse: Callable[[bytes], Message]
    convert: _Convert
    bounds: ProtobufBounds


class ProtobufDecoder:
    def __init__(self, schema: RegisteredSchema, limits: Limits, uses: FieldUses) -> None:
        self._file = file_descriptor(schema)
        self._limits = limits
        self._converters = _Converters(uses)
        self._types: dict[tuple[int, ...], _MessageType] = {}  # by their indexes
        try:
            self._first = self._find_type((0,), b"") if self._file.message_types_by_name else None
        except RecursionError:
            raise UnusableSchema("its messages are nested too deeply") from None

    def to_json(self, framed: bytes) -> bytes:
        start = PREFIX_BYTES + 1
        message_type = self._first
        if message_type is None or len(framed) < start or framed[PREFIX_BYTES]:  # a lone zero stands for the first
            message_type, start = self._read_indexes(framed)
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

    def _read_indexes(self, framed: bytes) -> tuple[_MessageType, int]:
        count, at = read_zigzag(framed, PREFIX_BYTES)
        if not 0 <= count <= self._limits.max_depth:
            raise mismatch(framed, "it does not begin with Protobuf's message indexes")
        indexes = []
        for _ in range(count):
            index, at = read_zigzag(framed, at)
            indexes.append(index)
        path = tuple(indexes) or (0,)
        return self._types.get(path) or self._find_type(path, framed), at

    def _find_type(self, path: tuple[int, ...], framed: bytes) -> _MessageType:
        choices: list[Descriptor] = list(self._file.message_types_by_name.values())
        for index in path:
            if not 0 <= index < len(choices):
                raise mismatch(framed, f"the schema has no message at the indexes {list(path)}")
            descriptor = choices[index]
            choices = list(descriptor.nested_types)
        convert = self._converters.of_message(descriptor)
        found = _MessageType(GetMessageClass(descriptor).FromString, convert, ProtobufBounds(descriptor, self._limits))
        self._types[path] = found
        return found


class _Converters:
    """Makes, once for each type, the function that turns its values into JSON's."""

    def __init__(self, uses: FieldUses) -> None:
        self._uses = uses
        self._made: dict[str, _Convert] = {}

    def of_message(self, descriptor: Descriptor) -> _Convert:
        name = descriptor.full_name
        if name not in self._made:
            self._made[name] = lambda message: self._made[name](message)  # for a type that holds itself
            self._made[name] = self._of_well_known(descriptor) or self._of_fields(descriptor)
        return self._made[name]

    def _of_fields(self, descriptor: Descriptor) -> _Convert:
        fields = list(descriptor.fields)
        always = [field.name for field in fields if not field.has_presence or field.has_default_value]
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
        if field.type == FieldDescriptor.TYPE_FLOAT:
            return np.float32  # so that 298.1 is not written as 298.1000061035156
        return None

    def _of_well_known(self, descriptor: Descriptor) -> _Convert | None:
        name = descriptor.full_name
        if not descriptor.file.name.startswith(("google/protobuf/", "confluent/")):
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
