"""A batch of events, read as typed columns.

Only this package and the codecs look inside an event. Everything else asks a batch for a column, so the way in
which events are held can change without touching the model.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NewType, TypeVar, cast

from streamnb.errors import EventError, shown
from streamnb.schema.paths import ABSENT, Unpacker, find

Document = dict[str, object]  # a JSON object, as its producer meant it; see `reading`
Changes = dict[str, object]  # likewise
Event = NewType("Event", dict[str, object])
RowErrors = dict[int, EventError]
Value = TypeVar("Value")
Parser = Callable[[object], Value | None]  # see `values`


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
        if start == 0 and stop >= len(self.rows):
            return self
        return EventBatch(self.rows[start:stop])

    def take(self, rows: Iterable[int]) -> "EventBatch":
        return EventBatch([self.rows[row] for row in rows])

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
        return [self.parse_one(row, name, parser) for row in range(len(self.rows))]

    def parse_one(self, row: int, name: str, parser: Parser[Value]) -> Value | None:
        value = self.rows[row].get(name)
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
            return [table[event.get(name)] for event in self.rows]
        except (KeyError, TypeError):
            return None

    def strings(self, name: str) -> list[str] | None:
        """The quick way to read a field of texts, with "" where it is absent. None if a value is not a string."""
        values = [event.get(name, "") for event in self.rows]
        return cast(list[str], values) if {str}.issuperset(map(type, values)) else None

    def field_names(self) -> set[str]:
        return set().union(*self.rows)

    def select(self, row: int, paths: list[str]) -> dict[str, object]:
        """The values at those of the dotted paths that an event has."""
        unpacker = Unpacker()
        found = {path: find(self.rows[row], path, unpacker) for path in paths}
        return {path: value for path, value in found.items() if value is not ABSENT}
