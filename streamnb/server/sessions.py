"""Session cookies. One is signed with the token and holds its own expiry, so it outlasts a restart, opens every worker
of a cluster, and ends when the token is changed.
"""

import hashlib
import hmac
import secrets
import time
from collections import deque

LIFE_SECONDS = 24 * 3600
_ENDED_KEPT = 10_000


class Sessions:
    def __init__(self, token: str, name: str) -> None:
        self._key = hashlib.sha256(f"session\0{name}\0{token}".encode()).digest()
        # A browser keeps one set of cookies for all of a host's ports.
        self.cookie_name = f"streamnb-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        self._ended: deque[str] = deque(maxlen=_ENDED_KEPT)

    def begin(self) -> str:
        return self._signed(f"{int(time.time()) + LIFE_SECONDS}.{secrets.token_hex(8)}")

    def end(self, cookie: str) -> None:
        """Refuse even a copy of it, for as long as this process runs."""
        if self.is_valid(cookie):
            self._ended.append(cookie)

    def is_valid(self, cookie: str) -> bool:
        if not (cookie.isascii() and hmac.compare_digest(self._signed(cookie.rpartition(".")[0]), cookie)):
            return False
        return time.time() < int(cookie.partition(".")[0]) and cookie not in self._ended

    def _signed(self, text: str) -> str:
        return f"{text}.{hmac.new(self._key, text.encode(), 'sha256').hexdigest()}"
