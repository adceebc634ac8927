"""The feature types of docs/model.md in plain Python. See `reference`.

A feature's `evidence` is a list of channels, each a list by class, or None if it has none.
"""

import math
import re
from bisect import bisect_right
from collections import Counter

from tests.model.reference_maths import centred, lift, moments, normal, softmax, words_of


class Feature:
    numeric = False

    def __init__(self, options, weighted, classes):
        self.options, self.weighted, self.classes = options, weighted, range(classes)
        self.alpha = options.get("alpha", 1)
        self.lessons = []  # [value, class, weight, seq]

    def first_weights(self, share):
        return [share**2 if self.numeric else 1.0]

    def learn(self, value, k, weight, decay, seq):
        stored = None if value is None else self.stored(value)
        for lesson in self.lessons:
            lesson[2] *= decay
        if value is not None:
            self.lessons.append([stored, k, weight, seq])

    def unlearn(self, seq):
        self.lessons = [lesson for lesson in self.lessons if lesson[3] != seq]

    def stored(self, value):
        return value

    def of(self, k=None):
        return [(value, weight) for value, label, weight, _ in self.lessons if k in (None, label)]

    def counted(self, amount):
        return [sum(amount(value) * weight for value, weight in self.of(k)) for k in self.classes]

    def cell(self, inside, cells):
        counts, totals = self.counted(inside), self.counted(lambda _: 1)
        if self.weighted:
            return [centred(lift(counts, totals, self.alpha), 2)]
        return [[math.log((count + self.alpha) / (total + self.alpha * cells)) for count, total in zip(counts, totals)]]


class Bernoulli(Feature):
    def evidence(self, value, share):
        return self.cell(lambda other: other == value, 2) if self.lessons else None


class Categorical(Feature):
    def evidence(self, value, share):
        seen = {other for other, _ in self.of()}
        return self.cell(lambda other: other == value, len(seen)) if value in seen else None


class Binned(Feature):
    numeric = True

    def evidence(self, x, share):
        if edges := self.options.get("edges"):
            inside = lambda other: bisect_right(edges, other) == bisect_right(edges, x)  # noqa: E731
            return self.cell(inside, len(edges) + 1) if self.lessons else None
        points, bins, pairs = sorted({value for value, _ in self.of()}), self.options["bins"], self.of()
        if len(points) < 2:
            return None
        middle = {p: sum(w * ((v < p) + (v == p) / 2) for v, w in pairs) / sum(w for _, w in pairs) for p in points}
        place = {point: min(int(bins * middle[point] + 1e-9), bins - 1) for point in points}
        return self.cell(lambda other: place[other] == place[points[max(bisect_right(points, x) - 1, 0)]], bins)


class Gaussian(Feature):
    numeric = True

    def first_weights(self, share):
        return [share]

    def spread(self, k, ddof):
        """A class's mean and variance, borrowed from the pooled ones where it has none."""
        (weight, mean, squares), (everything, centre, pooled) = moments(self.of(k)), moments(self.of())
        return mean if weight else centre, squares / (
            weight - ddof
        ) if squares and weight > ddof else pooled / everything

    def evidence(self, x, share):
        if not moments(self.of())[2]:
            return None
        logs = [normal(x, *self.spread(k, self.options.get("ddof", 0))) for k in self.classes]
        return [centred(logs, 2, share) if self.weighted else logs]


class Kde(Gaussian):
    first_weights = Feature.first_weights

    def evidence(self, x, share):
        if not moments(self.of())[2]:
            return None
        logs = []
        for k in self.classes:
            pairs = self.of(k) or self.of()
            size = sum(weight for _, weight in pairs)
            bandwidth = self.options.get("bandwidth") or 1.06 * math.sqrt(self.spread(k, 0)[1]) * max(size, 1) ** -0.2
            terms = [normal(x, point, bandwidth**2) + math.log(weight / size) for point, weight in pairs]
            logs.append(max(terms) + math.log(sum(math.exp(term - max(terms)) for term in terms)))
        return [centred(logs, 2) if self.weighted else logs]


class Vector:
    numeric = True

    def __init__(self, options, weighted, classes):
        self.positions = [Gaussian({}, weighted, classes) for _ in range(options["size"])]

    def first_weights(self, share):
        return [share / math.sqrt(len(self.positions))]

    def learn(self, values, *lesson):
        for position, value in zip(self.positions, values or [None] * len(self.positions)):
            position.learn(value, *lesson)

    def evidence(self, values, share):
        found = [each.evidence(x, self.first_weights(share)[0]) for each, x in zip(self.positions, values)]
        found = [channels[0] for channels in found if channels]
        return [list(map(sum, zip(*found)))] if found else None


class Screened(Feature):
    """Readings that are clamped, and kept clear of fault codes."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.served, self.codes, self.suspects = 0, [], []

    def deviations(self, x):
        size, mean, squares = moments(self.of())
        return (x - mean) / math.sqrt(squares / size) if squares else 0.0

    def is_code(self, x):
        return abs(self.deviations(x)) > 6 and x in self.codes[-4:] + self.suspects[-4:]

    def learn(self, x, k, weight, decay, seq):
        """Returns the reading as learned, or None."""
        z = 0 if x is None else self.deviations(x)
        if x is not None and self.is_code(x):
            self.codes += [x] * (x not in self.codes[-4:])
            x = None
        elif self.served >= 10 and abs(z) > 6:
            self.suspects += [x] * (abs(z) > 20)
            mean = moments(self.of())[1]
            x = mean + (x - mean) * 6 / abs(z)
        super().learn(x, k, weight, decay, seq)
        if x is not None and self.served < 10:
            self.review()
        return x

    def review(self):
        values = sorted({x for x, _ in self.of()})
        self.served += len(self.lessons) == 1 or len(values) > 1
        if len(values) >= 4:
            low, high = values[len(values) // 4], values[-1 - len(values) // 4]
            reach = (high - low) * (40 if len(values) == 4 else 10)
            wild = {x for x in values if not low - reach <= x <= high + reach}
            ordinary_classes = {k for x, k, *_ in self.lessons if x not in wild}
            for x, k, *_ in self.lessons:
                self.codes += [x] * (x in wild and k in ordinary_classes and x not in self.codes[-4:])
            self.lessons = [each for each in self.lessons if not (each[0] in wild and each[0] in self.codes[-4:])]


class Number(Feature):
    """Under `weighted`."""

    numeric = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.all, self.recent, self.histogram = Screened(*arguments), Feature(*arguments), Feature(*arguments)

    def first_weights(self, share):
        return [share, share, 0.0]

    def bin(self, x):
        z = self.all.deviations(x)
        return min(int(32 * (1 + z / math.sqrt(z * z + 2)) + 1e-7), 63)

    def sound(self, x):
        return x if x is not None and self.all.served >= 10 and not self.all.is_code(x) else None

    def learn(self, x, k, weight, decay, seq):
        self.histogram.learn(
            None if x is None else (self.bin(x), 0 if self.all.is_code(x) else 3), k, weight, decay, seq
        )
        held = len(self.all.lessons)
        x = self.all.learn(x, k, weight, decay, seq)
        self.recent.learn(x, k, weight, 0.95, seq)
        if x is not None and len(self.all.lessons) <= held:  # a code was found, and the moments are made again
            self.recent.lessons = [list(lesson) for lesson in self.all.lessons]

    def unlearn(self, seq):
        self.all.unlearn(seq)
        self.histogram.unlearn(seq)

    def shrunk(self, view, x, floor):
        size, centre, pooled = moments(view.of())
        pooled = max(pooled / size, floor)
        own = [moments(view.of(k)) for k in self.classes]
        return [normal(x, (n * mean + centre) / (n + 1), (squares + 2 * pooled) / (n + 2)) for n, mean, squares in own]

    def evidence(self, x, share):
        size, _, squares = moments(self.all.of())
        if not squares:
            return None
        place = self.bin(x)

        def nearness(other):
            return math.exp(-((other[0] - place) ** 2) / 2) * (abs(other[0] - place) <= other[1])

        near = [sum(nearness(other) * weight for other, weight in self.histogram.of(k)) for k in self.classes]
        views = [
            self.shrunk(self.all, x, 0),
            lift(near, [moments(self.all.of(k))[0] for k in self.classes], 1),
            self.shrunk(self.recent, x, 1e-6 * squares / size),
        ]
        if self.all.is_code(x) or (self.all.served < 10 and abs(self.all.deviations(x)) > 20):
            views[0] = views[2] = [0.0 for _ in self.classes]
        return [centred(view, 2, share) for view in views]


class Groups:
    """Standardises a number by its group's readings."""

    def __init__(self):
        self.groups = {}

    def standardised(self, x, group):
        own = self.groups.get(group)
        if x is None or not own or len(own.lessons) < 5 or not moments(own.of())[2] or own.is_code(x):
            return None
        return own.deviations(x)

    def learn(self, x, group, weight, decay, seq):
        self.groups.setdefault(group, Screened({}, True, 1))
        for name, own in self.groups.items():
            own.learn(x if name == group else None, 0, weight, decay, seq)

    def unlearn(self, seq):
        for own in self.groups.values():
            own.unlearn(seq)


class Tokens(Feature):
    def __init__(self, options, weighted, classes):
        super().__init__(options, weighted, classes)
        self.alpha, self.model = options.get("alpha", 0.1 if weighted else 1), options.get("model", "multinomial")
        by_default = weighted and options["type"] == "text" and self.model != "bernoulli"
        self.presence = options.get("weighting", "presence" if by_default else None) == "presence"
        self.tfidf = options.get("weighting") == "tfidf" or self.presence

    def learn(self, value, k, weight, *lesson):
        sizes = self.counted(lambda _: 1)
        if self.presence and value is not None and sum(sizes) > sizes[k]:
            (evidence,) = self.evidence(value, 1) or [[0.0] * len(sizes)]
            sureness = softmax([math.log(size + 1) + e for size, e in zip(sizes, evidence)])[k]
            weight *= min(max(10 * (1 - sureness), 1e-6), 1)
        super().learn(value, k, weight, *lesson)

    def stored(self, value):
        if isinstance(value, str):
            value = words_of(value) if self.weighted else re.findall(r"\w\w+", value.lower())
        amounts = dict.fromkeys(value, 1) if self.model == "bernoulli" or self.presence else dict(Counter(value))
        documents = sum(self.counted(lambda _: 1))
        for token in amounts if self.tfidf else ():
            amounts[token] *= 1 + math.log((documents + 2) / (sum(self.counted(lambda bag: token in bag)) + 2))  # noqa: B023
        length = math.hypot(*amounts.values()) if self.tfidf or (self.weighted and self.model != "bernoulli") else 1
        return {token: amount / length for token, amount in amounts.items()}

    def evidence(self, value, share):
        amounts, alpha = self.stored(value), self.alpha
        counts = {token: self.counted(lambda bag: bag.get(token, 0)) for bag, _ in self.of() for token in bag}  # noqa: B023
        known, totals = [token for token in amounts if token in counts], self.counted(lambda bag: sum(bag.values()))
        if self.model == "bernoulli" and counts:
            sizes = self.counted(lambda _: 1)
            chances = [
                {token: (row[k] + alpha) / (sizes[k] + 2 * alpha) for token, row in counts.items()}
                for k in self.classes
            ]
            logs = [sum(math.log(p if token in amounts else 1 - p) for token, p in own.items()) for own in chances]
            return [centred(logs, 2, 1 / math.sqrt(len(known) + 1)) if self.weighted else logs]
        if not known:
            return None
        if self.presence:
            length = math.hypot(*(amounts[token] for token in known))
            amounts = {token: amounts[token] / length for token in known}
        sign, logs = -1 if self.model == "complement" else 1, [0.0 for _ in self.classes]
        if self.model == "complement":
            totals, counts = (
                [sum(totals) - t for t in totals],
                {token: [sum(row) - c for c in row] for token, row in counts.items()},
            )
        for token in known:
            plain = [math.log((c + alpha) / (t + alpha * len(counts))) for c, t in zip(counts[token], totals)]
            terms = lift(counts[token], totals, alpha) if self.weighted else plain
            logs = [log + sign * amounts[token] * term for log, term in zip(logs, terms)]
        return [centred(logs) if self.weighted else logs]


KINDS = {"gaussian": Gaussian, "binned": Binned, "kde": Kde, "vector": Vector, "categorical": Categorical}
KINDS |= {"bernoulli": Bernoulli, "multinomial": Tokens, "text": Tokens}
