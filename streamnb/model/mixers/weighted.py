"""A mixer that learns how far to trust each channel.

The method is stacking: an online multinomial logistic regression whose inputs are the channels' evidence, with one
weight for each channel and a small bias for each class, trained by RMSProp.

    p = softmax(ln(N_k + 1) + b_k + Σ_j w_j e_jk)

The rules, and why:

1. **It trains only on evidence made before the label was learned.** Evidence made with hindsight favours whichever
   channel memorises best. For a late label, the caller puts in the evidence of its event's time.
2. **A label's weight scales the class counts, not the step.** A weight says how common such events are, and one of
   1e9 must not throw the weights away.
3. **It trains against the stream's own class shares**, and a fixed prior replaces them only in predictions.
   Otherwise the bias would learn the fixed prior away. The bias is clipped for the same reason.
4. **Taking a label back leaves the weights as they are.** Later labels wash one step out.
5. **The later labels come, the more slowly it moves.** Late labels come in bursts, often sorted by class, and the
   mixer hears nothing of its own steps until the next burst. So its rate falls with their mean delay, and
   predictions use a Polyak average of its weights over that delay. With no delay, both are as they were.
"""

import math

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.mixers import base
from streamnb.model.mixers.base import (
    AVERAGE_BIAS,
    AVERAGE_WEIGHT,
    BIAS,
    BIAS_SQUARES,
    CHANNEL_SQUARES,
    CHANNEL_WEIGHT,
    LATENESS,
    SHARE,
    TRAINED,
    WEIGHT,
    Mixer,
)
from streamnb.model.stats.maths import TINY, ln, softmax
from streamnb.model.workspace import Workspace
from streamnb.schema.steps import EVIDENCE

_RATE = 0.3
_MEMORY = 0.999  # of the squared gradients, at each label
_BIAS_LIMIT = 0.5
_DELAYS_AVERAGED = 200


class WeightedMixer(Mixer):
    learns_from_evidence = True

    def score_and_learn(self, workspace: Workspace) -> None:
        _score_and_learn(
            self._by_class,
            self._by_channel,
            self._lateness,
            workspace.steps,
            workspace.evidence,
            workspace.probabilities,
            workspace.mixer_weights,
            self._min_labels,
            self._version >= 2,
            workspace.decay,
        )

    def channel_weights(self, start: int, count: int) -> list[float]:
        return list(self._by_channel[AVERAGE_WEIGHT, start : start + count].tolist())


@helper
def _set_priors(by_class: Array, stream_prior: Array, prior: Array) -> None:
    for k in range(len(prior)):
        stream_prior[k] = -np.inf if base.is_out(by_class, k) else ln(by_class[WEIGHT, k] + 1.0)
        prior[k] = base.log_prior(by_class, k, stream_prior[k])


@helper
def _posterior(prior: Array, bias: Array, weights: Array, evidence: Array, out: Array) -> bool:
    for k in range(len(out)):
        logit = prior[k] + bias[k]
        for j in range(len(evidence)):
            logit += weights[j] * evidence[j, k]
        out[k] = logit
    return softmax(out)


@helper
def _descend(values: Array, squares: Array, i: int, gradient: float, rate: float) -> None:
    squares[i] = (_MEMORY * squares[i] if squares[i] > TINY else 0.0) + gradient * gradient
    values[i] -= rate * gradient / math.sqrt(1.0 + squares[i])


@helper
def _train(by_class: Array, by_channel: Array, evidence: Array, residual: Array, rate: float) -> None:
    """One step down the log loss. `residual` is the probabilities, less one at the true class."""
    for j in range(len(evidence)):
        gradient = 0.0
        for k in range(len(residual)):
            gradient += evidence[j, k] * residual[k]
        _descend(by_channel[CHANNEL_WEIGHT], by_channel[CHANNEL_SQUARES], j, gradient, rate)
    for k in range(len(residual)):
        _descend(by_class[BIAS], by_class[BIAS_SQUARES], k, residual[k], rate)
        by_class[BIAS, k] = min(max(by_class[BIAS, k], -_BIAS_LIMIT), _BIAS_LIMIT)


@helper
def _follow(averages: Array, values: Array, labels: float) -> None:
    for i in range(len(values)):
        averages[i] = values[i] if labels <= 1.0 else averages[i] + (values[i] - averages[i]) / labels


@helper
def _note_delay(lateness: Array, delay: int) -> None:
    lateness[TRAINED] += 1.0
    if delay >= 0:
        lateness[LATENESS] += (delay - lateness[LATENESS]) / min(lateness[TRAINED], _DELAYS_AVERAGED)
    if lateness[LATENESS] < 1e-9:
        lateness[LATENESS] = 0.0


@kernel
def _score_and_learn(
    by_class: Array,
    by_channel: Array,
    lateness: Array,
    steps: Array,
    evidence: Array,
    probabilities: Array,
    weights_used: Array,
    min_labels: int,
    heeds_delays: bool,
    decay: float,
) -> None:
    scratch = np.empty((3, by_class.shape[1]))
    stream_prior, prior, residual = scratch[0], scratch[1], scratch[2]
    bias = by_class[AVERAGE_BIAS]
    weights = by_channel[AVERAGE_WEIGHT]
    _set_priors(by_class, stream_prior, prior)
    labels_seen, warming_up = base.progress(by_class, min_labels)
    for row in range(len(steps)):
        step = steps[row]
        out = probabilities[row]
        is_scored = step.flags & EVIDENCE != 0 and _posterior(prior, bias, weights, evidence[row], out)
        for j in range(weights_used.shape[1]):
            weights_used[row, j] = weights[j]
        base.conclude(step, is_scored, prior, out)
        step.labels_seen = labels_seen
        step.flags |= warming_up
        if step.weight > 0.0:
            if is_scored and not step.skips_mixer:
                if by_class[SHARE, step.label] > 0.0 or lateness[LATENESS] > 0.0:
                    _posterior(stream_prior, by_class[BIAS], by_channel[CHANNEL_WEIGHT], evidence[row], residual)
                else:
                    for k in range(len(out)):
                        residual[k] = out[k]
                residual[step.label] -= 1.0
                if heeds_delays:
                    _note_delay(lateness, step.delay)
                _train(
                    by_class,
                    by_channel,
                    evidence[row],
                    residual,
                    _RATE / math.sqrt(math.sqrt(1.0 + lateness[LATENESS])),
                )
                averaged_over = min(lateness[TRAINED], 1.0 + lateness[LATENESS])
                _follow(weights, by_channel[CHANNEL_WEIGHT], averaged_over)
                _follow(bias, by_class[BIAS], averaged_over)
            base.count_label(by_class, step, decay)
            _set_priors(by_class, stream_prior, prior)
            labels_seen, warming_up = base.progress(by_class, min_labels)
