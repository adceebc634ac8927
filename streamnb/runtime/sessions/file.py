"""A run on a file or on standard input.

The checkpoint holds a bookmark for each input and the synced length of each output. After a crash the outputs are
cut back to those lengths and the input is read on from its bookmark, so nothing appears twice.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

from streamnb.errors import InputError
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.results import Results
from streamnb.records import Batch
from streamnb.runtime.local_state import LocalState
from streamnb.runtime.output_format import as_lines, text_encoder
from streamnb.state.meta import FilePositions
from streamnb.transports.files.bookmark import Bookmark, Place, counted_bytes, find_place, skipping
from streamnb.transports.files.chunk import Chunk
from streamnb.transports.files.sink import Sink, dead_letter_line
from streamnb.transports.files.source import Source

log = logging.getLogger("streamnb")
DEAD_LETTERS = "dead-letters.jsonl"
_FILES_REMEMBERED = 10_000


class FileSession:
    _chunks: Iterator[Chunk]

    def __init__(self, local: LocalState, source: Source, output: Path | None) -> None:
        self._local = local
        self._source = source
        self._output = Sink(output and output.resolve())
        self._encoder = text_encoder(local.config)
        self._dead_letters = Sink(local.store.directory / DEAD_LETTERS)
        if self._dead_letters.path and source.is_same_file(self._dead_letters.path):
            raise InputError(
                f"{source.name} is where this run puts what it rejects. To try those events again, take them out "
                f"first: jq -r .value {self._dead_letters.path} > retry.jsonl"
            )
        self._began_at = Bookmark()
        self._bookmark = Bookmark()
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

    def recover(self) -> None:
        self._local.load()
        self._local.adopt_config()
        files = self._local.meta.files = self._local.meta.files or FilePositions()
        if files.dead_letters is not None:
            self._dead_letters.cut_back(files.dead_letters)
        if self._output.path:
            # A file that this state has not written to is replaced, as the shell's > would do.
            length = files.outputs.get(str(self._output.path), 0)
            if length is not None:
                self._output.cut_back(length)
            self._output.write(b"")
        unfinished = Bookmark(*files.unfinished) if files.unfinished else None
        self._resume([Bookmark(*fields) for fields in files.inputs], unfinished)
        self.checkpoint()

    def poll(self) -> Batch | None:
        chunk = self._rest or next(self._chunks, None)
        self._rest = None
        self._finished = chunk is None
        if chunk is None:
            if self._all_rejected:  # the config is probably wrong, and once it is mended the file must be read
                self._bookmark = self._began_at
            return None
        self._chunk = chunk
        return chunk.batch(self._source.name)

    def put_back(self, kept: int) -> None:
        self._rest = self._chunk.after(self._chunk.records_through(kept))

    def deliver(self, results: Results | None) -> None:
        if results:
            self._output.write(as_lines(results.output, self._encoder))
            if results.output.dead:
                self._dead_letters.write(b"".join(map(dead_letter_line, results.output.dead)))
            if results.waits or results.counters.outcomes.total() > len(results.output.dead):
                self._all_rejected = False
        if not self._source.is_stdin:
            done = self._chunk.records_through(results.records if results else 0)
            self._bookmark = self._bookmark.after(self._chunk.content[:done], counted_bytes(self._source))

    def checkpoint(self, final: bool = False) -> None:
        files = self._local.meta.files
        assert files
        bookmarks = list(self._other_bookmarks)
        files.unfinished = None
        if self._bookmark.records:
            bookmarks.append(self._bookmark)
            if not self._finished:
                files.unfinished = self._bookmark[:]
        files.inputs = [bookmark[:] for bookmark in dict.fromkeys(bookmarks)][-_FILES_REMEMBERED:]
        files.dead_letters = _length_to_keep(self._dead_letters, final)
        if self._output.path:
            outputs = files.outputs | {str(self._output.path): _length_to_keep(self._output, final)}
            files.outputs = dict(list(outputs.items())[-_FILES_REMEMBERED:])
        self._local.save()

    def measure(self) -> None:
        """A file has no lag."""

    def close(self) -> None:
        self._output.close()
        self._dead_letters.close()

    def _resume(self, bookmarks: list[Bookmark], unfinished: Bookmark | None) -> None:
        """`unfinished` is the bookmark of the last run, if that stopped before its input's end."""
        source = self._source
        place = Place()
        if bookmarks and not source.is_stdin:
            place = find_place(source, bookmarks)
        if place.begins_alike:
            log.warning("%s begins like a file that was read before, then differs; reading all of it", source.name)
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
        superseded = unfinished if place.match == unfinished else None
        self._other_bookmarks = [bookmark for bookmark in bookmarks if bookmark != superseded]
        self.skipped = place.read.records
        self._chunks = skipping(source.chunks(), self.skipped)


def _length_to_keep(sink: Sink, final: bool) -> int | None:
    """After a clean stop there is nothing to cut, and whatever is added to the file later is someone else's."""
    length = sink.sync()
    return None if final else length
