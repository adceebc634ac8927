"""A yes or a no."""

from typing import Any

import numpy as np

from streamnb.model.compiled import Array
from streamnb.model.features.block import (
    Alpha,
    Block,
    BlockType,
    Context,
    Event,
    Feature,
    Options,
    Problems,
    Statistics,
    Undo,
    draw,
)
from streamnb.model.features.cells import unlearn_cell, walk_cells
from streamnb.model.names import as_text, class_key
from streamnb.model.sheet import Sheet

_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_CELLS: dict[Any, int] = {True: 1, False: 0, None: -1}


def truth(value: Any) -> bool | None:
    try:
        text = as_text(value)
        return None if text is None else _WORDS[class_key(text)]
    except (KeyError, ValueError):
        raise ValueError("true or false, 1 or 0, yes or no") from None


class BernoulliOptions(Options):
    alpha: Alpha = 1.0

    def block(self, weighted: bool) -> BlockType:
        return Bernoulli

    def parse(self, value: Any) -> Any:
        return truth(value)


class Bernoulli(Block):
    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        super().__init__(features, statistics, context)
        self._counts = statistics[0]["counts"].copy()  # [no|yes, class]

    @staticmethod
    def empty(options: Any, classes: int) -> Statistics:
        return {"counts": np.zeros((2, classes))}

    def statistics(self, index: int) -> Statistics:
        return {"counts": self._counts}

    def read(self, events: list[Event], problems: Problems) -> Array:
        feature = self.features[0]
        values = [event.get(feature.name) for event in events]
        try:
            cells = [_CELLS[value] for value in values]
        except (KeyError, TypeError):
            cells = [_CELLS[value] for value in feature.options.convert(values, feature.name, problems)]
        return np.array(cells, np.int64)

    def missing(self, column: Array) -> Array | None:
        return column[:, None] < 0

    def walk(self, column: Array, sheet: Sheet) -> None:
        walk_cells(column, self._counts, self.features[0], self.context.weighted, sheet)

    def unlearn(self, column: Array, undo: Undo) -> None:
        unlearn_cell(column[0], self._counts, self.features[0], undo)

    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        return {
            "classes": {name: {"true": yes, "false": no} for name, (no, yes) in zip(classes, self._counts.T.tolist())}
        }

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        counts = self._counts[:, label]
        return list(map(bool, draw(counts, count, random))) if counts.any() else [None] * count
