"""Joining labels to the events that they are about.

The rules, for a record with an id:
- An event that is new is remembered, and learned at once if it has a label. If it is not new, it is only scored.
- A label for a remembered id uses the remembered features: it is learned, ignored as a repeat, or a correction.
- A label alone, for an id that is not remembered, waits. A newer label replaces it, and a retraction cancels it.
"""

from typing import Any

from streamnb.errors import EventError
from streamnb.model.features.bernoulli import truth
from streamnb.model.features.block import Event
from streamnb.model.model import Model
from streamnb.model.names import class_key
from streamnb.model.plan import Admission, Plan, Scored, Taught
from streamnb.model.spec import RETRACT
from streamnb.pipeline.decode import Decoded
from streamnb.pipeline.ledger import Entry, Ledger, Waiting, ledger_key
from streamnb.pipeline.parse import loads
from streamnb.pipeline.work import Work
from streamnb.records import DeadLetter, Record


class Join:
    """One batch's pass through the ledger: `work` before the model runs, and `remember` after."""

    def __init__(self, ledger: Ledger, model: Model, decoded: Decoded) -> None:
        self._ledger, self._model, self._decoded = ledger, model, decoded
        self._admission = Admission(model)
        self._plan = Plan([], [], [] if decoded.weights else None)
        self._rows: list[int] = []
        self.work = Work(self._plan, self._rows)
        self._first_number = ledger.next_number
        self._new: list[tuple[int, str]] = []  # the plan's row and the key, of events in order of number
        self._entries: dict[int, Entry] = {}
        self.lessons: dict[int, tuple[str, Entry]] = {}  # by row of the plan
        self.waits: list[tuple[str, Waiting, Record | None]] = []  # begun, or without a record, ended
        self._walk()

    def remember(self, stretches: list[Scored]) -> None:
        store, values, new = (
            self._ledger.store,
            self._decoded.batch.values,
            iter(enumerate(self._new, self._first_number)),
        )
        saved: list[tuple[bytes, int]] = []
        for scored in stretches:
            array = scored.saved(self._model.spec.weighted)
            data, size, classes = array.tobytes(), array[0].nbytes, array.shape[2]
            saved += [(data[row * size : (row + 1) * size], classes) for row in range(len(array))]
        store.add([(number, key, values[self._rows[row]] or b"", *saved[row]) for number, (row, key) in new])
        if self.lessons:
            changes = [(entry.number, self._plan.taught.get(row)) for row, (_, entry) in self.lessons.items()]
            store.relabel(changes, self._model.clock)
        store.forget_before(self._ledger.oldest_number)

    def _walk(self) -> None:
        ledger, decoded, id_field = self._ledger, self._decoded, self._model.spec.events.id
        flawed = decoded.faults | decoded.bad_labels | decoded.bad_features
        for row, (event, label) in enumerate(zip(decoded.events, decoded.labels)):
            ledger.records += 1
            try:
                key = event.get(id_field)
                plain = label is None and row not in flawed and RETRACT not in event
                if plain and type(key) is str and 0 < len(key) <= 40 and key == key.strip():
                    self._event(row, key, None)
                elif decoded.batch.values[row] is None:
                    self.work.outcomes["ignored"] += 1
                elif problem := decoded.faults.get(row) or decoded.bad_labels.get(row):
                    raise problem
                else:
                    self._record(row, self._key(row, key), label)
            except EventError as error:
                self.work.reject(decoded, row, error, self._model)
            if ledger.waiting:
                self._give_up_waiting()
        if len(self._rows) == len(decoded.events) and not self.work.feedback:
            self.work.columns = decoded.columns

    def _key(self, row: int, identifier: Any) -> str:
        return ledger_key(identifier, None if identifier else self._decoded.batch.record(row).key)

    def _record(self, row: int, key: str, label: str | None) -> None:
        event, weights = self._decoded.events[row], self._decoded.weights
        weight = weights[row] if weights else 1.0
        if retracts(event):
            self._retract(row, key)
        elif label is not None and key in self._ledger.numbers:
            self._label(row, key, label, weight)
        elif label is not None and not self._model.fields.has_values(event):
            self._admission.check_label(label)
            self._cancel_wait(key)
            record = self._decoded.batch.record(row)
            self.waits.append((key, self._ledger.hold(key, label, weight, record), record))
        elif row in self._decoded.bad_features:
            raise self._decoded.bad_features[row]
        else:
            self._event(row, key, label, weight)

    def _event(self, row: int, key: str, label: str | None, weight: float = 1.0) -> None:
        ledger, event = self._ledger, self._decoded.events[row]
        if label is not None:
            self._admission.admit(label, event)
        step = self._add_row(row, event, label, weight)
        if key in ledger.numbers:
            return
        self._new.append((step, key))
        number = ledger.enter(key)
        if label is not None:
            entry = self._entry(number)
            entry.taught = self._plan.taught[step] = self._taught(label, weight)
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
        event = self._remembered(entry)
        self._admission.admit(label, event)
        step = self._add_lesson(row, key, entry, event, self._taught(label, weight))
        self._plan.late[step] = entry.saved
        if entry.graded or entry.saved is None:
            self.work.ungraded.append(step)
        entry.graded = True

    def _retract(self, row: int, key: str) -> None:
        entry = self._entry(self._ledger.numbers[key]) if key in self._ledger.numbers else None
        if entry and entry.taught:
            self._add_lesson(row, key, entry, self._remembered(entry), None)
        else:
            self._cancel_wait(key)
            self.work.outcomes["ignored"] += 1

    def _add_lesson(self, row: int, key: str, entry: Entry, event: Event, taught: Taught | None) -> int:
        step = self._add_row(row, event, taught.label if taught else None, taught.weight if taught else 1.0)
        if entry.taught:
            self._plan.undo[step] = entry.taught
        if taught:
            self._plan.taught[step] = taught
        self.work.feedback[step] = "retracted" if not taught else "corrected" if entry.taught else "joined"
        entry.taught, self.lessons[step] = taught, (key, entry)
        return step

    def _taught(self, label: str, weight: float) -> Taught:
        return Taught(label, weight, self._ledger.era, self._model.age())

    def _add_row(self, row: int, event: Event, label: str | None, weight: float) -> int:
        plan = self._plan
        plan.events.append(event)
        plan.labels.append(label)
        if plan.weights is None and weight != 1.0:  # a label that waited through a change of config
            plan.weights = [1.0] * len(self._rows)
        if plan.weights is not None:
            plan.weights.append(weight)
        self._rows.append(row)
        return len(self._rows) - 1

    def _entry(self, number: int) -> Entry:
        if number not in self._entries:
            if number < self._first_number:
                self._entries[number] = self._ledger.store.recall(number)
            else:
                step = self._new[number - self._first_number][0]
                self._entries[number] = Entry(
                    number, self._decoded.batch.values[self._rows[step]] or b"", step, None, False
                )
        return self._entries[number]

    def _remembered(self, entry: Entry) -> Event:
        event: Event = loads(entry.value)
        return self._model.fields.flatten(event) if self._model.fields.paths else event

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


def retracts(event: Event) -> bool:
    try:
        return RETRACT in event and bool(truth(event[RETRACT]))
    except ValueError as error:
        raise EventError("bad_value", f"{RETRACT!r} must be {error}") from None
