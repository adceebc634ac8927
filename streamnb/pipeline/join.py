"""The join: records in, ops out. It is a windowed stream-to-stream join of labels to events, by id.

Without `[feedback]` there is no ledger, and each good record is one op. With it, a record is one of these:

- A *tombstone* has no value, and is ignored.
- A *retraction* takes its event's label back, or cancels a waiting one.
- A *label* has a remembered id. It is learned with the remembered features, in place of the label before it. If it
  only repeats that label, it is ignored.
- An *early label* has no feature and an id that is not remembered. It waits, in place of any earlier one.
- An *event* is anything else, and is scored. If its id is new it is remembered, and learned if it has a label or one
  is waiting.

The rules, and why:

1. **An event counts once, under its last label.** Producers retry and people change their minds, and neither may
   teach the model twice.
2. **The first event under an id stands.** A label is a verdict on what was predicted then.
3. **Time is counted in records, not in seconds.** So a replay expires exactly what the first run did.
4. **Check, then change.** A rejected record leaves the ledger as it was, apart from the count of records.
5. **The join knows no model.** It asks a `Gate` whether an event or a label is acceptable, and that is all. So it
   serves one worker, a cluster, a rebuild and `evaluate` alike.
6. **It may stop after any record**, and says how many it took. It stops when the model must catch up before the
   gate can go on, and when the remembered events that it has fetched take much memory.
"""

from bisect import bisect_left
from enum import Enum, auto
from operator import is_
from typing import cast

from streamnb.errors import EventError
from streamnb.model.ops import AppliedLabel, EarlierOp, Ops, Segment
from streamnb.pipeline.joined import Gate, Joined, Relabeled, Stamp, WaitChange
from streamnb.pipeline.ledger import Entry, Ledger
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event, EventBatch, RowErrors
from streamnb.schema.fields import Fields
from streamnb.schema.values import class_key

_EVENT_BYTES = 2**22  # of remembered events, in one pass


class Kind(Enum):
    TOMBSTONE = auto()
    RETRACTION = auto()
    LABEL = auto()
    EARLY_LABEL = auto()
    EVENT = auto()


class Joiner:
    def __init__(self, ledger: Ledger | None, codec: Codec, fields: Fields) -> None:
        self.ledger = ledger
        self._codec = codec
        self._fields = fields

    def join(self, decoded: Decoded, gate: Gate, stamp: Stamp, learns: bool = True) -> Joined:
        """Then apply the ops, calling `remember_events` for each segment and `remember_labels` at the end.

        Unless it `learns`, labels are neither checked nor admitted.
        """
        if self.ledger is None:
            return self._join_without_ledger(decoded, gate, learns)
        return _FeedbackJoin(self.ledger, self._codec, self._fields, decoded, gate, stamp).run()

    def remember_events(self, decoded: Decoded, joined: Joined, segment: Segment) -> None:
        """Store the segment's new events, with what the model made of them."""
        first = bisect_left(joined.new_events, segment.start)
        own = joined.new_events[first : bisect_left(joined.new_events, segment.start + len(segment.events))]
        if self.ledger and own:
            rows = [joined.rows[op] for op in own]
            self.ledger.store.add(
                joined.first_number + first,
                [decoded.keys[row] for row in rows],
                decoded.stored(rows),
                segment.snapshots(own),
            )

    def remember_labels(self, joined: Joined, update_seq: int) -> None:
        if self.ledger is None:
            return
        if joined.relabeled:
            # Only the last word on an event is kept: a checkpoint never falls inside a batch.
            labels = {entry.number: entry.applied for _, entry in joined.relabeled.values()}
            self.ledger.store.relabel(labels, update_seq)
        self.ledger.store.forget_before(self.ledger.oldest_number)

    def reenter_events(self, decoded: Decoded, gate: Gate) -> list[int]:
        """For records that were joined before: remember the same events again, unlabeled. Returns their rows."""
        assert self.ledger
        first = self.ledger.next_number
        records = _Records(self.ledger, self._fields, decoded, gate.unusable_rows(decoded.events))
        rows = []
        for row, (key, label) in enumerate(zip(decoded.keys, decoded.labels)):
            try:
                if records.kind(row) is Kind.EVENT and key not in self.ledger.numbers:
                    if label is not None:
                        gate.admit(label, decoded.events.rows[row])
                    self.ledger.enter(key)
                    rows.append(row)
            except EventError:
                pass  # it was rejected then, too
        self.ledger.store.add(first, [decoded.keys[row] for row in rows], decoded.stored(rows), None)
        return rows

    def _join_without_ledger(self, decoded: Decoded, gate: Gate, learns: bool) -> Joined:
        events = decoded.events
        labels = decoded.labels
        errors = gate.unusable_rows(events) | (decoded.label_errors if learns else {}) | decoded.record_errors
        taken = len(labels)
        if learns and not gate.admits_at_once(labels):
            taken = _admit_in_turn(decoded, gate, errors)
        weights = [weight or 1.0 for weight in decoded.weights] if decoded.weights else None
        if not errors and taken == len(labels):
            return Joined(Ops(events, labels, weights), range(taken), taken)
        rows = [row for row in range(taken) if row not in errors]
        ops = Ops(events.take(rows), [labels[row] for row in rows], weights and [weights[row] for row in rows])
        joined = Joined(ops, rows, taken)
        for row in sorted(row for row in errors if row < taken):
            if decoded.batch.values[row] is None:
                joined.outcomes["ignored"] += 1
            else:
                joined.dead.append(_dead_letter(decoded, row, errors[row], self._fields))
        return joined


def _admit_in_turn(decoded: Decoded, gate: Gate, errors: RowErrors) -> int:
    """Add the refusals to `errors`, and return how many records were judged."""
    for row, (label, event) in enumerate(zip(decoded.labels, decoded.events.rows)):
        if label is None or row in errors:
            continue
        if not gate.can_decide([label], event):
            return row
        try:
            gate.admit(label, event)
        except EventError as error:
            errors[row] = error
        if gate.changes_shape:
            return row + 1
    return len(decoded.labels)


def _dead_letter(decoded: Decoded, row: int, error: EventError, fields: Fields) -> DeadLetter:
    error = fields.worded(error, decoded.events.rows[row])
    return DeadLetter(decoded.batch.record(row), error.reason, error.message)


class _Records:
    """Tells the kinds of a batch's records apart."""

    def __init__(self, ledger: Ledger, fields: Fields, decoded: Decoded, unusable: RowErrors) -> None:
        self._ledger = ledger
        self._fields = fields
        self._decoded = decoded
        self._errors = decoded.feedback_errors | decoded.label_errors | decoded.record_errors
        self._unusable = unusable  # only matters to an event: feedback needs no features

    def kind(self, row: int) -> Kind:
        """Given the ledger as it is now. Raises the error of a record that is to be rejected."""
        decoded = self._decoded
        if decoded.batch.values[row] is None:
            return Kind.TOMBSTONE
        if row in self._errors:
            raise self._errors[row].with_traceback(None)
        if row in decoded.retractions:
            return Kind.RETRACTION
        if decoded.labels[row] is not None:
            if decoded.keys[row] in self._ledger.numbers:
                return Kind.LABEL
            if not self._fields.has_feature_value(decoded.events.rows[row]):
                return Kind.EARLY_LABEL
        if row in self._unusable:
            raise EventError(*self._unusable[row].args)
        return Kind.EVENT

    def plain_keys(self) -> list[str]:
        """The key of each record that is surely an event with no label; "" for the others, and once more at the end."""
        decoded = self._decoded
        keys = ["" if label else key for key, label in zip(decoded.keys, decoded.labels)]
        for row in [*self._errors, *self._unusable, *decoded.retractions]:
            keys[row] = ""
        keys.append("")
        return keys


class _Undecided(Exception):
    """The gate cannot judge a record's labels yet. Nothing has been changed."""


class _FeedbackJoin:
    """One batch's pass through the ledger."""

    def __init__(
        self, ledger: Ledger, codec: Codec, fields: Fields, decoded: Decoded, gate: Gate, stamp: Stamp
    ) -> None:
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

    def run(self) -> Joined:
        expected, stop = self._expected_events()
        records = _Records(self._ledger, self._fields, self._decoded, self._gate.unusable_rows(expected))
        self._joined.records = self._take_records(records, stop)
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
            stored = self._codec.decode_stored([entry.value for entry in entries.values()])
            for entry, event in zip(entries.values(), stored):
                entry.event = event
            for row, number in found.items():
                if number not in entries:
                    stop = row
                    break
                events[row] = cast(Event, entries[number].event)
        return EventBatch(events), stop

    def _take_records(self, records: _Records, stop: int) -> int:
        ledger = self._ledger
        plain_keys = records.plain_keys()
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
                    self._take_record(row, records.kind(row))
                except EventError as error:
                    self._joined.dead.append(_dead_letter(self._decoded, row, error, self._fields))
                except _Undecided:
                    ledger.records -= 1
                    break
                row += 1
                if self._gate.changes_shape or self._event_bytes > _EVENT_BYTES:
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
        elif kind is Kind.RETRACTION:
            self._take_retraction(row, key)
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
            entry = self._entry(number)
            entry.applied = self._ops.applied[op] = AppliedLabel(label, weight or 1.0, *self._stamp)
            entry.is_graded = True
            self._joined.relabeled[op] = Relabeled(key, entry)
        if waiting:
            record = self._end_wait(key)
            try:
                self._take_label(row, key, waiting.label, waiting.weight, may_stop=False)
            except EventError as error:
                self._joined.dead.append(DeadLetter(record, error.reason, error.message))

    def _take_label(self, row: int, key: str, label: str, weight: float | None, may_stop: bool) -> None:
        entry = self._entry(self._ledger.numbers[key])
        earlier = entry.applied
        is_same_class = earlier is not None and class_key(earlier.label) == class_key(label)
        if earlier and is_same_class and weight in (None, earlier.weight):
            self._joined.outcomes["ignored"] += 1
            return
        event = self._event_of(entry)
        if may_stop and not self._gate.can_decide([label], event):
            raise _Undecided
        self._gate.admit(label, event)
        op = self._relabel(row, key, entry, AppliedLabel(label, weight or 1.0, *self._stamp))
        # The mixer takes no notice of weights, so it must not train again on a label that only changes one.
        self._ops.late[op] = None if is_same_class else entry.snapshot
        if entry.is_graded or entry.snapshot is None:
            self._joined.ungraded.append(op)
        entry.is_graded = True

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
            self._relabel(row, key, self._entry(number), None)
        else:
            self._cancel_wait(key)
            self._joined.outcomes["ignored"] += 1

    def _relabel(self, row: int, key: str, entry: Entry, applied: AppliedLabel | None) -> int:
        """Add the op that gives a remembered event another label, or none."""
        op = self._add_op(row, self._event_of(entry), applied.label if applied else None)
        self._event_bytes += len(entry.value)  # each time, since each op's event is read anew
        outcome = "retracted"
        if entry.applied:
            self._ops.unlearn[op] = entry.applied
        if applied:
            self._ops.applied[op] = applied
            outcome = "corrected" if entry.applied else "joined"
        entry.applied = applied
        self._joined.feedback[op] = outcome
        self._joined.relabeled[op] = Relabeled(key, entry)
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
            entry = Entry(number, value, EarlierOp(op), None, False, self._ops.events.rows[op])
        self._entries[number] = entry
        self._event_bytes += len(entry.value)
        return entry

    def _event_of(self, entry: Entry) -> Event:
        if entry.event is None:
            (entry.event,) = self._codec.decode_stored([entry.value])
        return entry.event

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
