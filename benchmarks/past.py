"""Tags, counts, near-copies and history: what they catch, and what they cost in CPU and memory."""

import argparse
import multiprocessing
import random
import tempfile
import time

import numpy as np
import orjson

from benchmarks.growth import open_state, peak_megabytes, timed
from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.streams import STREAMS, as_lines, require_data
from streamnb.model.model import Model
from streamnb.pipeline.pipeline import Pipeline
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.records import Batch, Record
from streamnb.schema.times import iso
from streamnb.state.ledger import SqliteLedger

START = 1_772_352_000
POSTS = {"type": "count", "per": "author", "within": "10m"}
COPIES = {"type": "copies", "from": "text", "within": "1h"}
FLOODS = "one author, one text", "many authors", "many texts"
_BATCH = 256


def new_pipeline(tables):
    settings = PipelineSettings.read(tables)
    pipeline = Pipeline(settings, Model.new(settings.spec), SqliteLedger.temporary())
    pipeline.warm_up()
    return pipeline


def as_batches(lines):
    records = [Record("stream", -1, number, 0, None, line, ()) for number, line in enumerate(lines)]
    return [Batch.of(records[start : start + _BATCH]) for start in range(0, len(records), _BATCH)]


def predictions(tables, records):
    results = new_pipeline(tables).process_file(as_batches(map(orjson.dumps, records)))
    return [line for each in results for line in each.output.lines()]


def late_label(events, place, delay):
    return [{name: events[place - delay][name] for name in ("id", "label")}] if place >= delay else []


def forum(seed):
    """Simulate one from real messages. Floods and bursts are made of harmless words, which tell nothing."""
    rng, messages = random.Random(seed), STREAMS["sms-spam"].events()
    words = [word for each in messages[5000:] if each["label"] == "ham" for word in each["text"].split()]

    def ham_like():
        return " ".join(rng.choices(words, k=rng.randint(6, 20)))

    posts = [
        each | {"at": 10.0 * number, "author": f"user{rng.randrange(2000)}", "kind": ""}
        for number, each in enumerate(messages[:5000])
    ]
    for number in range(48):
        kind = FLOODS[number % 3] if number < 24 else "burst"
        has_one_text, has_one_author = number % 3 < 2, number % 3 != 1
        at, text = rng.uniform(5000, 49_000), ham_like()
        for place in range(40 if number < 24 else rng.randint(3, 12)):
            at += rng.uniform(0.5, 1.5) if number < 24 else rng.uniform(1, 20)
            own = f"{text} {rng.choice(words)}" if has_one_text else ham_like()
            author = f"new{number}" if has_one_author else f"new{number}-{place}"
            label = "spam" if number < 24 else "ham"
            posts.append(
                {"id": f"{number}-{place}", "at": at, "author": author, "text": own, "label": label, "kind": kind}
            )
    return sorted(posts, key=lambda post: post["at"])


def floods():
    features = {
        "The text alone": {},
        "With `count` and `copies`": {"posts": POSTS, "copies": COPIES},
        "And `alert_at = 12` on both": {"posts": POSTS | {"alert_at": 12}, "copies": COPIES | {"alert_at": 12}},
    }
    figures = {title: [] for title in features}
    for seed in range(3):
        posts = forum(seed)
        records = []
        for place, post in enumerate(posts):
            records += [post | {"label": None}, *late_label(posts, place, 500)]
        kinds, is_spam = (
            np.array([post["kind"] for post in posts]),
            np.array([post["label"] == "spam" for post in posts]),
        )
        for title, more in features.items():
            tables = {"features": {"text": "text"} | more, "events": {"time": "at", "classes": ["ham", "spam"]}}
            tables |= {"feedback": {}, "alert": {"class": "spam", "threshold": 0.9}}
            answers = list(map(orjson.loads, predictions(tables, records)))
            alerts = np.array([answer["alert"] for answer in answers])
            given = np.array([answer["probabilities"][post["label"]] for answer, post in zip(answers, posts)])
            loss = -np.log(np.maximum(given[len(given) // 10 :], 1e-6)).mean()
            shares = [alerts[kinds == kind].mean() for kind in [*FLOODS, "burst"]]
            figures[title].append([loss, *shares, alerts[(kinds == "") & ~is_spam].mean()])
    rows = [[title, *(f"{figure:.3f}" for figure in np.mean(own, axis=0))] for title, own in figures.items()]
    header = ["", "log loss", *(f"recall: {kind}" for kind in FLOODS), "harmless bursts flagged", "other ham flagged"]
    print_table("Floods on a simulated forum, as the mean of three", header, rows)


def historian():
    stream = STREAMS["skab"]
    events = [each | {"id": iso(1000 * (START + second))} for second, each in enumerate(stream.events())]
    tables = stream.config(events) | {"feedback": {}, "history": {}}
    tables["events"] |= {"time": "at"}
    wide, rows = [], []
    for second, event in enumerate(events):
        label = late_label(events, second, 300)
        readings = [{"at": START + second, "tag": tag, "value": event[tag]} for tag in tables["features"]]
        wide += [*label, event | {"at": START + second, "label": None}]
        rows += [readings[0], *label, *readings[1:]]
    whole, batches = predictions(tables, wide), as_batches(map(orjson.dumps, rows))
    pipeline = new_pipeline(tables | {"tags": {"every": "1s"}})
    began = time.process_time()
    assembled = [line for each in pipeline.process_file(batches) for line in each.output.lines()]
    cost = (time.process_time() - began) / len(rows) * 1e6
    same = sum(one == other for one, other in zip(assembled, whole, strict=True))
    print(f"\nskab as {len(rows):,} rows, at {short(cost)} µs each: {same:,} of {len(events):,} predictions are equal.")


def cost_ratios(name, count, changes, rounds=5):
    """The configs take turns, batch by batch, so that all meet the same machine."""
    stream, rng = STREAMS[name], random.Random(0)
    events = stream.events()[:count]
    events = [each | {"at": START + 10 * n, "author": f"user{rng.randrange(2000)}"} for n, each in enumerate(events)]
    config = stream.config([{key: each[key] for key in each if key not in ("at", "author")} for each in events])
    batches = as_batches(as_lines(events, 0.1))
    rows = []
    for setting, feedback in ("", {}), (" with `[feedback]`", {"feedback": {}}):
        seconds = np.zeros((rounds, 1 + len(changes)))
        for own in seconds:
            bare = config | feedback
            pipelines = [new_pipeline(tables) for tables in [bare, *(change(bare) for change in changes.values())]]
            for batch in batches:
                for place, pipeline in enumerate(pipelines):
                    began = time.process_time()
                    pipeline.process(batch).output.lines()
                    own[place] += time.process_time() - began
        bare_cost = short(np.median(seconds[:, 0]) / len(events) * 1e6)
        for place, title in enumerate(changes, 1):
            rows.append([name + setting, bare_cost, title, spread(seconds[:, place] / seconds[:, 0])])
    return rows


def cost():
    def with_feature(feature):
        return lambda bare: (
            bare | {"features": bare["features"] | {"tally": feature}, "events": bare["events"] | {"time": "at"}}
        )

    rows = cost_ratios("sms-spam", 5574, {"`count`": with_feature(POSTS), "`copies`": with_feature(COPIES)})
    for name, count in ("skab", 8000), ("ai4i2020", 8000), ("secom", 1567):
        rows += cost_ratios(name, count, {"`[history]`": lambda bare: bare | {"history": {}}})
    print_table("CPU per event, with a tenth labeled", ["stream", "µs without", "added", "× the CPU"], rows)


def memory(count):
    """Every event has an author and a text of its own, and opens an episode."""
    every_event = {"type": "count", "within": "2s", "alert_at": 2}
    features = {"size": "number", "posts": POSTS, "copies": COPIES, "all": every_event}
    tables = {"features": features, "events": {"time": "at"}, "history": {"per": "author"}}
    tables |= {
        "alert": {"class": "bad", "threshold": 0.5},
        "episodes": {"per": "author", "open": [1, 1]},
    }
    letters, rows = str.maketrans("0123456789", "abcdefghij"), []
    with tempfile.TemporaryDirectory() as directory:
        local = open_state(directory, **tables)
        for start in range(0, count, 2000):
            words = {n: str(n).translate(letters) for n in range(start, start + 2000)}
            events = [
                {"id": n, "at": n, "author": n, "size": n % 7, "text": f"{word}k {word}l {word}m {word}n"}
                for n, word in words.items()
            ]
            timed(local, events)
            if start % 500_000 == 0:
                local.save()
            if start + 2000 in (count // 5, count // 2, count):
                rows.append([f"{start + 2000:,}", short(peak_megabytes())])
    print_table("Distinct authors, under `count`, `copies`, `[history]` and `[episodes]`", ["events", "peak MB"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["floods", "historian", "cost", "memory"])
    parser.add_argument("--authors", type=int, default=10_000_000)
    arguments = parser.parse_args()
    require_data()
    print_machine()
    for part in arguments.parts:
        given = [arguments.authors] if part == "memory" else []
        (child := multiprocessing.get_context("spawn").Process(target=globals()[part], args=given)).start()
        child.join()
        if child.exitcode:
            raise SystemExit(child.exitcode)
