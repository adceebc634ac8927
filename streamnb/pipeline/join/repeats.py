"""Knowing a record that has come before, by a digest of its id and its fields; see `codecs.digests`.

The rules, and why:

1. **The last million digests are kept**, however long that takes, so a replay forgets what the first run forgot.
2. **Only a record that was taken is kept.** One that was rejected can be sent again once the config is mended.
3. **They go back with the model.** After a `restore`, what the model has lost can be learned again.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from streamnb.compiled import Array, kernel

KEPT = 1_000_000
_FEWEST_BUCKETS, _MOST_BUCKETS = 2**12, 2**20
_NONE = np.zeros(0, np.int64)


class SeenStore(Protocol):
    def seen(self) -> bytes:
        """What `add_seen` was given, oldest first."""

    def add_seen(self, digests: bytes, update_seq: int, kept: int) -> None:
        """With the model's `update_seq` once it has learned them. All but the last `kept` may be dropped."""


class Seen:
    """The last `KEPT` digests, in 24 MB at most. They are numbered from 1 as they come.

    They stand in a ring, where each is linked to the one before it in its bucket. A search follows those links until a
    number is too old, so nothing is ever deleted. The buckets grow with the count, so that a few stay in the cache.

    >>> seen = Seen()
    >>> seen.add([70, 80])
    >>> seen.find(np.array([80, 90])).tolist()
    [2, 0]
    """

    def __init__(self, data: bytes = b"") -> None:
        """`data` is from `dump`, or from a store."""
        self.count = 0
        self.capacity = KEPT
        self._ring = np.zeros((0, 2), np.int64)  # a digest, and its link
        self._newest = _NONE  # of each bucket
        self._make_room(1)
        if data:
            self.add(np.frombuffer(data, "<i8"))

    def warm_up(self) -> None:
        self.add([])
        self.find(_NONE)

    def find(self, digests: Array) -> Array:
        """Each one's number, or 0."""
        return _find(self._ring, self._newest, self.count, digests)

    def add(self, digests: Sequence[int] | Array) -> None:
        if len(self._ring) < min(self.count + len(digests), self.capacity):
            self._make_room(self.count + len(digests))
        _add(self._ring, self._newest, self.count, np.array(digests, np.int64))
        self.count += len(digests)

    def _make_room(self, count: int) -> None:
        """The ring has not come round yet, so its digests keep their numbers."""
        held = self._ring[: self.count, 0].copy()
        buckets = min(max(2 << count.bit_length(), _FEWEST_BUCKETS), _MOST_BUCKETS)
        self._ring, self._newest = np.zeros((min(buckets, self.capacity), 2), np.int64), np.zeros(buckets, np.int64)
        _add(self._ring, self._newest, 0, held)

    def dump(self) -> bytes:
        return packed(np.roll(self._ring[: self.count, 0], -self.count))


def packed(digests: Sequence[int] | Array) -> bytes:
    return np.asarray(digests, "<i8").tobytes()


class Sieve:
    """Tells which of a batch's records are repeats, as if each one that is taken were added to `Seen` at once."""

    def __init__(self, seen: Seen | None = None, rows: Sequence[int] = (), digests: Array = _NONE) -> None:
        """A record that is not among `rows` is never a repeat."""
        self.digests: dict[int, int] = {}  # by row
        self.taken: dict[int, int] = {}  # likewise: those to add, in order
        self._seen = seen
        self._count = seen.count if seen else 0
        self._numbers: dict[int, int] = {}  # by digest
        if len(rows):
            self.consider(rows, digests)

    @property
    def are_all_new(self) -> bool:
        return not self._numbers and len(set(self.digests.values())) == len(self.digests)

    def consider(self, rows: Sequence[int], digests: Array) -> None:
        """From now on, these records can be repeats too."""
        self.digests.update(zip(rows, digests.tolist()))
        if self._seen and np.count_nonzero(numbers := self._seen.find(digests)):
            for digest, number in zip(digests[numbers > 0].tolist(), numbers[numbers > 0].tolist()):
                self._numbers.setdefault(digest, number)

    def is_repeat(self, row: int) -> bool:
        number = self._numbers.get(self.digests[row], 0) if row in self.digests else 0
        return number > max(self._count + len(self.taken) - KEPT, 0)

    def take(self, row: int) -> None:
        if row in self.digests and not self.is_repeat(row):
            self.taken[row] = self.digests[row]
            self._numbers[self.digests[row]] = self._count + len(self.taken)

    def take_all_but(self, rows: Iterable[int]) -> None:
        """The quick way, if they `are_all_new`."""
        self.taken = self.digests.copy()
        for row in rows:
            self.taken.pop(row, None)


@kernel
def _find(ring: Array, newest: Array, count: int, digests: Array) -> Array:
    numbers = np.empty(len(digests), np.int64)
    forgotten = max(count - len(ring), 0)
    for row in range(len(digests)):  # in a loop of their own, these reads wait for memory all at once
        numbers[row] = newest[digests[row] & (len(newest) - 1)]
    for row in range(len(digests)):
        number = numbers[row]
        while number > forgotten and ring[(number - 1) % len(ring), 0] != digests[row]:
            number = ring[(number - 1) % len(ring), 1]
        numbers[row] = number if number > forgotten else 0
    return numbers


@kernel
def _add(ring: Array, newest: Array, count: int, digests: Array) -> None:
    for digest in digests:
        bucket = digest & (len(newest) - 1)
        ring[count % len(ring), 0] = digest
        ring[count % len(ring), 1] = newest[bucket]
        count += 1
        newest[bucket] = count
