"""Events per CPU second, JSON in to JSON out, as ratios to peers that run interleaved in the same process.

With late labels, every event is predicted, and a tenth get a label by id. A peer keeps their features in a dict.
With 10% labeled in their rows, a labeled event is learned and the others are predicted. With 100%, each is predicted,
then learned. Contenders take turns every few batches, so that a machine whose speed wanders slows them all alike.
"""

import argparse
import gc
import time
import warnings
from statistics import median

import numpy as np
import orjson
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.naive_bayes import GaussianNB, MultinomialNB

from benchmarks import peers
from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.streams import STREAMS, as_lines, classes_of, require_data, with_late_labels
from streamnb import Classifier
from streamnb.model.model import Model
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.state.ledger import SqliteLedger
from streamnb.worker.casework import keep_cases
from streamnb.worker.status import Status

BATCH, TURN, DELAY = 256, 2048, 300
EVENTS = {"ai4i2020": 10_000, "sms-spam": 5574, "20news-train": 4000, "secom": 1567}


def streamnb(stream, events, emit_labeled, /, model=None, batch=BATCH, **tables):
    """The service's own path, with validation, quality figures, metric counts and the console's lists."""
    config = stream.config(events) | {"output": {"labeled": emit_labeled}, "model": model or {}}
    settings = PipelineSettings.read(config | tables)
    store = SqliteLedger.temporary() if settings.feedback else None
    pipeline, counters = Pipeline(settings, Model.new(settings.spec), store), Counters()
    keep_cases(pipeline, store, Status(""))
    records = [Record("events", 0, offset, 1, None, None, ()) for offset in range(batch)]  # as a transport has them

    def run(lines):
        out = []
        for start in range(0, len(lines), batch):
            for results in pipeline.process_all(Batch(lines[start : start + batch], records.__getitem__, {})):
                counters.add(results.counters)
                out += results.output.lines()
        return out

    return run


def as_in_the_example(stream, events, emit_labeled=False, batch=BATCH):
    return streamnb(stream, events, emit_labeled, batch=batch, **stream.example_config(events))


def remembering(kind):
    """A peer as people glue it to a stream whose labels come late."""

    def make(stream, events, emit_labeled):
        model, remembered = kind(stream, stream.numbers(events), classes_of(events)), {}

        def run(lines):
            out = []
            for event in map(orjson.loads, lines):
                if "label" in event:
                    model.learn(remembered.pop(event["id"]), event["label"])
                else:
                    x = remembered[event["id"]] = model.features(event)
                    out.append(prediction(event, model.predict(x)))
            return out

        return run

    return make


def one_at_a_time(model, emit_labeled):
    def run(lines):
        out = []
        for line in lines:
            event = orjson.loads(line)
            x, label = model.features(event), event.get("label")
            if label is None or emit_labeled:
                out.append(prediction(event, model.predict(x)))
            if label is not None:
                model.learn(x, label)
        return out

    return run


class _Library:
    def __init__(self, config):
        model = Classifier(config["features"], classes=config["events"]["classes"])
        self.predict, self.learn = model.predict_proba_one, model.learn_one

    def features(self, event):
        return event


def library(stream, events, emit_labeled):
    return one_at_a_time(_Library(stream.config(events)), emit_labeled)


def peer(kind):
    return lambda stream, events, emit: one_at_a_time(kind(stream, stream.numbers(events), classes_of(events)), emit)


def scikit_learn(stream, events, emit_labeled):
    """Unlike the others, it scores a batch before learning any of it."""
    classes, numbers, codes = classes_of(events), stream.numbers(events), {}
    hashing = HashingVectorizer(n_features=2**16, alternate_sign=False, norm=None)
    model = MultinomialNB() if stream.texts else GaussianNB()

    def matrix(batch):
        if stream.texts:
            return hashing.transform([event["text"] for event in batch])
        columns = [[event[name] for event in batch] for name in numbers]
        columns += [[codes.setdefault(event[name], len(codes)) for event in batch] for name in stream.categories]
        return np.nan_to_num(np.array(columns, float).T, copy=False)

    def run(lines):
        out = []
        for start in range(0, len(lines), BATCH):
            batch = list(map(orjson.loads, lines[start : start + BATCH]))
            x, labeled = matrix(batch), [row for row, event in enumerate(batch) if "label" in event]
            rows = model.predict_proba(x).tolist() if hasattr(model, "classes_") else [[]] * len(batch)
            asked = ((event, row) for event, row in zip(batch, rows) if emit_labeled or "label" not in event)
            out += [prediction(event, dict(zip(classes, row))) for event, row in asked]
            if labeled:
                model.partial_fit(x[labeled], [batch[row]["label"] for row in labeled], classes)
        return out

    return run


def prediction(event, probabilities):
    best = max(probabilities, key=probabilities.get, default=None)
    return orjson.dumps({"id": event["id"], "prediction": best, "probabilities": probabilities})


CONTENDERS = {
    "streamnb": streamnb,
    "library": library,
    "River": peer(peers.RiverNaiveBayes),
    "Vowpal Wabbit": peer(peers.VowpalWabbit),
    "scikit-learn": scikit_learn,
}
WITH_LATE_LABELS = {
    "the example": as_in_the_example,
    "`[feedback]` alone": lambda *given: streamnb(*given, feedback={}),
    "River": remembering(peers.RiverNaiveBayes),
    "Vowpal Wabbit": remembering(peers.VowpalWabbit),
}


def measure(name, share, rounds, contenders=CONTENDERS, delay=None):
    """Microseconds of CPU per event, by contender and round."""
    stream = STREAMS[name]
    events = stream.events()[: EVENTS[name]]
    lines, times = as_lines(events, share), {contender: [] for contender in contenders}
    if delay:
        lines = list(map(orjson.dumps, with_late_labels(map(orjson.loads, lines), delay)))
    for make in contenders.values():
        make(stream, events, share == 1)(lines[:600])  # compiles, and warms the caches
    gc.collect()
    gc.freeze()  # the collector should not charge anyone for walking the data set
    for _ in range(rounds):
        runs = {contender: make(stream, events, share == 1) for contender, make in contenders.items()}
        seconds = dict.fromkeys(runs, 0.0)
        for start in range(0, len(lines), TURN):
            counts = set()
            for contender, run in runs.items():
                began = time.process_time()
                counts.add(len(run(lines[start : start + TURN])))
                seconds[contender] += time.process_time() - began
            assert len(counts) == 1, "the contenders did not make the same number of predictions"
        for contender, total in seconds.items():
            times[contender].append(total / len(events) * 1e6)
    return times


def _rows(results, name, ratios):
    rows = [[f"{name}, µs per event", *(short(median(times[name])) for times in results)]]
    for title, other, ours in ratios:
        rows.append([f"× {title}", *(spread(np.divide(times[other], times[ours])) for times in results)])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("streams", nargs="*", default=list(EVENTS))
    arguments = parser.parse_args()
    require_data()
    warnings.simplefilter("ignore")
    print_machine()
    results = [measure(name, 0.1, arguments.rounds, WITH_LATE_LABELS, DELAY) for name in arguments.streams]
    rows = []
    for ours in list(WITH_LATE_LABELS)[:2]:
        rows += _rows(results, ours, [(other, other, ours) for other in list(WITH_LATE_LABELS)[2:]])
    print_table(f"A tenth labeled, {DELAY} events late", ["", *arguments.streams], rows)
    for share in (0.1, 1):
        results = [measure(name, share, arguments.rounds) for name in arguments.streams]
        pairs = [(other, other, "streamnb") for other in list(CONTENDERS)[2:]]
        rows = _rows(results, "streamnb", [*pairs, ("River, one event per call", "River", "library")])
        print_table(f"{share:.0%} labeled in their rows", ["", *arguments.streams], rows)


if __name__ == "__main__":
    main()
