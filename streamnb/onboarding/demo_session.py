"""A session whose input is a simulated stream, and which keeps nothing."""

import time
from collections.abc import Iterator
from itertools import chain, islice

import orjson

from streamnb.model.model import Model
from streamnb.onboarding.simulation import Event
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Record
from streamnb.state.inbox import LocalInbox
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.casework import keep_cases
from streamnb.worker.compiling import warm_up
from streamnb.worker.status import Status

_TICK = 0.1


def paced(events: Iterator[Event], rate: float, head_start: int = 0) -> Iterator[list[bytes]]:
    """Lines in batches, `rate` of them a second once `head_start` of them have gone at full speed."""
    while head_start > 0:
        yield list(map(orjson.dumps, islice(events, min(head_start, 500))))
        head_start -= 500
    began, sent = time.monotonic(), 0
    while rate:
        time.sleep(_TICK)
        due = min(int((time.monotonic() - began) * rate) - sent, 10_000)
        sent += due
        yield list(map(orjson.dumps, islice(events, due)))


class DemoSession:
    wants_checkpoint = False
    must_finish = False

    def __init__(
        self,
        settings: PipelineSettings,
        batches: Iterator[list[bytes]],
        console: tuple[Status, LocalInbox] | None = None,
    ) -> None:
        """The `console` finds its casebook in that status, and sends labels through that inbox."""
        self._inbox = console[1] if console else None
        self._applied = 0  # of the inbox's records
        self._store = SqliteLedger.temporary()
        self._batches = batches
        self._values: list[bytes] = []  # of the last batch
        self.pipeline = Pipeline(settings, Model.new(settings.spec), self._store)
        self.latest: list[bytes] = []
        if console:
            keep_cases(self.pipeline, self._store, console[0])

    def recover(self) -> None:
        warm_up(self.pipeline, has_api=self._inbox is not None)

    def poll(self) -> Batch | None:
        values = next(self._batches, None)
        if values is None:
            return None
        if self._inbox and (submitted := self._inbox.read(self._applied)):
            self._applied = submitted[-1].offset
            self._inbox.trim(self._applied)
            values = [*(record.value or b"" for record in submitted), *values]
        self._values = values
        now = time.time_ns() // 10**6
        return Batch.of([Record("demo", -1, row, now, None, value, ()) for row, value in enumerate(values)])

    def put_back(self, kept: int) -> None:
        self._batches = chain([self._values[kept:]], self._batches)

    def deliver(self, results: Results | None) -> None:
        self.latest = results.output.lines() if results else self.latest

    def checkpoint(self, final: bool = False) -> None:
        """There is no state to keep."""

    def measure(self) -> None:
        """There is no lag."""

    def close(self) -> None:
        self._store.close()
