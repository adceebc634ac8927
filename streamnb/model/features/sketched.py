"""The base of the feature types that work from a sketch of the readings."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from streamnb.model.features.base import Context, Feature, Options, Size, SomeFeature, Undo, draw
from streamnb.model.features.gaussian import WithMoments
from streamnb.model.stats import sketch
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.schema.events import EventBatch
from streamnb.schema.values import HUGE


class Sketched(WithMoments[Options]):
    def __init__(self, features: Sequence[Feature[Options]], stored: Sequence[Statistics], context: Context) -> None:
        super().__init__(features, stored, context)
        self._used = len(stored[0]["points"])
        self._points = np.zeros(sketch.CAPACITY + 1)
        self._weights = np.zeros((sketch.CAPACITY + 1, stored[0]["weights"].shape[1]))
        self._points[: self._used] = stored[0]["points"]
        self._weights[: self._used] = stored[0]["weights"]

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return super().empty(feature, classes) | {"points": np.zeros(0), "weights": np.zeros((0, classes))}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        fits = len(stored["points"]) == len(stored["weights"]) <= sketch.CAPACITY
        return fits and bool((stored["weights"] >= 0).all()) and super().is_sound(stored)

    def dump(self, index: int) -> Statistics:
        return super().dump(index) | {"points": self._points[: self._used], "weights": self._weights[: self._used]}

    def add_class(self) -> None:
        super().add_class()
        self._weights = with_class(self._weights)

    def size(self) -> Size:
        """As if the sketch were full."""
        stored = super().size()
        spare = 8 * (sketch.CAPACITY - self._used)
        return Size(stored.fixed + spare, stored.per_class + spare)

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        super().unlearn(event, undo)
        x = self.column(event)[0, 0]
        if abs(x) < HUGE and self.features[0].created_seq <= undo.update_seq:
            self._used = sketch.remove(self._points, self._weights, self._used, x, undo.label, undo.weight)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        weights = self._weights[: self._used, label]
        if not weights.any():
            return [None] * count
        return cast(list[float], self._points[draw(weights, count, random)].tolist())
