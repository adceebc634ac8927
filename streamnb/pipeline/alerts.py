"""Whether to alert: by a cutoff, or within a budget.

A budget is a token bucket. Each event adds `budget` to it, up to BURST, and each alert takes one, so over any
stretch alerts <= budget × events + BURST. An event alerts if it ranks high enough among the recent ones, and the
fuller the bucket, the lower that bar.

An edit can void the recent scores, but never the tokens: they were earned by events, whatever those scored.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, kernel
from streamnb.model.stats.arrays import Statistics
from streamnb.pipeline.settings import AlertSettings, PipelineSettings
from streamnb.pipeline.stateful import Stateful
from streamnb.schema.values import class_key
from streamnb.settings import Table

BURST = 10.0
_TOKENS, _SEEN = range(2)
# The share of recent events that may outrank an alert, in budgets.
_BAR_WHEN_EMPTY = 0.25
_BAR_WHEN_FULL = 2.0


class Alerts:
    """
    >>> alerts = Alerts(AlertSettings.read({"class": "bad", "costs": {"miss": 3, "false_alarm": 1}}))
    >>> alerts.decide(np.array([0.2, 0.3, 0.9]), ready=np.array([True, True, False])).tolist()
    [False, True, False]
    """

    def __init__(self, settings: AlertSettings) -> None:
        self.label = settings.label
        self._cutoff = settings.cutoff
        self._budget = settings.budget or 0.0
        self._scores = np.zeros(_scores_kept(settings))  # a ring
        self._bucket = np.zeros(2)
        self.parts: list[Stateful] = [_RecentScores(self._scores, self._bucket), _Tokens(self._bucket)]

    def decide(self, probabilities: Array, ready: Array) -> Array:
        """By row: the alert class's probability, and whether the model may alert at all."""
        if self._cutoff is not None:
            return np.logical_and(ready, probabilities >= self._cutoff)
        return _spend(np.ascontiguousarray(probabilities), ready, self._scores, self._bucket, self._budget)


class _RecentScores(NamedTuple):
    """The ring of scores. How many it has seen is stored beside the tokens."""

    scores: Array
    bucket: Array

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        """Recent scores can only be compared with those of the same class, on the same scale."""
        alert = settings.alert
        if alert is None:
            return {}
        scale: Table = {"method": settings.model.method, "priors": settings.model.priors}
        return scale | {"class": class_key(alert.label), "scores": _scores_kept(alert)}

    def dump(self) -> Statistics:
        return {"alert_scores": self.scores}

    def load(self, stored: Statistics) -> None:
        self.scores[:] = stored["alert_scores"]
        self.bucket[_SEEN] = stored["alert_bucket"][_SEEN]


class _Tokens(NamedTuple):
    bucket: Array

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        return {}

    def dump(self) -> Statistics:
        return {"alert_bucket": self.bucket}

    def load(self, stored: Statistics) -> None:
        self.bucket[_TOKENS] = stored["alert_bucket"][_TOKENS]


def _scores_kept(settings: AlertSettings) -> int:
    """Enough to hold about 20 alerts."""
    return int(min(max(20 / settings.budget, 500), 20_000)) if settings.budget else 0


@kernel
def _spend(probabilities: Array, ready: Array, scores: Array, bucket: Array, budget: float) -> Array:
    alerts = np.zeros(len(probabilities), np.bool_)
    for row in range(len(probabilities)):
        bucket[_TOKENS] = min(bucket[_TOKENS] + budget, BURST)
        if not ready[row]:
            continue
        score = probabilities[row]
        recent = min(int(bucket[_SEEN]), len(scores))
        if bucket[_TOKENS] >= 1.0:
            above = equal = 0
            for i in range(recent):
                above += scores[i] > score
                equal += scores[i] == score
            # Ties count against an event, unless the model is so sure that it has no higher score to give.
            rank = (above + (0 if score == 1.0 else equal / 2) + 0.5) / (recent + 1)
            bar = _BAR_WHEN_EMPTY + (_BAR_WHEN_FULL - _BAR_WHEN_EMPTY) * bucket[_TOKENS] / BURST
            alerts[row] = rank <= budget * bar
            bucket[_TOKENS] -= alerts[row]
        scores[int(bucket[_SEEN]) % len(scores)] = score
        bucket[_SEEN] += 1.0
    return alerts
