"""Flat JSON events straight to typed columns, which is faster than making a dict for each.

msgspec decodes each record into a row that has a place for every field of the stream. The rules, and why:

1. **It takes a whole batch or nothing.** A record with a fault, a nested value, a new field or a number in a string
   sends its batch to `json_text`, which alone judges records and words the errors.
2. **It skips no field**, since msgspec does not check what it skips. So what it accepts, `json_text` accepts too, and
   no result depends on the way that a batch took.
3. **Whoever needs a whole event gets it**, by parsing that record again.
4. **It rests after a batch that it could not take**, for twice as long each time.
   So a stream that it does not suit pays next to nothing.
"""

from collections.abc import Collection, Iterable, Sequence, Set
from contextlib import suppress
from itertools import compress, pairwise
from operator import itemgetter
from typing import Annotated, cast

import msgspec
import numpy as np

from streamnb.codecs.json_text import loads, parse_documents
from streamnb.compiled import Array
from streamnb.schema.event_settings import Limits
from streamnb.schema.events import Event, EventBatch, FieldNames, LazyRows, RowErrors
from streamnb.schema.fields import Fields
from streamnb.schema.number_matrix import number_matrix
from streamnb.schema.paths import ABSENT, LONGEST_NAME

_FEWEST_RECORDS = 32
_SAMPLED_RECORDS = 16
_MOST_FIELDS = 2048
_MOST_STEPS_BACK = 16
_LEAST_BYTES_PER_FIELD = 4  # with less, most of a row's places are empty, and it is larger than a dict
_LONGEST_REST = 256  # batches
_NOTHING = None, ABSENT
_Row = tuple[object, ...]
_Number = float | Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)] | None  # orjson reads a larger one as a float
_Scalar = str | bool | _Number


class _Layout:
    """The places in a row: the numeric features, and then the other fields."""

    def __init__(self, numbers: list[str], others: list[str], label_field: str, marked: Set[str]) -> None:
        """A `marked` field is ABSENT where a record lacks it, and any other is None."""
        self.marked = marked
        self.numbers = numbers
        self.names = frozenset([*numbers, *others])
        self.unseen = [] if label_field in self.names else [label_field]  # the first label may be long in coming
        self.number_places = {name: place for place, name in enumerate(numbers)}
        self.other_places = {name: place for place, name in enumerate(others + self.unseen, len(numbers))}
        self.places = self.number_places | self.other_places
        renamed = {f"field_{place}": name for name, place in self.places.items()}
        members = [
            (each, _Number if name in self.number_places else _Scalar, ABSENT if name in marked else None)
            for each, name in renamed.items()
        ]
        struct = msgspec.defstruct("Event", members, rename=renamed, forbid_unknown_fields=True, gc=False)
        self._decode = msgspec.json.Decoder(struct).decode
        self._struct = struct

    def decode(self, values: Sequence[bytes]) -> list[_Row]:
        return list(map(msgspec.structs.astuple, map(self._decode, values)))

    def rows_of(self, events: Collection[Event]) -> list[_Row] | None:
        """None if one of them has no such row, as when it has a mask."""
        with suppress(msgspec.MsgspecError):
            if {dict}.issuperset(map(type, events)):
                return [msgspec.structs.astuple(msgspec.convert(event, self._struct)) for event in events]
        return None


class ColumnDecoder:
    """
    >>> from streamnb.schema.event_settings import EventSettings
    >>> decoder = ColumnDecoder(Fields({}, EventSettings()), Limits())
    >>> decoder.decode([b'{"shift": "day"}'] * 100, {}).values("shift")[:2]
    ['day', 'day']
    """

    def __init__(self, fields: Fields, limits: Limits) -> None:
        self._fields = fields
        self._limits = limits
        self._names: dict[str, int] = {}  # those seen, each with its place in their order
        self._is_orderly = False
        self._layout: _Layout | None = None
        self._laid_out_for = 0, 0  # how many names and features there were
        self._resting = 0
        self._next_rest = 0

    def decode(self, values: Sequence[bytes | None], errors: RowErrors) -> EventBatch:
        """As `parse_documents` would."""
        if len(values) < _FEWEST_RECORDS or self._resting:
            self._resting = max(self._resting - 1, 0)
            return EventBatch(self._parse(values, errors))
        if not self._names:
            self._note_names(self._parse(values[:_SAMPLED_RECORDS], {}))
        whole = cast(Sequence[bytes], values)
        with suppress(TypeError, ValueError, msgspec.MsgspecError):  # the first is for a tombstone
            if not errors and self._suits(list(map(len, whole))):
                layout = self._present_layout()
                flat = _FlatEvents(layout.decode(whole), layout, whole)
                self._next_rest //= 2
                return flat
        self._resting = self._next_rest
        self._next_rest = min(2 * self._next_rest + 1, _LONGEST_REST)
        events = self._parse(values, errors)
        self._note_names(events)
        return EventBatch(events)

    def _parse(self, values: Sequence[bytes | None], errors: RowErrors) -> list[Event]:
        return cast(list[Event], parse_documents(values, self._limits, errors))

    def _suits(self, sizes: list[int]) -> bool:
        is_dense = sum(sizes) >= _LEAST_BYTES_PER_FIELD * len(self._names) * len(sizes)
        return self._is_orderly and is_dense and max(sizes) <= self._limits.max_event_bytes

    def _note_names(self, events: list[Event]) -> None:
        names = self._names
        for event in events:
            if not event.keys() <= names.keys():
                for name in event:
                    if len(names) < _MOST_FIELDS and len(name) <= LONGEST_NAME:
                        names.setdefault(name, len(names))
        # msgspec searches for each field from the last one on, which is slow if wide events come shuffled.
        places = [names.get(name, 0) for name in events[-1]]
        self._is_orderly = sum(after < before for before, after in pairwise(places)) <= _MOST_STEPS_BACK

    def _present_layout(self) -> _Layout:
        wanted_for = len(self._names), len(self._fields.known)
        if self._layout is None or wanted_for != self._laid_out_for:
            numbers = dict.fromkeys(filter(self._fields.is_numeric, self._names))
            others = [name for name in self._names if name not in numbers]
            self._layout = _Layout(list(numbers), others, self._fields.label_field, self._fields.defaulted_sources)
            self._laid_out_for = wanted_for
        return self._layout


class _FlatEvents(EventBatch):
    __slots__ = ("_flat", "_layout", "_matrix", "_wholes")

    def __init__(self, flat: list[_Row], layout: _Layout, wholes: Sequence[bytes | Event]) -> None:
        def whole(row: int) -> Event:
            return cast(Event, loads(each)) if isinstance(each := wholes[row], bytes) else each

        super().__init__(LazyRows(whole, len(flat)))
        self._flat = flat
        self._layout = layout
        self._wholes = wholes
        self._matrix: Array | None = None

    def __len__(self) -> int:
        return len(self._flat)

    def take(self, rows: Sequence[int]) -> EventBatch:
        return self.among(rows, {})

    def among(self, rows: Sequence[int], others: dict[int, Event]) -> EventBatch:
        is_all = rows == range(len(self))
        if is_all and not others:
            return self
        if (their_rows := self._layout.rows_of(others.values())) is None:
            return super().among(rows, others)
        flat = self._flat.copy() if is_all else [self._flat[row] for row in rows]
        wholes = list(self._wholes) if is_all else [self._wholes[row] for row in rows]
        for (place, event), row in zip(others.items(), their_rows):
            flat[place], wholes[place] = row, event
        return _FlatEvents(flat, self._layout, wholes)

    def as_the_model_sees_them(self) -> EventBatch:
        return self

    def value(self, row: int, name: str) -> object:
        return self.cells([row], [name])[0]

    def values(self, name: str) -> list[object]:
        if name not in self._layout.places:
            return [None] * len(self)
        return self._without_marks(self.sent(name), name)

    def values_at(self, rows: Sequence[int], name: str) -> list[object]:
        flat, place = self._flat, self._layout.places.get(name)
        return [None] * len(rows) if place is None else self._without_marks([flat[row][place] for row in rows], name)

    def cells(self, rows: Sequence[int], names: Sequence[str]) -> list[object]:
        flat, places = self._flat, map(self._layout.places.get, names)
        values = [None if place is None else flat[row][place] for row, place in zip(rows, places)]
        return self._without_marks(values, *self._layout.marked)

    def sent(self, name: str) -> list[object]:
        place = self._layout.places.get(name)
        return [ABSENT] * len(self) if place is None else [row[place] for row in self._flat]

    def _without_marks(self, values: list[object], *names: str) -> list[object]:
        if self._layout.marked.isdisjoint(names):
            return values
        return [None if value is ABSENT else value for value in values]

    def rows_with_only(self, rows: Sequence[int], names: Set[str]) -> list[int]:
        places = self._layout.places
        others = [name not in names for name in places]
        nulls = [None] * sum(others)
        return [row for row in rows if list(compress(self._flat[row], others)) == nulls]

    def numbers(self, fields: FieldNames) -> Array | None:
        layout = self._layout
        if fields.names == layout.numbers:
            return self._numbers()
        if not layout.other_places.keys().isdisjoint(fields.names):  # they became features within this batch
            return super().numbers(fields)
        matrix = np.full((len(self), len(fields.names)), np.nan)
        seen = [index for index, name in enumerate(fields.names) if name in layout.number_places]
        matrix[:, seen] = self._numbers()[:, [layout.number_places[fields.names[index]] for index in seen]]
        return matrix

    def field_names(self) -> Set[str]:
        layout = self._layout
        labeled = [name for name in layout.unseen if self.values(name).count(None) < len(self)]
        return layout.names.union(labeled) if labeled else layout.names

    def rows_without(self, names: Set[str]) -> list[int]:
        """Only an event whose values are all None may be one. Nearly always, the first field shows that none is."""
        layout = self._layout
        doubtful: Iterable[int] = range(len(self))
        if layout.numbers and layout.numbers[0] in names:
            doubtful = np.isnan(self._numbers()[:, 0]).nonzero()[0].tolist()
        for name, place in layout.places.items():
            if name in names and not (doubtful := [row for row in doubtful if self._flat[row][place] in _NOTHING]):
                return []
        return [row for row in doubtful if names.isdisjoint(self.rows[row])]

    def _numbers(self) -> Array:
        if self._matrix is None:
            width = len(self._layout.numbers)
            self._matrix = cast(Array, number_matrix(list(map(itemgetter(slice(width)), self._flat)), width))
        return self._matrix
