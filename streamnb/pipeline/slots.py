"""The two bounded containers in which the past is held, and the form in which they are stored.

Each is cut into numbered *slots*, which it uses again and again, and it says which of them have changed. So a store
only ever replaces a slot's bytes: SQLite does at a checkpoint, and a compacted topic with each of a cluster's batches.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec
import numpy as np

from streamnb.compiled import Array

State = TypeVar("State")
Slots = Iterable[tuple[int, bytes]]
ChangedSlots = Iterator[tuple[int, bytes | None]]  # None frees a slot
_PAGE_BYTES = 2048
_FIRST_PAGES = 16


class Change(NamedTuple):
    partition: str
    part: str
    slot: int
    data: bytes | None


class PastStore(Protocol):
    def keep_only(self, parts: Collection[str]) -> list[Change]:
        """Drop all other parts, which an earlier config left, and return those changes. Call this first."""

    def load(self, partition: str, part: str, slot: int | None = None) -> Slots: ...

    def save(self, changes: Iterable[Change]) -> None: ...


class Groups(Generic[State]):
    """A state for each of the `most` groups that were last used.

    >>> groups = Groups(int, 2, [])
    >>> [groups.put(key, 0) for key in (7, 8, 7, 9)][-1]
    (8, 0)
    >>> list(Groups(int, 2, groups.changes()).items())
    [(7, 0), (9, 0)]
    """

    def __init__(self, kind: type[State], most: int, stored: Slots) -> None:
        decode = msgspec.msgpack.Decoder(tuple[int, int, kind]).decode  # type: ignore[valid-type]
        found = sorted(((slot, *decode(data)) for slot, data in stored), key=lambda each: each[1])
        self.most = most
        self._entries = OrderedDict((key, (slot, use, state)) for slot, use, key, state in found)  # the last used last
        self._uses = found[-1][1] if found else 0
        taken = {slot for slot, *_ in found}
        self._free = [slot for slot in range(max(taken, default=0)) if slot not in taken]
        self._changed: dict[int, int | None] = {}  # each slot's key

    def __len__(self) -> int:
        return len(self._entries)

    def copy(self) -> "Groups[State]":
        """The states themselves are shared."""
        twin = copy(self)
        twin._entries, twin._free, twin._changed = self._entries.copy(), self._free.copy(), self._changed.copy()
        return twin

    def get(self, key: int) -> State | None:
        """Whoever changes the state must `put` or `touch` it."""
        entry = self._entries.get(key)
        return entry[2] if entry else None

    def put(self, key: int, state: State) -> tuple[int, State] | None:
        """Returns the group that had to make room, if one did."""
        entries = self._entries
        dropped = None
        if entry := entries.pop(key, None):
            slot = entry[0]
        elif len(entries) >= self.most:
            oldest, (slot, _, its_state) = entries.popitem(last=False)
            dropped = oldest, its_state
        else:
            slot = self._free.pop() if self._free else len(entries)
        self._uses += 1
        entries[key] = slot, self._uses, state
        self._changed[slot] = key
        return dropped

    def touch(self, key: int) -> None:
        """Note a change that is no use of the group."""
        self._changed[self._entries[key][0]] = key

    def remove(self, key: int) -> None:
        if entry := self._entries.pop(key, None):
            self._free.append(entry[0])
            self._changed[entry[0]] = None

    def items(self) -> Iterator[tuple[int, State]]:
        """The longest unused first."""
        return ((key, entry[2]) for key, entry in self._entries.items())

    def changes(self) -> ChangedSlots:
        """Since they were last asked for."""
        changed, self._changed = self._changed, {}
        for slot, key in changed.items():
            if key is None:
                yield slot, None
            else:
                _, use, state = self._entries[key]
                yield slot, msgspec.msgpack.encode((use, key, state))


class Ring:
    """The last `capacity` rows of 32-bit numbers. They are numbered from 0, and row n stands at `n % len(rows)`.

    >>> ring = Ring(1, 512, [])
    >>> ring.make_room(3)
    >>> ring.rows[:3, 0] = 7, 8, 9
    >>> ring.count = 3
    >>> Ring(1, 512, ring.changes()).rows[:4, 0].tolist()
    [7, 8, 9, 0]
    """

    def __init__(self, width: int, capacity: int, stored: Slots) -> None:
        self._page = 1 << (_PAGE_BYTES // (4 * width)).bit_length() - 1
        assert capacity % self._page == 0
        self.capacity = capacity  # a power of two
        self.rows = np.zeros((min(_FIRST_PAGES * self._page, capacity), width), np.uint32)
        self.count = 0
        for slot, data in stored:
            self.count = max(self.count, int.from_bytes(data[:8], "little"))
            self.make_room(0)
            self.rows[slot * self._page : (slot + 1) * self._page] = np.frombuffer(data, "<u4", offset=8).reshape(
                -1, width
            )
        self._saved = self.count
        self._touched: set[int] = set()

    def make_room(self, more: int) -> None:
        """It takes its memory as it fills, since a cluster's worker has one for each partition."""
        size = len(self.rows)
        while size < min(self.count + more, self.capacity):
            size *= 2
        if size > len(self.rows):
            self.rows = np.pad(self.rows, ((0, size - len(self.rows)), (0, 0)))

    def replace(self, places: Array, rows: Array) -> None:
        self.rows[places] = rows
        self._touched.update((places // self._page).tolist())

    def changes(self) -> ChangedSlots:
        pages = self.capacity // self._page
        if self.count > self._saved:
            first = max(self._saved, self.count - self.capacity) // self._page
            self._touched.update(page % pages for page in range(first, (self.count - 1) // self._page + 1))
        touched, self._touched, self._saved = sorted(self._touched), set(), self.count
        for slot in touched:
            yield (
                slot,
                self.count.to_bytes(8, "little") + self.rows[slot * self._page : (slot + 1) * self._page].tobytes(),
            )
