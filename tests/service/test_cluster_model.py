"""A cluster's model is what one worker would have learned, although its workers learn only from the log."""

import random
import tarfile
import tomllib
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path

import orjson
import pytest

from streamnb.admin import retraining
from streamnb.config import Config
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.model import archive
from streamnb.model.describe import describe
from streamnb.model.joint.tree_kernel import CLASS
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.fuzz.targets import EVENTS
from tests.model.test_channels import FEATURES, with_feedback
from tests.service.test_memory import hungry
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse
from tests.support.pipelines import Driven, cut_batches_short

TABLES = {"features": FEATURES, "events": {"label_weight": "w"}}


@pytest.fixture
def kafka(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    kafka = FakeKafka(random.Random(0), Fuse(), most_polled=50)
    kafka.create("in", 1, {})
    return kafka


def run(kafka, events, /, **tables):
    """A new worker, which starts from the last one's checkpoint, takes the events. Returns its model."""
    for event in events:
        partition = event.pop("partition", 0)
        kafka.append("in", partition, None, as_bytes(event))
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out", "cluster": True}
    config = Config.read({"name": "test", "feedback": {}, "kafka": connection} | tables)
    status = Status("test")
    session = ClusterSession(config, kafka.client(), status, until_end=True, reconfigure=True)
    Worker(session, status, checkpoint_seconds=3600).run()
    return session.pipeline.model


@pytest.mark.parametrize("undo_log_bytes", [2**20, 0])
@pytest.mark.parametrize("limits", [(2, 100), (100, 2)])
def test_a_label_is_taken_back_as_it_was_read(kafka, monkeypatch, limits, undo_log_bytes):
    """Also once the label has left the undo log."""
    monkeypatch.setattr("streamnb.model.undo_log.MAX_BYTES", undo_log_bytes)
    before, after = ({"features": {"x": "text"}, "limits": {"max_tokens": limit}} for limit in limits)
    textbook = {"model": {"method": "textbook"}}
    first = strongest(run(kafka, [{"id": 1, "x": "prize", "label": "spam"}], **before, **textbook))
    run(kafka, [{"id": 2, "x": "aa bb prize", "label": "spam"}], **before, **textbook)
    assert strongest(run(kafka, [{"id": 2, "retract": True}], **after, **textbook)) == pytest.approx(first)


def strongest(model):
    return {each["token"]: each["weight"] for each in describe(model)["features"]["x"]["classes"]["spam"]["strongest"]}


def test_the_undo_log_takes_back_what_a_label_added_then(kafka):
    """TF-IDF weights, and a wild reading's clamp, would be others if they were worked out at the retraction."""
    rng = random.Random(0)
    words = ["win", "prize", "lunch", "soon"]
    events = [
        {
            "id": number,
            "note": " ".join(rng.choices(words, k=3)),
            "size": rng.gauss(0, 1 + number),
            "label": "ab"[number % 2],
        }
        for number in range(120)
    ]
    events[50]["size"] = 1e9
    retractions = [{"id": number, "retract": True} for number in (3, 50)]
    features = {"note": {"type": "text", "weighting": "tfidf"}, "size": "number"}
    alone = Driven(features, feedback={})
    alone.feed([*events, *retractions])
    run(kafka, events, features=features)
    model = run(kafka, retractions, features=features)
    assert statistics(model) == statistics(alone.pipeline.model)


def statistics(model):
    return [{name: array.tobytes() for name, array in each.statistics.items()} for each in model.state().features]


def test_a_cluster_stops_at_max_model_bytes_where_one_worker_does(kafka):
    """Near the limit a worker puts labels back, until its model has learned those before them."""
    features = {"note": {"type": "text", "max_features": 300}, "s*": "categorical"}
    limits = {"max_model_bytes": Driven(features, "textbook").summary["bytes"] + 200_000}
    events = [event for event in hungry(0) if "note" in event and "label" in event]
    alone = Driven(features, "textbook", limits=limits, feedback={})
    alone.feed(events)
    tables = {"features": features, "model": {"method": "textbook"}, "limits": limits}
    model = run(kafka, events, **tables)
    assert set(alone.reasons) == {"model_too_large"}
    assert kafka.values("test-dead-letters") == [letter.record.value for letter in alone.dead]
    assert archive.dumps(model) == alone.saved


def test_labels_that_waited_at_the_wrong_worker_may_be_put_back_too(kafka, monkeypatch):
    kafka.create("in", 2, {})
    tables = {"features": {"size": "number"}}
    early = [{"id": number, "label": "a", "partition": 1} for number in range(9)]
    assert run(kafka, early, **tables).labels_seen == 0
    # As if another worker had owned the events' partition, and so not seen the labels.
    for number in range(9):
        kafka.append("in", 0, None, as_bytes({"id": number, "size": 1}))
    kafka.offsets["in", 0] = 9
    put_back = cut_batches_short(monkeypatch, ClusterSession)
    assert run(kafka, [], **tables).labels_seen == 9
    assert put_back.called
    assert run(kafka, [], **tables).labels_seen == 9, "the log knows that they no longer wait"


def from_the_start(kafka):
    """The model of a replica that has no checkpoint."""
    for partition in range(2):
        kafka.logs["test-checkpoints", partition] = []
    with ExitStack() as resources:
        return ClusterLog(kafka.client(), kafka, "test", lambda: None, resources).load().model


def kept_rows(model):
    (trees,) = (statistics for own, statistics in model.state().joint_models if own.kind == "trees")
    return sorted(map(bytes, trees["values"][trees["rows"][:, CLASS] >= 0]))


@pytest.mark.parametrize("undo_log_bytes", [2**20, 3000])
@pytest.mark.parametrize("half_life", [None, 30.0])
def test_checkpoints_and_the_whole_log_give_the_same_bits(kafka, monkeypatch, half_life, undo_log_bytes):
    monkeypatch.setattr("streamnb.model.undo_log.MAX_BYTES", undo_log_bytes)
    records = list(with_feedback(0))
    for start in range(0, len(records), 40):
        model = run(kafka, records[start : start + 40], model={"half_life": half_life}, **TABLES)
    assert len(model.joint_models) == 3
    assert archive.dumps(from_the_start(kafka)) == archive.dumps(model)


def test_a_cluster_takes_labels_out_of_the_joint_channels_as_one_worker_does(kafka):
    records = list(with_feedback(1))
    alone = Driven(FEATURES, events=TABLES["events"], feedback={})
    alone.feed(records)
    run(kafka, records[:90], **TABLES)
    model = run(kafka, records[90:], **TABLES)
    assert alone.outcomes["retracted"] and alone.outcomes["corrected"]
    for ours, theirs in zip(model.state().joint_models, alone.pipeline.model.state().joint_models, strict=True):
        assert all((ours.statistics[name] == array).all() for name, array in theirs.statistics.items())


def test_a_label_that_has_left_the_undo_log_still_leaves_the_trees(kafka, monkeypatch):
    monkeypatch.setattr("streamnb.model.undo_log.MAX_BYTES", 0)
    events = [{"id": n, "x": n % 7, "y": "uv"[n % 2], "label": "ab"[n % 3 > 0]} for n in range(30)]
    features = {"x": "number", "y": "categorical"}
    before = kept_rows(run(kafka, events, features=features))
    later = [{"id": "odd", "x": 2.5, "y": "w", "label": "a"}, {"id": "odd", "retract": True}]
    assert kept_rows(run(kafka, later, features=features)) == before


def test_a_label_from_before_the_trees_is_not_taken_from_them(kafka, monkeypatch):
    monkeypatch.setattr("streamnb.model.undo_log.MAX_BYTES", 0)
    features, event = {"x": "number", "y": "categorical"}, {"x": 1, "y": "u", "label": "a"}
    run(kafka, [event | {"id": "old"}], features=features, model={"interactions": False})
    before = kept_rows(run(kafka, [event | {"id": "new"}], features=features))
    assert kept_rows(run(kafka, [{"id": "old", "retract": True}], features=features)) == before != []


def test_an_upgraded_cluster_takes_up_the_joint_channels_wherever_a_replica_starts(kafka, tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "format-1.tar.gz") as files:
        files.extractall(tmp_path, filter="data")
    kafka.create("test-lessons", 1, {})
    kafka.create("test-checkpoints", 2, {"cleanup.policy": "compact"})
    for *_, key, value, headers in orjson.loads(Path("cluster.json").read_bytes())["lessons"]:
        headers = [(name, b64decode(each)) for name, each in headers]
        kafka.append("test-lessons", 0, key and b64decode(key), b64decode(value), headers)
    released = from_the_start(kafka)
    assert released.labels_seen == 5

    features = tomllib.loads(Path("weighted.toml").read_text())["features"]
    for part in range(2):
        events = [EVENTS[n % 4] | {"id": f"{part}-{n}"} for n in range(20)]
        model = run(kafka, events, features=features)
    assert (model.labels_seen, len(kept_rows(model))) == (45, 45)
    assert archive.dumps(from_the_start(kafka)) == archive.dumps(model)


def test_labels_that_come_during_retraining_are_not_lost(kafka, monkeypatch):
    tables = {"features": {"x": "categorical"}, "model": {"method": "textbook"}}
    run(kafka, [{"id": n, "x": "early", "label": "a"} for n in range(5)], **tables)
    relearn = retraining._relearn

    def while_a_worker_goes_on(*arguments):
        run(kafka, [{"id": 9, "x": "late", "label": "a"}, {"id": 0, "retract": True}], **tables)
        return relearn(*arguments)

    monkeypatch.setattr(retraining, "_relearn", while_a_worker_goes_on)
    monkeypatch.setattr("streamnb.deployment.cluster.survey.make_client", lambda *_: kafka.client())
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out", "cluster": True}
    edited = tables | {"features": {"y": {"type": "categorical", "from": "x"}, "x": "categorical"}}
    retraining.retrain(Config.read({"name": "test", "feedback": {}, "kafka": connection} | edited), force=False)
    features = describe(run(kafka, [{"id": 1, "retract": True}], **edited))["features"]
    assert [features[name]["classes"]["a"]["commonest"] for name in "xy"] == [{"early": 3, "late": 1}] * 2
    features = describe(run(kafka, [{"id": n, "retract": True} for n in (0, 9)], **edited))["features"]
    assert [features[name]["classes"]["a"]["commonest"] for name in "xy"] == [{"early": 3}] * 2
