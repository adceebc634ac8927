"""Remembering again the events of records that were joined before, as a cluster's rebuild does.

Only what records do to *events* is done again. What became of their labels is for the caller to say.
"""

from collections.abc import Iterable
from contextlib import suppress

from streamnb.errors import EventError
from streamnb.pipeline.join.joined import Gate
from streamnb.pipeline.join.kinds import Kind, Kinds, Origin
from streamnb.pipeline.join.ledger import Entry, Ledger
from streamnb.pipeline.join.pieces import Pieces
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.fields import Fields


class Reentry:
    """One batch's pass through the ledger. `Kinds` says what each record is, and what it makes of its event."""

    def __init__(
        self, ledger: Ledger, codec: Codec, fields: Fields, pieces: Pieces, decoded: Decoded, gate: Gate, origin: Origin
    ) -> None:
        self._ledger = ledger
        self._codec = codec
        self._decoded = decoded
        self._gate = gate
        unusable = gate.unusable_rows(decoded.events)
        self._kinds = Kinds(ledger, codec, fields, pieces, decoded, unusable, self._entry, origin)
        self._entered: list[int] = []
        self._stored = 0  # of those

    def run(self, rows: Iterable[int]) -> list[int]:
        """Return the rows whose events were new."""
        for row in rows:
            with suppress(EventError):  # it was rejected then, too
                self._take(row, self._kinds.kind(row))
        self._store()
        return self._entered

    def _take(self, row: int, kind: Kind) -> None:
        ledger = self._ledger
        key, label = self._decoded.keys[row], self._decoded.labels[row]
        number = ledger.numbers.get(key)
        if kind is Kind.EVENT and number is None:
            if label is not None:
                self._gate.admit(label, self._decoded.events.rows[row])
            ledger.enter(key)
            self._entered.append(row)
        elif kind in (Kind.PIECE, Kind.EDIT) and number is not None:
            revision = self._kinds.revise(row, kind, self._entry(number))
            if label is not None:
                self._gate.admit(label, revision.version.event)
            ledger.store.replace(number, revision.version.value, None, 0, revision.is_in_pieces)
        elif kind is Kind.ERASURE and number is not None:
            ledger.erase_and_mark(key, self._entry(number), self._codec)
            ledger.store.erase(number)

    def _entry(self, number: int) -> Entry:
        if number >= self._ledger.next_number - len(self._entered) + self._stored:
            self._store()
        return self._ledger.store.recall([number], 1)[number]

    def _store(self) -> None:
        rows = self._entered[self._stored :]
        keys = [self._decoded.keys[row] for row in rows]
        self._ledger.store.add(self._ledger.next_number - len(rows), keys, self._decoded.stored(rows), None)
        self._stored += len(rows)
