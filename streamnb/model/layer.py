"""From evidence to probabilities: priors, the learned weight of each channel, and the softmax."""

import math

import numpy as np

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.maths import fade, ln, total
from streamnb.model.sheet import EVIDENCE, WARMING_UP

# Stored by class: the labels held, their weight after forgetting, the bias, and its squared gradients.
# Set from the config: the prior's share (0 if it is learned), and whether the class is declared.
LABELS, WEIGHT, BIAS, BIAS_SQUARES, SHARE, DECLARED = range(6)
STORED = 4
TRUST, TRUST_SQUARES = range(2)  # stored by channel
TEXTBOOK, TEXTBOOK_WITHOUT_PRIOR, WEIGHTED = range(3)
_RATE, _MEMORY, _BIAS_LIMIT = 0.3, 0.999, 0.5


@helper
def _softmax(values: Array) -> bool:
    """In place. False if every value is minus infinity."""
    top = -np.inf
    for k in range(len(values)):
        top = max(top, values[k])
    if top == -np.inf:
        return False
    for k in range(len(values)):
        values[k] = 1.0 if values[k] == top else math.exp(values[k] - top)
    scale = total(values)
    for k in range(len(values)):
        values[k] /= scale
    return True


@helper
def _set_priors(classes: Array, weighted: bool, stream_prior: Array, prior: Array) -> None:
    """Logarithms, not normalised. A class is out if it is not declared and its labels were all taken back."""
    for k in range(len(prior)):
        if classes[LABELS, k] == 0.0 and classes[DECLARED, k] == 0.0:
            stream_prior[k] = prior[k] = -np.inf
            continue
        if weighted:
            stream_prior[k] = ln(classes[WEIGHT, k] + 1.0)
        else:
            stream_prior[k] = ln(max(classes[WEIGHT, k], 1e-290) if classes[LABELS, k] > 0.0 else 0.5)
        prior[k] = ln(classes[SHARE, k]) if classes[SHARE, k] > 0.0 else stream_prior[k]


@helper
def _from_prior(prior: Array, out: Array) -> bool:
    for k in range(len(out)):
        out[k] = prior[k]
    return _softmax(out)


@helper
def _textbook(classes: Array, prior: Array, use_prior: bool, evidence: Array, shares: Array, out: Array) -> bool:
    """A class with no example has no likelihood of its own, so it keeps its prior."""
    for k in range(len(out)):
        out[k] = (prior[k] if use_prior else 0.0) + total(evidence[:, k]) if classes[LABELS, k] > 0.0 else -np.inf
    if not _softmax(out):
        return False
    untaught = 0.0
    for k in range(len(out)):
        if classes[LABELS, k] == 0.0 and classes[DECLARED, k] > 0.0:
            _from_prior(prior, shares)
            untaught += shares[k]
    for k in range(len(out) if untaught > 0.0 else 0):
        out[k] = out[k] * (1.0 - untaught) if classes[LABELS, k] > 0.0 else shares[k]
    return True


@helper
def _weighted(classes: Array, channels: Array, prior: Array, evidence: Array, out: Array) -> bool:
    for k in range(len(out)):
        logit = prior[k] + classes[BIAS, k]
        for j in range(len(evidence)):
            logit += channels[TRUST, j] * evidence[j, k]
        out[k] = logit
    return _softmax(out)


@helper
def _descend(values: Array, squares: Array, i: int, gradient: float) -> None:
    squares[i] = (_MEMORY * squares[i] if squares[i] > 1e-290 else 0.0) + gradient * gradient
    values[i] -= _RATE * gradient / math.sqrt(1.0 + squares[i])


@helper
def _train(classes: Array, channels: Array, evidence: Array, residual: Array) -> None:
    for j in range(len(evidence)):
        gradient = 0.0
        for k in range(len(residual)):
            gradient += evidence[j, k] * residual[k]
        _descend(channels[TRUST], channels[TRUST_SQUARES], j, gradient)
    for k in range(len(residual)):
        _descend(classes[BIAS], classes[BIAS_SQUARES], k, residual[k])
        classes[BIAS, k] = min(max(classes[BIAS, k], -_BIAS_LIMIT), _BIAS_LIMIT)


@helper
def _progress(classes: Array, min_labels: int) -> tuple[int, int]:
    ready = 0
    for k in range(classes.shape[1]):
        ready += classes[LABELS, k] >= max(min_labels, 1 - classes[DECLARED, k])
    return int(total(classes[LABELS])), WARMING_UP if ready < 2 else 0


@helper
def _likeliest(probabilities: Array) -> int:
    best = 0
    for k in range(len(probabilities)):
        if probabilities[k] > probabilities[best]:
            best = k
    return best


@helper
def _walk(
    classes: Array,
    channels: Array,
    steps: Array,
    evidence: Array,
    probabilities: Array,
    trust: Array,
    scratch: Array,
    method: int,
    min_labels: int,
    decay: float,
) -> None:
    stream_prior, prior, spare = scratch[0], scratch[1], scratch[2]
    _set_priors(classes, method == WEIGHTED, stream_prior, prior)
    seen, warming_up = _progress(classes, min_labels)
    for row in range(len(steps)):
        step, out, scored = steps[row], probabilities[row], False
        if step.flags & EVIDENCE and method == WEIGHTED:
            scored = _weighted(classes, channels, prior, evidence[row], out)
            for j in range(trust.shape[1]):
                trust[row, j] = channels[TRUST, j]
        elif step.flags & EVIDENCE:
            scored = _textbook(classes, prior, method == TEXTBOOK, evidence[row], spare, out)
        if scored or _from_prior(prior, out):
            step.best = _likeliest(out)
        else:
            step.best = -1
            out[:] = 0.0
        step.seen, step.flags = seen, step.flags | warming_up
        if step.weight > 0.0:
            if scored and method == WEIGHTED and not step.unscored:
                # Trained against the stream's own class shares, the layer cannot learn a fixed prior away.
                if classes[SHARE, step.label] > 0.0:
                    _weighted(classes, channels, stream_prior, evidence[row], spare)
                else:
                    for k in range(len(out)):
                        spare[k] = out[k]
                spare[step.label] -= 1.0
                _train(classes, channels, evidence[row], spare)
            if decay < 1.0:
                fade(classes[WEIGHT], decay)
            classes[LABELS, step.label] += 1.0
            classes[WEIGHT, step.label] += step.weight
            _set_priors(classes, method == WEIGHTED, stream_prior, prior)
            seen, warming_up = _progress(classes, min_labels)


@kernel
def walk(
    classes: Array,
    channels: Array,
    steps: Array,
    evidence: Array,
    probabilities: Array,
    trust: Array,
    method: int,
    min_labels: int,
    decay: float,
) -> None:
    scratch = np.empty((3, classes.shape[1]))
    _walk(classes, channels, steps, evidence, probabilities, trust, scratch, method, min_labels, decay)
