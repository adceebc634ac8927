"""One normal distribution per class and reading.

Reversing Welford's update after a huge outlier leaves only rounding error. So each reading also goes into the
moments of its order of magnitude (its tier), and taking one back rebuilds the class's moments from the tiers.
"""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.features import moments as welford
from streamnb.model.features.block import BlockType, Context, Feature, Statistics, Undo
from streamnb.model.features.moments import COUNT, MEAN, SQUARES, WEIGHT
from streamnb.model.features.readings import HUGE, ReadingOptions, Readings
from streamnb.model.maths import CLIP, centre, ln
from streamnb.model.sheet import EVIDENCE, NOVEL, Sheet

_TIERS = 16  # each spans a factor of 256, and the last ends at HUGE
_UNIT = np.dtype([("channel", np.int64), ("ddof", np.float64), ("share", np.float64), ("born", np.int64)])
CENTRE, PRECISION, HEIGHT = range(3)


class GaussianOptions(ReadingOptions):
    ddof: Literal[0, 1] = 0
    scoring_only: ClassVar[frozenset[str]] = frozenset({"ddof"})

    def block(self, weighted: bool) -> BlockType:
        return Gaussians


class Gaussians(Readings):
    """The kernel works on units: a unit is a feature, or one position of a vector."""

    shared = True
    gives_evidence = True

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._moments = np.concatenate([stored["moments"] for stored in statistics])  # [unit, moment, class]
        self._tiers = np.concatenate([stored["tiers"] for stored in statistics])  # [unit, tier, moment, class]
        self._size = len(self._moments) // len(features)
        share = context.numeric_share / math.sqrt(self._size)
        units = [(each.channel, getattr(each.options, "ddof", 0), share, each.born) for each in features]
        self._units = np.array(units, _UNIT).repeat(self._size)

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        size = getattr(options, "size", 1)
        return {"moments": np.zeros((size, 4, classes)), "tiers": np.zeros((size, _TIERS, 4, classes))}

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        return welford.sound(statistics["moments"]) and welford.sound(statistics["tiers"])

    @staticmethod
    def first_weights(options: Any, numeric_share: float) -> list[float]:
        return [numeric_share / math.sqrt(getattr(options, "size", 1))]

    def statistics(self, index: int) -> Statistics:
        units = slice(index * self._size, (index + 1) * self._size)
        return {"moments": self._moments[units], "tiers": self._tiers[units]}

    def walk(self, column: Array, sheet: Sheet) -> None:
        mode = self.context.weighted, self.gives_evidence, sheet.decay
        _walk(column, self._units, self._moments, self._tiers, sheet.steps, sheet.evidence, *mode)

    def unlearn(self, column: Array, undo: Undo) -> None:
        readings = np.where(self._units["born"] <= undo.clock, column[0], np.nan)
        _unlearn(readings, self._moments, self._tiers, undo.label, undo.weight)

    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        return {"classes": welford.summary(self._moments[index], classes, int(self._units["ddof"][index]))}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        weight, mean, squares, _ = self._moments[index, :, label]
        if not weight:
            return [None] * count
        freedom = weight - self._units["ddof"][index]
        return list(random.normal(mean, math.sqrt(squares / freedom) if freedom > 0 else 0, count).tolist())


@helper
def set_bell(bells: Array, k: int, mean: float, variance: float) -> None:
    bells[CENTRE, k] = mean
    bells[PRECISION, k] = 0.5 / variance
    bells[HEIGHT, k] = -0.5 * ln(2.0 * math.pi * variance)


@helper
def log_density(bells: Array, x: float, evidence: Array) -> None:
    for k in range(len(evidence)):
        evidence[k] = bells[HEIGHT, k] - min((x - bells[CENTRE, k]) ** 2 * bells[PRECISION, k], 1e200)


@helper
def _fit(moments: Array, ddof: float, bells: Array) -> float:
    mean, variance = welford.pool(moments)
    for k in range(moments.shape[1] if variance > 0.0 else 0):
        own_mean = moments[MEAN, k] if moments[WEIGHT, k] > 0.0 else mean
        set_bell(bells, k, own_mean, welford.own_variance(moments, k, ddof, variance))
    return variance


@helper
def _tier(x: float) -> int:
    exponent = int(np.float64(abs(x)).view(np.int64) >> 52) - 1023
    return max(exponent + 28, 0) // 8


@kernel
def _walk(
    readings: Array,
    units: Array,
    moments: Array,
    tiers: Array,
    steps: Array,
    evidence: Array,
    weighted: bool,
    gives_evidence: bool,
    decay: float,
) -> None:
    bells, terms = np.empty((3, moments.shape[2])), np.empty(moments.shape[2])
    for u in range(len(units)):
        variance = _fit(moments[u], units[u].ddof, bells)
        for row in range(len(steps)):
            step, x = steps[row], readings[row, u]
            if abs(x) < HUGE and variance > 0.0:
                step.flags |= NOVEL * welford.is_novel(moments[u], x, variance)
                if gives_evidence:
                    step.flags |= EVIDENCE
                    log_density(bells, x, terms)
                    if weighted:
                        centre(terms, CLIP, units[u].share)
                    for k in range(len(terms)):
                        evidence[row, units[u].channel, k] += terms[k]
            if step.weight > 0.0:
                _learn(moments[u], tiers[u], step.label, x, step.weight, decay)
                variance = _fit(moments[u], units[u].ddof, bells)


@helper
def _learn(moments: Array, tiers: Array, k: int, x: float, weight: float, decay: float) -> None:
    if decay < 1.0:
        welford.forget(moments, decay)
        for tier in range(_TIERS):
            welford.forget(tiers[tier], decay)
    if abs(x) < HUGE:
        welford.add(moments, k, x, weight)
        welford.add(tiers[_tier(x)], k, x, weight)


@kernel
def _unlearn(readings: Array, moments: Array, tiers: Array, k: int, weight: float) -> None:
    for u in range(len(readings)):
        if abs(readings[u]) < HUGE:
            welford.remove(tiers[u, _tier(readings[u])], k, readings[u], weight)
            moments[u, :, k] = 0.0
            count = 0.0
            for tier in tiers[u]:
                count += tier[COUNT, k]
                if tier[WEIGHT, k] > 0.0:
                    welford.add(moments[u], k, tier[MEAN, k], tier[WEIGHT, k])
                    moments[u, SQUARES, k] += tier[SQUARES, k]
            moments[u, COUNT, k] = count


class Spread(Gaussians):
    """Moments beside another model of one reading: they give the `novel` flag and the summary, but no evidence."""

    shared = False
    gives_evidence = False

    @staticmethod
    def first_weights(options: Any, numeric_share: float) -> list[float]:
        return [numeric_share**2]  # the channel itself is not scaled
