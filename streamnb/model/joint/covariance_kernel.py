"""One multivariate distribution for each class, for sensors that move together.

The method is regularised quadratic discriminant analysis with Student-t tails. Each class keeps Welford co-moments.
Its covariance is shrunk toward that of all classes, and that toward the sensors' own variances, so that few labels,
or two copies of one sensor, do no harm. docs/maths.md gives the formulas.

Factoring a covariance costs far more than updating it, so that is done at label counts that lie ever further apart.
Scoring uses the last *factors*, which are therefore stored too.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import TINY, apply_decay, centre, ln, total
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE

# `progress`: labels learned, less what has been forgotten; labels until the next factoring; how many sources varied
# at the last one; and the update_seq from which these statistics date.
LABELS, WAIT, VARYING, SINCE_SEQ = range(4)
FIRST_FACTORING = 4
_LONGEST_WAIT = 1024
_FREEDOM = 20.0  # of the t distribution
_CLAMP_AFTER = 10
_CLAMP_DEVIATIONS = 6.0


class CoMoments(NamedTuple):
    progress: Array
    is_seen: Array  # by source: it has had a reading
    first_readings: Array  # by source. The earlier rows, which lacked it, are taken to have had this
    weights: Array  # by class
    scales: Array  # by class: the forgetting that its `squares` have not had yet
    means: Array  # [class, source]
    squares: Array  # [class, source, source], the lower triangle
    # The factors:
    pooled: Array  # the mean of all classes, at which a missing reading stands
    centres: Array  # [class, source]
    whitening: Array  # [class, source, source]: the inverse of the covariance's Cholesky factor; zero for a constant
    log_spreads: Array  # [class, source]: these add up to half the logarithm of the determinant


PlainCoMoments = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array, Array, Array]


@helper
def _pool(own: CoMoments, i: int) -> tuple[float, float]:
    """A source's mean and variance over all classes. The variance is zero until its readings have varied."""
    weight = total(own.weights)
    if weight <= 0.0:
        return 0.0, 0.0
    mean = squares = 0.0
    for k in range(len(own.weights)):
        mean += own.weights[k] * own.means[k, i] / weight
    for k in range(len(own.weights)):
        squares += own.scales[k] * own.squares[k, i, i] + own.weights[k] * (own.means[k, i] - mean) ** 2
    variance = squares / weight
    return mean, variance if variance > 1e-24 * mean * mean + 1e-200 else 0.0


@helper
def _invert_cholesky(matrix: Array, out: Array) -> None:
    """`matrix`'s lower triangle becomes its Cholesky factor, and `out` that factor's inverse."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for m in range(j):
                rest -= matrix[i, m] * matrix[j, m]
            matrix[i, j] = rest / matrix[j, j] if j < i else math.sqrt(max(rest, 1e-12))
        for j in range(i + 1):
            rest = 1.0 if i == j else 0.0
            for m in range(j, i):
                rest -= matrix[i, m] * out[m, j]
            out[i, j] = min(max(rest / matrix[i, i], -1e9), 1e9)


@kernel
def factor(arrays: PlainCoMoments) -> None:
    """In units of each source's pooled deviation, so that the sources' own units cannot matter."""
    own = CoMoments(*arrays)
    classes, sources = own.means.shape
    units = np.zeros(sources)
    varying = 0
    for i in range(sources):
        own.pooled[i], variance = _pool(own, i)
        if variance > 0.0:
            units[i] = 1.0 / math.sqrt(variance)
            varying += 1
    own.progress[VARYING] = varying
    own.progress[WAIT] = min(1.0 + own.progress[LABELS] // 32, _LONGEST_WAIT)
    if varying < 2:
        return
    weight = total(own.weights)
    within = np.zeros((sources, sources))
    for i in range(sources):
        for j in range(i + 1):
            for k in range(classes):
                within[i, j] += own.scales[k] * own.squares[k, i, j] * units[i] * units[j]
            within[i, j] += (varying / 2 + weight / 10_000) * (i == j)
            within[i, j] /= weight + varying / 2
    matrix = np.empty((sources, sources))
    for k in range(classes):
        for i in range(sources):
            own.centres[k, i] = (own.weights[k] * own.means[k, i] + own.pooled[i]) / (own.weights[k] + 1.0)
            for j in range(i + 1):
                squares = own.scales[k] * own.squares[k, i, j] * units[i] * units[j]
                matrix[i, j] = (squares + varying * within[i, j]) / (own.weights[k] + varying)
        _invert_cholesky(matrix, own.whitening[k])
        for i in range(sources):
            own.log_spreads[k, i] = ln(matrix[i, i]) if units[i] > 0.0 else 0.0
            for j in range(i + 1):
                own.whitening[k, i, j] *= units[j]


@helper
def _distance(own: CoMoments, k: int, x: Array, offsets: Array, parts: Array) -> float:
    """The squared Mahalanobis distance. `parts`, unless it is empty, gets each source's term of it."""
    for i in range(len(x)):
        offsets[i] = x[i] - own.centres[k, i]
    distance = 0.0
    for i in range(len(x)):
        whitened = 0.0
        for j in range(i + 1):
            whitened += own.whitening[k, i, j] * offsets[j]
        whitened = min(max(whitened, -1e100), 1e100)
        distance += whitened * whitened
        if len(parts):
            for j in range(i + 1):
                parts[j] += whitened * own.whitening[k, i, j] * offsets[j]
    return distance


@helper
def _score(own: CoMoments, x: Array, offsets: Array, evidence: Array, terms: Array) -> None:
    """`terms` is [source, class], or has no sources."""
    best = 0
    for k in range(len(evidence)):
        distance = _distance(own, k, x, offsets, terms[:, k])
        tail = -0.5 * (_FREEDOM + own.progress[VARYING]) * ln(1.0 + distance / _FREEDOM)
        evidence[k] = tail - total(own.log_spreads[k])
        for i in range(len(terms)):
            terms[i, k] = terms[i, k] * tail / max(distance, TINY) - own.log_spreads[k, i]
        if evidence[k] > evidence[best]:
            best = k
    top = evidence[best]
    for i in range(len(terms)):
        offsets[i] = terms[i, best]
    for k in range(len(evidence)):
        gap = top - evidence[k]
        evidence[k] = -2.0 * ln(1.0 + gap / 4.0)  # a class that is far behind is not ruled out
        slope = -evidence[k] / gap if gap > 1e-9 else 0.5
        for i in range(len(terms)):
            terms[i, k] = slope * (terms[i, k] - offsets[i])
    centre(evidence, np.inf, 1.0)


@helper
def _prepare(own: CoMoments, readings: Array, x: Array) -> None:
    """Make a row fit to be learned: wild readings are clamped, and missing ones stand at the mean."""
    for i in range(len(x)):
        is_present = abs(readings[i]) < HUGE
        if is_present and not own.is_seen[i]:
            own.is_seen[i] = 1.0
            own.first_readings[i] = readings[i]
            own.means[:, i] = readings[i]
        mean, variance = _pool(own, i)
        x[i] = readings[i] if is_present else mean
        if variance > 0.0 and own.progress[LABELS] >= _CLAMP_AFTER:
            reach = _CLAMP_DEVIATIONS * math.sqrt(variance)
            x[i] = min(max(x[i], mean - reach), mean + reach)


@helper
def _update(own: CoMoments, k: int, x: Array, weight: float, offsets: Array) -> None:
    """Welford's update, which a negative weight reverses."""
    before = own.weights[k]
    after = before + weight
    if after <= -1e-9 * weight:  # nothing is left but rounding error
        own.weights[k] = 0.0
        own.squares[k] = 0.0
        return
    own.weights[k] = after
    for i in range(len(x)):
        offsets[i] = x[i] - own.means[k, i]
        own.means[k, i] += offsets[i] * (weight / after)
    for i in range(len(x)):
        step = offsets[i] * (weight * before / after)
        for j in range(i + 1):
            own.squares[k, i, j] = own.scales[k] * own.squares[k, i, j] + step * offsets[j]
        own.squares[k, i, i] = max(own.squares[k, i, i], 0.0)
    own.scales[k] = 1.0


@kernel
def score_and_learn(
    arrays: PlainCoMoments,
    channels: Array,
    inputs: Array,
    steps: Array,
    evidence: Array,
    terms: Array,
    learned: Array,
    channel: int,
    decay: float,
) -> None:
    """`learned` is [row, (whether it was, *sources)]: the readings as learned, for undo records. It may be empty."""
    own = CoMoments(*arrays)
    readings = np.empty(len(channels))
    x = np.empty(len(channels))
    offsets = np.empty(len(channels))
    no_terms = np.empty((1, 0, evidence.shape[2]))
    terms = terms if len(terms) else no_terms
    for row in range(len(steps)):
        step = steps[row]
        present = 0
        for i in range(len(channels)):
            readings[i] = inputs[row, channels[i]]
            present += abs(readings[i]) < HUGE
            x[i] = readings[i] if abs(readings[i]) < HUGE else own.pooled[i]
        if present and own.progress[VARYING] >= 2 and step.flags & EVIDENCE:
            _score(own, x, offsets, evidence[row, channel], terms[min(row, len(terms) - 1)])
        if step.weight > 0.0 and decay < 1.0:
            apply_decay(own.weights, decay)
            apply_decay(own.scales, decay)
            own.progress[LABELS] *= decay
        if step.weight > 0.0 and present:
            _prepare(own, readings, x)
            _update(own, step.label, x, step.weight, offsets)
            if len(learned):
                learned[row, 0] = 1.0
                for i in range(len(x)):
                    learned[row, 1 + i] = x[i] if own.is_seen[i] else np.nan
            own.progress[LABELS] += 1.0
            own.progress[WAIT] -= 1.0
            if own.progress[WAIT] <= 0.0:
                factor(arrays)


@kernel
def unlearn(arrays: PlainCoMoments, learned: Array, k: int, weight: float) -> None:
    """It counts toward the next factoring, as a label does."""
    own = CoMoments(*arrays)
    x = np.empty(len(learned))
    for i in range(len(x)):
        x[i] = own.first_readings[i] if np.isnan(learned[i]) else learned[i]
    _update(own, k, x, -weight, np.empty(len(x)))
    own.progress[LABELS] = max(own.progress[LABELS] - 1.0, 0.0)
    own.progress[WAIT] -= 1.0
    if own.progress[WAIT] <= 0.0:
        factor(arrays)
