"""The channels of `[history]` in docs/model.md, in plain Python. See `reference`."""

from tests.model.reference_features import Number
from tests.model.reference_joint import Inputs, Trees

ASPECTS = "short", "long", "step"


class History:
    def __init__(self, half_life):
        self.histograms, self.trees = {}, Trees(half_life)

    def add(self, readings, classes, mixer, first_weight):
        if readings and not self.histograms:
            mixer.add("history", first_weight, is_past=True)
        for name in readings:
            self.histograms[name] = Number({}, True, classes)
            self.trees.sources |= {(name, aspect): False for aspect in ASPECTS}
            mixer.add((name, "long"), 0.0, is_past=True)

    def add_class(self, classes):
        for each in self.histograms.values():
            each.classes = range(classes)

    def aspects(self, event, scaled, update_seq):
        """`scaled` puts a value of a reading in the units in which the model sees that reading."""
        values = dict.fromkeys(self.trees.sources)
        for name, aspect in values:
            x, distance = event.get(name), event.get(f"{name}~~{aspect}")
            if None not in (x, distance) and scaled(name, x) is not None:
                earlier = scaled(name, x - distance)
                values[name, aspect] = earlier if aspect == "short" else scaled(name, distance) - scaled(name, 0)
        return Inputs(values, {}, {}, update_seq)

    def evidence(self, inputs, share, classes):
        found = {"history": self.trees.evidence(inputs, classes)}
        for name, number in self.histograms.items():
            if (distance := inputs.values[name, "long"]) is not None and (views := number.evidence(distance, share)):
                found[name, "long"] = views[1]
        return {channel: evidence for channel, evidence in found.items() if evidence}

    def learn(self, inputs, classes, *lesson):
        self.trees.learn(inputs, classes, *lesson)
        for name, number in self.histograms.items():
            number.learn(inputs.values[name, "long"], *lesson)

    def unlearn(self, seq):
        self.trees.unlearn(None, None, None, None, seq)
        for number in self.histograms.values():
            number.unlearn(seq)
