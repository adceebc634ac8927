"""Samples in which one thing has several rows. A model would learn its id by heart, and fail on new things."""

import statistics
from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from streamnb.errors import shown
from streamnb.onboarding import names
from streamnb.onboarding.columns import CONSTANT, Column
from streamnb.onboarding.leaks import tally

_VALUE_WORDS = frozenset({"value", "val", "v", "reading"})
_FEWEST_THINGS = 5
MOST_LONG_COLUMNS = 12  # of a table with a row for each tag


class Repeat(NamedTuple):
    column: str  # the id that repeats
    warning: str


def find_repeat(columns: list[Column], labels: list[str | None]) -> Repeat | None:
    keys = sorted(filter(_may_name_things, columns), key=lambda column: not names.may_be_an_id(column.name))
    for key in keys if len(columns) <= MOST_LONG_COLUMNS else ():
        if shape := _tag_and_value(key, columns):
            tag, value = shape
            return Repeat(
                key.name,
                f"the sample is in long format: each {shown(key.name)} repeats, with one row for each "
                f"{shown(tag.name)} ({names.listed(dict.fromkeys(tag.values), 4)}). So {shown(value.name)} mixes "
                f"different readings, and no row has them all. Pivot it to one row for each {shown(key.name)}, with a "
                "column for each tag",
            )
    for key in keys:
        if _shares_labels(key, labels):
            return Repeat(
                key.name,
                f"{shown(key.name)} looks like an id that repeats: the rows that share one also share their label. It "
                "is no feature, and `evaluate` will flatter the model, since such rows are alike",
            )
    return None


def _may_name_things(column: Column) -> bool:
    if column.type not in (None, "categorical", "number") or column.left_out == CONSTANT:
        return False
    if any(isinstance(value, list | dict) or (isinstance(value, float) and value % 1) for value in column.values):
        return False
    sizes = Counter(value for value in column.values if value is not None)
    in_groups = sum(size for size in sizes.values() if size > 1)
    return len(sizes) >= _FEWEST_THINGS and in_groups >= 0.9 * len(column.values)


def value_column(columns: list[Column]) -> Column | None:
    """That which would hold the readings, if the sample had a row for each."""
    numeric = [column for column in columns if column.type == "number"]
    named = [column for column in columns if column.type and names.words(column.name) & _VALUE_WORDS]
    return named[0] if len(named) == 1 else numeric[0] if len(numeric) == 1 else None


def _tag_and_value(key: Column, columns: list[Column]) -> tuple[Column, Column] | None:
    others = [column for column in columns if column is not key]
    if not (value := value_column(others)):
        return None
    rows = len(key.values)
    things = len(set(key.values))
    for tag in others:
        if tag is value or tag.type != "categorical":
            continue
        is_a_grid = len(set(zip(key.values, tag.values))) >= 0.95 * rows >= 0.4 * things * len(set(tag.values))
        is_named = names.is_a_tag(tag.name)
        if is_a_grid and (
            is_named
            or (len(set(tag.values)) < things and (names.words(value.name) & _VALUE_WORDS or levels_differ(tag, value)))
        ):
            return tag, value
    return None


def levels_differ(tag: Column, value: Column) -> bool:
    """Whether the tag explains nearly all of the value's variance."""
    groups = defaultdict(list)
    for name, number in zip(tag.values, value.values):
        if isinstance(number, float):
            groups[name].append(number)
    everything = [number for group in groups.values() for number in group]
    within = sum(statistics.pvariance(group) * len(group) for group in groups.values())
    return bool(everything) and within < 0.2 * statistics.pvariance(everything) * len(everything)


def _shares_labels(key: Column, labels: list[str | None]) -> bool:
    """A sender's rows share their label too, but are of any number and scattered, and the sender comes again."""
    sizes = Counter(key.values)
    runs = 1 + sum(a != b for a, b in pairwise(key.values))
    are_even = max(Counter(sizes.values()).values()) >= 0.8 * len(sizes)
    if len(sizes) < 2 * _FEWEST_THINGS or not (runs <= 1.1 * len(sizes) or are_even):
        return False
    groups, overall = tally(key.values, labels)
    commonest = overall.most_common(1)[0][0]
    telling = [group for group in groups.values() if group.total() > 1 and set(group) != {commonest}]
    return len(telling) >= 3 and sum(len(group) == 1 for group in telling) >= 0.95 * len(telling)
