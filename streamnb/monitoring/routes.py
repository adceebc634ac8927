"""The routes. A body is streamed, so that a request can be refused before any of it is held."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

import orjson
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from tornado.web import HTTPError, RequestHandler, stream_request_body

from streamnb.errors import EventError
from streamnb.monitoring.access import Access, Refusal
from streamnb.monitoring.api import Api, Unavailable
from streamnb.monitoring.live_page import LivePage
from streamnb.monitoring.metrics import HttpMetrics
from streamnb.monitoring.openapi import specification
from streamnb.pipeline.review import QUEUE_LENGTH
from streamnb.runtime.status import Status
from streamnb.schema.values import truth

log = logging.getLogger("streamnb")
_JSON = "application/json"
_TEXT = "text/plain; charset=utf-8"
_MOST_HELD_BYTES = 2**26  # of all bodies together, beyond one of the largest size
_CODES = {"too_large": 413, "bad_json": 400, "too_deep": 400, "not_an_object": 400, "bad_parameter": 400}


@dataclass
class Site:
    status: Status
    access: Access
    page: LivePage
    registry: CollectorRegistry
    http_metrics: HttpMetrics
    api: Api | None
    held_bytes: int = 0
    # Slow work that is not the API's. Each has a thread of its own, so that a page cannot hold up a scrape.
    scraping: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "metrics"))
    rendering: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "page"))


@stream_request_body
class Route(RequestHandler):
    site: Site

    def initialize(self, site: Site) -> None:
        self.site = site

    def set_default_headers(self) -> None:
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.clear_header("Server")

    def compute_etag(self) -> None:
        return None

    def data_received(self, chunk: bytes) -> None:
        """Only the API takes a body."""

    def log_exception(
        self, typ: type[BaseException] | None, value: BaseException | None, tb: TracebackType | None
    ) -> None:
        if not isinstance(value, HTTPError):
            log.error("a request for %s failed: %r", self.request.path, value)

    def answer(self, code: int, content_type: str, body: bytes) -> None:
        self.set_status(code)
        self.set_header("Content-Type", content_type)
        self.finish(body)

    def head(self) -> Awaitable[None] | None:
        return self.get()


class NotFound(Route):
    def get(self) -> None:
        hint = "try /, /metrics, /livez or /readyz"
        if self.request.path.startswith("/v1/"):
            hint = "see /v1/openapi.json" if self.site.api else "the API is off: set api = true under [http]"
        self.answer(404, _TEXT, f"not found; {hint}\n".encode())

    post = get


class Probe(Route):
    def get(self) -> None:
        status = self.site.status
        if self.request.path == "/livez":
            is_healthy, complaint = status.liveness.is_alive, "stalled"
        else:
            is_healthy, complaint = status.is_serving, "not ready"
        if stall := status.liveness.stall:
            complaint += f": no progress for {stall.seconds:.0f} s ({stall.reason})"
        self.answer(200 if is_healthy else 503, _TEXT, b"ok\n" if is_healthy else f"{complaint}\n".encode())


class Metrics(Route):
    async def get(self) -> None:
        text = await asyncio.wrap_future(self.site.scraping.submit(generate_latest, self.site.registry))
        self.answer(200, CONTENT_TYPE_PLAIN_0_0_4, text)


class Page(Route):
    async def get(self) -> None:
        if not self.site.access.opens_page(self.request):
            self.set_header("WWW-Authenticate", 'Basic realm="streamnb: any user name, and http.token as the password"')
            self.answer(401, _TEXT, b"the password is http.token\n")
            return
        page = await asyncio.wrap_future(
            self.site.rendering.submit(self.site.page.render, self.get_argument("have", None))
        )
        self.answer(200, "text/html; charset=utf-8", page)


class ApiRoute(Route):
    api: Api

    def prepare(self) -> None:
        assert self.site.api
        self.api = self.site.api
        self._chunks: list[bytes] = []
        self._size = 0
        self._is_refused = False
        refusal = self.site.access.to_api(self.request)
        length = self.request.headers.get("Content-Length", "")
        if refusal is None and length.isdigit() and len(length) < 20:
            refusal = self._refusal_of(int(length))
        if refusal:
            self._refuse_early(refusal)

    def data_received(self, chunk: bytes) -> None:
        if self._is_refused:
            return
        if refusal := self._refusal_of(len(chunk)):
            self._refuse_early(refusal)
            return
        self._chunks.append(chunk)
        self._size += len(chunk)
        self.site.held_bytes += len(chunk)

    def write_error(self, status_code: int, **_: Any) -> None:
        reason = "method_not_allowed" if status_code == 405 else "failed"
        self._describe(Refusal(status_code, reason, "see /v1/openapi.json, and the worker's log"))

    def on_connection_close(self) -> None:
        self._release()
        super().on_connection_close()

    def on_finish(self) -> None:
        self._release()
        self.site.http_metrics.count(self.request.path, self.get_status(), self.request.request_time())

    async def respond(self, code: int, work: Callable[[bytes], Awaitable[bytes]]) -> None:
        if self._is_refused:
            return
        try:
            self.answer(code, _JSON, await work(b"".join(self._chunks)))
        except EventError as error:
            self._describe(Refusal(_CODES.get(error.reason, 422), error.reason, error.message))
        except Unavailable as error:
            self._describe(Refusal(503, *error.args))

    def whole_number(self, name: str, least: int, most: int) -> int | None:
        if name not in self.request.query_arguments:
            return None
        text = self.request.query_arguments[name][-1]
        if not (text.isdigit() and len(text) < 10 and least <= int(text) <= most):
            raise EventError("bad_parameter", f"{name} must be a whole number from {least} to {most}")
        return int(text)

    def _refusal_of(self, more_bytes: int) -> Refusal | None:
        most = self.api.most_bytes
        if self._size + more_bytes > most:
            return Refusal(413, "too_large", f"a request's body may have at most {most:,} bytes")
        if self.site.held_bytes + more_bytes > most + _MOST_HELD_BYTES:
            return Refusal(503, "overloaded", "too many large requests are under way")
        return None

    def _refuse_early(self, refusal: Refusal) -> None:
        """The rest of the body is read and dropped, or a client that is still sending would never see the answer."""
        self._is_refused = True
        self._release()
        self._describe(refusal)
        if "Expect" in self.request.headers:  # it has sent no body, and now will not
            self.finish()
        else:
            self.flush()

    def _describe(self, refusal: Refusal) -> None:
        body = orjson.dumps({"reason": refusal.reason, "message": refusal.message}, option=orjson.OPT_APPEND_NEWLINE)
        self.set_status(refusal.code)
        self.set_header("Content-Type", _JSON)
        self.set_header("Content-Length", len(body))
        if refusal.code == 401:
            self.set_header("WWW-Authenticate", "Bearer")
        if refusal.code == 503:
            self.set_header("Retry-After", 1)
        self.write(body)

    def _release(self) -> None:
        self.site.held_bytes -= getattr(self, "_size", 0)
        self._size = 0


class Predict(ApiRoute):
    SUPPORTED_METHODS = ("POST",)

    async def post(self) -> None:
        await self.respond(200, self._predict)

    async def _predict(self, body: bytes) -> bytes:
        remember = False
        if given := self.request.query_arguments.get("remember"):
            try:
                remember = bool(truth(given[-1].decode()))
            except ValueError:
                raise EventError("bad_parameter", "remember must be true or false") from None
        return await self.api.predict(body, self.whole_number("explain", 0, 1000), remember)


class Events(ApiRoute):
    SUPPORTED_METHODS = ("POST",)

    async def post(self) -> None:
        await self.respond(202, self._submit)

    async def _submit(self, body: bytes) -> bytes:
        return b'{"accepted":%d}\n' % await self.api.submit(body)


class Review(ApiRoute):
    SUPPORTED_METHODS = ("GET",)

    async def get(self) -> None:
        await self.respond(200, lambda _: self.api.review(self.whole_number("limit", 1, QUEUE_LENGTH) or 100))


class OpenApi(ApiRoute):
    SUPPORTED_METHODS = ("GET",)

    def get(self) -> None:
        if not self._is_refused:
            self.answer(200, _JSON, orjson.dumps(specification()))


ROUTES: dict[str, type[Route]] = {"/": Page, "/metrics": Metrics, "/livez": Probe, "/readyz": Probe}
API_ROUTES: dict[str, type[Route]] = {
    "/v1/predict": Predict,
    "/v1/events": Events,
    "/v1/review": Review,
    "/v1/openapi.json": OpenApi,
}
