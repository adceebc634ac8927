"""What an erasure or an edit does to an event's versions, its weight and its waiting label."""

import pytest

from tests.service.test_join_bounds import X, event
from tests.support.envelopes import change
from tests.support.pipelines import Driven


def test_an_erasure_cancels_a_waiting_label():
    run = Driven(X, feedback={})
    run.feed([{"id": "e", "label": "a"}, {"id": "e", "erase": True}, event("e")])
    assert run.outcomes == {"ignored": 2, "predicted": 1}


def test_erasures_do_not_use_up_a_wait():
    run = Driven(X, feedback={"wait": 2})
    run.feed([{"id": "late", "label": "a"}, *({"id": n, "erase": True} for n in range(5)), event("late")])
    assert run.reasons == [] and run.summary["classes"] == {"a": 1}


@pytest.mark.parametrize(
    ("repeat", "is_learned"),
    [
        ([event("e"), {"id": "e", "label": "a"}], False),
        ([change(event("e"), "u"), {"id": "e", "label": "a"}], True),
        ([event("e", y=None, label="a")], True),
    ],
    ids=["an edit removes it", "a database's update does not", "a verdict does not"],
)
def test_a_field_that_a_repeat_leaves_out(repeat, is_learned):
    events = {"unwrap": "debezium"} if "after" in repeat[0] else {}
    run = Driven(X | {"y": "categorical"}, "textbook", feedback={"on_repeat": "replace"}, events=events)
    run.feed([event("e", y="kept"), *repeat])
    assert run.summary["classes"] == {"a": 1} and ("kept" in str(run.summary)) == is_learned


@pytest.mark.parametrize("feedback", [None, {"on_repeat": "replace"}])
def test_a_labeled_event_keeps_its_weight_behind_a_rejected_one_or_as_an_edit(feedback):
    run = Driven({"x": "number"}, "textbook", events={"label_weight": "w"}, feedback=feedback)
    run.feed([event(1, x=0, label="a")])
    run.feed([b"{", event(2, x=7, label="a", w=2), event(3, x=1), event(3, x=14, label="a", w=4)])
    assert run.summary["features"]["x"]["classes"]["a"]["mean"] == pytest.approx((2 * 7 + 4 * 14) / 7)
