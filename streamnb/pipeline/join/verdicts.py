"""Reading a *verdict*: one label, or its retraction, for all the parts of a lot or all the events of a span of time.

Lots and groups are known by digests of their values, so that a verdict keeps nothing about a person.
"""

from contextlib import suppress
from hashlib import blake2b

import orjson

from streamnb.errors import EventError, shown
from streamnb.pipeline.join.lot_store import Verdict
from streamnb.pipeline.join.pieces import Given
from streamnb.pipeline.pipeline_settings import FeedbackSettings, PipelineSettings
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.reading import is_empty
from streamnb.schema.times import iso, milliseconds
from streamnb.schema.values import as_text

IN_BULK = "in_bulk"  # true in a record by id that is one of many for a group, as those of `streamnb label` are


class VerdictReader:
    """
    >>> feedback = {"lot": "lot", "lot_verdict": "all"}
    >>> reader = VerdictReader(PipelineSettings.read({"features": {"weight": "number"}, "feedback": feedback}))
    >>> reader.lot_of(Event({"lot": 17})) == reader.lot_of(Event({"lot": "17"})), reader.lot_of(Event({}))
    (True, None)
    """

    def __init__(self, settings: PipelineSettings) -> None:
        feedback = settings.feedback or FeedbackSettings()
        self._lot = feedback.lot
        self._span = feedback.span or []
        self._doubts = settings.alert if feedback.lot_verdict == "any" else None
        self._names = settings.events
        self._given = Given(settings.features, settings.spec.new_fields())
        self._groups = sorted({*_group_fields(settings), *filter(None, [self._lot])})
        self._own_fields = {*self._span, *(self._groups if self._span else [self._lot])}
        self.is_used = bool(self._lot or self._span)

    def lot_of(self, event: Event) -> int | None:
        return digest_of(event, self._lot) if self._lot else None

    def read(self, decoded: Decoded) -> dict[int, Verdict | None]:
        """Return the verdicts by row, with None for one that is still to come. Those rows no longer have keys.

        A bad one gets a feedback error instead.
        """
        verdicts: dict[int, Verdict | None] = {}
        ids = decoded.events.values(self._names.id_field) if self.is_used else []
        for row, identifier in enumerate(ids):
            if (is_empty(identifier) or row in decoded.named_by_key) and self._is_verdict(decoded, row):
                decoded.keys[row] = ""
                decoded.feedback_errors.pop(row, None)
                try:
                    verdicts[row] = self._verdict(decoded, row)
                except EventError as error:
                    decoded.feedback_errors[row] = error
        return verdicts

    def _is_verdict(self, decoded: Decoded, row: int) -> bool:
        event = decoded.events.rows[row]
        is_still_to_come = self._names.label_field in event and not decoded.keys[row]
        if not (decoded.labels[row] or row in decoded.retractions or is_still_to_come):
            return False
        if all(_value(event, name) is None for name in [self._lot, *self._span] if name):
            return False
        return self._given.in_record(decoded, row).keys() <= self._own_fields

    def _verdict(self, decoded: Decoded, row: int) -> Verdict | None:
        event = decoded.events.rows[row]
        label = None if row in decoded.retractions else decoded.labels[row]
        if label is None and row not in decoded.retractions:
            return None
        weight = decoded.weights[row] if decoded.weights else None
        defaults = self._given.defaults.keys() - self._given.in_record(decoded, row).keys()
        named = {name: _digest(event, name) for name in self._groups if name not in defaults}
        group = tuple((name, digest) for name, digest in named.items() if digest is not None)
        lot = named.get(self._lot or "")
        is_doubt = bool(label and lot is not None and self._doubts and self._doubts.watches(label))
        if lot is not None and all(_value(event, name) is None for name in self._span):
            return Verdict(lot, label, weight, is_doubt)
        start, end = self._times(event)
        return Verdict(_hashed([start, end, group]), label, weight, is_doubt, start, end, group)

    def _times(self, event: Event) -> tuple[int, int]:
        if not self._span:
            raise EventError("bad_value", f"{shown(self._lot)} (feedback.lot) has no value")
        times = []
        for name in self._span:
            try:
                moment = milliseconds(_value(event, name))
            except EventError as error:
                raise EventError(error.reason, f"{shown(name)} (feedback.span): {error.message}") from None
            if moment is None:
                raise EventError("bad_span", f"a span needs both of its times, and {shown(name)} has none")
            times.append(moment)
        start, end = times
        if end < start:
            raise EventError("bad_span", f"the span ends at {iso(end)}, before it starts at {iso(start)}")
        return start, end


def fits(verdict: Verdict, event: Event) -> bool:
    """Whether an event is of a span's group."""
    return all(digest_of(event, name) == digest for name, digest in verdict.group)


def digest_of(event: Event, name: str) -> int | None:
    """Return the digest of a field's value, or None if it has none that could name a group."""
    with suppress(EventError):
        return _digest(event, name)
    return None


def _digest(event: Event, name: str) -> int | None:
    value = _value(event, name)
    try:
        text = as_text(value)
    except ValueError as expected:
        raise EventError("bad_value", f"{shown(name)} must be {expected}, not {shown(value)}") from None
    return None if text is None else _hashed(text)


def _hashed(value: object) -> int:
    return int.from_bytes(blake2b(orjson.dumps(value), digest_size=8).digest(), signed=True)


def _value(event: Event, name: str) -> object:
    value = find(event, name, Unpacker())
    return None if value is ABSENT or is_empty(value) else value


def _group_fields(settings: PipelineSettings) -> list[str]:
    tables = settings.tags, settings.history, settings.episodes, *settings.features.values()
    return [name for table in tables for name in getattr(table, "per", None) or ()]
