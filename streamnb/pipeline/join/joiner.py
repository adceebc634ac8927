"""The join: records in, ops out. It is a windowed stream-to-stream join of labels to events, by id.

Without `[feedback]` there is no ledger, and each good record is one op, unless it has a label and an id and is one of
the `repeats`. With it, a record is of one of the `kinds`:

- A *tombstone*, an *idle* record or an *erased* one is ignored.
- A *retraction* takes its event's label back, or cancels a waiting one.
- An *erasure* does the same, and then has the model and the ledger drop what is left of the event.
- A *label* is learned with the remembered features, in place of the label before it. If it only repeats that label,
  it is ignored.
- A *verdict* is a label, or a retraction, for each event that it covers and that has none of its own; see `lots`.
  One *in bulk* is the same for one event.
- An *early label* waits, in place of any earlier one.
- A *piece* fills its event in, which is scored again. A label that the event has is learned again, from the whole.
- An *edit* is scored, and becomes the remembered version of its event.
- An *event* is scored. If its id is new it is remembered, and learned if it has a label or one is waiting.

The rules, and why:

1. **An event counts once, under its last label.** Producers retry and people change their minds, and neither may
   teach the model twice.
2. **A label is a verdict on one version of an event**: the first, or under `on_repeat = "replace"` the latest when
   it came. It stays with that version, or an approved comment could be edited into spam that is learned as ham. So
   it takes in later pieces' readings but not their texts, and under `"replace"` neither. It is taken back from the
   very bytes that it was learned from, however the config has come to read events since.
3. **Time is counted in records, not in seconds.** So a replay expires exactly what the first run did. An
   erasure takes no time, so that applying one can make no dead letter.
4. **Check, then change.** A rejected record leaves the ledger as it was, apart from the count of records.
5. **The join knows no model.** It asks a `Gate` whether an event or a label is acceptable, and that is all. So it
   serves one worker, a cluster, a rebuild and `evaluate` alike.
6. **It may stop after any record**, and says how many it took. It stops when the model must catch up before the
   gate can go on, when the remembered events that it has fetched take much memory, and after an erasure. It may also
   stop within a verdict, which it must then be given again before anything else happens.
7. **A file's row is taken once.** Exports overlap, and an old row must not undo the correction that came after it. A
   live record may mean to change something back, and so may a bare label or retraction, so those always apply.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from itertools import compress

import numpy as np

from streamnb.compiled import Array
from streamnb.model.ops import EarlierOp, Ops, Segment
from streamnb.pipeline.join.feedback_join import FeedbackJoin
from streamnb.pipeline.join.joined import Draw, Gate, Joined, OpenGate, Piece, Stamp
from streamnb.pipeline.join.kinds import Context, Origin
from streamnb.pipeline.join.ledger import Entry, Ledger, Scored
from streamnb.pipeline.join.lots import Lots
from streamnb.pipeline.join.pieces import Feature, Pieces
from streamnb.pipeline.join.plain_join import join_without_ledger
from streamnb.pipeline.join.reentry import Reentry
from streamnb.pipeline.join.repeats import Seen, Sieve
from streamnb.pipeline.join.verdicts import VerdictReader
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event
from streamnb.schema.fields import Fields


class Joiner:
    def __init__(
        self,
        ledger: Ledger | None,
        seen: Seen,
        codec: Codec,
        fields: Fields,
        features: Mapping[str, Feature],
        settings: PipelineSettings,
        origin: Origin,
        draw: Draw | None,
    ) -> None:
        self.ledger = ledger
        self.prepare: Callable[[Decoded], None] | None = None  # may bring the ledger up to date before each join
        self._seen = seen
        self._draw = draw
        self._codec = codec
        self._fields = fields
        self._pieces = Pieces(features, fields, codec, settings.limits.max_event_bytes)
        self.verdicts = VerdictReader(settings)
        self.lots = Lots(ledger, self.verdicts, settings, codec) if ledger and self.verdicts.is_used else None
        self._context = Context(ledger, codec, fields, self._pieces, self.lots, origin) if ledger else None

    @property
    def is_unfinished(self) -> bool:
        """Whether it has stopped within a verdict."""
        return self.lots is not None and self.lots.is_spreading

    def join(self, decoded: Decoded, gate: Gate, stamp: Stamp, learns: bool = True) -> Joined:
        """Then apply the ops, calling `remember_events` for each segment and `remember_labels` at the end.

        Unless it `learns`, labels are neither checked nor admitted.
        """
        verdicts = self._context.read_verdicts(decoded) if self._context else {}
        if self.prepare:
            self.prepare(decoded)
        ledger = self.ledger
        every = range(len(decoded.labels))
        labeled = list(compress(every, decoded.labels))
        bare = set(decoded.events.rows_with_only(labeled, self._fields.of_a_bare_label) if ledger else ())
        rows = every if ledger and ledger.replaces else labeled  # under "replace", any record can change something
        if bare:  # a label, an id and perhaps a sender are never a repeat
            rows = [row for row in rows if row not in bare]
        sieve = Sieve(self._seen, *self._codec.digests(decoded, rows)) if rows and learns else Sieve(self._seen)
        if self._context is None:
            joined = join_without_ledger(decoded, self._fields, gate, learns, sieve)
        else:
            gate = gate if learns else OpenGate(gate)
            joined = FeedbackJoin(self._context, sieve, decoded, verdicts, gate, stamp, self._draw).run(bare)
        joined.digests = sieve.taken
        return joined

    def remember_events(self, decoded: Decoded, joined: Joined, segment: Segment, decisions: Array) -> None:
        """Store the segment's new and edited events, with what the model made of them. `decisions` is by op."""
        if self.ledger is None:
            return
        first = bisect_left(joined.new_events, segment.start)
        own = joined.new_events[first : bisect_left(joined.new_events, segment.start + len(segment.events))]
        if own:
            rows = joined.rows_of(own)
            ops = np.fromiter(own, np.intp, len(own))
            scored = Scored(segment.snapshots(ops), decisions.take(ops))
            keys = decoded.keys
            self.ledger.store.add(
                joined.first_number + first, [keys[row] for row in rows], decoded.stored(rows), scored
            )
        if edits := [op for op in joined.edits if segment.start <= op < segment.start + len(segment.events)]:
            for op, snapshot in zip(edits, segment.snapshots(edits).one_by_one()):
                is_in_pieces = op in joined.pieces and joined.pieces[op].is_in_pieces
                self.ledger.store.replace(*joined.edits[op], snapshot, int(decisions[op]), is_in_pieces)

    def remember_labels(self, joined: Joined, update_seq: int) -> None:
        if self.ledger is None:
            return
        if joined.relabeled:
            # Only the last word on an event is kept: a checkpoint never falls inside a batch.
            entries = [each.entry for each in joined.relabeled.values()]
            labels = {each.number: each.applied for each in entries}
            values = {each.number: each.labeled_value for each in entries if each.labeled_value != each.first_value}
            self.ledger.store.relabel(labels, update_seq, values, ends_any=bool(joined.ops.unlearn))
        if joined.scopes:
            self.ledger.store.rescope(joined.scopes, update_seq)
        if self.lots:
            self.lots.store.stamp(update_seq)
        if joined.erased:
            self.ledger.store.erase(joined.erased.number)
        self.ledger.forget_expired()

    def reenter_events(self, decoded: Decoded, gate: Gate, wanted: Iterable[int], first_arrival: int) -> list[int]:
        """For records that were joined before: remember the `wanted` rows' events again, unlabeled. Returns those."""
        assert self._context
        return Reentry(self._context, decoded, gate, first_arrival).run(wanted)

    def as_questions(self, decoded: Decoded, follow_on: bool) -> Joined:
        """Return ops that score events as the stream would, each with its earlier pieces. This changes nothing.

        If they `follow_on`, each is a piece to those after it too. Raises EventError.
        """
        count = len(decoded.labels)
        joined = Joined(Ops(decoded.events, decoded.labels), range(count), count)
        ledger = self.ledger
        if not (ledger and ledger.is_whole):
            return joined
        entries: dict[str, Entry] = {}
        wholes: dict[int, Event] = {}
        for row, key in enumerate(decoded.keys):
            if key not in entries and (number := ledger.numbers.get(key)) is not None:
                entries[key] = ledger.store.recall([number], 1)[number]
            if (entry := entries.get(key)) is None:
                if follow_on and key:
                    (value,) = decoded.stored([row])
                    entries[key] = Entry(-1, value, EarlierOp(row), None, False, value, value)
            elif (brought := self._pieces.compare(entry, decoded, row)).added or entry.is_in_pieces:
                version, scored, names, is_in_pieces = self._pieces.fill(entry, brought, decoded, row, ledger.replaces)
                wholes[row] = scored.event
                joined.pieces[row] = Piece(entry.number, entry.decided, entry.is_graded, names, [])
                if follow_on:
                    (entry.event, entry.value), entry.is_in_pieces = version, is_in_pieces
        joined.ops.events = decoded.events.among(joined.rows, wholes)
        return joined
