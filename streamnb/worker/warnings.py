"""Things that deserve a line in the log, each said when it happens and not on every batch."""

import logging
import time
from collections import Counter

from streamnb.errors import shown
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.quality.late_classes import late_classes
from streamnb.pipeline.results import Results
from streamnb.schema.lookalikes import lookalike_warning
from streamnb.sections import did_you_mean
from streamnb.worker.activity import Activity

log = logging.getLogger("streamnb")
_REPEAT_SECONDS = 60
_EVENTS_BEFORE_JUDGING = 1000
_SHARES_APART = 0.25
_REMEDIES = {"bad_value": '. To read such a value as missing instead, set on_bad_value = "skip" under [events]'}


class RateLimitedWarnings:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._said: dict[str, float] = {}
        self._checked_fields = False
        self._classes_compared = 0
        self._late_classes_named: set[tuple[str, str | None]] = set()
        self._marks: tuple[int, Counter[str], Counter[str]] = 0, Counter(), Counter()

    def rejections(self, results: Results) -> None:
        for record, reason, message in results.output.dead:
            if self._is_due(reason):
                log.warning("rejected %s (%s): %s%s", record.place, reason, message, _REMEDIES.get(reason, ""))

    def review(self, pipeline: Pipeline, final: bool = False) -> None:
        counters = self._activity.counters
        model = pipeline.model
        if not self._checked_fields and (final or counters.scored >= _EVENTS_BEFORE_JUDGING):
            self._checked_fields = True
            for sentence in [*counters.absent_features(model), *counters.misspelled_fields(model)]:
                log.warning("%s", sentence)
            alert = pipeline.settings.alert
            for name in alert.named if alert and model.labels_seen else ():
                if model.classes.find(name) is None:
                    role = "the alert class" if alert and alert.classes else "alert.unless, the class"
                    log.warning(
                        "no label so far is of %s %s%s", role, shown(name), did_you_mean(name, model.classes.names)
                    )
        self._compare_shares(pipeline)
        self._compare_classes(pipeline)
        self._name_late_classes(pipeline)
        for sentence in counters.about_repeats() if final else ():
            log.info("%s", sentence)

    def _name_late_classes(self, pipeline: Pipeline) -> None:
        """Once in each process, and once more if it turns out to replace another."""
        for late in late_classes(pipeline.model, pipeline.settings.alert):
            if late.needs_attention and (late.name, late.replaces) not in self._late_classes_named:
                self._late_classes_named.add((late.name, late.replaces))
                log.warning("%s. If it is a label that was renamed, write it as before", late.sentence)

    def _compare_classes(self, pipeline: Pipeline) -> None:
        names = pipeline.model.classes.names
        if len(names) != self._classes_compared and not pipeline.settings.events.classes:
            self._classes_compared = len(names)
            warning = lookalike_warning(names)
            if warning and self._is_due(warning):
                log.warning("%s", warning)

    def _compare_shares(self, pipeline: Pipeline) -> None:
        """Labels that come mostly for flagged events teach the wrong prior."""
        counters = self._activity.counters
        count, labels, predictions = self._marks
        labels, predictions = counters.label_weights - labels, counters.predictions - predictions
        if counters.labels.total() - count < 300 or predictions.total() < 1000 or not labels:
            return
        self._marks = counters.labels.total(), counters.label_weights.copy(), counters.predictions.copy()
        for name in labels:
            taught, predicted = labels[name] / labels.total(), predictions[name] / predictions.total()
            if taught - predicted > _SHARES_APART and pipeline.settings.model.priors == "learned" and self._is_due(""):
                log.warning(
                    "%s is %.0f%% of recent labels but %.0f%% of predictions. If mainly flagged events get labels, "
                    "add a [review] table, whose random sample corrects for that",
                    *(shown(name), 100 * taught, 100 * predicted),
                )

    def _is_due(self, topic: str) -> bool:
        due = time.monotonic() - self._said.get(topic, -_REPEAT_SECONDS) >= _REPEAT_SECONDS
        if due:
            self._said[topic] = time.monotonic()
        return due
