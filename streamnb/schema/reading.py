"""From a *document*, which is what a producer sent, to an *event*, which has each feature's value under its name.

There are two stages. The *plain* reading only follows the paths that the config's own names spell, so it is the same
under every config that has those features. Then `from`, `missing` and `default` make *changes* to it.

The ledger keeps a document together with its changes. So an event can be read again exactly as it was learned,
whatever the config has become, which is what lets those three keys be edited with no loss of statistics.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from streamnb.schema.event_settings import ERASE, EventSettings, FieldOptions
from streamnb.schema.events import Changes, Document, Event
from streamnb.schema.paths import ABSENT, LONGEST_NAME, Unpacker, find, reach
from streamnb.schema.placeholders import Placeholders
from streamnb.schema.values import trimmed

_NAMES_KEPT = 10_000
_NUMBERS = frozenset({float, int})


class Reading(NamedTuple):
    event: Event
    changes: Changes


class EventReader:
    """
    >>> torque = FieldOptions.read({"from": ["Torque [Nm]", "after.torque"], "missing": [-9999]})
    >>> reader = EventReader({"torque": torque}, EventSettings(), [], {"torque": torque.source}, str)
    >>> [reader.read(each, Unpacker()).changes for each in ({"after": {"torque": 42.8}}, {"Torque [Nm]": -9999})]
    [{'torque': 42.8}, {'torque': None}]
    """

    def __init__(
        self,
        features: Mapping[str, FieldOptions],
        events: EventSettings,
        paths: list[str],
        sources: Mapping[str, list[str]],
        config_key: Callable[[str], str | None],
        is_derived: Callable[[str], bool] = lambda name: False,
    ) -> None:
        """`paths` are those of the config's names that lead into a document, and `sources` has the fields that are
        found under other names. `config_key` says which of `features` governs a field."""
        self._config_key = config_key
        self._is_derived = is_derived
        self._paths = [(path, "*" in path) for path in paths]
        self.sources = sources
        reserved = events.id_fields, events.label_fields, events.time_fields
        self.alternatives = [names for names in reserved if len(names) > 1]
        self.defaults = {name: options.default for name, options in features.items() if options.default is not None}
        self._placeholders = {
            key: Placeholders([*(events.missing or ()), *(options.missing or ())], options.is_numeric)
            for key, options in features.items()
            if events.missing or options.missing
        }
        self._codes = {code for each in self._placeholders.values() for code in each.codes}
        self._by_field: dict[str, Placeholders | None] = {}
        self.makes_changes = bool(self.sources or self.alternatives or self.defaults or self._placeholders)

    def plain(self, document: Document, unpacker: Unpacker) -> Event:
        """The event in which a document's nested values also stand under their dotted names. A literal key wins."""
        if not self._paths:
            return Event(document)
        flat = dict(document)
        for path, is_pattern in self._paths:
            if is_pattern:
                for name, value in reach(document, path, unpacker):
                    flat.setdefault(name, value)
            elif (value := find(document, path, unpacker)) is not ABSENT:
                flat.setdefault(path, value)
        return Event(flat)

    def read(self, document: Document, unpacker: Unpacker, earlier: Changes | None = None) -> Reading:
        """Raises EventError if what it unpacks is past a limit.

        A remembered event comes with its `earlier` changes. Where today's config finds no field in it, as after a move
        from a spreadsheet's columns to a topic's fields, a feature keeps the value that it had then.
        """
        plain = self.plain(document, unpacker)
        changes: Changes = {}
        if earlier:
            changes = dict(earlier)
            for name in earlier.keys() & plain.keys():
                if name not in self.sources and not self._is_derived(name):
                    del changes[name]
        unread = []  # fields that only share their name with a feature
        for name, sources in self.sources.items():
            value = self._first_value(document, sources, self._placeholders.get(name), unpacker)
            if value is not ABSENT:
                changes[name] = value
            elif earlier is None and name in plain:
                unread.append(name)
        for names in self.alternatives:
            if (value := self._first_value(plain, names, None, unpacker)) is not ABSENT:
                changes[names[0]] = value
        event = Event(plain | changes)
        for name in unread:
            del event[name]
            changes[name] = None
        if self._placeholders:
            self._blank_placeholders(event, changes)
        if self.defaults:
            self._fill_defaults(event, changes)
        return Reading(event, changes)

    def has_feature_value(self, event: Event) -> bool:
        """Null does not count: producers with a fixed schema send it in every field that a late label lacks."""
        for name, value in event.items():  # noqa: SIM110 (a generator takes longer)
            if value is not None and self._config_key(name):
                return True
        return False

    @staticmethod
    def _first_value(
        document: Document, paths: list[str], placeholders: Placeholders | None, unpacker: Unpacker
    ) -> object:
        """None if those that are present are all empty."""
        found = ABSENT
        for path in paths:
            value = document[path] if path in document else find(document, path, unpacker)
            if value is ABSENT:
                continue
            if not (is_empty(value) or (placeholders and placeholders.holds(value))):
                return value
            found = None
        return found

    def _blank_placeholders(self, event: Event, changes: Changes) -> None:
        codes = self._codes
        # Nearly all values are ordinary numbers, which this passes over without a call.
        for name in [name for name, value in event.items() if type(value) not in _NUMBERS or value in codes]:
            value = event[name]
            placeholders = self.placeholders_of(name)
            if value is None or placeholders is None:
                continue
            if placeholders.holds(value):
                event[name] = changes[name] = None
            elif type(value) is not str and (cleaned := placeholders.without(value)) is not value:
                event[name] = changes[name] = cleaned

    def changes(self, name: str) -> bool:
        """Whether a field's value may differ from that which was sent under its name."""
        is_chosen = name in self.sources or any(name == names[0] for names in self.alternatives)
        return is_chosen or name in self.defaults or self.placeholders_of(name) is not None

    def placeholders_of(self, name: str) -> Placeholders | None:
        if name in self._by_field:
            return self._by_field[name]
        key = self._config_key(name)
        placeholders = None if key is None else self._placeholders.get(key)
        if len(self._by_field) < _NAMES_KEPT and len(str(name)) <= LONGEST_NAME:
            self._by_field[name] = placeholders
        return placeholders

    def _fill_defaults(self, event: Event, changes: Changes) -> None:
        """Only beside another feature, or every late label and erasure would become an event."""
        absent = {name: value for name, value in self.defaults.items() if name not in event}
        if absent and self.has_feature_value(Event({name: event[name] for name in event if name != ERASE})):
            event.update(absent)
            changes.update(absent)


def is_empty(value: object) -> bool:
    return (
        not trimmed(value) if isinstance(value, str) else value is None or (isinstance(value, float) and value != value)
    )
