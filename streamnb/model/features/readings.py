"""What the numeric feature types share."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import Context, Feature, FeatureModel, FeatureOptions, Observed, Options, SomeFeature
from streamnb.model.stats.arrays import Statistics
from streamnb.schema.events import EventBatch
from streamnb.schema.number_reader import NumberReader
from streamnb.schema.values import HUGE, reading


class ReadingOptions(FeatureOptions):
    cell: ClassVar[Literal["text", "number", "json"]] = "number"
    is_numeric: ClassVar[bool] = True
    shared_value: ClassVar[Literal["reading", "category"] | None] = "reading"

    def parse(self, value: object) -> float | None:
        return reading(value)


class ReadingsModel(FeatureModel[Options, Array]):
    """Its column is [row, feature]; see `NumberReader`."""

    draws_numbers = True
    observed_as = Observed.READING

    def __init__(self, features: Sequence[Feature[Options]], stored: Sequence[Statistics], context: Context) -> None:
        super().__init__(features, stored, context)
        self._reader = NumberReader([feature.name for feature in features])

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        super().add_features(features, stored)
        self._reader = NumberReader([feature.name for feature in self.features])

    def read(self, events: EventBatch) -> Array:
        return self._reader.read(events)

    def observe(self, events: EventBatch) -> Array:
        return self.column(events)

    def missing(self, events: EventBatch) -> Array | None:
        present = np.abs(self.column(events)) < HUGE
        return None if np.count_nonzero(present) == present.size else ~present
