"""What a codec makes of a batch of records."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, cast

import orjson

from streamnb.compiled import Array
from streamnb.records import Batch
from streamnb.schema.events import Changes, Document, Event, EventBatch, RowErrors
from streamnb.schema.packed_history import unpacked
from streamnb.schema.read_columns import ReadEvents


@dataclass(slots=True)
class Decoded:
    """Each list has one item for each record. A tombstone, or a record that cannot be read, has an empty event."""

    batch: Batch
    events: EventBatch
    labels: list[str | None]
    weights: list[float | None] | None  # as the labels state them; None if the config has no weight field
    record_errors: RowErrors  # the record is no event at all
    label_errors: RowErrors  # its label or weight is bad
    rewritten: dict[int, tuple[Document, Changes]] = field(default_factory=dict)  # to be stored instead of the bytes
    masks: dict[int, list[str]] = field(default_factory=dict)  # to be stored too; see `MaskedEvent`
    derived: Callable[[int], Changes] | None = None  # likewise, by row; see `schema.derived`
    deletes: set[int] = field(default_factory=set)  # envelopes with no event in them
    updates: set[int] = field(default_factory=set)  # of a database's row, which may or may not touch a feature
    named_by_key: set[int] = field(default_factory=set)  # their ids are from the record's key, and no field
    implied_sources: set[int] = field(default_factory=set)  # their sources are the envelope's, and no field
    retractions: set[int] = field(default_factory=set)
    times: list[int | None] = field(default_factory=list)  # only with `events.time`; see `time_of`
    event_errors: RowErrors = field(default_factory=dict)  # its time is bad, which does not matter to feedback
    # The rest is only read for feedback.
    keys: list[str] = field(default_factory=list)  # the ids as the ledger knows them; "" with an error
    erasures: set[int] = field(default_factory=set)
    feedback_errors: RowErrors = field(default_factory=dict)  # its id or its `retract` is bad

    def is_tombstone(self, row: int) -> bool:
        return self.batch.values[row] is None or row in self.deletes

    def time_of(self, row: int) -> int | None:
        """Return an event's time: that in its time field, or with no such setting its record's. A file has none."""
        return self.times[row] if self.times else self.sent_at(row)

    def sent_at(self, row: int) -> int | None:
        return max(self.batch.record(row).timestamp, 0) or None

    def times_of(self, rows: Sequence[int]) -> list[int | None]:
        return list(map(self.times.__getitem__ if self.times else self.time_of, rows))

    def stored(self, rows: Iterable[int]) -> list[bytes]:
        """These records' events as the ledger and a cluster's log keep them; see `Codec.decode_stored`."""
        values = cast(list[bytes], self.batch.values)
        if not (self.rewritten or self.masks or self.derived or isinstance(self.events, ReadEvents)):
            return [values[row] for row in rows]
        return [self._stored(row, values[row]) for row in rows]

    def to_read_again(self, rows: list[int]) -> list[bytes]:
        """Likewise, for `Codec.read_again` alone, which can do without the changes. That is quicker."""
        return self.stored(rows) if self.rewritten or self.derived else [self.batch.values[row] or b"" for row in rows]

    def document_and_changes(self, row: int) -> tuple[Document, Changes]:
        document, changes = self.rewritten.get(row) or (None, {})
        if isinstance(self.events, ReadEvents):
            document, changes = self.events.documents.rows[row], self.events.reading(row).changes
        document = self.events.rows[row] if document is None else document
        return document, changes | unpacked(self.derived(row)) if self.derived else changes

    def _stored(self, row: int, value: bytes) -> bytes:
        if not (row in self.masks or row in self.rewritten or isinstance(self.events, ReadEvents)):
            if not (derived := self.derived and self.derived(row)):
                return value
            if value.startswith(b"{"):  # it need not be parsed, unless a byte order mark is in the way
                return b"[%b,%b]" % (value, orjson.dumps(derived))
        document, changes = self.document_and_changes(row)
        if row in self.masks:
            return orjson.dumps([document, changes, self.masks[row]])
        return orjson.dumps([document, changes]) if changes or row in self.rewritten else value


class Codec(Protocol):
    """Bytes to events. Nothing else parses an event."""

    def decode(self, batch: Batch, feedback: bool = False) -> Decoded: ...

    def warm_up(self) -> None:
        """Compile any kernels."""

    def decode_stored(self, values: Sequence[bytes]) -> list[Event]:
        """Events from the ledger or a cluster's log, as they were read when they were stored. No limit applies."""

    def keys(self, decoded: Decoded, rows: Sequence[int]) -> list[str]:
        """The rows' ids as a ledger would know them, or "" for one that has none."""

    def digests(self, decoded: Decoded, rows: Sequence[int]) -> tuple[Sequence[int], Array]:
        """Those of the rows that have an id, and for each a digest of that and all its fields."""

    def stored_digest(self, key: str, value: bytes) -> int:
        """The same digest, of a stored event."""

    def marks(self, key: str, value: bytes) -> list[int]:
        """Digests by which a stored event is known again under any label: of its features, and of all its fields.

        The first holds when an export adds a column, and the second when the config's features are edited.
        """

    def is_order(self, event: Event) -> bool:
        """Whether it says to retract or to erase."""

    def document(self, value: bytes) -> Document:
        """A stored event as it was sent, but for its envelope."""

    def read_again(self, values: Sequence[bytes]) -> tuple[list[Event], Sequence[bytes]]:
        """The same events as today's config reads them, and the bytes from which `decode_stored` gives just that."""
