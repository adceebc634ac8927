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

from streamnb.compiled import Array, helper, prefetch
from streamnb.model.stats import vocabulary
from streamnb.model.text.documents import END, LONGEST_TOKEN

WAYS = 4  # places in each of the table's buckets
MOST_PAIRS = 200
MOST_CHARACTERS = 400
# `word` and `other_word` are the places of the words that it speaks for in an explanation. GROUP is the group's.
MEMBER = np.dtype([("tag", np.uint32), ("place", np.int32), ("word", np.int32), ("other_word", np.int32)])
SET = np.dtype([("stop", np.int64), ("channel", np.int64)])  # its members begin where the last one's stop
GROUP = -1
WORDS, PAIRS, TRIPLES, GROUP_WORDS = range(4)
_U = np.uint64
_SEED = _U(0x2545F4914F6CDD1D)  # fixed, unlike a vocabulary's, since tags are stored
_SPACE = ord(" ")
# Within a word, digits and signs that spammers write for letters are read as those letters.
_AS_LETTER = np.zeros(256, np.uint8)
_AS_LETTER[list(b"0134578@$")] = list(b"oieastbas")
_STANDS_FOR_ITSELF = np.arange(256) < 0x80
_STANDS_FOR_ITSELF[list(b"0123456789@$")] = False
SLOTS_PER_MEMBER = 4  # at least, in `seen`, so that few collide


class Scratch(NamedTuple):
    edges: Array  # where each word starts and ends
    hashes: Array  # of each word
    members: Array
    sets: Array
    known: Array  # the members of one set that the table has
    seen: Array  # an open-addressed set of tags
    table_tags: Array  # only so that a member's bucket can be on its way from memory while the next is hashed


@helper
def _mixed(first: _U, second: _U) -> _U:
    mixed = (first * _U(0x9E3779B97F4A7C15)) ^ second
    mixed = (mixed ^ mixed >> _U(31)) * _U(0xBF58476D1CE4E5B9)
    return (mixed ^ mixed >> _U(29)) * _U(0x94D049BB133111EB)


@helper
def hash_of(text: Array, start: int, stop: int) -> _U:
    return vocabulary.token_key(text, start, min(stop - start, LONGEST_TOKEN), _SEED)


@helper
def bucket(table_tags: Array, tag: int) -> int:
    """Its first place."""
    return int(tag * WAYS) & (len(table_tags) - 1)


@helper
def _begin_set(scratch: Scratch, most: int) -> int:
    """Returns the mask of `seen`."""
    size = 4
    while size < SLOTS_PER_MEMBER * most:
        size *= 2
    scratch.seen[:size] = 0
    return size - 1


@helper
def _add(scratch: Scratch, count: int, mask: int, mixed: _U, word: int, other_word: int) -> int:
    """Add a member unless the set has it. Returns the new count."""
    tag = max(np.uint32(mixed >> _U(32)), np.uint32(1))  # zero marks a free place
    prefetch(scratch.table_tags, bucket(scratch.table_tags, int(tag)))
    slot = np.uint32(tag & mask)
    while min(scratch.seen[slot], scratch.seen[slot] ^ tag):  # another's. Whether it is new takes no branch
        slot = np.uint32((slot + 1) & mask)
    is_new = scratch.seen[slot] == 0
    scratch.seen[slot] = tag
    member = scratch.members[_U(count)]
    member.tag = tag
    member.word = word
    member.other_word = other_word
    return count + int(is_new)


@helper
def _is_letter(byte: int) -> bool:
    return ord("a") <= (byte | 32) <= ord("z")


@helper
def _read_character(characters: Array, at: int, before: _U) -> tuple[_U, int]:
    """One that is no plain letter or sign: what it stands for, and where the next begins."""
    byte = characters[at]
    at += 1
    if _AS_LETTER[byte] and (_is_letter(int(before & _U(0xFF))) or _is_letter(characters[at])):
        return _U(_AS_LETTER[byte]), at
    character = _U(ord("0")) if ord("0") <= byte <= ord("9") else _U(byte)
    while characters[at] & 0xC0 == 0x80:
        character = character << _U(8) | _U(characters[at])
        at += 1
    return character, at


@helper
def _add_triples(scratch: Scratch, count: int, salt: _U, characters: Array, start: int, stop: int, words: int) -> int:
    """Up to `stop`, or the document's end. Each speaks for one of the first `words`."""
    mask = _begin_set(scratch, MOST_CHARACTERS + 2)
    older = newer = _U(_SPACE)  # the last two characters, each as its UTF-8 bytes
    at = middle = start
    word = 0
    for number in range(MOST_CHARACTERS + 1):
        while max(characters[_U(at)] ^ _U(_SPACE), newer ^ _U(_SPACE)) == 0:  # a run of spaces is one
            at += 1
        begins = at
        current = _U(characters[_U(at)]) if at < stop else _U(END)
        if _STANDS_FOR_ITSELF[current]:
            at += 1
        elif current == END:
            if newer == _SPACE:
                break
            current = _U(_SPACE)
        else:
            current, at = _read_character(characters, at, newer)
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
    kind: int,
    scratch: Scratch,
    count: int,
    channel: int,
    words: int,
    characters: Array,
    start: int,
    stop: int,
    group: _U,
    explains: bool,
) -> int:
    """Append one set of a text whose words are in `scratch`, and return the new count of members."""
    salt = _mixed(_U(channel + 1), _U(kind + 1))
    hashes = scratch.hashes
    if kind == TRIPLES:
        return _add_triples(scratch, count, salt, characters, start, stop, words if explains else 1)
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
