"""Who may read users' data or change the model. The rules, and why:

1. **With a token, every request needs it.** A program sends it as `Bearer`. A person signs in with it, and then has
   a session's cookie. A page also takes it as a Basic password.
2. **With none, the request must come from this machine**: over loopback, and for a loopback `Host`, which defeats DNS
   rebinding. Where the listener faces the network, a proxy's request is refused too, since a service mesh passes the
   network's requests on over loopback.
3. **No other site may act through a user's browser**, which can reach a loopback port and adds a cookie by itself.
   So a request that another site started is refused, unless it follows a link or has the `Bearer` token. Another port
   of the same host is another site.
4. **Only probes and metrics are open**, since their callers have no token. They hold no event's id or value.
"""

import base64
import hashlib
import hmac
import re
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from aiohttp.web import BaseRequest

from streamnb.config import TOKEN_VARIABLE, HttpSettings, is_loopback
from streamnb.server.sessions import Sessions

_PROXY_HEADERS = "Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-Ip"


class Refusal(NamedTuple):
    code: int
    reason: str
    message: str
    headers: tuple[tuple[str, str], ...] = ()


_NO_BEARER = Refusal(
    401,
    "unauthorized",
    "sign in, or send http.token in the header Authorization: Bearer TOKEN",
    (("WWW-Authenticate", "Bearer"),),
)
_NO_PASSWORD = Refusal(
    401,
    "unauthorized",
    "the password is http.token",
    (("WWW-Authenticate", 'Basic realm="streamnb: any user name, and http.token as the password"'),),
)
_NOT_LOCAL = Refusal(
    403,
    "forbidden_host",
    "with no token, this only answers on its own machine, at localhost or a loopback address. "
    f"Forward a port to it, or set http.token or {TOKEN_VARIABLE}",
)
_CROSS_SITE = Refusal(403, "cross_site", "another site's page may not send this request")


class Access:
    def __init__(self, settings: HttpSettings, name: str = "") -> None:
        self.sessions = Sessions(settings.token, name) if settings.token else None
        self._digest = _digest(settings.token) if settings.token else None
        self._faces_network = settings.faces_network

    def refusal(self, request: BaseRequest, is_page: bool) -> Refusal | None:
        """Return why a request for a guarded route may not be answered, or None if it may."""
        if self._digest:
            scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
            if scheme.lower() == "bearer" and self._is_token(credentials.strip()):
                return None
            has_password = is_page and scheme.lower() == "basic" and self._is_token(_password(credentials))
            if not (has_password or (self.sessions and self.sessions.is_valid(self.cookie(request)))):
                return _NO_PASSWORD if is_page else _NO_BEARER
        elif not self._is_local(request):
            return _NOT_LOCAL
        return _CROSS_SITE if _is_from_another_site(request) else None

    def refusal_to_sign_in(self, request: BaseRequest) -> Refusal | None:
        """Likewise, for a request that brings the token in its body."""
        if not self._digest:
            return self.refusal(request, is_page=False)
        return _CROSS_SITE if _is_from_another_site(request) else None

    def sign_in(self, token: str) -> str | None:
        """Return a new session's cookie, if the token is right."""
        return self.sessions.begin() if self.sessions and self._is_token(token.strip()) else None

    def cookie(self, request: BaseRequest) -> str:
        """A browser also sends the cookies of the host's other ports, which a strict parser might stop at."""
        pairs = (each.strip().partition("=") for each in ";".join(request.headers.getall("Cookie", ())).split(";"))
        return {name: value for name, _, value in pairs}.get(self.sessions.cookie_name, "") if self.sessions else ""

    def _is_local(self, request: BaseRequest) -> bool:
        if self._faces_network and any(name in request.headers for name in _PROXY_HEADERS):
            return False
        return _are_loopback(request.remote or "", _host(request))

    def _is_token(self, given: str) -> bool:
        """Check a token by its digest, so that timing does not even tell its length."""
        return hmac.compare_digest(_digest(given), self._digest or b"")


def _host(request: BaseRequest) -> str:
    return request.headers.get("Host", "127.0.0.1")  # only HTTP/1.0 may leave it out, and no browser does


@lru_cache(maxsize=16)  # parsing two addresses is slow
def _are_loopback(peer: str, host: str) -> bool:
    return is_loopback(peer) and is_loopback(re.sub(r":\d+$", "", host))


def _is_from_another_site(request: BaseRequest) -> bool:
    """Detect a cross-site request by `Sec-Fetch-Site` (sent only over TLS and loopback), or by `Origin`."""
    headers = request.headers
    if site := headers.get("Sec-Fetch-Site"):
        follows_a_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
        return site not in ("same-origin", "none") and not follows_a_link
    return "Origin" in headers and headers["Origin"].partition("://")[2].lower() != _host(request).lower()


def _password(credentials: str) -> str:
    with suppress(ValueError):
        return base64.b64decode(credentials).decode().partition(":")[2]
    return ""


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()
