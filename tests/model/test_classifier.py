import copy
import subprocess
import sys

import numpy as np
import pytest

from streamnb import Classifier, ConfigError, EventError
from tests.support.traffic import FEATURES, Traffic


def test_importing_it_brings_in_no_kafka_http_or_plotting():
    script = "import sys; from streamnb import Classifier; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numba" in modules
    assert not modules & {
        "kafka",
        "confluent_kafka",
        "prometheus_client",
        "http.server",
        "jinja2",
        "matplotlib",
        "click",
    }


@pytest.mark.parametrize("method", ["textbook", "weighted"])
def test_one_at_a_time_equals_many_at_once_and_survives_saving(method, tmp_path):
    traffic = Traffic()
    events = [traffic.event() for _ in range(200)]
    labels = [int(event["size"] // 4) for event in events]
    one, many = Classifier(FEATURES, method=method), Classifier(FEATURES, method=method)
    for event, label in zip(events, labels):
        one.predict_one(event)
        one.learn_one(event, str(label))
    many.learn_many(iter(events), np.array(labels))
    many.save(tmp_path / "model.npz")
    expected = [one.predict_proba_one(event) for event in events]
    assert (
        expected
        == many.predict_proba_many(events)
        == Classifier.load(tmp_path / "model.npz").predict_proba_many(events)
    )
    assert copy.deepcopy(one).predict_one(events[0]) == max(expected[0], key=expected[0].get)


def test_an_untaught_model_says_nothing():
    model = Classifier({"x": "number"})
    assert (model.predict_one({"x": 1}), model.predict_proba_one({"x": 1}), model.explain_one({"x": 1})) == (
        None,
        {},
        [],
    )
    assert model.predict_proba_many([]) == []


@pytest.mark.parametrize(
    ("event", "label", "message"),
    [
        ({"size": "big"}, "a", "'size' must be a number, not 'big'"),
        ({"size": True}, "a", "'size' must be a number"),
        ({"Size": 1}, "a", r"none of the configured fields, such as 'size' \(did you mean 'Size'\?\)"),
        ({"size": 1}, None, "a label is missing"),
        ({"size": 1}, "c", "not a declared class"),
        ([1], "a", "must be a dict"),
    ],
)
def test_one_bad_event_means_that_none_is_learned(event, label, message):
    model = Classifier(FEATURES, classes=["a", "b"])
    with pytest.raises(EventError, match=message):
        model.learn_many([{"size": 1}, event], ["a", label])
    with pytest.raises(EventError, match=message):
        model.learn_one(event, label)
    assert model.predict_proba_one({}) == {"a": 0.5, "b": 0.5}


@pytest.mark.parametrize(
    ("feature", "options", "message"),
    [
        ("numbr", {}, "did you mean 'number'"),
        ({"type": "text", "stopwords": "english"}, {}, "did you mean 'stop_words'"),
        ("number", {"halflife": 5}, "did you mean 'half_life'"),
        ("vector", {}, "size is required"),
        ({"type": "text", "model": "bernoulli"}, {"half_life": 5}, "cannot be used with half_life"),
        ({"type": "text", "model": "bernoulli", "weighting": "tfidf"}, {}, "cannot use tfidf"),
        ({"type": "text", "stem": "klingon"}, {}, "unknown language"),
        ({"type": "text", "lemmatize": "klingon"}, {}, "unknown language"),
        ({"type": "text", "token_pattern": "("}, {}, "not a regular expression"),
        ({"type": "categorical", "alpha": 0}, {}, "needs method"),
        ({"type": "binned", "edges": [1], "bins": 4}, {}, "not both"),
        ({"type": "binned", "edges": [2, 1]}, {}, "must rise"),
        ("number", {"priors": {"a": 0.5, "b": 0.2}}, "add up to 0.7"),
        ("number", {"priors": {"a": 0.5, "b": 0.5}, "classes": ["a", "c"]}, "the same classes"),
    ],
)
def test_a_config_that_cannot_work_is_refused(feature, options, message):
    with pytest.raises(ConfigError, match=message):
        Classifier({"x": feature}, **options)


@pytest.mark.parametrize(
    "weight", [float("inf"), -float("inf"), float("nan"), np.float32("inf"), 0, -1, 1e10, True, "x"]
)
def test_a_weight_must_be_a_number_in_range(weight):
    model = Classifier({"x": "number"})
    model.learn_one({"x": 1}, "a")
    model.learn_one({"x": 1}, "a")  # from here on the class is known, which takes the short path
    for learn in lambda: model.learn_one({"x": 1}, "a", weight), lambda: model.learn_many([{"x": 1}], ["a"], [weight]):
        with pytest.raises(EventError, match="weight must be a number"):
            learn()
