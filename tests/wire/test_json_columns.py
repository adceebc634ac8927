"""Decoding straight into columns gives just what decoding into dicts does."""

import math
import random

import numpy as np
import orjson
import pytest

from streamnb.codecs import json_columns
from streamnb.schema.number_matrix import number_matrix
from tests.support.pipelines import Driven

NAMED = {"size": "number", "heat": "number", "gap": "kde", "shift": "categorical", "note": "text", "wet": "bernoulli"}
FEATURES = {"named": NAMED, "patterns": {"s*e": "number", "h*": "number", "shift": "categorical"}}
VALUES = [
    *(b"null", b"true", b"0", b"-0", b"-0.0", b"7", b"7.0", b"1e400", b"1e-400", b"NaN", b"0.1234567890123456789012"),
    *(b"9007199254740993", b"9223372036854775808", b"18446744073709551616", b"-9223372036854775809", b"9" * 400),
    *(
        b'""',
        b'" 12 "',
        b'"n/a"',
        b'"\\u0000"',
        b'"\\ud83d"',
        b'"\\ud83d\\ude00"',
        b'"\xff"',
        b'"\xed\xa0\xbd"',
        b'"\t"',
    ),
    *(b"[]", b'{"a":1}', b"[" * 200 + b"]" * 200, b"01", b"1.", b'"\\x"'),
]
RECORDS = [
    *(None, b"", b"{}", b"[]", b"null", b'{"other":1}', b'{"size":null}', b'{"label":"a"}', b'{"size":1}x'),
    *(b' {"size":1}\n', b'\xef\xbb\xbf{"size":1}', b'{"size":1,"size":2}', b'{"\\u0073ize":1}', b'{"size":1,}'),
    *(b'{"size":1,"a\\"b":2}', b'{"size":1,"spare":2,"label":"a"}', b'{"note":"%b"}' % (b"a" * 5000)),
]


def events(count, seed=0):
    rng = random.Random(seed)
    for number in range(count):
        size = rng.gauss(0, 1)
        event = {"id": number, "size": size, "heat": rng.choice([None, 3, 4.5]), "gap": rng.randrange(9), "other": "x"}
        event |= {"shift": rng.choice(["Day", "night"]), "note": rng.choice(["a dent", "", None]), "wet": size > 0}
        yield orjson.dumps(event | {"label": "ab"[size > 0]} if number % 3 == 0 else event)


@pytest.fixture
def parsed(monkeypatch):
    """The sizes of the batches that became dicts."""
    sizes, parse = [], json_columns.parse_documents
    monkeypatch.setattr(
        json_columns, "parse_documents", lambda values, *rest: sizes.append(len(values)) or parse(values, *rest)
    )
    return sizes


def outcome(features, records, batch, **tables):
    run = Driven(features, limits={"max_event_bytes": 4000}, **tables)
    run.feed(records[:20], 20)
    run.feed(records[20:], batch)
    letters = [(letter.record.offset, letter.reason, letter.message) for letter in run.dead]
    return run.output, letters, run.saved, run.state, run.outcomes, +run.counters.missing


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
def test_sound_batches_make_no_dicts_and_give_the_same(features, parsed):
    records = list(events(420))
    in_columns = outcome(features, records, 100)
    assert max(parsed) == 20, "only the small first batch, and the sample"
    assert in_columns == outcome(features, records, 10)


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
@pytest.mark.parametrize("field", ["id", "label", "size", "shift", "note", "wet", "other", None])
def test_an_odd_record_has_one_fate_in_any_batch(features, field):
    records = list(events(60))
    rest = {name: value for name, value in orjson.loads(records[1]).items() if name != field}
    odd = [b'{"%b":%b,%b' % (field.encode(), value, orjson.dumps(rest)[1:]) for value in VALUES] if field else RECORDS
    for record in odd:
        stream = [*records[:50], record, *records[50:]]
        assert outcome(features, stream, 100) == outcome(features, stream, 20), record


@pytest.mark.parametrize("output", [{"explain": 3}, {"copy": ["size", "other"]}])
def test_numbers_are_shown_as_they_were_sent(output):
    records = [record.replace(b"4.5", b"4") for record in events(120)]
    assert outcome(NAMED, records, 100, output=output) == outcome(NAMED, records, 10, output=output)


@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
@pytest.mark.parametrize("beside", [{}, {"by": "ann"}, {"size": None}, {"other": "y"}, {"heat": 3}, {"retract": True}])
def test_late_labels_give_the_same_among_columns(features, beside):
    """A label may bring a reading that its event lacked, and a remembered event may not fit the columns."""
    records = []
    for number, event in enumerate(map(orjson.loads, events(400))):
        event.pop("label", None)
        records.append(event | {"nested": {"a": 1}} if number == 3 else event)
        if number > 120 and number % 4 == 0:
            records.append({"id": number - 121, "label": "ab"[number % 3 == 0]} | (beside if number % 8 else {}))
    tables = {"feedback": {}, "output": {"explain": 3}}
    assert outcome(features, records, 100, **tables) == outcome(features, records, 10, **tables)


def test_a_reason_may_have_any_value():
    values = ['a "b", c]}\\', "two\nlines", "é\u2028", 7, True]
    run = Driven({'the "kind"': "categorical"}, output={"explain": 1, "copy": ["id"]})
    run.feed([{'the "kind"': value, "label": "ab"[place % 2]} for place, value in enumerate(values)] * 9)
    answers = run.feed([{"id": "\n", 'the "kind"': value} for value in [values[0], None, *values[1:]]])
    assert "because" not in answers.pop(1)
    assert [each["because"][0]["value"] for each in answers] == values
    assert {(each["because"][0]["feature"], each["fields"]["id"]) for each in answers} == {('the "kind"', "\n")}


def test_a_stream_that_it_does_not_suit_is_seldom_decoded_twice(monkeypatch):
    tries, decode = [], json_columns._Layout.decode
    monkeypatch.setattr(json_columns._Layout, "decode", lambda *both: tries.append(1) or decode(*both))
    run = Driven({"size": "number"})
    run.feed([{"size": "1"}] * 32 * 100, 32)
    assert 0 < len(tries) <= 8
    run.feed([{"size": 1}] * 32 * 100, 32)
    assert len(tries) > 60, "it comes back once the stream does suit it"


@pytest.mark.parametrize("kind", ["sparse", "shuffled"])
def test_wide_events_that_would_be_slower_or_larger_stay_dicts(kind, monkeypatch):
    monkeypatch.setattr(json_columns, "_Layout", None)
    monkeypatch.setattr(json_columns, "suppress", lambda *_: memoryview(b""))  # a context that hides no error
    rng = random.Random(0)
    names = [f"s{number}" for number in range(200)]
    rows = [dict.fromkeys(rng.sample(names, 2 if kind == "sparse" else 200), 1) for _ in range(300)]
    assert len(Driven({"s*": "number"}).feed(rows, 100)) == 300


@pytest.mark.parametrize(("rows", "width"), [(0, 3), (15, 16), (16, 15), (2**16, 1), (1, 2**16)])
def test_numbers_of_every_size_reach_the_matrix(rows, width):
    edges = [sign * 2**bits + step for bits in (0, 5, 7, 8, 15, 16, 31, 32, 62) for sign in (1, -1) for step in (-1, 0)]
    numbers = [*edges, 2**64 - 1, -(2**63), 0.1, -1e300, math.inf, None]
    table = [tuple(numbers[(row * width + i) % len(numbers)] for i in range(width)) for row in range(rows)]
    np.testing.assert_array_equal(number_matrix(table, width), np.array(table, float).reshape(rows, width))


@pytest.mark.parametrize("value", [True, "1", b"1", [1], {}, 2**64, np.float32(1), object(), "\ud83d"])
def test_anything_else_is_left_to_the_parser(value):
    assert number_matrix([(1.0, value)], 2) is None
