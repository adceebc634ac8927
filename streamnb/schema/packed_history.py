"""An event's history fields as one value. Where there are hundreds, that takes far less time to store and to read."""

from base64 import b64decode, b64encode
from functools import lru_cache
from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.events import Changes
from streamnb.schema.history_fields import history_fields

_KEY = "~~history"


def packed(readings: list[str], values: Array) -> Changes:
    """
    >>> unpacked(packed(["flow"], np.array([0.5, np.nan, -2])))
    {'flow~~short': 0.5, 'flow~~long': None, 'flow~~step': -2.0}
    """
    return {_KEY: [readings, b64encode(values.astype("<f8").tobytes()).decode()]}


def unpacked(changes: Changes) -> Changes:
    if _KEY not in changes:
        return changes
    readings, data = cast(tuple[list[str], str], changes[_KEY])
    numbers = np.frombuffer(b64decode(data), "<f8")
    fields = _fields_of(tuple(readings))
    found: Changes = dict(zip(fields, numbers.tolist()))
    found.update(dict.fromkeys(map(fields.__getitem__, np.flatnonzero(np.isnan(numbers)).tolist())))
    found.update(changes)
    del found[_KEY]
    return found


@lru_cache(8)
def _fields_of(readings: tuple[str, ...]) -> list[str]:
    return [field for reading in readings for field in history_fields(reading)]
