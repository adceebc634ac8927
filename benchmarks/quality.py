"""Log loss, ROC AUC and calibration on eight streams: test-then-train, scored after the first tenth."""

import argparse
import time
import warnings

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks import peers
from benchmarks.reporting import print_table
from benchmarks.streams import ABSENT, DATA, STREAMS, TARGETS, Stream, as_lines, classes_of
from streamnb.pipeline.prequential import Graded
from streamnb.pipeline.scores import scores
from streamnb.pipeline.settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.runtime.evaluation import evaluate

PEERS = {
    "River NB": peers.RiverNaiveBayes,
    "River logistic": peers.RiverLogistic,
    "River forest": peers.RiverForest,
    "Vowpal Wabbit": peers.VowpalWabbitOnWords,
}


def batches(events):
    records = [Record("", -1, number, 0, None, line, ()) for number, line in enumerate(as_lines(events, 1))]
    return [Batch.of(records[start : start + 512]) for start in range(0, len(records), 512)]


def ours(config, events, test=None, **options):
    return evaluate(PipelineSettings.read(config), batches(events), test and batches(test), **options).figures


def theirs(kind, stream, events, seconds):
    """None as soon as it is clear that it will not finish in `seconds` of CPU."""
    classes, began, rows = classes_of(events), time.process_time(), []
    model = kind(stream, stream.numbers(events), classes)
    for event in events:
        x = model.features(event)
        found = model.predict(x)
        rows.append([found.get(name, 0.0) for name in classes])
        model.learn(x, event["label"])
        if time.process_time() - began > max(10, seconds * len(rows) / len(events)):
            return None
    skip = len(events) // 10
    truths = np.array([classes.index(event["label"]) for event in events])
    return scores(Graded(truths[skip:], np.nan_to_num(rows)[skip:]), classes)


def compare(seconds):
    results = {}
    for name, stream in STREAMS.items():
        events = stream.events()
        config = stream.config(events)
        results[name] = {"streamnb": ours(config, events, skip=0.1)}
        results[name]["textbook"] = ours(config | {"model": {"method": "textbook"}}, events, skip=0.1)
        results[name] |= {peer: theirs(kind, stream, events, seconds) for peer, kind in PEERS.items()}
    for measure in "log_loss", "roc_auc", "calibration_error":
        rows = [
            [name, *(f"{each[measure]:.3f}" if each else "too slow" for each in row.values())]
            for name, row in results.items()
        ]
        print_table(measure, ["", "streamnb", "textbook", *PEERS], rows)
    missed = [
        name
        for name, row in results.items()
        if row["streamnb"]["log_loss"] > TARGETS[name] or row["streamnb"]["calibration_error"] > 0.03
    ]
    print(f"\nTargets missed: {', '.join(missed) or 'none'}")


def particular_uses():
    train, test, rows = STREAMS["20news-train"].events(), Stream("20news-test").events(), []
    for title, method, options in [
        ("default", "weighted", {}),
        ("TF-IDF multinomial, α 0.01", "textbook", {"alpha": 0.01, "stop_words": sorted(ENGLISH_STOP_WORDS)}),
        ("TF-IDF complement, α 0.3", "textbook", {"alpha": 0.3, "model": "complement", "stop_words": "english"}),
    ]:
        config = {"features": {"text": {"type": "text", "weighting": "tfidf"} | options}, "model": {"method": method}}
        figures = ours(config, train, test)
        rows.append([title, *(f"{figures[name]:.4f}" for name in ("accuracy", "macro_f1", "log_loss"))])
    print_table("20 Newsgroups, trained in one pass and then tested", ["", "accuracy", "macro F1", "log loss"], rows)
    events = STREAMS["elec2"].events()
    late = ours(STREAMS["elec2"].config(events), events, delay=48, skip=0.1)
    print(f"\nElec2 with labels 48 events late: log loss {late['log_loss']:.3f}")
    events = STREAMS["ai4i2020"].events()
    alert = ours(STREAMS["ai4i2020"].config(events) | {"alert": {"class": "failure", "budget": 0.02}}, events)["alert"]
    print(f"AI4I on a 2% budget: {alert['share']:.2%} alerted, recall {alert['recall']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="CPU allowed to one peer on one stream")
    arguments = parser.parse_args()
    if not DATA.exists():
        raise SystemExit(ABSENT)
    warnings.simplefilter("ignore")
    particular_uses()
    compare(arguments.seconds)
