"""The peers, each as an object that predicts and learns one event at a time, set up as its own docs suggest."""

import math
import re
import time

import numpy as np
from river import compose, feature_extraction, forest, linear_model, multiclass, naive_bayes, preprocessing
from vowpalwabbit import Workspace

_NOT_WORD = re.compile(r"\W+")


def replay(model, inputs, labels, classes, delay=0, seconds=math.inf):
    """Each event's probabilities, by class, from the labels of those over `delay` events before it.

    None as soon as it is clear that this will not finish in `seconds` of CPU.
    """
    began, seen, rows = time.process_time(), [], []
    for number, x in enumerate(inputs):
        seen.append(x)
        found = model.predict(x)
        rows.append([found.get(name, 0.0) for name in classes])
        if number >= delay:
            model.learn(seen[number - delay], labels[number - delay])
        if time.process_time() - began > max(seconds / 20, seconds * len(rows) / len(labels)):
            return None
    return np.nan_to_num(rows)


class _River:
    def __init__(self, stream, numbers, classes):
        self.stream, self.numbers, self.classes = stream, numbers, classes
        self.words = feature_extraction.BagOfWords(strip_accents=False)

    def features(self, event):
        if self.stream.texts:
            x = self.words.transform_one(" ".join([event[name] or "" for name in self.stream.texts]))
        else:
            x = {name: event[name] for name in self.numbers if event[name] is not None}
        for name in self.stream.categories:
            x[f"{name}={event[name]}"] = 1
        return x

    def predict(self, x):
        return self.model.predict_proba_one(x)

    def learn(self, x, label):
        self.model.learn_one(x, label)


class RiverNaiveBayes(_River):
    def __init__(self, stream, numbers, classes):
        super().__init__(stream, numbers, classes)
        self.model = naive_bayes.MultinomialNB() if stream.texts else naive_bayes.GaussianNB()
        self.codes = {}

    def features(self, event):
        if self.stream.texts:
            return super().features(event)
        x = {name: event[name] for name in self.numbers if event[name] is not None}
        for name in self.stream.categories:  # GaussianNB has no categories; a code is the cheapest stand-in
            x[name] = self.codes.setdefault((name, event[name]), len(self.codes))
        return x


class RiverLogistic(_River):
    def __init__(self, stream, numbers, classes):
        super().__init__(stream, numbers, classes)
        self.binary = len(classes) == 2
        model = linear_model.LogisticRegression()
        model = model if self.binary else multiclass.OneVsRestClassifier(model)
        self.model = model if stream.texts else compose.Pipeline(preprocessing.StandardScaler(), model)

    def predict(self, x):
        found = super().predict(x)
        return {self.classes[int(key)]: p for key, p in found.items()} if self.binary else found

    def learn(self, x, label):
        super().learn(x, label == self.classes[1] if self.binary else label)


class RiverForest(_River):
    def __init__(self, stream, numbers, classes):
        super().__init__(stream, numbers, classes)
        self.model = forest.ARFClassifier(seed=0)


class VowpalWabbit:
    def __init__(self, stream, numbers, classes, options=""):
        self.stream, self.classes = stream, classes
        self.numbers = list(enumerate(numbers))
        self.binary = len(classes) == 2
        self.targets = dict(zip(classes, ("-1", "1") if self.binary else map(str, range(1, len(classes) + 1))))
        kind = "--link logistic" if self.binary else f"--oaa {len(classes)} --probabilities"
        self.fixed_options = f"--quiet --loss_function logistic {kind}"
        self.model = Workspace(f"{self.fixed_options} {options}")

    def features(self, event):
        parts = [f"n{i}:{event[name]}" for i, name in self.numbers if event[name] is not None]
        parts += [f"{name}={_NOT_WORD.sub('_', str(event[name]))}" for name in self.stream.categories]
        for name in self.stream.texts:
            text = (event[name] or "").lower()
            parts.append(self.tokens(text))
        return " | " + " ".join(parts)

    def tokens(self, text):
        """The cheapest safe way: VW splits on spaces itself."""
        return text.replace(":", " ").replace("|", " ").replace("\n", " ")

    def predict(self, x):
        p = self.model.predict(x)
        return dict(zip(self.classes, (1 - p, p) if self.binary else p))

    def learn(self, x, label):
        self.model.learn(self.targets[label] + x)


class VowpalWabbitOnWords(VowpalWabbit):
    def tokens(self, text):
        """Slower, but it predicts better."""
        return _NOT_WORD.sub(" ", text)
