"""A text as the linear channel sees it: sets of hashed *members*.

| Set | Catches |
| --- | --- |
| Its words | The same as the counts, but weighed against each other |
| Its word pairs, with marks for the start and the end | Phrases |
| The triples of its first characters, punctuation included | Misspellings and disguises |
| With `per`: each word with the group, and the group alone | Where groups differ |
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper
from streamnb.model.stats import vocabulary
from streamnb.model.text.documents import END, LONGEST_TOKEN

MOST_PAIRS = 200
MOST_CHARACTERS = 400
# `word` and `other_word` are the places of the words that it speaks for in an explanation. GROUP is the group's.
MEMBER = np.dtype(
    [("tag", np.uint32), ("place", np.int32), ("word", np.int32), ("other_word", np.int32), ("x", np.float64)]
)
GROUP = -1
WORDS, PAIRS, TRIPLES, GROUP_WORDS = range(4)
_U = np.uint64
_SEED = _U(0x2545F4914F6CDD1D)  # fixed, unlike a vocabulary's, since tags are stored
_SPACE = ord(" ")
# Within a word, digits and signs that spammers write for letters are read as those letters.
_AS_LETTER = np.zeros(256, np.uint8)
_AS_LETTER[list(b"0134578@$")] = list(b"oieastbas")


class Scratch(NamedTuple):
    edges: Array  # where each word starts and ends
    hashes: Array  # of each word
    members: Array
    seen: Array  # an open-addressed set of tags


@helper
def _mixed(first: _U, second: _U) -> _U:
    mixed = (first * _U(0x9E3779B97F4A7C15)) ^ second
    mixed = (mixed ^ mixed >> _U(31)) * _U(0xBF58476D1CE4E5B9)
    return (mixed ^ mixed >> _U(29)) * _U(0x94D049BB133111EB)


@helper
def hash_of(text: Array, start: int, stop: int) -> _U:
    return vocabulary.token_key(text, start, min(stop - start, LONGEST_TOKEN), _SEED)


@helper
def _begin_set(scratch: Scratch, most: int) -> int:
    """Returns the mask of `seen`."""
    size = 4
    while size < 2 * most:
        size *= 2
    scratch.seen[:size] = 0
    return size - 1


@helper
def _add(scratch: Scratch, count: int, mask: int, mixed: _U, word: int, other_word: int) -> int:
    """Add a member unless the set has it. Returns the new count."""
    tag = max(np.uint32(mixed >> _U(32)), np.uint32(1))  # zero marks a free place
    slot = np.uint32(tag & mask)
    while scratch.seen[slot]:
        if scratch.seen[slot] == tag:
            return count
        slot = np.uint32((slot + 1) & mask)
    scratch.seen[slot] = tag
    member = scratch.members[count]
    member.tag = tag
    member.word = word
    member.other_word = other_word
    return count + 1


@helper
def _is_letter(byte: int) -> bool:
    return ord("a") <= (byte | 32) <= ord("z")


@helper
def _add_triples(scratch: Scratch, count: int, salt: _U, characters: Array, start: int, words: int) -> int:
    mask = _begin_set(scratch, MOST_CHARACTERS + 2)
    older = newer = _U(_SPACE)  # the last two characters, each as its UTF-8 bytes
    at = middle = start
    word = 0
    for number in range(MOST_CHARACTERS + 1):
        while characters[at] == _SPACE and newer == _SPACE:
            at += 1
        byte = characters[at]
        if byte == END and newer == _SPACE:
            break
        begins = at
        current = _U(_SPACE)
        if byte != END:
            current = _U(byte)
            at += 1
            if _AS_LETTER[byte] and (_is_letter(int(newer & _U(0xFF))) or _is_letter(characters[at])):
                current = _U(_AS_LETTER[byte])
            elif ord("0") <= byte <= ord("9"):
                current = _U(ord("0"))
            while characters[at] & 0xC0 == 0x80:
                current = current << _U(8) | _U(characters[at])
                at += 1
        while word + 1 < words and scratch.edges[2 * word + 2] <= middle:
            word += 1
        if number:
            count = _add(scratch, count, mask, _mixed(_mixed(salt ^ older, newer), current), word, word)
        older = newer
        newer = current
        middle = begins
    return count


@helper
def add_set(
    kind: int, scratch: Scratch, count: int, channel: int, words: int, characters: Array, start: int, group: _U
) -> int:
    """Append one set of a text whose words are in `scratch`, and return the new count of members."""
    salt = _mixed(_U(channel + 1), _U(kind + 1))
    hashes = scratch.hashes
    if kind == TRIPLES:
        return _add_triples(scratch, count, salt, characters, start, words)
    if kind == PAIRS:
        pairs = min(words + 1, MOST_PAIRS)
        mask = _begin_set(scratch, pairs)
        for i in range(pairs):
            first = hashes[i - 1] if i else _U(0)
            second = hashes[i] if i < words else _U(0)
            count = _add(scratch, count, mask, _mixed(_mixed(salt, first), second), max(i - 1, 0), min(i, words - 1))
        return count
    mask = _begin_set(scratch, words + 1)
    if kind == GROUP_WORDS:
        salt = _mixed(salt, group)
        count = _add(scratch, count, mask, _mixed(salt, _U(0)), GROUP, GROUP)
    for i in range(words):
        count = _add(scratch, count, mask, _mixed(salt, hashes[i]), i, i)
    return count
