"""A batch of events, read as typed columns.

Only this package and the codecs look inside an event. Everything else asks a batch for a column, so the way in
which events are held can change without touching the model. Here each is a dict; see also `codecs.json_columns`.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from operator import itemgetter
from typing import NewType, TypeVar, cast

from streamnb.compiled import Array
from streamnb.errors import EventError, shown
from streamnb.schema.number_matrix import number_matrix
from streamnb.schema.paths import ABSENT, Unpacker, find

Document = dict[str, object]  # a JSON object, as its producer meant it; see `reading`
Changes = dict[str, object]  # likewise
Event = NewType("Event", dict[str, object])
RowErrors = dict[int, EventError]
Value = TypeVar("Value")
Parser = Callable[[object], Value | None]  # see `values`


class MaskedEvent(dict[str, object]):
    """An event of which the model is not to see some fields, since they were stuck. All else sees it as it was sent."""

    __slots__ = ("mask",)
    mask: list[str]


def with_mask(event: Event, mask: list[str]) -> Event:
    if not mask:
        return event
    masked = MaskedEvent(event)
    masked.mask = mask
    return Event(masked)


class FieldNames:
    """Fields that are read together, in batch after batch."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._pick = itemgetter(*names)

    def values(self, events: list[Event]) -> list[tuple[object, ...]]:
        try:
            return list(map(self._pick, events) if len(self.names) > 1 else zip(map(self._pick, events)))
        except KeyError:
            return [tuple(map(event.get, self.names)) for event in events]


class EventBatch:
    """Events in order. Reading a column never raises: a bad value is noted in `errors`, and read as missing.

    >>> from streamnb.schema.values import reading
    >>> events = EventBatch([Event({"weight": "490"}), Event({}), Event({"weight": "heavy"})])
    >>> events.parse("weight", reading)
    [490.0, None, None]
    >>> print(events.errors[2])
    'weight' must be a number, not 'heavy'
    """

    __slots__ = ("columns", "errors", "rows")

    def __init__(self, rows: list[Event]) -> None:
        self.rows = rows
        self.errors: RowErrors = {}
        self.columns: dict[object, object] = {}  # those already read, each under a key of its reader's

    def __len__(self) -> int:
        return len(self.rows)

    def slice(self, start: int, stop: int) -> "EventBatch":
        if start == 0 and stop >= len(self):
            return self
        return EventBatch(self.rows[start:stop])

    def take(self, rows: Iterable[int]) -> "EventBatch":
        return EventBatch([self.rows[row] for row in rows])

    def as_the_model_sees_them(self) -> "EventBatch":
        """With masked fields missing."""
        rows = self.rows
        if MaskedEvent not in map(type, rows):
            return self
        return EventBatch([Event(each | dict.fromkeys(getattr(each, "mask", ()))) for each in rows])

    def value(self, row: int, name: str) -> object:
        """One value as it was sent, for showing to people."""
        return self.rows[row].get(name)

    def values(self, name: str) -> list[object]:
        """A field's values as they were sent; None where it is absent."""
        return [event.get(name) for event in self.rows]

    def values_at(self, rows: Iterable[int], name: str) -> list[object]:
        events = self.rows
        return [events[row].get(name) for row in rows]

    def parse(self, name: str, parser: Parser[Value]) -> list[Value | None]:
        """A field's values in a feature's own type."""
        return [self._parsed(row, name, value, parser) for row, value in enumerate(self.values(name))]

    def parse_one(self, row: int, name: str, parser: Parser[Value]) -> Value | None:
        return self._parsed(row, name, self.value(row, name), parser)

    def _parsed(self, row: int, name: str, value: object, parser: Parser[Value]) -> Value | None:
        try:
            return parser(value)
        except ValueError as failure:
            error = EventError("bad_value", f"{shown(name)} must be {failure}, not {shown(value)}")
        # Of a row's several errors the same one is kept, whichever column is read first.
        if row not in self.errors or error.message < self.errors[row].message:
            self.errors[row] = error
        return None

    def look_up(self, name: str, table: Mapping[object, Value]) -> list[Value] | None:
        """The quick way to read a field with few distinct values. None if one of them is not in `table`."""
        try:
            return list(map(table.__getitem__, self.values(name)))
        except (KeyError, TypeError):
            return None

    def strings(self, name: str) -> list[str] | None:
        """The quick way to read a field of texts, with "" where it is missing. None if a value is not a string."""
        values = self.values(name)
        types = set(map(type, values))
        if type(None) in types:
            values = ["" if value is None else value for value in values]
        return cast(list[str], values) if types <= {str, type(None)} else None

    def numbers(self, fields: FieldNames) -> Array | None:
        """The quick way to read numeric fields, as [row, field]. None if a value needs parsing."""
        return number_matrix(fields.values(self.rows), len(fields.names))

    def field_names(self) -> Set[str]:
        """All that any of the events has, and perhaps some that only earlier events of the stream had."""
        return set().union(*self.rows)

    def rows_without(self, names: Set[str]) -> list[int]:
        """Those that have none of these fields."""
        if not any(map(names.isdisjoint, self.rows)):
            return []
        return [row for row, event in enumerate(self.rows) if names.isdisjoint(event)]

    def select(self, row: int, paths: list[str]) -> dict[str, object]:
        """The values at those of the dotted paths that an event has."""
        unpacker = Unpacker()
        found = {path: find(self.rows[row], path, unpacker) for path in paths}
        return {path: value for path, value in found.items() if value is not ABSENT}
