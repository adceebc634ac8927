"""Measures of a set of graded predictions. One that is undefined is None.

Each heeds the predictions' weights, if they have any. A count is then an estimate, rounded.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.quality.prequential import Decision, Graded

CALIBRATION_BINS = 10
_FEWEST_OF_OTHER_CLASSES = 10
_LEAST_GAIN = 0.02  # of the base rate's loss
_LEAST_NATS = 3.0  # over all the labels, which luck seldom gives


class ClassScores(TypedDict):
    precision: float | None
    recall: float | None
    f1: float | None
    support: int


class Scores(TypedDict):
    accuracy: float
    macro_f1: float
    log_loss: float
    brier_score: float
    roc_auc: float | None
    average_precision: float | None
    calibration_error: float
    classes: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]


class AlertScores(TypedDict):
    events: int
    alerts: int
    share: float
    caught: int
    missed: int
    false_alarms: int
    precision: float | None
    recall: float | None
    expected: float  # how many events of the alert's classes its probabilities foretold, and how many came
    observed: int
    calibration_error: float


class ReliabilityBin(NamedTuple):
    size: float
    stated: float  # the mean probability
    observed: float  # the share that came true


class Cutoffs(NamedTuple):
    """Each distinct probability, falling, with the positives and all the events at or above it."""

    probabilities: Array
    caught: Array
    flagged: Array


def scores(graded: Graded, classes: list[str], watched: Sequence[int] = ()) -> Scores:
    """Compute all measures. ROC AUC and average precision are the `watched` class's of two, or else the mean."""
    truths, probabilities, sizes = graded.truths, graded.probabilities, graded.sizes
    hits = np.eye(len(classes), dtype=bool)[truths]
    table = confusion(graded)
    by_class = {name: _class_scores(table, k) for k, name in enumerate(classes)}
    ranked = watched_or_rarest(graded, watched)[:1] if len(classes) == 2 else range(len(classes))
    rankings = [_ranking(hits[:, k], probabilities[:, k], sizes) for k in ranked if 0 < hits[:, k].sum() < len(truths)]
    squared_error = float(np.average(((probabilities - hits) ** 2).sum(axis=1), weights=sizes))
    return {
        "accuracy": float(table.trace() / table.sum()),
        "macro_f1": float(np.mean([each["f1"] for each in by_class.values() if each["f1"] is not None])),
        "log_loss": log_loss(graded),
        "brier_score": squared_error / 2 if len(classes) == 2 else squared_error,
        "roc_auc": float(np.mean([auc for auc, _ in rankings])) if rankings else None,
        "average_precision": float(np.mean([precision for _, precision in rankings])) if rankings else None,
        "calibration_error": calibration_error(graded),
        "classes": by_class,
        "confusion": {name: dict(zip(classes, row)) for name, row in zip(classes, table.tolist())},
    }


def log_loss(graded: Graded) -> float:
    return float(np.average(graded.losses, weights=graded.sizes))


def base_rate_loss(graded: Graded) -> float:
    """The log loss of always predicting these labels' own shares."""
    shares = np.bincount(graded.truths, graded.sizes) / graded.sizes.sum()
    return float(np.average(-np.log(shares[graded.truths]), weights=graded.sizes)) + 0.0


def beats_base_rate(graded: Graded) -> bool | None:
    """Whether the log loss is clearly below the base rate's. None if nearly all labels are of one class.

    The later half may show it alone, so that a model's first steps are not held against it.
    """
    if len(graded.truths) - np.bincount(graded.truths).max() < _FEWEST_OF_OTHER_CLASSES:
        return None
    for part in (graded, graded.take(slice(len(graded.truths) // 2, None))):
        base = base_rate_loss(part)
        if base - log_loss(part) > max(_LEAST_GAIN * base, _LEAST_NATS / len(part.truths)):
            return True
    return False


def watched_or_rarest(graded: Graded, watched: Sequence[int]) -> list[int]:
    """The classes that people act on: the alert's, or else the rarest."""
    counts = np.bincount(graded.truths, graded.sizes)
    return list(watched) or [int(np.where(counts, counts, np.inf).argmin())]


def confusion(graded: Graded) -> Array:
    """[true class, predicted class]"""
    classes = graded.probabilities.shape[1]
    cells = graded.truths.astype(np.int64) * classes + graded.probabilities.argmax(axis=1)
    return np.bincount(cells, graded.sizes, classes**2).round().astype(np.int64).reshape(classes, classes)


def reliability(stated: Array, came_true: Array, sizes: Array) -> list[ReliabilityBin]:
    """The bins of probability that are not empty."""
    bins = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    members = (bins == each for each in np.unique(bins))
    return [
        ReliabilityBin(
            float(sizes[own].sum()), *(float(np.average(each[own], weights=sizes[own])) for each in (stated, came_true))
        )
        for own in members
    ]


def calibration_error(graded: Graded) -> float:
    """Return the likeliest class's calibration gap. For a rare class, see `alert_scores`."""
    is_right = graded.probabilities.argmax(axis=1) == graded.truths
    return _mean_gap(reliability(graded.probabilities.max(axis=1), is_right, graded.sizes))


def _mean_gap(bins: list[ReliabilityBin]) -> float:
    return sum(size * abs(stated - observed) for size, stated, observed in bins) / sum(each.size for each in bins)


def alert_scores(graded: Graded, classes: list[int]) -> AlertScores:
    """Grade the alerts that were raised for `classes`, among the events that got a prediction."""
    wanted = np.isin(graded.truths, classes)
    stated = graded.probabilities[:, classes].sum(axis=1)
    decided = graded.decisions & Decision.MADE > 0
    raised = decided & (graded.decisions & Decision.ALERT > 0)
    sizes = graded.sizes
    events, alerts, caught, positives = (
        round(float(sizes @ each)) for each in (decided, raised, wanted & raised, wanted & decided)
    )
    return {
        "events": events,
        "alerts": alerts,
        "share": alerts / max(events, 1),
        "caught": caught,
        "missed": positives - caught,
        "false_alarms": alerts - caught,
        "precision": caught / alerts if alerts else None,
        "recall": caught / positives if positives else None,
        "expected": float(sizes @ stated),
        "observed": round(float(sizes @ wanted)),
        "calibration_error": _mean_gap(reliability(stated, wanted, sizes)),
    }


def by_threshold(positive: Array, probabilities: Array, sizes: Array) -> Cutoffs:
    order = np.argsort(-probabilities, kind="stable")
    ends = np.r_[np.flatnonzero(np.diff(probabilities[order])), len(order) - 1]
    return Cutoffs(probabilities[order][ends], (sizes * positive)[order].cumsum()[ends], sizes[order].cumsum()[ends])


def _ranking(positive: Array, probabilities: Array, sizes: Array) -> tuple[float, float]:
    """ROC AUC and average precision."""
    _, caught, flagged = by_threshold(positive, probabilities, sizes)
    recall = np.r_[0, caught / caught[-1]]
    false_alarms = np.r_[0, flagged - caught]
    return float(np.trapezoid(recall, false_alarms / false_alarms[-1])), float(np.diff(recall) @ (caught / flagged))


def _class_scores(table: Array, k: int) -> ClassScores:
    right = int(table[k, k])
    actual = int(table[k].sum())
    predicted = int(table[:, k].sum())
    return {
        "precision": right / predicted if predicted else None,
        "recall": right / actual if actual else None,
        "f1": 2 * right / (actual + predicted) if actual + predicted else None,
        "support": actual,
    }
