"""What the file readers are told, and what they give."""

from collections.abc import Callable, Sequence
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


class FileOptions(NamedTuple):
    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    columns: list[str] | None = None


class Layout(NamedTuple):
    """What a table's header is matched against."""

    names: list[str]  # which may hold `*`
    kind: Callable[[str], str | None]  # NUMBER, JSON, or None for a string
    max_event_bytes: int


class Chunk(NamedTuple):
    """Consecutive records of a file."""

    lines: Sequence[int]  # where each begins
    values: list[bytes]  # each as a JSON event
    content: list[bytes]  # each as the file has it, whatever the config makes of it
    faults: dict[int, tuple[str, str]]  # by row, the reason and the message with which to reject it

    def after(self, count: int) -> "Chunk":
        faults = {row - count: fault for row, fault in self.faults.items() if row >= count}
        return Chunk(self.lines[count:], self.values[count:], self.content[count:], faults)

    def batch(self, source: str) -> Batch:
        def record(row: int) -> Record:
            return Record(source, -1, self.lines[row], 0, None, self.values[row], ())

        return Batch(list(self.values), record, self.faults)
