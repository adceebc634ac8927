"""What each released format holds still opens, whole, with every type of feature.

tests/fixtures/make_format.py makes the fixtures. Only the command line and the public library are used here.
"""

import random
import tarfile
import tomllib
from base64 import b64decode
from pathlib import Path

import numpy as np
import orjson
import pytest

from streamnb import Classifier, StateError
from tests.support import stored_topics
from tests.support.commands import write_events
from tests.support.deployment import Deployment

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("format-*.tar.gz"))


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def released(request, tmp_path):
    with tarfile.open(request.param) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def todays_model(tmp_path):
    path = tmp_path / "model.npz"
    Classifier({"x": "number"}).save(path)
    return path


def read_header(model_path):
    with np.load(model_path) as members:
        return orjson.loads(members["header"].tobytes())


def assert_same(ours, theirs):
    assert [each | {"probabilities": pytest.approx(each["probabilities"], abs=1e-12)} for each in theirs] == ours


def test_the_current_format_has_a_fixture(todays_model):
    assert f"format-{read_header(todays_model)['version']}.tar.gz" in [path.name for path in FIXTURES]


@pytest.mark.parametrize("method", ["weighted", "textbook"])
def test_a_released_model_and_state_give_the_same_answers(cli, released, method):
    expected = orjson.loads((released / f"{method}.json").read_bytes())
    assert_same(cli("predict", f"{method}.npz", "first.jsonl").lines, expected["predict"])
    assert "skipped 6 records" in cli("run", f"{method}.toml", "--input", "first.jsonl").err
    later = cli("run", f"{method}.toml", "--input", "later.jsonl").lines
    if method == "textbook":
        assert_same(later, expected["run"])
    else:  # it may weigh its evidence better as labels come, but it holds the same labels
        assert [each["labels_seen"] for each in later] == [each["labels_seen"] for each in expected["run"]]


def test_a_released_model_keeps_its_text_options_and_takes_up_the_joint_channels(cli, released):
    """The labels depend on two readings together, which the features alone cannot learn."""
    before = read_header("weighted.npz")["spec"]["features"]["t"]
    rng = random.Random(0)
    events = [{"id": f"new-{n}", "n": rng.uniform(-3, 3), "o": {"x": rng.uniform(-3, 3)}} for n in range(600)]
    labels = ["ab"[event["n"] * event["o"]["x"] > 0] for event in events]
    write_events(Path("more.jsonl"), [event | {"label": label} for event, label in zip(events[:500], labels)])
    cli("run", "weighted.toml", "--input", "more.jsonl")
    answers = cli("predict", "weighted.toml", write_events(Path("probes.jsonl"), events[500:])).lines
    assert sum(answer["prediction"] == label for answer, label in zip(answers, labels[500:])) > 90
    cli("export", "weighted.toml", "now.npz")
    assert before.items() <= read_header("now.npz")["spec"]["features"]["t"].items()


@pytest.mark.gate
def test_a_released_clusters_lessons_give_the_model_of_its_checkpoint(broker, cli, released):
    records = orjson.loads((released / "cluster.json").read_bytes())
    features = tomllib.loads((released / "weighted.toml").read_text())["features"]
    deployment = Deployment(broker, released, features=features, feedback={}, kafka={"cluster": True})
    lessons = f"{deployment.name}-lessons"
    stored_topics.create_cluster_topics(deployment)
    checkpoint_head = orjson.loads(b64decode(records["checkpoints"][-1][5]).partition(b"\n")[0])
    renames = {checkpoint_head["facts"]["log"]: stored_topics.topic_id(deployment, lessons)}

    def look():
        model = cli("inspect", deployment.config, "--json").json
        for feature in model["features"].values():
            feature.pop("weights", None)  # lessons are weighed by today's rules, and a checkpoint was by its release's
        return {key: model[key] for key in ("labels_seen", "classes", "features")}

    stored_topics.load_chunks(deployment, lessons, records["lessons"], renames)
    from_lessons = look()
    stored_topics.load_chunks(deployment, f"{deployment.name}-checkpoints", records["checkpoints"], renames)
    deployment.partition(lessons).delete_before(checkpoint_head["facts"]["offset"])

    assert look() == from_lessons
    assert from_lessons["labels_seen"] == 5


def test_a_model_from_a_later_release_is_refused(todays_model):
    header = read_header(todays_model)
    header["version"] += 1
    with np.load(todays_model) as stored:
        members = dict(stored) | {"header": np.frombuffer(orjson.dumps(header), np.uint8)}
    np.savez(todays_model, **members)
    with pytest.raises(StateError, match="later release"):
        Classifier.load(todays_model)
