"""The HTTP listener: Tornado, on a thread of its own. Unlike most servers for Python, it times out a slow client."""

import asyncio
import logging
import re
import socket
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tornado.netutil import bind_sockets
from tornado.web import Application

from streamnb.config import TOKEN_VARIABLE, HttpSettings
from streamnb.errors import StreamnbError
from streamnb.monitoring.metrics import HttpMetrics, registry
from streamnb.server.access import Access
from streamnb.server.api import Api
from streamnb.server.connections import MOST_CONNECTIONS, TIMEOUT_S, Server
from streamnb.server.live_page import LivePage
from streamnb.server.routes import API_ROUTES, ROUTES, NotFound, Site
from streamnb.worker.recent import Recent
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_FOLLOW_SECONDS = 0.5
# A request gives the interpreter up at each system call. By default it would wait 5 ms each time to get it back.
_SWITCH_SECONDS = 0.0001


@contextmanager
def serving(settings: HttpSettings, status: Status, api: Api | None = None, any_port: bool = False) -> Iterator[None]:
    """Serve HTTP while the block runs. With `any_port`, a port that is taken gives way to a free one."""
    host, _, port = settings.listen.rpartition(":")
    sockets = _bind(host, int(port), any_port)
    logging.getLogger("tornado").setLevel(logging.CRITICAL)  # it would log each malformed request, in its own format
    if api:
        sys.setswitchinterval(_SWITCH_SECONDS)
    status.recent = Recent()
    collectors = registry(status)
    site = Site(status, Access(settings), LivePage(status), collectors, HttpMetrics(collectors), api)
    stop: Future[None] = Future()
    thread = threading.Thread(target=lambda: asyncio.run(_serve(site, sockets, stop)), daemon=True)
    thread.start()
    address = f"http://{host}:{sockets[0].getsockname()[1]}"
    log.info("status page at %s/%s", address, f", and the API at {address}/v1" if api else "")
    if settings.faces_network and not settings.token:
        log.info("it only opens over loopback; for other machines, set http.token or %s", TOKEN_VARIABLE)
    try:
        yield
    finally:
        stop.set_result(None)
        thread.join(TIMEOUT_S)
        for pool in (site.scraping, site.rendering):
            pool.shutdown(wait=False, cancel_futures=True)
        if api:
            api.close()


async def _serve(site: Site, sockets: list[socket.socket], stop: Future[None]) -> None:
    routes = API_ROUTES | ROUTES if site.api else ROUTES
    application = Application(
        [(re.escape(path), route, {"site": site}) for path, route in routes.items()],
        default_handler_class=NotFound,
        default_handler_args={"site": site},
        log_function=lambda handler: None,
    )
    server = Server(application)
    server.add_sockets(sockets)
    stopped = asyncio.wrap_future(stop)
    while not stopped.done():
        await asyncio.wait([stopped], timeout=_FOLLOW_SECONDS)
        if site.api:
            site.api.recheck_inbox()
        await asyncio.wait(
            [stopped, asyncio.wrap_future(site.rendering.submit(site.page.follow))], return_when="FIRST_COMPLETED"
        )
    server.stop()
    await server.close_all_connections()


def _bind(host: str, port: int, any_port: bool) -> list[socket.socket]:
    try:
        return bind_sockets(port, host.strip("[]"), backlog=MOST_CONNECTIONS)
    except OSError as error:
        if not any_port:
            raise StreamnbError(f"cannot listen on {host}:{port}: {error.strerror}. Change http.listen") from None
    log.warning("%s:%d is taken; set http.listen or --listen to choose this worker's port", host, port)
    return _bind(host, 0, any_port=False)
