"""A simulated stream with every kind of record, which knows what a correct consumer must end up with."""

import random
from collections import Counter

import pytest

from streamnb import Classifier
from streamnb.model.describe import describe

FEATURES = {"size": "number", "shift": "categorical", "note": "text"}
TEXTBOOK = {"features": FEATURES, "model": {"method": "textbook"}, "feedback": {}}
_WORDS = [f"word{i}" for i in range(60)]


class Feedback(dict):
    """A label or a retraction. A `Deployment` of a cluster sends it as many kinds of producer would."""

    def __init__(self, event, **fields):
        super().__init__(id=event["id"], **fields)
        self.event = event


class Traffic:
    def __init__(self, seed=0):
        self._random = random.Random(seed)
        self._events = []  # those that may yet get feedback
        self.final = {}  # each labeled event and its label, by id
        self.unlabeled = Counter()
        self.bad = self.count = 0

    def records(self, count):
        return [self._record() for _ in range(count)]

    def event(self):
        rng, self.count = self._random, self.count + 1
        bad = rng.random() < 0.3
        words = " ".join(rng.choices(_WORDS[20 * bad : 40 + 20 * bad], k=4))
        return {
            "id": f"e{self.count}",
            "size": round(rng.gauss(10 + 2 * bad, 2), 2),
            "shift": rng.choice("abc"),
            "note": words,
        }

    def _record(self):
        rng, kind = self._random, self._random.random()
        if kind < 0.002:
            self.bad += 1
            return b"{broken"
        if kind < 0.15 and self._events:
            event = rng.choice(self._events)
            if kind < 0.005:
                self.final.pop(event["id"], None)
                return Feedback(event, retract=True)
            known = self.final.get(event["id"])
            label = known[1] if known and kind > 0.03 else self._label(event)
            self.final[event["id"]] = event, label
            return Feedback(event, label=label)
        event = self.event()
        self._events.append(event)
        if len(self._events) > 20_000:
            del self._events[:10_000]
        if kind < 0.2:
            self.final[event["id"]] = event, self._label(event)
            return event | {"label": self.final[event["id"]][1]}
        self.unlabeled[event["id"]] += 1
        return event

    def _label(self, event):
        return "bad" if event["size"] + self._random.gauss(0, 2) > 12 else "good"

    def check_model(self, model):
        """It must equal a model that only ever saw the final labels."""
        offline = Classifier(FEATURES, method="textbook")
        offline.learn_many(*zip(*self.final.values()))
        assert describe(model._model)["classes"] == describe(offline._model)["classes"]
        for event, _ in list(self.final.values())[:50]:
            assert model.predict_proba_one(event) == pytest.approx(offline.predict_proba_one(event), abs=1e-9)

    def check(self, deployment):
        assert deployment.predicted() == self.unlabeled
        assert sum(1 for _ in deployment.messages(deployment.dead)) == self.bad
        self.check_model(deployment.model())
