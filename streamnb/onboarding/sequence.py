"""What the order of a sample shows: readings that follow on, faults that last, and texts that could come in floods."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.onboarding import names
from streamnb.onboarding.columns import CONSTANT, EMPTY, TIMESTAMP, Column
from streamnb.onboarding.event_time import Times, rank_correlation
from streamnb.pipeline.past.keys import text_of
from streamnb.sections import Table

_FEWEST_PAIRS = 50  # of neighbours
_MOST_ROWS, _MOST_READINGS, _MOST_GROUPINGS = 20_000, 24, 12
_FOLLOWS_ON = 0.5  # a correlation between neighbours
_CLEARLY_MORE = 0.1
_SHARE_THAT_FOLLOWS = 1 / 3  # of the readings
_BUSY = 120_000  # ms, within which most events follow another


class Grouping(NamedTuple):
    """Each event with the one before it in its group."""

    per: str | None
    groups: Array  # by event
    earlier: Array
    later: Array

    @property
    def table(self) -> Table:
        return {"per": self.per} if self.per else {}


def groupings(columns: list[Column], rows: int) -> list[Grouping]:
    """The ways in which the events may belong together. The first is the one to take unless another is clearly better.

    That is by machine, if a column has such a name, and otherwise all as one.
    """
    rows = min(rows, _MOST_ROWS)
    candidates = sorted(filter(_may_group, columns), key=lambda column: not names.is_a_machine(column.name))
    found = [_grouping(each.name, list(map(text_of, each.values[:rows]))) for each in candidates[:_MOST_GROUPINGS]]
    found = [each for each in found if each.groups.any() and len(each.later) >= 0.8 * rows]
    return found if found and names.is_a_machine(found[0].per or "") else [_grouping(None, [""] * rows), *found]


def _may_group(column: Column) -> bool:
    if column.left_out in (CONSTANT, EMPTY, TIMESTAMP) or "*" in column.name:
        return False
    return names.is_a_machine(column.name) or (column.type == "categorical" and not names.is_a_lot(column.name))


def _grouping(per: str | None, keys: list[str]) -> Grouping:
    numbers: dict[str, int] = {}
    groups = np.array([numbers.setdefault(key.casefold(), len(numbers)) for key in keys])
    order = groups.argsort(kind="stable")
    is_pair = groups[order[:-1]] == groups[order[1:]]
    return Grouping(per, groups, order[:-1][is_pair], order[1:][is_pair])


def history(readings: list[Column], ways: list[Grouping]) -> Grouping | None:
    """The grouping within which the readings follow on from each other, if there is one."""
    series = [np.array(each.values[:_MOST_ROWS], float) for each in readings[:: len(readings) // _MOST_READINGS + 1]]
    series = [each for each in series if not _only_counts(each)]
    if not series:
        return None
    likeness = [np.array([_likeness(each, way) for each in series]) for way in ways]
    best = _best([float(each.mean()) for each in likeness])
    return ways[best] if np.mean(likeness[best] > _FOLLOWS_ON) >= _SHARE_THAT_FOLLOWS else None


def episodes(labels: list[str | None], bad: str, ways: list[Grouping]) -> Grouping | None:
    """The grouping within which the bad labels come in runs, if there is one."""
    is_bad = np.array([np.nan if label is None else label == bad for label in labels[:_MOST_ROWS]], float)
    likeness = [_likeness(is_bad, _among(way, ~np.isnan(is_bad))) for way in ways]
    best = _best(likeness)
    return ways[best] if likeness[best] > _FOLLOWS_ON else None


def _among(way: Grouping, is_kept: Array) -> Grouping:
    kept = np.flatnonzero(is_kept)
    own = _grouping(way.per, list(map(str, way.groups[kept])))
    return way._replace(earlier=kept[own.earlier], later=kept[own.later])


def _best(merits: list[float]) -> int:
    return int(np.argmax(merits)) if max(merits) > merits[0] + _CLEARLY_MORE else 0


def _only_counts(values: Array) -> bool:
    """As a counter does, or the column by which a table is sorted."""
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps >= 0).all() or (steps <= 0).all())


def _likeness(values: Array, way: Grouping) -> float:
    """Of neighbours, beyond that of any two events of one group."""
    is_known = ~np.isnan(values)
    if (is_known[way.earlier] & is_known[way.later]).sum() < _FEWEST_PAIRS:
        return 0.0
    shuffled = np.random.default_rng(0).permutation(len(values))
    strangers = np.empty_like(values)
    strangers[way.groups.argsort(kind="stable")] = values[shuffled[way.groups[shuffled].argsort(kind="stable")]]
    near, far = (rank_correlation(each[way.earlier], each[way.later]) for each in (values, strangers))
    return (near - far) / (1 - far) if far < 0.999 else 0.0


class Tallies(NamedTuple):
    features: dict[str, Table]
    are_on: bool  # or else only offered


def tallies(columns: list[Column], texts: list[Column], times: Times | None) -> Tallies:
    """For a stream of texts with times. An event with no time would be rejected, and a slow stream has few floods."""
    if not texts or not times or times.fault:
        return Tallies({}, False)
    text = max(texts, key=lambda column: sum(len(text_of(value)) for value in column.values[:1000]))
    authors = [each for each in columns if names.is_an_author(each.name) and _recurs(each)]
    features: dict[str, Table] = (
        {"posts": {"type": "count", "per": authors[0].name, "within": "10m"}} if authors else {}
    )
    features["copies"] = {"type": "copies", "from": text.name, "within": "1h"}
    taken = {column.name.casefold() for column in columns}
    gaps = np.diff(np.unique(times.moments))
    is_busy = times.is_complete and times.direction > 0 and bool(np.quantile(gaps, 0.75) <= _BUSY)
    return Tallies({f"recent_{name}" if name in taken else name: each for name, each in features.items()}, is_busy)


def _recurs(column: Column) -> bool:
    """Whether it can name an author: its values are many, and none has most of the events."""
    counts = Counter(filter(None, map(text_of, column.values)))
    is_a_name = column.type in (None, "categorical", "text") and column.left_out != TIMESTAMP and "*" not in column.name
    return is_a_name and len(counts) > 2 and max(counts.values()) <= len(column.values) / 2
