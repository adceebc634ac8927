"""Scoring and learning for the readings' recent past. docs/model.md gives the formulas.

A reading has a histogram for its distance from each of its two means. Distances lie around zero, so a histogram needs
only a scale. That is from the mean of their logarithms, which a wild one barely moves, and which can be taken back.

A label's undo record holds each distance's bin, plus one, and in the third channel the unit that they were in.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.stats.maths import CLIP, apply_decay, clipped, ln, total
from streamnb.model.workspace import VALUES
from streamnb.schema.history_fields import ASPECTS, SHORT, STEP
from streamnb.schema.values import HUGE

BINS = 32
HISTOGRAMS = 2  # of a reading: for SHORT and LONG
_EACH = len(ASPECTS)
COUNT, _LOGS = range(2)  # a histogram's `sizes`: how many distances were not zero, and their summed logarithms
_DEVIATIONS = 1.89  # a normal distribution's deviation, over the geometric mean of its distances
_SMOOTHING = np.exp(-0.5 * np.arange(-3, 4) ** 2)
# By history field, its channel. Then by histogram: [bin, class], the labels' weight by class, and its sizes.
_Learned = tuple[Array, Array, Array, Array]


@helper
def _width(sizes: Array) -> float:
    """Twice the distances' variance, or zero until one has been learned."""
    return 2.0 * _DEVIATIONS**2 * math.exp(2.0 * sizes[_LOGS] / sizes[COUNT]) if sizes[COUNT] > 1e-9 else 0.0


@helper
def _bin(distance: float, width: float) -> int:
    """As for a `number`. With no scale yet, it is the middle one."""
    squashed = distance / math.sqrt(distance * distance + width)
    return min(int(BINS / 2 * (1.0 + squashed) + 1e-7), BINS - 1) if width > 0.0 and abs(squashed) <= 1.5 else BINS // 2


@helper
def _add(learned: _Learned, h: int, distance: float, place: int, k: int, weight: float, count: float) -> None:
    """To take a distance back, `weight` and `count` are negative."""
    _, bins, weights, sizes = learned
    for near in range(max(place - 3, 0), min(place + 4, BINS)):
        bins[h, near, k] = max(bins[h, near, k] + weight * _SMOOTHING[near - place + 3], 0.0)
    weights[h, k] = max(weights[h, k] + weight, 0.0)
    if distance:
        sizes[h, COUNT] += count
        sizes[h, _LOGS] += count * ln(abs(distance))
    if sizes[h, COUNT] <= 1e-9:
        sizes[h, COUNT] = sizes[h, _LOGS] = 0.0


@helper
def _read_row(
    channels: Array, readings: Array, fields: Array, groups: Array, scales: Array, distances: Array, inputs: Array
) -> None:
    """Set the `distances`, by histogram, and the trees' `inputs` unless they are empty. NaN is missing."""
    for f in range(len(readings)):
        mean, unit = (scales[groups[f], 0], scales[groups[f], 1]) if groups[f] >= 0 else (0.0, 1.0)
        for aspect in range(_EACH):
            field = np.uint64(_EACH * f + aspect)
            x = fields[field] / unit
            x = x if abs(readings[f]) < HUGE and abs(x) < HUGE else np.nan
            if aspect < HISTOGRAMS:
                distances[np.uint64(HISTOGRAMS * f + aspect)] = x
            if len(inputs):
                inputs[np.uint64(channels[field])] = (readings[f] - mean) / unit - x if aspect == SHORT else x


@helper
def _fit(learned: _Learned, widths: Array, lifts: Array) -> None:
    _, _, weights, sizes = learned
    for h in range(len(widths)):
        widths[h] = _width(sizes[h])
        mean_size = total(weights[h]) / weights.shape[1] + 1.0
        for k in range(weights.shape[1]):
            lifts[h, k] = mean_size / (weights[h, k] + 1.0)


@helper
def _channel(channels: Array, h: int) -> np.uint64:
    return np.uint64(channels[np.uint64(h // HISTOGRAMS * _EACH + h % HISTOGRAMS)])


@helper
def _score(learned: _Learned, distances: Array, widths: Array, lifts: Array, places: Array, terms: Array) -> None:
    """Set `terms`, by histogram and then class. Each step is a loop of its own, so that it vectorises."""
    bins, classes = learned[1], lifts.shape[1]
    for h in range(len(places)):
        places[h] = _bin(distances[h], widths[h])
    for h in range(len(places)):
        for k in range(classes):
            terms[np.uint64(h * classes + k)] = bins[h, np.uint64(places[h]), k] * lifts[h, k]
    for cell in range(len(terms)):
        terms[cell] = ln(1.0 + terms[cell])


@helper
def _write_evidence(channels: Array, distances: Array, widths: Array, terms: Array, share: float, out: Array) -> None:
    classes = out.shape[1]
    for h in range(len(distances)):
        if widths[h] > 0.0 and abs(distances[h]) < HUGE:
            mean = 0.0
            for k in range(classes):
                mean += terms[np.uint64(h * classes + k)]
            mean /= classes
            for k in range(classes):
                out[_channel(channels, h), k] = clipped(terms[np.uint64(h * classes + k)] - mean, CLIP) * share


@helper
def _learn(learned: _Learned, distances: Array, places: Array, step: Struct, decay: float) -> None:
    _, bins, weights, sizes = learned
    for h in range(len(distances)):
        if decay < 1.0:
            for place in range(BINS):
                apply_decay(bins[h, place], decay)
            apply_decay(weights[h], decay)
            left = decay if sizes[h, COUNT] > 1e-9 else 0.0
            sizes[h, COUNT] *= left
            sizes[h, _LOGS] *= left
        if abs(distances[h]) < HUGE:
            _add(learned, h, distances[h], places[h], step.label, step.weight, 1.0)


@helper
def _note(channels: Array, distances: Array, places: Array, groups: Array, scales: Array, undo_values: Array) -> None:
    for h in range(len(distances)):
        if abs(distances[h]) < HUGE:
            f = h // HISTOGRAMS
            undo_values[_channel(channels, h)] = places[h] + 1
            undo_values[channels[_EACH * f + STEP]] = scales[groups[f], 1] if groups[f] >= 0 else 1.0


@kernel
def score_and_learn(
    learned: _Learned,
    readings: Array,
    fields: Array,
    groups: Array,
    scales: Array,
    steps: Array,
    evidence: Array,
    inputs: Array,
    undo_values: Array,
    share: float,
    decay: float,
) -> None:
    """`scales` is [row, grouped reading, (mean, deviation)]. `groups` has each reading's place in that, or -1."""
    channels = learned[0]
    histograms, classes = learned[2].shape
    distances, widths, places = np.empty(histograms), np.empty(histograms), np.empty(histograms, np.int32)
    lifts, terms, no_inputs = np.empty((histograms, classes)), np.empty(histograms * classes), np.empty(0)
    is_stale = True
    for row in range(len(steps)):
        own_inputs = inputs[VALUES, row] if inputs.shape[1] else no_inputs
        _read_row(channels, readings[row], fields[row], groups, scales[row], distances, own_inputs)
        if is_stale:
            _fit(learned, widths, lifts)
        _score(learned, distances, widths, lifts, places, terms)
        _write_evidence(channels, distances, widths, terms, share, evidence[row])
        is_stale = steps[row].weight > 0.0
        if is_stale:
            _learn(learned, distances, places, steps[row], decay)
            if len(undo_values):
                _note(channels, distances, places, groups, scales[row], undo_values[row])


@kernel
def unlearn(
    learned: _Learned, fields: Array, groups: Array, undo_values: Array, k: int, weight: float, remaining: float
) -> None:
    """If the record is lost, the bins are found afresh. A grouped reading then stays, since its unit is lost too."""
    channels, _, weights, sizes = learned
    for h in range(len(weights)):
        f = h // HISTOGRAMS
        distance, of_unit = fields[_EACH * f + h % HISTOGRAMS], channels[_EACH * f + STEP]
        if of_unit < len(undo_values):
            place, distance = int(undo_values[_channel(channels, h)]) - 1, distance / undo_values[of_unit]
        else:
            place = _bin(distance, _width(sizes[h])) if groups[f] < 0 else -1
        if place >= 0 and abs(distance) < HUGE:
            _add(learned, h, distance, min(place, BINS - 1), k, -weight, -remaining)
