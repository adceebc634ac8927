"""What the join is given, and what it gives."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from streamnb.compiled import Array
from streamnb.errors import EventError
from streamnb.model.ops import EarlierOp, Ops
from streamnb.pipeline.join.ledger import Entry, Erased, Version
from streamnb.pipeline.join.lot_store import Scope, Standing, Verdict
from streamnb.records import DeadLetter, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.events import Event, EventBatch, RowErrors
from streamnb.schema.fields import Fields

# What `earlier_pieces` says of a row, unless it gives the place of the piece before it.
FIRST_PIECE, WAS_PASSED, WAS_CHOSEN = -1, -2, -3
NO_PIECES = np.zeros(0, np.int64)


class Gate(Protocol):
    """All that the join asks about the model. `Admission` gives the answers, and says what they mean."""

    @property
    def changes_shape(self) -> bool: ...

    def unusable_rows(self, events: EventBatch) -> RowErrors: ...

    def admits_at_once(self, labels: list[str | None]) -> bool: ...

    def check_declared(self, label: str) -> None: ...

    def can_decide(self, labels: list[str], event: Event) -> bool: ...

    def admit(self, label: str, event: Event) -> None: ...


class OpenGate:
    """For labels that are only compared with predictions, and so are all acceptable."""

    changes_shape = False

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def unusable_rows(self, events: EventBatch) -> RowErrors:
        return self._gate.unusable_rows(events)

    def admits_at_once(self, labels: list[str | None]) -> bool:
        return True

    def check_declared(self, label: str) -> None:
        pass

    def can_decide(self, labels: list[str], event: Event) -> bool:
        return True

    def admit(self, label: str, event: Event) -> None:
        pass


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


@dataclass(slots=True)
class Piece:
    """A later record of an event that comes in pieces. Its op's event has all that is known so far."""

    number: int  # the event's
    # What was decided about the event before; see `Decision`. No `EarlierOp` is left once the segment is graded.
    earlier: int | EarlierOp
    was_labeled: bool
    names: list[str]  # the features whose values it gave the remembered event
    versions: list[Version]  # that it made of that event: the latest, and the one that its label now teaches
    is_in_pieces: bool = True  # or else the record holds all the features that came before it


class Repeat(StrEnum):
    """How a record repeats an earlier one, which says what became of it."""

    SAME = "same"  # equal to one that was taken, and ignored
    OUTDATED = "outdated"  # likewise, though its event has had another label or an edit since
    ERASED = "erased"  # of an erased event, and ignored
    DIFFERENT = "different"  # with other features than the remembered event, which stands
    EDITED = "edited"  # with other features, which replace those of the remembered event


class Remark(StrEnum):
    """Why a verdict labeled nothing."""

    EARLY = "early"  # none of its events is remembered
    DOUBT = "doubt"  # it does not say which part is bad


@dataclass
class Joined:
    """Ops for the first records of a batch, and how the two relate."""

    ops: Ops
    rows: Sequence[int]  # for each op, the record that caused it; a range if each is its own
    records: int  # how many were taken. Some ops may be of the next, if that is a verdict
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
    first_number: int = 0  # of the new events
    pieces: dict[int, Piece] = field(default_factory=dict)  # by op. One that brings something is among `edits` too
    retaught: list[int] = field(default_factory=list)  # ops that learn a standing label again, from more of its event
    erased: Erased | None = None  # by the last record that was taken
    # The rest is only for labels on many events.
    scopes: dict[int, Scope] = field(default_factory=dict)  # by number, where they have changed
    passed_on: dict[int, Verdict] = field(default_factory=dict)  # by row, for a cluster's log
    doubt: Standing | None = None  # that the last record raised or withdrew
    doubted: list[int] = field(default_factory=list)  # ops whose events came while a doubt on their lot stood
    remarks: Counter[Remark] = field(default_factory=Counter)

    def rows_of(self, ops: Sequence[int]) -> Sequence[int]:
        return ops if type(self.rows) is range else list(map(self.rows.__getitem__, ops))

    @cached_property
    def is_of_an_event(self) -> Array:
        """By op, whether it is on no remembered event."""
        flags = bytearray(b"\1" * len(self.ops.labels))
        for op in self.feedback:
            flags[op] = False
        return np.frombuffer(flags, np.bool_)

    def ops_of_events(self) -> Array | None:
        """None if that is all of them."""
        return self.is_of_an_event.nonzero()[0] if self.feedback else None

    def as_sent(self, decoded: Decoded) -> Ops:
        """Return the ops with only its own readings in each piece, for whatever takes in each reading once."""
        if not self.pieces:
            return self.ops
        return Ops(decoded.events.among(self.rows, {}), self.ops.labels)

    def lacks_a_label(self, op: int) -> bool:
        """Whether the event that an op scores has had none."""
        return self.ops.labels[op] is None and not (op in self.pieces and self.pieces[op].was_labeled)

    def stored(self, decoded: Decoded, op: int) -> bytes:
        """Return the event that an op scores, as the ledger stores it."""
        return self.edits[op].value if op in self.edits else decoded.stored([self.rows[op]])[0]

    def earlier_pieces(self, ops: Sequence[int], mark: int) -> Array:
        """For a `Budget` that chooses among these ops, where `mark` is the decision that says an event was chosen."""
        if not self.pieces:
            return NO_PIECES
        places = {op: place for place, op in enumerate(ops)}
        found = np.full(len(ops), FIRST_PIECE)
        for op in places.keys() & self.pieces.keys():
            earlier = self.pieces[op].earlier
            while isinstance(earlier, EarlierOp) and earlier.op not in places:  # it got no prediction
                earlier = self.pieces[earlier.op].earlier if earlier.op in self.pieces else 0
            if isinstance(earlier, EarlierOp):
                found[places[op]] = places[earlier.op]
            else:
                found[places[op]] = WAS_CHOSEN if earlier & mark else WAS_PASSED
        return found


def dead_letter(decoded: Decoded, row: int, error: EventError, fields: Fields) -> DeadLetter:
    error = fields.worded(error, decoded.events.rows[row])
    return DeadLetter(decoded.batch.record(row), error.reason, error.message)
