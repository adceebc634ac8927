"""The topic `<name>-console`, from which any of a cluster's workers can list all its alerts, episodes and review items.

1. *A batch's notes are written in its transaction*, so each is there exactly once, whoever dies when.
2. *The topic has one partition*, so every worker makes the same casebook of it.
3. *The window is the cluster's.* Each message says how many events its writer has taken since its last, and a note
   expires `feedback.window` events later. By then no worker has forgotten its event.
4. *A worker only reads the topic once its console is opened*, and on the console's thread. So the stream pays nothing
   for that, and a worker that nobody asks does no more than write.
5. *The stream does not need it.* A worker that may not write to it says so, and goes on.
"""

import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress

import msgspec

from streamnb.config import Config
from streamnb.deployment.cluster.messages import Lessons
from streamnb.deployment.internal_topics import RETAINED, ensure_topic
from streamnb.deployment.kafka_connections import KafkaConnections, kafka_settings
from streamnb.errors import StreamnbError
from streamnb.pipeline.cases.clerk import Clerk
from streamnb.pipeline.cases.notes import LEARNED, Case, EpisodeState, Expiry, Note, Verdict
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.results import Results
from streamnb.state.casebook import Casebook
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.backwards import BackwardReader
from streamnb.transports.kafka.chunked import ChunkedMessage, Chunks, Reassembler
from streamnb.transports.kafka.client import Client, RecoverableError
from streamnb.transports.kafka.delivery import Sending
from streamnb.transports.kafka.kafka_settings import console_topic
from streamnb.transports.kafka.reader import Reader

log = logging.getLogger("streamnb")
_COUNTS_PER_WINDOW = 100  # at least so many messages, if only to say how many events have come
_REQUEST_SECONDS = 3.0
_FOLLOW_SECONDS = 0.2
_OUTRANKED = "a later label or retraction of this event stands"


def open_topic(kafka: KafkaConnections, name: str) -> bool:
    """Create it if it is missing. Returns whether it may be written to."""
    topic = console_topic(name)
    try:
        ensure_topic(kafka.admin, topic, 1, RETAINED, kafka.settings.replication_factor)
        topics.check_permissions(kafka.admin, {topic: ["Write"]})
    except StreamnbError as error:
        log.warning("the console will lack this worker's alerts, review items and labels: %s", error)
        return False
    return True


def sending(name: str, notes: list[Note], events: int = 0) -> Sending:
    return Sending(console_topic(name), list(Chunks({"events": events}, msgspec.msgpack.encode(notes))), 0)


class CaseWriter:
    def __init__(self, pipeline: Pipeline, name: str, window: int) -> None:
        self._name = name
        self._most_events = max(window // _COUNTS_PER_WINDOW, 1)
        self._notes: list[Note] = []
        self._clerk = pipeline.clerk = Clerk(
            pipeline.codec, pipeline.model, pipeline.review, self._notes.extend, is_shared=True
        )

    def sendings(self, results: Results | None, said: Lessons, heard: int) -> list[Sending]:
        """Return the last batch's notes, given what the log is being told of it, which lands at `heard` or later."""
        clerk = self._clerk
        standing = {each.key for each in said.words} | {each.key for each in said.lessons}
        notes = [*self._notes, *clerk.failures(results.output.dead if results else [], 0)]
        self._notes.clear()
        for note in notes:
            if isinstance(note, Verdict) and note.outcome == LEARNED:
                note.update_seq = heard
                if note.key not in standing:
                    note.outcome, note.earlier, note.message = "outranked", None, _OUTRANKED
        if not notes and clerk.events < self._most_events:
            return []
        events, clerk.events = clerk.events, 0
        return [sending(self._name, notes, events)]


class CaseReader:
    """A `SharedCases`."""

    def __init__(self, client: Client, config: Config, window: int) -> None:
        self._client = client
        self._settings = kafka_settings(config)
        self._partition = console_topic(config.name), 0
        self._window = window
        self._resources = ExitStack()
        self._steps: Iterator[Casebook | None] | None = None
        self._is_at_the_end = True  # of a pass
        self._events = 0

    def up_to_date(self) -> Casebook:
        deadline = time.monotonic() + _REQUEST_SECONDS
        if not self._is_at_the_end:  # a pass that began before this request may miss what it asks about
            self._read(deadline)
        if self._is_at_the_end and (book := self._read(deadline)):
            return book
        raise StreamnbError(f"this worker is still reading the topic {self._partition[0]!r}; try again in a moment")

    def follow(self) -> None:
        if self._steps:
            with suppress(StreamnbError):  # the next request will say
                self._read(time.monotonic() + _FOLLOW_SECONDS)

    def close(self) -> None:
        self._steps = None
        self._is_at_the_end = True
        self._resources.close()

    def _read(self, deadline: float) -> Casebook | None:
        """Go on to the end of a pass, if there is time."""
        self._steps = self._steps or self._passes()
        try:
            while (book := next(self._steps)) is None and time.monotonic() < deadline:
                pass
        except (RecoverableError, StreamnbError, sqlite3.Error) as error:
            self.close()
            raise StreamnbError(f"cannot read the topic {self._partition[0]!r}: {error}") from None
        self._is_at_the_end = book is not None
        return book

    def _passes(self) -> Iterator[Casebook | None]:
        """Yield None after each step, and the casebook after each pass: a reading of all that had been committed."""
        partition = self._partition
        database = self._resources.enter_context(closing(sqlite3.connect("", isolation_level=None)))
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA secure_delete = ON; BEGIN;")
        book = Casebook(database, self._window)
        admin = self._resources.enter_context(closing(topics.connect(self._client, self._settings)))
        topics.check_permissions(admin, {partition[0]: ["Read"]})
        offsets = range(admin.starts([partition])[partition], admin.ends([partition])[partition])
        start, self._events = offsets.start, 0
        with closing(self._client.consumer(None)) as consumer:
            for message in BackwardReader(consumer, partition, offsets, lambda: None, lambda head: False):
                self._events += message.head["events"]
                if self._events > self._window:
                    start = message.first_offset
                    break
                yield None
        consumer = self._resources.enter_context(closing(self._client.consumer(None)))
        reader, reassembler = Reader(consumer, {partition: start}, {partition: start}), Reassembler()
        while True:
            for records in reader.read_to(admin.ends([partition]), lambda: None):
                for message in reassembler.feed(records):
                    self._file(book, message)
                yield None
            yield book

    def _file(self, book: Casebook, message: ChunkedMessage) -> None:
        self._events += message.head["events"]
        notes = msgspec.msgpack.decode(message.body, type=list[Note])
        for note in notes:
            if isinstance(note, Case | Verdict | EpisodeState):
                note.number = self._events
        book.file([Expiry(self._events - self._window + 1), *notes], message.offset)
