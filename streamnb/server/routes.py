"""The routes. A body is streamed, so that a request can be refused before any of it is held."""

import asyncio
import codecs
import logging
import re
import time
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

import orjson
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from streamnb.errors import EventError, shown
from streamnb.monitoring.metrics import HttpMetrics
from streamnb.report.page import sign_in_page
from streamnb.schema.values import truth
from streamnb.server import mail_body
from streamnb.server.access import Access, Refusal
from streamnb.server.api import Api, Unavailable
from streamnb.server.connections import IDLE_S
from streamnb.server.console.desk import Desk
from streamnb.server.console.labeling import Labeler
from streamnb.server.console.requests import SignIn, read_body
from streamnb.server.live_page import LivePage
from streamnb.server.openapi import specification
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")
_JSON = "application/json"
_TEXT = "text/plain; charset=utf-8"
_MOST_HELD_BYTES = 2**26  # of all bodies together, beyond one of the largest size
_HTML = "text/html; charset=utf-8"
_SIGN_IN_BYTES = 2**13
_CODES = {
    **dict.fromkeys(["bad_json", "too_deep", "not_an_object", "bad_parameter", "not_confirmed"], 400),
    "unauthorized": 401,
    **dict.fromkeys(["unknown_id", "elsewhere", "unknown_action"], 404),
    **dict.fromkeys(["changed", "pending"], 409),
    "too_large": 413,
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Keep-Alive": f"timeout={IDLE_S}",
    "Server": "streamnb",  # or aiohttp would give its version, and Python's
    # No other site may frame a page, or load an answer as a script or a picture.
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass
class Site:
    status: Status
    access: Access
    page: LivePage
    registry: CollectorRegistry
    http_metrics: HttpMetrics
    api: Api | None  # the console needs it too, though its routes may be off
    console: tuple[Desk, Labeler] | None = None
    held_bytes: int = 0
    # Slow work that is not the API's. Each has a thread of its own, so that a page cannot hold up a scrape.
    scraping: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "metrics"))
    rendering: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "page"))


class Route:
    """One request. What `refusal` finds is refused as soon as the headers are in. It is guarded unless `is_open`."""

    methods: tuple[str, ...] = ("GET", "HEAD")
    is_open = False
    is_page = True  # for people, so a refusal is plain text

    def __init__(self, site: Site, request: web.BaseRequest, template: str, escaped_id: str = "") -> None:
        self.site = site
        self.request = request
        self.template = template  # its path, with no event's id in it
        self.escaped_id = escaped_id
        self.response = web.Response(headers=_HEADERS)
        self.query: dict[str, list[bytes]] = {}
        if query := request.rel_url.raw_query_string:  # aiohttp's own reading would hide bytes that are not UTF-8
            for name, value in parse_qsl(query, keep_blank_values=True, errors="surrogateescape"):
                self.query.setdefault(name, []).append(value.encode(errors="surrogateescape"))

    async def handle(self) -> web.Response:
        try:
            if refusal := self.refusal():
                self.refuse(refusal)
                if "Expect" in self.request.headers:  # it has sent no body, and now will not
                    self._close()
            else:
                await self.respond()
        except Exception as error:
            log.error("a request for %s failed: %r", self.template, error)
            self.refuse(Refusal(500, "failed", "see the log"))
        return self.response

    def refusal(self) -> Refusal | None:
        if self.request.method not in self.methods:
            allowed = ", ".join(self.methods)
            return Refusal(405, "method_not_allowed", f"this route takes {allowed}", (("Allow", allowed),))
        return None if self.is_open else self.site.access.refusal(self.request, self.is_page)

    async def respond(self) -> None:
        """Answer a request that was not refused."""
        raise NotImplementedError

    def answer(self, code: int, content_type: str, body: bytes) -> None:
        self.response.set_status(code)
        self.response.headers["Content-Type"] = content_type
        self.response.body = body

    def refuse(self, refusal: Refusal) -> None:
        body = f"{refusal.message}\n".encode()
        if not self.is_page:
            body = orjson.dumps({"reason": refusal.reason, "message": refusal.message}) + b"\n"
        self.answer(refusal.code, _TEXT if self.is_page else _JSON, body)
        self.response.headers.update(refusal.headers)
        if refusal.code == 503:
            self.response.headers["Retry-After"] = "1"

    def _close(self) -> None:
        del self.response.headers["Keep-Alive"]
        self.response.force_close()


class NotFound(Route):
    def refusal(self) -> Refusal:
        self.is_page = not self.request.path.startswith("/v1/")
        hint = "try /, /metrics, /livez or /readyz"
        if not self.is_page:
            hint = "see /v1/openapi.json" if self.site.status.has_api else "the API is off: set api = true under [http]"
        return Refusal(404, "not_found", f"not found; {hint}")


class Router:
    def __init__(self, site: Site, routes: dict[str, type[Route]]) -> None:
        self._site = site
        self._routes = routes
        # An id may hold a slash, which a proxy may have unescaped.
        self._patterns = {each: re.compile(re.sub(r"\{\w+\}", "(.+)", each)) for each in routes if "{" in each}

    def __call__(self, request: web.BaseRequest) -> Awaitable[web.Response]:
        path = request.rel_url.raw_path
        if path in self._routes and path not in self._patterns:
            return self._routes[path](self._site, request, path).handle()
        for template, pattern in self._patterns.items():
            if match := pattern.fullmatch(path):
                return self._routes[template](self._site, request, template, match[1]).handle()
        return NotFound(self._site, request, "").handle()


class Probe(Route):
    is_open = True

    async def respond(self) -> None:
        status = self.site.status
        if self.template == "/livez":
            is_healthy, complaint = status.liveness.is_alive, "stalled"
        else:
            is_healthy, complaint = status.is_ready, "not ready"
            if status.inbox_fault:
                complaint += ": the API cannot store records"
        if stall := status.liveness.stall:
            complaint += f": no progress for {stall.seconds:.0f} s ({stall.reason})"
        self.answer(200 if is_healthy else 503, _TEXT, b"ok\n" if is_healthy else f"{complaint}\n".encode())


class Metrics(Route):
    is_open = True

    async def respond(self) -> None:
        text = await asyncio.wrap_future(self.site.scraping.submit(generate_latest, self.site.registry))
        self.answer(200, CONTENT_TYPE_PLAIN_0_0_4, text)


class Page(Route):
    def refuse(self, refusal: Refusal) -> None:
        """Give a browser a form to sign in with, rather than its own prompt for a password."""
        if refusal.code != 401 or "text/html" not in self.request.headers.get("Accept", ""):
            super().refuse(refusal)
            return
        self.answer(401, _HTML, sign_in_page(self.site.status.name).encode())
        self.response.headers["WWW-Authenticate"] = "Bearer"

    async def respond(self) -> None:
        rendered = self.site.rendering.submit(self.site.page.render, self.request.query.get("have"))
        self.answer(200, _HTML, await asyncio.wrap_future(rendered))


class ApiRoute(Route):
    is_page = False
    parameters: tuple[str, ...] = ()
    repeatable: tuple[str, ...] = ()  # those of them that may be given more than once
    success = 200
    _size = 0  # of its body so far

    @property
    def api(self) -> Api:
        assert self.site.api
        return self.site.api

    @property
    def most_bytes(self) -> int:
        return self.api.most_bytes

    async def handle(self) -> web.Response:
        began = time.monotonic()
        try:
            await super().handle()
        finally:
            self.site.held_bytes -= self._size
        if self.request.transport:  # or else its client has gone
            # Once the answer has been written, so that the client does not wait for this.
            asyncio.get_running_loop().call_soon(self.count, time.monotonic() - began)
        return self.response

    def refusal(self) -> Refusal | None:
        return super().refusal() or self._parameter_refusal() or self._body_refusal()

    async def respond(self) -> None:
        if isinstance(body := await self._read(), Refusal):
            self.refuse(body)
            return
        try:
            answer = await self.work(body)
            self.answer(self.success, _JSON, answer)
        except EventError as error:
            self.refuse(Refusal(_CODES.get(error.reason, 422), error.reason, error.message))
        except Unavailable as error:
            self.refuse(Refusal(503, *error.args))

    async def work(self, body: bytes) -> bytes:
        raise NotImplementedError

    def count(self, seconds: float) -> None:
        self.site.http_metrics.count(self.template, self.response.status, seconds)

    def path_id(self) -> str:
        try:
            return unquote(self.escaped_id, errors="strict").encode().decode()
        except UnicodeError:
            raise EventError("bad_parameter", "the path is not UTF-8") from None

    def whole_number(self, name: str, least: int, most: int) -> int | None:
        if name not in self.query:
            return None
        (text,) = self.query[name]
        if not (text.isdigit() and len(text) < 20 and least <= int(text) <= most):
            raise EventError("bad_parameter", f"{name} must be a whole number from {least} to {most}")
        return int(text)

    def texts(self, name: str) -> list[str]:
        try:
            return [value.decode() for value in self.query.get(name, ())]
        except UnicodeDecodeError:
            raise EventError("bad_parameter", f"{name} is not UTF-8") from None

    def text(self, name: str) -> str | None:
        return next(iter(self.texts(name)), None)

    def flag(self, name: str) -> bool:
        if name not in self.query:
            return False
        (text,) = self.query[name]
        with suppress(ValueError):
            if (value := truth(text.decode())) is not None:
                return value
        raise EventError("bad_parameter", f"{name} must be true or false")

    def media_types(self) -> list[str]:
        return [_JSON]

    @property
    def _media_type(self) -> str:
        return self.request.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def _parameter_refusal(self) -> Refusal | None:
        for name, values in self.query.items():
            if name not in self.parameters:
                known = ", ".join(self.parameters) or "none"
                return Refusal(400, "bad_parameter", f"unknown parameter {shown(name)}; this route takes {known}")
            if len(values) > 1 and name not in self.repeatable:
                return Refusal(400, "bad_parameter", f"{name} is given more than once")
        return None

    def _body_refusal(self) -> Refusal | None:
        headers = self.request.headers
        if self.request.method == "POST":
            # No browser sends this type to another site unless the server agrees, and this one never does.
            types = self.media_types()
            if self._media_type not in types:
                message = f"send the header Content-Type: {' or '.join(types)}"
                return Refusal(415, "unsupported_media_type", message, (("Accept", ", ".join(types)),))
            if (coding := headers.get("Content-Encoding", "").lower()) not in ("", "identity"):
                message = f"the body's Content-Encoding is {shown(coding)}; send it uncompressed"
                return Refusal(415, "unsupported_media_type", message, (("Accept-Encoding", "identity"),))
        length = headers.get("Content-Length", "")
        return self._size_refusal(int(length)) if length.isdecimal() and len(length) < 20 else None

    def _size_refusal(self, more_bytes: int) -> Refusal | None:
        most = self.most_bytes
        if self._size + more_bytes > most:
            return Refusal(413, "too_large", f"a request's body may have at most {most:,} bytes")
        if self.site.held_bytes + more_bytes > most + _MOST_HELD_BYTES:
            return Refusal(503, "overloaded", "too many large requests are under way")
        return None

    async def _read(self) -> bytes | Refusal:
        request = self.request
        chunks = []
        try:
            if request.headers.get("Expect", "").lower() == "100-continue" and request.version == HttpVersion11:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            while not request.content.at_eof():
                chunks.append(chunk := await request.content.readany())
                if refusal := self._size_refusal(len(chunk)):
                    return refusal
                self._size += len(chunk)
                self.site.held_bytes += len(chunk)
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            self._close()
            return Refusal(400, "bad_json", "the body broke off")
        return b"".join(chunks).removeprefix(codecs.BOM_UTF8)


class InputRoute(ApiRoute):
    """Takes events. What it answers or refuses never reaches the loop, so it is counted here for the status page."""

    methods = ("POST",)
    is_question = False
    _refusal: Refusal | None = None

    def media_types(self) -> list[str]:
        return [_JSON, mail_body.MESSAGE] if self.api.names.unwrap == "mail" else [_JSON]

    def record(self, body: bytes) -> bytes:
        return mail_body.record_of(body, self._media_type, self.query, self.api.names)

    def refuse(self, refusal: Refusal) -> None:
        self._refusal = refusal
        super().refuse(refusal)

    def count(self, seconds: float) -> None:
        super().count(seconds)
        refusal = self._refusal
        if self.request.method == "POST" and not (refusal and refusal.reason == "cross_site"):
            self.site.status.requests.count(self.is_question, refusal and (refusal.reason, refusal.message))


class Predict(InputRoute):
    parameters = ("explain", "remember", "id")

    async def work(self, body: bytes) -> bytes:
        self.is_question = not self.flag("remember")
        return await self.api.predict(self.record(body), self.whole_number("explain", 0, 1000), not self.is_question)


class Events(InputRoute):
    parameters = mail_body.PARAMETERS
    success = 202

    async def work(self, body: bytes) -> bytes:
        return b'{"accepted":%d}\n' % await self.api.submit(self.record(body))


class Session(ApiRoute):
    """Signs in, and out."""

    methods = "POST", "DELETE"
    is_open = True
    most_bytes = _SIGN_IN_BYTES

    def refusal(self) -> Refusal | None:
        return self.site.access.refusal_to_sign_in(self.request) or super().refusal()

    async def work(self, body: bytes) -> bytes:
        access, request = self.site.access, self.request
        if access.sessions is None:
            return b"{}"
        is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
        options: dict[str, Any] = {"httponly": True, "samesite": "Lax", "secure": is_secure}
        if request.method == "DELETE":
            access.sessions.end(access.cookie(request))
            self.response.del_cookie(access.sessions.cookie_name, **options)
        elif cookie := access.sign_in(read_body(body, SignIn).token):
            self.response.set_cookie(access.sessions.cookie_name, cookie, **options)
        else:
            raise EventError("unauthorized", "that is not the token")
        return b"{}"


class OpenApi(ApiRoute):
    async def work(self, body: bytes) -> bytes:
        return orjson.dumps(specification())


ROUTES: dict[str, type[Route]] = {
    "/": Page,
    "/metrics": Metrics,
    "/livez": Probe,
    "/readyz": Probe,
    "/v1/session": Session,
}
API_ROUTES: dict[str, type[Route]] = {"/v1/predict": Predict, "/v1/events": Events, "/v1/openapi.json": OpenApi}
