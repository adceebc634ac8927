"""The `count` and `copies` types: how many events like this one there have lately been.

The pipeline counts, and gives each event its *tally* as a derived field. The model keeps a histogram of each, with a
bin for each doubling. The rules, and why:

1. **Under `weighted`, only an event's most unusual tally speaks.** A flood may show in any of them, or in all. Adding
   their evidence would excuse a flood by many authors, and condemn a few harmless repeats by one.
2. **A tally beyond all that were learned counts as the largest of those.** A flood is no less one for being larger.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array, helper, kernel
from streamnb.errors import ConfigError
from streamnb.model.features import cells
from streamnb.model.features.base import (
    Context,
    Feature,
    FeatureModel,
    FeatureOptions,
    ModelClass,
    Size,
    SomeFeature,
    Tally,
    Undo,
    draw,
)
from streamnb.model.features.labeled_texts import LabeledTexts
from streamnb.model.stats.arrays import Statistics, with_class, with_rows
from streamnb.model.stats.maths import apply_decay, cell_evidence, total
from streamnb.model.workspace import Workspace
from streamnb.schema.event_settings import EventSettings, Names, Per
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.number_reader import NumberReader
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.times import Length, length
from streamnb.schema.values import reading
from streamnb.sections import Table

MOST = 1000  # at which a tally stops
_BINS = MOST.bit_length()


class TallyOptions(FeatureOptions):
    within: Length
    alert_at: Annotated[int, Field(ge=2, le=MOST)] | None = None
    is_derived: ClassVar[bool] = True

    def parse(self, value: object) -> float | None:
        return reading(value)

    def model_class(self, context: Context) -> ModelClass:
        return Tallies

    def with_defaults(self, context: Context) -> Self:
        if self.missing is not None or self.default is not None:
            raise ConfigError(f"{self.type} is worked out from the past, so it takes neither missing nor default")
        return self

    def check_reading(self, name: str, events: EventSettings) -> None:
        if any("*" in each for each in [name, *self.fields_of_the_past]):
            raise ValueError(f"{name!r}: {self.type} needs a name of its own, and no * in the fields that it reads")
        if name in [*events.reserved_fields, *self.fields_of_the_past]:
            raise ValueError(f"{name!r} is the name of a field that events send, so the {self.type} needs another")
        for field in set(self.fields_of_the_past) & set(events.label_fields):
            raise ValueError(f"{name!r}: {field!r} is the label, so it cannot be counted")

    def depends_on(self, context: Context) -> Table:
        """A longer or shorter `within` only shifts the numbers, as the stream's own pace does."""
        return {"type": self.type}


class CountOptions(TallyOptions):
    per: Per | None = None

    def with_defaults(self, context: Context) -> Self:
        if self.source is not None:
            raise ConfigError("count takes per, which names the field to count by, rather than from")
        return super().with_defaults(context)

    @property
    def fields_of_the_past(self) -> list[str]:
        return self.per or []

    @property
    def tally(self) -> Tally:
        whose = f" of this {' and '.join(self.per)}" if self.per else ""
        return Tally(False, length(self.within), MOST, self.alert_at, f"events{whose} within {self.within}")


class CopiesOptions(TallyOptions):
    source: Annotated[Names, Field(alias="from")]

    @property
    def fields_of_the_past(self) -> list[str]:
        return self.sources("")

    @property
    def tally(self) -> Tally:
        return Tally(True, length(self.within), MOST, self.alert_at, f"near-copies within {self.within}")


class Tallies(FeatureModel[TallyOptions, Array]):
    """Its column is each tally's bin, or -1, as [row, feature]."""

    shared = True
    draws_numbers = True

    def __init__(
        self, features: Sequence[Feature[TallyOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__([], [], context)
        self._counts = np.zeros((0, *stored[0]["counts"].shape))  # [feature, bin, class]
        self._texts: dict[int, LabeledTexts] = {}  # by feature, for those of copies
        self.add_features(features, stored)

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        texts = {"texts": LabeledTexts.empty()} if isinstance(feature.options, CopiesOptions) else {}
        return {"counts": np.zeros((_BINS, classes))} | texts

    def dump(self, index: int) -> Statistics:
        return {"counts": self._counts[index]} | ({"texts": self._texts[index].dump()} if index in self._texts else {})

    def size(self) -> Size:
        return Size(sum(each.dump().nbytes for each in self._texts.values()), 8 * _BINS * len(self.features))

    def add_class(self) -> None:
        self._counts = with_class(self._counts)

    def add_features(self, features: Sequence[SomeFeature], stored: Sequence[Statistics]) -> None:
        for index, (feature, own) in enumerate(zip(features, stored), len(self.features)):
            if "texts" in own:
                self._texts[index] = LabeledTexts(feature.options.fields_of_the_past, own["texts"])
        super().add_features(features, stored)
        self._counts = with_rows(self._counts, np.stack([each["counts"] for each in stored]))
        self._channels = np.array([feature.channel for feature in self.features])
        self._reader = NumberReader([feature.name for feature in self.features])

    def read(self, events: EventBatch) -> Array:
        tallies = self._reader.read(events)
        return np.where(tallies >= 1, np.frexp(np.fmin(tallies, MOST))[1] - 1, -1).astype(np.int64)

    def missing(self, events: EventBatch) -> Array | None:
        return np.array(self.column(events) < 0)

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        bins, steps = self.column(events), workspace.steps
        weighted = self.context.weighted
        _score_and_learn(bins, self._counts, self._channels, steps, workspace.evidence, weighted, workspace.decay)
        found: dict[int, int] = {}
        for index, texts in self._texts.items():
            found |= texts.look_up_and_learn(events, steps, bins[:, index] > 0)
        events.columns[self] = found

    def labels_of_texts(self, events: EventBatch) -> dict[int, int]:
        return cast(dict[int, int], events.columns.get(self, {}))

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        for index, feature in enumerate(self.features):
            cells.unlearn(self.column(event)[0, index], self._counts[index], feature, undo)
            if index in self._texts and feature.created_seq <= undo.update_seq:
                self._texts[index].unlearn(event, undo.label)

    def in_words(self, name: str, event: Event) -> tuple[str, object]:
        tally = next(feature.options.tally for feature in self.features if feature.name == name)
        count = reading(event.get(name))
        return name, tally.in_words(count) if tally and count else None

    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        """`at_least` has, for each doubling, the weight of the labels whose tallies reached it."""
        summary: dict[str, Table] = {}
        for name, own in zip(classes, self._counts[index].T):
            tails = own[::-1].cumsum()[::-1].tolist()
            summary[name] = {"count": tails[0], "at_least": {str(2**n): tail for n, tail in enumerate(tails) if tail}}
        return summary

    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        if not self._counts[index, :, label].any():
            return [None] * count
        lows = 2 ** draw(self._counts[index, :, label], count, random)
        return cast(list[int], np.minimum(random.integers(lows, 2 * lows), MOST).tolist())


@helper
def _sum_from(counts: Array, first: int) -> float:
    found = 0.0
    for place in range(first, len(counts)):
        found += total(counts[place])
    return found


@helper
def _score(counts: Array, place: int, totals: Array, weighted: bool, evidence: Array) -> None:
    while place and _sum_from(counts, place) == 0.0:
        place -= 1
    for k in range(len(totals)):
        totals[k] = total(counts[:, k])
    cell_evidence(counts[place], totals, _BINS, 1.0, weighted, evidence)


@kernel
def _score_and_learn(
    bins: Array, counts: Array, channels: Array, steps: Array, evidence: Array, weighted: bool, decay: float
) -> None:
    totals = np.empty(counts.shape[2])
    for row in range(len(steps)):
        step = steps[row]
        rarest, least_share = -1, 2.0
        for feature in range(len(channels)):
            learned = _sum_from(counts[feature], 0)
            if bins[row, feature] >= 0 and learned > 0.0:
                step.flags |= EVIDENCE
                share = _sum_from(counts[feature], bins[row, feature]) / learned
                if not weighted:
                    _score(counts[feature], bins[row, feature], totals, weighted, evidence[row, channels[feature]])
                elif share < least_share:
                    rarest, least_share = feature, share
        if rarest >= 0:
            _score(counts[rarest], bins[row, rarest], totals, weighted, evidence[row, channels[rarest]])
        for feature in range(len(channels) if step.weight > 0.0 else 0):
            for place in range(_BINS if decay < 1.0 else 0):
                apply_decay(counts[feature, place], decay)
            if bins[row, feature] >= 0:
                counts[feature, bins[row, feature], step.label] += step.weight
