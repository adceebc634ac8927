"""A run with no Kafka: on a file or on standard input, beside the inbox; or on the inbox alone, which is `serve`.

The checkpoint holds a bookmark for each input and the synced length of each output. After a crash the outputs are
cut back to those lengths and the input is read on from its bookmark, so nothing appears twice.

A file that has grown is a stream, and is read on from its bookmark. A file with nothing new is skipped, unless giving
it again can only mean that it should count again: a `restore` has undone it, or it holds nothing but labels and
retractions, which later ones may have overruled.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streamnb.deployment.output_format import as_lines, text_encoder
from streamnb.errors import InputError
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.questions import is_only_feedback
from streamnb.pipeline.results import Results
from streamnb.records import Batch, Record
from streamnb.state.inbox import LocalInbox
from streamnb.state.meta import FilePositions
from streamnb.transports.files.bookmark import Bookmark, Place, counted_bytes, find_place, skipping
from streamnb.transports.files.chunk import Chunk
from streamnb.transports.files.sink import Sink, dead_letter_line
from streamnb.transports.files.source import Source
from streamnb.worker.local_state import LocalState

log = logging.getLogger("streamnb")
DEAD_LETTERS = "dead-letters.jsonl"
_FILES_REMEMBERED = 10_000
_IDLE_SECONDS = 0.05


class FileSession:
    _chunks: Iterator[Chunk]

    def __init__(
        self, local: LocalState, source: Source | None, output: Path | None, inbox: LocalInbox, until_end: bool = False
    ) -> None:
        """With no `source`, it waits for records unless it is to run `until_end`, and only writes to an `output`."""
        self._local = local
        self._source = source
        self._inbox = inbox
        self._until_end = until_end
        self._applied = 0  # of the inbox's records
        self._submitted: list[Record] = []  # the last batch, if it was the inbox's
        self._output = Sink(output and output.resolve()) if source or output else None
        # They name groups, so they go beside the predictions and not in the state, which `erase` must leave clean.
        self._episodes = None
        if output and local.config.episodes and (output.is_file() or not output.exists()):
            self._episodes = Sink(output.resolve().with_suffix(".episodes.jsonl"))
        self._encoder = text_encoder(local.config)
        self._dead_letters = Sink(local.store.directory / DEAD_LETTERS)
        if source and self._dead_letters.path and source.is_same_file(self._dead_letters.path):
            raise InputError(
                f"{source.name} is where this run puts what it rejects. To try those events again, take them out "
                f"first: jq -r .value {self._dead_letters.path} > retry.jsonl"
            )
        self._began_at = Bookmark()
        self._bookmark = Bookmark()
        self._noted = Bookmark()  # in the history
        self._other_bookmarks: list[Bookmark] = []
        self._chunk = Chunk([], [], [], {})  # the one that is being processed
        self._rest: Chunk | None = None  # what was put back of the last one
        self._all_rejected = True
        self._finished = False
        self.skipped = 0  # records that an earlier run had read

    @property
    def pipeline(self) -> Pipeline:
        return self._local.pipeline

    @property
    def wants_checkpoint(self) -> bool:
        return self._local.wants_checkpoint

    @property
    def must_finish(self) -> bool:
        return self._inbox.end() > self._applied

    def recover(self) -> None:
        self._local.load()
        self._local.adopt_config()
        files = self._local.meta.files = self._local.meta.files or FilePositions()
        self._applied = min(files.inbox, self._inbox.end())  # an inbox that was deleted is numbered afresh
        if files.dead_letters is not None:
            self._dead_letters.cut_back(files.dead_letters)
        for sink in self._output_files:
            # A file that this state has not written to is replaced, as the shell's > would do.
            length = files.outputs.get(str(sink.path), 0)
            if length is not None:
                sink.cut_back(length)
            sink.write(b"")
        if self._source:
            self._resume(self._source, files)
        self.checkpoint()

    def poll(self) -> Batch | None:
        """The inbox and the source take turns."""
        is_sources_turn = self._source and self._submitted
        wait = 0 if self._source or self._until_end else _IDLE_SECONDS
        self._submitted = [] if is_sources_turn else self._inbox.read(self._applied, wait)
        if self._submitted or self._source is None:
            return Batch.of(self._submitted) if self._submitted or not self._until_end else None
        chunk = self._rest or next(self._chunks, None)
        self._rest = None
        if chunk is None and (ending := self.pipeline.ending(self._source.name)).values:
            self._chunk = Chunk([], [], [], {})
            return ending
        self._finished = chunk is None
        if chunk is None:
            if self._all_rejected:  # the config is probably wrong, and once it is mended the file must be read
                self._bookmark = self._began_at
            self._submitted = self._inbox.read(self._applied)
            return Batch.of(self._submitted) if self._submitted else None
        self._chunk = chunk
        return chunk.batch(self._source.name)._replace(is_from_a_file=not self._source.is_stdin)

    def put_back(self, kept: int) -> None:
        if self._submitted:
            self._submitted = self._submitted[:kept]
        else:
            self._rest = self._chunk.after(self._chunk.records_through(kept))

    def deliver(self, results: Results | None) -> None:
        if results and self._output:
            self._output.write(as_lines(results.output, self._encoder))
        if results and results.output.dead:
            self._dead_letters.write(b"".join(map(dead_letter_line, results.output.dead)))
        if results and self._episodes:
            self._episodes.write(b"".join(line + b"\n" for _, line in results.output.episodes))
        if self._submitted:
            self._applied = self._submitted[-1].offset
            self._local.activity.add_latencies(np.array([record.timestamp for record in self._submitted], float))
            return
        if results and (results.waits or results.counters.outcomes.total() > len(results.output.dead)):
            self._all_rejected = False
        if self._source and not self._source.is_stdin:
            done = self._chunk.records_through(results.records if results else 0)
            self._bookmark = self._bookmark.after(self._chunk.content[:done], counted_bytes(self._source))

    def checkpoint(self, final: bool = False) -> None:
        files = self._local.meta.files
        assert files
        if self._source:
            bookmarks = list(self._other_bookmarks)
            files.unfinished = None
            if self._bookmark.records:
                bookmarks.append(self._bookmark)
                if not self._finished:
                    files.unfinished = self._bookmark[:]
            files.inputs = [bookmark[:] for bookmark in dict.fromkeys(bookmarks)][-_FILES_REMEMBERED:]
            self._note_progress(files)
        files.dead_letters = _length_to_keep(self._dead_letters, final)
        earlier, files.inbox = min(files.inbox, self._applied), self._applied
        files.inbox_output = None
        if self._output and self._output.path:
            files.inbox_output = str(self._output.path)
            outputs = files.outputs | {str(sink.path): _length_to_keep(sink, final) for sink in self._output_files}
            files.outputs = dict(list(outputs.items())[-_FILES_REMEMBERED:])
        self._local.save(final, False, lambda is_durable: self._inbox.trim(self._applied if is_durable else earlier))
        if not final:  # a file's columns were chosen for the old config
            self._local.take_retrained(
                "a worker is reading a file; retrain once it has ended" if self._source else None
            )

    def measure(self) -> None:
        """A file has no lag."""
        if end := self._inbox.end():
            self._local.activity.lag = {("inbox", 0): end - self._applied}

    def close(self) -> None:
        for sink in filter(None, [self._output, self._episodes, self._dead_letters]):
            sink.close()

    @property
    def _output_files(self) -> list[Sink]:
        return [sink for sink in (self._output, self._episodes) if sink and sink.path]

    def _note_progress(self, files: FilePositions) -> None:
        if self._bookmark in (self._began_at, self._noted):
            return
        self._noted = self._bookmark
        files.history = [*files.history, (self.pipeline.model.update_seq, self._bookmark[:])][-_FILES_REMEMBERED:]
        files.undone = [bookmark for bookmark in files.undone if bookmark != self._bookmark]

    def _find_place(self, source: Source, files: FilePositions) -> Place:
        bookmarks = [Bookmark(*fields) for fields in files.inputs]
        if not bookmarks or source.is_stdin:
            return Place()
        place = find_place(source, bookmarks)
        if place.match is None:
            return place
        if place.match in files.undone:
            undone = set(files.undone)
            standing = [bookmark for bookmark in bookmarks if bookmark not in undone]
            why = "a restore has undone what it taught"
        elif self._may_be_overruled(source, place.match, files):
            standing = [bookmark for bookmark in bookmarks if bookmark == files.unfinished != place.match]
            why = "it holds only labels and retractions, and others have come since"
        else:
            return place
        if sum(len(chunk.values) for chunk in source.chunks()) > place.read.records:
            return place
        log.info("reading %s again: %s", source.name, why)
        return find_place(source, standing)._replace(begins_alike=False)

    def _may_be_overruled(self, source: Source, bookmark: Bookmark, files: FilePositions) -> bool:
        pipeline = self.pipeline
        if not pipeline.ledger or (pipeline.model.update_seq, bookmark) in files.history:
            return False
        return all(is_only_feedback(pipeline, chunk.batch(source.name)) for chunk in source.chunks())

    def _resume(self, source: Source, files: FilePositions) -> None:
        place = self._find_place(source, files)
        if place.begins_alike:
            log.warning(
                "%s begins like a file that was read before, then differs. Reading all of it: a labeled row that was "
                "learned before is learned again only if it has no id",
                source.name,
            )
        if place.cut_line:
            log.warning(
                "%s: line %d was only half written when it was last read, and is now read again. If its first part "
                "was learned then, the model keeps that too; `streamnb inspect` shows any class that a cut label made",
                source.name,
                place.cut_line,
            )
        self._began_at = place.read
        self._bookmark = place.read
        # A finished file keeps its own bookmark even if this one extends it, in case it is given again.
        superseded = files.unfinished if place.match == files.unfinished else None
        self._other_bookmarks = [Bookmark(*fields) for fields in files.inputs if fields != superseded]
        self.skipped = place.read.records
        self._chunks = skipping(source.chunks(), self.skipped)


def _length_to_keep(sink: Sink, final: bool) -> int | None:
    """After a clean stop there is nothing to cut, and whatever is added to the file later is someone else's."""
    length = sink.sync()
    return None if final else length
