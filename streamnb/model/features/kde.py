"""A Gaussian kernel density estimate for each class, over the sketch of the readings."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array, helper, kernel
from streamnb.model.features.base import Context, ModelClass
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.sketched import Sketched
from streamnb.model.stats import moments as welford
from streamnb.model.stats import sketch
from streamnb.model.stats.maths import CLIP, centre, ln, total
from streamnb.model.stats.moments import COUNT, SQUARES, WEIGHT
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE

_SCOTT = 1.06  # Scott's rule: bandwidth = 1.06 · deviation · n^(-1/5)


class KdeOptions(ReadingOptions):
    bandwidth: Annotated[float, Field(ge=1e-100, le=1e30)] | None = None
    free_to_change: ClassVar[frozenset[str]] = frozenset({"bandwidth"})

    def model_class(self, context: Context) -> ModelClass:
        return Kde


class Kde(Sketched[KdeOptions]):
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
            feature.options.bandwidth or 0.0,
            self.context.weighted,
            workspace.decay,
        )

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        centres = super().sample(index, label, count, random)
        weight, squares = self._moments[0, [WEIGHT, SQUARES], label]
        if not weight or None in centres:
            return [None] * count
        bandwidth = self.features[0].options.bandwidth or _SCOTT * math.sqrt(squares / weight) * max(weight, 1) ** -0.2
        return cast(list[float], random.normal(np.array(centres), bandwidth).tolist())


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
    precision = 0.5 / bandwidth**2
    nearest = np.inf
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
def _score_and_learn(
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
    moments = np.empty((4, weights.shape[1]))
    bandwidths = np.empty(weights.shape[1])
    varied = _fit(points, weights, used, bandwidth, moments, bandwidths)
    for row in range(len(steps)):
        step = steps[row]
        x = readings[row, 0]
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
