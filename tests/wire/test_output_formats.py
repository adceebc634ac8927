"""`output.format`, on files. Avro's is in test_workers.py, and the real readers are in tests/registry."""

import orjson
import pytest

from streamnb.codecs.flat import FlatRecords
from tests.support.commands import write_config, write_events
from tests.support.traffic import FEATURES, Traffic

KEYS = "id timestamp model prediction probability score alert review label flags reasons labels_seen"
TABLES = {"name": "line", "features": FEATURES, "alert": {"class": "BAD", "threshold": 0.5}, "feedback": {}}
OUTPUT = {"labeled": True, "explain": 2, "copy": ["size", "Shift [a.b]"]}


def run(cli, form, **output):
    config = write_config(f"{form}.toml", **TABLES, output=OUTPUT | {"format": form} | output)
    events = write_events("in.jsonl", [{"id": 7, "size": 1, "Shift [a.b]": [1]}, *Traffic().records(400)])
    return cli("run", config, "--input", events, "--state", form, code=None)


def test_flat_has_the_same_keys_and_types_in_every_record_and_says_what_json_does(cli):
    nested = run(cli, "json").lines
    flat = run(cli, "flat").lines
    assert {tuple(row) for row in flat} == {(*KEYS.split(), "size", "Shift__a_b_")}
    assert all(len({type(row[key]) for row in flat} - {type(None)}) <= 1 for key in flat[0])
    assert (flat[0]["id"], flat[0]["size"], flat[0]["Shift__a_b_"], flat[0]["score"]) == ("7", "1", "[1]", None)
    assert flat[0]["flags"] == ",".join(nested[0]["flags"]) and flat[-1]["reasons"]
    for row, prediction in zip(flat, nested, strict=True):
        chances = prediction["probabilities"]
        assert (row["probability"], row["score"]) == (chances.get(prediction["prediction"]), chances.get("bad"))
        assert all(row[key] == prediction.get(key) for key in ("prediction", "alert", "label", "labels_seen"))
        assert all(reason["feature"] in row["reasons"] for reason in prediction.get("because", ()))
    assert {(row["model"], row["review"], row["timestamp"]) for row in flat} == {("line", None, None)}


def test_connect_is_flat_with_its_schema(cli):
    wrapped = run(cli, "connect").lines
    assert [each["payload"] for each in wrapped] == run(cli, "flat").lines
    assert [field["field"] for field in wrapped[0]["schema"]["fields"]] == list(wrapped[0]["payload"])


@pytest.mark.parametrize("copied", [["score"], ["a.b", "a b"]])
def test_a_clash_of_names_is_a_config_error(cli, copied):
    outcome = run(cli, "flat", copy=copied)
    assert outcome.code == 2 and "clash" in outcome.err
    assert run(cli, "json", copy=copied).code == 0


def test_a_prediction_that_has_shed_its_parts_is_still_flat():
    line = b'{"id":null,"prediction":"ok","probabilities":null,"labels_seen":8,"fields":null,"because":null}'
    row = orjson.loads(FlatRecords("line", ["size"], ["bad"]).as_json()(line, 5))
    assert {key for key in row if row[key] is not None} == {"timestamp", "model", "prediction", "labels_seen"}
