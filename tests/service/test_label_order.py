"""A file whose order gives its labels away is evaluated as a live stream would see it."""

import gzip
import random
import tomllib
from pathlib import Path

import orjson
import pytest

from benchmarks.streams import DATA
from streamnb.evaluation.label_order import label_order
from tests.service.test_evaluate import CONFIG, evaluate, late
from tests.support.commands import write_config, write_events
from tests.support.needs import needs_data


def in_runs(count, length, seed=0, share=0.2):
    rng = random.Random(seed)
    labels = []
    while len(labels) < count:
        labels += ["bad" if rng.random() < share else "ok"] * rng.randint(length // 2 + 1, length * 3 // 2)
    return labels[:count]


def episodes(count=2000):
    """The reading says little, so that a good figure can only come from the order."""
    rng = random.Random(0)
    return [
        {"id": number, "x": rng.gauss(0.5 * (label == "bad"), 1), "label": label}
        for number, label in enumerate(in_runs(count, 30))
    ]


@pytest.mark.parametrize(("count", "classes", "rare"), [(12, 2, 0.5), (200, 2, 0.02), (3000, 2, 0.002), (900, 40, 1)])
def test_a_shuffled_file_is_mixed(count, classes, rare):
    for seed in range(100):
        labels = random.Random(seed).choices([*map(str, range(classes))], [1] + [rare] * (classes - 1), k=count)
        assert label_order(labels) == ("mixed", 0)


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        (in_runs(3000, 3), "runs"),
        (in_runs(20_000, 900), "runs"),
        (["ok"] * 1000 + ["bad"] * 50 + ["ok"] * 1000, "runs"),
        ([label for row in zip(*(in_runs(500, 30, machine) for machine in range(12))) for label in row], "runs"),
        (
            [
                label if label == "bad" else random.Random(n).choice("ab")
                for n, label in enumerate(in_runs(5000, 20, 0, 0.02))
            ],
            "runs",
        ),
        (["ok"] * 30 + ["bad"] * 30, "sorted"),
        (["c"] * 500 + ["a"] * 40 + ["b"] * 300, "sorted"),
        (["ok"] * 400 + ["bad", "0k"] + ["ok"] * 400 + ["bad"] * 200 + ["ok"] * 3, "sorted"),
        (["ok"] * 500, "mixed"),
        ([None] * 500, "mixed"),
    ],
)
def test_runs_are_told_from_a_sorted_file(labels, kind):
    assert label_order(labels).kind == kind


def test_the_delay_outlasts_the_runs_and_counts_events_with_no_label():
    assert label_order(in_runs(40_000, 1500)).delay > 1000
    labels = in_runs(8000, 30)
    assert label_order([each for label in labels for each in (label, None)]).delay == 2 * label_order(labels).delay


@needs_data
@pytest.mark.parametrize(
    ("name", "kind"),
    [*((name, "runs") for name in ("skab", "elec2", "occupancy")), ("steel-plates", "sorted"), ("sms-spam", "mixed")],
)
def test_the_public_streams(name, kind):
    with gzip.open(DATA / f"{name}.jsonl.gz") as file:
        assert label_order([orjson.loads(line)["label"] for line in file]).kind == kind


def test_labels_in_runs_come_late_unless_a_delay_is_given(cli):
    path = write_events("in.jsonl", [*episodes(), b"{"])
    figures = evaluate(cli, path, **CONFIG)
    assert figures["order"] == "runs" and figures["delay"] >= 45 and figures["rejected"] == 1
    with_warm_up = evaluate(cli, path, "--skip", 0, **CONFIG)
    assert with_warm_up == evaluate(cli, path, "--delay", figures["delay"], **CONFIG)
    assert figures["scored"] < with_warm_up["scored"] == 2000
    at_once = evaluate(cli, path, "--delay", 0, **CONFIG)
    assert at_once["delay"] == 0 and at_once["baselines"]["repeat_last_label"]["accuracy"] > 0.95
    assert figures["baselines"]["repeat_last_label"]["accuracy"] < 0.9
    told = cli("evaluate", "c.toml", path, "--report", "out.html")
    assert "--delay 0" in told.out and "--delay 0" in Path("out.html").read_text()
    assert "shuffle" not in told.out + told.err and told.err.count("rejected") == 1
    assert "will do worse" in cli("evaluate", "c.toml", path, "--shuffle").err


def test_the_other_config_gets_the_same_delay(cli):
    other = write_config("other.toml", **CONFIG, model={"method": "textbook"})
    figures = evaluate(cli, write_events("in.jsonl", episodes()), "--against", other, **CONFIG)
    assert figures["against"]["delay"] == figures["delay"] > 0
    assert figures["comparison"]["log_loss"]["first"] == pytest.approx(figures["log_loss"])


@pytest.mark.parametrize("options", [(), ("--shuffle",)])
def test_labels_from_a_second_file_are_treated_alike(cli, options):
    events = episodes()
    expected = evaluate(cli, write_events("whole.jsonl", events), *options, **CONFIG)
    labels = write_events("labels.jsonl", [{"id": each["id"], "label": each.pop("label")} for each in events])
    assert evaluate(cli, write_events("in.jsonl", events), "--labels", labels, *options, **CONFIG) == expected


@pytest.mark.parametrize(("own_delay", "is_delayed"), [(0, True), (20, False)])
def test_a_recording_keeps_the_delays_that_it_had(cli, own_delay, is_delayed):
    figures = evaluate(cli, write_events("in.jsonl", late(episodes(), str, own_delay)), **CONFIG, feedback={})
    assert (figures["delay"] > 0) == is_delayed


def test_init_gives_the_same_advice(cli):
    def drafted(events):
        text = cli("init", write_events("in.jsonl", events), "--label", "label").out
        assert tomllib.loads(text)["features"] == {"x": "number"}
        return text

    events = episodes()
    text = drafted(events)
    assert "come in runs" in text and "threshold = 0.5" in text and "--shuffle" not in text
    assert "FILE --shuffle" in drafted(sorted(events, key=lambda event: event["label"]))
    random.Random(0).shuffle(events)
    text = drafted(events)
    assert "# budget" in text and "runs" not in text and "--shuffle" not in text
