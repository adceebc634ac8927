"""What other threads ask of a running pipeline. None of it changes anything; call it during a turn at the model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamnb.errors import EventError
from streamnb.model import ops
from streamnb.model.admission import Admission
from streamnb.model.explain import Reason, reasons
from streamnb.model.ops import Ops
from streamnb.pipeline.join.plain_join import retractions_refused
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Batch
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch, RowErrors

_NO_QUESTION = "a record with a label, `retract` or `erase` would change the model; send it to /v1/events"


def predict(pipeline: Pipeline, batch: Batch, explain: int, will_remember: bool = False) -> tuple[Decoded, bytes]:
    """The lines that the stream would give if each event were its next. Raises the first bad event's error."""
    model = pipeline.model
    needs_keys = will_remember or pipeline.ledger is not None
    decoded = pipeline.decode(batch, feedback=needs_keys)
    events = decoded.events
    errors = decoded.event_errors | model.unusable_rows(events)
    if will_remember and pipeline.settings.feedback:
        errors |= decoded.feedback_errors
    for row, event in enumerate(events.rows):
        if decoded.labels[row] is not None or row in decoded.label_errors or pipeline.codec.is_order(event):
            errors[row] = EventError("not_an_event", _NO_QUESTION)
    _raise_the_first(pipeline, decoded, errors | decoded.record_errors)
    joined = pipeline.joiner.as_questions(decoded, follow_on=will_remember)
    lines = []
    watched, paging = pipeline.watch_and_derive(decoded, joined, changes=False)
    for segment in ops.apply(
        model, joined.ops, learn=False, explain=explain > 0, pace=pipeline.pace_of_questions, watcher=pipeline.watcher
    ):
        watched.flag(segment)
        predictions = pipeline.emitter.decide(decoded, joined, segment, spends=False)
        if paging:
            paging.look_up(predictions)
        lines.append(pipeline.emitter.encode(decoded, joined, segment, predictions, watched, explain))
    return decoded, b"".join(lines)


def check(pipeline: Pipeline, batch: Batch) -> Decoded:
    """Raise the first error that the stream would find in these records whatever came before them."""
    model = pipeline.model
    has_ledger = pipeline.settings.feedback is not None
    decoded = pipeline.decode(batch, feedback=True)
    verdicts = pipeline.joiner.verdicts.read(decoded)
    errors = decoded.event_errors | model.unusable_rows(decoded.events)
    admission = Admission(model)
    for row, (label, event) in enumerate(zip(decoded.labels, decoded.events.rows)):
        is_bare_label = label is not None and not model.fields.has_feature_value(event)
        is_feedback = is_bare_label or row in verdicts or row in decoded.retractions or row in decoded.erasures
        if decoded.is_tombstone(row) or (has_ledger and is_feedback):
            errors.pop(row, None)
        try:
            if label is not None:
                admission.check_declared(label)
        except EventError as error:
            errors[row] = error
    if has_ledger:
        errors |= decoded.feedback_errors
    else:
        errors = retractions_refused(decoded, model.fields) | errors
    for row, reading in enumerate(pipeline.assembler.readings(decoded) if pipeline.assembler else ()):
        if isinstance(reading, EventError):
            errors[row] = reading
        elif reading:
            errors.pop(row, None)
    _raise_the_first(pipeline, decoded, errors | decoded.label_errors | decoded.record_errors)
    return decoded


def is_only_feedback(pipeline: Pipeline, batch: Batch) -> bool:
    """Whether none of these records has a feature."""
    if pipeline.assembler:  # a reading's feature is only named by its tag
        return False
    events = (event for piece in pipeline.slices(batch) for event in pipeline.codec.decode(piece).events.rows)
    return not any(map(pipeline.model.fields.has_feature_value, events))


class Explained(NamedTuple):
    event: Event
    terms: list[Reason]  # all of them, the largest first


def explanations(pipeline: Pipeline, stored: Sequence[bytes]) -> list[Explained]:
    """Of stored events, toward the alert's classes or else the likeliest, by the model as it is now."""
    model = pipeline.model
    events = EventBatch(pipeline.codec.read_again(stored)[0])
    about = pipeline.alert_classes
    found: list[Explained] = []
    for segment in ops.apply(
        model, Ops(events, [None] * len(events)), learn=False, explain=True, watcher=pipeline.watcher
    ):
        found += map(Explained, segment.events.rows, reasons(segment, np.arange(len(segment.events)), about))
    return found


def _raise_the_first(pipeline: Pipeline, decoded: Decoded, errors: RowErrors) -> None:
    if errors:
        row = min(errors)
        error = pipeline.model.fields.worded(errors[row], decoded.events.rows[row])
        place = f"item {row} of the list: " if len(decoded.labels) > 1 else ""
        raise EventError(error.reason, place + error.message)
