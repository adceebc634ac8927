"""Simulated events with a number, a category and a text, for the benchmarks that need more than a data set holds."""

import random
import uuid

import numpy as np

FEATURES = {"size": "number", "shift": "categorical", "note": "text"}
BATCH = 500
_LETTERS = str.maketrans("0123456789", "ghijklmnop")


class Events:
    """Random ids, and words with an endless tail. A tenth of the events are labeled."""

    def __init__(self, vocabulary=None):
        self._random, self._numpy, self._vocabulary = random.Random(0), np.random.default_rng(0), vocabulary

    def event(self, ranks):
        rng = self._random
        note = " ".join(map(str, ranks)).translate(_LETTERS)
        return {
            "id": str(uuid.UUID(int=rng.getrandbits(128))),
            "size": rng.gauss(0, 1),
            "shift": rng.choice("abc"),
            "note": note,
        }

    def batch(self, labeled=0.1):
        shape = BATCH, 12
        ranks = self._numpy.zipf(1.1, shape)
        ranks = ranks % self._vocabulary if self._vocabulary else ranks
        events = list(map(self.event, ranks.tolist()))
        return [
            event | {"label": self._random.choice("ab")} if self._random.random() < labeled else event
            for event in events
        ]
