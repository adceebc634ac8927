import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamnb import Classifier
from tests.model.test_conformance import KINDS, stream

FEATURES = {kind: options for kind, (options, _) in KINDS.items()}
FEATURES["stemmed"] = {"type": "text", "stem": "english"}


@pytest.fixture(autouse=True)
def quick_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def events(count):
    columns = {kind: stream(kind, 0, count) for kind in KINDS} | {"stemmed": stream("text counts", 1, count)}
    return [{kind: rows[n]["x"] for kind, rows in columns.items()} for n in range(count)]


@pytest.mark.parametrize("method", ["weighted", "textbook"])
def test_threads_that_predict_at_once_get_the_right_answers(method):
    features = {kind: each for kind, each in FEATURES.items() if method == "weighted" or kind != "text presence"}
    model, asked = Classifier(features, method=method), events(120)
    model.learn_many(asked, ["abc"[n % 3] for n in range(120)])

    def answers(event):
        many = model.predict_proba_many([event, asked[0]])
        return model.predict_proba_one(event), model.predict_one(event), model.explain_one(event), many

    expected = list(map(answers, asked))
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(answers, asked * 2, timeout=200)) == expected * 2


def test_a_prediction_never_sees_half_a_lesson():
    model, twin, taught = Classifier(FEATURES), Classifier(FEATURES), events(60)
    possible = [twin.predict_proba_one(taught[0])]
    for number, event in enumerate(taught):
        twin.learn_one(event, f"class {number // 5}")
        possible.append(twin.predict_proba_one(taught[0]))
    with ThreadPoolExecutor(4) as threads:
        teaching = threads.submit(lambda: [model.learn_one(e, f"class {n // 5}") for n, e in enumerate(taught)])
        seen = list(threads.map(model.predict_proba_one, [taught[0]] * 300, timeout=200))
        teaching.result(200)
    assert all(answer in possible for answer in seen) and model.predict_proba_one(taught[0]) == possible[-1]
