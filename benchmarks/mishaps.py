"""The default model when ordinary things go wrong: a sensor dies, a flood is labeled, or a history goes live.

The streams are public data. What is done to them here is simulated. Each function gives a list of `Result`.
"""

import math
import random
from statistics import mean, median

from benchmarks.scenarios import THRESHOLD, Result
from benchmarks.streams import STREAMS, Stream
from tests.support.pipelines import Driven


def taught(config, events, **tables):
    run = Driven(config["features"], events=config["events"], **tables)
    run.feed(events, batch=2048)
    return run


def predictions(run, events):
    return run.feed([event | {"id": None, "label": None} for event in events], batch=2048)


def log_loss(answers, events):
    return mean(-math.log(max(each["probabilities"][event["label"]], 1e-15)) for each, event in zip(answers, events))


def without(config, field):
    return config | {"features": {name: kind for name, kind in config["features"].items() if name != field}}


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
        cut = int(0.7 * len(events))
        later = [event | {field: None} for event in events[cut : cut + 3000]]
        had, never = (
            log_loss(predictions(taught(each, events[:cut]), later), later) for each in (config, without(config, field))
        )
        results.append(Result(f"{name}, {field}: log loss ÷ that of a model without it", had / never, at_most=target))
    return results


def stuck_readings():
    """AI4I's torque freezes at its median for the last 30%. Then, what masking does to streams that are left alone."""
    events = STREAMS["ai4i2020"].events()
    config = STREAMS["ai4i2020"].config(events)
    frozen = {"torque_nm": median(event["torque_nm"] for event in events)}
    later = [event | frozen for event in events[7000:]]
    results = []
    for title, own, sent in [
        ("with torque as it was", config, events[7000:]),
        ("with a model that never had torque", without(config, "torque_nm"), later),
        ("with torque frozen", config, later),
    ]:
        answers = predictions(taught(own, events[:7000], alert={"class": "failure", "threshold": 0.1}), sent)
        caught = sum(each["alert"] for each, event in zip(answers, sent) if event["label"] == "failure")
        results.append(Result(f"ai4i2020, failures caught of 61, {title}", caught))
    for stream in [STREAMS[name] for name in ("skab", "elec2", "secom")] + [Stream("occupancy")]:
        events = stream.events()
        losses = []
        for masks in True, False:
            run = taught(stream.config(events), [], output={"labeled": True})
            run.pipeline.health._is_maskable *= masks
            losses.append(log_loss(run.feed(events, batch=2048), events))
        title = f"{stream.name}, untouched: log loss ÷ that with no masking"
        results.append(Result(title, losses[0] / losses[1], at_most=1.01))
    return results


def _after_a_flood(title, run, flood, probes, rare, threshold, least_recall, most_false_alarms):
    """The flood comes unlabeled, is labeled by id, and is retracted."""
    flood = [event | {"id": f"flood-{number}", "label": None} for number, event in enumerate(flood)]
    probes = [event | {"id": f"probe-{number}"} for number, event in enumerate(probes)]
    run.feed(flood)
    results = []
    for step, change in ("labeled", {"label": rare}), ("retracted", {"retract": True}):
        run.feed([{"id": event["id"]} | change for event in flood])
        answers = run.feed([event | {"label": None} for event in probes], batch=2048)
        flagged = [(each["probabilities"][rare] >= threshold, e["label"] == rare) for each, e in zip(answers, probes)]
        recall, false_alarms = (mean(flag for flag, is_rare in flagged if is_rare == side) for side in (True, False))
        results.append(Result(f"{title}, {step}: recall", recall, at_least=least_recall))
        results.append(Result(f"{title}, {step}: false alarms", false_alarms, at_most=most_false_alarms))
    return results


def floods():
    """Learn 3,500 SMS, or 6,000 of AI4I shuffled. The figures are of the other events, at 0.9 or at 0.5."""
    rng = random.Random(0)
    events = STREAMS["sms-spam"].events()
    config = STREAMS["sms-spam"].config(events)
    ham = [event["text"] for event in events[-80:] if event["label"] == "ham"]
    innocent = "see you at the meeting tomorrow"
    results = []
    for title, texts in {
        "No flood": [],
        "5 copies": [innocent] * 5,
        "300 near-copies": [f"{innocent} {number} {rng.choice(ham).split()[0]}" for number in range(300)],
        "50 different texts": ham[:50],
    }.items():
        run = taught(config, events[:3500], feedback={})
        flood = [{"text": text} for text in texts]
        results += _after_a_flood(title, run, flood, events[3500:-80], "spam", THRESHOLD, 0.82, 0.01)
    events = STREAMS["ai4i2020"].events()
    config = STREAMS["ai4i2020"].config(events)
    rng.shuffle(events)
    good = next(each for each in events[6000:] if each["label"] == "ok" and abs(each["torque_nm"] - 40) < 2)
    varied = "rotational_speed_rpm", "torque_nm", "tool_wear_min"
    lot = [good | {name: good[name] * rng.gauss(1, 0.02) for name in varied} for _ in range(300)]
    for title, parts in ("No lot", []), ("A lot of 30 like parts", lot[:30]), ("A lot of 300", lot):
        run = taught(config, events[:6000], feedback={})
        results += _after_a_flood(title, run, parts, events[6000:], "failure", 0.5, 0.5, 0.03)
    return results


def going_live():
    """Learn up to 10,000 rows with their labels, and score the next 1,000: the mean log loss over five cuts."""
    results = []
    for stream, target in (STREAMS["elec2"], 0.80), (STREAMS["skab"], 0.21), (Stream("tennessee-runs"), None):
        events = stream.events()
        losses = []
        for cut in (len(events) * tenths // 10 for tenths in range(4, 9)):
            run = taught(stream.config(events), events[max(cut - 10_000, 0) : cut])
            losses.append(log_loss(predictions(run, events[cut : cut + 1000]), events[cut : cut + 1000]))
        results.append(Result(stream.name, mean(losses), at_most=target))
    return results
