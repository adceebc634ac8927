"""Each stored part knows the settings that it depends on."""

import random

import pytest

from streamnb.errors import StateError
from streamnb.pipeline.decide.budget import BURST
from tests.service.test_decisions import readings
from tests.support.pipelines import Driven


def unlabeled(events):
    return [{"x": event["x"]} for event in events]


def alerts_after(first, second):
    run = Driven({"x": "number"}, **first)
    run.feed([*readings(0, 2000), *unlabeled(readings(1, 5000))])
    run.edit(**second)
    return sum(answer["alert"] for answer in run.feed(unlabeled(readings(2, 5000))))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"alert": {"class": "ok", "budget": 0.002}}, {"alert": {"class": "bad", "budget": 0.002}}),
        ({"model": {"priors": {"ok": 0.01, "bad": 0.99}}}, {"model": {"priors": {"ok": 0.99, "bad": 0.01}}}),
    ],
)
def test_a_budget_does_not_rank_against_scores_of_another_kind(before, after):
    budget = {"alert": {"class": "bad", "budget": 0.002}}
    always = alerts_after(budget | after, {})
    assert always >= 6 and alerts_after(budget | before, after) == pytest.approx(always, abs=4)


@pytest.mark.parametrize(("before", "after"), [(0.01, 0.1), (0.1, 0.01)])
def test_an_edited_budget_is_the_one_that_is_spent(before, after):
    first, second = ({"alert": {"class": "bad", "budget": budget}} for budget in (before, after))
    assert 0.8 * after * 5000 <= alerts_after(first, second) <= after * 5000 + BURST


def test_a_budget_survives_an_edit_that_does_not_concern_it():
    budget = {"alert": {"class": "bad", "budget": 0.01}}
    outputs = []
    for edit in False, True:
        run = Driven({"x": "number"}, **budget)
        run.feed([*readings(0, 500), *unlabeled(readings(1, 3000))])
        if edit:
            run.edit(limits={"max_depth": 9}, alert={"class": "BAD", "budget": 0.01})
        outputs.append(run.feed(unlabeled(readings(2, 300))))
    assert outputs[0] == outputs[1]


def test_the_order_of_patterns_counts():
    run = Driven({"s_*": "number", "*_code": "categorical"})
    run.feed([{"s_1": 1, "label": "a"}])
    run.edit(features={"*_code": "categorical", "s_*": "number"})
    run.feed([{"s_code": "E7", "label": "a"}])
    assert not run.dead and run.summary["features"]["s_code"]["type"] == "categorical"
    with pytest.raises(StateError, match="changed type from categorical to number"):
        run.edit(features={"s_*": "number", "*_code": "categorical"})


@pytest.mark.parametrize("method", ["textbook", "weighted"])
@pytest.mark.parametrize("limits", [(2, 100), (100, 2), (2, 3, 1)])
@pytest.mark.parametrize(
    ("options", "value"), [("text", " ".join), ({"type": "text", "ngrams": 2}, " ".join), ("multinomial", list)]
)
def test_a_label_is_taken_back_as_it_was_read(method, limits, options, value):
    run = Driven({"x": options}, method, limits={"max_tokens": limits[0]}, feedback={})
    run.feed([{"id": 1, "x": value(["prize"]), "label": "spam"}])
    before = run.summary["features"]["x"]["classes"]
    run.feed([{"id": 2, "x": value(["aa", "bb", "prize", "é" * 9]), "label": "spam"}])
    for limit in limits[1:]:
        run.edit(limits={"max_tokens": limit})
    run.restart()
    run.feed([{"id": 2, "retract": True}])
    (token,) = run.summary["features"]["x"]["classes"]["spam"]["strongest"]
    assert token["token"] == "prize" and token["weight"] == pytest.approx(before["spam"]["strongest"][0]["weight"])


def test_a_label_ages_at_each_half_life_that_it_lived_under():
    run = Driven({"x": "bernoulli"}, "textbook", model={"half_life": 10}, feedback={})
    rng = random.Random(0)
    others = [{"id": n, "x": False, "label": rng.choice("ab")} for n in range(40)]
    run.feed([{"id": "first", "x": True, "label": "a"}, {"id": "second", "x": True, "label": "a"}, *others[:20]])
    run.edit(model={"method": "textbook", "half_life": 20})
    run.feed([*others[20:], {"id": "first", "retract": True}])
    assert run.summary["features"]["x"]["classes"]["a"]["true"] == pytest.approx(2**-3)
