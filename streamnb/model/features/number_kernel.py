"""Scoring and learning for `number` features. docs/maths.md gives the formulas.

Each feature has `moments` as [(ALL, RECENT, RAW), moment, class] and `bins` as [bin, class]. ALL and RECENT learn
clamped readings, so that one wild value does no harm; RAW is kept for people. A label's undo record holds the
clamped reading and its bin, since both depend on the moments of the time.

A fault code stays out of the moments, and is counted in the histogram's outermost bin alone. So it says something
only if it comes with some classes more than with others.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.gaussian import log_density, set_gaussian
from streamnb.model.stats import fault_codes
from streamnb.model.stats import moments as welford
from streamnb.model.stats.maths import CLIP, apply_decay, centre, ln, total
from streamnb.model.stats.moments import MEAN, SQUARES, WEIGHT
from streamnb.model.workspace import SOUND_READINGS, VALUES
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE

ALL, RECENT, RAW = range(3)
BINS = 64
_SMOOTHING = np.exp(-0.5 * np.arange(-3, 4) ** 2)
_RECENT_DECAY = 0.95
_RECENT_FLOOR = 1e-6  # of the overall variance, for a reading that has lately been constant
_Learned = tuple[Array, Array, Array, Array]  # by feature: channels, moments, bins and fault codes


class _Views(NamedTuple):
    """One feature's arrays."""

    channel: int
    moments: Array
    bins: Array
    codes: Array  # see `fault_codes`; empty in format 1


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
def _score(
    x: float, counts_alone: bool, gaussians: Array, counts: Array, bin_scales: Array, share: float, evidence: Array
) -> None:
    for k in range(len(counts)):
        evidence[1, k] = ln(1.0 + counts[k] * bin_scales[k])
    if not counts_alone:
        log_density(gaussians[ALL], x, evidence[0])
        log_density(gaussians[RECENT], x, evidence[2])
    for view in range(3):
        centre(evidence[view], CLIP, share)


@helper
def _forget(own: _Views, decay: float) -> None:
    welford.forget(own.moments[RECENT], _RECENT_DECAY)
    if decay < 1.0:
        welford.forget(own.moments[ALL], decay)
        welford.forget(own.moments[RAW], decay)
        for place in range(BINS):
            apply_decay(own.bins[place], decay)
        fault_codes.forget(own.codes, decay)


@helper
def _learn_reading(own: _Views, x: float, mean: float, variance: float, k: int, weight: float) -> float:
    """Returns it as clamped."""
    moments = own.moments
    welford.add(moments[RAW], k, x, weight)
    x = fault_codes.clamped(own.codes, moments[ALL], x, mean, variance)
    welford.add(moments[ALL], k, x, weight)
    welford.add(moments[RECENT], k, x, weight)
    if fault_codes.note_first_reading(own.codes, moments[ALL], x, k, weight):
        for view in range(3):
            fault_codes.remake(own.codes, moments[view])
    return x


@helper
def _score_and_learn_one(
    own: _Views,
    readings: Array,
    steps: Array,
    evidence: Array,
    inputs: Array,
    undo_values: Array,
    gaussians: Array,
    share: float,
    decay: float,
) -> None:
    channel, moments, bins, codes = own
    bin_scales = gaussians[2, 0]  # the scratch array's spare part
    mean, variance = _fit(moments, gaussians, bin_scales)
    is_trusted = fault_codes.is_past_probation(codes, moments[ALL])
    for row in range(len(steps)):
        step = steps[row]
        x = readings[row]
        is_present = abs(x) < HUGE
        is_code = is_present and fault_codes.is_code(codes, x, mean, variance)
        place = _bin(x, mean, variance)
        if inputs.shape[1]:
            inputs[VALUES, row, channel] = x
            inputs[SOUND_READINGS, row, channel] = x if is_trusted and not is_code else np.nan
        if is_present and variance > 0.0:
            step.flags |= EVIDENCE
            counts_alone = is_code or fault_codes.may_be_code(codes, x, mean, variance)
            _score(x, counts_alone, gaussians, bins[place], bin_scales, share, evidence[row, channel:])
        if step.weight > 0.0:
            _forget(own, decay)
            if is_present:
                fault_codes.note_far_value(codes, x, mean, variance)
            if is_code:
                bins[place, step.label] += step.weight
            elif is_present:
                x = _learn_reading(own, x, mean, variance, step.label, step.weight)
                _spread(bins, place, step.label, step.weight)
            if is_present and len(undo_values):
                undo_values[row, channel] = x
                undo_values[row, channel + 1] = -(place + 1) if is_code else place + 1
            mean, variance = _fit(moments, gaussians, bin_scales)
            is_trusted = fault_codes.is_past_probation(codes, moments[ALL])


@kernel
def score_and_learn(
    learned: _Learned,
    readings: Array,
    steps: Array,
    evidence: Array,
    inputs: Array,
    undo_values: Array,
    share: float,
    decay: float,
) -> None:
    channels, moments, bins, codes = learned
    gaussians = np.empty((3, 3, bins.shape[2]))
    for f in range(len(channels)):
        own = _Views(channels[f], moments[f], bins[f], codes[f])
        _score_and_learn_one(own, readings[:, f], steps, evidence, inputs, undo_values, gaussians, share, decay)


@helper
def _unlearn_one(own: _Views, reading: float, undo_values: Array, k: int, weight: float) -> None:
    channel, moments, bins, codes = own
    if channel + 1 < len(undo_values):
        x = undo_values[channel]
        is_code = undo_values[channel + 1] < 0
        place = min(max(int(abs(undo_values[channel + 1])) - 1, 0), BINS - 1)
    else:
        mean, variance = welford.pool(moments[ALL])
        x = fault_codes.clamped(codes, moments[ALL], reading, mean, variance)
        is_code = fault_codes.is_code(codes, reading, mean, variance)
        place = _bin(reading, mean, variance)
    if is_code:
        bins[place, k] = max(bins[place, k] - weight, 0.0)
        return
    _spread(bins, place, k, -weight)
    if not fault_codes.take_back(codes, x, k, weight):
        return
    welford.remove(moments[ALL], k, x, weight)
    squares = moments[RAW, SQUARES, k]
    welford.remove(moments[RAW], k, reading, weight)
    if moments[RAW, SQUARES, k] < 1e-9 * squares:  # it was so wild that only rounding error is left
        for moment in range(4):
            moments[RAW, moment, k] = moments[ALL, moment, k]


@kernel
def unlearn(learned: _Learned, readings: Array, undo_values: Array, k: int, weight: float) -> None:
    channels, moments, bins, codes = learned
    for f in range(len(channels)):
        if abs(readings[f]) < HUGE:
            _unlearn_one(_Views(channels[f], moments[f], bins[f], codes[f]), readings[f], undo_values, k, weight)
