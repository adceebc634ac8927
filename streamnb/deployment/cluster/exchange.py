"""Bringing feedback to its event, whatever partitions their producers chose. Events never move.

The way is the cluster's log, which every worker reads anyway. The rules, and why:

1. *Feedback is joined where it is read, if it can be.* Every worker keeps the cluster's recent verdicts (`board.py`),
   so it can correct or retract any label, and knows a labeled event that comes again.
2. *Other feedback waits in the log*, and whoever holds its event, now or later, joins it as a batch of its own. That
   needs no cursor: a wait is open until the log says otherwise, so a partition's new owner finds it too.
3. *Of the words on one event, the highest rank stands.* A word's *time* is its record's timestamp, so a label from a
   partition that lags cannot undo its own correction. It is raised above a word that is known to be earlier: one
   from the same partition, or one that is settled. Workers that speak at once are told apart by `rivals.py`. So it is
   harmless if two of them hold an event, and both answer.
4. *A repeat is a word too*, though it teaches nothing. It must outrank a correction that came before it, and lags.
5. *An erasure is never outranked.* Its event's marks go to every worker, since a repeat may come to any. They go again
   with each such repeat, so that a rebuild which reads the repeat also meets them.
6. *An offset of the log is settled* once every partition's owner has heard the log that far, answered it, and read
   all the input that there was by then. Only then may a label give up waiting, however far one worker runs ahead.
7. *A word that no feedback on its event asked for ranks just above the one that stands*, and so below any other that
   is on its way. Such are those of a piece that changes what a label teaches, and of a verdict on a lot or a span.
8. *Such a verdict goes to every worker*, which applies it to its own events in the order of the log, as an answer.
"""

import math
import secrets
import time
from collections.abc import Callable, Collection, Iterable
from itertools import islice, takewhile
from typing import NamedTuple

from streamnb.deployment.cluster.board import UNHEARD, Board, Verdict, source_of, verdict_portions
from streamnb.deployment.cluster.lessons import Delivered, Posted, packed, replaced, restated
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.messages import NO_RANK, Lessons, LoggedVerdict, Wait, Word
from streamnb.deployment.cluster.replica import MOST_SOURCES
from streamnb.deployment.portions import in_portions
from streamnb.pipeline.join.joined import Joined, Repeat
from streamnb.pipeline.join.ledger import id_hash
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.results import Results
from streamnb.records import DeadLetter, Offsets, Partition, Record
from streamnb.schema.decoded import Decoded
from streamnb.schema.sources import id_of
from streamnb.schema.values import class_key

TICKS = 1024  # of a word's time in a millisecond, which leaves room to raise it
_ANSWERED_RECORDS = 2000  # in one batch
_ANSWERED_BYTES = 2**22
_SETTLE_SECONDS = 0.5
_UNHEARD_BYTES = 2**25


class _Said(NamedTuple):
    """The last feedback on an event in the present batch."""

    record: Record
    is_retraction: bool


class _Promise(NamedTuple):
    """An offset of the log that this worker can settle once it has read its input to `ends`."""

    offset: int
    ends: Offsets


class Exchange:
    def __init__(self, pipeline: Pipeline, board: Board, log: ClusterLog, records_to_wait: int) -> None:
        self.board = board
        self._pipeline = pipeline
        self._ledger = board.ledger
        self._ledger.sources_elsewhere = log.replica.sources
        self._lots = pipeline.joiner.lots
        if self._lots:
            self._lots.is_shared = True
        self._log = log
        self._records_to_wait = records_to_wait
        self.writer = 1 + secrets.randbits(62)
        self._owned: list[Partition] = []
        self._is_alone = False
        self._unheard: dict[str, Verdict] = {}  # this worker's own, on their way through the log
        self._unheard_bytes = 0
        self._due: dict[str, int] = {}  # the count of records at which each of its own waiting labels gives up
        self._silent: dict[str, None] = {}  # waiting retractions, which end with no dead letter
        self._to_answer: dict[str, None] = {}  # waits whose events it holds
        self._to_erase: dict[str, None] = {}
        self._promise: _Promise | None = None
        self._promised_at = -math.inf
        self._settled = 0  # by this worker
        # Of the present batch.
        self._answering: dict[str, int] = {}  # the time of each record, if they are from the log
        self._sweeping = 0  # how many of its records are verdicts from the log
        self._passed_on: list[LoggedVerdict] = []
        self._said: dict[str, _Said] = {}
        self._implied: dict[str, None] = {}  # the keys of events whose verdicts may have changed, with no feedback
        self._erasures: dict[str, Record] = {}
        self._marks: set[tuple[int, int]] = set()
        self._rows: list[int] = []  # digests

    @property
    def waiting_labels(self) -> int:
        return len(self._due)

    @property
    def has_answers(self) -> bool:
        return bool(self._owned and (self._to_answer or self._to_erase or self.board.sweeping))

    @property
    def may_keep_others_events(self) -> bool:
        """Whether those of a partition that it has lost do no harm. They would, if they lacked their later pieces."""
        return not (self._lots or self._ledger.has_met_pieces)

    @property
    def is_far_ahead(self) -> bool:
        """Whether it must hear its own words before it says more. An open transaction can hold up the log."""
        return self._unheard_bytes > _UNHEARD_BYTES

    @property
    def has_to_settle(self) -> bool:
        return bool(self._owned) and self.board.last_word_at >= self._settled

    def assign(self, owned: list[Partition], partitions: list[Partition]) -> None:
        """Take up the waits of a new share of `partitions`. The ledger and the board must be up to date."""
        board = self.board
        self._owned = owned
        self._is_alone = len(owned) == len(partitions)
        self._promise = None
        self._settled = self._log.replica.meta.settled
        # The first partition's owner also sees to labels whose own partition is no longer read.
        others = {source_of(*each) for each in partitions if each not in owned}
        own = {source_of(*each) for each in owned}
        due = self._ledger.records + self._records_to_wait
        self._due = {
            key: min(self._due.get(key, due), due)
            for key, each in board.waits.items()
            if each.wait.label and (each.source in own or (each.source not in others and partitions[0] in owned))
        }
        self._due = dict(sorted(self._due.items(), key=lambda item: item[1]))
        self._silent = {key: None for key, each in board.waits.items() if not each.wait.label}
        self._to_answer = {key: None for key in board.waits if self._ledger.may_hold(key)}

    def erase_later(self, keys: Iterable[str]) -> None:
        self._to_erase |= dict.fromkeys(keys)

    def hear(self, posted: Posted) -> None:
        """Take in a message of the log, once the replica has."""
        message = posted.message
        board = self.board
        if message.words or message.waits or message.erasures or message.verdicts:
            board.last_word_at = posted.offset
        if message.verdicts and self._lots:
            board.add_sweeping([each for each in message.verdicts if each.record], posted.offset)
        if message.words:
            self._hear_words(posted)
        if message.writer == self.writer:
            for wait in message.waits:
                if (waiting := board.waits.get(wait.key)) and waiting.time == wait.time and wait.record:
                    board.waits[wait.key] = waiting._replace(offset=posted.offset)
        elif message.waits:
            self._hear_waits(posted)
        for erasure in message.erasures:
            board.erasures.pop(erasure.key, None)
            board.erasures[erasure.key] = erasure, posted.offset
            if self._ledger.may_hold(erasure.key) and message.writer != self.writer:
                self._to_erase[erasure.key] = None
        for hashed_id, digest in message.marks if message.writer != self.writer else ():
            self._ledger.mark(hashed_id, [digest])
        if message.settles is not None:
            self._forget_settled()

    def answers(self) -> list[Record]:
        """Return a batch of the waiting feedback whose events this worker holds. Verdicts go first, then erasures."""
        board = self.board
        if board.sweeping:
            sweeping = (Record.from_json(each.record or []) for each in board.first_sweeping(_ANSWERED_RECORDS))
            first = next(in_portions(sweeping, lambda record: len(record.value or b""), _ANSWERED_BYTES))
            self._sweeping = len(first)
            return first
        is_erasing = bool(self._to_erase)
        keys = self._to_erase or self._to_answer
        records: list[Record] = []
        size = 0
        for key in list(islice(keys, _ANSWERED_RECORDS)):
            if not self._ledger.may_hold(key) or key not in (board.erasures if is_erasing else board.waits):
                del keys[key]
                continue
            wait = board.erasures[key][0] if is_erasing else board.waits[key].wait
            records.append(Record.from_json(wait.record) if wait.record else board.waiting_record(key))
            self._answering[key] = wait.time
            size += len(records[-1].value or b"")
            if size > _ANSWERED_BYTES:
                break
        return records

    @property
    def is_answering(self) -> bool:
        return bool(self._answering or self._sweeping)

    def put_back(self, kept: int) -> None:
        self._sweeping = min(self._sweeping, kept)
        self._answering = dict(islice(self._answering.items(), kept))

    def before_join(self, decoded: Decoded) -> None:
        """Tell the ledger of the verdicts that this slice's feedback is about, and lend it their events."""
        ledger = self._ledger
        if self._lots:
            self._lots.passes_verdicts_on = not self._sweeping
        rows = _feedback_rows(decoded, len(decoded.labels))
        if self._answering and decoded.weights:  # a wait keeps a weight that its latest record may not state
            for row in rows:
                if waiting := self.board.waits.get(decoded.keys[row]):
                    decoded.weights[row] = decoded.weights[row] or waiting.wait.weight
        if ledger.replaces:  # a bare label is about the event's latest version, which only its own worker has
            has_features = self._pipeline.model.fields.has_feature_value
            rows = [
                row
                for row in rows
                if decoded.keys[row] in ledger.numbers
                or not decoded.labels[row]
                or has_features(decoded.events.rows[row])
            ]
        keys = {decoded.keys[row]: None for row in rows if decoded.keys[row] not in self._unheard}
        told = []
        for verdicts in verdict_portions(self.board.verdicts(keys, only_untold=True) if keys else ()):
            lent = [each for each in verdicts if each.value and each.key not in ledger.numbers]
            self.board.lend(lent)
            for each in lent:
                if each.key in self.board.erasures and each.time <= self.board.erasures[each.key][0].time:
                    self._to_erase[each.key] = None
            self.board.tell_ledger(verdicts)
            told += [each.key for each in verdicts]
        if told:
            self.board.mark_told(told)

    def after_join(self, decoded: Decoded, joined: Joined, _: object) -> None:
        """Note the slice's feedback, and the events that other feedback has been waiting for."""
        board = self.board
        rejected = {letter.record[:3] for letter in joined.dead}
        for row in _feedback_rows(decoded, joined.records):
            record = decoded.batch.record(row)
            if record[:3] not in rejected:
                self._said[decoded.keys[row]] = _Said(record, row in decoded.retractions)
                if row in decoded.erasures:
                    self._erasures[decoded.keys[row]] = record
        self._implied |= dict.fromkeys(each.key for each in joined.relabeled.values())
        self._implied |= dict.fromkeys(self._ledger.key_of(n) for n in joined.scopes if n >= self._ledger.oldest_number)
        for row, verdict in joined.passed_on.items():
            record = decoded.batch.record(row)
            self._passed_on.append(LoggedVerdict(verdict, record.timestamp, source_of(*record[:2]), record.as_json()))
        filled = (op for op, piece in joined.pieces.items() if piece.was_labeled and piece.names)
        self._implied |= dict.fromkeys(decoded.keys[joined.rows[op]] for op in filled)
        self._rows += [digest for row, digest in joined.digests.items() if decoded.batch.is_a_files_row(row)]
        if joined.erased:
            self._marks.update((id_hash(joined.erased.key), digest) for digest in joined.erased.marks)
        for key in decoded.keys[: joined.records] if joined.repeats[Repeat.ERASED] else ():
            self._marks.update((id_hash(key), digest) for digest in self._ledger.marks_of(key))
        if not board.waits and not board.erasures:
            return
        for row in map(joined.rows.__getitem__, joined.new_events):
            for key in dict.fromkeys([decoded.keys[row], id_of(decoded.keys[row])]):  # feedback need not name a source
                if key in board.waits:
                    self._to_answer[key] = None
                if key in board.erasures and was_overtaken(decoded.batch.record(row), board.erasures[key][0]):
                    self._to_erase[key] = None

    def conclude(self, results: Results, lessons: list[Delivered]) -> tuple[Lessons, bytes]:
        """Rank the batch's feedback, and return the message that says what stands of it, with its body."""
        said = Lessons(epoch=self._log.replica.epoch, writer=self.writer, marks=sorted(self._marks), rows=self._rows)
        known = self._log.replica.sources
        said.sources = sorted(self._ledger.sources.keys() - known) if len(known) < MOST_SOURCES else []
        said.verdicts = self._passed_on
        lessons = self._with_scopes(lessons)
        last_lessons = {each.lesson.key: each for each in lessons}
        verdicts = self._ranks(self._said.keys() | self._implied.keys())
        erased = set(results.erased)
        outranked = set()

        def say(word: Word) -> None:
            if word.key not in last_lessons:
                lessons.append(last_lessons.setdefault(word.key, self._with_scopes([self._as_it_stands(word.key)])[0]))
            said.words.append(word)
            own = Verdict.of(word, last_lessons[word.key], said, UNHEARD, True)
            self._unheard_bytes += own.size - (self._unheard[word.key].size if word.key in self._unheard else 0)
            self._unheard[word.key] = own

        for key, (record, _) in self._said.items():
            verdict = verdicts.get(key)
            is_held = key in last_lessons or key in self._ledger.numbers or key in erased
            moment = self._time_of(key, verdict, is_held)
            if verdict and verdict.time > moment:
                outranked.add(key)
                continue
            if is_held:
                source = source_of(record.topic, record.partition)
                is_erased = key in erased and key not in self._ledger.numbers
                word = Word(key, moment, source, verdict.rank if verdict else NO_RANK, is_erased)
                say(word)
            self._pass_on(key, moment, is_held, said, results)
        for key in [key for key in self._implied if key not in self._said]:
            verdict = verdicts.get(key)
            if key in last_lessons or key in self._ledger.numbers:
                say(Word(key, verdict.time + 1, verdict.source, verdict.rank) if verdict else Word(key, 1))
        self._take_back(outranked)
        self._end_batch(said)
        self._give_up_waiting(said, results)
        message, body = packed(each for each in lessons if each.lesson.key not in outranked)
        said.lessons = message.lessons
        return said, body

    def settles(self, offsets: Offsets, ends: Callable[[list[Partition]], Offsets], hurry: bool) -> int | None:
        """Return the offset of the log that this worker can newly settle, having read its input to `offsets`."""
        is_due = hurry or time.monotonic() - self._promised_at >= _SETTLE_SECONDS
        if is_due and self._promise is None and self.has_to_settle:
            self._promise = _Promise(self._log.heard, ends(self._owned))
            self._promised_at = time.monotonic()
        promise = self._promise
        if promise is None or self.has_answers or any(offsets[each] < end for each, end in promise.ends.items()):
            return None
        self._promise = None
        self._settled = promise.offset
        return promise.offset

    def _ranks(self, keys: Collection[str]) -> dict[str, Verdict]:
        ranks = self.board.ranks(keys) if keys else {}
        for key in keys:
            if (own := self._unheard.get(key)) and (key not in ranks or own.rank > ranks[key].rank):
                ranks[key] = own
        return ranks

    def _time_of(self, key: str, verdict: Verdict | None, is_held: bool) -> int:
        """Return the time of the batch's word on an event: above every word that came before it, and no other."""
        record = self._said[key].record
        stated = self._answering.get(key, record.timestamp * TICKS)
        source = source_of(record.topic, record.partition)
        is_final = key in self._answering or key in self._erasures
        settled = self._log.replica.meta.settled
        moment = max(stated, 1)
        # A label that has waited for a labeled event corrects it, however long ago that was settled.
        for other, before in ((verdict, settled), (self.board.waits.get(key), 0 if is_held else settled)):
            if other and (is_final or other.offset < before or other.source == source or other.time < stated + TICKS):
                moment = max(moment, other.time + 1)
        return moment

    def _pass_on(self, key: str, moment: int, is_held: bool, said: Lessons, results: Results) -> None:
        """End the wait that the batch's word on an event replaces, and ask of other workers what is left to do."""
        record, is_retraction = self._said[key]
        if (erasure := self._erasures.get(key)) and not self._answering and not self._is_alone:
            said.erasures.append(Wait(key, erasure.partition, None, None, erasure.as_json(), moment))
        earlier = self.board.waits[key].wait if key in self.board.waits else None
        if earlier and earlier.time > moment:
            return
        if earlier:
            results.counters.outcomes["ignored"] += key in self._due and not self._answering
            self._end_wait(key, said)
        if early := self._ledger.waiting.get(key):
            is_same = earlier and earlier.label and class_key(earlier.label) == class_key(early.label)
            weight = early.weight or (earlier.weight if earlier and is_same else None)
            self._begin_wait(Wait(key, record.partition, early.label, weight, record.as_json(), moment + 1), said)
        elif is_retraction and not is_held and not self._is_alone:
            self._begin_wait(Wait(key, record.partition, None, None, record.as_json(), moment), said)

    def _as_it_stands(self, key: str) -> Delivered:
        number = self._ledger.numbers.get(key)
        if number is None:  # it was erased, and had never had a label
            gone = restated(key, None, b"")
            return gone._replace(lesson=gone.lesson._replace(erases=True))
        entry = self._ledger.store.recall([number], 1)[number]
        value = entry.value if entry.is_in_pieces and not entry.applied else entry.labeled_value
        return restated(key, replaced(entry.applied), value if entry.is_graded else b"")

    def _with_scopes(self, lessons: list[Delivered]) -> list[Delivered]:
        numbers = [self._ledger.numbers.get(each.lesson.key or "", -1) for each in lessons]
        if not (scopes := self._ledger.store.scopes(numbers)):
            return lessons
        return [
            each._replace(lesson=each.lesson._replace(scope=int(scopes.get(number, 0))))
            for each, number in zip(lessons, numbers)
        ]

    def _take_back(self, outranked: set[str]) -> None:
        """From the ledger, which has joined them."""
        own = [each for each in self._ranks(outranked).values() if each.offset == UNHEARD]
        if outranked:
            self.board.tell_ledger([*self.board.verdicts(outranked.difference(each.key for each in own)), *own])

    def _end_batch(self, said: Lessons) -> None:
        ledger = self._ledger
        for key in list(ledger.waiting):  # those that stand now wait in the log
            ledger.release(key)
        answered = self._to_erase or self._to_answer
        for key in self._answering:
            if answered is self._to_answer and key not in self._said:  # it was rejected
                self._end_wait(key, said)
            answered.pop(key, None)
        self._answering = {}
        if self._sweeping:
            self.board.drop_sweeping(self._sweeping)
        self._sweeping = 0
        self._passed_on = []
        self._said = {}
        self._implied = {}
        self._erasures = {}
        self._marks = set()
        self._rows = []

    def _give_up_waiting(self, said: Lessons, results: Results) -> None:
        ledger = self._ledger
        board = self.board

        def is_over(key: str) -> bool:
            is_settled = self._is_alone or board.waits[key].offset < self._log.replica.meta.settled
            return self._due[key] <= ledger.records and is_settled and key not in self._to_answer

        for key in list(islice(takewhile(is_over, self._due), _ANSWERED_RECORDS)):
            message = (
                f"no worker has an event with this id among its last {ledger.window:,} (feedback.window), "
                f"or got one within {self._records_to_wait:,} records (feedback.wait)"
            )
            letter = DeadLetter(board.waiting_record(key), "unknown_id", message)
            results.output.dead.append(letter)
            results.counters.outcomes["rejected"] += 1
            results.counters.reasons[letter.reason] += 1
            self._end_wait(key, said)
            results.size += len(letter.record.value or b"")
            if results.size > 8 * _ANSWERED_BYTES:
                break

    def _begin_wait(self, wait: Wait, said: Lessons) -> None:
        said.waits.append(wait)
        self._open(wait, UNHEARD)
        if wait.label:
            self._due[wait.key] = self._ledger.records + self._records_to_wait

    def _end_wait(self, key: str, said: Lessons) -> None:
        said.waits.append(self.board.waits[key].wait)
        self._close(key)

    def _open(self, wait: Wait, offset: int) -> None:
        self._due.pop(wait.key, None)
        self._silent.pop(wait.key, None)
        self.board.begin_wait(wait, offset)
        if not wait.label:
            self._silent[wait.key] = None
        if self._ledger.may_hold(wait.key):
            self._to_answer[wait.key] = None

    def _close(self, key: str) -> None:
        self.board.end_wait(key)
        for keys in (self._due, self._silent, self._to_answer):
            keys.pop(key, None)

    def _hear_words(self, posted: Posted) -> None:
        board = self.board
        message = posted.message
        is_own = message.writer == self.writer
        last_lessons = posted.last_lessons()
        known = board.ranks(posted.words)
        standing = []
        news = []  # to the ledger
        for key, word in posted.words.items():
            own = self._unheard.get(key)
            is_told = is_own or key in self._ledger.numbers
            verdict = Verdict.of(word, last_lessons[key], message, posted.offset, is_told)
            if own and own.rank == verdict.rank:
                self._unheard_bytes -= self._unheard.pop(key).size
            if key in known and known[key].rank > verdict.rank:
                continue
            standing.append(verdict)
            if not is_own and not (own and own.rank > verdict.rank):
                news.append(verdict)
            if key in board.waits and board.waits[key].time <= word.time:
                self._close(key)
        progress = sum(self._log.replica.progress.values())
        board.keep(standing, progress)
        board.forget_old(progress)
        board.tell_ledger(news)

    def _hear_waits(self, posted: Posted) -> None:
        verdicts = self._ranks({wait.key for wait in posted.message.waits})
        for wait in posted.message.waits:
            waiting = self.board.waits.get(wait.key)
            if waiting and waiting.time > wait.time:
                continue
            if wait.record and not (wait.key in verdicts and verdicts[wait.key].time >= wait.time):
                self._open(wait, posted.offset)
            elif waiting:
                self._close(wait.key)

    def _forget_settled(self) -> None:
        board = self.board
        settled = self._log.replica.meta.settled
        for key in [key for key in self._silent if board.waits[key].offset < settled]:
            self._close(key)
        for key in list(takewhile(lambda key: board.erasures[key][1] < settled, board.erasures)):
            del board.erasures[key]


def was_overtaken(event: Record, erasure: Wait) -> bool:
    """Whether an event that is read after its erasure was sent before it."""
    assert erasure.record
    return list(event[:2]) != erasure.record[:2] and event.timestamp <= erasure.time // TICKS


def _feedback_rows(decoded: Decoded, stop: int) -> list[int]:
    orders = decoded.retractions | decoded.erasures
    rows = (row for row, label in enumerate(islice(decoded.labels, stop)) if label is not None or row in orders)
    return [row for row in rows if decoded.keys[row] and not decoded.is_tombstone(row)]
