"""The loop: poll, process, deliver, checkpoint. Files, one Kafka worker and a cluster's workers all run it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from streamnb.errors import StreamnbError
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.results import Results
from streamnb.records import Batch
from streamnb.transports.kafka.client import AssignmentLost, RecoverableError
from streamnb.transports.kafka.topics import Unreachable
from streamnb.worker.compiling import alive_while_compiling
from streamnb.worker.status import Status, Stopped
from streamnb.worker.warnings import RateLimitedWarnings

log = logging.getLogger("streamnb")
_PUBLISH_SECONDS = 0.2
_FAILURES_BEFORE_READY = 8
_LONGEST_BACKOFF_SECONDS = 5


class Session(Protocol):
    """Ties a pipeline to its input, output and state. Any method may raise `RecoverableError`."""

    @property
    def pipeline(self) -> Pipeline: ...

    @property
    def wants_checkpoint(self) -> bool:
        """Whether so much has changed that a later checkpoint would pause for long."""

    @property
    def must_finish(self) -> bool:
        """Whether records that were accepted here are still waiting, so that a stop should wait for them."""

    def recover(self) -> None:
        """Forget what is in memory, and rebuild it from what was saved and delivered."""

    def poll(self) -> Batch | None:
        """The next batch, which is empty after a short wait, or None at the end of the input."""

    def put_back(self, kept: int) -> None:
        """Make the last batch its first `kept` records. The next poll gives the others again."""

    def deliver(self, results: Results | None) -> None:
        """Make the last batch's output, if it had records, and its consumption final."""

    def checkpoint(self, final: bool = False) -> None:
        """Save. Only ever called when everything processed has been delivered."""

    def measure(self) -> None:
        """Bring the lag in the status up to date."""

    def close(self) -> None: ...


class Worker:
    def __init__(
        self,
        session: Session,
        status: Status,
        checkpoint_seconds: float,
        observe: Callable[[Results], None] | None = None,
    ) -> None:
        self._session = session
        self._status = status
        self._checkpoint_seconds = checkpoint_seconds
        self._observe = observe
        self._warnings = RateLimitedWarnings(status.activity)
        self._progress: deque[tuple[float, int]] = deque(maxlen=25)

    def run(self) -> None:
        try:
            with suppress(Stopped), alive_while_compiling(self._status.liveness):
                self._run_through_failures()
        finally:
            self._status.ready = False
            self._session.close()

    def _run_through_failures(self) -> None:
        status = self._status
        failures = 0
        has_served = False
        while True:
            try:
                with status.waiting("recovery", "loading the model and connecting"):
                    self._session.recover()
                status.publish(self._session.pipeline)
                status.ready = True
                has_served = True
                failures = 0
                self._serve()
                return
            except RecoverableError as error:
                status.ready = False
                status.pipeline = None  # so that memory never holds two models
                failures += 1
                # At the start, a failure is more likely a wrong address than an outage to sit out.
                if not has_served and (isinstance(error, Unreachable) or failures > _FAILURES_BEFORE_READY):
                    raise StreamnbError(str(error)) from error
                if isinstance(error, Unreachable):
                    status.liveness.broker_is_down(str(error))
                status.liveness.failed(error)
                status.activity.recoveries += 1
                log.warning("recovering from the last checkpoint: %s", error)
            status.tick()
            status.sleep(min(0.1 * 2 ** min(failures, 10), _LONGEST_BACKOFF_SECONDS))

    def _serve(self) -> None:
        session = self._session
        status = self._status
        published = -math.inf
        checkpointed = time.monotonic()
        while not status.stopping or session.must_finish:
            status.has_backlog = False
            try:
                with status.waiting("input", "reading the input"):
                    if time.monotonic() - published >= _PUBLISH_SECONDS:
                        published = time.monotonic()
                        self._publish()
                    batch = session.poll()
            except AssignmentLost:
                self._checkpoint()  # nothing is in doubt, and the records since the last one may be gone
                raise
            if batch is None:
                break
            self._handle(batch)
            if batch.values or not status.has_backlog:
                status.liveness.progressed()
            if time.monotonic() - checkpointed >= self._checkpoint_seconds or session.wants_checkpoint:
                self._checkpoint()
                checkpointed = time.monotonic()
        self._checkpoint(final=True)
        status.publish(session.pipeline)
        self._warnings.review(session.pipeline, final=True)

    def _checkpoint(self, final: bool = False) -> None:
        with self._status.waiting("state", "saving a checkpoint"):
            self._session.checkpoint(final)

    def _handle(self, batch: Batch) -> None:
        pipeline = self._session.pipeline
        activity = self._status.activity
        drifts = pipeline.metrics.drifts
        results = None
        if batch.values:
            with self._status.waiting("processing", "scoring and learning a batch"):
                results = pipeline.process(batch)
            if results.records < len(batch.values):
                self._session.put_back(results.records)
        with self._status.waiting("output", "writing the output"):
            self._session.deliver(results)
        if results is None:
            return
        activity.counters.add(results.counters)
        activity.last_event_time = time.time()
        if self._status.recent:
            self._status.recent.add(results)
        if results.counters.labels:
            activity.last_label_time = time.time()
        if pipeline.metrics.drifts > drifts:
            activity.drifts += pipeline.metrics.drifts - drifts
            log.warning(
                "drift: recent predictions are clearly worse than earlier ones (%d labels)", pipeline.model.labels_seen
            )
        self._warnings.rejections(results)
        if self._observe:
            self._observe(results)

    def _publish(self) -> None:
        activity = self._status.activity
        self._progress.append((time.monotonic(), activity.counters.outcomes.total()))
        began, before = self._progress[0]
        now, after = self._progress[-1]
        activity.events_per_second = (after - before) / (now - began) if now > began else 0.0
        self._session.measure()
        self._status.publish(self._session.pipeline)
        self._warnings.review(self._session.pipeline)
