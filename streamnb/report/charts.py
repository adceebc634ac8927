"""The geometry of line charts, which the template draws as SVG.

A plotting library would hold the interpreter for a second or more for each page, and so slow the stream.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_RIGHT_MARGIN = 16
_BOTTOM_MARGIN = 38
_ROUNDING = 1e-9  # keeps a tick that lies on an axis's end


class Mark(NamedTuple):
    """A captioned place on an axis."""

    value: float
    text: str


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[Mark]


def axis(title: str, low: float, high: float, most_steps: int = 5) -> Axis:
    """With ticks at multiples of 1, 2 or 5 times a power of ten."""
    if high <= low:
        high = low + 1
    span = high - low
    unit = 10.0 ** math.floor(math.log10(span / most_steps))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span / (unit * factor) <= most_steps + _ROUNDING)
    first = math.ceil(low / step - _ROUNDING)
    last = math.floor(high / step + _ROUNDING)
    values = [number * step for number in range(first, last + 1)]
    return Axis(title, low, high, [Mark(value, _tick_text(value, step)) for value in values])


def _tick_text(value: float, step: float) -> str:
    if not value:
        return "0"
    if step < 1e-5 or step >= 1e9:
        return f"{value:.6g}"
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if step >= size:
            return f"{value / size:,.0f}{letter}"
    decimals = max(-math.floor(math.log10(step) + _ROUNDING), 0)
    return f"{value:,.{decimals}f}"


class Dot(NamedTuple):
    radius: float
    tooltip: str


class Series(NamedTuple):
    name: str
    style: str  # CSS classes
    path: str  # the `points` of an SVG polyline
    area: str  # likewise of a polygon; empty if the line is not filled
    dots: list[tuple[tuple[float, float], Dot]]  # each with its centre


@dataclass
class Chart:
    """Sizes and places are in pixels, from the top left."""

    x: Axis
    y: Axis
    width: int = 380
    height: int = 250
    left: int = 58
    top: int = 10
    series: list[Series] = field(default_factory=list)
    mark: Mark | None = None  # on the x axis

    @property
    def right(self) -> int:
        return self.width - _RIGHT_MARGIN

    @property
    def bottom(self) -> int:
        return self.height - _BOTTOM_MARGIN

    def across(self, value: float) -> float:
        return _scaled(value, self.x, self.left, self.right)

    def up(self, value: float) -> float:
        return _scaled(value, self.y, self.bottom, self.top)

    def line(
        self,
        name: str,
        style: str,
        xs: Iterable[float],
        ys: Iterable[float],
        fill: bool = False,
        dots: Sequence[Dot] = (),
    ) -> None:
        """`dots` is empty, or has one for each point."""
        points = [(self.across(x), self.up(y)) for x, y in zip(xs, ys)]
        path = " ".join(f"{x},{y}" for x, y in points)
        area = f"{points[0][0]},{self.bottom} {path} {points[-1][0]},{self.bottom}" if fill and points else ""
        self.series.append(Series(name, style, path, area, list(zip(points, dots))))


def _scaled(value: float, along: Axis, start: float, end: float) -> float:
    share = min(max((value - along.low) / (along.high - along.low), 0), 1)
    return round(start + share * (end - start), 1)
