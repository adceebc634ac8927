"""Opening a file for a model's fields."""

from collections.abc import Iterable

from streamnb.errors import InputError
from streamnb.model.fields import Fields
from streamnb.model.spec import Spec
from streamnb.transports.files.chunk import JSON, NUMBER, FileOptions, Layout
from streamnb.transports.files.source import Source


def open_source(path: str, options: FileOptions, spec: Spec, more_names: Iterable[str] = ()) -> Source:
    fields = Fields(spec)

    def kind(name: str) -> str | None:
        feature = fields.options(name)
        if feature and feature.type in ("vector", "multinomial"):
            return JSON
        numeric = feature.block(spec.weighted).numeric if feature else name == spec.events.label_weight
        return NUMBER if numeric else None

    names = [*spec.features, *spec.reserved_fields, *more_names]
    return Source(path, options, Layout(names, kind, spec.limits.max_event_bytes))


def all_rejected(source: Source) -> InputError:
    hint = "; if stdin is a table, add --format csv or --format tsv" if source.is_stdin and not source.is_table else ""
    return InputError(f"every event was rejected{hint}")
