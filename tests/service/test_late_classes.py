"""A class that first appears late, as when a label is renamed, is named on the page, in a metric and in the log."""

import random

import pytest

from tests.service.test_decisions import readings
from tests.service.test_quality_answers import ALERT, shown
from tests.support.commands import write_config, write_events
from tests.support.pipelines import Driven, labeled


def renamed(count, old="bad", new="defect", share=1.0):
    rng = random.Random(0)
    events = readings(1, count, 0.1, 3)
    return [each | {"label": new} if each["label"] == old and rng.random() < share else each for each in events]


def taught(**tables):
    run = Driven({"x": "number"}, **({"alert": ALERT} | tables))
    run.feed(each | {"id": number} for number, each in enumerate(readings(0, 1000, 0.1, 3)))
    return run


def late(run):
    return {key[1:]: labels for key, labels in shown(run).metrics.items() if key[0] == "late_class_labels"}


@pytest.mark.parametrize(("alert", "old"), [(ALERT, "bad"), ({"unless": "ok", "threshold": 0.5}, "ok")])
def test_renaming_the_alerts_class_stays_an_emergency(alert, old):
    run = taught(alert=alert)
    run.feed(renamed(12_000, old, "<i>new"))
    run.restart()
    found = shown(run)
    assert found.model == ("bad", "A class was replaced") and found.answers[3] == ("bad", "Act now")
    assert "&lt;i&gt;new" in found.page and "<i>new" not in found.page
    assert list(late(run)) == [("<i>new", old)]


def test_a_class_that_joins_the_others_is_news_for_a_while():
    run = taught()
    run.feed(renamed(500, share=0.3))
    assert shown(run).model[0] != "good" and list(late(run)) == [("defect", "")]
    run.feed(renamed(11_000, share=0.3))
    assert shown(run).model[1] != "A new class" and list(late(run)) == [("defect", "")]


def test_one_mistyped_label_is_named_until_it_is_corrected():
    run = taught(feedback={})
    run.feed([{"id": 5, "label": "badd"}])
    assert shown(run).model == ("warning", "A new class") and late(run) == {("badd", ""): 1}
    run.feed([{"id": 5, "label": "bad"}])
    assert shown(run).model[0] == "good" and not late(run)


@pytest.mark.parametrize(
    "edit", [{"events": {"classes": ["ok", "bad", "defect"]}}, {"alert": ALERT | {"class": ["bad", "defect"]}}]
)
def test_a_class_that_the_config_names_is_expected(edit):
    run = taught()
    run.feed(renamed(500))
    run.edit(model={"min_labels": 5})
    assert late(run)
    run.edit(**edit)
    assert not late(run)


def test_classes_that_come_with_the_first_labels_are_not_late():
    run = Driven({"x": "number"})
    for number in random.Random(0).choices(range(40), k=600):
        run.feed(labeled("x", [number], f"class {number}"))
    assert not late(run)


def test_the_log_names_it_in_each_run(cli):
    config = write_config("c.toml", features={"x": "number"}, alert=ALERT)
    assert "first appeared" not in cli("run", config, "--input", write_events("a.jsonl", readings(0, 500, 0.1, 3))).err
    for name, events in ("b.jsonl", renamed(500)), ("c.jsonl", [{"x": 3}]):
        log = cli("run", config, "--input", write_events(name, events)).err
        assert "'defect' first appeared after" in log and "labels of 'bad' have all but stopped" in log
