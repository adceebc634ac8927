"""Whether a row's passage decides in place of its whole text. See `model.passages`.

The best of many windows looks suspect by chance, so the served classes' logits are cut by more the more windows
there were. What is left must be sure, and surer than the whole. The choice is made once the mixer has scored and
learned the whole texts, from its probabilities and the weights that it used, so no mixer can learn from it.
"""

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.mixers import base
from streamnb.model.mixers.base import Mixer
from streamnb.model.passages import COUNTS, LIFT, LINEAR, NO_PASSAGES, SERVED, pooled
from streamnb.model.stats.maths import TINY, ln, softmax
from streamnb.model.workspace import NOT_KEPT, Workspace
from streamnb.schema.steps import STEP

_CORRECTION = 1.3  # for each unit of ln(windows)
_LEAST_SHARE = 0.9


def mix_and_choose(mixer: Mixer, workspace: Workspace) -> None:
    """Have the mixer score and learn the rows, and then let their passages speak."""
    kept = workspace.mixer_weights
    weights = workspace.mixer_weights = kept if workspace.keeps_terms else np.empty(workspace.evidence.shape[:2])
    mixer.score_and_learn(workspace)
    workspace.mixer_weights = kept
    _choose(*workspace.passages, workspace.steps, weights, workspace.evidence, workspace.probabilities)


def warm_up() -> None:
    _choose(*NO_PASSAGES, np.zeros(0, STEP), NOT_KEPT, np.zeros((0, 0, 0)), NOT_KEPT)


@helper
def _set_lift(passage: Struct, by_class: Array, weights: Array, evidence: Array) -> None:
    correction = _CORRECTION * ln(passage.windows)
    own, linear = passage.channel, passage.linear_channel
    for k in range(evidence.shape[1]):
        by_class[LIFT, k] = (
            weights[own] * (by_class[COUNTS, k] - evidence[own, k])
            + weights[linear] * (by_class[LINEAR, k] - evidence[linear, k])
            - correction * by_class[SERVED, k]
        )


@kernel
def _choose(found: Array, by_class: Array, steps: Array, weights: Array, evidence: Array, probabilities: Array) -> None:
    lifted = np.empty(probabilities.shape[1])
    for row in range(len(found)):
        if not found[row].tokens:
            continue
        whole, own = probabilities[row], by_class[row]
        _set_lift(found[row], own, weights[row], evidence[row])
        for k in range(len(whole)):
            lifted[k] = ln(whole[k]) + own[LIFT, k] if whole[k] > TINY else -np.inf
        is_scored = softmax(lifted)
        served, others = pooled(lifted, own[SERVED])
        if is_scored and served >= _LEAST_SHARE and others < pooled(whole, own[SERVED])[1]:
            found[row].decided = 1
            for k in range(len(whole)):
                whole[k] = lifted[k]
            base.conclude(steps[row], is_scored, lifted, whole)
