"""The only module that reaches into kafka-python's private parts, each time for something that it has no API for.

That is why pyproject.toml pins one version. Before moving the pin, read the new release's fetcher, coordinator and
sender, and run `make test` and `make test-cluster`.
"""

from collections.abc import Iterator
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch

from streamnb.transports.kafka.sizes import MIB

_PAUSED_BYTES = 96 * MIB
_MARKERS = 2  # of transactions, which may follow the last record


def keep_joining(consumer: Any) -> None:
    """Make `poll` see a rebalance through.

    A rebalance that new metadata began is forgotten as soon as the leader has made its assignment. If a `poll` runs
    out of time just then, no later one takes up the answer, and the consumer is left without partitions for good.
    """
    consumer._coordinator.request_rejoin()


def force_close(producer: Any) -> None:
    """`close` gives up if messages are unsent, and leaves the producer's thread sending them."""
    producer._sender.force_close()


class Fetches:
    """A consumer's fetched data, which it unpacks one record batch at a time."""

    def __init__(self, consumer: Any) -> None:
        self._fetcher = consumer._fetcher
        self._fetcher.PartitionRecords = _WeighedRecords

    def take(self, most: int) -> Any:
        """As `poll` with no wait, which costs too much to call for every few records."""
        return self._fetcher.fetched_records(most)[0]

    def position(self, partition: Any) -> int:
        """The consumer's own method goes through every partition, and may ask the broker."""
        position = self._fetcher._subscriptions.assignment[partition].position
        return int(position.offset) if position else 0

    def is_behind(self) -> bool:
        """Whether the last fetch of some partition said that it has more."""
        states = self._fetcher._subscriptions.assignment.values()
        return any(each.position and (each.highwater or 0) > each.position.offset + _MARKERS for each in states)

    def fetch_ahead(self) -> None:
        if not self._fetcher._completed_fetches:
            self._fetcher.send_fetches()

    def limit_paused(self) -> None:
        """Each paused partition keeps its last fetch, and a batch of it unpacked. What is dropped is fetched again."""
        total = 0
        for unpacking in (self._fetcher._paused_partition_records, self._fetcher._paused_completed_fetches):
            for partition, held in list(unpacking.items()):
                size = held.size if isinstance(held, _WeighedRecords) else len(held.partition_data.records or b"")
                if total + size > _PAUSED_BYTES:
                    self._discard(unpacking.pop(partition))
                else:
                    total += size

    @staticmethod
    def _discard(held: Any) -> None:
        if isinstance(held, _WeighedRecords):
            held.record_iterator = None  # it refers back to its owner, so it would outlive it until a full collection


class _LenientBytes(bytearray):
    """Its slices decode whatever they hold, with U+FFFD for what is not UTF-8."""

    def __getitem__(self, place: Any) -> Any:
        part = super().__getitem__(place)
        return _LenientBytes(part) if isinstance(place, slice) else part

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(DefaultRecordBatch):  # type: ignore[misc]
    """kafka-python takes a header name that is not UTF-8 for corruption, and would never get past it."""

    __slots__ = ()

    def __iter__(self) -> Iterator[Any]:
        self._maybe_uncompress()
        try:
            yield from iter(self.__next__, None)
        except CorruptRecordError:  # the same record is read again, so real corruption is still raised
            self._buffer = _LenientBytes(self._buffer)  # type: ignore[misc, has-type]
            yield from iter(self.__next__, None)


class _Batches:
    """Stands in for a fetch's `MemoryRecords`, to see which batch is open."""

    def __init__(self, records: Any) -> None:
        self.records = records
        self.open: Any = None

    def next_batch(self) -> Any:
        self.open = self.records.next_batch()
        if isinstance(self.open, DefaultRecordBatch):
            self.open.__class__ = _LenientBatch
        return self.open


class _WeighedRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, offset: int, partition: Any, records: Any, **options: Any) -> None:
        self._batches = _Batches(records)
        super().__init__(offset, partition, self._batches, **options)

    @property
    def size(self) -> int:
        unpacked = len(self._batches.open._buffer) if self._batches.open else 0
        return int(self._batches.records.size_in_bytes()) + 2 * unpacked  # its latest record is held as well
