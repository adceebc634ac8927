"""A `number` under the learned mixer: three views of it, among which the mixer learns to choose.

A Gaussian needs few labels, a histogram fits any shape, and a Gaussian of the last few labels follows drift.
"""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features import number_kernel
from streamnb.model.features.base import Context, Feature, Size, SomeFeature, Undo, draw
from streamnb.model.features.number_kernel import ALL, BINS, RAW
from streamnb.model.features.readings import ReadingOptions, ReadingsModel
from streamnb.model.stats import fault_codes
from streamnb.model.stats import moments as welford
from streamnb.model.stats.arrays import Statistics, with_class, with_rows
from streamnb.model.stats.moments import SQUARES
from streamnb.model.workspace import Workspace
from streamnb.schema.events import EventBatch
from streamnb.sections import Table


class Numbers(ReadingsModel[ReadingOptions]):
    channels = ("gaussian", "histogram", "recent")
    shared = True
    fleeting = (2,)

    def __init__(
        self, features: Sequence[Feature[ReadingOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._moments = np.stack([each["moments"] for each in stored])  # [feature, view, moment, class]
        self._bins = np.stack([each["histogram"] for each in stored])  # [feature, bin, class]
        self._fault_codes = np.stack([each["fault_codes"] for each in stored])
        self._channels = np.array([feature.channel for feature in features])
        self._created_seqs = np.array([feature.created_seq for feature in features])

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return {
            "moments": np.zeros((3, 4, classes)),
            "histogram": np.zeros((BINS, classes)),
            "fault_codes": np.zeros(fault_codes.SIZE),
        }

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        if not fault_codes.is_sound(stored["fault_codes"], stored["moments"].shape[-1]):
            return False
        return welford.is_sound(stored["moments"]) and bool((stored["histogram"] >= 0).all())

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [numeric_share, numeric_share, 0.0]

    def dump(self, index: int) -> Statistics:
        return {
            "moments": self._moments[index],
            "histogram": self._bins[index],
            "fault_codes": self._fault_codes[index],
        }

    def size(self) -> Size:
        features = len(self.features)
        return Size(8 * fault_codes.SIZE * features, 8 * (3 * 4 + BINS) * features)

    def add_class(self) -> None:
        self._moments = with_class(self._moments)
        self._bins = with_class(self._bins)

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        super().add_features(features, stored)
        self._moments = with_rows(self._moments, np.stack([each["moments"] for each in stored]))
        self._bins = with_rows(self._bins, np.stack([each["histogram"] for each in stored]))
        self._fault_codes = with_rows(self._fault_codes, np.stack([each["fault_codes"] for each in stored]))
        self._channels = np.append(self._channels, [feature.channel for feature in features])
        self._created_seqs = np.append(self._created_seqs, [feature.created_seq for feature in features])

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        self._score_and_learn(self.column(events), workspace)

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        self._unlearn(self.column(event)[0], undo)

    def erase(self, event: EventBatch) -> None:
        fault_codes.erase(self._fault_codes, self.column(event)[0])

    def learned_ranges(self) -> Array | None:
        return welford.ranges(self._moments[:, RAW])

    def _score_and_learn(self, readings: Array, workspace: Workspace) -> None:
        number_kernel.score_and_learn(
            (self._channels, self._moments, self._bins, self._fault_codes),
            readings,
            workspace.steps,
            workspace.evidence,
            workspace.inputs,
            workspace.undo_values,
            workspace.numeric_share,
            workspace.decay,
        )

    def _unlearn(self, readings: Array, undo: Undo) -> None:
        learned = self._channels, self._moments, self._bins, self._fault_codes
        readings = np.where(self._created_seqs <= undo.update_seq, readings, np.nan)
        number_kernel.unlearn(learned, readings, undo.record.values, undo.label, undo.weight)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        return welford.summary(self._moments[index, RAW], classes)

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        """The histogram gives the shape, and the moments the place and spread."""
        clamped, _, raw = self._moments[index, :, :, label]
        is_wild = raw[SQUARES] > 100 * self._moments[index, ALL, SQUARES].sum()
        weight, mean, squares, _ = clamped if is_wild else raw
        bins = self._bins[index, :, label]
        if not weight or not bins.any():
            return [None] * count
        squashed = (np.arange(BINS * 8) + 0.5) / (BINS * 4) - 1  # eight points in each bin
        z = np.clip(squashed * np.sqrt(2 / (1 - squashed**2)), -fault_codes.DEVIATIONS, fault_codes.DEVIATIONS)
        shares = bins.repeat(8) / (8 * bins.sum())
        z -= shares @ z
        z /= math.sqrt(shares @ z**2)
        return cast(list[float], (mean + z[draw(shares, count, random)] * math.sqrt(squares / weight)).tolist())
