"""Inject faults into workers on three stock brokers, then check every label and every prediction.

`make soak` runs this; see docs/contributing.md. A run is one seed, on brokers of its own, with a deployment for each
client and mode, and two with a cheap config for the rest of the rate. It goes in rounds. In a round, each deployment
meets a few faults of its own while brokers fail under them all, and then they have a short rest. After the last
round all the brokers are killed, and then all must catch up.

The seed fixes the faults' order, targets and lengths. What a worker is doing at that moment is chance, and so is which
faults overlap.
"""

import argparse
import itertools
import math
import random
import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support.commands import side_by_side
from tests.support.deployment import CLIENTS, Deployment
from tests.support.faults import BrokerFaults, DeploymentFaults, kinds_of
from tests.support.live_stream import MODES, LiveStream
from tests.support.stock_kafka import StockKafka

_FIRST_PARTITIONS = 3
# Transactions cost more than records do. At a tick a second, those that had caught up left no CPU for one that had not.
_TICK_SECONDS = 0.6  # for each deployment in the run
_FAULTS_PER_ROUND = 5  # of each deployment
_FAULTS_PER_BROKER_FAULT = 3  # of deployments, at most
_RECOVERY_SECONDS = 600
_REST_SECONDS = 45  # at most, between rounds
_CAUGHT_UP_SECONDS = 15  # from a new event to its prediction
_HEADROOM = 1.05  # more is sent than was asked for, since the rate is that of the records that workers have committed
_BULK_DEPLOYMENTS = 2
# Any other kind has 1. A broker takes some 20 s to come back from a kill, and none from a freeze.
_WEIGHTS = dict.fromkeys(["freeze_broker", "freeze_controller", "freeze_coordinator", "freeze_all_brokers"], 3)
_OUTAGE = "kill_all_brokers"
KINDS = kinds_of(DeploymentFaults) + kinds_of(BrokerFaults)


class Plan(NamedTuple):
    """One deployment's."""

    title: str
    client: str
    mode: str
    method: str
    rate: float


def plans(options):
    pairs = itertools.product(options.clients, options.modes)
    found = [Plan(f"{client}-{mode}", client, mode, options.method, options.each) for client, mode in pairs]
    rest = _HEADROOM * options.rate - options.each * len(found)
    for number in range(_BULK_DEPLOYMENTS if rest > 0 else 0):
        title = f"bulk-{number + 1}"
        found.append(Plan(title, options.clients[-1], options.modes[0], "textbook", rest / _BULK_DEPLOYMENTS))
    return found


def say(title, text):
    print(f"{time.strftime('%H:%M:%S', time.gmtime())} {title}: {text}\n", end="", flush=True)


def listed(counts):
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


class Target:
    """What faults strike: a deployment, or the brokers. Its faults are dealt from a shuffled deck of kinds."""

    def __init__(self, title, make_faults, kinds, seed, longest_pause):
        self.title = title
        self.struck = Counter()
        self._rng = random.Random(f"{seed} {title}")
        self._faults = make_faults(self._rng)
        own = [kind for kind in kinds if hasattr(self._faults, kind) and kind != _OUTAGE]
        self._kinds = [kind for kind in own for _ in range(_WEIGHTS.get(kind, 1))]
        self._to_come = []
        self._longest_pause = longest_pause

    def round(self, count):
        for _ in range(count if self._kinds else 0):
            time.sleep(self._rng.uniform(0, self._longest_pause))
            self._to_come = self._to_come or self._rng.sample(self._kinds, len(self._kinds))
            self.strike(self._to_come.pop())

    def strike(self, kind):
        say(self.title, kind)
        getattr(self._faults, kind)()
        self.struck[kind] += 1


class DeploymentTarget(Target):
    def __init__(self, kafka, network, directory, plan, seed, options):
        title, client, mode, method, rate = plan
        (directory / title).mkdir()
        settings = MODES[mode] | {"bootstrap_servers": network.bootstrap}
        deployment = Deployment(kafka, directory / title, client, _FIRST_PARTITIONS, kafka=settings)
        tick = _TICK_SECONDS * len(kafka.networks)
        textbook = method == "textbook"
        self.stream = LiveStream(
            deployment, seed, textbook, tick, rate, has_console=True, recovery_seconds=_RECOVERY_SECONDS
        )
        if self.stream.is_cluster and not textbook:
            # Each checkpoint is megabytes for the brokers to copy and compact, and they share the cores.
            deployment.configure(state={"checkpoint_seconds": 20})
        self.stream.restarts = Counter()
        self._struck_while_ready = 0
        super().__init__(title, partial(DeploymentFaults, self.stream, network), options.kinds, seed, longest_pause=8)

    def strike(self, kind):
        self._struck_while_ready += any(worker.get("/readyz")[0] == 200 for worker in self.stream.workers)
        super().strike(kind)

    def recover(self):
        began = time.monotonic()
        self.stream.wait_until_ready()
        self.stream.until(lambda: self.stream.catch_up() < _CAUGHT_UP_SECONDS, "the backlog to be gone")
        say(self.title, f"caught up in {time.monotonic() - began:.0f} s")

    def committed(self):
        return self.stream.deployment.committed()

    def finish(self):
        stream = self.stream
        say(
            self.title,
            f"{self.struck.total()} faults of its own, {self._struck_while_ready} of them while a worker was ready. "
            f"Crashes of the client: {stream.crashes}. Other restarts: {listed(stream.restarts) or 'none'}.",
        )
        counts = stream.finish()
        say(self.title, f"nothing lost or doubled: {listed(counts)}")
        say(self.title, f"feedback by partitioner: {listed(stream.deployment.partitioners)}")
        say(self.title, f"from the console: {listed(stream.console.counts)}")


def strike_all(brokers, deployments, options):
    """Until there have been enough faults. One that strikes the brokers counts once."""
    counts = dict.fromkeys(deployments, _FAULTS_PER_ROUND)
    counts[brokers] = math.ceil(sum(counts.values()) / _FAULTS_PER_BROKER_FAULT)
    has_rounds = set(options.kinds) != {_OUTAGE}
    deadline = time.monotonic() + 60 * options.minutes
    while has_rounds and sum(each.struck.total() for each in counts) < options.faults and time.monotonic() < deadline:
        side_by_side(lambda target: target.round(counts[target]), counts)
        side_by_side(lambda each: each.stream.rest(_REST_SECONDS), deployments)
    if _OUTAGE in options.kinds:
        side_by_side(lambda each: each.stream.wait_until_ready(), deployments)
        brokers.strike(_OUTAGE)
    side_by_side(DeploymentTarget.recover, deployments)


def soak(directory, seed, options):
    planned = plans(options)
    with StockKafka(directory, networks=len(planned)) as kafka, ExitStack() as running:
        deployments = [
            DeploymentTarget(kafka, network, directory, plan, seed, options)
            for network, plan in zip(kafka.networks, planned)
        ]
        streams = side_by_side(lambda each: running.enter_context(each.stream), deployments)
        brokers = Target("brokers", partial(BrokerFaults, kafka, streams), options.kinds, seed, longest_pause=1)

        began, before = time.monotonic(), side_by_side(DeploymentTarget.committed, deployments)
        strike_all(brokers, deployments, options)
        after, seconds = side_by_side(DeploymentTarget.committed, deployments), time.monotonic() - began

        rates = {each.title: (end - start) / seconds for each, start, end in zip(deployments, before, after)}
        rate, struck = sum(rates.values()), sum((each.struck for each in [brokers, *deployments]), Counter())
        each_ones = ", ".join(f"{title} {own:,.0f}" for title, own in rates.items())
        say("all", f"{struck.total()} faults in {seconds:,.0f} s, {brokers.struck.total()} of them the brokers'")
        say("all", listed({kind: struck[kind] for kind in KINDS}))
        say("all", f"{rate:,.0f} records a second were committed meanwhile: {each_ones}")
        side_by_side(DeploymentTarget.finish, deployments)
        assert rate >= options.rate, f"{rate:,.0f} records a second is less than the {options.rate:,} asked for"
        assert seconds < 60 * options.minutes or struck.total() >= options.faults, "too few faults in the time allowed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--method", choices=["textbook", "default"], default="default")
    parser.add_argument("--faults", type=int, default=200, help="at least, in each run: a round is always finished")
    parser.add_argument(
        "--rate", type=int, default=2000, help="records a second, at least, of all deployments together"
    )
    parser.add_argument("--each", type=int, default=100, help="records a second for each client in each mode")
    parser.add_argument("--minutes", type=float, default=60, help="after which no round is begun")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    if min(options.faults, options.each) < 1:
        parser.error("--faults and --each must be at least 1")
    for seed in options.seeds:
        directory, began = Path(tempfile.mkdtemp(prefix="streamnb-soak-")), time.monotonic()
        say("all", f"seed {seed}. The logs are in {directory}, which is kept if the run fails")
        soak(directory, seed, options)
        say("all", f"seed {seed} passed, in {time.monotonic() - began:,.0f} s")
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
