"""A model's summary for a page, with the shape of its weightiest numeric features."""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.describe import Description, describe
from streamnb.model.model import Model

_FEATURES_DRAWN = 12
_CLASSES_DRAWN = 8
_DRAWS = 3000
_BINS = 48


class Distribution(NamedTuple):
    centres: list[float]
    densities: dict[str, list[float]]  # by class


class ModelView(NamedTuple):
    description: Description
    distributions: dict[str, Distribution]
    numeric_features: int


def model_view(model: Model) -> ModelView:
    description = describe(model)
    numeric = [
        (feature.name, feature_model, index)
        for feature_model in model.feature_models
        if feature_model.draws_numbers
        for index, feature in enumerate(feature_model.features)
    ]
    numeric.sort(key=lambda each: -sum(description["features"][each[0]].get("weights", {}).values()))
    classes = sorted(model.visible.items(), key=lambda each: -description["classes"][each[1]])[:_CLASSES_DRAWN]
    distributions = {}
    for name, feature_model, index in numeric[:_FEATURES_DRAWN]:
        # Drawing from the model gives every numeric type a picture, and the fixed seed keeps it still.
        draws = {
            label: feature_model.sample(index, k, _DRAWS, np.random.default_rng(0)) for k, label in sorted(classes)
        }
        if drawn := {label: np.array(values) for label, values in draws.items() if values[0] is not None}:
            distributions[name] = _distribution(drawn)
    return ModelView(description, distributions, len(numeric))


def _distribution(draws: dict[str, Array]) -> Distribution:
    ranges = np.array([np.quantile(values, [0.004, 0.996]) for values in draws.values()])
    low = ranges.min()
    high = ranges.max()
    margin = max((high - low) * 0.05, abs(high) * 1e-9) or 1
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    smoothing = np.array([1, 4, 6, 4, 1]) / (16 * _DRAWS)
    densities = {name: np.convolve(np.histogram(values, edges)[0], smoothing, "same") for name, values in draws.items()}
    return Distribution(((edges[1:] + edges[:-1]) / 2).tolist(), {name: d.tolist() for name, d in densities.items()})
