"""What feedback needs remembered: the last `window` events by id, their labels, and labels still waiting.

Events are numbered as they arrive. The index of ids is in memory, and everything bulky is in the store.
"""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from streamnb.errors import EventError, shown
from streamnb.model.compiled import Array
from streamnb.model.names import as_text
from streamnb.model.plan import Taught
from streamnb.pipeline.settings import FeedbackSettings
from streamnb.records import Record

_LONGEST_KEY = 40


@dataclass(slots=True)
class Entry:
    number: int
    value: bytes
    saved: Array | int | None  # see Plan.late
    taught: Taught | None
    graded: bool  # its prediction has been compared with a label


class Waiting(NamedTuple):
    due: int  # the count of records at which it gives up
    label: str
    weight: float
    partition: int


class LedgerStore(Protocol):
    def index(self) -> Iterator[tuple[int, str]]:
        """Each event's number and key, oldest first."""

    def add(self, events: Iterable[tuple[int, str, bytes, bytes, int]]) -> None:
        """Each is (number, key, value, what was saved as float32, classes)."""

    def recall(self, number: int) -> Entry: ...

    def relabel(self, changes: list[tuple[int, Taught | None]], clock: int) -> None:
        """Each change is an event's number and its label from now on. The model's clock is past them all."""

    def forget_before(self, number: int) -> None: ...

    def waiting(self) -> Iterator[tuple[str, Waiting]]:
        """The soonest due first."""

    def hold(self, key: str, waiting: Waiting, record: Record) -> None: ...

    def release(self, key: str) -> Record: ...


class Ledger:
    def __init__(self, store: LedgerStore, settings: FeedbackSettings, records: int = 0) -> None:
        self.store = store
        self.window, self.patience = settings.window, settings.patience
        self.records = records
        self.era = 0  # stands in for the clock of a label that this process does not learn itself
        self.numbers: dict[str, int] = {}
        self.next_number = 0
        self._order: deque[str] = deque()
        for number, key in store.index():
            self.next_number = number
            self.enter(key)
        self.waiting = OrderedDict(store.waiting())

    @property
    def oldest_number(self) -> int:
        return self.next_number - len(self._order)

    def enter(self, key: str) -> int:
        """Number a new event, and drop the oldest from the index if the window is full."""
        number = self.numbers[key] = self.next_number
        self.next_number += 1
        self._order.append(key)
        if len(self._order) > self.window:
            del self.numbers[self._order.popleft()]
        return number

    def hold(self, key: str, label: str, weight: float, record: Record) -> Waiting:
        waiting = self.waiting[key] = Waiting(self.records + self.patience, label, weight, record.partition)
        self.store.hold(key, waiting, record)
        return waiting

    def release(self, key: str) -> tuple[Waiting, Record]:
        return self.waiting.pop(key), self.store.release(key)


def ledger_key(identifier: Any, record_key: bytes | None = None) -> str:
    """An id as the ledger knows it. A long one becomes a digest, so that the index's memory is bounded."""
    try:
        text = as_text(identifier) or (record_key or b"").decode(errors="backslashreplace").strip()
    except ValueError:
        raise EventError("bad_id", f"an id must be a string or a number, not {shown(identifier)}") from None
    if isinstance(identifier, float) and abs(identifier) > 2**53:
        raise EventError("bad_id", "this id has more digits than a JSON number keeps; send it as a string")
    if not text:
        raise EventError("missing_id", "with [feedback], each event needs an id field or a record key")
    return text if len(text) <= _LONGEST_KEY else "\0" + hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
