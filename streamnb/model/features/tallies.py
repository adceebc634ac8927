"""The `count` and `copies` types: how many events like this one there have lately been.

The pipeline counts, and gives each event its number as a derived field. The model judges ln(1 + that) as a reading.
"""

import hashlib
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array
from streamnb.errors import ConfigError
from streamnb.model.features.base import Context, Feature, ModelClass, Size, SomeFeature, Tally, Undo
from streamnb.model.features.readings import ReadingOptions
from streamnb.model.features.weighted_number import Numbers
from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import Workspace
from streamnb.schema.event_settings import EventSettings, Names, Per
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.times import Length, length
from streamnb.schema.values import reading
from streamnb.sections import Table

MOST = 1000  # at which a tally stops
_BUCKETS, _WAYS = 4096, 8
_DIGEST, _CLASS, _LABELS = range(3)


class TallyOptions(ReadingOptions):
    within: Length
    alert_at: Annotated[int, Field(ge=2, le=MOST)] | None = None
    is_derived: ClassVar[bool] = True
    shared_value: ClassVar[Literal["reading", "category"] | None] = None

    def with_defaults(self, context: Context) -> Self:
        if not context.weighted:
            raise ConfigError(f'{self.type} needs method = "weighted"')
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

    def model_class(self, context: Context) -> ModelClass:
        return Tallies


class CopiesOptions(TallyOptions):
    source: Annotated[Names, Field(alias="from")]

    @property
    def fields_of_the_past(self) -> list[str]:
        return self.sources("")

    @property
    def tally(self) -> Tally:
        return Tally(True, length(self.within), MOST, self.alert_at, f"near-copies within {self.within}")

    def model_class(self, context: Context) -> ModelClass:
        return Copies


class Tallies(Numbers):
    def read(self, events: EventBatch) -> Array:
        return np.array(np.log1p(np.maximum(super().read(events), 0)))

    def in_words(self, name: str, event: Event) -> tuple[str, object]:
        tally = next(feature.options.tally for feature in self.features if feature.name == name)
        count = reading(event.get(name))
        return name, tally.in_words(count) if tally and count else None


class Copies(Tallies):
    """It also knows how the last texts to get a label were labeled, by their digests, so that an alert can spare one.

    That is kept in the model so that it follows every label: through a retraction, a restore, or a cluster's log.
    """

    shared = False

    def __init__(
        self, features: Sequence[Feature[ReadingOptions]], stored: Sequence[Statistics], context: Context
    ) -> None:
        super().__init__(features, stored, context)
        self._texts = stored[0]["texts"].reshape(_BUCKETS, _WAYS, 3).copy()  # each bucket has its newest first

    @classmethod
    def empty(cls, feature: SomeFeature, classes: int) -> Statistics:
        return super().empty(feature, classes) | {"texts": np.zeros(_BUCKETS * _WAYS * 3)}

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        classes = stored["texts"][_CLASS::3]
        return super().is_sound(stored) and bool(
            ((classes >= 0) & (classes < max(stored["moments"].shape[-1], 1))).all()
        )

    def dump(self, index: int) -> Statistics:
        return super().dump(index) | {"texts": self._texts.ravel()}

    def size(self) -> Size:
        own = super().size()
        return Size(own.fixed + self._texts.nbytes, own.per_class)

    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        super().score_and_learn(events, workspace)
        steps = workspace.steps
        rows = np.flatnonzero((steps["weight"] > 0) | (self.column(events)[:, 0] > 1)).tolist()  # ln(1 + 2) is over 1
        found = events.columns[self] = {}
        for row, digest in zip(rows, self._digests(events, rows)):
            bucket, way = self._find(digest)
            if way is not None:
                found[row] = int(bucket[way, _CLASS])
            if digest and steps["weight"][row]:
                label = int(steps["label"][row])
                labels = bucket[way, _LABELS] + 1 if found.get(row) == label else 1
                last = _WAYS - 1 if way is None else way
                bucket[1 : last + 1] = bucket[:last]
                bucket[0] = digest, label, labels

    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        super().unlearn(event, undo)
        bucket, way = self._find(*self._digests(event, [0]))
        if way is not None and bucket[way, _CLASS] == undo.label:
            bucket[way, _LABELS] -= 1
            if not bucket[way, _LABELS]:
                bucket[way:-1] = bucket[way + 1 :]
                bucket[-1] = 0

    def labels_of_texts(self, events: EventBatch) -> dict[int, int]:
        return cast(dict[int, int], events.columns.get(self, {}))

    def _digests(self, events: EventBatch, rows: list[int]) -> list[int]:
        """Of 48 bits, which a float holds. It is 0 for no text."""
        texts = events.texts_at(rows, self.features[0].options.fields_of_the_past)
        return [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) if text else 0 for text in texts]

    def _find(self, digest: int) -> tuple[Array, int | None]:
        bucket = self._texts[digest % _BUCKETS]
        digests = bucket[:, _DIGEST].tolist()
        return bucket, digests.index(digest) if digest and digest in digests else None
