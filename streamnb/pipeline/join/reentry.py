"""Remembering again the events of records that were joined before, as a cluster's rebuild does.

Only what records do to *events* is done again. What became of their labels is for the caller to say.
"""

from collections.abc import Iterable
from contextlib import suppress

from streamnb.errors import EventError
from streamnb.pipeline.join.joined import Gate
from streamnb.pipeline.join.kinds import Context, Kind, Kinds
from streamnb.pipeline.join.ledger import Entry
from streamnb.schema.decoded import Decoded


class Reentry:
    """One batch's pass through the ledger. `Kinds` says what each record is, and what it makes of its event."""

    def __init__(self, context: Context, decoded: Decoded, gate: Gate, first_arrival: int) -> None:
        """`first_arrival` stands for the ledger's count of records at the batch's first."""
        self._ledger = context.ledger
        self._codec = context.codec
        self._lots = context.lots
        self._decoded = decoded
        self._gate = gate
        self._first_arrival = first_arrival
        verdicts = context.read_verdicts(decoded)
        self._kinds = Kinds(context, decoded, gate.unusable_rows(decoded.events), self._entry, verdicts)
        self._entered: list[int] = []
        self._stored = 0  # of those

    def run(self, rows: Iterable[int]) -> list[int]:
        """Return the rows whose events were new."""
        for row in rows:
            with suppress(EventError):  # it was rejected then, too
                self._take(row, self._kinds.kind(row))
        self._store()
        del self._kinds  # it refers back to this, and the cycle would keep the batch in memory
        return self._entered

    def _take(self, row: int, kind: Kind) -> None:
        ledger, lots = self._ledger, self._lots
        key, label = self._decoded.keys[row], self._decoded.labels[row]
        number = ledger.numbers.get(key)
        if kind is Kind.EVENT and number is None:
            if label is not None:
                self._gate.admit(label, self._decoded.events.rows[row])
            number = ledger.enter(key)
            self._entered.append(row)
            if lots:
                lots.store.enter(number, lots.member(self._decoded, row)._replace(arrival=self._first_arrival + row))
        elif kind in (Kind.PIECE, Kind.EDIT) and number is not None:
            revision = self._kinds.revise(row, kind, self._entry(number))
            if label is not None:
                self._gate.admit(label, revision.version.event)
            ledger.store.replace(number, revision.version.value, None, 0, revision.is_in_pieces)
            if lots:
                lots.store.move(number, lots.reader.lot_of(revision.version.event), self._first_arrival + row)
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
