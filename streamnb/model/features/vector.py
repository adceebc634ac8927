"""A list of numbers, with one Gaussian for each position."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Annotated, ClassVar, Literal, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array
from streamnb.model.features.base import Context, FeatureOptions, ModelClass, SomeFeature
from streamnb.model.features.gaussian import Gaussians, empty_units
from streamnb.model.stats import moments as welford
from streamnb.model.stats.arrays import Statistics
from streamnb.schema.events import EventBatch
from streamnb.schema.number_reader import as_matrix
from streamnb.schema.values import HUGE, reading
from streamnb.sections import Table

_POSITIONS_OBSERVED = 256


class VectorOptions(FeatureOptions):
    size: Annotated[int, Field(ge=1, le=16_384)]
    cell: ClassVar[Literal["text", "number", "json"]] = "json"
    is_numeric: ClassVar[bool] = True

    @property
    def column_bytes(self) -> int:
        return 16 * self.size

    def model_class(self, context: Context) -> ModelClass:
        return Vector

    def parse(self, value: object) -> Sequence[float | None] | None:
        if isinstance(value, np.ndarray):
            value = value.tolist()
        if value is None or value == "":
            return None
        try:
            if isinstance(value, list | tuple) and len(value) == self.size:
                return value if set(map(type, value)) == {float} else list(map(reading, value))
        except ValueError:
            pass
        raise ValueError(f"a list of {self.size} numbers")


class Vector(Gaussians[VectorOptions]):
    shared = False
    draws_numbers = False
    shows_value = False

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return empty_units(cast(VectorOptions, feature.options).size, classes)

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [numeric_share / math.sqrt(cast(VectorOptions, feature.options).size)]

    def read(self, events: EventBatch) -> Array:
        (feature,) = self.features
        absent = [None] * feature.options.size
        vectors = [vector or absent for vector in events.parse(feature.name, feature.options.parse)]
        return as_matrix(list(chain.from_iterable(vectors)), feature.options.size)

    def missing(self, events: EventBatch) -> Array | None:
        return np.logical_not((np.abs(self.column(events)) < HUGE).any(axis=1, keepdims=True))

    @property
    def observed_columns(self) -> int:
        return min(self._units_each, _POSITIONS_OBSERVED)

    def observe(self, events: EventBatch) -> Array:
        return self.column(events)[:, :_POSITIONS_OBSERVED]

    def learned_ranges(self) -> Array | None:
        return welford.ranges(self._moments[:_POSITIONS_OBSERVED])

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        positions = [welford.summary(moments, classes) for moments in self._moments]
        keys = "count", "mean", "deviation"
        return {name: {key: [position[name][key] for position in positions] for key in keys} for name in classes}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        positions = [Gaussians.sample(self, unit, label, count, random) for unit in range(self._units_each)]
        return [list(vector) for vector in zip(*positions)]
