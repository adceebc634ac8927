"""Configs and event files for tests, and streamnb as a child process."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import orjson
from prometheus_client.parser import text_string_to_metric_families

STREAMNB = [sys.executable, "-m", "streamnb"]
ROOT = Path(__file__).parents[2]
_unused_ports = random.SystemRandom().sample(range(12_000, 32_000), 5000)


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return orjson.loads(self.out)

    @property
    def lines(self):
        return [orjson.loads(line) for line in self.out.splitlines()]


def _toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def write_config(path, **tables):
    Path(path).write_text("".join(f"{key} = {_toml(value)}\n" for key, value in tables.items()), encoding="utf-8")
    return Path(path)


def as_bytes(event):
    return event if event is None or isinstance(event, bytes) else orjson.dumps(event)


def write_events(path, events):
    Path(path).write_bytes(b"".join(as_bytes(event) + b"\n" for event in events))
    return Path(path)


def free_port():
    """From below the ephemeral range, so that no outgoing connection takes it while its server is starting or down."""
    while True:
        port = _unused_ports.pop()
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def wait_for(condition, what, seconds=90, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def side_by_side(function, items, most=None):
    """`map`, in threads. Every call has ended, and cleaned up, before the first failure is raised."""
    items = list(items)
    with ThreadPoolExecutor(most or len(items)) as pool:
        futures = [pool.submit(function, item) for item in items]
    return [future.result() for future in futures]


class Process:
    """A long-running command with an HTTP listener."""

    pause = 0.05  # between two looks at it

    def __init__(self, directory, *arguments, **options):
        self.port = options.pop("port", None) or free_port()
        self._log = Path(directory) / f"process-{self.port}-{time.monotonic_ns()}.log"
        command = [*options.pop("command", STREAMNB), *map(str, arguments), "--listen", f"127.0.0.1:{self.port}"]
        with self._log.open("wb") as log:
            self.child = subprocess.Popen(command, stderr=log, cwd=directory, **options)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.kill()
        if failure:
            print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    def get(self, path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def request(self, method, path, body=None, **headers):
        """Returns the status and the parsed answer. A header's name has _ for -."""
        headers = {"Content-Type": "application/json"} | {
            name.replace("_", "-"): text for name, text in headers.items()
        }
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, as_bytes(body), headers)
            response = connection.getresponse()
            data = response.read()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, orjson.loads(data) if is_json else data.decode()

    def post(self, path, body, code=None, **headers):
        status, answer = self.request("POST", path, body, **headers)
        assert status == (code or (202 if path == "/v1/events" else 200)), answer
        return answer

    def samples(self, name):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples if sample.name == f"streamnb_{name}"]

    def metric(self, name, **labels):
        found = [sample.value for sample in self.samples(name) if labels.items() <= sample.labels.items()]
        return sum(found) if found else None

    def until(self, condition, what, seconds=90):
        def check():
            assert self.child.poll() is None, f"exited with {self.child.returncode}:\n{self.log}"
            return condition()

        return wait_for(check, what, seconds, self.pause)

    def ready(self):
        self.until(lambda: self.get("/readyz")[0] == 200, "readiness")
        return self

    def holds(self, labels):
        self.until(lambda: self.metric("model_labels") == labels, f"{labels} labels")

    def signal(self, number):
        self.child.send_signal(number)

    def wait(self):
        return self.child.wait(120)

    def stop(self):
        self.signal(signal.SIGTERM)
        assert self.wait() == 0, self.log

    def kill(self):
        self.child.kill()
        self.child.wait()


def shell_environment():
    """In which `streamnb` and `python` are those under test."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
