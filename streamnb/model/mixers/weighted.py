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
4. **The later labels come, the more slowly it moves.** Late labels come in bursts, often sorted by class, and the
   mixer hears nothing of its own steps until the next burst. So its rate falls with their mean delay, and
   predictions use a Polyak average of its weights over that delay.
5. **No run of labels can move the weights far**; see `restraint`. So taking a label back can leave them as they are.
6. **What holds only while labels are prompt is kept apart**; see `runs`. Then the weights above, the *steady* ones,
   train as if those labels had come late, and a second set, the *quick* ones, follows them with no restraint.
"""

import math

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.mixers import base, restraint, runs
from streamnb.model.mixers.base import (
    AVERAGE_BIAS,
    AVERAGE_WEIGHT,
    BIAS,
    CHANNEL_WEIGHT,
    FLEETING,
    IN_RUNS,
    LATENESS,
    QUICK_BIAS,
    QUICK_WEIGHT,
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
_DELAY_ASSUMED = 300  # for the steady weights, of a prompt label in a run


class WeightedMixer(Mixer):
    learns_from_evidence = True

    def score_and_learn(self, workspace: Workspace) -> None:
        _score_and_learn(
            self._by_class,
            self._by_channel,
            self._progress,
            workspace.pace,
            workspace.steps,
            workspace.evidence,
            workspace.probabilities,
            workspace.mixer_weights,
            self._min_labels,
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
def _set_gradients(evidence: Array, residual: Array, gradients: Array) -> None:
    """Of the log loss, by channel. `residual` is the probabilities, less one at the true class."""
    for j in range(len(evidence)):
        gradient = 0.0
        for k in range(len(residual)):
            gradient += evidence[j, k] * residual[k]
        gradients[j] = gradient


@helper
def _descend(values: Array, squares: Array, gradients: Array, share: float, rate: float, limit: float) -> None:
    """One step, for that share of the gradients."""
    for i in range(len(values)):
        gradient = share * gradients[i]
        squares[i] = (_MEMORY * squares[i] if squares[i] > TINY else 0.0) + gradient * gradient
        values[i] = min(max(values[i] - rate * gradient / math.sqrt(1.0 + squares[i]), -limit), limit)


@helper
def _rate(delay: float) -> float:
    return _RATE / math.sqrt(math.sqrt(1.0 + delay))


@helper
def _follow(averages: Array, values: Array, labels: float) -> None:
    for i in range(len(values)):
        averages[i] = values[i] if labels <= 1.0 else averages[i] + (values[i] - averages[i]) / labels


@helper
def _note_delay(progress: Array, delay: int) -> None:
    progress[TRAINED] += 1.0
    if delay >= 0:
        progress[LATENESS] += (delay - progress[LATENESS]) / min(progress[TRAINED], _DELAYS_AVERAGED)
    if progress[LATENESS] < 1e-9:
        progress[LATENESS] = 0.0


@helper
def _train_quick(
    by_class: Array, by_channel: Array, prior: Array, evidence: Array, step: Struct, residual: Array, gradients: Array
) -> None:
    _posterior(prior, by_class[QUICK_BIAS], by_channel[QUICK_WEIGHT], evidence, residual)
    residual[step.label] -= 1.0
    _set_gradients(evidence, residual, gradients)
    _descend(by_channel[QUICK_WEIGHT], by_channel[QUICK_WEIGHT + 1], gradients, 1.0, _rate(step.delay), np.inf)
    _descend(by_class[QUICK_BIAS], by_class[QUICK_BIAS + 1], residual, 1.0, _rate(step.delay), _BIAS_LIMIT)


@helper
def _train_steady(
    by_class: Array,
    by_channel: Array,
    progress: Array,
    prior: Array,
    evidence: Array,
    step: Struct,
    residual: Array,
    gradients: Array,
) -> float:
    """Returns the share of the step that `restraint` left to a run of like errors."""
    weights = by_channel[CHANNEL_WEIGHT]
    is_assumed_late = progress[IN_RUNS] > 0.0 and runs.is_prompt(step.delay)
    _note_delay(progress, _DELAY_ASSUMED if is_assumed_late else step.delay)
    for j in range(len(weights) if is_assumed_late else 0):
        gradients[j] = weights[j] * (1.0 - by_channel[FLEETING, j])
    _posterior(prior, by_class[BIAS], gradients if is_assumed_late else weights, evidence, residual)
    residual[step.label] -= 1.0
    _set_gradients(evidence, residual, gradients)
    for j in range(len(weights) if is_assumed_late else 0):
        gradients[j] *= 1.0 - by_channel[FLEETING, j]
    rate = _rate(progress[LATENESS])
    of_run = restraint.share_of_a_run(by_class, progress, residual, step.label)
    is_late = is_assumed_late or step.delay != 0
    most = restraint.most_logit(progress[TRAINED], is_late)
    share = restraint.share_of_one_step(by_channel, gradients, of_run, -residual[step.label], rate, most)
    _descend(weights, by_channel[CHANNEL_WEIGHT + 1], gradients, share, rate, np.inf)
    _descend(by_class[BIAS], by_class[BIAS + 1], residual, share, rate, _BIAS_LIMIT)
    restraint.keep_near_the_anchor(by_channel, progress[TRAINED], is_late)
    averaged_over = min(progress[TRAINED], 1.0 + progress[LATENESS])
    _follow(by_channel[AVERAGE_WEIGHT], weights, averaged_over)
    _follow(by_class[AVERAGE_BIAS], by_class[BIAS], averaged_over)
    return of_run


@kernel
def _score_and_learn(
    by_class: Array,
    by_channel: Array,
    progress: Array,
    pace: Array,
    steps: Array,
    evidence: Array,
    probabilities: Array,
    weights_used: Array,
    min_labels: int,
    decay: float,
) -> None:
    scratch = np.empty((3, by_class.shape[1]))
    stream_prior, prior, residual = scratch[0], scratch[1], scratch[2]
    gradients = np.empty(by_channel.shape[1])
    _set_priors(by_class, stream_prior, prior)
    labels_seen, warming_up = base.progress(by_class, min_labels)
    for row in range(len(steps)):
        step = steps[row]
        out = probabilities[row]
        is_feedback = step.weight > 0.0 or step.skips_mixer != 0
        is_quick = (is_feedback or runs.labels_keep_pace(pace, progress)) and runs.has_quick_weights(progress)
        bias, weights = (QUICK_BIAS, QUICK_WEIGHT) if is_quick else (AVERAGE_BIAS, AVERAGE_WEIGHT)
        is_scored = step.flags & EVIDENCE != 0 and _posterior(
            prior, by_class[bias], by_channel[weights], evidence[row], out
        )
        for j in range(weights_used.shape[1]):
            weights_used[row, j] = by_channel[weights, j]
        base.conclude(step, is_scored, prior, out)
        step.labels_seen = labels_seen
        step.flags |= warming_up
        if step.weight > 0.0:
            if is_scored and not step.skips_mixer:
                label = stream_prior, evidence[row], step, residual, gradients
                if runs.trains_quick_weights(progress, step.delay):
                    _train_quick(by_class, by_channel, *label)
                share = _train_steady(by_class, by_channel, progress, *label)
                runs.note_label(by_class, by_channel, progress, step, share)
            base.count_label(by_class, step, decay)
            _set_priors(by_class, stream_prior, prior)
            labels_seen, warming_up = base.progress(by_class, min_labels)
