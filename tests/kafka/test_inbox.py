"""The API, the review topic, `erase` and `retrain` on a real broker, as one worker and as a cluster."""

from contextlib import ExitStack

import orjson
import pytest

from tests.support import forum
from tests.support.deployment import CLIENTS, Deployment
from tests.support.live_stream import MODES

EVENT = {"id": "new", "text": "win free cash", "author": "user1"}
CASES = [("single", "kafka-python"), ("cluster", "confluent"), ("cluster", "kafka-python")]


@pytest.mark.parametrize(("mode", "client"), CASES)
def test_the_api_feeds_the_stream_through_its_own_topic(broker, tmp_path, mode, client):
    deployment = Deployment(broker, tmp_path, client, 2, kafka=MODES[mode], http={"api": True}, **forum.TABLES)
    deployment.configure(review={"budget": 0.3, "topic": f"{deployment.name}-review"})
    deployment.send(forum.comments(200))
    with ExitStack() as stack:
        workers = [stack.enter_context(deployment.start()).ready() for _ in range(1 if mode == "single" else 2)]
        for worker in workers:
            worker.holds(200)
        events = list(forum.comments(40, 1, labeled=False, prefix="n"))
        answers = workers[0].ready().post("/v1/predict?remember=true", events)
        workers[0].until(lambda: len(deployment.predictions()) == 40, "the predictions")
        workers[-1].ready().post("/v1/events", [{"id": each["id"], "label": "ham"} for each in events])
        workers[0].kill()
        workers[0] = stack.enter_context(deployment.start())
        for worker in workers:
            worker.holds(240)
        assert len({str(worker.ready().post("/v1/predict", EVENT)["probabilities"]) for worker in workers}) == 1
    streamed = {each["id"]: each for each in deployment.predictions()}
    assert len(deployment.predictions()) == 40 and len(list(deployment.messages(deployment.input))) == 200
    assert [streamed[each["id"]]["probabilities"] for each in answers] == [each["probabilities"] for each in answers]
    reviewed = {orjson.loads(each.value())["id"] for each in deployment.messages(f"{deployment.name}-review")}
    assert reviewed and reviewed == {name for name, each in streamed.items() if each.get("review")}


@pytest.mark.parametrize(("mode", "client"), CASES)
def test_erasure_holds_through_a_restart_and_retraining(broker, tmp_path, mode, client):
    deployment = Deployment(
        broker, tmp_path, client, 2, kafka=MODES[mode], state={"checkpoint_seconds": 3600}, **forum.TABLES
    )
    # With another partitioner than the inbox's, so that an erasure must follow its event.
    deployment.send([*forum.comments(100), *forum.quentins()], partition=1)
    with deployment.start() as worker:
        worker.holds(102)
        assert "erased 4 events" in deployment.command("erase", "--where", "author=Quentin").err
        worker.holds(100)
    deployment.send([{"id": "q-173", "label": "spam"}, {"id": "awaiting", "text": "hello"}], partition=1)
    deployment.drain()
    deployment.configure(features={"text": {"type": "text", "ngrams": 2}})
    assert "retrained on 100 labels" in deployment.command("retrain").err
    deployment.send([{"id": "awaiting", "label": "ham"}, {"id": "c1", "retract": True}], partition=1)
    assert "1 joined, 1 retracted" in deployment.drain().err
    deployment.command("export", "labels.jsonl", "--labels")
    deployment.command("export", "model.npz")
    assert len((tmp_path / "labels.jsonl").read_bytes().splitlines()) == 100
    assert not forum.secrets_in(tmp_path / "labels.jsonl", tmp_path / "model.npz")


def test_a_killed_workers_events_can_be_erased(broker, tmp_path):
    deployment = Deployment(broker, tmp_path, state={"checkpoint_seconds": 3600}, **forum.TABLES)
    deployment.send([*forum.comments(100), *forum.quentins()])
    with deployment.start() as worker:
        worker.holds(102)
    assert "erased 4 events" in deployment.command("erase", "--where", "author=Quentin").err
    assert not forum.secrets_in(tmp_path / f"{deployment.name}.state")
    assert "the model holds 100 labels" in deployment.drain().err


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.gate
def test_the_first_erasure_stalls_no_worker_of_a_cluster(broker, tmp_path, client):
    """It creates the inbox, which the workers must take up without starting afresh."""
    deployment = Deployment(broker, tmp_path, client, 2, kafka=MODES["cluster"], **forum.TABLES)
    deployment.send([*forum.comments(100), *forum.quentins()])
    with ExitStack() as stack:
        workers = [stack.enter_context(deployment.start()) for _ in range(2)]
        for worker in workers:
            worker.holds(102)
            worker.until(lambda: len(worker.samples("consumer_lag_records")) == 1, "its share")  # noqa: B023
        assert "erased 4 events" in deployment.command("erase", "--where", "author=Quentin").err
        deployment.send(forum.comments(20, prefix="later"))
        for worker in workers:
            worker.holds(120)
            assert "recovering" not in worker.ready().log


def test_init_drafts_from_a_topic_and_commits_nothing(deploy, cli):
    deployment = deploy(partitions=2)
    deployment.send({"op": "c", "before": None, "after": each, "source": {}} for each in forum.comments(200))
    own = {"kafka": deployment.tables["kafka"]}
    drafted = cli("init", forum.write_config("connection.toml", **own), "--label", "label").out
    assert 'unwrap = "debezium"' in drafted and deployment.committed() == 0
    deployment.config.write_text(drafted)
    assert "200 learned" in deployment.drain().err
