"""One multivariate distribution for each class, for sensors that move together.

The method is regularised quadratic discriminant analysis with Student-t tails. Each class keeps Welford co-moments.
Its covariance is shrunk toward that of all classes, and that toward the sensors' own variances, so that few labels,
or two copies of one sensor, do no harm. docs/model.md gives the formulas.

Factoring a covariance costs far more than updating it, so that is done at label counts that lie ever further apart.
Scoring uses the last *factors*, which are therefore stored too.

A missing reading must give no evidence, now or later:

1. **Scoring marginalises it out**, so the row is judged by the distribution of the readings that it has.
2. **Learning draws it** from its class's distribution given those readings, as stochastic EM does. A fixed stand-in
   would narrow the class and undo its correlations.
3. **A source that most labeled rows lack counts as missing**, since its co-moments are then mostly draws.
4. **A source's first reading starts the co-moments afresh**, since nothing could be drawn for the rows before it. The
   old factors, which know nothing of that source, serve until the new ones would be about as good.

A row's cost grows with the square of the sources, so of a model's many readings only some are *chosen* as sources:
at first the earliest, and then those whose own evidence has been the most telling. A newly chosen one is a new source,
so rule 4 makes a change costly, and it is made only for a clear gain.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import TINY, apply_decay, centre, ln, scrambled, total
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
LABELS_LEFT, PERIOD = range(2)  # `Choice.schedule`
FIRST_PERIOD = 100  # labels. Each is twice the one before
_LONGEST_PERIOD = 25_600
_LEAST_TELLING = 9.0  # three standard errors, squared
_TELLING_MARGIN = 4.0
_LEAST_GAIN = 0.1  # as a share of how telling all the chosen are, at the longest period
_MOST_PATIENCE = 4.0
_HARDLY_ANY = 1e-9  # a count of readings that only says that there has been one


class CoMoments(NamedTuple):
    progress: Array
    readings: Array  # by source: how many of the labels had one
    weights: Array  # by class
    scales: Array  # by class: the forgetting that its `squares` have not had yet
    means: Array  # [class, source]
    squares: Array  # [class, source, source], the lower triangle
    # The factors:
    centres: Array  # [class, source]
    whitening: Array  # [class, source, source]: the inverse of the covariance's Cholesky factor; zero for a constant
    log_spreads: Array  # [class, source]: these add up to half the logarithm of the determinant


class Choice(NamedTuple):
    chosen: Array  # by source: its place among all the readings
    schedule: Array
    merits: Array  # [reading, (sum, sum of squares)]: how far its evidence favoured this period's labels


class _Marginal(NamedTuple):
    """The factors without some sources. They are kept while row after row lacks the same ones."""

    is_out: Array  # by source
    whitening: Array
    log_spreads: Array
    conditionals: Array  # [class, source left out, source]: the row of `whitening` that went with it


PlainCoMoments = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array]


@helper
def _pool(own: CoMoments, i: int) -> tuple[float, float]:
    """A source's mean and variance over all classes. The variance is zero until its readings have varied."""
    weight = total(own.weights)
    if weight <= 0.0:
        return own.means[0, i], 0.0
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
    pooled = np.empty(sources)
    varying = 0
    for i in range(sources):
        pooled[i], variance = _pool(own, i)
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
            own.centres[k, i] = (own.weights[k] * own.means[k, i] + pooled[i]) / (own.weights[k] + 1.0)
            for j in range(i + 1):
                squares = own.scales[k] * own.squares[k, i, j] * units[i] * units[j]
                matrix[i, j] = (squares + varying * within[i, j]) / (own.weights[k] + varying)
        _invert_cholesky(matrix, own.whitening[k])
        for i in range(sources):
            own.log_spreads[k, i] = ln(matrix[i, i]) if units[i] > 0.0 else 0.0
            for j in range(i + 1):
                own.whitening[k, i, j] *= units[j]


@helper
def _leave_out(whitening: Array, log_spreads: Array, m: int, conditional: Array) -> None:
    """Make one class's factors those of its distribution without source m.

    Givens rotations move all of column m into row m, which then says how that source depends on the others. What is
    left is again the inverse of a Cholesky factor.
    """
    for j in range(len(conditional)):
        conditional[j] = whitening[m, j]
        whitening[m, j] = 0.0
    log_spreads[m] = 0.0
    for i in range(m + 1, len(whitening) if conditional[m] else 0):
        length = math.hypot(conditional[m], whitening[i, m])
        cosine, sine = conditional[m] / length, whitening[i, m] / length
        for j in range(i + 1):
            kept = cosine * whitening[i, j] - sine * conditional[j]
            conditional[j] = cosine * conditional[j] + sine * whitening[i, j]
            whitening[i, j] = kept
        whitening[i, m] = 0.0
        log_spreads[i] -= ln(max(cosine, TINY))


@helper
def _marginalise(own: CoMoments, marginal: _Marginal, x: Array, is_stale: bool) -> int:
    """Bring `marginal` up to date for a row in which NaN is missing. Returns how many varying sources that leaves."""
    varying = 0
    for i in range(len(x)):
        is_stale |= marginal.is_out[i] != np.isnan(x[i])
        marginal.is_out[i] = np.isnan(x[i])
        varying += own.whitening[0, i, i] != 0.0 and not marginal.is_out[i]
    for k in range(len(own.weights) if is_stale else 0):
        for i in range(len(x)):
            marginal.log_spreads[k, i] = own.log_spreads[k, i]
            for j in range(len(x)):
                marginal.whitening[k, i, j] = own.whitening[k, i, j]
        for m in range(len(x)):
            if marginal.is_out[m]:
                _leave_out(marginal.whitening[k], marginal.log_spreads[k], m, marginal.conditionals[k, m])
    return varying


@helper
def _set_offsets(x: Array, centres: Array, offsets: Array) -> None:
    for i in range(len(x)):
        offsets[i] = 0.0 if np.isnan(x[i]) else x[i] - centres[i]


@helper
def _distance(whitening: Array, offsets: Array, parts: Array) -> float:
    """The squared Mahalanobis distance. `parts`, unless it is empty, gets each source's term of it."""
    distance = 0.0
    for i in range(len(offsets)):
        whitened = 0.0
        for j in range(i + 1):
            whitened += whitening[i, j] * offsets[j]
        whitened = min(max(whitened, -1e100), 1e100)
        distance += whitened * whitened
        if len(parts):
            for j in range(i + 1):
                parts[j] += whitened * whitening[i, j] * offsets[j]
    return distance


@helper
def _score(
    centres: Array,
    whitening: Array,
    log_spreads: Array,
    varying: float,
    x: Array,
    offsets: Array,
    evidence: Array,
    terms: Array,
) -> None:
    """`terms` is [source, class], or has no sources."""
    best = 0
    for k in range(len(evidence)):
        _set_offsets(x, centres[k], offsets)
        distance = _distance(whitening[k], offsets, terms[:, k])
        tail = -0.5 * (_FREEDOM + varying) * ln(1.0 + distance / _FREEDOM)
        evidence[k] = tail - total(log_spreads[k])
        for i in range(len(terms)):
            terms[i, k] = terms[i, k] * tail / max(distance, TINY) - log_spreads[k, i]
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
def _start_afresh_at_a_first_reading(own: CoMoments, x: Array, update_seq: int) -> None:
    is_first = False
    for i in range(len(x)):
        is_first |= own.readings[i] == 0.0 and not np.isnan(x[i])
    if is_first:
        for i in range(len(x)):  # any that has had a reading stands at its mean until the next
            own.means[:, i] = _pool(own, i)[0] if np.isnan(x[i]) else x[i]
            own.readings[i] = min(own.readings[i], _HARDLY_ANY)
        own.weights[:] = 0.0
        own.squares[:] = 0.0
        own.progress[WAIT] = max(own.progress[WAIT], min(own.progress[LABELS], float(_LONGEST_WAIT)), FIRST_FACTORING)
        own.progress[LABELS] = 0.0
        own.progress[SINCE_SEQ] = update_seq


@helper
def _draw_missing(centres: Array, conditionals: Array, x: Array, offsets: Array, update_seq: int) -> None:
    """Each lies one deviation, up or down, from what the others suggest. A constant source stays missing."""
    _set_offsets(x, centres, offsets)
    for m in range(len(x) - 1, -1, -1):
        if np.isnan(x[m]) and conditionals[m, m] != 0.0:
            rest = 1.0 if scrambled(np.uint64(update_seq * len(x) + m)) < 0.5 else -1.0
            for j in range(len(x)):
                rest -= conditionals[m, j] * offsets[j]
            offsets[m] = rest / conditionals[m, m]
            x[m] = centres[m] + offsets[m]


@helper
def _clamp(own: CoMoments, x: Array) -> None:
    """Bring wild readings within reach, and leave the missing ones."""
    for i in range(len(x) if own.progress[LABELS] >= _CLAMP_AFTER else 0):
        mean, variance = _pool(own, i)
        if variance > 0.0 and not np.isnan(x[i]):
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


@helper
def _read_row(own: CoMoments, inputs: Array, channels: Array, chosen: Array, least_readings: float, x: Array) -> int:
    """NaN stands for a missing reading, and for one of a source that has had too few. Returns how many are left."""
    present = 0
    for i in range(len(x)):
        reading = inputs[channels[chosen[i]]]
        is_present = abs(reading) < HUGE and own.readings[i] >= least_readings
        x[i] = reading if is_present else np.nan
        present += is_present
    return present


@helper
def _forget(own: CoMoments, decay: float) -> None:
    apply_decay(own.weights, decay)
    apply_decay(own.scales, decay)
    apply_decay(own.readings, decay)
    own.progress[LABELS] *= decay


@helper
def _note_merits(merits: Array, weights: Array, channels: Array, evidence: Array, label: int, weight: float) -> None:
    """A merit is the evidence for the label, less its mean over the classes. So a useless reading's are about zero."""
    size = total(weights) + len(weights)
    for i in range(len(channels)):
        merit = evidence[channels[i], label]
        for k in range(len(weights)):
            merit -= evidence[channels[i], k] * (weights[k] + 1.0) / size
        merits[i, 0] += weight * merit
        merits[i, 1] += (weight * merit) ** 2


@helper
def _make_constant(own: CoMoments, i: int, scratch: Array) -> None:
    """Leave source i as one that has had no reading."""
    own.progress[VARYING] -= own.whitening[0, i, i] != 0.0
    own.readings[i] = 0.0
    for k in range(len(own.weights)):
        _leave_out(own.whitening[k], own.log_spreads[k], i, scratch)
        own.means[k, i] = own.centres[k, i] = 0.0
        for j in range(len(scratch)):
            own.squares[k, i, j] = own.squares[k, j, i] = 0.0


@helper
def _first_of(values: Array, sign: float) -> int:
    """The place of the greatest, or with a `sign` of -1 the least, passing over NaN. -1 if there is none."""
    best = -1
    for i in range(len(values)):
        if not np.isnan(values[i]) and (best < 0 or sign * values[i] > sign * values[best]):
            best = i
    return best


@kernel
def _choose(arrays: PlainCoMoments, choice: Choice, update_seq: int) -> None:
    """Let the most telling of the other readings take the places of the least telling sources."""
    own = CoMoments(*arrays)
    chosen, schedule, merits = choice
    others, sources, takers = np.empty(len(merits)), np.empty(len(chosen)), np.empty_like(chosen)
    for i in range(len(merits)):
        others[i] = max(merits[i, 0], 0.0) ** 2 / max(merits[i, 1], TINY)
        merits[i, 0] = merits[i, 1] = 0.0
    for i in range(len(chosen)):
        sources[i], others[chosen[i]], takers[i] = others[chosen[i]], np.nan, chosen[i]
    gain = -_LEAST_GAIN * total(sources) * schedule[PERIOD] / _LONGEST_PERIOD  # the more labels, the more is lost
    for _ in range(min(len(chosen), len(merits) - len(chosen))):
        worst, best = _first_of(sources, -1.0), _first_of(others, 1.0)
        if others[best] > max(_LEAST_TELLING, _TELLING_MARGIN * sources[worst]):
            gain += others[best] - sources[worst]
            sources[worst], others[best], takers[worst] = np.nan, np.nan, best
    for i in range(len(chosen) if gain > 0.0 else 0):
        if takers[i] != chosen[i]:
            chosen[i] = takers[i]
            _make_constant(own, i, sources)
            own.progress[SINCE_SEQ] = update_seq  # earlier undo records are of other sources
    schedule[LABELS_LEFT] = schedule[PERIOD] = min(2.0 * schedule[PERIOD], _LONGEST_PERIOD)


@kernel
def score_and_learn(
    arrays: PlainCoMoments,
    choice_arrays: tuple[Array, Array, Array],
    channels: Array,
    inputs: Array,
    steps: Array,
    evidence: Array,
    terms: Array,
    learned: Array,
    channel: int,
    update_seq: int,
    decay: float,
) -> None:
    """`learned` is [row, (whether it was, *sources)]: the readings as learned, for undo records. It may be empty.

    `channels` is by reading, and `terms` is [row, reading, class] or empty.
    """
    own = CoMoments(*arrays)
    choice = Choice(*choice_arrays)
    chosen = choice.chosen
    x = np.empty(len(chosen))
    offsets = np.empty(len(chosen))
    marginal = _Marginal(
        np.zeros(len(x), np.bool_),
        np.empty_like(own.whitening),
        np.empty_like(own.log_spreads),
        np.empty_like(own.whitening),
    )
    own_terms = np.zeros((len(x) if len(terms) else 0, evidence.shape[2]))
    is_stale = True
    for row in range(len(steps)):
        step = steps[row]
        present = _read_row(own, inputs[row], channels, chosen, 0.5 * own.progress[LABELS], x)
        if present and own.progress[VARYING] >= 2 and step.flags & EVIDENCE:
            out = x, offsets, evidence[row, channel], own_terms
            if present == len(x):
                _score(own.centres, own.whitening, own.log_spreads, own.progress[VARYING], *out)
            else:
                varying = float(_marginalise(own, marginal, x, is_stale))
                is_stale = False
                _score(own.centres, marginal.whitening, marginal.log_spreads, varying, *out)
            for i in range(len(own_terms)):
                for k in range(own_terms.shape[1]):
                    terms[row, chosen[i], k], own_terms[i, k] = own_terms[i, k], 0.0
        if step.weight <= 0.0:
            continue
        if len(channels) > len(chosen):
            _note_merits(choice.merits, own.weights, channels, evidence[row], step.label, step.weight)
            choice.schedule[LABELS_LEFT] -= 1.0
            if choice.schedule[LABELS_LEFT] <= 0.0:
                _choose(arrays, choice, update_seq)
                is_stale = True
        if decay < 1.0:
            _forget(own, decay)
        present = _read_row(own, inputs[row], channels, chosen, 0.0, x)
        if present:
            _start_afresh_at_a_first_reading(own, x, update_seq)
            for i in range(len(x)):
                own.readings[i] += not np.isnan(x[i])
            _clamp(own, x)
            if present < len(x):
                if own.progress[VARYING] >= 2:
                    _marginalise(own, marginal, x, is_stale)
                    is_stale = False
                    _draw_missing(own.centres[step.label], marginal.conditionals[step.label], x, offsets, update_seq)
                for i in range(len(x)):
                    x[i] = _pool(own, i)[0] if np.isnan(x[i]) else x[i]
            _update(own, step.label, x, step.weight, offsets)
            if len(learned):
                learned[row, 0] = 1.0
                for i in range(len(x)):
                    learned[row, 1 + i] = x[i]
            own.progress[LABELS] += 1.0
            own.progress[WAIT] -= 1.0
            if own.progress[WAIT] <= 0.0:
                factor(arrays)
                own.progress[WAIT] *= min(len(channels) / len(chosen), _MOST_PATIENCE)  # a lesser part costs less
                is_stale = True
        update_seq += 1


@kernel
def unlearn(arrays: PlainCoMoments, learned: Array, k: int, weight: float) -> None:
    """It counts toward the next factoring, as a label does."""
    own = CoMoments(*arrays)
    _update(own, k, learned, -weight, np.empty(len(learned)))
    own.progress[LABELS] = max(own.progress[LABELS] - 1.0, 0.0)
    own.progress[WAIT] -= 1.0
    if own.progress[WAIT] <= 0.0:
        factor(arrays)
