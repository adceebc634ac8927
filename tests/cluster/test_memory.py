"""A backlog that is small on the broker and huge once unpacked must fit in the manifests' 1 GiB, with room to spare."""

import re
import time
from functools import partial
from pathlib import Path

import orjson
import pytest
from confluent_kafka import Producer

from tests.support.deployment import Deployment

MIB = 2**20
MOST_MIB = 850
SIZE = {"features": {"size": "number"}}
LARGE = 4 * MIB - 100

pytestmark = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux's /proc")


@pytest.fixture
def deploy(broker, tmp_path, client):
    """With the product's own timeouts, since the lone broker's quick ones are too short for records so large."""

    def make(**tables):
        deployment = Deployment(broker, tmp_path, client, **tables)
        deployment.configure(kafka={"properties": {}})
        return deployment

    return make


def peak_mib(worker):
    status = Path(f"/proc/{worker.child.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) // 1024


def send_padded(deployment, count, padding=0, header=0, batch_bytes=MIB):
    """Event `n` has the timestamp `n`, a little while ago, and they go to the partitions in turn."""
    sizes = {"message.max.bytes": 2 * max(LARGE, batch_bytes), "batch.size": batch_bytes, "linger.ms": 200}
    producer = Producer(deployment.connection | sizes | {"compression.type": "zstd", "enable.idempotence": True})
    partitions = len(deployment.partitions(deployment.input))
    headers = [("trace", b"x" * header)] if header else []
    began = int(time.time() - 600) * 1000
    for number in range(count):
        value = orjson.dumps({"id": number, "size": number, "label": number % 2, "padding": "x" * padding})
        producer.produce(deployment.input, value, None, number % partitions, timestamp=began + number, headers=headers)
        if (number + 1) * (padding + header) % (256 * MIB) < padding + header:
            assert producer.flush(300) == 0
    assert producer.flush(300) == 0


def run_until_it_holds(deployment, labels):
    """Ends with a kill, so that another run must replay it all."""
    with deployment.start() as worker:
        worker.until(lambda: worker.metric("model_labels") == labels, f"{labels} labels", 600)
        worker.ready()
        print(f"peak: {peak_mib(worker)} MiB")
        assert peak_mib(worker) < MOST_MIB
        return worker.log


def check_order(deployment, count):
    assert sorted((each["labels_seen"], each["id"]) for each in deployment.predictions()) == [
        (number, number) for number in range(count)
    ]


def test_huge_events_on_one_partition(deploy):
    check_huge_events(deploy, 1)


def test_huge_events_on_many_partitions_of_three_brokers(deploy_with, client):
    """Each broker's fetch is unpacked beside the others'."""
    check_huge_events(partial(deploy_with, client), 200)


def check_huge_events(deploy, partitions):
    """They are read in order, and replayed."""
    deployment = deploy(partitions=partitions, **SIZE, output={"labeled": True}, state={"checkpoint_seconds": 3600})
    deployment.create(deployment.output)
    deployment.create(deployment.dead)
    send_padded(deployment, 200, padding=LARGE)
    run_until_it_holds(deployment, 200)
    check_order(deployment, 200)
    assert "replayed 200 records" in run_until_it_holds(deployment, 200)


def test_many_small_records_in_large_batches(deploy):
    deployment = deploy(partitions=30, **SIZE)
    send_padded(deployment, 100_000, padding=10_000, batch_bytes=8 * MIB)
    run_until_it_holds(deployment, 100_000)


def test_huge_headers(deploy):
    deployment = deploy(partitions=3, **SIZE)
    send_padded(deployment, 1200, header=MIB)
    run_until_it_holds(deployment, 1200)


def test_a_cluster_learns_huge_events_and_rebuilds_its_ledger_from_them(deploy):
    deployment = deploy(partitions=3, **SIZE, feedback={}, kafka={"cluster": True})
    send_padded(deployment, 200, padding=LARGE)
    for _ in range(2):
        run_until_it_holds(deployment, 200)
