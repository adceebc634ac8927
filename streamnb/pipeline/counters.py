"""Counts of what a process has delivered. They are not checkpointed: a replay must not count twice."""

from collections import Counter, deque
from copy import copy
from itertools import filterfalse, islice

import numpy as np

from streamnb.errors import counted, shown
from streamnb.model.compiled import Array
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Results
from streamnb.settings import did_you_mean

OUTCOMES = "predicted", "learned", "joined", "corrected", "retracted", "ignored", "rejected"
_FIELDS_KEPT = 5000
_EVENTS_SAMPLED = 1000


class Counters:
    def __init__(self) -> None:
        self.outcomes = Counter(dict.fromkeys(OUTCOMES, 0))
        self.reasons: Counter[str] = Counter()
        self.predictions: Counter[str] = Counter()
        self.labels: Counter[str] = Counter()
        self.label_weights: Counter[str] = Counter()
        self.missing: Counter[str] = Counter()
        self.scored = 0  # events that came with their own features
        self.alerts = 0
        self.recent_alerts: deque[bytes] = deque(maxlen=10)
        self._fields: set[str] = set()

    def add(self, results: Results, model: Model) -> None:
        work, plan, names = results.work, results.work.plan, model.classes.names
        own = len(plan.events) - len(work.feedback)
        predicted = plan.labels.count(None) - (list(work.feedback.values()).count("retracted") if work.feedback else 0)
        self.outcomes["predicted"] += predicted
        self.outcomes["learned"] += own - predicted
        if work.feedback or work.outcomes or work.dead:
            self.outcomes.update(work.outcomes + Counter([*work.feedback.values(), *["rejected"] * len(work.dead)]))
            self.reasons.update(letter.reason for letter in work.dead)
        if results.truths is not None:
            _count(self.labels, results.truths, names)
            _count(self.label_weights, results.truths, names, plan.weights)
            if np.count_nonzero(results.truths < 0) > plan.labels.count(None):  # a cluster has yet to add the class
                self.labels.update(label for label, k in zip(plan.labels, results.truths) if label and k < 0)
        for emitted in results.emitted:
            _count(self.predictions, emitted.steps["best"], names)
        if results.output.alerts:
            self.alerts += len(results.output.alerts)
            lines = results.output.lines()
            self.recent_alerts.extend(lines[i] for i in results.output.alerts[-10:])
        if self.scored < _EVENTS_SAMPLED:
            for event in filterfalse(self._fields.issuperset, plan.events):
                self._fields.update(name[:200] for name in islice(event, max(_FIELDS_KEPT - len(self._fields), 0)))
        self.scored += own
        self._count_missing(results)

    def snapshot(self) -> "Counters":
        twin = Counters()
        vars(twin).update({name: copy(value) for name, value in vars(self).items() if not name.startswith("_")})
        return twin

    def absent_features(self, model: Model) -> list[str]:
        """A sentence for each configured feature that has never had a value."""
        fields = model.fields
        matched = set(map(fields.source, self._fields | fields.known))
        absent = [name for name in fields.plain if self.missing[name] == self.scored]
        absent += [pattern for pattern in fields.patterns if pattern not in matched]
        others = self._fields - fields.known - set(model.spec.reserved_fields)
        return [
            f"the feature {shown(name)} had no value in {counted(self.scored, 'event')}{did_you_mean(name, others)}"
            for name in absent
            if self.scored
        ]

    def _count_missing(self, results: Results) -> None:
        feedback = results.work.feedback
        for scored in results.stretches:
            for block, column in zip(scored.blocks, scored.columns):
                missing = block.missing(column)
                if missing is not None:
                    if feedback:
                        missing = missing[[row + scored.start not in feedback for row in range(len(missing))]]
                    counts = missing.sum(axis=0)
                    for index in np.flatnonzero(counts).tolist():
                        self.missing[block.features[index].name] += int(counts[index])


def _count(counter: Counter[str], classes: Array, names: list[str], weights: list[float] | None = None) -> None:
    for name, count in zip(names, np.bincount(classes + 1, weights).tolist()[1:]):
        counter[name] += count
