"""Telling when a sensor has died: a reading that a group used to have is missing for much longer than it ever was."""

import numpy as np

from streamnb.compiled import Array, kernel
from streamnb.schema.values import HUGE

_VALUES, _GAP, _LONGEST_GAP = range(3)  # what is kept of one group and reading
STATE = 3
_FEWEST_VALUES = 50
_SHORTEST_DEATH = 30  # events
_LONGEST_GAPS = 3


@kernel
def find_dead(state: Array, groups: Array, readings: Array, keeps: Array) -> Array:
    """Return [row, reading]. Only the rows that `keeps` marks count. `state` is NaN where it is new."""
    dead = np.zeros(readings.shape, np.bool_)
    for row in range(len(groups)):
        for reading in range(readings.shape[1] if keeps[row] else 0):
            own = state[groups[row], reading]
            if np.isnan(own[_VALUES]):
                own[:] = 0.0
            limit = max(_SHORTEST_DEATH, _LONGEST_GAPS * own[_LONGEST_GAP])
            is_known = own[_VALUES] >= _FEWEST_VALUES
            if abs(readings[row, reading]) < HUGE:
                # One death must not make the next look ordinary.
                own[_LONGEST_GAP] = max(own[_LONGEST_GAP], min(own[_GAP], limit / 2) if is_known else own[_GAP])
                own[_VALUES] += 1.0
                own[_GAP] = 0.0
            elif own[_VALUES]:
                own[_GAP] += 1.0
                dead[row, reading] = is_known and own[_GAP] >= limit
    return dead
