"""CPU per event, a checkpoint's pause and a first run's wait, as multiples of an earlier release's.

The release is unpacked from git, and is timed in a process of its own by its own benchmarks. The two take turns.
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
# A title, what the release is asked, and what today's code is asked.
CPU = [(name, f"cpu {name}", f"cpu {name}") for name in ("ai4i2020", "sms-spam", "secom", "20news-train")]
CPU += [(f"{name}, interactions = false", f"cpu {name}", f"plain {name}") for name in ("ai4i2020", "secom")]
PAUSES = [(name, f"pause {name}", f"pause {name}") for name in ("ai4i2020", "sms-spam")]
_TIMER = """
import functools, gc, sys, tempfile, time
from benchmarks import growth, speed, streams

@functools.cache
def load(name):
    events = streams.STREAMS[name].events()[: speed.EVENTS[name]]
    return streams.STREAMS[name], events, streams.as_lines(events, 0.1)

def microseconds(stream, events, lines, *model):
    run = speed.streamnb(stream, events, False, *model)
    began = time.process_time()
    run(lines)
    return (time.process_time() - began) / len(lines) * 1e6

def pause(stream, events, lines):
    with tempfile.TemporaryDirectory() as directory:
        local = growth.open_state(directory, **stream.config(events))
        growth.timed(local, events[:-100])
        local.save()
        growth.timed(local, events[-100:])
        began = time.perf_counter()
        local.save()
        return (time.perf_counter() - began) * 1000

MEASURES = {"cpu": microseconds, "plain": lambda *own: microseconds(*own, {"interactions": False}), "pause": pause}
for request in sys.stdin:
    measure, name = request.split()
    loaded = load(name)
    gc.freeze()
    print(MEASURES[measure](*loaded), flush=True)
"""


def _within(tree, **more):
    return {"cwd": tree, "env": os.environ | {"PYTHONPATH": str(tree), "STREAMNB_DATA": str(DATA)} | more}


def in_turns(release, rounds):
    def ask(timer, request):
        print(request, file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        theirs, ours = (
            stack.enter_context(subprocess.Popen([sys.executable, "-c", _TIMER], **pipes, **_within(tree)))
            for tree in (release, ROOT)
        )
        for heading, cases in [("µs per event, with 10% labeled", CPU), ("A checkpoint's pause, in ms", PAUSES)]:
            rows = []
            for title, old, new in cases:
                pairs = [(ask(theirs, old), ask(ours, new)) for _ in range(rounds + 1)]
                before, now = np.array(pairs[1:]).T  # the first round compiles
                rows.append([title, short(median(before)), short(median(now)), spread(now / before)])
            print_table(heading, ["", "The release", "Now", "Ratio"], rows)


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
        before, now = np.array([[seconds(tree, *case) for tree in (release, ROOT)] for _ in range(3)]).T
        rows.append([case[0], short(median(before)), short(median(now)), spread(now / before)])
    print_table("Seconds for a first run, with nothing compiled", ["", "The release", "Now", "Ratio"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--release", type=Path, help=f"An unpacked release. Default: commit {BASELINE}")
    parser.add_argument("--only", choices=["running", "first-run"])
    arguments = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        if not arguments.release:
            packed = subprocess.check_output(["git", "archive", BASELINE], cwd=ROOT)
            subprocess.run(["tar", "-x", "-C", directory], input=packed, check=True)
        if arguments.only != "first-run":
            in_turns(arguments.release or directory, arguments.rounds)
        if arguments.only != "running":
            first_run(arguments.release or directory)
