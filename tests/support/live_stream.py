"""Workers under steady simulated traffic, for tests that break something in mid-stream.

All is judged from outside: by what a `read_committed` consumer sees, by the workers' HTTP routes, and by the exported
model. A worker that exits unasked, or fails `/livez`, fails the test, but for librdkafka's known crash.
"""

import signal
import threading
import time
import warnings
from collections import Counter
from contextlib import contextmanager

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.support import plant
from tests.support.commands import wait_for
from tests.support.pipelines import Driven
from tests.support.traffic import FEATURES, Traffic

# What each way of running puts under `[kafka]`.
MODES = {"single": {}, "cluster": {"cluster": True}}
_CLUSTER_WORKERS = 2
_RECORDS_PER_TICK = 4
_RECOVERY_SECONDS = 300
_MOST_CRASHES = 3
_KEYS_FOR_EVERY_PARTITION = 100


class _TwoStations(Traffic):
    """With a second number, so that the default model has every one of its channels. Some events bring it later.

    Each event is from a machine of its own. So it has no past, and a model file can say what its prediction must be.
    """

    def event(self):
        event = super().event()
        heat = round(event["size"] + self._random.gauss(50, 1), 2)
        return event | {"heat": heat, "at": plant.START, "machine": event["id"], "runs": 1}

    def records(self, count):
        records = []
        for record in super().records(count):
            is_split = type(record) is dict and "label" not in record and self._random.random() < 0.2
            second = {name: record[name] for name in ("id", "at", "heat")} if is_split else None
            records += [record | {"heat": None}, second] if is_split else [record]
        return records


class LiveStream:
    """A context manager. Entering starts the workers and the traffic; `finish` stops them and checks the result."""

    def __init__(self, deployment, seed=0, textbook=True, tick_seconds=0.05):
        """The default tick is about as long as a transaction takes, so that a fault is likely to find one open."""
        self._tick_seconds = tick_seconds
        self.deployment = deployment
        self.traffic = Traffic(seed) if textbook else _TwoStations(seed)
        self._plant = None if textbook else plant.Plant(seed)
        self.workers = []
        self.sent = 0
        self.crashes = 0
        self._textbook = textbook
        self._is_cluster = deployment.tables["kafka"].get("cluster", False)
        self._answers = {}  # each prediction's probabilities, by id
        self._followers = []
        self._undelivered = []
        self._feeding = threading.Lock()
        self._stopping = threading.Event()
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        deployment.configure(features=FEATURES, feedback={"window": 10**7}, state={"checkpoint_seconds": 5})
        if textbook:
            deployment.configure(model={"method": "textbook"})
        else:
            deployment.configure(**plant.TABLES)
            deployment.configure(features={"heat": "number"}, episodes={"topic": f"{deployment.name}-episodes"})

    def __enter__(self):
        count = _CLUSTER_WORKERS if self._is_cluster else 1
        self.workers = [self.deployment.start() for _ in range(count)]
        try:
            self.wait_until_ready()
            self._follow_output()
            self._feeder.start()
            self.catch_up()
        except BaseException as failure:
            self.__exit__(type(failure))
            raise
        return self

    def __exit__(self, failure, *_):
        self._stop_traffic()
        for worker in self.workers:
            worker.__exit__(failure)
        for follower in self._followers:
            follower.close()

    def until(self, condition, what):
        def check():
            self.check_workers()
            return condition()

        return wait_for(check, what, _RECOVERY_SECONDS, pause=0.25)

    def check_workers(self):
        for index, worker in enumerate(self.workers):
            if self.deployment.tables["kafka"]["client"] == "confluent" and worker.child.poll() == -signal.SIGSEGV:
                self._restart_after_crash(index)
                continue
            assert worker.child.poll() is None, f"a worker exited with {worker.child.returncode}"
            code, reason = worker.get("/livez")
            assert code in (200, None), f"/livez failed: {reason}"  # None: it is not listening yet

    def watch(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_workers()
            time.sleep(min(left, 1))

    def wait_until_ready(self):
        self.until(lambda: all(worker.get("/readyz")[0] == 200 for worker in self.workers), "every worker to be ready")

    def catch_up(self):
        """Wait for the prediction of every event that has been sent so far."""
        with self._feeding:
            self._send(self.traffic.records(_KEYS_FOR_EVERY_PARTITION))
            awaited = set(self.traffic.unlabeled)
        try:
            self.until(lambda: awaited <= self._read_answers().keys(), "the predictions")
        except AssertionError as failure:
            missing = sorted(awaited - self._answers.keys())
            failure.add_note(f"{len(missing)} are missing, such as {missing[:10]}")
            raise

    def replace_worker(self, index):
        """With SIGKILL."""
        self.workers[index].kill()
        self.workers[index] = self.deployment.start()

    @contextmanager
    def drained(self):
        """Holds the traffic back, from a moment when the group has committed all of it."""
        with self._feeding:
            self._wait_until_consumed()
            yield

    def finish(self):
        """Every label, prediction and dead letter must be there exactly once, and all workers must agree."""
        self._stop_traffic()
        self._wait_until_consumed()
        classes = Counter(label for _, label in self.traffic.final.values())
        classes.update(self._plant.labels.values() if self._plant else ())
        labels = classes.total()
        self.until(lambda: all(each.metric("model_labels") == labels for each in self.workers), f"{labels} labels")
        probe = self.traffic.event()
        answer = self.until(lambda: self._common_answer(probe), "every worker to give the same answer")
        for worker in self.workers:
            worker.stop()

        deployment = self.deployment
        # After an outage, the test's own producer may have written a record twice. Each copy is an input.
        written = [message.value() for message in deployment.messages(deployment.input)]
        records = [orjson.loads(value) for value in written if value.endswith(b"}")]
        asked = Counter(record["id"] for record in records if record.keys().isdisjoint(["label", "retract", "tag"]))
        assembled = self._check_plant([record for record in records if "tag" in record]) if self._plant else Counter()
        assert deployment.predicted() == asked + assembled and asked.keys() == self.traffic.unlabeled.keys()
        assert sum(1 for _ in deployment.messages(deployment.dead)) == len(written) - len(records) >= self.traffic.bad
        assert deployment.command("inspect", "--json").json["classes"] == classes
        model = deployment.model()
        assert model.predict_proba_one(probe) == answer
        if self._textbook:
            self.traffic.check_model(model)

    def _check_plant(self, readings):
        """Its history, counts and episodes must be those of a run that nothing disturbed. Returns its events' ids."""
        deployment, clean = self.deployment, Driven(**plant.TABLES)
        ids = Counter(answer["id"] for answer in clean.feed(readings))
        lines = [each.value() for each in deployment.messages(deployment.output) if b'"id":"m' in each.value()]
        assert plant.facts(lines) == plant.facts(clean.output.splitlines())
        pages = [each.value() for each in deployment.messages(deployment.tables["episodes"]["topic"])]
        assert plant.episodes(page for page in pages if b'"machine":"m' in page) == plant.episodes(clean.episodes)
        return ids

    def _restart_after_crash(self, index):
        """As a supervisor would. librdkafka can crash during an outage; see docs/concepts.md."""
        self.crashes += 1
        assert self.crashes <= _MOST_CRASHES, "workers keep crashing"
        warnings.warn("a worker on the confluent client crashed, and was started again", stacklevel=1)
        self.replace_worker(index)

    def _common_answer(self, probe):
        """None unless every worker scored copies of the probe, all alike. In a cluster, one may still be learning."""
        before = [worker.metric("predictions_total") for worker in self.workers]
        ids = [f"probe-{self.sent}-{number}" for number in range(_KEYS_FOR_EVERY_PARTITION)]
        for each in ids:
            other = self.traffic.event()  # or the probe's readings would seem stuck
            self._send([probe | {"id": each} | ({"machine": each} if self._plant else {}), other])
            self.traffic.unlabeled[other["id"]] += 1
        self.traffic.unlabeled.update(ids)
        self.until(lambda: self._read_answers().keys() >= set(ids), "the probes' predictions")
        expected = self._answers[ids[0]]
        if self._is_cluster:
            expected = self.deployment.model().predict_proba_one(probe)
        after = [worker.metric("predictions_total") for worker in self.workers]
        all_scored = all(old != new for old, new in zip(before, after))
        if all_scored and all(self._answers[each] == expected for each in ids):
            return expected
        return None

    def _wait_until_consumed(self):
        assert self.deployment.producer.flush(_RECOVERY_SECONDS) == 0
        assert not self._undelivered, "the test's own producer failed, so the result cannot be judged"
        self.until(lambda: self.deployment.committed() >= self.sent, "the input to be consumed")

    def _feed(self):
        while not self._stopping.wait(self._tick_seconds):
            with self._feeding:
                self._send(self.traffic.records(_RECORDS_PER_TICK))
                for key, record in self._plant.records(1) if self._plant else ():
                    # A machine keeps its partition when more are added, since its past is there.
                    self._send([record], key=key, **({"partition": int(key[1])} if "tag" in record else {}))

    def _stop_traffic(self):
        self._stopping.set()
        if self._feeder.is_alive():
            self._feeder.join()

    def _send(self, records, **route):
        self.deployment.enqueue(records, **route, on_delivery=self._note_delivery)
        self.sent += len(records)

    def _note_delivery(self, error, _message):
        if error:
            self._undelivered.append(error)

    def _follow_output(self):
        """With a consumer for each partition: librdkafka can segfault on a fetch's answer that has a new leader for
        one partition and none for another, and that would end the test itself."""
        deployment = self.deployment
        options = {"group.id": "reader", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        for number in self.until(lambda: deployment.partitions(deployment.output), "the output topic"):
            follower = Consumer(deployment.connection | options)
            self._followers.append(follower)
            follower.assign([TopicPartition(deployment.output, number, OFFSET_BEGINNING)])

    def _read_answers(self):
        for follower in self._followers:
            for message in follower.consume(100_000, 0):
                if message.error() is None:
                    prediction = orjson.loads(message.value())
                    self._answers[prediction["id"]] = prediction["probabilities"]
        return self._answers
