"""A historian's export, with one row for each reading: its `[tags]` table, and the events that this makes of it.

The events are made by the pipeline's own code. So the features are drafted from what the model will see, and a sample
whose rows would be rejected gets no such table.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.errors import EventError, InputError, shown
from streamnb.model.spec import Spec
from streamnb.onboarding import names
from streamnb.onboarding.columns import IDENTIFIER, TIMESTAMP, Column, classify
from streamnb.onboarding.event_time import Times, read_times
from streamnb.onboarding.flatten import Records, read_records
from streamnb.onboarding.repeated_things import MOST_LONG_COLUMNS, levels_differ, value_column
from streamnb.onboarding.sample import Sample
from streamnb.pipeline.past.keys import text_of
from streamnb.pipeline.past.tags import Periods, Reading, Value
from streamnb.schema.event_settings import Envelope
from streamnb.schema.events import Document
from streamnb.schema.paths import ABSENT
from streamnb.schema.values import folded
from streamnb.sections import Table

_GLANCE = 200  # rows, which tell most other samples apart
_FEWEST_PERIODS = 10
_NEARLY_ALL = 0.95
_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_ROUND = [
    *(1, 2, 5, 10, 20, 50, 100, 200, 250, 500),
    *(count * unit for unit in (1000, 60_000) for count in (1, 2, 5, 10, 15, 20, 30)),
    *(count * _UNITS["h"] for count in (1, 2, 3, 4, 6, 8, 12, 24, 48, 168)),
]


class Historian(NamedTuple):
    table: Table
    time: str
    label: str
    envelope: Envelope | None
    events: Sample


class _Rows(NamedTuple):
    """Those of a sample's records that have a tag."""

    places: list[int]  # among all its records
    tag: Column
    value: Column
    times: Times
    others: list[Column]


class UnusableError(Exception):
    """The sample is a historian's, but its rows would be rejected. The message is a warning."""


def sample_with_label(read: Callable[[list[str]], Sample], known: list[str]) -> Sample:
    """`read` finds a table's header by the `known` names, of which the first is the label's.

    But a historian's label may be a tag. It is then in no header, and a row that has it is taken for one.
    """

    def without_names() -> Sample | None:
        with suppress(InputError):
            if _has_cell(sample := read([]), known):
                return sample
        return None

    try:
        sample = read(known)
    except InputError:
        if again := without_names():
            return again
        raise
    return (_has_cell(sample, known) and without_names()) or sample


def _has_cell(sample: Sample, known: list[str]) -> bool:
    if not (known and sample.is_table and len(sample.documents[0]) <= MOST_LONG_COLUMNS):
        return False
    cells = Counter(cell for row in sample.documents for cell in row.values() if isinstance(cell, str))
    return any(count >= _FEWEST_PERIODS and cell.casefold() == known[0].casefold() for cell, count in cells.items())


def find_historian(sample: Sample, label: str | None) -> Historian | None:
    """`label` is the field or the tag that holds the class, unless the labels are in another file."""
    start = read_records(sample._replace(documents=sample.documents[:_GLANCE]), label)
    if len(start.fields) > MOST_LONG_COLUMNS or not _value_and_time(_columns(start, label)):
        return None
    records = read_records(sample, label)
    if not (rows := _tagged_rows(records, label)):
        return None
    per = _machines(rows)
    groups = list(zip(*(_texts(column) for column in per))) or [()] * len(rows.places)
    gaps = _gaps(rows, groups)
    every = _period(np.concatenate(gaps)) if gaps else 1
    periods = list(zip(groups, (rows.times.moments // every).tolist()))
    label_field = records.path(label) if label else None
    labels = [records.fields[label_field][row] for row in rows.places] if label_field else []
    # A tag with several readings at one time has a time that is too coarse, or a machine that was not found.
    are_distinct = sum(map(len, gaps)) >= 0.6 * len(periods)
    if rows.times.is_complete and not (are_distinct and _are_periods_events(periods, labels)):
        return None
    table: Table = {"name": rows.tag.name, "value": rows.value.name}
    if per:
        table["per"] = [column.name for column in per] if len(per) > 1 else per[0].name
    table["every"] = _spelled(every)
    if (slowest := max((np.quantile(each, 0.9) for each in gaps), default=0)) > 30 * every:
        table["hold"] = _spelled(min([each for each in _ROUND if each >= 2 * slowest] or [int(2 * slowest)]))
    label = label_field or next((tag for tag in _texts(rows.tag) if label and folded(tag) == folded(label)), label)
    steady = [each for each in rows.others if each.type == "categorical" and _is_steady(periods, each.values)]
    kept = [each for each in steady if each.name not in [column.name for column in per] and _is_context(each, rows.tag)]
    try:
        documents = _events(records, rows, table, per, kept, label or "label")
    except EventError as error:
        raise UnusableError(
            f"the sample looks like a historian's rows, with one {shown(rows.tag.name)} in each, but [tags] is not "
            f"drafted, since it would reject some: {error.message}"
        ) from None
    events = Sample(sample.name, documents, sample.whole, [*sample.warnings, *records.warnings])
    return Historian(table, rows.times.name, label or "label", records.envelope, events)


def _columns(records: Records, label: str | None, rows: list[int] | None = None) -> list[Column]:
    return [
        classify(path, values if rows is None else [values[row] for row in rows])
        for path, values in records.fields.items()
        if not (label and path == records.path(label))
    ]


def _value_and_time(columns: list[Column]) -> tuple[Column, list[Column]] | None:
    """The time may be a stopwatch's, if its name says so."""
    times = [each for each in columns if each.left_out == TIMESTAMP or names.is_an_event_time(each.name)]
    others = [each for each in columns if each.name not in [time.name for time in times]]
    value = value_column([each for each in others if not names.is_a_machine(each.name)])
    return (value, times) if value and times else None


def _tagged_rows(records: Records, label: str | None) -> _Rows | None:
    columns = _columns(records, label)
    if len(columns) > MOST_LONG_COLUMNS or not (found := _value_and_time(columns)):
        return None
    value, times = found
    taken = [value.name, *(each.name for each in times)]
    tags = [each for each in columns if each.type == "categorical" and each.name not in taken]
    tags = [each for each in tags if len(set(each.values) - {None, each.default}) > 1]
    named = sorted((each for each in tags if names.is_a_tag(each.name)), key=lambda each: names.is_a_machine(each.name))
    unnamed = (each for each in tags if not names.is_a_machine(each.name) and levels_differ(each, value))
    if not (tag := named[0] if named else next(unnamed, None)):
        return None
    places = [row for row, each in enumerate(records.fields[tag.name]) if each is not None and each is not ABSENT]
    if len(places) < len(tag.values):
        columns = _columns(records, label, places)
    own = {column.name: column for column in columns}
    read = [read_times(own[each.name]) for each in times]
    time = max(read, key=lambda each: (each.is_complete, names.is_an_event_time(each.name)))
    others = [each for each in columns if each.name not in (tag.name, *taken) and each.left_out != IDENTIFIER]
    if any(_names_parts(each, own[tag.name]) for each in others):
        return None
    return _Rows(places, own[tag.name], own[value.name], time, others)


def _names_parts(column: Column, tag: Column) -> bool:
    """Whether each of its values has each tag just once. Its rows then belong to a part, and not to a period."""
    texts = _texts(column)
    is_a_grid = len(set(zip(texts, _texts(tag)))) >= _NEARLY_ALL * len(texts)
    return is_a_grid and len(set(texts)) <= 0.6 * len(texts)


def _texts(column: Column) -> list[str]:
    return list(map(text_of, column.values))


def _machines(rows: _Rows) -> list[Column]:
    """The columns that say whose reading it is: by their names, or since a tag's rows keep switching between them."""
    tags = _texts(rows.tag)
    found: list[Column] = []
    count = 1
    for column in sorted(rows.others, key=lambda each: not names.is_a_machine(each.name)):
        texts = _texts(column)
        # Within the machines that are known, or each one's own lot or operator would seem to be another.
        series = list(zip(tags, *map(_texts, found)))
        in_series = sorted(range(len(tags)), key=series.__getitem__)
        switches = sum(texts[a] != texts[b] for a, b in pairwise(in_series)) / len(texts)
        if not names.is_a_remark(column.name) and (names.is_a_machine(column.name) or switches > 0.4):
            groups = len(set(zip(texts, *map(_texts, found))))
            if count < groups <= len(texts) / (2 * _FEWEST_PERIODS):
                found, count = [*found, column], groups
    return found


def _gaps(rows: _Rows, groups: list[tuple[str, ...]]) -> list[Array]:
    """For each tag of each machine, the times between its readings."""
    series = defaultdict(list)
    for group, tag, moment in zip(groups, _texts(rows.tag), rows.times.moments.tolist()):
        series[group, tag].append(moment)
    gaps = (np.diff(np.unique(moments)) for moments in series.values())
    return [known for each in gaps if len(known := each[each > 0])]


def _period(gaps: Array) -> int:
    """The usual gap if it is exact, and otherwise the nearest round length."""
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    return int(usual) if np.mean(gaps == usual) > 0.5 else min(_ROUND, key=lambda each: abs(np.log(each / usual)))


def _spelled(length: int) -> str:
    return next(f"{length // size}{unit}" for unit, size in _UNITS.items() if length % size == 0)


def _are_periods_events(periods: Sequence[object], labels: list[object]) -> bool:
    """Where a period's rows have different labels, each row is an event of its own."""
    count = len(set(periods))
    return _FEWEST_PERIODS <= count <= len(periods) / 1.1 and _is_steady(periods, labels)


def _is_steady(periods: Sequence[object], values: list[object]) -> bool:
    """Whether a period's rows agree far more often than by chance."""
    known = [
        (period, text) for period, value in zip(periods, values) if value is not ABSENT and (text := text_of(value))
    ]
    first: dict[object, str] = {}
    differing = sum(first.setdefault(period, text) != text for period, text in known)
    alike = sum((count / len(known)) ** 2 for count in Counter(text for _, text in known).values())
    return differing <= 0.25 * (1 - alike) * (len(known) - len(first))


def _is_context(column: Column, tag: Column) -> bool:
    """Such as a lot or a shift, and not a reading's unit or quality."""
    tags = _texts(tag)
    return not names.is_a_remark(column.name) and len(set(zip(tags, _texts(column)))) > len(set(tags))


def _events(
    records: Records, rows: _Rows, table: Table, per: list[Column], kept: list[Column], label: str
) -> list[Document]:
    """With the records that have no tag in their places. Raises EventError."""
    if not rows.times.is_complete:
        raise EventError("bad_time", rows.times.fault or f"some have no {shown(rows.times.name)}")
    events = {"time": rows.times.name, "label": label}
    periods = Periods(Spec.read({"events": events, "tags": table, "features": {"*": "number"}}), [])
    fields = records.fields
    places = dict(zip(rows.places, range(len(rows.places))))
    groups: dict[tuple[str, ...], int] = {}
    documents: list[Document] = []
    made = []
    for row in range(len(fields[rows.tag.name])):
        cells = {path: values[row] for path, values in fields.items() if values[row] not in (None, ABSENT)}
        if row not in places:
            documents.append(cells)
            continue
        tag = text_of(cells[rows.tag.name])
        group: dict[str, Value] = {each.name: text_of(cells.get(each.name)) for each in per}
        values = {name: _plain(cells[name]) for name in [label, *(each.name for each in kept)] if name in cells}
        values[tag] = _plain(cells.get(rows.value.name))
        taught = {label: values.pop(label)} if label in values else {}
        key = groups.setdefault(tuple(folded(str(each)) for each in group.values()), len(groups))
        moment = int(rows.times.moments[places[row]])
        if release := periods.add(Reading(key, group, moment, values, taught, tag != label)):
            documents.append(orjson.loads(release.value))
            made.append(documents[-1])
    last = [orjson.loads(release.value) for key in periods.open_groups() if (release := periods.end(key))]
    # A tag that has had no reading is missing, and must not be given a default.
    blank = dict.fromkeys(name for each in made + last for name in each if name != label)
    for each in made + last:
        each.update(blank | each if rows.times.name in each else {})
    return documents + last


def _plain(value: object) -> Value:
    return value if isinstance(value, str | float | int) else None
