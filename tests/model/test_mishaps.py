"""Ordinary mishaps must not leave the default model far worse on other events. All streams are simulated."""

import math
import random
import struct
from statistics import mean
from unittest import mock

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb import Classifier
from streamnb.model.model import Model
from streamnb.model.stats.token_table import TokenTable
from streamnb.schema.event_settings import Limits
from tests.support.commands import ROOT
from tests.support.pipelines import Driven

few = settings(max_examples=6)
seeds = st.integers(0, 2**32)
SENSORS = dict.fromkeys("abcd", "number") | {"tool": "categorical"}
TEXT = {"text": "text"}


def parts(rng, count):
    """The readings move together, and a bad part's are off. Reading a says the most, and low is bad."""
    for _ in range(count):
        is_bad, common = rng.random() < 0.15, rng.gauss(0, 1)
        event = {name: common + rng.gauss(-shift * is_bad, 0.6) for name, shift in zip("abcd", (2.5, -1, 1, 0))}
        yield event | {"tool": rng.choice("xyz"[is_bad:]), "label": "bad" if is_bad else "good"}


def posts(rng, count):
    def word(kind, words):
        return kind + "".join(chr(97 + int(digit)) for digit in str(int(words ** rng.random())))

    for _ in range(count):
        is_bad = rng.random() < 0.15
        words = [word("win" if rng.random() < (0.5 if is_bad else 0.02) else "so", 300) for _ in range(10)]
        yield {"text": " ".join(words), "label": "bad" if is_bad else "good"}


def shifts(rng, count):
    """Faults last about 60 events, and the readings say little about them."""
    is_bad, drift = False, 0
    for _ in range(count):
        is_bad ^= rng.random() < 1 / 60
        drift = 0.98 * drift + rng.gauss(0, 0.2)
        event = {name: drift + rng.gauss(0.3 * is_bad, 1) for name in "abcd"}
        yield event | {"tool": "x", "label": "bad" if is_bad else "good"}


def unlabeled(events, prefix="probe"):
    return [event | {"id": f"{prefix}-{number}", "label": None} for number, event in enumerate(events)]


def each_with_its_label_after_it(events):
    for event, sent in zip(events, unlabeled(events, "event")):
        yield from (sent, {"id": sent["id"], "label": event["label"]})


def log_loss(answers, events):
    return mean(
        -math.log(max(each["probabilities"][e["label"]], 1e-15)) for each, e in zip(answers, events, strict=True)
    )


def loss_on(run, events):
    return log_loss(run.feed(unlabeled(events)), events)


def taught(features, events, **tables):
    run = Driven(features, events={"classes": ["good", "bad"]}, **tables)
    run.feed(event | {"id": number} for number, event in enumerate(events))
    return run


def without(features, name):
    return {key: kind for key, kind in features.items() if key != name}


@few
@given(seeds, st.sampled_from(list(SENSORS)), st.sampled_from([0, 1500]))
def test_a_lost_field_is_little_worse_than_never_having_had_it(seed, lost, labels_since):
    rng = random.Random(seed)
    history = [*parts(rng, 1500), *(each | {lost: None} for each in parts(rng, labels_since))]
    probes = list(parts(rng, 1000))
    lacking = [each | {lost: None} for each in probes]
    run, never = taught(SENSORS, history, output={"explain": 9}), taught(without(SENSORS, lost), history)
    answers = run.feed(unlabeled(lacking))
    assert log_loss(answers, probes) < 1.75 * loss_on(never, lacking)
    assert lost not in {reason["feature"] for each in answers for reason in each["because"]}
    assert loss_on(run, probes) < 1.3 * loss_on(never, probes)  # once it is back


@few
@given(seeds, st.sampled_from(list(SENSORS)), st.sampled_from([1, 3, 30, 300]))
def test_a_field_that_is_added_late_does_no_harm(seed, added, labels_since):
    rng = random.Random(seed)
    history = [*(each | {added: None} for each in parts(rng, 1500)), *parts(rng, labels_since)]
    probes = list(parts(rng, 1000))
    never = taught(without(SENSORS, added), history)
    assert loss_on(taught(SENSORS, history), probes) < 1.3 * loss_on(never, probes) + 0.01


def test_a_field_that_only_bad_parts_happened_to_lack_is_no_evidence():
    rng = random.Random(0)
    history = [each | {"d": None} if each["label"] == "bad" else each for each in parts(rng, 2000)]
    run = taught(SENSORS, history)
    good = [each | {"d": None} for each in parts(rng, 500) if each["label"] == "good"]
    assert mean(each["prediction"] == "bad" for each in run.feed(unlabeled(good))) < 0.05


@settings(max_examples=16)
@given(
    seeds,
    st.sampled_from([(SENSORS, parts), (TEXT, posts)]),
    st.sampled_from([600, 3000]),
    st.sampled_from([(5, 1), (300, 1), (40, 40)]),
    st.sampled_from(["by id", "by id, among others", "in their rows"]),
    st.sampled_from([{"retract": True}, {"label": "good"}]),
)
def test_no_run_of_like_labels_nor_its_undoing_spoils_other_events(seed, stream, known, flood, way, undoing):
    (features, make), (size, kinds), rng = stream, flood, random.Random(seed)
    run, probes = taught(features, make(rng, known), feedback={}), list(make(rng, 1000))
    before = run.feed(unlabeled(probes))
    innocent = [each for each in make(rng, 100) if each["label"] == "good"][:kinds]
    events = unlabeled((innocent * size)[:size], "flood")
    labels = [{"id": each["id"], "label": "bad"} for each in events]
    if way == "in their rows":
        run.feed(event | label for event, label in zip(events, labels))
    else:
        others = list(make(rng, size * (way != "by id")))
        run.feed(events + unlabeled(others, "other"))
        labels += [{"id": f"other-{number}", "label": each["label"]} for number, each in enumerate(others)]
        run.feed(rng.sample(labels, len(labels)))

    def recall(answers):
        return mean(each["prediction"] == "bad" for each, e in zip(answers, probes) if e["label"] == "bad")

    # The features do learn the flood, so events that are like it are rightly in doubt.
    after = run.feed(unlabeled(probes))
    assert recall(after) > recall(before) - 0.15
    assert mean(each["prediction"] == e["label"] for each, e in zip(after, probes)) > 0.8
    run.feed({"id": each["id"]} | undoing for each in events)
    assert loss_on(run, probes) < 2 * log_loss(before, probes) + 0.03


@few
@given(seeds, st.sampled_from(["after a history", "when labels stop"]))
def test_labels_that_came_in_runs_and_at_once_are_not_counted_on(seed, when):
    rng = random.Random(seed)
    events = list(shifts(rng, 6000))
    history, live = events[:4000], events[4000:]
    run = taught(SENSORS, history if when == "after a history" else [], feedback={})
    if when == "when labels stop":
        run.feed(each_with_its_label_after_it(history))
    assert loss_on(run, live) < 1.15 * math.log(2)


def test_they_are_counted_on_for_as_long_as_they_keep_coming():
    events = list(shifts(random.Random(0), 3000))
    in_rows = taught(SENSORS, [], output={"labeled": True}).feed(events)
    by_id = taught(SENSORS, [], feedback={}).feed(each_with_its_label_after_it(events))
    model, in_a_loop = Classifier(SENSORS, classes=["good", "bad"]), []
    for event in events:
        in_a_loop.append({"probabilities": model.predict_proba_one(event)})
        model.learn_one(event, event["label"])
    for answers in in_rows, by_id, in_a_loop:
        assert log_loss(answers[1000:], events[1000:]) < 0.75 * math.log(2)


def frozen_line(count=600):
    rng = random.Random(0)
    return list(parts(rng, 1500)), [each | {"a": 0.123} for each in parts(rng, count)]


def test_a_frozen_sensor_is_named_and_the_others_decide():
    history, frozen = frozen_line()
    answers = taught(SENSORS, history, output={"explain": 9, "copy": ["a"]}).feed(unlabeled(frozen))
    assert all("stuck" not in each for each in answers[:40])
    assert all(
        (each["stuck"], each["flags"], each["fields"]) == (["a"], ["stuck"], {"a": 0.123}) for each in answers[60:]
    )
    nulls = taught(SENSORS, history).feed(unlabeled(each | {"a": None} for each in frozen))
    assert [each["probabilities"] for each in answers[60:]] == [each["probabilities"] for each in nulls[60:]]


@pytest.mark.parametrize(
    ("method", "changes", "value"),
    [
        ("textbook", {}, 0.123),
        ("weighted", {}, -9.5),  # outside the usual range
        ("weighted", {"count": True}, 4),
    ],
)
def test_a_stuck_value_that_says_something_keeps_its_evidence(method, changes, value):
    history, frozen = frozen_line()
    if changes:
        history = [each | {"a": min(max(round(2 * each["a"]) + 6, 0), 12)} for each in history]
    run = taught(SENSORS, history, method=method, output={"explain": 9})
    last = run.feed(unlabeled(each | {"a": value} for each in frozen))[-1]
    assert last["stuck"] == ["a"]
    assert "a" in [reason["feature"] for reason in last["because"]]


@pytest.mark.parametrize("batch", [1, 7, 5000])
@pytest.mark.parametrize("on_repeat", ["keep", "replace"])
def test_a_stuck_reading_is_not_learned_by_a_late_label_and_is_taken_back_as_it_was(batch, on_repeat):
    history, frozen = frozen_line(200)
    run = taught(SENSORS, history, feedback={"on_repeat": on_repeat})
    before = run.summary["features"]
    sent = unlabeled(frozen)
    labels = [{"id": own["id"], "label": event["label"]} for event, own in zip(frozen, sent)]
    run.feed([*sent, *labels[100:], *sent[100:110]], batch=batch)
    assert run.summary["features"]["a"]["classes"] == before["a"]["classes"]
    assert run.summary["features"]["b"]["classes"] != before["b"]["classes"]
    run.restart()
    run.feed({"id": each["id"], "retract": True} for each in labels[100:])
    assert orjson.dumps(run.summary["features"]["a"]["classes"]) == orjson.dumps(before["a"]["classes"])
    assert run.outcomes["retracted"] == 100


def test_a_young_model_withstands_a_flood_too():
    run = Driven({"text": "text", "author": "categorical"}, feedback={})
    messages = list(map(orjson.loads, (ROOT / "examples" / "messages.jsonl").read_bytes().splitlines()))
    run.feed(messages)
    before = run.feed(unlabeled(messages))
    flood = unlabeled(({"text": f"see you at the meeting tomorrow {number}"} for number in range(100)), "flood")
    run.feed([*flood, *({"id": each["id"], "label": "spam"} for each in flood)])
    after = run.feed(unlabeled(messages))
    assert mean(abs(a["probabilities"]["spam"] - b["probabilities"]["spam"]) for a, b in zip(before, after)) < 0.15


def test_erasing_many_events_regrows_no_tree_and_passes_over_the_words_once():
    rng = random.Random(0)
    events = [part | {"text": f"word{chr(97 + n % 26)}{chr(97 + n // 26)}"} for n, part in enumerate(parts(rng, 600))]
    run = taught(SENSORS | TEXT, events, feedback={})
    with (
        mock.patch("streamnb.model.joint.tree_kernel.regrow") as regrown,
        mock.patch.object(TokenTable, "_load", autospec=True, side_effect=TokenTable._load) as rebuilt,
    ):
        run.feed({"id": number, "erase": True} for number in range(200))
        saved = run.saved
    assert run.outcomes["erased"] == 200 and not regrown.called and rebuilt.call_count == 1
    assert b"wordba" not in saved and b"wordbt" in saved
    assert not any(struct.pack("<d", event[name]) in saved for event in events[20:200] for name in "abcd")


def test_junk_labels_cannot_take_a_model_past_its_default_size(monkeypatch):
    assert Limits().max_model_bytes > 100 * 8 * Limits().max_features  # a hundred classes, with a full vocabulary
    run = Driven(TEXT)
    monkeypatch.setattr(Model, "bytes", lambda _, size, classes, more=(): classes * 2**24)  # to spare the memory
    run.feed({"text": "some words", "label": f"junk {number}"} for number in range(40))
    assert len(run.summary["classes"]) == 24 and run.reasons == ["model_too_large"] * 16
