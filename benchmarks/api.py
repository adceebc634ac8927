"""`POST /v1/predict` with one SMS at a time, against an empty handler on the same server, and River behind FastAPI.

streamnb runs `examples/spam.toml` (feedback, an alert and three reasons) and a bare config; River gives probabilities
only. Each server is a process of its own. The client is a bare socket, so that it is never the slower side.
"""

import argparse
import asyncio
import os
import re
import socket
import sys
import tempfile
import time
import tomllib
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import numpy as np

from benchmarks.reporting import print_machine, print_table, short, spread
from benchmarks.streams import STREAMS, as_lines
from tests.support.commands import ROOT, Process, write_config, write_events

STREAM = STREAMS["sms-spam"]
CONNECTIONS = 1, 32
SECONDS = 1
ROUNDS = 7
_BACKLOG_COPIES = 500
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def serve_empty(port):
    from aiohttp import web

    async def empty(request):
        await request.read()
        return web.Response(body=b"{}")

    async def main():
        await asyncio.get_running_loop().create_server(web.Server(empty, access_log=None), "127.0.0.1", port)
        await asyncio.Event().wait()

    asyncio.run(main())


def serve_river(port):
    import uvicorn
    from fastapi import FastAPI

    from benchmarks.peers import RiverNaiveBayes

    model, app = RiverNaiveBayes(STREAM, [], []), FastAPI()
    for event in STREAM.events():
        model.learn(model.features(event), event["label"])

    @app.get("/readyz")
    async def ready():
        return {}

    @app.post("/v1/predict")
    async def predict(event: dict):
        return {"id": event["id"], "probabilities": model.predict(model.features(event))}

    uvicorn.run(app, host="127.0.0.1", port=port, log_level="critical")


class Client:
    def __init__(self, port, requests):
        self._socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._requests = requests

    def ask(self):
        self._socket.sendall(next(self._requests))

    def read(self):
        data = b""
        while True:
            data += (more := self._socket.recv(65536))
            assert more, "the server closed the connection"
            head, parted, body = data.partition(b"\r\n\r\n")
            if parted and len(body) == int(_LENGTH.search(head)[1]):
                assert head.startswith(b"HTTP/1.1 200"), data
                return

    def close(self):
        self._socket.close()


def throughput(port, requests, connections):
    clients = [Client(port, requests) for _ in range(connections)]
    for client in clients:
        client.ask()
    began, answers = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        for client in clients:
            client.read()
            client.ask()
        answers += connections
    rate = answers / (time.perf_counter() - began)
    for client in clients:
        client.read()
        client.close()
    return rate


def latencies(port, requests):
    """p50 and p99 in milliseconds, with a request every 2 ms."""
    client, found = Client(port, requests), []
    for _ in range(1500):
        time.sleep(0.002)
        began = time.perf_counter()
        client.ask()
        client.read()
        found.append(time.perf_counter() - began)
    client.close()
    return np.percentile(found, [50, 99]) * 1000


def taught(directory, stack, config, events):
    server = stack.enter_context(Process(directory, "serve", config)).ready()
    for start in range(0, len(events), 1000):
        server.post("/v1/events", events[start : start + 1000])
    server.holds(len(events))
    return server


def main(directory, stack):
    events = STREAM.events()
    head = (
        b"POST /v1/predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    )
    questions = [event | {"id": f"new-{number}"} for number, event in enumerate(events)]  # a known id is a resend
    requests = cycle([head % len(body) + body for body in as_lines(questions, 0)])
    example = tomllib.loads((ROOT / "examples" / "spam.toml").read_text())
    del example["kafka"]
    config = write_config(directory / "spam.toml", **example, http={"api": True})
    bare = write_config(directory / "bare.toml", **STREAM.config(events))
    ours = taught(directory, stack, config, events)
    servers = {"streamnb, as the example": ours, "streamnb, bare": taught(directory, stack, bare, events)}
    command = [sys.executable, "-m", "benchmarks.api"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    for title, name in [("An empty aiohttp handler", "empty"), ("River behind FastAPI", "river")]:
        servers[title] = stack.enter_context(Process(directory, name, command=command, env=environment)).ready()
    for connections in CONNECTIONS:
        rates = np.array(
            [[throughput(each.port, requests, connections) for each in servers.values()] for _ in range(ROUNDS)]
        ).T
        rows = [[title, short(np.median(own)), spread(own / rates[-1])] for title, own in zip(servers, rates)]
        print_table(f"Connections: {connections}", ["", "Requests a second", "As a multiple of River's"], rows)

    idle = latencies(ours.port, requests)
    copies = [event | {"id": number} for number, event in enumerate(events * _BACKLOG_COPIES)]
    backlog = write_events(directory / "backlog.jsonl", as_lines(copies, 0.1))
    arguments = "run", config, "--input", backlog, "--state", "busy.state", "--output", "out.jsonl"
    busy = stack.enter_context(Process(directory, *arguments)).ready()
    busy.until(lambda: busy.metric("model_labels"), "the backlog to begin")
    draining = latencies(busy.port, requests)
    rows = [[title, *map(short, each)] for title, each in [("Idle", idle), ("Draining a backlog", draining)]]
    print_table("Milliseconds to an answer", ["", "p50", "p99"], [*rows, ["Ratio", *map(short, draining / idle)]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", choices=["empty", "river"], help=argparse.SUPPRESS)
    parser.add_argument("--listen", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        {"empty": serve_empty, "river": serve_river}[arguments.peer](int(arguments.listen.rpartition(":")[2]))
    else:
        print_machine()
        with tempfile.TemporaryDirectory() as name, ExitStack() as resources:
            main(Path(name), resources)
