"""What the model makes of the readings' recent past, under `[history]`.

The pipeline follows each `number`, and adds its history fields to the event. Each is a derived feature with one
channel.

1. **All three go to the history trees**, with the mean of the last few readings in the place of the distance from it.
2. **The distances from the two means have evidence of their own too**, from a histogram each. More channels than
   these were mostly noise.
3. **A reading with `per` has them in its group's deviations**, like the reading itself.
4. **A reading that is missing has no past.**
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import ClassVar

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features import distance_kernel
from streamnb.model.features.base import (
    Context,
    Feature,
    FeatureModel,
    FeatureOptions,
    ModelClass,
    Size,
    SomeFeature,
    Undo,
)
from streamnb.model.features.distance_kernel import BINS, COUNT, HISTOGRAMS
from streamnb.model.stats.arrays import Statistics, with_class, with_rows
from streamnb.model.workspace import Workspace
from streamnb.schema.event_settings import Per
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.history_fields import ASPECTS, LONG, STEP, history_fields, reading_and_aspect
from streamnb.schema.number_reader import NumberReader
from streamnb.schema.values import HUGE, reading
from streamnb.sections import Section, Table

_EACH = len(ASPECTS)


class HistorySettings(Section):
    per: Per | None = None


class HistoryOptions(FeatureOptions):
    """Of a history field. No config names this type."""

    type: str = "history"
    is_grouped: bool = False  # its reading has `per`
    is_derived: ClassVar[bool] = True

    def model_class(self, context: Context) -> ModelClass:
        return History


class History(FeatureModel[HistoryOptions, tuple[Array, Array]]):
    """Its column is the readings and their history fields, each as [row, field]."""

    shared = True

    def __init__(
        self, features: Sequence[Feature[HistoryOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._histograms = _stacked(stored)
        self._index()

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        if reading_and_aspect(feature.name)[1] >= HISTOGRAMS:
            return {}
        return {"histogram": np.zeros((BINS, classes)), "weights": np.zeros((1, classes)), "sizes": np.zeros(2)}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        return not stored or super().is_sound(stored | {"sizes": stored["sizes"][[COUNT]]})

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [0.0]

    def dump(self, index: int) -> Statistics:
        place, aspect = divmod(index, _EACH)
        if aspect >= HISTOGRAMS:
            return {}
        return {name: array[HISTOGRAMS * place + aspect] for name, array in self._histograms.items()}

    def size(self) -> Size:
        histograms = HISTOGRAMS * len(self.readings)
        return Size(16 * histograms, 8 * (BINS + 1) * histograms)

    def add_class(self) -> None:
        self._histograms |= {name: with_class(self._histograms[name]) for name in ("histogram", "weights")}

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        super().add_features(features, stored)
        self._histograms = {name: with_rows(self._histograms[name], more) for name, more in _stacked(stored).items()}
        self._index()

    def read(self, events: EventBatch) -> tuple[Array, Array]:
        return self._readings.read(events), self._fields.read(events)

    def missing(self, events: EventBatch) -> None:
        """Nothing that was to be sent."""

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        scales = np.full((len(events), len(self._grouped), 2), np.nan)
        for place, name in enumerate(self._grouped):
            scales[:, place] = workspace.group_scales.get(name, np.nan)
        distance_kernel.score_and_learn(
            self._learned(),
            *self.column(events),
            self._groups,
            scales,
            workspace.steps,
            workspace.evidence,
            workspace.inputs,
            workspace.undo_values,
            workspace.numeric_share,
            workspace.decay,
        )

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        (readings,), (fields,) = self.column(event)
        was_learned = (np.abs(readings) < HUGE).repeat(_EACH) & (self._created_seqs <= undo.update_seq)
        fields = np.where(was_learned, fields, np.nan)
        label = undo.label, undo.weight, undo.remaining
        distance_kernel.unlearn(self._learned(), fields, self._groups, undo.record.values, *label)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        return {name: {} for name in classes}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        return [None] * count

    def in_words(self, name: str, event: Event) -> tuple[str, str]:
        return in_words(name, event)

    def _learned(self) -> tuple[Array, Array, Array, Array]:
        bins, weights, sizes = (self._histograms[name] for name in ("histogram", "weights", "sizes"))
        return self._channels, bins, weights.reshape(len(bins), -1), sizes

    def _index(self) -> None:
        firsts = self.features[::_EACH]
        self.readings = [reading_and_aspect(feature.name)[0] for feature in firsts]
        fields = [field for name in self.readings for field in history_fields(name)]
        if fields != [feature.name for feature in self.features]:  # only in a damaged file
            raise ValueError("a reading's history is not whole")
        self._readings, self._fields = NumberReader(self.readings), NumberReader(fields)
        is_grouped = np.array([feature.options.is_grouped for feature in firsts])
        self._grouped = list(compress(self.readings, is_grouped))
        self._groups = np.where(is_grouped, is_grouped.cumsum() - 1, -1)
        self._channels = np.array([feature.channel for feature in self.features])
        self._created_seqs = np.array([feature.created_seq for feature in self.features])


def _stacked(stored: Sequence[Statistics]) -> Statistics:
    """Return each of the histograms' arrays, by histogram."""
    histograms = list(filter(None, stored))
    return {name: np.stack([each[name] for each in histograms]) for name in histograms[0]}


def in_words(field: str, event: Event) -> tuple[str, str]:
    """Return the reading that a history field is about, and what the field says of it.

    >>> event = Event({"flow": 31.0, "flow~~short": -0.52, "flow~~long": -1.4, "flow~~step": 0.02})
    >>> for field in history_fields("flow"):
    ...     print(*in_words(field, event), sep=", ")
    flow, falling over the last few readings, from about 31.52
    flow, 1.4 below its recent average
    flow, up 0.02 since the last reading
    """
    name, aspect = reading_and_aspect(field)
    x, distance = (reading(event.get(each)) or 0.0 for each in (name, field))
    if aspect == STEP:
        change = f"{'up' if distance > 0 else 'down'} {abs(distance):g}" if distance else "unchanged"
        return name, f"{change} since the last reading"
    if aspect == LONG:
        side = f"{abs(distance):g} {'above' if distance > 0 else 'below'}" if distance else "at"
        return name, f"{side} its recent average"
    if not distance:
        return name, f"steady over the last few readings, at {x:.12g}"
    mean = round(x - distance, 1 - math.floor(math.log10(abs(distance))))
    return name, f"{'rising' if distance > 0 else 'falling'} over the last few readings, from about {mean:.12g}"
