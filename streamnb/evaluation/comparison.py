"""Two configs on the same events: how far apart their measures are, and whether that could be chance.

The differences are paired, event by event. Neighbouring events are alike, in most streams and for any learner, so the
interval is by the method of batch means: Student's t over the means of BLOCKS consecutive stretches.
"""

import math
from collections import Counter
from typing import TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import InputError
from streamnb.evaluation.replay import Evaluation

BLOCKS = 20
_T = 2.093  # for 95%, with 19 degrees of freedom


class Difference(TypedDict):
    """The first config's figure less the other's."""

    first: float
    other: float
    difference: float
    low: float
    high: float


class Comparison(TypedDict):
    events: int  # that both scored
    log_loss: Difference
    accuracy: Difference


def compare(first: Evaluation, other: Evaluation) -> Comparison:
    ours = _places(first)
    theirs = _places(other)
    shared = [event for event in ours if event in theirs]
    if len(shared) < BLOCKS:
        raise InputError(f"the two configs scored only {len(shared)} of the same events, which is too few to compare")
    rows = [ours[event] for event in shared], [theirs[event] for event in shared]
    losses = [each.graded.losses[own] for each, own in zip((first, other), rows)]
    hits = [
        (each.graded.probabilities.argmax(axis=1) == each.graded.truths)[own] for each, own in zip((first, other), rows)
    ]
    return {"events": len(shared), "log_loss": _difference(*losses), "accuracy": _difference(*hits)}


def _places(evaluation: Evaluation) -> dict[tuple[int, int], int]:
    """Of the graded events, by their line, and by how many before them had that line too."""
    seen: Counter[int] = Counter()
    places = {}
    for place, line in enumerate(evaluation.lines):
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
