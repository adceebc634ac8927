"""`from`, `missing` and `default`, applied to whole columns.

`from` is a choice of column, `missing` a mask, and `default` a fill. `reading` defines them for one event, and is asked
only for an event that someone wants whole, or that the columns leave in doubt. A test holds the two together.
"""

from collections.abc import Sequence, Set
from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.event_settings import ERASE
from streamnb.schema.events import EventBatch, FieldNames, LazyRows
from streamnb.schema.number_matrix import number_matrix
from streamnb.schema.paths import ABSENT, Unpacker
from streamnb.schema.placeholders import Placeholders
from streamnb.schema.reading import EventReader, Reading, is_empty


class ColumnReader:
    """For a config that names no path, so that a field's source is always a column."""

    def __init__(self, reader: EventReader, features: list[str], numeric: Set[str]) -> None:
        self.reader = reader
        self.sources = dict(reader.sources) | {names[0]: names for names in reader.alternatives}
        self.features = [name for name in features if name != ERASE]
        self.numeric = numeric
        self._plans: dict[FieldNames, _NumberPlan] = {}

    def sources_of(self, name: str) -> list[str]:
        return self.sources.get(name, [name])

    def plan(self, fields: FieldNames) -> "_NumberPlan":
        if fields not in self._plans:
            if len(self._plans) > len(self.features) + 16:  # a model that gains a field asks with new ones
                self._plans.clear()
            self._plans[fields] = _NumberPlan(self, fields.names)
        return self._plans[fields]


class _NumberPlan:
    def __init__(self, columns: ColumnReader, names: list[str]) -> None:
        reader = columns.reader
        self.first_sources = FieldNames([columns.sources_of(name)[0] for name in names])
        self.places_by_code: dict[float, list[int]] = {}
        for place, placeholders in enumerate(map(reader.placeholders_of, names)):
            for code in placeholders.codes if placeholders else ():
                self.places_by_code.setdefault(code, []).append(place)
        # Where the first source has nothing, these look further.
        self.with_fallbacks = [
            place for place, name in enumerate(names) if name in reader.defaults or len(columns.sources_of(name)) > 1
        ]


class ReadEvents(EventBatch):
    """A batch of documents, seen as events."""

    __slots__ = ("_columns", "_readings", "documents")

    def __init__(self, documents: EventBatch, columns: ColumnReader) -> None:
        readings = LazyRows(lambda row: columns.reader.read(documents.rows[row], Unpacker()), len(documents))
        super().__init__(LazyRows(lambda row: readings[row].event, len(documents)))
        self.documents = documents
        self._columns = columns
        self._readings = readings

    def reading(self, row: int) -> Reading:
        reading: Reading = self._readings[row]
        return reading

    def take(self, rows: Sequence[int]) -> EventBatch:
        return ReadEvents(self.documents.take(rows), self._columns)

    def as_the_model_sees_them(self) -> EventBatch:
        return self

    def values(self, name: str) -> list[object]:
        columns = self._columns
        if name not in columns.sources and name not in columns.reader.defaults:
            return _blanked(self.documents.values(name), columns.reader.placeholders_of(name), False)
        return super().values(name) if name in columns.numeric else self._with_default(name)

    def values_at(self, rows: Sequence[int], name: str) -> list[object]:
        if self._columns.reader.changes(name):
            return self.take(rows).values(name)
        return self.documents.values_at(rows, name)

    def value(self, row: int, name: str) -> object:
        return super().value(row, name) if self._columns.reader.changes(name) else self.documents.value(row, name)

    def numbers(self, fields: FieldNames) -> Array | None:
        plan = self._columns.plan(fields)
        matrix = self.documents.numbers(plan.first_sources)
        if matrix is None or not (plan.places_by_code or plan.with_fallbacks):
            return matrix
        matrix = matrix.copy()
        for code, places in plan.places_by_code.items():
            own = matrix if len(places) == matrix.shape[1] else matrix[:, places]
            rows, columns = (own == code).nonzero()
            matrix[rows, np.take(places, columns)] = np.nan
        for place in plan.with_fallbacks:
            if rows := np.isnan(matrix[:, place]).nonzero()[0].tolist():
                values = ReadEvents(self.documents.take(rows), self._columns)._with_default(fields.names[place])
                if (found := number_matrix(list(zip(values)), 1)) is None:
                    return None
                matrix[rows, place] = found[:, 0]
        return matrix

    def field_names(self) -> Set[str]:
        sent = self.documents.field_names()
        found = (name for name, sources in self._columns.sources.items() if not sent.isdisjoint(sources))
        return {*sent, *found, *self._columns.reader.defaults}

    def rows_without(self, names: Set[str]) -> list[int]:
        sources = self._columns.sources
        wanted = (names - sources.keys()).union(*(sources[name] for name in names & sources.keys()))
        return [row for row in self.documents.rows_without(wanted) if names.isdisjoint(self.rows[row])]

    def _column(self, name: str) -> list[object]:
        """Before any default. ABSENT is only told from None for a feature that has one."""
        columns = self._columns
        placeholders = columns.reader.placeholders_of(name)
        found, *others = (
            _blanked(self.documents.sent(source), placeholders, name in columns.sources)
            for source in columns.sources_of(name)
        )
        for other in others:
            found = [b if a is ABSENT or (a is None and b is not ABSENT) else a for a, b in zip(found, other)]
        return found

    def _with_default(self, name: str) -> list[object]:
        """A default stands only beside another feature's value."""
        found = self._column(name)
        if ABSENT not in found:
            return found
        default = self._columns.reader.defaults.get(name)
        doubtful = [] if default is None else [row for row, value in enumerate(found) if value is ABSENT]
        for other in self._columns.features:
            if doubtful and other != name:
                values = ReadEvents(self.documents.take(doubtful), self._columns)._column(other)
                doubtful = [row for row, value in zip(doubtful, values) if value is None or value is ABSENT]
        found = [default if value is ABSENT else value for value in found]
        for row in doubtful:
            found[row] = self.rows[row].get(name)
        return found


def _blanked(values: list[object], placeholders: Placeholders | None, blanks_empty: bool) -> list[object]:
    """With None for each placeholder, and perhaps for each empty text."""
    if placeholders is None and not blanks_empty:
        return values

    def cleaned(value: object) -> object:
        if (blanks_empty and is_empty(value)) or (placeholders and placeholders.holds(value)):
            return None
        return placeholders.without(value) if placeholders and type(value) is not str else value

    if not {str, type(None), type(ABSENT)}.issuperset(map(type, values)):
        codes = placeholders.codes if placeholders else ()
        return [each if type(each) in (float, int) and each not in codes else cleaned(each) for each in values]
    texts = cast(set[str], set(values) - {None, ABSENT})
    blank = placeholders.among(texts) if placeholders else set()
    if blanks_empty:
        blank.update(text for text in texts if not text[:1].isalnum() and is_empty(text))
    return [None if each in blank else each for each in values] if blank else values
