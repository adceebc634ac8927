"""One normal distribution for each class and reading.

Reversing Welford's update after a huge outlier leaves only rounding error. So each reading also goes into the
moments of its order of magnitude, and taking one back rebuilds the class's moments from those *magnitude buckets*.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, Literal, cast

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.base import Context, Feature, ModelClass, Options, SomeFeature, Undo
from streamnb.model.features.readings import ReadingOptions, ReadingsModel
from streamnb.model.stats import moments as welford
from streamnb.model.stats.arrays import Statistics, with_class, with_rows
from streamnb.model.stats.maths import CLIP, centre, ln
from streamnb.model.stats.moments import COUNT, MEAN, SQUARES, WEIGHT
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE
from streamnb.sections import Table

_BUCKETS = 16  # each spans a factor of 256, and the last ends at HUGE
_UNIT = np.dtype([("channel", np.int64), ("ddof", np.float64), ("created_seq", np.int64)])
CENTRE, PRECISION, HEIGHT = range(3)  # a Gaussian's parameters are kept as [these, class]


class GaussianOptions(ReadingOptions):
    ddof: Literal[0, 1] = 0
    free_to_change: ClassVar[frozenset[str]] = frozenset({"ddof"})

    def model_class(self, context: Context) -> ModelClass:
        return Gaussians


class Gaussians(ReadingsModel[Options]):
    """The kernel works on *units*: a unit is a feature, or one position of a vector."""

    shared = True
    gives_evidence: ClassVar[bool] = True

    def __init__(self, features: Sequence[Feature[Options]], stored: Sequence[Statistics], context: Context) -> None:
        super().__init__(features, stored, context)
        self._units_each = len(stored[0]["moments"])
        self._moments = np.concatenate([each["moments"] for each in stored])  # [unit, moment, class]
        self._buckets = np.concatenate([each["tiers"] for each in stored])  # [unit, bucket, moment, class]
        self._units = self._units_of(features)

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return empty_units(1, classes)

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        return welford.is_sound(stored["moments"]) and welford.is_sound(stored["tiers"])

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [numeric_share]

    def dump(self, index: int) -> Statistics:
        units = slice(index * self._units_each, (index + 1) * self._units_each)
        return {"moments": self._moments[units], "tiers": self._buckets[units]}

    def add_class(self) -> None:
        self._moments = with_class(self._moments)
        self._buckets = with_class(self._buckets)

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        super().add_features(features, stored)
        self._moments = with_rows(self._moments, np.concatenate([each["moments"] for each in stored]))
        self._buckets = with_rows(self._buckets, np.concatenate([each["tiers"] for each in stored]))
        self._units = with_rows(self._units, self._units_of(features))

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        if workspace.wants_inputs and self.features[0].options.shared_value:
            workspace.inputs[:, :, self._units["channel"]] = self.column(events)
        _score_and_learn(
            self.column(events),
            self._units,
            self._moments,
            self._buckets,
            workspace.steps,
            workspace.evidence,
            self.context.weighted,
            self.gives_evidence,
            workspace.numeric_share / math.sqrt(self._units_each),
            workspace.decay,
        )

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        readings = np.where(self._units["created_seq"] <= undo.update_seq, self.column(event)[0], np.nan)
        _unlearn(readings, self._moments, self._buckets, undo.label, undo.weight)

    def learned_ranges(self) -> Array | None:
        return welford.ranges(self._moments)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        return welford.summary(self._moments[index], classes, int(self._units["ddof"][index]))

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        weight, mean, squares, _ = self._moments[index, :, label]
        if not weight:
            return [None] * count
        freedom = weight - self._units["ddof"][index]
        deviation = math.sqrt(squares / freedom) if freedom > 0 else 0
        return cast(list[float], random.normal(mean, deviation, count).tolist())

    def _units_of(self, features: Sequence[SomeFeature]) -> Array:
        units = [(each.channel, getattr(each.options, "ddof", 0), each.created_seq) for each in features]
        return np.array(units, _UNIT).repeat(self._units_each)


class WithMoments(Gaussians[Options]):
    """The base of other models of one reading. The moments give the summary, but no evidence."""

    shared = False
    gives_evidence = False

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [numeric_share**2]  # the channel itself is not scaled


def empty_units(count: int, classes: int) -> Statistics:
    return {"moments": np.zeros((count, 4, classes)), "tiers": np.zeros((count, _BUCKETS, 4, classes))}


@helper
def precision_and_height(variance: float) -> tuple[float, float]:
    return 0.5 / variance, -0.5 * ln(2.0 * math.pi * variance)


@helper
def log_density_at(x: float, mean: float, precision: float, height: float) -> float:
    return height - min((x - mean) ** 2 * precision, 1e200)


@helper
def _fit(moments: Array, ddof: float, parameters: Array) -> float:
    """Returns the pooled variance. While that is zero, there is nothing to fit."""
    mean, variance = welford.pool(moments)
    if variance > 0.0:
        for k in range(moments.shape[1]):
            parameters[CENTRE, k] = moments[MEAN, k] if moments[WEIGHT, k] > 0.0 else mean
            own_variance = welford.own_variance(moments, k, ddof, variance)
            parameters[PRECISION, k], parameters[HEIGHT, k] = precision_and_height(own_variance)
    return variance


@helper
def _bucket(x: float) -> int:
    exponent = int(np.float64(abs(x)).view(np.int64) >> 52) - 1023
    return max(exponent + 28, 0) // 8


@helper
def _learn(moments: Array, buckets: Array, k: int, x: float, weight: float, decay: float) -> None:
    if decay < 1.0:
        welford.forget(moments, decay)
        for bucket in range(_BUCKETS):
            welford.forget(buckets[bucket], decay)
    if abs(x) < HUGE:
        welford.add(moments, k, x, weight)
        welford.add(buckets[_bucket(x)], k, x, weight)


@kernel
def _score_and_learn(
    readings: Array,
    units: Array,
    moments: Array,
    buckets: Array,
    steps: Array,
    evidence: Array,
    weighted: bool,
    gives_evidence: bool,
    share: float,
    decay: float,
) -> None:
    parameters = np.empty((3, moments.shape[2]))
    terms = np.empty(moments.shape[2])
    for unit in range(len(units)):
        variance = _fit(moments[unit], units[unit].ddof, parameters)
        for row in range(len(steps)):
            step = steps[row]
            x = readings[row, unit]
            if gives_evidence and abs(x) < HUGE and variance > 0.0:
                step.flags |= EVIDENCE
                for k in range(len(terms)):
                    terms[k] = log_density_at(x, parameters[CENTRE, k], parameters[PRECISION, k], parameters[HEIGHT, k])
                if weighted:
                    centre(terms, CLIP, share)
                for k in range(len(terms)):
                    evidence[row, units[unit].channel, k] += terms[k]
            if step.weight > 0.0:
                _learn(moments[unit], buckets[unit], step.label, x, step.weight, decay)
                variance = _fit(moments[unit], units[unit].ddof, parameters)


@kernel
def _unlearn(readings: Array, moments: Array, buckets: Array, k: int, weight: float) -> None:
    for unit in range(len(readings)):
        x = readings[unit]
        if abs(x) < HUGE:
            welford.remove(buckets[unit, _bucket(x)], k, x, weight)
            moments[unit, :, k] = 0.0
            count = 0.0
            for bucket in buckets[unit]:
                count += bucket[COUNT, k]
                if bucket[WEIGHT, k] > 0.0:
                    welford.add(moments[unit], k, bucket[MEAN, k], bucket[WEIGHT, k])
                    moments[unit, SQUARES, k] += bucket[SQUARES, k]
            moments[unit, COUNT, k] = count
