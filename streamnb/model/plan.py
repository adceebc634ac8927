"""Rows to score and lessons to apply, in order. This is the one place where a model learns and unlearns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streamnb.errors import EventError, shown
from streamnb.model.classes import QUERY
from streamnb.model.compiled import Array
from streamnb.model.features.block import Event, Undo
from streamnb.model.model import Model
from streamnb.model.names import class_key
from streamnb.model.sheet import EVIDENCE, STEP, Sheet
from streamnb.settings import did_you_mean

_SHEET_CELLS = 2**21  # bounds the memory that a batch's evidence takes


@dataclass(slots=True)
class Taught:
    """A label that was learned, with what it takes to unlearn it."""

    label: str
    weight: float
    clock: int
    age: float
    receipt: bytes | None = None


@dataclass(slots=True)
class Plan:
    events: list[Event]
    labels: list[str | None]
    weights: list[float] | None = None
    # For a label that came after its event: what was saved then (see Scored.saved), that event's row, or None.
    late: dict[int, Array | int | None] = field(default_factory=dict)
    undo: dict[int, Taught] = field(default_factory=dict)  # taken back just before the row
    taught: dict[int, Taught] = field(default_factory=dict)  # completed as the rows are learned


class Scored(NamedTuple):
    """A stretch of a plan's rows, over which the classes and features did not change."""

    start: int
    sheet: Sheet
    visible: dict[int, str]
    blocks: list[Any]
    columns: list[Any]
    grows: bool = False  # its last row was scored as a query, and learned afterwards

    def saved(self, weighted: bool, rows: Any = slice(None)) -> Array:
        """[row, (probabilities, *channels), class]: what a late label needs. Only the layer needs the channels."""
        probabilities = self.sheet.probabilities[rows, None]
        parts = [probabilities, self.sheet.evidence[rows]] if weighted else [probabilities]
        return np.concatenate(parts, axis=-2, dtype=np.float32)


class Admission:
    """Checks, before anything is learned, that the classes and fields which a plan's labels bring may be added."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._classes: set[str] = set()
        self._fields: set[str] = set()

    def check_label(self, label: str) -> None:
        declared = self._model.spec.declared_classes
        if declared and self._model.classes.find(label) is None:
            hint = did_you_mean(label, declared)
            raise EventError("unknown_class", f"the label {shown(label)} is not a declared class{hint}")

    def admit(self, label: str, event: Event) -> None:
        model = self._model
        if label in model.classes.by_spelling and not model.fields.patterns:
            return
        limits = model.spec.limits
        fields = self._fields.union(model.fields.newcomers(event))
        if len(fields) > len(self._fields) and len(model.fields.known) + len(fields) > limits.max_fields:
            raise EventError("too_many_fields", f"its fields would exceed limits.max_fields ({limits.max_fields})")
        if model.classes.find(label) is None and class_key(label) not in self._classes:
            self.check_label(label)
            if len(model.classes) + len(self._classes) >= limits.max_classes:
                message = f"the label {shown(label)} would exceed limits.max_classes ({limits.max_classes})"
                raise EventError("too_many_classes", message)
            self._classes.add(class_key(label))
        self._fields = fields


class Run:
    """Carries out a plan. With `learn` off, it only scores."""

    def __init__(self, model: Model, plan: Plan, learn: bool = True, explain: bool = False) -> None:
        self._model, self._plan, self._learn, self._explain = model, plan, learn, explain
        self._done: list[Scored] = []

    def stretches(self, columns: list[Any] | None = None) -> Iterator[Scored]:
        """`columns`, if given, are those of all the plan's events."""
        model, plan, start = self._model, self._plan, 0
        while start < len(plan.events):
            if self._learn and start in plan.undo:
                self._take_back(plan.events[start], plan.undo[start])
            labels, grows = self._next_labels(start)
            whole = len(labels) == len(plan.events)
            scored = self._walk(start, labels, columns if whole else None)
            if plan.late:
                self._done.append(scored)
            yield scored._replace(grows=True) if grows else scored
            start += len(labels)
            if grows:  # the row was scored by the model as it stood; now it can be learned
                label = plan.labels[start - 1] or ""
                model.grow(label, plan.events[start - 1])
                self._walk(start - 1, [model.classes.find(label)], None, trains=False)
                model.find_visible()

    def _next_labels(self, start: int) -> tuple[list[Any], bool]:
        """The class of each row up to the next break, and whether the last of them makes the model grow."""
        model, plan = self._model, self._plan
        most = max(_SHEET_CELLS // max(model.by_channel.shape[1] * len(model.classes), 1), 1)
        stop = min(len(plan.events), start + (min(most, 64) if self._explain else most))
        if not self._learn:
            return [QUERY] * (stop - start), False
        if plan.undo:
            stop = min([stop, *(row for row in plan.undo if row > start)])
        labels = list(map(model.classes.by_spelling.get, plan.labels[start:stop]))
        if None in labels or model.hidden or model.fields.patterns:
            for i, label in enumerate(plan.labels[start:stop]):
                if label is not None:
                    labels[i] = model.classes.find(label)
                    if labels[i] is None or labels[i] in model.hidden or model.fields.newcomers(plan.events[start + i]):
                        return [*labels[:i], QUERY], True
        return labels, False

    def _walk(self, start: int, labels: list[Any], columns: list[Any] | None, trains: bool = True) -> Scored:
        model, plan, stop = self._model, self._plan, start + len(labels)
        steps, lessons = np.zeros(len(labels), STEP), len(labels) - labels.count(QUERY)
        if lessons:
            steps["label"] = labels
            labeled = steps["label"] != QUERY
            steps["weight"] = labeled if plan.weights is None else labeled * np.array(plan.weights[start:stop])
            steps["unscored"] = not trains
        sheet = model.sheet(steps)
        scored = Scored(start, sheet, model.visible, model.blocks, columns or model.read(plan.events[start:stop], {}))
        if plan.taught and lessons:
            sheet.keep_receipts()
        if self._explain:
            sheet.keep_terms()
        model.gather(scored.columns, sheet)
        late = {row - start: saved for row, saved in plan.late.items() if start <= row < stop} if plan.late else {}
        if late:
            self._weigh_with_late_labels(scored, late, lessons)
        else:
            model.weigh(sheet, lessons)
        if plan.taught and lessons:
            self._write_receipts(scored)
        return scored

    def _weigh_with_late_labels(self, scored: Scored, late: dict[int, Array | int | None], lessons: int) -> None:
        """The layer learns from the evidence that it had at the time, and the prediction of that time is graded."""
        sheet, weighted = scored.sheet, self._model.spec.weighted
        rows, (_, channels, classes) = np.fromiter(late, np.intp, len(late)), sheet.evidence.shape
        saved, here, sources = np.zeros((len(late), 1 + channels * weighted, classes), np.float32), [], []
        for place, source in enumerate(late.values()):
            if isinstance(source, int) and source >= scored.start:
                here.append(place)
                sources.append(source - scored.start)
            elif source is not None:
                _fill(saved, place, self._saved_earlier(source) if isinstance(source, int) else source)
        if weighted:
            if here:
                saved[here, 1:] = sheet.evidence[sources]
            sheet.evidence[rows] = saved[:, 1:]
            sheet.steps["flags"][rows] |= EVIDENCE
            sheet.steps["unscored"][rows] |= ~saved[:, 1:].any(axis=(1, 2))
        self._model.weigh(sheet, lessons)
        if here:
            saved[here, 0] = sheet.probabilities[sources]
        sheet.probabilities[rows] = saved[:, 0]

    def _saved_earlier(self, row: int) -> Array:
        scored: Scored = next(each for each in reversed(self._done) if each.start <= row)
        return scored.saved(self._model.spec.weighted, row - scored.start)

    def _write_receipts(self, scored: Scored) -> None:
        sheet, rows = scored.sheet, np.flatnonzero(scored.sheet.steps["weight"])
        ages = self._model.age(labels_ago=np.arange(len(rows))[::-1]).tolist()
        for clock, (row, receipt, age) in enumerate(zip(rows.tolist(), sheet.receipts(rows), ages), sheet.clock):
            taught = self._plan.taught[scored.start + row]
            taught.clock, taught.receipt, taught.age = clock, receipt, age

    def _take_back(self, event: Event, taught: Taught) -> None:
        model = self._model
        label = model.classes.find(taught.label)
        if label is not None:
            weight = taught.weight * 2 ** min(taught.age - model.age(), 0)
            receipt = np.frombuffer(taught.receipt).copy() if taught.receipt else None
            model.unlearn(event, Undo(label, max(weight, 1e-300), taught.clock, receipt))


def _fill(target: Array, place: int, saved: Array) -> None:
    """Channels and classes that did not exist at the time stay zero."""
    if saved.shape == target.shape[1:]:
        target[place] = saved
    else:
        channels, classes = map(min, saved.shape, target.shape[1:])
        target[place, :channels, :classes] = saved[:channels, :classes]
