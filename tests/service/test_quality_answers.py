"""What the page and the metrics say of quality: its trend, and recall where only some events get labels."""

import random
import re
from types import SimpleNamespace

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from streamnb.monitoring.metrics import registry
from streamnb.pipeline.quality.prequential import CurvePoint, Graded
from streamnb.pipeline.quality.scores import scores
from streamnb.pipeline.quality.trend import trend
from streamnb.server.live_page import LivePage
from streamnb.upgrades.checkpoint import upgrade_pipeline
from streamnb.worker.status import Status
from tests.service.test_decisions import readings
from tests.support.pipelines import Driven

ALERT = {"class": "bad", "threshold": 0.5}


def shown(run):
    """The page, its four answers' levels and words, and the metrics."""
    status = Status("test")
    status.ready = True
    status.liveness.progressed()
    status.publish(run.pipeline)
    page = LivePage(status).render(None).decode()
    answers = re.findall(r'answer (\w+)" id="answer-\d">.*?<strong>(.*?)</strong>', page, re.DOTALL)
    metrics = {
        (sample.name.removeprefix("streamnb_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(generate_latest(registry(status)).decode())
        for sample in family.samples
    }
    return SimpleNamespace(page=page, answers=answers, model=answers[2], metrics=metrics)


def trend_of(losses):
    blocks = np.array_split(losses, min(len(losses) // 8, 100))
    return trend(losses[-2000:], list(map(CurvePoint, np.cumsum(list(map(len, blocks))), map(np.mean, blocks))))


@pytest.mark.parametrize("wrong", [0.001, 0.01, 0.1])
def test_rare_large_losses_in_any_order_are_no_trend(wrong):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        losses = rng.exponential(np.where(rng.random(8000) < wrong, 5, 0.003))
        assert all(trend_of(losses[:count]).direction != "worse" for count in range(200, 8000, 200))


def test_the_earlier_figure_is_the_mean_of_the_labels_that_it_names():
    losses = np.where(np.random.default_rng(0).random(3000) < 0.015, 4.0, 0.005)
    found = trend_of(losses)
    assert found.before == pytest.approx(losses[: -found.labels][-found.earlier_labels :].mean())
    assert found.now == pytest.approx(losses[-found.labels :].mean())


@pytest.mark.parametrize(("rate", "shift", "level"), [(0.3, 0, "warning"), (0.3, 2, "good"), (0.002, 0, "idle")])
def test_only_a_model_that_beats_the_base_rate_is_green(rate, shift, level):
    run = Driven({"x": "number"}, model={"min_labels": 1})
    for seed in range(3):
        run.feed(readings(seed, 1500, rate, shift))
        assert shown(run).model[0] == level


def test_a_weight_counts_as_so_many_copies():
    rng = np.random.default_rng(0)
    truths, probabilities, weights = rng.integers(3, size=300), rng.dirichlet([1] * 3, 300), rng.integers(1, 9, 300)
    weighted = scores(Graded(truths, probabilities, weights=weights.astype(float)), list("abc"))
    copied = scores(Graded(truths.repeat(weights), probabilities.repeat(weights, axis=0)), list("abc"))
    assert weighted.pop("confusion") == copied.pop("confusion") and weighted.pop("classes") == copied.pop("classes")
    assert weighted == pytest.approx(copied)


def label_some(is_chosen, batch=256, count=12_000, **tables):
    """Learn a history, and then label the chosen events a little late. Returns the run and its true recall."""
    run = Driven({"x": "number"}, alert=ALERT, **({"feedback": {}} | tables))
    events = [each | {"id": number} for number, each in enumerate(readings(0, 1000 + count, 0.1, 2))]
    run.feed(events[:1000], batch)
    rng = random.Random(0)
    caught = []
    for start in range(1000, len(events), 200):
        own = events[start : start + 200]
        answered = list(zip(own, run.feed([each | {"label": None} for each in own], batch)))
        caught += [answer["alert"] for event, answer in answered if event["label"] == "bad"]
        run.feed([event for event, answer in answered if is_chosen(event, answer, rng)], batch)
    return run, np.mean(caught)


@pytest.mark.parametrize(
    ("is_chosen", "tables"),
    [
        (lambda event, answer, rng: answer["alert"], {}),
        (lambda event, answer, rng: answer["alert"], {"review": {"budget": 0.05}}),
        (lambda event, answer, rng: answer["alert"], {"output": {"labeled": True}}),
        (lambda event, answer, rng: answer["alert"], {"feedback": None}),
        (lambda event, answer, rng: answer["alert"], {"feedback": None, "output": {"labeled": True}}),
        (lambda event, answer, rng: answer["alert"] or rng.random() < 0.0005, {}),
        (lambda event, answer, rng: answer["alert"] or (event["label"] == "bad" and rng.random() < 0.2), {}),
        (lambda event, answer, rng: not answer["alert"] and rng.random() < 0.2, {}),
        (lambda event, answer, rng: answer.get("review"), {"review": {"budget": 0.05, "random_share": 0}}),
    ],
)
def test_with_no_fair_sample_recall_is_unknown(is_chosen, tables):
    run, _ = label_some(is_chosen, count=6000, **tables)
    found = shown(run)
    assert found.metrics["quality_basis", "unknown"] == 1 and found.model[0] != "good"
    assert not {"alert_recall_ratio", "recall_ratio", "base_rate_log_loss"} & {key[0] for key in found.metrics}
    assert ">Unknown<" in found.page and 'id="thresholds"' not in found.page


@pytest.mark.parametrize(
    ("is_chosen", "tables", "basis"),
    [
        (lambda event, answer, rng: answer["alert"] or rng.random() < 0.1, {}, "estimated"),
        (lambda event, answer, rng: answer["alert"] or answer.get("review"), {"review": {"budget": 0.2}}, "estimated"),
        (
            lambda event, answer, rng: answer.get("review"),
            {"review": {"budget": 0.2, "random_share": 0.6}},
            "estimated",
        ),
        (lambda event, answer, rng: rng.random() < 0.15, {}, "counted"),
        (lambda event, answer, rng: True, {"review": {"budget": 0.05}}, "counted"),
    ],
)
def test_with_a_fair_sample_recall_is_near_the_truth(is_chosen, tables, basis):
    run, truth = label_some(is_chosen, **tables)
    found = shown(run)
    assert found.metrics["quality_basis", basis] == 1 and found.model[0] == "good"
    assert found.metrics["alert_recall_ratio",] == pytest.approx(truth, abs=0.12)
    assert found.metrics["base_rate_log_loss",] == pytest.approx(0.325, abs=0.06)  # the entropy of one in ten
    run.restart()
    assert shown(run).metrics["alert_recall_ratio",] == found.metrics["alert_recall_ratio",]


@pytest.mark.parametrize("tables", [{"review": {"budget": 0.2}}, {"feedback": None}])
def test_the_counts_do_not_depend_on_the_batches(tables):
    runs = [label_some(lambda event, answer, rng: rng.random() < 0.5, batch, 600, **tables)[0] for batch in (1, 256)]
    assert runs[0].state == runs[1].state and runs[0].pipeline.metrics.labeling.labeled.any()


def test_a_worsening_among_the_alerts_is_told():
    run, _ = label_some(lambda event, answer, rng: answer["alert"], count=6000)
    events = [{"id": f"late {number}", "x": 4} for number in range(200)]
    run.feed([*events, *(each | {"label": "ok"} for each in events)])
    assert shown(run).model == ("bad", "Getting worse")


def test_a_state_from_before_the_counts_were_kept_loads_whole():
    run, _ = label_some(lambda event, answer, rng: answer["alert"], count=2000)
    metrics = run.pipeline.metrics
    before = metrics.recent(2)
    stored = {name: array.copy() for name, array in metrics.dump().items() if name != "labeling"}
    stored["decisions"] &= 7
    metrics.load(upgrade_pipeline(stored))
    assert all(np.array_equal(old, new) for old, new in zip(before[:3], metrics.recent(2)))
