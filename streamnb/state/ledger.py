"""The ledger's storage. Rows are keyed by arrival, so writes go to one end of a table and deletes to the other."""

import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any
from zlib import crc32

import numpy as np
import orjson

from streamnb.model.plan import Taught
from streamnb.pipeline.ledger import Entry, Waiting
from streamnb.records import Record

# A label that was corrected or retracted keeps its row, with the clock at which it `ended`, for `rewind`.
SCHEMA = """
CREATE TABLE events (number INTEGER PRIMARY KEY, key TEXT, checksum INTEGER, classes INTEGER, saved BLOB, value BLOB);
CREATE TABLE labels (
    number INTEGER, clock INTEGER, ended INTEGER, label TEXT, weight REAL, age REAL, receipt BLOB,
    PRIMARY KEY (number, clock)
) WITHOUT ROWID;
CREATE TABLE waiting (key TEXT PRIMARY KEY, due INTEGER, label TEXT, weight REAL, partition INTEGER, record BLOB);
CREATE TABLE rewinds (first_valid INTEGER);
"""
_RECALL = """
SELECT checksum, classes, saved, value, label, weight, clock, age, receipt, ended
FROM events LEFT JOIN labels USING (number) WHERE number = ? ORDER BY ended IS NULL DESC LIMIT 1
"""


class SqliteLedger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._first_valid = 0  # what was saved for older events belongs to a model that has been replaced
        self.changes = 0  # bytes written since the last checkpoint, roughly

    @classmethod
    def temporary(cls) -> "SqliteLedger":
        """On disk, and gone when the process is."""
        database = sqlite3.connect("", isolation_level=None)
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = FAST; {SCHEMA} BEGIN;")
        return cls(database)

    def index(self) -> Iterator[tuple[int, str]]:
        self._first_valid = self._database.execute("SELECT max(first_valid) FROM rewinds").fetchone()[0] or 0
        return self._database.execute("SELECT number, key FROM events ORDER BY number")

    def add(self, events: Iterable[tuple[int, str, bytes, bytes, int]]) -> None:
        rows = [
            (number, key, crc32(value, crc32(saved)), classes, saved, value)
            for number, key, value, saved, classes in events
        ]
        self._database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        self.changes += sum([len(row[4]) + len(row[5]) + 64 for row in rows])

    def recall(self, number: int) -> Entry:
        row = self._database.execute(_RECALL, (number,)).fetchone()
        if row is None or not _is_intact(row[0], row[2], row[3]):
            raise sqlite3.DatabaseError("an event in the ledger does not match its checksum")
        _, classes, saved, value, *taught, ended = row
        usable = saved and number >= self._first_valid
        array = np.frombuffer(saved, np.float32).reshape(-1, classes) if usable else None
        labeled = taught[0] is not None
        return Entry(number, value, array, Taught(*taught) if labeled and ended is None else None, labeled)

    def relabel(self, changes: list[tuple[int, Taught | None]], clock: int) -> None:
        # Only a batch's last word on an event is kept: a checkpoint never falls inside a batch.
        latest = dict(changes)
        ended = [(clock, number) for number in latest]
        self._database.executemany("UPDATE labels SET ended = ? WHERE number = ? AND ended IS NULL", ended)
        self._database.executemany(
            "REPLACE INTO labels VALUES (?, ?, NULL, ?, ?, ?, ?)",
            [(number, t.clock, t.label, t.weight, t.age, t.receipt) for number, t in latest.items() if t],
        )
        # A label that came and went within the batch still leaves its mark, so that it is not graded again.
        self._database.executemany(
            "INSERT OR IGNORE INTO labels SELECT ?2, ?1 - 1, ?1, '', 0, 0, NULL"
            " WHERE NOT EXISTS (SELECT 1 FROM labels WHERE number = ?2)",
            [(clock, number) for number, taught in latest.items() if not taught],
        )
        self.changes += 256 * len(latest)

    def forget_before(self, number: int) -> None:
        self._database.execute("DELETE FROM events WHERE number < ?", (number,))
        self._database.execute("DELETE FROM labels WHERE number < ?", (number,))

    def waiting(self) -> Iterator[tuple[str, Waiting]]:
        rows = self._database.execute("SELECT key, due, label, weight, partition FROM waiting ORDER BY rowid")
        return ((key, Waiting(*rest)) for key, *rest in rows)

    def hold(self, key: str, waiting: Waiting, record: Record) -> None:
        data = orjson.dumps(record.as_json())
        self._database.execute("REPLACE INTO waiting VALUES (?, ?, ?, ?, ?, ?)", (key, *waiting, data))
        self.changes += len(data) + 64

    def release(self, key: str) -> Record:
        (data,) = self._database.execute("SELECT record FROM waiting WHERE key = ?", (key,)).fetchone()
        self._database.execute("DELETE FROM waiting WHERE key = ?", (key,))
        return Record.from_json(orjson.loads(data))

    def labels(self) -> Iterator[tuple[Any, ...]]:
        """Each standing label, as (key, label, weight, age)."""
        query = "SELECT key, label, weight, age FROM labels JOIN events USING (number) WHERE ended IS NULL"
        return self._database.execute(query)

    def rewind(self, clock: int) -> None:
        """Hold just the labels that stood when the model's clock read `clock`."""
        self._database.execute("DELETE FROM labels WHERE clock >= ?", (clock,))
        self._database.execute("UPDATE labels SET ended = NULL WHERE ended > ?", (clock,))
        self._database.execute("INSERT INTO rewinds SELECT max(number) + 1 FROM events")

    def is_damaged(self) -> bool:
        return not all(_is_intact(*row) for row in self._database.execute("SELECT checksum, saved, value FROM events"))

    def close(self) -> None:
        self._database.close()


def _is_intact(checksum: int, saved: Any, value: Any) -> bool:
    return type(saved) is type(value) is bytes and checksum == crc32(value, crc32(saved))
