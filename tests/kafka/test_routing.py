"""A cluster whose producers disagree about partitions, or whose input gains some, with no setting for either."""

import random
import time
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from tests.kafka.test_worker import RUN
from tests.support.commands import as_bytes
from tests.support.traffic import TEXTBOOK, Traffic

CLUSTER = {"cluster": True}


def send_with_crc32(deployment, records):
    """As confluent-kafka does by default. `Deployment.send` uses murmur2, as Java does."""
    producer = Producer(deployment.connection | {"partitioner": "consistent_random"})
    for record in records:
        producer.produce(deployment.input, as_bytes(record), key=record["id"])
    assert producer.flush(120) == 0


def send_with_no_key(deployment, records):
    partitions = deployment.partitions(deployment.input)
    rng = random.Random(len(records))
    for record in records:
        deployment.enqueue([record], key=None, partition=rng.choice(partitions))
    deployment.send([])


def asked(traffic, count):
    events = [traffic.event() for _ in range(count)]
    traffic.unlabeled.update(event["id"] for event in events)
    return events


def labels_for(traffic, events, label=None):
    for event in events:
        traffic.final[event["id"]] = event, label or ("bad" if event["size"] > 11 else "good")
    return [{"id": event["id"], "label": traffic.final[event["id"]][1]} for event in events]


def orders_for(traffic, events, order):
    for event in events:
        traffic.final.pop(event["id"], None)
    return [{"id": event["id"], order: True} for event in events]


def wait_until_shared(workers, deployment):
    def is_shared():
        lags = [worker.samples("consumer_lag_records") for worker in workers]
        shares = [
            [each.labels["partition"] for each in lag if each.labels["topic"] == deployment.input] for lag in lags
        ]
        return all(shares) and sorted(int(n) for share in shares for n in share) == deployment.partitions(
            deployment.input
        )

    for worker in workers:
        worker.until(is_shared, "the partitions to be shared")


@pytest.mark.gate
def test_all_feedback_finds_its_event_through_a_kill_and_a_new_partition(deploy, cli):
    deployment = deploy(partitions=4, kafka=CLUSTER, **TEXTBOOK)
    verdicts = f"{deployment.name}-verdicts"
    deployment.create(verdicts, 3)
    deployment.configure(kafka={"input_topics": [deployment.input, verdicts]})
    traffic = Traffic()
    events = asked(traffic, 600)
    with ExitStack() as stack:
        workers = [stack.enter_context(deployment.start()) for _ in range(2)]
        wait_until_shared(workers, deployment)
        send_with_crc32(deployment, labels_for(traffic, events[:50]))
        workers[0].until(lambda: sum(each.metric("waiting_labels") for each in workers) == 50, "the early labels")
        deployment.send(events[:550])
        send_with_crc32(deployment, labels_for(traffic, events[50:150]))
        send_with_no_key(deployment, labels_for(traffic, events[150:250]))
        deployment.send(labels_for(traffic, events[250:300]), verdicts)
        whole = [event | label for event, label in zip(events[300:400], labels_for(traffic, events[300:400]))]
        for send in (send_with_crc32, send_with_no_key, send_with_crc32):
            send(deployment, whole)
        for worker in workers:
            worker.holds(400)

        send_with_no_key(deployment, labels_for(traffic, events[:400:5], "odd"))
        send_with_no_key(deployment, labels_for(traffic, events[400:450]))
        workers[0].kill()
        send_with_crc32(deployment, orders_for(traffic, events[1:450:10], "retract"))
        send_with_no_key(deployment, orders_for(traffic, events[2:500:10], "erase"))
        deployment.add_partition(deployment.input)
        workers[0] = stack.enter_context(deployment.start())
        deployment.send(events[550:], partition=4)
        send_with_no_key(deployment, labels_for(traffic, events[500:]))
        wait_until_shared(workers, deployment)
        for worker in workers:
            worker.holds(len(traffic.final))
            worker.stop()
    cli("run", deployment.config, *RUN)
    traffic.check(deployment)
    for erased in (events[2], events[492]):
        assert "erased 0 events" in cli("erase", deployment.config, "--where", f"id={erased['id']}", code=None).err


def test_workers_that_race_through_a_backlog_keep_its_order(deploy):
    """A label may not wait at all, and yet finds its event. A correction may be read before its label."""
    deployment = deploy(partitions=3, kafka=CLUSTER, **TEXTBOOK | {"feedback": {"wait": 0}})
    traffic = Traffic()
    events = asked(traffic, 1000)
    records = [*events, *labels_for(traffic, events, "first"), *labels_for(traffic, events[::2], "second")]
    records += [*labels_for(traffic, events[::4], "first"), *orders_for(traffic, events[::7], "retract")]
    rng = random.Random(0)
    long_ago = int(time.time() - 86_400) * 1000
    for number, record in enumerate(records):
        deployment.enqueue([record], key=None, partition=rng.randrange(3), timestamp=long_ago + number)
    deployment.send([])
    with deployment.start("--until-end") as first, deployment.start("--until-end") as second:
        assert (first.wait(), second.wait()) == (0, 0)
    traffic.check(deployment)
