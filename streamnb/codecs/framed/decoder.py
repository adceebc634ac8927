"""What each format's decoder is, and the errors that they share."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from streamnb.errors import EventError, StreamnbError
from streamnb.schema.event_settings import Limits

PREFIX_BYTES = 5  # a zero, and the schema's id as a big-endian 32-bit integer


class UnusableSchema(StreamnbError):
    """The registry gave a schema that no decoder can be made from."""


class FieldUses(NamedTuple):
    """How the config reads an event's fields, as far as a decoder must know.

    The methods compare only a path's last step, since one type in a schema may stand at several paths.
    """

    labels: Sequence[str] = ()
    numbers: Sequence[str] = ()  # a time stays a count here, and does not become text
    weight: str | None = None
    # The rest is for Protobuf, which sends nothing for a field at its default.
    explicit_labels: Sequence[str] = ()  # whole paths, at which a default must not pass for a label
    is_feature: Callable[[str], bool] | None = None  # of a top-level field; None if there are no late labels

    def is_label(self, name: str) -> bool:
        return any(path.rpartition(".")[2] == name for path in self.labels)

    def is_weight(self, name: str) -> bool:
        return (self.weight or "").rpartition(".")[2] == name

    def is_number(self, name: str) -> bool:
        return any(fnmatchcase(name.rpartition(".")[2], path.rpartition(".")[2]) for path in self.numbers)


class Decoder(Protocol):
    """For the records of one schema."""

    def to_json(self, framed: bytes) -> bytes:
        """`framed` still has its prefix. Its memory is bounded by the limits.

        Raises EventError, or ConfigError if no record of its type can be read under this config.
        """


def mismatch(framed: bytes, cause: str) -> EventError:
    return EventError("schema_mismatch", f"the record does not fit its schema (id {schema_id(framed)}): {cause}")


def cut_short(framed: bytes) -> EventError:
    return mismatch(framed, f"it is cut short, after {len(framed):,} bytes")


def too_large(limits: Limits) -> EventError:
    return EventError("too_large", f"once decoded, the event is over limits.max_event_bytes ({limits.max_event_bytes})")


def too_deep(limits: Limits) -> EventError:
    return EventError("too_deep", f"the event is nested deeper than limits.max_depth ({limits.max_depth})")


def schema_id(framed: bytes) -> int:
    return int.from_bytes(framed[1:PREFIX_BYTES])


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned integer as both Avro and Protobuf write it, and where it ends.

    >>> read_varint(b"\\xac\\x02", 0)
    (300, 2)
    """
    value = 0
    for shift in range(0, 64, 7):
        if at >= len(data):
            raise cut_short(data)
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80 and value < 2**64:
            return value, at
    raise mismatch(data, "an integer has more than 64 bits")


def read_zigzag(data: bytes, at: int) -> tuple[int, int]:
    """A signed one."""
    value, at = read_varint(data, at)
    return (value >> 1) ^ -(value & 1), at
