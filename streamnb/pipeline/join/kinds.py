"""What a record is to the join.

- A *tombstone* has no value, or is an envelope with no event in it.
- A *retraction* says `"retract": true`.
- An *erasure* says `"erase": true`, and has no feature.
- A *verdict* is a label or a retraction with no id, for a lot or a span of time; see `verdicts`.
- One *in bulk* has a remembered id, and says that it is one of many for a group.
- A *label* has a remembered id.
- An *early label* has an id that is not remembered, and no feature. On a label topic it may carry anything.
- A *piece* gives a remembered event features that it lacks, unless it is on a label topic. Under
  `on_repeat = "replace"` it may also change those of an event that came in pieces. It may bring a label too.
- An *edit* gives a remembered event other features, under `on_repeat = "replace"`. It may bring a label too.
- An *idle* record is a database's update that brings no label and changes no feature, or a null on a label topic.
- An *erased* record has the id and the content of an erased event.
- An *event* is anything else.

A record's kind depends on the remembered events and never on their labels. A cluster's rebuild relies on that: it
goes through the events first, and only then learns which labels stand.

A CloudEvent is known by its source and its id, but feedback seldom comes from the event's source. So a record that
names no source, or feedback whose envelope names one that has sent no event, is about the one event that has its id.
If several have, it is rejected rather than guessed at.
"""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from itertools import chain, compress, count
from pathlib import PurePath
from typing import NamedTuple

from streamnb.errors import EventError, shown
from streamnb.pipeline.join.ledger import Entry, Ledger, id_hash
from streamnb.pipeline.join.lot_store import Verdict
from streamnb.pipeline.join.lots import Lots
from streamnb.pipeline.join.pieces import Brought, Pieces, Revision
from streamnb.pipeline.join.verdicts import IN_BULK
from streamnb.records import Record
from streamnb.schema.decoded import Codec, Decoded
from streamnb.schema.events import Event, RowErrors
from streamnb.schema.fields import Fields
from streamnb.schema.sources import SEPARATOR, SOURCE, id_of, source_of

Origin = Callable[[Record], Record]  # a record as it was in the input, if it has been forwarded since


class Context(NamedTuple):
    """What every pass through a ledger works with."""

    ledger: Ledger
    codec: Codec
    fields: Fields
    pieces: Pieces
    lots: Lots | None  # if the config has verdicts on many events
    origin: Origin

    def read_verdicts(self, decoded: Decoded) -> dict[int, Verdict | None]:
        """Do this before anything reads the records' keys."""
        return self.lots.reader.read(decoded) if self.lots else {}


class Kind(Enum):
    TOMBSTONE = auto()
    RETRACTION = auto()
    ERASURE = auto()
    VERDICT = auto()
    IN_BULK = auto()
    LABEL = auto()
    EARLY_LABEL = auto()
    PIECE = auto()
    EDIT = auto()
    IDLE = auto()
    ERASED = auto()
    EVENT = auto()


class Kinds:
    """Tells the kinds of a batch's records apart."""

    def __init__(
        self,
        context: Context,
        decoded: Decoded,
        unusable: RowErrors,
        remembered: Callable[[int], Entry],
        verdicts: Mapping[int, Verdict | None],
    ) -> None:
        """`remembered` gives an event of the ledger, by its number. `verdicts` are from `Context.read_verdicts`."""
        self._ledger = ledger = context.ledger
        self._codec = context.codec
        self._fields = context.fields
        self._pieces = context.pieces
        self._has_lots = context.lots is not None
        self._verdicts = verdicts
        self._brought: dict[tuple[int, int], Brought] = {}  # of the record at hand, by its row and its event's number
        self._decoded = decoded
        self._errors = decoded.feedback_errors | decoded.label_errors | decoded.record_errors
        self._unusable = decoded.event_errors | unusable  # only matters to an event: feedback needs no features
        self._remembered = remembered
        self._has_sources = bool(ledger.sources) or SEPARATOR in "".join(decoded.keys)
        self._on_label_topics: set[int] = set()
        if ledger.label_topics:
            records = map(context.origin, map(decoded.batch.record, range(len(decoded.labels))))
            self._on_label_topics = {row for row, record in enumerate(records) if self._is_on_label_topic(record)}

    def kind(self, row: int) -> Kind:
        """Given the ledger as it is now. Raises the error of a record that is to be rejected.

        It also makes the record's key that of the remembered event which it is about, where the two differ.
        """
        decoded = self._decoded
        if decoded.is_tombstone(row):
            return Kind.TOMBSTONE
        if row in self._errors:
            raise self._errors[row].with_traceback(None)
        if row in self._verdicts:
            return Kind.VERDICT if self._verdicts[row] else Kind.IDLE
        if self._has_sources:
            decoded.keys[row] = self._key_of_event(row)
        if row in decoded.erasures:
            return Kind.ERASURE
        if (decoded.labels[row] or row in decoded.retractions) and self._is_in_bulk(row):
            if decoded.keys[row] in self._ledger.numbers:
                return Kind.IN_BULK
            return Kind.RETRACTION if row in decoded.retractions else Kind.EARLY_LABEL
        if row in decoded.retractions:
            return Kind.RETRACTION
        if self._ledger.marks and self._was_erased(row):
            return Kind.ERASED
        number = self._ledger.numbers.get(decoded.keys[row])
        is_labeled = decoded.labels[row] is not None
        event = decoded.events.rows[row]
        if is_labeled and number is not None and not self._ledger.replaces:
            may_be_piece = row not in self._on_label_topics and self.has_features(row)
            return Kind.PIECE if may_be_piece and self.brought(row, number).added else Kind.LABEL
        if row in self._on_label_topics or (is_labeled and not self.has_features(row)):
            if not is_labeled:
                return self._without_a_label(event)
            return Kind.EARLY_LABEL if number is None else Kind.LABEL
        kind = Kind.EVENT if number is None else self._of_repeat(row, number, is_labeled)
        if row in self._unusable and kind in (Kind.EVENT, Kind.PIECE, Kind.EDIT):
            raise EventError(*self._unusable[row].args)
        return kind

    def usual_records(self, bare_labels: set[int]) -> tuple[list[str], set[int]]:
        """Return what spares most records a call of `kind`.

        That is the key of each that is an unlabeled event if its id is new, with "" for the others and at the end; and
        those that are labels if their id is remembered.
        """
        decoded = self._decoded
        if self._has_sources:
            return [""] * (len(decoded.keys) + 1), set()
        special = {*self._errors, *self._verdicts, *decoded.retractions, *decoded.erasures, *decoded.deletes}
        if self._has_lots:
            return [""] * (len(decoded.keys) + 1), bare_labels - special
        keys = [*decoded.keys, ""]
        if marks := self._ledger.marks:
            keys = ["" if id_hash(key) in marks else key for key in keys]
        for row in chain(compress(count(), decoded.labels), special, self._unusable, self._on_label_topics):
            keys[row] = ""
        return keys, bare_labels - special

    def has_features(self, row: int) -> bool:
        return self._fields.has_feature_value(self._decoded.events.rows[row])

    def differs(self, row: int, number: int) -> bool:
        """Whether a record gives a feature another value than a remembered event has."""
        event = self._decoded.events.rows[row]
        entry = self._remembered(number)
        if entry.is_in_pieces:
            return bool(self.brought(row, number).differing)
        remembered = entry.latest(self._codec).event
        if row in self._decoded.updates:  # it leaves out a large value that has not changed
            names = list(event)
        elif self._decoded.labels[row] is not None:  # a verdict may repeat a few of its event's fields
            names = [name for name, value in event.items() if value is not None]
        else:
            names = list(remembered | event)
        return self._fields.differ(remembered, event, names)

    def is_different(self, row: int, kind: Kind, number: int) -> bool:
        """Likewise, except for what a piece adds. A label topic's record is no repeat, whatever it carries."""
        if kind is Kind.PIECE:
            return bool(self.brought(row, number).differing)
        return row not in self._on_label_topics and self.differs(row, number)

    def brought(self, row: int, number: int) -> Brought:
        """Compare a record with a remembered event, as that was when the record came."""
        if (row, number) not in self._brought:
            self._brought = {(row, number): self._pieces.compare(self._remembered(number), self._decoded, row)}
        return self._brought[row, number]

    def revise(self, row: int, kind: Kind, entry: Entry) -> Revision:
        """Return what a piece or an edit makes of its event. Raises EventError."""
        if kind is Kind.EDIT:
            return self._pieces.edit(entry, self._decoded, row)
        self._ledger.has_met_pieces = True
        return self._pieces.fill(entry, self.brought(row, entry.number), self._decoded, row, self._ledger.replaces)

    def _is_in_bulk(self, row: int) -> bool:
        return self._decoded.events.rows[row].get(IN_BULK) is True and IN_BULK not in self._fields.known

    def _key_of_event(self, row: int) -> str:
        ledger = self._ledger
        decoded = self._decoded
        key = decoded.keys[row]
        if key in ledger.numbers:
            return key
        identifier = id_of(key)
        is_order = row in decoded.retractions or row in decoded.erasures or row in self._on_label_topics
        is_feedback = is_order or self._is_in_bulk(row) or not self.has_features(row)
        if identifier != key:
            number = ledger.numbers.get(identifier)  # an event with no source, as formats 1 and 2 kept them all
            if number is not None and (is_feedback or not self.differs(row, number)):
                return identifier
            sends_events = source_of(key) in ledger.sources or source_of(key) in ledger.sources_elsewhere
            if sends_events or not is_feedback or row not in decoded.implied_sources:
                return key
        namesakes = ledger.namesakes.get(identifier, [key])
        if len(namesakes) == 1:
            return namesakes[0]
        alike = [] if is_feedback else [each for each in namesakes if not self.differs(row, ledger.numbers[each])]
        if len(alike) == 1:
            return alike[0]
        if not is_feedback and decoded.labels[row] is None:
            return key
        raise EventError("ambiguous_id", f"{len(namesakes)} sources have an event with this id; name one in {SOURCE!r}")

    def _was_erased(self, row: int) -> bool:
        key = self._decoded.keys[row]
        marks = self._ledger.marks_of(key)
        if not marks or not self.has_features(row):
            return False
        return not marks.isdisjoint(self._codec.marks(key, *self._decoded.stored([row])))

    def _of_repeat(self, row: int, number: int, is_labeled: bool) -> Kind:
        is_update = row in self._decoded.updates
        replaces = self._ledger.replaces
        if not (is_update and replaces):  # or it is the whole row, in which a null takes a value away
            added, differing, _ = self.brought(row, number)
            if added or (differing and replaces and self._remembered(number).is_in_pieces):
                return Kind.PIECE
        if not (is_update or replaces):
            return Kind.EVENT
        if self.differs(row, number):
            return Kind.EDIT if replaces else Kind.EVENT
        if is_labeled:
            return Kind.LABEL
        return Kind.IDLE if is_update else Kind.EVENT

    def _without_a_label(self, event: Event) -> Kind:
        """A null is a verdict still to come. No such field at all is more likely a wrong name."""
        name = self._fields.label_field
        if name in event:
            return Kind.IDLE
        raise EventError("missing_label", f"a record of feedback.label_topics needs a label in {shown(name)}")

    def _is_on_label_topic(self, record: Record) -> bool:
        topics = self._ledger.label_topics
        if record.topic in topics:
            return True
        return record.partition < 0 and PurePath(record.topic).name.partition(".")[0] in topics  # a file
