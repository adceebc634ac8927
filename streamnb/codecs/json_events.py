"""The second half of decoding: documents to events, with their ids and labels."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import orjson

from streamnb.codecs.documents import DocumentReader, Documents, JsonReader
from streamnb.codecs.json_text import Document, loads, may_hold_infinity, warm_up
from streamnb.errors import EventError
from streamnb.records import Batch
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch, RowErrors
from streamnb.schema.fields import Fields
from streamnb.schema.settings import RETRACT, EventSettings, Limits
from streamnb.schema.values import LONGEST_KEY, label_text, label_weight, ledger_key, truth

_LABELS_KEPT = 4096
_Value = TypeVar("_Value")


class JsonCodec:
    """
    >>> from streamnb.records import Record
    >>> codec = JsonCodec(Fields({}, EventSettings()), EventSettings(), Limits())
    >>> values = [b'{"id": 7, "label": true}', b"[]"]
    >>> decoded = codec.decode(Batch.of([Record("parts", 0, 0, 0, None, value, ()) for value in values]), feedback=True)
    >>> decoded.keys, decoded.labels, decoded.record_errors[1].reason
    (['7', ''], ['true', None], 'not_an_object')
    """

    def __init__(
        self, fields: Fields, names: EventSettings, limits: Limits, reader: DocumentReader | None = None
    ) -> None:
        self._fields = fields
        self._names = names
        self._reader = reader or JsonReader(limits)
        self._clean_labels: set[object] = {None}  # strings known to be their own `label_text`

    def decode(self, batch: Batch, feedback: bool = False) -> Decoded:
        documents = self._reader.values(batch)
        events = EventBatch(self._events(documents.rows))
        if documents.framed:
            self._take_ids_from_keys(batch, documents, events)
        label_errors: RowErrors = {}
        labels = self._labels(events, label_errors)
        decoded = Decoded(batch, events, labels, None, documents.errors, label_errors)
        if documents.framed:
            decoded.rewritten = {row: documents.rows[row] for row in documents.framed}
        if self._names.label_weight:
            decoded.weights = self._weights(decoded, self._names.label_weight)
        if feedback:
            self._read_keys(decoded)
            self._read_retractions(decoded)
        return decoded

    def warm_up(self) -> None:
        warm_up()

    def decode_stored(self, values: Sequence[bytes]) -> list[Event]:
        return self._events(cast(list[Document], list(map(loads, values))))

    def without_label(self, event: Event, new_id: int | None) -> bytes:
        """The first half of a labeled event, as it would be sent if its label came later."""
        identifier = event.get(self._names.id) if new_id is None else new_id
        return orjson.dumps(event | {self._names.id: identifier, self._names.label: None})

    def label_alone(self, event: Event, new_id: int | None) -> bytes:
        """The second half."""
        identifier = event.get(self._names.id) if new_id is None else new_id
        feedback = {name: event.get(name) for name in (self._names.label, self._names.label_weight) if name}
        return orjson.dumps(feedback | {self._names.id: identifier})

    def _events(self, documents: list[Document]) -> list[Event]:
        if self._fields.paths:
            return list(map(self._fields.event, documents))
        return cast(list[Event], documents)

    def _take_ids_from_keys(self, batch: Batch, documents: Documents, events: EventBatch) -> None:
        for row, identifier in enumerate(events.values(self._names.id)):
            if identifier is not None or row in documents.errors or not (key := batch.record(row).key):
                continue
            try:
                held = self._reader.key(key)
            except EventError as error:
                documents.errors[row] = error
                continue
            if isinstance(held, dict):
                held = next(iter(held.values())) if len(held) == 1 else orjson.dumps(held).decode()
            if not isinstance(held, bytes):
                events.rows[row][self._names.id] = held

    def _labels(self, events: EventBatch, errors: RowErrors) -> list[str | None]:
        given = events.values(self._names.label)
        try:
            if self._clean_labels.issuperset(given):
                return cast(list[str | None], given)
        except TypeError:  # a list or an object
            pass
        labels = _parse_each(label_text, given, errors)
        if len(self._clean_labels) < _LABELS_KEPT:
            self._clean_labels.update(labels)
        return labels

    def _weights(self, decoded: Decoded, name: str) -> list[float | None]:
        given: list[object] = [None] * len(decoded.labels)
        for row, label in enumerate(decoded.labels):
            event = decoded.events.rows[row]
            if label is not None and name in event:
                given[row] = event[name]
                value = decoded.batch.values[row] or b""
                # As a reading an infinity is missing, but here it is bad.
                if given[row] is None and row not in decoded.rewritten and may_hold_infinity(value):
                    given[row] = self._fields.event(cast(Document, loads(value, b'"Infinity"')))[name]
        return _parse_each(label_weight, given, decoded.label_errors)

    def _read_keys(self, decoded: Decoded) -> None:
        ids = decoded.events.values(self._names.id)
        decoded.keys = keys = [  # short strings and integers, which nearly all ids are, need no `ledger_key`
            each.strip() if type(each) is str and len(each) <= LONGEST_KEY else str(each) if type(each) is int else ""
            for each in ids
        ]
        if all(keys):
            return
        for row in [row for row, key in enumerate(keys) if not key]:
            try:
                keys[row] = ledger_key(ids[row], None if ids[row] else decoded.batch.key(row))
            except EventError as error:
                decoded.feedback_errors[row] = error

    def _read_retractions(self, decoded: Decoded) -> None:
        events = decoded.events
        for row in [row for row, event in enumerate(events.rows) if RETRACT in event]:
            try:
                if truth(events.value(row, RETRACT)):
                    decoded.retractions.add(row)
            except ValueError as expected:
                decoded.feedback_errors.setdefault(row, EventError("bad_value", f"{RETRACT!r} must be {expected}"))


def _parse_each(
    parse: Callable[[object], _Value | None], values: list[object], errors: RowErrors
) -> list[_Value | None]:
    parsed: list[_Value | None] = [None] * len(values)
    for row, value in enumerate(values):
        if value is not None:
            try:
                parsed[row] = parse(value)
            except EventError as error:
                errors[row] = error
    return parsed
