"""The join with `[feedback]`: one pass of a batch through the ledger. See `join` for the rules."""

from contextlib import suppress
from functools import partial
from itertools import compress
from operator import is_
from typing import cast

from streamnb.errors import EventError
from streamnb.model.ops import AppliedLabel, EarlierOp, Ops
from streamnb.pipeline.join.joined import (
    Draw,
    Edit,
    Gate,
    Joined,
    Piece,
    Relabeled,
    Remark,
    Repeat,
    Stamp,
    WaitChange,
    dead_letter,
)
from streamnb.pipeline.join.kinds import Context, Kind, Kinds
from streamnb.pipeline.join.ledger import Entry, Version
from streamnb.pipeline.join.lot_store import Scope, Verdict
from streamnb.pipeline.join.lots import Lots, Spreading
from streamnb.pipeline.join.repeats import Sieve
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.sources import id_of
from streamnb.schema.values import class_key

_EVENT_BYTES = 2**22  # of remembered events, in one pass
_ENTRY_BYTES = 500  # beside its event
_MOST_OPS = 2048  # beyond which a verdict goes on in the next pass
_MAY_HAVE_FEATURES = Kind.LABEL, Kind.EARLY_LABEL, Kind.PIECE, Kind.EDIT


def _is_of_class(applied: AppliedLabel | None, label: str) -> bool:
    return applied is not None and class_key(applied.label) == class_key(label)


class _Undecided(Exception):
    """A record must wait for the next pass, as when the gate cannot judge it yet. Only a verdict has begun by then."""


class FeedbackJoin:
    """One batch's pass through the ledger."""

    _kinds: Kinds

    def __init__(
        self,
        context: Context,
        sieve: Sieve,
        decoded: Decoded,
        verdicts: dict[int, Verdict | None],
        gate: Gate,
        stamp: Stamp,
        draw: Draw | None,
    ) -> None:
        self._context = context
        self._ledger, self._codec, self._fields, self._pieces, self._lots, _ = context
        self._draw = draw
        self._sieve = sieve
        self._verdicts = verdicts
        self._decoded = decoded
        self._gate = gate
        self._stamp = stamp
        self._ops = Ops(EventBatch([]), [])
        self._rows: list[int] = []  # by op, its record
        self._recalled: dict[int, Event] = {}  # by op: the events that are the ledger's, and not their record's
        self._joined = Joined(self._ops, self._rows, 0, first_number=self._ledger.next_number)
        self._entries: dict[int, Entry] = {}  # by number
        self._event_bytes = 0

    def run(self, bare_labels: set[int]) -> Joined:
        own = self._decoded.events
        recalled, stop = self._expected_events()
        expected = own.among(range(len(own)), recalled)
        # Where labels may be edits, their own features count, and not those that are expected in their place.
        unusable = self._gate.unusable_rows(own if self._ledger.replaces else expected)
        self._kinds = Kinds(self._context, self._decoded, unusable, self._entry, self._verdicts)
        self._joined.records = self._take_records(stop, bare_labels)
        del self._kinds  # it refers back to this, and the cycle would keep the pass's events in memory
        ops = self._ops
        is_as_expected = self._rows == list(range(len(own))) and list(recalled) == list(self._recalled)
        if is_as_expected and all(map(is_, recalled.values(), self._recalled.values())):
            self._joined.rows = range(len(own))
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
        labeled = compress(range(stop), decoded.labels)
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
                events[row] = entries[number].event  # type: ignore[assignment]
        return events, stop

    def _take_records(self, stop: int, bare_labels: set[int]) -> int:
        ledger, decoded, joined = self._ledger, self._decoded, self._joined
        plain_keys, plain_labels = self._kinds.usual_records(bare_labels)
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
                    if row in plain_labels and decoded.keys[row] in ledger.numbers:
                        self._take_record(row, Kind.LABEL)
                    else:
                        self._take_unless_repeated(row)
                except EventError as error:
                    joined.dead.append(dead_letter(decoded, row, error, self._fields))
                except _Undecided:
                    ledger.records -= 1
                    break
                row += 1
                if self._is_full or joined.erased or joined.doubt:
                    stop = row
            if ledger.waiting:
                self._expire_waiting_labels()
        return row

    @property
    def _is_full(self) -> bool:
        return self._gate.changes_shape or self._event_bytes > _EVENT_BYTES

    def _take_run(self, start: int, stop: int) -> None:
        self._ledger.records += stop - start
        self._joined.new_events += range(len(self._rows), len(self._rows) + stop - start)
        self._rows += range(start, stop)
        self._ops.labels += self._decoded.labels[start:stop]

    def _take_unless_repeated(self, row: int) -> None:
        kinds = self._kinds
        decoded = self._decoded
        kind = kinds.kind(row)
        number = self._ledger.numbers.get(decoded.keys[row])
        is_labeled = decoded.labels[row] is not None
        repeat = None
        if kind is Kind.PIECE:
            self._consider(row)
        if kind is Kind.ERASED or (number is None and kind is not Kind.VERDICT and self._is_an_erased_edit(row)):
            repeat = Repeat.ERASED
            self._take_record(row, Kind.ERASED)
        elif not (kind is Kind.EVENT or (kind in _MAY_HAVE_FEATURES and kinds.has_features(row))):
            self._take_record(row, kind)
        elif self._was_taken(row, kind, number) and decoded.batch.is_a_files_row(row):
            is_outdated = number is not None and self._would_change(row, kind, self._entry(number))
            repeat = Repeat.OUTDATED if is_outdated else Repeat.SAME
            self._take_record(row, Kind.IDLE if is_labeled or row in decoded.updates else Kind.EVENT)
        else:
            replaces = self._ledger.replaces
            if kind is Kind.EDIT:
                repeat = Repeat.EDITED
            elif number is not None and (kind is Kind.PIECE or not replaces) and kinds.is_different(row, kind, number):
                repeat = Repeat.EDITED if replaces else Repeat.DIFFERENT
            self._take_record(row, kind)
            if is_labeled or kind in (Kind.PIECE, Kind.EDIT):
                self._sieve.take(row)
        if repeat:
            self._joined.repeats[repeat] += 1

    def _is_an_erased_edit(self, row: int) -> bool:
        """A piece has left no mark, nor has an edit that another replaced before the erasure. But each has a digest."""
        ledger = self._ledger
        if not (ledger.marks and ledger.marks_of(self._decoded.keys[row])):
            return False
        self._consider(row)
        return self._sieve.is_repeat(row)

    def _consider(self, row: int) -> None:
        """Give a record a digest. Most that have no label need none."""
        if row not in self._sieve.digests:
            self._sieve.consider(*self._codec.digests(self._decoded, [row]))

    def _was_taken(self, row: int, kind: Kind, number: int | None) -> bool:
        """Whether a record that would teach or edit something has done so before."""
        if kind is Kind.EARLY_LABEL or (kind is Kind.EVENT and self._decoded.labels[row] is None):
            return False
        if kind is Kind.PIECE and not self._ledger.replaces:  # what it brings is lacking, and it can undo nothing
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
        if kind in (Kind.PIECE, Kind.EDIT) or label is None or entry.applied is None:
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
        elif kind in (Kind.PIECE, Kind.EDIT):
            self._take_revision(row, kind, key, label, weight)
        elif kind is Kind.VERDICT and self._lots:
            self._take_verdict(row, cast(Verdict, self._verdicts[row]), self._lots)
        elif kind is Kind.IN_BULK:
            label = None if row in decoded.retractions else label
            if not self._hand_down(row, self._entry(self._ledger.numbers[key]), label, weight, Scope.MATCH):
                self._joined.outcomes["ignored"] += 1
        elif kind is Kind.RETRACTION:
            self._take_retraction(row, key)
        elif kind is Kind.ERASURE:
            self._take_erasure(row, key)
        else:
            self._joined.outcomes["ignored"] += 1

    def _take_event(self, row: int, key: str, label: str | None, weight: float | None) -> None:
        ledger = self._ledger
        if key in ledger.numbers and (entry := self._entry(ledger.numbers[key])).is_in_pieces and label is None:
            self._take_piece_again(row, entry)
            return
        event = self._decoded.events.rows[row]
        awaited = self._awaited(key)
        waiting = ledger.waiting.get(awaited)
        member = self._lots.member(self._decoded, row) if self._lots else None
        verdict = self._lots.verdict_on(member, event) if self._lots and member else None
        labels = [label, waiting.label if waiting else None, verdict.teaches if verdict else None]
        if not self._gate.can_decide(list(filter(None, labels)), event):
            raise _Undecided
        if label is not None:
            self._gate.admit(label, event)
        op = self._add_op(row, label)
        if key in ledger.numbers:
            return
        self._joined.new_events.append(op)
        number = ledger.enter(key)
        if self._lots and member:
            self._lots.store.enter(number, member)
        if label is not None:
            self._label_own_event(op, key, self._entry(number), AppliedLabel(label, weight or 1.0, *self._stamp))
        if waiting:
            record = self._end_wait(awaited)
            try:
                self._take_label(row, key, waiting.label, waiting.weight, may_stop=False)
            except EventError as error:
                self._joined.dead.append(DeadLetter(record, error.reason, error.message))
        if verdict:
            self._cover(op, self._entry(number), verdict)

    def _take_revision(self, row: int, kind: Kind, key: str, label: str | None, weight: float | None) -> None:
        """Take a piece or an edit: score the event's new version, and learn it if it has a label."""
        entry = self._entry(self._ledger.numbers[key])
        standing = entry.applied
        version, scored, names, is_in_pieces = revision = self._kinds.revise(row, kind, entry)
        is_confirmed = bool(label and _is_of_class(standing, label))  # a database's row keeps it through an edit
        label = None if is_confirmed else label
        taught = version if label else None
        if standing and not (label or self._ledger.replaces):
            taught = self._pieces.lesson(entry, revision, self._decoded, row)
        member = self._lots.filled_in(entry.number, version.event) if self._lots else None
        verdict = self._lots.verdict_on(member, version.event) if self._lots and member else None
        lesson = label or (standing.label if standing and taught else None)
        labels = [lesson, verdict.teaches if verdict else None]
        if not self._gate.can_decide(list(filter(None, labels)), version.event):
            raise _Undecided
        if lesson and taught:
            self._gate.admit(lesson, taught.event)
        weight = (weight or 1.0) * (self._stands_for(key, entry) if label and kind is Kind.PIECE else 1.0)
        if taught and standing:  # first, or the event would be scored by a model that has been told its class
            self._take_back(row, key, entry)
        op = self._add_op(row, label)
        self._recall(op, version if label else scored)
        if kind is Kind.PIECE:
            made = [version, *filter(None, [taught])]
            self._joined.pieces[op] = Piece(entry.number, entry.decided, entry.is_graded, names, made, is_in_pieces)
        entry.event, entry.value = version
        entry.snapshot = EarlierOp(op)
        entry.is_in_pieces = is_in_pieces
        self._joined.edits[op] = Edit(entry.number, entry.value)
        if label:
            self._label_own_event(op, key, entry, AppliedLabel(label, weight, *self._stamp))
            if standing or kind is Kind.PIECE:
                self._joined.outcomes.update({"learned": -1, "corrected" if standing else "joined": 1})
        elif taught and standing:
            self._teach_again(row, key, entry, taught, standing)
        if is_confirmed:
            self._rescope(entry, Scope.EVENT)
        has_moved = self._lots and member and self._lots.store.move(entry.number, member.lot, member.arrival)
        if verdict and (has_moved or not entry.is_graded):
            self._cover(op, entry, verdict)

    def _teach_again(self, row: int, key: str, entry: Entry, version: Version, earlier: AppliedLabel) -> None:
        op = self._relabel(row, key, entry, version, AppliedLabel(earlier.label, earlier.weight, *self._stamp))
        self._joined.feedback[op] = "joined"
        self._joined.outcomes["joined"] -= 1
        self._joined.retaught.append(op)
        self._joined.ungraded.append(op)
        self._ops.late[op] = None  # the mixer has had this label, and the prediction since then may show it

    def _take_piece_again(self, row: int, entry: Entry) -> None:
        """Score a repeat with the features of its event's other pieces. Nothing is changed."""
        version = self._kinds.revise(row, Kind.PIECE, entry).scored
        op = self._add_op(row, None)
        self._recall(op, version)
        self._joined.pieces[op] = Piece(entry.number, entry.decided, entry.is_graded, [], [])

    def _label_own_event(self, op: int, key: str, entry: Entry, applied: AppliedLabel) -> None:
        entry.applied = self._ops.applied[op] = applied
        entry.labeled_value = entry.value
        self._rescope(entry, Scope.EVENT)
        self._joined.relabeled[op] = Relabeled(key, entry, entry.value)
        if entry.is_graded:
            self._joined.ungraded.append(op)
        entry.is_graded = True

    def _take_label(
        self, row: int, key: str, label: str, weight: float | None, may_stop: bool, scope: Scope = Scope.EVENT
    ) -> None:
        entry = self._entry(self._ledger.numbers[key])
        earlier = entry.applied
        is_same_class = _is_of_class(earlier, label)
        # One that waited, or is for many events, was not asked for.
        stands_for = self._stands_for(key, entry) if may_stop and scope is Scope.EVENT else 1.0
        weight = weight and weight * stands_for
        if earlier and is_same_class and weight in (None, earlier.weight):
            self._joined.outcomes["ignored"] += scope is Scope.EVENT
            self._rescope(entry, scope)
            return
        version = entry.labeled(self._codec) if is_same_class else entry.latest(self._codec)
        if may_stop and not self._gate.can_decide([label], version.event):
            raise _Undecided
        self._gate.admit(label, version.event)
        if earlier and version.value != entry.labeled_value:  # an op has one event, so this takes two
            self._take_back(row, key, entry)
        op = self._relabel(row, key, entry, version, AppliedLabel(label, weight or stands_for, *self._stamp))
        self._rescope(entry, scope)
        self._joined.feedback[op] = "corrected" if earlier else "joined"
        # The mixer takes no notice of weights, so it must not train again on a label that only changes one.
        self._ops.late[op] = None if is_same_class else entry.snapshot
        self._joined.earlier_decisions[op] = entry.decided
        if entry.is_graded or entry.snapshot is None:
            self._joined.ungraded.append(op)
        entry.is_graded = True

    def _take_verdict(self, row: int, verdict: Verdict, lots: Lots) -> None:
        if verdict.label:
            self._gate.check_declared(verdict.label)
        if lots.passes_verdicts_on:
            self._joined.passed_on[row] = verdict
            return
        spreading = lots.begin(verdict, self._decoded.batch.record(row))
        if spreading is None:
            self._joined.outcomes["ignored"] += 1
            return
        try:
            self._spread(row, spreading, lots)
        except EventError:
            lots.end(stands=False)
            raise
        if lots.raises_or_withdraws_a_doubt(verdict):
            self._joined.doubt = spreading.standing
        lots.end(stands=True)
        if verdict.label and (verdict.is_doubt or not spreading.events):
            self._joined.remarks[Remark.DOUBT if spreading.events else Remark.EARLY] += 1
        elif not spreading.changes:
            self._joined.outcomes["ignored"] += 1

    def _spread(self, row: int, spreading: Spreading, lots: Lots) -> None:
        verdict = spreading.standing.verdict
        while places := lots.next_events(spreading.standing, spreading.place):
            stored = [number for _, number in places if number < self._joined.first_number]
            fetched = self._ledger.store.recall(stored, _EVENT_BYTES)
            for place in places:
                if self._is_full or len(self._rows) >= _MOST_OPS:
                    raise _Undecided
                entry = self._entry(place[1], fetched.get(place[1]))
                if lots.covers(verdict, entry):
                    spreading.changes += self._hand_down(row, entry, verdict.teaches, verdict.weight, verdict.scope)
                    spreading.events += 1
                spreading.place = place

    def _cover(self, op: int, entry: Entry, verdict: Verdict) -> None:
        """Apply a standing verdict to the event that an op has just scored."""
        if verdict.is_doubt and not entry.applied:
            self._joined.doubted.append(op)
        with suppress(EventError):  # the model has no room for it, and the event is left for a label of its own
            self._hand_down(self._rows[op], entry, verdict.teaches, verdict.weight, verdict.scope, may_stop=False)

    def _hand_down(
        self, row: int, entry: Entry, label: str | None, weight: float | None, scope: Scope, may_stop: bool = True
    ) -> bool:
        """Give an event a label that is for many, or take such a one back. Returns whether that changed anything."""
        if entry.applied and entry.scope is Scope.EVENT:
            return False
        earlier = entry.applied
        key = self._ledger.key_of(entry.number)
        if label:
            self._take_label(row, key, label, weight, may_stop, scope)
        elif earlier and scope in (entry.scope, Scope.MATCH):
            self._retract(row, key, entry)
        return entry.applied is not earlier

    def _rescope(self, entry: Entry, scope: Scope) -> None:
        if entry.scope is not scope:
            entry.scope = self._joined.scopes[entry.number] = scope

    def _stands_for(self, key: str, entry: Entry) -> float:
        """An event that came with a label was never offered for review."""
        weight = self._draw.weight(key, entry.number) if self._draw else 1.0
        if weight != 1 and entry.latest(self._codec).event.get(self._fields.label_field) is not None:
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
        self._joined.feedback[self._relabel(row, key, entry, entry.labeled(self._codec), None)] = "retracted"

    def _take_back(self, row: int, key: str, entry: Entry) -> None:
        """A retraction that is half of a correction or an erasure, and so no outcome of its own."""
        self._retract(row, key, entry)
        self._joined.outcomes["retracted"] -= 1

    def _relabel(self, row: int, key: str, entry: Entry, version: Version, applied: AppliedLabel | None) -> int:
        """Add the op that gives a version of a remembered event another label, or none."""
        op = self._add_op(row, applied.label if applied else None)
        self._recall(op, version)
        if entry.applied:
            self._ops.unlearn[op] = entry.applied
        if applied:
            self._ops.applied[op] = applied
        entry.applied = applied
        entry.labeled_value = version.value
        self._joined.relabeled[op] = Relabeled(key, entry, version.value)
        return op

    def _recall(self, op: int, version: Version) -> None:
        self._recalled[op] = version.event
        self._event_bytes += len(version.value)  # each time, since each op's event is read anew

    def _add_op(self, row: int, label: str | None) -> int:
        self._ops.labels.append(label)
        self._rows.append(row)
        return len(self._rows) - 1

    def _entry(self, number: int, fetched: Entry | None = None) -> Entry:
        if number in self._entries:
            return self._entries[number]
        if number < self._joined.first_number:
            entry = fetched or self._ledger.store.recall([number], _EVENT_BYTES)[number]
        else:  # it came in this batch, and is not in the store yet
            op = self._joined.new_events[number - self._joined.first_number]
            (value,) = self._decoded.stored([self._rows[op]])
            event = self._decoded.events.rows[self._rows[op]]
            entry = Entry(number, value, EarlierOp(op), None, False, value, value, event=event)
        self._entries[number] = entry
        self._event_bytes += len(entry.value) + _ENTRY_BYTES
        return entry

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
