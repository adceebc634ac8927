"""The one path from records to predictions, which files, Kafka, `evaluate` and the demo all take."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.explain import Terms
from streamnb.model.fields import reach
from streamnb.model.model import Model
from streamnb.model.plan import Run, Scored
from streamnb.model.sheet import STEP, WARMING_UP
from streamnb.pipeline import parse
from streamnb.pipeline.alerts import Alerts
from streamnb.pipeline.decode import decode
from streamnb.pipeline.encode import NO_ALERTS, NO_LABELS, Encoder, extend
from streamnb.pipeline.feedback import Join
from streamnb.pipeline.ledger import Ledger, LedgerStore
from streamnb.pipeline.quality import Quality
from streamnb.pipeline.settings import PipelineSettings
from streamnb.pipeline.work import Work, plan_directly
from streamnb.records import Batch, Output


class Mode(Enum):
    LEARN = auto()
    REROUTE = auto()  # work out the lessons, for someone else to apply
    SCORE = auto()  # predict every event, whatever its label


class Emitted(NamedTuple):
    """The predictions of one stretch."""

    rows: Sequence[int]  # of the plan
    steps: Array
    probabilities: Array
    alerts: Array
    labels: Array


@dataclass(slots=True)
class Results:
    work: Work
    join: Join | None
    output: Output
    stretches: list[Scored] = field(default_factory=list)
    emitted: list[Emitted] = field(default_factory=list)
    truths: Array | None = None  # each row's class, or -1; None if there are no labels


class Pipeline:
    def __init__(
        self,
        settings: PipelineSettings,
        model: Model,
        store: LedgerStore | None = None,
        stored: dict[str, Array] | None = None,
        mode: Mode = Mode.LEARN,
    ) -> None:
        stored = stored or {}
        self.settings, self.model, self.mode = settings, model, mode
        self.quality = Quality(stored)
        self.alerts = Alerts(settings.alert, stored) if settings.alert else None
        self._records = int(stored["records"][0]) if "records" in stored else 0
        self.ledger = Ledger(store, settings.feedback, self._records) if store and settings.feedback else None
        self._encoder = Encoder({}, [], bool(self.alerts))

    def state(self) -> dict[str, Array]:
        """What a checkpoint needs beside the model and the ledger's store."""
        records = {"records": np.array([self.ledger.records if self.ledger else self._records])}
        return self.quality.state() | (self.alerts.state() if self.alerts else {}) | records

    @property
    def focus(self) -> int | None:
        """The alert's class, once the model has it."""
        return self.model.classes.find(self.alerts.label) if self.alerts else None

    def warm_up(self) -> None:
        """Compile the kernels, or load them from disk, so that no event waits for that."""
        self.model.warm_up()
        parse.warm_up()
        self._encoder.encode([], np.zeros(0, STEP), np.zeros((0, 0)), NO_ALERTS, NO_LABELS)
        self.quality.grade(NO_LABELS, np.zeros((0, 0)), 0)
        if self.alerts:
            self.alerts.decide(np.zeros(0), NO_ALERTS)

    def process(self, batch: Batch) -> Results:
        model, decoded = self.model, decode(batch, self.model)
        join = Join(self.ledger, model, decoded) if self.ledger else None
        work = join.work if join else plan_directly(decoded, model, self.mode is not Mode.SCORE)
        run = Run(model, work.plan, self.mode is Mode.LEARN, self.settings.output.explain > 0)
        results = Results(work, join, Output([], [], [], work.dead), list(run.stretches(work.columns)))
        if work.plan.labels.count(None) < len(work.plan.labels):
            self._grade(results)
        for scored in results.stretches:
            self._emit(scored, results, batch)
        if join:
            join.remember(results.stretches)
        return results

    def _grade(self, results: Results) -> None:
        classes, work = self.model.classes, results.work
        if self.mode is Mode.LEARN and len(results.stretches) == 1 and not results.stretches[0].grows:
            results.truths = results.stretches[0].sheet.steps["label"].copy()
        else:
            found = map(classes.find, work.plan.labels)
            results.truths = np.array([-1 if k is None else k for k in found], np.int32)
        truths = results.truths
        if work.ungraded:
            truths = truths.copy()
            truths[work.ungraded] = -1
        for scored in results.stretches:
            probabilities = scored.sheet.probabilities
            self.quality.grade(truths[scored.start : scored.start + len(probabilities)], probabilities, len(classes))

    def _choose(self, scored: Scored, results: Results) -> Emitted:
        work, sheet, start = results.work, scored.sheet, scored.start
        rows: Sequence[int] = range(start, start + len(sheet.steps))
        steps, probabilities, alerts, labels = sheet.steps, sheet.probabilities, NO_ALERTS, NO_LABELS
        if results.truths is not None and self.settings.output.labeled:
            labels = results.truths[start : start + len(steps)]
        elif results.truths is not None and self.mode is not Mode.SCORE:
            rows = [row for row, label in zip(rows, work.plan.labels[start:]) if label is None]
        if work.feedback:
            rows = [row for row in rows if row not in work.feedback]
        if len(rows) < len(steps):
            chosen = np.fromiter(rows, np.intp, len(rows)) - start
            steps, probabilities = steps.take(chosen), probabilities.take(chosen, 0)
            labels = labels.take(chosen) if len(labels) else labels
        if self.alerts:
            known = self.focus in scored.visible
            ready = (steps["flags"] & WARMING_UP == 0) & known
            alerts = self.alerts.decide(probabilities[:, self.focus] if known else np.zeros(len(rows)), ready)
        return Emitted(rows, steps, probabilities, alerts, labels)

    def _emit(self, scored: Scored, results: Results, batch: Batch) -> None:
        emitted, work, output = self._choose(scored, results), results.work, results.output
        if not emitted.rows:
            return
        events, id_field = work.plan.events, self.settings.events.id
        ids = [events[row].get(id_field) for row in emitted.rows]
        origins = emitted.rows if type(work.rows) is range else [work.rows[row] for row in emitted.rows]
        if None in ids:
            ids = [batch.record(row).identity if given is None else given for given, row in zip(ids, origins)]
        if self._encoder.visible is not scored.visible or self._encoder.classes != len(self.model.classes):
            self._encoder = Encoder(scored.visible, self.model.classes.names, bool(self.alerts))
        lines = self._encoder.encode(ids, *emitted[1:])
        wanted = self.settings.output
        if wanted.explain or wanted.copied or (self.mode is not Mode.LEARN and -1 in emitted.labels):
            lines = extend(lines, self._extras(scored, emitted, results))
        if self.alerts:
            output.alerts.extend((np.flatnonzero(emitted.alerts) + len(output.rows)).tolist())
        output.chunks.append(lines)
        output.rows.extend(origins)
        results.emitted.append(emitted)

    def _extras(self, scored: Scored, emitted: Emitted, results: Results) -> list[dict[str, Any]]:
        wanted, plan = self.settings.output, results.work.plan
        terms = Terms(scored) if wanted.explain and scored.visible else None
        focus = self.focus if self.focus in scored.visible else None
        extras = []
        for row in emitted.rows:
            more: dict[str, Any] = {}
            if wanted.labeled and plan.labels[row] and self.model.classes.find(plan.labels[row]) is None:
                more["label"] = plan.labels[row]  # of a class that the encoder does not know
            if terms and (because := terms.pushes(row - scored.start, plan.events[row], focus, wanted.explain)):
                more["because"] = because
            if wanted.copied:
                more["fields"] = {name: value for name in wanted.copied for value in _first_at(plan.events[row], name)}
            extras.append(more)
        return extras


def _first_at(event: dict[str, Any], path: str) -> list[Any]:
    return [event[path]] if path in event else [value for name, value in reach(event, path) if name == path][:1]
