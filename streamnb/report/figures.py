"""The page's charts and tables, from graded predictions and a view of the model."""

from typing import NamedTuple, TypedDict, cast

import numpy as np

from streamnb.model.describe import Description
from streamnb.pipeline.model_view import Distribution
from streamnb.pipeline.prequential import SMALLEST_PROBABILITY, CurvePoint, Graded
from streamnb.pipeline.scores import base_rate_loss, by_threshold, confusion, reliability
from streamnb.report.charts import Chart, axis

COLOURS = 8
_CLASSES_IN_MATRIX = 24
_WEIGHTS_SHOWN = 16
_TEXT_FEATURES_SHOWN = 6


class _Token(TypedDict):
    token: str
    weight: float


class Bar(NamedTuple):
    name: str
    value: float
    share: float  # of the longest
    note: str = ""


def loss_curve(graded: Graded) -> list[CurvePoint]:
    truths, probabilities = graded
    losses = -np.log(np.maximum(probabilities[np.arange(len(truths)), truths], SMALLEST_PROBABILITY))
    blocks = np.array_split(losses, min(len(losses), 64))
    return list(map(CurvePoint, np.cumsum(list(map(len, blocks))).tolist(), [float(block.mean()) for block in blocks]))


def learning_chart(curve: list[CurvePoint], graded: Graded) -> Chart:
    labels, losses = np.array(curve).T
    sizes = np.diff(labels, prepend=0)
    base = base_rate_loss(graded)
    overall = (losses * sizes).cumsum() / labels
    smoothed = [
        np.average(losses[max(i - 3, 0) : i + 1], weights=sizes[max(i - 3, 0) : i + 1]) for i in range(len(labels))
    ]
    top = 1.1 * max(base, *smoothed[len(smoothed) // 16 :], *overall[len(overall) // 16 :])  # the first few may be wild
    chart = Chart(axis("labels", 0, labels[-1]), axis("log loss", 0, top))
    chart.line("recent", "c0 light", zip(labels, smoothed))
    chart.line("so far", "c0", zip(labels, overall))
    chart.line("base rate", "guide", [(0, base), (labels[-1], base)])
    return chart


def reliability_chart(graded: Graded, positive_class: int) -> Chart:
    """For two classes, of the positive class's probability; for more, of the likeliest class's."""
    truths, probabilities = graded
    if probabilities.shape[1] == 2:
        bins = reliability(probabilities[:, positive_class], truths == positive_class)
    else:
        bins = reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == truths)
    chart = Chart(axis("stated probability", 0, 1), axis("share that came true", 0, 1))
    chart.line("perfect", "guide", [(0, 0), (1, 1)])
    chart.line(
        "observed; larger dots hold more events",
        "c0 thin",
        [(stated, observed) for _, stated, observed in bins],
        dot=lambda i: (round(1.5 + 1.6 * np.log10(bins[i][0]), 1), f"{bins[i][0]:,} events"),
    )
    return chart


def threshold_chart(graded: Graded, positive_class: int, cutoff: float | None, budget: float | None) -> Chart:
    values, caught, flagged = by_threshold(graded.truths == positive_class, graded.probabilities[:, positive_class])
    thresholds = np.linspace(0, 1, 201)
    last = np.searchsorted(-values, -thresholds, "right") - 1
    thresholds, last = thresholds[last >= 0], last[last >= 0]
    chart = Chart(axis("threshold", 0, 1), axis("share", 0, 1))
    chart.line("precision", "c0", zip(thresholds, caught[last] / flagged[last]))
    chart.line("recall", "c1", zip(thresholds, caught[last] / max(caught[-1], 1)))
    if budget:
        cutoff = float(np.quantile(graded.probabilities[:, positive_class], 1 - budget))
    if cutoff is not None:
        chart.mark = cutoff, f"budget ≈ {cutoff:.2f}" if budget else f"alert at {cutoff:.2f}"
    return chart


def distribution_chart(distribution: Distribution, classes: list[str]) -> Chart:
    centres, densities = distribution
    height = axis("", 0, 1.05 * max(map(max, densities.values())))._replace(ticks=[])
    chart = Chart(axis("", centres[0], centres[-1], 4), height, 280, 140, left=16)
    for name, density in densities.items():
        chart.line(name, f"c{classes.index(name) % COLOURS}", zip(centres, density), fill=True)
    return chart


def confusion_rows(graded: Graded, classes: list[str]) -> list[tuple[str, list[tuple[int, float]]]]:
    """For each of the commonest true classes, each prediction's count and share."""
    table = confusion(graded)
    kept = np.sort(np.argsort(-table.sum(axis=1), kind="stable")[:_CLASSES_IN_MATRIX])
    return [(classes[k], [(int(n), round(n / max(table[k].sum(), 1), 3)) for n in table[k, kept]]) for k in kept]


def weight_bars(description: Description) -> list[Bar]:
    weights = {name: feature["weights"] for name, feature in description["features"].items() if "weights" in feature}
    totals = sorted(((name, sum(parts.values())) for name, parts in weights.items()), key=lambda pair: -abs(pair[1]))
    return [
        bar._replace(note=", ".join(f"{part} {weight:.2f}" for part, weight in weights[bar.name].items()))
        for bar in _bars(totals[:_WEIGHTS_SHOWN])
    ]


def token_bars(description: Description) -> dict[str, dict[str, list[Bar]]]:
    """By feature and class."""
    found: dict[str, dict[str, list[Bar]]] = {}
    for name, feature in description["features"].items():
        lists = {label: each.get("strongest") for label, each in list(feature["classes"].items())[:_CLASSES_IN_MATRIX]}
        if any(lists.values()) and len(found) < _TEXT_FEATURES_SHOWN:
            found[name] = {
                label: _bars([(each["token"], each["weight"]) for each in cast(list[_Token], tokens)])
                for label, tokens in lists.items()
                if tokens
            }
    return found


def _bars(pairs: list[tuple[str, float]]) -> list[Bar]:
    longest = max((abs(value) for _, value in pairs), default=0) or 1
    return [Bar(name, value, round(abs(value) / longest, 3)) for name, value in pairs]
