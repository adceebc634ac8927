"""The storage around `tally_kernel`, and the traces of groups and of texts."""

import secrets

import numpy as np

from streamnb.compiled import Array
from streamnb.model.text.tokenizer import Tokenizer, TokenizerOptions
from streamnb.pipeline.past import tally_kernel
from streamnb.pipeline.past.keys import NONE
from streamnb.pipeline.past.tally_kernel import BANDS, ID, KEYS, TIME, WORDS, Index
from streamnb.pipeline.slots import ChangedSlots, Ring, Slots

_GROUP_TRACES = 2**20
_TEXT_TRACES = 2**17
_MOST_TOKENS = 2000  # of a text that is not ASCII, which takes longer to read
_TOKENIZER = Tokenizer(TokenizerOptions("unaccented", True, None, None, None, None, [1, 1]))


def group_traces(groups: Array, times: Array, ids: Array) -> Array:
    traces = _traces(2, times, ids)
    _as_wide(traces)[:, KEYS // 2] = np.where(groups == NONE, 0, groups | 1 << 32)  # a word is never zero
    return traces


def text_traces(texts: list[str], times: Array, ids: Array) -> Array:
    traces = _traces(BANDS + WORDS, times, ids)
    tally_kernel.sketch(np.frombuffer(_TOKENIZER.encode(texts, _MOST_TOKENS).text, np.uint8), traces)
    return traces


def _traces(width: int, times: Array, ids: Array) -> Array:
    traces = np.zeros((len(times), KEYS + width), np.uint32)
    _as_wide(traces)[:, TIME // 2] = times
    _as_wide(traces)[:, ID // 2] = ids
    return traces


def _as_wide(traces: Array) -> Array:
    return traces.view(np.int64)


class Traces:
    """Those of one partition's last events.

    >>> traces = Traces(False, [])
    >>> new = group_traces(np.array([7, 7, 8, 7]), np.array([0, 5, 6, 12]), np.arange(1, 5))
    >>> traces.count(new, np.ones(4, np.bool_), within=10, most=100).tolist()
    [1.0, 2.0, 1.0, 2.0]
    """

    def __init__(self, of_texts: bool, stored: Slots) -> None:
        self._bands, words, capacity = (BANDS, WORDS, _TEXT_TRACES) if of_texts else (1, 1, _GROUP_TRACES)
        self._ring = Ring(KEYS + self._bands + words, capacity, stored)
        self._make_index()

    def count(self, new: Array, keeps: Array, within: int, most: int) -> Array:
        """See `tally_kernel.count_alike`."""
        ring = self._ring
        ring.make_room(int(keeps.sum()))
        if len(ring.rows) != len(self._index.back):
            self._make_index()
        tallies = np.empty(len(new))
        ring.count = tally_kernel.count_alike(ring.rows, self._index, ring.count, new, keeps, within, most, tallies)
        return tallies

    def erase(self, identity: int) -> None:
        """A trace with no time, id or word is like no other. Its keys stay, so that the index holds."""
        places = np.flatnonzero(_as_wide(self._ring.rows)[:, ID // 2] == identity)
        rows = self._ring.rows[places]
        rows[:, :KEYS] = rows[:, KEYS + self._bands :] = 0
        self._ring.replace(places, rows)

    def changes(self) -> ChangedSlots:
        return self._ring.changes()

    def _make_index(self) -> None:
        size = len(self._ring.rows)
        self._index = Index(
            np.zeros((self._bands, size), np.int32),
            np.zeros((size, self._bands), np.int32),
            np.zeros(size, np.int64),
            np.zeros(size, np.int64),
            np.zeros(1, np.int64),
            np.uint64(secrets.randbits(64) | 1 << 63 | 1),  # so that nobody can choose keys that share a bucket
        )
        tally_kernel.link_all(self._ring.rows, self._index, self._ring.count)
