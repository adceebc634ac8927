"""An exact map from tokens to entry numbers, which kernels read and extend: open addressing with linear probing.

A token's key is its own bytes if it has at most seven, and otherwise a hash, after which the bytes are compared.
The seed is random, so that crafted input cannot pile up in one slot; no result depends on it.
"""

import secrets

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel
from streamnb.model.text.documents import END, LONGEST_TOKEN, SEPARATOR

# One distinct token of a document. `entry` is its row in the vocabulary, or -1.
TOKEN = np.dtype(
    [
        ("key", np.uint64),
        ("start", np.int32),
        ("length", np.int32),
        ("entry", np.int64),
        ("count", np.float64),
        ("amount", np.float64),
    ]
)
SEED = np.uint64(secrets.randbits(64) | 1)
_U = np.uint64
_HASHED = _U(1 << 63)
_MIX = _U(0x9E3779B97F4A7C15)


class Vocabulary:
    def __init__(self, letters: Array, lengths: Array, spare_entries: int, spare_letters: int) -> None:
        self.capacity = len(lengths) + spare_entries
        self.letters = np.zeros(len(letters) + spare_letters + 8, np.uint8)
        self.letters[: len(letters)] = letters
        self.starts = np.zeros(self.capacity + 1, np.int64)  # an entry's letters end where the next one's start
        self.starts[1 : len(lengths) + 1] = np.cumsum(lengths)
        self.slots = np.zeros((2 << self.capacity.bit_length(), 2), np.uint64)  # [slot, key|entry]; key 0 is free
        _index(self.slots, self.letters, self.starts, len(lengths), SEED)

    def word(self, entry: int) -> str:
        return self.letters[self.starts[entry] : self.starts[entry + 1]].tobytes().decode(errors="replace")


@helper
def _bytes_at(data: Array, start: int, length: int) -> _U:
    """Up to eight bytes as one number. The compiler turns the loop into a single load."""
    packed = _U(0)
    for i in range(8):
        packed |= _U(data[_U(start) + _U(i)]) << _U(8 * i)
    return packed & (~_U(0) >> _U(64 - 8 * min(length, 8)))


@helper
def token_key(data: Array, start: int, length: int, seed: _U) -> _U:
    if length < 8:
        return _bytes_at(data, start, length) | _U(length) << _U(56)
    key = seed + _U(length)
    for done in range(0, length, 8):
        key = (key ^ _bytes_at(data, start + done, length - done)) * _MIX
        key = (key ^ key >> _U(29)) * seed
        key ^= key >> _U(32)
    return key | _HASHED


@helper
def _home(key: _U, seed: _U) -> _U:
    mixed = key * seed
    return ((mixed ^ mixed >> _U(32)) * _MIX) >> _U(32)


@helper
def _same(data: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    for done in range(0, length, 8):
        if _bytes_at(data, start + done, length - done) != _bytes_at(other, other_start + done, length - done):
            return False
    return True


@helper
def _place(slots: Array, key: _U, entry: int, seed: _U) -> None:
    mask = _U(len(slots) - 1)
    slot = _home(key, seed) & mask
    while slots[slot, 0]:
        slot = (slot + _U(1)) & mask
    slots[slot, 0] = key
    slots[slot, 1] = entry


@kernel
def _index(slots: Array, letters: Array, starts: Array, size: int, seed: _U) -> None:
    for entry in range(size):
        _place(slots, token_key(letters, starts[entry], starts[entry + 1] - starts[entry], seed), entry, seed)


@helper
def look_up(slots: Array, letters: Array, starts: Array, text: Array, token: Struct, seed: _U) -> int:
    mask = _U(len(slots) - 1)
    slot = _home(token.key, seed) & mask
    while slots[slot, 0]:
        if slots[slot, 0] == token.key:
            entry = np.int64(slots[slot, 1])
            if token.length < 8 or (
                starts[entry + 1] - starts[entry] == token.length
                and _same(text, token.start, letters, starts[entry], token.length)
            ):
                return int(entry)
        slot = (slot + _U(1)) & mask
    return -1


@helper
def append(slots: Array, letters: Array, starts: Array, entry: int, text: Array, token: Struct, seed: _U) -> None:
    for i in range(token.length):
        letters[starts[entry] + i] = text[token.start + i]
    starts[entry + 1] = starts[entry] + token.length
    _place(slots, token.key, entry, seed)


@helper
def find_tokens(text: Array, position: int, shortest: int, edges: Array) -> tuple[int, int]:
    """Write each token's start and end, as many as fit. Returns their number, and where the next document starts."""
    at = _U(position)
    found = _U(0)
    inside = False
    room = _U(len(edges) - 1)
    while True:
        byte = text[at]
        in_token = byte < SEPARATOR
        edges[found] = at
        found += _U(in_token != inside)  # without a branch, which would be mispredicted at every word
        if shortest > 1 and inside and not in_token and np.int64(at) - edges[found - _U(2)] < shortest:
            found -= _U(2)
        inside = in_token
        if byte == END or found == room:
            break
        at += _U(1)
    while text[at] != END:
        at += _U(1)
    return int(np.int64(found) // 2), int(np.int64(at) + 1)


@helper
def fill_bag(text: Array, edges: Array, order: Array, counts: Array, bag: Array, places: Array, seed: _U) -> int:
    """Gather a document's distinct tokens, in order of first appearance. `counts` is empty if each counts once.

    `order` has an item for each token, and gets that token's place in the bag.
    """
    tokens = len(order)
    size = 4
    while size < 3 * tokens:
        size *= 2
    places[:size] = -1
    mask = _U(size - 1)
    distinct = 0
    for i in range(tokens):
        start = edges[2 * i]
        length = min(edges[2 * i + 1] - start, LONGEST_TOKEN)
        key = token_key(text, start, length, seed)
        slot = _home(key, seed) & mask
        while places[slot] >= 0:
            other = bag[_U(places[slot])]
            if other.key == key and (
                length < 8 or (other.length == length and _same(text, start, text, other.start, length))
            ):
                break
            slot = (slot + _U(1)) & mask
        if places[slot] < 0:
            places[slot] = distinct
            token = bag[distinct]
            token.key = key
            token.start = start
            token.length = length
            token.count = 0.0
            distinct += 1
        order[i] = places[slot]
        bag[_U(places[slot])].count += counts[i] if len(counts) else 1.0
    return distinct
