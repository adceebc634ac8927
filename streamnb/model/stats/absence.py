"""The Bernoulli text model's sum over every word that a text lacks, without a pass over the vocabulary.

Words with the same count have the same term, so each class keeps its distinct counts, sorted, with how many words
have each: `levels[class, (count | words), level]`. Column 0 holds the number of levels, and the sum that they give.
Learning brings that sum up to date, so that scoring writes nothing.
"""

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import ln


def build(counts: Array, documents: Array, capacity: int, alpha: float) -> Array:
    """`counts` is [word, class], and `documents` is by class."""
    levels = np.zeros((counts.shape[1], 2, capacity + 2))
    for own, column in zip(levels, counts.T):
        values, words = np.unique(column[column > 0], return_counts=True)
        own[:, 1 : len(values) + 1] = values, words
        own[0, 0] = len(values)
    _refresh_all(levels, documents, alpha)
    return levels


@helper
def _move(levels: Array, source: int, target: int) -> None:
    levels[0, target] = levels[0, source]
    levels[1, target] = levels[1, source]


@helper
def change(levels: Array, count: float, words: int) -> None:
    """Have one word more, or one fewer, at a count."""
    if count <= 0.0:
        return
    end = int(levels[0, 0]) + 1
    low = 1
    high = end
    while low < high:
        middle = (low + high) // 2
        if levels[0, middle] < count:
            low = middle + 1
        else:
            high = middle
    if low == end or levels[0, low] != count:
        for i in range(end, low, -1):
            _move(levels, i - 1, i)
        levels[0, low] = count
        levels[1, low] = 0.0
        end += 1
    levels[1, low] += words
    if levels[1, low] <= 0.0:
        end -= 1
        for i in range(low, end):
            _move(levels, i + 1, i)
    levels[0, 0] = end - 1


@helper
def refresh(levels: Array, documents: float, alpha: float) -> None:
    levels[1, 0] = 0.0
    for i in range(1, int(levels[0, 0]) + 1):
        levels[1, 0] += levels[1, i] * ln((max(documents - levels[0, i], 0.0) + alpha) / (documents + alpha))


@kernel
def _refresh_all(levels: Array, documents: Array, alpha: float) -> None:
    for k in range(len(levels)):
        refresh(levels[k], documents[k], alpha)


@helper
def all_absent(levels: Array, documents: float, words: int, alpha: float) -> float:
    """The log-likelihood of a text with none of the vocabulary's words."""
    return float(levels[1, 0] + words * ln((documents + alpha) / (documents + 2.0 * alpha)))
