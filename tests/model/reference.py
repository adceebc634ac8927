"""docs/maths.md in plain Python. It recomputes everything from its lessons, and shares no trick with the kernels.

Classes are numbers here. A feature's `evidence` is a list of channels, each a list by class, or None if it has none.
"""

import math
import re
from bisect import bisect_right
from collections import Counter


def centred(values, limit=math.inf, scale=1.0):
    mean = sum(values) / len(values)
    return [scale * min(max(value - mean, -limit), limit) for value in values]


def softmax(logits):
    shares = [math.exp(logit - max(logits)) for logit in logits]
    return [share / sum(shares) for share in shares]


def lift(counts, totals, alpha):
    sizes = [total + 1 for total in totals]
    return [math.log(1 + count * sum(sizes) / len(sizes) / (alpha * size)) for count, size in zip(counts, sizes)]


def moments(pairs):
    """The weight, mean and summed squares of (value, weight) pairs."""
    weight = sum(w for _, w in pairs)
    if len({x for x, _ in pairs}) < 2:
        return weight, pairs[0][0] if pairs else 0.0, 0.0
    mean = sum(x * w for x, w in pairs) / weight
    return weight, mean, sum(w * (x - mean) ** 2 for x, w in pairs)


def normal(x, mean, variance):
    return -((x - mean) ** 2) / (2 * variance) - math.log(2 * math.pi * variance) / 2


class Feature:
    numeric = False

    def __init__(self, options, weighted, classes):
        self.options, self.weighted, self.classes = options, weighted, range(classes)
        self.alpha = options.get("alpha", 1)
        self.lessons = []  # [value, class, weight]

    def first_weights(self, share):
        return [share**2 if self.numeric else 1.0]

    def learn(self, value, k, weight, decay):
        stored = None if value is None else self.stored(value)
        for lesson in self.lessons:
            lesson[2] *= decay
        if value is not None:
            self.lessons.append([stored, k, weight])

    def stored(self, value):
        return value

    def of(self, k=None):
        return [(value, weight) for value, label, weight in self.lessons if k in (None, label)]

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


class Number(Feature):
    """Under `weighted`."""

    numeric = True

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.recent, self.histogram = Feature(*arguments), Feature(*arguments)

    def first_weights(self, share):
        return [share, share, 0.0]

    def bin(self, x):
        weight, mean, squares = moments(self.of())
        z = (x - mean) / math.sqrt(squares / weight) if squares else 0.0
        return min(int(32 * (1 + z / math.sqrt(z * z + 2)) + 1e-7), 63)

    def learn(self, x, k, weight, decay):
        self.histogram.learn(None if x is None else self.bin(x), k, weight, decay)
        size, mean, squares = moments(self.of())
        if x is not None and squares and len(self.lessons) >= 10:
            x = min(max(x, mean - 6 * math.sqrt(squares / size)), mean + 6 * math.sqrt(squares / size))
        super().learn(x, k, weight, decay)
        self.recent.learn(x, k, weight, 0.95)

    def shrunk(self, view, x, floor):
        size, centre, pooled = moments(view.of())
        pooled = max(pooled / size, floor)
        own = [moments(view.of(k)) for k in self.classes]
        return [normal(x, (n * mean + centre) / (n + 1), (squares + 2 * pooled) / (n + 2)) for n, mean, squares in own]

    def evidence(self, x, share):
        size, _, squares = moments(self.of())
        if not squares:
            return None
        place = self.bin(x)
        near = self.histogram.counted(lambda other: math.exp(-((other - place) ** 2) / 2) * (abs(other - place) <= 3))
        views = (
            self.shrunk(self, x, 0),
            lift(near, self.counted(lambda _: 1), 1),
            self.shrunk(self.recent, x, 1e-6 * squares / size),
        )
        return [centred(view, 2, share) for view in views]


class Tokens(Feature):
    def __init__(self, options, weighted, classes):
        super().__init__(options, weighted, classes)
        self.alpha, self.model = options.get("alpha", 0.1 if weighted else 1), options.get("model", "multinomial")
        by_default = weighted and options["type"] == "text" and self.model != "bernoulli"
        self.tfidf = options.get("weighting") == "tfidf" or (by_default and "weighting" not in options)

    def stored(self, value):
        if isinstance(value, str):
            value = (
                re.findall(r"\w+|[$%!]", re.sub(r"\d", "0", value.lower()))
                if self.weighted
                else re.findall(r"\w\w+", value.lower())
            )
        amounts = dict.fromkeys(value, 1) if self.model == "bernoulli" else dict(Counter(value))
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


class Reference:
    def __init__(self, features, classes, method, half_life=None):
        self.weighted, self.decay = method == "weighted", 2 ** (-1 / half_life) if half_life else 1
        kinds = KINDS | {"number": Number if self.weighted else Gaussian}
        self.features = {name: kinds[each["type"]](each, self.weighted, classes) for name, each in features.items()}
        self.share = 1 / math.sqrt(sum(each.numeric for each in self.features.values()) or 1)
        self.trust = {
            (name, j): w for name, each in self.features.items() for j, w in enumerate(each.first_weights(self.share))
        }
        self.without_prior = all(each.get("model") == "complement" for each in features.values())
        self.sizes, self.bias, self.squares = [0.0] * classes, [0.0] * classes, Counter()

    def evidence(self, event):
        found = {
            name: each.evidence(event[name], self.share) for name, each in self.features.items() if event[name] != ""
        }
        return {(name, j): channel for name, channels in found.items() for j, channel in enumerate(channels or ())}

    def predict(self, event):
        evidence, classes = self.evidence(event), range(len(self.sizes))
        prior = [math.log(size + 1 if self.weighted else size or 0.5) for size in self.sizes]
        if not evidence:
            return softmax(prior)
        if self.weighted:
            return softmax(
                [prior[k] + self.bias[k] + sum(self.trust[j] * e[k] for j, e in evidence.items()) for k in classes]
            )
        taught = [k for k in classes if self.sizes[k]]
        shares = dict(
            zip(
                taught,
                softmax([prior[k] * (not self.without_prior) + sum(e[k] for e in evidence.values()) for k in taught]),
            )
        )
        room = sum(softmax(prior)[k] for k in taught)
        return [shares[k] * room if k in shares else softmax(prior)[k] for k in classes]

    def step(self, key, gradient):
        self.squares[key] = 0.999 * self.squares[key] + gradient**2
        return 0.3 * gradient / math.sqrt(1 + self.squares[key])

    def learn(self, event, label, weight=1.0):
        if self.weighted and (evidence := self.evidence(event)):
            residual = [p - (k == label) for k, p in enumerate(self.predict(event))]
            for j in self.trust:
                self.trust[j] -= self.step(j, sum(e * r for e, r in zip(evidence.get(j, ()), residual)))
            self.bias = [min(max(b - self.step(k, residual[k]), -0.5), 0.5) for k, b in enumerate(self.bias)]
        for name, feature in self.features.items():
            feature.learn(None if event[name] == "" else event[name], label, weight, self.decay)
        self.sizes = [size * self.decay + weight * (k == label) for k, size in enumerate(self.sizes)]
