"""The read-only HTTP listener. It only ever sees summaries, so it cannot disturb the loop's state."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamnb.errors import StreamnbError
from streamnb.monitoring.metrics import registry
from streamnb.report.page import status_page
from streamnb.runtime.status import Status

log = logging.getLogger("streamnb")
_RENDER_SHARE = 0.02  # of the time, or once in 4 s: rendering takes the interpreter away from the loop
_MODEL_WAIT_SECONDS = 0.5  # for the loop to describe the model; after that, the last description is shown
_TEXT = "text/plain; charset=utf-8"


class _Response(NamedTuple):
    code: int
    content_type: str
    body: bytes


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, status: Status) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)
        self._status = status
        self._registry = registry(status)
        self._rendering = threading.Lock()
        self._page = b""
        self._fresh_until = 0.0

    def answer(self, path: str) -> _Response:
        status = self._status
        if path == "/metrics":
            return _Response(200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self._registry))
        if path == "/livez":
            return self._health(status.liveness.is_alive, "stalled")
        if path == "/readyz":
            return self._health(status.is_serving, "not ready")
        if path == "/":
            return _Response(200, "text/html; charset=utf-8", self._status_page())
        return _Response(404, _TEXT, b"not found; try /, /metrics, /livez or /readyz\n")

    def handle_error(self, request: object, client_address: object) -> None:
        log.debug("an HTTP request failed", exc_info=True)

    def _health(self, is_healthy: bool, complaint: str) -> _Response:
        if is_healthy:
            return _Response(200, _TEXT, b"ok\n")
        if stall := self._status.liveness.stall:
            complaint += f": no progress for {stall.seconds:.0f} s ({stall.reason})"
        return _Response(503, _TEXT, f"{complaint}\n".encode())

    def _status_page(self) -> bytes:
        status = self._status
        with self._rendering:
            if time.monotonic() >= self._fresh_until:
                status.model_view_wanted = True
                deadline = time.monotonic() + _MODEL_WAIT_SECONDS
                while status.ready and status.model_view_wanted and time.monotonic() < deadline:
                    time.sleep(0.05)
                began = time.thread_time()
                self._page = status_page(status).encode()
                self._fresh_until = time.monotonic() + min((time.thread_time() - began) / _RENDER_SHARE, 4)
            return self._page


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        code, content_type, body = self.server.answer(self.path.partition("?")[0])
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(listen: str, status: Status, any_port: bool = False) -> Iterator[None]:
    """With `any_port`, a port that is taken gives way to a free one: several workers may share a machine."""
    host, _, port = listen.rpartition(":")
    server = _listen(host, int(port), status, any_port)
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    log.info("status page at http://%s:%d/", host, server.server_port)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


def _listen(host: str, port: int, status: Status, any_port: bool) -> _Server:
    try:
        return _Server(host.strip("[]"), port, status)
    except OSError as error:
        if not any_port:
            raise StreamnbError(f"cannot listen on {host}:{port}: {error.strerror}. Change http.listen") from None
    log.warning("%s:%d is taken; set http.listen or --listen to choose this worker's port", host, port)
    return _listen(host, 0, status, any_port=False)
