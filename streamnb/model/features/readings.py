"""Numeric fields as a matrix."""

import numbers
import struct
from decimal import Decimal
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.features.block import Block, Context, Event, Feature, Options, Problems, Statistics

HUGE = 1e30  # sensors report faults as numbers like 9.9e37, so from here on a reading is missing, as NaN is
_NOT_AVAILABLE = frozenset({"", "na", "n/a"})
_PLAIN = frozenset({float, int, type(None)})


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
        self._row = np.empty((1, len(features)))
        self._fill_row = partial(struct.Struct(f"{len(features)}d").pack_into, self._row.data, 0)

    def read(self, events: list[Event], problems: Problems) -> Array:
        width, pick = len(self._names), self._pick
        values: list[Any] = []
        try:
            if width == 1:
                values += map(pick, events)
            else:
                for event in events:
                    values += pick(event)
        except KeyError:
            values = list(chain.from_iterable([map(event.get, self._names) for event in events]))
        if not _PLAIN.issuperset(map(type, values)):
            for index, feature in enumerate(self.features):
                if not _PLAIN.issuperset(map(type, column := values[index::width])):
                    values[index::width] = feature.options.convert(column, feature.name, problems)
        return as_matrix(values, len(events), width)

    def read_one(self, event: Event, problems: Problems) -> Array:
        values = [*map(event.get, self._names)]
        if not _PLAIN.issuperset(map(type, values)):
            return self.read([event], problems)
        try:
            self._fill_row(*values)
        except struct.error:  # None, or an integer too large for a float
            return as_matrix(values, 1, len(values))
        return self._row

    def missing(self, column: Array) -> Array | None:
        present = np.abs(column) < HUGE
        return None if present.all() else ~present


def as_matrix(values: list[Any], rows: int, width: int) -> Array:
    """None becomes NaN."""
    try:
        return np.fromiter(values, np.float64, rows * width).reshape(rows, width)
    except OverflowError:  # an integer too large for a float
        return as_matrix(list(map(reading, values)), rows, width)
