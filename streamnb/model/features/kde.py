"""A Gaussian kernel density per class, over the sketch of the readings."""

import math
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.features import moments as welford
from streamnb.model.features import sketch
from streamnb.model.features.block import BlockType
from streamnb.model.features.moments import COUNT, SQUARES, WEIGHT
from streamnb.model.features.readings import HUGE, ReadingOptions
from streamnb.model.maths import CLIP, centre, ln, total
from streamnb.model.sheet import EVIDENCE, Sheet

_SCOTT = 1.06  # bandwidth = 1.06 · deviation · n^(-1/5)


class KdeOptions(ReadingOptions):
    bandwidth: Annotated[float, Field(ge=1e-100, le=1e30)] | None = None
    scoring_only: ClassVar[frozenset[str]] = frozenset({"bandwidth"})

    def block(self, weighted: bool) -> BlockType:
        return Kde


class Kde(sketch.Sketched):
    def walk(self, column: Array, sheet: Sheet) -> None:
        super().walk(column, sheet)
        feature = self.features[0]
        mode = feature.channel, feature.options.bandwidth or 0.0, self.context.weighted, sheet.decay
        self._used = _walk(column, self._points, self._weights, self._used, sheet.steps, sheet.evidence, *mode)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        centres = super().sample(index, label, count, random)
        weight, squares = self._moments[0, [WEIGHT, SQUARES], label]
        if not weight or None in centres:
            return [None] * count
        bandwidth = self.features[0].options.bandwidth or _SCOTT * math.sqrt(squares / weight) * max(weight, 1) ** -0.2
        return list(random.normal(centres, bandwidth).tolist())


@helper
def _fit(points: Array, weights: Array, used: int, bandwidth: float, moments: Array, bandwidths: Array) -> bool:
    """Choose each class's bandwidth, and say whether the readings have varied."""
    moments[:] = 0.0
    for i in range(used):
        for k in range(len(bandwidths)):
            if weights[i, k] > 0.0:
                welford.add(moments, k, points[i], weights[i, k])
    variance = welford.pool(moments)[1]
    for k in range(len(bandwidths)):
        size = moments[WEIGHT, k] if moments[COUNT, k] > 0.0 else total(moments[WEIGHT])
        by_rule = _SCOTT * math.sqrt(welford.own_variance(moments, k, 0.0, variance)) * max(size, 1.0) ** -0.2
        bandwidths[k] = bandwidth if bandwidth > 0.0 else by_rule
    return variance > 0.0


@helper
def _log_density(points: Array, weights: Array, used: int, k: int, pooled: bool, bandwidth: float, x: float) -> float:
    """Terms are taken relative to the nearest point's, so that a far reading does not underflow."""
    precision, nearest = 0.5 / bandwidth**2, np.inf
    for i in range(used):
        if (total(weights[i]) if pooled else weights[i, k]) > 0.0:
            nearest = min(nearest, (x - points[i]) ** 2)
    mass = density = 0.0
    for i in range(used):
        weight = total(weights[i]) if pooled else weights[i, k]
        exponent = ((x - points[i]) ** 2 - nearest) * precision
        mass += weight
        if weight > 0.0 and exponent < 50.0:
            density += weight * math.exp(-exponent)
    return float(ln(density / mass) - ln(bandwidth * math.sqrt(2.0 * math.pi)) - min(nearest * precision, 1e200))


@kernel
def _walk(
    readings: Array,
    points: Array,
    weights: Array,
    used: int,
    steps: Array,
    evidence: Array,
    channel: int,
    bandwidth: float,
    weighted: bool,
    decay: float,
) -> int:
    moments, bandwidths = np.empty((4, weights.shape[1])), np.empty(weights.shape[1])
    varied = _fit(points, weights, used, bandwidth, moments, bandwidths)
    for row in range(len(steps)):
        step, x = steps[row], readings[row, 0]
        if abs(x) < HUGE and varied:
            step.flags |= EVIDENCE
            for k in range(len(bandwidths)):
                unseen = moments[COUNT, k] == 0.0
                evidence[row, channel, k] = _log_density(points, weights, used, k, unseen, bandwidths[k], x)
            if weighted:
                centre(evidence[row, channel], CLIP, 1.0)
        if step.weight > 0.0:
            used = sketch.learn(points, weights, used, x, step.label, step.weight, decay)
            varied = _fit(points, weights, used, bandwidth, moments, bandwidths)
    return used
