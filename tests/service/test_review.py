"""Alerts on several classes, how fully a budget is spent, and `[review]`."""

import random

import pytest

from benchmarks.decisions import budget_spent, review_losses
from benchmarks.streams import STREAMS
from streamnb import ConfigError
from streamnb.pipeline.quality.scores import alert_scores
from tests.support.needs import needs_data
from tests.support.pipelines import Driven, labeled

KINDS = {"ok": [0, 1, -1] * 10, "dent": [9, 10, 11] * 4, "scratch": [9.5, 10, 10.5] * 4}
TAUGHT = [event for name, values in KINDS.items() for event in labeled("x", values, name)]


@pytest.mark.parametrize("classes", [{"unless": "OK"}, {"class": ["dent", "Scratch"]}])
def test_an_alert_on_several_classes_adds_their_probabilities(classes):
    run = Driven({"x": "number"}, "textbook", alert=classes | {"threshold": 0.9}, output={"explain": 1})
    run.feed(TAUGHT)
    bad, good = run.ask(x=10), run.ask(x=0)
    assert bad["alert"] and max(bad["probabilities"].values()) < 0.9 and not good["alert"]
    assert bad["because"][0]["weight"] > 10 and good["because"][0]["weight"] < -10


def test_a_misspelled_unless_alerts_on_nothing():
    run = Driven({"x": "number"}, alert={"unless": "okay", "threshold": 0.5})
    run.feed(TAUGHT)
    assert not run.ask(x=0)["alert"]


@pytest.mark.parametrize(
    ("tables", "complaint"),
    [
        ({"alert": {"class": "a", "unless": "b", "threshold": 0.5}}, "exactly one of class and unless"),
        ({"alert": {"unless": "okk", "threshold": 0.5}, "events": {"classes": ["ok", "bad"]}}, "did you mean 'ok'"),
        ({"alert": {"class": ["ok", "bad"], "threshold": 0.5}, "events": {"classes": ["ok", "bad"]}}, "every class"),
        ({"review": {"budget": 0.1}}, "needs a .feedback"),
    ],
)
def test_decisions_that_cannot_work_are_refused(tables, complaint):
    with pytest.raises(ConfigError, match=complaint):
        Driven({"x": "number"}, **tables)


def test_a_late_label_is_graded_against_the_alert_that_was_raised():
    figures = []
    for batch in (1, 100):
        run = Driven({"x": "number"}, alert={"unless": "ok", "threshold": 0.5}, feedback={})
        run.feed([each | {"id": f"t{n}"} for n, each in enumerate(TAUGHT)])
        events = [{"id": n, "x": x} for n, x in enumerate([10, 10, 10, 0, 0])]
        run.feed(
            [*events, *({"id": n, "label": label} for n, label in enumerate(["dent", "dent", "ok", "dent", "ok"]))],
            batch,
        )
        figures.append(alert_scores(run.pipeline.metrics.recent(3), run.pipeline.alert_classes))
    assert figures[0] == figures[1] and [figures[0][key] for key in ("caught", "missed", "false_alarms")] == [2, 1, 1]


def test_a_budget_is_spent_while_scores_keep_falling():
    run = Driven({"x": "gaussian"}, "textbook", alert={"class": "dent", "budget": 0.05})
    run.feed(TAUGHT[:42])
    alerts = sum(each["alert"] for each in run.feed({"x": 5 - n / 1000} for n in range(4000)))
    assert 160 <= alerts <= 200


@needs_data
@pytest.mark.parametrize(("budget", "delay"), [(0.1, 50), (0.02, 0)])
def test_a_budget_is_spent_on_secom(budget, delay):
    alert = budget_spent(STREAMS["secom"], budget, delay)
    assert 0.8 * budget <= alert["share"] <= budget


def reviewing(**tables):
    run = Driven({"x": "number"}, feedback={}, review={"budget": 0.2, "random_share": 0.5}, **tables)
    run.feed([each | {"id": f"t{n}"} for n, each in enumerate(TAUGHT[:42])])
    return run


def test_review_takes_the_least_certain_and_a_sample_that_depends_on_the_id():
    rng = random.Random(0)
    events = [{"id": n, "x": rng.uniform(-3, 13)} for n in range(3000)]
    run = reviewing()
    chosen = [each for each in run.feed(events) if each.get("review")]
    drawn = {each["id"] for each in events if run.pipeline.review.draw.is_drawn(str(each["id"]))}
    assert 250 < len(drawn) < 350 and 280 < len(chosen) - len(drawn) <= 300
    unsure = [min(each["probabilities"].values()) for each in chosen if each["id"] not in drawn]
    assert (
        sorted(unsure)[30] > sorted(min(each["probabilities"].values()) for each in chosen if each["id"] in drawn)[150]
    )
    assert drawn < {each["id"] for each in reviewing().feed(events[::-1]) if each.get("review")}


def test_a_drawn_label_stands_for_the_rest_times_its_own_weight():
    run = reviewing(events={"label_weight": "w"})
    is_drawn = run.pipeline.review.draw.is_drawn
    first, second, third = [name for name in map(str, range(100)) if is_drawn(name)][:3]
    other = next(name for name in map(str, range(100)) if not is_drawn(name))
    run.feed([*({"id": name, "x": 20} for name in (first, second, other)), {"id": third, "x": 20, "label": "a"}])
    feedback = [(first, "new", None), (second, "new", 3), (second, "new", 3), (other, "new", 2), (third, "new", None)]
    run.feed({"id": name, "label": label, "w": weight} for name, label, weight in feedback)
    weights = {each.key: each.applied.weight for each in run.pipeline.ledger.store.standing_labels()}
    assert [weights[name] for name in (first, second, other, third)] == [10, 30, 2, 1] and run.outcomes["ignored"] == 1


def test_a_label_that_came_before_its_event_stands_for_itself():
    run = reviewing()
    name = next(filter(run.pipeline.review.draw.is_drawn, map(str, range(100))))
    run.feed([{"id": name, "label": "new"}, {"id": name, "x": 20}])
    assert [each.applied.weight for each in run.pipeline.ledger.store.standing_labels() if each.key == name] == [1]


@needs_data
def test_review_beats_random_labels_and_labeled_alerts_on_sms():
    losses = review_losses(STREAMS["sms-spam"], seed=0)
    assert losses["review"] < min(losses["random"], losses["alerts"])
