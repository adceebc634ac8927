"""Numeric fields as a matrix."""

import numbers
import struct
from decimal import Decimal
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.features.block import Block, Context, Event, Feature, Options, Problems, Statistics

HUGE = 1e30  # sensors report faults as numbers like 9.9e37, so from here on a reading is missing, as NaN is
_NOT_AVAILABLE = frozenset({"", "na", "n/a"})
_PLAIN = frozenset({float, int})
_PLAIN_OR_NULL = _PLAIN | {type(None)}


def reading(value: Any) -> float | None:
    if isinstance(value, str):
        if value.strip().casefold() in _NOT_AVAILABLE:
            return None
        try:
            value = float(value.replace("_", "?"))  # Python would read "1_0" as ten
        except ValueError:
            raise ValueError("a number") from None
    elif value is None:
        return None
    elif isinstance(value, Decimal):
        value = float(value)
    elif isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ValueError("a number")
    return float(value) if abs(value) < HUGE else None


class ReadingOptions(Options):
    def parse(self, value: Any) -> Any:
        return reading(value)


class Readings(Block):
    """A block whose column is [row, feature], in which a missing reading is NaN or huge."""

    numeric = True

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._names = [feature.name for feature in features]
        self._pick = itemgetter(*self._names)

    def read(self, events: list[Event], problems: Problems) -> Array:
        width = len(self._names)
        try:
            picked = map(self._pick, events)
            values = list(chain.from_iterable(picked) if width > 1 else picked)
        except KeyError:
            values = list(chain.from_iterable([map(event.get, self._names) for event in events]))
        types = set(map(type, values))
        try:
            if types <= _PLAIN:
                return np.ndarray((len(events), width), np.float64, struct.pack(f"{len(values)}d", *values))
            if types <= _PLAIN_OR_NULL:
                return frozen(values, (len(events), width))
        except (struct.error, OverflowError):
            pass  # an integer too large for a float
        for index, feature in enumerate(self.features):
            values[index::width] = feature.options.convert(values[index::width], feature.name, problems)
        return frozen(values, (len(events), width))

    def missing(self, column: Array) -> Array | None:
        present = np.abs(column) < HUGE
        return None if present.all() else ~present


def frozen(values: list[Any], shape: tuple[int, int]) -> Array:
    """Read-only, like an array over packed bytes: otherwise Numba would compile each kernel twice."""
    matrix = np.array(values, np.float64).reshape(shape)
    matrix.flags.writeable = False
    return matrix
