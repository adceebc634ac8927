"""Telling a run of like errors, such as a flood's labels, from the errors that a stream usually brings.

A class's *excess* is how many more labels it has lately had than its probabilities led one to expect. Past what is
usual, further labels of that class are mostly one mistake told again, and a model that learns by gradient steps should
count them for little. If such a run goes on, or keeps coming back, it becomes usual.
"""

import math

from streamnb.compiled import Array, helper
from streamnb.model.stats.maths import TINY

_MEMORY = 0.99
_LABELS_AVERAGED = 2000.0
_USUAL_DEVIATIONS = 2.5
_LEAST_ALLOWED = 0.2
_MOST_LEARNED = 1.5  # times that which is allowed, or one flood would make the next one usual


@helper
def share_in_a_run(
    excesses: Array, usual_squares: Array, residual: Array, label: int, labels: float, leeway: float
) -> float:
    """Note the error of the latest of so many `labels`, and return the share of its gradient that counts."""
    share = 1.0
    for k in range(len(residual)):
        excess = excesses[k] = (_MEMORY * excesses[k] if abs(excesses[k]) > TINY else 0.0) - residual[k]
        allowed = _USUAL_DEVIATIONS * math.sqrt(usual_squares[k]) + _LEAST_ALLOWED + leeway
        if k == label and excess > allowed:
            share = (allowed / excess) ** 2
        square = min(abs(excess), _MOST_LEARNED * allowed) ** 2
        usual_squares[k] += (square - usual_squares[k]) / min(labels, _LABELS_AVERAGED)
    return share
