"""How long a connection may stay, and which one goes when there are too many. The rules, and why:

1. **An idle connection outlasts its client's pool.** If the server closed it first, a request that was sent at that
   moment would be lost.
2. **A newcomer always gets in**, or idle connections could shut out the probes.
3. **The one that gives way is idle, or else the slowest to send its body.** The newer half is spared, since their
   requests may not have been read yet, and so is any that waits for its answer.
"""

import asyncio
import ssl
import time
from collections.abc import Awaitable
from typing import cast

from tornado.http1connection import HTTP1ServerConnection
from tornado.httpserver import HTTPServer
from tornado.httputil import HTTPConnection, HTTPHeaders, HTTPMessageDelegate, RequestStartLine, ResponseStartLine
from tornado.iostream import IOStream
from tornado.web import Application

TIMEOUT_S = 10.0  # for a connection's first headers, and for each body
IDLE_S = 620  # most proxies keep a connection for 60 s, and Google's load balancers for 600
MOST_CONNECTIONS = 512


class _Request(HTTPMessageDelegate):
    """Passes a connection's next request on to its route, and notes how far it has come."""

    def __init__(self, route: HTTPMessageDelegate) -> None:
        self._route = route
        self.deadline: asyncio.TimerHandle | None = None  # for its headers, if it is the first
        self.began: float | None = None  # when its headers came
        self.body_bytes = 0
        self.is_whole = False

    def headers_received(
        self, start_line: RequestStartLine | ResponseStartLine, headers: HTTPHeaders
    ) -> Awaitable[None] | None:
        self.began = time.monotonic()
        if self.deadline:
            self.deadline.cancel()
        return self._route.headers_received(start_line, headers)

    def data_received(self, chunk: bytes) -> Awaitable[None] | None:
        self.body_bytes += len(chunk)
        return self._route.data_received(chunk)

    def finish(self) -> None:
        self.is_whole = True
        self._route.finish()

    def on_connection_close(self) -> None:
        self._route.on_connection_close()

    def pace(self, now: float) -> float:
        """Return the body's bytes a second, or -1 before the headers. A second is added, so a start is no burst."""
        return -1 if self.began is None else self.body_bytes / (now - self.began + 1)


class Server(HTTPServer):
    def initialize(self, application: Application, tls: ssl.SSLContext | None) -> None:  # type: ignore[override]
        # The routes bound a body themselves, so that they can say why.
        super().initialize(
            application, idle_connection_timeout=IDLE_S, body_timeout=TIMEOUT_S, max_body_size=2**62, ssl_options=tls
        )
        self._requests: dict[IOStream, _Request] = {}  # the one that has waited longest comes first

    def start_request(self, server_conn: object, request_conn: HTTPConnection) -> HTTPMessageDelegate:
        """Called as soon as a connection is free for a request."""
        stream = cast(HTTP1ServerConnection, server_conn).stream
        request = _Request(super().start_request(server_conn, request_conn))
        if self._requests.pop(stream, None) is None and not stream.closed():
            request.deadline = asyncio.get_running_loop().call_later(TIMEOUT_S, stream.close)
            if len(self._requests) >= MOST_CONNECTIONS:
                self._make_room()
        self._requests[stream] = request
        return request

    def on_close(self, server_conn: object) -> None:
        self._requests.pop(cast(HTTP1ServerConnection, server_conn).stream, None)
        super().on_close(server_conn)

    def _make_room(self) -> None:
        now = time.monotonic()

        def worth(entry: tuple[int, tuple[IOStream, _Request]]) -> tuple[bool, bool, float]:
            place, (stream, request) = entry
            if stream.writing():  # its client is slow to take the answer
                return False, place >= MOST_CONNECTIONS // 2, 0
            return request.is_whole, place >= MOST_CONNECTIONS // 2, request.pace(now)

        _, (stream, _) = min(enumerate(self._requests.items()), key=worth)
        del self._requests[stream]
        stream.close()
