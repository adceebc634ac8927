"""Events with the fields that `[history]` adds, for tests of the model alone."""

import numpy as np

from streamnb.pipeline.past.history_kernel import STATE, advance
from streamnb.schema.history_fields import ASPECTS, history_fields


def followed(readings):
    """[row, reading, aspect], for the readings of one group."""
    readings = np.array(readings, float).reshape(len(readings), -1)
    out = np.empty((*readings.shape, len(ASPECTS)))
    state = np.full((1, readings.shape[1], STATE), np.nan)
    advance(state, np.zeros(len(readings), np.int64), readings, np.ones(len(readings), bool), out)
    return out


def with_history(events, names, per=None):
    fields = [field for name in names for field in history_fields(name)]
    found = [dict(event) for event in events]
    for group in {event.get(per) for event in events}:
        own = [event for event in found if event.get(per) == group]
        rows = followed([[event.get(name) for name in names] for event in own]).reshape(len(own), -1)
        for event, values in zip(own, rows.tolist()):
            event |= {field: value for field, value in zip(fields, values) if not np.isnan(value)}
    return found
