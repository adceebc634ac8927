"""Grading each label against what was predicted and decided for its event."""

import numpy as np

from streamnb.compiled import Array
from streamnb.model.ops import EarlierOp, Segment
from streamnb.pipeline.decide.alerts import Alerts
from streamnb.pipeline.emit import Predictions, warming_up
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import Decision, PrequentialMetrics, Roles
from streamnb.schema.steps import NO_CLASS


class Grader:
    def __init__(self, metrics: PrequentialMetrics, settings: PipelineSettings, alerts: Alerts | None) -> None:
        self._metrics = metrics
        self._decides = bool(settings.alert or settings.review)
        # With no ledger, a label comes as its whole event again. A cutoff still tells what that would have raised.
        self._cutoff = alerts if alerts and alerts.cutoff is not None and not settings.feedback else None
        self._may_be_resent = not settings.feedback and (settings.output.labeled or self._cutoff is not None)

    def grade(self, joined: Joined, segment: Segment, predictions: Predictions, decisions: Array) -> None:
        """Also fill in the segment's part of `decisions`, which are by op. A late label's is that on its event."""
        start, stop = segment.start, segment.start + len(segment.events)
        steps, probabilities = segment.workspace.steps, segment.workspace.probabilities
        if self._decides:
            decisions[start:stop] = warming_up(steps)
            decisions[np.fromiter(predictions.ops, np.intp, len(predictions.ops))] = predictions.decisions
            for op, earlier in joined.earlier_decisions.items():
                if start <= op < stop:
                    decisions[op] = decisions[earlier.op] if isinstance(earlier, EarlierOp) else earlier
        if segment.truths is None:
            if self._decides:
                self._metrics.count_predictions(predictions.decisions)
            return
        own = decisions[start:stop].copy()
        is_late = np.zeros(len(own), np.bool_)
        is_late[[op - start for op in joined.feedback if start <= op < stop]] = True
        is_unlabeled = (own & np.uint8(Decision.MADE) > 0) & (segment.truths == NO_CLASS) & ~is_late
        if self._cutoff:
            own |= self._cutoff.decide(steps, probabilities, segment.visible) * np.uint8(Decision.ALERT)
        truths = segment.truths.copy()
        truths[[op - start for op in joined.ungraded if start <= op < stop]] = NO_CLASS
        roles = Roles(is_unlabeled, is_late, self._may_be_resent)
        self._metrics.update(truths, probabilities, own, roles, len(segment.classes))
