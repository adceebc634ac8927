"""`label_topics` and `on_repeat`, for one worker and for a cluster. The events are simulated."""

import random
from collections import Counter
from contextlib import closing

import orjson
import pytest

from streamnb import Classifier, ConfigError
from streamnb.config import Config
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.model import archive
from streamnb.worker.status import Status
from tests.service.test_feedback import tangle
from tests.support.commands import as_bytes, write_config, write_events
from tests.support.envelopes import change
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse
from tests.support.pipelines import Driven, sent
from tests.support.traffic import FEATURES, Traffic

NICE = {"id": "c1", "text": "nice song"}
SPAM = {"id": "c1", "text": "buy zorblax"}
RETRACT = {"id": "c1", "retract": True}
REPLACE = {"on_repeat": "replace"}
QC = {"label_topics": ["qc"]}
PART = {"weight": "number", "temp": "number"}


def label(name):
    return {"id": "c1", "label": name}


def learned(run):
    return run.summary["classes"], {name: each["classes"] for name, each in run.summary["features"].items()}


def learned_from(features, events):
    run = Driven(features, "textbook")
    run.feed(events)
    return learned(run)


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(
    ("records", "lesson", "outcomes"),
    [
        ([NICE, SPAM, label("spam")], SPAM | label("spam"), {"predicted": 2, "joined": 1}),
        ([NICE, SPAM | label("spam")], SPAM | label("spam"), {"predicted": 1, "learned": 1}),
        ([NICE, label("ham"), SPAM], NICE | label("ham"), {"predicted": 2, "joined": 1}),
        ([NICE | label("ham"), SPAM, label("ham")], NICE | label("ham"), {"learned": 1, "predicted": 1, "ignored": 1}),
        ([NICE | label("ham"), SPAM | label("ham")], NICE | label("ham"), {"learned": 1, "predicted": 1}),
        ([NICE | label("ham"), SPAM | label("spam")], SPAM | label("spam"), {"learned": 1, "corrected": 1}),
        (
            [NICE | label("ham"), SPAM, label("spam")],
            SPAM | label("spam"),
            {"learned": 1, "predicted": 1, "corrected": 1},
        ),
        (
            [NICE | label("ham"), SPAM, RETRACT, label("ham")],
            SPAM | label("ham"),
            {"learned": 1, "predicted": 1, "retracted": 1, "joined": 1},
        ),
        (
            [NICE, SPAM | {"text": ["bad"]}, label("ham")],
            NICE | label("ham"),
            {"predicted": 1, "rejected": 1, "joined": 1},
        ),
        ([label("ham"), NICE, SPAM], NICE | label("ham"), {"predicted": 2, "joined": 1}),
    ],
)
def test_a_label_stays_with_the_version_that_it_was_given_for(batch, records, lesson, outcomes):
    others = [{"id": name, "text": "nice buy", "label": name} for name in ("ham", "spam")]
    run = Driven({"text": "text"}, "textbook", feedback=REPLACE)
    run.feed(others)
    run.counters.outcomes.clear()
    for start in range(0, len(records), batch):
        run.feed(records[start : start + batch])
        run.restart()
    assert run.outcomes == outcomes
    assert learned(run) == learned_from({"text": "text"}, [*others, lesson])


def test_by_default_the_first_version_stands():
    run = Driven({"text": "text"}, "textbook", feedback={})
    run.feed([NICE, SPAM, label("spam")])
    assert learned(run) == learned_from({"text": "text"}, [NICE | label("spam")])


def test_a_label_is_graded_on_the_prediction_for_the_edit(cli):
    history = [{"id": n, "text": (NICE, SPAM)[n % 2]["text"], "label": ("ham", "spam")[n % 2]} for n in range(20)]
    records = [*history, NICE, SPAM, label("spam")]
    run = Driven({"text": "text"}, feedback=REPLACE)
    _, for_the_edit = run.feed(records)
    probabilities = run.pipeline.metrics.recent(2).probabilities
    assert probabilities[-1].tolist() == pytest.approx(list(for_the_edit["probabilities"].values()), abs=1e-6)
    accuracies = []
    for feedback in ({}, REPLACE):
        write_config("c.toml", features={"text": "text"}, feedback=feedback)
        figures = cli("evaluate", "c.toml", write_events("c.jsonl", records), "--json").json
        accuracies.append(round(figures["accuracy"] * figures["scored"]))
    assert accuracies[1] == accuracies[0] + 1


@pytest.mark.parametrize("method", ["textbook", "weighted"])
@pytest.mark.parametrize("seed", range(2))
def test_edits_and_label_topics_do_not_depend_on_batches_or_restarts(method, seed):
    def outcome(batch, cut):
        tables = {"events": {"label_weight": "weight", "unwrap": "debezium", "missing": ["c"]}}
        run = Driven(FEATURES, method, feedback={"window": 50 * (seed + 1), "wait": 40} | REPLACE | QC, **tables)
        run.feed(records[:cut], batch)
        run.restart()
        run.feed(records[cut:], batch)
        return run.output, run.saved, run.dead, run.outcomes, run.pipeline.metrics.curve()

    rng = random.Random(seed)
    forms = [sent, sent, lambda each: sent(change(each, "u")), lambda each: sent(each, "qc")]
    records = [rng.choice(forms)(each) for each in tangle(seed, 400)]
    singly = outcome(1, 0)
    assert [outcome(7, 200), outcome(400, 0)] == [singly] * 2 and singly[3]["corrected"] > 10


@pytest.mark.parametrize("feedback", [QC, QC | REPLACE])
@pytest.mark.parametrize("step", [1, -1])
def test_a_verdict_that_carries_a_feature_is_still_a_label(feedback, step):
    part = {"id": 1, "weight": 490, "temp": 180}
    run = Driven(PART, "textbook", feedback=feedback)
    run.feed([part, sent({"id": 1, "weight": 491, "label": "bad"}, "qc")][::step])
    assert run.outcomes == {"predicted": 1, "joined": 1}
    assert learned(run) == learned_from(PART, [part | {"label": "bad"}])


def test_nothing_on_a_label_topic_is_predicted():
    run = Driven(PART, feedback=QC)
    records = [{"weight": 1, "label": None}, {"weight": 1, "LABEL": "ok"}, {"weight": "?", "retract": True}]
    run.feed([{"id": 1, "weight": 1, "label": "ok"}, *(sent(each | {"id": 1}, "qc") for each in records)])
    assert run.outcomes == {"learned": 1, "ignored": 1, "rejected": 1, "retracted": 1}
    assert run.reasons == ["missing_label"] and "did you mean 'LABEL'" in run.dead[0].message


def test_a_file_of_verdicts_is_known_by_its_name(cli, tmp_path):
    write_config("parts.toml", features=PART, feedback=QC)
    (tmp_path / "qc.csv").write_text("id,weight,label\n1,491,bad\n")
    cli("run", "parts.toml", "--input", tmp_path / "qc.csv")
    said = cli("run", "parts.toml", "--input", write_events("parts.jsonl", [{"id": 1, "temp": 180}])).err
    assert "1 predicted, 1 joined" in said


def cluster_config(**kafka):
    connection = {"bootstrap_servers": "none", "input_topics": ["in", "qc"], "output_topic": "out", "cluster": True}
    features = FEATURES | {"size": {"type": "number", "from": ["gauge.size", "size"], "missing": [-9999]}}
    tables = {"features": features, "model": {"method": "textbook"}, "events": {"unwrap": "debezium"}}
    return {"name": "test", "feedback": REPLACE | QC, "kafka": connection | kafka} | tables


def test_a_label_topic_must_be_read():
    with pytest.raises(ConfigError, match=r"'qc' must be among kafka\.input_topics too \(did you mean 'qc1'"):
        Config.read(cluster_config(input_topics=["in", "qc1"]))


def stories(traffic):
    """Each is a list of topics and records, and `traffic` is told how it must end."""

    def row(event, op="u", **more):
        size = -9999 if event["size"] is None else event["size"]
        return "in", change(event | {"size": None, "gauge": {"size": size}} | more, op)

    def verdict(name):
        return "qc", {"id": first["id"], "label": name, "shift": "at the check"}

    for number in range(12):
        first = traffic.event() | ({"size": None} if number % 5 == 0 else {})
        edit = traffic.event() | {"id": first["id"]}
        retract = "qc", {"id": first["id"], "retract": True}
        story, predictions, final = [
            ([verdict("bad"), row(first, "c"), row(first), row(edit)], 2, (first, "bad")),
            ([row(first, "c"), row(edit), row(edit), verdict("bad")], 2, (edit, "bad")),
            ([row(first, "c"), row(first, label="good"), row(edit, label="good"), verdict("good")], 2, (first, "good")),
            ([row(first, "c"), verdict("good"), row(edit), verdict("bad")], 2, (edit, "bad")),
            ([row(first, "c"), verdict("good"), row(edit), retract], 2, None),
            ([row(first, "c"), verdict("bad"), row(edit, label="good"), row(edit, label="bad")], 1, (edit, "bad")),
        ][number % 6]
        traffic.unlabeled[first["id"]] = predictions
        if final:
            traffic.final[first["id"]] = final
        yield story


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("undo_log_bytes", [0, 2**20])
def test_a_cluster_that_rebuilds_its_ledger_after_every_step(is_keyed, undo_log_bytes, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streamnb.model.undo_log.MAX_BYTES", undo_log_bytes)
    kafka = FakeKafka(random.Random(0), Fuse())
    for topic in ("in", "qc"):
        kafka.create(topic, 2, {})
    traffic = Traffic()
    config = Config.read(cluster_config())
    for timestamp, step in enumerate(zip(*stories(traffic)), 1):
        for number, (topic, record) in enumerate(step):
            partition = (number + (not is_keyed and topic == "qc")) % 2
            kafka.append(topic, partition, None, as_bytes(record), timestamp=timestamp)
        with closing(ClusterSession(config, kafka.client(), Status("test"), until_end=True)) as session:
            session.recover()
            while (batch := session.poll()) is not None:
                session.deliver(session.pipeline.process(batch) if batch.values else None)
            model = session.pipeline.model
    assert Counter(orjson.loads(value)["id"] for value in kafka.values("out")) == traffic.unlabeled
    assert kafka.values("test-dead-letters") == []
    (tmp_path / "model.npz").write_bytes(archive.dumps(model))
    traffic.check_model(Classifier.load("model.npz"))
