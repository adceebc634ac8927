"""What the fuzzer feeds. Anything but a clean result or a clean refusal is a bug."""

import io
import math
from functools import cache

import numpy as np
import orjson

from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.describe import describe
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.state.ledger import SqliteLedger

FEATURES = {"n": "number", "g": "gaussian", "b": "binned", "k": "kde", "c": "categorical", "y": "bernoulli"}
FEATURES |= {"m": "multinomial", "t": "text", "v": {"type": "vector", "size": 2}, "o.*": "number"}
FEATURES |= {"e": {"type": "binned", "edges": [0]}, "u": {"type": "text", "model": "bernoulli", "ngrams": 2}}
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


@cache
def _settings(method, feedback):
    tables = {"features": FEATURES, "model": {"method": method}, "events": {"label_weight": "w"}}
    tables |= {"output": {"labeled": True, "explain": 2, "copy": ["o.x", "z"]}, "limits": {"max_features": 8}}
    return PipelineSettings.read(tables | ({"feedback": {"window": 6}} if feedback else {}))


@cache
def _untaught():
    settings = _settings("weighted", False)
    return Pipeline(settings, Model.new(settings.spec))


def _batch(lines):
    return Batch.of([Record("", -1, 1, 0, None, line, ()) for line in lines])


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
    if target == "events":
        return [*LINES, b"\n".join(LINES)]
    found = []
    for method in "weighted", "textbook":
        model = Model.new((settings := _settings(method, False)).spec)
        _run(settings, model, LINES)
        with np.load(io.BytesIO(data := archive.dumps(model))) as members:
            found += [data, b"||".join(members[name].tobytes() for name in ("header", "floats", "bytes"))]
    return found


TARGETS = {"events": events, "model_file": model_file}
