"""What the join is given, and what it gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import EventError
from streamnb.model.ops import EarlierOp, Ops
from streamnb.pipeline.join.ledger import Entry, Erased
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch, RowErrors
from streamnb.schema.fields import Fields


class Gate(Protocol):
    """All that the join asks about the model. `Admission` gives the answers, and says what they mean."""

    @property
    def changes_shape(self) -> bool: ...

    def unusable_rows(self, events: EventBatch) -> RowErrors: ...

    def admits_at_once(self, labels: list[str | None]) -> bool: ...

    def check_declared(self, label: str) -> None: ...

    def can_decide(self, labels: list[str], event: Event) -> bool: ...

    def admit(self, label: str, event: Event) -> None: ...


class Draw(Protocol):
    """The events that were drawn at random for review."""

    def weight(self, key: str, number: int) -> float:
        """How many events a label of this one stands for."""


class Stamp(NamedTuple):
    """What a new label's `AppliedLabel` holds until the model completes it, which in a cluster it never does."""

    update_seq: int  # in a cluster, the epoch instead; see `deployment.cluster.replica`
    age: float


class WaitChange(NamedTuple):
    """A label began to wait for its event, or, with no record, stopped."""

    key: str
    partition: int
    label: str
    weight: float | None
    record: Record | None


class Relabeled(NamedTuple):
    key: str
    entry: Entry
    value: bytes  # the version of it that the op is about


class Edit(NamedTuple):
    number: int
    value: bytes


class Repeat(StrEnum):
    """How a record repeats an earlier one, which says what became of it."""

    SAME = "same"  # equal to one that was taken, and ignored
    OUTDATED = "outdated"  # likewise, though its event has had another label or an edit since
    ERASED = "erased"  # of an erased event, and ignored
    DIFFERENT = "different"  # with other features than the remembered event, which stands
    EDITED = "edited"  # with other features, which replace those of the remembered event


@dataclass(slots=True)
class Joined:
    """Ops for the first records of a batch, and how the two relate."""

    ops: Ops
    rows: Sequence[int]  # for each op, the record that caused it
    records: int  # how many were taken
    outcomes: Counter[str] = field(default_factory=Counter)  # of the records that are neither ops nor dead letters
    dead: list[DeadLetter] = field(default_factory=list)
    repeats: Counter[Repeat] = field(default_factory=Counter)
    digests: dict[int, int] = field(default_factory=dict)  # by row, of the records that are to be known again
    # The rest is only for feedback.
    feedback: dict[int, str] = field(default_factory=dict)  # ops on a remembered event, with their outcomes
    ungraded: list[int] = field(default_factory=list)  # ops whose label says nothing new about a prediction
    earlier_decisions: dict[int, int | EarlierOp] = field(default_factory=dict)  # on late labels' events, by op
    relabeled: dict[int, Relabeled] = field(default_factory=dict)  # by op: all that learn or unlearn
    waits: list[WaitChange] = field(default_factory=list)
    new_events: list[int] = field(default_factory=list)  # the ops whose events entered the ledger, in order
    edits: dict[int, Edit] = field(default_factory=dict)  # by op: those whose events replace remembered ones
    first_number: int = 0  # of those events
    erased: Erased | None = None  # by the last record that was taken

    def ops_of_events(self) -> Array | None:
        """The ops that are on no remembered event. None if that is all of them."""
        if not self.feedback:
            return None
        is_event = np.ones(len(self.ops.labels), np.bool_)
        is_event[list(self.feedback)] = False
        return np.flatnonzero(is_event)


def dead_letter(decoded: Decoded, row: int, error: EventError, fields: Fields) -> DeadLetter:
    error = fields.worded(error, decoded.events.rows[row])
    return DeadLetter(decoded.batch.record(row), error.reason, error.message)
