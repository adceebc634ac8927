"""Whether a Protobuf record is within the limits, found before it is parsed.

An empty message takes two bytes, yet the parser makes room for all its fields, and then each gets its default. So a
megabyte can stand for gigabytes. For most records their length alone shows that they are safe. Any other is first
*walked*: its fields' tags are followed through the schema, building nothing, and the memory that it would need is added
up. It may need as much as the largest JSON event can, which is about `_MEMORY_PER_BYTE` times the limit.
"""

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from streamnb.codecs.framed.decoder import cut_short, mismatch, read_varint, too_deep, too_large
from streamnb.schema.event_settings import Limits

_MEMORY_PER_BYTE = 32
_LEAST_MEMORY = 2**20  # so that a small limit does not refuse every record of a wide schema
_MESSAGE_BYTES = 120  # of memory, for a message's own objects
_VALUE_BYTES = 24
_DEEPEST = 100  # the parser's own limit, in messages
_VARINT, _EIGHT_BYTES, _WITH_LENGTH, _GROUP_START, _GROUP_END, _FOUR_BYTES = range(6)  # the wire types


class ProtobufBounds:
    def __init__(self, descriptor: Descriptor, limits: Limits) -> None:
        self._descriptor = descriptor
        self._limits = limits
        self._allowance = max(_MEMORY_PER_BYTE * limits.max_event_bytes, _LEAST_MEMORY)
        self._message_costs: dict[Descriptor, int] = {}
        self._value_costs: dict[FieldDescriptor, int] = {}
        pending = [descriptor]
        while pending:
            message = pending.pop()
            if message not in self._message_costs:
                self._value_costs |= {field: _value_cost(field) for field in message.fields}
                own = sum(len(field.name) + self._value_costs[field] for field in message.fields)
                self._message_costs[message] = _MESSAGE_BYTES + own
                pending += [field.message_type for field in message.fields if field.message_type]
        # A record of at most so many bytes needs no `check`. Its depth is left to the parser, and then to the pipeline.
        self.surely_within = self._allowance // max(self._message_costs.values())

    def check(self, framed: bytes, start: int) -> None:
        """Raises EventError."""
        room = self._allowance
        at = start
        # The messages that are open, each with its end. One that the schema does not have is None.
        open_messages: list[tuple[Descriptor | None, int]] = [(self._descriptor, len(framed))]
        while open_messages:
            message, end = open_messages[-1]
            if at > end:
                raise cut_short(framed) if at > len(framed) else mismatch(framed, "a field runs past its message")
            if at == end:
                open_messages.pop()
                continue
            tag, at = read_varint(framed, at)
            wire_type = tag & 7
            field = message.fields_by_number.get(tag >> 3) if message and tag < 2**32 else None
            inner = field.message_type if field else None
            length = 0
            if wire_type == _VARINT:
                _, at = read_varint(framed, at)
            elif wire_type == _WITH_LENGTH:
                length, at = read_varint(framed, at)
            elif wire_type in (_EIGHT_BYTES, _FOUR_BYTES):
                length = 8 if wire_type == _EIGHT_BYTES else 4
            elif wire_type == _GROUP_END:
                open_messages.pop()
            elif wire_type != _GROUP_START:
                raise mismatch(framed, f"there is no wire type {wire_type}")
            if at + length > len(framed):
                raise cut_short(framed)
            if wire_type == _GROUP_START or (inner and wire_type == _WITH_LENGTH):
                open_messages.append((inner, end if wire_type == _GROUP_START else at + length))
                room -= self._message_costs[inner] if inner else 0
            else:
                at += length
                if field:
                    room -= self._value_costs[field] * _most_values(field, wire_type, length)
            if room < 0:
                raise too_large(self._limits)
            if len(open_messages) > _DEEPEST:
                raise too_deep(self._limits)


def _value_cost(field: FieldDescriptor) -> int:
    """With the longest text that the schema can put in its place."""
    if field.enum_type:
        return _VALUE_BYTES + max(len(value.name) for value in field.enum_type.values)
    is_text = field.has_default_value and isinstance(field.default_value, str | bytes)
    return _VALUE_BYTES + (len(field.default_value) if is_text else 0)


def _most_values(field: FieldDescriptor, wire_type: int, length: int) -> int:
    """Repeated numbers are packed together, at one byte or more each."""
    is_text = field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
    return length if wire_type == _WITH_LENGTH and not is_text else 1
