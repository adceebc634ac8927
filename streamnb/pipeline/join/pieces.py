"""One event from several records: what a repeated id brings, and the event that results.

The rules, and why:

1. **A feature is lacking unless its sender gave it a usable value.** Producers with a fixed schema send null for what
   another station measures, and a `default` only stands in until the real value comes.
2. **The result is a document like any other**, with the fields of all its pieces. So `retrain`, `export` and `erase`
   need to know nothing of pieces.
3. **What was added to the remembered event stays**: its mask and its derived fields.
4. **A text is scored as it was sent**, even where the first one stands. Or spam could hide behind a new field.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from streamnb.errors import EventError
from streamnb.pipeline.join.ledger import Entry, Version
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Document, Event, with_mask
from streamnb.schema.fields import Fields
from streamnb.schema.paths import ABSENT, Unpacker, find
from streamnb.schema.reading import is_empty
from streamnb.schema.stored import Stored


class Brought(NamedTuple):
    """The features to which a record gives a value, by how they compare with its remembered event's."""

    added: list[str]
    differing: list[str]
    is_partial: bool  # the remembered event has others too


class Revision(NamedTuple):
    """What a record makes of its remembered event."""

    version: Version  # to remember
    scored: Version
    names: list[str]  # the features that a piece gave their values
    is_in_pieces: bool  # or else the record holds all the features that came before it


class Feature(Protocol):
    """What a feature's options say of its values."""

    @property
    def is_numeric(self) -> bool: ...

    @property
    def shared_value(self) -> str | None: ...

    def parse(self, value: object) -> object | None: ...


class Given:
    """Finds the features to which a sender gave a usable value, each in its own type."""

    def __init__(self, features: Mapping[str, Feature], fields: Fields) -> None:
        self._features = features
        self._fields = fields
        self.defaults = fields.reader.defaults

    def in_record(self, decoded: Decoded, row: int) -> dict[str, object]:
        return self._in(decoded.events.rows[row], decoded.document_and_changes(row)[0] if self.defaults else {})

    def in_version(self, version: Version) -> dict[str, object]:
        return self._in(version.event, Stored.loads(version.value).document if self.defaults else {})

    def _in(self, event: Event, document: Document) -> dict[str, object]:
        given = {}
        for name, value in event.items():
            if value is not None and (key := self._fields.config_key(name)):
                with suppress(ValueError):
                    given[name] = self._features[key].parse(value)
        for name, default in self.defaults.items():
            if event.get(name) == default and not _sources_in(document, self._fields, name):
                given.pop(name, None)
        return {name: value for name, value in given.items() if value is not None}


class Pieces:
    def __init__(self, features: Mapping[str, Feature], fields: Fields, codec: Codec, most_bytes: int) -> None:
        self._codec = codec
        self._given = Given(features, fields)
        self._features = features
        self._most_bytes = most_bytes
        self._fields = fields

    def compare(self, entry: Entry, decoded: Decoded, row: int) -> Brought:
        old, new = self._given.in_version(entry.latest(self._codec)), self._given.in_record(decoded, row)
        differing = [name for name, value in new.items() if old.get(name, value) != value]
        return Brought([name for name in new if name not in old], differing, not old.keys() <= new.keys())

    def fill(self, entry: Entry, brought: Brought, decoded: Decoded, row: int, replaces: bool) -> Revision:
        """Put a piece with those before it. One that brings nothing is still scored with them. Raises EventError."""
        added, differing, is_partial = brought
        names = added + differing if replaces else added
        version = self._filled(entry.latest(self._codec), decoded, row, names, replaces)
        as_sent = [] if replaces else self._texts(differing) if added else differing
        return Revision(version, self._filled(version, decoded, row, as_sent), names, entry.is_in_pieces or is_partial)

    def lesson(self, entry: Entry, revision: Revision, decoded: Decoded, row: int) -> Version | None:
        """Return what an event's label should teach after a piece, if that is more than before: all but its texts."""
        texts = self._texts(revision.names)
        if not texts and entry.labeled_value == entry.value:
            return revision.version
        names = [name for name in revision.names if name not in texts]
        return self._filled(entry.labeled(self._codec), decoded, row, names) if names else None

    def edit(self, entry: Entry, decoded: Decoded, row: int) -> Revision:
        """Put a record in the place of its remembered event."""
        event = decoded.events.rows[row]
        remembered = entry.latest(self._codec).event
        if derived := {name: value for name, value in remembered.items() if self._fields.is_derived(name)}:
            document, changes = decoded.document_and_changes(row)
            version = Version(Event(event | derived), Stored(document, changes | derived, []).dumps())
        else:
            version = Version(event, *decoded.stored([row]))
        return Revision(version, version, [], False)

    def _texts(self, names: list[str]) -> list[str]:
        """Return those of these features that are neither numbers nor categories, and so can say anything."""
        kinds = (self._features[self._fields.config_key(name) or name] for name in names)
        return [name for name, kind in zip(names, kinds) if not (kind.is_numeric or kind.shared_value)]

    def _filled(
        self, remembered: Version, decoded: Decoded, row: int, names: Collection[str], replaces: bool = False
    ) -> Version:
        """Return an event with a record's values of the features `names`, and with the other fields that it lacks.

        If the record `replaces`, its values of those other fields stand. Raises EventError.
        """
        if not names:
            return remembered
        fields = self._fields
        old = Stored.loads(remembered.value)
        event = decoded.events.rows[row]
        sent, sent_changes = decoded.document_and_changes(row)
        document = _merged(sent, old.document) if replaces else _merged(old.document, sent)
        earlier = sent_changes | {name: value for name, value in old.changes.items() if name not in names}
        earlier |= {name: value for name, value in sent_changes.items() if fields.is_derived(name)}  # in a rebuild
        whole, changes = fields.reader.read(document, Unpacker(), earlier)
        # Merging may not give a feature the value that it should have: one in a list, say, or behind a placeholder.
        wanted = {name: (event if name in names else remembered.event).get(name) for name in remembered.event | whole}
        if wrong := [name for name, value in wanted.items() if whole.get(name) != value and fields.config_key(name)]:
            for name in wrong:
                self._set(document, name, wanted[name])
            whole, changes = fields.reader.read(document, Unpacker(), earlier)
        mask = [name for name in old.mask if name not in names]
        value = Stored(document, changes, mask).dumps()
        if len(value) > max(self._most_bytes, len(remembered.value)):
            message = f"with its earlier pieces, the event is over limits.max_event_bytes ({self._most_bytes:,})"
            raise EventError("too_large", message)
        return Version(with_mask(whole, mask), value)

    def _set(self, document: Document, name: str, value: object) -> None:
        """A literal key wins over a path."""
        document.update(dict.fromkeys(_sources_in(document, self._fields, name)))
        document[self._fields.sources.get(name, [name])[0]] = value


def _sources_in(document: Document, fields: Fields, name: str) -> list[str]:
    return [source for source in fields.sources.get(name, [name]) if find(document, source, Unpacker()) is not ABSENT]


def _merged(first: Document, second: Document) -> Document:
    """Return the first, with the values of the second wherever it has none.

    >>> _merged({"oven": {"top": 181}, "lot": "", "shift": "day"}, {"oven": {"fan": 3}, "lot": "A", "shift": "night"})
    {'oven': {'top': 181, 'fan': 3}, 'lot': 'A', 'shift': 'day'}
    """
    merged = dict(first)
    for name, value in second.items():
        own = merged.get(name)
        if isinstance(own, dict) and isinstance(value, dict):
            merged[name] = _merged(own, value)
        elif is_empty(own) and not is_empty(value):
            merged[name] = value
    return merged
