"""Plain Naive Bayes: the log prior plus every feature's log-likelihood, normalised. There is nothing to train."""

import math

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.base import SomeFeatureModel
from streamnb.model.mixers import base
from streamnb.model.mixers.base import DECLARED, LABELS, WEIGHT, Mixer
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics
from streamnb.model.stats.maths import TINY, ln, softmax, total
from streamnb.model.workspace import Workspace
from streamnb.schema.steps import EVIDENCE


class TextbookMixer(Mixer):
    learns_from_evidence = False

    def __init__(self, spec: Spec, classes: list[str], stored: Statistics) -> None:
        super().__init__(spec, classes, stored)
        stands_alone = all(options.includes_prior for options in spec.features.values())
        self._uses_prior = not (stands_alone and spec.model.priors == "learned")

    def score_and_learn(self, workspace: Workspace) -> None:
        _score_and_learn(
            self._by_class,
            workspace.steps,
            workspace.evidence,
            workspace.probabilities,
            self._uses_prior,
            self._min_labels,
            workspace.decay,
        )

    def likelihoods(self, source: SomeFeatureModel, workspace: Workspace, name: str, value: object) -> list[float]:
        return [math.exp(min(logarithm, 700)) for logarithm in source.log_likelihoods(workspace, name, value)]


@helper
def _set_prior(by_class: Array, prior: Array) -> None:
    """A declared class with no example counts as half a label."""
    for k in range(len(prior)):
        weight = max(by_class[WEIGHT, k], TINY) if by_class[LABELS, k] > 0.0 else 0.5
        prior[k] = base.log_prior(by_class, k, ln(weight))


@helper
def _posterior(by_class: Array, prior: Array, uses_prior: bool, evidence: Array, shares: Array, out: Array) -> bool:
    """False if every class is impossible. A class with no example has no likelihood, so it keeps its prior."""
    for k in range(len(out)):
        out[k] = -np.inf
        if by_class[LABELS, k] > 0.0:
            out[k] = (prior[k] if uses_prior else 0.0) + total(evidence[:, k])
    if not softmax(out):
        return False
    untaught = 0.0
    for k in range(len(out)):
        if by_class[LABELS, k] == 0.0 and by_class[DECLARED, k] > 0.0:
            base.from_prior(prior, shares)
            untaught += shares[k]
    if untaught > 0.0:
        for k in range(len(out)):
            out[k] = out[k] * (1.0 - untaught) if by_class[LABELS, k] > 0.0 else shares[k]
    return True


@kernel
def _score_and_learn(
    by_class: Array,
    steps: Array,
    evidence: Array,
    probabilities: Array,
    uses_prior: bool,
    min_labels: int,
    decay: float,
) -> None:
    prior = np.empty(by_class.shape[1])
    shares = np.empty(by_class.shape[1])
    _set_prior(by_class, prior)
    labels_seen, warming_up = base.progress(by_class, min_labels)
    for row in range(len(steps)):
        step = steps[row]
        out = probabilities[row]
        is_scored = step.flags & EVIDENCE != 0 and _posterior(by_class, prior, uses_prior, evidence[row], shares, out)
        base.conclude(step, is_scored, prior, out)
        step.labels_seen = labels_seen
        step.flags |= warming_up
        if step.weight > 0.0:
            base.count_label(by_class, step, decay)
            _set_prior(by_class, prior)
            labels_seen, warming_up = base.progress(by_class, min_labels)
