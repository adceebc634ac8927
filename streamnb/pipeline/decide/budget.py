"""Choosing the events with the highest scores from an endless stream, within a budget.

The method is a token bucket. The rules, and why:

1. **Each event adds `share` of a token, up to BURST, and each choice takes one.** So over any stretch,
   choices <= share × events + BURST, and since the start, choices <= share × events.
2. **An event is chosen by its rank among the recent ones**, since a probability's scale changes as the model learns.
3. **The fuller the bucket, the lower the bar.** Tokens that would overflow lower it further, down to the floor.
   Otherwise a model whose scores keep falling would never reach the bar, and the budget would go unspent.
4. **An edit can void the recent scores, but never the tokens**: they were earned by events, whatever those scored.
5. **An event that comes in pieces earns once and pays once.** Each piece is ranked, since any may be the telling one.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.arrays import Statistics
from streamnb.pipeline.join.joined import FIRST_PIECE, NO_PIECES, WAS_CHOSEN
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.pipeline.stateful import Stateful
from streamnb.sections import Table

BURST = 10.0
SKIP, RANK, FORCE = range(3)  # what may become of a row: nothing; a choice by its score; a choice if there is a token
_TOKENS, _SEEN, _EARNED, _SURPLUS = range(4)
# The share of recent events that may outrank a choice, in budgets.
_BAR_WHEN_EMPTY = 0.25
_BAR_WHEN_FULL = 2.0
_RESERVE_SHARE = 0.15  # of all tokens earned, beyond which the bucket counts as full
_CHOICES_COMPARED = 20


class Budget:
    """
    >>> budget = Budget("alert", 0.1, lambda settings: {})
    >>> chosen = budget.choose(np.arange(1000) % 10 / 10, np.full(1000, RANK, np.int8))
    >>> int(chosen[9::10].sum()) > 90, int(chosen.sum()) <= 100
    (True, True)
    """

    def __init__(self, name: str, share: float, scale: Callable[[PipelineSettings], Table]) -> None:
        """`scale` gives the settings under which scores can be compared."""
        self._share = share
        self._scores = np.zeros(scores_kept(share))  # a ring
        self._bucket = np.zeros(4)
        self.parts: list[Stateful] = [_Scores(name, self._scores, self._bucket, scale), _Tokens(name, self._bucket)]

    def choose(self, scores: Array, treatments: Array, spends: bool = True, earlier: Array = NO_PIECES) -> Array:
        """Mark the chosen rows. Without `spends`, no state changes. `earlier` is from `Joined.earlier_pieces`."""
        scores = np.ascontiguousarray(scores)
        return _choose(scores, treatments, earlier, self._scores, self._bucket, self._share, spends)


class _Scores(NamedTuple):
    """The ring of recent scores. The bucket holds its count."""

    name: str
    scores: Array
    bucket: Array
    scale: Callable[[PipelineSettings], Table]

    def depends_on(self, settings: PipelineSettings) -> Table:
        return self.scale(settings)

    def dump(self) -> Statistics:
        return {f"{self.name}_scores": self.scores}

    def load(self, stored: Statistics) -> None:
        self.scores[:] = stored[f"{self.name}_scores"]
        self.bucket[_SEEN] = stored[f"{self.name}_bucket"][_SEEN]


class _Tokens(NamedTuple):
    name: str
    bucket: Array

    @staticmethod
    def depends_on(settings: PipelineSettings) -> Table:
        return {}

    def dump(self) -> Statistics:
        return {f"{self.name}_bucket": self.bucket}

    def load(self, stored: Statistics) -> None:
        kept = stored[f"{self.name}_bucket"]
        self.bucket[_TOKENS] = kept[_TOKENS]
        self.bucket[_EARNED:] = kept[_EARNED:]


def scores_kept(share: float) -> int:
    return int(min(max(_CHOICES_COMPARED / share, 500), 20_000)) if share else 0


@helper
def _is_high(score: float, scores: Array, bucket: Array, share: float, fullness: float) -> bool:
    seen = int(bucket[_SEEN])
    recent = min(seen, len(scores), max(int(_CHOICES_COMPARED / share), 100))
    end = seen % len(scores)
    above = equal = 0
    for part in (scores[max(end - recent, 0) : end], scores[len(scores) - max(recent - end, 0) :]):
        for i in range(len(part)):
            above += part[i] > score
            equal += part[i] == score
    # Ties count against an event, unless the model is so sure that it has no higher score to give.
    rank = (above + (0 if score == 1.0 else equal / 2) + 0.5) / (recent + 1)
    bar = _BAR_WHEN_EMPTY + (_BAR_WHEN_FULL - _BAR_WHEN_EMPTY) * fullness
    return bool(rank <= share * bar * (1.0 + bucket[_SURPLUS]))


@kernel
def _choose(
    given: Array, treatments: Array, earlier: Array, scores: Array, bucket: Array, share: float, spends: bool
) -> Array:
    chosen = np.zeros(len(given), np.bool_)
    has_paid = np.zeros(len(given), np.bool_)  # each row's event, by now
    for row in range(len(given)):
        before = earlier[row] if len(earlier) else FIRST_PIECE
        earned = share if before == FIRST_PIECE else 0.0
        is_free = before == WAS_CHOSEN or (before >= 0 and has_paid[before])
        tokens = min(bucket[_TOKENS] + earned, BURST)
        fullness = tokens / min(max(_RESERVE_SHARE * bucket[_EARNED], 2.0), BURST)
        if (tokens >= 1.0 or is_free) and treatments[row] != SKIP:
            bar = 1.0 if is_free else fullness
            chosen[row] = treatments[row] == FORCE or _is_high(given[row], scores, bucket, share, bar)
        has_paid[row] = is_free or chosen[row]
        if not spends:
            continue
        bucket[_TOKENS] = tokens - (chosen[row] and not is_free)
        bucket[_EARNED] += earned
        if treatments[row] == RANK:
            scores[int(bucket[_SEEN]) % len(scores)] = given[row]
            bucket[_SEEN] += 1.0
            if fullness >= 1.0:
                bucket[_SURPLUS] = min(bucket[_SURPLUS] + earned * (1.0 + bucket[_SURPLUS]), 1.0 / share)
            elif chosen[row] and not is_free:
                bucket[_SURPLUS] *= fullness
    return chosen
