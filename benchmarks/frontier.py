"""Log loss against CPU per event, JSON in to JSON out, as a table and a plot.

Labeled events are learned. With 10% labeled the others are predicted, and with 100% each is predicted and then learned.
The loss is over the predictions after the first tenth. A tuned peer has its best setting, with hindsight.

The peers are not charged for tuning, nor Vowpal Wabbit for standardising the numbers. Its own file reader gets the
events already in its format, and writes no JSON.
"""

import argparse
import gc
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import orjson
from vowpalwabbit import Workspace

from benchmarks import peers, speed, tuned_peers
from benchmarks.frontier_plot import plot
from benchmarks.reporting import print_machine, print_table, short
from benchmarks.streams import STREAMS, as_lines, classes_of, require_data
from streamnb.pipeline.quality.prequential import Graded

EVENTS = {"ai4i2020": 10_000, "tennessee": 8800, "secom": 1567, "sms-spam": 5574, "20news-train": 4000}
SHARES = 0.1, 1
ROUNDS = 3
LONG_SECONDS = 5  # a contender that takes longer is timed only once


class Point(NamedTuple):
    microseconds: float
    loss: float


class Task:
    """A stream with a share of its labels. A *run* gives its CPU seconds, and the asked events' probabilities."""

    def __init__(self, name, share):
        self.stream, self.share = STREAMS[name], share
        self.events = self.stream.events()[: EVENTS[name]]
        self.classes, self.numbers = classes_of(self.events), self.stream.numbers(self.events)
        self.lines = as_lines(self.events, share)
        self.scaled_lines = as_lines(tuned_peers.standardised(self.events, self.numbers), share)
        self.is_labeled = np.array(["label" in orjson.loads(line) for line in self.lines])
        self.asked = np.flatnonzero(~self.is_labeled | (share == 1))
        self.truths = np.array([self.classes.index(event["label"]) for event in self.events])

    def loss(self, run):
        graded = self.asked >= len(self.events) // 10
        return Graded(self.truths[self.asked][graded], run[1][graded]).losses.mean()

    def through_json(self, contender, lines):
        began = time.process_time()
        written = contender(lines)
        seconds = time.process_time() - began
        answers = [orjson.loads(line)["probabilities"] for line in written]
        return seconds, np.array([[answer.get(name) or 0.0 for name in self.classes] for answer in answers])

    def streamnb(self, **model):
        return self.through_json(speed.streamnb(self.stream, self.events, self.share == 1, model), self.lines)

    def river_forest(self):
        forest = peers.RiverForest(self.stream, self.numbers, self.classes)
        return self.through_json(speed.one_at_a_time(forest, self.share == 1), self.lines)

    def vowpal_wabbit(self, options):
        model = peers.VowpalWabbitOnWords(self.stream, self.numbers, self.classes, options)
        return self.through_json(speed.one_at_a_time(model, self.share == 1), self.scaled_lines)

    def vowpal_wabbit_file(self, directory):
        model = peers.VowpalWabbitOnWords(self.stream, self.numbers, self.classes)
        events = map(orjson.loads, self.scaled_lines)
        examples = [f"{model.targets.get(event.get('label'), '')}{model.features(event)}\n" for event in events]
        (directory / "examples").write_text("".join(examples), encoding="utf-8")
        (directory / "nothing").touch()

        def seconds(options, data):
            began = time.process_time()
            files = ["--data", str(directory / data), "--predictions", str(directory / "predictions")]
            Workspace(arg_list=[*f"{model.fixed_options} {options}".split(), *files]).finish()
            return time.process_time() - began

        def run(options):
            start_up = seconds(options, "nothing")
            spent = seconds(options, "examples") - start_up
            lines = (directory / "predictions").read_text().splitlines()
            found = np.array([[float(item.rpartition(":")[2]) for item in line.split()] for line in lines])
            return spent, (np.hstack([1 - found, found]) if model.binary else found)[self.asked]

        return run

    def lightgbm(self, stops_early):
        """It predicts all the events between two fits at once. Before the first fit, it gives the classes' shares."""
        known, classes = np.flatnonzero(self.is_labeled), len(self.classes)

        def contender(lines):
            events = list(map(orjson.loads, lines))
            table = tuned_peers.as_table(self.stream, events, self.numbers)
            counts = 1 + np.cumsum(np.eye(classes)[self.truths] * self.is_labeled[:, None], axis=0)
            counts = np.vstack([np.ones(classes), counts[:-1]])
            probabilities = counts / counts.sum(axis=1, keepdims=True)
            fit = partial(
                tuned_peers.fit, y=self.truths[known], classes=classes, categories=len(self.stream.categories)
            )
            rows = tuned_peers.FIRST_FIT
            while rows <= len(known):
                following = int(rows * tuned_peers.GROWTH)
                served = slice(known[rows - 1] + 1, known[following - 1] + 1 if following <= len(known) else None)
                if len(table[served]):
                    found = fit(table[known[:rows]], stops_early, rows).predict(table[served], num_threads=1)
                    probabilities[served] = np.column_stack([1 - found, found]) if classes == 2 else found
                rows = following
            answers = zip(self.asked.tolist(), probabilities[self.asked].tolist())
            return [speed.prediction(events[row], dict(zip(self.classes, own))) for row, own in answers]

        return self.through_json(contender, self.lines)


def measure(task, directory):
    contenders = {
        "streamnb": task.streamnb,
        "interactions = false": partial(task.streamnb, interactions=False),
        "textbook": partial(task.streamnb, method="textbook"),
    }
    for run in contenders.values():
        run()  # compiles
    from_file = task.vowpal_wabbit_file(directory)
    options = min(tuned_peers.vowpal_wabbit_options(task.stream), key=lambda each: task.loss(from_file(each)))
    contenders["Vowpal Wabbit, from Python"] = partial(task.vowpal_wabbit, options)
    contenders["Vowpal Wabbit, own reader"] = partial(from_file, options)
    contenders["River forest"] = task.river_forest
    gc.freeze()
    runs = {name: [] for name in contenders}
    if not task.stream.texts:
        tried = {stops_early: task.lightgbm(stops_early) for stops_early in (False, True)}
        best = min(tried, key=lambda each: task.loss(tried[each]))
        contenders["Refit LightGBM"], runs["Refit LightGBM"] = partial(task.lightgbm, best), [tried[best]]
    for _ in range(ROUNDS):
        for name, run in contenders.items():
            if not runs[name] or runs[name][0][0] < LONG_SECONDS:
                runs[name].append(run())
    return {
        name: Point(median(seconds for seconds, _ in own) / len(task.events) * 1e6, task.loss(own[0]))
        for name, own in runs.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="Where to save it, such as docs/frontier.png")
    parser.add_argument("streams", nargs="*", default=list(EVENTS))
    arguments = parser.parse_args()
    require_data()
    warnings.simplefilter("ignore")
    print_machine()
    points = {}
    for share in SHARES:
        with tempfile.TemporaryDirectory() as directory:
            points[share] = own = {name: measure(Task(name, share), Path(directory)) for name in arguments.streams}
        rows = [
            [contender, *(cell(each.get(contender)) for each in own.values())]
            for contender in max(own.values(), key=len)
        ]
        print_table(f"Log loss, and µs per event, with {share:.0%} labeled", ["", *own], rows)
    if arguments.plot:
        plot(points, arguments.plot)


def cell(point):
    return f"{point.loss:.3f}, {short(point.microseconds)}" if point else "–"


if __name__ == "__main__":
    main()
