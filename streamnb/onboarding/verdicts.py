"""Labels that name no event, but a lot or a span of time."""

from typing import NamedTuple

import numpy as np

from streamnb.onboarding import names
from streamnb.onboarding.columns import CONSTANT, EMPTY, TIMESTAMP, Column, classify
from streamnb.onboarding.event_time import find_times, read_times
from streamnb.onboarding.flatten import Fields
from streamnb.pipeline.past.keys import text_of
from streamnb.schema.paths import ABSENT
from streamnb.schema.values import folded


class Verdicts(NamedTuple):
    labels: list[object]  # by event, as if each verdict held for all that it covers
    lot: str | None = None
    span: list[str] | None = None


def lot_column(columns: list[Column]) -> Column | None:
    for column in columns:
        if names.is_a_lot(column.name) and column.left_out not in (CONSTANT, EMPTY, TIMESTAMP):
            lots = list(filter(None, _keys(column.values)))
            if "*" not in column.name and 0 < len(set(lots)) <= len(lots) / 2:
                return column
    return None


def find_verdicts(columns: list[Column], given: Fields, label: str) -> Verdicts | None:
    """`given` has the records that bring the labels."""
    if label not in given:
        return None
    lot = lot_column(columns)
    if lot and lot.name in given:
        by_lot = {key: each for key, each in zip(_keys(given[lot.name]), given[label]) if key}
        labels = [by_lot.get(key) for key in _keys(lot.values)]
        # With a row for each part, they are the parts' own labels.
        if len(given[label]) <= len(labels) / 2 and any(each is not None for each in labels):
            return Verdicts(labels, lot=lot.name)
    return _spans(columns, given, label)


def _spans(columns: list[Column], given: Fields, label: str) -> Verdicts | None:
    theirs = [classify(path, values) for path, values in given.items() if path != label]
    ends = [read_times(each) for each in theirs if each.left_out in (TIMESTAMP, CONSTANT)]
    ends = sorted((each for each in ends if each.is_complete), key=lambda each: float(each.moments.sum()))
    if len(ends) != 2 or not (times := find_times(columns)) or times.fault:
        return None
    machines = [each for each in columns if each.name in given and names.is_a_machine(each.name)]
    groups = [(np.array(_keys(each.values)), _keys(given[each.name])) for each in machines]
    labels = np.full(len(times.moments), None)
    for row, (start, end) in enumerate(zip(ends[0].moments, ends[1].moments)):
        covered = (start <= times.moments) & (times.moments <= end)
        for own, named in groups:
            covered &= own == named[row] if named[row] else True
        labels[covered] = [given[label][row]]
    return (
        Verdicts(labels.tolist(), span=[each.name for each in ends])
        if any(each is not None for each in labels)
        else None
    )


def _keys(values: list[object]) -> list[str]:
    return ["" if value is ABSENT else folded(text_of(value)) for value in values]
