"""The codec for events in JSON.

An event is stored as the bytes that came, unless it was unwrapped or its reading made changes. Then it is stored as
the JSON list `[document, changes]`, which no record can be mistaken for; see `schema.reading`. If it has a mask, that
is a third item.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import compress
from typing import TypeVar, cast

import orjson

from streamnb.codecs.digests import digests
from streamnb.codecs.json_columns import ColumnDecoder
from streamnb.codecs.json_text import check_limits, parse_documents, warm_up
from streamnb.codecs.mail.records import mail_documents
from streamnb.compiled import Array
from streamnb.errors import EventError
from streamnb.records import Batch
from streamnb.schema.decoded import Decoded
from streamnb.schema.envelopes import key_id
from streamnb.schema.event_settings import ERASE, RETRACT, EventSettings, Limits
from streamnb.schema.events import Document, Event, EventBatch, RowErrors, with_mask
from streamnb.schema.fields import Fields
from streamnb.schema.lenient_json import loads, may_hold_infinity
from streamnb.schema.paths import Unpacker
from streamnb.schema.sources import SOURCE, id_of, with_source
from streamnb.schema.stored import Stored
from streamnb.schema.times import milliseconds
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

    def __init__(self, fields: Fields, names: EventSettings, limits: Limits) -> None:
        self._fields = fields
        self._names = names
        self._id_field = names.id_field
        self._limits = limits
        self._columns = ColumnDecoder(fields, limits)
        self._clean_labels: set[object] = {None}  # strings known to be their own `label_text`

    def decode(self, batch: Batch, feedback: bool = False) -> Decoded:
        record_errors = {row: EventError(*fault) for row, fault in batch.faults.items()}
        if self._fields.are_columns:
            events = self._fields.events(self._columns.decode(batch.values, record_errors))
            decoded = Decoded(batch, events, [], None, record_errors, {})
        else:
            decoded = self._enter_documents(batch, record_errors)
        decoded.labels = self._labels(decoded.events, decoded.label_errors)
        if self._names.label_weight:
            decoded.weights = self._weights(decoded, self._names.label_weight)
        if name := self._names.time_field:
            decoded.times = _parse_each(milliseconds, decoded.events.values(name), decoded.event_errors)
        if feedback:
            self._read_keys(decoded)
            self._read_erasures(decoded)
        self._read_retractions(decoded)
        return decoded

    def warm_up(self) -> None:
        warm_up()
        digests([], [])

    def keys(self, decoded: Decoded, rows: Sequence[int]) -> list[str]:
        return [decoded.keys[row] for row in rows] if decoded.keys else self._field_keys(decoded, rows)

    def digests(self, decoded: Decoded, rows: Sequence[int]) -> tuple[Sequence[int], Array]:
        keys = self.keys(decoded, rows)
        if not all(keys):
            rows = list(compress(rows, keys))
            keys = list(filter(None, keys))
        values = cast(list[bytes], decoded.batch.values)
        documents = [values[row] or b"" for row in rows]
        if self._names.unwrap:
            # A database's row may be updated back to what it was, and only the envelope tells that from a repeat.
            for place, row in enumerate(rows):
                if row in decoded.rewritten and row not in decoded.updates:
                    documents[place] = orjson.dumps(decoded.rewritten[row][0])
        return rows, digests(keys, documents)

    def stored_digest(self, key: str, value: bytes) -> int:
        return int(digests([key], [orjson.dumps(self.document(value))])[0])

    def marks(self, key: str, value: bytes) -> list[int]:
        (event,), _ = self.read_again([value])
        features = {name: each for name, each in event.items() if self._fields.config_key(name)}
        reserved = self._names.reserved_fields
        fields = {name: each for name, each in self.document(value).items() if name not in reserved}
        return list(digests([id_of(key)] * 2, [orjson.dumps(features), orjson.dumps(fields)]).tolist())

    def decode_stored(self, values: Sequence[bytes]) -> list[Event]:
        parsed = list(map(loads, values))
        if not self._fields.paths and {dict}.issuperset(map(type, parsed)):
            return cast(list[Event], parsed)
        plain = self._fields.reader.plain
        return [
            with_mask(Event(plain(document, Unpacker()) | changes), mask)
            for document, changes, mask in map(Stored.of, parsed)
        ]

    def read_again(self, values: Sequence[bytes]) -> tuple[list[Event], Sequence[bytes]]:
        reader = self._fields.reader
        parsed = list(map(loads, values))
        if self._fields.reads_verbatim and {dict}.issuperset(map(type, parsed)):
            return cast(list[Event], parsed), values
        events = []
        restored = []
        for value, (document, earlier, mask) in zip(values, map(Stored.of, parsed)):
            event, changes = reader.read(document, Unpacker(), earlier)
            events.append(with_mask(event, mask))
            restored.append(value if changes == earlier else orjson.dumps([document, changes, *filter(None, [mask])]))
        return events, restored

    def is_order(self, event: Event) -> bool:
        names = [RETRACT] if ERASE in self._fields.known else [RETRACT, ERASE]
        try:
            return any(truth(event[name]) for name in names if name in event)
        except ValueError:  # it is no plain event either
            return True

    def document(self, value: bytes) -> Document:
        return Stored.of(loads(value))[0]

    def without_label(self, decoded: Decoded, row: int, new_id: int | None) -> bytes:
        """The first half of a labeled event, as it would be sent if its label came later."""
        identifier: Document = {} if new_id is None else {self._id_field: new_id}
        return self._edited(decoded, row, identifier | dict.fromkeys(self._names.label_fields))

    def with_label(self, decoded: Decoded, row: int, label: str, weight: float | None) -> bytes:
        """An event as it would be sent if it carried this label."""
        changes: Document = {self._names.label_field: label}
        if self._names.label_weight and weight is not None:
            changes[self._names.label_weight] = weight
        return self._edited(decoded, row, changes)

    def _edited(self, decoded: Decoded, row: int, changes: Document) -> bytes:
        event = decoded.events.rows[row]
        document, _ = decoded.document_and_changes(row)
        edited = document | self.identity(event) | changes
        return orjson.dumps({"op": "u", "after": edited} if row in decoded.updates else edited)

    def label_alone(self, event: Event, new_id: int | None) -> bytes:
        """The second half."""
        identity = self.identity(event) if new_id is None else {self._id_field: new_id}
        feedback = {name: event.get(name) for name in (self._names.label_field, self._names.label_weight) if name}
        return orjson.dumps(feedback | identity)

    def identity(self, event: Event) -> Document:
        """The fields by which another record can name this event."""
        source = {SOURCE: event[SOURCE]} if self._names.source_field in event else {}
        return {self._id_field: event.get(self._id_field)} | source

    def _enter_documents(self, batch: Batch, errors: RowErrors) -> Decoded:
        """Envelopes and paths differ from document to document, so each is read by itself."""
        if self._names.unwrap == "mail":
            rows = cast(list[Event], mail_documents(batch, self._names, self._limits, errors))
        else:
            rows = cast(list[Event], parse_documents(batch.values, self._limits, errors))
        decoded = Decoded(batch, EventBatch(rows), [], None, errors, {})
        for row, document in enumerate(rows):
            if batch.values[row] is not None and row not in errors:
                try:
                    rows[row] = self._read_event(decoded, row, document)
                except EventError as error:
                    errors[row] = error
                    rows[row] = Event({})
        return decoded

    def _read_event(self, decoded: Decoded, row: int, sent: Document) -> Event:
        fields = self._fields
        unpacker = fields.new_unpacker()
        if not self._names.unwrap:
            if not fields.reader.makes_changes:
                return fields.reader.plain(sent, unpacker)
            event, changes = fields.reader.read(sent, unpacker)
            if changes:
                decoded.rewritten[row] = sent, changes
            return event
        document, is_update, identifier, source = fields.unwrap(sent, unpacker)
        if document is None:
            decoded.deletes.add(row)
            return Event({})
        if is_update:
            decoded.updates.add(row)
        event, changes = fields.reader.read(document, unpacker)
        decoded.rewritten[row] = document, changes
        if event.get(self._id_field) in (None, ""):
            if identifier is None and self._names.source_field:  # CloudEvents' binary mode has both in headers
                identifier, source = (_header(decoded.batch, row, name) for name in ("ce_id", SOURCE))
            if identifier is None:
                identifier, source = _id_in_key(decoded.batch, row, unpacker), None
                decoded.named_by_key.add(row)
            if identifier is not None:
                event[self._id_field] = changes[self._id_field] = identifier
            if source and event.get(SOURCE) is None:
                event[SOURCE] = changes[SOURCE] = source
                decoded.implied_sources.add(row)
        return event

    def _labels(self, events: EventBatch, errors: RowErrors) -> list[str | None]:
        given = events.values(self._names.label_field)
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
        rows = list(compress(range(len(given)), decoded.labels))
        for row, weight in zip(rows, decoded.events.values_at(rows, name)):
            given[row] = weight
            value = decoded.batch.values[row] or b""
            # As a reading an infinity is missing, but here it is bad.
            if weight is None and may_hold_infinity(value):
                with suppress(EventError):
                    given[row] = self._fields.event(cast(Document, loads(value, b'"Infinity"'))).get(name)
        return _parse_each(label_weight, given, decoded.label_errors)

    def _read_keys(self, decoded: Decoded) -> None:
        ids = decoded.events.values(self._id_field)
        keys, others = _usual_keys(ids)
        for row in others:
            try:
                keys[row] = ledger_key(ids[row], None if ids[row] else decoded.batch.key(row))
            except EventError as error:
                decoded.feedback_errors[row] = error
        decoded.keys = self._with_sources(decoded, range(len(keys)), keys)

    def _field_keys(self, decoded: Decoded, rows: Sequence[int]) -> list[str]:
        """The keys that id fields give, or "". Without feedback a record's own key may name a line, not an event."""
        ids = decoded.events.values_at(rows, self._id_field)
        if decoded.named_by_key:
            ids = [None if row in decoded.named_by_key else each for row, each in zip(rows, ids)]
        if ids.count(None) == len(ids):
            return [""] * len(ids)
        keys, others = _usual_keys(ids)
        for place in others:
            keys[place] = ""
            with suppress(EventError):
                keys[place] = "" if ids[place] is None else ledger_key(ids[place], None)
        return self._with_sources(decoded, rows, keys)

    def _with_sources(self, decoded: Decoded, rows: Sequence[int], keys: list[str]) -> list[str]:
        if not self._names.source_field:
            return keys
        sources = decoded.events.values_at(rows, SOURCE)
        return [with_source(key, str(source)) if key and source else key for key, source in zip(keys, sources)]

    def _read_retractions(self, decoded: Decoded) -> None:
        given = decoded.events.values(RETRACT)
        if given.count(None) == len(given):
            return
        for row, value in enumerate(given):
            try:
                if truth(value):
                    decoded.retractions.add(row)
            except ValueError as expected:
                decoded.feedback_errors.setdefault(row, EventError("bad_value", f"{RETRACT!r} must be {expected}"))

    def _read_erasures(self, decoded: Decoded) -> None:
        if ERASE in self._fields.known:
            return
        for row in compress(range(len(decoded.labels)), decoded.events.values(ERASE)):
            others = Event(dict(decoded.events.rows[row]))
            with suppress(ValueError):
                if truth(others.pop(ERASE)) and not self._fields.has_feature_value(others):
                    decoded.erasures.add(row)


def split_records(body: bytes, limits: Limits, most: int) -> tuple[list[bytes], bool]:
    """The records in one JSON value, and whether that was a list of them. Raises EventError."""
    if not body.lstrip().startswith(b"["):
        return [body], False
    check_limits(body, limits.model_copy(update={"max_event_bytes": len(body), "max_depth": limits.max_depth + 1}))
    items = cast(list[object], loads(body))
    if len(items) > most:
        raise EventError("too_large", f"a list may hold at most {most:,} records")
    return list(map(orjson.dumps, items)), True


def _header(batch: Batch, row: int, name: str) -> str | None:
    value = dict(batch.record(row).headers).get(name)
    return value.decode(errors="backslashreplace") if value else None


def _id_in_key(batch: Batch, row: int, unpacker: Unpacker) -> object:
    with suppress(EventError):  # a key that cannot be read is only a fault where an id is needed
        return key_id(key, unpacker) if (key := batch.key(row)) else None
    return None


def _usual_keys(ids: list[object]) -> tuple[list[str], list[int]]:
    """The keys of short strings and integers, which nearly all ids are, and the places that need `ledger_key`."""
    keys = [
        each.strip() if type(each) is str and len(each) <= LONGEST_KEY else str(each) if type(each) is int else ""
        for each in ids
    ]
    if all(keys) and "\0" not in "".join(keys):
        return keys, []
    return keys, [place for place, key in enumerate(keys) if not key or "\0" in key]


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
