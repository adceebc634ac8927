"""What each released format holds still opens, whole. A fixture is made once, by the release that brings its format:
`python -m tests.test_formats`. After that it never changes."""

import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import orjson
import pytest

from streamnb import Classifier, StateError
from streamnb.config import load_config
from streamnb.model import archive
from streamnb.records import Record
from streamnb.runtime.cluster.replica import Facts, Replica
from streamnb.transports.kafka.chunked import Reassembler
from tests.fuzz.targets import EVENTS, FEATURES
from tests.support.commands import STREAMNB, write_config, write_events

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format-*.tar.gz"))
METHODS = "weighted", "textbook"
LATER = [{"id": 0, "label": "b"}, {"id": 1, "retract": True}, {"id": "open", "label": "a"}, {"id": 2, "label": "a"}]
LATER += [
    {name: value for name, value in EVENTS[i].items() if name != "label"} | {"id": ("early", "q")[i]} for i in (0, 1)
]


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def released(request, tmp_path):
    with tarfile.open(request.param) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


def same(ours, theirs):
    assert [each | {"probabilities": pytest.approx(each["probabilities"], abs=1e-12)} for each in theirs] == ours


def test_the_current_format_has_a_fixture():
    assert f"format-{archive.VERSION}.tar.gz" in [path.name for path in FIXTURES]


@pytest.mark.parametrize("method", METHODS)
def test_a_released_model_and_state_give_the_same_answers(cli, released, method):
    expected = orjson.loads((released / f"{method}.json").read_bytes())
    same(cli("predict", f"{method}.npz", "first.jsonl").lines, expected["predict"])
    assert "skipped 6 records" in cli("run", f"{method}.toml", "--input", "first.jsonl").err
    same(cli("run", f"{method}.toml", "--input", "later.jsonl").lines, expected["run"])


def test_a_released_clusters_topics_give_the_same_model(released):
    topics, model = orjson.loads((released / "cluster.json").read_bytes()), Replica(Facts(""))
    lessons, (*_, checkpoint) = (
        Reassembler().feed(map(Record.from_json, topics[name])) for name in ("lessons", "checkpoints")
    )
    for parcel in lessons:
        model.apply(parcel)
    assert Facts(**checkpoint.head["facts"]).eras == model.facts.eras
    assert archive.dumps(archive.loads(checkpoint.body)) == archive.dumps(model.model) and model.model.labels_seen == 5


def test_a_model_from_a_later_release_is_refused(tmp_path):
    Classifier({"x": "number"}).save(path := tmp_path / "model.npz")
    members = dict(np.load(path))
    header = orjson.loads(members["header"].tobytes()) | {"version": archive.VERSION + 1}
    np.savez(path, **members | {"header": np.frombuffer(orjson.dumps(header), np.uint8)})
    with pytest.raises(StateError, match="later release"):
        Classifier.load(path)


def make_fixture(directory):
    from tests.support.broker import start_broker
    from tests.support.deployment import Deployment

    def lines(*arguments):
        return list(map(orjson.loads, subprocess.check_output([*STREAMNB, *arguments], cwd=directory).splitlines()))

    first = [*EVENTS, EVENTS[0] | {"id": "open", "label": None}, {"id": "early", "label": "b"}]
    write_events(directory / "first.jsonl", first)
    write_events(directory / "later.jsonl", LATER)
    for method in METHODS:
        tables = {
            "features": FEATURES,
            "model": {"method": method},
            "feedback": {},
            "alert": {"class": "a", "budget": 0.5},
        }
        config = write_config(directory / f"{method}.toml", **tables)
        lines("run", config, "--input", "first.jsonl")
        lines("export", config, f"{method}.npz")
        with tempfile.TemporaryDirectory() as scratch:
            state = shutil.copytree(load_config(config).state_directory, Path(scratch) / "state")
            run = lines("run", config, "--input", "later.jsonl", "--state", state)
        (directory / f"{method}.json").write_bytes(
            orjson.dumps({"predict": lines("predict", f"{method}.npz", "first.jsonl"), "run": run})
        )
    with tempfile.TemporaryDirectory() as scratch:
        broker = start_broker(Path(scratch))
        try:
            deployment = Deployment(broker, Path(scratch), features=FEATURES, feedback={}, kafka={"cluster": True})
            deployment.send([*first, *LATER])
            deployment.drain()
            topics = {
                name: [
                    Record(name, 0, each.offset(), 0, each.key(), each.value(), each.headers() or ()).as_json()
                    for each in deployment.messages(f"{deployment.name}-{name}")
                    if each.partition() == 0
                ]
                for name in ("lessons", "checkpoints")
            }
        finally:
            broker.stop()
    (directory / "cluster.json").write_bytes(orjson.dumps(topics))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        make_fixture(Path(made))
        with tarfile.open(Path(__file__).parent / "fixtures" / f"format-{archive.VERSION}.tar.gz", "x:gz") as packed:
            packed.add(made, ".", filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False))
