"""Each fault ends with every label and prediction exactly once, or with a clear stop that keeps the model."""

import resource
import signal
import sys
import time

import pytest

from tests.kafka.test_worker import RUN, SIZE
from tests.support.deployment import QUICK
from tests.support.live_stream import LiveStream
from tests.support.traffic import TEXTBOOK, Traffic

pytestmark = pytest.mark.gate

# The real command, but the batch that follows the sixth label stalls once it has been learned.
STALLING = """
import time
from streamnb.cli import main
from streamnb.pipeline.pipeline import Pipeline
process, stalls = Pipeline.process, [5]
def stalling(self, batch):
    results = process(self, batch)
    if self.model.labels_seen > 6 and stalls:
        time.sleep(stalls.pop())
    return results
Pipeline.process = stalling
main()
"""


@pytest.fixture
def running(deploy):
    """A worker that has delivered some records since its last checkpoint."""
    deployment, traffic = deploy(partitions=3, **TEXTBOOK), Traffic()
    with deployment.start() as worker:
        deployment.send(traffic.records(1000))
        worker.until(lambda: worker.metric("events_total") == 1000, "the first records")
        yield deployment, traffic, worker
        print(worker.log)


def finish(deployment, traffic, worker):
    deployment.send(traffic.records(500))
    total = sum(1 for _ in deployment.messages(deployment.input))
    worker.until(lambda: deployment.committed() == total, "the last records")
    worker.stop()
    traffic.check(deployment)


def test_sigkill_in_mid_stream(deploy):
    with LiveStream(deploy(partitions=3)) as stream:
        for _ in range(2):
            stream.replace_worker(0)
            stream.catch_up()
        stream.finish()


def test_sigstop_past_the_session_timeout(running):
    deployment, traffic, worker = running
    deployment.send(traffic.records(5000))
    worker.signal(signal.SIGSTOP)
    time.sleep(QUICK["transaction.timeout.ms"] / 1000 + 1)
    worker.signal(signal.SIGCONT)
    finish(*running)
    assert "recovering" in worker.log


def test_a_worker_evicted_for_stalling_commits_nothing(deploy):
    deployment = deploy(**SIZE, output={"labeled": True}, kafka={"properties": QUICK | {"max.poll.interval.ms": 2000}})
    events = [{"id": number, "size": number, "label": number % 2} for number in range(10)]
    with deployment.start(command=[sys.executable, "-c", STALLING]) as worker:
        deployment.send(events[:6])
        worker.holds(6)
        deployment.send(events[6:])
        worker.holds(10)
        worker.stop()
    assert "replayed 6 records" in worker.log, "the stalled batch must have been refused"
    assert [(each["id"], each["labels_seen"]) for each in deployment.predictions()] == [(n, n) for n in range(10)]


def test_a_broker_restart(broker, running):
    if not broker.can_restart:
        pytest.skip("the given broker is not ours to restart")
    deployment, traffic, worker = running
    deployment.send(traffic.records(5000))
    deployment.restart_broker([worker])
    finish(*running)


def test_records_deleted_by_retention(deploy, cli):
    deployment = deploy(**SIZE)
    events = [{"size": number, "label": "a"} for number in range(25)]
    deployment.send(events[:5])
    cli("run", deployment.config, *RUN)
    deployment.send(events[5:])
    deployment.partition(deployment.input).delete_before(20)
    message = cli("run", deployment.config, *RUN, code=3).err
    assert "starts at offset 20, so the records from 5 were deleted" in message and "on_gap" in message
    assert cli("inspect", deployment.config, "--json").json["labels_seen"] == 5
    deployment.configure(kafka={"on_gap": "continue"})
    assert "after a gap" in cli("run", deployment.config, *RUN).err
    assert cli("inspect", deployment.config, "--json").json["labels_seen"] == 10


def test_a_topic_recreated_under_a_running_worker(running, cli):
    deployment, traffic, worker = running
    deployment.delete(deployment.input)
    deployment.create(deployment.input, 3)
    assert worker.wait() in (1, 3), "it stops, whether it finds the topic gone or new"
    traffic.check_model(deployment.model())
    deployment.reconnect()
    deployment.send(traffic.records(1500))  # past the old offsets, so only the topic's id gives it away
    assert "deleted and created again" in cli("run", deployment.config, *RUN, code=3).err
    deployment.configure(kafka={"on_gap": "continue"})
    cli("run", deployment.config, *RUN)
    traffic.check(deployment)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk(running, cli):
    deployment, traffic, worker = running
    resource.prlimit(worker.child.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))  # the checkpoint needs more
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 1 and "storage failed" in worker.log
    deployment.send(traffic.records(500))
    assert "replayed 1,000 records" in cli("run", deployment.config, *RUN).err
    traffic.check(deployment)


def test_a_damaged_checkpoint(deploy, cli):
    deployment, traffic = deploy(features=TEXTBOOK["features"]), Traffic()
    deployment.send([traffic.event() | {"label": "a"} for _ in range(30)])
    cli("run", deployment.config, *RUN)
    (checkpoint,), (earlier,) = (
        list(deployment.directory.glob(f"*.state/{name}")) for name in ("*.sqlite", "models/*")
    )
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b"streamnb-model", b"streamnb-mndel"))
    deployment.send([traffic.event() | {"label": "b"}])
    assert earlier.name in cli("run", deployment.config, *RUN, code=3).err
    cli("restore", deployment.config, earlier)
    cli("run", deployment.config, *RUN)
    assert cli("inspect", deployment.config, "--json").json["classes"] == {"a": 30, "b": 1}
