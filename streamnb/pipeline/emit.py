"""From a scored segment to predictions: which ops get one, what is decided about each, and its line of JSON."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamnb.codecs.predictions import NO_ALERTS, NO_LABELS, PredictionEncoder, with_fields, with_reasons
from streamnb.compiled import Array
from streamnb.model import explain_kernel
from streamnb.model.explain import NO_REASONS, Reason, reason_columns
from streamnb.model.ops import Segment
from streamnb.pipeline.decide.alerts import Alerts
from streamnb.pipeline.decide.floods import Floods
from streamnb.pipeline.decide.review import Review
from streamnb.pipeline.health.input_health import Watched
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import Decision
from streamnb.schema.decoded import Decoded
from streamnb.schema.steps import NO_CLASS, STEP, WARMING_UP
from streamnb.sections import Table

_NUMBER_BYTES = 25  # of a probability in JSON
_REASON_BYTES = 400


class Predictions(NamedTuple):
    """Those of one segment. `alerts` and `labels` are empty where they do not apply."""

    ops: Sequence[int]
    rows: Array  # of the segment
    steps: Array
    probabilities: Array  # [prediction, class]
    alerts: Array
    labels: Array
    reviews: list[int]  # the places of those that are chosen for review
    drawn: list[int]  # and of those among them that were chosen at random
    floods: dict[int, list[Reason]]  # by place: why an alert was raised by a count
    episodes: dict[int, str]  # by place: the id of the one that is open

    @property
    def decisions(self) -> Array:
        """Of `Decision`."""
        decisions = warming_up(self.steps) | np.uint8(Decision.MADE)
        if len(self.alerts):
            decisions |= self.alerts * np.uint8(Decision.ALERT)
        if self.reviews:
            decisions[self.reviews] |= np.uint8(Decision.UNCERTAIN)
            decisions[self.drawn] ^= np.uint8(Decision.UNCERTAIN | Decision.DRAWN)
        return decisions


def warming_up(steps: Array) -> Array:
    """That part of each row's `Decision`."""
    return np.array((steps["flags"] & WARMING_UP != 0) * np.uint8(Decision.WARMING_UP))


class Emitter:
    def __init__(
        self, settings: PipelineSettings, alerts: Alerts | None, review: Review | None, predicts_labeled: bool
    ) -> None:
        """Unless it `predicts_labeled`, a labeled event only gets a prediction if `output.labeled` asks for that."""
        self._output = settings.output
        self._id_field = settings.events.id_field
        self._alerts = alerts
        self._floods = Floods(settings)
        self._review = review
        self._predicts_labeled = predicts_labeled or settings.output.labeled
        self._visible: dict[int, str] = {}
        self._classes = 0
        self._encoder = PredictionEncoder({}, [], alerts is not None)

    def warm_up(self) -> None:
        self._encoder.encode([], np.zeros(0, STEP), np.zeros((0, len(self._visible))), NO_ALERTS, NO_LABELS)
        explain_kernel.warm_up()  # the API and the pages may ask for reasons under any config
        with_reasons(b"", *NO_REASONS)
        if self._alerts:
            self._alerts.warm_up()
        if self._review:
            self._review.choose([], np.zeros((0, 0)))

    def line_bytes(self, visible: dict[int, str], classes: list[str]) -> int:
        """The most that a line takes, beyond what it copies from its event."""
        own = self._encoder_for(visible, classes).line_bytes
        return own + _NUMBER_BYTES * len(classes) + _REASON_BYTES * self._output.explain

    def decide(self, decoded: Decoded, joined: Joined, segment: Segment, spends: bool = True) -> Predictions:
        """Unless it `spends`, the budgets are left as they are."""
        start = segment.start
        steps = segment.workspace.steps
        probabilities = segment.workspace.probabilities
        labels = NO_LABELS
        ops: Sequence[int] = range(start, start + len(steps))
        if segment.truths is not None and self._output.labeled:
            labels = np.ascontiguousarray(segment.truths)  # another layout would compile the kernel again
        rows = self._predicted_rows(joined, segment)
        if len(rows) < len(steps):
            ops = (rows + start if start else rows).tolist()
            steps = steps.take(rows)
            probabilities = probabilities.take(rows, 0)
            labels = labels.take(rows) if len(labels) else labels
        alerts = NO_ALERTS
        floods: dict[int, list[Reason]] = {}
        if self._alerts:
            earlier = joined.earlier_pieces(ops, Decision.ALERT)
            floods = self._floods.find(segment, ops, self._alerts.classes(segment.visible))
            alerts = self._alerts.decide(steps, probabilities, segment.visible, spends, earlier, floods)
            floods = {place: why for place, why in floods.items() if alerts[place]}
        reviews = []
        drawn = []
        if self._review:
            places = [place for place, op in enumerate(ops) if joined.lacks_a_label(op)]
            earlier = joined.earlier_pieces([ops[place] for place in places], Decision.UNCERTAIN | Decision.DRAWN)
            keys = [decoded.keys[joined.rows[ops[place]]] for place in places]
            chosen = np.flatnonzero(self._review.choose(keys, probabilities[places], spends, earlier)).tolist()
            reviews = [places[i] for i in chosen]
            drawn = [places[i] for i in chosen if self._review.draw.is_drawn(keys[i])]
        return Predictions(ops, rows, steps, probabilities, alerts, labels, reviews, drawn, floods, {})

    def encode(
        self,
        decoded: Decoded,
        joined: Joined,
        segment: Segment,
        predictions: Predictions,
        watched: Watched,
        explain: int,
    ) -> bytes:
        """`explain` is how many reasons to give."""
        ops, rows, steps, probabilities, alerts, labels, reviews, _, floods, episodes = predictions
        ids = joined.ops.events.values_at(ops, self._id_field)
        if not all(ids):
            for place, op in enumerate(ops):
                if ids[place] is None:
                    ids[place] = decoded.batch.identity(joined.rows[op])
        lines = self._encoder_for(segment.visible, segment.classes).encode(ids, steps, probabilities, alerts, labels)
        extras: dict[int, Table] = defaultdict(dict)
        if len(labels):  # one of a class that the model lacks, as when it is not learning
            for place in np.flatnonzero(labels == NO_CLASS).tolist():
                if label := joined.ops.labels[ops[place]]:
                    extras[place]["label"] = label
        for place in reviews:
            extras[place]["review"] = True
        for place, episode in episodes.items():
            extras[place]["episode"] = episode
        for finding, fields in ("novel", watched.novel), ("stuck", watched.stuck):
            for op, names in fields.items():
                if (place := bisect_left(ops, op)) < len(ops) and ops[place] == op:
                    extras[place][finding] = names
        lines = with_fields(lines, extras)
        if explain or floods:
            about = self._alerts.classes(segment.visible) if self._alerts else ()
            found = reason_columns(segment, rows, about, explain) if explain else NO_REASONS
            lines = with_reasons(lines, *(found.after(floods) if floods else found))
        if copied := self._output.copied:
            events = joined.ops.events
            lines = with_fields(lines, {place: {"fields": events.select(op, copied)} for place, op in enumerate(ops)})
        return lines

    def _predicted_rows(self, joined: Joined, segment: Segment) -> Array:
        if segment.truths is None and not joined.feedback:
            return np.arange(len(segment.events))
        if segment.truths is None or self._predicts_labeled:
            is_predicted = np.ones(len(segment.events), np.bool_)
        else:
            is_predicted = segment.truths == NO_CLASS
            if segment.has_unknown_labels:
                labels = joined.ops.labels[segment.start : segment.start + len(is_predicted)]
                is_predicted &= [label is None for label in labels]
        if joined.feedback:
            is_predicted &= joined.is_of_an_event[segment.start : segment.start + len(is_predicted)]
        return is_predicted.nonzero()[0]

    def _encoder_for(self, visible: dict[int, str], classes: list[str]) -> PredictionEncoder:
        if visible is not self._visible or len(classes) != self._classes:
            self._visible = visible
            self._classes = len(classes)
            self._encoder = PredictionEncoder(visible, classes, self._alerts is not None)
        return self._encoder
