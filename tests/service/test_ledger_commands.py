"""`erase`, `retrain` and `export --labels` on one worker, and `evaluate --against`."""

import struct
import tarfile
from pathlib import Path

import orjson
import pytest

from streamnb import Classifier
from tests.service.test_api import EVENT, Server
from tests.support import forum
from tests.support.commands import ROOT, write_events
from tests.support.pipelines import Driven

STATE = Path("forum.state")
HISTORY = [*forum.comments(150), *forum.quentins(), *forum.comments(150, 1, prefix="d")]


@pytest.fixture
def config(cli):
    path = forum.config("forum.toml")
    cli("run", path, "--input", write_events("history.jsonl", HISTORY))
    return path


def exported(cli, config):
    cli("export", config, "model.npz")
    return Classifier.load("model.npz")


def exported_labels(cli, config):
    cli("export", config, "labels.jsonl", "--labels")
    return list(map(orjson.loads, Path("labels.jsonl").read_bytes().splitlines()))


def test_erasure_leaves_nothing_in_the_state_or_in_later_exports(cli, config):
    assert forum.secrets_in(STATE)
    assert "erased 4 events, of 304" in cli("erase", config, "--where", "author=Quentin").err
    assert len(exported_labels(cli, config)) == 300
    for step in ("erase", "retrain"):
        cli("export", config, "model.npz")
        assert not forum.secrets_in(STATE, Path("model.npz"), Path("labels.jsonl")), step
        assert struct.pack("<d", 31.4159) not in Path("model.npz").read_bytes()
        assert cli("inspect", config, "--json").json["labels_seen"] == 300
        cli("retrain", config)
    assert "erased 0 events" in cli("erase", config, "--where", "author=Quentin").err


def test_erasing_while_it_serves(cli, tmp_path):
    with Server(tmp_path, review={"budget": 0.9}, alert={"class": "spam", "threshold": 1e-9}) as server:
        server.ready().post("/v1/events", HISTORY)
        assert "erased 4 events" in cli("erase", server.config, "--where", "author=Quentin").err
        assert not forum.secrets_in(tmp_path / STATE) and server.post("/v1/predict", EVENT)["labels_seen"] == 300
        assert "q-17" not in server.get("/")[1] + str(server.request("GET", "/v1/review"))
        assert len(exported_labels(cli, server.config)) == 300


def test_erasing_what_a_killed_server_had_only_accepted(cli, tmp_path):
    with Server(tmp_path, state={"checkpoint_seconds": 3600}) as server:
        server.ready().post("/v1/events", HISTORY)
    assert "erased 4 events" in cli("erase", server.config, "--where", "author=Quentin").err
    assert not forum.secrets_in(tmp_path / STATE)


def test_erasure_says_what_it_cannot_do(cli):
    config = forum.config("forum.toml", feedback={"window": 100})
    cli("run", config, "--input", write_events("history.jsonl", HISTORY))
    assert "could not search the events behind 202 labels" in cli("erase", config, "--where", "author=Quentin").err
    assert "did you mean 'author'" in cli("erase", config, "--where", "autor=Quentin", code=2).err
    assert "erased 1 event," in cli("erase", config, "--where", "id=d149").err
    assert "[feedback]" in cli("erase", forum.config("forum.toml", feedback=None), "--where", "a=b", code=2).err


def test_an_earlier_version_and_a_waiting_label_match_too(cli):
    config = forum.config("forum.toml", feedback={"on_repeat": "replace"})
    first = {"id": 1, "author": "Quentin", "text": "zorblax", "label": "spam"}
    waiting = {"id": 2, "label": "ham", "by": "Quentin"}
    cli(
        "run",
        config,
        "--input",
        write_events("in.jsonl", [first, {"id": 1, "author": "nobody", "text": "hi"}, waiting]),
    )
    assert "erased 1 event" in cli("erase", config, "--where", "author=Quentin").err
    assert "erased 1 event" in cli("erase", config, "--where", "by=Quentin").err
    assert not forum.secrets_in(STATE)


def test_only_a_record_with_no_feature_is_an_erasure():
    run = Driven({"*": "categorical"}, feedback={})
    run.feed([{"id": 1, "x": "a", "label": "a"}, {"id": 2, "x": "a", "erase": True}, {"id": 1, "erase": True}])
    assert run.outcomes == {"learned": 1, "predicted": 1, "erased": 1}
    run = Driven({"erase": "bernoulli"}, feedback={})
    assert len(run.feed([{"id": 1, "erase": False, "label": "a"}, {"id": 1, "erase": True}])) == 1
    assert run.summary["labels_seen"] == 1


def test_an_erased_id_can_come_again_and_its_neighbours_are_whole():
    run = Driven({"x": "categorical"}, "textbook", feedback={"window": 3})
    run.feed([{"id": n, "x": f"v{n}"} for n in range(3)])
    run.feed([{"id": 1, "erase": True}, {"id": 1, "x": "again"}])
    run.restart()
    run.feed([{"id": 1, "label": "a"}, {"id": 2, "label": "a"}, *({"id": n, "x": "v"} for n in range(5, 9))])
    assert run.summary["features"]["x"]["classes"]["a"]["commonest"] == {"again": 1, "v2": 1}


def test_exported_labels_teach_the_retrained_model(cli, config):
    labels = exported_labels(cli, config)
    assert [(each["id"], each["label"]) for each in labels[150:152]] == [("q-170", "spam"), ("q-172", "ham")]
    features = {"words": {"type": "text", "from": "text", "ngrams": 2}, "age": "gaussian"}
    forum.config(config, features=features)
    assert "streamnb retrain CONFIG" in cli("run", config, "--input", "history.jsonl", code=3).err
    assert "retrained on 302 labels" in cli("retrain", config).err
    fresh = Classifier(features, classes=["ham", "spam"])
    fresh.learn_many(labels, [each["label"] for each in labels])
    assert exported(cli, config).predict_proba_one(EVENT) == fresh.predict_proba_one(EVENT)


def test_retraining_keeps_the_ledger_the_place_and_a_way_back(cli, config):
    before = exported(cli, config).predict_proba_one(EVENT)
    forum.config(config, features={"words": {"type": "categorical", "from": "text"}})
    replaced = cli("retrain", config).err.split("`streamnb restore` ")[1].split(" under")[0]
    assert "nothing new" in cli("run", config, "--input", "history.jsonl").err
    later = [
        {"id": "q-173", "label": "ham"},
        {"id": "q-170", "retract": True},
        {"id": "c0", "label": HISTORY[0]["label"]},
    ]
    for step in range(5):
        assert "rejected" not in cli("run", config, "--input", write_events("later.jsonl", [*later, HISTORY[step]])).err
    assert b"zorblaxa" not in orjson.dumps(cli("inspect", config, "--json").json)
    cli("restore", forum.config(config), replaced)
    assert exported(cli, config).predict_proba_one(EVENT) == before
    assert {"q-170", "q-172"} == {each["id"] for each in exported_labels(cli, config) if "q" in each["id"]}


def test_retraining_loses_nothing_unless_it_is_forced(cli):
    config = forum.config("forum.toml", feedback={"window": 200})
    cli("run", config, "--input", write_events("history.jsonl", HISTORY))
    assert "holds 198 labels, but the model has seen 302" in cli("retrain", config, code=3).err
    cli("retrain", config, "--force")
    forum.config(config, events={"classes": ["ham", "eggs"]}, alert=None)
    assert "not a declared class" in cli("retrain", config, code=3).err
    assert cli("inspect", config, "--json").json["labels_seen"] == 198
    assert "left out" in cli("retrain", config, "--force").err
    assert {each["label"] for each in exported_labels(cli, config)} == {"ham"}


def test_a_reset_points_to_retrain(cli, config):
    assert "streamnb retrain" in cli("run", config, "--input", "history.jsonl", "--reset-feature", "text").err


def test_a_state_of_format_1_can_be_exported_retrained_and_erased_from(cli):
    with tarfile.open(ROOT / "tests" / "fixtures" / "format-1.tar.gz") as fixture:
        fixture.extractall(filter="data")
    config = "weighted.toml"
    labels = exported_labels(cli, config)
    assert "erased 1 event" in cli("erase", config, "--where", f"id={labels[0]['id']}").err
    cli("retrain", config, "--force")
    assert exported_labels(cli, config) == labels[1:]


def test_comparing_two_configs(cli):
    events = write_events("in.jsonl", [*forum.comments(600), {"id": "odd", "age": "old", "text": "a", "label": "ham"}])
    good, poor = (
        forum.config("good.toml", features={"text": "text"}),
        forum.config("poor.toml", features={"age": "number"}),
    )
    figures = cli("evaluate", good, events, "--against", poor, "--json", "--delay", 5).json
    loss = figures["comparison"]["log_loss"]
    assert figures["comparison"]["events"] == 600 and loss["low"] < loss["difference"] < loss["high"] < 0
    assert loss["other"] == pytest.approx(figures["against"]["log_loss"])
    assert "good.toml has the lower log loss" in cli("evaluate", poor, events, "--against", good).out
    assert "could be chance" in cli("evaluate", good, events, "--against", good).out


def test_a_retracted_event_is_still_erased_from_the_model():
    run = Driven({"x": "categorical"}, feedback={})
    run.feed(
        [{"id": 1, "x": "kept", "label": "a"}, {"id": 2, "x": "zorblax", "label": "a"}, {"id": 2, "retract": True}]
    )
    run.feed([{"id": 2, "erase": True}])
    assert b"zorblax" not in run.saved


def test_erasures_do_not_use_up_a_labels_wait():
    run = Driven({"x": "categorical"}, feedback={"wait": 2})
    run.feed([{"id": 1, "label": "a"}, *({"id": n, "erase": True} for n in range(2, 9)), {"id": 1, "x": "a"}])
    assert run.outcomes["joined"] == 1
