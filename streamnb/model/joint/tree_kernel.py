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
5. **A missing value gives no evidence.** At a test of it, scoring goes down both branches, in proportion to their
   counts, and that step earns nothing. A row that is learned takes one branch, by a coin that is weighted likewise.
   The coin depends on the row and the node alone, so taking the row back finds the same path.
"""

import math
from typing import NamedTuple

import numpy as np

from streamnb.compiled import Array, helper, kernel
from streamnb.model.stats.maths import centre, ln, scrambled, total
from streamnb.schema.steps import EVIDENCE
from streamnb.schema.values import HUGE

TREES = 16
MISSING = -1e140  # passes no test
# `progress`: labels learned; the count at which the next tree is regrown, and which; the next slot to fill, and how
# many have been; and half-lives gone by.
LABELS, NEXT_REGROWTH, TURN, HAND, SLOTS_USED, AGE = range(6)
CLASS, WEIGHT, UPDATE_SEQ, ROW_AGE = range(4)  # of a kept row. The class of an empty slot is -1
# An inner node's children are `child` and the next. A leaf is its own child, and no row passes its test.
NODE = np.dtype([("threshold", np.float64), ("source", np.int32), ("child", np.int32)])
FIRST_REGROWTH = 8
# Unused nodes after each tree. Trees that lay a power of two apart would all compete for the same few cache lines.
PADDING = 72
_TESTS = 16
_TILE_ROWS = 64
_FEWEST_TO_SPLIT = 4
_DEEPEST = 30
_THINNEST_BRANCH = 1 / 64  # of a row. No thinner one is followed, so an event that lacks many fields stays cheap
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
    pass_shares: Array  # [tree, node]: when it was grown, the share that passed of the rows that had the value


class _Tests(NamedTuple):
    """The random ones among which a node chooses."""

    sources: Array
    thresholds: Array
    tile: Array  # [test, row]: for some rows, the weight if it passes
    passed: Array  # [class, test]: the weight of the rows that pass
    lacking: Array  # likewise, of those that lack the value


PlainForest = tuple[Array, Array, Array, Array, Array, Array, Array, Array, Array, Array]


@helper
def _random(state: Array) -> float:
    """Uniform in [0, 1), by SplitMix64."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    return scrambled(state[0])


@helper
def _coin(forest: Forest, tree: int, node: int, update_seq: float) -> bool:
    """Whether a learned row that lacks a node's value goes the way of those that pass."""
    return bool(scrambled(np.uint64((int(update_seq) * TREES + tree) * 2**16 + node)) < forest.pass_shares[tree, node])


@helper
def _passes(x: float, threshold: float, is_category: bool) -> bool:
    return bool((x >= threshold) & ((x == threshold) == is_category))


@helper
def _next_node(forest: Forest, tree: int, node: int, x: Array) -> int:
    own = forest.nodes[tree, np.uint32(node)]
    source = np.uint32(own.source)
    return int(own.child + _passes(x[source], own.threshold, forest.is_category[source]))


@helper
def _gini_gain(whole: Array, lacking: Array, passed: Array) -> float:
    """Of a split, from the class weights of a node, of its rows that lack the value, and of those that pass."""
    present = total(whole) - total(lacking)
    inside = total(passed)
    if inside <= 0.0 or present - inside <= 1e-12 * total(whole):
        return 0.0
    gain = 0.0
    for k in range(len(whole)):
        own = whole[k] - lacking[k]
        gain += passed[k] ** 2 / inside + (own - passed[k]) ** 2 / (present - inside) - own**2 / present
    return gain / total(whole)


@helper
def _draw_tests(forest: Forest, slots: Array, tests: _Tests, random: Array) -> None:
    for number in range(_TESTS):
        source = int(_random(random) * len(forest.values))
        values = forest.values[source]
        threshold = values[slots[int(_random(random) * len(slots))]]
        if not forest.is_category[source]:
            along = _random(random)
            other = values[slots[int(_random(random) * len(slots))]]
            threshold = (
                max(threshold, other) if min(threshold, other) == MISSING else threshold + along * (other - threshold)
            )
        tests.sources[number] = source
        tests.thresholds[number] = -MISSING if threshold == MISSING else threshold


@helper
def _weigh_passing_rows(forest: Forest, slots: Array, classes: Array, weights: Array, tests: _Tests) -> None:
    """A tile of rows is tested first and summed after, so that no sum waits for the one before it."""
    tests.passed[:] = 0.0
    tests.lacking[:] = 0.0
    for start in range(0, len(slots), _TILE_ROWS):
        own, own_weights = slots[start : start + _TILE_ROWS], weights[start:]
        for number in range(_TESTS):
            values, threshold = forest.values[tests.sources[number]], tests.thresholds[number]
            tile = tests.tile[number]
            lacking = 0
            for i in range(len(own)):
                tile[i] = values[own[i]]
                lacking += tile[i] == MISSING
            for i in range(len(own) if lacking else 0):
                tests.lacking[classes[start + i], number] += own_weights[i] * (tile[i] == MISSING)
            is_category = forest.is_category[tests.sources[number]]
            for i in range(len(own)):
                tile[i] = own_weights[i] * _passes(tile[i], threshold, is_category)
        for i in range(len(own)):
            sums = tests.passed[classes[start + i]]
            for number in range(_TESTS):
                sums[number] += tests.tile[number, i]


@helper
def _best_test(tests: _Tests, whole: Array) -> tuple[int, float, float]:
    """Its source, or -1 if none gains anything; its threshold; and the share that passes."""
    best = -1
    best_gain = 1e-12
    for number in range(_TESTS):
        gain = _gini_gain(whole, tests.lacking[:, number], tests.passed[:, number])
        if gain > best_gain * (1.0 + 1e-9):  # the margin keeps rounding from breaking ties
            best = number
            best_gain = gain
    if best < 0:
        return -1, 0.0, 0.0
    share = total(tests.passed[:, best]) / (total(whole) - total(tests.lacking[:, best]))
    return int(tests.sources[best]), tests.thresholds[best], share


@helper
def _partition(forest: Forest, tree: int, node: int, slots: Array, classes: Array, weights: Array) -> int:
    """Move the rows that fail a node's test to the front, and return their number."""
    own = forest.nodes[tree, node]
    values, threshold, is_category = forest.values[own.source], own.threshold, forest.is_category[own.source]
    failing = 0
    for i in range(len(slots)):
        passes = _passes(values[slots[i]], threshold, is_category)
        if values[slots[i]] == MISSING:
            passes = _coin(forest, tree, node, forest.rows[slots[i], UPDATE_SEQ])
        if not passes:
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
    room = len(counts) - PADDING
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
        if stop - start >= _FEWEST_TO_SPLIT and present > 1 and depth < _DEEPEST and size + 2 <= room:
            rows = slots[start:stop], classes[start:stop], weights[start:stop]
            _draw_tests(forest, rows[0], tests, random)
            _weigh_passing_rows(forest, *rows, tests)
            source, own.threshold, forest.pass_shares[tree, node] = _best_test(tests, whole)
        if source < 0:
            own.threshold = -MISSING
            own.source = 0
            own.child = node
            forest.pass_shares[tree, node] = 0.0
        else:
            own.source = source
            own.child = size
            middle = start + _partition(forest, tree, node, *rows)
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
def _sum_leaves(forest: Forest, x: Array, leaves: Array, at_leaves: Array) -> None:
    """For a row that has every value."""
    _find_leaves(forest, x, leaves)
    at_leaves[:] = 0.0
    for tree in range(TREES):
        _add_root_shares(forest.counts[tree, np.uint32(leaves[tree])], 1.0 / TREES, at_leaves)


@helper
def _walk(forest: Forest, tree: int, x: Array, branches: Array, change: Array, path: Array) -> int:
    """Add up how a row's steps down a tree change each class's share. Returns how many it noted in `path`.

    `branches` is room for a stack of (node, share of the row). `path` is [step, (source, share, *changes)], or empty.
    """
    counts = forest.counts[tree]
    branches[0, 0], branches[0, 1] = 0.0, 1.0
    waiting = 1
    steps = 0
    while waiting:
        waiting -= 1
        node, share = int(branches[waiting, 0]), branches[waiting, 1]
        own = forest.nodes[tree, node]
        after = 1.0 / max(total(counts[node]), 1e-300)
        while own.child != node and x[np.uint32(own.source)] != MISSING:
            following = _next_node(forest, tree, node, x)
            before, after = after, 1.0 / max(total(counts[np.uint32(following)]), 1e-300)
            for k in range(len(change)):
                step = counts[np.uint32(following), k] * after - counts[np.uint32(node), k] * before
                change[k] += share * step
                if steps < len(path):
                    path[np.uint32(steps), np.uint32(2 + k)] = step
            if steps < len(path):
                path[np.uint32(steps), 0], path[np.uint32(steps), 1] = own.source, share
                steps += 1
            node = following
            own = forest.nodes[tree, np.uint32(node)]
        if own.child != node and waiting + 2 <= len(branches):
            both = max(total(counts[own.child]) + total(counts[own.child + 1]), 1e-300)
            for child in range(own.child, own.child + 2):
                branches[waiting, 0], branches[waiting, 1] = child, share * total(counts[child]) / both
                waiting += branches[waiting, 1] >= _THINNEST_BRANCH
    return steps


@helper
def _sum_steps(
    forest: Forest, x: Array, branches: Array, path: Array, change: Array, at_leaves: Array, terms: Array
) -> None:
    """For any row. `terms` is [source, class], or has no sources. It gets the change from the roots to `at_leaves`."""
    at_leaves[:] = 0.0
    for tree in range(TREES):
        change[:] = 0.0
        steps = _walk(forest, tree, x, branches, change, path)
        root = forest.counts[tree, 0]
        inverse = 1.0 / max(total(root), 1e-300)
        for k in range(len(at_leaves)):
            end = math.sqrt(max(root[k] * inverse + change[k], 0.0))
            at_leaves[k] += end / TREES
            scale = (end - math.sqrt(root[k] * inverse)) / (TREES * change[k]) if change[k] else 0.0
            for step in range(steps):
                terms[np.uint32(path[step, 0]), k] += path[step, 1] * scale * path[step, np.uint32(2 + k)]


@helper
def _set_roots(forest: Forest, at_roots: Array) -> None:
    at_roots[:] = 0.0
    for tree in range(TREES):
        _add_root_shares(forest.counts[tree, 0], 1.0 / TREES, at_roots)


@helper
def _write_evidence(at_roots: Array, at_leaves: Array, evidence: Array, terms: Array) -> None:
    """Also scale the sources' `terms`, so that they add up to it."""
    for k in range(len(evidence)):
        evidence[k] = ln((at_leaves[k] ** 2 + _FLOOR) / (at_roots[k] ** 2 + _FLOOR))
        if len(terms):
            distance = at_leaves[k] - at_roots[k]
            slope = evidence[k] / distance if abs(distance) > 1e-7 else 2.0 * at_roots[k] / (at_roots[k] ** 2 + _FLOOR)
            for source in range(len(terms)):
                terms[source, k] *= slope
    centre(evidence, np.inf, 1.0)


@helper
def _add_along_paths(forest: Forest, x: Array, row: Array, sign: float, nodes: Array, amounts: Array) -> None:
    """In step, as in `_find_leaves`. A tree's counts are in the units of the time when it was grown."""
    k, weight, age = int(row[CLASS]), sign * row[WEIGHT], row[ROW_AGE]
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
            if x[np.uint32(forest.nodes[tree, np.uint32(node)].source)] == MISSING:
                nodes[tree] += _coin(forest, tree, node, row[UPDATE_SEQ])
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
def _keep_row(forest: Forest, x: Array, k: int, weight: float, update_seq: int) -> int:
    slot = _free_slot(forest)
    for source in range(len(x)):
        forest.values[source, slot] = x[source]
    row = forest.rows[slot]
    row[CLASS] = k
    row[WEIGHT] = weight
    row[UPDATE_SEQ] = update_seq
    row[ROW_AGE] = forest.progress[AGE]
    forest.class_rows[k] += 1
    return slot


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
    branches = np.empty((2 * _DEEPEST + 2, 2))
    change = np.empty(len(at_roots))
    path = np.empty((int(_DEEPEST / _THINNEST_BRANCH) if len(terms) else 0, 2 + len(at_roots)))
    no_terms = np.empty((1, 0, len(at_roots)))
    terms = terms if len(terms) else no_terms
    is_stale = True
    for row in range(len(steps)):
        step = steps[row]
        present = 0
        for source in range(len(x)):
            value = inputs[row, channels[source]]
            present += abs(value) < HUGE
            x[source] = value if abs(value) < HUGE else MISSING
        if present and step.flags & EVIDENCE:
            if is_stale:
                _set_roots(forest, at_roots)
                is_stale = False
            own_terms = terms[min(row, len(terms) - 1)]
            if present < len(x) or len(own_terms):
                _sum_steps(forest, x, branches, path, change, at_leaves, own_terms)
            if present == len(x):  # quicker, and the same but for rounding
                _sum_leaves(forest, x, leaves, at_leaves)
            _write_evidence(at_roots, at_leaves, evidence[row, channel], own_terms)
        if step.weight > 0.0:
            progress[AGE] += 1.0 / half_life
            if present:
                slot = _keep_row(forest, x, step.label, step.weight, update_seq)
                _add_along_paths(forest, x, forest.rows[slot], 1.0, leaves, amounts)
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
    _add_along_paths(forest, forest.values[:, slot].copy(), row, -1.0, *scratch)
    forest.class_rows[int(row[CLASS])] -= 1
    forest.values[:, slot] = MISSING
    row[:] = 0.0
    row[CLASS] = -1.0
