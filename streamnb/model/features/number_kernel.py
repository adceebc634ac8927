"""Scoring and learning for `number` features. docs/maths.md gives the formulas.

Each feature has `moments` as [(ALL, RECENT, RAW), moment, class] and `bins` as [bin, class]. ALL and RECENT learn
clamped readings, so that one wild value does no harm; RAW is kept for people. A label's undo record holds the
clamped reading and its bin, since both depend on the moments of the time.
"""

import math

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.gaussian import log_density, set_gaussian
from streamnb.model.stats import moments as welford
from streamnb.model.stats.maths import CLIP, apply_decay, centre, ln, total
from streamnb.model.stats.moments import COUNT, MEAN, SQUARES, WEIGHT
from streamnb.schema.steps import EVIDENCE, NOVEL
from streamnb.schema.values import HUGE

ALL, RECENT, RAW = range(3)
BINS = 64
CLAMP_DEVIATIONS = 6.0
_CLAMP_AFTER = 10  # readings
_SMOOTHING = np.exp(-0.5 * np.arange(-3, 4) ** 2)
_RECENT_DECAY = 0.95
_RECENT_FLOOR = 1e-6  # of the overall variance, for a reading that has lately been constant


@helper
def _bin(x: float, mean: float, variance: float) -> int:
    """The z-score is squashed into (-1, 1), so that bins are narrow near the mean and there is one for any x."""
    if variance <= 0.0:
        return BINS // 2
    distance = x - mean
    squashed = distance / math.sqrt(distance * distance + 2.0 * variance)
    # The nudge keeps a reading that sits on an edge in one bin, whatever its units.
    return min(int(BINS / 2 * (1.0 + squashed) + 1e-7), BINS - 1) if abs(squashed) <= 1.5 else 0


@helper
def _clamped(moments: Array, x: float, mean: float, variance: float) -> float:
    if variance <= 0.0 or total(moments[COUNT]) < _CLAMP_AFTER:
        return x
    reach = CLAMP_DEVIATIONS * math.sqrt(variance)
    return min(max(x, mean - reach), mean + reach)


@helper
def _set_shrunk(gaussians: Array, moments: Array, k: int, mean: float, variance: float) -> None:
    weight = moments[WEIGHT, k]
    own_mean = (weight * moments[MEAN, k] + mean) / (weight + 1.0)
    set_gaussian(gaussians, k, own_mean, (moments[SQUARES, k] + 2.0 * variance) / (weight + 2.0))


@helper
def _fit(moments: Array, gaussians: Array, bin_scales: Array) -> tuple[float, float]:
    """Shrink each class toward its view's pooled distribution. Returns the pooled mean and variance of all labels."""
    mean, variance = welford.pool(moments[ALL])
    classes = len(bin_scales)
    if variance > 0.0:
        mean_size = total(moments[ALL, WEIGHT]) / classes + 1.0
        recent_mean, recent_variance = welford.pool(moments[RECENT])
        recent_variance = max(recent_variance, _RECENT_FLOOR * variance)
        for k in range(classes):
            bin_scales[k] = mean_size / (moments[ALL, WEIGHT, k] + 1.0)
            _set_shrunk(gaussians[ALL], moments[ALL], k, mean, variance)
            _set_shrunk(gaussians[RECENT], moments[RECENT], k, recent_mean, recent_variance)
    return mean, variance


@helper
def _spread(bins: Array, place: int, k: int, weight: float) -> None:
    for near in range(max(place - 3, 0), min(place + 4, BINS)):
        bins[near, k] = max(bins[near, k] + weight * _SMOOTHING[near - place + 3], 0.0)


@helper
def _score(x: float, gaussians: Array, counts: Array, bin_scales: Array, share: float, evidence: Array) -> None:
    log_density(gaussians[ALL], x, evidence[0])
    for k in range(len(counts)):
        evidence[1, k] = ln(1.0 + counts[k] * bin_scales[k])
    log_density(gaussians[RECENT], x, evidence[2])
    for view in range(3):
        centre(evidence[view], CLIP, share)


@helper
def _is_novel(moments: Array, x: float, variance: float) -> bool:
    """A rare class far from the others has been clamped toward them, so its raw mean gets a say too."""
    if not welford.is_novel(moments[ALL], x, variance):
        return False
    for k in range(moments.shape[2]):
        reach = welford.NOVEL_DEVIATIONS**2 * min(welford.own_variance(moments[RAW], k, 0.0, variance), variance)
        if moments[RAW, WEIGHT, k] > 0.0 and (x - moments[RAW, MEAN, k]) ** 2 <= reach:
            return False
    return True


@helper
def _forget(moments: Array, bins: Array, decay: float) -> None:
    welford.forget(moments[RECENT], _RECENT_DECAY)
    if decay < 1.0:
        welford.forget(moments[ALL], decay)
        welford.forget(moments[RAW], decay)
        for place in range(BINS):
            apply_decay(bins[place], decay)


@helper
def _score_and_learn_one(
    readings: Array,
    channel: int,
    moments: Array,
    bins: Array,
    steps: Array,
    evidence: Array,
    undo_values: Array,
    gaussians: Array,
    share: float,
    decay: float,
) -> None:
    bin_scales = gaussians[2, 0]  # the scratch array's spare part
    mean, variance = _fit(moments, gaussians, bin_scales)
    for row in range(len(steps)):
        step = steps[row]
        x = readings[row]
        place = _bin(x, mean, variance)
        if abs(x) < HUGE and variance > 0.0:
            step.flags |= EVIDENCE
            if _is_novel(moments, x, variance):
                step.flags |= NOVEL
            _score(x, gaussians, bins[place], bin_scales, share, evidence[row, channel:])
        if step.weight > 0.0:
            _forget(moments, bins, decay)
            if abs(x) < HUGE:
                welford.add(moments[RAW], step.label, x, step.weight)
                x = _clamped(moments[ALL], x, mean, variance)
                welford.add(moments[ALL], step.label, x, step.weight)
                welford.add(moments[RECENT], step.label, x, step.weight)
                _spread(bins, place, step.label, step.weight)
                if len(undo_values):
                    undo_values[row, channel] = x
                    undo_values[row, channel + 1] = place + 1
            mean, variance = _fit(moments, gaussians, bin_scales)


@kernel
def score_and_learn(
    readings: Array,
    channels: Array,
    moments: Array,
    bins: Array,
    steps: Array,
    evidence: Array,
    undo_values: Array,
    share: float,
    decay: float,
) -> None:
    gaussians = np.empty((3, 3, bins.shape[2]))
    for f in range(len(channels)):
        _score_and_learn_one(
            readings[:, f], channels[f], moments[f], bins[f], steps, evidence, undo_values, gaussians, share, decay
        )


@kernel
def unlearn(
    readings: Array, channels: Array, moments: Array, bins: Array, undo_values: Array, k: int, weight: float
) -> None:
    for f in range(len(channels)):
        if abs(readings[f]) < HUGE:
            if channels[f] + 1 < len(undo_values):
                x = undo_values[channels[f]]
                place = int(undo_values[channels[f] + 1]) - 1
            else:
                mean, variance = welford.pool(moments[f, ALL])
                x = _clamped(moments[f, ALL], readings[f], mean, variance)
                place = _bin(readings[f], mean, variance)
            welford.remove(moments[f, ALL], k, x, weight)
            _spread(bins[f], place, k, -weight)
            squares = moments[f, RAW, SQUARES, k]
            welford.remove(moments[f, RAW], k, readings[f], weight)
            if moments[f, RAW, SQUARES, k] < 1e-9 * squares:  # it was so wild that only rounding error is left
                for moment in range(4):
                    moments[f, RAW, moment, k] = moments[f, ALL, moment, k]
