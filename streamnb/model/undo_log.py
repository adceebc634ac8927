"""What the latest labels added to a model, so that taking one back subtracts exactly that.

It serves those who learn with no ledger at hand: the library, and a cluster's replicas. There it is replicated state:
every replica builds the same one from the lessons, and it is saved with each checkpoint. That is also why it is
small. For a label that has left it, the features work the amounts out from today's statistics instead.
"""

import hashlib
import struct
from collections import OrderedDict

from streamnb.model.ops import AppliedLabel
from streamnb.schema.sources import id_of

MAX_BYTES = 2**23
_ENTRY = struct.Struct("<8sqdI")  # the event's digest; the label's update_seq and age; the length of its undo record
_ENTRY_BYTES = 64  # at least what an entry takes in a file, and so a bound on their number too


def event_digest(key: str, value: bytes) -> bytes:
    """An id alone could name two events: in two partitions, or a window apart. Any source is in the value."""
    return hashlib.blake2b(id_of(key).encode(errors="surrogatepass") + b"\0" + value, digest_size=8).digest()


class UndoLog:
    def __init__(self, data: bytes = b"") -> None:
        """`data` is from `dump`."""
        self._entries: OrderedDict[bytes, bytes] = OrderedDict()  # packed, by digest, oldest first
        self._size = 0
        at = 0
        while at + _ENTRY.size <= len(data):
            digest, _, _, length = _ENTRY.unpack_from(data, at)
            self._put(digest, data[at : at + _ENTRY.size + length])
            at += _ENTRY.size + length

    def dump(self) -> bytes:
        return b"".join(self._entries.values())

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._entries

    def add(self, digest: bytes, applied: AppliedLabel) -> None:
        record = applied.undo_record or b""
        self._put(digest, _ENTRY.pack(digest, applied.update_seq, applied.age, len(record)) + record)
        while self._size > MAX_BYTES:
            self._remove(next(iter(self._entries)))

    def take(self, digest: bytes, label: str, weight: float) -> AppliedLabel | None:
        """Remove and return an event's label. Its class and weight are in the lesson that takes it back."""
        packed = self._remove(digest)
        if packed is None:
            return None
        _, update_seq, age, _ = _ENTRY.unpack_from(packed)
        return AppliedLabel(label, weight, update_seq, age, packed[_ENTRY.size :])

    def _put(self, digest: bytes, packed: bytes) -> None:
        self._remove(digest)
        self._entries[digest] = packed
        self._size += _ENTRY_BYTES + len(packed)

    def _remove(self, digest: bytes) -> bytes | None:
        packed = self._entries.pop(digest, None)
        if packed is not None:
            self._size -= _ENTRY_BYTES + len(packed)
        return packed
