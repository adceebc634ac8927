"""How far labels may move the mixer's steady weights.

A flood that was missed is one mistake, but its labels are hundreds of errors, all alike. A mixer that took each at
face value would learn that its channels mean the opposite of what they say. The features learn such labels in full.
For the mixer there are three bounds, from the shortest span to the longest:

1. **One label** raises its own event's logit by only so much.
2. **A run of like errors** counts for little once it outgrows the runs that this stream usually has. If it goes on, or
   keeps coming back, it becomes usual.
3. **Any labels at all** keep the weights near their *anchor*, an average over the last few thousand labels.

A young mixer has little to lose and far to go, so the first and the last bound start wide.
"""

import math

from streamnb.compiled import Array, helper
from streamnb.model.mixers.base import ANCHOR, CHANNEL_WEIGHT, EXCESS, USUAL_EXCESS
from streamnb.model.stats.maths import TINY

_LONG_RUN = 2000.0  # labels
_MOST_LOGIT = 0.3
_RADIUS = 0.3  # as a share of the anchor's length
_EXCESS_MEMORY = 0.99
_USUAL_DEVIATIONS = 2.5
_LEAST_EXCESS_ALLOWED = 0.2
_MOST_EXCESS_LEARNED = 1.5  # times that which is allowed, or one flood would make the next one usual


@helper
def _allowance(trained: float) -> float:
    return 1.0 + _LONG_RUN / trained


@helper
def _excess_allowed(by_class: Array, k: int) -> float:
    return _USUAL_DEVIATIONS * math.sqrt(by_class[USUAL_EXCESS, k]) + _LEAST_EXCESS_ALLOWED


@helper
def share_in_a_run(by_class: Array, residual: Array, label: int, trained: float) -> float:
    """Note a label's error, and return the share of its gradient that counts.

    A class's *excess* is how many more labels it has lately had than its probabilities led one to expect.
    """
    share = 1.0
    for k in range(len(residual)):
        earlier = by_class[EXCESS, k] if abs(by_class[EXCESS, k]) > TINY else 0.0
        excess = by_class[EXCESS, k] = _EXCESS_MEMORY * earlier - residual[k]
        allowed = _excess_allowed(by_class, k)
        if k == label and excess > allowed:
            share = (allowed / excess) ** 4
        square = min(abs(excess), _MOST_EXCESS_LEARNED * allowed) ** 2
        by_class[USUAL_EXCESS, k] += (square - by_class[USUAL_EXCESS, k]) / min(trained, _LONG_RUN)
    return share


@helper
def share_of_one_step(
    by_channel: Array, gradients: Array, share: float, error: float, rate: float, trained: float
) -> float:
    """Cut that `share` of the gradients further, if its step would raise the label's own logit too far."""
    rise = 0.0  # times the error
    for j in range(len(gradients)):
        square = (share * gradients[j]) ** 2
        rise += rate * square / math.sqrt(1.0 + by_channel[CHANNEL_WEIGHT + 1, j] + square)
    most = _MOST_LOGIT * _allowance(trained) * max(share * error, 1e-12)
    return share * most / rise if rise > most else share


@helper
def keep_near_the_anchor(by_channel: Array, trained: float) -> None:
    """Pull the weights back within reach of the anchor, which then follows them a little."""
    weights, anchor = by_channel[CHANNEL_WEIGHT], by_channel[ANCHOR]
    length = distance = 0.0
    for j in range(len(weights)):
        length += anchor[j] ** 2
        distance += (weights[j] - anchor[j]) ** 2
    radius = _RADIUS * _allowance(trained) * math.sqrt(max(length, 1.0))
    for j in range(len(weights) if distance > radius**2 else 0):
        weights[j] = anchor[j] + (weights[j] - anchor[j]) * (radius / math.sqrt(distance))
    pull = 1.0 / min(1.0 + trained / 4.0, _LONG_RUN)
    for j in range(len(weights)):
        anchor[j] += (weights[j] - anchor[j]) * pull
