"""What the loop shares with other threads: a request to stop, its liveness, and read-only summaries."""

import time
from collections import defaultdict
from contextlib import AbstractContextManager

from streamnb.pipeline.model_view import ModelView, model_view
from streamnb.pipeline.pipeline import Pipeline
from streamnb.runtime.activity import Activity
from streamnb.runtime.liveness import Liveness, Reason
from streamnb.runtime.summary import Summary, summarise
from streamnb.transports.kafka.batch_limit import BatchLimit

_MODEL_VIEW_SHARE = 0.01  # of the loop's time, at most, however often the status page is asked for


class Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


class Status:
    def __init__(self, name: str) -> None:
        self.name = name
        self.activity = Activity()  # only the loop touches this
        self.stopping = False
        self.ready = False
        self.liveness = Liveness()
        self.has_backlog = False  # records are known to be waiting, so an empty poll is no progress
        self.batch_limits = defaultdict[str, BatchLimit](BatchLimit)  # by input topic; kept here to outlive recoveries
        self.summary: Summary | None = None
        self.model_view: ModelView | None = None
        self.model_view_wanted = False
        self._next_model_view = 0.0

    @property
    def is_serving(self) -> bool:
        """Having recovered is not enough: with one broker down, every recovery may succeed and every commit fail."""
        return self.ready and self.liveness.is_alive and not self.liveness.is_failing

    def stop(self, *_: object) -> None:
        self.stopping = True

    def waiting(self, reason: Reason, detail: str, timeout: float | None = None) -> AbstractContextManager[None]:
        """Names a step that may take long, for the log and the metrics. The innermost name counts.

        After `timeout` seconds, `tick` and `sleep` raise `RecoverableError`:

            with status.waiting("group", "joining the group", timeout=60):
                while not joined():
                    status.tick()
        """
        return self.liveness.waiting(reason, detail, timeout)

    def tick(self) -> None:
        """For each turn of any loop but the main one. Such a loop must advance, or have a timeout."""
        if self.stopping:
            raise Stopped
        self.liveness.pulse()

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.tick()
            time.sleep(min(seconds, 0.05))

    def publish(self, pipeline: Pipeline) -> None:
        self.summary = summarise(pipeline, self.activity)
        if self.model_view_wanted and (began := time.monotonic()) >= self._next_model_view:
            self.model_view = model_view(pipeline.model)
            self.model_view_wanted = False
            self._next_model_view = began + max((time.monotonic() - began) / _MODEL_VIEW_SHARE, 1)
