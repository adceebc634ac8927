"""How a feature's value is found in a record: `from`, `missing`, `default` and paths. The events are simulated."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from streamnb import Classifier, ConfigError, EventError
from tests.support.commands import write_config, write_events
from tests.support.memory import peak_memory
from tests.support.pipelines import Driven, sent

PLAIN = {"temp": "number", "shift": "categorical"}
both_methods = pytest.mark.parametrize("method", ["textbook", "weighted"])


def parts(count=60):
    """Every third has no label."""
    rng = random.Random(0)
    for number in range(count):
        label = rng.choice(["ok", "bad"])
        part = {"id": number, "temp": round(rng.gauss(180 + 6 * (label == "bad"), 3), 1), "shift": rng.choice("abc")}
        yield part | ({"label": label} if number % 3 else {})


def without(event, name):
    return {key: value for key, value in event.items() if key != name}


def outcome(features, records, **tables):
    run = Driven(features, **tables)
    predictions = run.feed(records)
    assert run.dead == [] and len({str(each["probabilities"]) for each in predictions}) > 5
    return predictions


def number(**options):
    return {"type": "number"} | {key.rstrip("_"): value for key, value in options.items()}


SHAPES = {
    "Temp [°C]": lambda temp: {"Temp [°C]": temp},
    "Torque [N.m]": lambda temp: {"Torque [N.m]": temp},
    "oven.temp": lambda temp: {"oven": {"temp": temp}},
    "oven.top.temp": lambda temp: {"oven": {"top.temp": temp}},
    "values.1.v": lambda temp: {"values": [{"v": 0}, {"v": temp}]},
    "values[id=oven.temp].v": lambda temp: {"values": [7, {"id": [], "v": 0}, {"id": "oven.temp", "v": temp}]},
    "values[id=Zone[2].Temp].v": lambda temp: {"values": [{"id": "Zone[2].Temp", "v": temp}]},
    "values[id=7].v": lambda temp: {"values": [{"id": 7, "v": temp}, {"id": "7", "v": 0}]},
    "Messages.0.Payload.temp.Value": lambda temp: {"Messages": [{"Payload": {"temp": {"Value": temp}}}]},
    "payload.temp": lambda temp: {"payload": json.dumps({"temp": temp, "other": float("nan")})},
    "body.tags[name=t].v.0": lambda temp: {"body": json.dumps({"tags": json.dumps([{"name": "t", "v": [temp]}])})},
}


@pytest.mark.parametrize("path", SHAPES)
def test_a_reading_gives_the_same_predictions_wherever_it_is(path):
    moved = [without(part, "temp") | SHAPES[path](part["temp"]) for part in parts()]
    expected = outcome(PLAIN, parts())
    assert outcome(PLAIN | {"temp": number(from_=path)}, moved) == expected
    assert outcome({path: "number", "shift": "categorical"}, moved) == expected


@pytest.mark.parametrize("there", [None, 3, "text", "{not json", "[1]", [], [[]], {"temp": None}, {"values": {}}])
def test_a_path_that_leads_nowhere_is_an_absent_field(there):
    features = {"shift": "categorical", "a.temp": "number", "a.3": "number", "a.values[id=x].v": "number"}
    run = Driven(features | {"a.*.*.v": "number"})
    run.feed([{"shift": "day", "a": there, "label": "ok"}])
    assert run.outcomes == {"learned": 1} and run.counters.missing.total() == 3


def test_a_pattern_makes_a_feature_of_each_tag_that_no_other_feature_reads():
    run = Driven({"values[id=*].v": "number", "oven": number(from_="values[id=Oven.Temp].v")})
    run.feed([{"values": [{"id": tag, "v": 1} for tag in ("Oven.Temp", "Belt.Speed")], "label": "ok"}])
    assert set(run.summary["features"]) == {"oven", "values[id=Belt.Speed].v"}


def test_of_a_list_the_first_that_has_a_value_counts():
    features = {"temp": number(from_=["a", "b.c"], missing=[-1])}
    run = Driven(features, events={"id": ["part", "qc.serial"]}, output={"copy": ["temp"]})
    events = [{"a": first, "b": {"c": 2}} for first in (1, 0, None, " ", -1)] + [{"b": {"c": 2}, "temp": 9}]
    assert [each["fields"]["temp"] for each in run.feed(events)] == [1, 0, 2, 2, 2, 2]
    ids = [{"part": 0, "qc": {"serial": "s"}}, {"part": "", "qc": {"serial": "s"}}, {"qc": {"serial": 3}}]
    assert [each["id"] for each in run.feed([each | {"a": 1} for each in ids])] == [0, "s", 3]
    run.feed([{"temp": 9}])
    assert run.reasons == ["no_features"] and "such as 'a'" in run.dead[0].message


def test_verdicts_of_another_shape_join_their_parts():
    run = Driven(PLAIN, events={"id": ["part", "serial_no"], "label": ["verdict", "qc.result"]}, feedback={})
    run.feed([{"part": 1, "temp": 180, "verdict": None}, {"part": 2, "temp": 190, "verdict": False}])
    run.feed([{"serial_no": "1", "qc": {"result": "ok"}}])
    assert run.outcomes == {"predicted": 1, "learned": 1, "joined": 1}
    assert run.summary["classes"] == {"false": 1, "ok": 1}


@pytest.mark.parametrize("placeholder", [-9999, -9999.0, "-9999", " -9.999e3", "#n/a ", "Bad Input", "BAD INPUT\0"])
def test_a_placeholder_is_a_missing_value(placeholder):
    def with_gaps(gap):
        return [part | {"temp": gap} if part["id"] % 4 == 0 else part for part in parts()]

    features = PLAIN | {"temp": number(missing=[-9999, "Bad Input"])}
    assert outcome(features, with_gaps(placeholder), events={"missing": ["#N/A"]}) == outcome(PLAIN, with_gaps(None))


def test_placeholders_apply_to_every_type_and_pattern_but_not_to_labels():
    features = {"c": "categorical", "t": "text", "y": "bernoulli", "v": {"type": "vector", "size": 2}, "s*": "number"}
    run = Driven(features | {"m": "multinomial"}, events={"missing": ["NULL", 7]})
    clean = Driven(features | {"m": "multinomial"})
    run.feed([{"c": "null", "t": "NULL", "y": 7, "v": [7, 1], "m": ["NULL", "a"], "s1": 7, "s2": 1, "label": "NULL"}])
    clean.feed([{"v": [None, 1], "m": ["a"], "s2": 1, "label": "NULL"}])
    for each in (run, clean):
        each.feed([{"c": "007", "t": "NULL pointer", "y": True, "label": "b"}])
    assert run.summary["features"] == clean.summary["features"]
    assert run.summary["classes"] == {"NULL": 1, "b": 1}


def test_a_default_fills_an_absent_field_and_leaves_a_late_label_alone():
    jams = [part | {"jam": part.get("label") == "bad"} for part in parts()]
    left_out = [part if part["jam"] else without(part, "jam") for part in jams]
    features = PLAIN | {"jam": {"type": "categorical", "default": False}}
    assert outcome(features, left_out) == outcome(PLAIN | {"jam": "categorical"}, jams)
    run = Driven(features, feedback={}, output={"copy": ["jam"]})
    predictions = run.feed([{"id": 1, "label": "ok"}, {"id": 1, "temp": 1}, {"id": 2, "temp": 1, "jam": None}])
    assert [each["fields"] for each in predictions] == [{"jam": False}, {"jam": None}]
    assert run.outcomes == {"predicted": 2, "joined": 1}


@pytest.mark.parametrize(
    ("features", "events", "message"),
    [
        ({"x": number(from_=[])}, {}, "a field's name, or a list"),
        ({"x*": number(from_="a")}, {}, r"neither may hold a \*"),
        ({"x": number(from_="result")}, {"label": ["verdict", "result"]}, "'result' is the label"),
        ({"x": number(from_="after.label")}, {"unwrap": "debezium"}, "'label' is the label"),
        ({"id": number(from_="a")}, {}, "needs another name"),
        ({"x": number(default="none")}, {}, "default must be a number"),
        ({"x*": number(default=0)}, {}, "not a pattern"),
        ({"x": number(missing=-9999)}, {}, "a list of words and numbers"),
        ({"x": number(form="a")}, {}, "did you mean 'from'"),
        ({"x": "number"}, {"unwrap": "avro"}, "'connect', 'debezium', 'cloudevents' or 'mail'"),
    ],
)
def test_a_config_that_cannot_work_says_why(features, events, message):
    with pytest.raises(ConfigError, match=message):
        Driven(features, events=events)


EDITS = [
    {"features": PLAIN | {"temp": number(from_="other")}},
    {"features": PLAIN | {"temp": number(missing=[-9999])}},
    {"features": PLAIN | {"shift": {"type": "categorical", "default": "a"}}},
    {"events": {"missing": [-9999], "unwrap": "debezium", "id": ["id", "part"]}},
]


@both_methods
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_keeps_the_statistics_and_old_labels_come_back_out_exactly(method, backwards, edit):
    before, after = [{"features": PLAIN, "events": {}} | tables for tables in ([{}, edit], [edit, {}])[backwards]]
    run = Driven(method=method, feedback={}, **before)
    run.feed([part | {"other": part["temp"] + 1} for part in parts()])

    def statistics():
        learned = {name: feature["classes"] for name, feature in run.summary["features"].items()}
        return json.loads(json.dumps(learned), parse_float=lambda text: round(float(text), 6))

    expected = statistics()
    run.feed([{"id": "odd", "temp": -9999, "other": 150, "shift": "b", "label": "ok"}])
    run.feed([{"id": "bare", "temp": 170, "other": 160, "label": "bad"}])
    learned = statistics()
    run.edit(**after)
    assert statistics() == learned != expected
    run.feed([{"id": "odd", "label": "bad"}, {"id": "bare", "retract": True}])
    run.edit(**before)
    run.feed([{"id": "odd", "retract": True}])
    assert statistics() == expected


def test_an_event_that_awaits_its_label_is_read_under_the_new_config():
    run = Driven({"temp": number(from_="Temp"), "speed": "number"}, feedback={})
    run.feed([{"id": 1, "Temp": 180, "speed": -9999}])
    run.edit(features={"temp": number(from_="oven.temp"), "speed": number(missing=[-9999])})
    run.feed([{"id": 1, "label": "ok"}])
    clean = Driven({"temp": "number", "speed": "number"})
    clean.feed([{"temp": 180, "label": "ok"}])
    for name in ("temp", "speed"):
        assert run.summary["features"][name]["classes"] == clean.summary["features"][name]["classes"]


def test_the_library_reads_fields_in_the_same_way(tmp_path):
    features = {
        "temp": number(from_=["Temp", "oven.temp"], missing=[-9999]),
        "jam": {"type": "bernoulli", "default": 0},
    }
    model = Classifier(features)
    clean = Classifier({"temp": "number", "jam": "bernoulli"})
    events = [{"Temp": 180}, {"oven": '{"temp": 190}', "jam": True}, {"Temp": np.float32(-9999), "jam": 1}]
    model.learn_many(events, ["ok", "bad", "bad"])
    clean.learn_many([{"temp": 180, "jam": 0}, {"temp": 190, "jam": 1}, {"jam": 1}], ["ok", "bad", "bad"])
    model.save(tmp_path / "model.npz")
    model = Classifier.load(tmp_path / "model.npz")
    assert model.explain_one({"Temp": np.nan, "oven": {"temp": 182}}) == clean.explain_one({"temp": 182, "jam": 0})
    assert events[0] == {"Temp": 180}, "the caller's events are left as they were"
    assert all(map(model.predict_one, model.sample(3)))
    with pytest.raises(EventError, match="max_depth"):
        model.predict_one({"oven": "[" * 100 + "]" * 100})


def test_a_spreadsheet_is_read_by_its_own_column_names(cli):
    features = {"temp": number(from_=["Temp [C]", "temp"], missing=[-9999, "Bad Input"]), "shift": "categorical"}
    features["shift"] = {"type": "categorical", "from": "details.shift", "default": "a"}
    write_config("named.toml", features=features, events={"id": ["Part No", "id"], "label": ["Verdict", "label"]})
    rows = ["Line 3", "PART NO;temp [c];Details;verdict"]
    clean = list(parts())
    for part in clean:
        temp = str(part["temp"]).replace(".", ",")
        if part["id"] % 5 == 4 and part["shift"] != "a":
            temp = ("-9999,0", "Bad Input")[part["id"] % 2]
            del part["temp"]
        details = "" if part["shift"] == "a" else f'"{{""shift"": ""{part["shift"]}""}}"'
        rows.append(f"{part['id']};{temp};{details};{part.get('label', '')}")
        part["id"] = str(part["id"])
    Path("parts.csv").write_text("\n".join(rows) + "\n")
    arguments = write_config("plain.toml", features=PLAIN), "--input", write_events("parts.jsonl", clean)
    assert cli("run", "named.toml", "--input", "parts.csv").lines == cli("run", *arguments).lines
    late = cli("evaluate", "named.toml", "parts.csv", "--json", "--delay", 3).json
    assert late == cli("evaluate", "plain.toml", "parts.jsonl", "--json", "--delay", 3).json


@pytest.mark.parametrize("cut", [rb"\ud83d", rb"\uDE00", b"\xed\xa0\xbd", b"\xf0\x9f\x98", b"\xf0\x9f...", b"\xe2\x82"])
def test_half_a_character_leaves_the_rest_of_the_event(cut):
    run = Driven({"text": "text", "p.text": "text", "c": "categorical", "m": "multinomial"}, feedback={})
    run.feed([{"id": 1, "text": "prize", "label": "spam"}, {"id": 2, "text": "lunch", "label": "ham"}])
    line = b'{"id":"e%b","text":"\\\\ud83d \\ud83d\\ude00 prize %b","c":"x%b","m":["y%b"],"z%b":1}' % ((cut,) * 5)
    (answer,) = run.feed([line, b'{"id":"e%b","label":"spam"}' % cut])
    assert answer["prediction"] == "spam" and answer["probabilities"]["spam"] > 0.5
    assert run.outcomes["joined"] == 1


@both_methods
def test_half_a_character_in_the_library(method):
    model = Classifier({"text": "text", "c": "categorical", "m": "multinomial", "x*": "number"}, method=method)
    model.learn_one({"text": "prize \ud83d", "c": "\ud83d", "m": {"\ud83d": 1}, "x\ud83d": 1}, "spam")
    model.learn_one({"text": "lunch"}, "ham\ud83d")
    assert model.predict_proba_one({"text": "\ude00 prize"})["spam"] > 0.5
    assert model.__getstate__()


@pytest.mark.parametrize("padding", ["\0" * 8, " \0 \0", "\0" * 60])
def test_padding_is_trimmed_from_ids_labels_and_values(padding):
    run = Driven(PLAIN | {"jam": "bernoulli"}, events={"label_weight": "w"}, feedback={})
    padded = {"temp": "180", "shift": "a", "jam": "yes", "label": ""}
    run.feed([{name: value + padding for name, value in (padded | {"id": f"p{n}"}).items()} for n in range(2)])
    run.feed([sent({"temp": 180, "shift": "a"}, key=b"p2\0\0\0")])
    run.feed([{"id": "p0", "label": "ok"}, {"id": padding + "p1", "label": "ok" + padding, "w": "1" + padding}])
    run.feed([{"id": "p2", "label": "OK" + padding}, {"id": padding, "temp": 1}])
    assert run.outcomes == {"predicted": 3, "joined": 3, "rejected": 1} and run.reasons == ["missing_id"]
    assert run.summary["classes"] == {"ok": 3} and "\\u0000" not in json.dumps(run.summary)


def test_zero_bytes_in_a_binary_key_are_no_padding():
    run = Driven(PLAIN, feedback={})
    keys = [number.to_bytes(4) for number in (0, 1, 256, 65536, 2**24, 65, 65 * 256)]
    run.feed([sent({"temp": 1, "label": "ok"}, key=key) for key in keys])
    assert run.outcomes == {"learned": len(keys)}


@pytest.mark.parametrize("command", [("run", "parts.toml", "--input"), ("evaluate", "parts.toml")])
@pytest.mark.parametrize(("name", "spelling"), [("label", "LABEL"), ("label", "Labels"), ("id", "ID"), ("w8", "W8")])
def test_a_misspelled_label_id_or_weight_gets_a_hint(cli, command, name, spelling):
    write_config("parts.toml", features=PLAIN, events={"label_weight": "w8"})
    events = [{spelling if key == name else key: value for key, value in (p | {"w8": 1}).items()} for p in parts()]
    assert f"did you mean {spelling!r}" in cli(*command, write_events("in.jsonl", events), code=None).err


def test_events_that_just_lack_a_label_get_no_hint_but_a_lone_misspelled_one_does(cli):
    write_config("parts.toml", features=PLAIN, feedback={})
    events = [without(part, "label") | {"table": 1, "uid": 2} for part in parts()]
    assert "did you mean" not in cli("run", "parts.toml", "--input", write_events("in.jsonl", events)).err
    verdicts = write_events("qc.jsonl", [{"id": 1, "LABEL": "ok"}, {"ID": 2, "label": "ok"}])
    said = cli("run", "parts.toml", "--input", verdicts, code=None).err
    assert "did you mean 'LABEL'" in said and "did you mean 'ID'" in said


@pytest.mark.parametrize(("depth", "reasons"), [(8, []), (9, ["too_deep"]), (5000, ["too_deep"])])
def test_json_in_a_string_counts_towards_the_depth(depth, reasons):
    run = Driven({"a.b.x": "number"}, limits={"max_depth": 10}, feedback={})
    record = {"id": 1, "a": {"b": '{"x": 1, "y": %s}' % ("[" * (depth - 1) + "]" * (depth - 1))}}
    run.feed([record])
    assert run.reasons == reasons and all(json.loads(letter.record.value) == record for letter in run.dead)


def test_one_long_key_is_not_copied_for_each_field_under_it():
    run = Driven({"*.*": "number", "x": "number"})
    event = {"x": 1, "k" * 100_000: dict.fromkeys(map(str, range(2000)), 1)}
    run.pipeline.warm_up()
    with peak_memory() as peak:
        run.feed([event])
    assert run.outcomes == {"predicted": 1} and peak.bytes < 2**24
