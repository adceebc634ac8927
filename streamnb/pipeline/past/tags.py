"""From a historian's rows, each with one *reading* of one *tag*, to one event for each group and period.

The rules, and why:

1. **A period ends when its group has a reading of a later one.** No clock is read, so a replay gives the same events.
2. **A reading releases at most one record**, which takes its place in the stream. So offsets and keys work as ever.
3. **A reading that comes a little late is held for the next event.** One that is far behind is rejected, or a file that
   is sorted by tag would give events of one tag each, with no word.
4. **A jump in time starts another clock**, beside the one that the group had. If the jump was a pause, the old clock is
   never heard from again. If it was a station with the wrong date, the other readings go on as before. A jump of over a
   year is rejected, unless the readings insist.
"""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

import msgspec
import orjson

from streamnb.errors import EventError, shown
from streamnb.model.spec import Spec
from streamnb.pipeline.past.keys import digests_of, group_names, text_of
from streamnb.pipeline.slots import ChangedSlots, Groups, Slots
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Document
from streamnb.schema.paths import LONGEST_NAME
from streamnb.schema.times import iso, length, missing_time
from streamnb.schema.values import LONGEST_LABEL, ledger_key

_MOST_GROUPS = 10_000
_MOST_CLOCKS = 4
_NEAR_PERIODS = 60
_YEAR = 366 * 86_400_000
_READINGS_THAT_INSIST = 3
_TAGS_KEPT = 10_000
Value = str | float | int | bool | None


class Reading(NamedTuple):
    group: int
    group_values: dict[str, Value]
    time: int
    values: dict[str, Value]  # its tag's, if the config has a use for that, and those of the row's other columns
    label: dict[str, Value]  # with its weight
    has_feature: bool


class Release(NamedTuple):
    value: bytes
    held: list[str]  # the fields whose values are from an earlier period


class _Clock(msgspec.Struct, array_like=True):
    first: int  # these two are the starts of periods
    period: int
    values: dict[str, tuple[int, Value]]  # each with its time
    label: dict[str, Value] = {}
    has_feature: bool = False  # in this period
    has_ended: bool = False
    last: str = ""  # the id of the event that it released last

    @property
    def is_open(self) -> bool:
        return not self.has_ended and (self.has_feature or bool(self.label))


class _Group(msgspec.Struct, array_like=True):
    values: dict[str, Value]  # of `per`
    clocks: list[_Clock] = []  # the last used first
    doubted: int = 0  # readings in a row that were over a year ahead


class TagReader:
    """Tells a historian's rows from other records, and checks them."""

    def __init__(self, spec: Spec, others: Iterable[str]) -> None:
        """`others` are the fields that later stages read, beside the features."""
        assert spec.tags
        self._spec = spec
        self._tags = tags = spec.tags
        self._fields = fields = spec.new_fields()
        self._label_names = [name for name in (spec.events.label_field, spec.events.label_weight) if name]
        self._features = {source: name for name, sources in fields.sources.items() for source in sources}
        own = {tags.name, tags.value, *(tags.per or ()), *spec.events.reserved_fields}
        wanted = [*self._features, *fields.others, *fields.of_the_past, *others]
        self._columns = [name for name in dict.fromkeys(wanted) if name not in own]
        self._spellings = {name.casefold(): name for name in [*self._label_names, *self._columns]}
        self._names: dict[str, str | None] = {name: name for name in [*self._label_names, *self._columns]}

    def readings(self, decoded: Decoded) -> list[Reading | EventError | None]:
        """Return for each record its reading, the error that rejects it, or None if it has no tag."""
        events = decoded.events
        tags = events.reached_at(range(len(events)), self._tags.name)
        rows = [row for row, tag in enumerate(tags) if tag not in (None, "") and row not in decoded.record_errors]
        per = self._tags.per or []
        groups = digests_of(group_names(events, rows, per)).tolist()
        sent = events.field_names()
        columns = [name for name in self._columns if name in sent]
        found: list[Reading | EventError | None] = [None] * len(tags)
        cells = (events.reached_at(rows, name) for name in [self._tags.value, *per, *columns])
        for row, group, value, *rest in zip(rows, groups, *cells):
            try:
                others = {name: each for name, each in zip(columns, rest[len(per) :]) if each not in (None, "")}
                group_values: dict[str, Value] = {
                    name: text_of(each)[:LONGEST_LABEL] or None for name, each in zip(per, rest)
                }
                found[row] = self._reading(decoded, row, group, group_values, tags[row], value, others)
            except EventError as error:
                found[row] = error
        return found

    def _reading(
        self,
        decoded: Decoded,
        row: int,
        group: int,
        group_values: dict[str, Value],
        tag: object,
        value: object,
        others: Document,
    ) -> Reading:
        if error := decoded.event_errors.get(row) or decoded.label_errors.get(row):
            raise error
        if (time := decoded.time_of(row)) is None:
            raise missing_time("[tags]", self._spec.events.time_field)
        name = self._name_of(tag if type(tag) is str else text_of(tag))
        values = {each: self._checked(each, own) for each, own in (others | {name: value} if name else others).items()}
        label = {each: values.pop(each) for each in self._label_names if each in values}
        if decoded.labels[row] is not None:
            label = dict(
                zip(self._label_names, [decoded.labels[row], decoded.weights[row] if decoded.weights else None])
            )
        has_feature = name is not None and self._feature_of(name) is not None
        return Reading(group, group_values, time, values, label, has_feature)

    def _name_of(self, tag: str) -> str | None:
        """Return the field that a tag's value is to stand in, or None if nothing reads it."""
        if tag in self._names:
            return self._names[tag]
        name = self._spellings.get(tag.strip().casefold()) or (tag.strip() if self._feature_of(tag.strip()) else None)
        if len(self._names) < _TAGS_KEPT and len(tag) <= LONGEST_NAME:
            self._names[tag] = name
        return name

    def _feature_of(self, name: str) -> str | None:
        return self._features.get(name) or self._fields.config_key(name)

    def _checked(self, name: str, value: object) -> Value:
        """A bad value is caught here, since it would otherwise be held, and reject event after event."""
        if not (value is None or type(value) in (float, int, bool)):
            if type(value) is not str or len(value) > LONGEST_LABEL:
                wanted = f"a number, a boolean, or a text of up to {LONGEST_LABEL} characters"
                raise EventError("bad_value", f"the value of {shown(name)} must be {wanted}, not {shown(value)}")
            value = text_of(value) or None
        if (key := self._feature_of(name)) is None:
            return value  # type: ignore[return-value]
        placeholders = self._fields.reader.placeholders_of(self._features.get(name, name))
        if placeholders and placeholders.holds(value):
            return None
        options = self._spec.features[key]
        try:
            parsed = options.parse(value)
        except ValueError as expected:
            if self._spec.events.on_bad_value == "skip":
                return None
            raise EventError("bad_value", f"{shown(name)} must be {expected}, not {shown(value)}") from None
        return parsed if type(parsed) is float and type(value) is str else value  # type: ignore[return-value]


class Periods:
    """One partition's open periods and held values."""

    def __init__(self, spec: Spec, stored: Slots) -> None:
        assert spec.tags
        self._events = spec.events
        self._most_tags = spec.limits.max_fields
        self._every = length(spec.tags.every)
        self._hold = spec.tags.hold_milliseconds
        self._groups = Groups(_Group, _MOST_GROUPS, stored)
        self._before = self._groups
        self._touched: set[int] = set()  # since `begin`

    def begin(self) -> None:
        """Note the state to which `take_back` returns. A group is copied when it is first changed."""
        self._before = self._groups.copy()
        self._touched.clear()

    def take_back(self) -> None:
        self._groups = self._before
        self.begin()

    def add(self, reading: Reading) -> Release | None:
        """Raises EventError."""
        group = self._changeable(reading.group) or _Group(reading.group_values)
        period = reading.time - reading.time % self._every
        try:
            clock, release = self._clock_for(group, reading, period)
        finally:
            dropped = self._groups.put(reading.group, group)
        if period > clock.period:
            release = self._end(group, clock)
            clock.period, clock.label, clock.has_feature, clock.has_ended = period, {}, False, False
        for name, value in reading.values.items():
            held = clock.values.get(name)
            if reading.time >= held[0] if held else len(clock.values) < self._most_tags:
                clock.values[name] = reading.time, value
        if period == clock.period and not clock.has_ended:
            clock.has_feature |= reading.has_feature
            clock.label = reading.label or clock.label
        elif reading.label:  # its event has gone ahead
            release = Release(orjson.dumps({self._events.id_field: self._id(group, period)} | reading.label), [])
        if dropped and dropped[1].clocks:  # only a new group makes one leave, and has released nothing itself
            release = self._end(dropped[1], _copied(dropped[1]).clocks[0])
        return release

    def open_groups(self) -> list[int]:
        """One for each open period."""
        return [key for key, group in self._groups.items() for clock in group.clocks if clock.is_open]

    def end(self, key: int) -> Release | None:
        """End one of a group's periods, as at the end of a file."""
        group = self._changeable(key)
        assert group
        self._groups.put(key, group)
        return self._end(group, next(clock for clock in group.clocks if clock.is_open))

    def erase(self, identity: int) -> None:
        """Hold no value of an erased event."""
        released = [(key, clock.last) for key, group in self._groups.items() for clock in group.clocks if clock.last]
        digests = digests_of([ledger_key(name, None) for _, name in released])
        for key, name in compress(released, digests == identity):
            group = self._changeable(key)
            assert group
            for clock in [clock for clock in group.clocks if clock.last == name]:
                fresh = {tag: each for tag, each in clock.values.items() if each[0] >= clock.period}
                clock.values, clock.last = {} if clock.has_ended else fresh, ""
            self._groups.put(key, group)

    def changes(self) -> ChangedSlots:
        return self._groups.changes()

    def _changeable(self, key: int) -> _Group | None:
        group = self._groups.get(key)
        if key in self._touched:
            return group
        self._touched.add(key)
        return group and _copied(group)

    def _clock_for(self, group: _Group, reading: Reading, period: int) -> tuple[_Clock, Release | None]:
        """A new clock ends the period of the last one, which is released."""
        clocks = group.clocks
        for place, clock in enumerate(clocks):
            if abs(period - clock.period) <= _NEAR_PERIODS * self._every:
                clocks.insert(0, clocks.pop(place))
                group.doubted = 0
                return clock, None
        for clock in clocks:
            if clock.first <= period < clock.period:
                message = (
                    f"this reading is of {iso(reading.time)}, but events up to {iso(clock.period)} have been made "
                    "already. Readings must come in order of time, so sort a file by time rather than by tag"
                )
                raise EventError("late_reading", message)
        if clocks and period > max(clock.period for clock in clocks) + _YEAR:
            group.doubted += 1
            if group.doubted < _READINGS_THAT_INSIST:
                message = f"this reading is of {iso(reading.time)}, over a year after the others: is its clock wrong?"
                raise EventError("future_time", message)
        earlier = {name: each for name, each in clocks[0].values.items() if each[0] <= period} if clocks else {}
        release = self._end(group, clocks[0]) if clocks else None
        group.clocks = [_Clock(period, period, earlier), *clocks[: _MOST_CLOCKS - 1]]
        group.doubted = 0
        return group.clocks[0], release

    def _end(self, group: _Group, clock: _Clock) -> Release | None:
        if not clock.is_open:
            return None
        clock.has_ended = True
        clock.last = self._id(group, clock.period)
        identity = {self._events.id_field: clock.last}
        if not clock.has_feature:
            return Release(orjson.dumps(identity | clock.label), [])
        clock.values = {name: each for name, each in clock.values.items() if each[0] + self._hold > clock.period}
        time = {self._events.time_field: iso(clock.period)} if self._events.time_field else {}
        values = {name: value for name, (_, value) in clock.values.items()}
        held = [name for name, (moment, _) in clock.values.items() if moment < clock.period]
        return Release(orjson.dumps(identity | time | group.values | values | clock.label), held)

    @staticmethod
    def _id(group: _Group, period: int) -> str:
        name = "/".join(str(value or "") for value in group.values.values())
        return f"{name}@{iso(period)}" if name else iso(period)


def _copied(group: _Group) -> _Group:
    clocks = [msgspec.structs.replace(clock, values=clock.values.copy()) for clock in group.clocks]
    return msgspec.structs.replace(group, clocks=clocks)
