"""The inbox of a deployment with no Kafka: a log of records in the state directory.

It is a database of its own, since the checkpoint's has a transaction open between saves. The checkpoint holds the
number of the last record that it has applied, and only then are records removed. So each is applied exactly once.

Whatever writes to it, its opening and closing included, holds a file lock. SQLite's own locks are not enough: before
3.51.3 a checkpoint beside another connection's write can lose that write, and two that turn on WAL together can fail.
"""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import filelock

from streamnb import private
from streamnb.errors import StreamnbError
from streamnb.records import Record, Submitted

NAME = "inbox.sqlite"
MOST_WAITING = 500_000
_BATCH_RECORDS = 2000
_BATCH_BYTES = 2**22
_PROBE_MARGIN_BYTES = 2**16
_WAIT_SECONDS = 10
_SETUP = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS records (number INTEGER PRIMARY KEY AUTOINCREMENT, time INTEGER, value BLOB);
"""


class LocalInbox:
    """One thread may append while another reads, and so may other processes."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / NAME
        self._lock = filelock.FileLock(directory / f"{NAME}-lock", mode=private.FILE_MODE)
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._arrival = threading.Event()
        self._read_to: int | None = None  # known only where the worker is

    def check(self, records: Sequence[Submitted]) -> None:
        """It takes any record."""

    def append(self, records: Sequence[Submitted]) -> None:
        now = time.time_ns() // 10**6
        with self._appending() as writer:
            writer.executemany("INSERT INTO records VALUES (NULL, ?, ?)", [(now, each.value) for each in records])
        self._arrival.set()

    def probe(self, size: int) -> None:
        with self._appending() as writer:  # the number 0 uses up none of the records'
            writer.execute("INSERT INTO records VALUES (0, 0, zeroblob(?))", (size + _PROBE_MARGIN_BYTES,))
            writer.execute("DELETE FROM records WHERE number = 0")

    def end(self) -> int:
        """The number of the last record that was ever appended."""
        reader = self._opened()
        return _end(reader) if reader else 0

    def read(self, after: int, wait: float = 0) -> list[Record]:
        """The next records. Each one's offset is its number."""
        self._read_to = after
        self._arrival.clear()
        records = self._read(after)
        return records if records or not self._arrival.wait(wait) else self._read(after)

    def trim(self, through: int) -> None:
        reader = self._opened()
        if reader and reader.execute("SELECT 1 FROM records WHERE number <= ? LIMIT 1", (through,)).fetchone():
            with self._alone():
                with reader:
                    reader.execute("DELETE FROM records WHERE number <= ?", (through,))
                reader.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # or the log would keep an erased event's bytes

    def close(self) -> None:
        for connection in filter(None, (self._writer, self._reader)):
            with self._alone():
                connection.close()
        self._writer = self._reader = None

    def _alone(self) -> AbstractContextManager[object]:
        return self._lock.acquire(_WAIT_SECONDS, poll_interval=0.002)

    @contextmanager
    def _appending(self) -> Iterator[sqlite3.Connection]:
        self._writer = self._writer or self._connect()
        if self._read_to is not None and _end(self._writer) - self._read_to > MOST_WAITING:
            raise StreamnbError(f"over {MOST_WAITING:,} records are waiting to be processed")
        with self._alone(), self._writer:
            yield self._writer

    def _read(self, after: int) -> list[Record]:
        reader = self._opened()
        if reader is None:
            return []
        records = []
        size = 0
        rows = reader.execute("SELECT * FROM records WHERE number > ? LIMIT ?", (after, _BATCH_RECORDS))
        for number, moment, value in rows:
            records.append(Record("inbox", -1, number, moment, None, value, ()))
            size += len(value)
            if size > _BATCH_BYTES:
                break
        rows.close()
        return records

    def _opened(self) -> sqlite3.Connection | None:
        """A run that is sent nothing makes no file."""
        if self._reader is None and self._path.exists():
            self._reader = self._connect()
        return self._reader

    def _connect(self) -> sqlite3.Connection:
        with self._alone():
            connection = sqlite3.connect(private.database(self._path), timeout=_WAIT_SECONDS, check_same_thread=False)
            connection.executescript(_SETUP)
        return connection


def _end(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT ifnull(max(seq), 0) FROM sqlite_sequence").fetchone()[0])
