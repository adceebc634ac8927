"""What transports and the pipeline hand to each other."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

from streamnb.errors import EventError

Headers = Sequence[tuple[str, bytes | None]]
Partition = tuple[str, int]
Offsets = dict[Partition, int]  # the next offset to read
PARTITION, OFFSET, TIMESTAMP = itemgetter(0, 1), itemgetter(2), itemgetter(3)  # of a `Record`
FILE_HEADER = "streamnb.file", b"true"  # `send` puts it on a file's labeled rows
QUESTIONS = "the API"  # stands for the topic of a record that is only asked about. No real one has a space
_SLICE_BYTES = 2**22  # decoded, JSON can take 30 times as much


def offsets_to_json(offsets: Offsets) -> list[tuple[str, int, int]]:
    return [(*partition, offset) for partition, offset in offsets.items()]


def offsets_from_json(rows: Iterable[tuple[str, int, int]]) -> Offsets:
    return {(topic, partition): int(offset) for topic, partition, offset in rows}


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
    def identity(self) -> str | int:
        """What stands for the id of an event that has none."""
        if self.key:
            return self.key.decode(errors="backslashreplace")
        return self.offset if self.partition < 0 else f"{self.topic}:{self.partition}:{self.offset}"

    @property
    def place(self) -> str:
        """For a message."""
        return f"line {self.offset}" if self.partition < 0 else f"{self.topic}[{self.partition}] offset {self.offset}"

    def as_json(self) -> list[Any]:
        key, value, *headers = (
            None if data is None else b64encode(data).decode()
            for data in (self.key, self.value, *(data for _, data in self.headers))
        )
        return [*self[:4], key, value, [(name, data) for (name, _), data in zip(self.headers, headers)]]

    @classmethod
    def from_json(cls, fields: list[Any]) -> "Record":
        def data(text: str | None) -> bytes | None:
            return None if text is None else b64decode(text)

        topic, partition, offset, timestamp, key, value, headers = fields
        return cls(
            topic, partition, offset, timestamp, data(key), data(value), [(name, data(text)) for name, text in headers]
        )


def ends_of(records: Sequence[Record], most_partitions: int) -> Offsets:
    """The offset after each partition's last record. The search goes backward, and ends when it has them all.

    >>> ends_of([Record("parts", offset % 2, offset, 0, None, None, ()) for offset in range(5)], 3)
    {('parts', 0): 5, ('parts', 1): 4}
    """
    ends: Offsets = {}
    for partition, run in groupby(reversed(records), PARTITION):
        ends.setdefault(partition, next(run).offset + 1)
        if len(ends) == most_partitions:
            break
    return ends


class Submitted(NamedTuple):
    """A record on its way to an inbox."""

    key: bytes | None
    value: bytes
    partition: int | None = None  # None leaves it to the key


class Inbox(Protocol):
    """An input of streamnb's own, to which the API and `erase` send records."""

    def check(self, records: Sequence[Submitted]) -> None:
        """Raises EventError if one can never be taken."""

    def append(self, records: Sequence[Submitted]) -> None:
        """Returns once they are durable."""

    def probe(self, size: int) -> None:
        """Raise what appending so many bytes would, as far as that can be told without leaving a record."""

    def close(self) -> None: ...


class Batch(NamedTuple):
    """Records in the order in which they are processed. Most are only ever needed for their value."""

    values: list[bytes | None]
    record: Callable[[int], Record]
    faults: dict[int, tuple[str, str]]  # rows that the transport found wrong: reason and message
    unframe_key: Callable[[bytes], bytes] | None = None  # with a schema registry; see `codecs.framed.unframer`
    is_from_a_file: bool = False  # which may overlap an earlier one, whereas a stream's records are all news
    ends_periods: bool = False  # it stands for the end of a file; see `pipeline.past.assemble`

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Batch":
        return cls([record.value for record in records], records.__getitem__, {})

    def key(self, row: int) -> bytes | None:
        """A record's key, to be used as an id. Raises EventError for a framed one that cannot be read."""
        key = self.record(row).key
        return self.unframe_key(key) if key and self.unframe_key else key

    def is_a_files_row(self, row: int) -> bool:
        """Whether a record is from a file, even by way of Kafka."""
        return self.is_from_a_file or FILE_HEADER in self.record(row).headers

    def identity(self, row: int) -> str | int:
        """What stands for the id of an event that has none."""
        record = self.record(row)
        if self.unframe_key:
            with suppress(EventError):
                record = record._replace(key=self.key(row))
        return record.identity

    def slice(self, start: int, stop: int) -> "Batch":
        if start == 0 and stop >= len(self.values):
            return self
        faults = {row - start: fault for row, fault in self.faults.items() if start <= row < stop}
        return self._replace(values=self.values[start:stop], record=lambda row: self.record(start + row), faults=faults)

    def select(self, rows: Sequence[int], values: Mapping[int, bytes]) -> "Batch":
        """Return those `rows`, with other values in some. Those are by place."""

        def record(place: int) -> Record:
            own = self.record(rows[place])
            return own._replace(value=values[place]) if place in values else own

        faults = {place: self.faults[row] for place, row in enumerate(rows) if row in self.faults}
        selected = [values.get(place) or self.values[row] for place, row in enumerate(rows)]
        return self._replace(values=selected, record=record, faults=faults)

    def next_slice(self, start: int, most: int) -> "Batch":
        """Up to `most` records from `start`, and few enough to decode at once. There is always one."""
        stop = min(start + most, len(self.values))
        while stop > start + 1 and sum(map(len, filter(None, self.values[start:stop]))) > _SLICE_BYTES:
            stop = (start + stop) // 2
        return self.slice(start, stop)

    def slices(self, most: int = 2**16) -> Iterator["Batch"]:
        start = 0
        while start < len(self.values):
            piece = self.next_slice(start, most)
            yield piece
            start += len(piece.values)


@dataclass(frozen=True)
class RegisteredSchema:
    """A schema from a registry, with all that is needed to use it."""

    id: int
    format: str  # the registry's word: AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # the texts of those that it refers to, by name, each after those that it needs
    registry: str  # the URL that it came from
    subject: str = ""  # that it was asked for under, which chooses among the registry's contexts


class DeadLetter(NamedTuple):
    record: Record
    reason: str
    message: str


class Output(NamedTuple):
    """What a batch gives."""

    chunks: list[bytes]  # predictions as JSON Lines, in pieces
    rows: list[int]  # for each prediction, its row of the batch
    alerts: list[int]  # which predictions are alerts
    dead: list[DeadLetter]
    reviews: list[int]  # which predictions are chosen for review
    episodes: list[tuple[str, bytes]]  # the id and the record of each that opened or closed

    def lines(self) -> list[bytes]:
        return list(map(bytes.rstrip, BytesIO(b"".join(self.chunks))))  # faster than `split`
