"""MongoDB's Extended JSON, as mongoexport and Debezium write it."""

import json

import pytest

from streamnb.schema.values import as_text, reading
from tests.service.test_fields import PLAIN, outcome, parts
from tests.support.envelopes import change
from tests.support.pipelines import Driven, sent

OID = "65f1c2a9e4b0a1b2c3d4e5f6"


@pytest.mark.parametrize(
    ("wrapped", "text", "number"),
    [
        ({"$numberLong": "9007199254740993"}, "9007199254740993", 2.0**53),
        ({"$numberInt": "-7"}, "-7", -7),
        ({"$numberDouble": "42.8"}, "42.8", 42.8),
        ({"$numberDouble": "NaN"}, None, None),
        ({"$numberDecimal": "42.80"}, "42.8", 42.8),
        ({"$numberDecimal": "12345678901234567891"}, "12345678901234567891", 12345678901234567891.0),
        ({"$date": 1772352000000}, "2026-03-01T08:00:00Z", 1772352000000),
        ({"$date": "2026-03-01T09:00:00+01:00"}, "2026-03-01T08:00:00Z", 1772352000000),
        ({"$date": {"$numberLong": "-1000"}}, "1969-12-31T23:59:59Z", -1000),
    ],
)
def test_a_wrapper_stands_for_its_value(wrapped, text, number):
    assert (as_text(wrapped), reading(wrapped)) == (text, number)


def test_a_uuid_is_its_usual_text():
    data = "AAAAAAAAAAAAAAAAAAAAAQ=="
    forms = {"$binary": data, "$type": "04"}, {"$binary": {"base64": data, "subType": "04"}}
    assert set(map(as_text, forms)) == {"00000000-0000-0000-0000-000000000001"}


@pytest.mark.parametrize("value", [{"$numberLong": "many"}, {"$numberLong": "1", "unit": "g"}, {"$date": "soon"}])
def test_anything_else_is_still_a_bad_value(value):
    run = Driven(PLAIN)
    run.feed([{"temp": value}])
    assert run.reasons == ["bad_value"]


@pytest.mark.parametrize("unwrap", [None, "debezium"])
def test_documents_give_the_same_predictions_as_plain_json(unwrap):
    plain = [part | {"id": f"{part['id']:024x}"} for part in parts()]
    documents = [part | {"id": {"$oid": part["id"]}, "temp": {"$numberDouble": str(part["temp"])}} for part in plain]
    if unwrap:
        documents = [change(json.dumps(each)) for each in documents]
    labels = [{"id": part["id"], "label": "ok"} for part in plain[::3]]
    expected = outcome(PLAIN, plain + labels, feedback={})
    found = outcome(PLAIN, documents + labels, events={"unwrap": unwrap}, feedback={})
    assert [each | {"id": as_text(each["id"])} for each in found] == expected


def test_debeziums_key_gives_the_id():
    run = Driven(PLAIN, events={"unwrap": "debezium"}, feedback={})
    key = json.dumps({"id": json.dumps({"$oid": OID})}).encode()
    (answer,) = run.feed([sent(change('{"temp": 180}'), key=key), {"id": OID, "label": "ok"}])
    assert answer["id"] == OID and run.outcomes["joined"] == 1
