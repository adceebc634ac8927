"""How fully an alert budget is spent, and which way of choosing events to label teaches most."""

import random
from collections import Counter
from statistics import mean

import numpy as np
import orjson

from benchmarks.reporting import print_table
from benchmarks.streams import STREAMS
from streamnb.evaluation.replay import evaluate
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from tests.support.pipelines import Driven

LABELED_SHARE = 0.05
FIRST_LABELS = 100  # given to every contender, since alerts alone could never begin
_DELAY = 20
_SEEDS = 10


def budget_spent(stream, budget, delay):
    """On the rarest class."""
    events = stream.events()
    rarest = Counter(event["label"] for event in events).most_common()[-1][0]
    settings = PipelineSettings.read(stream.config(events) | {"alert": {"class": rarest, "budget": budget}})
    records = [Record("stream", -1, line, 0, None, orjson.dumps(event), ()) for line, event in enumerate(events)]
    return evaluate(settings, [Batch.of(records)], delay=delay).figures["alert"]


def review_losses(stream, seed):
    """The log loss of each way over the last third, on all events. Labels come by id, a little later."""
    events = [event | {"id": f"{seed}-{event['id']}"} for event in stream.events()]
    rng = random.Random(seed)
    rng.shuffle(events)
    ways = {
        "review": ({"review": {"budget": LABELED_SHARE}}, lambda answer: answer.get("review")),
        "random": ({}, lambda _: rng.random() < LABELED_SHARE),
        "alerts": ({"alert": {"class": "spam", "budget": LABELED_SHARE}}, lambda answer: answer["alert"]),
    }
    return {name: _final_loss(stream, events, *way) for name, way in ways.items()}


def _final_loss(stream, events, tables, is_chosen):
    run = Driven(**stream.config(events), feedback={}, **tables)
    run.feed(events[:FIRST_LABELS])
    losses, labels = [], []
    for start in range(FIRST_LABELS, len(events), _DELAY):
        batch = events[start : start + _DELAY]
        answers = run.feed([*labels, *(event | {"label": None} for event in batch)])
        labels = [
            {"id": event["id"], "label": event["label"]} for event, answer in zip(batch, answers) if is_chosen(answer)
        ]
        losses += [-np.log(max(answer["probabilities"][event["label"]], 1e-6)) for event, answer in zip(batch, answers)]
    return mean(losses[-len(events) // 3 :])


def main():
    cases = [(0.02, 0), (0.1, 50)]
    rows = []
    for stream in STREAMS.values():
        found = [(budget, budget_spent(stream, budget, delay)) for budget, delay in cases]
        rows.append([stream.name, *(f"{each['share'] / budget:.0%}, {each['recall']:.0%}" for budget, each in found)])
    header = ["Stream", *(f"Budget {budget}, labels {delay} late" for budget, delay in cases)]
    print_table("The share of the budget that is spent, and of the rarest class that is caught", header, rows)
    runs = [review_losses(STREAMS["sms-spam"], seed) for seed in range(_SEEDS)]
    rows = [[way, *(f"{each(run[way] for run in runs):.3f}" for each in (mean, min, max))] for way in runs[0]]
    print_table(
        f"SMS with {LABELED_SHARE:.0%} labeled, over {_SEEDS} shuffles", ["Labeled", "Log loss", "Least", "Most"], rows
    )


if __name__ == "__main__":
    main()
