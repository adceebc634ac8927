"""Inject faults into workers on three stock brokers, then check every label and every prediction.

`make soak` runs this; see docs/contributing.md. A run is one seed, on brokers of its own, with a deployment for each
client and mode. It goes in rounds. In a round, each deployment meets each of its faults once, in an order of its own,
while single brokers fail under them all. Then all the brokers are killed.

The seed fixes the records, and the faults' order, targets and lengths. What a worker is doing at that moment is chance,
and so is which faults overlap.
"""

import argparse
import itertools
import random
import shutil
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from tests.support.commands import side_by_side
from tests.support.deployment import CLIENTS, Deployment
from tests.support.faults import BrokerFaults, DeploymentFaults, kinds_of
from tests.support.live_stream import MODES, LiveStream
from tests.support.stock_kafka import StockKafka

_FIRST_PARTITIONS = 3
_TICK_SECONDS = 0.1  # for each deployment in the run, so that the brokers' load stays the same
_OUTAGE = "kill_all_brokers"
KINDS = kinds_of(DeploymentFaults) + kinds_of(BrokerFaults)


class Target:
    """What faults strike: a deployment, or the brokers."""

    def __init__(self, title, make_faults, kinds, seed, longest_pause):
        self.title = title
        self.struck = Counter()
        self._rng = random.Random(f"{seed} {title}")
        self._faults = make_faults(self._rng)
        self._kinds = [kind for kind in kinds if hasattr(self._faults, kind) and kind != _OUTAGE]
        self._longest_pause = longest_pause

    def round(self):
        for kind in self._rng.sample(self._kinds, len(self._kinds)):
            time.sleep(self._rng.uniform(0, self._longest_pause))
            self.strike(kind)

    def strike(self, kind):
        self.say(kind)
        getattr(self._faults, kind)()
        self.struck[kind] += 1

    def say(self, text):
        print(f"{time.strftime('%H:%M:%S', time.gmtime())} {self.title}: {text}\n", end="", flush=True)


class DeploymentTarget(Target):
    """It catches up after each of its faults, before the next."""

    def __init__(self, kafka, network, directory, client, mode, seed, options):
        title = f"{client}-{mode}"
        (directory / title).mkdir()
        settings = MODES[mode] | {"bootstrap_servers": network.bootstrap}
        deployment = Deployment(kafka, directory / title, client, _FIRST_PARTITIONS, kafka=settings)
        self.stream = LiveStream(deployment, seed, options.method == "textbook", _TICK_SECONDS * len(kafka.networks))
        self._recoveries = []
        super().__init__(title, partial(DeploymentFaults, self.stream, network), options.kinds, seed, longest_pause=3)

    def strike(self, kind):
        super().strike(kind)
        self.recover()

    def recover(self):
        began = time.monotonic()
        self.stream.wait_until_ready()
        self.stream.catch_up()
        self._recoveries.append(time.monotonic() - began)
        self.say(f"caught up in {self._recoveries[-1]:.0f} s")

    def finish(self):
        self.stream.finish()
        traffic = self.stream.traffic
        self.say(
            f"{self.struck.total()} faults of its own over {self.stream.sent:,} records. "
            f"{traffic.unlabeled.total():,} predictions, {len(traffic.final):,} labels and {traffic.bad:,} dead "
            f"letters, each exactly once. Caught up in {statistics.median(self._recoveries):.0f} s at the median, and "
            f"{max(self._recoveries):.0f} s at worst. Crashes of the client: {self.stream.crashes}."
        )


def soak(directory, seed, options):
    """Returns how many faults of each kind there were. One that strikes the brokers counts once."""
    combinations = list(itertools.product(options.clients, options.modes))
    with StockKafka(directory, networks=len(combinations)) as kafka, ExitStack() as running:
        deployments = [
            DeploymentTarget(kafka, network, directory, client, mode, seed, options)
            for network, (client, mode) in zip(kafka.networks, combinations)
        ]
        streams = [running.enter_context(each.stream) for each in deployments]
        brokers = Target("brokers", partial(BrokerFaults, kafka, streams), options.kinds, seed, longest_pause=40)
        targets = [brokers, *deployments]
        struck = Counter()
        while struck.total() < options.faults:
            side_by_side(Target.round, targets)
            if _OUTAGE in options.kinds:
                brokers.strike(_OUTAGE)
            side_by_side(DeploymentTarget.recover, deployments)
            struck = sum((target.struck for target in targets), Counter())
            assert struck, "none of these kinds of fault applies to these modes"
        side_by_side(DeploymentTarget.finish, deployments)
    return struck


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--method", choices=["textbook", "default"], default="default")
    parser.add_argument("--faults", type=int, default=100, help="at least, in each run: a round is always finished")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for seed in options.seeds:
        directory = Path(tempfile.mkdtemp(prefix="streamnb-soak-"))
        print(f"Seed {seed}: the logs are in {directory}, which is kept if the run fails", flush=True)
        struck = soak(directory, seed, options)
        print(f"Seed {seed} passed {struck.total()} faults:", ", ".join(f"{struck[kind]} {kind}" for kind in KINDS))
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
