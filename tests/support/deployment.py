"""A config with topics of its own on a broker. It is fed and read with a client that is not the product's adapter."""

import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple
from uuid import uuid4
from zlib import crc32

import orjson
from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.broker import QUICK
from tests.support.commands import STREAMNB, Outcome, Process, as_bytes, wait_for, write_config
from tests.support.traffic import Feedback

__all__ = ["CLIENTS", "QUICK", "Deployment"]

CLIENTS = ["kafka-python", "confluent"]

# For the test's own clients, which must outlast any outage and create nothing by accident.
_OBSERVER = {
    "log_level": 0,
    "metadata.recovery.strategy": "none",
    "reconnect.backoff.max.ms": 1000,
    "allow.auto.create.topics": False,
}
_PRODUCER = {
    "partitioner": "murmur2_random",
    "enable.idempotence": True,
    "message.timeout.ms": 0,
    "queue.buffering.max.messages": 2_000_000,
}


class Partition(NamedTuple):
    admin: AdminClient
    topic: str

    def end(self, settled):
        isolation = IsolationLevel.READ_COMMITTED if settled else IsolationLevel.READ_UNCOMMITTED
        asked = self.admin.list_offsets({TopicPartition(self.topic, 0): OffsetSpec.latest()}, isolation_level=isolation)
        return next(iter(asked.values())).result().offset

    def delete_before(self, offset):
        next(iter(self.admin.delete_records([TopicPartition(self.topic, 0, offset)]).values())).result()


class Deployment:
    def __init__(self, broker, directory, client="kafka-python", partitions=1, **tables):
        """`broker` is a lone broker or a `StockKafka`. On the latter, the workers log in as the user `name`."""
        self._broker = broker
        self.directory = directory
        self.name = f"t{uuid4().hex[:10]}"
        self.input = f"{self.name}-in"
        self.output = f"{self.name}-out"
        self.dead = f"{self.name}-dead-letters"
        self.connection = {"bootstrap.servers": broker.bootstrap} | _OBSERVER
        self.reconnect()
        self.create(self.input, partitions)
        self._first_partitions = partitions
        self.mixes_partitioners = False  # for feedback. A cluster's always are
        self.partitioners = Counter()  # how much feedback each has sent
        kafka = {"input_topics": [self.input], "output_topic": self.output, "client": client}
        self.tables = {"name": self.name, "kafka": broker.client_settings(self.name) | kafka}
        self.configure(**tables)

    def reconnect(self, producer_settings=None):
        self.admin = AdminClient(self.connection)
        self.producer = Producer(self.connection | _PRODUCER | (producer_settings or {}))
        onlooker = {"group.id": self.name, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        self._onlooker = Consumer(self.connection | onlooker)

    def configure(self, **tables):
        """Merges into the config's tables."""
        self.tables |= {name: self.tables.get(name, {}) | table for name, table in tables.items()}
        self.config = write_config(self.directory / "config.toml", **self.tables)

    def set_properties(self, properties):
        """Merges into `[kafka.properties]`, which `configure` would replace, login and all."""
        self.configure(kafka={"properties": self.tables["kafka"]["properties"] | properties})

    def create(self, topic, partitions=1, *, replicas=None, **settings):
        self._create(NewTopic(topic, partitions, replicas or self._broker.replicas, config=settings))

    def create_on(self, node, topic):
        """With one partition, whose only replica is on that node."""
        self._create(NewTopic(topic, 1, replica_assignment=[[node.id]]))

    def _create(self, wanted):
        self.admin.create_topics([wanted])[wanted.topic].result()
        wait_for(lambda: self.partitions(wanted.topic), f"the topic {wanted.topic}")
        self._wait_for_leaders(wanted.topic, range(wanted.num_partitions))

    def _wait_for_leaders(self, topic, partitions):
        """A leader is named before it is ready. It may then refuse a producer's first batch and accept the second."""

        def all_answer():
            with suppress(KafkaException):
                self.partitions(topic)  # librdkafka looks for leaders only in the metadata that it has
                asked = self.admin.list_offsets({TopicPartition(topic, n): OffsetSpec.latest() for n in partitions})
                return all(answer.result().offset >= 0 for answer in asked.values())

        wait_for(all_answer, f"the leaders of {topic}", 300)

    def add_partition(self, topic):
        """It asks again until the producer sees the result, since the controller may be failing over."""

        def partitions():
            with suppress(KafkaException):
                return self.partitions(topic)

        count = len(wait_for(partitions, f"the partitions of {topic}", 300)) + 1

        def add():
            with suppress(KafkaException):
                self.admin.create_partitions([NewPartitions(topic, count)])[topic].result()
            with suppress(KafkaException):
                return len(self.producer.list_topics(topic, 30).topics[topic].partitions) == count

        wait_for(add, "the partition", 300, pause=0.5)
        self._wait_for_leaders(topic, [count - 1])

    def replicas(self, topic):
        """The fewest that any of its partitions has."""
        partitions = self.admin.list_topics(topic, timeout=30).topics[topic].partitions
        return min(len(partition.replicas) for partition in partitions.values())

    def delete(self, topic):
        self.admin.delete_topics([topic])[topic].result()
        wait_for(lambda: not self.partitions(topic), f"the deletion of {topic}")

    def partitions(self, topic):
        return sorted(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def partition(self, topic):
        """The topic's first partition."""
        return Partition(self.admin, topic)

    def send(self, events, topic=None, **options):
        self.enqueue(events, topic, **options)
        assert self.producer.flush(120) == 0

    def enqueue(self, events, topic=None, **options):
        """Like `send`, but does not wait for the broker."""
        is_mixed = (self.mixes_partitioners or self.tables["kafka"].get("cluster")) and not topic
        for event in events:
            key = str(event["id"]) if isinstance(event, dict) and "id" in event else None
            route = {"key": key}
            if is_mixed and isinstance(event, Feedback):
                event, route = self._from_another_producer(event)
            self.producer.produce(topic or self.input, as_bytes(event), **(route | options))
        self.producer.poll(0)

    def _from_another_producer(self, feedback):
        """By murmur2, by CRC32 or with no key, and for some events with all their fields again.

        An event's feedback keeps to one partition, since no order holds between two while a broker is down.
        """
        key = feedback["id"]
        choice = crc32(key.encode() * 2)
        name, route = [
            ("murmur2", {"key": key}),
            ("CRC32", {"key": key, "partition": crc32(key.encode()) % self._first_partitions}),
            ("keyless", {"partition": choice // 6 % self._first_partitions}),
        ][choice % 3]
        self.partitioners[name] += 1
        record = feedback.event | feedback if "label" in feedback and choice // 3 % 2 else feedback
        return record, route | {"timestamp": time.time_ns() // 10**6 + 1}  # later than its event

    def messages(self, topic):
        """Everything that a read_committed reader sees."""
        options = {"group.id": "reader", "enable.auto.commit": False, "enable.partition.eof": True}
        consumer = Consumer(self.connection | options | {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10})
        unfinished = set(self.partitions(topic))
        consumer.assign([TopicPartition(topic, partition, -2) for partition in unfinished])
        deadline = time.monotonic() + 300
        try:
            while unfinished:
                assert time.monotonic() < deadline, f"gave up reading {topic}"
                for message in consumer.consume(10_000, 0.05):
                    if message.error() is None:
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(message.partition())
        finally:
            consumer.close()

    def predictions(self):
        return [orjson.loads(message.value()) for message in self.messages(self.output)]

    def predicted(self):
        return Counter(orjson.loads(message.value())["id"] for message in self.messages(self.output))

    def committed(self, topic=None):
        """Not by the admin client, which segfaults if a restarted broker is not yet the coordinator."""
        topic = topic or self.input

        def ask():
            with suppress(KafkaException):
                return self._onlooker.committed([TopicPartition(topic, n) for n in self.partitions(topic)], 5)

        return sum(max(each.offset, 0) for each in wait_for(ask, "the group's offsets"))

    def command(self, name, *arguments, code=0):
        done = subprocess.run(
            [*STREAMNB, name, self.config, *arguments], capture_output=True, text=True, timeout=240, cwd=self.directory
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return Outcome(done.returncode, done.stdout, done.stderr)

    def drain(self, *arguments, code=0):
        return self.command("run", "--until-end", "--listen", "127.0.0.1:0", *arguments, code=code)

    def start(self, *arguments, **options):
        return Process(self.directory, "run", self.config, *arguments, **options)

    def restart_broker(self, workers):
        """The workers are frozen in mid-stride only while the broker resigns its partitions. A lone broker that
        ends a transaction in that instant never writes its markers; see docs/concepts.md."""
        for worker in workers:
            worker.signal(signal.SIGSTOP)
        time.sleep(0.3)
        self._broker.shut_down()
        try:
            for worker in workers:
                worker.signal(signal.SIGCONT)
            assert all(worker.get("/livez")[0] == 200 for worker in workers)
        finally:
            self._broker.start()
        self.reconnect()

    def model(self):
        from streamnb import Classifier
        from streamnb.admin.models import read_model
        from streamnb.config import load_config

        path = self.directory / "model.npz"
        path.write_bytes(read_model(load_config(self.config)).data)
        return Classifier.load(path)
