"""The console's way to a running worker's casebook, ledger and model. The rules, and why:

1. **It reads through the loop's own connection**, since no other could see what is not yet checkpointed. So it reads
   only during a turn at the model, and never while a checkpoint is being saved.
2. **A turn is short.** A long search takes many, and while records flow it rests between them for as long as it
   worked, so the stream keeps half of its time.
3. **One thread does it all**, so two people's labels are checked against each other in some order.
"""

import asyncio
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeVar, cast

from streamnb.errors import EventError, StreamnbError
from streamnb.pipeline.join.ledger import Ledger
from streamnb.pipeline.pipeline import Pipeline
from streamnb.schema.sources import id_of, source_of
from streamnb.schema.values import as_text, is_digest, ledger_key
from streamnb.server.api import Unavailable
from streamnb.state.case_lists import CaseLists
from streamnb.state.casebook import Casebook
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.status import Busy, Status

_MOST_QUEUED = 32
_LONGEST_WAIT_SECONDS = 5.0
_PAUSE_SECONDS = 0.01
_VISIT_SECONDS = 0.02
_PATIENT_VISITS = 3  # urgent ones slow the loop for a while, which a page that merely polls must not
Answer = TypeVar("Answer")
Item = TypeVar("Item")


class Visit(NamedTuple):
    pipeline: Pipeline
    ledger: Ledger
    store: SqliteLedger
    lists: CaseLists
    deadline: float  # in this thread's CPU time, so that a visit gets something done on a busy machine

    @property
    def has_time(self) -> bool:
        return time.thread_time() < self.deadline

    def key_of(self, name: str) -> str:
        """Return the ledger's key for an event that a client names by its id, or by a key that it was given."""
        key = ledger_key(id_of(name), None) + source_of(name)
        namesakes = [] if key in self.ledger.numbers else self.ledger.namesakes.get(key, [])
        if len(namesakes) > 1:
            raise EventError("ambiguous_id", f"{len(namesakes)} sources have an event with this id; name it by its key")
        return namesakes[0] if namesakes else key


def shown_key(key: str, identifier: object) -> str:
    """The ledger knows a long id by its digest, which a client could not use."""
    return (as_text(identifier) or id_of(key)) + source_of(key) if is_digest(id_of(key)) else key


class Desk:
    def __init__(self, status: Status) -> None:
        self.status = status
        self._thread = ThreadPoolExecutor(1, "console")
        self._queued = 0
        self._visits = 0  # of the present request
        self._following: Future[None] | None = None
        self._records = 0  # that the ledger had had at the last visit
        self._rested_at = 0.0
        self._shared: Casebook | None = None
        self._visit = ExitStack()  # holds the present turn

    @property
    def is_in_a_cluster(self) -> bool:
        return self.status.shared_cases is not None

    async def do(self, work: Callable[[], Answer]) -> Answer:
        """Run something that pays visits."""
        if self.status.stopping or not self.status.is_serving:
            raise Unavailable("not_ready", "the worker is starting, recovering or stopping; see /readyz")
        if self._queued >= _MOST_QUEUED:
            raise Unavailable("overloaded", "too many requests are waiting for the console")
        self._queued += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(self._with_cases, work))
        finally:
            self._queued -= 1

    @contextmanager
    def visit(self) -> Iterator[Visit]:
        time.sleep(max(self._rested_at - time.monotonic(), 0))
        with ExitStack() as held:
            self._visit = held
            visit = self._take_turn(held)
            began = time.monotonic()
            is_flowing = visit.ledger.records != self._records
            self._records = visit.ledger.records
            try:
                yield visit
            except sqlite3.ProgrammingError:  # a cluster's worker has closed that ledger
                raise Unavailable("not_ready", "the worker is taking up other partitions") from None
            finally:
                self._rested_at = 2 * time.monotonic() - began if is_flowing else 0.0

    def one_by_one(self, items: Sequence[Item]) -> Iterator[tuple[Visit, Item]]:
        """Yield each item during a visit. The caller's loop must pay no other."""
        done = 0
        while done < len(items):
            with self.visit() as visit:
                while done < len(items) and visit.has_time:
                    yield visit, items[done]
                    done += 1

    def follow(self) -> None:
        """Keep a cluster's casebook up to date, in the background. Call this every so often."""
        shared = self.status.shared_cases
        if shared and (self._following is None or self._following.done()):
            self._following = self._thread.submit(shared.follow)

    def close(self) -> None:
        if shared := self.status.shared_cases:
            self._thread.submit(shared.close)
        self._thread.shutdown(wait=False)

    def _with_cases(self, work: Callable[[], Answer]) -> Answer:
        self._visits = 0
        shared = self.status.shared_cases
        try:
            self._shared = shared.up_to_date() if shared else None
        except StreamnbError as error:
            raise Unavailable("not_indexed", str(error)) from None
        try:
            return work()
        finally:
            self._visit.close()  # an error may have left `one_by_one` in the middle of one

    def _take_turn(self, held: ExitStack) -> Visit:
        """It never waits for a checkpoint while it has the turn, or the API's predictions would wait too."""
        status = self.status
        self._visits += 1
        deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline and not status.stopping:
            with suppress(Busy):
                pipeline = held.enter_context(
                    status.visiting(_LONGEST_WAIT_SECONDS / 2, is_urgent=self._visits > _PATIENT_VISITS)
                )
                ledger, book = pipeline.ledger, self._shared or status.casebook
                if ledger and book and not status.is_out_of_group:
                    store = cast(SqliteLedger, ledger.store)
                    if store.lock.acquire(blocking=False):
                        held.callback(store.lock.release)
                        return Visit(pipeline, ledger, store, CaseLists(book), time.thread_time() + _VISIT_SECONDS)
            held.close()
            time.sleep(_PAUSE_SECONDS)
        raise Unavailable("overloaded", "the worker was not free in time")
