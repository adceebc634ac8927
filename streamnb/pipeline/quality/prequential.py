"""How good the predictions have been, and whether that has changed.

The method is prequential evaluation: each label is compared with the prediction made before it was learned.
"""

import math
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.arrays import Statistics
from streamnb.model.stats.maths import ln, total
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.sections import Table

WINDOW = 2000  # labels
SMALLEST_PROBABILITY = 1e-6
# Drift is a rise in the capped loss. A lasting one is found by a z-test of the recent labels against the others:
_RECENT = 200
_RISE_CHECK_EVERY = 50
_RISE_CAP = 3.0
_SIGMAS = 5.5
_SMALLEST_RISE = 0.05
# and a burst, from which the model soon recovers, by how unlikely the last few labels are:
_BURST = 30
_BURST_CHECK_EVERY = 10
_BURST_REFERENCE = 1000
_SURPRISE = 11.5  # a chance of 1e-5
_GRADED, _SINCE_DRIFT, _DRIFTS, _BLOCK = range(4)
_CURVE_POINTS = 128
_PREDICTED, _LABELED = range(2)


class Decision(IntFlag):
    """What a prediction said about alerting. It is zero if the event got none, or if that is no longer known."""

    MADE = 1
    ALERT = 2
    WARMING_UP = 4  # so that no threshold would have raised one
    UNCERTAIN = 8  # chosen for review as that
    DRAWN = 16  # chosen for review at random
    SAMPLED = 32  # set when it is graded: someone chose to label this prediction


_MADE, _ALERT, _UNCERTAIN, _SAMPLED = map(int, (Decision.MADE, Decision.ALERT, Decision.UNCERTAIN, Decision.SAMPLED))


class Labeling(NamedTuple):
    """Recent counts, each as [was an alert, was chosen as uncertain]. Only their proportions have a meaning."""

    predicted: Array  # events that came with no label
    labeled: Array  # labels that came for such events


class Roles(NamedTuple):
    """What each row of a segment is, beside its `Decision`."""

    is_unlabeled: Array  # a prediction of an event that came with no label
    is_late: Array  # a label that was joined to its event by id
    counted_as: Array  # for a later piece, the `Decision` under which its event has been counted so far
    may_be_resent: bool  # with no ledger, a label comes as the whole event again


class Graded(NamedTuple):
    truths: Array
    probabilities: Array  # [label, class]
    decisions: Array = np.zeros(0, np.uint8)  # of `Decision`; empty if they are not known
    weights: Array | None = None  # how many events each stands for; see `sampling`

    @property
    def sizes(self) -> Array:
        """The weights, which are whole numbers unless they are estimates."""
        return np.ones(len(self.truths), np.int64) if self.weights is None else self.weights

    def take(self, rows: Array | slice) -> "Graded":
        weights = None if self.weights is None else self.weights[rows]
        return Graded(self.truths[rows], self.probabilities[rows], self.decisions[rows], weights)

    @property
    def losses(self) -> Array:
        given = self.probabilities[np.arange(len(self.truths)), self.truths]
        return np.array(-np.log(np.maximum(given, SMALLEST_PROBABILITY)))


class CurvePoint(NamedTuple):
    labels: int  # so far
    loss: float  # the mean since the point before


class PrequentialMetrics:
    """Rolling quality.

    >>> metrics = PrequentialMetrics()
    >>> roles = Roles(np.array([False, True]), np.array([False, False]), np.zeros(2, np.uint8), False)
    >>> truths = np.array([1, -1], np.int32)
    >>> metrics.update(truths, np.array([[0.5, 0.5], [0.9, 0.1]]), np.zeros(2, np.uint8), roles, 2)
    >>> [(point.labels, round(point.loss, 3)) for point in metrics.curve()]
    [(1, 0.693)]
    """

    def __init__(self) -> None:
        # The first four are rings.
        self._decisions = np.zeros(WINDOW, np.uint8)
        self._truths = np.zeros(WINDOW, np.int32)
        self._probabilities: Array = np.zeros((WINDOW, 0), np.float32)
        self._losses = np.zeros(WINDOW)
        self._curve = np.zeros((_CURVE_POINTS, 2))  # [block, (labels, summed loss)]
        self._counts = np.array([0, 0, 0, 8])
        self._labeling = np.zeros((2, 4), np.int64)  # `Labeling`, by `kinds_of`

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        """Nothing: the predictions were what they were, whatever the config is now."""
        return {}

    def dump(self) -> Statistics:
        return {
            "truths": self._truths,
            "probabilities": self._probabilities,
            "losses": self._losses,
            "curve": self._curve,
            "counts": self._counts,
            "decisions": self._decisions,
            "labeling": self._labeling,
        }

    def load(self, stored: Statistics) -> None:
        self._probabilities = np.empty_like(stored["probabilities"])
        for name, array in self.dump().items():
            array[...] = stored[name]

    @property
    def drifts(self) -> int:
        return int(self._counts[_DRIFTS])

    @property
    def graded(self) -> int:
        return int(self._counts[_GRADED])

    @property
    def labeling(self) -> Labeling:
        return Labeling(*self._labeling.reshape(2, 2, 2).copy())

    def warm_up(self) -> None:
        none, undecided = np.zeros(0, np.bool_), np.zeros(0, np.uint8)
        self.update(np.zeros(0, np.int32), np.zeros((0, 0)), undecided, Roles(none, none, undecided, False), 0)

    def count_predictions(self, decisions: Array) -> None:
        """Count the predictions of a segment with no label."""
        self._labeling[_PREDICTED] += np.bincount(kinds_of(decisions), minlength=4)

    def update(self, truths: Array, probabilities: Array, decisions: Array, roles: Roles, classes: int) -> None:
        """Grade each row whose truth is not NO_CLASS. A class that is new may lack a probability."""
        if classes > self._probabilities.shape[1]:
            self._probabilities = widened(self._probabilities, classes)
        rings = self._truths, self._probabilities, self._decisions, self._losses
        _update(truths, probabilities, decisions, *roles, rings, self._curve, self._counts, self._labeling)

    def recent(self, classes: int) -> Graded:
        """The last WINDOW labels, oldest first."""
        graded = self._counts[_GRADED]
        order = np.arange(max(graded - WINDOW, 0), graded) % WINDOW
        probabilities = widened(self._probabilities[order], classes).astype(np.float64)
        return Graded(self._truths[order], probabilities, self._decisions[order])

    def curve(self) -> list[CurvePoint]:
        """The learning curve since the start."""
        sizes, losses = self._curve[self._curve[:, 0] > 0].T
        return list(map(CurvePoint, sizes.cumsum().astype(int).tolist(), (losses / sizes).tolist()))


def kinds_of(decisions: Array) -> Array:
    """2 for an alert, plus 1 for an event that was chosen as uncertain."""
    return np.array(2 * (decisions & _ALERT > 0) + (decisions & _UNCERTAIN > 0))


def widened(probabilities: Array, classes: int) -> Array:
    return np.pad(probabilities, ((0, 0), (0, classes - probabilities.shape[1])))


@helper
def _sums(losses: Array, graded: int, newest: int, oldest: int, cap: float) -> tuple[float, float]:
    """The sum of the capped losses, and of their squares, between two ages."""
    plain = squares = 0.0
    for age in range(newest, oldest):
        loss = min(losses[np.uint64(graded - 1 - age) % np.uint64(WINDOW)], cap)
        plain += loss
        squares += loss * loss
    return plain, squares


@helper
def _has_risen(losses: Array, graded: int, usable: int) -> bool:
    """Z-test for a rise."""
    recent, recent_squares = _sums(losses, graded, 0, _RECENT, _RISE_CAP)
    before, before_squares = _sums(losses, graded, _RECENT, usable, _RISE_CAP)
    variance = max((recent_squares + before_squares) / usable - ((recent + before) / usable) ** 2, 0.0)
    rise = recent / _RECENT - before / (usable - _RECENT)
    return rise > max(_SMALLEST_RISE, _SIGMAS * math.sqrt(variance * (1 / _RECENT + 1 / (usable - _RECENT))))


@helper
def _is_burst(losses: Array, graded: int, reference: int) -> bool:
    """Test for a burst of losses, at a chance of exp(-_SURPRISE). Few are not normal, so this is Chernoff."""
    share = _sums(losses, graded, 0, _BURST, 1.0)[0] / _BURST
    if share < 0.15:
        return False
    usual = min(_sums(losses, graded, 0, reference, 1.0)[0] / reference, 1.0 - 1e-9)
    divergence = share * ln(share / usual) + (1.0 - share) * ln(max(1.0 - share, 1e-9) / (1.0 - usual))
    return bool(share > usual and _BURST * divergence > _SURPRISE)


@helper
def _has_drifted(losses: Array, graded: int, usable: int) -> bool:
    if usable < 2 * _RECENT or graded % _BURST_CHECK_EVERY:
        return False
    return _is_burst(losses, graded, min(usable, _BURST_REFERENCE)) or (
        graded % _RISE_CHECK_EVERY == 0 and _has_risen(losses, graded, usable)
    )


@helper
def _extend_curve(curve: Array, counts: Array, loss: float) -> None:
    if counts[_GRADED] == counts[_BLOCK] * len(curve):  # full, so merge the blocks in pairs
        counts[_BLOCK] *= 2
        for i in range(len(curve)):
            for j in range(2):
                curve[i, j] = curve[2 * i, j] + curve[2 * i + 1, j] if 2 * i < len(curve) else 0.0
    block = counts[_GRADED] // counts[_BLOCK]
    curve[block, 0] += 1.0
    curve[block, 1] += loss


@helper
def _kind_of(decision: int) -> int:
    return (2 if decision & _ALERT else 0) + (1 if decision & _UNCERTAIN else 0)


@helper
def _count_label(labeling: Array, kind: int) -> None:
    """Count a label. Old counts fade by halves, but a long run of labels never fades the predictions away."""
    labeling[_LABELED, kind] += 1
    if total(labeling[_LABELED]) >= 2 * WINDOW:
        for side in range(0 if total(labeling[_PREDICTED]) >= WINDOW else 1, 2):
            for each in range(4):
                labeling[side, each] //= 2


@kernel
def _update(
    truths: Array,
    given: Array,
    decisions: Array,
    is_unlabeled: Array,
    is_late: Array,
    counted_as: Array,
    may_be_resent: bool,
    rings: tuple[Array, Array, Array, Array],
    curve: Array,
    counts: Array,
    labeling: Array,
) -> None:
    kept_truths, kept, kept_decisions, losses = rings
    for row in range(len(truths)):
        kind = _kind_of(decisions[row])
        if is_unlabeled[row]:
            if counted_as[row] & _MADE and labeling[_PREDICTED, _kind_of(counted_as[row])]:
                labeling[_PREDICTED, _kind_of(counted_as[row])] -= 1
            labeling[_PREDICTED, kind] += 1
        if truths[row] < 0 or total(given[row]) == 0.0:  # no class was known yet
            continue
        place = counts[_GRADED] % WINDOW
        for k in range(kept.shape[1]):
            kept[place, k] = given[row, k] if k < given.shape[1] else 0.0
        kept_truths[place] = truths[row]
        kept_decisions[place] = decisions[row]
        is_awaited = labeling[_LABELED, kind] < labeling[_PREDICTED, kind]
        if (is_late[row] and decisions[row] & _MADE != 0) or (may_be_resent and is_awaited):
            kept_decisions[place] |= _SAMPLED
            _count_label(labeling, kind)
        losses[place] = -ln(max(float(kept[place, truths[row]]), SMALLEST_PROBABILITY))
        _extend_curve(curve, counts, losses[place])
        counts[_GRADED] += 1
        counts[_SINCE_DRIFT] += 1
        if _has_drifted(losses, counts[_GRADED], min(counts[_SINCE_DRIFT], WINDOW)):
            counts[_SINCE_DRIFT] = 0
            counts[_DRIFTS] += 1
