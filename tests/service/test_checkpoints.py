"""A routine checkpoint reaches the disk while the stream goes on, and nothing relies on it before that."""

import os
import threading
from contextlib import closing

import orjson
import pytest

from streamnb.config import Config
from streamnb.deployment.file import FileSession
from streamnb.records import Submitted
from streamnb.state import requests, write_ahead_log
from streamnb.state.inbox import LocalInbox
from streamnb.state.store import read_checkpoint, read_ledger
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status


class Service:
    def __init__(self, directory):
        tables = {"name": "parts", "features": {"note": "text"}, "feedback": {}, "state": {"path": str(directory)}}
        self.local, self.inbox = LocalState(Config.read(tables), Status("")), LocalInbox(directory)
        self.session = FileSession(self.local, None, None, self.inbox)
        self.session.recover()
        self.log = directory / "checkpoint.sqlite-wal"
        self._sent = 0

    def take(self, *events):
        self._sent += 1
        events = events or [{"id": self._sent, "note": "dent", "padding": "x" * 50_000, "label": "bad"}]
        self.inbox.append([Submitted(None, orjson.dumps(event)) for event in events])
        self.session.deliver(self.session.pipeline.process(self.session.poll()))

    def in_the_inbox(self):
        return [record.offset for record in self.inbox.read(0)]

    def close(self):
        for each in self.session, self.inbox, self.local.store:
            each.close()


@pytest.fixture
def service(tmp_path):
    with closing(Service(tmp_path)) as started:
        yield started


@pytest.fixture
def syncs(service, monkeypatch):
    """The thread that made each sync of the log."""
    threads, fsync = [], os.fsync

    def spy(descriptor):
        if os.path.samestat(os.fstat(descriptor), service.log.stat()):
            threads.append(threading.current_thread())
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", spy)
    return threads


def test_the_inbox_keeps_what_only_an_unfinished_checkpoint_holds(service, syncs, tmp_path):
    for number in 1, 2:
        service.take()
        service.session.checkpoint()
        assert read_checkpoint(tmp_path).meta.files.inbox == number
        assert service.in_the_inbox() == [number]
    service.local.store.log.wait()
    assert len(syncs) == 2 and threading.current_thread() not in syncs


@pytest.mark.parametrize("cause", ["stop", "command", "erasure", "start"])
def test_a_checkpoint_that_something_relies_on_is_durable_at_once(service, syncs, cause, monkeypatch):
    service.take()
    if cause == "command":
        monkeypatch.setattr(requests, "is_requested", lambda _: True)
    elif cause == "erasure":
        service.take({"id": 1, "erase": True})
    if cause == "start":
        service.session.recover()
    else:
        service.session.checkpoint(final=cause == "stop")
        assert service.in_the_inbox() == []
    assert syncs == [threading.current_thread()]


def test_a_sync_that_failed_stops_the_next_checkpoint_and_costs_no_record(service, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    service.take()
    monkeypatch.setattr(os, "fsync", fail)
    service.session.checkpoint()
    service.take()
    with pytest.raises(OSError, match="Input/output"):
        service.session.checkpoint()
    assert service.in_the_inbox() == [1, 2]


def test_the_log_is_started_afresh_once_it_is_long(service, monkeypatch):
    monkeypatch.setattr(write_ahead_log, "_LONG_PAGES", 60)
    has_read, fsync = threading.Event(), os.fsync
    stream = threading.current_thread()
    monkeypatch.setattr(
        os, "fsync", lambda file: (threading.current_thread() is stream or has_read.wait(60), fsync(file))
    )
    for _ in range(60):
        service.take()
        service.local.store.log.wait()
        has_read.clear()
        service.session.checkpoint()
        service.local.store.ledger.seen()  # a busy stream's next transaction begins before the thread is done
        has_read.set()
    assert service.log.stat().st_size < 150 * 2**14


def test_a_reader_that_holds_the_log_causes_no_run_of_checkpoints(service, tmp_path, monkeypatch):
    monkeypatch.setattr(write_ahead_log, "_LONG_PAGES", 1)
    with read_ledger(tmp_path):
        service.take()
        service.session.checkpoint()
        service.local.store.log.wait()
        assert not service.session.wants_checkpoint
    service.session.checkpoint()
    service.local.store.log.wait()
    assert service.session.wants_checkpoint
