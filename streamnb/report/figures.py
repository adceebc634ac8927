"""The page's charts and tables, from graded predictions and a view of the model."""

from itertools import accumulate
from typing import NamedTuple, TypedDict, cast

import numpy as np

from streamnb.errors import counted
from streamnb.model.describe import Description
from streamnb.pipeline.health.health_report import HealthReport
from streamnb.pipeline.model_view import Distribution, ModelView
from streamnb.pipeline.quality.prequential import CurvePoint, Graded
from streamnb.pipeline.quality.scores import base_rate_loss, confusion, reliability
from streamnb.report.charts import Chart, Dot, axis
from streamnb.report.words import share, span, token_in_words

_COLOURS = 8  # the style sheet has the classes c0 to c7
_CURVE_POINTS = 64
_POINTS_SMOOTHED = 4
_CLASSES_IN_MATRIX = 24
_MISTAKES_SHOWN = 8
_TEXT_FEATURES_SHOWN = 6


class _Token(TypedDict):
    token: str
    weight: float


class Bar(NamedTuple):
    name: str
    value: float
    share: float = 1.0  # of the longest
    text: str = ""  # to show for its value


class FeatureRow(NamedTuple):
    name: str
    note: str
    overall: Bar
    in_alerts: Bar
    leads: float  # the share of alerts in which it is the first reason
    picture: Chart | None


class MatrixCell(NamedTuple):
    events: int
    share: float  # of its row


def colour(class_index: int) -> str:
    """A CSS class."""
    return f"c{class_index % _COLOURS}"


def loss_curve(graded: Graded) -> list[CurvePoint]:
    """The mean log loss of each of a few blocks of labels."""
    losses = graded.losses
    blocks = np.array_split(losses, min(len(losses), _CURVE_POINTS))
    return [CurvePoint(labels, float(block.mean())) for labels, block in zip(accumulate(map(len, blocks)), blocks)]


def learning_chart(curve: list[CurvePoint], graded: Graded) -> Chart:
    """The curve counts each label once, and so does its base rate."""
    labels, losses = np.array(curve).T
    sizes = np.diff(labels, prepend=0)
    base = base_rate_loss(graded._replace(weights=None))
    overall = (losses * sizes).cumsum() / labels
    windows = [slice(max(stop - _POINTS_SMOOTHED, 0), stop) for stop in range(1, len(curve) + 1)]
    recent = [np.average(losses[window], weights=sizes[window]) for window in windows]
    settled = len(curve) // 16  # the first few may be wild, and would flatten the rest
    top = 1.1 * max(base, *recent[settled:], *overall[settled:])
    chart = Chart(axis("labels", 0, labels[-1]), axis("log loss", 0, top))
    chart.line("recent", "c0 light", labels, recent)
    chart.line("so far", "c0", labels, overall)
    chart.line("base rate", "guide", [0, labels[-1]], [base, base])
    return chart


def reliability_chart(graded: Graded, watched: list[int] | None) -> Chart:
    """Of the `watched` classes' probability, or else of the likeliest class's."""
    truths, probabilities, sizes = graded.truths, graded.probabilities, graded.sizes
    if watched:
        bins = reliability(probabilities[:, watched].sum(axis=1), np.isin(truths, watched), sizes)
    else:
        bins = reliability(probabilities.max(axis=1), probabilities.argmax(axis=1) == truths, sizes)
    chart = Chart(axis("stated probability", 0, 1), axis("share that came true", 0, 1))
    chart.line("perfect", "guide", [0, 1], [0, 1])
    chart.line(
        "observed; larger dots hold more events",
        "c0 thin",
        [each.stated for each in bins],
        [each.observed for each in bins],
        dots=[Dot(round(1.5 + 1.6 * np.log10(each.size), 1), counted(round(each.size), "event")) for each in bins],
    )
    return chart


def distribution_chart(distribution: Distribution, classes: list[str]) -> Chart:
    centres, densities = distribution
    peak = max(map(max, densities.values()))
    across = axis("", centres[0], centres[-1], most_steps=3)
    up = axis("", 0, 1.05 * peak)._replace(ticks=[])
    chart = Chart(across, up, width=260, height=84, left=16)
    for name, density in densities.items():
        chart.line(name, f"{colour(classes.index(name))} thin", centres, density, fill=len(densities) <= 3)
    return chart


def confusion_rows(graded: Graded, classes: list[str]) -> list[tuple[str, list[MatrixCell]]]:
    """Each true class with its cells. Only the commonest have a row and a column."""
    table = confusion(graded)
    totals = table.sum(axis=1)
    kept = np.sort(np.argsort(-totals, kind="stable")[:_CLASSES_IN_MATRIX])
    return [
        (classes[k], [MatrixCell(int(events), round(events / max(totals[k], 1), 3)) for events in table[k, kept]])
        for k in kept
    ]


def commonest_mistakes(graded: Graded, classes: list[str]) -> list[Bar]:
    table = confusion(graded)
    np.fill_diagonal(table, 0)
    cells = np.argsort(-table, axis=None, kind="stable")[:_MISTAKES_SHOWN]
    pairs = [divmod(int(cell), len(classes)) for cell in cells if table.flat[cell]]
    return _scaled(
        [Bar(f"{classes[true]}, taken for {classes[given]}", int(table[true, given])) for true, given in pairs]
    )


def feature_rows(view: ModelView, health: HealthReport, classes: list[str]) -> list[FeatureRow]:
    """Contributions are shares of their sum, since among hundreds of features nearly every term is small."""
    overall, in_alerts = (_shares(each.contributions) for each in (view.overall, view.in_alerts))
    largest = max([*overall.values(), *in_alerts.values(), 1e-9])

    def bar(title: str, value: float) -> Bar:
        return Bar(title, value, round(value / largest, 3), share(value))

    rows = []
    for name in view.ranked:
        units = health.units_of.get(name, [])
        usual = health.usual_range(units[0]) if len(units) == 1 else None
        picture = view.distributions.get(name)
        rows.append(
            FeatureRow(
                name,
                view.description["features"][name]["type"] + (f", usually {span(usual)}" if usual else ""),
                bar("all events", overall.get(name, 0.0)),
                bar("alerts", in_alerts.get(name, 0.0)),
                view.in_alerts.leads.get(name, 0.0),
                picture and distribution_chart(picture, classes),
            )
        )
    return rows


def _shares(contributions: dict[str, float]) -> dict[str, float]:
    total = sum(contributions.values())
    return {name: value / total for name, value in contributions.items()} if total else {}


def token_bars(description: Description) -> dict[str, dict[str, list[Bar]]]:
    """By feature and class."""
    found: dict[str, dict[str, list[Bar]]] = {}
    for name, feature in description["features"].items():
        by_class = {}
        for label, summary in list(feature["classes"].items())[:_CLASSES_IN_MATRIX]:
            if tokens := cast(list[_Token] | None, summary.get("strongest")):
                by_class[label] = _scaled(
                    [Bar(token_in_words(each["token"]) or each["token"], each["weight"]) for each in tokens]
                )
        if by_class and len(found) < _TEXT_FEATURES_SHOWN:
            found[name] = by_class
    return found


def _scaled(bars: list[Bar]) -> list[Bar]:
    longest = max((abs(bar.value) for bar in bars), default=0) or 1
    return [bar._replace(share=round(abs(bar.value) / longest, 3)) for bar in bars]
