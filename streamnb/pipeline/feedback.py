"""Joining labels to the events that they are about.

The rules, for a record with an id:
- An event that is new is remembered, and learned at once if it has a label. If it is not new, it is only scored.
- A label for a remembered id uses the remembered features: it is learned, ignored as a repeat, or a correction.
- A label alone, for an id that is not remembered, waits. A newer label replaces it, and a retraction cancels it.
"""

from bisect import bisect_left
from operator import is_
from typing import Any

import numpy as np

from streamnb.errors import EventError
from streamnb.model.features.bernoulli import truth
from streamnb.model.features.block import Event
from streamnb.model.model import Model
from streamnb.model.names import class_key
from streamnb.model.plan import Admission, Plan, Scored, Taught
from streamnb.model.spec import RETRACT
from streamnb.pipeline.decode import Decoded, read_features
from streamnb.pipeline.ledger import Entry, Ledger, Waiting, read_keys
from streamnb.pipeline.parse import loads
from streamnb.pipeline.work import Work
from streamnb.records import DeadLetter, Record


class Join:
    """One batch's pass through the ledger: `work` before the model runs, and `remember` after."""

    def __init__(self, ledger: Ledger, model: Model, decoded: Decoded) -> None:
        self._ledger, self._model, self._decoded = ledger, model, decoded
        self._admission, self._age = Admission(model), model.age()
        self._plan = Plan([], [])
        self._rows: list[int] = []
        self.work = Work(self._plan, self._rows)
        self._first_number = ledger.next_number
        self._new: list[int] = []  # the plan's rows of the events entered, in order of number
        self._entries: dict[int, Entry] = {}
        self.lessons: dict[int, tuple[str, Entry]] = {}  # by row of the plan
        self.waits: list[tuple[str, Waiting, Record | None]] = []  # begun, or without a record, ended
        self._problems = decoded.bad_labels | decoded.faults
        self.keys = read_keys(decoded, model.spec.events.id, self._problems)
        expected = self._expected_events()
        columns, self._bad_features = read_features(expected, model)
        self._walk()
        if len(self._rows) == len(expected) and all(map(is_, self._plan.events, expected)):
            self.work.columns = columns
        if any(taught.weight != 1 for taught in self._plan.taught.values()):
            self._plan.weights = [1.0] * len(self._rows)
            for step, taught in self._plan.taught.items():
                self._plan.weights[step] = taught.weight

    def remember(self, stretches: list[Scored]) -> None:
        store, new = self._ledger.store, self._new
        values: list[Any] = self._decoded.batch.values
        for scored in stretches:
            low, high = bisect_left(new, scored.start), bisect_left(new, scored.start + len(scored.sheet.steps))
            if steps := new[low:high]:
                rows = [self._rows[step] for step in steps]
                saved = scored.saved(self._model.spec.weighted, np.fromiter(steps, np.intp, len(steps)) - scored.start)
                store.add(self._first_number + low, [self.keys[r] for r in rows], [values[r] for r in rows], saved)
        if self.lessons:
            # Only a batch's last word on an event is kept: a checkpoint never falls inside a batch.
            store.relabel({entry.number: entry.taught for _, entry in self.lessons.values()}, self._model.clock)
        store.forget_before(self._ledger.oldest_number)

    def _expected_events(self) -> list[Event]:
        """The batch's events, with the remembered one in place of each label's, unless this batch might expire it."""
        ledger, events = self._ledger, self._decoded.events.copy()
        oldest_safe = max(ledger.next_number + len(events) - ledger.window, 0)
        labeled = [row for row, label in enumerate(self._decoded.labels) if label is not None]
        found = {row: number for row in labeled if (number := ledger.numbers.get(self.keys[row], -1)) >= oldest_safe}
        if found:
            self._entries = ledger.store.recall(list(found.values()))
            for row, number in found.items():
                events[row] = self._remembered(self._entries[number])
        return events

    def _walk(self) -> None:
        """Most records are new events with no label, and a run of those is taken in one step."""
        ledger, plan, events, labels = self._ledger, self._plan, self._decoded.events, self._decoded.labels
        plain = ["" if label or RETRACT in event else key for key, event, label in zip(self.keys, events, labels)]
        for row in [*self._problems, *self._bad_features]:
            plain[row] = ""
        plain.append("")
        row = 0
        while row < len(events):
            stop = ledger.enter_run(plain, row, ledger.waiting) if plain[row] else row
            ledger.records += stop - row or 1
            if stop > row:
                self._new += range(len(self._rows), len(self._rows) + stop - row)
                self._rows += range(row, stop)
                plan.events += events[row:stop]
                plan.labels += labels[row:stop]
            else:
                stop += 1
                try:
                    self._record(row, self.keys[row], labels[row])
                except EventError as error:
                    self.work.reject(self._decoded, row, error, self._model)
            if ledger.waiting:
                self._give_up_waiting()
            row = stop

    def _record(self, row: int, key: str, label: str | None) -> None:
        decoded = self._decoded
        event, weight = decoded.events[row], decoded.weights[row] if decoded.weights else 1.0
        if decoded.batch.values[row] is None:
            self.work.outcomes["ignored"] += 1
        elif row in self._problems:
            raise self._problems[row]
        elif retracts(event):
            self._retract(row, key)
        elif label is not None and key in self._ledger.numbers:
            self._label(row, key, label, weight)
        elif label is not None and is_label_alone(event, label, self._model):
            self._admission.check_label(label)
            self._cancel_wait(key)
            record = decoded.batch.record(row)
            self.waits.append((key, self._ledger.hold(key, label, weight, record), record))
        elif row in self._bad_features:
            raise self._bad_features[row]
        else:
            self._event(row, key, label, weight)

    def _event(self, row: int, key: str, label: str | None, weight: float) -> None:
        ledger, event = self._ledger, self._decoded.events[row]
        if label is not None:
            self._admission.admit(label, event)
        step = self._add_row(row, event, label)
        if key in ledger.numbers:
            return
        self._new.append(step)
        number = ledger.enter(key)
        if label is not None:
            entry = self._entry(number)
            entry.taught = self._plan.taught[step] = Taught(label, weight, ledger.era, self._age)
            entry.graded, self.lessons[step] = True, (key, entry)
        if key in ledger.waiting:
            waiting, record = self._end_wait(key)
            try:
                self._label(row, key, waiting.label, waiting.weight)
            except EventError as error:
                self.work.dead.append(DeadLetter(record, error.reason, error.message))

    def _label(self, row: int, key: str, label: str, weight: float) -> None:
        entry = self._entry(self._ledger.numbers[key])
        if entry.taught and class_key(entry.taught.label) == class_key(label):
            self.work.outcomes["ignored"] += 1
            return
        self._admission.admit(label, self._remembered(entry))
        step = self._add_lesson(row, key, entry, Taught(label, weight, self._ledger.era, self._age))
        self._plan.late[step] = entry.saved
        if entry.graded or entry.saved is None:
            self.work.ungraded.append(step)
        entry.graded = True

    def _retract(self, row: int, key: str) -> None:
        entry = self._entry(self._ledger.numbers[key]) if key in self._ledger.numbers else None
        if entry and entry.taught:
            self._add_lesson(row, key, entry, None)
        else:
            self._cancel_wait(key)
            self.work.outcomes["ignored"] += 1

    def _add_lesson(self, row: int, key: str, entry: Entry, taught: Taught | None) -> int:
        step = self._add_row(row, self._remembered(entry), taught.label if taught else None)
        if entry.taught:
            self._plan.undo[step] = entry.taught
        if taught:
            self._plan.taught[step] = taught
        self.work.feedback[step] = "retracted" if not taught else "corrected" if entry.taught else "joined"
        entry.taught, self.lessons[step] = taught, (key, entry)
        return step

    def _add_row(self, row: int, event: Event, label: str | None) -> int:
        self._plan.events.append(event)
        self._plan.labels.append(label)
        self._rows.append(row)
        return len(self._rows) - 1

    def _entry(self, number: int) -> Entry:
        if number not in self._entries:
            if number < self._first_number:
                self._entries |= self._ledger.store.recall([number])
            else:
                step = self._new[number - self._first_number]
                value = self._decoded.batch.values[self._rows[step]] or b""
                self._entries[number] = Entry(number, value, step, None, False, self._plan.events[step])
        return self._entries[number]

    def _remembered(self, entry: Entry) -> Event:
        if entry.event is None:
            fields, event = self._model.fields, loads(entry.value)
            entry.event = fields.flatten(event) if fields.paths else event
        return entry.event

    def _end_wait(self, key: str) -> tuple[Waiting, Record]:
        waiting, record = self._ledger.release(key)
        self.waits.append((key, waiting, None))
        return waiting, record

    def _cancel_wait(self, key: str) -> None:
        if key in self._ledger.waiting:
            self._end_wait(key)
            self.work.outcomes["ignored"] += 1

    def _give_up_waiting(self) -> None:
        ledger = self._ledger
        while ledger.waiting:
            key, waiting = next(iter(ledger.waiting.items()))
            if waiting.due > ledger.records:
                return
            message = (
                f"no event with this id is among the last {ledger.window:,} (feedback.window), "
                f"or came within {ledger.patience:,} records (feedback.wait)"
            )
            self.work.dead.append(DeadLetter(self._end_wait(key)[1], "unknown_id", message))


def is_label_alone(event: Event, label: str | None, model: Model) -> bool:
    """Null does not count: producers with a fixed schema send it in every field that a late label lacks."""
    source = model.fields.source
    return label is not None and not any(value is not None and source(name) for name, value in event.items())


def retracts(event: Event) -> bool:
    try:
        return RETRACT in event and bool(truth(event[RETRACT]))
    except ValueError as error:
        raise EventError("bad_value", f"{RETRACT!r} must be {error}") from None
