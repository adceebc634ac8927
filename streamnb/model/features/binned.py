"""A histogram of a reading, with given edges or with bins that hold equal shares of what has been seen."""

from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from streamnb.errors import ConfigError
from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.features import sketch
from streamnb.model.features.block import Alpha, BlockType, Context, Feature, Statistics, Undo, draw
from streamnb.model.features.cells import unlearn_cell, walk_cells
from streamnb.model.features.gaussian import Spread
from streamnb.model.features.readings import HUGE, ReadingOptions
from streamnb.model.maths import cell_evidence, total
from streamnb.model.sheet import EVIDENCE, Sheet


class BinnedOptions(ReadingOptions):
    edges: Annotated[list[float], Field(min_length=1, max_length=1000)] | None = None
    bins: Annotated[int, Field(ge=2, le=128)] | None = None
    alpha: Alpha = 1.0
    scoring_only: ClassVar[frozenset[str]] = frozenset({"alpha", "bins"})

    def settled(self, weighted: bool, forgets: bool) -> Self:
        super().settled(weighted, forgets)
        if self.edges is None:
            return self.model_copy(update={"bins": self.bins or 10})
        if self.bins is not None:
            raise ConfigError("give edges or bins, not both")
        if any(low >= high for low, high in pairwise(self.edges)):
            raise ConfigError("edges must rise")
        return self

    def block(self, weighted: bool) -> BlockType:
        return FixedBins if self.edges else AdaptiveBins


class FixedBins(Spread):
    """An edge belongs to the bin above it, and the first and last bins are open-ended."""

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._edges = np.array(features[0].options.edges)
        self._counts = statistics[0]["counts"].copy()

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return Spread.empty(options, classes) | {"counts": np.zeros((len(options.edges) + 1, classes))}

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        return bool((statistics["counts"] >= 0).all()) and Spread.consistent(options, statistics)

    def statistics(self, index: int) -> Statistics:
        return super().statistics(index) | {"counts": self._counts}

    def walk(self, column: Array, sheet: Sheet) -> None:
        super().walk(column, sheet)
        walk_cells(self._cells(column), self._counts, self.features[0], self.context.weighted, sheet)

    def unlearn(self, column: Array, undo: Undo) -> None:
        super().unlearn(column, undo)
        unlearn_cell(self._cells(column)[0], self._counts, self.features[0], undo)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        if not self._counts[:, label].any():
            return [None] * count
        width = np.diff(self._edges).mean() if len(self._edges) > 1 else abs(self._edges[0]) or 1.0
        edges = np.r_[self._edges[0] - width, self._edges, self._edges[-1] + width]
        bins = draw(self._counts[:, label], count, random)
        return list(random.uniform(edges[bins], edges[bins + 1]).tolist())

    def _cells(self, column: Array) -> Array:
        return np.where(np.abs(column[:, 0]) < HUGE, self._edges.searchsorted(column[:, 0], "right"), -1)


class AdaptiveBins(sketch.Sketched):
    def walk(self, column: Array, sheet: Sheet) -> None:
        super().walk(column, sheet)
        feature = self.features[0]
        mode = feature.channel, feature.options.bins, feature.options.alpha, self.context.weighted, sheet.decay
        self._used = _walk(column, self._points, self._weights, self._used, sheet.steps, sheet.evidence, *mode)


@helper
def _fit(weights: Array, used: int, bin_of_point: Array, counts: Array, totals: Array) -> None:
    """Put each point into the bin that holds the middle of its weight."""
    counts[:] = 0.0
    for k in range(len(totals)):
        totals[k] = total(weights[:used, k])
    everything, below = max(total(totals), 1e-300), 0.0
    for i in range(used):
        own = total(weights[i])
        bin_of_point[i] = min(int(len(counts) * ((below + own / 2) / everything) + 1e-9), len(counts) - 1)
        below += own
        for k in range(len(totals)):
            counts[bin_of_point[i], k] += weights[i, k]


@kernel
def _walk(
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
    bin_of_point, counts, totals = np.empty(len(points), np.int64), np.empty((bins, classes)), np.empty(classes)
    _fit(weights, used, bin_of_point, counts, totals)
    for row in range(len(steps)):
        step, x = steps[row], readings[row, 0]
        if abs(x) < HUGE and used > 1:
            step.flags |= EVIDENCE
            cell = bin_of_point[max(sketch.rank(points, used, x) - 1, 0)]
            cell_evidence(counts[cell], totals, bins, alpha, weighted, evidence[row, channel])
        if step.weight > 0.0:
            used = sketch.learn(points, weights, used, x, step.label, step.weight, decay)
            _fit(weights, used, bin_of_point, counts, totals)
    return used
