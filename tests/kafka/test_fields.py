"""A model learned from a spreadsheet serves a Debezium topic, on a real broker. The records are simulated."""

import csv
import random

import orjson
import pytest

from streamnb import Classifier
from tests.kafka.test_worker import RUN
from tests.support.deployment import Deployment
from tests.support.envelopes import change, change_with_schema, connect, decimal, packed

COLUMNS = {"Torque [Nm]": "number", "Product Type": "categorical"}
FROM_THE_TABLE = {
    "Torque [Nm]": {"type": "number", "from": "torque", "missing": [-9999]},
    "Product Type": {"type": "categorical", "from": "details.type"},
}
TEXTBOOK = {"method": "textbook"}


def parts(rng, ids):
    """Each is its id, its features and its verdict."""
    for number in ids:
        verdict = rng.choice(["ok", "ok", "bad"])
        torque = None if number % 7 == 0 else round(rng.gauss(40 + 10 * (verdict == "bad"), 6), 1)
        yield number, {"Torque [Nm]": torque, "Product Type": rng.choice("LMH")}, verdict


def write_sheet(path, rows):
    with open(path, "w", newline="") as file:
        lines = ([number, *features.values(), verdict] for number, features, verdict in rows)
        csv.writer(file).writerows([["Part No", *COLUMNS, "QC Verdict"], *lines])
    return path


def send_change(deployment, number, features, op, verdict=None):
    """The id is only in the key."""
    torque = packed(round(10 * (features["Torque [Nm]"] or -9999)))
    row = {"torque": torque, "details": orjson.dumps({"type": features["Product Type"]}).decode(), "verdict": verdict}
    record = change(None, "d") if op == "d" else change_with_schema(row, op, torque=decimal(1))
    deployment.enqueue([record], key=orjson.dumps(connect({"part": number})))


@pytest.mark.parametrize(
    ("client", "mode"),
    [("kafka-python", {}), ("confluent", {"cluster": True})],
    ids=["one worker", "cluster"],
)
def test_only_the_config_changes(broker, cli, tmp_path, client, mode):
    rng = random.Random(0)
    history, awaiting, live = (list(parts(rng, ids)) for ids in (range(100), range(100, 130), range(130, 160)))
    sheet_names = {"id": "Part No", "label": "QC Verdict"}
    deployment = Deployment(broker, tmp_path, client, 2 if mode else 1, features=COLUMNS, events=sheet_names)
    deployment.configure(model=TEXTBOOK, feedback={})
    waiting_sheet = write_sheet("awaiting.csv", [(number, features, None) for number, features, _ in awaiting])
    cli("run", deployment.config, "--input", write_sheet("history.csv", history))
    cli("run", deployment.config, "--input", waiting_sheet)
    cli("export", deployment.config, "history.npz")

    qc = f"{deployment.name}-qc"
    deployment.create(qc)
    names = {"unwrap": "debezium", "id": ["part", "serial", "Part No"], "label": ["verdict", "result", "QC Verdict"]}
    kafka = mode | {"input_topics": [deployment.input, qc]}
    deployment.configure(features=FROM_THE_TABLE, events=names, kafka=kafka, feedback={"label_topics": [qc]})
    if mode:  # a cluster only remembers what is in its input
        cli("restore", deployment.config, "history.npz")
        for number, features, _ in awaiting:
            send_change(deployment, number, features, "r")
    deployment.send([{"serial": number, "torque": 1, "result": verdict} for number, _, verdict in live[:10]], qc)
    for number, features, _ in live:
        send_change(deployment, number, features, "c")
    deployment.send([])
    cli("run", deployment.config, *RUN)
    for number, features, verdict in [*awaiting, *live[10:]]:
        for op, written in (("u", None), ("u", "typo"), ("u", verdict), ("u", verdict), ("d", None)):
            send_change(deployment, number, features, op, written)
    deployment.send([])
    assert "50 joined, 50 corrected, 150 ignored" in cli("run", deployment.config, *RUN).err

    predicted = [*awaiting, *live] if mode else live
    assert deployment.predicted() == {number: 1 for number, _, _ in predicted}
    assert list(deployment.messages(deployment.dead)) == []
    offline = Classifier(COLUMNS, **TEXTBOOK)
    for _, features, verdict in [*history, *awaiting, *live]:
        offline.learn_one(features, verdict)
    model = deployment.model()
    for torque in (30, 45, 60):
        expected = offline.predict_proba_one({"Torque [Nm]": torque, "Product Type": "M"})
        assert model.predict_proba_one({"torque": torque, "details": {"type": "M"}}) == pytest.approx(expected)
