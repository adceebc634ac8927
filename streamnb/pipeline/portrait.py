"""A model's summary for a page, with the shape of its weightiest numeric features."""

from typing import Any, NamedTuple

import numpy as np

from streamnb.model.describe import describe
from streamnb.model.model import Model

_FEATURES_DRAWN, _CLASSES_DRAWN, _DRAWS, _BINS = 12, 8, 3000, 48


class Distribution(NamedTuple):
    centres: list[float]
    densities: dict[str, list[float]]  # by class


class Portrait(NamedTuple):
    description: dict[str, Any]
    distributions: dict[str, Distribution]
    numeric_features: int


def portrait(model: Model) -> Portrait:
    description = describe(model)
    numeric = [
        (feature.name, block, index)
        for block in model.blocks
        for index, feature in enumerate(block.features)
        if block.numeric and feature.options.type != "vector"
    ]
    numeric.sort(key=lambda each: -sum(description["features"][each[0]].get("weights", {}).values()))
    classes = sorted(model.visible.items(), key=lambda each: -description["classes"][each[1]])[:_CLASSES_DRAWN]
    distributions = {}
    for name, block, index in numeric[:_FEATURES_DRAWN]:
        # Drawing from the model gives every numeric type a picture, and the fixed seed keeps it still.
        draws = {label: block.sample(index, k, _DRAWS, np.random.default_rng(0)) for k, label in sorted(classes)}
        if drawn := {label: np.array(values) for label, values in draws.items() if values[0] is not None}:
            distributions[name] = _distribution(drawn)
    return Portrait(description, distributions, len(numeric))


def _distribution(draws: dict[str, Any]) -> Distribution:
    ranges = np.array([np.quantile(values, [0.004, 0.996]) for values in draws.values()])
    low, high = ranges.min(), ranges.max()
    margin = max((high - low) * 0.05, abs(high) * 1e-9) or 1
    edges = np.linspace(low - margin, high + margin, _BINS + 1)
    smoothing = np.array([1, 4, 6, 4, 1]) / (16 * _DRAWS)
    densities = {name: np.convolve(np.histogram(values, edges)[0], smoothing, "same") for name, values in draws.items()}
    return Distribution(((edges[1:] + edges[:-1]) / 2).tolist(), {name: d.tolist() for name, d in densities.items()})
