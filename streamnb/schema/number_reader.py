"""Numeric fields as one matrix."""

from collections.abc import Sequence

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.events import EventBatch, FieldNames
from streamnb.schema.values import reading

_NEED_NO_PARSING = frozenset({float, int, type(None)})


class NumberReader:
    """Reads [row, field]. A missing reading is NaN, or at least HUGE in size: `abs(x) < HUGE` tests for both.

    >>> from streamnb.schema.events import Event
    >>> NumberReader(["a", "b"]).read(EventBatch([Event({"a": 1, "b": "2.5"}), Event({"b": 3})])).tolist()
    [[1.0, 2.5], [nan, 3.0]]
    """

    def __init__(self, names: list[str]) -> None:
        self._fields = FieldNames(names)

    def read(self, events: EventBatch) -> Array:
        matrix = events.numbers(self._fields)
        if matrix is not None:
            return matrix
        width = len(self._fields.names)
        values: list[object] = [None] * (width * len(events))
        for index, name in enumerate(self._fields.names):
            sent = events.values(name)
            values[index::width] = sent if _NEED_NO_PARSING.issuperset(map(type, sent)) else events.parse(name, reading)
        return as_matrix(values, width)


def as_matrix(values: Sequence[object], width: int) -> Array:
    """From numbers and None, which becomes NaN."""
    try:
        return np.fromiter(values, np.float64, len(values)).reshape(-1, width)
    except OverflowError:  # an integer too large for a float
        return as_matrix(list(map(reading, values)), width)
