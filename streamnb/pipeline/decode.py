"""A batch as events, labels and columns, with everything that is wrong with it. Nothing changes here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streamnb.errors import EventError
from streamnb.model.features.block import Event, Problems
from streamnb.model.model import Model
from streamnb.model.names import label_text, label_weight
from streamnb.pipeline.parse import parse_batch
from streamnb.records import Batch


class Decoded(NamedTuple):
    batch: Batch
    events: list[Event]
    labels: list[str | None]
    weights: list[float] | None
    faults: Problems  # the record cannot be used at all
    bad_labels: Problems
    unusual_labels: bool  # some label is new, or new in its spelling


def decode(batch: Batch, model: Model) -> Decoded:
    fields, names = model.fields, model.spec.events
    faults = {row: EventError(*fault) for row, fault in batch.faults.items()}
    events = parse_batch(batch.values, model.spec.limits, faults)
    if fields.paths:
        events = list(map(fields.flatten, events))
    bad_labels: Problems = {}
    labels, unusual = _read_labels(events, model, bad_labels)
    weights = None
    if names.label_weight:
        given = [event.get(names.label_weight) if label else None for event, label in zip(events, labels)]
        weights = [weight or 1.0 for weight in _each(label_weight, given, bad_labels)]
    return Decoded(batch, events, labels, weights, faults, bad_labels, unusual)


def read_features(events: list[Event], model: Model) -> tuple[list[Any], Problems]:
    """The model's columns, and the events whose features cannot be used."""
    fields, problems = model.fields, Problems()
    columns = model.read(events, problems)
    if model.spec.events.on_bad_value == "skip":
        problems.clear()
    if any(map(fields.known.isdisjoint, events)):
        for row, event in enumerate(events):
            if not fields.present(event):
                problems[row] = EventError("no_features", "")  # see `explained`
    return columns, problems


def explained(problem: EventError, event: Event, model: Model) -> EventError:
    """Finding the nearest field name is slow, so it waits until an event is really rejected."""
    return problem if problem.message else model.fields.none_present(event)


def _read_labels(events: list[Event], model: Model, problems: Problems) -> tuple[list[str | None], bool]:
    name, usual = model.spec.events.label, model.classes.by_spelling.keys()
    labels = [event.get(name) for event in events]
    try:
        if usual >= set(labels):
            return labels, False
    except TypeError:
        pass
    labels = _each(label_text, labels, problems)
    return labels, not usual >= set(labels)


def _each(read: Callable[[Any], Any], values: list[Any], problems: Problems) -> list[Any]:
    for row, value in enumerate(values):
        try:
            values[row] = None if value is None else read(value)
        except EventError as error:
            values[row], problems[row] = None, error
    return values
