"""Turning what a slice did into notes for the casebook. The rules, and why:

1. **Notes are made in the pipeline**, and not from its results, which a replay discards.
2. **An event that is no case costs next to nothing**: at most its record's time, where it has no field for that.
3. **A case shows the version of its event that a label would teach**, which is the ledger's.
4. **A label that says who sent it always leaves a note**, even if it changes nothing. So its sender can tell when it
   has been dealt with.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, count
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import orjson

from streamnb.errors import EventError
from streamnb.model.features.base import Observed
from streamnb.model.model import Model
from streamnb.pipeline.cases.notes import (
    LEARNED,
    UNCHANGED,
    WAITING,
    Arrivals,
    Case,
    EpisodeState,
    Erasure,
    Expiry,
    Note,
    Verdict,
    Withdrawal,
)
from streamnb.pipeline.cases.terms import fact, terms_of
from streamnb.pipeline.decide.review import Queued, Review
from streamnb.pipeline.emit import Predictions
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.past.episodes import Episode
from streamnb.records import TIMESTAMP, Batch, DeadLetter
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.event_settings import ACTION, BY
from streamnb.schema.events import Event
from streamnb.schema.times import milliseconds
from streamnb.schema.values import as_text, whole_characters

LONGEST_NAME = 100  # of a person


class Sender(NamedTuple):
    """What a label says of where it came from."""

    by: str | None = None
    action: str | None = None
    seen: str | None = None

    def as_field(self) -> dict[str, str]:
        """Return it as the console sends it: in one field of streamnb's own, since `by` may be a feature."""
        return {ACTION: orjson.dumps(list(self)).decode()}


class _Predicted(NamedTuple):
    line: bytes
    is_alert: bool
    is_for_review: bool


_NOBODY = Sender()
_NO_CASE = _Predicted(b"", False, False)


def text_features(model: Model) -> list[str]:
    return [each.name for part in model.feature_models if part.observed_as is Observed.TEXT for each in part.features]


class Clerk:
    def __init__(
        self,
        codec: Codec,
        model: Model,
        review: Review | None,
        file: Callable[[list[Note]], None],
        is_shared: bool = False,
    ) -> None:
        """`file` takes each slice's notes. A cluster's casebook `is_shared`, and gets none about one ledger."""
        self._codec = codec
        self._model = model
        self._news: list[tuple[str, Queued | None]] = []
        if review:
            review.queue.news = self._news
        self._file = file
        self._is_shared = is_shared
        self.events = 0  # that have entered the ledger
        self._predicted: dict[int, _Predicted] = {}  # by op, in the present slice

    def note_predictions(self, predictions: Predictions, lines: bytes) -> None:
        alerts, reviews = set(predictions.alerts.nonzero()[0].tolist()), set(predictions.reviews)
        split = lines.split(b"\n") if alerts or reviews else []
        for place in alerts | reviews:
            self._predicted[predictions.ops[place]] = _Predicted(split[place], place in alerts, place in reviews)

    def note_slice(self, decoded: Decoded, joined: Joined, ledger: Ledger, episodes: list[Episode]) -> None:
        """Call this once the ledger's store has all of the slice."""
        by_row: list[tuple[int, Note]] = [*self._cases(decoded, joined, ledger), *self._labels(decoded, joined, ledger)]
        by_row += [(row, Erasure(decoded.keys[row])) for row in decoded.erasures if row < joined.records]
        by_row.sort(key=itemgetter(0))
        notes = [note for _, note in by_row] + list(self._queued_otherwise(decoded, joined, ledger))
        notes += [_episode(each, ledger.next_number - 1) for each in episodes]
        if not self._is_shared:  # a cluster has more dead letters to come, and so asks for the `failures` itself
            failures = self.failures(joined.dead, ledger.next_number)
            notes = [Expiry(ledger.oldest_number), *_arrivals(decoded, joined), *notes, *failures]
        self.events += len(joined.new_events)
        self._predicted = {}
        self._file(notes)

    def failures(self, letters: Sequence[DeadLetter], number: int) -> list[Note]:
        """Return a note for each of these that was a label or a retraction, rather than an event."""
        if not letters:
            return []
        decoded = self._codec.decode(Batch.of([letter.record for letter in letters]), feedback=True)
        rows = [row for row in _feedback_rows(decoded, len(letters)) if not self._has_features(decoded, row)]
        notes: list[Note] = []
        for row, sender in zip(rows, self._senders(decoded, rows)):
            _, reason, message = letters[row]
            said = decoded.keys[row], number, _time_of_label(decoded, row), reason, decoded.labels[row]
            notes.append(Verdict(*said, *sender, message=whole_characters(message)))
        return notes

    def _cases(self, decoded: Decoded, joined: Joined, ledger: Ledger) -> Iterator[tuple[int, Note]]:
        ops = sorted(self._predicted.keys() | joined.edits.keys())
        if not ops:
            return
        new = dict(zip(joined.new_events, count(joined.first_number)))
        numbers = {op: ledger.numbers.get(decoded.keys[joined.rows[op]], -1) for op in ops}
        # Of the others, the event has expired or been erased already.
        ops = [op for op, number in numbers.items() if number >= 0 and new.get(op, number) == number]
        rows = joined.rows_of(ops)
        of_new = iter(decoded.stored(row for op, row in zip(ops, rows) if op in new))
        values = [next(of_new) if op in new else ledger.store.recall([numbers[op]], 1)[numbers[op]].value for op in ops]
        for op, row, value, event in zip(ops, rows, values, self._codec.decode_stored(values)):
            line, is_alert, is_for_review = self._predicted.get(op, _NO_CASE)
            episode = as_text(orjson.loads(line).get("episode")) if b'"episode"' in line else None
            words, facts = terms_of(self._without_derived(event))
            text = self._text(event) if is_for_review or op not in new else ""
            partition = "{}:{}".format(*decoded.batch.record(row)) if self._is_shared else None
            said = decoded.keys[row], numbers[op], decoded.time_of(row), is_alert, is_for_review, partition, episode
            yield row, Case(*said, line, value, words, facts, text)

    def _queued_otherwise(self, decoded: Decoded, joined: Joined, ledger: Ledger) -> Iterator[Note]:
        """Yield the changes to the review queue that are not just a prediction's, an edit's or a label's."""
        if not self._news:
            return
        news = self._news.copy()
        self._news.clear()
        ops = {op for op, each in self._predicted.items() if each.is_for_review} | joined.edits.keys()
        expected = Counter(decoded.keys[joined.rows[op]] for op in ops)
        labeled = {each.key for each in joined.relabeled.values()}
        for key, queued in news:
            expected[key] -= queued is not None
            if queued and expected[key] < 0:
                yield from self.recalled([(key, queued)], ledger)
            elif not queued and key not in labeled and key in ledger.numbers:
                yield Withdrawal(key)

    def recalled(self, queued: list[tuple[str, Queued]], ledger: Ledger) -> Iterator[Note]:
        """Yield the cases of remembered events that were queued for review after their time."""
        field = self._model.spec.events.time_field
        for key, (line, value) in queued:
            if key in ledger.numbers:
                (event,) = self._codec.decode_stored([value])
                time = None
                with suppress(EventError):
                    time = milliseconds(event.get(field)) if field else None
                said = key, ledger.numbers[key], time, False, True, None, None, line, value
                yield Case(*said, *terms_of(self._without_derived(event)), self._text(event), is_recalled=True)

    def _without_derived(self, event: Event) -> Event:
        fields = self._model.fields
        if not (fields.derived or self._model.spec.history):
            return event
        return Event({name: value for name, value in event.items() if not fields.is_derived(name)})

    def _text(self, event: Event) -> str:
        texts = (event.get(name) for name in text_features(self._model))
        return whole_characters("\n".join(text for text in texts if isinstance(text, str)))

    def _labels(self, decoded: Decoded, joined: Joined, ledger: Ledger) -> Iterator[tuple[int, Note]]:
        """A new event's own label needs no note unless the event is a case: the ledger has all that is known of it."""
        rows = _feedback_rows(decoded, len(decoded.labels))
        if not (rows or joined.relabeled):
            return
        senders = dict(zip(rows, self._senders(decoded, rows)))
        learned: dict[tuple[int, str], Verdict] = {}  # by row and key. It may take two ops, to unlearn and to learn
        ops, update_seq = joined.ops, self._model.update_seq
        for op, (key, entry, _) in joined.relabeled.items():
            if op in joined.feedback or op in joined.edits or op in self._predicted:
                row, label = joined.rows[op], ops.labels[op]
                earlier = ops.unlearn[op].label if op in ops.unlearn else None
                if (row, key) in learned:
                    earlier = learned[row, key].earlier
                by, action, seen = senders.get(row, _NOBODY) if label == decoded.labels[row] else _NOBODY
                time = _time_of_label(decoded, row)
                learned[row, key] = Verdict(
                    key, entry.number, time, LEARNED, label, by, action, seen, earlier, update_seq
                )
        for (row, _), note in learned.items():
            if row not in decoded.erasures and (row in senders or note.label != note.earlier):
                yield row, note
        signed = {row: each for row, each in senders.items() if each is not _NOBODY}
        for row, _ in learned if signed else ():
            signed.pop(row, None)
        if signed:
            yield from self._unlearned(decoded, joined, ledger, signed)

    def _unlearned(
        self, decoded: Decoded, joined: Joined, ledger: Ledger, senders: dict[int, Sender]
    ) -> Iterator[tuple[int, Note]]:
        rejected = {letter.record[:3] for letter in joined.dead}
        waited = {each.key for each in joined.waits if each.record}
        for row, sender in senders.items():
            key = decoded.keys[row]
            if row >= joined.records or decoded.batch.record(row)[:3] in rejected or self._has_features(decoded, row):
                continue
            if self._is_shared and (key in waited or key not in ledger.numbers):  # the worker that holds it will say
                continue
            outcome = WAITING if key in waited and decoded.labels[row] else UNCHANGED
            said = key, ledger.next_number, _time_of_label(decoded, row), outcome, decoded.labels[row]
            yield row, Verdict(*said, *sender)

    def _senders(self, decoded: Decoded, rows: list[int]) -> list[Sender]:
        names = decoded.events.values_at(rows, BY) if BY not in self._model.fields.plain else [None] * len(rows)
        actions = decoded.events.values_at(rows, ACTION)
        return [_NOBODY if by is None and action is None else _sender(by, action) for by, action in zip(names, actions)]

    def _has_features(self, decoded: Decoded, row: int) -> bool:
        return self._model.fields.has_feature_value(decoded.events.rows[row])


def _feedback_rows(decoded: Decoded, stop: int) -> list[int]:
    rows = list(compress(range(stop), decoded.labels))
    if decoded.retractions:
        rows = sorted({*rows, *(row for row in decoded.retractions if row < stop)})
    return rows


def _sender(by: object, action: object) -> Sender:
    """These are only for show, so a label is none the worse for a bad one."""
    with suppress(ValueError, TypeError):
        name, *rest = map(as_text, orjson.loads(action) if isinstance(action, str) else [by])
        return Sender(name and name[:LONGEST_NAME], *rest)
    return _NOBODY


def _episode(episode: Episode, number: int) -> Note:
    words, facts = terms_of(episode.group)
    words += "\n" + terms_of({"id": episode.id, "features": [each["feature"] for each in episode.reasons]}).words
    group = [fact(name, value) for name, value in episode.group.items() if value]
    earlier_alerts = max(episode.alerts - 1, 0) if episode.change == "opened" else 0
    said = episode.id, number, episode.first, episode.last, episode.change != "closed"
    return EpisodeState(*said, episode.line(), (words, facts), group, earlier_alerts)


def _time_of_label(decoded: Decoded, row: int) -> int | None:
    """A label seldom has the events' time field."""
    return decoded.time_of(row) or decoded.sent_at(row)


def _arrivals(decoded: Decoded, joined: Joined) -> list[Note]:
    if decoded.times or not joined.new_events or decoded.batch.is_from_a_file:
        return []
    records = map(decoded.batch.record, joined.rows_of(joined.new_events))
    times = np.fromiter(map(TIMESTAMP, records), "<i8", len(joined.new_events))
    return [Arrivals(joined.first_number + len(times) - 1, times.tobytes())] if times.any() else []
