"""Topics and group offsets as JSON, so that what a release left in Kafka can be put into another broker.

A stored state refers to records by offset, so loading gives every record its old offset. It refers to topics by id,
which only the broker can choose, so the old ids are replaced by the new ones wherever they were stored.

A record is stored as [topic, partition, offset, timestamp, key, value, headers], with its bytes in base64.
"""

import hashlib
import sqlite3
import time
from base64 import b64decode, b64encode
from contextlib import closing, suppress
from itertools import groupby
from operator import itemgetter
from uuid import uuid4
from zlib import crc32

import orjson
from confluent_kafka import Consumer, KafkaException, Producer, TopicCollection, TopicPartition

from tests.support.commands import wait_for

CHUNK_HEADER = "streamnb.chunk"
_TIMEOUT_S = 120


def dump_records(deployment, topic):
    """The committed records, by partition and offset."""
    records = []
    for message in deployment.messages(topic):
        place = [topic, message.partition(), message.offset(), message.timestamp()[1]]
        headers = [[name, _encoded(value)] for name, value in message.headers() or ()]
        records.append([*place, _encoded(message.key()), _encoded(message.value()), headers])
    return sorted(records, key=itemgetter(1, 2))


def dump_group_offsets(deployment, topic):
    """The committed offset of each of the topic's partitions."""
    partitions = [TopicPartition(topic, number) for number in deployment.partitions(topic)]
    with closing(_group_client(deployment)) as consumer:
        return [each.offset for each in consumer.committed(partitions, _TIMEOUT_S)]


def topic_id(deployment, topic):
    """In hexadecimal, as streamnb stores it."""
    found = deployment.admin.describe_topics(TopicCollection([topic]))[topic].result(_TIMEOUT_S).topic_id
    halves = found.get_most_significant_bits(), found.get_least_significant_bits()
    return "".join(f"{half % 2**64:016x}" for half in halves)


def create_cluster_topics(deployment):
    deployment.create(f"{deployment.name}-lessons", 1, **{"cleanup.policy": "delete"})
    deployment.create(f"{deployment.name}-checkpoints", 2, **{"cleanup.policy": "compact"})


def load_input(deployment, records):
    """Their timestamps keep their order, but are brought up to date so that retention spares them."""
    shift = int(time.time() * 1000) - max(map(itemgetter(3), records))
    for _, partition, _, timestamp, key, value, _ in records:
        deployment.producer.produce(
            deployment.input, _decoded(value), _decoded(key), partition=partition, timestamp=timestamp + shift
        )
    assert deployment.producer.flush(_TIMEOUT_S) == 0
    _check_offsets(deployment, deployment.input, records)


def load_chunks(deployment, topic, records, renames):
    """Load one of a cluster's own topics. Each gap in the offsets is made again by a transaction's commit marker."""
    producer = Producer(deployment.connection | {"transactional.id": uuid4().hex, "retry.backoff.ms": 10})
    producer.init_transactions(_TIMEOUT_S)
    for transaction in _transactions(records):
        producer.begin_transaction()
        for _, partition, _, _, key, value, headers in transaction:
            if value is None:  # a tombstone, for a chunk of a longer checkpoint
                producer.produce(topic, None, _decoded(key), partition)
                continue
            chunk = _renamed(_decoded(value), renames)
            if not headers:  # an envelope of the repartition topic
                producer.produce(topic, chunk, None, partition)
                continue
            header = orjson.loads(_decoded(dict(headers)[CHUNK_HEADER]))
            header[-1] = crc32(chunk)
            producer.produce(topic, chunk, _decoded(key), partition, headers={CHUNK_HEADER: orjson.dumps(header)})
        producer.commit_transaction(_TIMEOUT_S)
    _check_offsets(deployment, topic, records)


def load_group_offsets(deployment, topic, offsets):
    partitions = [TopicPartition(topic, number, offset) for number, offset in enumerate(offsets)]

    def commit():
        with suppress(KafkaException):  # a new broker takes a moment to choose the group's coordinator
            return consumer.commit(offsets=partitions, asynchronous=False)

    with closing(_group_client(deployment)) as consumer:
        wait_for(commit, "the group's coordinator")


def rename_in_state(directory, renames):
    """Only the topics' names and ids change, with the checksum that covers them."""
    journal = directory / "journal.jsonl"
    journal.write_bytes(_renamed(journal.read_bytes(), renames))
    with closing(sqlite3.connect(directory / "checkpoint.sqlite")) as database, database:
        facts, digests = database.execute("SELECT facts, digest FROM checkpoint").fetchone()
        facts = _renamed(facts, renames)
        digests = digests[:-16] + hashlib.blake2b(facts, digest_size=16).digest()
        database.execute("UPDATE checkpoint SET facts = ?, digest = ?", (facts, digests))


def _transactions(records):
    """Runs of consecutive offsets in one partition."""

    def run(numbered):
        number, (_, partition, offset, *_) = numbered
        return partition, offset - number

    return [[record for _, record in group] for _, group in groupby(enumerate(records), run)]


def _check_offsets(deployment, topic, records):
    wanted = [record[1:3] for record in records]
    wait_for(lambda: [record[1:3] for record in dump_records(deployment, topic)] == wanted, f"{topic}'s old offsets")


def _group_client(deployment):
    return Consumer(deployment.connection | {"group.id": deployment.name, "enable.auto.commit": False})


def _renamed(data, renames):
    for old, new in renames.items():
        assert len(old) == len(new), "a length may be stored too"
        data = data.replace(old.encode(), new.encode())
    return data


def _encoded(data):
    return None if data is None else b64encode(data).decode()


def _decoded(text):
    return None if text is None else b64decode(text)
