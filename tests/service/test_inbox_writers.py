"""The local inbox has one writer at a time, among threads and among processes."""

import sqlite3
from contextlib import closing

import filelock
import pytest

from streamnb.records import Submitted
from streamnb.state.inbox import NAME, LocalInbox
from tests.support.commands import side_by_side

RECORD = [Submitted(None, b"{}")]


@pytest.mark.parametrize("step", ["append", "probe", "trim", "open", "close"])
def test_nothing_writes_beside_another_writer(tmp_path, monkeypatch, step):
    monkeypatch.setattr("streamnb.state.inbox._WAIT_SECONDS", 0.01)
    with closing(LocalInbox(tmp_path)) as inbox:
        inbox.append(RECORD)
        inbox.end()
        steps = {
            "append": lambda: inbox.append(RECORD),
            "probe": lambda: inbox.probe(1),
            "trim": lambda: inbox.trim(1),
            "open": LocalInbox(tmp_path).end,
            "close": inbox.close,
        }
        with filelock.FileLock(tmp_path / f"{NAME}-lock"), pytest.raises(TimeoutError):
            steps[step]()
        assert [record.offset for record in inbox.read(0)] == [1]


def test_writers_that_start_together_and_trim_lose_nothing(tmp_path):
    def write(_):
        with closing(LocalInbox(tmp_path)) as inbox:
            for _ in range(10):
                inbox.append(RECORD)
                inbox.trim(min(inbox.end(), 30))

    side_by_side(write, range(6))
    with closing(sqlite3.connect(tmp_path / NAME)) as database:
        assert [number for (number,) in database.execute("SELECT number FROM records")] == list(range(31, 61))
