"""Which fields of an event are features: plain names, dotted paths and `*` patterns.

A plain name is a feature from the start. A field that fits a pattern becomes one with the first labeled event
that has a value for it; until then it is a *candidate*.
"""

import fnmatch
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice

from streamnb.errors import EventError, shown
from streamnb.schema.envelopes import Contents, recognise, unwrap
from streamnb.schema.event_settings import ACTION, BY, DERIVED, EventSettings, FieldOptions, Limits
from streamnb.schema.events import Document, Event, EventBatch, RowErrors
from streamnb.schema.history_fields import is_history_field
from streamnb.schema.paths import LONGEST_NAME, Unpacker, is_path, root, without_list_steps
from streamnb.schema.read_columns import ColumnReader, ReadEvents
from streamnb.schema.reading import EventReader
from streamnb.schema.values import whole_characters
from streamnb.sections import did_you_mean

_NAMES_KEPT = 10_000
_BASE64_DECIMAL = re.compile(r"must be a number, not '(?:[A-Za-z0-9+/=]{4})+'$")
# Stands in for the error of an event with no feature, whose message is slow to make and often not needed.
NO_FEATURES = EventError("no_features", "")


class Fields:
    def __init__(
        self,
        features: Mapping[str, FieldOptions],
        events: EventSettings,
        limits: Limits | None = None,
        groups: Iterable[str] = (),
        has_history: bool = False,
    ) -> None:
        """`groups` are fields that say whose past an event belongs to, and that no pattern may take."""
        self.derived = [name for name, options in features.items() if options.is_derived]
        self.of_the_past = [*groups, *(field for options in features.values() for field in options.fields_of_the_past)]
        self._features = features = {name: options for name, options in features.items() if not options.is_derived}
        self._has_history = has_history
        self._events = events
        self.label_field = events.label_field
        self._limits = limits or Limits()
        self._skips_bad_values = events.on_bad_value == "skip"
        self.plain = [name for name in features if "*" not in name]
        self.sources = {name: events.places(features[name].sources(name)) for name in self.plain}
        others = {name: events.places([name]) for options in features.values() for name in options.other_fields}
        self.others = [source for name, sources in others.items() if name not in features for source in sources]
        renamed = {name: sources for name, sources in (others | self.sources).items() if sources != [name]}
        taken = [source for sources in renamed.values() for source in sources]
        # No pattern may take these, or one field would count twice.
        self._reserved = {ACTION, DERIVED, *events.reserved_fields, *taken, *map(root, taken), *groups, *self.derived}
        self.patterns = {name: _compile(name) for name in features if "*" in name}
        self.paths = [name for name in [*features, *events.reserved_fields, *others] if is_path(name)]
        self.known: set[str] = set()  # the fields that are features now
        self._sent: set[str] = set()  # those of them that are not derived
        self._never_candidates = set(self._reserved)
        self._numeric = _NumericFields(features, self.sources, self.config_key)
        self.reader = EventReader(features, events, self.paths, renamed, self.config_key, self.is_derived)
        self.are_columns = not (self.paths or events.unwrap or any(map(is_path, taken)))  # so no document is entered
        self.reads_verbatim = self.are_columns and not self.reader.makes_changes
        numeric = {name for name in self.plain if features[name].is_numeric}
        self._columns = ColumnReader(self.reader, self.plain, numeric)
        # Whether these are absent or null matters.
        self.defaulted_sources = {source for name in self.reader.defaults for source in self.sources[name]}
        other_sources = {source for name in renamed if name not in numeric for source in renamed[name]}
        self._number_sources = {source for name in numeric for source in self.sources[name]} - other_sources
        said = filter(None, [events.id_field, events.label_field, events.label_weight, events.time_field, BY, ACTION])
        self.of_a_bare_label = {name for name in said if not self.has_feature_value(Event({name: 0}))}

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self.known.add(name)
            self._never_candidates.add(name)
            if not self.is_derived(name):
                self._sent.add(name)

    def config_key(self, name: str) -> str | None:
        """The key of `[features]` that governs a field: its own name, or else the first pattern that fits."""
        if name in self._features and "*" not in name:
            return name
        if name in self._reserved or not isinstance(name, str) or len(name) > LONGEST_NAME:
            return None
        if whole_characters(name) != name:  # it could not be saved
            return None
        if self._has_history and is_history_field(name):
            return None
        return next((pattern for pattern, compiled in self.patterns.items() if compiled.match(name)), None)

    def event(self, document: Document) -> Event:
        """All the way from a document, envelope and all. Raises EventError."""
        if self.reads_verbatim:
            return Event(document)
        unpacker = self.new_unpacker()
        contents = self.unwrap(document, unpacker)
        return self.reader.read(contents.document or {}, unpacker).event

    def events(self, documents: EventBatch) -> EventBatch:
        """For fields that `are_columns`."""
        return documents if self.reads_verbatim else ReadEvents(documents, self._columns)

    def new_unpacker(self) -> Unpacker:
        return Unpacker(self._limits)

    def unwrap(self, document: Document, unpacker: Unpacker) -> Contents:
        envelope = self._events.unwrap
        return unwrap(document, envelope, unpacker, self._numeric) if envelope else Contents(document)

    def new_fields(self, event: Event) -> list[str]:
        """The candidates for which an event has a good value, and which its label would make features."""
        candidates = self._candidates(event)
        if not candidates:
            return []
        alone = EventBatch([event])
        return [name for name, kind in candidates.items() if alone.parse_one(0, name, kind.parse) is not None]

    def may_have_candidates(self, events: EventBatch) -> bool:
        if not self.patterns:
            return False
        if self not in events.columns:
            events.columns[self] = not self._never_candidates.issuperset(events.field_names())
        return bool(events.columns[self])

    def is_numeric(self, name: str) -> bool:
        """Whether a document's field is read as a number."""
        return name in self._number_sources or (
            name in self.known and name not in self.sources and name in self._numeric
        )

    def is_derived(self, name: str) -> bool:
        """Whether an event's field was worked out from the past."""
        return name in self.derived or (self._has_history and is_history_field(name))

    def has_feature_value(self, event: Event) -> bool:
        if self.patterns and BY in event and BY not in self._features:  # alone, it says who gave a label
            event = Event(event | {BY: None})
        return self.reader.has_feature_value(event)

    def differ(self, remembered: Event, event: Event, names: Iterable[str]) -> bool:
        """Whether two events give another value to a feature among `names`. 490 and "490" are one value."""
        for name in names:
            before = remembered.get(name)
            after = event.get(name)
            if before != after and (key := self.config_key(name)):
                try:
                    if self._features[key].parse(before) != self._features[key].parse(after):
                        return True
                except ValueError:
                    return True
        return False

    def unusable_rows(self, events: EventBatch) -> RowErrors:
        """The events that cannot be scored, given that the features' columns have been read. See `worded`."""
        if self.may_have_candidates(events):
            # Candidates are checked too, so that an event's fate never depends on where its batch begins.
            for row, event in enumerate(events.rows):
                for name, kind in self._candidates(event).items():
                    events.parse_one(row, name, kind.parse)
        errors = {} if self._skips_bad_values else dict(events.errors)
        for row in events.rows_without(self._sent):
            if not self._candidates(events.rows[row]):
                errors[row] = NO_FEATURES
        return errors

    def worded(self, error: EventError, event: Event) -> EventError:
        """An error of `unusable_rows` or of the join, ready to show, with a hint where the cause can be guessed."""
        settings = self._events
        if error.reason == "bad_value" and settings.unwrap == "debezium" and _BASE64_DECIMAL.search(error.message):
            hint = ". A decimal in base64 needs its scale from the schema, or decimal.handling.mode=double in Debezium"
            return EventError(error.reason, error.message + hint)
        if error.message and error.reason not in ("missing_id", "missing_label"):
            return error
        others = [str(name)[:LONGEST_NAME] for name in islice(event, 200) if name not in self._reserved]
        if (envelope := recognise(event)) and envelope != settings.unwrap:
            hint = f' (it is in an envelope: set unwrap = "{envelope}" under [events])'
        elif error.message:
            hint = misspelling(settings.id_fields if error.reason == "missing_id" else settings.label_fields, others)
        elif hint := misspelling(settings.label_fields, others):
            hint = f", nor a label in {shown(settings.label_field)}{hint}"
        name, options = next(iter(self._features.items()))
        wanted = options.sources(name)[0]
        if error.message:
            return EventError(error.reason, error.message + hint)
        if not hint:
            hint = did_you_mean(wanted, others) if others else " (a label or retraction alone needs [feedback])"
        return EventError("no_features", f"the event has none of the configured fields, such as {shown(wanted)}{hint}")

    def _candidates(self, event: Event) -> dict[str, FieldOptions]:
        if not self.patterns or self._never_candidates.issuperset(event):
            return {}
        found = {}
        for name in [name for name in event if name not in self._never_candidates]:
            key = self.config_key(name)
            if key is None:
                if len(self._never_candidates) < _NAMES_KEPT and len(str(name)) <= LONGEST_NAME:
                    self._never_candidates.add(name)
            elif self._features[key].takes_objects or not (self.paths and isinstance(event[name], dict)):
                found[name] = self._features[key]
        return found


class _NumericFields:
    """The fields that some feature reads as a number."""

    def __init__(
        self,
        features: Mapping[str, FieldOptions],
        sources: Mapping[str, list[str]],
        config_key: Callable[[str], str | None],
    ) -> None:
        self._keys = {key for key, options in features.items() if options.is_numeric}
        self._sources = {without_list_steps(source) for key in self._keys for source in sources.get(key, ())}
        self._config_key = config_key

    def __contains__(self, name: object) -> bool:
        return name in self._sources or self._config_key(str(name)) in self._keys


def misspelling(wanted: list[str], found: Iterable[str]) -> str:
    """A hint if one of the fields `found` is nearly a `wanted` one. It is strict, since those may rightly be absent."""
    names = list(found)
    return next(filter(None, (did_you_mean(name, names, likeness=0.8) for name in wanted)), "")


def _compile(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: real column names are full of brackets, as in "Torque [Nm]".
    return re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", pattern)))
