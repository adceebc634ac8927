"""Who may use which route. The rules, and why:

1. **No web page may be able to post labels**, though a browser on this machine can reach a loopback port. So the API
   takes a POST only as `application/json`, which a browser will not send across sites unless the server agrees, and
   this one never does. With no token it also wants a loopback `Host`, which defeats DNS rebinding.
2. **The API takes the token only as `Bearer`.** A browser would add a Basic password to another site's request.
3. **The status page shows users' text, so a token guards it too**, there also as a Basic password.
4. **Probes and metrics are open**, since their callers have no token.
"""

import base64
import hashlib
import hmac
from contextlib import suppress
from typing import NamedTuple

from tornado.httputil import HTTPServerRequest

from streamnb.config import is_loopback


class Refusal(NamedTuple):
    code: int
    reason: str
    message: str


class Access:
    def __init__(self, token: str | None) -> None:
        self._digest = _digest(token) if token else None

    def to_api(self, request: HTTPServerRequest) -> Refusal | None:
        if self._digest:
            scheme, credentials = _authorization(request)
            if scheme != "bearer" or not self._is_token(credentials):
                return Refusal(401, "unauthorized", "send http.token in the header Authorization: Bearer TOKEN")
        elif request.host_name != "127.0.0.1" and not is_loopback(request.host_name):
            return Refusal(
                403, "forbidden_host", "with no http.token, the Host must be localhost or a loopback address"
            )
        if request.method == "POST":
            media_type = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            if media_type != "application/json":
                return Refusal(415, "unsupported_media_type", "send the header Content-Type: application/json")
        return None

    def opens_page(self, request: HTTPServerRequest) -> bool:
        if self._digest is None:
            return True
        scheme, credentials = _authorization(request)
        if scheme == "basic":
            with suppress(ValueError):
                return self._is_token(base64.b64decode(credentials).decode().partition(":")[2])
        return scheme == "bearer" and self._is_token(credentials)

    def _is_token(self, given: str) -> bool:
        """Digests are compared, so that the time tells nothing of the token's length either."""
        return hmac.compare_digest(_digest(given), self._digest or b"")


def _authorization(request: HTTPServerRequest) -> tuple[str, str]:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower(), credentials.strip()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
