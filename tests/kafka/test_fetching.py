"""The confluent client's fetches, on a real broker: few round trips for small batches, and none that unpacks a bomb."""

import time
from contextlib import closing

import orjson
from confluent_kafka import Producer

from streamnb.transports.kafka import confluent
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.reader import Reader
from tests.support.deployment import Deployment

PARTITIONS = 24
SMALL = b"x" * 1000


def send(deployment, values, **options):
    producer = Producer(deployment.connection | {"message.max.bytes": 2**23, "enable.idempotence": True} | options)
    for number, value in enumerate(values):
        producer.produce(deployment.input, value, partition=number // 2 % PARTITIONS)
    assert producer.flush(120) == 0


def read(deployment, monkeypatch):
    """Returns each record's place and size, and the number of fetches that librdkafka says it made."""
    fetches = {}

    def note(text):
        statistics = orjson.loads(text)
        fetches[statistics["name"]] = sum(each["req"].get("Fetch", 0) for each in statistics["brokers"].values())

    def counting(options, make=confluent.Consumer):
        return make(options | {"statistics.interval.ms": 20, "stats_cb": note})

    monkeypatch.setattr(confluent, "Consumer", counting)
    settings = KafkaSettings.read(deployment.tables["kafka"])
    client = confluent.Confluent(settings, deployment.name)
    with closing(client.admin()) as admin, closing(client.consumer(None)) as consumer:
        ends = admin.ends([(deployment.input, number) for number in range(PARTITIONS)])
        batches = Reader(consumer, dict.fromkeys(ends, 0), ends).read_to(ends, lambda: None)
        found = [(each.partition, each.offset, len(each.value)) for batch in batches for each in batch]
        time.sleep(0.05)
        consumer.poll(0, 1)
    assert sorted(place[:2] for place in found) == [(p, n) for (_, p), end in sorted(ends.items()) for n in range(end)]
    return found, sum(fetches.values())


def test_a_backlog_of_small_batches_takes_few_round_trips(broker, tmp_path, monkeypatch):
    deployment = Deployment(broker, tmp_path, "confluent", PARTITIONS)
    send(deployment, [SMALL] * 12_000, **{"batch.num.messages": 2})
    _, fetches = read(deployment, monkeypatch)
    assert 0 < fetches < 12_000 // 30, "narrow fetches alone would bring under 8 records each"


def test_wide_fetches_give_way_to_batches_that_are_large_or_unpack_to_much(broker, tmp_path, monkeypatch):
    deployment = Deployment(broker, tmp_path, "confluent", PARTITIONS)
    for large, options in [(b"x" * 2**22, {"compression.type": "zstd"}), (b"x" * 2**19, {})]:
        send(deployment, [SMALL] * 4800, **{"batch.num.messages": 2})
        send(deployment, [large] * 12, **options)
    refusals = []
    refuse = confluent.FetchWidth.refuse
    monkeypatch.setattr(confluent.FetchWidth, "refuse", lambda self: refusals.append(refuse(self)))
    found, _ = read(deployment, monkeypatch)
    assert refusals and sum(size > len(SMALL) for *_, size in found) == 24
