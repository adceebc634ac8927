"""The checkpoint. Between checkpoints one SQLite transaction stays open and gathers the ledger's changes, so that
committing it saves the model, the ledger and the input positions in one step, or not at all."""

import hashlib
import io
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import orjson

from streamnb.errors import StateError, StreamnbError
from streamnb.model.compiled import Array
from streamnb.state.history import History
from streamnb.state.ledger import SCHEMA as LEDGER_SCHEMA
from streamnb.state.ledger import SqliteLedger

VERSION = 1
_FILE = "checkpoint.sqlite"
_SCHEMA = """
CREATE TABLE checkpoint (only INTEGER PRIMARY KEY, model BLOB, pipeline BLOB, facts BLOB, digest BLOB);
CREATE TABLE ancestors (number INTEGER PRIMARY KEY, digest BLOB, clock INTEGER);
"""
_ANCESTORS_KEPT = 100_000


class Damaged(StateError):
    pass


class Checkpoint(NamedTuple):
    model: bytes
    pipeline: dict[str, Array]
    facts: dict[str, Any]  # the config, the state's id, and each transport's positions


class Store:
    """A state directory, locked for writing."""

    def __init__(self, directory: Path, keep_days: float) -> None:
        self.directory = directory
        self.history = History(directory, keep_days)
        self._lock = filelock.FileLock(directory / "lock")
        with storage_errors(directory):
            directory.mkdir(parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise StateError(
                    f"another streamnb process is using {directory}. Stop it first, or give this one its own --state"
                ) from None
            try:
                self._database = _open(directory)
            except BaseException:
                self._lock.release()
                raise
        self.ledger = SqliteLedger(self._database)

    def load(self) -> Checkpoint | None:
        """The last checkpoint. Whatever the ledger has gathered since is dropped."""
        self._database.rollback()
        self._database.execute("BEGIN")
        return _read(self._database, self.directory)

    def save(self, checkpoint: Checkpoint, clock: int) -> None:
        buffer, arrays = io.BytesIO(), dict[str, Any](checkpoint.pipeline)
        np.savez(buffer, **arrays)
        parts = checkpoint.model, buffer.getvalue(), orjson.dumps(checkpoint.facts)
        digests = list(map(digest, parts))
        execute = self._database.execute
        execute("REPLACE INTO checkpoint VALUES (1, ?, ?, ?, ?)", (*parts, b"".join(digests)))
        last = execute("SELECT number, digest FROM ancestors ORDER BY number DESC LIMIT 1").fetchone() or (0, b"")
        if last[1] != digests[0]:
            execute("INSERT INTO ancestors VALUES (?, ?, ?)", (last[0] + 1, digests[0], clock))
            execute("DELETE FROM ancestors WHERE number <= ?", (last[0] - _ANCESTORS_KEPT,))
        self._database.commit()
        execute("BEGIN")
        self.ledger.changes = 0
        if clock:
            self.history.keep(checkpoint.model, time.time())

    def rewind(self, model: bytes) -> bool:
        """Make the ledger agree with a model that is being restored. Returns whether it is one of this state's own."""
        execute = self._database.execute
        found = execute("SELECT number, clock FROM ancestors WHERE digest = ?", (digest(model),)).fetchone()
        number, clock = found or (0, 0)
        execute("DELETE FROM ancestors WHERE number > ?", (number,))
        self.ledger.rewind(clock)
        return found is not None

    def is_damaged(self) -> bool:
        """Reads the whole file."""
        return bool(self._database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")

    def close(self) -> None:
        self._database.close()
        self._lock.release()


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=16).digest()


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """The last checkpoint, without the lock: a worker may be running."""
    if not (directory / _FILE).exists():
        return None
    with storage_errors(directory), closing(sqlite3.connect(directory / _FILE)) as database:
        return _read(database, directory) if _version(database, directory) else None


@contextmanager
def storage_errors(directory: Path) -> Iterator[None]:
    """Turn what SQLite and the file system raise into messages."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (OSError, sqlite3.DatabaseError, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorname", "")
        if isinstance(error, OSError) or code.startswith(_ENVIRONMENT_FAULTS):
            raise StreamnbError(
                f"storage failed: {error}. The last checkpoint in {directory} is intact; "
                "free some space or mend the disk or its permissions, then start again"
            ) from None
        raise _damaged(directory, str(error)) from None


_ENVIRONMENT_FAULTS = tuple(f"SQLITE_{name}" for name in ("FULL", "IOERR", "CANTOPEN", "READONLY", "BUSY", "PERM"))


def _damaged(directory: Path, cause: str) -> Damaged:
    earlier = [str(path) for _, path in History(directory, 0).models()]
    remedy = (
        f"These earlier models are kept, newest last: {', '.join(earlier)}. "
        "Run `streamnb restore CONFIG FILE` with one of them"
    )
    none = "No earlier model is kept; run `streamnb restore CONFIG FILE` with an exported one"
    return Damaged(f"the checkpoint {directory / _FILE} is damaged ({cause}). {remedy if earlier else none}")


def set_aside(directory: Path) -> Path:
    """Move a damaged checkpoint out of the way, keeping it."""
    aside = directory / f"damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    with filelock.FileLock(directory / "lock", timeout=0):
        aside.mkdir(exist_ok=True)
        for path in directory.glob(f"{_FILE}*"):
            path.rename(aside / path.name)
    return aside


def _open(directory: Path) -> sqlite3.Connection:
    database = sqlite3.connect(directory / _FILE, isolation_level=None)
    try:
        version = _version(database, directory)
        database.executescript(
            "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
            "PRAGMA cache_size = -16000; PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 268435456;"
        )
        if not version:
            database.executescript(f"BEGIN; {_SCHEMA} {LEDGER_SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;")
    except BaseException:
        database.close()
        raise
    return database


def _version(database: sqlite3.Connection, directory: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise StateError(
            f"{directory} was written by a later release (format {version}; this one reads up to {VERSION}). "
            "Upgrade streamnb"
        )
    return version


def _read(database: sqlite3.Connection, directory: Path) -> Checkpoint | None:
    row = database.execute("SELECT model, pipeline, facts, digest FROM checkpoint").fetchone()
    if row is None:
        return None
    if not all(isinstance(part, bytes) for part in row) or b"".join(map(digest, row[:3])) != row[3]:
        raise _damaged(directory, "its checksum does not match")
    with np.load(io.BytesIO(row[1]), allow_pickle=False) as arrays:
        return Checkpoint(row[0], dict(arrays), orjson.loads(row[2]))
