"""One worker on a real broker, exactly-once: throughput and delay, against peers that take turns with it.

It has the config of examples/line.toml, and a tenth of its events get a late label.
"""

import argparse
import time
from contextlib import ExitStack
from itertools import islice
from statistics import median

import numpy as np
import orjson

from benchmarks import speed
from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.rig import Rig, endless_records, running_broker
from benchmarks.streams import STREAMS
from streamnb.transports.kafka.reader import BATCH_RECORDS

ROUNDS = 3
BACKLOGS = {"kafka-python": 40_000, "bare_kafka_python": 40_000, "confluent": 90_000, "bare_confluent": 90_000}
PEERS = {"river_script": 10_000, "river_in_quix": 20_000}
BARE = [("kafka-python", "bare_kafka_python"), ("confluent", "bare_confluent")]


def pipeline_alone(count):
    """CPU microseconds a record for each backlog in turn, with no Kafka, in a worker's batches and at its age."""
    stream, lines = STREAMS["ai4i2020"], map(orjson.dumps, endless_records(as_in_the_example=True))
    run = speed.as_in_the_example(stream, stream.events(), batch=BATCH_RECORDS)
    run(list(islice(lines, 8000)))
    for _ in range(ROUNDS):
        backlog = list(islice(lines, count))
        began = time.process_time()
        run(backlog)
        yield (time.process_time() - began) / count * 1e6


def throughput(broker, with_peers):
    backlogs = BACKLOGS | PEERS if with_peers else BACKLOGS
    pipelines = {client: pipeline_alone(BACKLOGS[client]) for client, _ in BARE}
    rounds, alone = [], []
    with ExitStack() as stack:
        rigs = {name: stack.enter_context(Rig(broker, name, as_in_the_example=True)) for name in backlogs}
        for _ in range(ROUNDS):
            rounds.append({name: rig.backlog(backlogs[name]) for name, rig in rigs.items()})
            alone.append({client: next(each) for client, each in pipelines.items()})
    rows = [[name, *(short(median(each[name][i] for each in rounds)) for i in range(2))] for name in backlogs]
    print_table("On a backlog", ["", "records a second", "CPU µs per record"], rows)
    rows = [
        [
            client,
            short(median(each[client] for each in alone)),
            spread([each[client][1] / (each[bare][1] + own[client]) for each, own in zip(rounds, alone)]),
        ]
        for client, bare in BARE
    ]
    print_table("CPU per record", ["streamnb with", "the pipeline alone, µs", "÷ (the bare loop + the pipeline)"], rows)
    pairs = [*BARE, *(("confluent", peer) for peer in PEERS if with_peers)]
    rows = [[ours, theirs, spread([each[ours][0] / each[theirs][0] for each in rounds])] for ours, theirs in pairs]
    print_table("Throughput", ["streamnb with", "against", "ratio"], rows)


def p99(rig):
    sent, arrivals = rig.steady(seconds=8)
    delays = [each.time - sent[each.value["id"]][0] for each in arrivals if "label" not in each.value]
    return np.percentile(delays, 99) * 1000


def delay(broker):
    rows = []
    for client, bare in BARE:
        first, second = (Rig(broker, each, as_in_the_example=True) for each in (client, bare))
        with first, second, first.open_page():
            first.backlog(80_000)  # so that the trees are regrown from all the rows that they keep
            ours, theirs = np.array([(p99(first), p99(second)) for _ in range(ROUNDS)]).T
        rows.append([client, spread(ours), spread(theirs), spread(ours / theirs)])
    print_table("p99 delay at 1,000 records a second, ms", ["client", "streamnb", "bare loop", "ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peers", action="store_true", help="Leave out River and Quix Streams")
    arguments = parser.parse_args()
    print_machine()
    with running_broker() as running:
        throughput(running, not arguments.no_peers)
        delay(running)
