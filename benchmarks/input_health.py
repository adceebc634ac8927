"""Input health: how soon a planted fault is named, how often an untouched stream raises one, and what it costs."""

import random
import time
from statistics import median
from unittest import mock

import numpy as np

from benchmarks.reporting import print_table, spread
from benchmarks.streams import STREAMS, Stream, as_lines
from streamnb.pipeline.health.input_health import InputHealth, Watched
from streamnb.records import Batch, Record
from tests.support.pipelines import Driven

STEP = 20  # events between two looks
LONGEST = 600
_SENSORS = 8
# Each takes an event, two of its sensors, and the first one's median and deviation.
FAULTS = {
    "stuck at its median": lambda event, names, middle, deviation: {names[0]: middle},
    "shifted by a deviation": lambda event, names, middle, deviation: {names[0]: event[names[0]] + deviation},
    "scaled by 1.35": lambda event, names, middle, deviation: {names[0]: 1.35 * event[names[0]]},
    "swapped": lambda event, names, middle, deviation: {names[0]: event[names[1]], names[1]: event[names[0]]},
}
# Each takes a reading and its deviation over the whole stream.
GROSS_FAULTS = {
    "3 deviations up": lambda x, deviation: x + 3 * deviation,
    "3 deviations down": lambda x, deviation: x - 3 * deviation,
    "°C to °F": lambda x, deviation: 1.8 * x + 32,
}
WANDERING = ("elec2", "weather", "skab", "ai4i2020", "secom")
_WITHIN = 300
_CUTS = np.linspace(0.3, 0.8, 8)


def without_labels(events):
    return [{name: value for name, value in event.items() if name != "label"} for event in events]


def named(run):
    return {finding.feature for finding in run.pipeline.health.report().findings}


def events_until_named(stream, events, fault, names):
    """From halfway, or from event 3,000. Infinite if the sensor is not named in LONGEST events."""
    start = min(len(events) // 2, 3000)
    events = without_labels(events[: start + LONGEST])
    values = [event[names[0]] for event in events if event.get(names[0]) is not None]
    middle, deviation = median(values), float(np.std(values))
    run = Driven(dict.fromkeys(names, "number"))
    run.feed({name: event.get(name) for name in names} for event in events[:start])
    for done in range(0, LONGEST, STEP):
        batch = [{name: event.get(name) for name in names} for event in events[start + done : start + done + STEP]]
        run.feed(
            event | FAULTS[fault](event, names, middle, deviation) if None not in event.values() else event
            for event in batch
        )
        if names[0] in named(run):
            return done + STEP
    return np.inf


def false_alarms(stream, events):
    """The shares of the time at which any feature, and a given one, is named; and that of novel events."""
    features = stream.config(events)["features"]
    run = Driven(features)
    counts = []
    for start in range(0, len(events), 100):
        run.feed_unread(events[start : start + 100])
        counts.append(len(named(run)))
    return np.mean(np.array(counts) > 0), np.mean(counts) / len(features), run.counters.novel_events / len(events)


def share_named(features, events, fault):
    """Of faults planted in a stream in its own order, with all its features watched: those named within 300 events.

    Each feature is judged alone, so one run can plant a fault in every sensor.
    """
    sensors = [name for name, kind in features.items() if kind == "number"]
    deviations = {name: float(np.nanstd(np.array([event[name] for event in events], float))) for name in sensors}
    run = Driven(features)
    shares, done = [], 0
    for cut in (_CUTS * len(events)).astype(int):
        run.feed_unread(events[done:cut])
        done = cut
        trial, found = Driven(features), set()
        trial.pipeline.health.load(run.pipeline.health.dump())
        for start in range(cut, cut + _WITHIN, STEP):
            trial.feed_unread(
                event | {name: fault(event[name], deviations[name]) for name in sensors if event[name] is not None}
                for event in events[start : start + STEP]
            )
            found |= named(trial)
        shares.append(len(found.intersection(sensors) - named(run)) / len(sensors))
    return np.mean(shares)


def wandering():
    """Healthy streams in their own order."""
    rows = []
    for name in *WANDERING, "occupancy", "tennessee-runs":
        stream = STREAMS.get(name) or Stream(name)
        events = stream.events()
        features = stream.config(events)["features"]
        healthy = [event for event in events if event["label"] not in ("anomaly", "fault")]
        events = without_labels(healthy)
        shares = [share_named(features, events, fault) for fault in GROSS_FAULTS.values()]
        rows.append([name, false_alarms(stream, healthy)[0], *shares])
    rows.insert(len(WANDERING), ["Mean of those", *np.mean([row[1:] for row in rows[: len(WANDERING)]], axis=0)])
    print_table(
        "In their own order: the time with any finding, and the faults named within 300 events",
        ["Stream", "Untouched", *GROSS_FAULTS],
        [[name, *(f"{share:.0%}" for share in shares)] for name, *shares in rows],
    )


def cost(stream, events):
    """CPU with input health over CPU without, taking turns at each batch."""
    records = [Record("bench", -1, 0, 0, None, line, ()) for line in as_lines(events[:5000], 0.1)]
    ratios = []
    for _ in range(7):
        pipelines = [Driven(**stream.config(events)).pipeline for _ in range(2)]
        pipelines[1].health = mock.NonCallableMock(InputHealth, watch=lambda *_, **__: Watched({}, {}, {}, ()))
        seconds = [0.0, 0.0]
        for number, start in enumerate(range(0, len(records), 256)):
            batch = Batch.of(records[start : start + 256])
            for turn in (number % 2, 1 - number % 2):
                began = time.process_time()
                pipelines[turn].process(batch)
                seconds[turn] += time.process_time() - began
        ratios.append(seconds[0] / seconds[1])
    return spread(ratios)


def main():
    wandering()
    delays, alarms, costs = [], [], []
    for stream in STREAMS.values():
        events = stream.events()
        shuffled = random.Random(0).sample(events, len(events))
        alarms.append(
            [stream.name, *(f"{share:.1%}" for each in (shuffled, events) for share in false_alarms(stream, each))]
        )
        sensors = stream.numbers(events)
        if len(sensors) > 1:
            pairs = [[name, sensors[place - 1]] for place, name in enumerate(sensors)][:: -(-len(sensors) // _SENSORS)]
            found = [[events_until_named(stream, shuffled, fault, names) for names in pairs] for fault in FAULTS]
            delays.append(
                [stream.name, *(f"{median(each):g} ({np.isfinite(each).sum()}/{len(each)})" for each in found)]
            )
        if stream.name in ("ai4i2020", "sms-spam", "secom", "20news-train"):
            costs.append([stream.name, cost(stream, events)])
    print_table(
        "Events until a fault in a shuffled stream is named: the median (sensors named)", ["Stream", *FAULTS], delays
    )
    header = [f"{order}: {what}" for order in ("Shuffled", "In order") for what in ("any feature", "each", "novel")]
    print_table(
        "Untouched streams: the share of the time with a finding, and of novel events", ["Stream", *header], alarms
    )
    print_table("CPU per event, as a multiple of that without input health", ["Stream", "Ratio"], costs)


if __name__ == "__main__":
    main()
