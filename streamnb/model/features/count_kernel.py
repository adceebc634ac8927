"""Learning for everything that is a bag of tokens: texts, token counts and categories.

The method is multinomial Naive Bayes's own: count each token in its label's class. `event_models` turns the counts
into evidence. The rules, and why:

1. **A document is scored, and then learned, before the next is read.** So batches do not matter.
2. **Forgetting never touches the table.** Decaying every count at each label would cost a pass over the
   vocabulary. Instead `gain` grows by 1 / decay, and a stored number is `gain` times its true value. Only when `gain`
   nears overflow is the table divided by it.
3. **The kernel stops when the table needs Python**: before a label that does not fit, and after one that takes it
   past its limit. The workspace's cursor says where to go on.
4. **Taking back subtracts what was added.** TF-IDF amounts change as documents come, so a label's undo record keeps
   them, and under `presence` its surprise. An entry created after the label was pruned in between, and no longer
   holds it.
5. **A text is learned as it is written**, though it may be scored as `respacing` reads it.
"""

from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel, prefetch
from streamnb.model.features import event_models, respacing, windows
from streamnb.model.features.event_models import (
    AMOUNT,
    BERNOULLI,
    CATEGORY,
    CHUNK,
    DOCUMENTS,
    LABELED,
    TOKENS,
    Counts,
    Scratch,
)
from streamnb.model.stats import absence, token_table, vocabulary
from streamnb.model.stats.maths import apply_decay
from streamnb.model.stats.token_table import CREATED_SEQ, LABELS, PAYLOAD, TableArrays
from streamnb.model.text.documents import END
from streamnb.model.workspace import LEARNED, SCORED, VALUES
from streamnb.schema.steps import EVIDENCE, TRUNCATED

# The cursor: the next row; where its document and its token counts start; how much of the undo lists and of the
# terms is written; the model's update_seq; where the text's spare room begins; and how much of that a row lacked.
ROW, POSITION, COUNTED, UNDO_END, TERMS_END, UPDATE_SEQ, TEXT_END, ROOM_NEEDED = range(8)
RESUME = -1
NEEDS_A_REBUILD, NEEDS_ROOM = -1, -2
_LARGEST_GAIN = 2.0**100
_FINGERPRINT_BYTES = 64
_FINGERPRINT_SEED = np.uint64(0x9E3779B97F4A7C15)


class Documents(NamedTuple):
    """A column of bags."""

    text: bytes  # see text/documents.py
    counts: Array  # one for each token, or empty if each counts once
    max_tokens: int
    characters: bytes | None = None  # see `Words`; the kernels here do not take it


class Records(NamedTuple):
    """Where to write what is only sometimes wanted. Each is empty if it is not."""

    undo_values: Array
    undo_lists: Array
    terms: Array  # see TokenTerms
    inputs: Array  # the workspace's, in which a category's code is its entry's CREATED_SEQ
    unknown_shares: Array  # likewise; never empty
    starts: Array  # likewise
    served: Array  # by class, 1 if a passage may speak for it
    passages: Array  # and the other field of `Passages`
    of_passages: Array


# Python passes these tuples, and `Counts`, without their names, which Numba takes far less time to recognise.
_PlainDocuments = tuple[bytes, Array, int]
PlainCounts = tuple[Array, tuple[Array, Array, Array, Array, Array], Array, Array]
_PlainRecords = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array]
_WritableDocuments = tuple[bytearray, Array, int, bytearray, int]  # and where their spare room begins


@kernel
def _scratch(max_tokens: int, size: int, classes: int) -> Scratch:
    most = min(max_tokens, size // 2) + 1
    return Scratch(
        np.empty(2 * most + 1, np.int32),
        np.empty(most, np.int32),
        np.empty(2 * most, vocabulary.TOKEN),
        np.empty(6 * most + 4, np.int32),
        np.empty((2, classes)),
        np.empty(max(most, CHUNK * classes)),
    )


@helper
def _read(
    counts: Counts, documents: Documents, text: Array, position: int, counted: int, scratch: Scratch
) -> tuple[int, int, int]:
    """Fill the bag. Returns the distinct tokens, all tokens (over the limit if cut) and the next position."""
    table = counts.table
    tokens, following = vocabulary.find_tokens(text, position, counts.settings[0].shortest_token, scratch.edges)
    kept = min(tokens, documents.max_tokens)
    bag = scratch.bag
    seed = table.header[0].seed
    order = scratch.order[:kept]
    distinct = vocabulary.fill_bag(text, scratch.edges, order, documents.counts[counted:], bag, scratch.places, seed)
    for i in range(distinct):
        bag[i].entry = token_table.look_up(table, text, bag[i])
        # Most of a long text's time would go to waiting for memory, so each row is asked for well ahead of its use.
        for column in range(0, table.rows.shape[1] + 7, 8):
            prefetch(table.rows[max(bag[i].entry, 0)], column)
    return distinct, tokens, following


@helper
def _unknown_share(counts: Counts, bag: Array) -> float:
    unknown = 0
    for i in range(len(bag)):
        unknown += bag[i].entry < 0
    return unknown / len(bag) if len(bag) and counts.table.header[0].live else np.nan


@helper
def _forget(counts: Counts, decay: float) -> None:
    settings = counts.settings[0]
    settings.gain /= decay
    if settings.gain > _LARGEST_GAIN:
        for entry in range(counts.table.header[0].size):
            apply_decay(counts.table.rows[entry, :LABELS], 1.0 / settings.gain)
            apply_decay(counts.table.rows[entry, PAYLOAD:], 1.0 / settings.gain)
        for kind in range(len(counts.totals)):
            apply_decay(counts.totals[kind], 1.0 / settings.gain)
        settings.gain = 1.0


@helper
def _count_token(counts: Counts, token: Struct, k: int, weight: float) -> None:
    """Add a token to a class, or with a negative weight take it back."""
    token_table.count_label(counts.table, token.entry, weight)
    row = counts.table.rows[token.entry]
    before = row[PAYLOAD + k]
    after = before + weight * token.amount
    if row[LABELS] == 0.0 or after < -1e-12 * weight * token.amount:  # only rounding error is left
        after = 0.0
    row[PAYLOAD + k] = after
    counts.totals[AMOUNT, k] = max(counts.totals[AMOUNT, k] + (after - before), 0.0)
    if counts.settings[0].event_model == BERNOULLI:
        absence.change(counts.levels[k], before, -1)
        absence.change(counts.levels[k], after, 1)


@helper
def _count_document(counts: Counts, bag: Array, k: int, weight: float) -> None:
    totals = counts.totals
    tokens = 0.0
    for i in range(len(bag)):
        tokens += bag[i].count
    totals[DOCUMENTS, k] = max(totals[DOCUMENTS, k] + weight, 0.0)
    totals[TOKENS, k] = max(totals[TOKENS, k] + weight * tokens, 0.0)
    if counts.settings[0].event_model == BERNOULLI:
        absence.refresh(counts.levels[k], totals[DOCUMENTS, k], counts.settings[0].alpha)


@helper
def _learn(counts: Counts, bag: Array, text: Array, k: int, weight: float, update_seq: int) -> None:
    for i in range(len(bag)):
        if bag[i].entry < 0:
            token_table.append(counts.table, text, bag[i], update_seq)
        _count_token(counts, bag[i], k, weight)
    _count_document(counts, bag, k, weight)


@helper
def _write_undo_list(settings: Struct, bag: Array, surprise: float, records: Records, cursor: Array) -> None:
    start = cursor[UNDO_END]
    records.undo_values[cursor[ROW], settings.channel] = start
    records.undo_lists[start] = len(bag) + settings.presence
    for i in range(len(bag)):
        records.undo_lists[start + 1 + i] = bag[i].amount
    if settings.presence:
        records.undo_lists[start + 1 + len(bag)] = surprise
    cursor[UNDO_END] += 1 + len(bag) + settings.presence


@helper
def _score(
    counts: Counts,
    bag: Array,
    tokens: int,
    step: Struct,
    evidence: Array,
    records: Records,
    scratch: Scratch,
    cursor: Array,
) -> None:
    row = cursor[ROW]
    terms = records.terms[cursor[TERMS_END] :]
    known = event_models.score(counts, bag, scratch, evidence, terms)
    if known >= 0:
        step.flags |= EVIDENCE
    for i in range(min(known, len(terms))):
        terms[i, 0] = row
        cursor[TERMS_END] += 1
    if known > 0 and len(records.served):
        windows.offer(counts, bag, tokens, scratch, records.served, records.passages[row], records.of_passages[row])


@helper
def _take_rows(
    counts: Counts,
    documents: Documents,
    text: Array,
    characters: Array,
    steps: Array,
    evidence: Array,
    records: Records,
    scratch: Scratch,
    work: respacing.Work,
    cursor: Array,
    decay: float,
) -> int:
    """From the cursor on. Returns what it needs to go on, or zero."""
    settings = counts.settings[0]
    while cursor[ROW] < len(steps) and not token_table.is_over_limit(counts.table):
        row = cursor[ROW]
        step = steps[row]
        start = scored = cursor[POSITION]
        distinct, tokens, following = _read(counts, documents, text, start, cursor[COUNTED], scratch)
        bag = scratch.bag[:distinct]
        kept = min(tokens, documents.max_tokens)
        is_present = following > start + 1
        if step.weight > 0.0 and not token_table.has_room(counts.table, bag):
            return NEEDS_A_REBUILD
        records.unknown_shares[row, settings.channel] = _unknown_share(counts, bag)
        if settings.respaces:
            end = respacing.respace(
                counts.table, text, characters, scratch, kept, start, following, cursor[TEXT_END], work
            )
            if end < 0:
                cursor[ROOM_NEEDED] = respacing.room_needed(following - start)
                return NEEDS_ROOM
            if end > cursor[TEXT_END]:
                scored, cursor[TEXT_END] = cursor[TEXT_END], end
                distinct, kept, _ = _read(counts, documents, text, scored, 0, scratch)
                bag, kept = scratch.bag[:distinct], min(kept, documents.max_tokens)
        records.starts[row, settings.channel, SCORED] = scored
        records.starts[row, settings.channel, LEARNED] = start
        if is_present:
            event_models.set_amounts(counts, bag, scratch.logs)
            _score(counts, bag, kept, step, evidence[row, settings.channel], records, scratch, cursor)
            if tokens > documents.max_tokens:
                step.flags |= TRUNCATED
        if step.weight > 0.0:
            if scored != start:
                distinct, _, _ = _read(counts, documents, text, start, 0, scratch)
                bag = scratch.bag[:distinct]
                event_models.set_amounts(counts, bag, scratch.logs)
            surprise = 1.0
            if settings.presence and is_present:
                surprise = event_models.surprise(counts, evidence[row, settings.channel], step.label, scratch.shares[0])
            _forget(counts, decay)
            if is_present:
                _learn(counts, bag, text, step.label, step.weight * settings.gain * surprise, cursor[UPDATE_SEQ])
            if settings.presence and is_present:
                counts.totals[LABELED, step.label] += step.weight * settings.gain
            if len(records.undo_lists):
                _write_undo_list(settings, bag, surprise, records, cursor)
            cursor[UPDATE_SEQ] += 1
        if settings.event_model == CATEGORY and records.inputs.shape[1] and distinct:
            code = counts.table.rows[bag[0].entry, CREATED_SEQ] if bag[0].entry >= 0 else -1.0
            records.inputs[VALUES, row, settings.channel] = code
        cursor[ROW] += 1
        cursor[POSITION] = following
        cursor[COUNTED] += tokens
    return NEEDS_A_REBUILD if token_table.is_over_limit(counts.table) else 0


@kernel
def score_and_learn(
    learned: PlainCounts,
    column: _WritableDocuments,
    steps: Array,
    evidence: Array,
    wanted: _PlainRecords,
    cursor: Array,
    update_seq: int,
    decay: float,
) -> int:
    """Returns how many entries it added, or else what it needs. Provide that, and call again with RESUME."""
    counts = Counts(learned[0], TableArrays(*learned[1]), *learned[2:])
    documents = Documents(*column[:4])  # type: ignore[arg-type]
    records = Records(*wanted)
    text, characters = np.frombuffer(column[0], np.uint8), np.frombuffer(column[3], np.uint8)
    scratch = _scratch(documents.max_tokens, len(text), counts.totals.shape[1])
    room = min(len(characters), respacing.MOST_BYTES) + 9
    work = respacing.Work(np.empty(room, np.uint8), np.empty(room), np.empty(room, np.int32), scratch.bag[-1:])
    first_size = counts.table.header[0].size
    if update_seq != RESUME:
        cursor[:] = 0
        cursor[UPDATE_SEQ] = update_seq
        cursor[TEXT_END] = column[4]
    need = _take_rows(counts, documents, text, characters, steps, evidence, records, scratch, work, cursor, decay)
    return need or int(counts.table.header[0].size - first_size)


@kernel
def unlearn(
    learned: PlainCounts, column: _PlainDocuments, amounts: Array, k: int, weight: float, update_seq: int
) -> None:
    """Take back one document. `amounts` is its undo list; if that is empty, today's amounts stand in."""
    counts = Counts(learned[0], TableArrays(*learned[1]), *learned[2:])
    documents = Documents(*column, None)
    scratch = _scratch(documents.max_tokens, len(documents.text), counts.totals.shape[1])
    distinct, _, _ = _read(counts, documents, np.frombuffer(documents.text, np.uint8), 0, 0, scratch)
    bag = scratch.bag[:distinct]
    event_models.set_amounts(counts, bag, scratch.logs)
    if counts.settings[0].presence:
        counts.totals[LABELED, k] = max(counts.totals[LABELED, k] - weight * counts.settings[0].gain, 0.0)
        if len(bag) < len(amounts):
            weight *= amounts[len(bag)]
        else:  # the label itself has made its text less surprising, so this errs on the side of too little
            evidence = np.zeros(counts.totals.shape[1])
            event_models.score(counts, bag, scratch, evidence, np.empty((0, 0)))
            weight *= event_models.surprise(counts, evidence, k, scratch.shares[0])
    for i in range(len(bag)):
        if i < len(amounts):
            bag[i].amount = amounts[i]
        if bag[i].entry >= 0 and counts.table.rows[bag[i].entry, CREATED_SEQ] <= update_seq:
            _count_token(counts, bag[i], k, -weight * counts.settings[0].gain)
    _count_document(counts, bag, k, -weight * counts.settings[0].gain)


@kernel
def fingerprints(column: bytes, rows: int, with_length: bool) -> Array:
    """[row, 1]: a number for each document, as `Observed` describes it."""
    text = np.frombuffer(column, np.uint8)
    found = np.empty((rows, 1))
    start = 0
    for row in range(rows):
        stop = start
        while text[np.uint64(stop)] != END:
            stop += 1
        length = stop - start
        found[row, 0] = np.nan
        if length:
            key = vocabulary.token_key(text, start, min(length, _FINGERPRINT_BYTES), _FINGERPRINT_SEED)
            number = float((key ^ key >> np.uint64(29)) * _FINGERPRINT_SEED >> np.uint64(40))
            found[row, 0] = length + number / 2.0**24 if with_length else number
        start = stop + 1
    return found


@kernel
def unseen_tokens(learned: PlainCounts, column: _PlainDocuments, rows: int) -> Array:
    """[row, (tokens, their bytes)]: those that have no entry."""
    counts = Counts(learned[0], TableArrays(*learned[1]), *learned[2:])
    documents = Documents(*column, None)
    text = np.frombuffer(documents.text, np.uint8)
    scratch = _scratch(documents.max_tokens, len(text), counts.totals.shape[1])
    unseen = np.zeros((rows, 2), np.int64)
    position = counted = 0
    for row in range(rows):
        distinct, tokens, position = _read(counts, documents, text, position, counted, scratch)
        counted += tokens
        for token in scratch.bag[:distinct]:
            if token.entry < 0:
                unseen[row, 0] += 1
                unseen[row, 1] += token.length
    return unseen
