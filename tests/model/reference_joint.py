"""The joint channels of docs/model.md in plain Python, without their bounds on memory. See `reference`.

Each takes `Inputs`, and knows a label by its `seq`.
"""

import math
import re
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tests.model.reference_maths import Excess, centred, softmax, words_of


class Inputs(NamedTuple):
    values: dict  # by source of the trees: a reading, a category or None
    sound: dict  # by source of the covariance: a reading or None
    texts: dict  # by source of the linear channel: (the value or None, whether it is free text, its group or None)
    update_seq: int  # labels learned or taken back so far, from which the random numbers come
    own_evidence: Callable  # gives a feature's channels, or None, from its name and value


class Linear:
    def __init__(self):
        self.rows = {}  # by member: [summed squares, {class: weight}]
        self.sizes = {}
        self.residuals = {}
        self.excess = Excess()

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
        errors = [p - (k == label) for k, p in enumerate(shares)]
        share = self.excess.share(errors, label)
        residual = self.residuals[seq] = [weight * share * error for error in errors]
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
    update_seq: int


class Node:
    def __init__(self, counts, place=(0, 0)):
        self.counts = counts  # by class
        self.place = place  # its tree, and its number there
        self.test = self.pass_share = None
        self.children = []

    def side(self, row):
        """That of a row which is learned."""
        if row.values.get(self.test[0]) is not None:
            return passes(row.values, *self.test)
        tree, number = self.place
        return bool(scrambled((row.update_seq * 16 + tree) * 2**16 + number) < np.float32(self.pass_share))

    def path(self, row):
        return [self, *(self.children[self.side(row)].path(row) if self.test else [])]

    def share(self, k):
        return self.counts.get(k, 0) / (sum(self.counts.values()) or 1)

    def steps(self, values, k, share=1):
        """What the tests from here on add to a class's share."""
        if not self.test or share < 1 / 64:
            return 0
        if values.get(self.test[0]) is None:
            sizes = [sum(child.counts.values()) for child in self.children]
            return sum(child.steps(values, k, share * size / sum(sizes)) for child, size in zip(self.children, sizes))
        child = self.children[passes(values, *self.test)]
        return share * (child.share(k) - self.share(k)) + child.steps(values, k, share)


def passes(values, name, is_category, threshold):
    return values[name] == threshold if is_category else values[name] > threshold


def scrambled(bits):
    mixed = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
    return ((mixed ^ mixed >> 31) >> 11) / 2**53


def splitmix64(state):
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        yield scrambled(state)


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

        def log_ratio(k):
            at_roots = sum(math.sqrt(root.share(k)) for root, _ in self.trees) / 16
            at_leaves = (
                sum(math.sqrt(max(root.share(k) + root.steps(inputs.values, k), 0)) for root, _ in self.trees) / 16
            )
            return math.log((at_leaves**2 + 0.003) / (at_roots**2 + 0.003))

        return centred(list(map(log_ratio, range(classes))))

    def learn(self, inputs, classes, label, weight, decay, seq):
        self.age += 1 / self.half_life
        if all(value is None for value in inputs.values.values()):
            return
        self.rows.append(Row(inputs.values, label, weight, self.age, seq, inputs.update_seq))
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
            for node in root.path(row):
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

        best, best_gain = (None, None), 1e-12
        for _ in range(16):
            name, is_category = pick(list(self.sources.items()))
            threshold = pick(rows).values.get(name)
            if not is_category:
                along = next(random)
                ends = [x for x in (threshold, pick(rows).values.get(name)) if x is not None]
                threshold = ends[0] + along * (ends[-1] - ends[0]) if ends else None
            if threshold is None:
                continue
            test = name, is_category, threshold
            present = [row for row in rows if row.values.get(name) is not None]
            sides = [[row for row in present if passes(row.values, *test) == side] for side in (False, True)]
            gain = (self.impurity(present) - sum(map(self.impurity, sides))) / sum(self.weights(rows).values())
            if gain > best_gain * (1 + 1e-9):
                best, best_gain = (
                    (test, sum(self.weights(sides[1]).values()) / sum(self.weights(present).values())),
                    gain,
                )
        return best

    def regrow(self, tree, classes):
        random = splitmix64(self.labels * 0xD1342543DE82EF95 + tree)
        root = Node(dict.fromkeys(range(classes), 1 / classes), (tree, 0))
        queue = [(root, list(self.rows), 0)]
        for node, rows, depth in queue:
            weights = self.weights(rows)
            node.counts = {k: count + weights.get(k, 0) for k, count in node.counts.items()}
            if len(rows) >= 4 and len(weights) > 1 and depth < 30:
                node.test, node.pass_share = self.best_test(rows, random)
            if node.test:
                failing = 0  # the rows' order decides what the random numbers pick, so it must be the kernel's
                for i, row in enumerate(rows):
                    if not node.side(row):
                        rows[i], rows[failing] = rows[failing], row
                        failing += 1
                shares = {k: count / sum(node.counts.values()) for k, count in node.counts.items()}
                node.children = [Node(dict(shares), (tree, len(queue) + side)) for side in (0, 1)]
                queue += zip(node.children, (rows[:failing], rows[failing:]), [depth + 1] * 2)
        self.trees[tree] = root, self.age

    def drop(self, name, classes):
        del self.sources[name]
        self.rows = [row._replace(values=row.values | {name: None}) for row in self.rows]
        for tree in range(16):
            self.regrow(tree, classes)


class Covariance:
    most_chosen, first_period = 64, 100

    def __init__(self, sources):
        self.sources, self.chosen = sources, sources[: self.most_chosen]
        self.merits, self.period, self.labels_left = {}, self.first_period, self.first_period
        self.readings = dict.fromkeys(self.chosen, 0)
        self.labels, self.wait, self.factors = 0, 4, None
        self.start_afresh(np.zeros(len(self.chosen)))

    def extend(self, sources):
        if more := sources[len(self.sources) : self.most_chosen]:
            self.replace(self.chosen + more)
        self.sources = sources

    def replace(self, chosen):
        """Those that are new count as constant. The old lessons stay, but cannot be taken back."""
        kept = np.array([name in self.chosen for name in chosen])

        def moved(x):
            return np.where(kept, np.resize(x, len(chosen)), 0)

        self.lessons = {-abs(seq): [moved(x), *rest] for seq, (x, *rest) in self.lessons.items()}
        self.chosen, self.first_means = chosen, moved(self.first_means)
        self.readings = {name: self.readings.get(name, 0) for name in chosen}
        if self.factors:
            varying, centres, spreads = self.factors
            stay = kept[varying]
            self.factors = varying[stay], [each[stay] for each in centres], [each[stay][:, stay] for each in spreads]
            self.factors = self.factors if stay.sum() >= 2 else None

    def note_merits(self, inputs, classes, label, weight):
        sizes = np.array([self.table(k)[0] + 1 for k in range(classes)])
        for name in self.sources:
            channels = None if inputs.values[name] is None else inputs.own_evidence(name, inputs.values[name])
            if channels and channels[0]:
                merit = channels[0][label] - sizes @ channels[0] / sizes.sum()
                self.merits.setdefault(name, []).append(weight * merit)
        self.labels_left -= 1
        if not self.labels_left:
            self.choose()

    def choose(self):
        telling = dict.fromkeys(self.sources, 0)
        telling |= {name: max(sum(each), 0) ** 2 / (np.dot(each, each) or 1) for name, each in self.merits.items()}
        others = sorted((name for name in self.sources if name not in self.chosen), key=lambda name: -telling[name])
        pairs = zip(sorted(self.chosen, key=telling.get), others)
        takers = {old: new for old, new in pairs if telling[new] > max(9, 4 * telling[old])}
        gain = sum(telling[new] - telling[old] for old, new in takers.items())
        if gain > sum(map(telling.get, self.chosen)) * self.period / 256_000:
            self.replace([takers.get(name, name) for name in self.chosen])
        self.merits, self.period = {}, min(2 * self.period, 25_600)
        self.labels_left = self.period

    def start_afresh(self, means):
        self.lessons = {}  # by seq: [readings, class, weight]
        self.first_means = means
        self.labels, self.wait = 0, max(self.wait, min(self.labels, 1024), 4)

    def table(self, k=None):
        own = [lesson for lesson in self.lessons.values() if k in (None, lesson[1])]
        rows = [x for x, _, _ in own]
        rows, weights = np.reshape(rows, (-1, len(self.chosen))), np.array([weight for *_, weight in own])
        mean = weights @ rows / weights.sum() if own else self.first_means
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
        self.factors = (varying, centres, spreads) if count >= 2 else None

    def evidence(self, inputs, classes):
        x = np.array(
            [inputs.sound[name] if self.readings[name] >= self.labels / 2 else None for name in self.chosen], float
        )
        if not self.factors or np.isnan(x).all():
            return None
        varying, centres, spreads = self.factors
        kept = ~np.isnan(x[varying])
        logs = []
        for centre, spread in zip(centres, spreads):
            offsets, marginal = (x[varying] - centre)[kept], spread[np.ix_(kept, kept)]
            distance = offsets @ np.linalg.solve(marginal, offsets)
            logs.append(-(20 + kept.sum()) / 2 * math.log(1 + distance / 20) - np.linalg.slogdet(marginal)[1] / 2)
        share = len(self.chosen) / len(self.sources)
        return centred([-2 * share * math.log(1 + (max(logs) - log) / 4) for log in logs])

    def learn(self, inputs, classes, label, weight, decay, seq):
        if len(self.sources) > len(self.chosen):
            self.note_merits(inputs, classes, label, weight)
        self.labels *= decay
        for lesson in self.lessons.values():
            lesson[2] *= decay
        self.readings = {name: count * decay for name, count in self.readings.items()}
        x = np.array([inputs.sound[name] for name in self.chosen], float)
        present = [name for name, value in zip(self.chosen, x) if not np.isnan(value)]
        if not present:
            return
        if not all(map(self.readings.get, present)):
            self.start_afresh(np.where(np.isnan(x), self.pooled()[1], x))
            self.readings = {name: min(count, 1e-9) for name, count in self.readings.items()}
        self.readings |= {name: self.readings[name] + 1 for name in present}
        _, means, variances = self.pooled()
        reach = np.where((variances > 0) & (self.labels >= 10), 6 * np.sqrt(variances), np.inf)
        x = np.clip(x, means - reach, means + reach)
        if self.factors:
            self.draw_missing(x, label, inputs.update_seq)
        self.lessons[seq] = [np.where(np.isnan(x), means, x), label, weight]
        self.classes = classes
        self.count(1, min(len(self.sources) / len(self.chosen), 4))

    def unlearn(self, inputs, label, weight, remaining, seq):
        if self.lessons.pop(seq, None):
            self.count(-1)

    def draw_missing(self, x, label, update_seq):
        varying, centres, spreads = self.factors
        for place, source in reversed(list(enumerate(varying.tolist()))):
            if np.isnan(x[source]):
                known, spread = ~np.isnan(x[varying]), spreads[label]
                slopes = np.linalg.solve(spread[np.ix_(known, known)], spread[known, place])
                mean = centres[label][place] + slopes @ (x[varying] - centres[label])[known]
                deviation = math.sqrt(spread[place, place] - slopes @ spread[known, place])
                x[source] = mean + deviation * (1 if scrambled(update_seq * len(x) + source) < 0.5 else -1)

    def count(self, change, patience=1):
        self.labels = max(self.labels + change, 0)
        self.wait -= 1
        if self.wait <= 0:
            self.factor(self.classes)
            self.wait *= patience

    def add_class(self, classes):
        self.classes = classes
        if self.factors:
            self.factor(classes)
