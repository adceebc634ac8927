"""Inject faults into workers on three stock brokers, then check every label and every prediction.

`make soak` runs this; see docs/testing.md. A run is one seed, on brokers of its own. It has a deployment for each
client and mode, side by side, and each fault strikes all of them. The seed fixes the records, and the faults' order,
targets and lengths. What a worker is doing at that moment is chance.
"""

import argparse
import itertools
import random
import shutil
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support.deployment import CLIENTS, Deployment
from tests.support.live_stream import MODES, LiveStream
from tests.support.stock_kafka import StockKafka

_FIRST_PARTITIONS = 3
_TICK_SECONDS = 0.1  # for each deployment in the run, so that the brokers' load stays the same
_LONG_OUTAGE_SECONDS = 150  # past the deadline of /livez


class Faults:
    """Each public method injects one fault, and returns once its cause is gone."""

    def __init__(self, kafka, streams, rng):
        self._kafka = kafka
        self._streams = streams
        self._rng = rng
        self._outages = 0

    def kill_worker(self):
        for stream, index in self._one_worker_each():
            stream.replace_worker(index)

    def kill_worker_twice(self):
        """The second time while it starts, waits for the group, or replays."""
        victims = self._one_worker_each()
        for stream, index in victims:
            stream.replace_worker(index)
        self._pass(self._rng.uniform(1, 15))
        for stream, index in victims:
            stream.replace_worker(index)

    def freeze_worker(self):
        """For less or more than the session and transaction timeouts."""
        workers = [stream.workers[index] for stream, index in self._one_worker_each()]
        for worker in workers:
            worker.signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(2, 25))
        for worker in workers:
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
            for stream in self._streams:
                for worker in stream.workers:
                    assert worker.get("/livez")[0] == 200
                    assert worker.get("/readyz")[0] == 503
        else:
            self._pass(self._rng.uniform(0, 30))
        self._kafka.mend()

    def add_partition(self):
        """Keys move, and Kafka orders nothing across partitions. So that a correction cannot overtake the label that
        it corrects, what was sent under the old count is consumed first."""
        for stream in self._streams:
            settings = stream.deployment.tables["kafka"]
            if settings.get("cluster") and not settings.get("repartition"):
                continue  # a label whose key has moved would not find its event
            with stream.drained():
                stream.deployment.add_partition(stream.deployment.input)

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

    def _one_worker_each(self):
        return [(stream, self._rng.randrange(len(stream.workers))) for stream in self._streams]

    def _some_proxies(self):
        proxies = self._kafka.proxies
        return self._rng.sample(proxies, self._rng.randint(1, len(proxies)))

    def _pass(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            for stream in self._streams:
                stream.check_workers()
            time.sleep(min(left, 1))


KINDS = [name for name in vars(Faults) if not name.startswith("_")]


def schedule(rng, kinds, count):
    """Every kind comes once, in a random order, before any comes again."""
    rounds = (rng.sample(kinds, len(kinds)) for _ in itertools.count())
    return list(itertools.islice(itertools.chain.from_iterable(rounds), count))


def seconds_to_recover(stream):
    began = time.monotonic()
    stream.wait_until_ready()
    stream.catch_up()
    return time.monotonic() - began


def soak(directory, seed, options):
    rng = random.Random(seed)
    combinations = list(itertools.product(options.clients, options.modes))
    with StockKafka(directory) as kafka, ThreadPoolExecutor(len(combinations)) as pool, ExitStack() as running:
        streams = {}
        for client, mode in combinations:
            title = f"{client}-{mode}"
            (directory / title).mkdir()
            settings = MODES[mode] | {"bootstrap_servers": kafka.proxied}
            deployment = Deployment(kafka, directory / title, client, _FIRST_PARTITIONS, kafka=settings)
            stream = LiveStream(deployment, seed, options.method == "textbook", _TICK_SECONDS * len(combinations))
            streams[title] = running.enter_context(stream)

        faults = Faults(kafka, list(streams.values()), rng)
        recoveries = {title: [] for title in streams}
        for kind in schedule(rng, options.kinds, options.faults):
            time.sleep(rng.uniform(0, 3))
            print(f"{time.strftime('%H:%M:%S', time.gmtime())} {kind}", end="", flush=True)
            getattr(faults, kind)()
            for title, seconds in zip(streams, pool.map(seconds_to_recover, streams.values())):
                recoveries[title].append(seconds)
            print(": caught up in", ", ".join(f"{each[-1]:.0f} s" for each in recoveries.values()), flush=True)

        for title, stream in streams.items():
            stream.finish()
            print(f"{title}: {summary(stream, recoveries[title])}", flush=True)


def summary(stream, recoveries):
    traffic = stream.traffic
    return (
        f"{len(recoveries)} faults over {stream.sent:,} records. {traffic.unlabeled.total():,} predictions, "
        f"{len(traffic.final):,} labels and {traffic.bad:,} dead letters, each exactly once. "
        f"Caught up in {statistics.median(recoveries):.0f} s at the median, and {max(recoveries):.0f} s at worst. "
        f"Crashes of the client: {stream.crashes}."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=["single", "repartition"])
    parser.add_argument("--method", choices=["textbook", "default"], default="default")
    parser.add_argument("--faults", type=int, default=25, help="in each run")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for seed in options.seeds:
        directory = Path(tempfile.mkdtemp(prefix="streamnb-soak-"))
        print(f"Seed {seed}: the logs are in {directory}, which is kept if the run fails", flush=True)
        soak(directory, seed, options)
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
