"""Folding near-copies together, so that a flood is one item of the review queue.

Texts are compared as a `copies` feature compares them; see `pipeline.past.tally_kernel`. A text joins the newest fold
whose *first* text it nearly copies, so a fold cannot drift. One with too few words joins only its exact copies.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from streamnb.pipeline.past.tallies import text_traces
from streamnb.pipeline.past.tally_kernel import BANDS, KEYS, WORDS

FOLDS_KEPT = 1000
_ZERO = np.zeros(1, np.int64)


class _Sketch(NamedTuple):
    keys: list[int]  # of which near-copies share one
    words: set[int]

    @classmethod
    def of(cls, text: str) -> "_Sketch":
        trace = text_traces([text], _ZERO, _ZERO)[0, KEYS:].tolist()
        return cls(trace[:BANDS], set(trace[BANDS:]) - {0}) if trace[BANDS] else cls([hash(text)], {hash(text)})

    def is_like(self, other: "_Sketch") -> bool:
        least = sorted(self.words | other.words)[:WORDS]
        return 5 * len((self.words & other.words).intersection(least)) >= 3 * len(least)


def warm_up() -> None:
    _Sketch.of("")


class Folds:
    """
    >>> folds = Folds([(1, "win a free phone today")])
    >>> folds.join(2, "Win a FREE phone today, Ann"), folds.join(3, "lunch at one today?"), folds.join(4, "hi")
    (1, 3, 4)
    """

    def __init__(self, firsts: Iterable[tuple[int, str]]) -> None:
        self._sketches: dict[int, _Sketch] = {}  # by fold, oldest first
        self._by_key: dict[int, set[int]] = {}
        for fold, text in firsts:
            self._start(fold, _Sketch.of(text))

    def join(self, new_fold: int, text: str) -> int:
        """Return the fold of a text, which is `new_fold` if it has no near-copy."""
        sketch = _Sketch.of(text)
        for fold in sorted({fold for key in sketch.keys for fold in self._by_key.get(key, ())}, reverse=True):
            if sketch.is_like(self._sketches[fold]):
                return fold
        self._start(new_fold, sketch)
        return new_fold

    def _start(self, fold: int, sketch: _Sketch) -> None:
        self._sketches[fold] = sketch
        for key in sketch.keys:
            self._by_key.setdefault(key, set()).add(fold)
        if len(self._sketches) > FOLDS_KEPT:
            oldest = next(iter(self._sketches))
            for key in set(self._sketches.pop(oldest).keys):
                self._by_key[key].remove(oldest)
                if not self._by_key[key]:
                    del self._by_key[key]
