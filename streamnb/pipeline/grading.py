"""Grading each label against what was predicted and decided for its event."""

from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.model.ops import EarlierOp, Segment
from streamnb.pipeline.decide.alerts import Alerts
from streamnb.pipeline.emit import Predictions, warming_up
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.quality.prequential import Decision, PrequentialMetrics, Roles
from streamnb.schema.steps import NO_CLASS

_MADE = np.uint8(Decision.MADE)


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
        own = decisions[start:stop]
        if self._decides:
            own[:] = warming_up(steps)
            own[predictions.rows] = predictions.decisions
        if joined.pieces:
            _pass_down(joined, range(start, stop), decisions)
        for op, earlier in joined.earlier_decisions.items() if self._decides else ():
            if start <= op < stop:
                decisions[op] = decisions[earlier.op] if isinstance(earlier, EarlierOp) else earlier
        pieces = {op - start: piece for op, piece in joined.pieces.items() if start <= op < stop}
        if segment.truths is None and not pieces:
            if self._decides:
                self._metrics.count_predictions(predictions.decisions)
            return
        truths = np.full(stop - start, NO_CLASS, np.int32) if segment.truths is None else segment.truths.copy()
        is_late = ~joined.is_of_an_event[start:stop] if joined.feedback else np.zeros(len(own), np.bool_)
        is_unlabeled = np.zeros(len(own), np.bool_)
        if self._decides or pieces:
            is_unlabeled = (own & _MADE > 0) & (truths == NO_CLASS) & ~is_late
        counted_as = np.zeros(len(own), np.uint8)
        for row, piece in pieces.items():
            counted_as[row] = cast(int, piece.earlier)
            is_late[row] = truths[row] != NO_CLASS and counted_as[row] & Decision.MADE
            is_unlabeled[row] &= bool(piece.names) and not piece.was_labeled
        if self._cutoff:
            own = own | self._cutoff.decide(steps, probabilities, segment.visible) * np.uint8(Decision.ALERT)
        if joined.ungraded:
            truths[[op - start for op in joined.ungraded if start <= op < stop]] = NO_CLASS
        roles = Roles(is_unlabeled, is_late, counted_as, self._may_be_resent)
        self._metrics.update(truths, probabilities, own, roles, len(segment.classes))


def _pass_down(joined: Joined, ops: range, decisions: Array) -> None:
    """What was decided about any piece of an event holds for the event. Its later pieces are told."""
    for op, piece in joined.pieces.items():
        if isinstance(piece.earlier, EarlierOp) and piece.earlier.op < ops.stop:
            piece.earlier = int(decisions[piece.earlier.op])
        if op in ops:
            decisions[op] |= cast(int, piece.earlier) & ~int(Decision.WARMING_UP)
