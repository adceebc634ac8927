"""The page's charts and tables, from graded predictions and a view of the model."""

from typing import NamedTuple, TypedDict, cast

import numpy as np

from streamnb.compiled import Array
from streamnb.model.describe import Description
from streamnb.pipeline.model_view import Distribution
from streamnb.pipeline.prequential import SMALLEST_PROBABILITY, CurvePoint, Graded
from streamnb.pipeline.scores import base_rate_loss, by_threshold, confusion, reliability
from streamnb.pipeline.settings import AlertSettings
from streamnb.report.charts import Chart, DotStyle, Mark, axis

_COLOURS = 8  # the style sheet has the classes c0 to c7
_CURVE_POINTS = 64
_POINTS_SMOOTHED = 4
_CLASSES_IN_MATRIX = 24
_WEIGHTS_SHOWN = 16
_TEXT_FEATURES_SHOWN = 6


class _Token(TypedDict):
    token: str
    weight: float


class Bar(NamedTuple):
    name: str
    value: float
    note: str = ""
    share: float = 1.0  # of the longest


class MatrixCell(NamedTuple):
    events: int
    share: float  # of its row


class MatrixRow(NamedTuple):
    true_class: str
    cells: list[MatrixCell]


def colour(class_index: int) -> str:
    """A CSS class."""
    return f"c{class_index % _COLOURS}"


def loss_curve(graded: Graded) -> list[CurvePoint]:
    """The mean log loss of each of a few blocks of labels."""
    truths, probabilities = graded
    losses = -np.log(np.maximum(probabilities[np.arange(len(truths)), truths], SMALLEST_PROBABILITY))
    curve = []
    labels = 0
    for block in np.array_split(losses, min(len(losses), _CURVE_POINTS)):
        labels += len(block)
        curve.append(CurvePoint(labels, float(block.mean())))
    return curve


def learning_chart(curve: list[CurvePoint], graded: Graded) -> Chart:
    labels, losses = np.array(curve).T
    sizes = np.diff(labels, prepend=0)
    base = base_rate_loss(graded)
    overall = (losses * sizes).cumsum() / labels
    recent = _moving_average(losses, sizes)
    settled = len(curve) // 16  # the first few may be wild, and would flatten the rest
    top = 1.1 * max(base, *recent[settled:], *overall[settled:])
    chart = Chart(axis("labels", 0, labels[-1]), axis("log loss", 0, top))
    chart.line("recent", "c0 light", labels, recent)
    chart.line("so far", "c0", labels, overall)
    chart.line("base rate", "guide", [0, labels[-1]], [base, base])
    return chart


def _moving_average(values: Array, weights: Array) -> list[float]:
    windows = [slice(max(stop - _POINTS_SMOOTHED, 0), stop) for stop in range(1, len(values) + 1)]
    return [np.average(values[window], weights=weights[window]) for window in windows]


def reliability_chart(graded: Graded, positive_class: int) -> Chart:
    """For two classes, of the positive class's probability; for more, of the likeliest class's."""
    truths, probabilities = graded
    if probabilities.shape[1] == 2:
        bins = reliability(probabilities[:, positive_class], truths == positive_class)
    else:
        bins = reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == truths)
    chart = Chart(axis("stated probability", 0, 1), axis("share that came true", 0, 1))
    chart.line("perfect", "guide", [0, 1], [0, 1])
    chart.line(
        "observed; larger dots hold more events",
        "c0 thin",
        [each.stated for each in bins],
        [each.observed for each in bins],
        dots=[DotStyle(round(1.5 + 1.6 * np.log10(each.size), 1), f"{each.size:,} events") for each in bins],
    )
    return chart


def threshold_chart(graded: Graded, positive_class: int, alert: AlertSettings | None) -> Chart:
    """Precision and recall at each threshold, with a mark where the `alert` lies."""
    probabilities = graded.probabilities[:, positive_class]
    cutoffs = by_threshold(graded.truths == positive_class, probabilities)
    thresholds = np.linspace(0, 1, 201)
    thresholds = thresholds[thresholds <= cutoffs.probabilities[0]]  # a higher one flags nothing
    # For each threshold, the lowest cutoff that reaches it.
    places = np.searchsorted(-cutoffs.probabilities, -thresholds, "right") - 1
    caught = cutoffs.caught[places]
    chart = Chart(axis("threshold", 0, 1), axis("share", 0, 1))
    chart.line("precision", "c0", thresholds, caught / cutoffs.flagged[places])
    chart.line("recall", "c1", thresholds, caught / max(cutoffs.caught[-1], 1))
    if alert and alert.budget:
        cutoff = float(np.quantile(probabilities, 1 - alert.budget))
        chart.mark = Mark(cutoff, f"budget ≈ {cutoff:.2f}")
    elif alert and alert.cutoff is not None:
        chart.mark = Mark(alert.cutoff, f"alert at {alert.cutoff:.2f}")
    return chart


def distribution_chart(distribution: Distribution, classes: list[str]) -> Chart:
    centres, densities = distribution
    peak = max(map(max, densities.values()))
    across = axis("", centres[0], centres[-1], most_steps=4)
    up = axis("", 0, 1.05 * peak)._replace(ticks=[])
    chart = Chart(across, up, width=280, height=140, left=16)
    for name, density in densities.items():
        chart.line(name, colour(classes.index(name)), centres, density, fill=True)
    return chart


def confusion_rows(graded: Graded, classes: list[str]) -> list[MatrixRow]:
    """Only the commonest true classes have a row and a column."""
    table = confusion(graded)
    totals = table.sum(axis=1)
    kept = np.sort(np.argsort(-totals, kind="stable")[:_CLASSES_IN_MATRIX])
    rows = []
    for k in kept:
        cells = [MatrixCell(int(events), round(events / max(totals[k], 1), 3)) for events in table[k, kept]]
        rows.append(MatrixRow(classes[k], cells))
    return rows


def weight_bars(description: Description) -> list[Bar]:
    """The features with the largest sums of their channels' weights."""
    bars = []
    for name, feature in description["features"].items():
        if "weights" in feature:
            weights = feature["weights"]
            note = ", ".join(f"{channel} {weight:.2f}" for channel, weight in weights.items())
            bars.append(Bar(name, sum(weights.values()), note))
    bars.sort(key=lambda bar: -abs(bar.value))
    return _scaled(bars[:_WEIGHTS_SHOWN])


def token_bars(description: Description) -> dict[str, dict[str, list[Bar]]]:
    """By feature and class."""
    found: dict[str, dict[str, list[Bar]]] = {}
    for name, feature in description["features"].items():
        by_class = {}
        for label, summary in list(feature["classes"].items())[:_CLASSES_IN_MATRIX]:
            if tokens := cast(list[_Token] | None, summary.get("strongest")):
                by_class[label] = _scaled([Bar(each["token"], each["weight"]) for each in tokens])
        if by_class and len(found) < _TEXT_FEATURES_SHOWN:
            found[name] = by_class
    return found


def _scaled(bars: list[Bar]) -> list[Bar]:
    longest = max((abs(bar.value) for bar in bars), default=0) or 1
    return [bar._replace(share=round(abs(bar.value) / longest, 3)) for bar in bars]
