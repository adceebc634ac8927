"""Libraries that turn JSON into columns: CPU per event, from a batch's bytes to a matrix of its numbers and lists of
its other fields. Each is told the schema."""

import os

os.environ["POLARS_MAX_THREADS"] = "1"

import gc
import time

import numpy as np
import orjson
import polars
import pyarrow
import pyarrow.json

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.speed import BATCH
from benchmarks.streams import STREAMS, as_lines, require_data
from streamnb.codecs.json_columns import ColumnDecoder
from streamnb.model.model import Model
from streamnb.model.spec import Spec
from streamnb.schema.events import EventBatch, FieldNames

NAMES = "ai4i2020", "secom"
ROUNDS = 7


def contenders(stream, events):
    numbers, others = stream.numbers(events), ["id", "label", *stream.categories]
    model, fields = Model.new(Spec.read(stream.config(events))), FieldNames(numbers)
    decoder = ColumnDecoder(model.fields, model.spec.limits)
    schema = pyarrow.schema(dict.fromkeys(numbers, pyarrow.float64()) | dict.fromkeys(others, pyarrow.string()))
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=2**24)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    polars_schema = dict.fromkeys(numbers, polars.Float64) | dict.fromkeys(others, polars.String)

    def columns(batch):
        return batch.numbers(fields), list(map(batch.values, others))

    def with_pyarrow(lines):
        table = pyarrow.json.read_json(pyarrow.BufferReader(b"\n".join(lines)), reading, parsing)
        matrix = np.column_stack([table[name].to_numpy() for name in numbers])
        return matrix, [table[name].to_pylist() for name in others]

    def with_polars(lines):
        frame = polars.read_ndjson(b"\n".join(lines), schema=polars_schema)
        return frame.select(numbers).to_numpy(), [frame[name].to_list() for name in others]

    return {
        "msgspec's structs": lambda lines: columns(decoder.decode(lines, {})),
        "orjson's dicts": lambda lines: columns(EventBatch(list(map(orjson.loads, lines)))),
        "PyArrow": with_pyarrow,
        "Polars": with_polars,
    }


def measure(name):
    events = STREAMS[name].events()
    lines, readers = as_lines(events, 0.1), contenders(STREAMS[name], events)
    batches = [lines[start : start + BATCH] for start in range(0, len(lines), BATCH)]
    first, *rest = (read(batches[0]) for read in readers.values())
    for other in rest:
        np.testing.assert_equal(other, first)
    gc.freeze()
    times = {title: [] for title in readers}
    for _ in range(ROUNDS):
        for title, read in readers.items():
            began = time.process_time()
            for batch in batches:
                read(batch)
            times[title].append((time.process_time() - began) / len(lines) * 1e6)
    ours, *theirs = times.values()
    return list(readers), [f"{short(np.median(ours))} µs", *(f"{spread(np.divide(each, ours))} ×" for each in theirs)]


if __name__ == "__main__":
    require_data()
    print_machine()
    titles, cells = zip(*map(measure, NAMES))
    print_table("From JSON to columns", ["", *NAMES], list(zip(titles[0], *cells)))
