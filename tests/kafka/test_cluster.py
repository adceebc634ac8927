"""Many workers with one model, on a real broker, with each client."""

import random
import signal
import time
from contextlib import ExitStack

import pytest

from streamnb import Classifier
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.deployment.kafka import KafkaSession
from tests.kafka.test_worker import RUN, SIZE
from tests.support.commands import wait_for
from tests.support.deployment import QUICK
from tests.support.live_stream import MODES
from tests.support.pipelines import cut_batches_short
from tests.support.traffic import FEATURES, TEXTBOOK, Traffic

CLUSTER = {"cluster": True}


def owned(worker):
    return {sample.labels["partition"] for sample in worker.samples("consumer_lag_records")}


def settle(deployment, workers, partitions):
    """Wait until the workers share all partitions and have nothing left to do."""
    total = sum(1 for _ in deployment.messages(deployment.input))

    def settled():
        shares = list(map(owned, workers))
        return all(shares) and sum(map(len, shares)) == partitions and deployment.committed() == total

    for worker in workers:
        worker.until(settled, "the group to settle")


def test_three_workers_stay_exact_and_identical_through_faults(deploy, broker):
    deployment = deploy(partitions=6, kafka=CLUSTER, state={"checkpoint_seconds": 1}, **TEXTBOOK)
    traffic = Traffic()
    with ExitStack() as stack:
        first = stack.enter_context(deployment.start())
        deployment.send(traffic.records(2000))
        settle(deployment, [first], 6)
        second, third = (stack.enter_context(deployment.start()) for _ in range(2))
        deployment.send(traffic.records(2000))
        settle(deployment, [first, second, third], 6)
        assert len(owned(first)) == 2, "a revoked partition's series disappears"

        deployment.send(traffic.records(3000))
        first.kill()
        second.signal(signal.SIGSTOP)
        fourth = stack.enter_context(deployment.start())
        deployment.send(traffic.records(2000))
        settle(deployment, [third, fourth], 6)
        second.signal(signal.SIGCONT)
        deployment.send(traffic.records(3000))
        workers = [second, third, fourth]
        if broker.can_restart:
            settle(deployment, workers, 6)
            deployment.send(traffic.records(3000))
            deployment.restart_broker(workers)
        deployment.send(traffic.records(1000))
        settle(deployment, workers, 6)

        probe = traffic.event()
        for worker in workers:
            worker.holds(len(traffic.final))
            worker.until(lambda: worker.metric("lesson_lag_records") == 0, "the last lessons")  # noqa: B023
        for partition in range(6):
            deployment.send([probe | {"id": f"probe-{partition}"}], partition=partition)
            traffic.unlabeled[f"probe-{partition}"] = 1
        settle(deployment, workers, 6)
        for worker in workers:
            worker.stop()
    answers = [each["probabilities"] for each in deployment.predictions() if each["id"].startswith("probe")]
    assert answers == [deployment.model().predict_proba_one(probe)] * 6, "every worker gives the same bits"
    traffic.check(deployment)


def test_a_single_worker_becomes_a_cluster_and_feedback_follows_its_partitions(deploy, cli):
    deployment, traffic = deploy(partitions=3, **TEXTBOOK), Traffic()
    early = traffic.event()
    deployment.send([*traffic.records(1500), {"id": early["id"], "label": "bad"}])
    cli("run", deployment.config, *RUN)
    deployment.configure(kafka=CLUSTER)
    assert "has no model" in cli("run", deployment.config, *RUN, "--state", "empty", code=3).err
    deployment.send(traffic.records(1000))
    assert "over to the cluster" in cli("run", deployment.config, *RUN).err
    deployment.send([*traffic.records(1000), early])  # its label has waited through two changes of owner
    traffic.final[early["id"]], traffic.unlabeled[early["id"]] = (early, "bad"), 1
    cli("run", deployment.config, *RUN, "--state", "empty")
    traffic.check(deployment)


def test_commands_work_on_a_clusters_config_and_a_restore_reaches_a_running_worker(deploy, cli):
    deployment, traffic = deploy(partitions=2, kafka=CLUSTER, **TEXTBOOK), Traffic()
    assert "no model" in cli("inspect", deployment.config, code=3).err
    deployment.send(traffic.records(600))
    cli("run", deployment.config, *RUN)
    cli("export", deployment.config, "good.npz")
    good, moment = len(traffic.final), time.time()
    with deployment.start() as worker:
        poison = [traffic.event() | {"label": "poison"} for _ in range(10)]
        deployment.send(poison)
        worker.holds(good + 10)
        assert cli("inspect", deployment.config, "--json").json["classes"]["poison"] == 10
        cli("restore", deployment.config, "good.npz")
        worker.holds(good)
        deployment.send([*traffic.records(600), {"id": poison[0]["id"], "label": "good"}])
        traffic.final[poison[0]["id"]] = poison[0], "good"
        settle(deployment, [worker], 2)
        worker.stop()
    traffic.check(deployment)
    cli("export", deployment.config, "earlier.npz", "--before", f"{time.time() - moment}s")
    assert cli("inspect", "earlier.npz", "--json").json["labels_seen"] == good
    (deployment.directory / "ask.jsonl").write_text('{"size": 14}')
    (answer,) = cli("predict", deployment.config, "ask.jsonl").lines
    assert answer["probabilities"] == deployment.model().predict_proba_one({"size": 14})


def test_a_disagreeing_config_is_refused_until_it_is_made_the_clusters(deploy, cli):
    deployment = deploy(kafka=CLUSTER, features=FEATURES, feedback={})
    deployment.send([{"id": 1, "size": 1, "colour": "red", "label": "a"}, {"id": 2, "size": 2, "label": "a"}])
    cli("run", deployment.config, *RUN)
    deployment.configure(features={"colour": "categorical"})
    assert 'features.colour was absent and is now "categorical"' in cli("run", deployment.config, *RUN, code=3).err
    deployment.send([{"id": 3, "colour": "red", "label": "a"}, {"id": 1, "retract": True}])
    cli("run", deployment.config, *RUN, "--reconfigure")
    model = cli("inspect", deployment.config, "--json").json
    assert model["classes"] == {"a": 2}
    assert model["features"]["colour"]["classes"]["a"]["commonest"] == {"red": 1}, "it never learned the first red"


@pytest.mark.parametrize(
    ("topic", "partitions", "settings", "complaint"),
    [("lessons", 2, {}, "1 partition(s), not 2"), ("checkpoints", 2, {}, "cleanup.policy = compact")],
)
def test_existing_internal_topics_are_checked(deploy, cli, topic, partitions, settings, complaint):
    deployment = deploy(kafka=CLUSTER, **SIZE)
    deployment.create(f"{deployment.name}-{topic}", partitions, **settings)
    assert complaint in cli("run", deployment.config, *RUN, code=2).err


def test_a_large_checkpoint_survives_compaction_and_a_kill_while_it_is_written(deploy, cli):
    rng, classes = random.Random(0), [f"c{k}" for k in range(16)]
    model = Classifier({"note": "text"}, method="textbook")
    notes = [" ".join(f"w{rng.getrandbits(40)}" for _ in range(1000)) for _ in range(130)]
    model.learn_many([{"note": note} for note in notes], [classes[i % 16] for i in range(130)])
    deployment = deploy(features={"note": "text"}, model={"method": "textbook"}, kafka=CLUSTER)
    deployment.configure(state={"checkpoint_seconds": 0.2, "keep_days": 0})
    deployment.configure(kafka={"properties": QUICK | {"transaction.timeout.ms": 8000}})
    model.save(path := deployment.directory / "large.npz")
    assert path.stat().st_size > 20e6
    cli("restore", deployment.config, path)
    checkpoints = deployment.partition(f"{deployment.name}-checkpoints")
    labels, caught = 0, False
    with deployment.start() as worker:
        while not caught:  # frozen in the act, after two whole checkpoints that compaction can work on
            worker.signal(signal.SIGCONT)
            worker.until(lambda: checkpoints.end(settled=True) == checkpoints.end(settled=False) > 0, "a checkpoint")
            before, labels = checkpoints.end(settled=False), labels + 1
            deployment.send([{"note": "one more", "label": "c0"}])
            while checkpoints.end(settled=False) < before + 2:
                assert worker.child.poll() is None and labels < 20, worker.log
            worker.signal(signal.SIGSTOP)
            caught = labels >= 2 and checkpoints.end(settled=True) < checkpoints.end(settled=False)
    wait_for(lambda: next(deployment.messages(checkpoints.topic)).offset() > 0, "compaction")
    wait_for(lambda: checkpoints.end(settled=True) == checkpoints.end(settled=False), "the broker to abort")
    deployment.partition(f"{deployment.name}-lessons").delete_before(45)  # the restore: only a checkpoint can serve now
    model.learn_many([{"note": "one more"}] * labels, ["c0"] * labels)
    assert deployment.model().predict_proba_one({"note": notes[5][:40] + " more"}) == model.predict_proba_one(
        {"note": notes[5][:40] + " more"}
    )


def test_a_new_owner_remembers_what_the_last_one_did(deploy, cli):
    deployment = deploy(kafka=CLUSTER, events={"classes": ["a", "b"]}, feedback={"window": 6, "wait": 50}, **SIZE)
    deployment.send([{"id": "waits", "label": "a"}, {"id": "reused", "size": 1, "label": "a"}])
    cli("run", deployment.config, *RUN)
    deployment.send([{"id": number, "size": 0} for number in range(10)])
    deployment.send([{"id": "mended", "size": 100, "label": "typo"}, {"id": "mended", "size": 3}])
    deployment.send([{"id": "reused", "size": 5, "retract": "false"}])
    cli("run", deployment.config, *RUN)
    deployment.send([{"id": "mended", "label": "a"}, {"id": "reused", "label": "a"}, {"id": "waits", "size": 7}])
    assert "3 joined" in cli("run", deployment.config, *RUN).err
    learned = cli("inspect", deployment.config, "--json").json["features"]["size"]["classes"]["a"]
    assert (learned["count"], learned["mean"]) == (4, 4)


def test_resetting_a_feature_needs_no_other_edit(deploy, cli):
    deployment = deploy(kafka=CLUSTER, features=FEATURES)
    deployment.send([{"size": 1, "shift": "night", "label": "a"}])
    cli("run", deployment.config, *RUN)
    cli("run", deployment.config, *RUN, "--reset-feature", "shift")
    features = cli("inspect", deployment.config, "--json").json["features"]
    assert (features["shift"]["size"], features["size"]["classes"]["a"]["count"]) == (0, 1)


@pytest.mark.parametrize("mode", MODES)
def test_batches_that_are_cut_short_lose_and_double_nothing(deploy, cli, monkeypatch, mode):
    put_back = cut_batches_short(monkeypatch, KafkaSession if mode == "single" else ClusterSession)
    deployment = deploy(partitions=2, kafka=MODES[mode], **TEXTBOOK)
    traffic = Traffic()
    deployment.send(traffic.records(40))
    cli("run", deployment.config, *RUN)
    assert put_back.call_count > 5
    traffic.check(deployment)
