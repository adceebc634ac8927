"""CPU per event for each registry format, against the cost of plain JSON and of the format's library alone.

The aim is that a format costs at most plain JSON plus 1.3 times its library's decoding. The events are AI4I's, a tenth
of them labeled, as confluent-kafka's serializers write them. They go from a consumer's records to predictions.
"""

import argparse
import gc
import io
import time
from statistics import median

import fastavro
import numpy as np
import orjson
from google.protobuf.json_format import MessageToDict

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.streams import as_lines
from streamnb.config import Config
from streamnb.deployment.schemas import Schemas
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.records import Batch, Record
from streamnb.worker.status import Status
from tests.support import milling
from tests.support.framing import Proto, registered

BATCH = 256
ALLOWANCE = 1.3
_KINDS = {"avro": "AVRO", "protobuf": "PROTOBUF", "json-schema": "JSON"}
_URL = "http://127.0.0.1"  # never asked, since the schema is kept already


def schema_text(form):
    return milling.schema_text(form, "Part", milling.PART)


def records(form, lines):
    if form:
        lines = map(milling.serializer("mock://", "parts", form, "Part", milling.PART), map(orjson.loads, lines))
    return [Record("parts", 0, offset, 0, b"%d" % offset, value, ()) for offset, value in enumerate(lines)]


def streamnb(form):
    kafka = {"bootstrap_servers": "none", "input_topics": ["parts"], "output_topic": "out"}
    kafka["schema_registry"] = {"url": _URL}
    config = Config.read({"name": "bench", "features": milling.FEATURES, "kafka": kafka})
    pipeline = Pipeline(config, Model.new(config.spec))
    to_batch = Batch.of
    if form:
        text = Proto(schema_text(form)).serialized if form == "protobuf" else schema_text(form)
        schemas = Schemas(config, Status("bench"))
        schemas.start({1: registered(_KINDS[form], text)}, lambda _: None)
        to_batch = schemas.batch
    return lambda batch: pipeline.process(to_batch(batch)).output.lines()


def libraries():
    """By title: a format, and a function that decodes a batch of it."""
    schema = fastavro.parse_schema(orjson.loads(schema_text("avro")))
    parse = Proto(schema_text("protobuf")).type("Part").FromString
    return {
        "Avro (fastavro's `schemaless_reader`)": (
            "avro",
            lambda batch: [fastavro.schemaless_reader(io.BytesIO(each.value[5:]), schema) for each in batch],
        ),
        "Protobuf (`FromString` and `MessageToDict`)": (
            "protobuf",
            lambda batch: [MessageToDict(parse(each.value[6:]), preserving_proto_field_name=True) for each in batch],
        ),
        "Protobuf (`FromString` alone, which reads no field)": (
            "protobuf",
            lambda batch: [parse(each.value[6:]) for each in batch],
        ),
        "JSON Schema (orjson)": (
            "json-schema",
            lambda batch: [orjson.loads(each.value[5:]) for each in batch],
        ),
    }


def one_round(inputs):
    """Microseconds per event, by format or by a library's title. The contenders take turns at each batch."""
    contenders = {form: (form, streamnb(form)) for form in inputs} | libraries()
    seconds = dict.fromkeys(contenders, 0.0)
    count = len(inputs[None])
    for start in range(0, count, BATCH):
        results = {}
        for title in np.random.default_rng(start).permutation(list(contenders)):  # none always finds the caches warm
            form, run = contenders[title]
            batch = inputs[form][start : start + BATCH]
            began = time.process_time()
            results[title] = run(batch)
            seconds[title] += time.process_time() - began
        assert all(results[form] == results[None] for form in inputs), "the formats' predictions differ"
    return {title: total / count * 1e6 for title, total in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    lines = as_lines(milling.events(), 0.1)
    inputs = {form: records(form, lines) for form in (None, *milling.FORMATS)}
    one_round(inputs)  # compiles, and warms the caches
    gc.collect()
    gc.freeze()  # the collector should not charge anyone for walking the data set
    times = [one_round(inputs) for _ in range(rounds)]
    rows = []
    for title, (form, _) in libraries().items():
        plain, alone, ours = (np.array([each[key] for each in times]) for key in (None, title, form))
        rows.append([title, *(short(median(each)) for each in (plain, alone, ours)), spread((ours - plain) / alone)])
    print_machine()
    header = ["Format (library)", "Plain JSON", "Library alone", "streamnb", f"Extra ÷ library (aim: {ALLOWANCE})"]
    print_table(f"µs per event, on {'simulated events' if milling.IS_SIMULATED else 'AI4I'}", header, rows)


if __name__ == "__main__":
    main()
