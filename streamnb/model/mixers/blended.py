"""The weighted mixer under `[history]`: one set of weights with the channels of the past, and one without.

Where the past tells much, a mixer comes to lean on it, and turns its other weights down or around to make room. Those
weights are badly wrong for an event that has no past. The rules, and why:

1. **The plain weights never see the past.** They are those that the model would have without `[history]`. So they
   serve an event with no past, and turning `[history]` off loses nothing else.
2. **The full weights see every channel**, and are trained in the same way.
3. **An event with a past gets a blend of the two**, by a share that is learned from the labels. Where time says
   nothing, the full weights are only noisier, and their share falls.
4. **The blend is of the logits.** So it is one more set of weights, and the reasons still add up.
"""

import math
from copy import copy

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.mixers import base
from streamnb.model.mixers.base import FLEETING, WEIGHT, Mixer
from streamnb.model.mixers.weighted import WeightedMixer
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics
from streamnb.model.stats.maths import TINY, ln, softmax
from streamnb.model.workspace import Workspace

_PREFIX = "full_"  # of the full weights' stored arrays
_SHARE, _SQUARES = range(2)  # `blend`: the full weights' share, and its summed squared gradients
_FIRST_SHARE = 0.35
_RATE = 0.05
_MEMORY = 0.999


class BlendedMixer(WeightedMixer):
    """What it inherits is the plain weights."""

    def __init__(self, spec: Spec, classes: list[str], stored: Statistics) -> None:
        """If only plain weights are stored, the full ones start from those."""
        super().__init__(spec, classes, stored)
        stored = stored if "blend" in stored else _widened(stored)
        self._full = WeightedMixer(spec, classes, _full_of(stored))
        self._blend = stored["blend"].copy()
        self.set_plain_channels(list(range(self.channels)))

    @staticmethod
    def empty(classes: int, channels: int) -> Statistics:
        return _widened(Mixer.empty(classes, channels))

    @staticmethod
    def is_sound(stored: Statistics) -> bool:
        share, squares = stored["blend"]
        return Mixer.is_sound(stored) and Mixer.is_sound(_full_of(stored)) and bool(0 <= share <= 1 and squares >= 0)

    def dump(self) -> Statistics:
        return super().dump() | _prefixed(self._full.dump()) | {"blend": self._blend}

    def add_class(self, name: str) -> None:
        super().add_class(name)
        self._full.add_class(name)

    def add_channels(self, first_weights: list[float]) -> None:
        self._full.add_channels(first_weights)
        super().add_channels(first_weights)

    def restart_channels(self, start: int, first_weights: list[float]) -> None:
        super().restart_channels(start, first_weights)
        self._full.restart_channels(start, first_weights)

    def mark_fleeting(self, channels: list[int]) -> None:
        super().mark_fleeting(channels)
        self._full.mark_fleeting(channels)

    def set_plain_channels(self, channels: list[int]) -> None:
        """Take all others to be of the past: retired ones too, which a late label's snapshot may still have."""
        self._past_channels = np.setdiff1d(np.arange(self.channels), channels)
        self._by_channel[:FLEETING, self._past_channels] = 0.0
        self._is_plain = np.ones((self.channels, self._by_class.shape[1]))  # as a row's evidence is shaped
        self._is_plain[self._past_channels] = 0.0

    def unlearn(self, k: int, weight: float) -> None:
        super().unlearn(k, weight)
        self._full.unlearn(k, weight)

    def score_and_learn(self, workspace: Workspace) -> None:
        plain, full = copy(workspace), copy(workspace)
        plain.evidence = workspace.evidence * self._is_plain
        full.steps, full.pace = workspace.steps.copy(), workspace.pace.copy()
        full.probabilities = np.empty_like(workspace.probabilities)
        full.mixer_weights = np.empty_like(workspace.mixer_weights)
        by_class = self._by_class.copy()
        super().score_and_learn(plain)
        self._full.score_and_learn(full)
        _blend_and_learn(
            self._blend,
            by_class,
            self._past_channels,
            workspace.steps,
            workspace.evidence,
            (workspace.probabilities, workspace.mixer_weights),
            (full.probabilities, full.mixer_weights),
            workspace.decay,
        )

    def channel_weights(self, start: int, count: int) -> list[float]:
        """For an event with a past."""
        share = float(self._blend[_SHARE])
        pairs = zip(super().channel_weights(start, count), self._full.channel_weights(start, count))
        return [plain + share * (full - plain) for plain, full in pairs]


def plain_weights(stored: Statistics) -> Statistics:
    """Return what any mixer stores, less the full weights and their share."""
    return {name: stored[name] for name in Mixer.empty(0, 0)}


def _widened(plain: Statistics) -> Statistics:
    return plain | _prefixed(plain) | {"blend": np.array([_FIRST_SHARE, 0.0])}


def _prefixed(full: Statistics) -> Statistics:
    return {_PREFIX + name: array for name, array in full.items()}


def _full_of(stored: Statistics) -> Statistics:
    return {name.removeprefix(_PREFIX): array for name, array in stored.items() if name.startswith(_PREFIX)}


@helper
def _has_a_past(evidence: Array, past_channels: Array) -> bool:
    for channel in past_channels:
        for k in range(evidence.shape[1]):
            if evidence[channel, k]:
                return True
    return False


@helper
def _train(blend: Array, by_class: Array, logits: Array, differences: Array, label: int, shares: Array) -> None:
    """One step, against the stream's own class shares, like the weights'."""
    for k in range(len(shares)):
        learned = ln(by_class[WEIGHT, k] + 1.0)
        shares[k] = -np.inf if base.is_out(by_class, k) else logits[k] + learned - base.log_prior(by_class, k, learned)
    softmax(shares)
    gradient = -differences[label]
    for k in range(len(shares)):
        gradient += shares[k] * differences[k]
    blend[_SQUARES] = (_MEMORY * blend[_SQUARES] if blend[_SQUARES] > TINY else 0.0) + gradient * gradient
    blend[_SHARE] = min(max(blend[_SHARE] - _RATE * gradient / math.sqrt(1.0 + blend[_SQUARES]), 0.0), 1.0)


@kernel
def _blend_and_learn(
    blend: Array,
    by_class: Array,
    past_channels: Array,
    steps: Array,
    evidence: Array,
    plain: tuple[Array, Array],
    full: tuple[Array, Array],
    decay: float,
) -> None:
    """`plain` and `full` are probabilities and the weights used. The blend replaces the former.

    `by_class` is a copy from before the first row.
    """
    (probabilities, weights), (full_probabilities, full_weights) = plain, full
    scratch = np.empty((3, by_class.shape[1]))
    logits, differences, shares = scratch[0], scratch[1], scratch[2]
    for row in range(len(steps)):
        step, out, share = steps[row], probabilities[row], blend[_SHARE]
        if step.best >= 0 and _has_a_past(evidence[row], past_channels):
            for k in range(len(out)):
                own = ln(max(out[k], 1e-300))
                differences[k] = ln(max(full_probabilities[row, k], 1e-300)) - own
                logits[k] = out[k] = -np.inf if base.is_out(by_class, k) else own + share * differences[k]
            base.conclude(step, softmax(out), logits, out)
            for j in range(weights.shape[1]):
                weights[row, j] += share * (full_weights[row, j] - weights[row, j])
            if step.weight > 0.0 and not step.skips_mixer:
                _train(blend, by_class, logits, differences, step.label, shares)
        if step.weight > 0.0:
            base.count_label(by_class, step, decay)
