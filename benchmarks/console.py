"""How fast the console answers with a million events in the ledger, and what it costs the stream.

The comments are simulated. Give a directory to keep the state in, so that a second run need not build it again.
"""

import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from statistics import median
from threading import Thread

import orjson

from benchmarks.reporting import print_machine, print_table, short
from streamnb.worker.casework import keep_cases
from streamnb.worker.status import Status
from tests.support.commands import STREAMNB, Process, write_config, write_events
from tests.support.pipelines import Driven

EVENTS = 1_000_000
FIRST_SECOND = 1_700_000_000
TABLES = {
    "features": {"text": "text", "age": "number"},
    "events": {"time": "at", "classes": ["ham", "spam"]},
    "alert": {"class": "spam", "threshold": 0.9},
    "review": {"budget": 0.02},
    "feedback": {},
}
_WORDS = {
    label: [label + "".join(random.Random(n).choices("abcdefghijklmnop", k=3)) for n in range(2000)]
    for label in ("ham", "spam")
}


def comments(first=0, spam_share=0.2):
    """Fifteen words each. The first 5,000 have labels, and so does one in a hundred later."""
    rng = random.Random(first)
    for number in count(first):
        label = "spam" if rng.random() < (0.2 if number < 5000 else spam_share) else "ham"
        text = " ".join(rng.choices(_WORDS[label], k=15))
        event = {"id": f"{number * 2654435761 % 2**32:08x}", "at": FIRST_SECOND + number, "text": text}
        event |= {"author": f"user{rng.randrange(50_000)}", "age": round(rng.gauss(30, 5), 1)}
        yield event | {"label": label} if number < 5000 else event
        if number >= 5000 and rng.random() < 0.01:
            yield {"id": event["id"], "label": label, "by": "ann"}


def questions(worker):
    some = worker.request("GET", f"/v1/alerts?limit=1&until={FIRST_SECOND + EVENTS // 2}")[1]["items"][0]
    author = some["event"]["author"]
    return {
        "The newest 100 alerts": "/v1/alerts",
        "The same, with reasons": "/v1/alerts?reasons=true",
        "100 alerts from the oldest tenth": f"/v1/alerts?until={FIRST_SECOND + EVENTS // 10}",
        "One author's alerts": f"/v1/alerts?where=author={author}",
        "The review queue, folded": "/v1/review?folded=true",
        "The counts": "/v1/console",
        "One event": f"/v1/events/{some['key']}",
        "A text search with no match": "/v1/alerts?q=nowhere",
        "Counting one author's events, to label them": {
            "where": [f"author={author}"],
            "label": "spam",
            "dry_run": True,
        },
    }


def cpu_seconds(worker):
    fields = Path(f"/proc/{worker.child.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def milliseconds(worker, question, rounds=7):
    """The median by the clock, and the worker's mean CPU time."""
    clock, before = [], cpu_seconds(worker)
    for _ in range(rounds):
        began = time.perf_counter()
        code, answer = worker.request(
            *("GET", question) if isinstance(question, str) else ("POST", "/v1/labels", question)
        )
        assert code == 200, answer
        clock.append(time.perf_counter() - began)
    return short(1000 * median(clock)), short(1000 * (cpu_seconds(worker) - before) / rounds)


def flood(worker):
    with suppress(OSError, ValueError):
        for record in comments(EVENTS):
            worker.child.stdin.write(orjson.dumps(record) + b"\n")


def rate(worker, work, seconds=5):
    began, before = time.perf_counter(), worker.metric("events_total")
    while time.perf_counter() < began + seconds:
        work()
    return (worker.metric("events_total") - before) / (time.perf_counter() - began)


def answers(directory):
    config = write_config(directory / "forum.toml", **TABLES)
    if not (directory / "forum.state").exists():
        events = write_events(directory / "in.jsonl", islice(comments(), int(1.01 * EVENTS)))
        subprocess.run([*STREAMNB, "run", config, "--input", events], stdout=subprocess.DEVNULL, check=True)
    shutil.copytree(directory / "forum.state", directory / "copy.state", dirs_exist_ok=True)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    with Process(directory, "run", config, "--input", "-", "--state", "copy.state", **options) as worker:
        counts = worker.ready().request("GET", "/v1/console")[1]["counts"]
        asked = questions(worker)
        rows = [[name, *milliseconds(worker, question)] for name, question in asked.items()]
        Thread(target=flood, args=[worker], daemon=True).start()
        worker.until(lambda: worker.metric("events_total"), "the stream")
        for row, question in zip(rows, asked.values()):
            row.append(milliseconds(worker, question, 3)[0])
        alone, searched = (
            rate(worker, lambda: time.sleep(0.1)),
            rate(worker, lambda: worker.get("/v1/alerts?q=nowhere")),
        )
    shutil.rmtree(directory / "copy.state")
    title = f"Milliseconds, with {counts['alerts']:,} alerts and {counts['review']:,} review items"
    print_table(title, ["", "Idle", "Its CPU time", "With the stream at full speed"], rows)
    print(f"\nUnder one text search after another, the stream keeps {searched / alone:.0%} of its speed.")


def cost():
    """The CPU time that goes to the casebook, beside that of the rest of the pipeline in the same run."""

    def timed(function):
        def call(*arguments):
            began = time.process_time()
            function(*arguments)
            seconds[function.__name__] += time.process_time() - began

        return call

    rows = []
    for name, share, review in ("None", 0, None), ("1%", 0.01, None), ("20%, and 2% for review", 0.2, TABLES["review"]):
        run, records, seconds = Driven(**TABLES | {"review": review}), map(orjson.dumps, comments(0, share)), Counter()
        keep_cases(run.pipeline, run.pipeline.ledger.store, Status("cost"))
        run.feed_unread(list(islice(records, 8000)))
        clerk = run.pipeline.clerk
        clerk.note_slice, clerk.note_predictions = timed(clerk.note_slice), timed(clerk.note_predictions)
        for _ in range(20):
            timed(run.feed_unread)(list(islice(records, 2000)))
        own = seconds["note_slice"] + seconds["note_predictions"]
        rows.append([name, f"{own / (seconds['feed_unread'] - own):.0%}"])
    print_table("What the casebook adds to the pipeline's CPU time", ["Alerts", "Added"], rows)


if __name__ == "__main__":
    print_machine()
    cost()
    with tempfile.TemporaryDirectory() as temporary:
        answers(Path(sys.argv[1] if sys.argv[1:] else temporary).resolve())
