"""Input health: whether each feature's values are as they have been. It needs no labels.

This is the storage around `health_kernel`. It belongs to the pipeline and not to the model, since every event
changes it, and only labels change a model. It sees events before the model does, so that a stuck reading can be masked.
"""

import hashlib
from collections import Counter
from typing import NamedTuple

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.model.features.base import Observed, SomeFeatureModel
from streamnb.model.model import Model, Shape
from streamnb.model.ops import Ops, Segment
from streamnb.model.stats.arrays import Statistics, with_rows
from streamnb.model.text.documents import BETWEEN_FIELDS
from streamnb.model.workspace import NOT_KEPT
from streamnb.pipeline.health import health_kernel
from streamnb.pipeline.health.health_kernel import COLUMN, IS_MASKED, IS_NOVEL, IS_STUCK, RATE, UNIT
from streamnb.pipeline.health.health_report import HealthReport, UnitKey
from streamnb.pipeline.health.shift_kernel import BINS, FIRST, caution
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.steps import NOVEL, STUCK
from streamnb.sections import Table

_GROUPED_UNITS = 8192  # shared equally among the features with groups
_MOST_GROUPS = 256
_NO_GROUPS = np.empty((0, 0), np.int64)
_NONE_HELD = np.empty((0, 0), np.bool_)
_NAMES = "health_units", "health_firsts", "health_histograms", "health_rates"
FieldsByOp = dict[int, list[str]]


class Watched(NamedTuple):
    """What was found in some ops' events."""

    novel: FieldsByOp
    stuck: FieldsByOp
    masks: FieldsByOp  # those of the stuck readings that the model is not to see
    seen: tuple[Array, Array, Array, Array]  # for `note_unknown`: the columns, their values and groups, and the ops

    def flag(self, segment: Segment) -> None:
        flags = segment.workspace.steps["flags"]
        for flag, fields in (NOVEL, self.novel), (STUCK, self.stuck):
            if fields:
                flags[[op - segment.start for op in fields if 0 <= op - segment.start < len(flags)]] |= flag


class _Part(NamedTuple):
    """A feature model's share of the columns."""

    columns: Array
    names: list[str]


class InputHealth:
    """A `Stateful` part."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._keys: list[UnitKey] = []  # by unit
        self._units: dict[UnitKey, int] = {}
        self._state = _new_units([])
        self._group_titles: dict[int, str] = {}  # by unit. Never stored, since a group may be a person
        self._groups: dict[str, dict[bytes, int]] = {}  # the units of those met so far, by feature
        self._group_counts: Counter[str] = Counter()
        self._parts: dict[SomeFeatureModel, _Part] = {}
        self._shape: Shape | None = None
        self._lay_out()
        self._begin_from_the_model()

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        """Nothing as a whole: each unit's key says what it is of."""
        return {}

    def dump(self) -> Statistics:
        keys = np.frombuffer(orjson.dumps(list(map(tuple, self._keys))), np.uint8)
        return {"health_keys": keys, **dict(zip(_NAMES, self._state))}

    def load(self, stored: Statistics) -> None:
        keys = [UnitKey(*each) for each in orjson.loads(stored["health_keys"].tobytes())]
        grouped = {each.features[0].name for each in self._grouped}
        new_groups = [key for key in keys if key.group and key.feature in grouped]
        self._add_units(new_groups)
        kept = [place for place, key in enumerate(keys) if key in self._units]
        units = [self._units[keys[place]] for place in kept]
        for array, name in zip(self._state, _NAMES):
            for field in stored[name].dtype.names or [...]:  # an earlier release's units have fewer fields
                array[field][units] = stored[name][field][kept]

    def watch(
        self,
        ops: Ops,
        rows: Array | None = None,
        changes: bool = True,
        widens: bool = True,
        held: FieldsByOp | None = None,
    ) -> Watched:
        """Take in the ops' events, or only those of `rows`. The model must keep its shape until the last of them.

        `held` names the values that only stand over from an earlier period. They are neither repeats nor missing.
        """
        if self._model.shape is not self._shape:
            self._lay_out()
        if not (changes or self._readings):  # only a reading can be novel or stuck
            return Watched({}, {}, {}, (self._columns[:0], NOT_KEPT, _NO_GROUPS, np.arange(0)))
        events = ops.events
        rows = np.arange(len(events)) if rows is None else rows
        found = np.zeros((len(events), len(self._columns)), np.uint8)
        grouped_units = _NO_GROUPS
        if self._grouped:
            grouped_units = np.array([self._units_by_row(each, events, changes) for each in self._grouped], np.int64)
        labeled = np.frombuffer(bytearray(map(bool, ops.labels)), np.bool_)
        seen = self._columns, self._values(events), grouped_units, rows
        is_held = self._marks(held, len(events)) if held else _NONE_HELD
        bars = self._readings, caution(self._readings)
        if not health_kernel.watch(self._state, *seen, labeled, is_held, *bars, found, changes, widens):
            return Watched({}, {}, {}, seen)
        masks = self._fields(found & IS_MASKED * self._is_maskable)
        return Watched(self._fields(found & IS_NOVEL), self._fields(found & IS_STUCK), masks, seen)

    def note_unknown(self, watched: Watched, segment: Segment) -> None:
        """How much of each text or category the model has never learned, which only scoring tells."""
        columns, values, groups, rows = watched.seen
        if segment.workspace.probabilities.shape[1]:
            first, last = rows.searchsorted([segment.start, segment.start + len(segment.events)])
            shares = segment.workspace.unknown_shares
            health_kernel.note_unknown(self._state[3], columns, values, groups, rows[first:last], shares, segment.start)

    def warm_up(self) -> None:
        nothing = np.zeros((0, 0))
        seen = self._columns[:0], nothing, _NO_GROUPS, np.arange(0)
        labeled, found = np.zeros(0, np.bool_), nothing.astype(np.uint8)
        health_kernel.watch(self._state, *seen, labeled, _NONE_HELD, 0, 1.0, found, False, False)
        health_kernel.note_unknown(self._state[3], *seen, nothing, 0)

    def unit_of(self, feature: str, event: Event) -> int | None:
        """That in which an event's value of a feature is watched. For a vector, the first."""
        for each in self._grouped:
            if each.features[0].name == feature:
                (unit,) = self._units_by_row(each, EventBatch([event]), changes=False)
                return None if unit < 0 else unit
        return next(
            (self._units[key] for kind in Observed if (key := UnitKey(feature, kind, 0, "")) in self._units), None
        )

    def report(self) -> HealthReport:
        """A copy, for other threads."""
        units, _, histograms, rates = self._state
        arrays = units.copy(), histograms.copy(), rates.copy()
        return HealthReport(self._keys.copy(), self._group_titles.copy(), *arrays, caution(self._readings))

    def _marks(self, fields: FieldsByOp, rows: int) -> Array:
        """[row, column]"""
        places = {name: place for place, name in enumerate(self._names)}  # a vector's columns share one
        marks = np.zeros((rows, len(self._names)), np.bool_)
        for op, names in fields.items():
            marks[op, [places[name] for name in names if name in places]] = True
        return marks.take([places[name] for name in self._names], axis=1)

    def _fields(self, found: Array) -> FieldsByOp:
        fields: dict[int, dict[str, None]] = {}
        for op, column in np.argwhere(found).tolist():
            fields.setdefault(op, {})[self._names[column]] = None
        return {op: list(names) for op, names in fields.items()}

    def _values(self, events: EventBatch) -> Array:
        """[row, column]"""
        feature_models = self._model.feature_models_for(events, learning=False)
        if feature_models is self._model.feature_models:
            return np.concatenate([each.observe(events) for each in self._starts] or [NOT_KEPT], axis=1)
        values = np.full((len(events), len(self._columns)), np.nan)
        for each in filter(self._starts.__contains__, feature_models):
            start = self._starts[each]
            values[:, start : start + len(self._parts[each].names)] = each.observe(events)
        return values

    def _lay_out(self) -> None:
        """Follow the model's features. Only those that are new cost a step of Python each."""
        model = self._model
        self._shape = model.shape
        self._starts: dict[SomeFeatureModel, int] = {}
        self._names: list[str] = []
        for each in model.feature_models:
            if each.is_derived:
                continue
            if each.shared or each not in self._parts:
                self._extend_part(each)
            self._starts[each] = len(self._names)
            self._names += self._parts[each].names
        # Joined as bytes, which NumPy takes a hundredth of the time for.
        self._columns = np.frombuffer(bytearray().join([part.columns.data for part in self._parts.values()]), COLUMN)
        grouped = np.flatnonzero(self._columns["unit"] < 0)
        self._columns["grouped"][grouped] = np.arange(len(grouped))
        self._grouped = [each for each, start in self._starts.items() if len(grouped) and start in grouped]
        is_maskable = [each.is_maskable for each in self._parts]
        self._is_maskable = np.repeat(is_maskable, [len(part.names) for part in self._parts.values()]).astype(np.uint8)
        self._readings = sum(
            len(part.names) for each, part in self._parts.items() if each.observed_as is Observed.READING
        )

    def _extend_part(self, feature_model: SomeFeatureModel) -> None:
        part = self._parts.get(feature_model) or _Part(np.zeros(0, COLUMN), [])
        kind = int(feature_model.observed_as)
        positions = range(feature_model.observed_columns)
        features = feature_model.features[len(part.names) // len(positions) :]
        keys = [UnitKey(feature.name, kind, position, "") for feature in features for position in positions]
        columns = np.full(len(keys), -1, COLUMN)
        if not feature_model.features[0].options.other_fields:
            columns["unit"] = self._add_units(keys)
        if feature_model.table_size() and kind != Observed.READING:
            columns["channel"] = feature_model.features[0].channel
        self._parts[feature_model] = _Part(np.append(part.columns, columns), part.names + [key.feature for key in keys])

    def _add_units(self, keys: list[UnitKey]) -> range:
        added = range(len(self._keys), len(self._keys) + len(keys))
        self._keys += keys
        self._units.update(zip(keys, added))
        self._group_counts.update(key.feature for key in keys if key.group)
        units, firsts, histograms, rates = map(with_rows, self._state, _new_units(keys))
        self._state = units, firsts, histograms, rates
        return added

    def _units_by_row(self, feature_model: SomeFeatureModel, events: EventBatch, changes: bool) -> list[int]:
        """-1 for a group that came after the feature's places were taken."""
        name = feature_model.features[0].name
        groups = feature_model.observe_groups(events)
        known = self._groups.setdefault(name, {})
        room = min(max(_GROUPED_UNITS // len(self._grouped), 4), _MOST_GROUPS)
        for group in [group for group in dict.fromkeys(groups) if group not in known]:
            key = UnitKey(name, int(feature_model.observed_as), 0, hashlib.blake2b(group, digest_size=8).hexdigest())
            if changes and key not in self._units and self._group_counts[name] < room:
                self._add_units([key])
            if key in self._units:
                known[group] = self._units[key]
                parts = filter(None, group.decode(errors="replace").split(BETWEEN_FIELDS))
                self._group_titles[known[group]] = ", ".join(parts) or "no group"
        return [known.get(group, -1) for group in groups]

    def _begin_from_the_model(self) -> None:
        """So that a model from a file, or a cluster's, can tell a novel reading from its first event on."""
        units = self._state[0]
        for each, part in self._parts.items():
            ranges = each.learned_ranges()
            if ranges is not None:
                for name, values in zip(("seen", "low", "high"), ranges.T):
                    units[name][part.columns["unit"]] = values


def _new_units(keys: list[UnitKey]) -> tuple[Array, Array, Array, Array]:
    units = np.zeros(len(keys), UNIT)
    units["kind"] = [key.kind for key in keys]
    units["low"] = units["next_low"] = np.inf
    units["high"] = units["next_high"] = -np.inf
    histograms = np.zeros((len(keys), 3, BINS), np.float32)
    return units, np.zeros((len(keys), FIRST)), histograms, np.zeros((len(keys), 2), RATE)
