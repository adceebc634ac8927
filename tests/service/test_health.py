"""Input health, on simulated events with no labels, and on the public streams."""

import math
import random

import numpy as np
import pytest

from benchmarks.input_health import FAULTS, GROSS_FAULTS, events_until_named, false_alarms, share_named, without_labels
from benchmarks.streams import STREAMS, Stream
from streamnb.pipeline.quality.prequential import CurvePoint
from streamnb.pipeline.quality.trend import trend
from streamnb.report import words
from tests.support.needs import needs_data
from tests.support.pipelines import Driven

FEATURES = {"torque": "number", "speed": "gaussian", "shift": "categorical", "note": "text", "jam": "bernoulli"}


def parts(count, seed=0, **changes):
    rng = random.Random(seed)
    for _ in range(count):
        event = {"torque": round(rng.gauss(40, 10), 1), "speed": rng.expovariate(1), "shift": rng.choice("abc")}
        event |= {
            "note": " ".join(rng.choices(["fine", "noisy", "warm", "ok"], k=rng.randint(1, 5))),
            "jam": rng.random() < 0.2,
        }
        yield event | {name: change(event[name], rng) for name, change in changes.items()}


def found(run):
    report = run.pipeline.health.report()
    return {words.subject(each, report): each.fault for each in report.findings}


@pytest.mark.parametrize(
    ("name", "change", "fault"),
    [
        ("torque", lambda *_: 40, "stuck"),
        ("torque", lambda x, _: 1.35 * x, "shifted"),
        ("torque", lambda x, _: 40 + (x - 40) * 3, "shifted"),
        ("speed", lambda x, _: x / 1000, "shifted"),
        ("speed", lambda x, rng: None if rng.random() < 0.3 else x, "missing"),
        ("shift", lambda *_: "a", "stuck"),
        ("shift", lambda _, rng: rng.choice("aaaaaaabc"), "shifted"),
        ("jam", lambda _, rng: rng.random() < 0.7, "shifted"),
        ("note", lambda *_: "fine fine", "stuck"),
        ("note", lambda *_: None, "missing"),
    ],
)
def test_a_fault_is_named_with_no_labels_and_clears(name, change, fault):
    run = Driven(FEATURES)
    run.feed(parts(3000))
    assert found(run) == {}
    run.feed(parts(300, 1, **{name: change}))
    assert found(run) == {name: fault}
    run.feed(parts(300, 2))
    assert found(run) == {}


def wandering(count, sensors=4):
    """Each has a cycle of its own, a slow drift and some noise. Its deviation is about 1."""
    rng = np.random.default_rng(0)
    cycles = np.sin(2 * math.pi * (np.arange(count)[:, None] / rng.uniform(700, 3000, sensors) + rng.random(sensors)))
    values = 20 + cycles + rng.normal(0, 0.005, cycles.shape).cumsum(axis=0) + rng.normal(0, 0.5, cycles.shape)
    return [{f"s{place}": x for place, x in enumerate(row)} for row in values.tolist()]


def findings_over(run, events):
    """At every 50th event."""
    events, findings = list(events), []
    for start in range(0, len(events), 50):
        run.feed_unread(events[start : start + 50])
        findings.append(found(run))
    return findings


@pytest.mark.parametrize("sensors", [4, 100])
def test_readings_that_wander_are_seldom_named(sensors):
    events = [event | {"label": "ok"} for event in wandering(8000, sensors)]
    assert false_alarms(Stream("simulated"), events)[0] <= 0.1


@pytest.mark.parametrize("fault", GROSS_FAULTS.values(), ids=["up", "down", "fahrenheit"])
def test_a_gross_fault_in_a_reading_that_wanders_is_named(fault):
    events = wandering(6000)
    assert share_named(dict.fromkeys(events[0], "number"), events, fault) >= 0.85


@pytest.mark.parametrize("lasts", [330, 1270, 5000])
@pytest.mark.parametrize("is_steady", [True, False])
@pytest.mark.parametrize(
    "fault", [lambda _: 20.3, lambda _: 0, lambda _: None, lambda x: x + 4, lambda x: 1.8 * x + 32]
)
def test_a_repaired_sensor_is_not_called_shifted(fault, is_steady, lasts):
    events = wandering(6020 + lasts + 1000, sensors=1)
    if is_steady:
        random.Random(0).shuffle(events)
    run = Driven({"s0": "number"})
    run.feed_unread(events[:6020])
    during = findings_over(run, ({"s0": fault(event["s0"])} for event in events[6020:-1000]))
    after = findings_over(run, events[-1000:])
    assert any(during[:6]) and not any(after[6:])
    assert all(each in ({}, during[-1]) for each in after)


def test_a_fault_that_was_soon_repaired_does_not_hide_the_next():
    run = Driven(FEATURES)
    run.feed(parts(4000))
    for seed in 1, 2:
        run.feed(parts(600, seed, torque=lambda x, _: x + 30))
        assert found(run) == {"torque": "shifted"}
        run.feed(parts(600, -seed))
        assert found(run) == {}


def test_what_comes_back_every_night_becomes_usual():
    rng = random.Random(0)
    events = ({"load": rng.gauss(0 if n % 5000 > 4500 else 10, 1)} for n in range(60_000))
    findings = findings_over(Driven({"load": "number"}), events)
    assert any(findings[:110]) and not any(findings[600:])


def test_a_held_value_is_no_repeat_and_is_not_missing():
    def feed(tags, count, **changes):
        rows = [{"at": next(seconds)} | each for each in parts(count, **changes)]
        return run.feed({"at": row["at"], "tag": tag, "value": row[tag]} for row in rows for tag in tags)

    sensors, seconds = ["torque", "speed", "shift"], iter(range(10**9, 2 * 10**9))
    run = Driven({name: FEATURES[name] for name in sensors}, events={"time": "at"}, tags={"every": "1s", "hold": "1h"})
    feed(sensors, 1000)
    feed(sensors, 1, speed=lambda *_: None)
    assert not any("stuck" in each for each in feed(["shift"], 300)) and found(run) == {}
    feed(sensors, 300, torque=lambda *_: 40)
    assert feed(["shift"], 5)[-1]["stuck"] == ["torque"]


def test_unknown_words_are_noticed():
    run = Driven(FEATURES)
    run.feed(event | {"label": "good"} for event in parts(1000))
    run.feed(parts(300, 1, note=lambda text, _: text.replace("n", "m").replace("k", "x")))
    assert found(run) == {"note": "unknown"}


def test_one_groups_sensor_is_named():
    run = Driven({"torque": {"type": "number", "per": "shift"}})
    run.feed(each | {"torque": each["torque"] + 100 * (each["shift"] == "c")} for each in parts(3000))
    run.restart()
    assert run.ask(torque=190, shift="a")["novel"] == ["torque"]
    assert "novel" not in run.ask(torque=190, shift="c")
    run.feed(each | {"torque": 40} for each in parts(300, 1) if each["shift"] == "b")
    assert found(run) == {"torque (b)": "stuck"}


@pytest.mark.parametrize("run_length", [30, 300, 1000])
def test_a_category_that_comes_in_runs_is_not_shifted_by_them(run_length):
    run = Driven({"shift": "categorical"})
    for start in range(0, 30_000, 500):
        run.feed_unread({"shift": "abc"[n // run_length % 3]} for n in range(start, start + 500))
        assert start < 4 * run_length or found(run) == {}


def test_groups_are_bounded():
    run = Driven({"torque": {"type": "number", "per": "lot"}})
    run.feed({"torque": n, "lot": n} for n in range(3000))
    assert len(run.pipeline.health.report().keys) == 256


def test_a_reading_that_never_varied_or_seldom_does_is_not_stuck():
    run = Driven(FEATURES)
    run.feed(parts(8000, torque=lambda *_: 5, speed=lambda x, rng: x if rng.random() < 0.02 else 0))
    assert found(run) == {}


@pytest.mark.parametrize("rule", [{"threshold": 0.5}, {"budget": 0.01}])
def test_a_wild_reading_is_novel_and_alerts_before_any_label(rule):
    run = Driven(FEATURES, alert={"class": "bad", "on_novel": True} | rule)
    assert sum(each["alert"] for each in run.feed(parts(2000))) <= 4
    answers = run.feed([{"torque": 4000}, {"torque": 60}, *[{"torque": -4000}] * 12])
    assert (answers[0]["novel"], answers[0]["alert"], answers[1]["alert"]) == (["torque"], True, False)
    assert all("novel" in each["flags"] for each in answers[2:])
    assert sum(each["alert"] for each in answers) == (10 if "budget" in rule else 13)


def test_it_changes_no_probability():
    taught = [event | {"label": "ab"[event["torque"] > 45]} for event in parts(300)]
    quiet, disturbed = Driven(FEATURES), Driven(FEATURES)
    quiet.feed(taught)
    disturbed.feed([*taught, *parts(500, 1, torque=lambda *_: 9000)])
    assert quiet.ask(torque=50)["probabilities"] == disturbed.ask(torque=50)["probabilities"]


def test_many_sparse_fields_do_not_depend_on_batches():
    rng = random.Random(0)
    events = [{f"s{rng.randrange(30)}": rng.choice("ab")} | ({"label": "a"} if n % 3 else {}) for n in range(700)]
    runs = Driven({"s*": "categorical"}), Driven({"s*": "categorical"})
    runs[0].feed(events, batch=1)
    runs[1].feed(events, batch=700)
    assert runs[0].state == runs[1].state


@needs_data
@pytest.mark.parametrize("name", ["ai4i2020", "secom"])
def test_shuffled_public_streams_stay_quiet(name):
    events = STREAMS[name].events()
    random.Random(1).shuffle(events)
    run = Driven(STREAMS[name].config(events)["features"])
    for start in range(0, len(events), 100):
        run.feed(without_labels(events[start : start + 100]))
        assert found(run) == {}
    assert run.counters.novel_events <= 0.012 * len(events)


@needs_data
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_planted_in_ai4i_is_named(fault):
    stream = STREAMS["ai4i2020"]
    events = stream.events()
    random.Random(1).shuffle(events)
    assert events_until_named(stream, events, fault, stream.numbers(events)[:2]) <= 300


def trend_of(*stretches):
    rng = np.random.default_rng(0)
    losses = np.concatenate([np.where(rng.random(count) < wrong, 4.0, 0.02) for count, wrong in stretches])
    blocks = np.array_split(losses, 100)
    return trend(losses[-2000:], list(map(CurvePoint, np.cumsum(list(map(len, blocks))), map(np.mean, blocks))))


def test_the_trend():
    assert (
        trend_of((100_000, 0.01)).direction == trend_of((100_000, 0.01), (600, 0.3), (1000, 0.01)).direction == "steady"
    )
    assert trend_of((800, 0.2), (1200, 0.02)).direction == "better"
    for bad in (600, 20_000):
        found = trend_of((100_000, 0.01), (bad, 0.3))
        assert found.direction == "worse" and found.labels == pytest.approx(bad, rel=0.1)
