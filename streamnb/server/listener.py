"""The HTTP listener: aiohttp's low-level server, whose parser is in C, on a thread of its own."""

import asyncio
import errno
import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from streamnb.config import TOKEN_VARIABLE, HttpSettings
from streamnb.errors import ConfigError, StreamnbError
from streamnb.monitoring.metrics import HttpMetrics, registry
from streamnb.server.access import Access
from streamnb.server.api import Api
from streamnb.server.connections import MOST_CONNECTIONS, TIMEOUT_S, Server
from streamnb.server.console.desk import Desk
from streamnb.server.console.labeling import Labeler
from streamnb.server.console_routes import CONSOLE_ROUTES
from streamnb.server.live_page import LivePage
from streamnb.server.routes import API_ROUTES, ROUTES, Route, Router, Site
from streamnb.worker.recent import Recent
from streamnb.worker.status import Status

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run  # a request takes several turns of the event loop, and this one's are in C

log = logging.getLogger("streamnb")
_FOLLOW_SECONDS = 0.5
# A request gives the interpreter up at each system call. By default it would wait 5 ms each time to get it back.
_SWITCH_SECONDS = 0.0001


@contextmanager
def serving(
    settings: HttpSettings, status: Status, api: Api | None = None, any_port: bool = False, has_console: bool = False
) -> Iterator[None]:
    """Serve HTTP while the block runs. With `any_port`, a port that is taken gives way to a free one."""
    tls = _tls(settings)
    host, _, port = settings.listen.rpartition(":")
    sockets = _bind(host, int(port), any_port)
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)  # it would log each malformed request, in its own format
    if settings.api:
        sys.setswitchinterval(_SWITCH_SECONDS)
    status.recent = Recent()
    collectors = registry(status)
    site = Site(status, Access(settings, status.name), LivePage(status), collectors, HttpMetrics(collectors), api)
    if has_console:
        desk = Desk(status)
        site.console = desk, Labeler(desk)
    routes = ROUTES | (API_ROUTES if settings.api else {}) | (CONSOLE_ROUTES if api else {})
    stop: Future[None] = Future()
    thread = threading.Thread(target=lambda: run(_serve(site, routes, sockets, tls, stop)), daemon=True)
    thread.start()
    address = f"http{'s' if tls else ''}://{host}:{sockets[0].getsockname()[1]}"
    log.info("status page at %s/%s", address, f", and the API at {address}/v1" if settings.api else "")
    if settings.faces_network and not settings.token:
        log.info("it only opens over loopback; for other machines, set http.token or %s", TOKEN_VARIABLE)
    try:
        yield
    finally:
        stop.set_result(None)
        thread.join(TIMEOUT_S)
        for pool in (site.scraping, site.rendering):
            pool.shutdown(wait=False, cancel_futures=True)
        if site.console:
            site.console[0].close()
        if api:
            api.close()


async def _serve(
    site: Site,
    routes: dict[str, type[Route]],
    sockets: list[socket.socket],
    tls: ssl.SSLContext | None,
    stop: Future[None],
) -> None:
    server = Server(Router(site, routes), sockets, tls)
    stopped = asyncio.wrap_future(stop)
    while not stopped.done():
        await asyncio.wait([stopped], timeout=_FOLLOW_SECONDS)
        if site.api:
            site.api.recheck_inbox()
        if site.console:
            site.console[0].follow()
        await asyncio.wait(
            [stopped, asyncio.wrap_future(site.rendering.submit(site.page.follow))], return_when="FIRST_COMPLETED"
        )
    await server.close()


def _tls(settings: HttpSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for key, path in ("tls_cert", settings.tls_cert), ("tls_key", settings.tls_key):
        if not (path and os.access(path, os.R_OK)):
            raise ConfigError(f"http.{key}: cannot read {path}")
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")  # so it never prompts for one
    except OSError as error:
        raise ConfigError(
            f"http.tls_cert and http.tls_key must be a certificate and its key, in PEM, with no password ({error})"
        ) from None
    return context


def _bind(host: str, port: int, any_port: bool) -> list[socket.socket]:
    try:
        return _listen(host.strip("[]"), port)
    except OSError as error:
        if not any_port:
            cause = str(error.strerror).partition(" (")[0]
            raise StreamnbError(f"cannot listen on {host}:{port}: {cause}. Change http.listen") from None
    log.warning("%s:%d is taken; set http.listen or --listen to choose this worker's port", host, port)
    return _bind(host, 0, any_port=False)


def _listen(host: str, port: int) -> list[socket.socket]:
    """On one port of each address that the host has."""
    sockets: list[socket.socket] = []
    for family, *_, address in sorted(set(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))):
        try:
            where = address[0], port, *address[2:]
            sockets.append(socket.create_server(where, family=family, backlog=MOST_CONNECTIONS))
            port = sockets[0].getsockname()[1]
        except OSError as error:
            # Where IPv6 is off, localhost often still has such an address.
            if not (sockets and error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)):
                for each in sockets:
                    each.close()
                raise
    return sockets
