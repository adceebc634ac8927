"""What a config's options cost, as CPU per event over the bare config's. A tenth of the events are labeled."""

import argparse

import numpy as np

from benchmarks import speed
from benchmarks.reporting import print_machine, print_table, spread
from benchmarks.streams import require_data

NAMES = "ai4i2020", "sms-spam", "secom"


def on_every_feature(change):
    """`change` takes a feature's name and type, and gives its new name and options."""

    def make(stream, events, emit_labeled):
        changed = [(kind, *change(name, kind)) for name, kind in stream.config(events)["features"].items()]
        features = {name: {"type": kind} | options for kind, name, options in changed}
        return speed.streamnb(stream, events, emit_labeled, features=features)

    return make


def with_one_default(stream, events, emit_labeled):
    features = stream.config(events)["features"]
    name = max(features, key=lambda name: sum(event[name] is None for event in events))
    features[name] = {"type": features[name], "default": 0 if features[name] == "number" else "none"}
    return speed.streamnb(stream, events, emit_labeled, features=features)


CONTENDERS = {
    "bare": speed.streamnb,
    "`from` on every feature": on_every_feature(lambda name, kind: (f"new_{name}", {"from": name})),
    "`missing` on every feature": on_every_feature(lambda name, kind: (name, {"missing": [-9999, "#N/A"]})),
    "`default` on one": with_one_default,
    "`explain = 3`": lambda *given: speed.streamnb(*given, output={"explain": 3}),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    require_data()
    print_machine()
    results = [speed.measure(name, 0.1, arguments.rounds, CONTENDERS) for name in NAMES]
    rows = [["Bare, µs per event", *(spread(times["bare"]) for times in results)]]
    for title in list(CONTENDERS)[1:]:
        rows.append([title, *(spread(np.divide(times[title], times["bare"])) for times in results)])
    print_table("CPU per event, as a multiple of the bare config's", ["", *NAMES], rows)
