"""What transports and the pipeline hand to each other."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

Headers = Sequence[tuple[str, bytes | None]]


class Record(NamedTuple):
    """One input. From a file, `topic` is the file's name, `partition` is -1 and `offset` is the line."""

    topic: str
    partition: int
    offset: int
    timestamp: int  # milliseconds
    key: bytes | None
    value: bytes | None
    headers: Headers

    @property
    def position(self) -> str | int:
        return self.offset if self.partition < 0 else f"{self.topic}:{self.partition}:{self.offset}"


class Batch(NamedTuple):
    """Records in the order in which they are processed. Most are only ever needed for their value."""

    values: list[bytes | None]
    record: Callable[[int], Record]
    faults: dict[int, tuple[str, str]]  # rows that the transport found wrong: reason and message

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Batch":
        return cls([record.value for record in records], records.__getitem__, {})


class DeadLetter(NamedTuple):
    record: Record
    reason: str
    message: str
