"""A yes or a no."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features import cells
from streamnb.model.features.base import (
    Alpha,
    Context,
    Feature,
    FeatureModel,
    FeatureOptions,
    ModelClass,
    Observed,
    SomeFeature,
    Undo,
    draw,
)
from streamnb.model.stats.arrays import Statistics, with_class
from streamnb.model.workspace import VALUES, Workspace
from streamnb.schema.events import EventBatch
from streamnb.schema.values import truth
from streamnb.sections import Table

_CELLS: dict[object, int] = {True: 1, False: 0, None: -1}


class BernoulliOptions(FeatureOptions):
    alpha: Alpha = 1.0
    shared_value: ClassVar[Literal["reading", "category"] | None] = "category"

    def model_class(self, context: Context) -> ModelClass:
        return Bernoulli

    def parse(self, value: object) -> bool | None:
        return truth(value)


class Bernoulli(FeatureModel[BernoulliOptions, Array]):
    observed_as = Observed.CATEGORY

    def __init__(
        self, features: Sequence[Feature[BernoulliOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._counts = stored[0]["counts"].copy()  # [no|yes, class]

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return {"counts": np.zeros((2, classes))}

    def dump(self, index: int) -> Statistics:
        return {"counts": self._counts}

    def add_class(self) -> None:
        self._counts = with_class(self._counts)

    def read(self, events: EventBatch) -> Array:
        name = self.features[0].name
        found = events.look_up(name, _CELLS) or [_CELLS[value] for value in events.parse(name, truth)]
        return np.array(found, np.int64)

    def missing(self, events: EventBatch) -> Array | None:
        return self.column(events)[:, None] < 0

    def observe(self, events: EventBatch) -> Array:
        column = self.column(events)[:, None]
        return np.where(column < 0, np.nan, column)

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        (feature,) = self.features
        column = self.column(events)
        if workspace.wants_inputs:
            workspace.inputs[VALUES, :, feature.channel] = self.observe(events)[:, 0]
        cells.score_and_learn(
            column,
            self._counts,
            workspace.steps,
            workspace.evidence,
            feature.channel,
            feature.options.alpha,
            self.context.weighted,
            workspace.decay,
        )

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        cells.unlearn(self.column(event)[0], self._counts, self.features[0], undo)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        return {name: {"true": yes, "false": no} for name, (no, yes) in zip(classes, self._counts.T.tolist())}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        counts = self._counts[:, label]
        return list(map(bool, draw(counts, count, random))) if counts.any() else [None] * count
