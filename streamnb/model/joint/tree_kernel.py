"""A forest over the latest labeled rows, for classes that depend on several features together.

The method is extremely randomised trees (Geurts, Ernst and Wehenkel, 2006), regrown one at a time. The rules, and why:

1. **The labeled rows are kept, up to a limit, and the oldest gives way.** But a class keeps a fair share of the places,
   or a rare one would vanish between two of its examples.
2. **Trees are regrown in turn, at label counts**, with random numbers drawn from that count. So there is no long pause,
   and a replay or a replica grows the same trees. In between, a label is added along its path in every tree.
3. **Every node has class counts**: its rows', plus one pseudo-row spread as its parent's shares, so that a leaf of
   one row is not sure of itself.
4. **The evidence is how far a row's leaves differ from the roots**, since the prior is the mixer's business. Each step
   down a tree is credited to the field that was tested, which makes the explanation.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import centre, ln, total
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE

TREES = 16
MISSING = -1e140  # sorts below any reading
# `progress`: labels learned; the count at which the next tree is regrown, and which; the next slot to fill, and how
# many have been; and half-lives gone by.
LABELS, NEXT_REGROWTH, TURN, HAND, SLOTS_USED, AGE = range(6)
CLASS, WEIGHT, UPDATE_SEQ, ROW_AGE = range(4)  # of a kept row. The class of an empty slot is -1
# An inner node's children are `child` and the next. A leaf is its own child, and no row passes its test.
NODE = np.dtype([("threshold", np.float64), ("source", np.int32), ("child", np.int32)])
FIRST_REGROWTH = 8
_TESTS = 16
_TILE_ROWS = 64
_FEWEST_TO_SPLIT = 4
_DEEPEST = 30
_FLOOR = 0.003  # added to shares, so that a class that a leaf lacks is unlikely rather than impossible
_HALF_LIVES_PER_ROUND = 4  # with forgetting, every tree is regrown within this time


class Forest(NamedTuple):
    progress: Array
    is_category: Array  # by source
    values: Array  # [source, slot]
    rows: Array  # [slot, (CLASS, WEIGHT, UPDATE_SEQ, ROW_AGE)]
    class_rows: Array  # how many slots each class has
    sizes: Array  # nodes, by tree
    ages: Array  # at which each tree was grown
    nodes: Array  # [tree, node]
    counts: Array  # [tree, node, class]


class _Tests(NamedTuple):
    """The random ones among which a node chooses."""

    sources: Array
    thresholds: Array
    tile: Array  # [test, row]: for some rows, the weight if it passes
    passed: Array  # [class, test]: the weight of the rows that pass


PlainForest = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array]


@helper
def _random(state: Array) -> float:
    """Uniform in [0, 1), by SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ state[0] >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((mixed ^ mixed >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@helper
def _passes(x: float, threshold: float, is_category: bool) -> bool:
    return bool((x >= threshold) & ((x == threshold) == is_category))


@helper
def _next_node(forest: Forest, tree: int, node: int, x: Array) -> int:
    own = forest.nodes[tree, np.uint32(node)]
    source = np.uint32(own.source)
    return int(own.child + _passes(x[source], own.threshold, forest.is_category[source]))


@helper
def _gini_gain(whole: Array, passed: Array) -> float:
    """Of a split, from the class weights of a node and of the rows that pass its test."""
    everything = total(whole)
    inside = total(passed)
    if inside <= 0.0 or inside >= everything * (1.0 - 1e-12):
        return 0.0
    gain = 0.0
    for k in range(len(whole)):
        gain += (
            passed[k] ** 2 / inside + (whole[k] - passed[k]) ** 2 / (everything - inside) - whole[k] ** 2 / everything
        )
    return gain / everything


@helper
def _draw_tests(forest: Forest, slots: Array, tests: _Tests, random: Array) -> None:
    for number in range(_TESTS):
        source = int(_random(random) * len(forest.values))
        values = forest.values[source]
        threshold = values[slots[int(_random(random) * len(slots))]]
        if not forest.is_category[source]:
            threshold += _random(random) * (values[slots[int(_random(random) * len(slots))]] - threshold)
        tests.sources[number] = source
        tests.thresholds[number] = threshold


@helper
def _weigh_passing_rows(forest: Forest, slots: Array, classes: Array, weights: Array, tests: _Tests) -> None:
    """A tile of rows is tested first and summed after, so that no sum waits for the one before it."""
    tests.passed[:] = 0.0
    for start in range(0, len(slots), _TILE_ROWS):
        own, own_weights = slots[start : start + _TILE_ROWS], weights[start:]
        for number in range(_TESTS):
            values, threshold = forest.values[tests.sources[number]], tests.thresholds[number]
            tile = tests.tile[number]
            for i in range(len(own)):
                tile[i] = values[own[i]]
            is_category = forest.is_category[tests.sources[number]]
            for i in range(len(own)):
                tile[i] = own_weights[i] * _passes(tile[i], threshold, is_category)
        for i in range(len(own)):
            sums = tests.passed[classes[start + i]]
            for number in range(_TESTS):
                sums[number] += tests.tile[number, i]


@helper
def _best_test(tests: _Tests, whole: Array) -> tuple[int, float]:
    """Its source, or -1 if none gains anything, and its threshold."""
    best_source = -1
    best_threshold = 0.0
    best_gain = 1e-12
    for number in range(_TESTS):
        gain = _gini_gain(whole, tests.passed[:, number])
        if gain > best_gain * (1.0 + 1e-9):  # the margin keeps rounding from breaking ties
            best_source = int(tests.sources[number])
            best_threshold = tests.thresholds[number]
            best_gain = gain
    return best_source, best_threshold


@helper
def _partition(values: Array, threshold: float, is_category: bool, slots: Array, classes: Array, weights: Array) -> int:
    """Move the rows that fail a test to the front, and return their number."""
    failing = 0
    for i in range(len(slots)):
        if not _passes(values[slots[i]], threshold, is_category):
            slots[i], slots[failing] = slots[failing], slots[i]
            classes[i], classes[failing] = classes[failing], classes[i]
            weights[i], weights[failing] = weights[failing], weights[i]
            failing += 1
    return failing


@helper
def _grow(
    forest: Forest,
    tree: int,
    slots: Array,
    classes: Array,
    weights: Array,
    spans: Array,
    whole: Array,
    tests: _Tests,
    random: Array,
) -> int:
    """Breadth first, so that a tree that runs out of nodes is cut evenly. Returns its size."""
    counts = forest.counts[tree]
    spans[0, 0] = spans[0, 2] = 0
    spans[0, 1] = len(slots)
    counts[0] = 1.0 / len(whole)
    size = 1
    node = 0
    while node < size:
        start, stop, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        whole[:] = 0.0
        for i in range(start, stop):
            whole[classes[i]] += weights[i]
        present = 0
        for k in range(len(whole)):
            counts[node, k] += whole[k]  # to the pseudo-row that its parent left
            present += whole[k] > 0.0
        own = forest.nodes[tree, node]
        source = -1
        if stop - start >= _FEWEST_TO_SPLIT and present > 1 and depth < _DEEPEST and size + 2 <= len(counts):
            rows = slots[start:stop], classes[start:stop], weights[start:stop]
            _draw_tests(forest, rows[0], tests, random)
            _weigh_passing_rows(forest, *rows, tests)
            source, own.threshold = _best_test(tests, whole)
        if source < 0:
            own.threshold = -MISSING
            own.source = 0
            own.child = node
        else:
            own.source = source
            own.child = size
            middle = start + _partition(forest.values[source], own.threshold, forest.is_category[source], *rows)
            spans[size, 0] = start
            spans[size, 1] = spans[size + 1, 0] = middle
            spans[size + 1, 1] = stop
            spans[size, 2] = spans[size + 1, 2] = depth + 1
            mass = total(counts[node])
            for k in range(len(whole)):
                counts[size, k] = counts[size + 1, k] = counts[node, k] / mass
            size += 2
        node += 1
    return size


@kernel
def regrow(arrays: PlainForest, tree: int) -> None:
    forest = Forest(*arrays)
    age = forest.progress[AGE]
    slots = np.empty(int(forest.progress[SLOTS_USED]), np.uint32)
    classes = np.empty(len(slots), np.uint32)
    weights = np.empty(len(slots))
    count = 0
    for slot in range(len(slots)):
        row = forest.rows[slot]
        if row[CLASS] >= 0:
            slots[count] = slot
            classes[count] = int(row[CLASS])
            weights[count] = row[WEIGHT] * 2.0 ** max(row[ROW_AGE] - age, -200.0)
            count += 1
    random = np.empty(1, np.uint64)
    random[0] = np.uint64(forest.progress[LABELS]) * np.uint64(0xD1342543DE82EF95) + np.uint64(tree)
    whole = np.empty(forest.counts.shape[2])
    tests = _Tests(
        np.empty(_TESTS, np.uint32),
        np.empty(_TESTS),
        np.empty((_TESTS, _TILE_ROWS)),
        np.empty((len(whole), _TESTS)),
    )
    # Each node's first row, the one after its last, and its depth.
    spans = np.empty((forest.counts.shape[1], 3), np.int32)
    rows = slots[:count], classes[:count], weights[:count]
    forest.sizes[tree] = _grow(forest, tree, *rows, spans, whole, tests, random)
    forest.ages[tree] = age


@helper
def _add_root_shares(counts: Array, scale: float, out: Array) -> None:
    """Add `scale` times the roots of a node's class shares. Averaged so, trees that disagree are trusted less."""
    inverse = 1.0 / max(total(counts), 1e-300)
    for k in range(len(out)):
        out[k] += scale * math.sqrt(counts[k] * inverse)


@helper
def _find_leaves(forest: Forest, x: Array, leaves: Array) -> None:
    """A step in every tree at a time, and with no branch, so that the trees' waits for memory overlap."""
    leaves[:] = 0
    moves = 1
    while moves:
        moves = 0
        for tree in range(TREES):
            following = _next_node(forest, tree, leaves[tree], x)
            moves += following - leaves[tree]  # a child comes after its parent
            leaves[tree] = following


@helper
def _split_evidence(forest: Forest, x: Array, at_roots: Array, at_leaves: Array, terms: Array) -> None:
    """Credit each step to its source, and scale the steps so that they add up to the evidence."""
    for tree in range(TREES):
        node = 0
        following = _next_node(forest, tree, node, x)
        while following != node:
            own = terms[forest.nodes[tree, node].source]
            _add_root_shares(forest.counts[tree, following], 1.0 / TREES, own)
            _add_root_shares(forest.counts[tree, node], -1.0 / TREES, own)
            node = following
            following = _next_node(forest, tree, node, x)
    for k in range(len(at_roots)):
        distance = at_leaves[k] - at_roots[k]
        slope = 2.0 * at_roots[k] / (at_roots[k] ** 2 + _FLOOR)
        if abs(distance) > 1e-7:
            slope = ln((at_leaves[k] ** 2 + _FLOOR) / (at_roots[k] ** 2 + _FLOOR)) / distance
        for source in range(len(terms)):
            terms[source, k] *= slope


@helper
def _set_roots(forest: Forest, at_roots: Array) -> None:
    at_roots[:] = 0.0
    for tree in range(TREES):
        _add_root_shares(forest.counts[tree, 0], 1.0 / TREES, at_roots)


@helper
def _score(forest: Forest, x: Array, leaves: Array, at_roots: Array, at_leaves: Array, evidence: Array) -> None:
    _find_leaves(forest, x, leaves)
    at_leaves[:] = 0.0
    for tree in range(TREES):
        _add_root_shares(forest.counts[tree, np.uint32(leaves[tree])], 1.0 / TREES, at_leaves)
    for k in range(len(evidence)):
        evidence[k] = ln((at_leaves[k] ** 2 + _FLOOR) / (at_roots[k] ** 2 + _FLOOR))
    centre(evidence, np.inf, 1.0)


@helper
def _add_along_paths(forest: Forest, x: Array, k: int, weight: float, age: float, nodes: Array, amounts: Array) -> None:
    """In step, as in `_find_leaves`. A tree's counts are in the units of the time when it was grown."""
    nodes[:] = 0
    for tree in range(TREES):
        amounts[tree] = weight if age == forest.ages[tree] else weight * 2.0 ** min(age - forest.ages[tree], 40.0)
    moves = 1
    while moves:
        moves = 0
        for tree in range(TREES):
            node = nodes[tree]
            counts = forest.counts[tree, np.uint32(node)]
            counts[np.uint32(k)] = max(counts[np.uint32(k)] + amounts[tree], 0.0)
            nodes[tree] = _next_node(forest, tree, node, x)
            amounts[tree] *= nodes[tree] != node  # a leaf gets it once
            moves += nodes[tree] - node


@helper
def _free_slot(forest: Forest) -> int:
    """The oldest that may be given up. A class with under half of an equal share of the slots keeps all of its own."""
    progress = forest.progress
    protected = len(forest.rows) // (2 * len(forest.class_rows))
    while True:
        slot = int(progress[HAND])
        progress[HAND] = (slot + 1) % len(forest.rows)
        if slot >= progress[SLOTS_USED]:
            progress[SLOTS_USED] = slot + 1
            return slot
        k = int(forest.rows[slot, CLASS])
        if k < 0:
            return slot
        if forest.class_rows[k] > protected:
            forest.class_rows[k] -= 1
            return slot


@helper
def _keep_row(forest: Forest, x: Array, k: int, weight: float, update_seq: int) -> None:
    slot = _free_slot(forest)
    for source in range(len(x)):
        forest.values[source, slot] = x[source]
    row = forest.rows[slot]
    row[CLASS] = k
    row[WEIGHT] = weight
    row[UPDATE_SEQ] = update_seq
    row[ROW_AGE] = forest.progress[AGE]
    forest.class_rows[k] += 1


@kernel
def score_and_learn(
    arrays: PlainForest,
    channels: Array,
    inputs: Array,
    steps: Array,
    evidence: Array,
    terms: Array,
    channel: int,
    update_seq: int,
    half_life: float,
) -> None:
    """`inputs` is [row, channel], and `channels` says which are the sources'."""
    forest = Forest(*arrays)
    progress = forest.progress
    x = np.empty(len(channels))
    leaves = np.empty(TREES, np.int32)
    amounts = np.empty(TREES)
    at_roots = np.empty(evidence.shape[2])
    at_leaves = np.empty(len(at_roots))
    is_stale = True
    for row in range(len(steps)):
        step = steps[row]
        has_value = False
        for source in range(len(x)):
            value = inputs[row, channels[source]]
            has_value |= abs(value) < HUGE
            x[source] = value if abs(value) < HUGE else MISSING
        if has_value and step.flags & EVIDENCE:
            if is_stale:
                _set_roots(forest, at_roots)
                is_stale = False
            _score(forest, x, leaves, at_roots, at_leaves, evidence[row, channel])
            if len(terms):
                _split_evidence(forest, x, at_roots, at_leaves, terms[row])
        if step.weight > 0.0:
            progress[AGE] += 1.0 / half_life
            if has_value:
                _keep_row(forest, x, step.label, step.weight, update_seq)
                _add_along_paths(forest, x, step.label, step.weight, progress[AGE], leaves, amounts)
                progress[LABELS] += 1.0
                if progress[LABELS] >= progress[NEXT_REGROWTH]:
                    regrow(arrays, int(progress[TURN]))
                    progress[TURN] = (progress[TURN] + 1.0) % TREES
                    span = min(progress[LABELS], float(len(forest.rows)), _HALF_LIVES_PER_ROUND * half_life)
                    progress[NEXT_REGROWTH] = progress[LABELS] + 1.0 + span // TREES
                is_stale = True
            update_seq += 1


@kernel
def unlearn(arrays: PlainForest, slot: int) -> None:
    """Take a row out of the slots and the counts. Tests that it helped to choose stay until regrowth."""
    forest = Forest(*arrays)
    row = forest.rows[slot]
    scratch = np.empty(TREES, np.int32), np.empty(TREES)
    _add_along_paths(forest, forest.values[:, slot].copy(), int(row[CLASS]), -row[WEIGHT], row[ROW_AGE], *scratch)
    forest.class_rows[int(row[CLASS])] -= 1
    forest.values[:, slot] = MISSING
    row[:] = 0.0
    row[CLASS] = -1.0
