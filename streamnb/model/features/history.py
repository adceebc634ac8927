"""What the model makes of the readings' recent past, under `[history]`.

The pipeline follows each `number`, and adds its history fields to the event. Each is a derived feature with one
channel, and a reading's three lie side by side.

1. **All three go to the history trees**, with the mean of the last few readings in the place of the distance from it.
2. **Only the distance from the longer mean has evidence of its own**: that of a `number`'s histogram. Evidence from
   the others repeats the reading's, or is mostly noise.
3. **A reading with `per` has them in its group's deviations**, like the reading itself.
4. **A reading that is missing has no past.**
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from streamnb.compiled import Array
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
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.weighted_number import Numbers
from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import VALUES, Workspace
from streamnb.schema.event_settings import Per
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.history_fields import ASPECTS, LONG, SHORT, STEP, history_fields, reading_and_aspect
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


class History(FeatureModel[HistoryOptions, Array]):
    """Its column is [row, reading, aspect]."""

    shared = True

    def __init__(
        self, features: Sequence[Feature[HistoryOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._histograms = Numbers(_as_numbers(features), stored[LONG::_EACH], context)
        self._index()

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return Numbers.empty(feature, classes) if reading_and_aspect(feature.name)[1] == LONG else {}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        return not stored or Numbers.is_sound(stored)

    @classmethod
    def first_weights(cls, feature: SomeFeature, numeric_share: float) -> list[float]:
        return [0.0]

    def dump(self, index: int) -> Statistics:
        return self._histograms.dump(index // _EACH) if index % _EACH == LONG else {}

    def size(self) -> Size:
        return self._histograms.size()

    def add_class(self) -> None:
        self._histograms.add_class()

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        super().add_features(features, stored)
        self._histograms.add_features(_as_numbers(features), stored[LONG::_EACH])
        self._index()

    def read(self, events: EventBatch) -> Array:
        readings = self._readings.read(events)
        aspects = self._fields.read(events).reshape(len(events), -1, _EACH)
        aspects = np.where((np.abs(readings) < HUGE)[:, :, None] & (np.abs(aspects) < HUGE), aspects, np.nan)
        aspects[:, :, SHORT] = readings - aspects[:, :, SHORT]
        return aspects

    def missing(self, events: EventBatch) -> None:
        """Nothing that was to be sent."""

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        aspects = self.column(events).copy() if self._grouped else self.column(events)
        for name, place in self._grouped.items():
            if (scale := workspace.group_scales.get(name)) is not None:
                aspects[:, place, SHORT] -= scale[:, 0]
                aspects[:, place] /= scale[:, 1:]
        self._histograms.score_and_learn_readings(np.ascontiguousarray(aspects[:, :, LONG]), workspace)
        if workspace.keeps_undo_records:  # in the one of its three values that `Numbers` leaves unused
            workspace.undo_values[:, self._channels[STEP::_EACH]] = np.nan_to_num(aspects[:, :, LONG])
        workspace.evidence[:, self._silent_channels] = 0.0
        if workspace.wants_inputs:
            workspace.inputs[VALUES][:, self._channels] = aspects.reshape(len(events), -1)

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        """A grouped reading is taken back as its undo record has it. If that is lost, so is the scale, and it stays."""
        distances = self.column(event)[0, :, LONG].copy()
        record = undo.record.values
        for place in self._grouped.values():
            first = self._channels[_EACH * place]
            distances[place] = record[first + STEP] if first + STEP < len(record) and record[first + 1] else np.nan
        self._histograms.unlearn_readings(distances, undo)

    def erase(self, event: EventBatch) -> None:
        self._histograms.erase_readings(self.column(event)[0, :, LONG].copy())

    def in_words(self, name: str, event: Event) -> tuple[str, object]:
        return in_words(name, event)

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        return {name: {} for name in classes}

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        return [None] * count

    def _index(self) -> None:
        firsts = self.features[::_EACH]
        self.readings = [reading_and_aspect(feature.name)[0] for feature in firsts]
        self._readings = NumberReader(self.readings)
        self._fields = NumberReader([feature.name for feature in self.features])
        self._grouped = {self.readings[place]: place for place, each in enumerate(firsts) if each.options.is_grouped}
        self._channels = np.array([feature.channel for feature in self.features])
        self._silent_channels = self._channels[np.arange(len(self._channels)) % _EACH != LONG]


def _as_numbers(features: Sequence[SomeFeature]) -> list[Feature[ReadingOptions]]:
    """Make one `number` of each reading's three, whose histogram then has the channel of LONG."""
    firsts = features[::_EACH]
    wanted = [
        (field, first.channel + aspect)
        for first in firsts
        for aspect, field in enumerate(history_fields(reading_and_aspect(first.name)[0]))
    ]
    if wanted != [(feature.name, feature.channel) for feature in features]:  # only in a damaged file
        raise ValueError("a reading's history is not whole")
    options = ReadingOptions(type="number")
    return [Feature(each.name, options, each.channel, each.created_seq) for each in firsts]


def in_words(field: str, event: Event) -> tuple[str, str]:
    """Return the reading that a history field is about, and what the field says of it.

    >>> event = Event({"flow": 31.0, "flow~~short": -0.52, "flow~~long": -1.4, "flow~~step": 0.02})
    >>> for field in history_fields("flow"):
    ...     print(*in_words(field, event), sep=", ")
    flow, averaging 31.52 over the last few readings
    flow, falling over the last few readings
    flow, up 0.02 since the last reading
    """
    name, aspect = reading_and_aspect(field)
    x, distance = (reading(event.get(each)) or 0.0 for each in (name, field))
    if aspect == STEP:
        change = f"{'up' if distance > 0 else 'down'} {abs(distance):g}" if distance else "unchanged"
        return name, f"{change} since the last reading"
    if aspect == LONG:
        trend = "rising" if distance > 0 else "falling" if distance else "steady"
        return name, f"{trend} over the last few readings"
    mean = round(x - distance, 1 - math.floor(math.log10(abs(distance)))) if distance else x
    return name, f"averaging {mean:.12g} over the last few readings"
