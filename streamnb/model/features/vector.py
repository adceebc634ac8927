"""A list of numbers, with one Gaussian per position."""

from itertools import chain
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from streamnb.model.compiled import Array
from streamnb.model.features import moments as welford
from streamnb.model.features.block import Block, BlockType, Event, Options, Problems
from streamnb.model.features.gaussian import Gaussians
from streamnb.model.features.readings import HUGE, as_matrix, reading


class VectorOptions(Options):
    size: Annotated[int, Field(ge=1, le=16_384)]

    def block(self, weighted: bool) -> BlockType:
        return Vector

    def parse(self, value: Any) -> Any:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if value is None or value == "":
            return None
        try:
            if isinstance(value, list | tuple) and len(value) == self.size:
                return value if set(map(type, value)) == {float} else list(map(reading, value))
        except ValueError:
            pass
        raise ValueError(f"a list of {self.size} numbers")


class Vector(Gaussians):
    shared = False
    read_one = Block.read_one

    def read(self, events: list[Event], problems: Problems) -> Array:
        feature, absent = self.features[0], [None] * self._size
        vectors = feature.options.convert([event.get(feature.name) for event in events], feature.name, problems)
        return as_matrix(list(chain.from_iterable([vector or absent for vector in vectors])), len(events), self._size)

    def missing(self, column: Array) -> Array | None:
        return np.logical_not((np.abs(column) < HUGE).any(axis=1, keepdims=True))

    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        positions = [welford.summary(moments, classes) for moments in self._moments]
        keys = ("count", "mean", "deviation")
        return {"classes": {name: {key: [at[name][key] for at in positions] for key in keys} for name in classes}}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        positions = [Gaussians.sample(self, unit, label, count, random) for unit in range(self._size)]
        return [list(vector) for vector in zip(*positions)]
