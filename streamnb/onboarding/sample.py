"""The start of a file as columns, read before there is a config to say what they are."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from streamnb.codecs.json_text import loads, parse_documents
from streamnb.errors import EventError, InputError, shown
from streamnb.onboarding.columns import looks_numeric
from streamnb.schema.events import RowErrors
from streamnb.schema.settings import Limits
from streamnb.settings import did_you_mean
from streamnb.transports.files.chunk import JSON, NUMBER, FileOptions, Layout
from streamnb.transports.files.source import Source

_MOST_CELLS = 2_000_000
_MOST_BYTES = 2**26
_MOST_FIELDS = 2_000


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
    for warning in source.warnings:
        logging.getLogger("streamnb").warning("%s", warning)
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


def _read(source: Source, limits: Limits) -> Sample:
    """There is no config yet to say which fields count, so this reads whole documents rather than events."""
    documents = []
    cells = size = 0
    for chunk in source.chunks():
        batch = chunk.batch(source.name)
        errors: RowErrors = {row: EventError(*fault) for row, fault in batch.faults.items()}
        for row, document in enumerate(parse_documents(batch.values, limits, errors)):
            if row not in errors:
                documents.append(document)
                cells += max(len(document), 20)
                size += len(batch.values[row] or b"")
            if cells >= _MOST_CELLS or size >= _MOST_BYTES:
                return Sample(dict(_columns(documents)), len(documents), whole=False)
    return Sample(dict(_columns(documents)), len(documents), whole=True)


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
