"""Inject faults into workers on three stock brokers, then check every label and every prediction.

`make soak` runs this; see docs/testing.md. A run is one seed, one client and one mode, on brokers of its own. The seed
fixes the records, and the faults' order, targets and lengths. What a worker is doing at that moment is chance.
"""

import argparse
import itertools
import random
import shutil
import signal
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.deployment import Deployment
from tests.support.live_stream import MODES, LiveStream
from tests.support.stock_kafka import StockKafka

CLIENTS = ["kafka-python", "confluent"]
_FIRST_PARTITIONS = 3
_LONG_OUTAGE_SECONDS = 150  # past the deadline of /livez


class Faults:
    """Each public method injects one fault, and returns once its cause is gone."""

    def __init__(self, kafka, stream, rng):
        self._kafka = kafka
        self._stream = stream
        self._rng = rng
        self._outages = 0

    def kill_worker(self):
        self._stream.replace_worker(self._any_worker())

    def kill_worker_twice(self):
        """The second time while it starts, waits for the group, or replays."""
        index = self._any_worker()
        self._stream.replace_worker(index)
        self._pass(self._rng.uniform(1, 15))
        self._stream.replace_worker(index)

    def freeze_worker(self):
        """For less or more than the session and transaction timeouts."""
        worker = self._stream.workers[self._any_worker()]
        worker.signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(2, 25))
        worker.signal(signal.SIGCONT)

    def kill_broker(self):
        self._rng.choice(self._kafka.nodes).kill()
        self._pass(self._rng.uniform(0, 15))
        self._kafka.mend()

    def restart_broker(self):
        self._rng.choice(self._kafka.nodes).shut_down()
        self._kafka.mend()

    def kill_all_brokers(self):
        """The workers must stay live, and say that they are not ready. A run's first outage is a long one."""
        for node in self._kafka.nodes:
            node.kill()
        self._outages += 1
        if self._outages == 1:
            self._pass(_LONG_OUTAGE_SECONDS)
            for worker in self._stream.workers:
                assert worker.get("/livez")[0] == 200
                assert worker.get("/readyz")[0] == 503
        else:
            self._pass(self._rng.uniform(0, 30))
        self._kafka.mend()

    def add_partition(self):
        """Keys move, and Kafka orders nothing across partitions. So that a correction cannot overtake the label that
        it corrects, what was sent under the old count is consumed first."""
        deployment = self._stream.deployment
        with self._stream.drained():
            deployment.add_partition(deployment.input)

    def cut_connections(self):
        """Several times, and with a delay, so that requests and answers are lost on their way."""
        for proxy in self._kafka.proxies:
            proxy.delay = 0.02
        for _ in range(self._rng.randint(1, 5)):
            self._pass(self._rng.uniform(0.2, 2))
            for proxy in self._some_proxies():
                proxy.cut()
        self._kafka.mend()

    def silence_connections(self):
        """What was held back then arrives late, or never."""
        proxies = self._some_proxies()
        for proxy in proxies:
            proxy.silent = True
        self._pass(self._rng.uniform(3, 25))
        if self._rng.random() < 0.5:
            for proxy in proxies:
                proxy.cut()
        self._kafka.mend()

    def slow_connections(self):
        for proxy in self._some_proxies():
            proxy.delay = self._rng.uniform(0.1, 2)
        self._pass(self._rng.uniform(5, 15))
        self._kafka.mend()

    def _any_worker(self):
        return self._rng.randrange(len(self._stream.workers))

    def _some_proxies(self):
        proxies = self._kafka.proxies
        return self._rng.sample(proxies, self._rng.randint(1, len(proxies)))

    def _pass(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._stream.check_workers()
            time.sleep(min(left, 1))


KINDS = [name for name in vars(Faults) if not name.startswith("_")]


def schedule(rng, kinds, count):
    """Every kind comes once, in a random order, before any comes again."""
    rounds = (rng.sample(kinds, len(kinds)) for _ in itertools.count())
    return list(itertools.islice(itertools.chain.from_iterable(rounds), count))


def soak(directory, seed, client, mode, options):
    rng = random.Random(f"{seed} {client} {mode}")
    kinds = options.kinds
    if mode == "cluster":  # without `repartition`, a label whose key has moved does not find its event
        kinds = [kind for kind in kinds if kind != "add_partition"]
    recoveries = []
    with StockKafka(directory) as kafka:
        settings = MODES[mode] | {"bootstrap_servers": kafka.proxied}
        deployment = Deployment(kafka, directory, client, _FIRST_PARTITIONS, kafka=settings)
        with LiveStream(deployment, seed, textbook=options.method == "textbook") as stream:
            faults = Faults(kafka, stream, rng)
            for kind in schedule(rng, kinds, options.faults):
                time.sleep(rng.uniform(0, 3))
                print(f"{time.strftime('%H:%M:%S', time.gmtime())} {kind}", end="", flush=True)
                getattr(faults, kind)()
                mended = time.monotonic()
                stream.wait_until_ready()
                stream.catch_up()
                recoveries.append(time.monotonic() - mended)
                print(f": caught up in {recoveries[-1]:.0f} s", flush=True)
            stream.finish()
    traffic = stream.traffic
    return (
        f"{len(recoveries)} faults over {stream.sent:,} records. {traffic.unlabeled.total():,} predictions, "
        f"{len(traffic.final):,} labels and {traffic.bad:,} dead letters, each exactly once. "
        f"Caught up in {statistics.median(recoveries):.0f} s at the median, and {max(recoveries):.0f} s at worst."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["single", "repartition"])
    parser.add_argument("--method", choices=["textbook", "default"], default="textbook")
    parser.add_argument("--faults", type=int, default=25, help="in each run")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for seed, client, mode in itertools.product(options.seeds, options.clients, options.modes):
        directory = Path(tempfile.mkdtemp(prefix="streamnb-soak-"))
        title = f"seed {seed}, {client}, {mode}, {options.method}"
        print(f"{title}: the logs are in {directory}, which is kept if the run fails", flush=True)
        print(f"{title}: {soak(directory, seed, client, mode, options)}", flush=True)
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
