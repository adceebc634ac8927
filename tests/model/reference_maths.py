"""The small formulas that the parts of `reference` share."""

import math
import re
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


def words_of(text):
    """Of ASCII, under `weighted`."""
    return re.findall(r"\w+|[$%!]", re.sub(r"\d", "0", text.lower()))


class Excess:
    def __init__(self):
        self.recent, self.usual, self.labels = Counter(), Counter(), 0

    def share(self, residual, label, leeway=0):
        self.labels += 1
        allowed = [2.5 * math.sqrt(self.usual[k]) + 0.2 + leeway for k in range(len(residual))]
        for k, error in enumerate(residual):
            self.recent[k] = 0.99 * self.recent[k] - error
            self.usual[k] += (min(abs(self.recent[k]), 1.5 * allowed[k]) ** 2 - self.usual[k]) / min(self.labels, 2000)
        return (allowed[label] / self.recent[label]) ** 2 if self.recent[label] > allowed[label] else 1
