"""Log loss on fifteen streams and under pressure, against targets and peers. It exits 1 if a target is missed.

The method is test-then-train in the file's order, scored after the first tenth.
"""

import argparse
import warnings
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from benchmarks import mishaps, peers, scenarios, tuned_peers
from benchmarks.reporting import print_table
from benchmarks.scenarios import evaluated
from benchmarks.streams import STREAMS, TARGETS, Stream, classes_of, require_data
from streamnb.pipeline.quality.prequential import Graded
from streamnb.pipeline.quality.scores import scores

LATE = 100  # events
OURS = {"streamnb": {}, "no interactions": {"interactions": False}, "textbook": {"method": "textbook"}}
DEFAULT_PEERS = {
    "River NB": peers.RiverNaiveBayes,
    "River logistic": peers.RiverLogistic,
    "River forest": peers.RiverForest,
    "Vowpal Wabbit": peers.VowpalWabbitOnWords,
}
TUNED_PEERS = {"Tuned Vowpal Wabbit": tuned_peers.vowpal_wabbit, "Refit LightGBM": tuned_peers.lightgbm}


class Figures(NamedTuple):
    """By contender. One that was too slow, or does not apply, is left out."""

    instant: dict
    late: dict


def measure(stream, seconds):
    events = stream.events()
    classes = classes_of(events)
    labels = [event["label"] for event in events]
    truths = np.array(list(map(classes.index, labels)))
    skip = len(events) // 10

    def scored(probabilities):
        return scores(Graded(truths[skip:], probabilities[skip:]), classes)

    found = Figures({}, {})
    for name, model in OURS.items():
        config = stream.config(events) | {"model": model}
        found.instant[name] = evaluated(config, events, skip=0.1).figures
    found.late["streamnb"] = evaluated(stream.config(events), events, skip=0.1, delay=LATE).figures
    if not seconds:
        return found
    for name, kind in DEFAULT_PEERS.items():
        model = kind(stream, stream.numbers(events), classes)
        probabilities = peers.replay(model, map(model.features, events), labels, classes, seconds=seconds)
        if probabilities is not None:
            found.instant[name] = scored(probabilities)
    for name, run in TUNED_PEERS.items():
        for delay, probabilities in run(stream, events, (0, LATE)):
            best, figures = found.late if delay else found.instant, scored(probabilities)
            best[name] = min(best.get(name, figures), figures, key=lambda each: each["log_loss"])
    return found


def print_comparison(title, by_stream, contenders):
    """With streamnb's log loss as a multiple of the best peer's."""
    rows, ratios = [], {}
    for name, own in by_stream.items():
        losses = {contender: figures["log_loss"] for contender, figures in own.items()}
        if theirs := [loss for contender, loss in losses.items() if contender not in OURS]:
            ratios[name] = losses["streamnb"] / min(theirs)
        cells = [f"{losses[contender]:.3f}" if contender in losses else "–" for contender in contenders]
        rows.append([name, *cells, f"{ratios[name]:.2f}" if theirs else "–"])
    print_table(title, ["", *contenders, "÷ the best peer"], rows)
    if ratios:
        lost = ", ".join(name for name, ratio in ratios.items() if ratio > 1) or "none"
        print(f"\nGeometric mean: {geometric_mean(ratios.values()):.2f}. A peer wins on: {lost}.")


def compare(names, seconds):
    """Returns the streams whose target is missed."""
    results = {name: measure(STREAMS[name], seconds) for name in names}
    instant = {name: each.instant for name, each in results.items()}
    late = {name: each.late for name, each in results.items()}
    print_comparison("Log loss, with each label at once", instant, [*OURS, *DEFAULT_PEERS, *TUNED_PEERS])
    print_comparison(f"Log loss, with labels {LATE} events late", late, ["streamnb", *TUNED_PEERS])
    rows = []
    for name, (at_once, later) in results.items():
        own = at_once["streamnb"]
        figures = own["log_loss"], TARGETS[name], own["roc_auc"], own["calibration_error"]
        rows.append([name, *(f"{each:.3f}" for each in (*figures, later["streamnb"]["calibration_error"]))])
    print_table("streamnb", ["", "Log loss", "Target", "ROC AUC", "Calibration error", "The same, late"], rows)
    return [name for name, own in instant.items() if own["streamnb"]["log_loss"] > TARGETS[name]]


def under_pressure():
    """Returns the titles of the results that miss their targets."""
    missed = []
    for title, scenario in {
        "Late labels": scenarios.late_labels,
        "Spam under pressure: recall at a threshold of 0.9": scenarios.spam_under_pressure,
        "Groups": scenarios.groups,
        "A missing reading": mishaps.missing_readings,
        "A stuck reading": mishaps.stuck_readings,
        "Many late labels on one mistake": mishaps.floods,
        "From a history to a live stream": mishaps.going_live,
    }.items():
        results = scenario()
        print_table(title, ["", "Result", "Target"], [[r.title, f"{r.value:.3f}", r.target] for r in results])
        missed += [result.title for result in results if result.is_missed]
    return missed


def particular_uses():
    train, test, rows = STREAMS["20news-train"].events(), Stream("20news-test").events(), []
    for title, method, options in [
        ("default", "weighted", {}),
        (
            "TF-IDF multinomial, α 0.01",
            "textbook",
            {"weighting": "tfidf", "alpha": 0.01, "stop_words": sorted(ENGLISH_STOP_WORDS)},
        ),
        (
            "TF-IDF complement, α 0.3",
            "textbook",
            {"weighting": "tfidf", "alpha": 0.3, "model": "complement", "stop_words": "english"},
        ),
    ]:
        config = {"features": {"text": {"type": "text"} | options}, "model": {"method": method}}
        figures = evaluated(config, train, test).figures
        rows.append([title, *(f"{figures[name]:.4f}" for name in ("accuracy", "macro_f1", "log_loss"))])
    print_table("20 Newsgroups, trained in one pass and then tested", ["", "accuracy", "macro F1", "log loss"], rows)
    events = STREAMS["ai4i2020"].events()
    config = STREAMS["ai4i2020"].config(events) | {"alert": {"class": "failure", "budget": 0.02}}
    alert = evaluated(config, events).figures["alert"]
    print(f"\nAI4I on a 2% budget: {alert['share']:.2%} alerted, recall {alert['recall']:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("streams", nargs="*", default=list(STREAMS))
    parser.add_argument(
        "--seconds", type=float, default=60, help="CPU allowed to a default peer on one stream; 0 runs no peer at all"
    )
    arguments = parser.parse_args()
    require_data()
    warnings.simplefilter("ignore")
    particular_uses()
    missed = under_pressure() + compare(arguments.streams, arguments.seconds)
    print(f"\nTargets missed: {'; '.join(missed) or 'none'}")
    raise SystemExit(bool(missed))
