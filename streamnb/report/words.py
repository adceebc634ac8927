"""Reasons and findings in plain words."""

import math
import re
from contextlib import suppress

import numpy as np

from streamnb.model.features.base import Observed
from streamnb.pipeline.health.health_kernel import MISSING, UNKNOWN
from streamnb.pipeline.health.health_report import Finding, HealthReport, Range
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.questions import Explained
from streamnb.schema.events import Event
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


def token_in_words(token: str) -> str | None:
    """Say what a token with a number in it stands for, since the tokenizer writes every digit as 0. None for any other.

    >>> [token_in_words(each) for each in ("00000000000", "000p", "call 0", "b52", "prize")]
    ['a number of 11 digits', 'a number of 3 digits, then “p”', '“call”, then a single digit', None, None]
    """
    if "0" not in token or re.search("[1-9]", token):
        return None
    parts = [part.strip() for part in re.split("(0+)", token) if part.strip()]
    return ", then ".join(
        "a single digit" if part == "0" else f"a number of {len(part)} digits" if "0" in part else f"“{part}”"
        for part in parts
    )


def share(value: float) -> str:
    """Write a share so that one which is small does not read as none.

    >>> [share(each) for each in (0.314, 0.0314, 0.000314, 3e-6, 0)]
    ['31%', '3.1%', '0.031%', '0.0003%', 'none']
    """
    if value < 1e-7:
        return "under 0.00001%" if value else "none"
    return f"{np.format_float_positional(100 * value, 2, fractional=False, trim='-')}%"


def alert_reasons(pipeline: Pipeline, health: HealthReport, explained: Explained, novel: list[str]) -> list[str]:
    """Only what argues for the alert: first any flood or novel reading, and then the strongest terms."""
    event, terms = explained
    floods = _floods(pipeline, event)
    strongest = max((term["weight"] for term in terms), default=0)
    chosen = [*floods.items(), *((name, event.get(name)) for name in novel)]
    chosen += [
        (term["feature"], term["value"])
        for term in terms
        if term["weight"] > max(_SHARE_OF_THE_STRONGEST * strongest, 0) and term["feature"] not in {*novel, *floods}
    ]
    model = pipeline.model
    reasons = []
    for name, value in chosen[:_REASONS]:
        has_a_past = model.fields.is_derived(name) or name in model.history_readings
        if has_a_past and isinstance(value, str) and value != event.get(name):  # it is in words already
            reasons.append(f"{name}, {value}")
        else:
            unit = pipeline.health.unit_of(name, event)
            reasons.append(_reason(name, value, event.get(name), health, unit, name in novel))
    return reasons


def _floods(pipeline: Pipeline, event: Event) -> dict[str, object]:
    """Return, in words, the counts that have reached their `alert_at`."""
    found: dict[str, object] = {}
    for name, options in pipeline.settings.features.items():
        tally, count = options.tally, event.get(name)
        if tally and tally.alert_at and isinstance(count, int | float) and count >= tally.alert_at:
            found[name] = f"{tally.in_words(count)}, which reaches alert_at = {tally.alert_at}"
    return found


def _reason(name: str, value: object, sent: object, health: HealthReport, unit: int | None, is_novel: bool) -> str:
    """`value` is the term's, which may be a part of what was `sent`, or None if it is about all of that."""
    kind = health.keys[unit].kind if unit is not None and unit < len(health.keys) else None
    if value is None and sent is None:
        return f"{name} is missing"
    if kind == Observed.TEXT and (value is None or isinstance(value, str)):
        token = (value or "")[:_LONGEST_VALUE]
        return f"{token_in_words(token) or f'“{token}”'} in {name}" if token else f"the wording of {name}"
    value = sent if value is None else value
    if kind == Observed.READING and isinstance(value, list):
        name, value, unit = _most_unusual(name, value, health) or (name, value, unit)
    if isinstance(value, list | dict):
        return f"{name}, far outside anything seen" if is_novel else f"the mix of values in {name}"
    text = str(value)[:_LONGEST_VALUE]
    if kind != Observed.READING or unit is None:
        return f"{name} is {text}"
    usual = health.usual_range(unit)
    with suppress(ValueError):
        if usual and (x := reading(value)) is not None:
            return f"{name} {number(x, usual)}, {_direction(x, usual, is_novel)} (usually {span(usual)})"
    return f"{name} {text}"


def _direction(x: float, usual: Range, is_novel: bool) -> str:
    """Say where a reading lies. One that is usual can still argue for an alert, alone or together with others."""
    if is_novel:
        return f"far {'below' if x < usual.median else 'above'} anything seen"
    if not usual.low <= x <= usual.high:
        return "low" if x < usual.low else "high"
    if number(x, usual) == number(usual.median, usual):
        return "in the middle"
    return f"on the {'low' if x < usual.median else 'high'} side"


def _most_unusual(name: str, values: list[object], health: HealthReport) -> tuple[str, float, int] | None:
    """Return the name, the value and the unit of a vector's reading that lies furthest from its usual ones."""
    found = []
    for unit in health.units_of[name]:
        position = health.keys[unit].position
        with suppress(ValueError, IndexError):
            if (usual := health.usual_range(unit)) and (x := reading(values[position])) is not None:
                distance = abs(x - usual.median) / (usual.high - usual.low or math.ulp(1))
                found.append((distance, (f"{name}[{position}]", x, unit)))
    return max(found)[1] if found else None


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
