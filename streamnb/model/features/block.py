"""The contract of an event model.

`Options` is its config table and `Block` its statistics. A block holds one feature, or all of its kind if they
share a kernel. Its `walk` scores each row and then learns it, in order, and nothing that it computes may depend
on where a batch begins or ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from streamnb.errors import ConfigError, EventError, shown
from streamnb.model.compiled import Array
from streamnb.model.sheet import Sheet
from streamnb.settings import Section

Event = dict[str, Any]
Problems = dict[int, EventError]
# One feature's stored arrays. In those with two axes or more, the last is the class.
# An array that starts with no rows may have any number of them.
Statistics = dict[str, Array]
Alpha = Annotated[float, Field(ge=0, le=1e9)]


class Options(Section):
    type: str
    scoring_only: ClassVar[frozenset[str]] = frozenset({"alpha", "max_features"})

    def settled(self, weighted: bool, forgets: bool) -> Self:
        """These options with the method's defaults filled in. Raises ConfigError if they cannot work."""
        if weighted and getattr(self, "alpha", 1) < 1e-9:
            raise ConfigError('alpha = 0 needs method = "textbook"')
        return self

    def block(self, weighted: bool) -> "BlockType":
        raise NotImplementedError

    def parse(self, value: Any) -> Any:
        """A value in the block's own terms, or None if it is missing. Raises ValueError with what was expected."""
        raise NotImplementedError

    def meaning(self, weighted: bool) -> dict[str, Any]:
        """The options on which the stored statistics depend."""
        return self.model_dump(exclude=set(self.scoring_only))

    def convert(self, values: Sequence[Any], name: str, problems: Problems, first_row: int = 0) -> list[Any]:
        """Parse a column value by value. A bad value is noted and read as missing."""
        parsed = []
        for row, value in enumerate(values, first_row):
            try:
                parsed.append(self.parse(value))
            except ValueError as error:
                parsed.append(None)
                expected = "valid Unicode" if isinstance(error, UnicodeError) else error
                problem = EventError("bad_value", f"{shown(name)} must be {expected}, not {shown(value)}")
                if row not in problems or problem.message < problems[row].message:  # whichever is checked first
                    problems[row] = problem
        return parsed

    def has_value(self, value: Any) -> bool:
        return self.convert([value], "", {})[0] is not None


@dataclass(frozen=True)
class Feature:
    name: str
    options: Any
    channel: int  # its first channel of evidence
    born: int  # the model's clock when it was added


class Context(NamedTuple):
    weighted: bool
    classes: int
    numeric_share: float  # 1/√(numeric features): together they get about as much say as one
    max_tokens: int
    max_features: int


class Undo(NamedTuple):
    """A label to take back."""

    label: int
    weight: float  # what forgetting has left of it
    clock: int  # when it was learned
    receipt: Array | None  # None: work the amounts out from today's statistics


class Block(ABC):
    channels: ClassVar[tuple[str, ...]] = ("",)
    shared: ClassVar[bool] = False
    numeric: ClassVar[bool] = False

    def __init__(self, features: list[Feature], statistics: list[Statistics], context: Context) -> None:
        self.features = features
        self.context = context

    @staticmethod
    @abstractmethod
    def empty(options: Any, classes: int) -> Statistics: ...

    @staticmethod
    def consistent(options: Any, statistics: Statistics) -> bool:
        """Whether loaded arrays of the right shapes are safe for the kernel, which checks no bounds."""
        return all((array >= 0).all() for array in statistics.values())

    @staticmethod
    def first_weights(options: Any, numeric_share: float) -> list[float]:
        return [1.0]

    @abstractmethod
    def statistics(self, index: int) -> Statistics: ...

    @abstractmethod
    def read(self, events: list[Event], problems: Problems) -> Any:
        """This block's column for a batch. It changes nothing."""

    def read_one(self, event: Event, problems: Problems) -> Any:
        """The column of a lone event, which the next call may overwrite."""
        return self.read([event], problems)

    @abstractmethod
    def missing(self, column: Any) -> Array | None:
        """[row, feature]: which values are missing. None if none is."""

    @abstractmethod
    def walk(self, column: Any, sheet: Sheet) -> None: ...

    @abstractmethod
    def unlearn(self, column: Any, undo: Undo) -> None:
        """Take back a column of one row. Features born after `undo.clock` never learned it."""

    @abstractmethod
    def describe(self, index: int, classes: list[str]) -> dict[str, Any]:
        """A summary for people, with whatever is by class under "classes"."""

    @abstractmethod
    def sample(self, index: int, label: int, count: int, random: np.random.Generator) -> list[Any]:
        """Values as a class would produce them; None where it has shown none."""


BlockType = type[Block]


def draw(weights: Array, count: int, random: np.random.Generator) -> Array:
    """Indices in proportion to their weights."""
    return random.choice(len(weights), count, p=weights / weights.sum())
