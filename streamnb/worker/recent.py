"""The latest alerts, and a sample of the latest events, for the status page. They are in memory only.

With `[feedback]`, the casebook has every alert, and keeps them across restarts.
"""

import time
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from threading import Lock

import orjson

from streamnb.pipeline.results import Results

ALERTS_KEPT = 500
LARGEST_EXPLAINED = 2**16  # bytes of an event
_SAMPLE = 200
_LONGEST_ID = 1000


@dataclass
class RecentAlert:
    number: int
    time: float
    key: str
    id: str
    probabilities: dict[str, float]
    novel: list[str]
    event: bytes | None  # until it has been explained
    terms: dict[str, float] | None = None  # the largest, by feature
    reasons: list[str] = field(default_factory=list)  # those that argue for it, in plain words


class Recent:
    """The loop adds, and any thread may read."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._numbers = count(1)
        self._alerts: deque[RecentAlert] = deque(maxlen=ALERTS_KEPT)
        self._sample: deque[bytes] = deque(maxlen=_SAMPLE)

    def add(self, results: Results) -> None:
        now = time.time()
        with self._lock:
            if results.erased:
                self._alerts = deque((each for each in self._alerts if each.key not in results.erased), ALERTS_KEPT)
                self._sample.clear()
            self._sample.extend(value for value in results.sample if len(value) <= LARGEST_EXPLAINED)
            for key, line, event, moment in results.raised[-ALERTS_KEPT:]:
                prediction = orjson.loads(line)
                identifier = prediction["id"]
                text = identifier if isinstance(identifier, str) else orjson.dumps(identifier).decode()
                alert = RecentAlert(
                    next(self._numbers),
                    now if moment is None else moment / 1000,
                    key,
                    text[:_LONGEST_ID],
                    prediction["probabilities"],
                    prediction.get("novel", []),
                    event if len(event) <= LARGEST_EXPLAINED else None,
                )
                self._alerts.append(alert)

    def alerts(self) -> list[RecentAlert]:
        """Newest first."""
        with self._lock:
            return list(reversed(self._alerts))

    def sample(self) -> list[bytes]:
        with self._lock:
            return list(self._sample)
