"""Today's code goes on from what a release stored, and gives what that release gave when it went on itself.

Each deployment in the fixture was killed after its last checkpoint, or stopped. It holds events that await labels,
labels that await events, corrections, retractions and config edits; see tests/fixtures/make_upgrade.py. Only the
command line is used here, so these tests hold whatever becomes of the code behind it.

A `textbook` model must give the same answers for ever. A `weighted` one may weigh its evidence better as new labels
come, so it must give the same answers until then, and keep the same counts and statistics afterwards. A killed
deployment learns at once, from the labels that it replays.
"""

import shutil
import tarfile
from pathlib import Path

import orjson
import pytest

from tests.support import stored_topics
from tests.support.deployment import Deployment
from tests.support.upgrade import look_at, take_step

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("upgrade-*.tar.gz"))
FORMAT_2 = Path(__file__).parent / "fixtures" / "upgrade-5298681.tar.gz"
ANSWER = {"id", "labels_seen", "prediction", "probabilities", "alert"}
COUNTED = {"id", "labels_seen"}

pytestmark = pytest.mark.gate
each_method = pytest.mark.parametrize("method", ["textbook", "weighted"])


@pytest.fixture(params=FIXTURES, ids=lambda path: path.name)
def released(request, tmp_path):
    return unpacked(request.param, tmp_path)


def unpacked(fixture, tmp_path):
    with tarfile.open(fixture) as files:
        files.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"


def assert_holds(ours, theirs, where):
    """Everything that the release said is still said. Keys may have been added, and numbers differ by rounding."""
    if isinstance(theirs, dict):
        assert theirs.keys() <= ours.keys(), where
        for key, value in theirs.items():
            assert_holds(ours[key], value, f"{where}.{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), where
        for index, value in enumerate(theirs):
            assert_holds(ours[index], value, f"{where}[{index}]")
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=1e-9, abs=1e-12), where
    else:
        assert ours == theirs, where


def only(keys, predictions):
    return [{key: value for key, value in each.items() if key in keys} for each in predictions]


def assert_same_model(ours, theirs, same_answers):
    model = theirs["model"]
    assert ours["model"]["classes"] == model["classes"]
    assert ours["model"]["labels_seen"] == model["labels_seen"]
    for name, feature in model["features"].items():
        statistics = {key: value for key, value in feature.items() if key != "weights"}
        assert_holds(ours["model"]["features"][name], statistics, name)
    assert_holds(ours["probes"], only(ANSWER if same_answers else COUNTED, theirs["probes"]), "probes")


def load(broker, directory, stored, cluster):
    """A deployment under a new name, with the stored topics and group offsets."""
    tables = stored["tables"] | {"kafka": {"cluster": cluster}}
    deployment = Deployment(broker, directory, stored["client"], len(stored["group_offsets"]), **tables)
    if cluster:
        stored_topics.create_cluster_topics(deployment)
    copies = f"{deployment.name}-repartition"
    if "repartition_offsets" in stored:
        deployment.configure(kafka={"repartition": True})
        deployment.create(copies, len(stored["repartition_offsets"]))
    renames = {stored["name"]: deployment.name}
    for role, old_id in stored["topic_ids"].items():
        renames[old_id] = stored_topics.topic_id(deployment, f"{deployment.name}-{role}")
    stored_topics.load_input(deployment, stored["records"]["in"])
    stored_topics.load_group_offsets(deployment, deployment.input, stored["group_offsets"])
    if "repartition_offsets" in stored:
        stored_topics.load_group_offsets(deployment, copies, stored["repartition_offsets"])
    if cluster:
        for role in sorted(stored["records"].keys() - {"in"}):
            stored_topics.load_chunks(deployment, f"{deployment.name}-{role}", stored["records"][role], renames)
    else:
        stored_topics.rename_in_state(directory / "state", renames)
    return deployment


@each_method
@pytest.mark.parametrize("mode", ["single", "cluster"])
def test_a_killed_deployment_goes_on_with_nothing_lost_or_doubled(broker, cli, tmp_path, released, mode, method):
    go_on(broker, cli, tmp_path, released, mode, method)


def test_a_cluster_of_format_2_that_was_stopped_goes_on(broker, cli, tmp_path):
    go_on(broker, cli, tmp_path, unpacked(FORMAT_2, tmp_path), "stopped", "textbook")


def test_a_cluster_that_repartitioned_goes_on_with_the_copies_that_it_had_not_scored(broker, cli, tmp_path):
    deployment = go_on(broker, cli, tmp_path, unpacked(FORMAT_2, tmp_path), "repartitioned", "textbook")
    before = cli("inspect", deployment.config, "--json").json["labels_seen"]
    deployment.delete(f"{deployment.name}-repartition")
    deployment.send([{"id": "p741", "label": "good"}, {"id": "p700", "label": "good"}])  # a new label, and a repeat
    seen = take_step(deployment, cli, [], [{"id": "probe", "weight": 500}])
    assert (seen["model"]["labels_seen"], seen["predictions"], seen["dead_letters"]) == (before + 1, [], [])


def go_on(broker, cli, tmp_path, released, mode, method):
    shutil.copytree(released / f"{mode}-{method}", tmp_path, dirs_exist_ok=True)
    stored = orjson.loads((tmp_path / "deployment.json").read_bytes())
    deployment = load(broker, tmp_path, stored, cluster=mode != "single")
    same_answers = method == "textbook"
    for step in stored["steps"]:
        has_labels = any("label" in record for record in step["send"])
        if mode != "single" and (has_labels or (mode == "repartitioned" and step is stored["steps"][0])):
            compared = {"id"}  # a cluster's prediction may miss the labels just before it
        elif same_answers:
            compared = ANSWER
        else:
            compared = COUNTED

        seen = take_step(deployment, cli, step["send"], stored["probes"])

        assert_holds(seen["predictions"], only(compared, step["seen"]["predictions"]), "predictions")
        assert seen["dead_letters"] == step["seen"]["dead_letters"]
        if mode != "single" and not same_answers:
            # A cluster learns an early label just after its event's batch, and TF-IDF amounts depend on the order.
            for own in step["seen"]["model"]["features"]["note"]["classes"].values():
                del own["strongest"]
        assert_same_model(seen, step["seen"], same_answers)
    return deployment


@each_method
def test_a_model_file_answers_as_it_did_and_goes_on_learning(cli, tmp_path, released, method):
    shutil.copytree(released / f"model-{method}", tmp_path, dirs_exist_ok=True)
    expected = orjson.loads(Path("seen.json").read_bytes())
    assert_same_model(look_at(cli, "model.npz", "probes.jsonl"), expected["before"], same_answers=True)

    cli("restore", "config.toml", "model.npz")
    assert_same_model(look_at(cli, "config.toml", "probes.jsonl"), expected["before"], same_answers=True)

    cli("run", "config.toml", "--input", "more.jsonl")
    assert_same_model(look_at(cli, "config.toml", "probes.jsonl"), expected["after"], method == "textbook")
