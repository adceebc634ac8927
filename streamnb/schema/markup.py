"""HTML as the text that a reader sees, and the addresses that it links to.

The rules, and why:

1. **Text that no reader sees is left out**, or a sender could pad a message with harmless words. What a reader does
   see must stay, or the sender could hide the message itself. So elements open and close as they do in a browser.
2. **An address in angle brackets is text.** Mail and Markdown write `<https://x.example>` and `<ann@x.example>`.
3. **Time is linear in the length**, whatever the markup. A pattern consumes all that it looks at, and no tag searches
   the open elements. Parsers that follow the HTML standard to the letter are quadratic on deep nesting.
"""

import html
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from streamnb.schema.styles import Look, StyleSheet


def _names(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_TABLE_PARTS = _names("caption tbody td tfoot th thead tr")
_ENDS_PARAGRAPH = _names(
    "address article aside blockquote center dd details dialog dir div dl dt fieldset figcaption figure footer form "
    "h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p pre section summary table ul xmp"
)
_BLOCKS = _ENDS_PARAGRAPH | _TABLE_PARTS | _names("button legend object option select template textarea")
# No other element parts words on the screen, so none may here: "pr<b></b>ize" is one word.
_PARTS_WORDS = _BLOCKS | _names("body br embed iframe img input rt svg text video")
_EMPTY = _names("area base br col embed hr img input link meta param source track wbr")
_NEVER_SHOWN = _names(
    "audio canvas datalist desc iframe meta metadata noembed noframes noscript rp script style template title video"
)
_RAW_TEXT_END = {
    name: re.compile(rf"(?=</{name}[\s/>])|\Z", re.IGNORECASE)
    for name in _names("iframe noembed noframes noscript script style textarea title xmp")
}
# These go on after an element that closes around them, and their own end tag closes no block.
_FORMATTING = _names("a b big code em font i nobr s small strike strong tt u")
_MOST_REOPENED = 8
_KNOWN = _PARTS_WORDS | _EMPTY | _NEVER_SHOWN | _FORMATTING | {"span"}
_HEADINGS = _names("h1 h2 h3 h4 h5 h6")  # any one's end tag closes any other
# What a start tag closes, if that was opened since the last of the elements that bound it.
_IMPLIED_ENDS = {
    "li": (["li"], ["ul", "ol", "table"]),
    "dd": (["dd", "dt"], ["dl", "table"]),
    "dt": (["dd", "dt"], ["dl", "table"]),
    "td": (["td", "th"], ["table"]),
    "th": (["td", "th"], ["table"]),
    "tr": (["tr", "td", "th"], ["table"]),
    "tbody": (["tbody", "thead", "caption", "tr"], ["table"]),
    "option": (["option"], ["select"]),
}

_MARKUP = re.compile(
    r"""<!--(?:-?>|.*?(?:--!?>|\Z))|<[!?][^>]*+>?"""
    r"""|<(?P<slash>/?)(?P<name>[a-zA-Z][^\s/>]*+)(?P<rest>(?:[^>=]++|=\s*+(?:"[^"]*+"?|'[^']*+'?)?)*+)(?P<end>>?)""",
    re.DOTALL,
)
_ELEMENT_NAME = re.compile(r"(?!mailto:|tel:|sms:)[\w-]++(?::[a-z][\w-]*+)?")
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|(\S*+)))?""")
_FIRST_ATTRIBUTE = re.compile(r"\s++[\w-]++=")
_WORD = re.compile(r"\S*+")
_ENDLESS_ENTITY = re.compile(r"&#\d{20,}+")


class _Tag(NamedTuple):
    name: str
    is_end: bool
    attributes: str
    raw_text: str = ""  # the content of an element that holds no markup, such as a script


def visible_text(markup: str) -> str:
    """Return the text that a reader sees, followed by the addresses of its links and images.

    >>> visible_text('<p>Fish &amp; <a href="http://x.example">ch<b>i</b>ps</a><i hidden>unseen</i></p>').split()
    ['Fish', '&', 'chips', 'http://x.example']
    """
    text, addresses = text_and_addresses(markup)
    return " ".join([text, *addresses])


def text_and_addresses(markup: str) -> tuple[str, list[str]]:
    """Return the same two things apart."""
    if "<" not in markup:
        return _unescaped(markup), []
    tokens = list(_tokens(markup))
    page = _Page(StyleSheet(each.raw_text for each in tokens if isinstance(each, _Tag) and each.name == "style"))
    for token in tokens:
        if isinstance(token, str):
            page.write(token)
        elif token.is_end:
            page.end(token.name)
        else:
            page.start(token)
    return "".join(page.text), page.addresses


def _tokens(markup: str) -> Iterator[str | _Tag]:
    """Yield the runs of text and the tags, without comments and declarations."""
    position = 0
    while match := _MARKUP.search(markup, position):
        yield markup[position : match.start()]
        position = match.end()
        if not match["name"]:
            continue
        name = match["name"].lower()
        rest = match["rest"]
        if not match["end"]:  # the text has ended, within a tag or after a plain "x<y"
            if not ((name in _KNOWN and len(name) > 1) or _FIRST_ATTRIBUTE.match(rest)):
                yield match[0]
        elif not (match["slash"] or _ELEMENT_NAME.fullmatch(name)):
            path = _WORD.findall(rest)[0]
            yield f" {match['name']}{path} "
            yield _Tag(name, False, rest[len(path) :])
        elif not match["slash"] and name in _RAW_TEXT_END:
            position = next(_RAW_TEXT_END[name].finditer(markup, position)).start()
            yield _Tag(name, False, rest, markup[match.end() : position])
        else:
            yield _Tag(name, bool(match["slash"]), rest)
    yield markup[position:]


class _Element(NamedTuple):
    name: str
    style: dict[str, str]
    look: Look
    block: int  # the depth of the innermost block, which may be itself
    parts_words: bool


class _Page:
    """The text so far, and the elements that are open."""

    def __init__(self, sheet: StyleSheet) -> None:
        self.text: list[str] = []
        self.addresses: list[str] = []
        self._sheet = sheet
        self._open = [_Element("", {}, Look(), 0, False)]
        self._depths: dict[str, list[int]] = defaultdict(list)  # of the open elements, by name

    def write(self, text: str) -> None:
        if text:
            self.text.append(self._look_around().shown(_unescaped(text)))

    def start(self, tag: _Tag) -> None:
        name = tag.name
        if name == "head":  # each thing that belongs there is hidden by itself, and a browser shows any other
            return
        if name in _TABLE_PARTS and not self._depth("table"):  # a browser drops the tag, with its style
            self.write(" ")
            return
        self._close_implied(name)
        attributes = _attributes(tag.attributes) if tag.attributes else {}
        style = _own_style(name, attributes) | self._sheet.style(name, attributes)
        look = self._look_around(name).styled(style)
        if attributes and not (look.is_gone or look.is_invisible):
            self.addresses += [word for key in ("href", "src") for word in attributes.get(key, "").split()[:1]]
        display = style.get("display", "block" if name in _PARTS_WORDS else "inline")
        parts_words = not look.is_gone and display not in ("inline", "inline-block", "contents")
        if parts_words:
            self.text.append(" ")
        if name in _EMPTY or (tag.attributes.endswith("/") and (name == "svg" or self._depth("svg"))):
            return
        self._push(name, style, look, parts_words)
        self.write(tag.raw_text)

    def end(self, name: str) -> None:
        """Close an element with all that is open within it. No tag reaches out of a table, and few out of a block."""
        depth = self._depth("h1" if name in _HEADINGS else name)
        bound = self._depth("table") if name in _BLOCKS or name in _FORMATTING else self._open[-1].block
        if depth >= max(bound, 1) and name not in ("body", "html"):
            self._close(depth)
        elif name in ("p", "br"):  # alone, these two stand for a whole element
            self.write(" ")

    def _close_implied(self, name: str) -> None:
        if name in _IMPLIED_ENDS:
            self._close_within(*_IMPLIED_ENDS[name])
        if name in _ENDS_PARAGRAPH:
            self._close_within(["p"], ["table", "button", "template"])
        elif name == "a":
            self.end("a")

    def _close_within(self, names: list[str], bounds: list[str]) -> None:
        for name in names:
            if (depth := self._depth(name)) and depth > max(map(self._depth, bounds)):
                self._close(depth)

    def _depth(self, name: str) -> int:
        """Return the depth of the innermost open element of that name, or 0."""
        depths = self._depths.get(name)
        return depths[-1] if depths else 0

    def _look_around(self, name: str = "") -> Look:
        """Return the look that text or an element inherits. What is in a table but in no cell is moved out of it."""
        is_moved = self._open[-1].name in ("table", "tbody", "thead", "tfoot", "tr") and name not in _TABLE_PARTS
        return self._open[self._depth("table") - 1 if is_moved else -1].look

    def _push(self, name: str, style: dict[str, str], look: Look, parts_words: bool) -> None:
        name = "h1" if name in _HEADINGS else name
        depth = len(self._open)
        look = look._replace(is_gone=True) if name in _NEVER_SHOWN else look
        self._open.append(_Element(name, style, look, depth if name in _BLOCKS else self._open[-1].block, parts_words))
        self._depths[name].append(depth)

    def _close(self, depth: int) -> None:
        outermost, *within = closed = self._open[depth:]
        del self._open[depth:]
        for element in closed:
            self._depths[element.name].pop()
        if any(element.parts_words for element in closed):
            self.text.append(" ")
        if not within or outermost.name in _TABLE_PARTS or outermost.name in ("table", "template"):
            return
        for name, style, _, _, parts_words in within[:_MOST_REOPENED]:
            if name in _FORMATTING or (name in _BLOCKS and outermost.name in _FORMATTING):
                self._push(name, style, self._look_around().styled(style), parts_words)


def _attributes(text: str) -> dict[str, str]:
    """Of two with one name, the first counts."""
    return {name.lower(): _unescaped("".join(value)) for name, *value in reversed(_ATTRIBUTE.findall(text))}


def _own_style(name: str, attributes: dict[str, str]) -> dict[str, str]:
    """Return the style that an element has unless CSS says otherwise."""
    style = {}
    if "hidden" in attributes or (name == "dialog" and "open" not in attributes):
        style["display"] = "none"
    if name == "a" and "href" in attributes:
        style["color"] = "blue"
    if name == "font" and "size" in attributes:
        style["font-size"] = "medium"  # even the least is legible
    if colour := attributes.get("color" if name == "font" else "text" if name == "body" else ""):
        style["color"] = colour.strip().lower()[:100]
    if name in _TABLE_PARTS or name in ("table", "body"):
        background = "an image" if "background" in attributes else attributes.get("bgcolor", "none")
        style["background"] = background.strip().lower()[:100]
    return style


def _unescaped(text: str) -> str:
    return html.unescape(_ENDLESS_ENTITY.sub(" ", text)) if "&" in text else text
