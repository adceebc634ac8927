"""From a scored segment to predictions: which ops get one, whether it alerts, and its line of JSON."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamnb.codecs.predictions import NO_ALERTS, NO_LABELS, PredictionEncoder, with_fields
from streamnb.compiled import Array
from streamnb.model.explain import reasons
from streamnb.model.ops import Segment
from streamnb.pipeline.alerts import Alerts
from streamnb.pipeline.joined import Joined
from streamnb.pipeline.settings import PipelineSettings
from streamnb.records import Batch
from streamnb.schema.steps import NO_CLASS, STEP, WARMING_UP
from streamnb.settings import Table

_NUMBER_BYTES = 25  # of a probability in JSON
_REASON_BYTES = 400


class Predictions(NamedTuple):
    """Those of one segment. `alerts` and `labels` are empty where they do not apply."""

    ops: Sequence[int]
    steps: Array
    probabilities: Array  # [prediction, class]
    alerts: Array
    labels: Array


class Emitter:
    def __init__(self, settings: PipelineSettings, alerts: Alerts | None, predicts_labeled: bool) -> None:
        """Unless it `predicts_labeled`, a labeled event only gets a prediction if `output.labeled` asks for that."""
        self._output = settings.output
        self._id_field = settings.events.id_field
        self._alerts = alerts
        self._predicts_labeled = predicts_labeled or settings.output.labeled
        self._visible: dict[int, str] = {}
        self._classes = 0
        self._encoder = PredictionEncoder({}, [], alerts is not None)

    def warm_up(self) -> None:
        self._encoder.encode([], np.zeros(0, STEP), np.zeros((0, len(self._visible))), NO_ALERTS, NO_LABELS)
        if self._alerts:
            self._alerts.decide(np.zeros(0), NO_ALERTS)

    def line_bytes(self, visible: dict[int, str], classes: list[str]) -> int:
        """The most that a line takes, beyond what it copies from its event."""
        own = self._encoder_for(visible, classes).line_bytes
        return own + _NUMBER_BYTES * len(classes) + _REASON_BYTES * self._output.explain

    def decide(self, joined: Joined, segment: Segment, positive_class: int | None) -> Predictions:
        start = segment.start
        steps = segment.workspace.steps
        probabilities = segment.workspace.probabilities
        labels = NO_LABELS
        ops: Sequence[int] = range(start, start + len(steps))
        if segment.truths is not None and self._output.labeled:
            labels = np.ascontiguousarray(segment.truths)  # another layout would compile the kernel again
        if segment.truths is not None and not self._predicts_labeled:
            ops = [op for op, label in zip(ops, joined.ops.labels[start : start + len(steps)]) if label is None]
        if joined.feedback:
            ops = [op for op in ops if op not in joined.feedback]
        if len(ops) < len(steps):
            rows = np.fromiter(ops, np.intp, len(ops)) - start
            steps = steps.take(rows)
            probabilities = probabilities.take(rows, 0)
            labels = labels.take(rows) if len(labels) else labels
        alerts = NO_ALERTS
        if self._alerts:
            is_known = positive_class in segment.visible
            ready = (steps["flags"] & WARMING_UP == 0) & is_known
            alerts = self._alerts.decide(probabilities[:, positive_class] if is_known else np.zeros(len(ops)), ready)
        return Predictions(ops, steps, probabilities, alerts, labels)

    def encode(
        self, batch: Batch, joined: Joined, segment: Segment, predictions: Predictions, positive_class: int | None
    ) -> bytes:
        ids = joined.ops.events.values_at(predictions.ops, self._id_field)
        if None in ids:
            for place, op in enumerate(predictions.ops):
                if ids[place] is None:
                    ids[place] = batch.identity(joined.rows[op])
        _, steps, probabilities, alerts, labels = predictions
        lines = self._encoder_for(segment.visible, segment.classes).encode(ids, steps, probabilities, alerts, labels)
        if self._output.explain or self._output.copied or self._has_unknown_label(joined, predictions):
            lines = with_fields(lines, self._extras(joined, segment, predictions, positive_class))
        return lines

    def _has_unknown_label(self, joined: Joined, predictions: Predictions) -> bool:
        """One of a class that the model lacks, as when it is not learning."""
        if not len(predictions.labels):
            return False
        unlabeled = predictions.labels == NO_CLASS
        return any(joined.ops.labels[predictions.ops[place]] for place in np.flatnonzero(unlabeled).tolist())

    def _extras(
        self, joined: Joined, segment: Segment, predictions: Predictions, positive_class: int | None
    ) -> list[Table]:
        about = positive_class if positive_class in segment.visible else None
        extras = []
        for place, op in enumerate(predictions.ops):
            more: Table = {}
            if len(predictions.labels) and predictions.labels[place] == NO_CLASS and joined.ops.labels[op]:
                more["label"] = joined.ops.labels[op]
            if self._output.explain and segment.visible:
                because = reasons(segment, op - segment.start, about, self._output.explain)
                if because:
                    more["because"] = [reason.table() for reason in because]
            if self._output.copied:
                more["fields"] = joined.ops.events.select(op, self._output.copied)
            extras.append(more)
        return extras

    def _encoder_for(self, visible: dict[int, str], classes: list[str]) -> PredictionEncoder:
        if visible is not self._visible or len(classes) != self._classes:
            self._visible = visible
            self._classes = len(classes)
            self._encoder = PredictionEncoder(visible, classes, self._alerts is not None)
        return self._encoder
