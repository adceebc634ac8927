"""The confluent client on a backlog of small batches from a distant broker, against fetches of a fixed size."""

import logging
import multiprocessing
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import orjson
from confluent_kafka import Producer

from benchmarks.reporting import print_machine, print_table, short, spread
from streamnb.config import load_config
from streamnb.deployment.kafka import KafkaSession
from streamnb.transports.kafka.factory import make_client
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.support.broker import JarBroker
from tests.support.deployment import Deployment
from tests.support.proxy import Proxy

PARTITIONS, EVENTS, ROUNDS = 24, 40_000, 5
DELAY_SECONDS = 0.002  # each way
WAYS = {"1 MiB": {"fetch.max.bytes": 2**20}, "The default": {}, "8 KiB": {"fetch.max.bytes": 2**13}}
_LONGEST_SECONDS = 5


def serve_proxy(port, pipe):
    """In a process of its own, so that it never waits for the worker's interpreter."""
    proxy = Proxy(port)
    pipe.send(proxy.port)
    while True:
        proxy.delay = pipe.recv()


class DistantBroker(JarBroker):
    """It tells its clients to come through a proxy."""

    def start(self):
        port = self._ports["plain"]
        self.delays, other_end = multiprocessing.Pipe()
        multiprocessing.Process(target=serve_proxy, args=(port, other_end), daemon=True).start()
        advertised = "advertised.listeners=PLAINTEXT://127.0.0.1:"
        settings = self._settings.read_text()
        self._settings.write_text(settings.replace(f"{advertised}{port}", f"{advertised}{self.delays.recv()}"))
        super().start()


def events_a_second(deployment, name, properties):
    """From a new worker's first batch to its last."""
    deployment.tables["name"] = name
    deployment.configure(kafka={"properties": properties}, state={"path": name})
    config = load_config(deployment.config)
    status = Status(name)
    batches = []

    def note(results):
        batches.append((time.monotonic(), results.records))
        status.stopping = batches[-1][0] - batches[0][0] > _LONGEST_SECONDS

    local = LocalState(config, status)
    with closing(local.store):
        Worker(KafkaSession(local, make_client(config.kafka, name), status, until_end=True), status, 3600, note).run()
    return sum(count for _, count in batches[1:]) / (batches[-1][0] - batches[0][0])


def measure(broker, directory):
    deployment = Deployment(broker, directory, "confluent", PARTITIONS, features={"size": "number"})
    producer = Producer(deployment.connection | {"batch.num.messages": 2, "queue.buffering.max.messages": 0})
    for number in range(EVENTS):
        event = {"id": number, "size": number % 100, "padding": "x" * 1000}
        producer.produce(deployment.input, orjson.dumps(event), partition=number // 2 % PARTITIONS)
    assert producer.flush(600) == 0
    broker.delays.send(DELAY_SECONDS)
    rounds = [
        [events_a_second(deployment, f"run-{turn}-{way}", each) for way, each in enumerate(WAYS.values())]
        for turn in range(ROUNDS)
    ]
    rows = [
        [name, short(median(each[way] for each in rounds)), spread([each[0] / each[way] for each in rounds])]
        for way, name in enumerate(WAYS)
    ]
    print_table("1 KB events, two to a batch", ["fetch.max.bytes", "Events a second", "Time, × that of 1 MiB"], rows)


if __name__ == "__main__":
    print_machine()
    logging.getLogger("kafka").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        running = DistantBroker(Path(scratch))
        try:
            measure(running, Path(scratch))
        finally:
            running.stop()
