"""The Bernoulli text model's sum over every word that a text lacks, without a pass over the vocabulary.

Words with the same count have the same term, so each class keeps its distinct counts, sorted, with how many words
have each: `levels[class, (count | words), level]`. Column 0 holds the number of levels and the sum they give.
"""

import numpy as np

from streamnb.model.compiled import Array, helper
from streamnb.model.maths import ln


def build(counts: Array, capacity: int) -> Array:
    levels = np.zeros((counts.shape[1], 2, capacity + 2))
    for own, column in zip(levels, counts.T):
        values, words = np.unique(column[column > 0], return_counts=True)
        own[:, 1 : len(values) + 1] = values, words
        own[:, 0] = len(values), np.nan
    return levels


@helper
def change(levels: Array, count: float, words: int) -> None:
    """Have one word more, or one fewer, at a count."""
    if count <= 0.0:
        return
    end = int(levels[0, 0]) + 1
    low, high = 1, end
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if levels[0, middle] < count else (low, middle)
    if low == end or levels[0, low] != count:
        for i in range(end, low, -1):
            levels[0, i], levels[1, i] = levels[0, i - 1], levels[1, i - 1]
        levels[0, low], levels[1, low] = count, 0.0
        end += 1
    levels[1, low] += words
    if levels[1, low] <= 0.0:
        end -= 1
        for i in range(low, end):
            levels[0, i], levels[1, i] = levels[0, i + 1], levels[1, i + 1]
    levels[0, 0] = end - 1


@helper
def invalidate(levels: Array) -> None:
    levels[1, 0] = np.nan


@helper
def all_absent(levels: Array, documents: float, words: int, alpha: float) -> float:
    """The log-likelihood of a text with none of the vocabulary's words."""
    if np.isnan(levels[1, 0]):
        levels[1, 0] = 0.0
        for i in range(1, int(levels[0, 0]) + 1):
            levels[1, 0] += levels[1, i] * ln((max(documents - levels[0, i], 0.0) + alpha) / (documents + alpha))
    return float(levels[1, 0] + words * ln((documents + alpha) / (documents + 2.0 * alpha)))
