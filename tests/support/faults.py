"""The soak's faults. Each public method injects one, and returns once its cause is gone."""

import signal
import time

from tests.support.commands import side_by_side

_LONG_OUTAGE_SECONDS = 150  # past the deadline of /livez


def kinds_of(faults):
    return [name for name in vars(faults) if not name.startswith("_")]


class DeploymentFaults:
    """Those that strike one deployment: its workers, its input or its network."""

    def __init__(self, stream, network, rng):
        self._stream = stream
        self._network = network
        self._rng = rng

    def kill_worker(self):
        self._stream.replace_worker(self._some_worker())

    def kill_worker_twice(self):
        """The second time while it starts, waits for the group, or replays."""
        index = self._some_worker()
        self._stream.replace_worker(index)
        self._stream.watch(self._rng.uniform(1, 15))
        self._stream.replace_worker(index)

    def freeze_worker(self):
        """For less or more than the session and transaction timeouts."""
        worker = self._stream.workers[self._some_worker()]
        worker.signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(2, 25))
        worker.signal(signal.SIGCONT)

    def add_partition(self):
        """Keys move, and Kafka orders nothing across partitions. So that a correction cannot overtake the label that
        it corrects, no event gets feedback under both counts."""
        deployment = self._stream.deployment
        with self._stream.moving_keys():
            deployment.add_partition(deployment.input)

    def cut_connections(self):
        """Several times, and with a delay, so that requests and answers are lost on their way."""
        for proxy in self._network.proxies:
            proxy.delay = 0.02
        for _ in range(self._rng.randint(1, 5)):
            self._stream.watch(self._rng.uniform(0.2, 2))
            for proxy in self._some_proxies():
                proxy.cut()
        self._network.mend()

    def silence_connections(self):
        """What was held back then arrives late, or never."""
        proxies = self._some_proxies()
        for proxy in proxies:
            proxy.silent = True
        self._stream.watch(self._rng.uniform(3, 25))
        if self._rng.random() < 0.5:
            for proxy in proxies:
                proxy.cut()
        self._network.mend()

    def slow_connections(self):
        for proxy in self._some_proxies():
            proxy.delay = self._rng.uniform(0.1, 2)
        self._stream.watch(self._rng.uniform(5, 15))
        self._network.mend()

    def _some_worker(self):
        return self._rng.randrange(len(self._stream.workers))

    def _some_proxies(self):
        proxies = self._network.proxies
        return self._rng.sample(proxies, self._rng.randint(1, len(proxies)))


class BrokerFaults:
    """Those that strike every deployment at once."""

    def __init__(self, kafka, streams, rng):
        self._kafka = kafka
        self._streams = streams
        self._rng = rng

    def kill_broker(self):
        self._kill(self._rng.choice(self._kafka.nodes))

    def kill_controller(self):
        self._kill(self._kafka.controller())

    def kill_coordinator(self):
        self._kill(self._some_coordinator())

    def restart_broker(self):
        self._rng.choice(self._kafka.nodes).shut_down()
        self._kafka.start_nodes()

    def freeze_broker(self):
        self._freeze([self._rng.choice(self._kafka.nodes)])

    def freeze_controller(self):
        """The others elect a new one, and it wakes believing that it still leads."""
        self._freeze([self._kafka.controller()])

    def freeze_coordinator(self):
        self._freeze([self._some_coordinator()])

    def freeze_all_brokers(self):
        self._freeze(self._kafka.nodes)

    def kill_all_brokers(self):
        """The workers must stay live, and say that they are not ready.

        This watches the workers, so no other fault may strike them meanwhile.
        """
        for node in self._kafka.nodes:
            node.kill()
        side_by_side(lambda stream: stream.watch(_LONG_OUTAGE_SECONDS), self._streams)
        for stream in self._streams:
            for worker in stream.workers:
                assert worker.get("/livez")[0] == 200
                assert worker.get("/readyz")[0] == 503
        self._kafka.start_nodes()

    def _some_coordinator(self):
        """That of one deployment's transactions."""
        return self._kafka.transaction_coordinator(self._rng.choice(self._streams).deployment.name)

    def _kill(self, node):
        node.kill()
        time.sleep(self._rng.uniform(0, 5))
        self._kafka.start_nodes()

    def _freeze(self, nodes):
        """One time in four, for longer than it takes to miss a node."""
        for node in nodes:
            node.signal(signal.SIGSTOP)
        time.sleep(self._rng.uniform(9, 13) if self._rng.random() < 0.25 else self._rng.uniform(1, 5))
        for node in nodes:
            node.signal(signal.SIGCONT)
        self._kafka.start_nodes()
