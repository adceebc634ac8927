"""HTML as the text that a reader sees, and the addresses that it links to.

Hostile markup must not cost more than its length, so these patterns never look past the next "<", apart from those
that consume what they look at.
"""

import html
import re

_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1\s*+>|\Z)", re.DOTALL | re.IGNORECASE)
_TAG = re.compile(r"</?([a-zA-Z!?][^\s<>/]*+)([^<>]*+)>")
_ADDRESS = re.compile(r"""\b(?:href|src)\s*+=\s*+["']?([^\s"']++)""", re.IGNORECASE)
_ENDLESS_ENTITY = re.compile(r"&#\d{20,}+")
# These do not part words on the screen, so they must not part them here: "pr<b></b>ize" is one word.
_INLINE = frozenset(
    {"a", "b", "big", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u", "wbr"}
)


def visible_text(markup: str) -> str:
    """
    >>> visible_text('<p>Fish &amp; <a href="http://x.example">ch<b>i</b>ps</a><!-- unseen --></p>').split()
    ['Fish', '&', 'chips', 'http://x.example']
    """
    addresses: list[str] = []

    def replace(tag: re.Match[str]) -> str:
        addresses.extend(_ADDRESS.findall(tag[2]))
        return "" if tag[1].lower() in _INLINE else " "

    text = _TAG.sub(replace, _HIDDEN.sub("", markup))
    return html.unescape(_ENDLESS_ENTITY.sub(" ", " ".join([text, *addresses])))
