"""Getting a committed checkpoint onto the disk while the stream goes on.

A commit only hands its pages to the operating system, in SQLite's write-ahead log. That survives a kill, but not a
power failure. *Finishing* it syncs the log and copies it into the database, which takes far longer. The rules, and why:

1. **A thread finishes a commit, unless the caller needs it to be durable.** A power failure meanwhile leaves the
   checkpoint before it, whole.
2. **One is finished before the next is made.** So a slow disk slows the stream, and a failure is never missed.
3. **SQLite starts the log afresh only if all of it was copied before the next transaction began.** So once it is long,
   checkpoints follow each other, each with what came while the last was finished. A small one is finished in place.
"""

import os
import sqlite3
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

_LONG_PAGES = 4096  # 64 MiB
_LONGEST_PAGES = 16384  # by then the disk is not keeping up, and no checkpoint will be small
_SMALL_BYTES = 2**20


class WriteAheadLog:
    def __init__(self, database: Path) -> None:
        self._database = database.resolve()
        self._thread = ThreadPoolExecutor(1, "checkpoint")
        self._finishing: Future[None] | None = None
        self._pages = 0  # that were in it and had all been copied. Zero while a reader holds the copying up

    @property
    def is_busy(self) -> bool:
        return self._finishing is not None and not self._finishing.done()

    @property
    def is_long(self) -> bool:
        return self._pages >= _LONG_PAGES

    def wait(self) -> None:
        """Return once the last commit is finished, or raise what that raised."""
        finishing, self._finishing = self._finishing, None
        if finishing:
            finishing.result()

    def finish(self, size: int, waits: bool, then: Callable[[], None]) -> None:
        """Call this after a commit of about `size` bytes, before the next transaction. `then` also uses the disk."""
        is_in_place = waits or (self.is_long and (size <= _SMALL_BYTES or self._pages >= _LONGEST_PAGES))
        if is_in_place:
            self._sync_and_copy()
            self._pages = 0

        def the_rest() -> None:
            if not is_in_place:
                self._sync_and_copy()
            then()

        if waits:
            the_rest()
        else:
            self._finishing = self._thread.submit(the_rest)

    def close(self) -> None:
        self._thread.shutdown()

    def _sync_and_copy(self) -> None:
        # Closing a file drops the process's locks on it, but SQLite keeps none on this one.
        with open(f"{self._database}-wal", "r+b") as log:
            os.fsync(log.fileno())
        self._pages = 0
        # The commit stands even if there is no room to copy it. The next one then says so.
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(self._database)) as database:
            _, pages, copied = database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            self._pages = pages if copied == pages else 0
