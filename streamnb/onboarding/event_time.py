"""The field of a sample that says when each event happened."""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import EventError
from streamnb.onboarding import names
from streamnb.onboarding.columns import TIMESTAMP, Column
from streamnb.schema.times import milliseconds

_EARLIEST = 10**11  # in 1973. A smaller number is a count of days, a date as 20260331, or a stopwatch's reading
_IN_ORDER = 0.9  # a correlation of ranks


class Times(NamedTuple):
    name: str
    moments: Array  # in ms, with NaN for none
    fault: str | None  # why some event would be rejected for its time

    @property
    def is_complete(self) -> bool:
        return not self.fault and not np.isnan(self.moments).any()

    @property
    def direction(self) -> int:
        """1 if the sample is more or less in order of time, -1 if the newest come first, and otherwise 0."""
        trend = rank_correlation(self.moments, np.arange(len(self.moments), dtype=float))
        return int(np.sign(trend)) if abs(trend) >= _IN_ORDER else 0


def find_times(columns: list[Column]) -> Times | None:
    """A date of birth is a time too, so the field must follow the events' order, or have a name such as `timestamp`."""
    found = [read_times(column) for column in columns if column.left_out == TIMESTAMP]
    found = [each for each in found if each.fault or np.nanmedian(each.moments) >= _EARLIEST]
    found = [each for each in found if each.direction or names.is_an_event_time(each.name)]

    def merit(times: Times) -> tuple[bool, bool, bool, bool, int]:
        is_named = names.is_an_event_time(times.name)
        return not times.fault, times.is_complete, bool(times.direction), is_named, len(np.unique(times.moments))

    return max(found, key=merit, default=None)


def read_times(column: Column) -> Times:
    moments = np.full(len(column.values), np.nan)
    faults = []
    last: object = None
    moment = None
    for row, value in enumerate(column.values):
        if value != last:
            last = value
            try:
                moment = milliseconds(value)
            except EventError as error:
                moment = None
                faults.append(error.message)
        moments[row] = moment
    return Times(column.name, moments, faults[0] if faults else None)


def rank_correlation(first: Array, second: Array) -> float:
    """Over the pairs that have no NaN. It is zero if either side never varies."""
    known = ~np.isnan(first + second)
    a, b = _centred_ranks(first[known]), _centred_ranks(second[known])
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1))


def _centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return np.array((ordered.searchsorted(values) + ordered.searchsorted(values, "right") - len(values)) / 2)
