"""The geometry of line charts, which the template draws as SVG.

A plotting library would hold the interpreter for a second or more for each page, and so slow the stream.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

Point = tuple[float, float]
LEFT, RIGHT, TOP, BOTTOM = 46, 16, 10, 38


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]


def axis(title: str, low: float, high: float, most: int = 5) -> Axis:
    """Ticks at round numbers."""
    high = high if high > low else low + 1
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * m for m in (1, 2, 5, 10) if (high - low) / (unit * m) <= most + 1e-9)
    values = [i * step for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
    return Axis(title, low, high, [(value, _tick(value, step)) for value in values])


def _tick(value: float, step: float) -> str:
    if value and (step < 1e-5 or step >= 1e9):
        return f"{value:.6g}"
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if step >= size and value:
            return f"{value / size:,.0f}{letter}"
    return f"{value:,.{max(-math.floor(math.log10(step) + 1e-9), 0) if value else 0}f}"


class Series(NamedTuple):
    name: str
    style: str  # CSS classes
    path: str
    area: str
    dots: list[tuple[float, float, float, str]]  # x, y, radius, tooltip


@dataclass
class Chart:
    x: Axis
    y: Axis
    width: int = 380
    height: int = 250
    left: int = LEFT
    series: list[Series] = field(default_factory=list)
    mark: tuple[float, str] | None = None

    @property
    def right(self) -> int:
        return self.width - RIGHT

    @property
    def top(self) -> int:
        return TOP

    @property
    def bottom(self) -> int:
        return self.height - BOTTOM

    def across(self, value: float) -> float:
        return _scaled(value, self.x, self.left, self.right)

    def up(self, value: float) -> float:
        return _scaled(value, self.y, self.bottom, self.top)

    def line(
        self,
        name: str,
        style: str,
        points: Iterable[Point],
        fill: bool = False,
        dot: Callable[[int], tuple[float, str]] | None = None,
    ) -> None:
        """`dot` gives the radius and tooltip of each point, by its number."""
        placed = [(self.across(x), self.up(y)) for x, y in points]
        path = " ".join(f"{x},{y}" for x, y in placed)
        area = f"{placed[0][0]},{self.bottom} {path} {placed[-1][0]},{self.bottom}" if fill and placed else ""
        dots = [(x, y, *dot(number)) for number, (x, y) in enumerate(placed)] if dot else []
        self.series.append(Series(name, style, path, area, dots))


def _scaled(value: float, along: Axis, start: float, end: float) -> float:
    share = min(max((value - along.low) / (along.high - along.low), 0), 1)
    return round(start + share * (end - start), 1)
