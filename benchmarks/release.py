"""CPU per event, and a first run's wait, as multiples of an earlier release's. The two take turns in one run.

The release is unpacked from git, and is timed in a process of its own by its own `benchmarks.speed`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.streams import DATA
from tests.support.commands import ROOT, STREAMNB

BASELINE = "1b9aeb2"
CASES = [(name, True) for name in ("ai4i2020", "sms-spam", "secom", "20news-train")]
CASES += [("ai4i2020", False), ("secom", False)]
_TIMER = """
import functools, gc, sys, time
from benchmarks import speed, streams

@functools.cache
def load(name):
    events = streams.STREAMS[name].events()[: speed.EVENTS[name]]
    return events, streams.as_lines(events, 0.1)

for request in sys.stdin:
    name, *without_interactions = request.split()
    events, lines = load(name)
    gc.freeze()
    run = speed.streamnb(streams.STREAMS[name], events, False, *[{"interactions": False}] * len(without_interactions))
    began = time.process_time()
    run(lines)
    print((time.process_time() - began) / len(lines) * 1e6, flush=True)
"""


def _within(tree, **more):
    return {"cwd": tree, "env": os.environ | {"PYTHONPATH": str(tree), "STREAMNB_DATA": str(DATA)} | more}


def cpu_per_event(release, rounds):
    def microseconds(timer, request):
        print(request, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    rows = []
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        theirs, ours = (
            stack.enter_context(subprocess.Popen([sys.executable, "-c", _TIMER], **pipes, **_within(tree)))
            for tree in (release, ROOT)
        )
        for name, interactions in CASES:
            request = name if interactions else f"{name} plain"
            pairs = [(microseconds(theirs, name), microseconds(ours, request)) for _ in range(rounds + 1)]
            before, now = np.array(pairs[1:]).T  # the first round compiles
            title = name if interactions else f"{name}, interactions = false"
            rows.append([title, short(median(before)), short(median(now)), spread(now / before)])
    print_table("µs per event, with 10% labeled", ["", "The release", "Now", "Ratio"], rows)


def first_run(release):
    def seconds(tree, config, events):
        with tempfile.TemporaryDirectory() as empty:
            command = [*STREAMNB, "run", ROOT / config, "--input", ROOT / events, "--state", f"{empty}/state"]
            began = time.perf_counter()
            subprocess.run(
                command, capture_output=True, check=True, timeout=600, **_within(tree, NUMBA_CACHE_DIR=empty)
            )
            return time.perf_counter() - began

    rows = []
    for case in [("examples/line.toml", "examples/parts.csv"), ("examples/spam.toml", "examples/messages.jsonl")]:
        before, now = (seconds(tree, *case) for tree in (release, ROOT))
        rows.append([case[0], short(before), short(now), short(now / before)])
    print_table("Seconds for a first run, with nothing compiled", ["", "The release", "Now", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--release", type=Path, help=f"An unpacked release. Default: commit {BASELINE}")
    parser.add_argument("--only", choices=["cpu", "first-run"])
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.release:
            packed = subprocess.check_output(["git", "archive", BASELINE], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", directory], input=packed, check=True)
        if arguments.only != "first-run":
            cpu_per_event(arguments.release or directory, arguments.rounds)
        if arguments.only != "cpu":
            first_run(arguments.release or directory)
