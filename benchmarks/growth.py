"""How time and memory grow with the stream, the vocabulary and the ledger.

The events are simulated, but for `checkpoints`. Each memory figure is the peak of a process of its own.
"""

import multiprocessing
import random
import resource
import sys
import tempfile
import time
from itertools import cycle, islice
from statistics import median
from uuid import uuid4

import numpy as np
import orjson

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.simulated import BATCH, FEATURES, Events
from benchmarks.streams import STREAMS, as_lines, require_data, with_late_labels
from streamnb.config import Config
from streamnb.records import Batch, Record
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status


def open_state(directory, **tables):
    local = LocalState(
        Config.read({"name": "growth", "features": FEATURES, "state": {"path": directory}} | tables), Status("")
    )
    local.load()
    return local


def timed(local, events, pauses=None):
    """CPU seconds, with any checkpoint that the ledger calls for. Its milliseconds by the clock go to `pauses`."""
    batch = Batch.of([Record("events", 0, 0, 1, None, orjson.dumps(event), ()) for event in events])
    began = time.process_time()
    list(local.pipeline.process_all(batch))
    if local.wants_checkpoint:
        paused = time.perf_counter()
        local.save(waits=False)
        if pauses is not None:
            pauses.append((time.perf_counter() - paused) * 1000)
    return time.process_time() - began


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def long_stream():
    """A machine's speed may wander, so each batch is timed against orjson on the same lines."""
    events, rows, seconds, yardstick = Events(), [], [], []
    with tempfile.TemporaryDirectory() as directory:
        local = open_state(directory)
        for done in range(BATCH, 3_000_001, BATCH):
            batch = events.batch(labeled=0.3)
            seconds.append(timed(local, batch))
            began = time.process_time()
            list(map(orjson.loads, map(orjson.dumps, batch)))
            yardstick.append(time.process_time() - began)
            if done in (300_000, 3_000_000):
                local.save()
                ours, theirs = sum(seconds[-400:]), sum(yardstick[-400:])
                rows.append(
                    [f"{done:,}", short(ours / 400 / BATCH * 1e6), short(ours / theirs), short(peak_megabytes())]
                )
    print_table(
        "A long stream, over its last 200,000 events", ["events", "µs per event", "× orjson's time", "peak MB"], rows
    )


def vocabulary():
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        pairs = [(open_state(first), Events(2000)), (open_state(second), Events(190_000))]
        for local, events in pairs:
            for _ in range(400):
                timed(local, events.batch(labeled=1))
        asked = Events(2000)
        times = np.array(
            [[timed(local, batch) for local, _ in pairs] for batch in (asked.batch(0) for _ in range(200))]
        )
        sizes = [local.pipeline.model.feature_models[-1].table_size().entries for local, _ in pairs]
    ratio = median(times[:, 1] / times[:, 0])
    print(f"\nPrediction with {sizes[1]:,} words takes {ratio:.2f}× as long as with {sizes[0]:,}.")


def ledger():
    """Each batch goes to a plain pipeline, and to one with feedback. There, its labels come later, alone."""
    rng, events, rows, costs, pauses, unlabeled = random.Random(1), Events(2000), [], [], [], []
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        plain, remembering = open_state(first), open_state(second, feedback={})
        for done in range(BATCH, 1_600_001, BATCH):
            batch = events.batch()
            bare = [{name: value for name, value in event.items() if name != "label"} for event in batch]
            late = []
            while len(unlabeled) > 5000:  # so a label comes some 50,000 events late, and in no order
                event, unlabeled[place] = unlabeled[place := rng.randrange(len(unlabeled))], unlabeled[-1]
                unlabeled.pop()
                late.append({"id": event["id"], "label": event["label"]})
            unlabeled += [event for event in batch if "label" in event]
            mixed = rng.sample(bare + late, len(bare) + len(late))
            costs.append((timed(plain, batch), timed(remembering, mixed, pauses)))
            if done == 1_000_000:
                pauses.clear()
            if done in (200_000, 1_600_000):
                without, with_feedback = np.sum(costs[-180:], axis=0) / len(costs[-180:]) / BATCH * 1e6
                held = f"{len(remembering.pipeline.ledger.numbers):,}"
                rows.append(
                    [held, short(without), short(with_feedback - without), spread(pauses), short(peak_megabytes())]
                )
        remembering.store.close()
    header = [
        "events in the ledger",
        "µs per event without",
        "added by feedback",
        "a checkpoint's pause, ms",
        "peak MB",
    ]
    print_table("The ledger", header, rows)


def checkpoints():
    """Every pause of a stream at full speed, once its ledger is full. A tenth of the events get a late label."""
    require_data()
    rows = []
    for stream in STREAMS["ai4i2020"], STREAMS["sms-spam"]:
        events, pauses = stream.events(), []
        sent = cycle(map(orjson.loads, as_lines(events, 0.1)))
        records = with_late_labels((event | {"id": str(uuid4())} for event in sent), 50_000)
        with tempfile.TemporaryDirectory() as directory:
            local = open_state(directory, **stream.example_config(events))
            while (count := local.pipeline.ledger.next_number) < 1_400_000:
                timed(local, list(islice(records, 2000)), pauses if count >= 1_000_000 else None)
            local.store.close()
        rows.append([stream.name, len(pauses), spread(pauses)])
    print_table("With the examples' configs and a million events in the ledger", ["", "checkpoints", "pause, ms"], rows)


def many_classes():
    events, rng = Events(), random.Random(0)
    with tempfile.TemporaryDirectory() as directory:
        local = open_state(directory)
        for number in range(1, 301):
            timed(local, [event | {"label": rng.randrange(100)} for event in events.batch()])
            if number % 100 == 0:
                local.save()
        words = local.pipeline.model.feature_models[-1].table_size()
    print(
        f"\n100 classes and {words.entries:,} words, after pruning {words.pruned:,}: {peak_megabytes():.0f} MB at most."
    )


if __name__ == "__main__":
    print_machine()
    for name in sys.argv[1:] or ["long_stream", "vocabulary", "ledger", "checkpoints", "many_classes"]:
        sys.stdout.flush()
        (child := multiprocessing.get_context("spawn").Process(target=globals()[name])).start()
        child.join()
        if child.exitcode:
            sys.exit(child.exitcode)
