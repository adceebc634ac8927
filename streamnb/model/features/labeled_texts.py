"""How the last texts to get a label were labeled, so that `alert_at` can spare one that is harmless.

It is part of the model so that it follows every label: through a retraction, a restore, or a cluster's log.
"""

import hashlib

import numpy as np

from streamnb.compiled import Array
from streamnb.schema.events import EventBatch

_BUCKETS, _WAYS = 4096, 8
_DIGEST, _CLASS, _LABELS = range(3)


class LabeledTexts:
    """A table of digests, in which each bucket has its newest first."""

    def __init__(self, fields: list[str], stored: Array) -> None:
        self._fields = fields
        self._table = stored.reshape(_BUCKETS, _WAYS, 3).copy()

    @staticmethod
    def empty() -> Array:
        return np.zeros(_BUCKETS * _WAYS * 3)

    def dump(self) -> Array:
        return self._table.ravel()

    def look_up_and_learn(self, events: EventBatch, steps: Array, is_wanted: Array) -> dict[int, int]:
        """Return by row the class that its text last had, for the rows that are wanted or labeled."""
        rows = np.flatnonzero(is_wanted | (steps["weight"] > 0)).tolist()
        found = {}
        for row, digest in zip(rows, self._digests(events, rows)):
            bucket, way = self._find(digest)
            if way is not None:
                found[row] = int(bucket[way, _CLASS])
            if digest and steps["weight"][row]:
                label = int(steps["label"][row])
                labels = bucket[way, _LABELS] + 1 if found.get(row) == label else 1
                last = _WAYS - 1 if way is None else way
                bucket[1 : last + 1] = bucket[:last]
                bucket[0] = digest, label, labels
        return found

    def unlearn(self, event: EventBatch, label: int) -> None:
        bucket, way = self._find(*self._digests(event, [0]))
        if way is not None and bucket[way, _CLASS] == label:
            bucket[way, _LABELS] -= 1
            if not bucket[way, _LABELS]:
                bucket[way:-1] = bucket[way + 1 :]
                bucket[-1] = 0

    def _digests(self, events: EventBatch, rows: list[int]) -> list[int]:
        """Of 48 bits, which a float holds. It is 0 for no text."""
        texts = events.texts_at(rows, self._fields)
        return [int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) if text else 0 for text in texts]

    def _find(self, digest: int) -> tuple[Array, int | None]:
        bucket = self._table[digest % _BUCKETS]
        digests = bucket[:, _DIGEST].tolist()
        return bucket, digests.index(digest) if digest and digest in digests else None
