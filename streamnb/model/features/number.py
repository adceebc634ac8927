"""The recommended model of a reading: three views of it, among which the layer learns to choose.

A Gaussian needs few labels, a histogram fits any shape, and a Gaussian of the last few labels follows drift.
They learn clamped readings, so that one wild value does no harm. The raw moments are kept too, for people.
"""

import math
from typing import Any

import numpy as np

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.features import moments as welford
from streamnb.model.features.block import BlockType, Context, Feature, Statistics, Undo, draw
from streamnb.model.features.gaussian import Gaussians, log_density, set_bell
from streamnb.model.features.moments import COUNT, MEAN, SQUARES, WEIGHT
from streamnb.model.features.readings import HUGE, ReadingOptions, Readings
from streamnb.model.maths import CLIP, centre, fade, ln, total
from streamnb.model.sheet import EVIDENCE, NOVEL, Sheet

_BINS = 64
_SMOOTHING = np.exp(-0.5 * np.arange(-3, 4) ** 2)
_RECENT_DECAY = 0.95
_RECENT_FLOOR = 1e-6  # of the overall variance, for a reading that has lately been constant
_CLAMP_AFTER, _CLAMP_DEVIATIONS = 10, 6.0
_ALL, _RECENT, _RAW = range(3)


class NumberOptions(ReadingOptions):
    def block(self, weighted: bool) -> BlockType:
        return Numbers if weighted else Gaussians

    def meaning(self, weighted: bool) -> dict[str, Any]:
        return {"type": "number" if weighted else "gaussian"}


class Numbers(Readings):
    channels = ("gaussian", "histogram", "recent")
    shared = True

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._moments = np.stack([stored["moments"] for stored in statistics])  # [feature, view, moment, class]
        self._bins = np.stack([stored["histogram"] for stored in statistics])  # [feature, bin, class]
        self._channels = np.array([feature.channel for feature in features])
        self._born = np.array([feature.born for feature in features])

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return {"moments": np.zeros((3, 4, classes)), "histogram": np.zeros((_BINS, classes))}

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        return welford.sound(statistics["moments"]) and bool((statistics["histogram"] >= 0).all())

    @staticmethod
    def first_weights(options: Any, numeric_share: float) -> list[float]:
        return [numeric_share, numeric_share, 0.0]

    def statistics(self, index: int) -> Statistics:
        return {"moments": self._moments[index], "histogram": self._bins[index]}

    def walk(self, column: Array, sheet: Sheet) -> None:
        steps, share = sheet.steps, self.context.numeric_share
        _walk(column, self._channels, self._moments, self._bins, steps, sheet.evidence, sheet.notes, share, sheet.decay)

    def unlearn(self, column: Array, undo: Undo) -> None:
        readings = np.where(self._born <= undo.clock, column[0], np.nan)
        notes = np.empty(0) if undo.receipt is None else undo.receipt
        _unlearn(readings, self._channels, self._moments, self._bins, notes, undo.label, undo.weight)

    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        return {"classes": welford.summary(self._moments[index, _RAW], classes)}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        """The histogram gives the shape, and the moments the place and spread."""
        clamped, _, raw = self._moments[index, :, :, label]
        is_wild = raw[SQUARES] > 100 * self._moments[index, _ALL, SQUARES].sum()
        weight, mean, squares, _ = clamped if is_wild else raw
        bins = self._bins[index, :, label]
        if not weight or not bins.any():
            return [None] * count
        squashed = (np.arange(_BINS * 8) + 0.5) / (_BINS * 4) - 1
        z = np.clip(squashed * np.sqrt(2 / (1 - squashed**2)), -_CLAMP_DEVIATIONS, _CLAMP_DEVIATIONS)
        shares = bins.repeat(8) / (8 * bins.sum())
        z -= shares @ z
        z /= math.sqrt(shares @ z**2)
        return list((mean + z[draw(shares, count, random)] * math.sqrt(squares / weight)).tolist())


@helper
def _bin(x: float, mean: float, variance: float) -> int:
    if variance <= 0.0:
        return _BINS // 2
    distance = x - mean
    squashed = distance / math.sqrt(distance * distance + 2.0 * variance)
    # The nudge keeps a reading that sits on an edge in one bin, whatever its units.
    return min(int(_BINS / 2 * (1.0 + squashed) + 1e-7), _BINS - 1) if abs(squashed) <= 1.5 else 0


@helper
def _clamped(moments: Array, x: float, mean: float, variance: float) -> float:
    if variance <= 0.0 or total(moments[COUNT]) < _CLAMP_AFTER:
        return x
    reach = _CLAMP_DEVIATIONS * math.sqrt(variance)
    return min(max(x, mean - reach), mean + reach)


@helper
def _set_shrunk(bells: Array, moments: Array, k: int, mean: float, variance: float) -> None:
    weight = moments[WEIGHT, k]
    own_mean = (weight * moments[MEAN, k] + mean) / (weight + 1.0)
    set_bell(bells, k, own_mean, (moments[SQUARES, k] + 2.0 * variance) / (weight + 2.0))


@helper
def _fit(moments: Array, bells: Array, bin_scales: Array) -> tuple[float, float]:
    """Shrink each class toward its view's pooled distribution. Returns the pooled mean and variance of all labels."""
    mean, variance = welford.pool(moments[_ALL])
    classes = len(bin_scales)
    if variance > 0.0:
        mean_size = total(moments[_ALL, WEIGHT]) / classes + 1.0
        recent_mean, recent_variance = welford.pool(moments[_RECENT])
        recent_variance = max(recent_variance, _RECENT_FLOOR * variance)
        for k in range(classes):
            bin_scales[k] = mean_size / (moments[_ALL, WEIGHT, k] + 1.0)
            _set_shrunk(bells[_ALL], moments[_ALL], k, mean, variance)
            _set_shrunk(bells[_RECENT], moments[_RECENT], k, recent_mean, recent_variance)
    return mean, variance


@helper
def _spread(bins: Array, place: int, k: int, weight: float) -> None:
    for near in range(max(place - 3, 0), min(place + 4, _BINS)):
        bins[near, k] = max(bins[near, k] + weight * _SMOOTHING[near - place + 3], 0.0)


@helper
def _score(x: float, bells: Array, counts: Array, bin_scales: Array, share: float, evidence: Array) -> None:
    log_density(bells[_ALL], x, evidence[0])
    for k in range(len(counts)):
        evidence[1, k] = ln(1.0 + counts[k] * bin_scales[k])
    log_density(bells[_RECENT], x, evidence[2])
    for view in range(3):
        centre(evidence[view], CLIP, share)


@helper
def _is_novel(moments: Array, x: float, variance: float) -> bool:
    """A rare class far from the others has been clamped toward them, so its raw mean gets a say too."""
    if not welford.is_novel(moments[_ALL], x, variance):
        return False
    for k in range(moments.shape[2]):
        reach = welford.NOVEL_DEVIATIONS**2 * min(welford.own_variance(moments[_RAW], k, 0.0, variance), variance)
        if moments[_RAW, WEIGHT, k] > 0.0 and (x - moments[_RAW, MEAN, k]) ** 2 <= reach:
            return False
    return True


@helper
def _forget(moments: Array, bins: Array, decay: float) -> None:
    welford.forget(moments[_RECENT], _RECENT_DECAY)
    if decay < 1.0:
        welford.forget(moments[_ALL], decay)
        welford.forget(moments[_RAW], decay)
        for place in range(_BINS):
            fade(bins[place], decay)


@helper
def _walk_feature(
    readings: Array,
    channel: int,
    moments: Array,
    bins: Array,
    steps: Array,
    evidence: Array,
    notes: Array,
    bells: Array,
    share: float,
    decay: float,
) -> None:
    bin_scales = bells[2, 0]
    mean, variance = _fit(moments, bells, bin_scales)
    for row in range(len(steps)):
        step, x = steps[row], readings[row]
        place = _bin(x, mean, variance)
        if abs(x) < HUGE and variance > 0.0:
            step.flags |= EVIDENCE | NOVEL * _is_novel(moments, x, variance)
            _score(x, bells, bins[place], bin_scales, share, evidence[row, channel:])
        if step.weight > 0.0:
            _forget(moments, bins, decay)
            if abs(x) < HUGE:
                welford.add(moments[_RAW], step.label, x, step.weight)
                x = _clamped(moments[_ALL], x, mean, variance)
                welford.add(moments[_ALL], step.label, x, step.weight)
                welford.add(moments[_RECENT], step.label, x, step.weight)
                _spread(bins, place, step.label, step.weight)
                if len(notes):
                    notes[row, channel], notes[row, channel + 1] = x, place + 1
            mean, variance = _fit(moments, bells, bin_scales)


@kernel
def _walk(
    readings: Array,
    channels: Array,
    moments: Array,
    bins: Array,
    steps: Array,
    evidence: Array,
    notes: Array,
    share: float,
    decay: float,
) -> None:
    bells = np.empty((3, 3, bins.shape[2]))
    for f in range(len(channels)):
        _walk_feature(readings[:, f], channels[f], moments[f], bins[f], steps, evidence, notes, bells, share, decay)


@kernel
def _unlearn(
    readings: Array, channels: Array, moments: Array, bins: Array, notes: Array, k: int, weight: float
) -> None:
    for f in range(len(channels)):
        if abs(readings[f]) < HUGE:
            if channels[f] + 1 < len(notes):
                x, place = notes[channels[f]], int(notes[channels[f] + 1]) - 1
            else:
                mean, variance = welford.pool(moments[f, _ALL])
                x, place = _clamped(moments[f, _ALL], readings[f], mean, variance), _bin(readings[f], mean, variance)
            welford.remove(moments[f, _ALL], k, x, weight)
            _spread(bins[f], place, k, -weight)
            squares = moments[f, _RAW, SQUARES, k]
            welford.remove(moments[f, _RAW], k, readings[f], weight)
            if moments[f, _RAW, SQUARES, k] < 1e-9 * squares:  # it was so wild that only rounding error is left
                for moment in range(4):
                    moments[f, _RAW, moment, k] = moments[f, _ALL, moment, k]
