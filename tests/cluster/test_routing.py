"""A cluster whose input gains partitions, or whose producers disagree about partitions. One real broker is enough."""

import random
import time
from contextlib import ExitStack
from functools import partial

import pytest
from confluent_kafka import Producer

from tests.kafka.test_worker import RUN, SIZE
from tests.support.commands import as_bytes
from tests.support.deployment import Deployment
from tests.support.traffic import TEXTBOOK, Traffic

CLUSTER = {"cluster": True}
REPARTITION = {"cluster": True, "repartition": True}
ADVICE = "Set repartition = true"


@pytest.fixture
def deploy(broker, tmp_path, client):
    return partial(Deployment, broker, tmp_path, client)


def send_with_crc32(deployment, events):
    """As confluent-kafka does by default. `Deployment.send` uses murmur2, as Java does."""
    producer = Producer(deployment.connection | {"partitioner": "consistent_random"})
    for event in events:
        producer.produce(deployment.input, as_bytes(event), key=event["id"])
    assert producer.flush(120) == 0


def labels_for(traffic, events):
    """Also tells `traffic` of the events, and of their labels."""
    for event in events:
        traffic.unlabeled[event["id"]] = 1
        traffic.final[event["id"]] = event, "bad" if event["size"] > 11 else "good"
    return [{"id": event["id"], "label": traffic.final[event["id"]][1]} for event in events]


def start_two(stack, deployment, topic):
    """Returns once they share the topic's partitions."""
    workers = [stack.enter_context(deployment.start()) for _ in range(2)]
    wait_until_shared(workers, deployment, topic)
    return workers


def wait_until_shared(workers, deployment, topic):
    def is_shared():
        lags = [worker.samples("consumer_lag_records") for worker in workers]
        shares = [[each.labels["partition"] for each in lag if each.labels["topic"] == topic] for lag in lags]
        return all(shares) and sorted(int(n) for share in shares for n in share) == deployment.partitions(topic)

    for worker in workers:
        worker.until(is_shared, "the partitions to be shared")


def wait_until_done(workers, deployment, traffic):
    for worker in workers:
        worker.holds(len(traffic.final))
    workers[0].until(lambda: deployment.predicted().keys() == traffic.unlabeled.keys(), "the predictions")


def test_added_partitions_are_taken_up_and_only_misrouted_labels_bring_a_warning(deploy):
    deployment = deploy(partitions=2, kafka=CLUSTER, **TEXTBOOK)
    traffic = Traffic()
    with ExitStack() as stack:
        workers = start_two(stack, deployment, deployment.input)
        deployment.add_partition(deployment.input)
        newcomer = traffic.event()
        traffic.unlabeled[newcomer["id"]] = 1
        deployment.send([newcomer], partition=2)
        wait_until_done(workers, deployment, traffic)
        wait_until_shared(workers, deployment, deployment.input)

        events = [traffic.event() for _ in range(200)]
        send_with_crc32(deployment, labels_for(traffic, events))
        workers[0].until(lambda: sum(each.metric("waiting_labels") for each in workers) == 200, "the early labels")
        send_with_crc32(deployment, events)
        wait_until_done(workers, deployment, traffic)
        assert [worker.metric("misrouted_labels_total") for worker in workers] == [0, 0]
        assert not any(ADVICE in worker.log for worker in workers)

        events = [traffic.event() for _ in range(200)]
        labels = labels_for(traffic, events)
        deployment.send(labels[:100])
        send_with_crc32(deployment, events)
        deployment.send(labels[100:])

        def all_are_accounted_for():
            misrouted = sum(each.metric("misrouted_labels_total") for each in workers)
            return misrouted > 0 and workers[0].metric("model_labels") + misrouted == 400

        workers[0].until(all_are_accounted_for, "each label to be learned or counted as misrouted")
        assert any(ADVICE in worker.log for worker in workers)

        # The advice is followed while the others still run, and the labels that went astray are learned after all.
        deployment.configure(kafka=REPARTITION)
        deployment.send(traffic.records(500))
        successors = [stack.enter_context(deployment.start()) for _ in range(2)]
        for worker in workers:
            assert worker.wait() == 3
            assert "every worker needs repartition = true" in worker.log
        deployment.send(labels)  # repeats, which must not count again
        send_with_crc32(deployment, labels_for(traffic, [newcomer]))
        wait_until_done(successors, deployment, traffic)
    traffic.check(deployment)


def test_labels_meet_their_events_however_they_are_partitioned(deploy):
    deployment = deploy(partitions=3, kafka=REPARTITION, **TEXTBOOK)
    verdicts = f"{deployment.name}-verdicts"
    deployment.create(verdicts, 2)
    deployment.configure(kafka={"input_topics": [deployment.input, verdicts]})
    traffic = Traffic()
    events = [traffic.event() for _ in range(600)]
    labels = labels_for(traffic, events)
    with ExitStack() as stack:
        workers = start_two(stack, deployment, f"{deployment.name}-repartition")
        send_with_crc32(deployment, events[:500])
        deployment.send(labels[:100])
        deployment.send(labels[100:200], key=None)
        deployment.send(labels[200:300], key="station-7")
        deployment.send([label | {"id": f" {label['id']} "} for label in labels[300:350]], verdicts)
        for label in labels[350:400]:
            deployment.send([{"label": label["label"]}], verdicts, key=label["id"])
        for worker in workers:
            worker.holds(400)
        lagging = {sample.labels["topic"] for each in workers for sample in each.samples("consumer_lag_records")}
        assert lagging == {deployment.input, verdicts, f"{deployment.name}-repartition"}

        deployment.add_partition(deployment.input)
        deployment.add_partition(f"{deployment.name}-repartition")  # by mistake: it must move no id
        deployment.send(events[500:], partition=3)
        deployment.send(labels[400:])
        wait_until_done(workers, deployment, traffic)
    traffic.check(deployment)


def test_repartitioning_shows_in_no_prediction_or_dead_letter(deploy, cli):
    def outputs(kafka):
        deployment = deploy(partitions=3, kafka=kafka, feedback={"wait": 3}, limits={"max_event_bytes": 2**21}, **SIZE)
        source = f"{deployment.name}-source"
        deployment.create(source, 3, **{"max.message.bytes": str(2**23)})
        deployment.configure(kafka={"input_topics": [source]})
        producer = Producer(deployment.connection | {"message.max.bytes": 2**23, "enable.idempotence": True})
        records = [
            ("k", {"id": "never", "label": "a"}),
            (b"\xff\x00", {"id": 1, "size": 1}),
            ("only-a-key", {"size": 2}),
            (None, {"size": 3}),
            ("k", b"{broken"),
            (None, b""),
            ("gone", None),
            (None, {"id": [1], "size": 4}),
            (None, {"id": "large", "size": 5, "padding": "x" * 1_500_000}),
            (None, {"id": "too-large", "size": 6, "padding": "x" * 3_000_000}),
            *((None, {"id": f"e{number}", "size": number}) for number in range(60)),
        ]
        rng = random.Random(0)
        long_ago = int(time.time() - 86_400) * 1000
        for number, (key, value) in enumerate(records):
            headers = [("trace", str(number)), ("streamnb.origin", "the user's own")]
            partition = rng.randrange(3)
            producer.produce(source, as_bytes(value), key, partition, headers=headers, timestamp=long_ago + number)
        assert producer.flush(120) == 0
        cli("run", deployment.config, *RUN)

        def seen(topic):
            found = [(each.headers(), each.key(), each.value()[:1000], each.partition()) for each in messages(topic)]
            return sorted(repr(each).replace(deployment.name, "NAME") for each in found)

        messages = deployment.messages
        return seen(deployment.output), seen(deployment.dead)

    predictions, dead_letters = outputs(REPARTITION)
    assert (len(predictions), len(dead_letters)) == (63, 6)
    assert (predictions, dead_letters) == outputs(CLUSTER)


def test_a_backlog_keeps_its_order(deploy, cli):
    """A label can neither wait for its event nor come long after it, and a correction must follow its label."""
    deployment = deploy(partitions=3, kafka=REPARTITION, feedback={"window": 20, "wait": 0}, **SIZE)
    deployment.create(deployment.output, 1)
    records = []
    for number in range(3000):
        records += [{"id": number, "size": 1}, {"id": number, "label": "first"}, {"id": number, "label": "last"}]
    rng = random.Random(0)
    long_ago = int(time.time() - 86_400) * 1000
    for number, record in enumerate(records):
        deployment.enqueue([record], partition=rng.randrange(3), timestamp=long_ago + number)
    deployment.send([])
    cli("run", deployment.config, *RUN)
    classes = cli("inspect", deployment.config, "--json").json["classes"]
    assert (classes.get("first", 0), classes["last"]) == (0, 3000)
    assert [prediction["id"] for prediction in deployment.predictions()] == list(range(3000))


def test_a_single_worker_hands_over_to_a_cluster_that_repartitions(deploy, cli):
    deployment = deploy(partitions=3, **TEXTBOOK)
    traffic = Traffic()
    early, late = traffic.event(), traffic.event()
    early_label, late_label = labels_for(traffic, [early, late])
    deployment.send([*traffic.records(800), early_label, late])
    cli("run", deployment.config, *RUN)
    deployment.configure(kafka=REPARTITION)
    deployment.send(traffic.records(500))
    assert "over to the cluster" in cli("run", deployment.config, *RUN).err
    cli("export", deployment.config, "good.npz")
    cli("restore", deployment.config, "good.npz")
    deployment.send(traffic.records(500))
    send_with_crc32(deployment, [early, late_label])
    cli("run", deployment.config, *RUN, "--state", "empty")
    traffic.check(deployment)

    deployment.configure(kafka={"repartition": False})
    assert "restore it under a new name" in cli("run", deployment.config, *RUN, code=3).err


def test_start_and_on_gap_apply_to_the_input(deploy, cli):
    deployment = deploy(kafka=REPARTITION | {"start": "latest"}, feedback={}, **SIZE)
    deployment.send([{"id": "before", "size": 1}])
    cli("run", deployment.config, *RUN)
    deployment.send([{"id": name, "size": 1} for name in ("deleted", "kept")])
    deployment.partition(deployment.input).delete_before(2)
    assert f"{deployment.input}[0] now starts at offset 2" in cli("run", deployment.config, *RUN, code=3).err
    deployment.configure(kafka={"on_gap": "continue"})
    cli("run", deployment.config, *RUN)
    deployment.delete(deployment.input)
    deployment.create(deployment.input)
    deployment.send([{"id": "recreated", "size": 1}])
    assert "created again" in cli("run", deployment.config, *RUN).err
    assert "gap" not in cli("run", deployment.config, *RUN).err
    assert [prediction["id"] for prediction in deployment.predictions()] == ["kept", "recreated"]
