"""`retrain` beside a worker that keeps running, with labels that come meanwhile and kills at each step."""

import shutil
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import pytest

from streamnb import Classifier
from streamnb.admin import retraining
from streamnb.config import load_config
from streamnb.errors import StateError
from streamnb.state.history import History
from streamnb.state.store import Store
from streamnb.worker import handover
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status
from tests.service.test_api import EVENT, Server
from tests.service.test_ledger_commands import STATE, exported, exported_labels
from tests.support import forum
from tests.support.commands import Process, write_events
from tests.support.fuse import Fuse, Killed

OLD = {"model": {"method": "textbook"}, "features": {"text": "text"}}
NEW = OLD | {"features": {"words": {"type": "text", "from": "text", "ngrams": 2}, "author": "categorical"}}
BEFORE = [*forum.comments(200), *forum.quentins(), {"id": "awaiting", "text": "free lunch"}]
OTHER = {"ham": "spam", "spam": "ham"}
MEANWHILE = [
    *forum.comments(30, 1, prefix="d"),
    {"id": "awaiting", "label": "ham"},
    {"id": "c1", "label": OTHER[BEFORE[1]["label"]]},
    {"id": "c2", "retract": True},
    {"id": "c3", "retract": True},
    {"id": "c3", "label": "spam"},
    *({"id": f"q-17{number}", "erase": True} for number in range(4)),
]
LABELS = 230


def meanwhile(monkeypatch, action):
    """Have something happen once `retrain` has learned the labels of its checkpoint."""
    relearn = retraining._relearn

    def relearn_and_act(*arguments):
        learned = relearn(*arguments)
        action()
        return learned

    monkeypatch.setattr(retraining, "_relearn", relearn_and_act)


def check_model(cli, config, labels=LABELS):
    """It is the model of the labels that stand, each once."""
    standing = exported_labels(cli, config)
    fresh = Classifier(NEW["features"], method="textbook", classes=["ham", "spam"])
    fresh.learn_many(standing, [each["label"] for each in standing])
    assert len(standing) == cli("inspect", config, "--json").json["labels_seen"] == labels
    model = exported(cli, config)
    for event in [EVENT, *BEFORE[:4]]:
        assert model.predict_proba_one(event) == pytest.approx(fresh.predict_proba_one(event))


def run(cli, config, events):
    return cli("run", config, "--input", write_events("in.jsonl", events))


def test_a_server_answers_throughout_and_keeps_what_comes_meanwhile(cli, tmp_path, monkeypatch):
    new = forum.config("new.toml", name="forum", output={"explain": 1}, **NEW)
    codes = []
    done = threading.Event()

    def keep_asking():
        while not done.wait(0.005):
            codes.append(Process.request(server, "POST", "/v1/predict", EVENT)[0])

    with Server(tmp_path, state={"checkpoint_seconds": 3600}, **OLD) as server:
        server.ready().post("/v1/events", BEFORE)
        server.holds(202)
        asker = threading.Thread(target=keep_asking)
        asker.start()
        try:
            meanwhile(monkeypatch, lambda: (server.post("/v1/events", MEANWHILE), server.holds(LABELS)))
            said = cli("retrain", new).err
        finally:
            done.set()
            asker.join()
        assert f"retrained on {LABELS} labels" in said and "[output] applies from the worker's next start" in said
        assert set(codes) == {200}
        assert server.post("/v1/predict?explain=1", EVENT)["because"][0]["feature"] == "words"
        check_model(cli, new)
        assert not forum.secrets_in(STATE, Path("model.npz")) and not list(STATE.glob("retraining-*"))
        server.post("/v1/events", [{"id": "c0", "retract": True}, {"id": "d0", "retract": True}])
    with Process(tmp_path, "serve", new) as again:
        again.holds(LABELS - 2)
        again.stop()
    check_model(cli, new, LABELS - 2)
    cli("restore", server.config, said.split("`streamnb restore` ")[1].split(" under")[0])
    assert (
        len(exported_labels(cli, server.config))
        == cli("inspect", server.config, "--json").json["labels_seen"]
        == LABELS
    )


@contextmanager
def stopped_worker(config):
    local = LocalState(load_config(config), Status("forum"))
    with closing(local.store):
        local.load(check_config=False)
        yield local


@pytest.mark.slow
@pytest.mark.gate
def test_a_worker_may_be_killed_at_any_step_of_taking_the_model(cli, monkeypatch):
    old, new = forum.config("forum.toml", **OLD), forum.config("new.toml", name="forum", **NEW)
    run(cli, old, BEFORE)
    shutil.copytree(STATE, "saved")
    steps = [(Store, "save"), (History, "keep_replaced"), (handover.Received, "relabel")]
    steps += [(handover.Received, "promise"), (handover.Received, "confirm")]
    publish = handover.Offer.publish

    def publish_to_a_doomed_worker(offer, *arguments):
        run(cli, old, MEANWHILE)
        publish(offer, *arguments)
        with stopped_worker(old) as local, pytest.MonkeyPatch.context() as patches, suppress(Killed):
            for owner, name in steps:
                patches.setattr(owner, name, fuse.around(name, getattr(owner, name)))
            local.take_retrained()

    monkeypatch.setattr(handover.Offer, "publish", publish_to_a_doomed_worker)
    for step in range(1, 2 * len(steps) + 1):
        fuse = Fuse([step])
        shutil.rmtree(STATE)
        shutil.copytree("saved", STATE)
        assert retraining.retrain(load_config(new), force=False).labels == LABELS
        assert len(fuse.steps) == step
        check_model(cli, new)


@pytest.mark.parametrize(
    ("tables", "late", "complaint", "kept"),
    [
        (
            {"features": {"age": "gaussian"}},
            [{"id": 1, "text": "a", "age": "old", "label": "ham"}],
            "rejects 1 of",
            202,
        ),
        ({}, list(forum.comments(10, prefix="e")), "the model has seen 212", 212),
    ],
)
def test_a_label_that_would_be_lost_meanwhile_stops_it_unless_it_is_forced(
    cli, monkeypatch, tables, late, complaint, kept
):
    window = {"feedback": {"window": 210}}
    old = forum.config("forum.toml", **OLD | window)
    new = forum.config("new.toml", name="forum", **NEW | window | tables)
    run(cli, old, BEFORE[:-1])
    shutil.copytree(STATE, "saved")
    meanwhile(monkeypatch, lambda: run(cli, old, late))
    with pytest.raises(StateError, match=complaint):
        retraining.retrain(load_config(new), force=False)
    assert list(cli("inspect", old, "--json").json["features"]) == ["text"]
    shutil.rmtree(STATE)
    shutil.copytree("saved", STATE)
    assert retraining.retrain(load_config(new), force=True).labels == kept


def test_what_a_killed_command_leaves_is_deleted_and_never_adopted(cli):
    old, new = forum.config("forum.toml", **OLD), forum.config("new.toml", name="forum", **NEW)
    run(cli, old, BEFORE)
    with mock.patch.object(handover.Offer, "answer", side_effect=Killed), mock.patch("shutil.rmtree"), suppress(Killed):
        retraining.retrain(load_config(new), force=False)
    assert forum.secrets_in(*STATE.glob("retraining-*"))
    run(cli, old, MEANWHILE)
    assert not list(STATE.glob("retraining-*")) and list(cli("inspect", old, "--json").json["features"]) == ["text"]


def test_an_offer_that_is_withdrawn_in_mid_adoption_does_the_worker_no_harm(cli, monkeypatch):
    old, new = forum.config("forum.toml", **OLD), forum.config("new.toml", name="forum", **NEW)
    run(cli, old, BEFORE)
    meanwhile(monkeypatch, lambda: run(cli, old, MEANWHILE))
    catch_up = handover.Received.brought_up_to_date

    def withdraw_first(offer, *arguments):
        shutil.rmtree(*STATE.glob("retraining-*"))
        return catch_up(offer, *arguments)

    monkeypatch.setattr(handover.Received, "brought_up_to_date", withdraw_first)
    with mock.patch.object(handover.Offer, "answer", side_effect=[None, Killed]), suppress(Killed):
        retraining.retrain(load_config(new), force=False)
    check_model(cli, new)


def test_no_other_retraining_or_restore_runs_beside_it(cli):
    config = forum.config("forum.toml", **OLD)
    run(cli, config, BEFORE)
    cli("export", config, "model.npz")
    with handover.offering(STATE):
        for command in (["retrain", config], ["restore", config, "model.npz"]):
            assert "`streamnb retrain` is at work" in cli(*command, code=3).err
