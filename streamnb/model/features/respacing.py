"""Putting a text's spaces back where the learned words say they belong: `callnowtoclaim`, `fr ee pr ize`, `w.in`.

The method is Viterbi's, over a model in which words are drawn one at a time, each as often as labels have held it.
A reading's *cost* is minus the logarithm of its probability. The rules, and why:

1. **It is for scoring only.** The vocabulary changes, so a label learned this way could not be taken back exactly.
2. **Only a doubtful stretch is tried**: one with a word that is not known, or with several lone letters.
3. **It is rewritten only if that is far cheaper**, or, if it is short, makes one known word. Hashes, numbers
   and words of another language stay as they are.
4. **A word that is known still counts**, beside its parts.
5. **The work on one text is bounded.**

The new reading is a document of its own, which is written to spare room behind the column.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper
from streamnb.model.features.event_models import Scratch
from streamnb.model.stats import token_table, vocabulary
from streamnb.model.stats.maths import ln
from streamnb.model.stats.token_table import LABELS, TableArrays
from streamnb.model.text.documents import END, SEPARATOR

MOST_BYTES = 2**14  # of one text's doubtful stretches
_LONGEST_WORD, _LONGEST_ASCII_WORD = 24, 13  # bytes
_MOST_BREAKS = 3  # on each side of a piece that is not known
_SUSPECT_LENGTH = 13  # letters, of a word that is not known
_TRUSTED_LABELS = 3  # from which even a longer token than any word is taken as it is
_LONGEST_PIECE = 3  # bytes
_FEWEST_LONE_LETTERS, _FEWEST_PIECES, _FEWEST_UNKNOWN_PIECES = 3, 7, 4
_USES_PER_WORD = 8.0  # of a vocabulary, on average
_UNKNOWN_WORD, _UNKNOWN_LETTER = 5.0, 3.0  # costs
_MOST_COST = 0.8  # as a share of that to beat
_UNDERSCORE, _DIGIT, _SPACE, _APOSTROPHE = b"_0 '"
_U = np.uint64  # as an index, it needs no test for being negative


class Work(NamedTuple):
    letters: Array  # of a stretch, with its gaps closed
    costs: Array  # by place in `letters`: of the cheapest reading of those before it
    begins: Array  # likewise: where that reading's last word begins
    probe: Array  # one vocabulary.TOKEN


@helper
def _labels(table: TableArrays, entry: int) -> float:
    return float(table.rows[entry, LABELS]) if entry >= 0 else 0.0


@helper
def _word_cost(table: TableArrays, labels: float) -> float:
    return max(ln(_USES_PER_WORD * table.header[0].live / labels), 2.0)


@helper
def _begins_a_letter(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@helper
def _count_letters(text: Array, start: int, stop: int) -> tuple[int, int, int]:
    """Return how many characters there are, and how many of them are digits and underscores."""
    characters = digits = underscores = 0
    for at in range(start, stop):
        characters += _begins_a_letter(text[at])
        digits += text[at] == _DIGIT
        underscores += text[at] == _UNDERSCORE
    return characters, digits, underscores


@helper
def _is_attached(characters: Array, edges: Array, i: int) -> bool:
    """Whether one sign, which is no apostrophe, parts a token from the one before."""
    sign = characters[edges[2 * i - 1]]
    return bool((edges[2 * i] - edges[2 * i - 1] == 1) & (sign != _SPACE) & (sign != _APOSTROPHE))


@helper
def _is_lone_letter(text: Array, start: int, length: int) -> bool:
    return bool((length == 1 + int(text[start] >= 0xC3)) & (text[start] > _DIGIT))


@helper
def _next_stretch(
    table: TableArrays, text: Array, characters: Array, scratch: Scratch, done: int, tokens: int
) -> tuple[int, int, bool]:
    """Return the first and the stop of the next doubtful tokens, and whether they can only be one broken word.

    The two are equal if none after those that are `done` is doubtful.
    """
    edges = scratch.edges
    pieces = unknown_pieces = lone = 0  # in a row
    for i in range(done, tokens):
        token = scratch.bag[_U(scratch.order[_U(i)])]
        is_unknown, is_piece = token.entry < 0, token.length <= _LONGEST_PIECE
        if not is_unknown:
            is_unknown = table.rows[_U(token.entry), LABELS] == 0.0
        pieces = (pieces + 1) * is_piece
        unknown_pieces = (unknown_pieces + is_unknown) * is_piece
        lone = (lone + 1) * _is_lone_letter(text, token.start, token.length)
        first, stop = i, i + 1
        if (pieces >= _FEWEST_PIECES) & (unknown_pieces >= _FEWEST_UNKNOWN_PIECES):
            while stop < tokens and edges[2 * stop + 1] - edges[2 * stop] <= _LONGEST_PIECE:
                stop += 1
            return i + 1 - pieces, stop, False
        if lone >= _FEWEST_LONE_LETTERS:
            while stop < tokens and _is_lone_letter(text, edges[2 * stop], edges[2 * stop + 1] - edges[2 * stop]):
                stop += 1
            return i + 1 - lone, stop, stop - (i + 1 - lone) < _FEWEST_PIECES
        if token.length > _LONGEST_WORD and _labels(table, token.entry) < _TRUSTED_LABELS:
            return first, stop, False
        if is_unknown:
            length, _, underscores = _count_letters(text, edges[2 * i], edges[2 * i + 1])
            if length >= _SUSPECT_LENGTH or underscores:
                return first, stop, False
            while first > max(done, i - _MOST_BREAKS) and _is_attached(characters, edges, first):
                first -= 1
            while stop < min(tokens, i + 1 + _MOST_BREAKS) and _is_attached(characters, edges, stop):
                stop += 1
            if stop > first + 1 and edges[2 * stop - 1] - edges[2 * first] <= _LONGEST_WORD:
                return first, stop, True
    return tokens, tokens, False


@helper
def _close_gaps(
    table: TableArrays, text: Array, scratch: Scratch, first: int, stop: int, work: Work
) -> tuple[int, float]:
    """Fill `work.letters`. Return their number, which is zero if digits prevail, and the cost to beat.

    That is the stretch's as it is written, or as one word that is not known.
    """
    size = all_characters = all_digits = 0
    cost = 0.0
    for i in range(first, stop):
        start, end = scratch.edges[2 * i], scratch.edges[2 * i + 1]
        characters, digits, _ = _count_letters(text, start, end)
        all_characters += characters
        all_digits += digits
        labels = _labels(table, scratch.bag[scratch.order[i]].entry) if end - start <= _LONGEST_WORD else 0.0
        cost += _word_cost(table, labels) if labels else _UNKNOWN_WORD + _UNKNOWN_LETTER * characters
        for at in range(start, end):
            work.letters[size] = text[at]
            size += text[at] != _UNDERSCORE
    cost = min(cost, _UNKNOWN_WORD + _UNKNOWN_LETTER * all_characters)
    return size if 4 * all_digits < 3 * all_characters else 0, cost


@helper
def _labels_of(table: TableArrays, start: int, length: int, work: Work) -> float:
    """Return how many labels hold some of `work.letters` as a word."""
    probe = work.probe[0]
    probe.start, probe.length = start, length
    probe.key = vocabulary.token_key(work.letters, start, length, table.header[0].seed)
    return _labels(table, token_table.look_up(table, work.letters, probe))


@helper
def _cheapest(table: TableArrays, size: int, work: Work) -> float:
    """Return the cost of the best reading of `work.letters`, which `work.begins` then holds."""
    letters, costs, begins = work.letters, work.costs, work.begins
    costs[0] = 0.0
    costs[1 : size + 1] = np.inf
    unknown_cost, unknown_begins = np.inf, 0  # of the cheapest reading that is now within a word that is not known
    for at in range(size + 1):
        if at < size and not _begins_a_letter(letters[at]):
            continue
        if unknown_cost < costs[at]:
            costs[at], begins[at] = unknown_cost, unknown_begins
        if costs[at] + _UNKNOWN_WORD < unknown_cost:
            unknown_cost, unknown_begins = costs[at] + _UNKNOWN_WORD, at
        unknown_cost += _UNKNOWN_LETTER
        longest = _LONGEST_ASCII_WORD if letters[at] < 0x80 else _LONGEST_WORD
        for length in range(1, min(longest, size - at) + 1):
            labels = _labels_of(table, at, length, work)
            if labels:
                cost = costs[at] + _word_cost(table, labels)
                if cost < costs[at + length]:
                    costs[at + length], begins[at + length] = cost, at
    return float(costs[size])


@helper
def _copy(text: Array, characters: Array, start: int, stop: int, to: int) -> int:
    for at in range(start, stop):
        text[to + at - start] = text[at]
        characters[to + at - start] = characters[at]
    return to + stop - start


@helper
def _write_words(text: Array, characters: Array, size: int, work: Work, to: int) -> int:
    """Write the best reading from its end, which is the way that `work.begins` leads. Return where it stops."""
    stop = to + size - 1
    end = size
    while end:
        end = work.begins[end]
        stop += 1
    at, end = stop, size
    while end:
        for place in range(end - 1, work.begins[end] - 1, -1):
            at -= 1
            byte = text[at] = work.letters[place]
            characters[at] = byte | 32 if ord("A") <= byte <= ord("Z") else byte
        end = work.begins[end]
        if end:
            at -= 1
            text[at], characters[at] = SEPARATOR, _SPACE
    return stop


@helper
def room_needed(length: int) -> int:
    """For a document of that length: each letter as a word, each known token again, and what kernels read ahead."""
    return 4 * length + 16


@helper
def respace(
    table: TableArrays,
    text: Array,
    characters: Array,
    scratch: Scratch,
    tokens: int,
    start: int,
    following: int,
    to: int,
    work: Work,
) -> int:
    """Write a new reading, if there is one, of the document that is in `scratch`. Return where the spare room begins.

    That is `to` if nothing was written, and -1 if the room is too small.
    """
    edges = scratch.edges
    copied, at = start, to
    stop = spent = 0
    while True:
        first, stop, is_one_word = _next_stretch(table, text, characters, scratch, stop, tokens)
        if first == stop:
            break
        length = edges[2 * stop - 1] - edges[2 * first]
        if spent + length > MOST_BYTES:
            continue
        spent += length
        size, cost = _close_gaps(table, text, scratch, first, stop, work)
        if is_one_word:
            if not (size and _labels_of(table, 0, size, work)):
                continue
            work.begins[size] = 0
        elif not size or _cheapest(table, size, work) >= _MOST_COST * cost:
            continue
        if to + room_needed(following - start) > len(text):
            return -1
        is_known = stop == first + 1 and _labels(table, scratch.bag[scratch.order[first]].entry) > 0.0
        at = _copy(text, characters, copied, edges[2 * first + is_known], at)
        text[at], characters[at] = SEPARATOR, _SPACE
        at = _write_words(text, characters, size, work, at + is_known)
        copied = edges[2 * stop - 1]
    if at == to:
        return to
    at = _copy(text, characters, copied, following - 1, at)
    text[at] = characters[at] = END
    return at + 1
