"""However the same parts are wrapped, or their labels sent, `init` drafts a config that learns the same from them."""

import base64
import json
from pathlib import Path

import pytest

from tests.support.commands import write_config, write_events
from tests.support.drafts import drafted, measures, parts, write_table

PARTS = parts()
DECIMAL = {
    "field": "temp",
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "1"},
}
ROW_SCHEMA = {"type": "struct", "fields": [DECIMAL]}


@pytest.fixture
def plain(cli):
    drafted(cli, write_events("plain.jsonl", PARTS), "--label", "verdict")
    return measures(cli, "plain.jsonl")


def packed(part):
    return part | {"temp": base64.b64encode(round(part["temp"] * 10).to_bytes(2)).decode()}


def change(operation, row, number):
    source = {"txId": 700 + number, "lsn": 24000 + 136 * number, "ts_ms": 1_772_352_000_000 + number}
    return {"before": None, "after": row, "source": source, "op": operation}


def readings(part):
    return {name: value for name, value in part.items() if name != "verdict"}


def tags(part, names=("temp", "speed")):
    order = names if part["part"] % 2 else reversed(names)
    return [
        {"id": f"Line 3.{name}", "v": part[name], "q": True, "t": 1_772_352_000_000 + part["part"]} for name in order
    ]


def message(part):
    payload = {name: {"Value": value, "SourceTimestamp": "2026-03-01T08:00:00Z"} for name, value in part.items()}
    return {"DataSetWriterId": 1, "Payload": payload}


SHAPES = {
    "connect": lambda part: [{"schema": ROW_SCHEMA, "payload": packed(part)}],
    "cloudevents": lambda part: [{"specversion": "1.0", "id": f"ce-{part['part']}", "source": "/l3", "data": part}],
    "debezium": lambda part: [
        change("c", part | {"verdict": None}, 2 * part["part"]),
        change("u", part, 2 * part["part"] + 1),
        change("d", None, 0),
    ],
    "debezium with a schema": lambda part: [
        {
            "schema": {"type": "struct", "fields": [ROW_SCHEMA | {"field": "after"}]},
            "payload": change("r", packed(part), 0),
        }
    ],
    "debezium, flattened": lambda part: [part | {"__op": "c", "__lsn": part["part"] ** 2, "__deleted": "false"}],
    "opc ua": lambda part: [{"MessageId": f"m{part['part']}", "MessageType": "ua-data", "Messages": [message(part)]}],
    "kepware": lambda part: [{"part": part["part"], "values": tags(part), "verdict": part["verdict"]}],
    "json in a string": lambda part: [{"payload": json.dumps(readings(part)), "verdict": part["verdict"]}],
    "the label in a string": lambda part: [{"topic": "line/3", "body": json.dumps({"data": json.dumps(part)})}],
    "late labels": lambda part: [readings(part), {"part": part["part"], "verdict": part["verdict"], "by": "kim"}],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_teaches_the_same(cli, plain, shape):
    path = write_events("shaped.jsonl", [record for part in PARTS for record in SHAPES[shape](part)])
    config, _ = drafted(cli, path, "--label", "verdict")
    assert len(config["features"]) == 2 and "part" in config["events"]["id"]
    assert measures(cli, path) == pytest.approx(plain, abs=1e-3)


@pytest.mark.parametrize("label", ["after.verdict", "payload.after.verdict", "VERDICT"])
def test_the_label_may_be_named_from_outside_its_envelope(cli, label):
    path = write_events("shaped.jsonl", [record for part in PARTS for record in SHAPES["debezium"](part)])
    assert drafted(cli, path, "--label", label)[0]["events"]["label"] == "verdict"


def test_a_row_that_is_filled_in_by_updates(cli):
    def versions(part):
        measured = part | {"verdict": None, "inspector": None}
        yield change("c", measured | {"temp": None}, 0)
        yield change("u", measured, 0)
        yield change("u", part | {"inspector": "ab"[part["part"] % 2]}, 0)

    config, _ = drafted(
        cli, write_events("rows.jsonl", [each for part in PARTS for each in versions(part)]), "--label", "verdict"
    )
    assert (config["features"], config["events"]["id"]) == ({"temp": "number", "speed": "number"}, "part")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        (lambda part: change("c", packed(part), 0), "decimal.handling.mode=double"),
        (lambda part: part | {"temp": base64.b64encode(json.dumps(readings(part)).encode()).decode()}, "base64"),
        (lambda part: {"batch": [part, part | {"part": -part["part"]}]}, "send each as a record of its own"),
        (lambda part: part | {"values": tags(part, ["temp", "temp"])}, "one 'id' twice"),
        (lambda part: part if part["verdict"] == "bad" else readings(part), "left out at its usual value"),
        (lambda part: json.dumps(json.dumps(part)).encode(), "line 1: an event must be a JSON object"),
    ],
)
def test_what_no_config_can_read_is_explained(cli, shape, cause):
    assert cause in cli("init", write_events("odd.jsonl", map(shape, PARTS)), "--label", "verdict", code=None).err


def verdicts(key="part"):
    return [{"qc": n, key: part["part"], "verdict": part["verdict"]} for n, part in enumerate(reversed(PARTS), 5000)]


@pytest.mark.parametrize("key", ["part", "PART", "serial_no"])
@pytest.mark.parametrize("write", [write_table, write_events])
def test_labels_in_a_second_file_are_joined_by_id(cli, plain, key, write):
    Path("readings.csv").write_text("Line 3\n" + Path(write_table("rows", list(map(readings, PARTS)), ";")).read_text())
    wrong_at_first = verdicts(key)[0] | {"verdict": "unsure"}
    write("qc", [wrong_at_first, *verdicts(key), wrong_at_first | {key: 9, "verdict": "ok"}])
    drafted(cli, "readings.csv", "--label", "verdict", "--labels", "qc")
    assert measures(cli, "readings.csv", "--labels", "qc") == plain
    late = cli("evaluate", "draft.toml", "readings.csv", "--labels", "qc", "--delay", "10", "--json")
    assert "no event for 1 label, such as '9'" in late.err
    assert late.json == cli("evaluate", "draft.toml", "plain.jsonl", "--delay", "10", "--json").json


def test_labels_with_no_id_are_paired_row_by_row(cli, plain):
    write_table("line.data", [{name: part[name] for name in ("temp", "speed")} for part in PARTS], " ", header=False)
    write_table(
        "labels.data", [{"a": part["verdict"], "b": '"19/07/2008 11:55:00"'} for part in PARTS], " ", header=False
    )
    options = ["--columns", "s*", "--labels", "labels.data"]
    assert "with --label-columns" in cli("init", "line.data", "--label", "verdict", *options, code=2).err
    options += ["--label-columns", "verdict,time"]
    assert "with --columns" in cli("init", "line.data", "--label", "verdict", *options[2:], code=2).err
    assert "paired row by row" in drafted(cli, "line.data", "--label", "verdict", *options)[1].err
    assert measures(cli, "line.data", *options) == plain


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        (verdicts("serial_no"), "its 'serial_no' holds ids of readings.csv. List both"),
        ([{"verdict": "ok"}] * 7, "they have 7 and 120 rows"),
        (
            [{"part": "0101", "verdict": "ok"}],
            "no id of qc.csv, such as '0101', is among those of readings.csv, such as '101'",
        ),
        ([{"part": 101, "verdikt": "ok"}], "has no label in 'verdict' (events.label) (did you mean 'verdikt'"),
    ],
)
def test_labels_that_do_not_fit_are_refused(cli, rows, complaint):
    write_config("line.toml", events={"id": "part", "label": "verdict"}, features={"temp": "number"})
    write_table("readings.csv", list(map(readings, PARTS)))
    assert (
        complaint in cli("evaluate", "line.toml", "readings.csv", "--labels", write_table("qc.csv", rows), code=2).err
    )
