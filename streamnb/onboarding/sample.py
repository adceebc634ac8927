"""The start of a file as columns, read before there is a config to say what they are."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from streamnb.errors import EventError, InputError, shown
from streamnb.model.spec import Limits
from streamnb.onboarding.columns import looks_numeric
from streamnb.pipeline.parse import loads, parse_one
from streamnb.settings import did_you_mean
from streamnb.transports.files.chunk import JSON, NUMBER, FileOptions, Layout
from streamnb.transports.files.source import Source

_MOST_CELLS, _MOST_FIELDS = 2_000_000, 2_000


class Sample(NamedTuple):
    columns: dict[str, list[Any]]
    rows: int
    whole: bool  # the file has no more


def read_sample(path: str, options: FileOptions, required: list[str]) -> Sample:
    limits = Limits()
    source = Source(path, options, Layout(required, lambda _: None, limits.max_event_bytes))
    sample = _read(source, limits)
    if source.is_table:  # again, now that its numbers and lists can be told from its text
        kinds = {name: _kind(values) for name, values in sample.columns.items() if name not in required}
        source.lay_out(Layout([*required, *kinds], kinds.get, limits.max_event_bytes))
        sample = _read(source, limits)
    for name in required:
        if name not in sample.columns:
            hint = (
                did_you_mean(name, sample.columns)
                or f"; it has {', '.join(map(shown, islice(sample.columns, 12))) or 'none'}"
            )
            raise InputError(f"{source.name} has no field {shown(name)}{hint}")
    return sample


def _kind(cells: list[Any]) -> str | None:
    present = [cell for cell in cells if cell is not None]
    with suppress(EventError):
        if present and all(cell[0] in "[{" and isinstance(loads(cell.encode()), list | dict) for cell in present):
            return JSON
    return NUMBER if looks_numeric(cells) else None


def _events(source: Source, limits: Limits) -> Iterator[dict[str, Any]]:
    for chunk in source.chunks():
        for row, value in enumerate(chunk.values):
            with suppress(EventError):
                if row not in chunk.faults:
                    yield parse_one(value, limits)


def _read(source: Source, limits: Limits) -> Sample:
    events, cells, whole = [], 0, True
    for event in _events(source, limits):
        events.append(event)
        cells += max(len(event), 20)
        if cells >= _MOST_CELLS:
            whole = False
            break
    return Sample(dict(_columns(events)), len(events), whole)


def _columns(events: list[Any], prefix: str = "") -> Iterator[tuple[str, list[Any]]]:
    """An object with a fixed set of keys is a group of fields. One of counts under many keys is a single field."""
    for name in islice(dict.fromkeys(name for event in events for name in event), _MOST_FIELDS):
        values = [None if event.get(name) == "" else event.get(name) for event in events]
        objects = [value for value in values if isinstance(value, dict)]
        keys = {key for value in objects for key in value}
        numbers = all(type(item) in (int, float) for value in objects for item in value.values())
        sparse = sum(map(len, objects)) < 0.5 * len(keys) * len(objects)
        if objects and not (numbers and sparse):
            yield from _columns([value if isinstance(value, dict) else {} for value in values], f"{prefix}{name}.")
        else:
            yield prefix + name, values
