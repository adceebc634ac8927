"""Events with *derived fields*: numbers that the pipeline has worked out from the past, and that no record sends."""

from collections.abc import Sequence, Set
from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.events import Changes, Event, EventBatch, FieldNames, LazyRows, with_mask


class DerivedFields(FieldNames):
    """Their names, which seldom change from batch to batch."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(names)
        self.places = {name: place for place, name in enumerate(names)}
        self._columns: dict[FieldNames, Array] = {}

    def columns(self, fields: FieldNames) -> Array:
        """Where each of `fields` is, or -1."""
        if fields not in self._columns:
            self._columns[fields] = np.array([self.places.get(name, -1) for name in fields.names])
        return self._columns[fields]

    def changes(self, values: Array) -> Changes:
        """One event's. NaN stands for a missing one, and is stored as null."""
        return dict(zip(self.names, values.tolist()))


class WithDerived(EventBatch):
    """A batch with more columns. They hide any field of the same name that was sent."""

    __slots__ = ("_fields", "_matrix", "_sent")

    def __init__(self, sent: EventBatch, fields: DerivedFields, matrix: Array) -> None:
        def event(row: int) -> Event:
            own = sent.rows[row]
            return with_mask(Event(own | fields.changes(matrix[row])), getattr(own, "mask", []))

        super().__init__(LazyRows(event, len(sent)))
        self.columns = sent.columns  # so that nothing is read twice
        self._sent, self._fields, self._matrix = sent, fields, matrix

    def slice(self, start: int, stop: int) -> EventBatch:
        sent = self._sent.slice(start, stop)
        return self if sent is self._sent else WithDerived(sent, self._fields, self._matrix[start:stop])

    def take(self, rows: Sequence[int]) -> EventBatch:
        return WithDerived(self._sent.take(rows), self._fields, self._matrix[list(rows)])

    def as_the_model_sees_them(self) -> EventBatch:
        sent = self._sent.as_the_model_sees_them()
        return self if sent is self._sent else WithDerived(sent, self._fields, self._matrix)

    def value(self, row: int, name: str) -> object:
        return self.values_at([row], name)[0]

    def values(self, name: str) -> list[object]:
        return self.values_at(range(len(self)), name) if name in self._fields.places else self._sent.values(name)

    def values_at(self, rows: Sequence[int], name: str) -> list[object]:
        if name not in self._fields.places:
            return self._sent.values_at(rows, name)
        return cast(list[object], self._matrix[list(rows), self._fields.places[name]].tolist())

    def numbers(self, fields: FieldNames) -> Array | None:
        """A feature model reads either sent fields or derived ones."""
        if fields.names[0] not in self._fields.places:
            return self._sent.numbers(fields)
        columns = self._fields.columns(fields)
        found = self._matrix.take(columns, axis=1)
        found[:, columns < 0] = np.nan
        return found

    def field_names(self) -> Set[str]:
        return self._sent.field_names() | self._fields.places.keys()
