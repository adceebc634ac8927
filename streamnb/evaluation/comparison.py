"""Two configs on the same events: how far apart their measures are, whether by chance, and which alerts differ.

The differences are paired, event by event. Neighbouring events are alike, in most streams and for any learner, so the
interval is by the method of batch means: Student's t over the means of BLOCKS consecutive stretches.
"""

import math
from collections import Counter
from typing import Literal, NotRequired, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import InputError
from streamnb.evaluation.decided import HARMLESS, UNLABELED, WATCHED, Decided
from streamnb.evaluation.replay import Evaluation

BLOCKS = 20
_EXAMPLES = 5  # of each config's own alerts
_T = 2.093  # for 95%, with 19 degrees of freedom


class Difference(TypedDict):
    """The first config's figure less the other's."""

    first: float
    other: float
    difference: float
    low: float
    high: float


class OwnAlerts(TypedDict):
    """Those that only one of the two configs raised."""

    alerts: int
    right: int  # by their events' labels
    wrong: int
    unlabeled: int


class Example(TypedDict):
    """An event on which only one config alerted."""

    line: int
    id: object
    label: str | None
    alerted: Literal["first", "other"]
    first: float  # each config's score
    other: float


class AlertComparison(TypedDict):
    events: int  # that both predicted, labeled or not
    both: int
    differ: int
    only_first: OwnAlerts
    only_other: OwnAlerts
    examples: list[Example]


class Comparison(TypedDict):
    events: int  # that both scored
    log_loss: Difference
    accuracy: Difference
    alerts: NotRequired[AlertComparison]  # if both have an `[alert]`


def compare(first: Evaluation, other: Evaluation) -> Comparison:
    rows = _paired(first.lines, other.lines)
    shared = len(rows[0])
    if shared < BLOCKS:
        raise InputError(f"the two configs scored only {shared} of the same events, which is too few to compare")
    losses = [each.graded.losses[own] for each, own in zip((first, other), rows)]
    hits = [
        (each.graded.probabilities.argmax(axis=1) == each.graded.truths)[own] for each, own in zip((first, other), rows)
    ]
    comparison: Comparison = {"events": shared, "log_loss": _difference(*losses), "accuracy": _difference(*hits)}
    if first.decided and other.decided:
        comparison["alerts"] = _compare_alerts(first.decided, other.decided)
    return comparison


def _compare_alerts(first: Decided, other: Decided) -> AlertComparison:
    ours, theirs = _paired(first.lines, other.lines)
    by_first, by_other = first.alerts[ours], other.alerts[theirs]
    only_first, only_other = np.flatnonzero(by_first & ~by_other), np.flatnonzero(by_other & ~by_first)
    examples: list[Example] = [
        {
            "line": first.lines[ours[pair]],
            "id": first.ids[ours[pair]],
            "label": first.labels[ours[pair]],
            "alerted": "first" if by_first[pair] else "other",
            "first": float(first.scores[ours[pair]]),
            "other": float(other.scores[theirs[pair]]),
        }
        for pair in [*_spread(only_first), *_spread(only_other)]
    ]
    return {
        "events": len(ours),
        "both": int((by_first & by_other).sum()),
        "differ": len(only_first) + len(only_other),
        "only_first": _own_alerts(first, ours[only_first]),
        "only_other": _own_alerts(other, theirs[only_other]),
        "examples": examples,
    }


def _own_alerts(decided: Decided, places: Array) -> OwnAlerts:
    truths = decided.truths[places]
    right, wrong, unlabeled = (int((truths == each).sum()) for each in (WATCHED, HARMLESS, UNLABELED))
    return {"alerts": len(places), "right": right, "wrong": wrong, "unlabeled": unlabeled}


def _spread(places: Array) -> list[int]:
    """Return a few, evenly spread, since neighbours are alike and the first are of a model that knew little."""
    return [int(part[-1]) for part in np.array_split(places, _EXAMPLES) if len(part)]


def _paired(first: list[int], other: list[int]) -> tuple[Array, Array]:
    """Return the places, in each of two lists of lines, of the events that both have."""
    ours, theirs = _places(first), _places(other)
    pairs = np.array([(place, theirs[event]) for event, place in ours.items() if event in theirs], np.intp)
    return pairs.reshape(-1, 2)[:, 0], pairs.reshape(-1, 2)[:, 1]


def _places(lines: list[int]) -> dict[tuple[int, int], int]:
    """Return the places of events, by their line and by how many before them had that line too."""
    seen: Counter[int] = Counter()
    places = {}
    for place, line in enumerate(lines):
        places[line, seen[line]] = place
        seen[line] += 1
    return places


def _difference(first: Array, other: Array) -> Difference:
    differences = first.astype(float) - other
    mean = float(differences.mean())
    blocks = [block.mean() for block in np.array_split(differences, BLOCKS)]
    reach = _T * float(np.std(blocks, ddof=1)) / math.sqrt(BLOCKS)
    return {
        "first": float(first.mean()),
        "other": float(other.mean()),
        "difference": mean,
        "low": mean - reach,
        "high": mean + reach,
    }
