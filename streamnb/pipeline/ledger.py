"""What feedback needs remembered: the last `window` events by id, their labels, and labels still waiting.

Events are numbered as they arrive. The index of ids is in memory, and everything bulky is in the store.
"""

import hashlib
from collections import OrderedDict, deque
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, Protocol

from streamnb.errors import EventError, shown
from streamnb.model.compiled import Array
from streamnb.model.features.block import Event, Problems
from streamnb.model.names import as_text
from streamnb.model.plan import Taught
from streamnb.pipeline.decode import Decoded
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
    event: Event | None = None  # `value`, once it has been parsed


class Waiting(NamedTuple):
    due: int  # the count of records at which it gives up
    label: str
    weight: float
    partition: int


class LedgerStore(Protocol):
    def index(self) -> tuple[int, list[str]]:
        """The oldest event's number, and all events' keys from there on."""

    def add(self, first: int, keys: list[str], values: list[bytes], saved: Array) -> None:
        """Events with consecutive numbers. For `saved`, see Scored.saved."""

    def recall(self, numbers: list[int]) -> dict[int, Entry]: ...

    def relabel(self, labels: dict[int, Taught | None], clock: int) -> None:
        """Each event's label from now on, by its number. The model's clock is past them all."""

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
        first, keys = store.index()
        self._order = deque(keys, self.window)
        self.next_number = first + len(keys)
        self.numbers = dict(zip(self._order, count(self.oldest_number)))
        self.waiting = OrderedDict(store.waiting())

    @property
    def oldest_number(self) -> int:
        return self.next_number - len(self._order)

    def enter(self, key: str) -> int:
        """Number a new event."""
        self.enter_run([key, ""], 0, ())
        return self.next_number - 1

    def enter_run(self, keys: list[str], start: int, awaited: Container[str]) -> int:
        """Number events from `start`, up to a key that is empty, known or awaited. Returns that key's place."""
        numbers, order, window, number, place = self.numbers, self._order, self.window, self.next_number, start
        while (key := keys[place]) and key not in awaited and numbers.setdefault(key, number) == number:
            if len(order) == window:
                del numbers[order[0]]
            order.append(key)
            number, place = number + 1, place + 1
        self.next_number = number
        return place

    def hold(self, key: str, label: str, weight: float, record: Record) -> Waiting:
        waiting = self.waiting[key] = Waiting(self.records + self.patience, label, weight, record.partition)
        self.store.hold(key, waiting, record)
        return waiting

    def release(self, key: str) -> tuple[Waiting, Record]:
        return self.waiting.pop(key), self.store.release(key)


def read_keys(decoded: Decoded, id_field: str, problems: Problems) -> list[str]:
    """Each record's key, or an empty one and a problem."""
    ids = [event.get(id_field) for event in decoded.events]
    keys = [
        each.strip() if type(each) is str and len(each) <= _LONGEST_KEY else str(each) if type(each) is int else ""
        for each in ids
    ]
    for row in () if all(keys) else [row for row, key in enumerate(keys) if not key]:
        try:
            keys[row] = _key(ids[row], None if ids[row] else decoded.batch.record(row).key)
        except EventError as error:
            problems.setdefault(row, error)
    return keys


def _key(identifier: Any, record_key: bytes | None) -> str:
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
