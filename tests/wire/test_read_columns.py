"""`from`, `missing` and `default` give a column what they give each of its events."""

import random

import numpy as np
import orjson
import pytest

from streamnb.codecs.json_events import JsonCodec
from streamnb.model.spec import Spec
from streamnb.records import Batch
from streamnb.schema.events import Event, EventBatch
from streamnb.schema.number_reader import NumberReader

FEATURES = {
    "torque": {"type": "number", "from": ["Torque", "tq"], "missing": [-9999], "default": 40},
    "heat": {"type": "number", "from": "Heat"},
    "speed": {"type": "number", "missing": [0]},
    "shift": {"type": "categorical", "from": ["Shift", "shift"], "missing": ["n/a", 1]},
    "note": {"type": "text", "missing": ["none"], "default": "nothing"},
}
NUMBERS = [None, 0, -9999, -9999.0, 7, 41.5]
TEXTS = [None, "", " ", "day", " N/A ", "ＮＯＮＥ", "none\0", "1.000000", 1, "a longer text than any placeholder"]


@pytest.mark.parametrize("count", [5, 200], ids=["as dicts", "as typed columns"])
@pytest.mark.parametrize("seed", range(6))
def test_columns_agree_with_whole_events(seed, count):
    rng = random.Random(seed)
    numbers = NUMBERS + ["-9999", "12.5", ""] * (seed % 3 == 0)
    choices = dict.fromkeys(["Torque", "tq", "torque", "Heat", "speed"], numbers)
    choices |= dict.fromkeys(["Shift", "shift", "note", "id", "key"], TEXTS)
    share = 0.7 if seed % 2 else 0.3
    documents = [
        {name: rng.choice(values) for name, values in choices.items() if rng.random() < share} | {"padding": "x" * 60}
        for _ in range(count)
    ]
    spec = Spec.read({"features": FEATURES, "events": {"id": ["id", "key"], "missing": [7]}})
    fields = spec.new_fields()
    fields.add(FEATURES)
    codec, batch = JsonCodec(fields, spec.events, spec.limits), Batch(list(map(orjson.dumps, documents)), None, {})
    whole = EventBatch([Event(fields.event(document)) for document in documents])
    remembered = {1: whole.rows[3], 4: whole.rows[0]}
    for _ in range(3):  # the first batches may only teach the decoder the fields' names
        events = codec.decode(batch).events
    for ours, theirs in [
        (events, whole),
        (events.slice(1, 4), whole.slice(1, 4)),
        (events.among(range(count), remembered), EventBatch([remembered.get(n, e) for n, e in enumerate(whole.rows)])),
    ]:
        for name in [*FEATURES, "id"]:
            assert ours.values(name) == theirs.values(name), name
            assert ours.values_at([2, 0], name) == theirs.values_at([2, 0], name), name
        reader = NumberReader(["torque", "heat", "speed"])
        np.testing.assert_array_equal(reader.read(ours), reader.read(theirs))
        assert ours.rows_without(fields.known) == theirs.rows_without(fields.known)
        assert ours.field_names() >= theirs.field_names()
