"""How long a connection may stay, and which one goes when there are too many. The rules, and why:

1. **An idle connection outlasts its client's pool.** If the server closed it first, a request that was sent at that
   moment would be lost.
2. **A newcomer always gets in**, or idle connections could shut out the probes.
3. **The one that gives way is idle, or else the slowest to send its body.** The newer half is spared, since their
   requests may not have been read yet, and so is any that waits for its answer.
"""

import asyncio
import re
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote_from_bytes

from aiohttp import web
from aiohttp.http import RawRequestMessage
from aiohttp.streams import EMPTY_PAYLOAD, StreamReader

TIMEOUT_S = 10.0  # for a connection's first headers, and for each body
IDLE_S = 620  # most proxies keep a connection for 60 s, and Google's load balancers for 600
MOST_CONNECTIONS = 512
_HEAD_BYTES = 2**16  # of a request's line and headers together; aiohttp only bounds each line
_PAUSE_S = 0.1
_REQUEST_LINE = re.compile(rb"[A-Z]+ /\S* HTTP/1\.[01]\r?\n")
_ASCII = bytes(range(128))
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class _Connection(web.RequestHandler):
    """Notes how far its present request has come, and drops a client that takes too long."""

    def __init__(self, client: socket.socket, handler: Handler) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            web.Server(self._answer, request_factory=self._begin),
            loop=loop,
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            keepalive_timeout=IDLE_S,
            lingering_time=TIMEOUT_S,  # a refused body is read and dropped, or its sender might never see the answer
            max_line_size=_HEAD_BYTES,
            max_field_size=_HEAD_BYTES,
            read_bufsize=_HEAD_BYTES,
        )
        self.since = time.monotonic()  # when its last request's headers came, or else the client
        self._client = client
        self._handler = handler
        self._deadline = loop.call_later(TIMEOUT_S, self.drop)
        self._body: StreamReader = EMPTY_PAYLOAD
        self._is_answered = True
        self._head_bytes = 0
        self._lost = asyncio.Event()

    async def serve(self, tls: ssl.SSLContext | None) -> None:
        with suppress(OSError):  # from a handshake
            await asyncio.get_running_loop().connect_accepted_socket(lambda: self, self._client, ssl=tls)
            await self._lost.wait()
        self._deadline.cancel()

    def drop(self) -> None:
        """Unlike closing the transport, this works during a handshake, and does not wait for a client to read."""
        with suppress(OSError):
            self._client.shutdown(socket.SHUT_RDWR)

    def worth(self, now: float) -> tuple[bool, float]:
        """Return whether it waits for its answer, and its body's bytes a second, or -1 if it is idle."""
        if not self._body.is_eof():
            return False, self._body.total_bytes / (now - self.since + 1)  # a second is added, so a start is no burst
        is_slow_to_read = self.transport and self.transport.get_write_buffer_size()
        return not self._is_answered, 0 if is_slow_to_read else -1

    def data_received(self, data: bytes) -> None:
        if self._is_answered and self._body.is_eof():
            if self._head_bytes > _HEAD_BYTES:  # what has just come may hold a body, so it is judged next time
                self.drop()
                return
            line = None if self._head_bytes or data.isascii() else _REQUEST_LINE.match(data)
            self._head_bytes += len(data)
            if line:  # curl sends a query's accented letters as they are, which aiohttp would refuse
                data = quote_from_bytes(line[0], _ASCII).encode() + data[line.end() :]
        super().data_received(data)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._lost.set()
        super().connection_lost(exc)

    def _begin(self, message: RawRequestMessage, body: StreamReader, *others: Any) -> web.BaseRequest:
        loop = asyncio.get_running_loop()
        self.since, self._body, self._is_answered, self._head_bytes = time.monotonic(), body, False, 0
        self._deadline.cancel()
        if not body.is_eof():
            self._deadline = loop.call_later(TIMEOUT_S, self.drop)
            body.on_eof(self._deadline.cancel)
        protocol, writer, task = others
        return web.BaseRequest(message, body, protocol, writer, task, loop)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._handler(request)
        finally:
            self._is_answered = True


class Server:
    """It accepts clients itself, so that one counts and has a deadline from before its TLS handshake."""

    def __init__(self, handler: Handler, listeners: list[socket.socket], tls: ssl.SSLContext | None) -> None:
        self._handler = handler
        self._tls = tls
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._accepting = [asyncio.create_task(self._accept(each)) for each in listeners]

    async def close(self) -> None:
        for task in self._accepting:
            task.cancel()
        for connection in self._connections.values():
            connection.drop()
        await asyncio.wait([*self._accepting, *self._connections], timeout=_PAUSE_S)

    async def _accept(self, listener: socket.socket) -> None:
        with listener:
            listener.setblocking(False)
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # as when the process is out of files
                    await asyncio.sleep(_PAUSE_S)
                    continue
                if len(self._connections) >= MOST_CONNECTIONS:
                    self._make_room()
                connection = _Connection(client, self._handler)
                task = asyncio.create_task(connection.serve(self._tls))
                self._connections[task] = connection
                task.add_done_callback(lambda done: self._connections.pop(done, None))
                await asyncio.sleep(0)  # or a flood of newcomers would keep the others waiting

    def _make_room(self) -> None:
        now = time.monotonic()

        def worth(entry: tuple[int, asyncio.Task[None]]) -> tuple[bool, bool, float]:
            place, task = entry
            is_waiting, pace = self._connections[task].worth(now)
            return is_waiting, place >= MOST_CONNECTIONS // 2, pace

        _, task = min(enumerate(sorted(self._connections, key=lambda each: self._connections[each].since)), key=worth)
        self._connections.pop(task).drop()
