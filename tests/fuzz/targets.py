"""What the fuzzer feeds. Anything but a clean result or a clean refusal is a bug."""

import io
import math
from functools import cache
from itertools import chain

import numpy as np
import orjson

from streamnb.codecs.json_events import JsonCodec
from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.describe import describe
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.schema.number_reader import NumberReader
from streamnb.schema.values import HUGE
from streamnb.state.ledger import SqliteLedger
from tests.fuzz import mail
from tests.support.envelopes import TIMESTAMP, change, change_with_schema, cloud_event, connect, decimal, packed

FEATURES = {"n": "number", "g": "gaussian", "b": "binned", "k": "kde", "c": "categorical", "y": "bernoulli"}
FEATURES |= {"m": "multinomial", "t": "text", "v": {"type": "vector", "size": 2}, "o.*": "number"}
FEATURES |= {"e": {"type": "binned", "edges": [0]}, "u": {"type": "text", "model": "bernoulli", "ngrams": 2}}
GROUPED = {"n": {"type": "number", "per": "c"}, "t": {"type": "text", "per": "c", "html": True}}
EVENTS = [
    {"id": i, "label": "ab"[i % 2], "w": 1, "v": [i, -i], "o": {"x": i}, "y": i > 1, "m": {"p": i}, "c": f"C{i}"}
    | dict.fromkeys("ngbke", i * 1.5)
    | dict.fromkeys("tu", f"prіze £{i} 免费")
    for i in range(4)
]
LINES = [
    *map(orjson.dumps, EVENTS),
    b'{"id":0,"label":"b"}',
    b'{"id":1,"retract":true}',
    b'{"id":9,"n":NaN,"t":"prize"}',
]
_FLAT = b'{"id":"a","n":1.5,"c":"x","other":1}'
READ_FEATURES = {
    "n": {"type": "number", "from": ["N", "after.p.n", "values[id=a.b].v"], "missing": [-9999]},
    "y": {"type": "bernoulli", "default": False},
    "t": {"type": "text", "from": "p.t.0"},
    "values[id=*].v": "number",
    "p.*.*": "categorical",
    "v": {"type": "vector", "size": 2},
}
ROWS = [
    {"part": 1, "N": packed(1234), "at": [5], "v": [1, "NULL"], "y": True, "verdict": "a", "w": 2},
    {"part": 2, "p": '{"n": -9999, "t": ["prize"], "o": {"c": "x"}}', "qc": {"result": "b"}},
    {"part": 2, "values": [{"id": "a.b", "v": {"scale": 1, "value": packed(5)}}, {"id": "c", "v": 2}]},
]
_SCHEMAS = {"N": decimal(2), "at": {"type": "array", "items": {"type": "int64", "name": TIMESTAMP}}}
WRAPPED = {
    "connect": [connect(row, **_SCHEMAS) for row in ROWS],
    "debezium": [*(change_with_schema(row, op, **_SCHEMAS) for row, op in zip(ROWS, "cru")), change(None, "d")],
    "cloudevents": [*map(cloud_event, ROWS), cloud_event(None) | {"data_base64": "eyJOIjogMX0="}],
}
KEYS = [b'{"part": 1}', b"Struct{part=1}", b'"1"', orjson.dumps(connect({"part": packed(1)}, part=decimal(0)))]


@cache
def _reading_settings(unwrap):
    names = {"id": ["part", "qc.serial"], "label": ["verdict", "qc.result"], "label_weight": "w"}
    tables = {"features": READ_FEATURES, "events": names | {"unwrap": unwrap, "missing": ["NULL"]}}
    tables |= {"output": {"labeled": True, "explain": 2, "copy": ["p.o", "at"]}, "limits": {"max_depth": 12}}
    return PipelineSettings.read(tables | {"feedback": {"window": 6, "on_repeat": "replace"}})


def features_for(method):
    return FEATURES | GROUPED if method == "weighted" else FEATURES


@cache
def _settings(method, feedback):
    tables = {"features": features_for(method), "model": {"method": method}, "events": {"label_weight": "w"}}
    tables |= {"output": {"labeled": True, "explain": 2, "copy": ["o.x", "z"]}, "limits": {"max_features": 8}}
    return PipelineSettings.read(tables | ({"feedback": {"window": 6}} if feedback else {}))


@cache
def _untaught():
    settings = _settings("weighted", False)
    return Pipeline(settings, Model.new(settings.spec))


def _batch(lines):
    """A line may end in a tab and a key."""
    parts = (line.partition(b"\t") for line in lines)
    return Batch.of([Record("", -1, 1, 0, key or None, value, ()) for value, _, key in parts])


def _run(settings, model, lines):
    store = SqliteLedger.temporary()
    results = Pipeline(settings, model, store).process(_batch(lines))
    store.close()
    return list(map(orjson.loads, results.output.lines()))


def events(data):
    """Lines, on top of a few good ones."""
    settings = _settings(("weighted", "textbook")[len(data) % 2], len(data) % 3 > 0)
    lines = data.split(b"\n")
    decoded = _untaught().codec.decode(_batch(lines))
    if len(decoded.record_errors) == len(lines):  # most inputs end here, which keeps the fuzzer quick
        return
    model = Model.new(settings.spec)
    for answer in _run(settings, model, [*LINES[:2], *lines, LINES[-1]]):
        assert not answer["probabilities"] or math.isclose(sum(answer["probabilities"].values()), 1), answer
    archive.loads(archive.dumps(model))


def columns(data):
    """A record that is decoded straight into columns must be read as it is from a dict."""
    settings = PipelineSettings.read({"features": {"n": "number", "c": "categorical"}})
    model = Model.new(settings.spec)
    decoded = JsonCodec(model.fields, settings.events, settings.limits).decode(_batch([_FLAT] * 40 + [data]))
    alone = JsonCodec(model.fields, settings.events, settings.limits).decode(_batch([data]))
    assert bool(decoded.record_errors) == bool(alone.record_errors)
    for name in "id", "label", "c":
        assert repr(decoded.events.values(name)[-1]) == repr(alone.events.values(name)[-1])
    readings = (NumberReader(["n"]).read(each.events)[-1, 0] for each in (decoded, alone))
    assert len({x if abs(x) < HUGE else None for x in readings}) == 1
    assert bool(model.unusable_rows(decoded.events)) == bool(model.unusable_rows(alone.events))


def fields(data):
    """Lines in envelopes, read through paths. Whatever is remembered must read the same from the ledger."""
    unwrap = next(
        (name for name, mark in (("debezium", b'"op"'), ("cloudevents", b"specv")) if mark in data), "connect"
    )
    settings = _reading_settings(unwrap)
    lines = data.split(b"\n")
    codec = JsonCodec(settings.spec.new_fields(), settings.events, settings.limits)
    decoded = codec.decode(_batch(lines), feedback=True)
    rows = [row for row in range(len(lines)) if row not in decoded.record_errors and not decoded.is_tombstone(row)]
    for row, stored in zip(rows, codec.decode_stored(decoded.stored(rows))):
        assert _with_values(stored) == _with_values(decoded.events.rows[row])
    if rows:
        model = Model.new(settings.spec)
        _run(settings, model, [b'{"part":1,"N":1,"verdict":"b"}', *lines, b'{"part":2,"verdict":"a"}'])
        archive.loads(archive.dumps(model))


def _with_values(event):
    return {name: value for name, value in event.items() if value is not None}


def model_file(data):
    """The raw file; and its members, split at a marker and zipped afresh, so as to get past the checksums."""
    header, floats, letters = [*data.split(b"||", 2), b"", b""][:3]
    members = {"header": np.frombuffer(header, np.uint8), "bytes": np.frombuffer(letters, np.uint8)}
    np.savez(buffer := io.BytesIO(), floats=np.frombuffer(floats[: len(floats) // 8 * 8]), **members)
    for candidate in data, buffer.getvalue():
        try:
            model = archive.loads(candidate)
        except StateError:
            continue
        describe(model)
        _run(PipelineSettings.read(model.spec.table() | {"feedback": {}}), model, LINES)


def seeds(target):
    if target in mail.SEEDS:
        return mail.SEEDS[target]
    if target == "events":
        return [*LINES, b"\n".join(LINES)]
    if target == "columns":
        return [_FLAT, b'{"id":18446744073709551615,"n":null,"c":"\\u00e9","label":true}', b'{"n":-1.5e-7,"c":1.0}']
    if target == "fields":
        streams = [list(map(orjson.dumps, records)) for records in WRAPPED.values()]
        return [*chain(*streams), *map(b"\n".join, streams), *(b'{"verdict":"a"}\t' + key for key in KEYS)]
    found = []
    for method in "weighted", "textbook":
        model = Model.new((settings := _settings(method, False)).spec)
        _run(settings, model, LINES)
        with np.load(io.BytesIO(data := archive.dumps(model))) as members:
            found += [data, b"||".join(members[name].tobytes() for name in ("header", "floats", "bytes"))]
    return found


TARGETS = {"events": events, "columns": columns, "fields": fields, "model_file": model_file}
TARGETS |= {"mail": mail.message, "mbox": mail.mbox}
