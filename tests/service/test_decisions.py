"""Alerts, the rolling figures and the drift signal."""

import logging
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from benchmarks.streams import STREAMS
from streamnb.pipeline.decide.alerts import Alerts
from streamnb.pipeline.decide.budget import BURST, RANK, Budget
from streamnb.pipeline.pipeline_settings import AlertSettings
from streamnb.pipeline.quality.prequential import Graded
from streamnb.pipeline.quality.scores import scores
from streamnb.schema.steps import STEP, WARMING_UP
from streamnb.worker.activity import Activity
from streamnb.worker.warnings import RateLimitedWarnings
from tests.support.needs import needs_data
from tests.support.pipelines import Driven


def worst_excess(alerts, budget):
    """Over every stretch of the stream, the most by which alerts exceed budget × events."""
    excess = np.r_[0, np.cumsum(np.array(alerts) - budget)]
    return (excess - np.minimum.accumulate(excess)).max()


def readings(seed, count, rate=0.3, shift=1.5):
    rng = random.Random(seed)
    return [
        {"x": rng.gauss(shift * bad, 1), "label": "bad" if bad else "ok"}
        for bad in (rng.random() < rate for _ in range(count))
    ]


def test_costs_set_the_threshold():
    alerts = Alerts(AlertSettings.read({"class": "a", "costs": {"miss": 19, "false_alarm": 1}}))
    steps = np.zeros(3, STEP)
    steps["flags"][2] = WARMING_UP
    assert alerts.decide(steps, np.array([[0.049], [0.05], [0.9]]), {0: "a"}).tolist() == [False, True, False]


@given(st.integers(0, 2**32), st.sampled_from([0.002, 0.02, 0.3]), st.sampled_from([0, 1, -1, 50]))
def test_a_budget_is_a_cap_whatever_the_scores_do(seed, budget, trend):
    probabilities = np.clip(np.random.default_rng(seed).random(5000) + np.linspace(0, trend, 5000), 0, 1)
    raised = Budget("alert", budget, dict).choose(probabilities, np.full(5000, RANK, np.int8))
    assert worst_excess(raised, budget) <= BURST


@needs_data
def test_a_budget_holds_through_a_burst_of_failures_and_is_spent_well():
    events = STREAMS["ai4i2020"].events()
    run = Driven(
        **STREAMS["ai4i2020"].config(events), alert={"class": "failure", "budget": 0.02}, output={"labeled": True}
    )
    answers = run.feed(events)
    alerts = [each["alert"] for each in answers]
    assert worst_excess(alerts, 0.02) <= BURST and 150 <= sum(alerts) <= 200
    assert sum(each["alert"] and each["label"] == "failure" for each in answers) > 0.4 * sum(alerts)


@pytest.mark.parametrize("method", ["textbook", "weighted"])
@pytest.mark.parametrize(("rate", "shift"), [(0.3, 1.5), (0.01, 2), (0.1, 6)])
def test_drift_is_quiet_on_a_steady_stream(method, rate, shift):
    run = Driven({"x": "number"}, method)
    run.feed(readings(0, 100_000, rate, shift), 5000)
    assert run.pipeline.metrics.drifts == 0


@pytest.mark.parametrize("method", ["textbook", "weighted"])
@pytest.mark.parametrize("seed", range(5))
def test_drift_fires_on_a_planted_change(method, seed):
    run = Driven({"x": "number"}, method)
    run.feed(readings(seed, 5000, shift=3))
    assert run.pipeline.metrics.drifts == 0
    run.feed([event | {"x": 3 - event["x"]} for event in readings(seed + 100, 300, shift=3)])
    assert run.pipeline.metrics.drifts == 1


@pytest.mark.parametrize("classes", [2, 5])
def test_the_measures_equal_scikit_learns(classes):
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet(np.arange(classes, 0, -1), 40)[rng.integers(40, size=2000)]  # with ties
    truths, names = np.array([rng.choice(classes, p=row) for row in probabilities]), list("abcde")[:classes]
    ours, predicted = scores(Graded(truths, probabilities), names), probabilities.argmax(axis=1)
    ranked = (truths, probabilities[:, 1]) if classes == 2 else (np.eye(classes)[truths], probabilities)
    theirs = {
        "accuracy": metrics.accuracy_score(truths, predicted),
        "macro_f1": metrics.f1_score(truths, predicted, average="macro"),
        "log_loss": metrics.log_loss(truths, probabilities),
        "brier_score": metrics.brier_score_loss(truths, probabilities),
        "roc_auc": metrics.roc_auc_score(*ranked),
        "average_precision": metrics.average_precision_score(*ranked),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-12)
    assert [list(row.values()) for row in ours["confusion"].values()] == metrics.confusion_matrix(
        truths, predicted
    ).tolist()
    precision, recall, *_ = metrics.precision_recall_fscore_support(truths, predicted, zero_division=0)
    assert [each["precision"] or 0 for each in ours["classes"].values()] == pytest.approx(precision)
    assert [each["recall"] for each in ours["classes"].values()] == pytest.approx(recall)


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    graded = Graded(np.array([0, 0, 0, 1, 1, 1]), np.array([[0.95, 0.05]] * 4 + [[0.35, 0.65]] * 2))
    assert scores(graded, ["a", "b"])["calibration_error"] == pytest.approx((4 * 0.2 + 2 * 0.35) / 6)


@pytest.mark.parametrize(("only_flagged", "warns"), [(True, True), (False, False)])
def test_labels_that_follow_the_models_own_flags_draw_a_warning(caplog, monkeypatch, only_flagged, warns):
    monkeypatch.setattr(logging.getLogger("streamnb"), "propagate", True)
    run = Driven({"x": "number"})
    run.feed(readings(0, 200, 0.1, 3))
    events = readings(1, 5000, 0.1, 3)
    answers = run.feed([{"x": event["x"]} for event in events])
    run.feed([event for event, answer in zip(events, answers) if answer["prediction"] == "bad" or not only_flagged])
    RateLimitedWarnings(Activity(run.counters)).review(run.pipeline)
    assert ("[review]" in caplog.text) == warns
