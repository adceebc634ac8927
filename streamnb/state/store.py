"""The checkpoint, in one SQLite file.

Between checkpoints one transaction stays open and gathers the ledger's changes. Committing it saves the model, the
ledger and the input positions in one step, or not at all.

`ancestors` lists the digest of each model that this state has held, so that `restore` can tell one of its own and
take the ledger back to that moment. The columns `clock` and `facts` hold an `update_seq` and the `CheckpointMeta`.
"""

import hashlib
import io
import os
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
import orjson

from streamnb import private
from streamnb.errors import StateError, StreamnbError
from streamnb.model.state import VERSION
from streamnb.model.stats.arrays import Statistics
from streamnb.state.history import History
from streamnb.state.ledger import SCHEMA as LEDGER_SCHEMA
from streamnb.state.ledger import TUNING, SqliteLedger, connect
from streamnb.state.meta import CheckpointMeta
from streamnb.state.write_ahead_log import WriteAheadLog
from streamnb.upgrades.checkpoint import STATEMENTS, upgrade_pipeline

_FILE = "checkpoint.sqlite"
_CONTENTS = [
    f"{_FILE}*",
    f"damaged-*/{_FILE}*",
    "models/*Z.npz*",
    "inbox.sqlite*",
    "journal.jsonl",
    "timeline.json*",
    "dead-letters.jsonl",
    "checkpoint-wanted",
    "lock",
    "borrowed.lock",
    "retraining.lock",
]
_SCHEMA = """
CREATE TABLE checkpoint (only INTEGER PRIMARY KEY, model BLOB, pipeline BLOB, facts BLOB, digest BLOB);
CREATE TABLE ancestors (number INTEGER PRIMARY KEY, digest BLOB, clock INTEGER);
CREATE TABLE model_parts (number INTEGER PRIMARY KEY, data BLOB);
"""
_PART_BYTES = 2**24  # a model's file is cut up, since SQLite takes no blob over 1 GB
_DIGEST_BYTES = 16
_ANCESTORS_KEPT = 100_000


class Damaged(StateError):
    pass


class Checkpoint(NamedTuple):
    model: bytes
    pipeline: Statistics
    meta: CheckpointMeta


class Store:
    """A state directory, locked for writing."""

    def __init__(self, directory: Path, keep_days: float) -> None:
        self.directory = directory
        self.history = History(directory, keep_days)
        self._lock = filelock.FileLock(directory / "lock")
        with storage_errors(directory):
            directory.mkdir(private.DIRECTORY_MODE, parents=True, exist_ok=True)
            try:
                self._lock.acquire(timeout=0)
            except filelock.Timeout:
                raise StateError(
                    f"another streamnb process is using {directory}. Stop it first, or give this one its own --state"
                ) from None
            try:
                private.restrict(directory, _CONTENTS)  # an earlier release or a copy may have left them open
                self._database = _open(directory)
            except BaseException:
                self._lock.release()
                raise
        self.ledger = SqliteLedger(self._database)
        self.log = WriteAheadLog(directory / _FILE)
        self._model_digest = b""

    def load(self) -> Checkpoint | None:
        """The last checkpoint. Whatever the ledger has gathered since is dropped."""
        self.log.wait()
        with self.ledger.lock:
            self._database.rollback()
        self._database.execute("BEGIN")
        checkpoint = _read(self._database, self.directory)
        _upgrade(self._database, self.directory)
        return checkpoint

    def save(
        self, model: bytes | None, update_seq: int, pipeline: Statistics, meta: CheckpointMeta, waits: bool = True
    ) -> None:
        """`model` is None if it is the one that was last saved. Unless this `waits`, see `write_ahead_log`."""
        self.log.wait()
        if model is not None:
            self._replace_model(model, update_seq)
        arrays = io.BytesIO()
        np.savez(arrays, **pipeline)  # type: ignore[arg-type]
        parts = arrays.getvalue(), orjson.dumps(meta.model_dump())
        digests = self._model_digest + b"".join(map(digest, parts))
        self._database.execute("REPLACE INTO checkpoint VALUES (1, x'', ?, ?, ?)", (*parts, digests))
        with self.ledger.lock:
            self._database.commit()
        size, self.ledger.changes, self.ledger.erasures = self.ledger.changes, 0, 0
        try:
            self.log.finish(
                size, waits, lambda: self.history.keep(model, time.time()) if model and update_seq else None
            )
        finally:
            self._database.execute("BEGIN")

    def _replace_model(self, model: bytes, update_seq: int) -> None:
        execute = self._database.execute
        with ThreadPoolExecutor(1) as beside:  # the stream is waiting, and this takes as long as the writing
            hashing = beside.submit(digest, model)
            execute("DELETE FROM model_parts")
            for start in range(0, len(model), _PART_BYTES):
                part = memoryview(model)[start : start + _PART_BYTES]
                execute("INSERT INTO model_parts VALUES (?, ?)", (start, part))
        self._model_digest = hashing.result()
        newest = execute("SELECT number, digest FROM ancestors ORDER BY number DESC LIMIT 1").fetchone()
        number, newest_digest = newest or (0, b"")
        if newest_digest != self._model_digest:
            execute("INSERT INTO ancestors VALUES (?, ?, ?)", (number + 1, self._model_digest, update_seq))
            execute("DELETE FROM ancestors WHERE number <= ?", (number - _ANCESTORS_KEPT,))

    def rewind(self, model: bytes) -> int | None:
        """Make the ledger agree with a model that is being restored. Returns its `update_seq` if it was once here."""
        execute = self._database.execute
        found = execute("SELECT number, clock FROM ancestors WHERE digest = ?", (digest(model),)).fetchone()
        number, update_seq = found or (0, 0)
        execute("DELETE FROM ancestors WHERE number > ?", (number,))
        self.ledger.rewind(update_seq)
        return update_seq if found else None

    def scrub(self) -> bool:
        """Right after a save: rewrite the file without its free space, and empty its log. Returns whether it did."""
        self._database.commit()
        try:
            with self.ledger.lock:
                self._database.execute("VACUUM")
                is_blocked, _, _ = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        finally:
            self._database.execute("BEGIN")
        return not is_blocked

    def is_damaged(self) -> bool:
        """Reads the whole file."""
        return bool(self._database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok")

    def close(self) -> None:
        self.log.close()
        self.ledger.close()
        self._lock.release()


def digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES).digest()


def read_checkpoint(directory: Path) -> Checkpoint | None:
    """The last checkpoint, without the lock: a worker may be running."""
    with _reading(directory) as database:
        return _read(database, directory) if database else None


@contextmanager
def read_ledger(directory: Path) -> Iterator[tuple[Checkpoint, SqliteLedger]]:
    """Likewise, with its ledger."""
    with _reading(directory) as database, closing(sqlite3.connect("")) as copy:
        checkpoint = _read(database, directory) if database else None
        if database is None or checkpoint is None:
            raise StateError(f"there is no model in {directory} yet; `streamnb run` makes one")
        if _version(database, directory) == VERSION:
            yield checkpoint, SqliteLedger(database)
            return
        database.backup(copy)
        _upgrade(copy, directory)
        yield checkpoint, SqliteLedger(copy)


@contextmanager
def _reading(directory: Path) -> Iterator[sqlite3.Connection | None]:
    if not (directory / _FILE).exists():
        yield None
        return
    with storage_errors(directory), _readable(directory) as uri, closing(sqlite3.connect(uri, uri=True)) as database:
        database.execute("BEGIN")  # so that all parts are of one checkpoint
        yield database if _version(database, directory) else None


@contextmanager
def _readable(directory: Path) -> Iterator[str]:
    """A URI for the checkpoint. Even to read a write-ahead log, SQLite must find or make an index file beside it."""
    file, log, index = (directory.resolve() / f"{_FILE}{suffix}" for suffix in ("", "-wal", "-shm"))
    if os.access(directory, os.W_OK) and os.access(file, os.W_OK):
        yield file.as_uri()
    elif not log.exists():
        yield f"{file.as_uri()}?immutable=1"
    elif index.exists():
        yield f"{file.as_uri()}?mode=ro"
    else:
        with tempfile.TemporaryDirectory() as copy:
            for path in (file, log):
                shutil.copyfile(path, Path(copy) / path.name)
            yield (Path(copy) / _FILE).as_uri()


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
        aside.mkdir(private.DIRECTORY_MODE, exist_ok=True)
        for path in directory.glob(f"{_FILE}*"):
            path.rename(aside / path.name)
    return aside


def _open(directory: Path) -> sqlite3.Connection:
    database = connect(private.database(directory / _FILE))
    try:
        version = _version(database, directory)
        database.executescript(
            f"{TUNING} PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 268435456;"
            "PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;"  # `WriteAheadLog` does what these leave out
        )
        if not version:
            database.executescript(f"BEGIN; {_SCHEMA} {LEDGER_SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;")
    except BaseException:
        database.close()
        raise
    return database


def _upgrade(database: sqlite3.Connection, directory: Path) -> None:
    for version in range(_version(database, directory), VERSION):
        for statement in [*STATEMENTS[version], f"PRAGMA user_version = {version + 1}"]:
            database.execute(statement)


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
    model, pipeline, meta, digests = row
    if model == b"":  # only format 1 kept the model in this row
        model = b"".join(data for (data,) in database.execute("SELECT CAST(data AS BLOB) FROM model_parts"))
    parts = model, pipeline, meta
    if not all(isinstance(part, bytes) for part in parts) or b"".join(map(digest, parts)) != digests:
        raise _damaged(directory, "its checksum does not match")
    with np.load(io.BytesIO(pipeline), allow_pickle=False) as arrays:
        return Checkpoint(model, upgrade_pipeline(dict(arrays)), CheckpointMeta.model_validate(orjson.loads(meta)))
