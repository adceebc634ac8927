"""What sharing a model costs: CPU per event for one, two and four workers, and a label's way to all of them."""

import time
from contextlib import ExitStack
from statistics import median

import numpy as np
import orjson

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.rig import CLIENTS, Rig, running_broker
from streamnb.config import load_config
from streamnb.deployment.cluster.replica import Replica, ReplicaMeta
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Record
from streamnb.transports.kafka.chunked import Reassembler

PARTITIONS, ROUNDS = 4, 7
BACKLOG = {"kafka-python": 20_000, "confluent": 60_000}


def learning_cost(rig):
    """CPU microseconds for one worker to apply one label, by applying the rig's lessons here."""
    deployment = rig.deployment
    records = [
        Record("", 0, each.offset(), 0, each.key(), each.value(), each.headers())
        for each in deployment.messages(f"{deployment.name}-lessons")
    ]
    config = load_config(deployment.config)
    Pipeline(config, Model.new(config.spec)).warm_up()
    replica, began = Replica(ReplicaMeta(log="")), time.process_time()
    for message in Reassembler().feed(records):
        replica.apply(message)
    return (time.process_time() - began) / replica.model.labels_seen * 1e6


def label_delay(rig):
    """From sending the nth label until every partition has shown a prediction by a model with n labels."""
    before = sum("label" in orjson.loads(each.value()) for each in rig.deployment.messages(rig.deployment.input))
    sent, arrivals = rig.steady(seconds=10)
    times = np.array([moment for moment, event in sent.values() if "label" in event])[
        :-150
    ]  # the last get no later events
    reached = []
    for partition in range(PARTITIONS):
        seen, moments = np.array(
            [(each.value["labels_seen"], each.time) for each in arrivals if each.partition == partition]
        ).T
        reached.append(
            np.r_[moments, np.inf][np.maximum.accumulate(seen).searchsorted(before + 1 + np.arange(len(times)))]
        )
    return np.percentile(np.max(reached, axis=0) - times, 99) * 1000


def measure(broker, client):
    rows = []
    for workers in 1, 2, 4:
        with ExitStack() as stack:
            single = stack.enter_context(Rig(broker, client, 1, PARTITIONS))
            cluster = stack.enter_context(Rig(broker, client, workers, PARTITIONS, cluster=True))
            alone, shared = np.array(
                [[rig.backlog(BACKLOG[client])[1] for rig in (single, cluster)] for _ in range(ROUNDS)]
            ).T
            per_label = learning_cost(cluster)
            others_learning = 0.1 * per_label * (workers - 1)
            ratios = spread(shared / alone), spread((shared - others_learning) / alone)
            rows.append([workers, short(median(shared)), *ratios, short(per_label), short(label_delay(cluster))])
    header = ["workers", "CPU µs per event", "× a single worker", "less the others' learning", "µs to learn a label"]
    print_table(client, [*header, "label to all workers, p99 ms"], rows)


if __name__ == "__main__":
    print_machine()
    with running_broker() as running:
        for each in CLIENTS:
            measure(running, each)
