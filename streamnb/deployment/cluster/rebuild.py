"""A new owner's ledger and board: events from its partitions, and all that was said of them from the cluster's log.

The input alone cannot say which labels stand: they may be in other partitions, and a restore may have undone some.
The log alone lacks the events that have no label yet. Snapshots are in neither, so a late label for a rebuilt event
teaches the features but not the mixer.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from streamnb.codecs.framed.unframer import in_batches
from streamnb.deployment.cluster.board import Board, Verdict, verdict_portions
from streamnb.deployment.cluster.exchange import TICKS
from streamnb.deployment.cluster.intake import Intake
from streamnb.deployment.cluster.lessons import Posted
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import Wait
from streamnb.deployment.cluster.replica import Replica
from streamnb.deployment.schemas import Schemas
from streamnb.model.admission import Admission
from streamnb.pipeline.join.ledger import id_hash
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Offsets, Partition, Record, offsets_from_json
from streamnb.schema.decoded import Decoded
from streamnb.schema.sources import id_of
from streamnb.upgrades.padded_ids import trimmed_key


class _Place(NamedTuple):
    partition: Partition
    offset: int
    timestamp: int

    @classmethod
    def of(cls, record: Record) -> "_Place":
        return cls(record[:2], record.offset, record.timestamp)


class _Erasure(NamedTuple):
    """One that has been applied."""

    offsets: Offsets  # how far its worker had read
    timestamp: int
    logged_at: int

    def follows(self, event: _Place) -> bool:
        if event.partition in self.offsets:
            return event.offset < self.offsets[event.partition]
        return event.timestamp <= self.timestamp


class _Last(NamedTuple):
    """Of the words and waits on one id."""

    time: int
    highest: int  # of all that have been met
    heard: int  # where its rivals begin
    is_open: bool


class Rebuild:
    def __init__(self, pipeline: Pipeline, board: Board, ends: Offsets, records_to_wait: int) -> None:
        """`ends` are the offsets from which the partitions will be read."""
        self._pipeline = pipeline
        self._trimmed_key = partial(trimmed_key, pipeline.codec, pipeline.model.spec.events.id_field)
        self._board = board
        self._ledger = board.ledger
        self._ends = ends
        self._records_to_wait = records_to_wait
        self._firsts: Offsets = {}  # of each partition's first remembered event
        self._events: dict[str, _Place] = {}
        self._judged: dict[str, bool] = {}  # those that have a verdict, and whether it was about an earlier event
        self._last: dict[str, _Last] = {}
        self._repeated: set[str] = set()  # ids that more than one unlabeled event has had
        self._erasures: dict[str, list[_Erasure]] = {}  # by the key of a rebuilt event
        self._reaches_format_2 = False
        self._lots = pipeline.joiner.lots

    def run(self, intake: Intake, schemas: Schemas, log: ClusterLog, reach: Offsets) -> list[str]:
        """Rebuild from each partition's last `reach` offsets. Returns the keys of erasures still to be answered."""
        pipeline = self._pipeline
        with pipeline.model.turns:
            self._ledger.is_whole = False
        replica = log.replica
        unanswered = _unanswered_erasures(log.lessons_backwards(range(replica.meta.settled, replica.meta.offset)))

        def decoded(polls: Iterable[list[Record]]) -> Iterator[Decoded]:
            records = ([record for record in poll if record[:3] not in unanswered] for poll in polls)
            for batch in in_batches(records, partial(schemas.batch, are_new=False)):
                yield from (pipeline.decode_again(each) for each in pipeline.slices(batch))

        first_number, records = self._ledger.next_number, 0
        for each in decoded(intake.read_back(self._ends, reach)):
            self._add_events(each, range(len(each.keys)), records + 1)
            records += len(each.keys)
        if self._lots:  # they all came before now
            self._lots.store.shift(first_number, self._ledger.records - records)
        self._add_feedback(log.lessons_backwards(range(replica.meta.offset)), replica)
        if replica.meta.was_repartitioned and self._reaches_format_2:
            for each in decoded(intake.read_back_everywhere(self._board.window)):
                self._add_unlogged_erasures(each)
        if not self._repeated.isdisjoint(self._erasures):  # an erased event may have hidden a later one with its id
            for each in decoded(intake.read_back(self._ends, reach)):
                rows = [row for row in range(len(each.keys)) if self._follows_erasure(each, row)]
                self._add_events(each, rows, self._ledger.records - len(each.keys))
        self._erase_marked()
        self._tell_ledger()
        self._note_sweeping()
        self._board.forget_old(sum(replica.progress.values()))
        self._ledger.is_whole = True
        return list(self._erasures_to_apply(offsets_from_json(replica.meta.settled_by)))

    def timestamps(self) -> dict[str, int]:
        """Return those of the rebuilt events' records, by key."""
        return {key: place.timestamp for key, place in self._events.items()}

    def _add_events(self, decoded: Decoded, rows: Sequence[int], first_arrival: int) -> None:
        pipeline = self._pipeline
        gate = Admission(pipeline.model, counts_bytes=False)
        entered = pipeline.joiner.reenter_events(decoded, gate, rows, first_arrival)
        for row in entered:
            place = self._events[decoded.keys[row]] = _Place.of(decoded.batch.record(row))
            self._firsts.setdefault(place.partition, place.offset)
        others = set(rows).difference(entered, decoded.erasures, decoded.retractions)
        self._repeated.update(self._events.keys() & {decoded.keys[row] for row in others if not decoded.labels[row]})

    def _follows_erasure(self, decoded: Decoded, row: int) -> bool:
        erasures = self._erasures.get(decoded.keys[row])
        return erasures is not None and not any(each.follows(_Place.of(decoded.batch.record(row))) for each in erasures)

    def _add_unlogged_erasures(self, decoded: Decoded) -> None:
        """Format 2 erased an unlabeled event's copy in the repartition topic, and told the log nothing."""
        for row in decoded.erasures:
            identifier = decoded.keys[row]
            if identifier not in self._board.erasures:
                for key in [identifier, *self._ledger.namesakes.get(identifier, ())]:
                    self._erase(key, _Erasure({}, decoded.batch.record(row).timestamp, 0))

    def _add_feedback(self, newest_first: Iterable[Posted], replica: Replica) -> None:
        """An id's last word counts. Going backwards that is the first one met, unless a rival outranks it."""
        board = self._board
        for key in list(board.waits):
            board.end_wait(key)
        board.erasures.clear()
        board.drop_sweeping(board.sweeping)
        now = replica.progress
        reached = now | self._ends  # how far back in the input the messages read so far go
        for posted in _in_order_of_effect(newest_first):
            message = posted.message
            if message.has_feedback:
                board.last_word_at = max(board.last_word_at, posted.offset)
            offsets = offsets_from_json(message.offsets)
            self._reaches_format_2 |= bool(offsets and not message.writer) or message.repartition is not None
            is_open = posted.offset >= replica.meta.settled and bool(message.writer or not offsets)
            behind = sum(now.values()) - sum(reached.get(partition, 0) for partition in now)
            is_recent = is_open or behind <= max(board.window, self._records_to_wait)
            own_behind = sum(end - reached[partition] for partition, end in self._ends.items())
            if is_recent or own_behind <= self._records_to_wait:
                self._add_waits(posted, is_open)
            elif all(reached[partition] <= first for partition, first in self._firsts.items()):
                break
            if not any(start <= posted.offset < stop for start, stop in replica.meta.rolled_back_ranges):
                self._add_verdicts(posted, offsets, sum(now.values()) - behind, is_recent)
                if message.verdicts and self._lots:  # one that is settled has been applied everywhere
                    sweeping = [each if is_open else each._replace(record=None) for each in message.verdicts]
                    board.add_sweeping(sweeping, posted.offset)
            for word in posted.words.values():
                if word.is_erased:
                    self._erase(word.key, _Erasure(offsets, word.time // TICKS, posted.offset))
            for hashed_id, digest in message.marks:
                self._ledger.mark(hashed_id, [digest])
            reached |= offsets
        board.waits = dict(reversed(board.waits.items()))
        board.erasures = dict(reversed(board.erasures.items()))

    def _note_sweeping(self) -> None:
        """Know of the verdicts that have been applied, for the events still to come. The exchange applies the rest."""
        if self._lots is None:
            return
        self._lots.forget_verdicts()
        noted = 0
        for verdict, sent, source, _ in takewhile(lambda each: not each.record, self._board.first_sweeping(-1)):
            self._lots.note(verdict, sent, source)
            noted += 1
        self._board.drop_sweeping(noted)

    def _erasures_to_apply(self, settled_by: Offsets) -> Iterator[str]:
        for key, (erasure, offset) in self._board.erasures.items():
            for each in self._events.keys() & {key, id_of(key), *self._ledger.namesakes.get(key, ())}:
                partition, _, timestamp = self._events[each]
                answers = [done.logged_at for done in self._erasures.get(each, ()) if partition in done.offsets]
                is_answered = max([settled_by.get(partition, 0), *answers]) > offset
                is_later = is_answered and timestamp > erasure.time // TICKS
                if erasure.record and list(partition) != erasure.record[:2] and not is_later:
                    yield key

    def _add_waits(self, posted: Posted, is_open: bool) -> None:
        board = self._board
        for wait in reversed(posted.message.waits):
            # A retraction that is settled has no more to find.
            self._add_last(self._trimmed(wait), posted, bool(wait.record and (wait.label or is_open)))
        for key, word in posted.words.items():
            if posted.message.as_of is None:
                self._add_last(Wait(key, 0, None, None, None, word.time), posted, False)
        for erasure in reversed(posted.message.erasures if is_open else ()):
            board.erasures.setdefault(erasure.key, (erasure, posted.offset))

    def _add_last(self, wait: Wait, posted: Posted, is_open: bool) -> None:
        last = self._last.get(wait.key)
        if last and wait.time <= last.time:
            return
        # A wait stands through later words of a lower time, such as that of the labeled event which it corrects.
        if last and posted.offset < last.heard and not (is_open and wait.time > last.highest):
            self._last[wait.key] = last._replace(highest=max(last.highest, wait.time))
            return
        heard, highest = (last.heard, max(last.highest, wait.time)) if last else (posted.message.heard, wait.time)
        self._last[wait.key] = _Last(wait.time, highest, heard, is_open)
        if is_open:
            self._board.begin_wait(wait, posted.offset)
        elif last and last.is_open:
            self._board.end_wait(wait.key)

    def _trimmed(self, wait: Wait) -> Wait:
        if "\0" not in wait.key or not wait.record:
            return wait
        return wait._replace(key=self._trimmed_key(wait.key, Record.from_json(wait.record).value or b""))

    def _add_verdicts(self, posted: Posted, offsets: Offsets, progress: int, is_recent: bool) -> None:
        """A label keeps the log's bytes, since its event may have been edited, or be read differently now."""
        message = posted.message
        verdicts = []
        for stored_key, last in posted.last_lessons().items():
            key = self._trimmed_key(stored_key, last.value)
            if key not in self._ledger.numbers and key in self._ledger.namesakes:
                self._drop_source(key, last.value)
            if is_recent or key in self._events:
                word = posted.words[stored_key]._replace(key=key)
                verdicts.append(Verdict.of(word, last, message, posted.offset, False))
        later = self._board.ranks(each.key for each in verdicts)
        standing = []
        for verdict in verdicts:
            key = verdict.key
            rival = later.get(key)
            if rival is None:
                standing.append(verdict._replace(heard=message.heard) if message.writer else verdict)
            elif posted.offset >= rival.heard and verdict.rank > rival.rank:
                standing.append(verdict._replace(heard=rival.heard))
            if key in self._events and key not in self._judged:
                partition, offset, _ = self._events[key]
                came_after = offset >= offsets.get(partition, offset + 1)
                self._judged[key] = came_after and not (is_recent and self._is_same_event(key, verdict.value))
        self._board.keep(standing, progress)

    def _drop_source(self, identifier: str, value: bytes) -> None:
        """A lesson of format 1 or 2 has no source in its key, so its event goes on without one."""
        for key in self._ledger.namesakes[identifier]:
            if key in self._events and key not in self._judged and self._is_same_event(key, value):
                self._ledger.drop_source(key)
                self._events[identifier] = self._events.pop(key)
                return

    def _is_same_event(self, key: str, value: bytes) -> bool:
        """Tell a repeat in another partition from an id that is used again."""
        number = self._ledger.numbers.get(key)
        if number is None or not value:
            return False
        values = [self._ledger.store.recall([number], 1)[number].first_value, value]
        own, judged = self._pipeline.codec.decode_stored(values)
        return not self._pipeline.model.fields.differ(own, judged, list(own | judged))

    def _erase(self, key: str, erasure: _Erasure) -> None:
        if key in self._events:
            self._erasures.setdefault(key, []).append(erasure)
            if key in self._ledger.numbers and erasure.follows(self._events[key]):
                self._ledger.store.erase(self._ledger.erase(key))

    def _erase_marked(self) -> None:
        """Take out the repeats of erased events, which were ignored when they came."""
        ledger = self._ledger
        for key in [key for key in self._events if id_hash(key) in ledger.marks] if ledger.marks else ():
            if (number := ledger.numbers.get(key)) is not None:
                value = ledger.store.recall([number], 1)[number].first_value
                if not ledger.marks_of(key).isdisjoint(self._pipeline.codec.marks(key, value)):
                    ledger.store.erase(ledger.erase(key))

    def _tell_ledger(self) -> None:
        keys = [key for key, was_earlier in self._judged.items() if not was_earlier]
        for portion in verdict_portions(self._board.verdicts(keys)):
            self._board.tell_ledger(portion)
        self._board.mark_told(key for key in self._judged if key in self._ledger.numbers)


def _unanswered_erasures(unsettled: Iterable[Posted]) -> set[tuple[str, int, int]]:
    """Return the topic, partition and offset of each erasure whose event no worker has found yet.

    A rebuild must leave these to the exchange. Applied in silence, one would be settled with no trace in the log,
    and its event would be back at the next owner of that partition.
    """
    erasures: list[Wait] = []
    answered: dict[str, int] = {}  # the latest time, by id
    # Nothing is settled in a log of format 2, or in one without [feedback], but neither has such erasures.
    for posted in takewhile(lambda each: each.message.writer or not each.message.offsets, unsettled):
        erasures += posted.message.erasures
        for word in posted.words.values():
            if word.is_erased:
                answered[id_of(word.key)] = max(word.time, answered.get(id_of(word.key), 0))
    return {
        Record.from_json(each.record)[:3]
        for each in erasures
        if each.record and answered.get(id_of(each.key), 0) < each.time
    }


def _in_order_of_effect(newest_first: Iterable[Posted]) -> Iterator[Posted]:
    """`retrain` restates the labels as of when it began, which must not override those that came while it ran."""
    held: list[Posted] = []
    for posted in newest_first:
        while held and posted.offset < (held[0].message.as_of or 0):
            yield held.pop(0)
        if posted.message.as_of is None:
            yield posted
        else:
            held.append(posted)
    yield from held
