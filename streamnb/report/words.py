"""Reasons and findings in plain words."""

import math
from contextlib import suppress

from streamnb.model.features.base import Observed
from streamnb.pipeline.health.health_kernel import MISSING, UNKNOWN
from streamnb.pipeline.health.health_report import Finding, HealthReport, Range
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.questions import Explained
from streamnb.schema.values import reading

_REASONS = 3
_SHARE_OF_THE_STRONGEST = 0.15  # below which a reason is not worth naming
_LONGEST_VALUE = 80


def number(value: float, usual: Range | None = None) -> str:
    """With as many digits as the usual spread makes meaningful.

    >>> number(489.7712, Range(495.1, 500, 505.2)), number(0.0012345), number(4e12)
    ('489.8', '0.001234', '4e+12')
    """
    if usual is None or usual.high <= usual.low or not 1e-6 < usual.high - usual.low < 1e12 or abs(value) >= 1e12:
        return f"{value:.4g}" if abs(value) < 1e3 or abs(value) >= 1e12 else f"{value:,.0f}"
    decimals = max(2 - math.floor(math.log10(usual.high - usual.low)), 0)
    text = f"{value:,.{decimals}f}"
    return text.rstrip("0").rstrip(".") if decimals else text


def span(found: Range, usual: Range | None = None) -> str:
    low, high = (number(value, usual or found) for value in (found.low, found.high))
    return low if low == high else f"{low} to {high}"


def alert_reasons(pipeline: Pipeline, health: HealthReport, explained: Explained, novel: list[str]) -> list[str]:
    """Only what argues for the alert: first any novel readings, and then the strongest terms."""
    event, terms = explained
    strongest = max((term["weight"] for term in terms), default=0)
    chosen = [(name, event.get(name)) for name in novel]
    chosen += [
        (term["feature"], term["value"])
        for term in terms
        if term["weight"] > max(_SHARE_OF_THE_STRONGEST * strongest, 0) and term["feature"] not in novel
    ]
    return [
        _reason(name, value, health, pipeline.health.unit_of(name, event), name in novel)
        for name, value in chosen[:_REASONS]
    ]


def _reason(name: str, value: object, health: HealthReport, unit: int | None, is_novel: bool) -> str:
    kind = health.keys[unit].kind if unit is not None and unit < len(health.keys) else None
    text = str(value)[:_LONGEST_VALUE]
    if value is None:
        return f"{name} is missing"
    if isinstance(value, list | dict):
        return f"{name}, far outside anything seen" if is_novel else name
    if kind == Observed.TEXT:
        return f"a number of {len(text)} digits in {name}" if not text.strip("0") else f"“{text}” in {name}"
    if kind != Observed.READING or unit is None:
        return f"{name} is {text}"
    usual = health.usual_range(unit)
    with suppress(ValueError):
        if usual and (x := reading(value)) is not None:
            side = "low" if x < usual.low else "high" if x > usual.high else ""
            remark = ", far outside anything seen" if is_novel else f", {side}" if side else ""
            return f"{name} {number(x, usual)}{remark} (usually {span(usual)})"
    return f"{name} {text}"


def subject(finding: Finding, health: HealthReport) -> str:
    key = health.keys[finding.unit]
    if key.group:
        return f"{key.feature} ({health.group_titles.get(finding.unit, 'one group')[:_LONGEST_VALUE]})"
    return f"{key.feature}[{key.position}]" if len(health.units_of[key.feature]) > 1 else key.feature


def complaint(finding: Finding, health: HealthReport) -> str:
    """What follows the `subject`."""
    unit = health.units[finding.unit]
    usual = health.usual_range(finding.unit)
    if finding.fault == "stuck":
        value = f"at {number(unit['last'], usual)}" if usual else "on one value"
        return f"is stuck {value}, {unit['run']:,} times in a row"
    if finding.fault == "missing":
        rate = health.rates[finding.unit, MISSING]
        return f"is missing from {rate['recent']:.0%} of events, and usually from {rate['usual']:.0%}"
    if finding.fault == "unknown":
        rate = health.rates[finding.unit, UNKNOWN]
        things = "words" if unit["kind"] == Observed.TEXT else "values"
        return f"has {rate['recent']:.0%} of {things} that the model does not know, and usually {rate['usual']:.0%}"
    recent = health.recent_range(finding.unit)
    if usual and recent:
        return f"has shifted: now {span(recent, usual)}, and usually {span(usual)}"
    return "has shifted in length" if unit["kind"] == Observed.TEXT else "has shifted to another mix of values"
