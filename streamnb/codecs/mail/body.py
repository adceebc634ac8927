"""What the reader of a mail sees, and where it links to.

Whatever a mail program would not show is left out, or a sender could pad a message with harmless words: all but one of
a set of alternatives, what goes with an HTML part, attachments, and hidden HTML. Of alternatives the last is shown,
which is nearly always the HTML.
"""

import re
from typing import NamedTuple, cast
from urllib.parse import unquote

from streamnb.codecs.mail.charsets import decoded
from streamnb.codecs.mail.mime import Part
from streamnb.schema.markup import text_and_addresses

MOST_CHARACTERS = 2**18  # of text, and as many of HTML. Some mail programs clip a message at well under half of this
_MOST_LINKS = 1_000
_INLINE_DATA = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{200,}+")
_AUTHORITY = r"[^\s/\\?#<>\"]{1,500}+"
_IN_TEXT = re.compile(rf"(?:https?|ftp)://({_AUTHORITY})|(?<![\w.@/-])(www\.{_AUTHORITY})", re.IGNORECASE)
_IN_MARKUP = re.compile(rf"(?:(?:https?|ftp):[/\\]*+|//|(?=www\.))({_AUTHORITY})", re.IGNORECASE)
_HOST = re.compile(r"[\w.-]{,253}")


class Body(NamedTuple):
    text: str
    links: list[str]  # their domains, each once


def read_body(message: Part) -> Body:
    pieces = _Reader().shown(message)
    text = "\n\n".join(filter(None, (piece.text for piece in pieces)))
    links = dict.fromkeys(link for piece in pieces for link in piece.links if link)
    return Body(text[:MOST_CHARACTERS], list(links)[:_MOST_LINKS])


def domain(authority: str) -> str:
    """Return the host of a link or an address.

    >>> domain("bank.example:x@WWW.%65vil.example.:8080")
    'evil.example'
    """
    host = next(_HOST.finditer(unquote(authority.rpartition("@")[2]).lower()))[0]
    return host.strip(".").removeprefix("www.")


class _Reader:
    def __init__(self) -> None:
        self._room = {"plain": MOST_CHARACTERS, "html": MOST_CHARACTERS}

    def shown(self, part: Part) -> list[Body]:
        """Return the pieces that have any text or link, in order."""
        kind = part.get_content_type()
        if part.depth and part.get_content_disposition() == "attachment":
            return []
        if kind == "multipart/alternative" and part.children:
            return next(filter(None, map(self.shown, reversed(part.children))), [])
        if kind == "multipart/related" and part.children:
            return next(filter(None, map(self.shown, part.children)), [])
        if part.children:
            return [piece for child in part.children for piece in self.shown(child)]
        if not kind.startswith(("text/", "multipart/")):  # the latter has lost its boundary
            return []
        text = decoded(cast(bytes, part.get_payload(decode=True) or b""), part.get_param("charset"))
        piece = self._html(text) if kind.startswith("text/html") else self._plain(text)
        return [piece] if piece.text or piece.links else []

    def _plain(self, text: str) -> Body:
        text = self._within_room("plain", text.replace("\r\n", "\n").strip())
        return Body(text, _links_in(text))

    def _html(self, markup: str) -> Body:
        text, addresses = text_and_addresses(self._within_room("html", _INLINE_DATA.sub("", markup).strip()))
        links = [domain(found[1]) for found in map(_IN_MARKUP.match, addresses) if found]
        return Body(" ".join(text.split()), links + _links_in(text))

    def _within_room(self, kind: str, text: str) -> str:
        text = text[: self._room[kind]]
        self._room[kind] -= len(text)
        return text


def _links_in(text: str) -> list[str]:
    return [domain(with_scheme or bare) for with_scheme, bare in _IN_TEXT.findall(text)]
