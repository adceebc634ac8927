"""How models of formats 1 and 2 read HTML. A label that one of them learned is taken back with the same words."""

import html
import re

_HIDDEN = re.compile(r"<!--.*?(?:-->|\Z)|<(script|style)\b.*?(?:</\1\s*+>|\Z)", re.DOTALL | re.IGNORECASE)
_TAG = re.compile(r"</?([a-zA-Z!?][^\s<>/]*+)([^<>]*+)>")
_ADDRESS = re.compile(r"""\b(?:href|src)\s*+=\s*+["']?([^\s"']++)""", re.IGNORECASE)
_ENDLESS_ENTITY = re.compile(r"&#\d{20,}+")
_INLINE = frozenset(
    {"a", "b", "big", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "u", "wbr"}
)


def as_it_was_read(markup: str) -> str:
    """Return markup whose visible text is what those models made of `markup`.

    >>> as_it_was_read("1 &lt; 2<i hidden> padding</i><https://x.example>")
    '1 &lt; 2 padding '
    """
    addresses: list[str] = []

    def replace(tag: re.Match[str]) -> str:
        addresses.extend(_ADDRESS.findall(tag[2]))
        return "" if tag[1].lower() in _INLINE else " "

    text = _TAG.sub(replace, _HIDDEN.sub("", markup))
    return html.escape(html.unescape(_ENDLESS_ENTITY.sub(" ", " ".join([text, *addresses]))))
