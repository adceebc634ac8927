"""The ledger as JSON Lines that the same config reads: its labeled events, or its whole history.

A history has each event, and each late label, retraction and edit, in the order in which they came. Its rules:

1. **It ends with the labels that stand.** One that `restore` has undone is left out.
2. **A label follows the version of its event that it teaches.** Other versions between the first and the last are
   not kept.
3. **A label whose place is not known follows its event at once**, and is counted, since that flatters the model.
4. **Derived fields are left to the replay**, so that an edit to them can be tried, unless they are counts and the
   events have no time field. The labeled events alone are too few to work any out from, so that export has them all.
"""

import heapq
from collections.abc import Callable, Iterator
from itertools import islice
from operator import attrgetter
from typing import IO, NamedTuple

import orjson

from streamnb.admin.remembered import require_ledger
from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.model.model import Model
from streamnb.pipeline.join.followup import Followup
from streamnb.pipeline.join.ledger import Entry, erased_key
from streamnb.schema.event_settings import DERIVED, RETRACT
from streamnb.schema.events import Document, Event
from streamnb.schema.sources import id_of
from streamnb.schema.values import class_key, is_digest, label_text
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.relearning import labeled_events

_PORTION = 1000
_PORTION_BYTES = 2**22


class Exported(NamedTuple):
    events: int
    labeled: int  # of those
    labels_seen: int  # by the model
    unplaced: int = 0  # labels in a history whose delay is not known


def export_labels(config: Config, file: IO[bytes]) -> Exported:
    """Write each labeled event, with its present label."""
    require_ledger(config, "export --labels")
    count = 0
    with deployment_of(config) as deployment, deployment.ledger() as (model, store):
        documents = _Documents(model, model.fields.is_derived)
        names = model.spec.events
        for portion in labeled_events(store):
            for each in portion:
                document = documents.event(each.key, each.value) | {names.label_field: each.applied.label}
                if names.label_weight or each.applied.weight != 1:
                    document[names.label_weight or "label_weight"] = each.applied.weight
                file.write(orjson.dumps(document, option=orjson.OPT_APPEND_NEWLINE))
            count += len(portion)
        return Exported(count, count, model.labels_seen)


def export_history(config: Config, file: IO[bytes]) -> Exported:
    require_ledger(config, "export --history")
    with deployment_of(config) as deployment, deployment.ledger() as (model, store):
        timeless = () if model.spec.events.time_field else model.fields.derived
        history = _History(_Documents(model, timeless.__contains__), store)
        file.writelines(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in history.records())
        return Exported(history.events, history.labeled, model.labels_seen, history.unplaced)


class _Documents:
    """Makes the records of an export from stored events."""

    def __init__(self, model: Model, is_given: Callable[[str], bool]) -> None:
        """`is_given` chooses the derived fields to write."""
        self._is_given = is_given
        self._names = model.spec.events
        self._codec = JsonCodec(model.fields, self._names, model.spec.limits)

    def event(self, key: str, value: bytes) -> Document:
        """Return an event as it was sent, with its id even if that was only in its envelope or its record's key."""
        event = self._codec.decode_stored([value])[0]
        document = self._codec.document(value) | self._identity(key, event)
        document.pop(DERIVED, None)  # a sender must not choose what `evaluate` takes as given
        derived = {name: each for name, each in event.items() if self._is_given(name)}
        return document | derived | {DERIVED: list(derived)} if derived else document

    def unlabeled(self, key: str, value: bytes) -> Document:
        document = self.event(key, value)
        if self.own_label(value) is not None:
            document |= dict.fromkeys(self._names.label_fields)
        return document

    def verdict(self, key: str, value: bytes, label: str | None, weight: float | None) -> Document:
        """Return a late label of an event, or with no `label` a retraction."""
        document = self._identity(key, self._codec.decode_stored([value])[0])
        document |= {RETRACT: True} if label is None else {self._names.label_field: label}
        if self._names.label_weight and label is not None and weight is not None:
            document[self._names.label_weight] = weight
        return document

    def own_label(self, value: bytes) -> str | None:
        return label_text(self._codec.decode_stored([value])[0].get(self._names.label_field))

    def _identity(self, key: str, event: Event) -> Document:
        identity = self._codec.identity(event)
        if identity[self._names.id_field] is None and not is_digest(id_of(key)):
            identity[self._names.id_field] = id_of(key)
        return identity


class _History:
    def __init__(self, documents: _Documents, store: SqliteLedger) -> None:
        self._documents = documents
        self._store = store
        self._oldest, self._keys = store.index()
        self._followups = [each for each in store.followups if self._holds(each.number)]
        # These three are by the number of the event.
        self._first_word = {each.number: each for each in reversed(self._followups) if not each.is_edit}
        self._last_word = {each.number: each for each in self._followups if not each.is_edit}
        self._last_edit = {each.number: each for each in self._followups if each.is_edit}
        self._versions: dict[int, Document] = {}  # the last that was written, of each event that has several
        self.events = self.labeled = self.unplaced = 0

    def records(self) -> Iterator[Document]:
        numbers = filter(self._holds, range(self._oldest, self._oldest + len(self._keys)))
        # An event itself stands here as a followup that came before the event had its number.
        steps = heapq.merge(self._followups, (Followup(each, each) for each in numbers), key=attrgetter("events"))
        while portion := list(islice(steps, _PORTION)):
            entries: dict[int, Entry] = {}
            for place, step in enumerate(portion):
                if step.number not in entries:
                    wanted = dict.fromkeys(each.number for each in portion[place:])
                    entries = self._store.recall(list(wanted), _PORTION_BYTES)
                entry = entries[step.number]
                yield from self._event(entry) if step.events == step.number else self._followup(step, entry)

    def _event(self, entry: Entry) -> Iterator[Document]:
        self.events += 1
        self.labeled += entry.applied is not None
        make = self._documents.event if entry.is_graded else self._documents.unlabeled
        yield make(self._key(entry), entry.first_value)
        if entry.number not in self._last_word:
            if not self._is_said_in_the_event(entry):
                self.unplaced += 1
                yield from self._standing_label(entry, entry.applied.weight if entry.applied else None)
            if entry.number not in self._last_edit:
                yield from self._version(entry, entry.value)

    def _followup(self, followup: Followup, entry: Entry) -> Iterator[Document]:
        if followup is self._last_edit.get(entry.number):
            del self._last_edit[entry.number]
            yield from self._version(entry, entry.value)
        elif followup is self._last_word.get(entry.number):
            is_only_word = self._last_word.pop(entry.number) is self._first_word.get(entry.number)
            if not (is_only_word and followup.weight is None and self._is_said_in_the_event(entry)):
                yield from self._standing_label(entry, followup.weight)
            if entry.number not in self._last_edit:
                yield from self._version(entry, entry.value)
        elif not followup.is_edit:
            yield self._documents.verdict(self._key(entry), entry.first_value, followup.label, followup.weight)

    def _standing_label(self, entry: Entry, weight: float | None) -> Iterator[Document]:
        # A label that came before an event's last piece teaches the whole, but the piece keeps its own place.
        if entry.applied and not (entry.number in self._last_edit and entry.labeled_value == entry.value):
            yield from self._version(entry, entry.labeled_value)
        label = entry.applied.label if entry.applied else None
        yield self._documents.verdict(self._key(entry), entry.first_value, label, weight)

    def _version(self, entry: Entry, value: bytes) -> Iterator[Document]:
        """Yield a version of an event, unless it is the one that was written last."""
        if value != entry.first_value or entry.number in self._versions:
            key = self._key(entry)
            document = self._documents.unlabeled(key, value)
            if document != (self._versions.get(entry.number) or self._documents.unlabeled(key, entry.first_value)):
                self._versions[entry.number] = document
                yield document

    def _is_said_in_the_event(self, entry: Entry) -> bool:
        """Whether the event's own record has the label that stands, or has none if none does."""
        own = self._documents.own_label(entry.first_value) if entry.is_graded else None
        return class_key(own or "") == class_key(entry.applied.label if entry.applied else "")

    def _holds(self, number: int) -> bool:
        return number >= self._oldest and self._keys[number - self._oldest] != erased_key(number)

    def _key(self, entry: Entry) -> str:
        return self._keys[entry.number - self._oldest]
