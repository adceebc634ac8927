"""A worker gets past a slow broker, says why when it cannot, and only asks for a restart if one might help."""

import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from functools import cache
from itertools import product

import pytest

from streamnb.config import load_config
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.factory import make_client
from tests.support.commands import side_by_side
from tests.support.deployment import CLIENTS

SIZE = {"features": {"size": "number"}}
# Kafka's API keys
FETCH = 1
METADATA = 3
FIND_COORDINATOR = 10
JOIN_GROUP = 11
SYNC_GROUP = 14
SASL_HANDSHAKE = 17
INIT_PRODUCER_ID = 22
SASL_AUTHENTICATE = 36
# The real command, with its long deadlines cut to seconds.
IMPATIENT = """
from streamnb.cli import main
from streamnb.deployment import kafka_connections as connections
from streamnb.worker import liveness
liveness.Liveness.allow_for = lambda *_: None
liveness.DEADLINE_S = {deadline}
liveness.STALLED_AFTER_S = 1
connections.JOIN_TIMEOUT_S = 0
connections.FETCH_TIMEOUT_S = 2
main()
"""
# Asks for a group's members with too short a deadline, and then again with the same client.
ASKS_TWICE = """
import sys, time
from pathlib import Path
from streamnb.config import load_config
from streamnb.transports.kafka import confluent
from streamnb.transports.kafka.client import RecoverableError
config = load_config(Path(sys.argv[1]))
admin = confluent.Confluent(config.kafka, config.name).admin()
usual, confluent.REQUEST_TIMEOUT_S = confluent.REQUEST_TIMEOUT_S, 1
try:
    admin.members(config.name)
except RecoverableError:
    print("timed out")
confluent.REQUEST_TIMEOUT_S = usual
print(admin.members(config.name))
time.sleep(1)
"""


def impatient(deadline):
    return [sys.executable, "-c", IMPATIENT.format(deadline=deadline)]


def api_key(request):
    return int.from_bytes(request[4:6])


def on_every_request(kafka, hook):
    for proxy in kafka.networks[0].proxies:
        proxy.on_request = hook


@pytest.fixture
def proxied(kafka, deploy_with):
    """Its client id, which every request carries, is its name."""

    def deploy(client):
        deployment = deploy_with(client, **SIZE, kafka={"bootstrap_servers": kafka.networks[0].bootstrap})
        deployment.set_properties({"client.id": deployment.name})
        return deployment

    return deploy


def test_a_join_whose_metadata_comes_late_and_whose_syncs_are_slow(kafka, proxied, client):
    """Late metadata begins a second rebalance, and a slow SyncGroup makes a poll end in the middle of it.

    librdkafka sends no SyncGroup without metadata. So all requests are held to one deadline: if each were held for
    a session timeout of its own, no join could ever finish.
    """
    deployment = proxied(client)
    producer_is_open = threading.Event()
    has_synced = threading.Event()
    deadline = cache(lambda: time.monotonic() + 10)  # from the first that is held

    def delay(request):
        if api_key(request) == INIT_PRODUCER_ID:
            producer_is_open.set()
        elif api_key(request) == SYNC_GROUP:
            if has_synced.is_set():
                time.sleep(0.4)
            has_synced.set()
        elif api_key(request) == METADATA and producer_is_open.is_set() and is_consumers(request):
            has_synced.wait(deadline() - time.monotonic())

    def is_consumers(request):
        """The admin client's also ask for the authorized operations."""
        return deployment.input.encode() in request and request[-2:] == b"\0\0"

    on_every_request(kafka, delay)
    deployment.send([{"size": 1, "label": "a"}])
    with deployment.start() as worker:
        worker.holds(1)
        assert "gave up joining" not in worker.log


def test_a_coordinator_that_is_found_too_late_does_not_crash_the_confluent_client(kafka, proxied):
    deployment = proxied("confluent")
    deployment.committed()  # so that the group has a coordinator
    deadline = cache(lambda: time.monotonic() + 5)  # from the first that is held

    def delay(request):
        if api_key(request) == FIND_COORDINATOR:
            time.sleep(max(deadline() - time.monotonic(), 0))

    on_every_request(kafka, delay)
    command = [sys.executable, "-c", ASKS_TWICE, deployment.config]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "timed out\n0\n"), done.stderr


@pytest.mark.parametrize("fault", ["refusing", "silent"])
def test_one_broker_that_is_gone_does_not_make_kafka_unreachable(kafka, proxied, client, fault):
    """The others still list it, as just after a crash. Clients pick a broker at random, so this connects many times."""
    config = load_config(proxied(client).config)
    setattr(kafka.networks[0].proxies[0], fault, True)

    def reach(_):
        try:
            topics.connect(make_client(config.kafka, config.name), config.kafka).close()
        except topics.Unreachable as error:
            return str(error)

    assert side_by_side(reach, range(45)) == [None] * 45


def test_a_stall_while_the_brokers_answer_is_named_and_fails_livez(kafka, proxied):
    holds = []  # each a client id, the kind of its requests that is held back, and the event that releases them

    def hold(request):
        for client_id, held, released in holds:
            if api_key(request) == held and client_id in request:
                released.wait(300)

    def check(case):
        client, (held, reason) = case
        deployment = proxied(client)
        released = threading.Event()
        holds.append((deployment.name.encode(), held, released))
        deployment.send([{"size": 1, "label": "a"}])
        with deployment.start(command=impatient(deadline=5)) as worker:
            try:
                worker.until(lambda: (worker.metric("recoveries_total") or 0) > 1, "two failures", 240)
                worker.until(lambda: is_dead(worker, reason), "/livez to fail, and the reason in the metrics")
                worker.until(lambda: f"({reason}): " in worker.log, "the reason in the log")
            finally:
                released.set()
            worker.until(lambda: worker.metric("model_labels") == 1, "the label", 240)
            worker.until(lambda: worker.get("/livez")[0] == 200 and not worker.metric("stalled_seconds"), "health")

    on_every_request(kafka, hold)
    side_by_side(check, product(CLIENTS, [(JOIN_GROUP, "group"), (FETCH, "input")]))


def is_dead(worker, reason):
    return worker.get("/livez")[0] == 503 and worker.metric("stalled_seconds", reason=reason)


def start_each(running, deployments):
    workers = [running.enter_context(each.start(command=impatient(deadline=35))) for each in deployments]
    return [worker.ready() for worker in workers]


def sit_out(worker, is_over):
    """The worker must stay live through an outage that outlasts its deadline, and say why it is not ready."""

    def is_reported():
        assert worker.get("/livez")[0] == 200
        return worker.metric("stalled_seconds", reason="broker") > 50 and is_over(worker)

    worker.until(is_reported, "an outage that outlasts the deadline", 240)
    assert worker.get("/readyz")[0] == 503


def test_brokers_that_are_down_fail_readyz_but_never_livez(kafka, proxied):
    def has_failed_often(worker):
        return worker.metric("recoveries_total") > 3 and "(broker): " in worker.log

    deployments = list(map(proxied, CLIENTS))
    with ExitStack() as running:
        workers = start_each(running, deployments)
        for proxy in kafka.networks[0].proxies:
            proxy.refusing = True
            proxy.cut()
        side_by_side(lambda worker: sit_out(worker, has_failed_often), workers)
        kafka.mend()
        for deployment, worker in zip(deployments, workers):
            deployment.send([{"size": 1, "label": "a"}])
            worker.holds(1)


def test_one_dead_broker_that_holds_the_only_replica_does_not_fail_livez(kafka, deploy_with):
    victim = kafka.nodes[0]
    deployments = [deploy_with(client, **SIZE) for client in CLIENTS]
    for deployment in deployments:
        deployment.create_on(victim, deployment.output)
    with ExitStack() as running:
        workers = start_each(running, deployments)
        victim.kill()
        for deployment in deployments:
            deployment.enqueue([{"size": 1}])
        side_by_side(lambda worker: sit_out(worker, lambda _: "is down" in worker.log), workers)
        kafka.mend()
        side_by_side(wait_for_one_prediction, workers)


def wait_for_one_prediction(worker):
    worker.until(lambda: worker.metric("events_total", outcome="predicted") == 1, "the prediction", 240)


@pytest.mark.parametrize("step", [SASL_HANDSHAKE, SASL_AUTHENTICATE])
def test_a_connection_that_is_lost_while_logging_in_is_no_refusal(kafka, proxied, client, step):
    """A worker exits if it is refused, and tries again if Kafka is unreachable."""
    config = load_config(proxied(client).config)

    def cut(request):
        if api_key(request) == step:
            raise ConnectionResetError

    on_every_request(kafka, cut)
    with pytest.raises(topics.Unreachable):
        topics.connect(make_client(config.kafka, config.name), config.kafka)
