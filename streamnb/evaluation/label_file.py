"""Labels from a second file, put on their events as if those had carried them.

A label finds its event by id. If the file of labels has no ids, its rows are paired with the events in order, which is
only safe if the two are equally long and nothing else in it names the events. A verdict on a lot or a span goes
to each event of that which has no label of its own. All the labels are held in memory.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamnb.codecs.json_events import JsonCodec
from streamnb.compiled import Array
from streamnb.errors import EventError, InputError, counted, shown
from streamnb.pipeline.join.lot_store import Verdict
from streamnb.pipeline.join.verdicts import VerdictReader, fits
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event
from streamnb.schema.sources import id_of
from streamnb.schema.values import ledger_key
from streamnb.sections import did_you_mean

log = logging.getLogger("streamnb")
_ROWS_WATCHED = 200
_FIELDS_WATCHED = 50


class _Label(NamedTuple):
    label: str | None
    weight: float | None


class _Verdicts:
    """The last on each lot or span. They have no place in the stream, so each covers all of its events."""

    def __init__(self, settings: PipelineSettings) -> None:
        self.reader = VerdictReader(settings)
        self.by_subject: dict[int, tuple[int, Verdict]] = {}  # each with its place in the file
        self.used: set[int] = set()
        self._count = 0

    def add(self, verdict: Verdict) -> None:
        self._count += 1
        self.by_subject[verdict.subject] = self._count, verdict

    def label_for(self, decoded: Decoded, row: int) -> _Label | None:
        event = decoded.events.rows[row]
        found = [self.by_subject[lot]] if (lot := self.reader.lot_of(event)) in self.by_subject and lot else []
        spans, starts, ends = self._spans
        if spans and (time := decoded.time_of(row)) is not None:
            found += [spans[n] for n in np.flatnonzero((starts <= time) & (time <= ends)) if fits(spans[n][1], event)]
        self.used.update(verdict.subject for _, verdict in found)
        last = max((each for each in found if each[1].teaches), default=None)
        return _Label(last[1].label, last[1].weight) if last else None

    @cached_property
    def _spans(self) -> tuple[list[tuple[int, Verdict]], Array, Array]:
        spans = [each for each in self.by_subject.values() if each[1].start is not None]
        return spans, np.array([each.start for _, each in spans]), np.array([each.end for _, each in spans])


class LabelFile:
    def __init__(self, name: str, batches: Iterable[Batch], settings: PipelineSettings) -> None:
        spec = settings.spec
        self._name = name
        self._names = spec.events
        self._codec = JsonCodec(spec.new_fields(), spec.events, spec.limits)
        self._by_id: dict[str, _Label] = {}
        self._in_order: list[_Label] = []  # of the rows with no id
        self._matched: set[str] = set()
        self._verdicts = _Verdicts(settings)
        self._first_rows: list[Event] = []
        for batch in batches:
            self._read(batch)
        if not (self._verdicts.by_subject or any(each.label for each in [*self._by_id.values(), *self._in_order])):
            field = self._names.label_field
            hint = did_you_mean(field, self._first_rows[0]) if self._first_rows else ""
            raise InputError(f"{name} has no label in {shown(field)} (events.label){hint}")
        self.has_ids = bool(self._by_id or self._verdicts.by_subject)  # or else its rows are paired with the events

    def attach(self, batches: Iterable[Batch], source: str) -> Iterator[Batch]:
        """The batches of the file `source`. A label here overrides an event's own."""
        count = 0
        first_ids: set[str] = set()
        others = {} if self.has_ids else self._other_fields()
        unmet = {field: set(values) for field, values in others.items()}
        for batch in batches:
            decoded = self._codec.decode(batch, feedback=True)
            values = list(batch.values)
            for row, key in enumerate(decoded.keys):
                given = self._label_for(key, count + row)
                if self._verdicts.by_subject and not given and decoded.labels[row] is None:
                    given = self._verdicts.label_for(decoded, row)
                if given and given.label is not None and row not in decoded.record_errors:
                    values[row] = self._codec.with_label(decoded, row, given.label, given.weight)
            for keys in unmet.values():
                keys.difference_update(decoded.keys)
            first_ids = first_ids or set(islice(filter(None, decoded.keys), 1))
            count += len(values)
            yield batch._replace(values=values)
        if not self.has_ids:
            self._check_pairing(
                source, count, [field for field in others if 2 * len(unmet[field]) < len(others[field])]
            )
        elif not (self._by_id or self._verdicts.used):
            raise InputError(f"no verdict of {self._name} is on a lot or a span of the events of {source}")
        elif not (self._matched or self._verdicts.used):
            theirs = f"such as {shown(first_ids.pop())}" if first_ids else f"which has no {shown(self._names.id_field)}"
            raise InputError(
                f"no id of {self._name}, such as {shown(next(iter(self._by_id)))}, is among those of {source}, {theirs}"
            )

    def warn_of_unused(self) -> None:
        unused = [key for key, given in self._by_id.items() if given.label and key not in self._matched]
        if unused:
            log.warning("%s: no event for %s, such as %s", self._name, counted(len(unused), "label"), shown(unused[0]))
        verdicts = [verdict for _, verdict in self._verdicts.by_subject.values() if verdict.label]
        if count := sum(verdict.subject not in self._verdicts.used for verdict in verdicts):
            log.warning("%s: no unlabeled event for %s", self._name, counted(count, "verdict"))
        if count := sum(verdict.is_doubt for verdict in verdicts):
            log.warning(
                '%s: %s that a part is bad labeled none (lot_verdict = "any")', self._name, counted(count, "verdict")
            )
        if self.has_ids and (nameless := sum(each.label is not None for each in self._in_order)):
            log.warning("%s: no id for %s", self._name, counted(nameless, "label"))

    def _read(self, batch: Batch) -> None:
        decoded = self._codec.decode(batch, feedback=True)
        nameless = decoded.feedback_errors.copy()
        verdicts = self._verdicts.reader.read(decoded)
        bad_verdicts = {row: error for row, error in decoded.feedback_errors.items() if error is not nameless.get(row)}
        if errors := bad_verdicts | decoded.record_errors | decoded.label_errors:
            raise InputError(f"{self._name}, line {batch.record(min(errors)).offset}: {errors[min(errors)]}")
        self._first_rows += decoded.events.slice(0, _ROWS_WATCHED - len(self._first_rows)).rows
        for row, key in enumerate(decoded.keys):
            given = _Label(decoded.labels[row], decoded.weights[row] if decoded.weights else None)
            if row in verdicts:
                if verdict := verdicts[row]:
                    self._verdicts.add(verdict)
            elif not key:
                self._in_order.append(given)
            elif row in decoded.retractions:
                self._by_id.pop(key, None)
            elif given.label is not None:  # a later one is a correction
                self._by_id[key] = given

    def _label_for(self, key: str, position: int) -> _Label | None:
        if not self.has_ids:
            return self._in_order[position] if position < len(self._in_order) else None
        key = key if key in self._by_id else id_of(key)  # a label need not name its event's source
        if key in self._by_id:
            self._matched.add(key)
        return self._by_id.get(key)

    def _other_fields(self) -> dict[str, set[str]]:
        """The first values of those fields that could be ids under another name."""
        found: dict[str, set[str]] = {}
        for field in islice(self._first_rows[0], _FIELDS_WATCHED):
            with suppress(EventError):
                keys = {ledger_key(event.get(field), None) for event in self._first_rows}
                if field not in self._names.reserved_fields and 2 * len(keys) > len(self._first_rows):
                    found[field] = keys
        return found

    def _check_pairing(self, source: str, count: int, id_fields: list[str]) -> None:
        own = self._names.id_field
        if id_fields:
            raise InputError(
                f"{self._name} has no {shown(own)}, but its {shown(id_fields[0])} holds ids of {source}. List both "
                "fields in events.id"
            )
        if count != len(self._in_order):
            raise InputError(
                f"{self._name} has no {shown(own)} (events.id), and cannot be paired with {source} row by row: they "
                f"have {len(self._in_order):,} and {count:,} rows"
            )
        log.warning("%s has no %s (events.id), so it is paired with %s row by row", self._name, shown(own), source)
