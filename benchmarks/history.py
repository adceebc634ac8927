"""What `[history]` gains where readings follow on from each other, and what it costs where they do not."""

import argparse
import math
import time
from statistics import mean

import numpy as np
import orjson

from benchmarks.reporting import print_machine, print_table, spread
from benchmarks.streams import STREAMS, Stream, as_lines, require_data
from tests.support.pipelines import Driven

# The most that the log loss may change, in percent.
TARGETS = {
    "skab": -20,
    "elec2": -15,
    "occupancy": -10,
    "weather": -2,
    "ai4i2020": 1.5,
    "secom": 1.5,
    "tennessee-runs": 1.5,
}
TIMED = "skab", "ai4i2020", "tennessee-runs", "secom"


def prepared(name, has_history):
    """A new pipeline's tables, and the events to send it."""
    stream = STREAMS.get(name) or Stream(name)
    events = stream.events()
    return stream.config(events) | {"history": {} if has_history else None}, events


def with_late_labels(events, delay):
    for number, event in enumerate(events):
        yield event | {"id": number, "label": None}
        if number >= delay:
            yield {"id": number - delay, "label": events[number - delay]["label"]}


def log_loss(name, has_history):
    """After the first tenth, with labels 300 events late, or for elec2 a day."""
    config, events = prepared(name, has_history)
    answers = Driven(**config, feedback={}).feed(with_late_labels(events, 48 if name == "elec2" else 300), batch=512)
    chances = [answer["probabilities"][event["label"]] for answer, event in zip(answers, events, strict=True)]
    return mean(-math.log(max(chance, 1e-6)) for chance in chances[len(events) // 10 :])


def quality():
    rows = []
    for name, target in TARGETS.items():
        without, own = (log_loss(name, has_history) for has_history in (False, True))
        change = 100 * (own / without - 1)
        verdict = "" if change <= target else " (missed)"
        rows.append([f"`{name}`", f"{without:.3f}", f"{own:.3f}", f"{change:+.1f}%", f"{target:+g}%{verdict}"])
    print_table("Log loss", ["", "Without", "With `[history]`", "Change", "Target"], rows)


def cpu_seconds(config, lines):
    run = Driven(**config)
    start = time.process_time()
    for first in range(0, len(lines), 256):
        run.feed_unread(lines[first : first + 256])
    return time.process_time() - start


def cost(rounds):
    """The first round, which may compile, does not count."""
    ways = {
        "A tenth labeled": lambda config, events: (config, as_lines(events, 0.1)),
        "All labeled 300 late": lambda config, events: (
            config | {"feedback": {}},
            list(map(orjson.dumps, with_late_labels(events, 300))),
        ),
    }
    rows = {title: [title] for title in ways}
    for name in TIMED:
        both = [prepared(name, has_history) for has_history in (False, True)]
        for title, make in ways.items():
            runs = [make(config, events[:10_000]) for config, events in both]
            seconds = np.array([[cpu_seconds(*run) for run in runs] for _ in range(1 + rounds)])[1:]
            rows[title].append(spread(seconds[:, 1] / seconds[:, 0]))
    print_table("CPU, as a multiple of that without `[history]`", ["", *(f"`{name}`" for name in TIMED)], rows.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    require_data()
    print_machine()
    quality()
    cost(arguments.rounds)
