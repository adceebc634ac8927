"""A model's summary for a page: what each feature contributes, and the shape of the numeric ones.

It is made in many short visits, so that a running loop is never held up for long.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.describe import Description, describe
from streamnb.model.explain import Reason
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.questions import explanations

Visit = Callable[[], AbstractContextManager[Pipeline]]
_CLASSES_DRAWN = 8
_DRAWS = 2000
_BINS = 40
_TERMS_PER_VISIT = 400
_TERMS = 40_000  # in all


class Distribution(NamedTuple):
    centres: list[float]
    densities: dict[str, list[float]]  # by class


class Importance(NamedTuple):
    """Over some events, by feature."""

    events: int
    contributions: dict[str, float]  # the mean size of its term of the log-odds
    leads: dict[str, float]  # the share of the events in which that term argued most for them


class ModelView(NamedTuple):
    description: Description
    overall: Importance
    in_alerts: Importance
    ranked: list[str]  # all features, the most important first
    distributions: dict[str, Distribution]


def by_feature(terms: Iterable[Reason]) -> dict[str, float]:
    """A text's words are added up."""
    found: dict[str, float] = {}
    for term in terms:
        found[term["feature"]] = found.get(term["feature"], 0.0) + term["weight"]
    return found


def importance(events: Sequence[dict[str, float]]) -> Importance:
    """Each event is its terms, `by_feature`."""
    sums: dict[str, float] = {}
    leads: Counter[str] = Counter()
    for terms in events:
        for name, log_odds in terms.items():
            sums[name] = sums.get(name, 0.0) + abs(log_odds) / len(events)
        if terms and max(terms.values()) > 0:
            leads[max(terms, key=terms.__getitem__)] += 1
    return Importance(len(events), sums, {name: count / len(events) for name, count in leads.items()})


def terms_of(visit: Visit, stored: Sequence[bytes]) -> list[dict[str, float]]:
    """Of as many of the events as is cheap, evenly spread."""
    with visit() as pipeline:
        features = max(len(pipeline.model.fields.known), 50)
    stored = stored[:: len(stored) * features // _TERMS + 1]
    found = []
    step = max(_TERMS_PER_VISIT // features, 1)
    for start in range(0, len(stored), step):
        with visit() as pipeline:
            found += [by_feature(each.terms) for each in explanations(pipeline, stored[start : start + step])]
    return found


def model_view(visit: Visit, sample: Sequence[bytes], alerts: Sequence[dict[str, float]], pictures: int) -> ModelView:
    """Alerts are few, and are what people act on, so in the ranking they count as much as all other events."""
    overall = importance(terms_of(visit, sample))
    in_alerts = importance(alerts)
    with visit() as pipeline:
        model = pipeline.model
        description = describe(model)
        classes = sorted(model.visible.items(), key=lambda each: -description["classes"][each[1]])[:_CLASSES_DRAWN]
        numeric = {
            feature.name: (each, index)
            for each in model.feature_models
            if each.draws_numbers
            for index, feature in enumerate(each.features)
        }
    parts = overall.contributions, in_alerts.contributions
    ranked = sorted(description["features"], key=lambda name: -sum(part.get(name, 0.0) for part in parts))
    distributions = {}
    for name in [name for name in ranked if name in numeric][:pictures]:
        feature_model, index = numeric[name]
        with visit():
            # Drawing from the model gives every numeric type a picture, and the fixed seed keeps it still.
            draws = {
                label: feature_model.sample(index, k, _DRAWS, np.random.default_rng(0)) for k, label in sorted(classes)
            }
        if drawn := {label: np.array(values) for label, values in draws.items() if values[0] is not None}:
            distributions[name] = _distribution(drawn)
    return ModelView(description, overall, in_alerts, ranked, distributions)


def _distribution(draws: dict[str, Array]) -> Distribution:
    ranges = np.array([np.quantile(values, [0.004, 0.996]) for values in draws.values()])
    low = ranges.min()
    high = ranges.max()
    margin = max((high - low) * 0.05, abs(high) * 1e-9) or 1
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    smoothing = np.array([1, 4, 6, 4, 1]) / (16 * _DRAWS)
    densities = {name: np.convolve(np.histogram(values, edges)[0], smoothing, "same") for name, values in draws.items()}
    return Distribution(((edges[1:] + edges[:-1]) / 2).tolist(), {name: d.tolist() for name, d in densities.items()})
