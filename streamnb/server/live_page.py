"""The status page of a running worker.

All of it runs on one thread, beside the loop. That takes the interpreter from the loop, so each kind of work has a
share of the time, and its last result serves until it may run again.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamnb.pipeline.model_view import by_feature, model_view
from streamnb.pipeline.quality.sampling import sampled_kinds
from streamnb.pipeline.quality.trend import trend, trend_within
from streamnb.pipeline.questions import explanations
from streamnb.report import answers, page, words
from streamnb.report.answers import Problem
from streamnb.server.timeline import Timeline
from streamnb.worker.recent import RecentAlert
from streamnb.worker.status import Busy, Status
from streamnb.worker.summary import Summary

_SHARE = 0.02
_LONGEST_REUSE_SECONDS = 3.0
_MODEL_EVERY_SECONDS = 5.0
_EXPLAINING_SECONDS = _SHARE / 2  # of each half second
_PICTURES = 48
_TERMS_KEPT = 20


class LivePage:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._timeline = Timeline(time.time())
        self._due = {"now": 0.0, "model": 0.0}
        self._now = ""
        self._model = ""
        self._model_version = ""
        self._model_made_at: tuple[int, int] | None = None

    def follow(self) -> None:
        """Note what has changed. Call it often, even with no reader."""
        self._look()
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

    def _look(self) -> Summary | None:
        """Return the latest summary, once the timeline has seen it."""
        status = self._status
        if summary := status.summary:
            self._timeline.note(summary, status.requests, status.directory, time.time())
        return summary

    def _render_now(self, alerts: list[RecentAlert]) -> str:
        summary = self._look()
        now = time.time()
        lately = self._timeline.lately(now)
        working = answers.is_it_working(self._status, lately, now)
        if summary is None:
            return page.now_part({"Is it working?": working})
        health = summary.health
        requests = self._status.requests
        problems = answers.rejections(summary, requests, lately) + [
            Problem(
                words.subject(finding, health),
                words.complaint(finding, health),
                self._timeline.onset(finding, health),
                finding.fault in ("stuck", "missing"),
            )
            for finding in health.findings
        ]
        if summary.sample.basis == "counted":
            found = trend(summary.graded.losses, summary.curve)
        else:
            found = trend_within(summary.graded.losses, sampled_kinds(summary.graded))
        inputs = answers.is_the_input_sound(summary, problems, lately)
        model = answers.is_the_model_improving(
            summary, found, found and self._timeline.graded_past(summary.graded_count - found.labels)
        )
        questions = {
            "Is it working?": working,
            "Is the input sound?": inputs,
            "Is the model getting better?": model,
            "What needs me now?": answers.what_needs_me(working, inputs, model, problems, lately),
        }
        return page.now_part(
            questions, page.Now(summary, problems, alerts, requests, answers.paces(summary, lately, now))
        )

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
