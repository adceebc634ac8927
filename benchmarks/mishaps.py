"""The default model when ordinary things go wrong: a sensor dies, a flood is labeled, or a history gives way to a stream.

The streams are public data. What is done to them here is simulated. Each function gives a list of `Result`.
"""

import math

import numpy as np

from benchmarks.scenarios import Result
from benchmarks.streams import STREAMS
from streamnb import Classifier


def log_loss(probabilities, events):
    return float(np.mean([-math.log(max(p[event["label"]], 1e-15)) for p, event in zip(probabilities, events)]))


def taught(config, events):
    model = Classifier(config["features"], classes=config["events"]["classes"])
    model.learn_many(events, [event["label"] for event in events])
    return model


def missing_readings():
    """Learn the first 70%, and score the next 3,000 events with one field null."""
    results = []
    for name, field, target in [
        ("skab", "volume_flow_raterms", 1.45),
        ("tennessee", "x44", 1.25),
        ("weather", "feat_2", 1.05),
        ("ai4i2020", "torque_nm", 1.10),
        ("adult", "education_num", 1.12),
    ]:
        events = STREAMS[name].events()
        config = STREAMS[name].config(events)
        without = config | {"features": {key: kind for key, kind in config["features"].items() if key != field}}
        cut = int(0.7 * len(events))
        later = [event | {field: None} for event in events[cut : cut + 3000]]
        had, never = (
            log_loss(taught(each, events[:cut]).predict_proba_many(later), later) for each in (config, without)
        )
        results.append(
            Result(f"{name}, {field} null: log loss ÷ that of a model without it", had / never, at_most=target)
        )
        print(name, had, never, had / never)
    return results
