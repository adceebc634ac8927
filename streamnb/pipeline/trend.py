"""Whether predictions are getting better or worse, and since when.

A recent change is the split of the latest losses with the largest two-sample z. An older one, which fills that whole
window, is found against the learning curve.
"""

from typing import Literal, NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.prequential import CurvePoint

LEAST_LABELS = 200
_SHORTEST = 50
_CAP = 3.0  # so that a few confident mistakes do not decide
_SIGMAS = 5.0
_SMALLEST_CHANGE = 0.02


class Trend(NamedTuple):
    direction: Literal["better", "steady", "worse"]
    before: float  # log loss
    now: float
    labels: int  # how many of the latest `now` is over


def trend(losses: Array, curve: list[CurvePoint]) -> Trend | None:
    """`losses` are the latest, oldest first. None while there are too few."""
    if len(losses) < LEAST_LABELS:
        return None
    if found := _recent_rise(losses):
        return found
    total = curve[-1].labels
    earlier = [point.loss for point in curve if point.labels <= total - len(losses)]
    if len(earlier) < 8:
        half = len(losses) // 2
        found = Trend("steady", float(losses[:half].mean()), float(losses[half:].mean()), len(losses) - half)
    else:
        found = Trend("steady", float(np.median(earlier[len(earlier) // 4 :])), float(losses.mean()), len(losses))
        bar = 1.5 * found.before + _SMALLEST_CHANGE
        if min(found.now, losses[-LEAST_LABELS:].mean()) > bar:
            last_good = max(point.labels for point in curve[: len(earlier)] if point.loss <= bar)
            return found._replace(direction="worse", labels=total - last_good)
    noise = 2 * float(losses.std()) / np.sqrt(found.labels)
    return found._replace(direction="better") if found.now < 0.95 * found.before - noise else found


def _recent_rise(losses: Array) -> Trend | None:
    capped = np.minimum(losses, _CAP)
    sizes = np.arange(_SHORTEST, len(capped) - 2 * _SHORTEST + 1)
    sums = capped[::-1].cumsum()[sizes - 1]
    before = (capped.sum() - sums) / (len(capped) - sizes)
    rises = sums / sizes - before
    scores = rises / np.sqrt((capped.var() + 1e-12) * (1 / sizes + 1 / (len(capped) - sizes)))
    best = int(scores.argmax())
    size = int(sizes[best])
    has_recovered = capped[-min(size, LEAST_LABELS) :].mean() < before[best] + rises[best] / 3
    if scores[best] < _SIGMAS or rises[best] < _SMALLEST_CHANGE or has_recovered:
        return None
    return Trend("worse", float(losses[:-size].mean()), float(losses[-size:].mean()), size)
