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
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.compiling import warm_up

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

    def __init__(self, settings: PipelineSettings, batches: Iterator[list[bytes]]) -> None:
        self._store = SqliteLedger.temporary()
        self._batches = batches
        self._values: list[bytes] = []  # of the last batch
        self.pipeline = Pipeline(settings, Model.new(settings.spec), self._store)
        self.latest: list[bytes] = []

    def recover(self) -> None:
        warm_up(self.pipeline)

    def poll(self) -> Batch | None:
        values = next(self._batches, None)
        if values is None:
            return None
        self._values = values
        return Batch.of([Record("demo", -1, 0, 0, None, value, ()) for value in values])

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
