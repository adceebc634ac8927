"""What this process has done since it started. None of it is checkpointed."""

import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.counters import Counters
from streamnb.records import Partition

LATENCY_BOUNDS = 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0


@dataclass
class Requests:
    """What was posted to the API. A question or a refusal never reaches the loop, so only the listener counts these."""

    posts: int = 0
    questions: int = 0  # answered, and not remembered
    refused: int = 0
    reasons: Counter[str] = field(default_factory=Counter)
    last_refusal: str = ""
    last_question_time: float | None = None

    def count(self, is_question: bool, refusal: tuple[str, str] | None) -> None:
        """Count a POST. A refusal is a reason and a message."""
        self.posts += 1
        if refusal:
            reason, self.last_refusal = refusal
            self.reasons = self.reasons + Counter([reason])  # a new one, since another thread may be reading
            self.refused += 1
        elif is_question:
            self.questions += 1
            self.last_question_time = time.time()


@dataclass
class Activity:
    counters: Counters = field(default_factory=Counters)
    latencies: Array = field(default_factory=lambda: np.zeros(len(LATENCY_BOUNDS) + 1, np.int64))
    latency_sum: float = 0.0
    start_time: float = field(default_factory=time.time)
    last_event_time: float | None = None
    last_label_time: float | None = None
    checkpoint_time: float | None = None
    recoveries: int = 0
    gaps: int = 0
    drifts: int = 0
    waiting_labels: int = 0  # in a cluster's log, of those that came to this worker
    split_groups: list[str] = field(default_factory=list)  # in a cluster, the settings whose groups are split
    lag: dict[Partition, int] = field(default_factory=dict)
    lesson_lag: int | None = None
    events_per_second: float = 0.0

    def add_latencies(self, timestamps: Array) -> None:
        seconds = np.maximum(time.time() - timestamps[timestamps > 0] / 1000, 0)
        self.latencies += np.bincount(np.searchsorted(LATENCY_BOUNDS, seconds), minlength=len(self.latencies))
        self.latency_sum += float(seconds.sum())

    def snapshot(self) -> "Activity":
        """A copy that other threads may read while the loop goes on."""
        return replace(self, counters=self.counters.snapshot(), latencies=self.latencies.copy())
