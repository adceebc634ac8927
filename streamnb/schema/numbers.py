"""Numeric fields as one matrix."""

from collections.abc import Sequence
from itertools import chain
from operator import itemgetter

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.events import EventBatch
from streamnb.schema.values import reading

_NEED_NO_PARSING = frozenset({float, int, type(None)})


class NumberReader:
    """Reads [row, field]. A missing reading is NaN, or at least HUGE in size: `abs(x) < HUGE` tests for both.

    >>> from streamnb.schema.events import Event
    >>> NumberReader(["a", "b"]).read(EventBatch([Event({"a": 1, "b": "2.5"}), Event({"b": 3})])).tolist()
    [[1.0, 2.5], [nan, 3.0]]
    """

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._pick = itemgetter(*names)

    def read(self, events: EventBatch) -> Array:
        width = len(self._names)
        values = self._values(events)
        if not _NEED_NO_PARSING.issuperset(map(type, values)):
            for index, name in enumerate(self._names):
                if not _NEED_NO_PARSING.issuperset(map(type, values[index::width])):
                    values[index::width] = events.parse(name, reading)
        return as_matrix(values, width)

    def _values(self, events: EventBatch) -> list[object]:
        """Row after row."""
        pick = self._pick
        values: list[object] = []
        try:
            if len(self._names) == 1:
                values += map(pick, events.rows)
            else:
                for event in events.rows:
                    values += pick(event)
        except KeyError:
            return list(chain.from_iterable([map(event.get, self._names) for event in events.rows]))
        return values


def as_matrix(values: Sequence[object], width: int) -> Array:
    """From numbers and None, which becomes NaN."""
    try:
        return np.fromiter(values, np.float64, len(values)).reshape(-1, width)
    except OverflowError:  # an integer too large for a float
        return as_matrix(list(map(reading, values)), width)
