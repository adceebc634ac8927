"""`unwrap`, and the structured keys that go with it. The records are simulated."""

import json
from base64 import b64encode

import pytest

from tests.service.test_fields import PLAIN, number, outcome, parts, without
from tests.support.commands import write_config, write_events
from tests.support.envelopes import TIMESTAMP, change, change_with_schema, cloud_event, connect, decimal, packed, struct
from tests.support.pipelines import Driven, sent

DEBEZIUM = {"events": {"unwrap": "debezium"}, "feedback": {}}


def in_tenths(part):
    return part | {"temp": packed(round(10 * part["temp"]))}


def in_base64(part):
    return without(cloud_event(None), "data") | {"data_base64": b64encode(json.dumps(part).encode()).decode()}


WRAPPINGS = {
    "connect": ("connect", connect),
    "connect, a decimal": ("connect", lambda part: connect(in_tenths(part), temp=decimal(1))),
    "connect, a numeric decimal": ("connect", lambda part: connect(part, temp=decimal(1))),
    "connect, a string": ("connect", lambda part: {"schema": {"type": "string"}, "payload": json.dumps(part)}),
    "connect, a null schema": ("connect", lambda part: {"schema": None, "payload": part}),
    "connect, no schema": ("connect", lambda part: {"payload": part}),
    "debezium": ("debezium", change),
    "debezium, a snapshot": ("debezium", lambda part: change(part, "r")),
    "debezium, a decimal": ("debezium", lambda part: change_with_schema(in_tenths(part), temp=decimal(1))),
    "debezium, any scale": (
        "debezium",
        lambda part: change(part | {"temp": {"scale": 1, "value": in_tenths(part)["temp"]}}),
    ),
    "debezium, mongodb": ("debezium", lambda part: change(json.dumps(part))),
    "debezium, flattened": ("debezium", lambda part: connect(in_tenths(part) | {"__op": "c"}, temp=decimal(1))),
    "cloudevents": ("cloudevents", cloud_event),
    "cloudevents, a string": ("cloudevents", lambda part: cloud_event(json.dumps(part))),
    "cloudevents, base64": ("cloudevents", in_base64),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrapped_and_plain_records_give_the_same_predictions(wrapping):
    unwrap, wrap = WRAPPINGS[wrapping]
    records = [*parts(), *({"id": n, "label": "ok"} for n in range(0, 30, 3)), *(p | {"id": "q"} for p in parts(1))]
    mixed = [wrap(each) if "temp" in each and each["id"] != 4 else each for each in records]
    assert outcome(PLAIN, mixed, events={"unwrap": unwrap}, feedback={}) == outcome(PLAIN, records, feedback={})


@pytest.mark.parametrize(
    ("unwrap", "wrap", "way_in"),
    [("debezium", change, "after."), ("connect", connect, "payload."), ("cloudevents", cloud_event, "data.")],
)
def test_a_path_may_spell_the_way_into_the_envelope(unwrap, wrap, way_in):
    features = {"t": number(from_=["Temp", f"{way_in}temp"]), f"{way_in}shift": "categorical"}
    names = {"id": f"{way_in}id", "label": f"{way_in}label"}
    for events in (names, names | {"unwrap": unwrap}):
        assert outcome(features, map(wrap, parts()), events=events) == outcome(PLAIN, parts())


@pytest.mark.parametrize(("unwrap", "wrap"), [("debezium", change), ("connect", connect), ("cloudevents", cloud_event)])
@pytest.mark.parametrize("feedback", [None, {}])
def test_an_envelope_with_no_unwrap_names_the_setting(unwrap, wrap, feedback):
    run = Driven(PLAIN, feedback=feedback)
    run.feed([wrap({"id": 1, "temp": 180})])
    assert f'set unwrap = "{unwrap}"' in run.dead[0].message


def test_logical_types():
    moment = {"type": "int64", "name": TIMESTAMP}
    fields = {
        "serial": (decimal(0), packed(10**24 + 1), str(10**24 + 1)),
        "cold": (decimal(2), packed(-12345), -123.45),
        "none": (decimal(2), None, None),
        "at": (moment, 1772352000000, "2026-03-01T08:00:00Z"),
        "never": (moment, 2**63 - 1, 2**63 - 1),
        "age": (moment, 1772352000000, 1772352000000),
        "day": ({"type": "int32", "name": "io.debezium.time.Date"}, 20513, "2026-03-01"),
        "list": ({"type": "array", "items": decimal(1)}, [packed(15), None], [1.5, None]),
        "map": (
            {"type": "map", "keys": {}, "values": struct(v=decimal(1))},
            {"a": {"v": packed(5)}},
            {"a": {"v": 0.5}},
        ),
        "runs": ({"type": "array", "items": struct(at=moment)}, [{"at": 5}], [{"at": 5}]),
    }
    schemas, values, expected = ({name: each[place] for name, each in fields.items()} for place in range(3))
    features = {"age": "number", "runs.0.at": "number"}
    run = Driven(features, events={"unwrap": "connect"}, output={"copy": list(fields)})
    assert run.feed([connect(values, **schemas)])[0]["fields"] == expected


@pytest.mark.parametrize(
    ("record", "reason", "words"),
    [
        (change({"id": 1, "temp": "R9w="}), "bad_value", "decimal.handling.mode=double"),
        (change_with_schema({"id": 1, "temp": "R9w"}, temp=decimal(2)), "bad_value", "'temp' must be a decimal"),
        (change_with_schema({"id": 1, "temp": "R9w="}, temp=decimal("x")), "bad_value", "with a scale"),
        (change(None, "u"), "not_an_object", "'after' must be a JSON object"),
        (connect([1]), "not_an_object", "'payload' must be a JSON object"),
        (change('{"a": %s}' % ("[" * 70 + "]" * 70)), "too_deep", "limits.max_depth"),
    ],
)
def test_a_bad_envelope_is_a_dead_letter_that_keeps_its_bytes(record, reason, words):
    run = Driven(PLAIN, **DEBEZIUM)
    run.feed([record, change({"id": 2, "temp": 1})])
    (letter,) = run.dead
    assert (letter.reason, json.loads(letter.record.value)) == (reason, record) and words in letter.message
    assert run.outcomes["predicted"] == 1


def test_times_cannot_swell_an_event_past_its_limit():
    run = Driven(PLAIN, events={"unwrap": "connect"}, limits={"max_event_bytes": 2**18})
    times = {"type": "array", "items": {"name": TIMESTAMP}}
    run.feed([connect({"temp": 1, "at": [1] * count}, at=times) for count in (5000, 20_000)])
    assert run.outcomes["predicted"] == 1 and run.reasons == ["too_large"]


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize("on_repeat", ["keep", "replace"])
def test_the_life_of_a_database_row(batch, on_repeat):
    features = PLAIN | {"note": "text"}
    run = Driven(features, events={"unwrap": "debezium"}, feedback={"on_repeat": on_repeat})
    row = {"id": 1, "temp": 180, "shift": "a", "note": "long", "label": None}
    updates = [{"packed": True}, {"temp": "180.0", "note": "__debezium_unavailable_value"}, {"label": "ok"}]
    updates += [{"label": "ok", "packed": True}, {"label": "bad"}, {"label": None}]
    gone = [change(None, "d", before=row), None, change(None, "t"), row | {"__deleted": "true"}, connect(None)]
    predictions = run.feed([change(row), *(change(row | each, "u") for each in updates), *gone], batch)
    assert len(predictions) == 1 and run.summary["classes"] == {"bad": 1}
    assert run.outcomes == {"predicted": 1, "joined": 1, "corrected": 1, "ignored": 9}
    assert len(run.feed([change(row | {"temp": 190}, "u")])) == 1


def test_a_run_on_debezium_needs_feedback_and_evaluate_does_not(cli):
    write_config("rows.toml", features=PLAIN, events={"unwrap": "debezium"})
    write_config("plain.toml", features=PLAIN)
    labeled = [part for part in parts(90) if "label" in part]
    rows = [each for part in labeled for each in (change(part | {"label": None}), change(part, "u"), change(None, "d"))]
    write_events("rows.jsonl", rows)
    write_events("plain.jsonl", labeled)
    assert "needs a [feedback] table" in cli("run", "rows.toml", "--input", "rows.jsonl", code=2).err
    for options in ((), ("--delay", 5)):
        figures = cli("evaluate", "rows.toml", "rows.jsonl", "--json", *options).json
        expected = cli("evaluate", "plain.toml", "plain.jsonl", "--json", *options).json
        assert (figures["scored"], figures["accuracy"]) == (expected["scored"], expected["accuracy"])


@pytest.mark.parametrize(
    "key",
    [
        b'{"part": 2}',
        b'{"part":"2"}',
        b"Struct{part=2}",
        b'"2"',
        b"2",
        json.dumps(connect({"part": 2})).encode(),
        json.dumps(connect({"part": packed(2)}, part=decimal(0))).encode(),
        b'{"schema": {"type": "int32"}, "payload": 2}',
    ],
)
def test_a_key_with_one_field_gives_the_id(key):
    run = Driven(PLAIN, **DEBEZIUM)
    (answer,) = run.feed([sent(change({"temp": 180}), key=key), {"id": 2, "label": "ok"}])
    assert str(answer["id"]) == "2" and run.outcomes["joined"] == 1


@pytest.mark.parametrize(("tables", "key"), [({"feedback": {}}, '{"part": 2}'), (DEBEZIUM, '{"line": 1, "part": 2}')])
def test_any_other_key_is_the_id_verbatim(tables, key):
    run = Driven(PLAIN, **tables)
    (answer,) = run.feed([sent(record, key=key.encode()) for record in ({"temp": 180}, {"label": "ok"})])
    assert answer["id"] == key and run.outcomes["joined"] == 1


def test_a_cloud_events_own_id_is_the_fallback():
    run = Driven(PLAIN, events={"unwrap": "cloudevents"}, feedback={})
    records = [cloud_event({"id": "p1", "temp": 1}), cloud_event({"temp": 1}, "ce-2")]
    records.append(sent({"temp": 1}, key=b"line-3", headers=[("ce_id", b"ce-3")]))
    assert [answer["id"] for answer in run.feed(records)] == ["p1", "ce-2", "ce-3"]
    run.feed([cloud_event({"id": "ce-2", "label": "ok"}, "ce-4")])
    assert run.outcomes["joined"] == 1
