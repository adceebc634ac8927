"""pandas, `unlearn_one`, and the estimators for scikit-learn and River, under those libraries' own checks."""

import numpy as np
import pandas as pd
import pytest
from river import checks, compose, datasets, evaluate, metrics, preprocessing
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamnb import Classifier, EventError
from streamnb.compat import RiverClassifier, SklearnClassifier
from tests.support import forum

SKLEARN_EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "learning is online, so a row twice is not a row of weight two",
}
RIVER_EXCEPTIONS = {}
FRAME = pd.DataFrame({"x": pd.array([1, None, 9, 8], "Int64"), "note": pd.array(["a b", None, "c", "c d"], "string")})
ROWS = [{"x": 1, "note": "a b"}, {"x": None, "note": None}, {"x": 9, "note": "c"}, {"x": 8, "note": "c d"}]


def test_a_frame_and_a_series_are_read_as_dicts_are():
    framed, plain = (Classifier({"x": "number", "note": "text"}) for _ in range(2))
    framed.learn_many(FRAME, pd.Series([0, 0, 1, 1]), pd.Series([1, 2, 1, 1]))
    plain.learn_many(ROWS, ["0", "0", "1", "1"], [1, 2, 1, 1])
    assert framed.classes_ == ["0", "1"] and framed.predict_proba_many(FRAME) == plain.predict_proba_many(ROWS)
    assert (
        framed.predict_proba_one(FRAME.iloc[1]) == framed.predict_proba_one({"x": pd.NA}) == plain.predict_proba_one({})
    )
    with pytest.raises(EventError, match="a label is missing"):
        framed.learn_many(FRAME, pd.array([0, 0, 1, None], "Int64"))


@pytest.mark.parametrize(
    "learn", [Classifier.learn_one, lambda model, *lesson: model.learn_many(*([each] for each in lesson))]
)
@pytest.mark.parametrize("method", ["textbook", "weighted"])
def test_unlearning_takes_a_label_back(method, learn):
    model = Classifier({"text": "text", "age": "gaussian"}, method=method)
    events = list(forum.comments(200))
    model.learn_many(events, [each["label"] for each in events])
    wrong = {"text": "zorblax lunch", "age": 33}
    before = model.predict_proba_one(wrong)["spam"]
    learn(model, wrong, "spam", 50)
    assert model.predict_proba_one(wrong)["spam"] > 3 * before
    model.unlearn_one(wrong, "spam", 50)
    assert "zorblax" not in str(model.explain_one(wrong))
    assert model.predict_proba_one(wrong)["spam"] == pytest.approx(
        before, **{"rel": 1e-9} if method == "textbook" else {"abs": 0.1}
    )
    with pytest.raises(EventError, match="no label 'eggs'"):
        model.unlearn_one(wrong, "eggs")


@parametrize_with_checks([SklearnClassifier()], expected_failed_checks=lambda _: SKLEARN_EXCEPTIONS)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_in_a_pipeline_with_cross_validation():
    X, y = load_iris(return_X_y=True)
    assert cross_val_score(make_pipeline(StandardScaler(), SklearnClassifier()), X, y).mean() > 0.9


def test_a_frames_types_are_inferred_and_labels_keep_theirs():
    frame = pd.DataFrame(forum.comments(300))
    model = SklearnClassifier().fit(frame.drop(columns="label"), frame["label"] == "spam")
    types = {name: options["type"] for name, options in model.features_.items()}
    assert types == {"author": "categorical", "text": "text", "length": "number", "age": "number"}
    assert model.predict(frame.drop(columns="label")).dtype == np.bool_


@pytest.mark.parametrize("check", list(checks.yield_checks(RiverClassifier())), ids=lambda check: check.__name__)
def test_rivers_checks(check):
    if check.__name__ in RIVER_EXCEPTIONS:
        pytest.xfail(RIVER_EXCEPTIONS[check.__name__])
    check(RiverClassifier())


def test_in_rivers_pipeline_with_progressive_validation():
    model = compose.Pipeline(preprocessing.StandardScaler(), RiverClassifier())
    assert evaluate.progressive_val_score(datasets.Phishing(), model, metrics.ROCAUC()).get() > 0.9
