"""What `assemble` and `derive` made of a partition's last records.

A partition's next owner fills its ledger from the input, which has neither the assembled events nor the derived fields.
"""

from collections.abc import Callable, Container

import msgspec
import numpy as np
import orjson

from streamnb.compiled import Array
from streamnb.pipeline.slots import ChangedSlots, Slots
from streamnb.schema.decoded import Decoded

_PAGE = 8  # offsets


class Note(msgspec.Struct, array_like=True):
    identity: int  # the digest of its event's id
    assembled: bytes | None  # the record that took a reading's place
    derived: bytes  # as JSON


class _Page(msgspec.Struct, array_like=True):
    number: int
    notes: dict[int, Note]  # by offset


_decode = msgspec.msgpack.Decoder(_Page).decode


class Notes:
    """Those of the last `window` offsets. They stay in the store, which `load` reads: one slot of it, or all."""

    def __init__(self, window: int, load: Callable[[int | None], Slots]) -> None:
        self._load = load
        self._identities = np.zeros((window // _PAGE + 2, _PAGE), np.int64)  # by slot, to find an erased event
        self._changed: dict[int, _Page] = {}  # by slot
        self._last = _Page(-1, {})  # that was read
        for slot, data in load(None):
            if slot < len(self._identities):
                for offset, note in _decode(data).notes.items():
                    self._identities[slot, offset % _PAGE] = note.identity

    def get(self, offset: int) -> Note | None:
        return self._page(offset // _PAGE).notes.get(offset)

    def add(self, offset: int, note: Note) -> None:
        slot = offset // _PAGE % len(self._identities)
        page = self._changed[slot] = self._page(offset // _PAGE)
        page.notes[offset] = note
        self._identities[slot, offset % _PAGE] = note.identity

    def erase(self, identity: int) -> None:
        for slot in np.flatnonzero((self._identities == identity).any(axis=1)).tolist():
            page = self._changed[slot] = self._in_slot(slot)
            page.notes = {offset: note for offset, note in page.notes.items() if note.identity != identity}
        self._last = _Page(-1, {})

    def changes(self) -> ChangedSlots:
        changed, self._changed = self._changed, {}
        return ((slot, msgspec.msgpack.encode(page)) for slot, page in changed.items())

    def _page(self, number: int) -> _Page:
        if self._last.number != number:
            page = self._in_slot(number % len(self._identities))
            self._last = page if page.number == number else _Page(number, {})
        return self._last

    def _in_slot(self, slot: int) -> _Page:
        return self._changed.get(slot) or next((_decode(data) for _, data in self._load(slot)), _Page(-1, {}))


def take_notes(
    notes: Notes, decoded: Decoded, rows: list[int], ids: Array, places: Array, assembled: Container[int]
) -> None:
    """Note those of the `rows` that are at these `places`. `ids` has the digest of each one's id."""
    for place, identity in zip(places.tolist(), ids[places].tolist()):
        row = rows[place]
        value = decoded.batch.values[row] if row in assembled else None
        derived = orjson.dumps(decoded.derived(row) if decoded.derived else {})
        notes.add(decoded.batch.record(row).offset, Note(identity, value, derived))
