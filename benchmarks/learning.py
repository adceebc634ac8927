"""The labels that one core can learn in a second, which bounds a cluster, since each of its workers learns them all.

A stream is made into a cluster's lessons, and a replica is timed as it applies them. Kafka is left out.
"""

import gc
import time
from statistics import median

import orjson

from benchmarks.reporting import print_machine, print_table, short
from benchmarks.streams import STREAMS, require_data
from streamnb.deployment.cluster.lessons import lessons_of, packed
from streamnb.deployment.cluster.messages import head_of
from streamnb.deployment.cluster.replica import Replica, ReplicaMeta
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.state.ledger import SqliteLedger
from streamnb.transports.kafka.chunked import ChunkedMessage

NAMES = "ai4i2020", "elec2", "tennessee", "secom", "sms-spam", "20news-train"
LABELS_PER_MESSAGE = 256
ROUNDS = 3
WAYS = {
    "In the event": {},
    "Late, with [feedback]": {"feedback": {}},
    "In the event, interactions = false": {"model": {"interactions": False}},
}


def batches(events, late):
    for start in range(0, len(events), LABELS_PER_MESSAGE):
        own = events[start : start + LABELS_PER_MESSAGE]
        if late:
            yield [event | {"label": None} for event in own]
        yield [{"id": event["id"], "label": event["label"]} for event in own] if late else own


def labels_a_second(settings, events):
    replica = Replica(ReplicaMeta(log="", eras=[0]))
    replica.model = model = Model.new(settings.spec)
    pipeline = Pipeline(settings, model, SqliteLedger.temporary(), mode=Mode.FORWARD)
    pipeline.warm_up()
    seconds = 0.0
    for batch in batches(events, settings.feedback is not None):
        records = [Record("in", 0, offset, 0, None, orjson.dumps(each), ()) for offset, each in enumerate(batch)]
        while records:
            results = pipeline.process(Batch.of(records))
            if results.lessons:
                message, body = packed(lessons_of(results, records, model.age()))
                head = orjson.dumps(head_of(message))
                began = time.process_time()
                replica.apply(ChunkedMessage(offset=0, head=orjson.loads(head), body=body))
                seconds += time.process_time() - began
            records = records[results.records :]
    assert model.labels_seen == len(events)
    return len(events) / seconds


def row(name):
    events = STREAMS[name].events()
    config = STREAMS[name].config(events)
    gc.freeze()
    rounds = [
        [labels_a_second(PipelineSettings.read(config | tables), events) for tables in WAYS.values()]
        for _ in range(ROUNDS)
    ]
    shape = f"{len(config['features'])}, {len(config['events']['classes'])}"
    return [name, shape, *(short(round(median(each), -2)) for each in zip(*rounds))]


if __name__ == "__main__":
    require_data()
    print_machine()
    print_table("Labels learned in a CPU second", ["", "Features, classes", *WAYS], list(map(row, NAMES)))
