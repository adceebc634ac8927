"""A histogram of a reading, with given edges or with bins that hold equal shares of what has been seen."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, ClassVar, Self, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array, helper, kernel
from streamnb.errors import ConfigError
from streamnb.model.features import cells
from streamnb.model.features.base import Alpha, Context, Feature, ModelClass, SomeFeature, Undo, draw
from streamnb.model.features.gaussian import WithMoments
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.sketched import Sketched
from streamnb.model.stats import sketch
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.stats.maths import cell_evidence, total
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE


class BinnedOptions(ReadingOptions):
    edges: Annotated[list[float], Field(min_length=1, max_length=1000)] | None = None
    bins: Annotated[int, Field(ge=2, le=128)] | None = None
    alpha: Alpha = 1.0
    free_to_change: ClassVar[frozenset[str]] = frozenset({"alpha", "bins"})

    def with_defaults(self, context: Context) -> Self:
        super().with_defaults(context)
        if self.edges is None:
            return self.model_copy(update={"bins": self.bins or 10})
        if self.bins is not None:
            raise ConfigError("give edges or bins, not both")
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ConfigError("edges must rise")
        return self

    def model_class(self, context: Context) -> ModelClass:
        return FixedBins if self.edges else AdaptiveBins


class FixedBins(WithMoments[BinnedOptions]):
    """An edge belongs to the bin above it, and the first and last bins are open-ended."""

    def __init__(
        self, features: Sequence[Feature[BinnedOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._edges = np.array(features[0].options.edges)
        self._counts = stored[0]["counts"].copy()

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        edges = cast(BinnedOptions, feature.options).edges or []
        return super().empty(feature, classes) | {"counts": np.zeros((len(edges) + 1, classes))}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        return bool((stored["counts"] >= 0).all()) and super().is_sound(stored)

    def dump(self, index: int) -> Statistics:
        return super().dump(index) | {"counts": self._counts}

    def add_class(self) -> None:
        super().add_class()
        self._counts = with_class(self._counts)

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        super().score_and_learn(events, workspace)
        (feature,) = self.features
        cells.score_and_learn(
            self._cells(events),
            self._counts,
            workspace.steps,
            workspace.evidence,
            feature.channel,
            feature.options.alpha,
            self.context.weighted,
            workspace.decay,
        )

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        super().unlearn(event, undo)
        cells.unlearn(self._cells(event)[0], self._counts, self.features[0], undo)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        if not self._counts[:, label].any():
            return [None] * count
        width = np.diff(self._edges).mean() if len(self._edges) > 1 else abs(self._edges[0]) or 1.0
        edges = np.r_[self._edges[0] - width, self._edges, self._edges[-1] + width]
        bins = draw(self._counts[:, label], count, random)
        return cast(list[float], random.uniform(edges[bins], edges[bins + 1]).tolist())

    def _cells(self, events: EventBatch) -> Array:
        readings = self.column(events)[:, 0]
        return np.where(np.abs(readings) < HUGE, self._edges.searchsorted(readings, "right"), -1)


class AdaptiveBins(Sketched[BinnedOptions]):
    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        super().score_and_learn(events, workspace)
        (feature,) = self.features
        self._used = _score_and_learn(
            self.column(events),
            self._points,
            self._weights,
            self._used,
            workspace.steps,
            workspace.evidence,
            feature.channel,
            cast(int, feature.options.bins),
            feature.options.alpha,
            self.context.weighted,
            workspace.decay,
        )


@helper
def _fit(weights: Array, used: int, bin_of_point: Array, counts: Array, totals: Array) -> None:
    """Put each point into the bin that holds the middle of its weight."""
    counts[:] = 0.0
    for k in range(len(totals)):
        totals[k] = total(weights[:used, k])
    everything = max(total(totals), 1e-300)
    below = 0.0
    for i in range(used):
        own = total(weights[i])
        bin_of_point[i] = min(int(len(counts) * ((below + own / 2) / everything) + 1e-9), len(counts) - 1)
        below += own
        for k in range(len(totals)):
            counts[bin_of_point[i], k] += weights[i, k]


@kernel
def _score_and_learn(
    readings: Array,
    points: Array,
    weights: Array,
    used: int,
    steps: Array,
    evidence: Array,
    channel: int,
    bins: int,
    alpha: float,
    weighted: bool,
    decay: float,
) -> int:
    classes = weights.shape[1]
    bin_of_point = np.empty(len(points), np.int64)
    counts = np.empty((bins, classes))
    totals = np.empty(classes)
    _fit(weights, used, bin_of_point, counts, totals)
    for row in range(len(steps)):
        step = steps[row]
        x = readings[row, 0]
        if abs(x) < HUGE and used > 1:
            step.flags |= EVIDENCE
            cell = bin_of_point[max(sketch.rank(points, used, x) - 1, 0)]
            cell_evidence(counts[cell], totals, bins, alpha, weighted, evidence[row, channel])
        if step.weight > 0.0:
            used = sketch.learn(points, weights, used, x, step.label, step.weight, decay)
            _fit(weights, used, bin_of_point, counts, totals)
    return used
