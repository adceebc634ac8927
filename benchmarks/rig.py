"""A broker and its load, for the Kafka benchmarks. They read /proc, and so need Linux."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import orjson
from confluent_kafka import Consumer, TopicPartition

from benchmarks.streams import STREAMS, as_lines, require_data, with_late_labels
from tests.support.broker import start_broker
from tests.support.commands import ROOT, STREAMNB, free_port, wait_for
from tests.support.deployment import Deployment

CLIENTS = "kafka-python", "confluent"
_LABEL_DELAY = 6000  # events, which is more than a batch


@cache
def _events():
    return list(map(orjson.loads, as_lines(STREAMS["ai4i2020"].events(), 0.1)))


def endless_records(as_in_the_example):
    """AI4I again and again, under new ids. Its labels are in their rows, or else late."""
    events = (event | {"id": number} for number, event in enumerate(cycle(_events())))
    return with_late_labels(events, _LABEL_DELAY) if as_in_the_example else events


@contextmanager
def running_broker():
    require_data()
    with tempfile.TemporaryDirectory() as directory:
        broker = start_broker(Path(directory))
        try:
            yield broker
        finally:
            broker.stop()


class Arrival(NamedTuple):
    time: float
    partition: int
    value: dict


class Rig:
    """Processes of one contender, reading AI4I events of which a tenth are labeled."""

    def __init__(self, broker, contender, workers=1, partitions=1, as_in_the_example=False, **kafka):
        self._scratch, self._sent, self._children = tempfile.TemporaryDirectory(), 0, []
        client = contender if contender in CLIENTS else CLIENTS[0]
        stream, self._records = STREAMS["ai4i2020"], endless_records(as_in_the_example)
        tables = (stream.example_config if as_in_the_example else stream.config)(stream.events())
        self.deployment = deployment = Deployment(broker, Path(self._scratch.name), client, partitions, **tables)
        if as_in_the_example:
            kafka["alert_topic"] = f"{deployment.name}-alerts"
        deployment.configure(kafka={"properties": {}} | kafka, state={"checkpoint_seconds": 5})
        deployment.create(deployment.output, partitions)
        self._port = free_port() if workers == 1 else 0
        command = [*STREAMNB, "run", deployment.config, "--listen", f"127.0.0.1:{self._port}"]
        if contender not in CLIENTS:
            topics = deployment.name, deployment.input, deployment.output
            command = [sys.executable, "-m", "benchmarks.kafka_peers", contender, broker.bootstrap, *topics]
        self._command, self._workers = command, workers

    def __enter__(self):
        self._children = [
            subprocess.Popen(self._command, cwd=ROOT, stderr=subprocess.DEVNULL) for _ in range(self._workers)
        ]
        wait_for(self._group_is_settled, "the workers to join")
        for _ in range(2):  # warms the processes, and lets a cluster's batches reach full size
            self.backlog(4000 * self._workers)
        return self

    def __exit__(self, *_):
        for child in self._children:
            child.kill()
            child.wait()
        self._scratch.cleanup()

    def _group_is_settled(self):
        (future,) = self.deployment.admin.describe_consumer_groups([self.deployment.name]).values()
        group = None if future.exception() else future.result()
        return group and len(group.members) == self._workers and group.state.name == "STABLE"

    def next_events(self, count):
        self._sent += count
        return list(islice(self._records, count))

    @contextmanager
    def open_page(self):
        """The status page of a lone worker, fetched every two seconds, as a browser does."""
        done = threading.Event()

        def watch():
            while not done.wait(2):
                urlopen(f"http://127.0.0.1:{self._port}/", timeout=30).read()

        with ThreadPoolExecutor() as threads:
            watching = threads.submit(watch)
            try:
                yield
            finally:
                done.set()
            watching.result()

    def _cpu_seconds(self):
        stats = [Path(f"/proc/{child.pid}/stat").read_text().rpartition(")")[2].split() for child in self._children]
        return sum(int(fields[11]) + int(fields[12]) for fields in stats) / os.sysconf("SC_CLK_TCK")

    def _signal(self, number):
        for child in self._children:
            child.send_signal(number)

    def backlog(self, count):
        """Records a second, and CPU microseconds a record, on a backlog that is written while workers are frozen."""
        events = self.next_events(count)
        self._signal(signal.SIGSTOP)
        self.deployment.send(events)
        began, cpu = time.perf_counter(), self._cpu_seconds()
        self._signal(signal.SIGCONT)
        wait_for(lambda: self.deployment.committed() == self._sent, "the backlog", 600)
        seconds = time.perf_counter() - began
        time.sleep(0.2)  # a cluster's last lessons
        return count / seconds, (self._cpu_seconds() - cpu) / count * 1e6

    def steady(self, seconds, rate=1000):
        """Each event with the time it was sent, by id, and what a read_committed reader saw and when."""
        deployment, sent, arrivals, done = self.deployment, {}, [], threading.Event()
        consumer = Consumer(deployment.connection | {"group.id": "watch", "enable.auto.commit": False})
        consumer.assign(
            [TopicPartition(deployment.output, each, -1) for each in deployment.partitions(deployment.output)]
        )

        def watch():
            while not done.is_set():
                if (message := consumer.poll(0.05)) is not None:
                    arrivals.append(Arrival(time.perf_counter(), message.partition(), orjson.loads(message.value())))

        (watcher := threading.Thread(target=watch)).start()
        time.sleep(1.5)
        began = time.perf_counter()
        for number, event in enumerate(self.next_events(seconds * rate)):
            time.sleep(max(began + number / rate - time.perf_counter(), 0))
            if event.keys() != {"id", "label"}:
                sent[event["id"]] = time.perf_counter(), event
            deployment.producer.produce(deployment.input, orjson.dumps(event), str(event["id"]))
        deployment.producer.flush()
        wait_for(lambda: deployment.committed() == self._sent, "the last events")
        time.sleep(0.3)
        done.set()
        watcher.join()
        consumer.close()
        return sent, [each for each in arrivals if each.value["id"] in sent]
