"""Which events a verdict covers: those that the ledger remembers, and those still to come. See `verdicts`.

The rules, and why:

1. **An event's own label wins**, since someone looked at that event. Of the verdicts that cover it, the last does.
2. **A verdict stands for `feedback.wait` records.** Lot numbers recur, so parts that come after that are a new lot.
   The next verdict on that number is about them, and leaves the earlier parts as they are.
3. **Nothing here is in memory.** There may be as many lots as events, and one lot may fill the ledger. So a verdict's
   events are gone through a portion at a time, and its record is only taken after the last.
4. **A cluster's worker hears a verdict early or late** by its own partitions. So there the wait begins at the first
   event that was sent after the verdict.
"""

from collections.abc import Iterator

from streamnb.errors import EventError
from streamnb.pipeline.join.ledger import Entry, Ledger
from streamnb.pipeline.join.lot_store import ALWAYS, NEVER, Member, Scope, Standing, Verdict
from streamnb.pipeline.join.verdicts import VerdictReader, fits
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Record
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event
from streamnb.schema.times import milliseconds

_PORTION = 500
_PORTION_BYTES = 2**22


class Spreading:
    """A verdict on its way through its events."""

    def __init__(self, standing: Standing, record: Record) -> None:
        self.standing = standing
        self.record = record
        self.place = ALWAYS, ALWAYS  # of the last event that it has been through
        self.events = 0
        self.changes = 0


class Lots:
    def __init__(self, ledger: Ledger, reader: VerdictReader, settings: PipelineSettings, codec: Codec) -> None:
        assert settings.feedback
        self.store = store = ledger.store.lots
        self.reader = reader
        self.is_shared = False  # with a cluster's other workers
        self.passes_verdicts_on = False  # as they are read, since every worker is to apply them in the log's order
        self._ledger = ledger
        self._codec = codec
        self._wait = settings.feedback.records_to_wait
        self._has_spans = bool(settings.feedback.span)
        self._time_field = settings.events.time_field
        self._spreading: Spreading | None = None
        meaning = f"{settings.feedback.lot!r} {self._has_spans and settings.events.time_fields}"
        self._enter_earlier_events(max(store.open(meaning), ledger.oldest_number))

    @property
    def is_spreading(self) -> bool:
        return self._spreading is not None

    def member(self, decoded: Decoded, row: int) -> Member:
        """Describe the event of the record at hand."""
        lot = self.reader.lot_of(decoded.events.rows[row])
        time = decoded.time_of(row) if self._has_spans else None
        return Member(lot, time, self._ledger.records, decoded.batch.record(row).timestamp)

    def filled_in(self, number: int, event: Event) -> Member:
        """Describe a remembered event, as the record at hand makes it."""
        return self.store.member(number)._replace(lot=self.reader.lot_of(event), arrival=self._ledger.records)

    def verdict_on(self, member: Member, event: Event) -> Verdict | None:
        """Return the verdict that covers an event as it comes."""
        if self.is_shared:
            self.store.begin_waits(member.sent, member.arrival - 1 + self._wait)
        taken_back: set[Scope] = set()
        for verdict, *_ in self.store.covering(member):
            if verdict.scope not in taken_back and fits(verdict, event):
                if verdict.label:
                    return verdict
                taken_back.add(verdict.scope)
        return None

    def begin(self, verdict: Verdict, record: Record) -> Spreading | None:
        """Begin to spread a record's verdict, or go on with it. Returns None if a later one stands already.

        Raises EventError.
        """
        if verdict.scope is Scope.SPAN and not self._time_field and record.timestamp <= 0:
            raise EventError("bad_span", "a file's events have no time, so a span needs `time` under [events]")
        if not (self._spreading and self._spreading.record == record):
            standing = self._standing(verdict, record.timestamp, f"{record.topic}:{record.partition}")
            self._spreading = standing and Spreading(standing, record)
        return self._spreading

    def raises_or_withdraws_a_doubt(self, verdict: Verdict) -> bool:
        """Ask this before it `end`s."""
        last = self.store.last(verdict.subject)
        return verdict.is_doubt or bool(last and last.verdict.is_doubt and verdict.label is None)

    def end(self, stands: bool) -> None:
        if stands and self._spreading:
            self._keep(self._spreading.standing)
        self._spreading = None

    def note(self, verdict: Verdict, sent: int, source: str) -> None:
        """Know of a verdict whose labels have been given already."""
        if standing := self._standing(verdict, sent, source):
            self._keep(standing)

    def forget_verdicts(self) -> None:
        self._spreading = None
        self.store.forget_verdicts()

    def next_events(self, standing: Standing, after: tuple[int, int]) -> list[tuple[int, int]]:
        """Return the places of the next events that a verdict may cover. Each ends with the event's number."""
        while places := self.store.members(standing, after, _PORTION):
            if remembered := [place for place in places if place[1] >= self._ledger.oldest_number]:
                return remembered
            after = places[-1]
        return []

    def entries(self, standing: Standing) -> Iterator[Entry]:
        """Yield the events that a verdict covers, between two passes of the join."""
        after = ALWAYS, ALWAYS
        while places := self.next_events(standing, after):
            entries = self._ledger.store.recall([number for _, number in places], _PORTION_BYTES)
            after = places[len(entries) - 1]
            yield from (each for each in entries.values() if self.covers(standing.verdict, each))

    def covers(self, verdict: Verdict, entry: Entry) -> bool:
        """Whether one of its `next_events` is of a verdict's group."""
        return not verdict.group or fits(verdict, entry.latest(self._codec).event)

    def _standing(self, verdict: Verdict, sent: int, source: str) -> Standing | None:
        last = self.store.last(verdict.subject)
        due = self._ledger.records + self._wait
        if self.is_shared:
            if last and last.sent > sent and last.source != source:  # it comes from a partition that lags
                return None
            following = self.store.first_arrival_after(sent)
            due = NEVER if following is None else following - 1 + self._wait
        standing = Standing(verdict, ALWAYS, due, sent, source)
        if last and verdict.scope is Scope.LOT:
            new_lot = standing._replace(since=last.due)
            return new_lot if self.next_events(new_lot, (ALWAYS, ALWAYS)) else standing._replace(since=last.since)
        return standing

    def _keep(self, standing: Standing) -> None:
        self.store.add(standing, max(self._ledger.window, self._wait))

    def _enter_earlier_events(self, number: int) -> None:
        """Take in the events from `number` on, which came under a config that had no such verdicts."""
        ledger = self._ledger
        while numbers := list(range(number, min(number + _PORTION, ledger.next_number))):
            for number, entry in ledger.store.recall(numbers, _PORTION_BYTES).items():
                event = entry.latest(self._codec).event
                self.store.enter(number, Member(self.reader.lot_of(event), self._time_in(event), ledger.records, 0))
            number += 1

    def _time_in(self, event: Event) -> int | None:
        try:
            return milliseconds(event.get(self._time_field)) if self._has_spans and self._time_field else None
        except EventError:
            return None
