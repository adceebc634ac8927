"""docs/model.md in plain Python. It recomputes what it can from its lessons, and shares no trick with the kernels.

Classes are numbers here, in the order in which they came. A missing value is None or "".
"""

import math
from fnmatch import fnmatch
from typing import NamedTuple

from tests.model.reference_features import KINDS, Gaussian, Groups, Number
from tests.model.reference_history import History
from tests.model.reference_joint import Covariance, Inputs, Linear, Trees
from tests.model.reference_maths import softmax
from tests.model.reference_mixer import Blend, Mixer


class Snapshot(NamedTuple):
    evidence: dict
    labels_seen: int


class Learned(NamedTuple):
    event: dict
    label: int
    weight: float
    seq: int


class Reference:
    def __init__(self, features, classes, method, half_life=None, history=False):
        self.config, self.half_life = features, half_life
        self.weighted, self.decay = method == "weighted", 2 ** (-1 / half_life) if half_life else 1
        self.without_prior = all(each.get("model") == "complement" for each in features.values())
        self.features, self.options, self.groups, self.joint = {}, {}, {}, {}
        self.sizes, self.mixer = [0.0] * classes, Blend() if history else Mixer()
        self.history = History(half_life) if history else None
        self.seq = self.labels_seen = self.update_seq = 0
        self.add_features({name: options for name, options in features.items() if "*" not in name})

    def add_features(self, added):
        kinds = KINDS | {"number": Number if self.weighted else Gaussian}
        self.options |= added
        for name, options in added.items():
            self.features[name] = kinds[options["type"]](options, self.weighted, len(self.sizes))
            self.features[name].channel = name, self.seq  # a feature that is reset gets new channels
            if options["type"] == "number" and "per" in options:
                self.groups[name] = Groups()
        self.share = 1 / math.sqrt(sum(each.numeric for each in self.features.values()) or 1)
        for feature in map(self.features.get, added):
            for j, weight in enumerate(feature.first_weights(self.share)):
                self.mixer.add((feature.channel, j), weight, is_fleeting=j == 2)
        if self.weighted:
            self.update_joint_models()
        if self.history:
            readings = [name for name, options in added.items() if options["type"] == "number"]
            self.history.add(readings, len(self.sizes), self.mixer, 0.0 if self.seq else 0.5)

    def update_joint_models(self):
        inputs = self.inputs({})
        wanted = {"linear": Linear} if inputs.texts else {}
        wanted |= {"trees": lambda: Trees(self.half_life)} if len(inputs.values) >= 2 else {}
        wanted |= {"covariance": lambda: Covariance(list(inputs.sound))} if len(inputs.sound) >= 2 else {}
        for name in wanted.keys() - self.joint.keys():
            self.joint[name] = wanted[name]()
            self.mixer.add(name, 0.0 if self.seq else 0.5)
        if "trees" in wanted:
            self.joint["trees"].sources |= {name: name not in inputs.sound for name in inputs.values}
        if "covariance" in wanted and self.joint["covariance"].sources is None:
            self.joint["covariance"] = wanted["covariance"]()
        elif "covariance" in wanted and self.joint["covariance"].sources != list(inputs.sound):
            self.joint["covariance"].extend(list(inputs.sound))

    def reset(self, name):
        """Of a feature without which every joint model still has enough sources."""
        inputs = self.inputs({})
        if name in inputs.values:
            self.joint["trees"].drop(name, len(self.sizes))
        if name in inputs.sound:
            self.joint["covariance"].sources = None
        if name in inputs.texts:
            self.joint["linear"].drop(name)
        del self.features[name]
        self.add_features({name: self.options[name]})

    def group(self, name, event):
        return event.get(self.options[name]["per"]) or "" if "per" in self.options[name] else None

    def values(self, event):
        found = {name: None if event.get(name) == "" else event.get(name) for name in self.features}
        return found | {
            name: own.standardised(found[name], self.group(name, event)) for name, own in self.groups.items()
        }

    def inputs(self, event):
        inputs = Inputs({}, {}, {}, self.update_seq, lambda name, x: self.features[name].evidence(x, self.share))
        for name, value in self.values(event).items():
            kind = self.options[name]["type"]
            if kind in ("number", "categorical"):
                inputs.values[name] = value
            if kind == "number":
                inputs.sound[name] = self.features[name].sound(value)
            if kind == "text" or (kind == "categorical" and "per" in self.options[name]):
                inputs.texts[name] = value, kind == "text", self.group(name, event)
        return inputs

    def aspects(self, event):
        def scaled(name, x):
            return self.groups[name].standardised(x, self.group(name, event)) if name in self.groups else x

        return self.history.aspects(event, scaled, self.update_seq)

    def evidence(self, event):
        found = {}
        for name, value in self.values(event).items():
            channels = None if value is None else self.features[name].evidence(value, self.share)
            found |= {(self.features[name].channel, j): channel for j, channel in enumerate(channels or ())}
        for name in "linear", "trees", "covariance":
            if name in self.joint and (found or name == "linear"):
                channel = self.joint[name].evidence(self.inputs(event), len(self.sizes))
                found |= {name: channel} if channel else {}
        if self.history and found:
            found |= self.history.evidence(self.aspects(event), self.share, len(self.sizes))
        return found

    def snapshot(self, event):
        return Snapshot(self.evidence(event), self.labels_seen)

    def predict(self, event, is_labeled=False):
        evidence, classes = self.evidence(event), range(len(self.sizes))
        prior = [math.log(size + 1 if self.weighted else size or 0.5) for size in self.sizes]
        parameters = self.mixer.in_use(is_labeled, evidence)
        if not evidence:
            return softmax(prior)
        if self.weighted:
            return self.mixer.posterior(parameters, self.sizes, evidence)
        taught = [k for k in classes if self.sizes[k]]
        logits = [prior[k] * (not self.without_prior) + sum(e[k] for e in evidence.values()) for k in taught]
        shares = dict(zip(taught, softmax(logits)))
        room = sum(softmax(prior)[k] for k in taught)
        return [shares[k] * room if k in shares else softmax(prior)[k] for k in classes]

    def grow(self, event, label):
        """Returns whether the label brings a class or a field."""
        is_new_class = label == len(self.sizes)
        if is_new_class:
            self.sizes.append(0.0)
            for feature in self.features.values():
                feature.classes = range(len(self.sizes))
            if self.history:
                self.history.add_class(len(self.sizes))
            if "covariance" in self.joint:
                self.joint["covariance"].add_class(len(self.sizes))
        fields = sorted(name for name, value in event.items() if value not in (None, "") and name not in self.features)
        fields = [name for name in fields if "~~" not in name]
        added = {name: options for name in fields for key, options in self.config.items() if fnmatch(name, key)}
        if added:
            self.add_features(added)
        return is_new_class or bool(added)

    def learn(self, event, label, weight=1.0, snapshot=None):
        """A late label has the `snapshot` of its event's time."""
        if not self.grow(event, label) and self.weighted:
            evidence, labels_then = snapshot or self.snapshot(event)
            if any(map(any, evidence.values())) if snapshot else evidence:
                self.mixer.train(self.sizes, evidence, label, max(self.labels_seen - labels_then, 0))
        self.seq += 1
        lesson = label, weight, self.decay, self.seq
        inputs, values = self.joint and self.inputs(event), self.values(event)
        if self.history:
            self.history.learn(self.aspects(event), len(self.sizes), *lesson)
        for joint in self.joint.values():
            joint.learn(inputs, len(self.sizes), *lesson)
        for name, feature in self.features.items():
            feature.learn(values[name], *lesson)
        for name, groups in self.groups.items():
            groups.learn(event.get(name), self.group(name, event), *lesson[1:])
        self.sizes = [size * self.decay + weight * (k == label) for k, size in enumerate(self.sizes)]
        self.labels_seen += 1
        self.update_seq += 1
        return Learned(event, label, weight, self.seq)

    def unlearn(self, learned):
        event, label, weight, seq = learned
        remaining = self.decay ** (self.seq - seq)
        inputs = self.inputs({name: event.get(name) for name in event if not self.is_newer(name, seq)})
        for joint in self.joint.values():
            joint.unlearn(inputs, label, weight, remaining, seq)
        for each in [*self.features.values(), *self.groups.values()]:
            each.unlearn(seq)
        if self.history:
            self.history.unlearn(seq)
        self.sizes[label] -= weight * remaining
        self.labels_seen -= 1
        self.update_seq += 1

    def is_newer(self, name, seq):
        return name in self.features and self.features[name].channel[1] >= seq
