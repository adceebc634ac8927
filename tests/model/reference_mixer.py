"""The mixer of docs/model.md in plain Python. Weights are keyed by channel, and biases by class."""

import math
from collections import Counter

from tests.model.reference_maths import Excess, softmax


def posterior(parameters, sizes, evidence):
    def logit(k):
        return parameters[k] + sum(parameters[j] * e[k] for j, e in evidence.items() if k < len(e))

    return softmax([math.log(size + 1) + logit(k) for k, size in enumerate(sizes)])


class Parameters:
    def __init__(self, values=(), squares=()):
        self.values, self.squares = Counter(dict(values)), Counter(dict(squares))

    def gradients(self, sizes, evidence, label):
        residual = [p - (k == label) for k, p in enumerate(posterior(self.values, sizes, evidence))]
        by_channel = {j: sum(e * r for e, r in zip(evidence.get(j, ()), residual)) for j in self.values}
        return by_channel | dict(enumerate(residual))

    def descend(self, gradients, rate):
        for key, gradient in gradients.items():
            self.squares[key] = 0.999 * self.squares[key] + gradient**2
            self.values[key] -= rate * gradient / math.sqrt(1 + self.squares[key])
            if isinstance(key, int):
                self.values[key] = min(max(self.values[key], -0.5), 0.5)


class Mixer:
    posterior = staticmethod(posterior)

    def __init__(self):
        self.steady, self.quick = Parameters(), Parameters()
        self.average, self.anchor, self.fleeting = Counter(), {}, set()
        self.excess = Excess()
        self.lateness = self.trained = self.burst = 0
        self.prompt_labels, self.in_runs = [], False
        self.labels_then = self.gap = self.usual_gap = 0

    def add(self, channel, weight, is_fleeting=False):
        for own in self.steady, self.quick:
            own.values[channel], own.squares[channel] = weight, 0
        self.average[channel] = self.anchor[channel] = weight
        self.fleeting |= {channel} if is_fleeting else set()

    def in_use(self, is_labeled, evidence):
        return self.quick.values if (is_labeled or self.keeps_pace()) and (self.in_runs or self.burst) else self.average

    def keeps_pace(self):
        if arrived := len(self.prompt_labels) - self.labels_then:
            gap = min(max(self.gap / arrived, 1), 2 * self.usual_gap + 1)
            self.usual_gap = self.usual_gap + (gap - self.usual_gap) / 8 if arrived <= 50 else 0
            self.labels_then, self.gap = len(self.prompt_labels), 0
        self.gap += 1
        return self.gap <= 4 * self.usual_gap and len(self.prompt_labels) >= 200

    def train(self, sizes, evidence, label, delay):
        is_prompt, had_quick = delay <= 20, self.in_runs or self.burst
        if is_prompt if self.in_runs else self.burst and delay == 0:
            self.quick.descend(self.quick.gradients(sizes, evidence, label), 0.3 / (1 + delay) ** 0.25)
        if is_prompt and self.in_runs:
            share = self.train_steady(sizes, {j: e for j, e in evidence.items() if j not in self.fleeting}, label, 300)
        else:
            share = self.train_steady(sizes, evidence, label, delay)
        self.burst = 200 if delay == 0 and share < 0.15 and self.excess.recent[label] > 3 else max(self.burst - 1, 0)
        were_in_runs = self.in_runs
        if is_prompt:
            self.prompt_labels.append(label)
            self.in_runs = self.are_in_runs()
        if not had_quick:
            self.quick = Parameters(self.steady.values, self.steady.squares)
        for j in self.fleeting if self.in_runs and not were_in_runs else ():
            self.steady.values[j] = self.average[j] = self.anchor[j] = 0

    def are_in_runs(self):
        labels, counts, repeats = self.prompt_labels, Counter(), 0
        for place, label in enumerate(labels):
            weight = 0.999 ** (len(labels) - 1 - place)
            counts[label] += weight
            repeats += weight * (place > 0 and labels[place - 1] == label)
        n = counts.total()
        by_chance = sum(count**2 for count in counts.values()) / n
        if n - by_chance <= 3:
            return self.in_runs
        return (repeats - by_chance) / (n - by_chance) > (0.1 if self.in_runs else 0.2 + 4 / math.sqrt(n))

    def train_steady(self, sizes, evidence, label, delay):
        self.trained += 1
        self.lateness += (delay - self.lateness) / min(self.trained, 200)
        rate, allowance = 0.3 / (1 + self.lateness) ** 0.25, 1 + 2000 / self.trained
        gradients = self.steady.gradients(sizes, evidence, label)
        of_run = self.excess.share([gradients[k] for k in range(len(sizes))], label, 0.02 * self.lateness) ** 2
        gradients = {key: of_run * gradient for key, gradient in gradients.items()}
        rise = sum(
            rate * gradients[j] ** 2 / math.sqrt(1 + self.steady.squares[j] + gradients[j] ** 2) for j in self.anchor
        )
        share = min(1, (0.3 if delay else 0.5 * allowance) * max(-gradients[label], 1e-12) / rise) if rise else 1
        self.steady.descend({key: share * gradient for key, gradient in gradients.items()}, rate)
        weights = self.steady.values
        distance = math.dist([weights[j] for j in self.anchor], self.anchor.values())
        radius = 0.3 * allowance * max(math.hypot(*self.anchor.values()), 1)
        for j, anchor in self.anchor.items():
            weights[j] = (
                anchor + (weights[j] - anchor) * radius / distance if delay and distance > radius else weights[j]
            )
            self.anchor[j] += (weights[j] - anchor) / min(1 + self.trained / 4, 2000)
        for key, value in weights.items():
            self.average[key] += (value - self.average[key]) / min(self.trained, 1 + self.lateness)
        return of_run


class Blend:
    """Under `[history]`: plain weights, full weights, and the full ones' share."""

    posterior = staticmethod(posterior)

    def __init__(self):
        self.plain, self.full, self.past = Mixer(), Mixer(), set()
        self.share, self.squares = 0.35, 0

    def add(self, channel, weight, is_fleeting=False, is_past=False):
        self.full.add(channel, weight, is_fleeting)
        if is_past:
            self.past.add(channel)
        else:
            self.plain.add(channel, weight, is_fleeting)

    def has_a_past(self, evidence):
        return any(any(evidence.get(j, ())) for j in self.past)

    def blended(self, plain, full):
        return Counter({key: plain[key] + self.share * (full[key] - plain[key]) for key in full})

    def in_use(self, is_labeled, evidence):
        plain, full = (each.in_use(is_labeled, evidence) for each in (self.plain, self.full))
        return self.blended(plain, full) if self.has_a_past(evidence) else plain

    def train(self, sizes, evidence, label, delay):
        if self.has_a_past(evidence):
            plain, full = (each.in_use(True, evidence) for each in (self.plain, self.full))
            p, q, r = (posterior(each, sizes, evidence) for each in (self.blended(plain, full), plain, full))
            gradient = sum((p[k] - (k == label)) * math.log(r[k] / q[k]) for k in range(len(sizes)))
            self.squares = 0.999 * self.squares + gradient**2
            self.share = min(max(self.share - 0.05 * gradient / math.sqrt(1 + self.squares), 0), 1)
        self.plain.train(sizes, {j: e for j, e in evidence.items() if j not in self.past}, label, delay)
        self.full.train(sizes, evidence, label, delay)
