"""What the loop shares with other threads: a request to stop, its pulse, and read-only summaries."""

import time
from typing import Any

from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.portrait import Portrait, portrait
from streamnb.runtime.activity import Activity
from streamnb.runtime.summary import Summary, summarise

_PORTRAIT_SHARE = 0.01  # of the loop's time, at most, however often the status page is asked for


class Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


class Status:
    def __init__(self, name: str) -> None:
        self.name = name
        self.activity = Activity()  # only the loop touches this
        self.stopping = False
        self.ready = False
        self.pulse = time.monotonic()
        self.summary: Summary | None = None
        self.portrait: Portrait | None = None
        self.portrait_wanted = False
        self._next_portrait = 0.0

    def stop(self, *_: Any) -> None:
        self.stopping = True

    def tick(self) -> None:
        """For any wait outside the main loop."""
        self.pulse = time.monotonic()
        if self.stopping:
            raise Stopped

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.tick()
            time.sleep(min(seconds, 0.05))

    def publish(self, pipeline: Pipeline) -> None:
        self.summary = summarise(pipeline, self.activity)
        if self.portrait_wanted and (began := time.monotonic()) >= self._next_portrait:
            self.portrait, self.portrait_wanted = portrait(pipeline.model), False
            self._next_portrait = began + max((time.monotonic() - began) / _PORTRAIT_SHARE, 1)
