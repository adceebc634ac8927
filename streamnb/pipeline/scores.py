"""Measures of a set of graded predictions. One that is undefined is None."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.prequential import Decision, Graded

CALIBRATION_BINS = 10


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
    size: int
    stated: float  # the mean probability
    observed: float  # the share that came true


class Cutoffs(NamedTuple):
    """Each distinct probability, falling, with the positives and all the events at or above it."""

    probabilities: Array
    caught: Array
    flagged: Array


def scores(graded: Graded, classes: list[str], watched: Sequence[int] = ()) -> Scores:
    """With two classes, ROC AUC and average precision are the `watched` class's; with more, the mean over classes."""
    truths, probabilities, _ = graded
    hits = np.eye(len(classes), dtype=bool)[truths]
    table = confusion(graded)
    by_class = {name: _class_scores(table, k) for k, name in enumerate(classes)}
    ranked = watched_or_rarest(graded, watched)[:1] if len(classes) == 2 else range(len(classes))
    rankings = [_ranking(hits[:, k], probabilities[:, k]) for k in ranked if 0 < hits[:, k].sum() < len(truths)]
    squared_error = float(((probabilities - hits) ** 2).sum(axis=1).mean())
    return {
        "accuracy": float(table.trace() / len(truths)),
        "macro_f1": float(np.mean([each["f1"] for each in by_class.values() if each["f1"] is not None])),
        "log_loss": float(graded.losses.mean()),
        "brier_score": squared_error / 2 if len(classes) == 2 else squared_error,
        "roc_auc": float(np.mean([auc for auc, _ in rankings])) if rankings else None,
        "average_precision": float(np.mean([precision for _, precision in rankings])) if rankings else None,
        "calibration_error": calibration_error(graded),
        "classes": by_class,
        "confusion": {name: dict(zip(classes, row)) for name, row in zip(classes, table.tolist())},
    }


def base_rate_loss(graded: Graded) -> float:
    """The log loss of always predicting these labels' own shares."""
    return float(-np.log(np.bincount(graded.truths)[graded.truths] / len(graded.truths)).mean()) + 0.0


def watched_or_rarest(graded: Graded, watched: Sequence[int]) -> list[int]:
    """The classes that people act on: the alert's, or else the rarest."""
    counts = np.bincount(graded.truths)
    return list(watched) or [int(np.where(counts, counts, np.inf).argmin())]


def confusion(graded: Graded) -> Array:
    """[true class, predicted class]"""
    classes = graded.probabilities.shape[1]
    cells = graded.truths.astype(np.int64) * classes + graded.probabilities.argmax(axis=1)
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def reliability(stated: Array, came_true: Array) -> list[ReliabilityBin]:
    """The bins of probability that are not empty."""
    bins = np.minimum((stated * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    members = (bins == each for each in np.unique(bins))
    return [ReliabilityBin(int(own.sum()), float(stated[own].mean()), float(came_true[own].mean())) for own in members]


def calibration_error(graded: Graded) -> float:
    """Of the likeliest class. With a rare class it is always small, so see `alert_scores` too."""
    truths, probabilities, _ = graded
    return _mean_gap(reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == truths))


def _mean_gap(bins: list[ReliabilityBin]) -> float:
    return sum(size * abs(stated - observed) for size, stated, observed in bins) / sum(each.size for each in bins)


def alert_scores(graded: Graded, classes: list[int]) -> AlertScores:
    """`classes` are the alert's. The counts are of the alerts that were raised, among events that got a prediction."""
    wanted = np.isin(graded.truths, classes)
    stated = graded.probabilities[:, classes].sum(axis=1)
    decided = graded.decisions & Decision.MADE > 0
    raised = graded.decisions & Decision.ALERT > 0
    alerts = int(raised.sum())
    caught = int(wanted[raised].sum())
    positives = int(wanted[decided].sum())
    return {
        "events": int(decided.sum()),
        "alerts": alerts,
        "share": alerts / max(int(decided.sum()), 1),
        "caught": caught,
        "missed": positives - caught,
        "false_alarms": alerts - caught,
        "precision": caught / alerts if alerts else None,
        "recall": caught / positives if positives else None,
        "expected": float(stated.sum()),
        "observed": int(wanted.sum()),
        "calibration_error": _mean_gap(reliability(stated, wanted)),
    }


def by_threshold(positive: Array, probabilities: Array) -> Cutoffs:
    order = np.argsort(-probabilities, kind="stable")
    ends = np.r_[np.flatnonzero(np.diff(probabilities[order])), len(order) - 1]
    return Cutoffs(probabilities[order][ends], positive[order].cumsum()[ends], ends + 1)


def _ranking(positive: Array, probabilities: Array) -> tuple[float, float]:
    """ROC AUC and average precision."""
    _, caught, flagged = by_threshold(positive, probabilities)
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
