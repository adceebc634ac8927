"""The join with `[feedback]`: one pass of a batch through the ledger. See `join` for the rules."""

from functools import partial
from typing import NamedTuple, cast

from streamnb.errors import EventError
from streamnb.model.ops import AppliedLabel, EarlierOp, Ops
from streamnb.pipeline.join.joined import Draw, Edit, Gate, Joined, Relabeled, Repeat, Stamp, WaitChange, dead_letter
from streamnb.pipeline.join.kinds import Kind, Kinds, Origin
from streamnb.pipeline.join.ledger import Entry, Ledger
from streamnb.pipeline.join.repeats import Sieve
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.fields import Fields
from streamnb.schema.sources import id_of
from streamnb.schema.values import class_key

_EVENT_BYTES = 2**22  # of remembered events, in one pass
_MAY_HAVE_FEATURES = Kind.LABEL, Kind.EARLY_LABEL, Kind.EDIT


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
        sieve: Sieve,
        codec: Codec,
        fields: Fields,
        decoded: Decoded,
        gate: Gate,
        stamp: Stamp,
        draw: Draw | None,
    ) -> None:
        self._draw = draw
        self._ledger = ledger
        self._sieve = sieve
        self._codec = codec
        self._fields = fields
        self._decoded = decoded
        self._gate = gate
        self._stamp = stamp
        self._ops = Ops(EventBatch([]), [])
        self._rows: list[int] = []  # by op, its record
        self._recalled: dict[int, Event] = {}  # by op: the events that are the ledger's, and not their record's
        self._joined = Joined(self._ops, self._rows, 0, first_number=ledger.next_number)
        self._entries: dict[int, Entry] = {}  # by number
        self._event_bytes = 0

    def run(self, origin: Origin) -> Joined:
        own = self._decoded.events
        recalled, stop = self._expected_events()
        expected = own.among(range(len(own)), recalled)
        # Where labels may be edits, their own features count, and not those that are expected in their place.
        unusable = self._gate.unusable_rows(own if self._ledger.replaces else expected)
        kinds = Kinds(self._ledger, self._codec, self._fields, self._decoded, unusable, self._remembered, origin)
        self._joined.records = self._take_records(kinds, stop)
        ops = self._ops
        is_as_expected = self._rows == list(range(len(own))) and recalled.keys() == self._recalled.keys()
        if is_as_expected and all(event is recalled[op] for op, event in self._recalled.items()):
            ops.events = expected  # its columns have been read already
        else:
            ops.events = own.among(self._rows, self._recalled)
        if any(applied.weight != 1 for applied in ops.applied.values()):
            ops.weights = [1.0] * len(ops.labels)
            for op, applied in ops.applied.items():
                ops.weights[op] = applied.weight
        return self._joined

    def _expected_events(self) -> tuple[dict[int, Event], int]:
        """A guess, which is usually right, at the remembered events that the batch's labels are about, by record.

        Those are fetched in one query. Also returns the first record whose event there was no room for.
        """
        ledger = self._ledger
        decoded = self._decoded
        events: dict[int, Event] = {}
        stop = len(decoded.labels)
        oldest_safe = max(ledger.next_number + stop - ledger.window, 0)  # this batch cannot expire it
        labeled = [row for row, label in enumerate(decoded.labels) if label is not None]
        keys = decoded.keys
        if ledger.namesakes:
            keys = [key if key in ledger.numbers else ledger.namesakes.get(key, [key])[0] for key in keys]
        found = {row: number for row in labeled if (number := ledger.numbers.get(keys[row], -1)) >= oldest_safe}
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
        return events, stop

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
                    self._take_unless_repeated(row, kinds)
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
        self._ops.labels += self._decoded.labels[start:stop]

    def _take_unless_repeated(self, row: int, kinds: Kinds) -> None:
        decoded = self._decoded
        kind = kinds.kind(row)
        number = self._ledger.numbers.get(decoded.keys[row])
        is_labeled = decoded.labels[row] is not None
        repeat = None
        if kind is Kind.ERASED or (number is None and self._is_an_erased_edit(row)):
            repeat = Repeat.ERASED
            self._take_record(row, Kind.ERASED)
        elif not (kind is Kind.EVENT or (kind in _MAY_HAVE_FEATURES and kinds.has_features(row))):
            self._take_record(row, kind)
        elif self._was_taken(row, kind, number) and decoded.batch.is_a_files_row(row):
            is_outdated = number is not None and self._would_change(row, kind, self._entry(number))
            repeat = Repeat.OUTDATED if is_outdated else Repeat.SAME
            self._take_record(row, Kind.IDLE if is_labeled or row in decoded.updates else Kind.EVENT)
        else:
            if kind is Kind.EDIT:
                repeat = Repeat.EDITED
            elif number is not None and not self._ledger.replaces and kinds.is_different(row, number):
                repeat = Repeat.DIFFERENT
            self._take_record(row, kind)
            if is_labeled or kind is Kind.EDIT:
                self._sieve.take(row)
        if repeat:
            self._joined.repeats[repeat] += 1

    def _is_an_erased_edit(self, row: int) -> bool:
        """An edit that another had replaced by the time of the erasure has left no mark, but it has a digest."""
        ledger = self._ledger
        return bool(ledger.marks and self._sieve.is_repeat(row) and ledger.marks_of(self._decoded.keys[row]))

    def _was_taken(self, row: int, kind: Kind, number: int | None) -> bool:
        """Whether a record that would teach or edit something has done so before."""
        if kind is Kind.EARLY_LABEL or (kind is Kind.EVENT and self._decoded.labels[row] is None):
            return False
        if number is None:
            return self._sieve.is_repeat(row)
        entry = self._entry(number)
        if self._decoded.labels[row] is not None and not entry.is_graded:  # it gave up waiting, or a restore undid it
            return False
        if self._sieve.is_repeat(row):
            return True
        # The first version has no digest if it had no label, or is older than they are.
        key = self._decoded.keys[row]
        (value,) = self._decoded.stored([row])
        digest = partial(self._codec.stored_digest, key)
        return self._would_change(row, kind, entry) and digest(value) == digest(entry.first_value)

    def _would_change(self, row: int, kind: Kind, entry: Entry) -> bool:
        label = self._decoded.labels[row]
        if kind is Kind.EDIT or label is None or entry.applied is None:
            return True
        weight = self._decoded.weights[row] if self._decoded.weights else None
        return not _is_of_class(entry.applied, label) or weight not in (None, entry.applied.weight)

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
        awaited = self._awaited(key)
        waiting = ledger.waiting.get(awaited)
        if not self._gate.can_decide(list(filter(None, [label, waiting and waiting.label])), event):
            raise _Undecided
        if label is not None:
            self._gate.admit(label, event)
        op = self._add_op(row, label)
        if key in ledger.numbers:
            return
        self._joined.new_events.append(op)
        number = ledger.enter(key)
        if label is not None:
            self._label_own_event(op, key, self._entry(number), AppliedLabel(label, weight or 1.0, *self._stamp))
        if waiting:
            record = self._end_wait(awaited)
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
        op = self._add_op(row, label)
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
        self._joined.erased = self._ledger.erase_and_mark(key, entry, self._codec)

    def _retract(self, row: int, key: str, entry: Entry) -> None:
        self._joined.feedback[self._relabel(row, key, entry, self._labeled_version(entry), None)] = "retracted"

    def _take_back(self, row: int, key: str, entry: Entry) -> None:
        """A retraction that is half of a correction or an erasure, and so no outcome of its own."""
        self._retract(row, key, entry)
        self._joined.outcomes["retracted"] -= 1

    def _relabel(self, row: int, key: str, entry: Entry, version: _Version, applied: AppliedLabel | None) -> int:
        """Add the op that gives a version of a remembered event another label, or none."""
        op = self._add_op(row, applied.label if applied else None)
        self._recalled[op] = version.event
        self._event_bytes += len(version.value)  # each time, since each op's event is read anew
        if entry.applied:
            self._ops.unlearn[op] = entry.applied
        if applied:
            self._ops.applied[op] = applied
        entry.applied = applied
        entry.labeled_value = version.value
        self._joined.relabeled[op] = Relabeled(key, entry, version.value)
        return op

    def _add_op(self, row: int, label: str | None) -> int:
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
            event = self._decoded.events.rows[self._rows[op]]
            entry = Entry(number, value, EarlierOp(op), None, False, value, value, event=event)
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

    def _awaited(self, key: str) -> str:
        """The key under which an event's label may be waiting, since it need not have named the source."""
        waiting = self._ledger.waiting
        return id_of(key) if waiting and key not in waiting else key

    def _cancel_wait(self, key: str) -> None:
        key = self._awaited(key)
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
