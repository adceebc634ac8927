"""The stage that works out each event's derived fields: its tallies, and its readings' recent past.

It comes after the join, which alone knows whether a record is a new event, and after input health, since a stuck
reading has no past worth following. Only new events are counted. A later piece adds the past of its own readings, and
a repeat gets what its event got the first time.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.model import Model
from streamnb.pipeline.health.input_health import FieldsByOp
from streamnb.pipeline.join.joined import Joined
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.past import history_kernel, sensor_kernel
from streamnb.pipeline.past.keys import digests_of, group_names
from streamnb.pipeline.past.past import PartitionPast, Past
from streamnb.pipeline.past.tallies import group_traces, text_traces
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.derived import DerivedFields
from streamnb.schema.events import Changes, EventBatch
from streamnb.schema.history_fields import ASPECTS, history_fields
from streamnb.schema.number_reader import NumberReader
from streamnb.schema.packed_history import packed

_FOR_EVER = 2**62
_FEWEST_PACKED = 16  # readings
Faults = dict[int, dict[str, str]]  # "stuck" or "dead", by op and feature


class Arrivals(NamedTuple):
    """The ops that score their records' own events. The rest is by place among them."""

    ops: list[int]
    rows: list[int]
    ids: Array  # their digests
    is_new: Array  # or else it is a repeat, an edit or a later piece
    has_new_readings: Array  # it is new, or a piece that fills its event in
    partitions: list[tuple[PartitionPast, Array]]


class Derived(NamedTuple):
    fields: DerivedFields
    arrivals: Arrivals
    matrix: Array  # [op, field]
    readings: list[str]  # whose history fields are the last of them

    def added(self, joined: Joined, op: int) -> Changes:
        """Return what an arrival adds to its event: a piece only the past of its own readings, and an edit nothing."""
        if op not in joined.pieces:
            return {} if op in joined.edits else self.fields.changes(self.matrix[op])
        places = self.fields.places
        names = [name for reading in joined.pieces[op].names for name in history_fields(reading) if name in places]
        return dict(zip(names, self.matrix[op, [places[name] for name in names]].tolist()))

    def to_store(self, joined: Joined, op: int) -> Changes:
        """Likewise, but packed where that is quicker."""
        if len(self.readings) < _FEWEST_PACKED or op in joined.pieces or op in joined.edits:
            return self.added(joined, op)
        first = len(self.fields.names) - len(ASPECTS) * len(self.readings)
        tallies = dict(zip(self.fields.names, self.matrix[op, :first].tolist()))
        return tallies | packed(self.readings, self.matrix[op, first:])


class _Readings:
    """Some numeric features, which seldom change from batch to batch."""

    def __init__(self, names: list[str]) -> None:
        self.names = names
        self.places = {name: place for place, name in enumerate(names)}
        self._reader = NumberReader(names) if names else None

    def read(self, events: EventBatch, rows: list[int]) -> Array:
        return self._reader.read(events).take(rows, axis=0) if self._reader else np.zeros((len(rows), 0))


class Deriver:
    def __init__(self, settings: PipelineSettings, model: Model, codec: Codec, past: Past) -> None:
        self._settings = settings
        self._model = model
        self._codec = codec
        self._past = past
        self._tallies = {name: tally for name, options in settings.features.items() if (tally := options.tally)}
        self._lay_out()

    def arrivals(self, decoded: Decoded, joined: Joined, changes: bool) -> Arrivals:
        """Unless it `changes` the past, no event counts as new."""
        own = joined.ops_of_events()
        ops = list(range(len(joined.rows))) if own is None else own.tolist()
        rows = [joined.rows[op] for op in ops]
        ids = digests_of(self._codec.keys(decoded, rows))
        partitions = self._past.places(decoded.batch, rows)
        is_new = np.full(len(ops), changes)
        if changes and decoded.keys and len(ops) > len(joined.new_events):
            is_new = np.isin(ops, joined.new_events)
        for each, places in partitions if changes else ():
            if each.ids:
                keeps = np.ones(len(places), np.bool_)
                traces = group_traces(ids[places], np.zeros(len(places), np.int64), ids[places])
                is_new[places] = np.isnan(each.ids.count(traces, keeps, _FOR_EVER, 2)) | keeps
        filling = [op for op, piece in joined.pieces.items() if piece.names and changes]
        return Arrivals(ops, rows, ids, is_new, is_new | np.isin(ops, filling) if filling else is_new, partitions)

    def derive(
        self, decoded: Decoded, joined: Joined, arrivals: Arrivals, masks: FieldsByOp, ledger: Ledger | None
    ) -> Derived | None:
        """Return None if the config has no derived field. Only the arrivals' rows are filled in."""
        if self._model.shape is not self._shape:
            self._lay_out()
        if self._fields is None:
            return None
        columns = [self._tally(decoded, arrivals, name)[:, None] for name in self._tallies]
        if self._followed.names:
            columns.append(self._recent_past(decoded, joined, arrivals, masks))
        own = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1)
        matrix = own
        if len(own) < len(joined.rows):
            matrix = np.full((len(joined.rows), own.shape[1]), np.nan)
            matrix[arrivals.ops] = own
        derived = Derived(self._fields, arrivals, matrix, self._followed.names)
        if ledger and ledger.is_whole and not arrivals.is_new.all():
            self._repeat(decoded, joined, derived, ledger)
        return derived

    def sensor_faults(self, decoded: Decoded, arrivals: Arrivals, groups: Array, stuck: FieldsByOp) -> Faults:
        """Follow each reading within its group. A text or a category that is `stuck` is no sensor."""
        if self._model.shape is not self._shape:
            self._lay_out()
        names, columns = self._numeric.names, self._numeric.places
        readings = self._numeric.read(decoded.events, arrivals.rows)
        keeps = arrivals.has_new_readings
        found = np.zeros(readings.shape, np.uint8)
        for each, places in arrivals.partitions if names else ():
            assert each.sensors
            with each.sensors.states(names, groups[places], arrivals.ids[places], keeps[places]) as (state, own):
                found[places] = sensor_kernel.watch(state, own, readings[places], keeps[places])
        faults: Faults = {}
        for place, op in enumerate(arrivals.ops) if stuck else ():
            for name in stuck.get(op, ()):
                if keeps[place] and name in columns and found[place, columns[name]] != sensor_kernel.RESTING:
                    faults.setdefault(op, {})[name] = "stuck"
        for place, column in np.argwhere(found == sensor_kernel.DEAD).tolist():
            faults.setdefault(arrivals.ops[place], {})[names[column]] = "dead"
        return faults

    def warm_up(self) -> None:
        none, nobody = np.zeros(0, np.int64), np.zeros(0, np.bool_)
        spare = PartitionPast(self._settings, None, "")
        for traces in filter(None, [spare.ids, *spare.tallies.values()]):
            traces.count(group_traces(none, none, none), nobody, 1, 2)
        if any(tally.of_copies for tally in self._tallies.values()):
            text_traces([], none, none)
        if spare.history:
            history_kernel.advance(np.zeros((0, 0, 0)), none, np.zeros((0, 0)), nobody, np.zeros((0, 0, 0)))
        if spare.sensors:
            sensor_kernel.watch(np.zeros((0, 0, 0)), none, np.zeros((0, 0)), nobody)

    def _lay_out(self) -> None:
        model = self._model
        self._shape = model.shape
        self._followed = _Readings(list(model.history_readings))
        options = {name: model.spec.options(name) for name in sorted(model.fields.known) if self._settings.episodes}
        readings = (name for name, each in options.items() if each and each.shared_value == "reading")
        self._numeric = _Readings(list(readings))
        names = [*self._tallies, *(name for reading in self._followed.names for name in history_fields(reading))]
        self._fields = DerivedFields(names) if names else None

    def _repeat(self, decoded: Decoded, joined: Joined, derived: Derived, ledger: Ledger) -> None:
        """Give each repeat of a remembered event the values that it had the first time."""
        arrivals = derived.arrivals
        for place in np.flatnonzero(~arrivals.is_new).tolist():
            op, number = arrivals.ops[place], ledger.numbers.get(decoded.keys[arrivals.rows[place]])
            if number is None or op in joined.edits or op in joined.pieces:
                continue
            if joined.new_events and number >= joined.first_number:
                derived.matrix[op] = derived.matrix[joined.new_events[number - joined.first_number]]
            else:
                remembered = self._codec.decode_stored([ledger.store.recall([number], 1)[number].first_value])
                derived.matrix[op] = NumberReader(derived.fields.names).read(EventBatch(remembered))[0]

    def _tally(self, decoded: Decoded, arrivals: Arrivals, name: str) -> Array:
        tally = self._tallies[name]
        fields = self._settings.features[name].fields_of_the_past
        times = np.array([time or 0 for time in decoded.times_of(arrivals.rows)], np.int64)
        if tally.of_copies:
            traces = text_traces(decoded.events.texts_at(arrivals.rows, fields), times, arrivals.ids)
        else:
            groups = group_names(decoded.events, arrivals.rows, fields) if fields else ["all"] * len(times)
            traces = group_traces(digests_of(groups), times, arrivals.ids)
        found = np.full(len(times), np.nan)
        for each, places in arrivals.partitions:
            own = each.tallies[name].count(traces[places], arrivals.is_new[places], tally.within, tally.most)
            found[places] = np.fmax(found[places], own)
        return found

    def _recent_past(self, decoded: Decoded, joined: Joined, arrivals: Arrivals, masks: FieldsByOp) -> Array:
        assert self._settings.history
        names, columns = self._followed.names, self._followed.places
        groups = digests_of(group_names(decoded.events, arrivals.rows, self._settings.history.per or ()))
        readings = self._followed.read(decoded.events, arrivals.rows)
        for place, op in enumerate(arrivals.ops) if masks or joined.pieces else ():
            left_out = set(masks.get(op, ()))
            if op in joined.pieces:
                left_out.update(columns.keys() - joined.pieces[op].names)
                groups[place] = self._group_of_whole(joined, op)
            readings[place, [columns[name] for name in left_out if name in columns]] = np.nan
        keeps = arrivals.has_new_readings
        found = np.full((len(readings), len(names), len(ASPECTS)), np.nan)
        for each, places in arrivals.partitions:
            assert each.history
            is_all = len(arrivals.partitions) == 1
            out = found if is_all else np.empty((len(places), *found.shape[1:]))
            with each.history.states(names, groups[places], arrivals.ids[places], keeps[places]) as (state, own):
                history_kernel.advance(state, own, readings if is_all else readings[places], keeps[places], out)
            if not is_all:
                found[places] = np.fmax(found[places], out)
        return found.reshape(len(found), len(names) * len(ASPECTS))

    def _group_of_whole(self, joined: Joined, op: int) -> int:
        """A later piece need not name its group again."""
        assert self._settings.history
        per = self._settings.history.per
        return int(digests_of(group_names(joined.ops.events, [op], per))[0]) if per else 0
