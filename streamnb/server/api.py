"""What the /v1 routes do, apart from HTTP.

The server has one thread, and that must never wait long, or the probes would fail. The rules:

1. **A small request is answered on that thread**, if the loop lets go of the model within a moment. Plain
   questions that arrive together are scored as one batch, since most of a batch's cost is fixed.
2. **Anything else goes to one other thread**, which then rests for as long as it held the model. So the stream keeps at
   least half of its time, however heavy the requests are.
3. **Records are appended to the inbox by a third**, all that have gathered at once, which shares the cost of a sync.
4. **Each queue is bounded**, and a request that finds one full is refused at once.
5. **A worker that could not store records is not ready.** It is then sent none, so it tries the inbox by itself.
"""

import asyncio
import logging
import math
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from typing import TypeVar

from streamnb.codecs.json_events import split_records
from streamnb.errors import EventError, StreamnbError
from streamnb.pipeline import questions
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import QUESTIONS, Batch, Inbox, Record, Submitted
from streamnb.schema.decoded import Decoded
from streamnb.schema.event_settings import EventSettings, Limits
from streamnb.schema.values import as_text
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.status import Busy, Status

log = logging.getLogger("streamnb")
MOST_RECORDS = 1000  # in one list
_SMALL_BYTES = 2**14
_MOST_GATHERED = 32
_MOMENT_SECONDS = 0.01
_LONGEST_WAIT_SECONDS = 5.0
_MOST_QUEUED = 32
_MOST_UNWRITTEN = 20_000
_REPEAT_SECONDS = 60
_WRITE_ERRORS = RecoverableError, StreamnbError, sqlite3.Error, OSError
Answer = TypeVar("Answer")


class Unavailable(Exception):
    """The same request may succeed later. The arguments are a reason and a message."""


class Api:
    def __init__(self, status: Status, inbox: Inbox, limits: Limits, names: EventSettings) -> None:
        self.names = names
        self._status = status
        self._inbox = inbox
        self._limits = limits
        self.most_bytes = max(limits.max_event_bytes, 2**20)  # of a request's body
        self._gathered: dict[asyncio.Future[bytes | None], bytes] = {}  # each question's body, by its answer
        self._helper = ThreadPoolExecutor(1, "api")
        self._queued = 0
        self._rested_at = 0.0
        self._writer = ThreadPoolExecutor(1, "inbox")
        self._unwritten: list[tuple[list[Submitted], asyncio.Future[None]]] = []
        self._unwritten_records = 0
        self._writing: asyncio.Task[None] | None = None
        self._warned = -math.inf
        self._failed_bytes = 0
        self._probing: Future[None] | None = None

    async def predict(self, body: bytes, explain: int | None, remember: bool) -> bytes:
        is_plain = explain is None and not remember and len(body) <= _SMALL_BYTES and body.startswith(b"{")
        if is_plain and (line := await self._gather(body)):
            return line
        answer, records = await self._ask(partial(self._predict, body, explain, remember), len(body))
        if remember:
            await self._append(records)
        return answer

    async def submit(self, body: bytes) -> int:
        records = await self._ask(partial(self._check, body), len(body))
        await self._append(records)
        return len(records)

    async def submit_records(self, values: list[bytes]) -> None:
        """Like `submit`, for any number of them."""
        records = []
        for start in range(0, len(values), MOST_RECORDS):
            body = b"[%b]" % b",".join(values[start : start + MOST_RECORDS])
            records += await self._ask(partial(self._check, body), len(body))
        await self._append(records)

    def recheck_inbox(self) -> None:
        """Find out, in the background, whether an inbox that failed works again. Call this every so often."""
        if self._status.inbox_fault and (self._probing is None or self._probing.done()):
            self._probing = self._writer.submit(self._probe)

    def close(self) -> None:
        self._helper.shutdown(wait=False, cancel_futures=True)
        self._writer.submit(self._inbox.close)
        self._writer.shutdown(wait=False)

    async def _gather(self, body: bytes) -> bytes | None:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[bytes | None] = loop.create_future()
        self._gathered[answer] = body
        if len(self._gathered) == 1:  # the others that have come can join in first
            loop.call_soon(self._answer_gathered)
        elif len(self._gathered) == _MOST_GATHERED:
            self._answer_gathered()
        return await answer

    def _answer_gathered(self) -> None:
        """Score them as a batch. If one is bad or the model busy, all get None and retry."""
        gathered, self._gathered = self._gathered, {}
        bodies = list(gathered.values())
        now = time.time_ns() // 10**6
        batch = Batch(list(bodies), lambda row: Record(QUESTIONS, -1, 0, now, None, bodies[row], ()), {})
        status = self._status
        lines: list[bytes] = []
        try:
            if gathered and status.is_serving and not (status.stopping or self._queued):
                with suppress(Busy, EventError), status.visiting(_MOMENT_SECONDS, is_urgent=True) as pipeline:
                    lines = questions.predict(pipeline, batch, pipeline.settings.output.explain)[1].splitlines(True)
        finally:
            for answer, line in zip_longest(gathered, lines):
                if not answer.cancelled():
                    answer.set_result(line)

    def _predict(
        self, body: bytes, explain: int | None, remember: bool, pipeline: Pipeline
    ) -> tuple[bytes, list[Submitted]]:
        batch, is_list = self._batch(body)
        explain = pipeline.settings.output.explain if explain is None else explain
        decoded, lines = questions.predict(pipeline, batch, explain, remember)
        answer = b"[%b]\n" % lines[:-1].replace(b"\n", b",") if is_list else lines
        return answer, _submitted(decoded, pipeline) if remember else []

    def _check(self, body: bytes, pipeline: Pipeline) -> list[Submitted]:
        return _submitted(questions.check(pipeline, self._batch(body)[0]), pipeline)

    def _batch(self, body: bytes) -> tuple[Batch, bool]:
        values, is_list = split_records(body, self._limits, MOST_RECORDS)
        now = time.time_ns() // 10**6
        return Batch(list(values), lambda row: Record(QUESTIONS, -1, row, now, None, values[row], ()), {}), is_list

    async def _ask(self, question: Callable[[Pipeline], Answer], size: int) -> Answer:
        status = self._status
        if status.stopping or not status.is_serving:
            raise Unavailable("not_ready", "the worker is starting, recovering or stopping; see /readyz")
        if size <= _SMALL_BYTES and not self._queued:
            with suppress(Busy), status.visiting(_MOMENT_SECONDS, is_urgent=True) as pipeline:
                return question(pipeline)
        if self._queued >= _MOST_QUEUED:
            raise Unavailable("overloaded", "too many requests are waiting for the model")
        self._queued += 1
        try:
            deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
            return await asyncio.wrap_future(self._helper.submit(self._ask_patiently, question, deadline))
        finally:
            self._queued -= 1

    def _ask_patiently(self, question: Callable[[Pipeline], Answer], deadline: float) -> Answer:
        time.sleep(max(self._rested_at - time.monotonic(), 0))
        if (patience := deadline - time.monotonic()) > 0:
            with suppress(Busy), self._status.visiting(patience / 2, is_urgent=True) as pipeline:
                began = time.monotonic()
                try:
                    return question(pipeline)
                finally:
                    self._rested_at = 2 * time.monotonic() - began
        raise Unavailable("overloaded", "the model was not free in time")

    async def _append(self, records: list[Submitted]) -> None:
        if self._unwritten_records + len(records) > _MOST_UNWRITTEN:
            raise Unavailable("overloaded", "too many records are waiting to be written")
        written = asyncio.get_running_loop().create_future()
        self._unwritten.append((records, written))
        self._unwritten_records += len(records)
        self._writing = self._writing or asyncio.create_task(self._write_all())
        await written

    async def _write_all(self) -> None:
        while group := self._unwritten:
            self._unwritten = []
            errors = await asyncio.wrap_future(self._writer.submit(self._write, [records for records, _ in group]))
            for (records, written), error in zip(group, errors):
                self._unwritten_records -= len(records)
                if error:
                    written.set_exception(error)
                else:
                    written.set_result(None)
        self._writing = None

    def _write(self, requests: list[list[Submitted]]) -> list[Exception | None]:
        """Each request's error, or None."""
        errors: list[Exception | None] = []
        try:
            for records in requests:
                errors.append(None)
                try:
                    self._inbox.check(records)
                except EventError as error:
                    errors[-1] = error
            self._inbox.append([record for records, error in zip(requests, errors) if not error for record in records])
        except _WRITE_ERRORS as error:
            self._failed_bytes = max(sum(len(record.value) for record in records) for records in requests)
            if self._status.has_api:  # a worker that only has the console is ready without its inbox
                self._status.inbox_fault = str(error) or type(error).__name__
            if time.monotonic() - self._warned >= _REPEAT_SECONDS:
                self._warned = time.monotonic()
                log.warning("the API cannot write to the inbox: %s", error)
            return [Unavailable("not_stored", f"the records may not have been stored: {error}") for _ in requests]
        return errors

    def _probe(self) -> None:
        with suppress(*_WRITE_ERRORS):
            self._inbox.probe(self._failed_bytes)
            self._status.inbox_fault = None


def _submitted(decoded: Decoded, pipeline: Pipeline) -> list[Submitted]:
    """Key records by id, like `send`."""
    records = []
    for identifier, value in zip(decoded.events.values(pipeline.settings.events.id_field), decoded.batch.values):
        key = None if isinstance(identifier, list | dict) else as_text(identifier)
        records.append(Submitted(key.encode() if key else None, value or b""))
    return records
