"""The join with `[feedback]`: one pass of a batch through the ledger. See `join` for the rules."""

from operator import is_
from typing import NamedTuple, cast

from streamnb.errors import EventError
from streamnb.model.ops import AppliedLabel, EarlierOp, Ops
from streamnb.pipeline.joined import Edit, Erased, Gate, Joined, Relabeled, Stamp, WaitChange, dead_letter
from streamnb.pipeline.kinds import Kind, Kinds, Origin
from streamnb.pipeline.ledger import Entry, Ledger
from streamnb.pipeline.review import Draw
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.fields import Fields
from streamnb.schema.values import class_key

_EVENT_BYTES = 2**22  # of remembered events, in one pass


def _is_of_class(applied: AppliedLabel | None, label: str) -> bool:
    return applied is not None and class_key(applied.label) == class_key(label)


class _Version(NamedTuple):
    """Of a remembered event."""

    event: Event
    value: bytes  # from which `Codec.decode_stored` gives it


class _Undecided(Exception):
    """The gate cannot judge a record's labels yet. Nothing has been changed."""


class FeedbackJoin:
    """One batch's pass through the ledger."""

    def __init__(
        self,
        ledger: Ledger,
        codec: Codec,
        fields: Fields,
        decoded: Decoded,
        gate: Gate,
        stamp: Stamp,
        draw: Draw | None,
    ) -> None:
        self._draw = draw
        self._ledger = ledger
        self._codec = codec
        self._fields = fields
        self._decoded = decoded
        self._gate = gate
        self._stamp = stamp
        self._ops = Ops(EventBatch([]), [])
        self._rows: list[int] = []
        self._joined = Joined(self._ops, self._rows, 0, first_number=ledger.next_number)
        self._entries: dict[int, Entry] = {}  # by number
        self._event_bytes = 0

    def run(self, origin: Origin) -> Joined:
        expected, stop = self._expected_events()
        # Where labels may be edits, their own features count, and not those that are expected in their place.
        unusable = self._gate.unusable_rows(self._decoded.events if self._ledger.replaces else expected)
        kinds = Kinds(self._ledger, self._fields, self._decoded, unusable, self._remembered, origin)
        self._joined.records = self._take_records(kinds, stop)
        ops = self._ops
        if len(ops.events) == len(expected) and all(map(is_, ops.events.rows, expected.rows)):
            ops.events = expected  # its columns have been read already
        if any(applied.weight != 1 for applied in ops.applied.values()):
            ops.weights = [1.0] * len(ops.labels)
            for op, applied in ops.applied.items():
                ops.weights[op] = applied.weight
        return self._joined

    def _expected_events(self) -> tuple[EventBatch, int]:
        """A guess at the ops' events, which is usually right: the batch's own, with each label's remembered event.

        Those are fetched in one query. Also returns the first record whose event there was no room for.
        """
        ledger = self._ledger
        decoded = self._decoded
        events = decoded.events.rows.copy()
        stop = len(events)
        oldest_safe = max(ledger.next_number + len(events) - ledger.window, 0)  # this batch cannot expire it
        labeled = [row for row, label in enumerate(decoded.labels) if label is not None]
        found = {row: number for row in labeled if (number := ledger.numbers.get(decoded.keys[row], -1)) >= oldest_safe}
        if found:
            self._entries = entries = ledger.store.recall(list(found.values()), _EVENT_BYTES)
            stored, values = self._codec.read_again([entry.value for entry in entries.values()])
            for entry, event, value in zip(entries.values(), stored, values):
                entry.event = event
                entry.value = value
            for row, number in found.items():
                if number not in entries:
                    stop = row
                    break
                events[row] = cast(Event, entries[number].event)
        return EventBatch(events), stop

    def _take_records(self, kinds: Kinds, stop: int) -> int:
        ledger = self._ledger
        plain_keys = kinds.plain_keys()
        row = 0
        while row < stop:
            # Most records are new events with no label, and a run of those is taken in one step.
            following = ledger.enter_run(plain_keys, row) if plain_keys[row] else row
            if following > row:
                self._take_run(row, following)
                row = following
            else:
                ledger.records += 1
                try:
                    self._take_record(row, kinds.kind(row))
                except EventError as error:
                    self._joined.dead.append(dead_letter(self._decoded, row, error, self._fields))
                except _Undecided:
                    ledger.records -= 1
                    break
                row += 1
                if self._gate.changes_shape or self._event_bytes > _EVENT_BYTES or self._joined.erased:
                    stop = row
            if ledger.waiting:
                self._expire_waiting_labels()
        return row

    def _take_run(self, start: int, stop: int) -> None:
        self._ledger.records += stop - start
        self._joined.new_events += range(len(self._rows), len(self._rows) + stop - start)
        self._rows += range(start, stop)
        self._ops.events.rows += self._decoded.events.rows[start:stop]
        self._ops.labels += self._decoded.labels[start:stop]

    def _take_record(self, row: int, kind: Kind) -> None:
        decoded = self._decoded
        key = decoded.keys[row]
        label = decoded.labels[row]
        weight = decoded.weights[row] if decoded.weights else None
        if kind is Kind.EVENT:
            self._take_event(row, key, label, weight)
        elif kind is Kind.LABEL and label:
            self._take_label(row, key, label, weight, may_stop=True)
        elif kind is Kind.EARLY_LABEL and label:
            self._take_early_label(row, key, label, weight)
        elif kind is Kind.EDIT:
            self._take_edit(row, key, label, weight)
        elif kind is Kind.RETRACTION:
            self._take_retraction(row, key)
        elif kind is Kind.ERASURE:
            self._take_erasure(row, key)
        else:
            self._joined.outcomes["ignored"] += 1

    def _take_event(self, row: int, key: str, label: str | None, weight: float | None) -> None:
        ledger = self._ledger
        event = self._decoded.events.rows[row]
        waiting = ledger.waiting.get(key)
        if not self._gate.can_decide(list(filter(None, [label, waiting and waiting.label])), event):
            raise _Undecided
        if label is not None:
            self._gate.admit(label, event)
        op = self._add_op(row, event, label)
        if key in ledger.numbers:
            return
        self._joined.new_events.append(op)
        number = ledger.enter(key)
        if label is not None:
            self._label_own_event(op, key, self._entry(number), AppliedLabel(label, weight or 1.0, *self._stamp))
        if waiting:
            record = self._end_wait(key)
            try:
                self._take_label(row, key, waiting.label, waiting.weight, may_stop=False)
            except EventError as error:
                self._joined.dead.append(DeadLetter(record, error.reason, error.message))

    def _take_edit(self, row: int, key: str, label: str | None, weight: float | None) -> None:
        entry = self._entry(self._ledger.numbers[key])
        event = self._decoded.events.rows[row]
        if label and _is_of_class(entry.applied, label):  # a database's row keeps its verdict through an edit
            label = None
        if label:
            if not self._gate.can_decide([label], event):
                raise _Undecided
            self._gate.admit(label, event)
            if entry.applied:
                self._take_back(row, key, entry)
                self._joined.outcomes.update(learned=-1, corrected=1)
        op = self._add_op(row, event, label)
        (entry.value,) = self._decoded.stored([row])
        entry.event = event
        entry.snapshot = EarlierOp(op)
        self._joined.edits[op] = Edit(entry.number, entry.value)
        if label:
            self._label_own_event(op, key, entry, AppliedLabel(label, weight or 1.0, *self._stamp))

    def _label_own_event(self, op: int, key: str, entry: Entry, applied: AppliedLabel) -> None:
        entry.applied = self._ops.applied[op] = applied
        entry.labeled_value = entry.value
        self._joined.relabeled[op] = Relabeled(key, entry, entry.value)
        if entry.is_graded:
            self._joined.ungraded.append(op)
        entry.is_graded = True

    def _take_label(self, row: int, key: str, label: str, weight: float | None, may_stop: bool) -> None:
        entry = self._entry(self._ledger.numbers[key])
        earlier = entry.applied
        is_same_class = _is_of_class(earlier, label)
        stands_for = self._stands_for(key, entry) if may_stop else 1.0  # one that waited was not asked for
        weight = weight and weight * stands_for
        if earlier and is_same_class and weight in (None, earlier.weight):
            self._joined.outcomes["ignored"] += 1
            return
        version = self._labeled_version(entry) if is_same_class else self._latest_version(entry)
        if may_stop and not self._gate.can_decide([label], version.event):
            raise _Undecided
        self._gate.admit(label, version.event)
        if earlier and version.value != entry.labeled_value:  # an op has one event, so this takes two
            self._take_back(row, key, entry)
        op = self._relabel(row, key, entry, version, AppliedLabel(label, weight or stands_for, *self._stamp))
        self._joined.feedback[op] = "corrected" if earlier else "joined"
        # The mixer takes no notice of weights, so it must not train again on a label that only changes one.
        self._ops.late[op] = None if is_same_class else entry.snapshot
        self._joined.earlier_decisions[op] = entry.snapshot if isinstance(entry.snapshot, EarlierOp) else entry.decision
        if entry.is_graded or entry.snapshot is None:
            self._joined.ungraded.append(op)
        entry.is_graded = True

    def _stands_for(self, key: str, entry: Entry) -> float:
        """An event that came with a label was never offered for review."""
        weight = self._draw.weight(key, entry.number) if self._draw else 1.0
        if weight != 1 and self._latest_version(entry).event.get(self._fields.label_field) is not None:
            return 1.0
        return weight

    def _take_early_label(self, row: int, key: str, label: str, weight: float | None) -> None:
        self._gate.check_declared(label)
        earlier = self._ledger.waiting.get(key)
        if earlier and weight is None and class_key(earlier.label) == class_key(label):
            weight = earlier.weight
        self._cancel_wait(key)
        record = self._decoded.batch.record(row)
        self._ledger.hold(key, label, weight, record)
        self._joined.waits.append(WaitChange(key, record.partition, label, weight, record))

    def _take_retraction(self, row: int, key: str) -> None:
        number = self._ledger.numbers.get(key)
        if number is not None and self._entry(number).applied:
            self._retract(row, key, self._entry(number))
        else:
            self._cancel_wait(key)
            self._joined.outcomes["ignored"] += 1

    def _take_erasure(self, row: int, key: str) -> None:
        self._ledger.records -= 1
        self._cancel_wait(key)
        number = self._ledger.numbers.get(key)
        if number is None:
            self._joined.outcomes["ignored"] += 1
            return
        entry = self._entry(number)
        if entry.is_graded:  # it has had a label, even if that is gone
            self._take_back(row, key, entry)
            self._ops.erase.add(len(self._rows) - 1)
        self._joined.outcomes["erased"] += 1
        self._joined.erased = Erased(key, self._ledger.erase(key))

    def _retract(self, row: int, key: str, entry: Entry) -> None:
        self._joined.feedback[self._relabel(row, key, entry, self._labeled_version(entry), None)] = "retracted"

    def _take_back(self, row: int, key: str, entry: Entry) -> None:
        """A retraction that is half of a correction or an erasure, and so no outcome of its own."""
        self._retract(row, key, entry)
        self._joined.outcomes["retracted"] -= 1

    def _relabel(self, row: int, key: str, entry: Entry, version: _Version, applied: AppliedLabel | None) -> int:
        """Add the op that gives a version of a remembered event another label, or none."""
        op = self._add_op(row, version.event, applied.label if applied else None)
        self._event_bytes += len(version.value)  # each time, since each op's event is read anew
        if entry.applied:
            self._ops.unlearn[op] = entry.applied
        if applied:
            self._ops.applied[op] = applied
        entry.applied = applied
        entry.labeled_value = version.value
        self._joined.relabeled[op] = Relabeled(key, entry, version.value)
        return op

    def _add_op(self, row: int, event: Event, label: str | None) -> int:
        self._ops.events.rows.append(event)
        self._ops.labels.append(label)
        self._rows.append(row)
        return len(self._rows) - 1

    def _entry(self, number: int) -> Entry:
        if number in self._entries:
            return self._entries[number]
        if number < self._joined.first_number:
            entry = self._ledger.store.recall([number], _EVENT_BYTES)[number]
        else:  # it came in this batch, and is not in the store yet
            op = self._joined.new_events[number - self._joined.first_number]
            (value,) = self._decoded.stored([self._rows[op]])
            entry = Entry(number, value, EarlierOp(op), None, False, value, value, event=self._ops.events.rows[op])
        self._entries[number] = entry
        self._event_bytes += len(entry.value)
        return entry

    def _latest_version(self, entry: Entry) -> _Version:
        if entry.event is None:
            (entry.event,), (entry.value,) = self._codec.read_again([entry.value])
        return _Version(entry.event, entry.value)

    def _labeled_version(self, entry: Entry) -> _Version:
        if entry.event is not None and entry.labeled_value == entry.value:
            return _Version(entry.event, entry.value)
        return _Version(self._codec.decode_stored([entry.labeled_value])[0], entry.labeled_value)

    def _remembered(self, number: int) -> Event:
        return self._latest_version(self._entry(number)).event

    def _end_wait(self, key: str) -> Record:
        waiting = self._ledger.waiting[key]
        self._joined.waits.append(WaitChange(key, waiting.partition, waiting.label, waiting.weight, None))
        return self._ledger.release(key)

    def _cancel_wait(self, key: str) -> None:
        if key in self._ledger.waiting:
            self._end_wait(key)
            self._joined.outcomes["ignored"] += 1

    def _expire_waiting_labels(self) -> None:
        ledger = self._ledger
        while ledger.waiting:
            key, waiting = next(iter(ledger.waiting.items()))
            if waiting.due > ledger.records:
                return
            message = (
                f"no event with this id is among the last {ledger.window:,} (feedback.window), "
                f"or came within {ledger.wait:,} records (feedback.wait)"
            )
            self._joined.dead.append(DeadLetter(self._end_wait(key), "unknown_id", message))
