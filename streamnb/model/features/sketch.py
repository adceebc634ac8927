"""The readings seen, in bounded memory: sorted points, each with its weight by class.

Up to CAPACITY distinct readings are kept exactly. After that, each new one makes the two neighbours that matter
least merge, which does not depend on the units.
"""

from typing import Any

import numpy as np

from streamnb.model.compiled import Array, helper, kernel
from streamnb.model.features.block import Context, Feature, Statistics, Undo, draw
from streamnb.model.features.gaussian import Spread
from streamnb.model.features.readings import HUGE
from streamnb.model.maths import fade, total

CAPACITY = 256


class Sketched(Spread):
    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._used = len(statistics[0]["points"])
        self._points = np.zeros(CAPACITY + 1)
        self._weights = np.zeros((CAPACITY + 1, context.classes))
        self._points[: self._used] = statistics[0]["points"]
        self._weights[: self._used] = statistics[0]["weights"]

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return Spread.empty(options, classes) | {"points": np.zeros(0), "weights": np.zeros((0, classes))}

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        weights = statistics["weights"]
        fits = len(statistics["points"]) == len(weights) <= CAPACITY
        return fits and bool((weights >= 0).all()) and Spread.consistent(options, statistics)

    def statistics(self, index: int) -> Statistics:
        return super().statistics(index) | {
            "points": self._points[: self._used],
            "weights": self._weights[: self._used],
        }

    def unlearn(self, column: Array, undo: Undo) -> None:
        super().unlearn(column, undo)
        if abs(column[0, 0]) < HUGE and self.features[0].born <= undo.clock:
            self._used = _remove(self._points, self._weights, self._used, column[0, 0], undo.label, undo.weight)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        weights = self._weights[: self._used, label]
        return list(self._points[draw(weights, count, random)].tolist()) if weights.any() else [None] * count


@helper
def rank(points: Array, used: int, x: float) -> int:
    """How many points are at most x."""
    low, high = 0, used
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if points[middle] <= x else (low, middle)
    return low


@helper
def _move(points: Array, weights: Array, source: int, target: int) -> None:
    points[target] = points[source]
    for k in range(weights.shape[1]):
        weights[target, k] = weights[source, k]


@helper
def _delete(points: Array, weights: Array, used: int, place: int) -> int:
    for i in range(place, used - 1):
        _move(points, weights, i + 1, i)
    return used - 1


@helper
def _merge_closest(points: Array, weights: Array, used: int) -> int:
    place, lowest = 0, np.inf
    for i in range(used - 1):
        cost = (points[i + 1] - points[i]) * (total(weights[i]) + total(weights[i + 1]))
        if cost < lowest * (1.0 - 1e-6):  # the margin keeps rounding from breaking ties
            place, lowest = i, cost
    left, right = total(weights[place]), total(weights[place + 1])
    if right > 0.0:
        points[place] += (points[place + 1] - points[place]) * (right / (left + right))
    for k in range(weights.shape[1]):
        weights[place, k] += weights[place + 1, k]
    return _delete(points, weights, used, place + 1)


@helper
def learn(points: Array, weights: Array, used: int, x: float, k: int, weight: float, decay: float) -> int:
    """Add a reading, which may be missing, and return the number of points."""
    for i in range(used if decay < 1.0 else 0):
        fade(weights[i], decay)
    if not abs(x) < HUGE:
        return used
    place = rank(points, used, x)
    if place > 0 and points[place - 1] == x:
        weights[place - 1, k] += weight
        return used
    for i in range(used, place, -1):
        _move(points, weights, i - 1, i)
    points[place] = x
    for other in range(weights.shape[1]):
        weights[place, other] = weight if other == k else 0.0
    return used + 1 if used < CAPACITY else _merge_closest(points, weights, used + 1)


@kernel
def _remove(points: Array, weights: Array, used: int, x: float, k: int, weight: float) -> int:
    """Take weight from the class's nearest points, since the reading's own may have been merged."""
    dust = 1e-12 * weight
    while weight > dust:
        place = -1
        for i in range(used):
            if weights[i, k] > 0.0 and (place < 0 or abs(points[i] - x) < abs(points[place] - x)):
                place = i
        if place < 0:
            break
        left = weights[place, k] - weight
        weights[place, k], weight = left if left > dust else 0.0, -left
        if total(weights[place]) == 0.0:
            used = _delete(points, weights, used, place)
    return used
