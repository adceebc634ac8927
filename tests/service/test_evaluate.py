from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks.streams import DATA, STREAMS, TARGETS
from tests.service.test_decisions import readings
from tests.support.commands import write_config, write_events
from tests.support.needs import needs_data
from tests.support.traffic import FEATURES, Traffic

CONFIG = {
    "features": {"x": "number"},
    "events": {"classes": ["ok", "bad"]},
    "alert": {"class": "bad", "threshold": 0.4},
}


def evaluate(cli, path, *options, **config):
    return cli("evaluate", write_config("c.toml", **config), path, "--json", *options).json


def test_it_scores_what_run_would_emit_and_touches_no_state(cli):
    path = write_events("in.jsonl", [*readings(0, 500), {"x": 1}, b"{"])
    figures = evaluate(cli, path, **CONFIG)
    assert not list(Path().glob("*.state")) and (figures["events"], figures["scored"], figures["rejected"]) == (
        501,
        500,
        1,
    )
    answers = cli("run", write_config("c.toml", output={"labeled": True}, **CONFIG), "--input", path).lines[:500]
    truths, alerts = [each["label"] == "bad" for each in answers], [each["alert"] for each in answers]
    assert figures["log_loss"] == pytest.approx(
        metrics.log_loss(truths, [each["probabilities"]["bad"] for each in answers])
    )
    assert (figures["alert"]["share"], figures["alert"]["recall"]) == (
        sum(alerts) / 500,
        metrics.recall_score(truths, alerts),
    )
    assert "repeat last label" in cli("evaluate", "c.toml", path).out


def test_a_comparisons_interval_is_students_over_twenty_stretches(cli):
    events = readings(0, 400)
    path = write_events("in.jsonl", events)
    configs = [CONFIG, CONFIG | {"model": {"priors": {"ok": 0.1, "bad": 0.9}}}]
    losses = []
    for number, config in enumerate(configs):
        answers = cli("run", write_config(f"{number}.toml", output={"labeled": True}, **config), "--input", path).lines
        losses.append(-np.log([each["probabilities"][each["label"]] for each in answers]))
    means = (losses[0] - losses[1]).reshape(20, -1).mean(axis=1)
    reach = 2.093 * means.std(ddof=1) / 20**0.5
    found = evaluate(cli, path, "--against", "1.toml", "--delay", 0, **CONFIG)["comparison"]["log_loss"]
    assert (found["low"], found["high"]) == pytest.approx((means.mean() - reach, means.mean() + reach), abs=1e-4)


def test_baselines_only_know_the_labels_that_have_arrived(cli):
    path = write_events("in.jsonl", [{"x": 1, "label": label} for label in ["ok", "bad"] * 50])
    on_time, late = (evaluate(cli, path, "--delay", delay, **CONFIG)["baselines"] for delay in (0, 1))
    assert on_time["repeat_last_label"]["accuracy"] == 0.01 and late["repeat_last_label"]["accuracy"] == 0.99
    assert on_time["base_rate"]["log_loss"] == pytest.approx(0.71, abs=0.01)


def test_a_test_file_is_scored_but_not_learned(cli):
    train, test = write_events("train.jsonl", readings(0, 300)), readings(1, 200, shift=-1.5)
    paths = write_events("test.jsonl", test), write_events("reversed.jsonl", test[::-1])
    first, second = (evaluate(cli, train, "--test", path, **CONFIG) for path in paths)
    assert first["log_loss"] == pytest.approx(second["log_loss"]) and first["roc_auc"] < 0.3


def test_feedback_in_the_file_is_joined(cli):
    traffic = Traffic()
    figures = evaluate(cli, write_events("in.jsonl", traffic.records(2000)), features=FEATURES, feedback={})
    assert len(traffic.final) - 10 <= figures["scored"] <= len(traffic.final)


def test_a_sorted_file_draws_a_warning_and_a_file_with_no_labels_an_error(cli):
    write_config("c.toml", **CONFIG)
    path = write_events("sorted.jsonl", sorted(readings(0, 300), key=lambda event: event["label"]))
    assert "--shuffle" in cli("evaluate", "c.toml", path).err and not cli("evaluate", "c.toml", path, "--shuffle").err
    assert "events.label" in cli("evaluate", "c.toml", write_events("none.jsonl", [{"x": 1}]), code=2).err


@needs_data
@pytest.mark.parametrize("name", STREAMS)
def test_the_defaults_meet_their_targets(cli, name):
    events = STREAMS[name].events()
    figures = evaluate(
        cli, write_events("in.jsonl", events), "--skip", 0.1, "--delay", 0, **STREAMS[name].config(events)
    )
    assert figures["log_loss"] <= TARGETS[name] and figures["calibration_error"] <= 0.03


@needs_data
def test_labels_48_events_late(cli):
    config = STREAMS["elec2"].config(STREAMS["elec2"].events())
    assert 0.3 < evaluate(cli, DATA / "elec2.jsonl.gz", "--delay", 48, **config)["log_loss"] <= 0.48


@needs_data
@pytest.mark.parametrize(
    ("options", "accuracy"),
    [
        ({"alpha": 0.01, "stop_words": sorted(ENGLISH_STOP_WORDS)}, 0.698),
        ({"alpha": 0.3, "model": "complement", "stop_words": "english"}, 0.71),
    ],
)
def test_twenty_newsgroups_in_one_pass(cli, options, accuracy):
    config = {"features": {"text": {"type": "text", "weighting": "tfidf"} | options}, "model": {"method": "textbook"}}
    figures = evaluate(cli, DATA / "20news-train.jsonl.gz", "--test", DATA / "20news-test.jsonl.gz", **config)
    assert figures["accuracy"] >= accuracy


def late(events, ids, delay):
    """Each event without its label, which follows `delay` events later."""
    records = []
    for number, event in enumerate(events):
        records.append({"id": ids(number), "x": event["x"]})
        if number >= delay:
            records.append({"id": ids(number - delay), "label": events[number - delay]["label"]})
    return records


def test_an_id_that_recurs_beyond_the_window_is_a_new_event(cli):
    events, config = readings(0, 500), CONFIG | {"feedback": {"window": 10}}
    unique, recurring = (
        evaluate(cli, write_events("in.jsonl", late(events, ids, 1)), **config) for ids in (str, lambda n: n % 50)
    )
    assert recurring == unique and unique["scored"] == 499


def test_delay_adds_to_the_delay_of_labels_that_come_alone(cli):
    events, config = readings(0, 500), CONFIG | {"feedback": {"window": 10}}
    alone = late(events, str, 0)
    expected = evaluate(cli, write_events("in.jsonl", events), "--delay", 50, **CONFIG)
    assert evaluate(cli, write_events("in.jsonl", alone), "--delay", 50, **config) == expected
    retracted = evaluate(cli, write_events("in.jsonl", [*alone, {"id": 499, "retract": True}]), "--delay", 50, **config)
    assert retracted["scored"] == expected["scored"] - 1
