"""Columns that give the label away: usually ones that are only filled in once the outcome is known."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from streamnb.errors import shown
from streamnb.onboarding.columns import Column

_FEWEST_ROWS, _FEWEST_IN_GROUP, _MOST_GROUPS = 30, 8, 12


def find_leaks(columns: list[Column], labels: list[str | None]) -> dict[str, str]:
    """A reason for each suspect, by name."""
    if sum(label is not None for label in labels) < _FEWEST_ROWS:
        return {}
    leaks = {column.name: reason for column in columns if column.type and (reason := _leak(column, labels))}
    # Outcome flags come in sets, of which some may be too rare to show in the sample.
    for first, second, third in [
        *zip(columns, columns[1:], columns[2:]),
        *zip(columns[::-1], columns[-2::-1], columns[-3::-1]),
    ]:
        if all(map(_is_rare_flag, (first, second, third))) and first.name in leaks and second.name in leaks:
            leaks.setdefault(third.name, f"it is a rare flag like its neighbour {shown(second.name)}, which does")
    return leaks


def _leak(column: Column, labels: list[str | None]) -> str | None:
    filled = ["filled in" if value is not None else "empty" for value in column.values]
    if column.type == "number":
        known = np.array([value for value in column.values if value is not None])
        edges = np.quantile(known, np.linspace(0, 1, max(min(len(known) // 10, 200), 2)))
        groups = edges.searchsorted(np.array(column.values, float)).tolist()
        return _decides(groups, labels) or _marks_a_class(filled, labels)
    if column.type in ("bernoulli", "categorical"):
        values = ["empty" if value is None else shown(value) for value in column.values]
        return _decides(values, labels) or _marks_a_class(values, labels) or _marks_a_class(filled, labels)
    return _decides(filled, labels)


def tally(groups: Sequence[Hashable], labels: list[str | None]) -> tuple[dict[Hashable, Counter[str]], Counter[str]]:
    """Count the labels in each group, and overall."""
    by_group: dict[Hashable, Counter[str]] = defaultdict(Counter)
    for group, label in zip(groups, labels):
        if label is not None:
            by_group[group][label] += 1
    return by_group, Counter(filter(None, labels))


def _decides(groups: Sequence[Hashable], labels: list[str | None]) -> str | None:
    """Whether guessing each group's commonest label is next to never wrong."""
    by_group, overall = tally(groups, labels)
    mistakes = sum(counts.total() - max(counts.values()) for counts in by_group.values())
    unaided = overall.total() - max(overall.values())
    if len(by_group) <= overall.total() / 5 and unaided >= _FEWEST_IN_GROUP and mistakes <= 0.03 * unaided:
        return "it alone tells the label almost every time"
    return None


def _marks_a_class(groups: Sequence[Hashable], labels: list[str | None]) -> str | None:
    """Whether one of a few values always means a class that is otherwise rare."""
    by_group, overall = tally(groups, labels)
    for group, counts in by_group.items() if len(by_group) <= _MOST_GROUPS else ():
        ((label, count),) = counts.most_common(1)
        rare = overall[label] <= 0.25 * overall.total()
        if rare and count >= max(_FEWEST_IN_GROUP, 0.99 * counts.total(), 0.05 * overall[label]):
            return f"where it is {group}, the label is {shown(label)} in {count} of {counts.total()} rows"
    return None


def _is_rare_flag(column: Column) -> bool:
    return column.type == "bernoulli" and max(Counter(column.values).values()) >= 0.8 * len(column.values)
