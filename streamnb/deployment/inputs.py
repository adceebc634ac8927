"""Opening a file for a model's fields."""

import logging
from collections.abc import Iterable, Sequence

from streamnb.errors import InputError
from streamnb.model.spec import Spec
from streamnb.schema.paths import root
from streamnb.transports.files.chunk import JSON, NUMBER, FileOptions, Input, Layout
from streamnb.transports.files.source import Source

log = logging.getLogger("streamnb")
_CELLS = {"text": None, "number": NUMBER, "json": JSON}


def open_source(
    inputs: str | Sequence[Input], options: FileOptions, spec: Spec, more_names: Iterable[str] = ()
) -> Source:
    fields = spec.new_fields()
    by_source = {source: spec.features[name] for name, sources in fields.sources.items() for source in sources}

    def cell(name: str) -> str | None:
        if feature := by_source.get(name) or spec.options(name):
            return _CELLS[feature.cell]
        return NUMBER if name in (spec.events.label_weight, spec.tags and spec.tags.value) else None

    names = [
        *by_source,
        *fields.patterns,
        *fields.others,
        *fields.of_the_past,
        *spec.events.reserved_fields,
        *more_names,
    ]
    names += [spec.tags.name, spec.tags.value] if spec.tags else []
    names += [root(name) for name in names if "*" not in root(name) and root(name) != name]  # a cell may hold JSON
    events = spec.events
    layout = Layout(
        names, cell, spec.limits.max_event_bytes, events.id_fields, events.label_field, events.unwrap == "mail"
    )
    source = Source(inputs, options, layout)
    for warning in source.warnings:
        log.warning("%s", warning)
    return source


def all_rejected(source: Source) -> InputError:
    hint = "; if stdin is a table, add --format csv or --format tsv, and if it is a JSON list or gzipped, --format json"
    return InputError(f"every event was rejected{hint if source.is_stdin and not source.is_table else ''}")
