"""The contract of a mixer, and what all mixers share: the class counts and the prior.

A mixer turns a row's evidence, as [channel, class], into probabilities. Like a feature model it scores a row and
then learns it, row by row, and changes nothing when it only scores.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from streamnb.compiled import Array, Struct, helper
from streamnb.model.features.base import SomeFeatureModel
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.stats.maths import apply_decay, ln, softmax, total
from streamnb.model.workspace import Workspace
from streamnb.schema.steps import NO_CLASS, WARMING_UP
from streamnb.schema.values import class_key

# Every mixer stores the same arrays, so that a model can change its method. A trained row is followed by its summed
# squared gradients. See `weighted`, `restraint` and `runs` for what they mean.
# `by_class` is [these, class]. WEIGHT is that of the labels held, after forgetting.
LABELS, WEIGHT, BIAS, _, AVERAGE_BIAS, QUICK_BIAS, _, EXCESS, USUAL_EXCESS, PROMPT_COUNT = range(10)
SHARE, DECLARED = 10, 11  # set from the config, and not stored: the prior's share (0 if it is learned), and a flag
# `by_channel` is [these, channel].
CHANNEL_WEIGHT, _, AVERAGE_WEIGHT, QUICK_WEIGHT, _, ANCHOR = range(6)
FLEETING = 6  # set from the features, and not stored: the channel knows only the last few labels
# `progress`. LATENESS is the mean delay of recent labels, and TRAINED counts the labels that it has trained on.
LATENESS, TRAINED, PROMPT_LABELS, LAST_CLASS, REPEATS, IN_RUNS, BURST = range(7)


class Mixer(ABC):
    learns_from_evidence: ClassVar[bool]  # so a late label needs the evidence of its event's time

    def __init__(self, spec: Spec, classes: list[str], stored: Statistics) -> None:
        self._spec = spec
        self._min_labels = spec.model.min_labels
        self._by_channel = np.vstack([stored["by_channel"], np.zeros(stored["by_channel"].shape[1])])
        self._by_class = np.vstack([stored["by_class"], np.zeros((2, len(classes)))])
        self._progress = stored["progress"].copy()
        for k, name in enumerate(classes):
            self._configure(k, name)

    @staticmethod
    def empty(classes: int, channels: int) -> Statistics:
        return {
            "by_channel": np.broadcast_to(0.0, (FLEETING, channels)),
            "by_class": np.zeros((SHARE, classes)),
            "progress": np.zeros(BURST + 1),
        }

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        by_class = stored["by_class"]
        return bool(
            (by_class[[LABELS, WEIGHT, BIAS + 1, QUICK_BIAS + 1, USUAL_EXCESS, PROMPT_COUNT]] >= 0).all()
            and (stored["progress"] >= 0).all()
            and (by_class[LABELS] < 2**53).all()
            and (stored["by_channel"][[CHANNEL_WEIGHT + 1, QUICK_WEIGHT + 1]] >= 0).all()
        )

    def dump(self) -> Statistics:
        return {
            "by_channel": self._by_channel[:FLEETING],
            "by_class": self._by_class[:SHARE],
            "progress": self._progress,
        }

    @property
    def channels(self) -> int:
        return int(self._by_channel.shape[1])

    @property
    def labels(self) -> Array:
        """How many labels of each class the model holds."""
        return self._by_class[LABELS, :]

    @property
    def label_delay(self) -> float:
        """How many other labels have lately come between an event and its own, on average."""
        return float(self._progress[LATENESS])

    @property
    def is_visible(self) -> Array:
        """By class. One that is not declared only shows in predictions while it has labels."""
        return np.array(self._by_class[LABELS] + self._by_class[DECLARED] > 0)

    def add_class(self, name: str) -> None:
        self._by_class = with_class(self._by_class)
        self._configure(-1, name)

    def add_channels(self, first_weights: list[float]) -> None:
        start = self.channels
        self._by_channel = np.concatenate([self._by_channel, np.zeros((len(self._by_channel), len(first_weights)))], 1)
        self.restart_channels(start, first_weights)

    def restart_channels(self, start: int, first_weights: list[float]) -> None:
        own = self._by_channel[:, start : start + len(first_weights)]
        own[[CHANNEL_WEIGHT, AVERAGE_WEIGHT, QUICK_WEIGHT, ANCHOR]] = first_weights
        own[[CHANNEL_WEIGHT + 1, QUICK_WEIGHT + 1]] = 0

    def mark_fleeting(self, channels: list[int]) -> None:
        self._by_channel[FLEETING, channels] = 1

    def unlearn(self, k: int, weight: float) -> None:
        own = self._by_class[:, k]
        own[LABELS] = max(own[LABELS] - 1, 0)
        own[WEIGHT] = max(own[WEIGHT] - weight, 0) if own[LABELS] else 0

    @abstractmethod
    def score_and_learn(self, workspace: Workspace) -> None:
        """For each row in turn: write its probabilities, and then learn its label if it has one."""

    def channel_weights(self, start: int, count: int) -> list[float] | None:
        """How far some channels are trusted. None if all evidence is taken at face value."""
        return None

    def likelihoods(
        self, source: SomeFeatureModel, workspace: Workspace, name: str, value: object
    ) -> list[float] | None:
        """By class, of the value behind a reason for a lone event. None if evidence is not a likelihood."""
        return None

    def _configure(self, k: int, name: str) -> None:
        priors = self._spec.model.priors
        if isinstance(priors, dict):
            shares = {class_key(declared): share for declared, share in priors.items()}
            self._by_class[SHARE, k] = shares.get(class_key(name), 0.0)
        else:
            self._by_class[SHARE, k] = priors == "uniform"
        self._by_class[DECLARED, k] = class_key(name) in self._spec.declared_keys


@helper
def is_out(by_class: Array, k: int) -> bool:
    """A class that is not declared, and whose labels were all taken back, gets no probability."""
    return bool(by_class[LABELS, k] == 0.0 and by_class[DECLARED, k] == 0.0)


@helper
def log_prior(by_class: Array, k: int, learned: float) -> float:
    """Not normalised. `learned` is the logarithm to use unless the config fixes the class's share."""
    if is_out(by_class, k):
        return -np.inf
    return ln(by_class[SHARE, k]) if by_class[SHARE, k] > 0.0 else learned


@helper
def from_prior(prior: Array, out: Array) -> bool:
    for k in range(len(out)):
        out[k] = prior[k]
    return softmax(out)


@helper
def progress(by_class: Array, min_labels: int) -> tuple[int, int]:
    """The labels held, and the WARMING_UP flag until two classes have `min_labels`."""
    ready = 0
    for k in range(by_class.shape[1]):
        ready += by_class[LABELS, k] >= max(min_labels, 1 - by_class[DECLARED, k])
    return int(total(by_class[LABELS])), WARMING_UP if ready < 2 else 0


@helper
def conclude(step: Struct, is_scored: bool, prior: Array, probabilities: Array) -> None:
    """Pick the likeliest class. A row that its evidence did not settle gets the prior."""
    step.best = NO_CLASS
    if is_scored or from_prior(prior, probabilities):
        step.best = 0
        for k in range(len(probabilities)):
            if probabilities[k] > probabilities[step.best]:
                step.best = k
    else:
        probabilities[:] = 0.0


@helper
def count_label(by_class: Array, step: Struct, decay: float) -> None:
    if decay < 1.0:
        apply_decay(by_class[WEIGHT], decay)
    by_class[LABELS, step.label] += 1.0
    by_class[WEIGHT, step.label] += step.weight
