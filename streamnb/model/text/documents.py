"""The form in which tokens reach the kernel: UTF-8, parted by two bytes that UTF-8 never uses.

A document of no bytes is a missing value. One that is present but has no tokens holds a lone separator.
"""

import hashlib
from collections.abc import Iterable

SEPARATOR = 0xFE  # between tokens
END = 0xFF  # after a document
LONGEST_TOKEN = 256  # bytes; the kernel ignores the rest, so that the vocabulary's memory is bounded
BETWEEN = bytes([SEPARATOR])
AFTER = bytes([END])
BETWEEN_FIELDS = "\x1f"  # within the token of a group that several fields name
_PADDING = [AFTER * 8]  # the kernel reads eight bytes at a time


def token_bytes(token: str) -> bytes:
    """A token's bytes. A long one ends in a digest, so that values with a common beginning stay distinct."""
    data = token.encode()
    if len(data) <= LONGEST_TOKEN:
        return data
    return data[: LONGEST_TOKEN - 40] + "…".encode() + hashlib.sha256(data).hexdigest()[:32].encode()


def document(tokens: Iterable[str]) -> bytes:
    return BETWEEN.join(map(token_bytes, tokens)) + BETWEEN


def join(documents: list[bytes]) -> bytes:
    return AFTER.join(documents + _PADDING)


def tokens(data: bytes) -> list[str]:
    """Of all the documents in `data`."""
    return [token.decode() for token in data.replace(AFTER, BETWEEN).split(BETWEEN) if token]
