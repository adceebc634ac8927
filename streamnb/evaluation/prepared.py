"""A file's events made ready for `evaluate`, which may then shuffle them or hold their labels back.

- A historian's rows become events first, since a delay is counted in events, and a shuffle would part a period's rows.
- An export gives the derived fields that its predictions saw, where a replay could not work them out again.

What the pipeline must still know of either rides in a header of the event's record, for a `PreparedPipeline`.
"""

import logging
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.errors import EventError, shown
from streamnb.model.model import Model
from streamnb.pipeline.health.input_health import FieldsByOp
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.join.ledger import Ledger, LedgerStore
from streamnb.pipeline.past.assemble import Assembler, Assembly
from streamnb.pipeline.past.derive import Arrivals, Derived, Deriver
from streamnb.pipeline.past.past import Past
from streamnb.pipeline.past.tags import Release
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.event_settings import DERIVED

log = logging.getLogger("streamnb")
_HELD = "streamnb.held"


def prepared(batches: Iterable[Batch], settings: PipelineSettings) -> Iterator[Batch]:
    """Batches that have been prepared already pass through unchanged."""
    fields = settings.spec.new_fields()
    codec = JsonCodec(fields, settings.events, settings.limits)
    if settings.tags:
        batches = _assembled(batches, settings, codec)
    return _with_derived_apart(batches, settings, codec)


class PreparedPipeline(Pipeline):
    def __init__(
        self, settings: PipelineSettings, model: Model, store: LedgerStore | None, mode: Mode = Mode.LEARN
    ) -> None:
        super().__init__(settings, model, store, mode=mode)
        self.assembler = _Assembled(settings, self.past) if settings.tags else None
        self._deriver = _Given(settings, model, self.codec, self.past)


def _assembled(batches: Iterable[Batch], settings: PipelineSettings, codec: JsonCodec) -> Iterator[Batch]:
    assembler = Assembler(settings, Past(settings, None))

    def events_of(batch: Batch) -> Batch:
        assembly = assembler.assemble(codec.decode(batch))
        events = assembly.batch
        records = [events.record(row)._replace(value=value) for row, value in enumerate(events.values)]
        for row, release in assembly.releases.items():
            records[row] = _with_header(records[row], _HELD, release.held) if release.held else records[row]
        return Batch.of(records)._replace(faults=events.faults)

    last = None
    for batch in batches:
        yield from map(events_of, batch.slices())
        last = batch.record(len(batch.values) - 1) if batch.values else last
    if last:  # the periods that end with the file stand on its last line
        ending = assembler.ending(last.topic)
        yield events_of(ending._replace(record=lambda row: ending.record(row)._replace(offset=last.offset)))


def _with_derived_apart(batches: Iterable[Batch], settings: PipelineSettings, codec: JsonCodec) -> Iterator[Batch]:
    tallies = {name for name, options in settings.features.items() if options.tally}
    marker = orjson.dumps(DERIVED)
    has_warned = False
    for batch in batches:
        marked = [row for row, value in enumerate(batch.values) if value and marker in value]
        if not marked:
            yield batch
            continue
        records = [batch.record(row)._replace(value=value) for row, value in enumerate(batch.values)]
        for row in marked:
            records[row], given = _derived_apart(records[row], codec)
            if tallies and tallies <= given and not records[row].timestamp:
                records[row] = records[row]._replace(timestamp=1)  # nothing is counted, so any time will do
            if given and not has_warned and (settings.history or tallies & given):
                has_warned = True
                log.warning(
                    "this export gives derived fields such as %s as they were, so an edit to how they are worked out "
                    "has no effect. A history whose events have times can try that",
                    shown(min(tallies & given or given)),
                )
        yield Batch.of(records)._replace(faults=batch.faults)


def _derived_apart(record: Record, codec: JsonCodec) -> tuple[Record, set[str]]:
    """Move an exported event's derived fields to a header. Also returns their names."""
    try:
        document = codec.document(record.value or b"") if (record.value or b"").startswith(b"{") else {}
    except EventError:  # the pipeline will say what is wrong
        return record, set()
    names = document.pop(DERIVED, None)
    if not isinstance(names, list):
        return record, set()
    values = {name: document.pop(name, None) for name in names if isinstance(name, str)}
    numbers = {name: value if isinstance(value, int | float) else None for name, value in values.items()}
    return _with_header(record._replace(value=orjson.dumps(document)), DERIVED, numbers), set(numbers)


class _Assembled(Assembler):
    """For records that are events already."""

    def assemble(self, sent: Decoded, stop: int | None = None) -> Assembly:
        rows = list(range(len(sent.labels) if stop is None else stop))
        held = {row: _header(sent.batch.record(row), _HELD) for row in rows}
        releases = {
            row: Release(sent.batch.values[row] or b"", cast(list[str], held[row])) for row in rows if held[row]
        }
        return Assembly(sent, rows, releases)


class _Given(Deriver):
    """Puts the values that an export gives in the place of its own."""

    def derive(
        self, decoded: Decoded, joined: Joined, arrivals: Arrivals, masks: FieldsByOp, ledger: Ledger | None
    ) -> Derived | None:
        derived = super().derive(decoded, joined, arrivals, masks, ledger)
        if derived is None:
            return None
        for op, row in zip(arrivals.ops, arrivals.rows):
            given = cast(dict[str, float | None], _header(decoded.batch.record(row), DERIVED) or {})
            for name in given.keys() & derived.fields.places.keys():
                derived.matrix[op, derived.fields.places[name]] = np.nan if given[name] is None else given[name]
        return derived


def _with_header(record: Record, name: str, value: object) -> Record:
    return record._replace(headers=[*record.headers, (name, orjson.dumps(value))])


def _header(record: Record, name: str) -> object:
    return next((orjson.loads(value or b"null") for own, value in record.headers if own == name), None)
