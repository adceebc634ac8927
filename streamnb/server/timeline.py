"""Since when each thing on the status page has been so. The pipeline has no clock, so this watches its summaries.

1. **It outlives the process**, in a small file of the state directory, since faults outlive it in the checkpoint. The
   file holds times, counts and features' names, and nothing of any event.
2. **A replay disproves nothing.** After a kill the worker goes back to its checkpoint, so what the file says is kept
   until the worker has caught up.
3. **What began unwatched has no time**, as after a file run or a lost file. It is said to be from before the next look.
"""

import math
import os
from bisect import bisect_left
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec

from streamnb import private
from streamnb.pipeline.health.health_report import Finding, HealthReport
from streamnb.report.answers import RECENT_S, Lately, Since
from streamnb.worker.activity import Requests
from streamnb.worker.summary import Summary

_FILE = "timeline.json"
_MOMENTS_KEPT = 2000
_SETTLING_SECONDS = 10  # with no lag, before a replay counts as over
_SAVE_EVERY_SECONDS = 5


class _Grading(NamedTuple):
    labels: int  # graded so far
    since: Since


class _Stored(msgspec.Struct):
    onsets: dict[str, Since] = {}
    gradings: list[_Grading] = []


class _Totals(NamedTuple):
    time: float
    counts: Lately


class Timeline:
    def __init__(self, now: float) -> None:
        self._totals = [_Totals(now, Lately())]
        self._known = _Stored()
        self._unconfirmed: dict[str, Since] = {}  # the file's onsets that this process has not found yet
        self._path: Path | None = None
        self._is_first_look = True
        self._settles_at = math.inf
        self._saved = b""
        self._saves_at = 0.0

    def note(self, summary: Summary, requests: Requests, directory: Path | None, now: float) -> None:
        if self._is_first_look and directory:
            self._path = directory / _FILE
            self._load(self._path)
        if self._is_first_look or any(summary.activity.lag.values()):
            self._settles_at = now + _SETTLING_SECONDS
        since = Since(now, self._is_first_look)
        self._is_first_look = False
        self._note_totals(summary, requests, now)
        has_changed = self._note_onsets(summary.health, since, now >= self._settles_at)
        self._note_grading(summary.graded_count, since, now >= self._settles_at)
        if self._path and (has_changed or now >= self._saves_at):
            self._saves_at = now + _SAVE_EVERY_SECONDS
            self._save(self._path)

    def lately(self, now: float) -> Lately:
        """Count what has happened within RECENT_S."""
        earlier = self._totals[max(bisect_left(self._totals, now - RECENT_S, key=attrgetter("time")) - 1, 0)]
        return Lately(*(total - before for total, before in zip(self._totals[-1].counts, earlier.counts)))

    def onset(self, finding: Finding, health: HealthReport) -> Since | None:
        return self._known.onsets.get(_name(finding, health))

    def graded_past(self, labels: int) -> Since | None:
        """Say when more than that many labels had been graded."""
        return next((each.since for each in self._known.gradings if each.labels > labels), None)

    def _note_totals(self, summary: Summary, requests: Requests, now: float) -> None:
        counters = summary.activity.counters
        records, rejected = counters.outcomes.total(), counters.outcomes["rejected"]
        counts = Lately(
            records,
            rejected,
            counters.alerts,
            counters.novel_events,
            requests.posts,
            requests.questions,
            requests.refused,
        )
        if counts != self._totals[-1].counts:
            self._totals.append(_Totals(now, counts))
        if len(self._totals) > _MOMENTS_KEPT:  # which is more than RECENT_S of looks
            del self._totals[0]

    def _note_onsets(self, health: HealthReport, since: Since, is_settled: bool) -> bool:
        """Return whether a finding has come or gone."""
        before = self._known.onsets
        found = {name: before.get(name, since) for name in (_name(each, health) for each in health.findings)}
        self._known.onsets = found if is_settled else self._unconfirmed | found
        self._unconfirmed = {} if is_settled else {k: v for k, v in self._unconfirmed.items() if k not in found}
        return self._known.onsets != before

    def _note_grading(self, labels: int, since: Since, is_settled: bool) -> None:
        gradings = self._known.gradings
        while is_settled and gradings and gradings[-1].labels > labels:  # another model has taken over
            gradings.pop()
        if not gradings or labels > gradings[-1].labels:
            gradings.append(_Grading(labels, since))
        if len(gradings) > _MOMENTS_KEPT:  # the older a stretch, the fewer of its moments stay
            gradings[: _MOMENTS_KEPT // 2] = gradings[: _MOMENTS_KEPT // 2 : 2]

    def _load(self, path: Path) -> None:
        with suppress(OSError, msgspec.DecodeError):
            self._known = msgspec.json.decode(path.read_bytes(), type=_Stored)
            self._unconfirmed = dict(self._known.onsets)

    def _save(self, path: Path) -> None:
        if (data := msgspec.json.encode(self._known)) == self._saved:
            return
        draft = path.with_name(f"{_FILE}.new")
        with suppress(OSError):  # a full disk is reported by the checkpoint, and this is tried again
            with open(draft, "wb", opener=private.opener) as file:
                file.write(data)
            os.replace(draft, path)
            self._saved = data


def _name(finding: Finding, health: HealthReport) -> str:
    """Name a finding in a way that holds across restarts and config edits, which a unit's number does not."""
    key = health.keys[finding.unit]
    return f"{finding.fault} {key.position} {key.group} {key.feature}"
