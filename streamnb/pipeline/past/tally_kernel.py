"""Counting the recent events that are like each new one.

Each event leaves a *trace* in a ring: its time, its id's digest, some *keys* and a sorted set of *words*. Two traces
are alike if they share a key and three fifths of their words (their Jaccard index). For a group, the one key and the
one word are the halves of its digest. For a text, the words are the least hashes of its own, which is a bottom-k
sketch, and the keys are MinHash bands of those. The rules, and why:

1. **Nothing expires by time.** The ring forgets by count, and a trace counts if its time is near the event's, on either
   side. So records may come out of order, and a wrong clock only miscounts its own event.
2. **An id counts once.** An event that finds a trace of its own leaves no other.
3. **Work is bounded.** A count stops at `most`, and a search after twice as many traces with its key.
4. **The index only saves time.** No result depends on its size or its seed, so it is never stored.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.text.documents import END, SEPARATOR

TIME, ID, KEYS = 0, 2, 4  # places in a trace, which is of 32-bit numbers. The words follow the keys
BANDS = 12  # of three hashes each: a text at the bound is found 19 times in 20, and one at 0.7 99 times in 100
WORDS = 32
_FEWEST_WORDS = 4
_U = np.uint64
_MULTIPLIERS = np.array([pow(0x9E3779B1, 2 * n + 1, 2**32) for n in range(3 * BANDS)], np.uint32)


class Index(NamedTuple):
    newest: Array  # [key's place, bucket]: 1 + the place in the ring of the newest trace
    back: Array  # [place in the ring, key's place]: how many traces earlier the one before it in its bucket is, or 0
    latest: Array  # by place in the ring: the latest time of any trace up to it
    met: Array  # likewise: the search that last met it
    searches: Array  # their count, alone
    seed: np.uint64


@helper
def _wide(trace: Array, at: int) -> int:
    return np.int64(_U(trace[at]) | _U(trace[at + 1]) << _U(32))  # type: ignore[return-value]


@helper
def _bucket(index: Index, key: int) -> int:
    return np.int64(_U(key) * index.seed >> _U(40)) & (index.newest.shape[1] - 1)  # type: ignore[no-any-return]


@helper
def _newest(index: Index, band: int, key: int, count: int) -> int:
    """Return the number of the last trace to have stood at the place that this key's bucket names, or -1."""
    place = index.newest[band, _bucket(index, key)] - 1
    return -1 if place < 0 else int(count - 1 - ((count - 1 - place) & (len(index.back) - 1)))


@helper
def _link(traces: Array, index: Index, number: int, is_first: bool) -> None:
    mask = len(traces) - 1
    trace = traces[number & mask]
    for band in range(len(index.newest)):
        before = _newest(index, band, trace[KEYS + band], number)
        # A bucket may name a place that a trace of another bucket has taken since.
        is_same = before >= 0 and _bucket(index, traces[before & mask, KEYS + band]) == _bucket(
            index, trace[KEYS + band]
        )
        index.back[number & mask, band] = number - before if is_same else 0
        index.newest[band, _bucket(index, trace[KEYS + band])] = 1 + (number & mask)
    index.latest[number & mask] = max(_wide(trace, TIME), 0 if is_first else index.latest[(number - 1) & mask])


@helper
def _are_alike(one: Array, other: Array, first: int) -> bool:
    """Compare the least words of the two together. A set ends at a zero."""
    i = j = first
    union = shared = 0
    while union < len(one) - first:
        a = one[i] if i < len(one) else 0
        b = other[j] if j < len(one) else 0
        if a == 0 and b == 0:
            break
        union += 1
        shared += a == b
        i += a != 0 and (b == 0 or a <= b)
        j += b != 0 and (a == 0 or b <= a)
    return 5 * shared >= 3 * union > 0


@helper
def _search(traces: Array, index: Index, count: int, own: Array, within: int, most: int) -> tuple[int, bool]:
    """Return how many other events are like this one, and whether it has a trace already."""
    mask = len(traces) - 1
    time, identity = _wide(own, TIME), _wide(own, ID)
    bands = len(index.newest)
    index.searches[0] += 1
    others = 0
    is_repeat = False
    for band in range(bands):
        key = own[KEYS + band]
        number = _newest(index, band, key, count)
        left = 2 * most
        while number >= max(count - len(traces), 0) and left and index.latest[number & mask] > time - within:
            trace = traces[number & mask]
            left -= trace[KEYS + band] == key
            if trace[KEYS + band] == key and index.met[number & mask] != index.searches[0]:
                index.met[number & mask] = index.searches[0]
                if abs(_wide(trace, TIME) - time) < within and _are_alike(own, trace, KEYS + bands):
                    is_own = identity != 0 and _wide(trace, ID) == identity
                    is_repeat |= is_own
                    others += not is_own
                    if others + 1 == most:
                        return others, is_repeat
            number = number - index.back[number & mask, band] if index.back[number & mask, band] else -1
    return others, is_repeat


@kernel
def count_alike(
    traces: Array, index: Index, count: int, new: Array, keeps: Array, within: int, most: int, tallies: Array
) -> int:
    """Give each new trace its tally, with itself, or NaN if it has no word. Returns the ring's new count.

    Those that `keeps` marks join the ring, and the mark is taken off the others.
    """
    for row in range(len(new)):
        tallies[row] = np.nan
        if new[row, KEYS + len(index.newest)] == 0:
            keeps[row] = False
            continue
        others, is_repeat = _search(traces, index, count, new[row], within, most)
        tallies[row] = others + 1
        keeps[row] = keeps[row] and not is_repeat
        if keeps[row]:
            for place in range(new.shape[1]):
                traces[count & (len(traces) - 1), place] = new[row, place]
            _link(traces, index, count, count == 0)
            count += 1
    return count


@kernel
def link_all(traces: Array, index: Index, count: int) -> None:
    first = max(count - len(traces), 0)
    for number in range(first, count):
        _link(traces, index, number, number == first)


@helper
def _add_word(words: Array, size: int, word: np.uint32) -> int:
    """Keep it if it is among the least. Returns the new size."""
    at = size
    while at and words[at - 1] > word:
        at -= 1
    if at == len(words) or (at and words[at - 1] == word):
        return size
    size = min(size + 1, len(words))
    for place in range(size - 1, at, -1):
        words[place] = words[place - 1]
    words[at] = word
    return size


@kernel
def sketch(text: Array, traces: Array) -> None:
    """Fill in the keys and words of each document of `text`. One with too few words gets none."""
    least = np.empty(3 * BANDS, np.uint32)
    at = 0
    for row in range(len(traces)):
        words = traces[row, KEYS + BANDS :]
        size = 0
        hashed = _U(0)
        is_over = False
        while not is_over:
            byte = text[at]
            at += 1
            is_over = byte == END
            if byte < SEPARATOR:
                hashed = (hashed ^ _U(byte) ^ hashed >> _U(29)) * _U(0xBF58476D1CE4E5B9) + _U(1)
            elif hashed:
                size = _add_word(
                    words, size, np.uint32((hashed ^ hashed >> _U(31)) * _U(0x94D049BB133111EB) >> _U(32) | _U(1))
                )
                hashed = _U(0)
        if size < _FEWEST_WORDS:
            words[0] = 0
            continue
        least[:] = 0xFFFFFFFF
        for word in words[:size]:
            for n in range(3 * BANDS):
                least[n] = min(least[n], np.uint32(word * _MULTIPLIERS[n]))
        for band in range(BANDS):
            mixed = (_U(least[3 * band]) * _U(0x9E3779B97F4A7C15) + _U(least[3 * band + 1])) * _U(0xBF58476D1CE4E5B9)
            traces[row, KEYS + band] = np.uint32((mixed + _U(least[3 * band + 2])) * _U(0x94D049BB133111EB) >> _U(32))
