"""The contract of a joint model: one channel of evidence drawn from several features, which are its *sources*.

Naive Bayes takes each feature alone. A joint model sees what that misses, and is one more channel for a mixer that
learns how far to trust it. It keeps the three rules of a feature model. It reads no event: the feature models run
first, and leave what it needs in the workspace.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array
from streamnb.model.features.base import FeatureOptions, SomeFeature, Undo
from streamnb.model.spec import Spec
from streamnb.model.stats.arrays import Statistics
from streamnb.model.workspace import Workspace

NO_TERMS = np.empty((0, 0, 0))
_SHARE_OF_THE_LIMIT = 8


class JointChannel(NamedTuple):
    kind: str  # the model's name in the registry
    channel: int
    created_seq: int


class JointModel(ABC):
    def __init__(self, own: JointChannel, sources: list[SomeFeature], stored: Statistics, spec: Spec) -> None:
        self.own = own
        self.sources = list(sources)
        self._spec = spec

    @staticmethod
    @abstractmethod
    def reads(options: FeatureOptions) -> bool:
        """Whether such a feature is a source."""

    @staticmethod
    @abstractmethod
    def applies(spec: Spec, sources: int) -> bool:
        """Whether a model with so many sources has this channel."""

    @staticmethod
    @abstractmethod
    def bytes(spec: Spec, sources: int, classes: int) -> int:
        """The most memory that it can take. This never falls as sources or classes are added."""

    @staticmethod
    @abstractmethod
    def empty(sources: int, classes: int) -> Statistics: ...

    @staticmethod
    @abstractmethod
    def is_sound(stored: Statistics) -> bool: ...

    @staticmethod
    @abstractmethod
    def without(stored: Statistics, sources: list[SomeFeature], kept: Array, update_seq: int) -> Statistics:
        """The statistics with no trace of the sources that the mask `kept` leaves out."""

    @abstractmethod
    def dump(self) -> Statistics: ...

    @abstractmethod
    def add_class(self) -> None: ...

    @abstractmethod
    def add_sources(self, sources: list[SomeFeature], update_seq: int) -> None: ...

    @abstractmethod
    def score_and_learn(self, workspace: Workspace) -> None: ...

    @abstractmethod
    def unlearn(self, undo: Undo) -> None: ...

    def erase(self, inputs: Array) -> None:  # noqa: B027
        """Drop whatever is still stored of an event that it holds no label of. `inputs` is as in `Undo`."""

    def _terms_wanted(self, workspace: Workspace) -> Array:
        """[row, source, class], for the kernel to split its evidence into; empty unless explaining."""
        if not workspace.keeps_terms:
            return NO_TERMS
        rows, _, classes = workspace.evidence.shape
        terms = workspace.source_terms[self.own.channel] = np.zeros((rows, len(self.sources), classes))
        return terms


def byte_budget(spec: Spec, wanted: int) -> int:
    """For a table that could use any size. Under `max_model_bytes`, it leaves most of that to the features."""
    return min(wanted, spec.limits.max_model_bytes // _SHARE_OF_THE_LIMIT)


def power_of_two(at_most: int, least: int, most: int) -> int:
    return min(max(1 << max(at_most.bit_length() - 1, 0), least), most)
