"""The loops of `explain`: gathering terms from a workspace, merging like tokens, and keeping the largest."""

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.joint.members import GROUP
from streamnb.model.stats.vocabulary import token_key

_IMPOSSIBLE = -745.0  # stands in for the logarithm of zero, which JSON cannot hold
# `place` is among the rows that are explained. `rank` breaks ties. A term that is no token's has an `end` of zero.
TERM = np.dtype([(name, np.int64) for name in ("place", "field", "rank", "start", "end")] + [("weight", np.float64)])
# One of a channel's texts: where it ends among them, and its tokens' field (-1 to leave them out) and rank.
SOURCE = np.dtype([(name, np.int64) for name in ("end", "field", "rank")])
LAST_RANK = 2**62
OF_TOKENS, OF_THE_GROUP = range(2)


def warm_up() -> None:
    none, table, cube, terms = np.zeros(0, np.intp), np.zeros((0, 0)), np.zeros((0, 0, 0)), np.zeros(0, TERM)
    rivals = choose_rivals(table, none, np.zeros(0, np.bool_))
    sum_channels(cube, table, rivals, none, table)
    add_tokens(table, table, 0, rivals, np.zeros(0, SOURCE), 0, terms, cube)
    merge_and_cut(table, terms, b"", np.uint64(1), 0)


@kernel
def choose_rivals(probabilities: Array, rows: Array, is_about: Array) -> Array:
    """Return [(row, class, rival class), place]. If no class `is_about`, any may be either."""
    rivals = np.empty((3, len(rows)), np.intp)
    is_open = True
    for k in range(len(is_about)):
        is_open &= not is_about[k]
    for place in range(len(rows)):
        own = probabilities[rows[place]]
        first = -1
        for k in range(len(own)):
            if (is_open or is_about[k]) and (first < 0 or own[k] > own[first]):
                first = k
        second = first  # it is its own rival if no other is left
        for k in range(len(own)):
            if k != first and not is_about[k] and (second == first or own[k] > own[second]):
                second = k
        rivals[0, place], rivals[1, place], rivals[2, place] = rows[place], first, second
    return rivals


@kernel
def sum_channels(evidence: Array, weights: Array, rivals: Array, field_of: Array, out: Array) -> None:
    """Add what each channel gave to the log-odds to `out`, which is [place, field]."""
    rows, firsts, seconds = rivals[0], rivals[1], rivals[2]
    for place in range(len(rows)):
        row = rows[place]
        for channel in range(len(field_of)):
            if field_of[channel] >= 0:
                first, second = evidence[row, channel, firsts[place]], evidence[row, channel, seconds[place]]
                weight = weights[row, channel]
                out[place, field_of[channel]] += weight * _finite(first) - weight * _finite(second)


@kernel
def add_tokens(
    known: Array, weights: Array, channel: int, rivals: Array, sources: Array, shift: int, terms: Array, sums: Array
) -> int:
    """Write to `terms` those of a channel's `TokenTerms` that are wanted, `shift` bytes on. Return how many.

    `sums` is [source, (OF_TOKENS, OF_THE_GROUP), place].
    """
    places = np.empty(len(weights), np.int64)  # by row
    places[:] = -1
    for place in range(rivals.shape[1]):
        places[rivals[0, place]] = place
    count = 0
    for i in range(len(known)):
        row, start, end = int(known[i, 0]), int(known[i, 1]), int(known[i, 2])
        place = places[row]
        if place < 0:
            continue
        number = 0
        while sources[number].end <= start:
            number += 1
        source = sources[number]
        first, second = known[i, 3 + rivals[1, place]], known[i, 3 + rivals[2, place]]
        weight = (_finite(first) - _finite(second)) * weights[row, channel]
        sums[number, OF_THE_GROUP if end == GROUP else OF_TOKENS, place] += weight
        if source.field >= 0 and end != GROUP and (weight != 0.0 or source.rank != LAST_RANK):
            term = terms[count]
            term.place, term.field, term.rank = place, source.field, source.rank
            term.start, term.end, term.weight = start + shift, end + shift, weight
            count += 1
    return count


@helper
def _finite(logarithm: float) -> float:
    return _IMPOSSIBLE if logarithm == -np.inf else logarithm


@helper
def _merge(tokens: Array, text: Array, seed: np.uint64, slots: Array) -> None:
    """Move the weight of each repeat of a token to its first term. `slots` is an open-addressed table of those."""
    for number in range(len(tokens)):
        token = tokens[number]
        length = token.end - token.start
        key = (token_key(text, token.start, length, seed) * seed + np.uint64(token.place << 32 | token.field)) * seed
        slot = np.int64((key ^ key >> np.uint64(32)) * seed >> np.uint64(32)) & (len(slots) - 1)
        while slots[slot] >= 0:
            other = tokens[slots[slot]]
            if other.place == token.place and other.field == token.field and other.end - other.start == length:
                alike = 0
                while alike < length and text[other.start + alike] == text[token.start + alike]:
                    alike += 1
                if alike == length:
                    other.weight += token.weight
                    token.weight = 0.0
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot] < 0:
            slots[slot] = number


@helper
def _note_size(sizes: Array, size: float) -> None:
    """Keep `sizes` the largest so far, in rising order."""
    at = 0
    while at < len(sizes) and size > sizes[at]:
        sizes[max(at - 1, 0)] = sizes[at]
        sizes[at] = size
        at += 1


@kernel
def merge_and_cut(fields: Array, tokens: Array, text: bytes, seed: np.uint64, most: int) -> Array:
    """Merge each row's like tokens. Return the terms that are among their row's `most`, or tie, and are not zero."""
    room = 1
    while room <= 2 * len(tokens):
        room *= 2
    slots = np.empty(room, np.int32)
    slots[:] = -1
    _merge(tokens, np.frombuffer(text, np.uint8), seed, slots)
    sizes = np.empty((len(fields), max(most, 1)))
    sizes[:] = 5e-324
    if most:
        for place in range(len(fields)):
            own = sizes[place]
            for field in range(fields.shape[1]):
                _note_size(own, abs(fields[place, field]))
        for token in tokens:
            _note_size(sizes[token.place], abs(token.weight))
    kept = np.empty(len(tokens) + fields.size, TERM)
    count = 0
    for i in range(len(tokens)):
        if abs(tokens[i].weight) >= sizes[tokens[i].place, 0]:
            kept[count] = tokens[i]
            count += 1
    for place in range(len(fields)):
        for field in range(fields.shape[1]):
            if abs(fields[place, field]) >= sizes[place, 0]:
                term = kept[count]
                term.place, term.field, term.rank = place, field, field
                term.start, term.end, term.weight = 0, 0, fields[place, field]
                count += 1
    return kept[:count]
