"""Episodes: one page for a fault that raises many alerts, or for a sensor that fails.

The rules, and why:

1. **An episode opens at a few alerts in a few events of its group**, so a stray alert pages nobody. It closes once the
   group has been quiet for a while, so a fault that flickers pages once.
2. **A failed sensor has an episode of its own.** It may last for weeks, and must not hide a fault's page.
3. **An event counts once**, however many pieces it comes in, and however many of them are alerts.
4. **A group that falls silent is closed by the stream around it**: after `_SILENCE` events, or when the quiet time has
   passed by the earliest of the last few events' clocks. So one wrong clock closes no other group's episode.
5. **An episode holds no value of any event**, but for its group's name. Its reasons are features.
"""

import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec
import orjson

from streamnb.pipeline.pipeline_settings import EpisodeSettings
from streamnb.pipeline.slots import ChangedSlots, Groups, Slots
from streamnb.schema.times import iso, length
from streamnb.sections import Table

Kind = Literal["alerts", "sensor"]
_MOST_GROUPS = 10_000  # that have had an alert lately; the others need no memory
_SILENCE = 10_000
_CLOCKS = 5
_REASONS = 3
_FEATURES_KEPT = 32
_STREAM = 2**40  # the slot of what is kept about the whole partition


class Episode(NamedTuple):
    """As it stood when it changed."""

    id: str
    change: Literal["opened", "grew", "closed"]
    kind: Kind
    group: dict[str, str | None]
    first: int | None  # the times of its first and last alerts
    last: int | None
    alerts: int
    peak_score: float
    reasons: list[Table]

    def line(self) -> bytes:
        return orjson.dumps(self.as_json())

    def as_json(self) -> Table:
        return {
            "episode": self.id,
            "state": "closed" if self.change == "closed" else "open",
            "kind": self.kind,
            "group": self.group,
            "first": None if self.first is None else iso(self.first),
            "last": None if self.last is None else iso(self.last),
            "alerts": self.alerts,
            "peak_score": self.peak_score,
            "reasons": self.reasons,
        }


class Alert(msgspec.Struct, array_like=True):
    time: int | None
    score: float
    weights: dict[str, float]  # of its largest reasons, by feature
    count: int = 0  # of its group's events, when it came


class Seen(NamedTuple):
    """One prediction, as episodes see it."""

    group: int
    identity: int
    time: int | None
    is_new: bool  # or else it is a repeat, or a later piece
    alert: Alert | None  # unless its event has been an alert before
    faults: dict[str, str]  # "stuck" or "dead", by feature


class _Open(msgspec.Struct, array_like=True):
    id: str
    first: int | None
    last: int | None = None
    count: int = 0  # of its group's events, at `last`
    clock: int = 0  # the partition's, then
    alerts: int = 0
    peak_score: float = 0.0
    weights: dict[str, float] = {}
    faults: dict[str, str] = {}


class _Group(msgspec.Struct, array_like=True):
    values: dict[str, str | None]  # of `per`
    count: int = 0
    heard: int = 0  # the partition's count of events, at its last one
    last: int = 0  # the digest of that one's id
    recent: list[Alert] = []  # that have opened no episode yet
    open: dict[Kind, _Open] = {}


class _Stream(msgspec.Struct, array_like=True):
    count: int = 0
    times: list[int] = []  # of the last few events


class Episodes:
    """One partition's."""

    def __init__(self, settings: EpisodeSettings, stored: Slots) -> None:
        slots = dict(stored)
        self._alerts, self._among = settings.open
        self._quiet_events = settings.quiet if isinstance(settings.quiet, int) else None
        self._quiet_time = length(settings.quiet) if isinstance(settings.quiet, str) else None
        self._stream = msgspec.msgpack.decode(slots.pop(_STREAM), type=_Stream) if _STREAM in slots else _Stream()
        self._saved_count = self._stream.count
        self._groups = Groups(_Group, _MOST_GROUPS, slots.items())
        self._changed: list[Episode] = []
        self._grown: dict[str, Callable[[], Episode]] = {}
        self._due = 0  # no episode's quiet time is over before this, by the partition's clock

    @property
    def is_idle(self) -> bool:
        """Whether `pass_by` may stand for `take`, for events with no alert and no fault."""
        return not len(self._groups)

    def open_kinds(self) -> Counter[Kind]:
        return Counter(kind for _, group in self._groups.items() for kind in group.open)

    def id_of(self, key: int) -> str | None:
        """Return that of a group's open episode."""
        group = self._groups.get(key)
        episode = group and (group.open.get("alerts") or group.open.get("sensor"))
        return episode.id if episode else None

    def pass_by(self, times: list[int | None]) -> None:
        """Count new events."""
        self._stream.count += len(times)
        if self._quiet_time:
            self._stream.times = [*self._stream.times, *(time or 0 for time in times[-_CLOCKS:])][-_CLOCKS:]

    def take(self, seen: Seen, group_values: Callable[[], dict[str, str | None]]) -> str | None:
        """Return the id of the episode that a prediction is part of."""
        if seen.is_new:
            self.pass_by([seen.time])
        group = self._groups.get(seen.group)
        if group is None and (seen.alert or seen.faults):
            group = _Group(group_values())
        if group:
            self._advance(group, seen)
            if not (group.open or group.recent):
                self._groups.remove(seen.group)
            elif dropped := self._groups.put(seen.group, group):
                self._close_all(dropped[1])
        self._close_the_silent()
        return self.id_of(seen.group)

    def erase(self, identity: int) -> None:
        """Forget a group with its last event, since its name may be a person's."""
        for key, group in [each for each in self._groups.items() if each[1].last == identity]:
            group.values = dict.fromkeys(group.values)
            self._close_all(group)
            self._groups.remove(key)

    def close_everything(self) -> None:
        for key, group in list(self._groups.items()):
            self._close_all(group)
            self._groups.remove(key)

    def news(self) -> list[Episode]:
        """Return what has changed since the last call. One that grew is given once, as it stands now."""
        changed = self._changed + [snapshot() for snapshot in self._grown.values()]
        self._changed, self._grown = [], {}
        return changed

    def changes(self) -> ChangedSlots:
        if self._stream.count != self._saved_count:
            self._saved_count = self._stream.count
            yield _STREAM, msgspec.msgpack.encode(self._stream)
        yield from self._groups.changes()

    @property
    def _clock(self) -> int:
        return min(self._stream.times, default=0)

    def _advance(self, group: _Group, seen: Seen) -> None:
        group.count += seen.is_new
        group.heard, group.last = self._stream.count, seen.identity
        for kind, episode in list(group.open.items()):
            if self._quiet_time and (episode.last or 0) - max(self._stream.times, default=0) >= self._quiet_time:
                episode.last = seen.time  # that alert's clock was wrong
                self._due = 0
            if self._quiet_time and (seen.time or 0) - (episode.last or 0) >= self._quiet_time:
                self._close(group, kind)
        if group.recent:
            group.recent = [alert for alert in group.recent if self._is_recent(alert, group.count, seen.time)]
        if seen.alert:
            seen.alert.count = group.count
            group.recent.append(seen.alert)
            if "alerts" in group.open or len(group.recent) >= self._alerts:
                self._extend(group, "alerts", seen, group.recent)
                group.recent = []
        if seen.faults:
            self._extend(group, "sensor", seen, [])
        for kind, episode in list(group.open.items()):
            if self._quiet_events and group.count - episode.count >= self._quiet_events:
                self._close(group, kind)

    def _is_recent(self, alert: Alert, count: int, time: int | None) -> bool:
        is_over = self._quiet_time and (time or 0) - (alert.time or 0) >= self._quiet_time
        return count - alert.count < self._among and not is_over

    def _extend(self, group: _Group, kind: Kind, seen: Seen, alerts: list[Alert]) -> None:
        is_new = kind not in group.open
        if is_new:
            name = f"{kind} {seen.group} {seen.identity} {self._stream.count}"
            first = alerts[0].time if alerts else seen.time
            group.open[kind] = _Open(hashlib.blake2b(name.encode(), digest_size=8).hexdigest(), first)
            self._due = 0
        episode = group.open[kind]
        episode.last, episode.count, episode.clock = seen.time, group.count, self._clock
        self._due = min(self._due, episode.clock + (self._quiet_time or 0))
        if kind == "sensor":
            episode.faults = dict(list((episode.faults | seen.faults).items())[:_FEATURES_KEPT])
        for alert in alerts:
            episode.alerts += 1
            episode.peak_score = max(episode.peak_score, alert.score)
            for feature, weight in alert.weights.items():
                episode.weights[feature] = episode.weights.get(feature, 0.0) + weight
        if len(episode.weights) > 2 * _FEATURES_KEPT:
            episode.weights = dict(Counter(episode.weights).most_common(_FEATURES_KEPT))
        if is_new:
            self._changed.append(_snapshot(group, kind, episode, "opened"))
        else:
            self._grown[episode.id] = lambda: _snapshot(group, kind, episode, "grew")

    def _close(self, group: _Group, kind: Kind) -> None:
        episode = group.open.pop(kind)
        self._grown.pop(episode.id, None)
        self._changed.append(_snapshot(group, kind, episode, "closed"))

    def _close_all(self, group: _Group) -> None:
        for kind in list(group.open):
            self._close(group, kind)

    def _close_the_silent(self) -> None:
        while (oldest := next(self._groups.items(), None)) and self._stream.count - oldest[1].heard >= _SILENCE:
            self._close_all(oldest[1])
            self._groups.remove(oldest[0])
        if not self._quiet_time or self._clock < self._due:
            return
        self._due = 2**62
        for key, group in [each for each in self._groups.items() if each[1].open]:
            for kind, episode in list(group.open.items()):
                if self._clock >= episode.clock + self._quiet_time and self._clock >= (episode.last or 0):
                    self._close(group, kind)
                    self._groups.touch(key)
                else:
                    self._due = min(self._due, max(episode.clock + self._quiet_time, episode.last or 0))


def _snapshot(group: _Group, kind: Kind, episode: _Open, change: Literal["opened", "grew", "closed"]) -> Episode:
    largest = sorted(episode.weights.items(), key=lambda each: -each[1])[:_REASONS]
    reasons: list[Table] = [{"feature": name, "weight": weight / episode.alerts} for name, weight in largest]
    reasons += [{"feature": name, "fault": fault} for name, fault in episode.faults.items()]
    times = episode.first, episode.last
    return Episode(episode.id, change, kind, group.values, *times, episode.alerts, episode.peak_score, reasons)
