"""Telling a sensor that has failed from one that has its quiet times, within each group.

- It is *dead* if its reading is missing for much longer than it ever was.
- It *rests* if it is at a value at which it has twice stayed for long, and then moved on, as a light does at night.
"""

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.schema.values import HUGE

_VALUES, _GAP, _LONGEST_GAP, _LAST, _RUN, _REST, _RESTS = range(7)  # what is kept of one group and reading
STATE = 7
DEAD, RESTING = 1, 2
_FEWEST_VALUES = 50
_LONG = 30  # events
_LONGEST_GAPS = 3
_USUAL_RESTS = 2


@helper
def _follow_runs(own: Array, x: float) -> None:
    if x != own[_LAST]:
        if own[_RUN] >= _LONG and (own[_LAST] == own[_REST] or own[_RESTS] < _USUAL_RESTS):
            own[_RESTS] = own[_RESTS] + 1.0 if own[_LAST] == own[_REST] else 1.0
            own[_REST] = own[_LAST]
        own[_LAST], own[_RUN] = x, 0.0
    own[_RUN] += 1.0


@kernel
def watch(state: Array, groups: Array, readings: Array, keeps: Array) -> Array:
    """Return DEAD, RESTING or 0, as [row, reading]. Only the rows that `keeps` marks count. New `state` is NaN."""
    found = np.zeros(readings.shape, np.uint8)
    for row in range(len(groups)):
        for reading in range(readings.shape[1] if keeps[row] else 0):
            own, x = state[groups[row], reading], readings[row, reading]
            if np.isnan(own[_VALUES]):
                own[:] = 0.0
            limit = max(_LONG, _LONGEST_GAPS * own[_LONGEST_GAP])
            is_known = own[_VALUES] >= _FEWEST_VALUES
            if abs(x) < HUGE:
                # One death must not make the next look ordinary.
                own[_LONGEST_GAP] = max(own[_LONGEST_GAP], min(own[_GAP], limit / 2) if is_known else own[_GAP])
                own[_VALUES] += 1.0
                own[_GAP] = 0.0
                _follow_runs(own, x)
                found[row, reading] = RESTING * (x == own[_REST] and own[_RESTS] >= _USUAL_RESTS)
            elif own[_VALUES]:
                own[_GAP] += 1.0
                found[row, reading] = DEAD * (is_known and own[_GAP] >= limit)
    return found
