"""Whether to alert: by a cutoff, or within a budget.

A budget is a token bucket. Each event adds `budget` to it, up to BURST, and each alert takes one, so over any
stretch alerts <= budget × events + BURST. An event alerts if it ranks high enough among the recent ones, and the
fuller the bucket, the lower that bar.
"""

import numpy as np

from streamnb.model.compiled import Array, kernel
from streamnb.pipeline.settings import AlertSettings

BURST = 10.0
_TOKENS, _SEEN = 0, 1
_BAR_WHEN_EMPTY, _BAR_WHEN_FULL = 0.25, 2.0  # the share of recent events that may outrank it, in budgets


class Alerts:
    def __init__(self, settings: AlertSettings, stored: dict[str, Array]) -> None:
        self.label, self._cutoff, self._budget = settings.label, settings.cutoff, settings.budget or 0.0
        size = int(min(max(20 / self._budget, 500), 20_000)) if self._budget else 0
        same = len(stored.get("alert_scores", ())) == size and "alert_bucket" in stored
        self._scores = stored["alert_scores"].copy() if same else np.zeros(size)
        self._bucket = stored["alert_bucket"].copy() if same else np.zeros(2)

    def state(self) -> dict[str, Array]:
        return {"alert_scores": self._scores, "alert_bucket": self._bucket}

    def decide(self, probabilities: Array, ready: Array) -> Array:
        if self._cutoff is not None:
            return np.logical_and(ready, probabilities >= self._cutoff)
        return _spend(np.ascontiguousarray(probabilities), ready, self._scores, self._bucket, self._budget)


@kernel
def _spend(probabilities: Array, ready: Array, scores: Array, bucket: Array, budget: float) -> Array:
    alerts = np.zeros(len(probabilities), np.bool_)
    for row in range(len(probabilities)):
        bucket[_TOKENS] = min(bucket[_TOKENS] + budget, BURST)
        if not ready[row]:
            continue
        score, recent = probabilities[row], min(int(bucket[_SEEN]), len(scores))
        if bucket[_TOKENS] >= 1.0:
            above = equal = 0
            for i in range(recent):
                above += scores[i] > score
                equal += scores[i] == score
            # Ties count against an event, unless the model is so sure that it has no higher score to give.
            rank = (above + (0 if score == 1.0 else equal / 2) + 0.5) / (recent + 1)
            alerts[row] = rank <= budget * (
                _BAR_WHEN_EMPTY + (_BAR_WHEN_FULL - _BAR_WHEN_EMPTY) * bucket[_TOKENS] / BURST
            )
            bucket[_TOKENS] -= alerts[row]
        scores[int(bucket[_SEEN]) % len(scores)] = score
        bucket[_SEEN] += 1.0
    return alerts
