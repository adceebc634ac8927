"""When a worker counts as stalled or dead. tests/cluster/test_stalls.py has the same on real brokers."""

import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

import numba
import pytest

from streamnb.transports.kafka import confluent
from streamnb.transports.kafka.client import RecoverableError
from streamnb.worker.liveness import DEADLINE_S, Liveness
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status, Stopped
from tests.support.commands import Process, write_config, write_events

IMPATIENT = """
from streamnb.cli import main
from streamnb.worker import liveness
liveness.DEADLINE_S = 1
liveness.STALLED_AFTER_S = 0.2
main()
"""


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamnb.worker.liveness.time", clock)
    return clock


def fail(liveness, reason):
    error = RecoverableError("no answer")
    with suppress(RecoverableError), liveness.waiting("recovery", "recovering"), liveness.waiting(reason, "trying"):
        raise error
    liveness.failed(error)


def test_a_long_replay_is_reported_but_may_finish(clock):
    liveness = Liveness()
    fail(liveness, "output")
    with liveness.waiting("replay", "replaying"):
        for _ in range(10):
            clock.now += DEADLINE_S / 2
            assert liveness.is_alive
            liveness.pulse()
        assert liveness.stall.reason == "replay"


def test_a_long_compilation_may_finish(clock):
    status = Status("test")

    def recover():
        clock.now += 2 * DEADLINE_S
        assert not status.liveness.is_alive
        numba.njit(lambda: 1)()
        assert status.liveness.is_alive and status.liveness.stall is None
        raise Stopped

    session = mock.Mock(recover=mock.Mock(side_effect=recover))
    Worker(session, status, checkpoint_seconds=1).run()
    assert session.recover.called


def test_repeated_failures_are_fatal_until_there_is_progress(clock):
    liveness = Liveness()
    while clock.now <= DEADLINE_S:
        assert liveness.is_alive
        fail(liveness, "output")
        clock.now += 10
    assert not liveness.is_alive
    assert liveness.stall == ("output", "trying failed: no answer", clock.now)
    liveness.progressed()
    assert liveness.is_alive and liveness.stall is None


def test_failures_are_forgiven_while_a_broker_is_down(clock):
    liveness = Liveness()
    while clock.now <= 3 * DEADLINE_S:
        liveness.broker_is_down("broker 2 is down")
        fail(liveness, "output")
        clock.now += 10
        assert liveness.is_alive
    assert liveness.stall.reason == "broker"


def test_a_blocked_stdout_is_named_fails_livez_and_does_not_outlast_a_stop(tmp_path):
    config = write_config(tmp_path / "config.toml", features={"size": "number"})
    events = write_events(tmp_path / "events.jsonl", [{"size": 1}] * 20_000)
    command = [sys.executable, "-c", IMPATIENT]
    with Process(tmp_path, "run", config, "--input", events, command=command, stdout=subprocess.PIPE) as worker:
        worker.until(lambda: worker.metric("stalled_seconds", reason="output"), "the reason in the metrics")
        worker.until(lambda: worker.get("/livez")[0] == 503, "/livez to fail")
        worker.until(lambda: "(output): writing the output" in worker.log, "the reason in the log")
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 1
        assert re.search(r"the loop is blocked in .*\(sink\.py:\d+\)", worker.log)


@pytest.mark.parametrize("stuck", ["assign", "poll", "get_watermark_offsets", "pause", "resume", "seek", "commit"])
def test_a_deadlock_inside_librdkafka_is_a_failure_to_recover_from(monkeypatch, stuck):
    released = threading.Event()
    library = mock.Mock(**{"poll.return_value": None, "get_watermark_offsets.return_value": (0, 0)})
    getattr(library, stuck).side_effect = lambda *_, **__: released.wait(60)
    monkeypatch.setattr(confluent, "Consumer", lambda _: library)
    monkeypatch.setattr(confluent, "REQUEST_TIMEOUT_S", 0.05)
    consumer = confluent._Consumer({"group.id": "test"}, transaction_wait=1)
    partition = ("in", 0)
    with pytest.raises(RecoverableError, match="no answer"):
        consumer.start({partition: 0})
        consumer.poll(0, 1)
        consumer.pause(partition)
        consumer.seek(partition, 0)
        consumer.commit({partition: 0})
    released.set()


@pytest.mark.parametrize("step", ["init_transactions", "send_offsets_to_transaction", "commit_transaction"])
def test_a_step_of_a_transaction_that_ignores_its_timeout_is_left_behind(monkeypatch, step):
    released = threading.Event()
    hanging = mock.Mock(**{f"{step}.side_effect": lambda *_: released.wait(20)})
    monkeypatch.setattr(confluent, "Producer", lambda _: hanging)
    with pytest.raises(RecoverableError, match="no answer"):
        producer = confluent._Producer({"transactional.id": "a"}, timeout=0.01)
        producer.send_offsets({}, SimpleNamespace(access=confluent.Access(), membership=None))
        producer.commit()
    released.set()
