"""Workers under steady simulated traffic, for tests that break something in mid-stream.

All is judged from outside: by what a `read_committed` consumer sees, by the workers' HTTP routes, and by the exported
model. A worker that exits unasked, or fails `/livez`, fails the test, but for librdkafka's known crash
and, in the soak, for `_cause_to_restart`.
"""

import signal
import threading
import time
import warnings
from contextlib import contextmanager

from tests.support import plant
from tests.support.audit import Audit
from tests.support.commands import wait_for
from tests.support.console_user import ConsoleUser
from tests.support.follower import Follower
from tests.support.long_traffic import LongTraffic, TwoStations
from tests.support.traffic import FEATURES

# What each way of running puts under `[kafka]`.
MODES = {"single": {}, "cluster": {"cluster": True}}
_CLUSTER_WORKERS = 2
_MOST_CRASHES = 3
_KEYS_FOR_EVERY_PARTITION = 100
# Shares of the rate. The rest is events that get no label.
_MIXED_SHARE = 0.6
_MOST_MIXED = 100  # records a second
_PLANT_SHARE = 0.08  # as periods, each of which is about two records
_TICKS_PER_CONSOLE_TURN = 2
_LEAST_WINDOW = 30_000
_WINDOW_SECONDS = 240  # of traffic. A label must not be later than that, whatever the faults


def _cause_to_restart(worker):
    """The two ways in which a worker leaves Kafka's failures to its supervisor. One that hangs is neither."""
    if worker.child.poll() == 1 and "labels learned" not in worker.log and "Traceback" not in worker.log:
        return "could not start"
    if worker.child.poll() is None:
        time.sleep(2)  # for the log to say why
        lines = [line for line in worker.log.splitlines() if "so /livez fails" in line]
        return "kept failing" if lines and " failed: " in lines[-1] and "is blocked" not in worker.log else None
    return None


class _Repeated(threading.Thread):
    """Takes a step again and again, until it is stopped or fails."""

    def __init__(self, step, pause):
        super().__init__(daemon=True)
        self._step = step
        self._pause = pause
        self._stopping = threading.Event()
        self._failure = None

    def run(self):
        try:
            while not self._stopping.wait(self._pause):
                self._step()
        except Exception as failure:
            self._failure = failure

    def check(self):
        if self._failure:
            raise self._failure

    def stop(self, seconds):
        """Returns whether its last step has ended."""
        self._stopping.set()
        if self.is_alive():
            self.join(seconds)
        return not self.is_alive()


class LiveStream:
    """A context manager. Entering starts the workers and the traffic; `finish` stops them and checks the result."""

    def __init__(
        self, deployment, seed=0, textbook=True, tick_seconds=0.05, rate=80, has_console=False, recovery_seconds=300
    ):
        """`rate` is in records a second, which are sent a tick's worth at a time. The default tick is about as long
        as a transaction takes, so that a fault is likely to find one open."""
        self.deployment = deployment
        self._recovery_seconds = recovery_seconds
        self.is_cluster = deployment.tables["kafka"].get("cluster", False)
        self.traffic = LongTraffic(seed) if textbook else TwoStations(seed)
        self.console = ConsoleUser(self, 2 * recovery_seconds)
        self.feeding = threading.Lock()  # held by whoever makes or sends records
        self.workers = []
        self.sent = 0
        self.crashes = 0
        self.restarts = None  # by cause. Only where faults follow each other with no time to recover
        self._plant = None if textbook else plant.Plant(seed)
        self._periods = self._mixed = 0  # how many have been sent
        self._rate = rate
        self._began = None
        self._follower = None
        self._undelivered = []
        self._feeder = _Repeated(self._feed, tick_seconds)
        self._reader = _Repeated(lambda: self._follower.read(), 0.25)
        console = _Repeated(self.console.turn, _TICKS_PER_CONSOLE_TURN * tick_seconds)
        self._senders = [console, self._feeder] if has_console else [self._feeder]  # in the order of stopping
        window = max(_LEAST_WINDOW, round(rate * _WINDOW_SECONDS))
        deployment.reconnect({"linger.ms": min(200 * tick_seconds, 400)})  # so that a tick is few requests
        deployment.mixes_partitioners = True
        deployment.configure(
            features=FEATURES, feedback={"window": window, "wait": window}, state={"checkpoint_seconds": 5}
        )
        if textbook:
            deployment.configure(model={"method": "textbook"})
        else:
            deployment.configure(**plant.BRIEF_TABLES)
            deployment.configure(features={"heat": "number"}, episodes={"topic": f"{deployment.name}-episodes"})

    def __enter__(self):
        deployment = self.deployment
        self.workers = [deployment.start() for _ in range(_CLUSTER_WORKERS if self.is_cluster else 1)]
        try:
            self.wait_until_ready()
            partitions = self.until(lambda: deployment.partitions(deployment.output), "the output topic")
            self._follower = Follower(deployment, partitions)
            self._began = time.monotonic()
            for thread in self._reader, *self._senders:
                thread.start()
            self.catch_up()
        except BaseException as failure:
            self.__exit__(type(failure))
            raise
        return self

    def __exit__(self, failure, *_):
        for thread in self._senders:
            thread.stop(1)
        for worker in self.workers:
            worker.__exit__(failure)
        if self._reader.stop(self._recovery_seconds) and self._follower:
            self._follower.close()

    def until(self, condition, what):
        def check():
            self.check_workers()
            return condition()

        return wait_for(check, what, self._recovery_seconds, pause=1)

    def check_workers(self):
        for thread in self._reader, *self._senders:
            thread.check()
        for index, worker in enumerate(self.workers):
            code, reason = worker.get("/livez")  # None: it is not listening yet
            if self.deployment.tables["kafka"]["client"] == "confluent" and worker.child.poll() == -signal.SIGSEGV:
                self._restart_after_crash(index)
                continue
            if worker.child.poll() is None and code in (200, None):
                continue
            cause = self.restarts is not None and _cause_to_restart(worker)
            assert cause or worker.child.poll() is None, f"a worker exited with {worker.child.returncode}"
            assert cause, f"/livez failed: {reason}"
            self.restarts[cause] += 1
            self.replace_worker(index)

    def watch(self, seconds):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.check_workers()
            time.sleep(min(left, 1))

    def wait_until_ready(self):
        self.until(lambda: all(worker.get("/readyz")[0] == 200 for worker in self.workers), "every worker to be ready")

    def ask(self, events, **route):
        """Sends them, under `feeding`. Returns a dict that will get the probabilities of those with no label, by id."""
        answers = self._follower.expect([event for event in events if "label" not in event])
        self._send(events, **route)
        return answers

    def catch_up(self):
        """Wait for the predictions of some new events, which are behind all that each partition has been sent.

        Returns how many seconds that took.
        """
        began = time.monotonic()
        with self.feeding:
            events = [self.traffic.question() for _ in range(_KEYS_FOR_EVERY_PARTITION)]
            answers, count = self.ask(events), self.traffic.count
        self._wait_for_answers(events, answers)
        self.traffic.read_up_to = count
        return time.monotonic() - began

    def rest(self, seconds):
        """Wait until what has been sent so far is consumed, or for so long."""
        deadline, sent = time.monotonic() + seconds, self.sent
        self.until(lambda: time.monotonic() > deadline or self.deployment.committed() >= sent, "a rest")

    def replace_worker(self, index):
        """With SIGKILL."""
        self.workers[index].kill()
        self.workers[index] = self.deployment.start()

    @contextmanager
    def moving_keys(self):
        """No feedback is given meanwhile, and afterwards none on earlier events."""
        with self.feeding:
            self.traffic.gives_feedback = False
        yield
        with self.feeding:
            self.traffic.forget_events()
            self.traffic.gives_feedback = True

    def finish(self):
        """Every label, prediction and dead letter must be there exactly once, and all workers must agree.

        Returns how many of each there were.
        """
        for thread in self._senders:
            self.until(lambda: thread.stop(0), "the traffic to stop")  # noqa: B023
        self._wait_until_consumed()
        classes = self.traffic.classes()
        classes.update(self._plant.labels.values() if self._plant else ())
        self._wait_for_labels(classes.total())
        probe = self.traffic.event()
        answer = self.until(lambda: self._common_answer(probe), "every worker to give the same answer")
        for worker in self.workers:
            worker.stop()

        audit = Audit(self.deployment, self.traffic)
        audit.check_predictions()
        audit.check_dead_letters()
        audit.check_classes(classes)
        model = self.deployment.model()
        assert model.predict_proba_one(probe) == answer
        if self._plant:
            audit.check_plant()
        else:
            audit.check_textbook(model)
        return audit.counts

    def _restart_after_crash(self, index):
        """As a supervisor would. librdkafka can crash during an outage; see docs/concepts.md."""
        self.crashes += 1
        assert self.crashes <= _MOST_CRASHES, "workers keep crashing"
        warnings.warn("a worker on the confluent client crashed, and was started again", stacklevel=1)
        self.replace_worker(index)

    def _common_answer(self, probe):
        """None unless every worker scored copies of the probe, all alike. In a cluster, one may still be learning."""
        before = [worker.metric("predictions_total") for worker in self.workers]
        copies, events = [], []
        for _ in range(_KEYS_FOR_EVERY_PARTITION):
            name = self.traffic.question()["id"]
            # From a machine of its own. So it has no past, and a model file can say what its prediction must be.
            copies.append(probe | {"id": name} | ({"machine": name} if self._plant else {}))
            events += [copies[-1], self.traffic.question()]  # or the probe's readings would seem stuck
        answers = self.ask(events)
        self._wait_for_answers(events, answers)
        expected = self.deployment.model().predict_proba_one(probe) if self.is_cluster else answers[copies[0]["id"]]
        after = [worker.metric("predictions_total") for worker in self.workers]
        all_scored = all(old != new for old, new in zip(before, after))
        if all_scored and all(answers[each["id"]] == expected for each in copies):
            return expected
        return None

    def _wait_for_answers(self, events, answers):
        try:
            self.until(lambda: len(answers) == len(events), "the predictions")
        except AssertionError as failure:
            missing = [event["id"] for event in events if event["id"] not in answers]
            failure.add_note(f"{len(missing)} of {len(events)} are missing, such as {missing[:10]}")
            raise

    def _wait_for_labels(self, count):
        try:
            self.until(lambda: all(each.metric("model_labels") == count for each in self.workers), f"{count} labels")
        except AssertionError as failure:
            failure.add_note(f"the workers have {[each.metric('model_labels') for each in self.workers]}")
            raise

    def _wait_until_consumed(self):
        deployment = self.deployment
        assert deployment.producer.flush(self._recovery_seconds) == 0
        assert not self._undelivered, "the test's own producer failed, so the result cannot be judged"
        self.until(lambda: deployment.committed() >= self.sent, "the input to be consumed")
        if self.console.counts:
            inbox = f"{deployment.name}-inbox"
            count = sum(1 for _ in deployment.messages(inbox))
            self.until(lambda: deployment.committed(inbox) >= count, "the inbox to be consumed")

    def _feed(self):
        """By the clock, so that a late tick makes up for itself."""
        with self.feeding:
            seconds = time.monotonic() - self._began
            periods, self._periods = self._periods, round(_PLANT_SHARE * self._rate * seconds)
            mixed, self._mixed = self._mixed, round(min(_MIXED_SHARE * self._rate, _MOST_MIXED) * seconds)
            for key, record in self._plant.records(self._periods - periods) if self._plant else ():
                # A machine keeps its partition when more are added, since its past is there.
                self._send([record], key=key, **({"partition": int(key[1])} if "tag" in record else {}))
            self._send(self.traffic.records(self._mixed - mixed))
            self._send([self.traffic.question() for _ in range(round(self._rate * seconds) - self.sent)])

    def _send(self, records, **route):
        self.deployment.enqueue(records, **route, on_delivery=self._note_delivery)
        self.sent += len(records)

    def _note_delivery(self, error, _message):
        if error:
            self._undelivered.append(error)
