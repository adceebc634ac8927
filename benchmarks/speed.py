"""Events per CPU second, JSON in to JSON out, as ratios to peers that run interleaved in the same process.

With 10% labeled, a labeled event is learned and the others are predicted. With 100%, each is predicted, then learned.
Contenders take turns every few batches, so that a machine whose speed wanders slows them all alike.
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
from benchmarks.streams import STREAMS, as_lines, classes_of, require_data
from streamnb import Classifier
from streamnb.model.model import Model
from streamnb.pipeline.counters import Counters
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch

BATCH, TURN = 256, 2048
EVENTS = {"ai4i2020": 10_000, "sms-spam": 5574, "20news-train": 4000, "secom": 1567}


def streamnb(stream, events, emit_labeled, model=None, **tables):
    """The service's own path, with validation, quality figures and metric counts."""
    config = stream.config(events) | {"output": {"labeled": emit_labeled}, "model": model or {}}
    settings = PipelineSettings.read(config | tables)
    pipeline, counters = Pipeline(settings, Model.new(settings.spec)), Counters()

    def run(lines):
        out = []
        for start in range(0, len(lines), BATCH):
            results = pipeline.process(Batch(lines[start : start + BATCH], None, {}))
            counters.add(results.counters)
            out += results.output.lines()
        return out

    return run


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


def json_only(stream, events, emit_labeled):
    classes = classes_of(events)
    even = dict.fromkeys(classes, 1 / 3)

    def run(lines):
        asked = (event for event in map(orjson.loads, lines) if emit_labeled or "label" not in event)
        return [orjson.dumps({"id": event["id"], "prediction": classes[0], "probabilities": even}) for event in asked]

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
    "orjson alone": json_only,
}


def measure(name, share, rounds, contenders=CONTENDERS):
    """Microseconds of CPU per event, by contender and round."""
    stream = STREAMS[name]
    events = stream.events()[: EVENTS[name]]
    lines, times = as_lines(events, share), {contender: [] for contender in contenders}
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
            times[contender].append(total / len(lines) * 1e6)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("streams", nargs="*", default=list(EVENTS))
    arguments = parser.parse_args()
    require_data()
    warnings.simplefilter("ignore")
    print_machine()
    for share in (0.1, 1):
        results = [measure(name, share, arguments.rounds) for name in arguments.streams]
        pairs = [(other, other, "streamnb") for other in list(CONTENDERS)[2:]]
        pairs.insert(3, ("River, one event per call", "River", "library"))
        rows = [["streamnb, µs per event", *(short(median(times["streamnb"])) for times in results)]]
        rows += [
            [f"× {title}", *(spread(np.divide(times[other], times[ours])) for times in results)]
            for title, other, ours in pairs
        ]
        print_table(f"{share:.0%} labeled", ["", *arguments.streams], rows)


if __name__ == "__main__":
    main()
