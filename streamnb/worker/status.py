"""What the loop shares with other threads: a request to stop, its liveness, summaries, and turns at the model."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from streamnb.pipeline.pipeline import Pipeline
from streamnb.state.casebook import Casebook
from streamnb.transports.kafka.batch_limit import BatchLimit
from streamnb.worker.activity import Activity, Requests
from streamnb.worker.cases import SharedCases
from streamnb.worker.liveness import Liveness, Reason
from streamnb.worker.recent import Recent
from streamnb.worker.summary import Summary, summarise


class Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


class Busy(Exception):
    """There is no model to visit just now, or the loop has not let go of it in time."""


class Status:
    def __init__(self, name: str) -> None:
        self.name = name
        self.activity = Activity()  # only the loop touches this
        self.requests = Requests()  # and only the listener this
        self.directory: Path | None = None  # of the state, once this process holds its lock
        self.stopping = False
        self.ready = False
        self.is_out_of_group = False  # a cluster's worker, until it reads its partitions again
        self.has_api = False
        self.inbox_fault: str | None = None  # why the API cannot store records; only it sets this
        self.liveness = Liveness()
        self.has_backlog = False  # records are known to be waiting, so an empty poll is no progress
        self.batch_limits = defaultdict[str, BatchLimit](BatchLimit)  # by input topic; kept here to outlive recoveries
        self.summary: Summary | None = None
        self.pipeline: Pipeline | None = None  # see `visiting`
        self.casebook: Casebook | None = None  # a single worker's, with [feedback]; read it while `visiting`
        self.shared_cases: SharedCases | None = None  # a cluster's
        self.recent: Recent | None = None  # only kept for a page

    @property
    def is_serving(self) -> bool:
        """Having recovered is not enough: with one broker down, every recovery may succeed and every commit fail."""
        return self.ready and self.liveness.is_alive and not self.liveness.is_failing

    @property
    def is_ready(self) -> bool:
        """Whether to be sent requests. One that cannot store or read records is not, though it still answers."""
        return self.is_serving and self.inbox_fault is None and not self.is_out_of_group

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
        with pipeline.model.turns:
            self.summary = summarise(pipeline, self.activity)
        self.pipeline = pipeline

    @contextmanager
    def visiting(self, timeout: float = 2.0, is_urgent: bool = False) -> Iterator[Pipeline]:
        """From another thread: the pipeline, between two of its slices. Change nothing, and be quick."""
        pipeline = self.pipeline
        if pipeline is None or not pipeline.model.turns.visit(timeout, is_urgent):
            raise Busy
        try:
            yield pipeline
        finally:
            pipeline.model.turns.leave()
