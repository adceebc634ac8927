"""Following each reading's recent past, for `[history]`. docs/model.md gives the formulas.

A reading is set against three things: its mean over the last few, the one before it, and its mean over a longer
while. The rules, and why:

1. **Rows are taken in order**, and all that is remembered is in the state. So batches and restarts do not matter.
2. **A wild reading is left out.** It may be a fault code, which would sit in a mean for hundreds of events. It is
   wild if it is very many of the reading's usual moves away from the last one.
3. **Two wild readings in a row are a new level.** The means are brought within reach of it. If it is the level from
   before the last such jump, what lay between was an outage, and they start afresh.
4. **The results are differences, to three digits.** They are stored with each event, so they should be short.
"""

import math

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.schema.history_fields import LONG, SHORT, STEP
from streamnb.schema.values import HUGE

# The floats of one group and reading. _MOVE is the mean size of the last changes that were not zero, and _MOVES counts
# those. _LEFT is the level before the last jump.
_COUNT, _LAST, _SHORT_MEAN, _LONG_MEAN, _MOVE, _MOVES, _WAS_WILD, _LEFT = range(8)
STATE = 8
_SHORT_RATE = 1 - 2 ** (-1 / 4)
_LONG_RATE = 1 - 2 ** (-1 / 30)
_REACH = 30.0  # in usual moves
_FIRST_MOVES = 4  # among which a wild one cannot yet be told
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # all that a float holds exactly


@helper
def _rounded(x: float) -> float:
    if x == 0.0:
        return 0.0
    places = 2 - math.floor(math.log10(abs(x)))
    if abs(places) >= len(_POWERS_OF_TEN):
        return x
    power = _POWERS_OF_TEN[abs(places)]
    return float(np.rint(x * power) / power if places >= 0 else np.rint(x / power) * power)


@helper
def _start(own: Array, x: float) -> None:
    own[_COUNT] = 1.0
    own[_LAST] = own[_SHORT_MEAN] = own[_LONG_MEAN] = x
    own[_LEFT] = np.nan


@helper
def _follow(own: Array, mean: int, rate: float, x: float) -> float:
    """Move a mean toward a reading, and return how far the reading is still above it."""
    own[mean] += (x - own[mean]) * max(rate, 1.0 / own[_COUNT])
    if abs(x - own[mean]) < 1e-6 * own[_MOVE]:  # or a reading at rest would leave ever smaller differences
        own[mean] = x
    return float(x - own[mean])


@helper
def _take(own: Array, x: float, out: Array) -> None:
    if not own[_COUNT] > 0.0:
        own[:] = 0.0
        _start(own, x)
        return
    change = x - own[_LAST]
    reach = _REACH * (own[_MOVE] if own[_MOVES] else abs(own[_LAST]))
    is_wild = abs(change) > reach
    were_all_wild = own[_MOVES] < _FIRST_MOVES and 0.0 < abs(change) * _REACH**2 < own[_MOVE]
    if were_all_wild:
        own[_MOVES] = own[_MOVE] = 0.0
    if change:
        own[_MOVES] += 1.0
        size = min(abs(change), reach) if own[_MOVE] else abs(change)
        own[_MOVE] += (size - own[_MOVE]) * max(_LONG_RATE, 1.0 / own[_MOVES])
    own[_WAS_WILD] = is_wild and not own[_WAS_WILD]
    if own[_WAS_WILD]:
        return
    if were_all_wild or (is_wild and abs(x - own[_LEFT]) <= reach):
        _start(own, x)
        return
    if is_wild:
        own[_LEFT] = own[_LAST]
        for mean in _SHORT_MEAN, _LONG_MEAN:
            own[mean] = min(max(own[mean], x - reach), x + reach)
        change = min(max(change, -reach), reach)
    own[_COUNT] += 1.0
    own[_LAST] = x
    out[SHORT] = _rounded(_follow(own, _SHORT_MEAN, _SHORT_RATE, x))
    out[STEP] = _rounded(change)
    out[LONG] = _rounded(_follow(own, _LONG_MEAN, _LONG_RATE, x))


@helper
def _take_row(state: Array, readings: Array, keeps: bool, spare: Array, out: Array) -> None:
    for reading in range(len(readings)):
        if abs(readings[reading]) < HUGE:
            for place in range(0 if keeps else STATE):
                spare[place] = state[reading, place]
            _take(state[reading] if keeps else spare, readings[reading], out[reading])


@kernel
def advance(state: Array, groups: Array, readings: Array, keeps: Array, out: Array) -> None:
    """Set each row's readings against their group's past, and add them to it if the row `keeps`.

    `state` is [group, reading, STATE], and all NaN for a new group. A row whose group is -1 has no past. `out` is
    [row, reading, aspect], as in `history_fields`. It gets NaN for a reading that is missing, wild or the first.
    """
    spare = np.empty(STATE)
    out[:] = np.nan
    for row in range(len(groups)):
        if groups[row] >= 0:
            _take_row(state[groups[row]], readings[row], keeps[row], spare, out[row])
