"""The ledger's storage. Rows are keyed by arrival, so writes go to one end of a table and deletes to the other.

Events are stored in pages of a few kilobytes, since SQLite takes longer over a row than the model over an event.
"""

import sqlite3
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from crc32c import crc32c

from streamnb.model.compiled import Array
from streamnb.model.plan import Taught
from streamnb.pipeline.ledger import Entry, Waiting
from streamnb.records import Record

# A page's data is its saved arrays, and then its keys as a JSON list and each of its events, with NUL between.
# A label that was corrected or retracted keeps its row, with the clock at which it `ended`, for `rewind`.
# Events before `oldest` have expired. What was saved before `first_valid` belongs to a model since replaced.
SCHEMA = """
CREATE TABLE pages (
    last INTEGER PRIMARY KEY, size INTEGER, channels INTEGER, classes INTEGER, checksum INTEGER, data BLOB
);
CREATE TABLE labels (
    number INTEGER, clock INTEGER, ended INTEGER, label TEXT, weight REAL, age REAL, receipt BLOB,
    PRIMARY KEY (number, clock)
) WITHOUT ROWID;
CREATE TABLE waiting (key TEXT PRIMARY KEY, due INTEGER, label TEXT, weight REAL, partition INTEGER, record BLOB);
CREATE TABLE bounds (oldest INTEGER, first_valid INTEGER);
INSERT INTO bounds VALUES (0, 0);
"""
_PAGE_BYTES = 3600
_RECALL = """
SELECT value, pages.*, label, weight, clock, age, receipt, ended FROM json_each(?)
LEFT JOIN pages ON last = (SELECT min(last) FROM pages WHERE last >= value)
LEFT JOIN labels ON number = value
"""


class SqliteLedger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._oldest = self._first_valid = 0
        self.changes = 0  # bytes written since the last checkpoint, roughly

    @classmethod
    def temporary(cls) -> "SqliteLedger":
        """On disk, and gone when the process is."""
        database = sqlite3.connect("", isolation_level=None)
        database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = FAST; {SCHEMA} BEGIN;")
        return cls(database)

    def index(self) -> tuple[int, list[str]]:
        self._oldest, self._first_valid = self._database.execute("SELECT * FROM bounds").fetchone()
        keys, end = list[str](), self._oldest
        for last, size, channels, classes, checksum, data in self._database.execute("SELECT * FROM pages"):
            start = _texts_start(last, size, channels, classes, checksum, data)
            keys += orjson.loads(data[start : data.index(0, start)])[end - last - 1 :]
            end = last + 1
        if len(keys) != end - self._oldest:
            raise sqlite3.DatabaseError("a page of the ledger is missing")
        return self._oldest, keys

    def add(self, first: int, keys: list[str], values: list[bytes], saved: Array) -> None:
        arrays, (_, channels, classes), pages = saved.tobytes(), saved.shape, []
        width, total = 4 * channels * classes, len(arrays) + sum(map(len, values)) + sum(map(len, keys))
        step = max(_PAGE_BYTES * len(keys) // max(total, 1), 1)
        for low in range(0, len(keys), step):
            high = min(low + step, len(keys))
            data = b"\0".join([arrays[low * width : high * width] + orjson.dumps(keys[low:high]), *values[low:high]])
            shape = first + high - 1, high - low, channels, classes
            pages.append((*shape, _checksum(*shape, data), data))
        self._database.executemany("INSERT INTO pages VALUES (?, ?, ?, ?, ?, ?)", pages)
        self.changes += total

    def recall(self, numbers: list[int]) -> dict[int, Entry]:
        entries: dict[int, Entry] = {}
        for row in self._database.execute(_RECALL, (orjson.dumps(numbers).decode(),)):
            number, last, size, channels, classes, checksum, data, label, weight, clock, age, receipt, ended = row
            if number not in entries:
                start, place = _texts_start(last, size, channels, classes, checksum, data), number - last + size - 1
                saved = None
                if start and number >= self._first_valid:
                    saved = np.ndarray((channels, classes), "<f4", data, 4 * channels * classes * place)
                value = data[start:].split(b"\0", place + 2)[place + 1]
                entries[number] = Entry(number, value, saved, None, label is not None)
            if label is not None and ended is None:
                entries[number].taught = Taught(label, weight, clock, age, receipt)
        return entries

    def relabel(self, labels: dict[int, Taught | None], clock: int) -> None:
        self._database.execute(
            "UPDATE labels SET ended = ? WHERE number IN (SELECT value FROM json_each(?)) AND ended IS NULL",
            (clock, orjson.dumps(list(labels)).decode()),
        )
        self._database.executemany(
            "REPLACE INTO labels VALUES (?, ?, NULL, ?, ?, ?, ?)",
            [(number, t.clock, t.label, t.weight, t.age, t.receipt) for number, t in labels.items() if t],
        )
        # A label that came and went within the batch still leaves its mark, so that it is not graded again.
        self._database.executemany(
            "INSERT OR IGNORE INTO labels SELECT ?2, ?1 - 1, ?1, '', 0, 0, NULL"
            " WHERE NOT EXISTS (SELECT 1 FROM labels WHERE number = ?2)",
            [(clock, number) for number, taught in labels.items() if not taught],
        )
        self.changes += 256 * len(labels)

    def forget_before(self, number: int) -> None:
        if number > self._oldest:
            self._oldest = number
            self._database.execute("UPDATE bounds SET oldest = ?", (number,))
            self._database.execute("DELETE FROM pages WHERE last < ?", (number,))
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
        first, keys = self.index()
        standing = self._database.execute("SELECT number, label, weight, age FROM labels WHERE ended IS NULL")
        return ((keys[number - first], *rest) for number, *rest in standing)

    def rewind(self, clock: int) -> None:
        """Hold just the labels that stood when the model's clock read `clock`."""
        self._database.execute("DELETE FROM labels WHERE clock >= ?", (clock,))
        self._database.execute("UPDATE labels SET ended = NULL WHERE ended > ?", (clock,))
        self._database.execute("UPDATE bounds SET first_valid = (SELECT ifnull(max(last) + 1, 0) FROM pages)")

    def close(self) -> None:
        self._database.close()


def _checksum(last: int, size: int, channels: int, classes: int, data: bytes) -> int:
    return crc32c(data, (last + size * (1 + channels * classes)) % 2**32)


def _texts_start(last: int, size: int, channels: int, classes: int, checksum: int, data: bytes) -> int:
    """Checks a page, and says where its arrays end."""
    if type(data) is not bytes or checksum != _checksum(last, size, channels, classes, data):
        raise sqlite3.DatabaseError("a page of the ledger does not match its checksum")
    return 4 * size * channels * classes
