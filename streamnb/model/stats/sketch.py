"""The readings seen, in bounded memory: a streaming histogram, after Ben-Haim and Tom-Tov.

It is the first `used` of the sorted `points`, each with its `weights` as [point, class].
Up to CAPACITY distinct readings are kept exactly. After that, each new one makes the two neighbours that matter
least merge, which does not depend on the units.
"""

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import apply_decay, total
from streamnb.schema.values import HUGE

CAPACITY = 256


@helper
def rank(points: Array, used: int, x: float) -> int:
    """How many points are at most x."""
    low = 0
    high = used
    while low < high:
        middle = (low + high) // 2
        if points[middle] <= x:
            low = middle + 1
        else:
            high = middle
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
    place = 0
    lowest = np.inf
    for i in range(used - 1):
        cost = (points[i + 1] - points[i]) * (total(weights[i]) + total(weights[i + 1]))
        if cost < lowest * (1.0 - 1e-6):  # the margin keeps rounding from breaking ties
            place = i
            lowest = cost
    left = total(weights[place])
    right = total(weights[place + 1])
    if right > 0.0:
        points[place] += (points[place + 1] - points[place]) * (right / (left + right))
    for k in range(weights.shape[1]):
        weights[place, k] += weights[place + 1, k]
    return _delete(points, weights, used, place + 1)


@helper
def learn(points: Array, weights: Array, used: int, x: float, k: int, weight: float, decay: float) -> int:
    """Add a reading, which may be missing, and return the number of points."""
    if decay < 1.0:
        for i in range(used):
            apply_decay(weights[i], decay)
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
def remove(points: Array, weights: Array, used: int, x: float, k: int, weight: float) -> int:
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
        weights[place, k] = left if left > dust else 0.0
        weight = -left
        if total(weights[place]) == 0.0:
            used = _delete(points, weights, used, place)
    return used
