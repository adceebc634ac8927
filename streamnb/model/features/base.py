"""The contract of a feature type: its `FeatureOptions`, which are its config table, and its `FeatureModel`.

A feature model keeps the statistics of one feature, or of all the features of its type if they share a kernel. It
turns a value into *evidence*: for each of its *channels*, a vector over the classes that the mixer combines with the
others. It keeps three rules:

1. **Score, then learn, row by row.** Nothing that it computes may depend on where a batch begins or ends.
2. **Scoring changes nothing.** A row with no label writes to the workspace only.
3. **What it stores is all that it knows.** A model made from `dump` gives the same bits from then on.

tests/model/toy_feature.py is a whole feature type in a few lines.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar, cast

import numpy as np
from pydantic import Field

from streamnb.compiled import Array
from streamnb.errors import ConfigError
from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import UndoRecord, Words, Workspace
from streamnb.schema.event_settings import FieldOptions, Limits
from streamnb.schema.events import Event, EventBatch
from streamnb.sections import Table

Alpha = Annotated[float, Field(ge=0, le=1e9)]


class Context(NamedTuple):
    """What a feature knows of the config, beyond its own options."""

    weighted: bool  # evidence is to be centred and bounded for a learned mixer, rather than a log-likelihood
    forgets: bool  # there is a half-life
    limits: Limits


class Tally(NamedTuple):
    """How the pipeline is to count for a feature, by its `fields_of_the_past`."""

    of_copies: bool  # near-copies of their text, rather than events with their values
    within: int  # milliseconds
    most: int
    alert_at: int | None
    words: str  # for what is counted

    def in_words(self, count: float) -> str:
        words = self.words if count > 1 else self.words.replace("events", "event", 1).replace("copies", "copy", 1)
        return f"{count:,.0f}{' or more' if count >= self.most else ''} {words}"


class FeatureOptions(FieldOptions):
    type: str
    # Options that apply when scoring or at once, and so may change under statistics that were learned without them.
    free_to_change: ClassVar[frozenset[str]] = frozenset({"alpha", "max_features"})
    shared_value: ClassVar[Literal["reading", "category"] | None] = None  # what it leaves in the workspace's `inputs`
    has_history: ClassVar[bool] = False  # `[history]` follows its recent past
    # Options whose defaults have changed. A config that leaves one out means whatever a learned feature already has.
    inherited: ClassVar[frozenset[str]] = frozenset()

    def with_defaults(self, context: Context) -> Self:
        """These options with the method's defaults filled in. Raises ConfigError if they cannot work."""
        if context.weighted and getattr(self, "alpha", 1) < 1e-9:
            raise ConfigError('alpha = 0 needs method = "textbook"')
        return self

    def filled(self, defaults: Table) -> Self:
        """A copy with these values, which still counts them as left out."""
        return self.model_construct(self.model_fields_set, **(dict(self) | defaults))

    def model_class(self, context: Context) -> "ModelClass":
        raise NotImplementedError

    def depends_on(self, context: Context) -> Table:
        """The settings that give the stored statistics their meaning. If these change, the statistics are void."""
        return self.model_dump(exclude={*self.free_to_change, *FieldOptions.model_fields})

    @property
    def tally(self) -> Tally | None:
        return None

    @property
    def shares_words(self) -> bool:
        """Whether it leaves `Words` for the linear channel."""
        return False

    @property
    def column_bytes(self) -> int:
        """What one row of a column takes, even if the event lacks the field."""
        return 16

    @property
    def includes_prior(self) -> bool:
        """Whether the log-likelihood is defined to stand without the class prior."""
        return False


Options = TypeVar("Options", bound=FeatureOptions, covariant=True)
Column = TypeVar("Column", covariant=True)


@dataclass(frozen=True)
class Feature(Generic[Options]):
    name: str
    options: Options
    channel: int  # its first. Channels are never renumbered, since evidence snapshots refer to them
    created_seq: int  # the model's `update_seq` when it was added


class Undo(NamedTuple):
    """A label to take back."""

    label: int
    weight: float  # what forgetting has left of it
    remaining: float  # that, as a share of the whole
    update_seq: int  # when it was learned; a feature or token created later never held it
    record: UndoRecord
    max_tokens: int  # the limit under which its event was read
    words: list[Words]  # for features to fill, as they do a workspace's
    inputs: Array | None  # if its record is lost: a workspace's `inputs` for its event, read now, as [plane, channel]


class Observed(IntEnum):
    """What the numbers are that a feature model gives to input health."""

    PRESENCE = 0  # they only say that there was a value
    READING = 1
    CATEGORY = 2  # a whole number, the same for the same value
    TEXT = 3  # its length, plus a fraction that is the same for the same text


class Size(NamedTuple):
    """Memory, as computed from shapes."""

    fixed: int
    per_class: int


class TableSize(NamedTuple):
    entries: int
    pruned: int  # over the model's life


class FeatureModel(ABC, Generic[Options, Column]):
    channels: ClassVar[tuple[str, ...]] = ("all",)  # the names of each feature's channels
    shared: ClassVar[bool] = False  # one model holds all the features of its class; see `add_features`
    fleeting: ClassVar[tuple[int, ...]] = ()  # those of the channels that know only the last few labels
    draws_numbers: ClassVar[bool] = False  # `sample` gives plain numbers, so a page can plot them
    shows_value: ClassVar[bool] = True  # its value is short enough to show in a reason
    observed_as: ClassVar[Observed] = Observed.PRESENCE

    def __init__(self, features: Sequence[Feature[Options]], stored: Sequence[Statistics], context: Context) -> None:
        """`stored` has each feature's arrays, from `empty` or `dump`. They are not the model's to keep or change."""
        self.features: Sequence[Feature[Options]] = list(features)
        self.context = context
        self._column_key = object()

    @property
    def is_derived(self) -> bool:
        return self.features[0].options.is_derived

    # Storage

    @classmethod
    @abstractmethod
    def empty(cls, feature: Feature[FeatureOptions], classes: int) -> Statistics:
        """A new feature's arrays. A stored model's must have the same names and shapes."""

    @classmethod
    def is_sound(cls, stored: Statistics) -> bool:
        """Whether loaded arrays of the right shapes are safe for the kernels, which check no bounds."""
        return all((array >= 0).all() for array in stored.values())

    @classmethod
    def first_weights(cls, feature: Feature[FeatureOptions], numeric_share: float) -> list[float]:
        """How far the mixer trusts each channel at first."""
        return [1.0]

    @abstractmethod
    def dump(self, index: int) -> Statistics:
        """The arrays of `features[index]`. They may be views, valid until the model next changes."""

    @abstractmethod
    def add_class(self) -> None: ...

    def add_features(self, features: Sequence[Feature[FeatureOptions]], stored: Sequence[Statistics]) -> None:
        """For a shared model to extend: take in more features."""
        self.features = [*self.features, *cast(Sequence[Feature[Options]], features)]
        self._column_key = object()

    def size(self) -> Size:
        """By default, an array with two axes or more has the classes as its last."""
        arrays = self.dump(0).values()
        fixed = sum(array.nbytes for array in arrays if array.ndim == 1)
        per_class = sum(8 * int(np.prod(array.shape[:-1])) for array in arrays if array.ndim > 1)
        return Size(fixed * len(self.features), per_class * len(self.features))

    def growth(self, events: EventBatch) -> Array | None:
        """[row, (fixed, per_class)]: how far `size` would grow if that row were learned next. None if it never does."""
        return None

    def most_growth(self, labels: int) -> Size:
        """How far `size` could grow with so many labels, whatever they hold."""
        return Size(0, 0)

    # Reading, scoring and learning

    @abstractmethod
    def read(self, events: EventBatch) -> Column:
        """The model's values for a batch. Bad ones are noted by the batch. Call `column`, which reads only once."""

    def column(self, events: EventBatch) -> Column:
        column = events.columns.get(self._column_key)
        if column is None:
            column = events.columns[self._column_key] = self.read(events)
        return cast(Column, column)

    @abstractmethod
    def missing(self, events: EventBatch) -> Array | None:
        """[row, feature]: which values are missing. May be None if none is."""

    @abstractmethod
    def score_and_learn(self, events: EventBatch, workspace: Workspace) -> None:
        """For each row in turn: write its evidence, and then learn it if its step has a weight."""

    @abstractmethod
    def unlearn(self, event: EventBatch, undo: Undo) -> None:
        """Take back a batch of one event."""

    def erase(self, event: EventBatch) -> None:
        """Once it holds no label of this event: drop any value of it that is still stored."""

    def warm_up(self) -> None:
        """Compile any kernels that only some events reach."""

    def drop_unheld(self) -> None:
        """For a feature with an open set of values: drop those that no label holds."""

    def labels_of_texts(self, events: EventBatch) -> dict[int, int]:
        """For events that it has just scored: by row, the class that the very same text was last labeled with."""
        return {}

    # For input health

    @property
    def observed_columns(self) -> int:
        """For each feature."""
        return 1

    @property
    def is_maskable(self) -> bool:
        """Whether a stuck reading may count as missing. Not under plain Naive Bayes, nor as part of a vector."""
        return self.context.weighted and self.observed_columns == 1

    def observe(self, events: EventBatch) -> Array:
        """[row, column], with NaN or a huge number where a value is missing."""
        missing = self.missing(events)
        return np.zeros((len(events), len(self.features))) if missing is None else np.where(missing, np.nan, 0.0)

    def observe_groups(self, events: EventBatch) -> list[bytes]:
        """For a feature that has `other_fields`: each row's group."""
        raise NotImplementedError

    def learned_ranges(self) -> Array | None:
        """[column, (labels, low, high)]: where the labeled readings lie."""
        return None

    # For people

    def most_tokens(self, events: EventBatch) -> int:
        """Return how many token terms an explanation of these events could need."""
        return 0

    def in_words(self, name: str, event: Event) -> tuple[str, object]:
        """For a derived feature: return the field to name in a reason, and what to say of it."""
        raise NotImplementedError

    def log_likelihoods(self, workspace: Workspace, name: str, value: object) -> Array:
        """Return the evidence behind a reason for a lone event, by class and before the mixer."""
        channel = next(feature.channel for feature in self.features if feature.name == name)
        return np.array(workspace.evidence[0, channel])

    @abstractmethod
    def summarise_classes(self, index: int, classes: list[str]) -> dict[str, Table]:
        """What `features[index]` has learned of each class, by the class's name."""

    def table_size(self) -> TableSize | None:
        """For a feature with an open set of values."""
        return None

    @abstractmethod
    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> Sequence[object]:
        """Values as a class would produce them; None where it has shown none."""

    def sample_other_fields(self) -> Table:
        """The values of its `other_fields` that go with its samples."""
        return {}


SomeFeature = Feature[FeatureOptions]
SomeFeatureModel = FeatureModel[FeatureOptions, object]
ModelClass = type[SomeFeatureModel]


def empty_statistics(feature: SomeFeature, context: Context, classes: int) -> Statistics:
    return feature.options.model_class(context).empty(feature, classes)


def draw(weights: Array, count: int, random: np.random.Generator) -> Array:
    """Indices in proportion to their weights."""
    return random.choice(len(weights), count, p=weights / weights.sum())
