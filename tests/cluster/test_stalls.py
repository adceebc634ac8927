"""A worker gets past a slow broker, says why when it cannot, and only asks for a restart if one might help."""

import sys
import threading
import time

import pytest

SIZE = {"features": {"size": "number"}}
# Kafka's API keys
FETCH = 1
METADATA = 3
JOIN_GROUP = 11
SYNC_GROUP = 14
INIT_PRODUCER_ID = 22
# The real command, with its long deadlines cut to seconds.
IMPATIENT = """
from streamnb.cli import main
from streamnb.runtime import connections, liveness
liveness.Liveness.allow_for = lambda *_: None
liveness.DEADLINE_S = {deadline}
liveness.STALLED_AFTER_S = 1
connections.JOIN_TIMEOUT_S = 0
connections.FETCH_TIMEOUT_S = 2
main()
"""


def impatient(deadline):
    return [sys.executable, "-c", IMPATIENT.format(deadline=deadline)]


def api_key(request):
    return int.from_bytes(request[4:6])


def on_every_request(kafka, hook):
    for proxy in kafka.proxies:
        proxy.on_request = hook


@pytest.fixture
def proxied(kafka, deploy):
    deployment = deploy(**SIZE)
    deployment.configure(kafka={"bootstrap_servers": kafka.proxied})
    return deployment


def test_a_join_whose_metadata_comes_late_and_whose_syncs_are_slow(kafka, proxied):
    """Late metadata begins a second rebalance, and a slow SyncGroup makes a poll end in the middle of it."""
    producer_is_open = threading.Event()
    has_synced = threading.Event()

    def delay(request):
        if api_key(request) == INIT_PRODUCER_ID:
            producer_is_open.set()
        elif api_key(request) == SYNC_GROUP:
            if has_synced.is_set():
                time.sleep(0.4)
            has_synced.set()
        elif api_key(request) == METADATA and producer_is_open.is_set() and is_consumers(request):
            has_synced.wait(10)

    def is_consumers(request):
        """The admin client's also ask for the authorized operations."""
        return proxied.input.encode() in request and request[-2:] == b"\0\0"

    on_every_request(kafka, delay)
    proxied.send([{"size": 1, "label": "a"}])
    with proxied.start() as worker:
        worker.holds(1)
        assert "gave up joining" not in worker.log


@pytest.mark.parametrize(("held", "reason"), [(JOIN_GROUP, "group"), (FETCH, "input")])
def test_a_stall_while_the_brokers_answer_is_named_and_fails_livez(kafka, proxied, held, reason):
    released = threading.Event()
    on_every_request(kafka, lambda request: api_key(request) == held and released.wait(300))
    proxied.send([{"size": 1, "label": "a"}])
    with proxied.start(command=impatient(deadline=5)) as worker:
        try:
            worker.until(lambda: (worker.metric("recoveries_total") or 0) > 1, "two failures", 240)
            worker.until(lambda: is_dead(worker, reason), "/livez to fail, and the reason in the metrics")
            worker.until(lambda: f"({reason}): " in worker.log, "the reason in the log")
        finally:
            released.set()
        worker.until(lambda: worker.metric("model_labels") == 1, "the label", 240)
        worker.until(lambda: worker.get("/livez")[0] == 200 and not worker.metric("stalled_seconds"), "health")


def is_dead(worker, reason):
    return worker.get("/livez")[0] == 503 and worker.metric("stalled_seconds", reason=reason)


def test_brokers_that_are_down_fail_readyz_but_never_livez(kafka, proxied):
    def is_reported():
        assert worker.get("/livez")[0] == 200
        return worker.metric("stalled_seconds", reason="broker") > 50 and worker.metric("recoveries_total") > 3

    with proxied.start(command=impatient(deadline=35)) as worker:
        worker.ready()
        for proxy in kafka.proxies:
            proxy.refusing = True
            proxy.cut()
        worker.until(is_reported, "an outage that outlasts the deadline", 240)
        assert worker.get("/readyz")[0] == 503
        assert "(broker): " in worker.log
        kafka.mend()
        proxied.send([{"size": 1, "label": "a"}])
        worker.holds(1)


def test_one_dead_broker_that_holds_the_only_replica_does_not_fail_livez(kafka, deploy):
    def is_reported():
        assert worker.get("/livez")[0] == 200
        return "is down" in worker.log and worker.metric("stalled_seconds", reason="broker") > 45

    deployment = deploy(**SIZE, kafka={"replication_factor": 1})
    with deployment.start(command=impatient(deadline=35)) as worker:
        worker.ready()
        kafka.leader(deployment.output).kill()
        deployment.enqueue([{"size": 1}])
        worker.until(is_reported, "an outage that outlasts the deadline", 240)
        assert worker.get("/readyz")[0] == 503
        kafka.mend()
        worker.until(lambda: worker.metric("events_total", outcome="predicted") == 1, "the prediction", 240)
