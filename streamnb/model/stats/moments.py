"""Weighted running moments, by Welford's method in West's weighted form.

They are kept as [(WEIGHT, MEAN, SQUARES, COUNT), class]: the summed weight, the mean, the weighted sum of squared
distances from the mean, and the number of readings. Unlike sums of x and x², these keep the variance of readings
that are large and close together.

Reversing an update subtracts nearly equal numbers. A float carries about 16 digits, so a result below 1e-13 or
1e-14 of what it was subtracted from is taken for rounding error, and becomes exactly zero.
"""

import math

import numpy as np

from streamnb.compiled import Array, helper
from streamnb.model.stats.maths import apply_decay
from streamnb.sections import Table

WEIGHT, MEAN, SQUARES, COUNT = range(4)
_LIKELY_DEVIATIONS = 2.5
_VARIANCE_FLOOR = 1e-12  # as a share of the pooled variance, so that units never matter


@helper
def add(moments: Array, k: int, x: float, weight: float) -> None:
    moments[COUNT, k] += 1.0
    moments[WEIGHT, k] += weight
    step = x - moments[MEAN, k]
    moments[MEAN, k] += step * (weight / moments[WEIGHT, k])
    moments[SQUARES, k] += max(weight * step * (x - moments[MEAN, k]), 0.0)


@helper
def remove(moments: Array, k: int, x: float, weight: float) -> None:
    """Reverse `add`. What is left within rounding error of nothing becomes exactly nothing."""
    left = moments[WEIGHT, k] - weight
    moments[COUNT, k] = max(moments[COUNT, k] - 1.0, 0.0)
    if moments[COUNT, k] == 0.0 or left <= 1e-14 * weight:
        moments[WEIGHT, k] = moments[MEAN, k] = moments[SQUARES, k] = 0.0
        return
    step = x - moments[MEAN, k]
    moments[WEIGHT, k] = left
    moments[MEAN, k] -= step * (weight / left)
    squares = moments[SQUARES, k] - weight * step * (x - moments[MEAN, k])
    noise = 1e-13 * moments[SQUARES, k] + 1e-14 * weight * abs(step * x)
    moments[SQUARES, k] = squares if squares > noise and moments[COUNT, k] > 1.0 else 0.0


@helper
def forget(moments: Array, decay: float) -> None:
    apply_decay(moments[WEIGHT], decay)
    apply_decay(moments[SQUARES], decay)


@helper
def pool(moments: Array) -> tuple[float, float]:
    """The mean and variance over all classes. The variance is zero until the readings have varied."""
    weight = mean = squares = 0.0
    for k in range(moments.shape[1]):
        weight += moments[WEIGHT, k]
        mean += moments[WEIGHT, k] * moments[MEAN, k]
    if weight <= 0.0:
        return 0.0, 0.0
    mean /= weight
    for k in range(moments.shape[1]):
        squares += moments[SQUARES, k] + moments[WEIGHT, k] * (moments[MEAN, k] - mean) ** 2
    variance = squares / weight
    if variance <= 1e-26 * mean * mean + 1e-280:  # a deviation of 1e-13 of the mean is rounding error
        return mean, 0.0
    return mean, variance


@helper
def own_variance(moments: Array, k: int, ddof: float, pooled: float) -> float:
    """A class's variance, or the pooled one if it has no spread of its own."""
    if moments[SQUARES, k] <= 0.0 or moments[WEIGHT, k] <= ddof:
        return pooled
    return max(float(moments[SQUARES, k] / (moments[WEIGHT, k] - ddof)), _VARIANCE_FLOOR * pooled)


def ranges(moments: Array) -> Array:
    """[unit, (count, low, high)], from [unit, moment, class]: the span of every class's likely readings."""
    weights = moments[:, WEIGHT]
    reach = _LIKELY_DEVIATIONS * np.sqrt(moments[:, SQUARES] / np.maximum(weights, 1e-300))
    low = (moments[:, MEAN] - reach).min(axis=1, where=weights > 0, initial=np.inf)
    high = (moments[:, MEAN] + reach).max(axis=1, where=weights > 0, initial=-np.inf)
    return np.stack([moments[:, COUNT].sum(axis=1), low, high], axis=1)


def is_sound(moments: Array) -> bool:
    return bool((moments[..., [WEIGHT, SQUARES, COUNT], :] >= 0).all())


def summary(moments: Array, classes: list[str], ddof: int = 0) -> dict[str, Table]:
    def of_class(weight: float, mean: float, squares: float, count: float) -> Table:
        deviation = math.sqrt(squares / (weight - ddof)) if weight > ddof else None
        return {"count": int(count), "mean": mean if weight else None, "deviation": deviation}

    return {name: of_class(*column) for name, column in zip(classes, moments.T.tolist())}
