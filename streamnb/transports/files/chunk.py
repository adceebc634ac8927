"""What the file readers are told, and what they give."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from streamnb.records import Batch, Record

CHUNK_ROWS = 512
CHUNK_BYTES = 2**20  # a chunk ends with the record that takes it past this size

# Of a longer record, readers keep this much even under a lower limit on events, so that bookmarks hold when that
# limit is changed. Stored bookmarks depend on the figure.
KEPT_RECORD_BYTES = 4 * 2**20

# The kinds of column that are not read as strings.
NUMBER = "number"
JSON = "json"


class Input(NamedTuple):
    path: str  # or "-"
    label: str | None = None  # of all that is in it

    @property
    def name(self) -> str:
        return "stdin" if self.path == "-" else self.path.encode(errors="backslashreplace").decode()


class FileOptions(NamedTuple):
    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    columns: list[str] | None = None
    sheet: str | None = None
    backslash_escapes: bool = False
    holds_labels: bool = False  # for which `columns` has an option of another name


class Layout(NamedTuple):
    """What a table's header is matched against."""

    names: list[str]  # which may hold `*`
    kind: Callable[[str], str | None]  # NUMBER, JSON, or None for a string
    max_event_bytes: int
    ids: Sequence[str] = ()  # those of the names that may hold an event's id
    label: str = "label"  # the field for an input's own label
    takes_mail: bool | None = None  # None if there is no config to say


class Chunk(NamedTuple):
    """Consecutive records of a file. Nearly all are events, but a bookmark counts the others too."""

    lines: Sequence[int]  # where each begins
    values: list[bytes]  # each as a JSON event
    content: list[bytes]  # each as the file has it, whatever the config makes of it
    faults: dict[int, tuple[str, str]]  # by row, the reason and the message with which to reject it
    passed_over: frozenset[int] = frozenset()  # the rows that are no events, such as a table's comments
    origins: Sequence[str] = ()  # the name of each one's file, if the source has several

    def after(self, count: int) -> "Chunk":
        faults = {row - count: fault for row, fault in self.faults.items() if row >= count}
        passed_over = frozenset(row - count for row in self.passed_over if row >= count)
        lines, values, content = self.lines[count:], self.values[count:], self.content[count:]
        return Chunk(lines, values, content, faults, passed_over, self.origins[count:])

    def records_through(self, events: int) -> int:
        """How many records are dealt with, once that many events of `batch` are."""
        return [*self._event_rows(), len(self.values)][events] if self.passed_over else events

    def batch(self, source: str) -> Batch:
        rows = self._event_rows()

        def record(event: int) -> Record:
            row = rows[event]
            return Record(
                self.origins[row] if self.origins else source, -1, self.lines[row], 0, None, self.values[row], ()
            )

        if not self.passed_over:
            return Batch(list(self.values), record, self.faults)
        faults = {event: self.faults[row] for event, row in enumerate(rows) if row in self.faults}
        return Batch([self.values[row] for row in rows], record, faults)

    def _event_rows(self) -> Sequence[int]:
        rows = range(len(self.values))
        return [row for row in rows if row not in self.passed_over] if self.passed_over else rows


class FileRecord(NamedTuple):
    """One row of a chunk."""

    line: int
    value: bytes | None  # None if it is passed over
    content: bytes
    fault: tuple[str, str] | None = None
    origin: str | None = None  # for all of a source's records, or for none


def in_chunks(records: Iterable[FileRecord], max_event_bytes: int) -> Iterator[Chunk]:
    """There is always a last chunk, which may be empty."""
    group: list[FileRecord] = []
    size = 0
    for record in records:
        group.append(record)
        size += max(len(record.content), len(record.value or b""))
        if len(group) == CHUNK_ROWS or size > CHUNK_BYTES:
            yield _chunk(group, max_event_bytes)
            group = []
            size = 0
    yield _chunk(group, max_event_bytes)


def _chunk(records: list[FileRecord], max_event_bytes: int) -> Chunk:
    return Chunk(
        [record.line for record in records],
        [(record.value or b"")[: max_event_bytes + 1] for record in records],  # enough to be rejected as too large
        [record.content for record in records],
        {row: record.fault for row, record in enumerate(records) if record.fault},
        frozenset(row for row, record in enumerate(records) if record.value is None),
        [record.origin for record in records if record.origin],
    )
