"""One worker on a real broker, exactly-once: throughput and delay, against peers that take turns with it."""

from contextlib import ExitStack
from statistics import median

import numpy as np

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.rig import Rig, running_broker

ROUNDS = 3
BACKLOGS = {"kafka-python": 25_000, "bare_kafka_python": 25_000, "confluent": 90_000, "bare_confluent": 90_000}
BACKLOGS |= {"river_script": 10_000, "river_in_quix": 20_000}
BARE = [("kafka-python", "bare_kafka_python"), ("confluent", "bare_confluent")]


def throughput(broker):
    with ExitStack() as stack:
        rigs = {name: stack.enter_context(Rig(broker, name)) for name in BACKLOGS}
        rounds = [{name: rig.backlog(BACKLOGS[name]) for name, rig in rigs.items()} for _ in range(ROUNDS)]
    rows = [[name, *(short(median(each[name][i] for each in rounds)) for i in range(2))] for name in BACKLOGS]
    print_table("On a backlog", ["", "events a second", "CPU µs per event"], rows)
    pairs = [*BARE, ("confluent", "river_script"), ("confluent", "river_in_quix")]
    rows = [[ours, theirs, spread([each[ours][0] / each[theirs][0] for each in rounds])] for ours, theirs in pairs]
    print_table("Throughput", ["streamnb with", "against", "ratio"], rows)


def p99(rig):
    sent, arrivals = rig.steady(seconds=8)
    return np.percentile([each.time - sent[each.value["id"]][0] for each in arrivals], 99) * 1000


def delay(broker):
    rows = []
    for client, bare in BARE:
        with Rig(broker, client) as first, Rig(broker, bare) as second:
            ours, theirs = np.array([(p99(first), p99(second)) for _ in range(3)]).T
        rows.append([client, spread(ours), spread(theirs), spread(ours / theirs)])
    print_table("p99 delay at 1,000 events a second, ms", ["client", "streamnb", "bare loop", "ratio"], rows)


if __name__ == "__main__":
    print_machine()
    with running_broker() as running:
        throughput(running)
        delay(running)
