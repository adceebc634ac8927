"""Logistic regression over the members of all texts. Unlike counts, it does not count correlated words twice.

The method is multinomial logistic regression with hashed features, trained by AdaGrad. The rules, and why:

1. **The table is a cache, not a hash trick.** Each row has its member's tag, and a new member takes the place of the
   least-taught of the WAYS in its bucket. So memory is fixed, members do not share weights, and the table can say
   which members it has learned however long the stream runs.
2. **Each set is scaled to unit length**, so that a long text says no more than a short one.
3. **Nonsense does not dilute.** In scoring, a set's length counts at most 3 members that were never learned.
4. **A label that teaches next to nothing adds no member.** Most do, and they would fill the table.
5. **Forgetting uses a gain**, as in `count_kernel`.
6. **Taking back reverses the step at today's step sizes.** That is exact for members not taught since.
7. **A run of like errors counts for less**; see `excess`. Otherwise fifty varied texts, all labeled spam, would make
   spam of the words that every text has.
8. **A row is read up to three times**: with its passage for that passage's text, as it is scored, and as it is learned.
   The last two differ only where a text was respaced.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, Struct, helper, kernel, prefetch
from streamnb.model.joint import members as sets
from streamnb.model.joint.members import GROUP, GROUP_WORDS, MEMBER, MOST_CHARACTERS, MOST_PAIRS, SET, WAYS, Scratch
from streamnb.model.passages import LINEAR, PASSAGE
from streamnb.model.stats import vocabulary
from streamnb.model.stats.excess import share_in_a_run
from streamnb.model.stats.maths import apply_decay, centre, ln, softmax
from streamnb.model.text.documents import END
from streamnb.model.workspace import LEARNED, SCORED
from streamnb.schema.steps import EVIDENCE

SQUARES, WEIGHTS = range(2)  # a row: its summed squared gradients, and a weight for each class
# One source's column: where it and its next group begin in the joined bytes (-1 if it has no groups).
SOURCE = np.dtype(
    [(name, np.int64) for name in ("channel", "position", "group", "shortest", "max_tokens", "first_set")]
)
_WITH_THE_PASSAGE = SCORED - 1  # a reading
_RATE = 0.5
_DAMPING = 0.03
_UNKNOWN_COUNTED = 3
_LEAST_ERROR_TO_ADD = 0.01
_LARGEST_GAIN = 2.0**20


class MemberTable(NamedTuple):
    rows: Array  # float32. A bucket's rows are together, the free ones last
    tags: Array  # by row, and apart from them, so that a search reads one cache line
    owners: Array  # by row, the low byte of its feature's channel
    class_weights: Array
    gain: Array
    excesses: Array  # by class, and the usual ones' squares
    usual_excesses: Array
    labels: Array


class Texts(NamedTuple):
    words: Array  # the sources' documents, end to end
    characters: Array  # the same, with punctuation
    groups: Array
    sources: Array  # of SOURCE


PlainMemberTable = tuple[Array, Array, Array, Array, Array, Array, Array, Array]
_PlainTexts = tuple[bytes, bytes, bytes, Array]


@helper
def _find(table: MemberTable, tag: int) -> int:
    """Its row, or -1. This has no branch, which would be mispredicted for every other member."""
    first = sets.bucket(table.tags, tag)
    matches = 0  # a bit for each way, of which at most one is set
    for way in range(WAYS):
        matches |= int(table.tags[np.uint64(first + way)] == tag) << way
    # With four ways, and no more, this turns the bits 1, 2, 4 and 8 into 0, 1, 2 and 3.
    return first + (matches >> 1) - (matches >> 3) | (matches - 1) >> 63


@helper
def _make_room(table: MemberTable, tag: int, owner: int) -> int:
    first = sets.bucket(table.tags, tag)
    place = first
    for row in range(first, first + WAYS):
        if table.tags[row] == 0:
            place = row
            break
        if table.rows[row, SQUARES] < table.rows[place, SQUARES]:
            place = row
    table.rows[place] = 0.0
    table.tags[place] = tag
    table.owners[place] = owner & 0xFF
    return place


@helper
def _remove(table: MemberTable, place: int) -> None:
    last = place | (WAYS - 1)
    for row in range(place, last):
        table.tags[row] = table.tags[row + 1]
        table.owners[row] = table.owners[row + 1]
        for column in range(table.rows.shape[1]):
            table.rows[row, column] = table.rows[row + 1, column]
    table.tags[last] = 0
    table.rows[last] = 0.0


@helper
def _add_weights(table: MemberTable, places: Array, scale: float, logits: Array) -> None:
    if len(logits) == 2:  # the usual case, in which the sums can stay in registers
        first, second = logits[0], logits[1]
        for place in places:
            first += scale * table.rows[place, WEIGHTS]
            second += scale * table.rows[place, WEIGHTS + 1]
        logits[0], logits[1] = first, second
        return
    for place in places:
        weights = table.rows[place]
        for k in range(len(logits)):
            logits[k] += scale * weights[np.uint64(WEIGHTS + k)]


@helper
def _score_set(table: MemberTable, members: Array, places: Array, logits: Array, terms: Array) -> int:
    """Look a set's members up, and add their weights. Returns how many are known.

    `terms` is [word, (..., *classes)] with the group's last, or is empty.
    """
    known = 0
    for member in members:
        member.place = _find(table, member.tag)
        places[np.uint64(known)] = member.place
        known += member.place >= 0
    for place in places[:known]:
        prefetch(table.rows[place], 0)
        prefetch(table.rows[place], len(logits))
    scale = 1.0 / (table.gain[0] * math.sqrt(max(min(len(members), known + _UNKNOWN_COUNTED), 1)))
    _add_weights(table, places[:known], scale, logits)
    if len(terms):
        for member in members:
            for k in range(len(logits) if member.place >= 0 else 0):
                half = 0.5 * scale * table.rows[member.place, WEIGHTS + k]
                terms[member.word, 3 + k] += half
                terms[member.other_word, 3 + k] += half
    return known


@helper
def _group_end(texts: Texts, source: Struct) -> int:
    end = int(source.group)
    while texts.groups[end] != END:
        end += 1
    return end


@helper
def _is_respaced(texts: Texts, starts: Array) -> bool:
    found = False
    for source in texts.sources:
        found |= starts[source.channel, SCORED] != starts[source.channel, LEARNED]
    return found


@helper
def _score_row(
    table: MemberTable,
    texts: Texts,
    row: int,
    starts: Array,
    passage: Array,
    scratch: Scratch,
    logits: Array,
    terms: Array,
    written: Array,
) -> tuple[int, int]:
    """Read a document of each source. Returns how many sets there are, and how many of their members are known.

    `starts` is by channel. `passage` has one PASSAGE to read in place of its text, or none. `terms` may be empty.
    """
    count = known = set_count = 0
    for number in range(len(texts.sources)):
        source = texts.sources[number]
        start, stop, most = source.position + starts[source.channel], len(texts.words), source.max_tokens
        if len(passage) and passage[0].channel == source.channel:
            start, stop, most = source.position + passage[0].start, source.position + passage[0].stop, passage[0].tokens
        words, _ = vocabulary.find_tokens(texts.words, start, source.shortest, scratch.edges[: 2 * most + 3])
        words = min(words, most)
        group = np.uint64(0)
        if source.group >= 0:
            group = sets.hash_of(texts.groups, source.group, _group_end(texts, source))
        if not words:
            continue
        for i in range(words):
            scratch.hashes[i] = sets.hash_of(texts.words, scratch.edges[2 * i], scratch.edges[2 * i + 1])
        own = terms[written[0] : written[0] + words + 1]
        for i in range(len(own)):
            own[i] = 0.0
            own[i, 0] = row
            own[i, 1] = scratch.edges[2 * i] if i < words else start
            own[i, 2] = scratch.edges[2 * i + 1] if i < words else GROUP
        written[0] += len(own)
        for kind in range(source.first_set, GROUP_WORDS + (source.group >= 0)):
            first = count
            count = sets.add_set(
                kind, scratch, count, source.channel, words, texts.characters, start, stop, group, len(own) > 0
            )
            known += _score_set(table, scratch.members[first:count], scratch.known, logits, own)
            scratch.sets[set_count].stop = count
            scratch.sets[set_count].channel = source.channel
            set_count += 1
    return set_count, known


@helper
def _forget(table: MemberTable, decay: float) -> None:
    apply_decay(table.class_weights, decay)
    table.gain[0] /= decay
    if table.gain[0] > _LARGEST_GAIN:
        for row in table.rows:
            for column in range(len(row)):
                row[column] = row[column] / table.gain[0] if abs(row[column]) > 1e-20 else 0.0
        table.gain[0] = 1.0


@helper
def _squared_length(vector: Array) -> float:
    squares = 0.0
    for value in vector:
        squares += value * value
    return squares


@helper
def _learn(table: MemberTable, members: Array, channel: int, residual: Array, adds_members: bool) -> None:
    gain = table.gain[0]
    squares = _squared_length(residual)
    x = 1.0 / math.sqrt(len(members))
    for member in members:
        place = _find(table, member.tag)  # again, since another member may have taken its place
        if place < 0 and adds_members:
            place = _make_room(table, member.tag, channel)
        if place >= 0:
            row = table.rows[place]
            row[SQUARES] += gain * squares * x**2
            step = gain * _RATE * x / math.sqrt(_DAMPING + row[SQUARES] / gain)
            for k in range(len(residual)):
                row[np.uint64(WEIGHTS + k)] -= step * residual[k]


@helper
def _unlearn(table: MemberTable, members: Array, residual: Array, remaining: float) -> None:
    gain = table.gain[0]
    squares = _squared_length(residual)
    x = 1.0 / math.sqrt(len(members))
    for member in members:
        place = _find(table, member.tag)
        if place < 0:
            continue
        row = table.rows[place]
        added = remaining * gain * squares * x**2
        if row[SQUARES] <= added * (1.0 + 1e-5):  # only this label taught it, to float32's precision
            _remove(table, place)
            continue
        step = remaining * gain * _RATE * x / math.sqrt(_DAMPING + row[SQUARES] / gain)
        for k in range(len(residual)):
            row[WEIGHTS + k] += step * residual[k]
        row[SQUARES] -= added


@kernel
def _scratch(texts: Texts, tags: Array) -> Scratch:
    longest = members = 0
    for source in texts.sources:
        words = min(source.max_tokens, len(texts.words) // 2) + 1
        longest = max(longest, words)
        members += 2 * words + MOST_PAIRS + MOST_CHARACTERS + 2
    members = min(members, 3 * len(texts.words) + 8 * len(texts.sources))
    return Scratch(
        np.empty(2 * longest + 1, np.int32),
        np.empty(longest, np.uint64),
        np.empty(members + 1, MEMBER),
        np.empty((GROUP_WORDS + 1) * len(texts.sources), SET),
        np.empty(members, np.uint32),
        np.empty(2 * sets.SLOTS_PER_MEMBER * (longest + MOST_CHARACTERS + 2), np.uint32),
        tags,
    )


@kernel
def score_and_learn(
    arrays: PlainMemberTable,
    column: _PlainTexts,
    steps: Array,
    evidence: Array,
    starts: Array,
    passages: tuple[Array, Array],
    terms: Array,
    residuals: Array,
    channel: int,
    decay: float,
) -> int:
    """Returns how many `terms` it wrote: one for each word, and one for each text's group, whose end is GROUP.

    `residuals` is [row, (classes, *their residuals)], for undo records. It and `terms` may be empty.
    """
    table = MemberTable(*arrays)
    words, characters, groups, sources = column
    texts = Texts(
        np.frombuffer(words, np.uint8), np.frombuffer(characters, np.uint8), np.frombuffer(groups, np.uint8), sources
    )
    scratch = _scratch(texts, table.tags)
    residual = np.empty(evidence.shape[2])
    as_learned = np.empty(evidence.shape[2])
    offered, of_passages = passages
    written = np.zeros(1, np.int64)
    for row in range(len(steps)):
        step = steps[row]
        logits = as_learned
        set_count = 0
        first_reading = _WITH_THE_PASSAGE if len(offered) and offered[row].tokens else SCORED
        last_reading = LEARNED if step.weight > 0.0 and _is_respaced(texts, starts[row]) else SCORED
        for reading in range(first_reading, last_reading + 1):
            logits, passage, wanted = as_learned, offered[:0], terms[:0]
            if reading == SCORED:
                logits, wanted = evidence[row, channel], terms
            elif reading == _WITH_THE_PASSAGE:
                logits, passage = of_passages[row, LINEAR], offered[row : row + 1]
                offered[row].linear_channel = channel
            for k in range(len(logits)):
                logits[k] = 0.0
            own = starts[row, :, max(reading, SCORED)]
            set_count, known = _score_row(table, texts, row, own, passage, scratch, logits, wanted, written)
            if known:
                step.flags |= EVIDENCE if reading == SCORED else 0
                centre(logits, np.inf, 1.0)
        for source in texts.sources:
            if source.group >= 0:
                source.group = _group_end(texts, source) + 1
        if step.weight > 0.0:
            for k in range(len(residual)):
                residual[k] = ln(table.class_weights[k] + 1.0) + logits[k]
            softmax(residual)
            residual[step.label] -= 1.0
            adds_members = residual[step.label] < -_LEAST_ERROR_TO_ADD
            table.labels[0] += 1.0
            share = share_in_a_run(table.excesses, table.usual_excesses, residual, step.label, table.labels[0], 0.0)
            for k in range(len(residual)):
                residual[k] *= step.weight * share
            if decay < 1.0:
                _forget(table, decay)
            first = 0
            for each in scratch.sets[:set_count]:
                _learn(table, scratch.members[first : each.stop], each.channel, residual, adds_members)
                first = each.stop
            table.class_weights[step.label] += step.weight
            if len(residuals):
                residuals[row, 0] = len(residual)
                for k in range(len(residual)):
                    residuals[row, 1 + k] = residual[k]
    return int(written[0])


@kernel
def unlearn(arrays: PlainMemberTable, column: _PlainTexts, residual: Array, remaining: float) -> None:
    """`remaining` is the share of the label that forgetting has left."""
    table = MemberTable(*arrays)
    words, characters, groups, sources = column
    texts = Texts(
        np.frombuffer(words, np.uint8), np.frombuffer(characters, np.uint8), np.frombuffer(groups, np.uint8), sources
    )
    scratch = _scratch(texts, table.tags)
    logits = np.zeros(len(table.class_weights))
    channels = 0
    for source in sources:
        channels = max(channels, source.channel + 1)
    starts = np.zeros((channels, 2), np.int64)[:, LEARNED]
    no_passage, no_terms = np.empty(0, PASSAGE), np.empty((0, 0))
    set_count, _ = _score_row(table, texts, 0, starts, no_passage, scratch, logits, no_terms, np.zeros(1, np.int64))
    first = 0
    for each in scratch.sets[:set_count]:
        _unlearn(table, scratch.members[first : each.stop], residual, remaining)
        first = each.stop


@kernel
def fill(arrays: PlainMemberTable, tags: Array, values: Array, owners: Array) -> None:
    """Put stored rows into an empty table. If that is smaller than theirs was, the best-taught stay."""
    table = MemberTable(*arrays)
    for i in range(len(tags)):
        first = sets.bucket(table.tags, tags[i])
        has_room = table.tags[first + WAYS - 1] == 0
        for row in range(first, first + WAYS):
            has_room |= table.rows[row, SQUARES] < values[i, 0]
        if has_room:
            place = _make_room(table, tags[i], owners[i])
            for column in range(values.shape[1]):
                table.rows[place, column] = values[i, column]
