"""What the loop shares with other threads: a request to stop, its pulse, and read-only summaries."""

import copy
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.describe import prior
from streamnb.model.features.counts import Counts
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.portrait import Portrait, portrait
from streamnb.pipeline.quality import Graded
from streamnb.pipeline.settings import AlertSettings
from streamnb.pipeline.tally import Tally
from streamnb.records import Partition

LATENCY_BOUNDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0
_PORTRAIT_SHARE = 0.01  # of the loop's time, at most, however often the status page is asked for


class Stopped(Exception):
    """A stop was asked for while there was nothing to save."""


@dataclass
class Activity:
    """What this process has done."""

    tally: Tally = field(default_factory=Tally)
    latencies: Array = field(default_factory=lambda: np.zeros(len(LATENCY_BOUNDS) + 1, np.int64))
    latency_sum: float = 0.0
    last_label_time: float | None = None
    checkpoint_time: float | None = None
    recoveries: int = 0
    gaps: int = 0
    drifts: int = 0
    lag: dict[Partition, int] = field(default_factory=dict)
    lesson_lag: int | None = None
    events_per_second: float = 0.0

    def add_latencies(self, timestamps: Array) -> None:
        seconds = np.maximum(time.time() - timestamps[timestamps > 0] / 1000, 0)
        self.latencies += np.bincount(np.searchsorted(LATENCY_BOUNDS, seconds), minlength=len(self.latencies))
        self.latency_sum += float(seconds.sum())


@dataclass(frozen=True)
class Summary:
    activity: Activity
    classes: list[str]
    visible: list[str]
    features: list[str]
    labels_seen: int
    warming_up: bool
    graded: Graded
    curve: list[tuple[int, float]]
    focus: int | None
    alert: AlertSettings | None
    vocabularies: dict[str, tuple[int, int]]  # size, and entries pruned
    ledger: tuple[int, int] | None  # events, and labels waiting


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
        model, ledger = pipeline.model, pipeline.ledger
        self.summary = Summary(
            self._copy_activity(),
            list(model.classes.names),
            list(model.visible.values()),
            sorted(model.fields.known),
            model.labels_seen,
            prior(model)[1],
            pipeline.quality.recent(len(model.classes)),
            pipeline.quality.curve(),
            pipeline.focus,
            pipeline.settings.alert,
            {block.features[0].name: (block.size, block.pruned) for block in model.blocks if isinstance(block, Counts)},
            (len(ledger.numbers), len(ledger.waiting)) if ledger else None,
        )
        if self.portrait_wanted and (began := time.monotonic()) >= self._next_portrait:
            self.portrait, self.portrait_wanted = portrait(model), False
            self._next_portrait = began + max((time.monotonic() - began) / _PORTRAIT_SHARE, 1)

    def _copy_activity(self) -> Activity:
        activity = copy.copy(self.activity)
        activity.tally, activity.latencies = activity.tally.snapshot(), activity.latencies.copy()
        return activity
