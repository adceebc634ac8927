"""Scoring and learning for `number` features. docs/model.md gives the formulas.

Each feature has `moments` as [(ALL, RECENT, RAW), moment, class] and `bins` as [bin, class]. ALL and RECENT learn
clamped readings, so that one wild value does no harm; RAW is kept for people. A label's undo record holds the
clamped reading and its bin, since both depend on the moments of the time.

A fault code stays out of the moments, and is counted in the histogram's outermost bin alone. So it says something
only if it comes with some classes more than with others.

A *cell* is a feature and a class. A row's logarithms are taken over all cells at once, so that they vectorise whether
there are many features or many classes. The cells' distributions are fitted once for each label.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.features.gaussian import log_density_at, precision_and_height
from streamnb.model.stats import fault_codes
from streamnb.model.stats import moments as welford
from streamnb.model.stats.maths import CLIP, apply_decay, clipped, ln, total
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
# The planes of the cells. Those up to _TERM are pairs, for ALL and RECENT.
_CENTRE, _VARIANCE, _PRECISION, _HEIGHT, _TERM = range(0, 10, 2)
_BIN_SCALE, _READING, _COUNT, _HISTOGRAM_TERM, _PLANES = range(10, 15)
# A feature's distribution over all classes, and what that makes of the present reading.
_POOLED = np.dtype(
    [("mean", np.float64), ("variance", np.float64), ("place", np.int32), ("is_trusted", "?"), ("is_code", "?")],
    align=True,
)


class _Views(NamedTuple):
    """One feature's arrays."""

    channel: int
    moments: Array
    bins: Array
    codes: Array  # see `fault_codes`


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
def _fit(own: _Views, pooled: Struct, cells: Array, first: int) -> None:
    """Shrink each class toward its view's pooled distribution. `_finish_fit` does the rest."""
    moments = own.moments
    pooled.mean, pooled.variance = welford.pool(moments[ALL])
    pooled.is_trusted = fault_codes.is_past_probation(own.codes)
    if pooled.variance > 0.0:
        classes = moments.shape[2]
        mean_size = total(moments[ALL, WEIGHT]) / classes + 1.0
        recent_mean, recent_variance = welford.pool(moments[RECENT])
        recent_variance = max(recent_variance, _RECENT_FLOOR * pooled.variance)
        for k in range(classes):
            cell = np.uint64(first + k)
            cells[_BIN_SCALE, cell] = mean_size / (moments[ALL, WEIGHT, k] + 1.0)
            for view, mean, variance in (ALL, pooled.mean, pooled.variance), (RECENT, recent_mean, recent_variance):
                weight = moments[view, WEIGHT, k]
                cells[_CENTRE + view, cell] = (weight * moments[view, MEAN, k] + mean) / (weight + 1.0)
                cells[_VARIANCE + view, cell] = (moments[view, SQUARES, k] + 2.0 * variance) / (weight + 2.0)


@helper
def _finish_fit(cells: Array) -> None:
    for view in ALL, RECENT:
        variances, precisions, heights = cells[_VARIANCE + view], cells[_PRECISION + view], cells[_HEIGHT + view]
        for cell in range(len(variances)):
            precisions[cell], heights[cell] = precision_and_height(variances[cell])


@helper
def _spread(bins: Array, place: int, k: int, weight: float) -> None:
    for near in range(max(place - 3, 0), min(place + 4, BINS)):
        bins[near, k] = max(bins[near, k] + weight * _SMOOTHING[near - place + 3], 0.0)


@helper
def _place_reading(own: _Views, pooled: Struct, x: float, cells: Array, first: int) -> None:
    pooled.is_code = abs(x) < HUGE and fault_codes.is_code(own.codes, x, pooled.mean, pooled.variance)
    pooled.place = _bin(x, pooled.mean, pooled.variance)
    counts = own.bins[np.uint64(pooled.place)]
    for k in range(len(counts)):
        cells[_READING, np.uint64(first + k)] = x
        cells[_COUNT, np.uint64(first + k)] = counts[k]


@helper
def _score_cells(cells: Array) -> None:
    readings, counts, scales, terms = cells[_READING], cells[_COUNT], cells[_BIN_SCALE], cells[_HISTOGRAM_TERM]
    for cell in range(len(terms)):
        terms[cell] = ln(1.0 + counts[cell] * scales[cell])
    for view in ALL, RECENT:
        centres, precisions, heights = cells[_CENTRE + view], cells[_PRECISION + view], cells[_HEIGHT + view]
        terms = cells[_TERM + view]
        for cell in range(len(terms)):
            terms[cell] = log_density_at(readings[cell], centres[cell], precisions[cell], heights[cell])


@helper
def _write_evidence(cells: Array, first: int, counts_alone: bool, share: float, evidence: Array, channel: int) -> None:
    """As `centre` would, for the feature's three channels in one pass."""
    classes = evidence.shape[1]
    of_all = of_bins = of_recent = 0.0
    for k in range(classes):
        cell = np.uint64(first + k)
        of_all += cells[_TERM + ALL, cell]
        of_bins += cells[_HISTOGRAM_TERM, cell]
        of_recent += cells[_TERM + RECENT, cell]
    for k in range(classes):
        cell = np.uint64(first + k)
        evidence[np.uint64(channel + 1), k] = clipped(cells[_HISTOGRAM_TERM, cell] - of_bins / classes, CLIP) * share
        if not counts_alone:
            evidence[np.uint64(channel), k] = clipped(cells[_TERM + ALL, cell] - of_all / classes, CLIP) * share
            recent = cells[_TERM + RECENT, cell] - of_recent / classes
            evidence[np.uint64(channel + 2), k] = clipped(recent, CLIP) * share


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
    x = fault_codes.clamped(own.codes, x, mean, variance)
    welford.add(moments[ALL], k, x, weight)
    welford.add(moments[RECENT], k, x, weight)
    if fault_codes.note_first_reading(own.codes, moments[ALL], x, k, weight):
        for view in range(3):
            fault_codes.remake(own.codes, moments[view])
    return x


@helper
def _learn(own: _Views, pooled: Struct, x: float, step: Struct, decay: float) -> float:
    """Returns the reading as it was learned."""
    _forget(own, decay)
    if abs(x) < HUGE:
        fault_codes.note_far_value(own.codes, x, pooled.mean, pooled.variance)
        if pooled.is_code:
            own.bins[pooled.place, step.label] += step.weight
        else:
            x = _learn_reading(own, x, pooled.mean, pooled.variance, step.label, step.weight)
            _spread(own.bins, pooled.place, step.label, step.weight)
    return x


@helper
def _views(learned: _Learned, f: int) -> _Views:
    """For helpers alone: a kernel would release references to these arrays that nobody has counted."""
    channels, moments, bins, codes = learned
    return _Views(channels[f], moments[f], bins[f], codes[f])


@helper
def _fit_all(learned: _Learned, pools: Array, cells: Array) -> None:
    for f in range(len(pools)):
        own = _views(learned, f)
        _fit(own, pools[f], cells, f * own.bins.shape[1])
    _finish_fit(cells)


@helper
def _score_row(
    learned: _Learned, pools: Array, cells: Array, readings: Array, share: float, evidence: Array, step: Struct
) -> None:
    classes = evidence.shape[1]
    for f in range(len(pools)):
        _place_reading(_views(learned, f), pools[f], readings[f], cells, f * classes)
    _score_cells(cells)
    for f in range(len(pools)):
        own, pooled, x = _views(learned, f), pools[f], readings[f]
        if abs(x) < HUGE and pooled.variance > 0.0:
            step.flags |= EVIDENCE
            counts_alone = pooled.is_code or fault_codes.may_be_code(own.codes, x, pooled.mean, pooled.variance)
            _write_evidence(cells, f * classes, counts_alone, share, evidence, own.channel)


@helper
def _write_inputs(channels: Array, pools: Array, readings: Array, inputs: Array, row: int) -> None:
    for f in range(len(pools)):
        is_sound = pools[f].is_trusted and not pools[f].is_code
        inputs[VALUES, row, np.uint64(channels[f])] = readings[f]
        inputs[SOUND_READINGS, row, np.uint64(channels[f])] = readings[f] if is_sound else np.nan


@helper
def _learn_row(
    learned: _Learned, pools: Array, readings: Array, step: Struct, decay: float, undo_values: Array, row: int
) -> None:
    for f in range(len(pools)):
        own, pooled = _views(learned, f), pools[f]
        x = _learn(own, pooled, readings[f], step, decay)
        if abs(x) < HUGE and len(undo_values):
            undo_values[row, own.channel] = x
            undo_values[row, own.channel + 1] = -(pooled.place + 1) if pooled.is_code else pooled.place + 1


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
    features, _, classes = learned[2].shape
    pools = np.empty(features, _POOLED)
    cells = np.ones((_PLANES, (features * classes + 7) // 8 * 8))  # whole vectors
    is_stale = True
    for row in range(len(steps)):
        step = steps[row]
        if is_stale:
            _fit_all(learned, pools, cells)
        _score_row(learned, pools, cells, readings[row], share, evidence[row], step)
        if inputs.shape[1]:
            _write_inputs(learned[0], pools, readings[row], inputs, row)
        is_stale = step.weight > 0.0
        if is_stale:
            _learn_row(learned, pools, readings[row], step, decay, undo_values, row)


@helper
def _unlearn_one(learned: _Learned, f: int, reading: float, undo_values: Array, k: int, weight: float) -> None:
    channel, moments, bins, codes = _views(learned, f)
    if channel + 1 < len(undo_values):
        x = undo_values[channel]
        is_code = undo_values[channel + 1] < 0
        place = min(max(int(abs(undo_values[channel + 1])) - 1, 0), BINS - 1)
    else:
        mean, variance = welford.pool(moments[ALL])
        x = fault_codes.clamped(codes, reading, mean, variance)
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
    for f in range(len(readings)):
        if abs(readings[f]) < HUGE:
            _unlearn_one(learned, f, readings[f], undo_values, k, weight)
