"""The default model under pressure: labels in sorted batches, spam in disguise, and several groups on one topic.

The streams are public data. What is done to them here is simulated. Each function gives a list of `Result`.
"""

import random
import string
from collections import Counter
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from benchmarks.streams import STREAMS, as_lines
from streamnb import Classifier
from streamnb.evaluation.replay import evaluate
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record

BATCH = 500
THRESHOLD = 0.9


class Result(NamedTuple):
    title: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self):
        return f"≥ {self.at_least}" if self.at_least else f"≤ {self.at_most}" if self.at_most else ""

    @property
    def is_missed(self):
        return not (self.at_least or 0) <= self.value <= (self.at_most or np.inf)


def evaluated(config, events, test=None, **options):
    """Test-then-train, through the pipeline that a worker runs."""

    def batches(documents):
        records = [Record("", -1, number, 0, None, line, ()) for number, line in enumerate(as_lines(documents, 1))]
        return [Batch.of(records[start : start + 512]) for start in range(0, len(records), 512)]

    return evaluate(PipelineSettings.read(config), batches(events), test and batches(test), **options)


def rarer_class(events):
    return Counter(event["label"] for event in events).most_common()[-1][0]


def in_batches(name, order):
    """The labels of every 500 events come together: "as made", or with the rarer class "last" or "first"."""
    events = STREAMS[name].events()
    rare = rarer_class(events)
    records = []
    for start in range(0, len(events), BATCH):
        shift = events[start : start + BATCH]
        records += [event | {"label": None} for event in shift]
        if order != "as made":
            shift = sorted(shift, key=lambda event: (event["label"] == rare) == (order == "last"))
        records += [{"id": event["id"], "label": event["label"]} for event in shift]
    return evaluated(STREAMS[name].config(events) | {"feedback": {}}, records, skip=0.1)


def late_labels():
    results = []
    for name, delay, target in ("ai4i2020", 300, 0.104), ("elec2", 48, 0.445):
        events = STREAMS[name].events()
        figures = evaluated(STREAMS[name].config(events), events, delay=delay, skip=0.1).figures
        results.append(Result(f"{name}, {delay} events late: log loss", figures["log_loss"], at_most=target))
    alerts = []
    for order in "as made", "last", "first":
        found = in_batches("ai4i2020", order)
        title = "as made" if order == "as made" else f"failures {order}"
        results.append(Result(f"ai4i2020, every {BATCH}, {title}: log loss", found.figures["log_loss"], at_most=0.108))
        alerts.append(int((found.graded.probabilities[:, found.pipeline.model.classes.find("failure")] > 0.1).sum()))
    title = f"The same: events with P(failure) over 0.1 ({', '.join(map(str, alerts))}), most ÷ least"
    results.append(Result(title, max(alerts) / min(alerts), at_most=1.5))
    for name, target in ("elec2", 0.515), ("weather", 0.440), ("adult", 0.332):
        loss = in_batches(name, "last").figures["log_loss"]
        results.append(Result(f"{name}, every {BATCH}, the rarer class last: log loss", loss, at_most=target))
    return results


def nonsense(rng, words):
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 9))) for _ in range(words))


def disguises():
    """By title: the least recall that is wanted, if any, and how a spam's text is changed."""
    digits = str.maketrans("aeiosAEIOS", "4310543105")
    accents = str.maketrans("aeiouAEIOU", "áéíóúÀÈÌÒÙ")

    def in_most_words(text, rng):
        return " ".join(word.translate(digits) if rng.random() < 0.7 else word for word in text.split())

    def marked(text, rng):
        return "".join(each + chr(rng.randint(0x300, 0x331)) * each.isalpha() for each in text)

    return {
        "As they are": (0.88, lambda text, rng: text),
        'With " lol" 20 times at the end': (0.82, lambda text, rng: text + " lol" * 20),
        "With a, e, i, o, s as 4, 3, 1, 0, 5 in 70% of words": (0.80, in_most_words),
        "With accents on the vowels": (0.80, lambda text, rng: text.translate(accents)),
        "With a combining mark on each letter": (0.80, marked),
        "With 100 never-seen words at the end": (0.82, lambda text, rng: f"{text} {nonsense(rng, 100)}"),
        "With 100 never-seen words at the start": (0.82, lambda text, rng: f"{nonsense(rng, 100)} {text}"),
        'With "lol " 500 times at the start': (None, lambda text, rng: "lol " * 500 + text),
    }


def spam_under_pressure():
    """Learn the first 4,000 SMS messages, and measure recall on the rest."""
    events = STREAMS["sms-spam"].events()
    taught, rest = events[:4000], events[4000:]
    model = Classifier({"text": "text"})
    model.learn_many(taught, [event["label"] for event in taught])
    spam, ham = ([event["text"] for event in rest if event["label"] == label] for label in ("spam", "ham"))
    rng = random.Random(0)

    def flagged(texts):
        return np.mean([each["spam"] >= THRESHOLD for each in model.predict_proba_many({"text": t} for t in texts)])

    results = [
        Result(title, flagged([change(text, rng) for text in spam]), at_least=target)
        for title, (target, change) in disguises().items()
    ]
    results.append(Result("False alarms on the ham", flagged(ham), at_most=0.005))
    campaign = "Your parcel is held at our depot. Pay the customs fee at parcel-{}.example today, reference {}"
    flood = [{"text": campaign.format(nonsense(rng, 1), rng.randrange(10**6))} for _ in range(5000)]
    model.learn_many(flood, ["spam"] * len(flood))
    results.append(Result("After 5,000 spam labels, all near-copies of one new message", flagged(spam), at_least=0.85))
    results.append(Result("False alarms on the ham, after those", flagged(ham), at_most=0.005))
    return results


def machines(per):
    """AI4I dealt at random to four machines, each with its own offsets and scales: average precision after 2,000."""
    stream = STREAMS["ai4i2020"]
    events = stream.events()
    config = stream.config(events)
    rng = random.Random(0)
    for event in events:
        number = rng.randrange(4)
        event["machine"] = f"m{number}"
        event["air_temperature_k"] += (0, 6, -4, 10)[number]
        event["process_temperature_k"] += (0, -5, 8, 3)[number]
        event["rotational_speed_rpm"] *= (1, 0.6, 1.5, 2)[number]
        event["torque_nm"] *= (1, 1.8, 0.7, 0.4)[number]
    features = {
        name: {"type": kind} | ({"per": "machine"} if per and kind == "number" else {})
        for name, kind in config["features"].items()
    }
    found = evaluated(config | {"features": features | {"machine": "categorical"}}, events, skip=0.2)
    failure = found.pipeline.model.classes.find("failure")
    return average_precision_score(found.graded.truths == failure, found.graded.probabilities[:, failure])


def communities(per):
    """YouTube comments dealt to two communities, one of which allows self-promotion: accuracy on that, after 500."""
    events = STREAMS["youtube-spam"].events()
    rng = random.Random(0)
    rng.shuffle(events)
    model = Classifier({"text": {"type": "text"} | ({"per": "community"} if per else {}), "community": "categorical"})
    right = []
    for number, event in enumerate(events):
        comment = {"text": event["text"], "community": rng.choice(["strict", "lenient"])}
        promotes = any(word in event["text"].lower() for word in ("channel", "subscribe"))
        label = "ham" if promotes and comment["community"] == "lenient" else event["label"]
        if promotes and number >= 500:
            right.append(model.predict_one(comment) == label)
        model.learn_one(comment, label)
    return np.mean(right)


def groups():
    return [
        Result("ai4i2020 on four machines, with `per`: average precision", machines(per=True), at_least=0.60),
        Result("The same, without `per`", machines(per=False)),
        Result("youtube-spam in two communities, with `per`: accuracy", communities(per=True), at_least=0.85),
        Result("The same, without `per`", communities(per=False)),
    ]
