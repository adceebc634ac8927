"""What the pipeline makes of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamnb.model.ops import AppliedLabel, EvidenceSnapshot
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.emit import Predictions
from streamnb.pipeline.join.joined import Joined, WaitChange
from streamnb.pipeline.past.episodes import Episode
from streamnb.records import Output
from streamnb.schema.decoded import Decoded

_ALERTS_SHOWN = 100  # of each segment
_SAMPLE_EVERY = 16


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
    time: int | None


@dataclass(slots=True)
class Results:
    records: int = 0  # how many of the batch's were taken. The caller must offer the others again
    output: Output = field(default_factory=lambda: Output([], [], [], [], [], []))
    counters: Counters = field(default_factory=Counters)
    lessons: list[Lesson] = field(default_factory=list)  # only in a cluster
    digests: dict[int, int] = field(default_factory=dict)  # by row: of their records, without feedback; see `repeats`
    waits: list[WaitChange] = field(default_factory=list)
    episodes: list[Episode] = field(default_factory=list)  # that opened, grew or closed
    # These three are for the status page.
    raised: list[RaisedAlert] = field(default_factory=list)  # the last few of each segment
    sample: list[bytes] = field(default_factory=list)  # of the events, for `Codec.read_again`
    erased: list[str] = field(default_factory=list)  # keys
    size: int = 0  # the bytes of all that, roughly
    slice_rows: Sequence[int] | None = None  # under [tags]: those of the present slice that were decoded

    def add_predictions(self, decoded: Decoded, joined: Joined, predictions: Predictions, lines: bytes) -> None:
        """Add one segment's."""
        output = self.output
        alerts = predictions.alerts.nonzero()[0].tolist()
        output.alerts.extend([len(output.rows) + place for place in alerts])
        output.reviews.extend([len(output.rows) + place for place in predictions.reviews])
        rows = joined.rows_of(predictions.ops)
        if self.slice_rows is not None:
            rows = [self.slice_rows[row] for row in rows]
        output.rows.extend([self.records + row for row in rows] if self.records else rows)
        output.chunks.append(lines)
        self.size += len(lines)
        self.counters.alerts += len(alerts)
        self.counters.reviews += len(predictions.reviews)
        split = lines.split(b"\n") if alerts else []
        for place in alerts[-_ALERTS_SHOWN:]:
            op = predictions.ops[place]
            row = joined.rows[op]
            key = decoded.keys[row] if decoded.keys else ""
            self.raised.append(RaisedAlert(key, split[place], joined.stored(decoded, op), decoded.time_of(row)))

    def add_lessons(self, decoded: Decoded, joined: Joined) -> None:
        ops = joined.ops
        for op, label in enumerate(ops.labels):
            if label is None and op not in ops.unlearn and op not in ops.erase:
                continue
            row = joined.rows[op]
            key, _, value = joined.relabeled.get(op) or (None, None, decoded.stored([row])[0])
            if key is None and row in joined.digests:
                self.digests[self._row(row)] = joined.digests[row]
            snapshot = ops.late.get(op)
            if not (isinstance(snapshot, EvidenceSnapshot) and snapshot.has_channels):
                snapshot = None  # probabilities alone teach nothing
            weight = ops.weights[op] if ops.weights else 1.0
            change = label, weight, ops.unlearn.get(op), op in ops.late, snapshot, op in ops.erase
            self.lessons.append(Lesson(self._row(row), key, value, *change))
            self.size += len(value) + (len(snapshot.data) if snapshot else 0)

    def add_episodes(self, episodes: list[Episode]) -> None:
        self.episodes += episodes
        self.output.episodes.extend((each.id, each.line()) for each in episodes if each.change != "grew")
        self.counters.episodes += sum(each.change == "opened" for each in episodes)

    def add_outcomes(self, decoded: Decoded, joined: Joined) -> None:
        """Add what else became of a slice's records."""
        sampled = range(0, len(joined.rows), max(_SAMPLE_EVERY, len(joined.rows) // 64))
        self.sample += decoded.to_read_again([joined.rows[op] for op in sampled if op not in joined.feedback])
        if joined.erased:
            self.erased.append(joined.erased.key)
            self.raised = [alert for alert in self.raised if alert.key != joined.erased.key]
            self.sample.clear()
        self.waits += joined.waits
        self.output.dead.extend(joined.dead)
        self.size += sum(len(letter.record.value or b"") for letter in joined.dead)
        self.counters.count_outcomes(joined)

    def _row(self, decoded_row: int) -> int:
        """Return a record's row in the batch."""
        return self.records + (decoded_row if self.slice_rows is None else self.slice_rows[decoded_row])
