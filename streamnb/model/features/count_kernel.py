"""Scoring and learning for everything that is a bag of tokens: texts, token counts and categories.

Forgetting never touches the table: `gain` grows with each label instead, and a stored weight is `gain` times its
true value. The kernel stops early when the table must grow or be pruned, and `head` says where to go on.
"""

import math
from typing import Any

import numpy as np

from streamnb.model.compiled import Array, helper, kernel, prefetch
from streamnb.model.features import absence
from streamnb.model.maths import CLIP, centre, fade, ln, total
from streamnb.model.sheet import EVIDENCE, TRUNCATED
from streamnb.model.text import vocabulary

CATEGORY, MULTINOMIAL, COMPLEMENT, BERNOULLI = range(4)
# The table is [entry, (FREQUENCY, LABELS, BORN, *classes)]: the weight and the number of the labels that hold the
# token, and the clock when it was added. An entry whose labels were all taken back counts as unseen.
FREQUENCY, LABELS, BORN, COUNTS = range(4)
AMOUNT, DOCUMENTS, TOKENS = range(3)  # totals are [these, class]
_OPTIONS = ["model", "weighted", "tfidf", "shortest", "max_tokens", "max_features", "channel"]
_PROGRESS = ["row", "position", "counted", "noted", "traced", "clock"]
HEAD = np.dtype(
    [(name, np.int64) for name in [*_OPTIONS, *_PROGRESS, "size", "live", "needs_entries", "needs_letters"]]
    + [("alpha", np.float64), ("gain", np.float64), ("seed", np.uint64)]
)
_CHUNK = 64  # tokens whose logarithms are taken in one vectorised pass


@helper
def _read_document(
    head: Any, text: Array, counts: Array, edges: Array, bag: Array, places: Array
) -> tuple[int, int, int]:
    """Fill the bag. Returns the distinct tokens, all tokens (over the limit if cut) and the next position."""
    tokens, following = vocabulary.find_tokens(text, head.position, head.shortest, edges)
    kept = min(tokens, head.max_tokens)
    return vocabulary.fill_bag(text, edges, kept, counts[head.counted :], bag, places, head.seed), tokens, following


@helper
def _look_up(head: Any, bag: Array, text: Array, slots: Array, letters: Array, starts: Array, table: Array) -> None:
    """Most of a long text's time would go to waiting for memory, so each row is asked for well ahead of its use."""
    for i in range(len(bag)):
        bag[i].entry = vocabulary.look_up(slots, letters, starts, text, bag[i], head.seed)
        for column in range(0, table.shape[1] + 7, 8):
            prefetch(table[max(bag[i].entry, 0)], column)


@helper
def _set_amounts(head: Any, bag: Array, table: Array, totals: Array, logs: Array) -> None:
    """How much each token says, and adds when learned: 1, its count, or its share of a unit-length TF-IDF vector."""
    for i in range(len(bag)):
        bag[i].amount = 1.0 if head.model == BERNOULLI else bag[i].count
    if head.tfidf:
        documents = total(totals[DOCUMENTS]) + 2.0 * head.gain
        for i in range(len(bag)):
            logs[i] = (table[bag[i].entry, FREQUENCY] if bag[i].entry >= 0 else 0.0) + 2.0 * head.gain
        for i in range(len(bag)):
            logs[i] = ln(documents / logs[i])
        for i in range(len(bag)):
            bag[i].amount *= 1.0 + logs[i]
    if head.tfidf or (head.weighted and (head.model == MULTINOMIAL or head.model == COMPLEMENT)):
        squares = 0.0
        for i in range(len(bag)):
            squares += bag[i].amount ** 2
        scale = 1.0 / math.sqrt(squares) if squares > 0.0 else 0.0
        for i in range(len(bag)):
            bag[i].amount *= scale


@helper
def _set_lines(head: Any, totals: Array, lines: Array) -> None:
    """A token's term for class k is the logarithm of lines[0, k] + lines[1, k] · its count (or the complement's)."""
    classes, everything = totals.shape[1], total(totals[AMOUNT])
    if head.model == COMPLEMENT:
        mean_size = everything * (classes - 1) / classes / head.gain + 1.0
    else:
        mean_size = everything / classes / head.gain + 1.0
    for k in range(classes):
        size = (max(everything - totals[AMOUNT, k], 0.0) if head.model == COMPLEMENT else totals[AMOUNT, k]) / head.gain
        if head.weighted:
            lines[0, k], lines[1, k] = 1.0, mean_size / (head.alpha * (size + 1.0) * head.gain)
        elif size + head.alpha > 1e-200:
            smoothed = size + head.alpha * head.live
            lines[0, k], lines[1, k] = head.alpha / smoothed, 1.0 / (smoothed * head.gain)
        else:
            lines[0, k], lines[1, k] = 1.0 / head.live, 0.0


@helper
def _set_odds(head: Any, counts: Array, totals: Array, lines: Array, odds: Array) -> None:
    if head.model == BERNOULLI:
        for k in range(len(counts)):
            odds[k] = (counts[k] + head.alpha) / (max(totals[DOCUMENTS, k] - counts[k], 0.0) + head.alpha)
    elif head.model == COMPLEMENT:
        everywhere = total(counts)
        for k in range(len(counts)):
            odds[k] = 1.0 / (lines[0, k] + lines[1, k] * (everywhere - counts[k]))
    else:
        for k in range(len(counts)):
            odds[k] = lines[0, k] + lines[1, k] * counts[k]


@helper
def _add_terms(
    head: Any,
    bag: Array,
    known: Array,
    table: Array,
    totals: Array,
    lines: Array,
    logs: Array,
    out: Array,
    trace: Array,
) -> None:
    classes = len(out)
    for i in range(len(known)):
        _set_odds(head, table[bag[known[i]].entry, COUNTS:], totals, lines, logs[i * classes :])
    for i in range(len(known) * classes):
        logs[i] = ln(logs[i])
    for i in range(len(known)):
        token, terms = bag[known[i]], logs[i * classes : (i + 1) * classes]
        amount = token.amount
        for k in range(classes):
            out[k] += amount * terms[k]
        if len(trace):
            line = trace[head.traced]
            line[0], line[1], line[2] = head.row, token.start, token.start + token.length
            for k in range(classes):
                line[3 + k] = amount * terms[k]
            head.traced += 1


@helper
def _score(
    head: Any,
    bag: Array,
    known: Array,
    table: Array,
    totals: Array,
    levels: Array,
    lines: Array,
    logs: Array,
    out: Array,
    trace: Array,
) -> bool:
    """Write the evidence, and say whether there is any."""
    count = 0
    for i in range(len(bag)):
        known[count] = i
        count += bag[i].entry >= 0 and table[bag[i].entry, LABELS] > 0.0
    if head.live == 0 or (count == 0 and head.model != BERNOULLI):
        return False
    _set_lines(head, totals, lines)
    first_traced = head.traced
    for start in range(0, count, _CHUNK):
        _add_terms(head, bag, known[start : min(start + _CHUNK, count)], table, totals, lines, logs, out, trace)
    scale = 1.0
    if head.model == BERNOULLI:
        for k in range(len(out)):
            out[k] += absence.all_absent(levels[k], totals[DOCUMENTS, k], head.live, head.alpha)
        scale = 1.0 / math.sqrt(count + 1.0)
    if head.weighted:
        centre(out, CLIP if head.model == CATEGORY or head.model == BERNOULLI else np.inf, scale)
        for line in range(first_traced, head.traced):
            centre(trace[line, 3:], np.inf, scale)
    return True


@helper
def _forget(head: Any, table: Array, totals: Array, decay: float) -> None:
    head.gain /= decay
    if head.gain > 2.0**100:
        for entry in range(head.size):
            fade(table[entry, :LABELS], 1.0 / head.gain)
            fade(table[entry, COUNTS:], 1.0 / head.gain)
        for kind in range(len(totals)):
            fade(totals[kind], 1.0 / head.gain)
        head.gain = 1.0


@helper
def _add(head: Any, token: Any, k: int, weight: float, table: Array, totals: Array, levels: Array) -> None:
    """Add a token to a class, or with a negative weight take it back."""
    row = table[token.entry]
    before = row[COUNTS + k]
    head.live -= row[LABELS] > 0.0
    row[LABELS] = max(row[LABELS] + (1.0 if weight > 0.0 else -1.0), 0.0)
    head.live += row[LABELS] > 0.0
    after = before + weight * token.amount
    if row[LABELS] == 0.0 or after < -1e-12 * weight * token.amount:
        after = 0.0
    row[FREQUENCY] = max(row[FREQUENCY] + weight, 0.0) if row[LABELS] > 0.0 else 0.0
    row[COUNTS + k] = after
    totals[AMOUNT, k] = max(totals[AMOUNT, k] + (after - before), 0.0)
    if head.model == BERNOULLI:
        absence.change(levels[k], before, -1)
        absence.change(levels[k], after, 1)


@helper
def _count_document(head: Any, bag: Array, k: int, weight: float, totals: Array, levels: Array) -> None:
    tokens = 0.0
    for i in range(len(bag)):
        tokens += bag[i].count
    totals[DOCUMENTS, k] = max(totals[DOCUMENTS, k] + weight, 0.0)
    totals[TOKENS, k] = max(totals[TOKENS, k] + weight * tokens, 0.0)
    if head.model == BERNOULLI:
        absence.invalidate(levels[k])


@helper
def _has_room(head: Any, bag: Array, letters: Array, starts: Array) -> bool:
    head.needs_entries = head.needs_letters = 0
    for i in range(len(bag)):
        if bag[i].entry < 0:
            head.needs_entries += 1
            head.needs_letters += bag[i].length
    return bool(
        head.size + head.needs_entries < len(starts) and starts[head.size] + head.needs_letters + 8 <= len(letters)
    )


@helper
def _note(head: Any, bag: Array, notes: Array, amounts: Array) -> None:
    notes[head.row, head.channel], amounts[head.noted] = head.noted, len(bag)
    for i in range(len(bag)):
        amounts[head.noted + 1 + i] = bag[i].amount
    head.noted += 1 + len(bag)


@kernel
def _scratch(head: Any, text: Array) -> tuple[Array, Array, Array]:
    most = min(head.max_tokens, len(text) // 2) + 1
    return np.empty(2 * most + 1, np.int32), np.empty(most, vocabulary.TOKEN), np.empty(6 * most + 4, np.int32)


@kernel
def walk(
    heads: Array,
    data: bytes,
    counts: Array,
    slots: Array,
    letters: Array,
    starts: Array,
    table: Array,
    totals: Array,
    levels: Array,
    steps: Array,
    evidence: Array,
    notes: Array,
    amounts: Array,
    trace: Array,
    clock: int,
    decay: float,
) -> int:
    """Returns the table's size, or -1 if it is not done: then make room, and call again with a clock of -1."""
    head, text = heads[0], np.frombuffer(data, np.uint8)
    if clock >= 0:
        head.row = head.position = head.counted = head.noted = head.traced = 0
        head.clock = clock
    edges, whole_bag, places = _scratch(head, text)
    lines, logs = np.empty((2, totals.shape[1])), np.empty(max(len(whole_bag), _CHUNK * totals.shape[1]))
    while head.row < len(steps) and head.size <= head.max_features:
        step = steps[head.row]
        distinct, tokens, following = _read_document(head, text, counts, edges, whole_bag, places)
        bag, present = whole_bag[:distinct], following > head.position + 1
        _look_up(head, bag, text, slots, letters, starts, table)
        if step.weight > 0.0 and not _has_room(head, bag, letters, starts):
            return -1
        if present:
            _set_amounts(head, bag, table, totals, logs)
            out = evidence[head.row, head.channel]
            step.flags |= EVIDENCE * _score(head, bag, places, table, totals, levels, lines, logs, out, trace)
            step.flags |= TRUNCATED * (tokens > head.max_tokens)
        if step.weight > 0.0:
            _forget(head, table, totals, decay)
            for i in range(distinct):
                if bag[i].entry < 0:
                    vocabulary.append(slots, letters, starts, head.size, text, bag[i], head.seed)
                    bag[i].entry, table[head.size, BORN] = head.size, head.clock
                    head.size += 1
                _add(head, bag[i], step.label, step.weight * head.gain, table, totals, levels)
            if present:
                _count_document(head, bag, step.label, step.weight * head.gain, totals, levels)
            if len(amounts):
                _note(head, bag, notes, amounts)
            head.clock += 1
        head.row, head.position, head.counted = head.row + 1, following, head.counted + tokens
    return int(head.size if head.size <= head.max_features else -1)


@kernel
def unlearn(
    heads: Array,
    data: bytes,
    counts: Array,
    slots: Array,
    letters: Array,
    starts: Array,
    table: Array,
    totals: Array,
    levels: Array,
    amounts: Array,
    k: int,
    weight: float,
    clock: int,
) -> None:
    """Take back one document. An entry born after `clock` was pruned since, and no longer holds it."""
    head, text = heads[0], np.frombuffer(data, np.uint8)
    head.position = head.counted = 0
    edges, bag, places = _scratch(head, text)
    bag = bag[: _read_document(head, text, counts, edges, bag, places)[0]]
    _look_up(head, bag, text, slots, letters, starts, table)
    _set_amounts(head, bag, table, totals, np.empty(len(bag)))
    for i in range(len(bag)):
        if i < len(amounts):
            bag[i].amount = amounts[i]
        if bag[i].entry >= 0 and table[bag[i].entry, BORN] <= clock:
            _add(head, bag[i], k, -weight * head.gain, table, totals, levels)
    _count_document(head, bag, k, -weight * head.gain, totals, levels)
