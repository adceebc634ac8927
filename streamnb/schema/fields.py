"""Which fields of an event are features: plain names, dotted paths and `*` patterns.

A plain name is a feature from the start. A field that fits a pattern becomes one with the first labeled event
that has a value for it; until then it is a *candidate*.
"""

import fnmatch
import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Protocol

from streamnb.errors import EventError, shown
from streamnb.schema.events import Event, EventBatch, RowErrors, reach
from streamnb.schema.settings import EventSettings
from streamnb.settings import did_you_mean

_NAMES_KEPT = 10_000
_LONGEST_MATCH = 256
# Stands in for the error of an event with no feature, whose message is slow to make and often not needed.
NO_FEATURES = EventError("no_features", "")


class FieldType(Protocol):
    """What the schema needs to know of a feature's options."""

    @property
    def takes_objects(self) -> bool:
        """Whether a JSON object is one value, rather than a group of fields."""

    def parse(self, value: object) -> object | None: ...


class Fields:
    def __init__(self, features: Mapping[str, FieldType], events: EventSettings) -> None:
        self._features = features
        self._reserved = set(events.reserved_fields)
        self._skips_bad_values = events.on_bad_value == "skip"
        self.plain = [name for name in features if "*" not in name]
        self.patterns = {name: _compile(name) for name in features if "*" in name}
        self.paths = [name for name in [*features, *events.reserved_fields] if "." in name]
        self.known: set[str] = set()  # the fields that are features now
        self._never_candidates = set(self._reserved)

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            self.known.add(name)
            self._never_candidates.add(name)

    def config_key(self, name: str) -> str | None:
        """The key of `[features]` that governs a field: its own name, or else the first pattern that fits."""
        if name in self._features and "*" not in name:
            return name
        if name in self._reserved or not isinstance(name, str) or len(name) > _LONGEST_MATCH:
            return None
        return next((pattern for pattern, compiled in self.patterns.items() if compiled.match(name)), None)

    def event(self, document: dict[str, object]) -> Event:
        """The event in which a document's nested values also stand under their dotted names. A literal key wins."""
        if not self.paths:
            return Event(document)
        flat = dict(document)
        for path in self.paths:
            for name, value in reach(document, path):
                flat.setdefault(name, value)
        return Event(flat)

    def new_fields(self, event: Event) -> list[str]:
        """The candidates for which an event has a good value, and which its label would make features."""
        candidates = self._candidates(event)
        if not candidates:
            return []
        alone = EventBatch([event])
        return [name for name, kind in candidates.items() if alone.parse_one(0, name, kind.parse) is not None]

    def has_feature_value(self, event: Event) -> bool:
        """Null does not count: producers with a fixed schema send it in every field that a late label lacks."""
        return any(value is not None and self.config_key(name) for name, value in event.items())

    def unusable_rows(self, events: EventBatch) -> RowErrors:
        """The events that cannot be scored, given that the features' columns have been read. See `worded`."""
        if self.patterns:
            # Candidates are checked too, so that an event's fate never depends on where its batch begins.
            for row, event in enumerate(events.rows):
                for name, kind in self._candidates(event).items():
                    events.parse_one(row, name, kind.parse)
        errors = {} if self._skips_bad_values else dict(events.errors)
        if any(map(self.known.isdisjoint, events.rows)):
            for row, event in enumerate(events.rows):
                if self.known.isdisjoint(event) and not self._candidates(event):
                    errors[row] = NO_FEATURES
        return errors

    def worded(self, error: EventError, event: Event) -> EventError:
        """An error of `unusable_rows`, ready to show."""
        if error.message:
            return error
        wanted = next(iter(self._features))
        others = [str(name)[:_LONGEST_MATCH] for name in islice(event, 200) if name not in self._reserved]
        hint = did_you_mean(wanted, others) if others else " (a label or retraction alone needs [feedback])"
        return EventError("no_features", f"the event has none of the configured fields, such as {shown(wanted)}{hint}")

    def _candidates(self, event: Event) -> dict[str, FieldType]:
        if not self.patterns or self._never_candidates.issuperset(event):
            return {}
        found = {}
        for name in [name for name in event if name not in self._never_candidates]:
            key = self.config_key(name)
            if key is None:
                if len(self._never_candidates) < _NAMES_KEPT and len(str(name)) <= _LONGEST_MATCH:
                    self._never_candidates.add(name)
            elif self._features[key].takes_objects or not (self.paths and isinstance(event[name], dict)):
                found[name] = self._features[key]
        return found


def _compile(pattern: str) -> re.Pattern[str]:
    # Only `*` is special: real column names are full of brackets, as in "Torque [Nm]".
    return re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", pattern)))
