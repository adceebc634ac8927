"""What the file readers are told, and what they give."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streamnb.records import Batch, Record

CHUNK_ROWS = 512
NUMBER, JSON = "number", "json"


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
    lines: Sequence[int]
    values: list[Any]
    content: list[bytes]  # each record as the file has it, whatever the config makes of it
    faults: dict[int, tuple[str, str]]

    def after(self, count: int) -> "Chunk":
        faults = {row - count: fault for row, fault in self.faults.items() if row >= count}
        return Chunk(self.lines[count:], self.values[count:], self.content[count:], faults)

    def batch(self, source: str) -> Batch:
        return Batch(
            self.values, lambda row: Record(source, -1, self.lines[row], 0, None, self.values[row], ()), self.faults
        )
