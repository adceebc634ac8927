"""Small numeric helpers that the kernels share."""

import math

import numpy as np

from streamnb.compiled import Array, helper

CLIP = 2.0  # the most that one reading or category may say for or against a class, before the mixer's weight
TINY = 1e-290  # anything smaller is made zero before it becomes subnormal, since that arithmetic is very slow
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_LN_2 = math.log(2)


@helper
def ln(x: float) -> float:
    """The logarithm of a finite x >= 0, to 2e-15. Unlike libm's it vectorises, and is the same on every machine.

    It splits x into 2^exponent times a mantissa m between √½ and √2, and sums the series of
    ln m = 2 artanh(s), for s = (m - 1) / (m + 1).
    """
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    s2 = s * s
    s4 = s2 * s2
    low = (1.0 + s2 * (1 / 3)) + s4 * (1 / 5 + s2 * (1 / 7))
    high = (1 / 9 + s2 * (1 / 11)) + s4 * (1 / 13 + s2 * (1 / 15) + s4 * (1 / 17))
    value: float = np.int32(exponent) * _LN_2 + 2.0 * s * (low + s4 * s4 * high)
    return value if x > 0.0 else -np.inf


@helper
def scrambled(bits: np.uint64) -> float:
    """A number in [0, 1) that looks random, by SplitMix64's mixing function."""
    mixed = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@helper
def clipped(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)


@helper
def centre(evidence: Array, limit: float, scale: float) -> None:
    """Shift a vector over classes to mean zero, clip it to ±limit and scale it."""
    mean = total(evidence) / len(evidence)
    for k in range(len(evidence)):
        evidence[k] = clipped(evidence[k] - mean, limit) * scale


@helper
def softmax(values: Array) -> bool:
    """In place. False if every value is minus infinity."""
    top = -np.inf
    for k in range(len(values)):
        top = max(top, values[k])
    if top == -np.inf:
        return False
    for k in range(len(values)):
        values[k] = 1.0 if values[k] == top else math.exp(values[k] - top)
    scale = total(values)
    for k in range(len(values)):
        values[k] /= scale
    return True


@helper
def apply_decay(values: Array, decay: float) -> None:
    for i in range(len(values)):
        values[i] = values[i] * decay if values[i] > TINY else 0.0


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
