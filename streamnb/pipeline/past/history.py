"""A few numbers for each group and reading, which a kernel advances event by event."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from streamnb.compiled import Array
from streamnb.pipeline.slots import ChangedSlots, Groups, Slots

_MOST_GROUPS = 100_000
_MOST_BYTES = 2**26
_NAMES = 2**40  # the slot of the readings' names


class _Kept(msgspec.Struct, array_like=True, gc=False):
    numbers: bytes = b""  # [reading, width], for the readings that there were then
    last: int = 0  # the digest of its last event's id


class History:
    """One partition's. The groups that have been silent longest make room for new ones."""

    def __init__(self, width: int, stored: Slots) -> None:
        slots = dict(stored)
        self._width = width
        self._names: list[str] = msgspec.msgpack.decode(slots.pop(_NAMES)) if _NAMES in slots else []
        self._saved_names = len(self._names)
        self._groups = Groups(_Kept, _MOST_GROUPS, slots.items())

    def knows(self, group: int) -> bool:
        return self._groups.get(group) is not None

    @contextmanager
    def states(self, names: list[str], groups: Array, ids: Array, keeps: Array) -> Iterator[tuple[Array, Array]]:
        """Lend [group, reading, width], in which what is new is NaN, and each row's place in it.

        What the borrower makes of it is kept, for the groups of the rows that `keeps` marks.
        """
        known = self._names
        if known[: len(names)] != names:
            known = list(dict.fromkeys(known + names))
        if keeps.any():
            self._names = known
            self._groups.most = min(_MOST_GROUPS, _MOST_BYTES // (8 * self._width * len(known)))
        places, kept, changed = self._use(groups.tolist(), ids.tolist(), keeps.tolist())
        blank = np.full(len(known) * self._width, np.nan).tobytes()
        joined = bytearray().join(each.numbers + blank[len(each.numbers) :] for each in kept)
        whole = np.frombuffer(joined).reshape(len(kept), len(known), self._width)
        if known == names:
            yield whole, places
        else:
            columns = list(map({name: place for place, name in enumerate(known)}.__getitem__, names))
            own = whole.take(columns, axis=1)
            yield own, places
            whole[:, columns] = own
        for place in changed:
            kept[place].numbers = whole[place].tobytes()

    def erase(self, identity: int) -> None:
        """Only a group's last reading can be told from its numbers."""
        for group in [group for group, kept in self._groups.items() if kept.last == identity]:
            self._groups.remove(group)

    def changes(self) -> ChangedSlots:
        if len(self._names) > self._saved_names:
            self._saved_names = len(self._names)
            yield _NAMES, msgspec.msgpack.encode(self._names)
        yield from self._groups.changes()

    def _use(self, groups: list[int], ids: list[int], keeps: list[bool]) -> tuple[Array, list[_Kept], set[int]]:
        """Go row by row, since a group that has to make room in mid-batch starts afresh."""
        places = []
        kept: list[_Kept] = []
        known: dict[int, int] = {}  # the place of each of those, by its `id`
        changed = set()
        last_kept = None
        for group, identity, is_kept in zip(groups, ids, keeps):
            if group != last_kept:
                own = self._groups.get(group) or _Kept()
                place = known.setdefault(id(own), len(kept))
                if place == len(kept):
                    kept.append(own)
                last_kept = group if is_kept else None
                if is_kept:
                    self._groups.put(group, own)
                    changed.add(place)
            if is_kept:
                own.last = identity
            places.append(place)
        return np.array(places, np.int64), kept, changed
