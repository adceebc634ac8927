"""A broker refuses a producer's first batch, as a leader that is not ready does, and then accepts the second.

It has no sequence number from that producer to find the gap by. Only librdkafka sends the second before it has heard of
the first, if that has under five records. It then reports both as delivered.
"""

import threading
import time

import pytest

from tests.support.commands import as_bytes

EVENTS = [{"id": f"event-{number:04}", "size": number} for number in range(20)]


@pytest.fixture
def deployment(kafka, deploy_with):
    proxied = {"bootstrap_servers": kafka.networks[0].bootstrap}
    made = deploy_with("confluent", features={"size": "number"}, kafka=proxied)
    made.set_properties({"batch.num.messages": 1, "compression.type": "none"})  # batches of one, as of large records
    return made


def refuse_first_batch(kafka, topic):
    """The request is made to name a topic that does not exist, which is as much worth a retry as "not the leader"."""
    refused = threading.Event()

    def misaddress(request):
        if EVENTS[0]["id"].encode() in request and not refused.is_set():
            refused.set()
            time.sleep(2)  # for the next batch to be on its way
            return request.replace(topic.encode(), topic[:-1].encode() + b"_", 1)
        return request

    for proxy in kafka.networks[0].proxies:
        proxy.on_request = misaddress
    return refused


def test_a_worker_loses_no_prediction(kafka, deployment):
    deployment.create(deployment.output)
    deployment.send([{"id": "earlier"}], deployment.output)  # a recent broker does find the gap in an empty partition
    deployment.send(EVENTS)
    refused = refuse_first_batch(kafka, deployment.output)
    deployment.drain()
    assert refused.is_set()
    assert [each["id"] for each in deployment.predictions()] == ["earlier", *(each["id"] for each in EVENTS)]


def test_send_does_not_report_success(kafka, deployment):
    deployment.send([{"id": "earlier"}])
    path = deployment.directory / "events.jsonl"
    path.write_bytes(b"\n".join(map(as_bytes, EVENTS)))
    refuse_first_batch(kafka, deployment.input)
    assert f"may not have stored a record of {deployment.input}[0]" in deployment.command("send", path, code=1).err
