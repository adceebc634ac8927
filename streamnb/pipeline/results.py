"""What the pipeline makes of a batch."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamnb.model.ops import AppliedLabel, EvidenceSnapshot
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.join.joined import WaitChange
from streamnb.records import Output


class Lesson(NamedTuple):
    """An op that learns or unlearns, with its event as bytes, ready for a cluster's log."""

    row: int  # the record that caused it
    key: str | None  # the event's id, with feedback
    value: bytes
    label: str | None  # None in a retraction
    weight: float
    unlearn: AppliedLabel | None
    is_late: bool
    snapshot: EvidenceSnapshot | None
    erases: bool


class RaisedAlert(NamedTuple):
    key: str  # with feedback
    prediction: bytes
    event: bytes  # as the ledger stores it


@dataclass(slots=True)
class Results:
    records: int = 0  # how many of the batch's were taken. The caller must offer the others again
    output: Output = field(default_factory=lambda: Output([], [], [], [], []))
    counters: Counters = field(default_factory=Counters)
    lessons: list[Lesson] = field(default_factory=list)  # only in a cluster
    digests: dict[int, int] = field(default_factory=dict)  # by row: of their records, without feedback; see `repeats`
    waits: list[WaitChange] = field(default_factory=list)
    # These three are for the status page.
    raised: list[RaisedAlert] = field(default_factory=list)  # the last few of each segment
    sample: list[bytes] = field(default_factory=list)  # of the events, as the ledger stores them
    erased: list[str] = field(default_factory=list)  # keys
    size: int = 0  # the bytes of all that, roughly
