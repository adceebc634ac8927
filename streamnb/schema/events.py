"""A batch of events, read as typed columns.

Only this package and the codecs look inside an event. Everything else asks a batch for a column, so the way in
which events are held can change without touching the model. Here each is a dict; `codecs.json_columns` holds typed
columns, and makes a dict only of an event that someone wants whole.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from operator import itemgetter
from typing import Any, NewType, TypeVar, cast

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import EventError, shown
from streamnb.schema.number_matrix import number_matrix
from streamnb.schema.paths import ABSENT, Unpacker, find, is_path
from streamnb.schema.values import whole_characters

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


class LazyRows(Sequence[Value]):
    """Each is made when it is first asked for."""

    def __init__(self, make: Callable[[int], Value], count: int) -> None:
        self._make = make
        self._count = count
        self._made: dict[int, Value] = {}

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, row: Any) -> Any:
        if row not in self._made:
            self._made[row] = self._make(row)
        return self._made[row]


class FieldNames:
    """Fields that are read together, in batch after batch."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._pick = itemgetter(*names)

    def values(self, events: Sequence[Event]) -> list[tuple[object, ...]]:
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

    def __init__(self, rows: Sequence[Event]) -> None:
        self.rows = rows
        self.errors: RowErrors = {}
        self.columns: dict[object, object] = {}  # those already read, each under a key of its reader's

    def __len__(self) -> int:
        return len(self.rows)

    def slice(self, start: int, stop: int) -> "EventBatch":
        return self if start == 0 and stop >= len(self) else self.take(range(start, min(stop, len(self))))

    def take(self, rows: Sequence[int]) -> "EventBatch":
        return EventBatch(list(map(self.rows.__getitem__, rows)))

    def among(self, rows: Sequence[int], others: dict[int, Event]) -> "EventBatch":
        """Those `rows`, with other events in the place of some. `others` is by place, in order."""
        if not others:
            return self if rows == range(len(self)) else self.take(rows)
        own = self.take([row for place, row in enumerate(rows) if place not in others])
        return _Interleaved(own, EventBatch(list(others.values())), list(others))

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

    def sent(self, name: str) -> list[object]:
        """Likewise, with ABSENT where that matters to a `default`."""
        return [event.get(name, ABSENT) for event in self.rows]

    def values_at(self, rows: Sequence[int], name: str) -> list[object]:
        events = self.rows
        return [events[row].get(name) for row in rows]

    def cells(self, rows: Sequence[int], names: Sequence[str]) -> list[object]:
        """Likewise, with a field for each row."""
        return list(map(self.value, rows, names))

    def reached_at(self, rows: Sequence[int], path: str) -> list[object]:
        """Likewise, for a field that no feature need read, and that may be nested."""
        if not is_path(path):
            return self.values_at(rows, path)
        return [self.select(row, [path]).get(path) for row in rows]

    def texts_at(self, rows: Sequence[int], paths: list[str]) -> list[str]:
        """For each row, the first of these fields that holds a text, or ""."""
        found = [""] * len(rows)
        for path in paths:
            values = self.reached_at(rows, path)
            found = [text or (whole_characters(each) if type(each) is str else "") for text, each in zip(found, values)]
        return found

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

    def rows_with_only(self, rows: Sequence[int], names: Set[str]) -> list[int]:
        """Those of the rows that have no value in another field. One that has a null there may be left out."""
        return [row for row in rows if self.rows[row].keys() <= names]

    def select(self, row: int, paths: list[str]) -> dict[str, object]:
        """The values at those of the dotted paths that an event has."""
        unpacker = Unpacker()
        found = {path: find(self.rows[row], path, unpacker) for path in paths}
        return {path: value for path, value in found.items() if value is not ABSENT}


class _Interleaved(EventBatch):
    """A batch's own events, with remembered ones among them."""

    __slots__ = ("_order", "_others", "_own", "_places")

    def __init__(self, own: EventBatch, others: EventBatch, places: list[int]) -> None:
        """`places` are those of the `others`."""
        is_other = np.zeros(len(own) + len(others), np.bool_)
        is_other[places] = True
        order = np.where(is_other, len(own) + is_other.cumsum(), (~is_other).cumsum()) - 1
        self._own, self._others, self._places = own, others, places
        self._order = indices = order.tolist()  # into the two batches, end to end
        count = len(own)
        rows = LazyRows(
            lambda row: own.rows[at] if (at := indices[row]) < count else others.rows[at - count], len(order)
        )
        super().__init__(rows)

    def slice(self, start: int, stop: int) -> EventBatch:
        if start == 0 and stop >= len(self):
            return self
        first, last = bisect_left(self._places, start), bisect_left(self._places, stop)
        places = [place - start for place in self._places[first:last]]
        return _Interleaved(self._own.slice(start - first, stop - last), self._others.slice(first, last), places)

    def as_the_model_sees_them(self) -> EventBatch:
        others = self._others.as_the_model_sees_them()
        return self if others is self._others else _Interleaved(self._own, others, self._places)

    def value(self, row: int, name: str) -> object:
        at = self._order[row]
        return self._own.value(at, name) if at < len(self._own) else self._others.value(at - len(self._own), name)

    def values(self, name: str) -> list[object]:
        return list(map((self._own.values(name) + self._others.values(name)).__getitem__, self._order))

    def values_at(self, rows: Sequence[int], name: str) -> list[object]:
        indices = list(map(self._order.__getitem__, rows))
        if max(indices, default=0) < len(self._own):
            return self._own.values_at(indices, name)
        return super().values_at(rows, name)

    def numbers(self, fields: FieldNames) -> Array | None:
        own, others = self._own.numbers(fields), self._others.numbers(fields)
        return None if own is None or others is None else np.concatenate([own, others])[self._order]

    def field_names(self) -> Set[str]:
        return self._own.field_names() | self._others.field_names()

    def rows_without(self, names: Set[str]) -> list[int]:
        found = {*self._own.rows_without(names), *(len(self._own) + row for row in self._others.rows_without(names))}
        return [row for row, at in enumerate(self._order) if at in found] if found else []
