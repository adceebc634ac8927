"""What each threshold would have done, for each set of classes that one might alert on.

A rare defect wants a threshold such as 0.0002, and a spam filter one such as 0.999. So thresholds are counted on a
grid that grows finer towards both ends, and are drawn by their log-odds. `report.js` moves among them.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.pipeline.pipeline_settings import AlertSettings
from streamnb.pipeline.quality.prequential import Decision, Graded
from streamnb.report.charts import Axis, Chart, Mark
from streamnb.sections import quoted

_CLASSES_OFFERED = 24
_POINTS_DRAWN = 120
_USUAL_THRESHOLD = 0.5
_LOWEST_DRAWN, _HIGHEST_DRAWN = 1e-6, 0.9999
_TICKS = 0.5, 0.001, 0.999, 0.1, 0.9, 0.01, 0.99, 0.00001, 0.0001, 0.03, 0.2, 0.8, 0.003  # the most wanted first
_TICK_SPACING = 0.14  # of the axis
_MARGIN = 0.7  # in log-odds
_RULE_KEYS = {"classes", "unless", "threshold", "costs", "budget"}


class Choice(NamedTuple):
    """Of the classes to alert on."""

    title: str
    line: str  # of the config
    # By how many of the grid's values their score reaches: the events of these classes, and the others.
    wanted: Array
    others: Array
    chart: Chart


class Counts(NamedTuple):
    caught: int
    stopped: int
    wanted: int
    others: int


class Thresholds(NamedTuple):
    values: Array
    choices: list[Choice]  # the first is shown at first
    start: float  # likewise
    alert: AlertSettings | None  # the config's

    @property
    def slider(self) -> tuple[float, float, float]:
        """Its two ends, and its place at the start."""
        return log_odds(0), log_odds(1), log_odds(self.start)

    @property
    def start_text(self) -> str:
        return np.format_float_positional(self.start, trim="-") if self.start >= _LOWEST_DRAWN else repr(self.start)

    @property
    def at_start(self) -> Counts:
        wanted, others = self.choices[0].wanted, self.choices[0].others
        first = int(np.searchsorted(self.values, self.start)) + 1
        return Counts(*(round(float(each.sum())) for each in (wanted[first:], others[first:], wanted, others)))

    @property
    def other_lines(self) -> list[str]:
        """What the config's `[alert]` holds beside its classes and its rule."""
        table = self.alert.model_dump(by_alias=True, exclude=_RULE_KEYS, exclude_defaults=True) if self.alert else {}
        return [f"{key} = {orjson.dumps(value).decode()}" for key, value in table.items()]

    def as_json(self) -> str:
        """Return the counts, for the script. They hold nothing but numbers."""
        counts = [{"wanted": each.wanted, "others": each.others} for each in self.choices]
        return orjson.dumps({"values": self.values, "choices": counts}, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def thresholds(graded: Graded, classes: list[str], alert_classes: list[int], alert: AlertSettings | None) -> Thresholds:
    """`alert_classes` are empty if there is no `alert`, or if the model has none of its classes."""
    offered = _offered(graded, classes, alert_classes, alert)
    start = (alert and alert.cutoff) or _USUAL_THRESHOLD
    values = np.union1d(_grid(), [start])
    counted = [_reached(graded, watched, values) for _, _, watched in offered]
    if alert and alert.budget:
        alerts = _at_or_above(np.add(*counted[0]))
        start = float(values[min(int((alerts > alert.budget * graded.sizes.sum()).sum()), len(values) - 1)])
    choices = [
        Choice(title, line, wanted, others, _chart(values, wanted, others, start))
        for (title, line, _), (wanted, others) in zip(offered, counted)
    ]
    return Thresholds(values, choices, start, alert)


def _offered(
    graded: Graded, classes: list[str], alert_classes: list[int], alert: AlertSettings | None
) -> list[tuple[str, str, list[int]]]:
    """Return each choice's title, its line of the config and its classes.

    The config's own comes first. With none, a class that most events have is taken for the good one, and all others
    for kinds of defect.
    """
    counts = np.bincount(graded.truths, graded.sizes, len(classes))
    present = [k for k in np.argsort(-counts, kind="stable").tolist() if counts[k]][:_CLASSES_OFFERED]
    offered = [(classes[k], f"class = {quoted(classes[k])}", [k]) for k in reversed(present)]
    if len(classes) <= 2:
        del offered[0 if alert_classes else 1 :]
    else:
        usual = present[0]
        rest = f"not {classes[usual]}", f"unless = {quoted(classes[usual])}", sorted({*range(len(classes))} - {usual})
        offered.insert(0 if 2 * counts[usual] > counts.sum() else len(offered), rest)
    if not (alert and alert_classes):
        return offered
    names = quoted(alert.named[0]) if len(alert.named) == 1 else f"[{', '.join(map(quoted, alert.named))}]"
    own = alert.title, f"{'unless' if alert.unless else 'class'} = {names}", alert_classes
    return [own, *(each for each in offered if each[2] != alert_classes)]


def _reached(graded: Graded, watched: list[int], values: Array) -> tuple[Array, Array]:
    """As in a run, no threshold alerts while the model is warming up."""
    is_wanted = np.isin(graded.truths, watched)
    reached = np.searchsorted(values, graded.probabilities[:, watched].sum(axis=1), side="right")
    reached[graded.decisions & Decision.WARMING_UP > 0] = 0
    # Rounding the running sums keeps every total of estimates within one event.
    sums = (np.bincount(reached, graded.sizes * own, len(values) + 1).cumsum() for own in (is_wanted, ~is_wanted))
    wanted, others = (np.diff(each.round().astype(int), prepend=0) for each in sums)
    return wanted, others


def _at_or_above(reached: Array) -> Array:
    """Return, for each of the grid's values, how many events it would alert on."""
    return np.array(reached[::-1].cumsum()[::-1][1:])


def _chart(values: Array, wanted: Array, others: Array, start: float) -> Chart:
    reached = np.flatnonzero(wanted[1:] + others[1:])
    across = _axis([start, *values[reached[:1]], *values[reached[-1:]]])
    up = Axis("share", 0, 1, [Mark(each / 4, f"{each / 4:.0%}") for each in range(5)])
    xs = np.linspace(across.low, across.high, _POINTS_DRAWN)
    places = np.searchsorted(values, 1 / (1 + np.exp(-xs)))
    caught, stopped = _at_or_above(wanted)[places], _at_or_above(others)[places]
    alerts = caught + stopped
    chart = Chart(across, up, mark=Mark(log_odds(start), ""))
    chart.line("caught (recall)", "c1", xs, caught / max(wanted.sum(), 1))
    chart.line("alerts that are right (precision)", "c0", xs[alerts > 0], caught[alerts > 0] / alerts[alerts > 0])
    chart.line("others stopped", "c2", xs, stopped / max(others.sum(), 1))
    return chart


def _axis(covered: list[float]) -> Axis:
    low = max(log_odds(min(covered)) - _MARGIN, log_odds(0))
    high = min(log_odds(max(covered)) + _MARGIN, log_odds(1))
    ticks: list[Mark] = []
    for tick in _TICKS:
        place = log_odds(tick)
        if low <= place <= high and all(abs(place - each.value) > _TICK_SPACING * (high - low) for each in ticks):
            ticks.append(Mark(place, np.format_float_positional(tick)))
    return Axis("threshold", low, high, ticks)


def log_odds(probability: float) -> float:
    """Return a threshold's place on the slider and the charts."""
    drawn = min(max(probability, _LOWEST_DRAWN), _HIGHEST_DRAWN)
    return round(math.log(drawn / (1 - drawn)), 2)


@cache
def _grid() -> Array:
    """Return thresholds of three digits from 0.001 to 0.999, of two digits beyond, and at last only powers of ten."""
    middle = [f"{digits}e-{places}" for places in (3, 4, 5) for digits in range(100, 1000)]
    low = [f"{digits}e-{places}" for places in range(5, 11) for digits in range(10, 100)]
    high = [f"{10**places - digits}e-{places}" for places in range(5, 9) for digits in range(10, 100)]
    ends = [f"1e-{places}" for places in [0, *range(10, 31)]] + [f"0.{'9' * places}" for places in range(8, 13)]
    return np.unique([float(text) for text in middle + low + high + ends])
