"""The textbook method against scikit-learn's `fit`, and against a published worked example."""

import math

import numpy as np
import pytest
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB

from benchmarks.streams import STREAMS
from streamnb import Classifier
from streamnb.model.features.feature_types import TYPES
from tests.model.test_conformance import KINDS
from tests.support.needs import needs_data

RANDOM = np.random.default_rng(0)
LABELS = RANDOM.choice(3, 400, p=[0.6, 0.3, 0.1])
READINGS = RANDOM.normal(LABELS[:, None] * [1, 30, 0.01], (1 + LABELS[:, None]) * [1, 50, 0.02])
COUNTS = RANDOM.poisson(0.4 + np.outer(LABELS, [0.5, 0, 0.1, 1, 0.3]))
PRIORS = [("learned", None), ("uniform", [1 / 3] * 3), ({"0": 0.2, "1": 0.3, "2": 0.5}, [0.2, 0.3, 0.5])]


def check(features, events, oracle, matrix, labels=LABELS, weights=None, **options):
    model, half = Classifier(features, method="textbook", **options), len(events) * 3 // 4
    model.learn_many(events[:half], labels[:half], None if weights is None else weights[:half])
    oracle.fit(matrix[:half], labels[:half], None if weights is None else weights[:half])
    ours = [[answer[str(name)] for name in oracle.classes_] for answer in model.predict_proba_many(events[half:])]
    assert np.abs(ours - oracle.predict_proba(matrix[half:])).max() < 1e-9


def columns(matrix):
    return [{f"x{i}": value for i, value in enumerate(row)} for row in matrix]


def test_the_conformance_exam_covers_every_type():
    """Those that no record sends have theirs in tests/service/test_derived.py."""
    sent = {name for name, options in TYPES.items() if not options.is_derived}
    assert {options["type"] for options, _ in KINDS.values()} == sent


@pytest.mark.parametrize(("priors", "shares"), PRIORS)
@pytest.mark.parametrize("weights", [None, RANDOM.uniform(0.5, 20, 400)])
def test_gaussian(priors, shares, weights):
    for features, events in (
        ({"x*": "gaussian"}, columns(READINGS)),
        ({"v": {"type": "vector", "size": 3}}, [{"v": v} for v in READINGS]),
    ):
        check(features, events, GaussianNB(priors=shares, var_smoothing=0), READINGS, weights=weights, priors=priors)


@pytest.mark.parametrize(("priors", "shares"), PRIORS)
@pytest.mark.parametrize("alpha", [1, 0.05])
def test_counts(priors, shares, alpha):
    same, categories = {"alpha": alpha, "class_prior": shares}, np.minimum(COUNTS, 2)
    check(
        {"x*": {"type": "categorical", "alpha": alpha}},
        columns(categories),
        CategoricalNB(**same),
        categories,
        priors=priors,
    )
    check(
        {"x*": {"type": "bernoulli", "alpha": alpha}}, columns(COUNTS > 0), BernoulliNB(**same), COUNTS, priors=priors
    )
    bags = [{"bag": bag} for bag in columns(COUNTS)]
    check({"bag": {"type": "multinomial", "alpha": alpha}}, bags, MultinomialNB(**same), COUNTS, priors=priors)


@needs_data
@pytest.mark.parametrize(
    ("model", "oracle"), [("multinomial", MultinomialNB), ("bernoulli", BernoulliNB), ("complement", ComplementNB)]
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"ngrams": 2, "stop_words": list(ENGLISH_STOP_WORDS)}, {"ngram_range": (1, 2), "stop_words": "english"}),
        ({"token_pattern": r"\S+", "lowercase": False}, {"token_pattern": r"\S+", "lowercase": False}),
    ],
)
def test_text(model, oracle, ours, theirs):
    events = STREAMS["sms-spam"].events()[:2000]
    matrix = (
        CountVectorizer(**theirs)
        .fit([each["text"] for each in events[:1500]])
        .transform([each["text"] for each in events])
    )
    # With no known token streamnb gives the prior, where ComplementNB, which has none, gives even odds.
    rows = [row for row in range(2000) if row < 1500 or matrix[row].nnz] + [0] * 2000
    events, matrix = [events[row] for row in rows[:2000]], matrix[rows[:2000]]
    labels = np.array([each["label"] for each in events])
    check({"text": {"type": "text", "model": model, **ours}}, events, oracle(), matrix, labels)


@pytest.mark.parametrize(("priors", "odds"), [({"good": 0.96, "defective": 0.04}, 8.8), ("uniform", 0.37)])
def test_defective_doodads(priors, odds):
    rows = {
        "good": [
            ("morning", "proper", 484),
            ("morning", "proper", 503),
            ("evening", "proper", 515),
            ("morning", "off", 496),
        ],
        "defective": [
            ("evening", "proper", 490),
            ("morning", "off", 500),
            ("evening", "off", 483),
            ("morning", "proper", 498),
        ],
    }
    exact = {"type": "categorical", "alpha": 0}
    features = {"shift": exact, "machine": exact, "weight": {"type": "gaussian", "ddof": 1}}
    model = Classifier(features, method="textbook", priors=priors)
    for label, events in rows.items():
        model.learn_many([dict(zip(features, event)) for event in events], [label] * 4)
    answer = model.predict_proba_one({"shift": "evening", "machine": "proper", "weight": 490})
    assert math.isclose(answer["good"] / answer["defective"], odds, rel_tol=0.01)
    assert model.explain_one({"weight": 505})[0]["likelihoods"]["good"] == pytest.approx(0.028, abs=0.0005)
