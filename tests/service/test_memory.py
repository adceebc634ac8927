"""No input makes memory grow beyond the model's own size, and `max_model_bytes` bounds that."""

import random
from pathlib import Path
from unittest import mock

import pytest

from tests.support.commands import write_config, write_events
from tests.support.memory import memory_held, peak_memory
from tests.support.pipelines import Driven
from tests.support.traffic import FEATURES, TEXTBOOK, Traffic

MIB = 2**20


def peak_of(run, events, batch=5000):
    run.pipeline.warm_up()
    with peak_memory() as peak:
        for start in range(0, len(events), batch):
            run.feed_unread(events[start : start + batch])
    return peak.bytes


def test_classes_that_appear_cost_about_what_declared_ones_do():
    names = [f"c{k}" for k in range(60)]
    events = [{f"s{n}": 1 for n in range(200)} | {"label": "c0"}, *({"s0": k, "label": names[k]} for k in range(60))]
    declared, appearing = (peak_of(Driven({"s*": "number"}, events=own), events) for own in ({"classes": names}, {}))
    assert appearing < 1.2 * declared + 2**25  # the trees, whose size is bounded, are copied for each class


@pytest.mark.parametrize("kind", ["number", "categorical"])
def test_a_new_field_leaves_the_others_alone(kind):
    run = Driven({"s*": kind})
    model_class = run.settings.features["s*"].model_class(run.settings.spec.context)
    with (
        mock.patch.object(model_class, "__init__", autospec=True, side_effect=model_class.__init__) as made,
        mock.patch.object(
            model_class, "score_and_learn", autospec=True, side_effect=model_class.score_and_learn
        ) as ran,
    ):
        run.feed([{f"s{n}": n, "label": "ab"[n % 2]} for n in range(300)])
    assert len(run.summary["features"]) == 300 and made.call_count <= 2 * 300 and ran.call_count < 4 * 300
    assert run.counters.missing["s0"] == 299


def test_small_labels_for_large_events():
    run = Driven({"x": "number"}, feedback={})
    run.feed([{"id": n, "x": n, "attachment": "a" * MIB} for n in range(100)])
    assert peak_of(run, [{"id": n, "label": "a"} for n in range(100)]) < 30 * MIB
    assert run.outcomes["joined"] == 100


def test_small_events_with_large_predictions():
    run = Driven({"x": "number"})
    events = [*({"x": k, "label": f"{k:\1>250}"} for k in range(100)), *[{"x": 1}] * 1500]  # 230 MB of JSON
    assert peak_of(run, events) < 150 * MIB and run.outcomes["predicted"] == 1500


def test_small_events_that_lack_a_large_vector():
    run = Driven({"x": "number", "v": {"type": "vector", "size": 16_384}})
    assert peak_of(run, [{"x": 1}] * 1000) < 60 * MIB


def hungry(seed, count=250):
    """Labels that bring classes, fields and words, some of them late, early or corrected."""
    rng, records = random.Random(seed), []
    for number in range(count):
        words = " ".join("".join(rng.choices("abcd", k=5)) for _ in range(rng.randint(0, 8)))
        event = {"id": number, "note": words, f"s{rng.randrange(12)}": rng.choice("uvwxyz")}
        label = {"label": f"c{min(rng.randrange(30), rng.randrange(30))}"}
        records += [event | label] if rng.random() < 0.5 else [event, {"id": number + rng.randint(-9, 2)} | label]
    return records


@pytest.mark.parametrize("feedback", [None, {}])
@pytest.mark.parametrize("room", [30_000, 200_000, 400_000])
def test_the_model_stops_at_its_limit_whatever_the_batches(feedback, room):
    features = {"note": {"type": "text", "max_features": 300}, "s*": "categorical"}
    limit = Driven(features, "textbook").summary["bytes"] + room
    outcomes = []
    for batch in 1, 17, 1000:
        run = Driven(features, "textbook", limits={"max_model_bytes": limit}, feedback=feedback)
        run.feed(hungry(room), batch)
        outcomes.append((run.output, run.saved, sorted((letter.record.offset, letter.message) for letter in run.dead)))
        assert run.summary["bytes"] <= limit
    assert outcomes[0] == outcomes[1] == outcomes[2]
    assert room == 400_000 or ("model_too_large" in run.reasons and run.summary["bytes"] > limit - 20_000)


def test_a_full_model_still_learns_what_adds_nothing():
    run = Driven({"note": "text"}, "textbook")
    run.feed([{"note": "known words", "label": "a"}])
    run.edit(limits={"max_model_bytes": 1})
    run.feed([{"note": "words", "label": "a"}, {"note": "more words", "label": "a"}, {"note": "words", "label": "b"}])
    assert run.summary["classes"] == {"a": 2} and run.reasons == ["model_too_large"] * 2
    assert "the new class 'b' would take the model past limits.max_model_bytes" in run.dead[1].message


def test_the_computed_size_is_near_the_memory_held():
    run = Driven({"note": "text", "s*": "categorical", "n*": "number"})
    rng = random.Random(0)
    for k in range(40):
        words = " ".join("".join(rng.choices("abcdefghij", k=8)) for _ in range(1000))
        run.feed([{"note": words, f"s{k}": k, f"n{k}": k, "label": k}])
    assert 0.4 < run.summary["bytes"] / memory_held(run.pipeline.model) < 2.5


def test_a_model_larger_than_one_blob_is_saved(cli, monkeypatch):
    monkeypatch.setattr("streamnb.state.store._PART_BYTES", 1000)
    traffic = Traffic()
    config = write_config("line.toml", **TEXTBOOK)
    for name in "first.jsonl", "second.jsonl":
        cli("run", config, "--input", write_events(name, traffic.records(300)))
    cli("export", config, "model.npz")
    assert Path("model.npz").stat().st_size > 5000
    assert cli("inspect", config, "--json").json["labels_seen"] == len(traffic.final)


def test_a_file_run_goes_on_after_a_batch_that_was_cut_short(cli, monkeypatch):
    path = write_events("in.jsonl", Traffic().records(1500))
    whole = cli("run", write_config("whole.toml", features=FEATURES, feedback={}), "--input", path).out
    monkeypatch.setattr("streamnb.pipeline.pipeline._RESULT_BYTES", 1)
    monkeypatch.setattr("streamnb.pipeline.pipeline._SLICE_WORKING_BYTES", 50_000)
    config = write_config("cut.toml", features=FEATURES, feedback={})
    assert cli("run", config, "--input", path).out == whole
    assert "skipped 1,500 records" in cli("run", config, "--input", path).err
