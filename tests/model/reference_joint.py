"""The joint channels of docs/maths.md in plain Python, without their bounds on memory. See `reference`.

Each takes `Inputs`, and knows a label by its `seq`.
"""

import math
import re
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tests.model.reference_maths import centred, softmax, words_of


class Inputs(NamedTuple):
    values: dict  # by source of the trees: a reading, a category or None
    sound: dict  # by source of the covariance: a reading or None
    texts: dict  # by source of the linear channel: (the value or None, whether it is free text, its group or None)


class Linear:
    def __init__(self):
        self.rows = {}  # by member: [summed squares, {class: weight}]
        self.sizes = {}
        self.residuals = {}

    def sets(self, inputs):
        for name, (value, is_text, group) in inputs.texts.items():
            words = [] if value is None else words_of(value) if is_text else [value]
            if words and is_text:
                yield {(name, "word", word) for word in words}
                yield {(name, "pair", pair) for pair in list(pairwise(["^", *words, "^"]))[:200]}
                yield {(name, "triple", triple) for triple in triples(value)}
            if words and group is not None:
                yield {(name, "group", group, word) for word in [None, *words]}

    def evidence(self, inputs, classes):
        logits, has_any = [0.0] * classes, False
        for members in self.sets(inputs):
            known = members & self.rows.keys()
            size = min(len(members), len(known) + 3)
            logits = [
                z + sum(self.rows[member][1].get(k, 0) for member in known) / math.sqrt(size)
                for k, z in enumerate(logits)
            ]
            has_any |= bool(known)
        return centred(logits) if has_any else None

    def learn(self, inputs, classes, label, weight, decay, seq):
        logits = self.evidence(inputs, classes) or [0.0] * classes
        shares = softmax([math.log(self.sizes.get(k, 0) + 1) + z for k, z in enumerate(logits)])
        residual = self.residuals[seq] = [weight * (p - (k == label)) for k, p in enumerate(shares)]
        for row in self.rows.values():
            row[:] = row[0] * decay, {k: w * decay for k, w in row[1].items()}
        for members in self.sets(inputs):
            for member in members if shares[label] < 0.99 else members & self.rows.keys():
                row = self.rows.setdefault(member, [0.0, {}])
                row[0] += math.hypot(*residual) ** 2 / len(members)
                self.step(row, residual, -1 / math.sqrt(len(members)))
        self.sizes = {k: self.sizes.get(k, 0) * decay + weight * (k == label) for k in range(classes)}

    def step(self, row, residual, x):
        for k, r in enumerate(residual):
            row[1][k] = row[1].get(k, 0) + 0.5 * x * r / math.sqrt(0.03 + row[0])

    def unlearn(self, inputs, label, weight, remaining, seq):
        if seq not in self.residuals:
            return
        self.sizes[label] -= weight * remaining
        residual = self.residuals[seq]
        for members in self.sets(inputs):
            added = remaining * math.hypot(*residual) ** 2 / len(members)
            for member in members & self.rows.keys():
                if self.rows[member][0] <= added * (1 + 1e-5):
                    del self.rows[member]
                else:
                    self.step(self.rows[member], residual, remaining / math.sqrt(len(members)))
                    self.rows[member][0] -= added

    def drop(self, name):
        self.rows = {member: row for member, row in self.rows.items() if member[0] != name}


def triples(text):
    given = " ".join(re.sub(r"[$%!]", r" \g<0> ", text.lower()).split())
    read = " "
    for character, following in pairwise(given + " "):
        if character in "0134578@$" and (read[-1].isalpha() or following.isalpha()):
            read += "oieastbas"["0134578@$".index(character)]
        else:
            read += "0" if character.isdigit() else character
    read = (read + " ")[:402]
    return [read[i : i + 3] for i in range(len(read) - 2)]


class Row(NamedTuple):
    values: dict
    label: int
    weight: float
    age: float
    seq: int


class Node:
    def __init__(self, counts):
        self.counts = counts  # by class
        self.test = None
        self.children = []

    def path(self, values):
        return [self, *(self.children[passes(values, *self.test)].path(values) if self.test else [])]

    def root_share(self, k):
        return math.sqrt(self.counts.get(k, 0) / (sum(self.counts.values()) or 1))


def number(value):
    return -1e140 if value is None else value


def passes(values, name, is_category, threshold):
    return values.get(name) == threshold if is_category else number(values.get(name)) > threshold


def splitmix64(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        mixed = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        yield ((mixed ^ mixed >> 31) >> 11) / 2**53


class Trees:
    def __init__(self, half_life):
        self.half_life = half_life or math.inf
        self.sources = {}  # whether each is a category
        self.rows = []
        self.trees = [(Node({}), 0.0) for _ in range(16)]  # each with the age at which it was grown
        self.labels = self.turn = self.age = 0
        self.next_regrowth = 8

    def evidence(self, inputs, classes):
        if all(value is None for value in inputs.values.values()):
            return None
        paths = [root.path(inputs.values) for root, _ in self.trees]

        def log_share(end, k):
            return math.log((sum(path[end].root_share(k) for path in paths) / 16) ** 2 + 0.003)

        return centred([log_share(-1, k) - log_share(0, k) for k in range(classes)])

    def learn(self, inputs, classes, label, weight, decay, seq):
        self.age += 1 / self.half_life
        if all(value is None for value in inputs.values.values()):
            return
        self.rows.append(Row(inputs.values, label, weight, self.age, seq))
        self.count(self.rows[-1], 1)
        self.labels += 1
        if self.labels >= self.next_regrowth:
            self.regrow(self.turn, classes)
            self.turn = (self.turn + 1) % 16
            self.next_regrowth = self.labels + 1 + min(self.labels, 8192, 4 * self.half_life) // 16

    def unlearn(self, inputs, label, weight, remaining, seq):
        for row in [row for row in self.rows if row.seq == seq]:
            self.rows.remove(row)
            self.count(row, -1)

    def count(self, row, sign):
        for root, age in self.trees:
            for node in root.path(row.values):
                count = node.counts.get(row.label, 0) + sign * row.weight * 2 ** (row.age - age)
                node.counts[row.label] = max(count, 0)

    def weights(self, rows):
        found = {}
        for row in rows:
            found[row.label] = found.get(row.label, 0) + row.weight * 2 ** (row.age - self.age)
        return found

    def impurity(self, rows):
        weights = self.weights(rows).values()
        return sum(weights) - sum(weight**2 for weight in weights) / (sum(weights) or 1)

    def best_test(self, rows, random):
        def pick(items):
            return items[int(next(random) * len(items))]

        best, best_gain = None, 1e-12
        for _ in range(16):
            name, is_category = pick(list(self.sources.items()))
            threshold = pick(rows).values.get(name)
            if not is_category:
                threshold = number(threshold)
                threshold += next(random) * (number(pick(rows).values.get(name)) - threshold)
            test = name, is_category, threshold
            sides = [[row for row in rows if passes(row.values, *test) == side] for side in (False, True)]
            gain = (self.impurity(rows) - sum(map(self.impurity, sides))) / sum(self.weights(rows).values())
            if gain > best_gain * (1 + 1e-9):
                best, best_gain = test, gain
        return best

    def regrow(self, tree, classes):
        random = splitmix64(self.labels * 0xD1342543DE82EF95 + tree)
        root = Node(dict.fromkeys(range(classes), 1 / classes))
        queue = [(root, list(self.rows), 0)]
        for node, rows, depth in queue:
            weights = self.weights(rows)
            node.counts = {k: count + weights.get(k, 0) for k, count in node.counts.items()}
            node.test = self.best_test(rows, random) if len(rows) >= 4 and len(weights) > 1 and depth < 30 else None
            if node.test:
                failing = 0  # the rows' order decides what the random numbers pick, so it must be the kernel's
                for i, row in enumerate(rows):
                    if not passes(row.values, *node.test):
                        rows[i], rows[failing] = rows[failing], row
                        failing += 1
                shares = {k: count / sum(node.counts.values()) for k, count in node.counts.items()}
                node.children = [Node(dict(shares)), Node(dict(shares))]
                queue += zip(node.children, (rows[:failing], rows[failing:]), [depth + 1] * 2)
        self.trees[tree] = root, self.age

    def drop(self, name, classes):
        del self.sources[name]
        self.rows = [row._replace(values=row.values | {name: None}) for row in self.rows]
        for tree in range(16):
            self.regrow(tree, classes)


class Covariance:
    def __init__(self, sources):
        self.sources = sources
        self.lessons = {}  # by seq: [readings, class, weight]
        self.first = {}  # a source's first reading, which the rows before it are taken to have had
        self.labels, self.wait, self.factors = 0, 4, None

    def table(self, k=None):
        own = [lesson for lesson in self.lessons.values() if k in (None, lesson[1])]
        rows = [[(self.first | x).get(name, 0.0) for name in self.sources] for x, _, _ in own]
        rows, weights = np.reshape(rows, (-1, len(self.sources))), np.array([weight for *_, weight in own])
        mean = weights @ rows / (weights.sum() or 1)
        return weights.sum(), mean, (rows - mean).T * weights @ (rows - mean)

    def pooled(self):
        size, mean, squares = self.table()
        variances = squares.diagonal() / (size or 1)
        return size, mean, np.where(variances > 1e-24 * mean**2, variances, 0)

    def factor(self, classes):
        size, mean, variances = self.pooled()
        self.wait = min(1 + self.labels // 32, 1024)
        varying = np.flatnonzero(variances)
        count = len(varying)
        tables = [self.table(k) for k in range(classes)]
        prior = np.diag(variances) * (count / 2 + size / 10_000)
        within = (sum(squares for *_, squares in tables) + prior) / (size + count / 2 or 1)
        centres = [((n * own + mean) / (n + 1))[varying] for n, own, _ in tables]
        spreads = [
            ((squares + count * within) / (n + count or 1))[np.ix_(varying, varying)] for n, _, squares in tables
        ]
        self.factors = (mean, varying, centres, spreads) if count >= 2 else None

    def evidence(self, inputs, classes):
        readings = [inputs.sound[name] for name in self.sources]
        if not self.factors or all(x is None for x in readings):
            return None
        mean, varying, centres, spreads = self.factors
        x = np.array([m if x is None else x for x, m in zip(readings, mean)])[varying]
        logs = [
            -(20 + len(x)) / 2 * math.log(1 + (x - centre) @ np.linalg.solve(spread, x - centre) / 20)
            - np.linalg.slogdet(spread)[1] / 2
            for centre, spread in zip(centres, spreads)
        ]
        return centred([-2 * math.log(1 + (max(logs) - log) / 4) for log in logs])

    def learn(self, inputs, classes, label, weight, decay, seq):
        self.labels *= decay
        for lesson in self.lessons.values():
            lesson[2] *= decay
        readings = {name: x for name, x in inputs.sound.items() if x is not None}
        if not readings:
            return
        self.first = readings | self.first
        _, means, variances = self.pooled()
        learned = {}
        for name, mean, variance in zip(self.sources, means, variances):
            reach = 6 * math.sqrt(variance) if variance and self.labels >= 10 else math.inf
            if name in self.first:
                learned[name] = min(max(readings.get(name, mean), mean - reach), mean + reach)
        self.lessons[seq] = [learned, label, weight]
        self.classes = classes
        self.count(1)

    def unlearn(self, inputs, label, weight, remaining, seq):
        if self.lessons.pop(seq, None):
            self.count(-1)

    def count(self, change):
        self.labels = max(self.labels + change, 0)
        self.wait -= 1
        if self.wait <= 0:
            self.factor(self.classes)

    def add_class(self, classes):
        self.classes = classes
        if self.factors:
            self.factor(classes)
