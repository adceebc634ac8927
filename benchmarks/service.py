"""How fast a start is, and what an open status page costs the stream. The events are simulated."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import orjson

from benchmarks.reporting import print_machine, print_table, spread
from benchmarks.simulated import FEATURES, Events
from streamnb.config import HttpSettings
from streamnb.onboarding.demo_session import DemoSession
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.server.listener import serving
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status
from tests.support.commands import STREAMNB, free_port, wait_for, write_config, write_events

_VIEWER = """
import sys, time, urllib.request
while True:
    urllib.request.urlopen(sys.argv[1]).read()
    time.sleep(float(sys.argv[2]))
"""


class _Flood(DemoSession):
    """Keeps the loop busy, and adds up the CPU time that goes to batches."""

    seconds = 0.0

    def poll(self):
        self._began = time.thread_time()
        return super().poll()

    def deliver(self, results):
        self.seconds += time.thread_time() - self._began


def status_page():
    """The share of the clock that the loop gets for its batches, which does not depend on the machine's speed."""
    events, status, port = Events(50_000), Status("watched"), free_port()
    batches = [list(map(orjson.dumps, events.batch())) for _ in range(200)]
    session = _Flood(PipelineSettings.read({"features": FEATURES}), cycle(batches))

    def share(pause):
        command = [sys.executable, "-c", _VIEWER, f"http://127.0.0.1:{port}/", str(pause)]
        viewer = pause and subprocess.Popen(command)
        time.sleep(1)
        began, before = time.perf_counter(), session.seconds
        time.sleep(12)
        found = (session.seconds - before) / (time.perf_counter() - began)
        if viewer:
            assert viewer.poll() is None
            viewer.kill()
            viewer.wait()
        return found

    def watch():
        try:
            wait_for(lambda: session.seconds > 2, "the loop to warm up")
            return np.array([[share(pause) for pause in (None, 5, 0.1)] for _ in range(3)]).T
        finally:
            status.stop()

    with serving(HttpSettings(listen=f"127.0.0.1:{port}"), status), ThreadPoolExecutor() as threads:
        watching = threads.submit(watch)
        Worker(session, status, 3600).run()
    alone, *watched = watching.result()
    row = [spread(shares / alone) for shares in watched]
    print_table("Throughput with the status page open", ["one browser", "ten requests a second"], [row])


def start_up():
    def seconds(*command):
        began = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
            assert child.stdout.readline()
            took = time.perf_counter() - began
            child.stdout.read()
        return took

    with tempfile.TemporaryDirectory() as directory:
        config = write_config(Path(directory) / "start.toml", features=FEATURES)
        events = write_events(Path(directory) / "in.jsonl", Events().batch())
        rounds = [
            (
                seconds(*STREAMNB, "--help"),
                seconds(*STREAMNB, "run", config, "--input", events, "--state", f"{directory}/{number}"),
                seconds(sys.executable, "-c", "import numba; print()"),
            )
            for number in range(7)
        ]
    print_table(
        "Seconds to the first line", ["--help", "first prediction", "import numba alone"], [map(spread, zip(*rounds))]
    )


if __name__ == "__main__":
    print_machine()
    start_up()
    status_page()
