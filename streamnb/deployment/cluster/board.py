"""What a worker knows of the whole cluster's feedback, by id. All of it comes from the log.

- A *verdict* is the last word on an event, with the event if it has had a label. Verdicts are kept while the cluster
  reads `feedback.window` offsets of input. They let any worker join a correction, or know a repeat.
- A *wait* is a label or a retraction whose worker did not hold its event.
- An *erasure* is for every worker that holds its event, so no later word replaces it.
- A *sweeping* verdict is on a lot or a span. It is kept until this worker has applied it to its own events.

The bulky parts are in a temporary file.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
import orjson

from streamnb.deployment.cluster.lessons import Delivered
from streamnb.deployment.cluster.messages import Lessons, LoggedVerdict, Rank, ReplacedLabel, Wait, Word
from streamnb.deployment.portions import in_portions
from streamnb.model.ops import AppliedLabel
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.join.lot_store import Scope
from streamnb.records import Record

UNHEARD = 2**62  # the offset of this worker's own word, until it comes back from the log
_SETUP = """
PRAGMA journal_mode = OFF; PRAGMA secure_delete = FAST;
CREATE TABLE verdicts (
    key TEXT UNIQUE, time INTEGER, writer INTEGER, source TEXT, offset INTEGER, is_told INTEGER, value BLOB,
    label TEXT, weight REAL, epoch INTEGER, age REAL, progress INTEGER, heard INTEGER, scope INTEGER
);
CREATE INDEX by_progress ON verdicts (progress);
CREATE TABLE waits (key TEXT PRIMARY KEY, record BLOB);
CREATE TABLE lent (number INTEGER PRIMARY KEY);
CREATE TABLE sweeping (offset INTEGER, place INTEGER, verdict BLOB, PRIMARY KEY (offset, place));
BEGIN;
"""
_PORTION_BYTES = 2**22
_NO_LABEL = (None,) * 4
_KEEP = "REPLACE INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Verdict(NamedTuple):
    key: str
    time: int
    writer: int
    source: str
    offset: int  # in the log
    is_told: bool  # to the ledger, which may since have forgotten or erased the event
    value: bytes
    label: ReplacedLabel | None
    heard: int = UNHEARD  # in a rebuild, where its rivals begin
    scope: int = 0

    @classmethod
    def of(cls, word: Word, last: Delivered, message: Lessons, offset: int, is_told: bool) -> "Verdict":
        value = b"" if last.lesson.erases else last.value
        label = last.standing(message.epoch)
        scope = last.lesson.scope
        return cls(word.key, word.time, message.writer, word.source, offset, is_told, value, label, UNHEARD, scope)

    @property
    def rank(self) -> Rank:
        return self.time, self.writer

    @property
    def size(self) -> int:
        """Roughly its bytes in memory."""
        return len(self.value) + 400


class Waiting(NamedTuple):
    wait: Wait  # without its record
    source: str
    offset: int  # in the log

    @property
    def time(self) -> int:
        return self.wait.time


def source_of(topic: str, partition: int) -> str:
    return f"{topic}:{partition}"


class Board:
    def __init__(self, ledger: Ledger, window: int) -> None:
        self.ledger = ledger
        self.window = window
        self.waits: dict[str, Waiting] = {}  # oldest first
        self.erasures: dict[str, tuple[Wait, int]] = {}  # each with its offset in the log, oldest first
        self.last_word_at = -1  # the offset of the last message with any of these
        self.sweeping = 0  # how many there are
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(_SETUP)

    def verdicts(self, keys: Iterable[str], only_untold: bool = False) -> Iterator[Verdict]:
        query = "SELECT verdicts.* FROM json_each(?) AS wanted JOIN verdicts ON verdicts.key = wanted.value"
        rows = self._database.execute(query + only_untold * " WHERE NOT is_told", (_as_json(keys),))
        for key, time, writer, source, offset, is_told, value, label, weight, epoch, age, _, heard, scope in rows:
            standing = None if label is None else ReplacedLabel(label, weight, epoch, age)
            yield Verdict(key, time, writer, source, offset, is_told, value, standing, heard, scope)

    def ranks(self, keys: Iterable[str]) -> dict[str, Verdict]:
        """Return verdicts without their events and labels."""
        query = (
            "SELECT verdicts.key, time, writer, source, offset, is_told, x'', NULL, heard, scope"
            " FROM json_each(?) AS wanted JOIN verdicts ON verdicts.key = wanted.value"
        )
        return {row[0]: Verdict._make(row) for row in self._database.execute(query, (_as_json(keys),))}

    def keep(self, verdicts: Iterable[Verdict], progress: int) -> None:
        """`progress` is the sum of the input's offsets when they were given."""
        rows = ((*each[:7], *(each.label or _NO_LABEL), progress, each.heard, each.scope) for each in verdicts)
        self._database.executemany(_KEEP, rows)

    def forget_old(self, progress: int) -> None:
        self._database.execute("DELETE FROM verdicts WHERE progress < ?", (progress - self.window,))

    def mark_told(self, keys: Iterable[str]) -> None:
        query = "UPDATE verdicts SET is_told = 1 WHERE key IN (SELECT value FROM json_each(?))"
        self._database.execute(query, (_as_json(keys),))

    def lend(self, verdicts: list[Verdict]) -> None:
        """Have the ledger remember the events of these verdicts, which are other workers'."""
        ledger = self.ledger
        first = ledger.next_number
        self._database.executemany("INSERT INTO lent VALUES (?)", [(ledger.enter(each.key),) for each in verdicts])
        self._database.execute("DELETE FROM lent WHERE number < ?", (ledger.oldest_number,))
        ledger.store.add(first, [each.key for each in verdicts], [each.value for each in verdicts], None)

    def tell_ledger(self, verdicts: Iterable[Verdict]) -> None:
        """Give the events that the ledger holds these labels."""
        store = self.ledger.store
        labels: dict[int, AppliedLabel | None] = {}
        values = {}
        scopes = {}
        for verdict in verdicts:
            number = self.ledger.numbers.get(verdict.key)
            # An event that never had a label must not pass for one that did, or erasing it would put it in the log.
            if number is not None and (verdict.label or verdict.value or store.recall([number], 1)[number].applied):
                labels[number] = AppliedLabel(*verdict.label) if verdict.label else None
                scopes[number] = Scope(verdict.scope)
                if verdict.value:
                    values[number] = verdict.value
        if labels:
            store.relabel(labels, 0, values)
            store.rescope(scopes, 0)
        if values and not self.ledger.replaces:  # a lent event may have been filled in by its own worker
            query = "SELECT number FROM lent WHERE number IN (SELECT value FROM json_each(?))"
            for (number,) in self._database.execute(query, (_as_json(values),)).fetchall():
                store.replace(number, values[number], None, 0, False)

    def begin_wait(self, wait: Wait, offset: int) -> None:
        assert wait.record
        self.waits.pop(wait.key, None)
        self.waits[wait.key] = Waiting(wait._replace(record=None), source_of(*wait.record[:2]), offset)
        self._database.execute("REPLACE INTO waits VALUES (?, ?)", (wait.key, orjson.dumps(wait.record)))

    def end_wait(self, key: str) -> None:
        del self.waits[key]
        self._database.execute("DELETE FROM waits WHERE key = ?", (key,))

    def waiting_record(self, key: str) -> Record:
        (data,) = self._database.execute("SELECT record FROM waits WHERE key = ?", (key,)).fetchone()
        return Record.from_json(orjson.loads(data))

    def add_sweeping(self, verdicts: list[LoggedVerdict], offset: int) -> None:
        rows = [(offset, place, msgspec.json.encode(each)) for place, each in enumerate(verdicts)]
        self.sweeping += self._database.executemany("INSERT OR IGNORE INTO sweeping VALUES (?, ?, ?)", rows).rowcount

    def first_sweeping(self, most: int) -> Iterator[LoggedVerdict]:
        """Yield them in the order of the log."""
        rows = self._database.execute("SELECT verdict FROM sweeping ORDER BY offset, place LIMIT ?", (most,))
        return (msgspec.json.decode(data, type=LoggedVerdict) for (data,) in rows)

    def drop_sweeping(self, count: int) -> None:
        first = "SELECT rowid FROM sweeping ORDER BY offset, place LIMIT ?"
        self.sweeping -= self._database.execute(f"DELETE FROM sweeping WHERE rowid IN ({first})", (count,)).rowcount

    def close(self) -> None:
        self._database.close()


def verdict_portions(verdicts: Iterable[Verdict]) -> Iterator[list[Verdict]]:
    """Yield lists whose events take little memory."""
    return in_portions(verdicts, lambda verdict: len(verdict.value), _PORTION_BYTES)


def _as_json(keys: Iterable[str | int]) -> str:
    return orjson.dumps(list(keys)).decode()
