"""Whatever holds events or words is for its owner alone, whatever the umask."""

import os
import stat
import sys
from pathlib import Path

import pytest

from streamnb import Classifier
from streamnb.state.history import History
from streamnb.state.journal import Journal
from streamnb.state.ledger import SqliteLedger
from tests.service.test_api import Server
from tests.support import forum
from tests.support.commands import write_events

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def open_umask():
    usual = os.umask(0)
    yield
    os.umask(usual)


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def exposed(directory):
    return [str(path) for path in [directory, *directory.rglob("*")] if mode(path) & 0o077]


def names(directory):
    return {path.name for path in directory.iterdir()}


def learn(cli, *arguments):
    events = write_events("in.jsonl", [*forum.comments(50), {"id": "new", "text": "win"}, {"id": "bad", "age": "old"}])
    cli("run", forum.config("forum.toml"), "--input", events, *arguments)


def test_a_running_workers_state_is_private_and_so_is_one_that_was_left_open(tmp_path):
    state = tmp_path / "forum.state"
    with Server(tmp_path, state={"checkpoint_seconds": 0.1}) as server:
        server.teach().post("/v1/events", {"id": "unknown", "retract": True})
        server.until(lambda: list(state.glob("models/*.npz")), "an earlier model")
    assert {f"{name}.sqlite{side}" for name in ("checkpoint", "inbox") for side in ("", "-wal", "-shm")} <= names(state)
    assert exposed(state) == []

    (state / "damaged-20260101T000000Z").mkdir()
    for name in "damaged-20260101T000000Z/checkpoint.sqlite", "models/.20260101T000000.000000Z.npz.7.partial":
        (state / name).touch()
    for name in "journal.jsonl", "dead-letters.jsonl", "checkpoint-wanted":
        (state / name).touch()
    for path in [state, *state.rglob("*")]:  # as earlier releases made them
        path.chmod(0o755 if path.is_dir() else 0o644)
    with Server(tmp_path) as server:
        server.ready().holds(300)
        assert exposed(state) == []


def test_a_directory_that_holds_other_things_keeps_its_mode_and_theirs(cli, tmp_path):
    (shared := tmp_path / "shared" / "models").mkdir(parents=True)
    (shared / "mine.npz").touch()
    (shared.parent / "notes.txt").touch()
    for _ in range(2):
        learn(cli, "--state", "shared")
    assert "dead-letters.jsonl" in names(shared.parent) and len(names(shared)) == 2
    assert sorted(exposed(Path("shared"))) == ["shared", "shared/models", "shared/models/mine.npz", "shared/notes.txt"]


def test_what_commands_write_is_private_until_its_owner_says_otherwise(cli):
    def write_all():
        learn(cli, "--output", "out.jsonl")
        cli("export", "forum.toml", "model.npz")
        cli("export", "forum.toml", "labels.jsonl", "--labels")
        cli("evaluate", "forum.toml", "in.jsonl", "--report", "report.html")
        Classifier.load("model.npz").save("saved.npz")

    written = ["out.jsonl", "model.npz", "labels.jsonl", "report.html", "saved.npz"]
    write_all()
    assert {name: mode(name) for name in written} == dict.fromkeys(written, 0o600)
    for name in written:
        Path(name).chmod(0o640)
    write_all()
    assert {name: mode(name) for name in written} == dict.fromkeys(written, 0o640)


def test_what_kafka_workers_keep_on_disk_is_private(tmp_path):
    History(tmp_path / "cluster.state", 7).keep_replaced(b"a model", 0)
    Journal(tmp_path / "cluster.state").close()
    assert exposed(tmp_path / "cluster.state") == []


def test_a_temporary_ledger_has_no_name_and_is_private():
    def open_files():
        return {os.path.realpath(path): path for path in Path("/proc/self/fd").iterdir() if path.is_file()}

    before = open_files()
    ledger = SqliteLedger.temporary()
    ledger._database.execute("CREATE TABLE spilled AS SELECT zeroblob(30000000)")  # more than SQLite keeps in memory
    (file,) = [path for name, path in open_files().items() if name not in before]
    assert (mode(file), file.stat().st_nlink) == (0o600, 0)
