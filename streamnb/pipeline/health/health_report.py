"""What input health has found, as of one moment."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import Observed
from streamnb.pipeline.health.health_kernel import LEAST_RUNS, MISSING, STUCK_LONGEST_RUNS, STUCK_MEAN_RUNS, UNKNOWN
from streamnb.pipeline.health.shift_kernel import BLOCK, EDGES, PAST, PREVIOUS, SHIFTED

Fault = Literal["stuck", "missing", "shifted", "unknown"]  # the gravest first
_LEAST_RISE = 0.1
_LEAST_BLOCKS = 4


class UnitKey(NamedTuple):
    feature: str
    kind: int  # an `Observed`
    position: int
    group: str  # a digest, or "" for a feature with no groups


class Range(NamedTuple):
    """Of the middle 90% of some readings."""

    low: float
    median: float
    high: float


class Finding(NamedTuple):
    fault: Fault
    unit: int
    feature: str


@dataclass(frozen=True)
class HealthReport:
    keys: list[UnitKey]
    group_titles: dict[int, str]
    units: Array
    histograms: Array
    rates: Array
    caution: float

    @cached_property
    def faults(self) -> dict[Fault, Array]:
        """Each is a mask of the units."""
        units = self.units
        mean_run = units["run_total"] / np.maximum(units["runs"], 1)
        limit = np.maximum(STUCK_MEAN_RUNS * mean_run, STUCK_LONGEST_RUNS * units["longest_run"])
        return {
            "stuck": (units["runs"] >= LEAST_RUNS) & (units["run"] >= limit),
            "missing": _has_risen(self.rates[:, MISSING], _LEAST_RISE * self.caution**2),
            "shifted": units["shift"] > SHIFTED,
            "unknown": _has_risen(self.rates[:, UNKNOWN], _LEAST_RISE),
        }

    @cached_property
    def findings(self) -> list[Finding]:
        """The gravest fault of each unit that has one, the gravest first."""
        found: dict[int, Finding] = {}
        for fault, mask in self.faults.items():
            for unit in sorted(np.flatnonzero(mask).tolist(), key=lambda unit: -self.units["shift"][unit]):
                found.setdefault(unit, Finding(fault, unit, self.keys[unit].feature))
        return list(found.values())

    @cached_property
    def units_of(self) -> dict[str, list[int]]:
        """By feature."""
        found: dict[str, list[int]] = {}
        for unit, key in enumerate(self.keys):
            found.setdefault(key.feature, []).append(unit)
        return found

    @property
    def is_judging(self) -> bool:
        """Whether any unit has enough of a past to be compared with."""
        return bool((self.rates["blocks"] >= _LEAST_BLOCKS).any())

    def worst(self, by_unit: Array) -> dict[str, float]:
        """By feature, over its groups or positions."""
        values = by_unit.astype(float).tolist()
        return {feature: max(values[unit] for unit in units) for feature, units in self.units_of.items()}

    def usual_range(self, unit: int) -> Range | None:
        """None unless the unit is of readings, and has had some."""
        past = self.histograms[unit, PAST]
        return self._range(unit, past if past.any() else self.histograms[unit].sum(axis=0))

    def recent_range(self, unit: int) -> Range | None:
        return self._range(unit, self.histograms[unit, PREVIOUS])

    def _range(self, unit: int, counts: Array) -> Range | None:
        own = self.units[unit]
        if own["kind"] != Observed.READING or not counts.any():
            return None
        below = np.concatenate([[0], counts.cumsum(dtype=np.float64)])
        quantiles = np.interp(np.array([0.05, 0.5, 0.95]) * below[-1], below, own["centre"] + own["scale"] * EDGES)
        return Range(*np.clip(quantiles, own["low"], own["high"]).tolist())


def _has_risen(rates: Array, rise: float) -> Array:
    noise = np.sqrt(np.maximum(rates["usual"] * (1 - rates["usual"]), 0) / BLOCK)
    return np.array((rates["blocks"] >= _LEAST_BLOCKS) & (rates["recent"] > rates["usual"] + rise + 3 * noise))
