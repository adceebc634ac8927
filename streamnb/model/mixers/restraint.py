"""How far labels may move the mixer's steady weights.

A flood that was missed is one mistake, but its labels are hundreds of errors, all alike. A mixer that took each at
face value would learn that its channels mean the opposite of what they say. The counts learn such labels in full.
For the mixer there are three bounds, from the shortest span to the longest:

1. **One label** raises its own event's logit by only so much.
2. **A run of like errors** counts for little once it outgrows the runs that this stream usually has. See `excess`.
3. **Late labels, however many,** keep the weights near their *anchor*, an average over the last few thousand labels.
   Labels that come at once need no such bound, since the features learn a mistake before it comes again.

A young mixer has little to lose and far to go, so the last bound starts wide, and the first does too for labels that
come at once.
"""

import math

from streamnb.compiled import Array, helper
from streamnb.model.mixers.base import ANCHOR, CHANNEL_WEIGHT, EXCESS, LATENESS, TRAINED, USUAL_EXCESS
from streamnb.model.stats.excess import share_in_a_run

_LONG_RUN = 2000.0  # labels
_MOST_LOGIT, _MOST_LOGIT_IF_LATE = 0.5, 0.3
_EXCESS_PER_DELAY = 0.02
_RADIUS = 0.3  # as a share of the anchor's length


@helper
def share_of_a_run(by_class: Array, progress: Array, residual: Array, label: int) -> float:
    """Every event shares these few weights, so a run moves them even less than it does a word's."""
    leeway = _EXCESS_PER_DELAY * progress[LATENESS]  # late labels come in batches, often sorted by verdict
    return share_in_a_run(by_class[EXCESS], by_class[USUAL_EXCESS], residual, label, progress[TRAINED], leeway) ** 2


@helper
def most_logit(trained: float, is_late: bool) -> float:
    return _MOST_LOGIT_IF_LATE if is_late else _MOST_LOGIT * (1.0 + _LONG_RUN / trained)


@helper
def share_of_one_step(
    by_channel: Array, gradients: Array, share: float, error: float, rate: float, most: float
) -> float:
    """Cut that `share` of the gradients further, if its step would raise the label's own logit by over `most`."""
    rise = 0.0  # times the error
    for j in range(len(gradients)):
        square = (share * gradients[j]) ** 2
        rise += rate * square / math.sqrt(1.0 + by_channel[CHANNEL_WEIGHT + 1, j] + square)
    most *= max(share * error, 1e-12)
    return share * most / rise if rise > most else share


@helper
def keep_near_the_anchor(by_channel: Array, trained: float, is_late: bool) -> None:
    """After a late label, pull the weights back within reach of the anchor. That always follows them a little."""
    weights, anchor = by_channel[CHANNEL_WEIGHT], by_channel[ANCHOR]
    length = distance = 0.0
    for j in range(len(weights)):
        length += anchor[j] ** 2
        distance += (weights[j] - anchor[j]) ** 2
    radius = _RADIUS * (1.0 + _LONG_RUN / trained) * math.sqrt(max(length, 1.0))
    for j in range(len(weights) if is_late and distance > radius**2 else 0):
        weights[j] = anchor[j] + (weights[j] - anchor[j]) * (radius / math.sqrt(distance))
    pull = 1.0 / min(1.0 + trained / 4.0, _LONG_RUN)
    for j in range(len(weights)):
        anchor[j] += (weights[j] - anchor[j]) * pull
