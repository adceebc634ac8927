"""The channels of `[history]` in docs/model.md, in plain Python. See `reference`."""

import math

from tests.model.reference_features import Feature
from tests.model.reference_joint import Inputs, Trees
from tests.model.reference_maths import centred, lift

ASPECTS = "short", "long", "step"


class Histogram(Feature):
    """Of a reading's distances from one of its means. A lesson's value is its bin."""

    def __init__(self, classes):
        super().__init__({}, True, classes)
        self.logs = Feature({}, True, classes)

    def bin(self, distance):
        if not (logs := self.logs.of()):
            return 16
        z = distance / (1.89 * math.exp(sum(x * weight for x, weight in logs) / sum(weight for _, weight in logs)))
        return min(int(16 * (1 + z / math.sqrt(z * z + 2)) + 1e-7), 31)

    def learn(self, distance, k, weight, decay, seq):
        super().learn(None if distance is None else self.bin(distance), k, weight, decay, seq)
        self.logs.learn(math.log(abs(distance)) if distance else None, k, 1, decay, seq)

    def unlearn(self, seq):
        super().unlearn(seq)
        self.logs.unlearn(seq)

    def evidence(self, distance, share):
        if distance is None or not self.logs.lessons:
            return None
        place = self.bin(distance)
        near = self.counted(lambda other: math.exp(-((other - place) ** 2) / 2) * (abs(other - place) <= 3))
        return centred(lift(near, self.counted(lambda _: 1), 1), 2, share)


class History:
    def __init__(self, half_life):
        self.histograms, self.trees = {}, Trees(half_life)

    def add(self, readings, classes, mixer, first_weight):
        if readings and not self.histograms:
            mixer.add("history", first_weight, is_past=True)
        for name in readings:
            self.trees.sources |= {(name, aspect): False for aspect in ASPECTS}
            for aspect in "short", "long":
                self.histograms[name, aspect] = Histogram(classes)
                mixer.add((name, aspect), 0.0, is_past=True)

    def add_class(self, classes):
        for each in self.histograms.values():
            each.classes = range(classes)

    def aspects(self, event, scaled, update_seq):
        """Returns the distances, and the trees' inputs. `scaled` puts a value in the units of a reading's group."""
        distances = dict.fromkeys(self.trees.sources)
        means = {}
        for name, aspect in distances:
            x, distance = event.get(name), event.get(f"{name}~~{aspect}")
            if None not in (x, distance) and scaled(name, x) is not None:
                distances[name, aspect] = scaled(name, distance) - scaled(name, 0)
                means |= {(name, aspect): scaled(name, x - distance)} if aspect == "short" else {}
        return distances, Inputs(distances | means, {}, {}, update_seq, None)

    def evidence(self, aspects, share, classes):
        distances, inputs = aspects
        found = {key: histogram.evidence(distances[key], share) for key, histogram in self.histograms.items()}
        found["history"] = self.trees.evidence(inputs, classes)
        return {channel: evidence for channel, evidence in found.items() if evidence}

    def learn(self, aspects, classes, *lesson):
        distances, inputs = aspects
        self.trees.learn(inputs, classes, *lesson)
        for key, histogram in self.histograms.items():
            histogram.learn(distances[key], *lesson)

    def unlearn(self, seq):
        self.trees.unlearn(None, None, None, None, seq)
        for histogram in self.histograms.values():
            histogram.unlearn(seq)
