"""`retrain` beside a running worker, and `export --history`, on a real broker."""

import subprocess
import time

import orjson
import pytest

from streamnb import Classifier
from tests.service.test_export_history import late
from tests.service.test_retraining import BEFORE, EVENT, NEW, OLD, OTHER
from tests.support import forum
from tests.support.commands import STREAMNB, write_config
from tests.support.deployment import Deployment
from tests.support.live_stream import MODES


def exported(deployment, option):
    deployment.command("export", "out.jsonl", option)
    return list(map(orjson.loads, (deployment.directory / "out.jsonl").read_bytes().splitlines()))


def test_a_worker_is_retrained_in_mid_stream_and_across_kills(broker, tmp_path):
    tables = forum.TABLES | OLD | {"http": {"api": True}, "state": {"checkpoint_seconds": 3600}}
    deployment = Deployment(broker, tmp_path, partitions=2, **tables)
    deployment.send(BEFORE)
    final = {each["id"]: each["label"] for each in BEFORE[:200]} | {"q-170": "spam", "q-172": "ham"}
    coming = forum.comments(10**6, 1, prefix="d")
    sent = []

    def send_some():
        """A new event with a late label, and a correction of an old one."""
        event, old = next(coming), f"c{len(sent) % 200}"
        final[event["id"]], final[old] = event.pop("label"), OTHER[final[old]]
        sent.append(event["id"])
        deployment.send([event, *({"id": name, "label": final[name]} for name in (event["id"], old))])
        time.sleep(0.05)

    def retrain():
        return subprocess.Popen([*STREAMNB, "retrain", deployment.config], cwd=tmp_path)

    def stream_until(condition):
        deadline = time.monotonic() + 240
        while not condition():
            assert time.monotonic() < deadline, "gave up waiting for `retrain`"
            send_some()

    with deployment.start() as worker:
        worker.holds(202)
        write_config(deployment.config, **deployment.tables | NEW)
        codes = []

        def ask_and_see_if_done():
            codes.append(worker.request("POST", "/v1/predict", EVENT)[0])
            return command.poll() is not None

        with retrain() as command:
            stream_until(ask_and_see_if_done)
        assert command.returncode == 0 and set(codes) == {200} and "took up the retrained model" in worker.log
        for _ in range(10):
            send_some()
        worker.holds(len(final))
    with deployment.start() as worker:  # it replays under the new config
        worker.holds(len(final))
        with retrain() as command:
            stream_until(lambda: any(tmp_path.glob("*.state/retraining-*/terms")) or command.poll() is not None)
            worker.kill()
            stream_until(lambda: command.poll() is not None)
        assert command.returncode == 0
    deployment.drain()
    standing = exported(deployment, "--labels")
    assert {each["id"]: each["label"] for each in standing} == final
    fresh = Classifier(NEW["features"], method="textbook", classes=["ham", "spam"])
    fresh.learn_many(standing, [each["label"] for each in standing])
    assert deployment.model().predict_proba_one(EVENT) == pytest.approx(fresh.predict_proba_one(EVENT))
    predicted = deployment.predicted()
    assert set(predicted.values()) == {1} and predicted.keys() >= set(sent)


def test_a_clusters_history_goes_by_its_records_timestamps(broker, tmp_path):
    deployment = Deployment(broker, tmp_path, "confluent", 3, kafka=MODES["cluster"], **forum.TABLES)
    records = [*forum.comments(20, 2, prefix="h"), *late(150, 30)]
    start = time.time_ns() // 10**6 - 10**6
    for number, record in enumerate(records):
        deployment.enqueue([record], timestamp=start + 10 * number)
    deployment.send([])
    deployment.drain()
    assert exported(deployment, "--history") == records
