"""Small numeric helpers that the kernels share."""

import math
from typing import Any

import numpy as np

from streamnb.model.compiled import Array, helper

CLIP = 2.0  # the most that one reading or category may say for or against a class, before weighting
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN_2 = math.log(2)


@helper
def ln(x: Any) -> Any:
    """The logarithm of a finite x >= 0, to 2e-15. Unlike libm's it vectorises, and is the same on every machine."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    low = (1.0 + s2 * (1 / 3)) + s4 * (1 / 5 + s2 * (1 / 7))
    high = (1 / 9 + s2 * (1 / 11)) + s4 * (1 / 13 + s2 * (1 / 15) + s4 * (1 / 17))
    value = np.int32(exponent) * _LN_2 + 2.0 * s * (low + s4 * s4 * high)
    return value if x > 0.0 else -np.inf


@helper
def centre(evidence: Array, limit: float, scale: float) -> None:
    """Shift a vector over classes to mean zero, clip it to ±limit and scale it."""
    mean = 0.0
    for k in range(len(evidence)):
        mean += evidence[k]
    mean /= len(evidence)
    for k in range(len(evidence)):
        evidence[k] = min(max(evidence[k] - mean, -limit), limit) * scale


@helper
def fade(values: Array, decay: float) -> None:
    """Multiply a vector by `decay`. Tiny values become zero, because subnormal arithmetic is very slow."""
    for i in range(len(values)):
        values[i] = values[i] * decay if values[i] > 1e-290 else 0.0


@helper
def total(values: Array) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@helper
def cell_evidence(counts: Array, totals: Array, cells: int, alpha: float, weighted: bool, evidence: Array) -> None:
    """What falling into one of `cells` cells says, from that cell's counts and the totals, both by class."""
    mean_size = total(totals) / len(totals) + 1.0
    for k in range(len(totals)):
        if weighted:
            evidence[k] = ln(1.0 + counts[k] * mean_size / (alpha * (totals[k] + 1.0)))
        elif totals[k] + alpha > 0.0:
            evidence[k] = ln((counts[k] + alpha) / (totals[k] + alpha * cells))
        else:
            evidence[k] = -ln(float(cells))
    if weighted:
        centre(evidence, CLIP, 1.0)
