"""The status page of a running worker. The pipeline has no clock, so this notes since when each thing has been so.

All of it runs on one thread, beside the loop. That takes the interpreter from the loop, so each kind of work has a
share of the time, and its last result serves until it may run again.
"""

import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import NamedTuple

from streamnb.pipeline.health.health_report import Fault
from streamnb.pipeline.model_view import by_feature, model_view
from streamnb.pipeline.quality.sampling import sampled_kinds
from streamnb.pipeline.quality.trend import trend, trend_within
from streamnb.pipeline.questions import explanations
from streamnb.report import answers, page, words
from streamnb.report.answers import Lately, Problem
from streamnb.worker.recent import RecentAlert
from streamnb.worker.status import Busy, Status
from streamnb.worker.summary import Summary

_SHARE = 0.02
_LONGEST_REUSE_SECONDS = 3.0
_MODEL_EVERY_SECONDS = 5.0
_EXPLAINING_SECONDS = 0.02  # of each half second
_PICTURES = 48
_MOMENTS_KEPT = 4000
_PROBLEMS_SHOWN = 50
_TERMS_KEPT = 20


class _Moment(NamedTuple):
    time: float
    graded: int
    totals: Lately


class LivePage:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._moments = [_Moment(time.time(), 0, Lately(0, 0, 0, 0))]
        self._onsets: dict[tuple[int, Fault], float] = {}
        self._due = {"now": 0.0, "model": 0.0}
        self._now = ""
        self._model = ""
        self._model_version = ""
        self._model_made_at: tuple[int, int] | None = None

    def follow(self) -> None:
        """Note what has changed. Call it often, even with no reader."""
        summary = self._status.summary
        if summary is None:
            return
        now = time.time()
        if (moment := _Moment(now, summary.graded_count, _totals(summary)))[1:] != self._moments[-1][1:]:
            self._moments.append(moment)
        if len(self._moments) > _MOMENTS_KEPT:  # the older a stretch, the fewer of its moments stay
            self._moments[: _MOMENTS_KEPT // 2] = self._moments[: _MOMENTS_KEPT // 2 : 2]
        found = [(finding.unit, finding.fault) for finding in summary.health.findings]
        self._onsets = {each: self._onsets.get(each, now) for each in found}
        with suppress(Busy):
            self._explain_alerts()

    def render(self, model_version: str | None) -> bytes:
        """Return the page, less the model's part if the reader has it."""
        if time.monotonic() >= self._due["now"]:
            alerts = self._alerts()  # any that come after this have no reasons yet
            self.follow()
            with self._timed("now", 0, _LONGEST_REUSE_SECONDS):
                self._now = self._render_now(alerts)
        if time.monotonic() >= self._due["model"] and self._status.is_serving:
            with suppress(Busy):
                self._update_model()
        model = None if model_version == self._model_version else self._model
        return page.status_page(self._status.name, self._now, model, self._model_version).encode()

    @contextmanager
    def _timed(self, work: str, least: float, most: float) -> Iterator[None]:
        began = time.thread_time()
        yield
        self._due[work] = time.monotonic() + min(max((time.thread_time() - began) / _SHARE, least), most)

    def _render_now(self, alerts: list[RecentAlert]) -> str:
        now = time.time()
        summary = self._status.summary
        working = answers.is_it_working(self._status, now)
        if summary is None:
            return page.now_part({"Is it working?": working})
        earlier = self._moments[max(bisect_left(self._moments, now - answers.RECENT_S, key=attrgetter("time")) - 1, 0)]
        lately = Lately(*(total - before for total, before in zip(_totals(summary), earlier.totals)))
        health = summary.health
        problems = answers.rejections(summary, lately) + [
            Problem(
                words.subject(finding, health),
                words.complaint(finding, health),
                self._onsets.get((finding.unit, finding.fault), now),
                finding.fault in ("stuck", "missing"),
            )
            for finding in health.findings[:_PROBLEMS_SHOWN]
        ]
        if summary.sample.basis == "counted":
            found = trend(summary.graded.losses, summary.curve)
        else:
            found = trend_within(summary.graded.losses, sampled_kinds(summary.graded))
        inputs = answers.is_the_input_sound(summary, problems, lately)
        model = answers.is_the_model_improving(
            summary, found, found and self._time_of(summary.graded_count - found.labels)
        )
        questions = {
            "Is it working?": working,
            "Is the input sound?": inputs,
            "Is the model getting better?": model,
            "What needs me now?": answers.what_needs_me(working, inputs, model, problems, lately),
        }
        return page.now_part(questions, summary, problems, alerts)

    def _update_model(self) -> None:
        summary = self._status.summary
        recent = self._status.recent
        if not (summary and recent and summary.labels_seen):
            return
        made_at = summary.labels_seen, summary.activity.counters.outcomes.total()
        if made_at != self._model_made_at:
            with self._timed("model", _MODEL_EVERY_SECONDS, 120):
                alerts = [alert.terms for alert in self._alerts() if alert.terms]
                view = model_view(self._status.visiting, recent.sample(), alerts, _PICTURES)
                self._model = page.model_part(view, summary.health, summary.classes)
            self._model_made_at = made_at
            self._model_version = str(time.time_ns())

    def _explain_alerts(self) -> None:
        """Give alerts their reasons, newest first, before the model has moved on."""
        deadline = time.thread_time() + _EXPLAINING_SECONDS
        health = None
        for alert in self._alerts():
            if alert.event is not None and time.thread_time() < deadline:
                with self._status.visiting(timeout=0.2) as pipeline:
                    (explained,) = explanations(pipeline, [alert.event])
                    if health is None:  # the summary's may be older than the alert, and reasons are written only once
                        health = pipeline.health.report()
                    alert.reasons = words.alert_reasons(pipeline, health, explained, alert.novel)
                terms = sorted(by_feature(explained.terms).items(), key=lambda term: -abs(term[1]))
                alert.terms = dict(terms[:_TERMS_KEPT])
                alert.event = None

    def _alerts(self) -> list[RecentAlert]:
        return self._status.recent.alerts() if self._status.recent else []

    def _time_of(self, graded: int) -> float:
        """When that many labels had been graded; at the earliest, this process's start."""
        return next((each.time for each in self._moments if each.graded > graded), time.time())


def _totals(summary: Summary) -> Lately:
    counters = summary.activity.counters
    return Lately(counters.outcomes.total(), counters.outcomes["rejected"], counters.alerts, counters.novel_events)
