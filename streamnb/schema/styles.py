"""As much of CSS as it takes to tell whether text can be seen.

Style sheets count by their simple selectors (`p`, `.note`, `p.note`, `#top`), outside any `@media`. Only the few
properties that can hide text are kept, so an element costs no more than its own length, however long the sheets are.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_BOX_SIZES = ("height", "max-height", "width", "max-width")
_OFFSETS = ("left", "top", "margin-left", "margin-top", "text-indent")
_PROPERTIES = frozenset(
    {"display", "visibility", "opacity", "font-size", "color", "background", "overflow", "clip", "transform"}
).union(_BOX_SIZES, _OFFSETS, ["position"])
_SYNONYMS = {
    "background-color": "background",
    "background-image": "background",
    "font": "font-size",
    "overflow-x": "overflow",
    "overflow-y": "overflow",
}
_PIXELS_PER_UNIT = {"": 1, "px": 1, "pt": 4 / 3, "pc": 16, "in": 96, "cm": 37.8, "mm": 3.78, "rem": 16}
_USUAL_PIXELS = 16
_LEGIBLE_PIXELS = 3
_OFF_SCREEN_PIXELS = -500
_FAINTEST = 0.05  # an opacity, or the difference of two colours as a share of the greatest

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->", re.DOTALL)
_BRACE = re.compile(r"([{}])")
_LENGTH = re.compile(r"(?:^|\s)([-+]?(?:\d{1,9}(?:\.\d{1,9})?|\.\d{1,9}))([a-z]{0,4}|%)(?=[\s/]|$)")
_NOTHING_LEFT = re.compile(r"scale[xy]?\(\s*+0[.0]*+\s*+[,)]|rect\((?:\s*+[01](?:px)?\b\s*+,?){4}\)")
_HEX = re.compile(r"#?([0-9a-f]{6}|[0-9a-f]{3})")
_RGB = re.compile(r"rgba?\(\s*+(\d{1,3})[\s,]++(\d{1,3})[\s,]++(\d{1,3})\s*+(?:[,/]\s*+1\s*+)?\)")
_TRANSPARENT = re.compile(r"transparent|#[0-9a-f]{3}0|#[0-9a-f]{6}00|(?:rgb|hsl)a?\((?:[^,]*+,){3}\s*+0[.0]*+\s*+\)")
_NAMED_COLOURS = {"white": "#fff", "black": "#000"}
_LONGEST_VALUE = 200


class _Declaration(NamedTuple):
    """Of two for one property, the greater wins."""

    is_important: bool
    specificity: int
    position: int
    value: str


class Look(NamedTuple):
    """How an element shows its text. Only `is_gone` cannot be undone by an element within it."""

    is_gone: bool = False
    is_invisible: bool = False
    font_pixels: float = _USUAL_PIXELS
    colour: str = "black"
    background: str = "white"

    def shown(self, text: str) -> str:
        """Return the text, or a gap where it takes up room unseen, or nothing."""
        if self.is_gone:
            return ""
        if self.font_pixels < _LEGIBLE_PIXELS:
            return " " if text.isspace() else ""  # mail is laid out with no font size between its boxes
        return " " if self.is_invisible or _blend(self.colour, self.background) else text

    def styled(self, style: dict[str, str]) -> "Look":
        """Return the look of a child that has this style."""
        return _styled(self, tuple(style.items())) if style else self


class StyleSheet:
    """
    >>> sheet = StyleSheet([".a, #b { display: none } @media print { p { color: red } }"])
    >>> sheet.style("p", {"class": "a"}), sheet.style("p", {"id": "b", "style": "DISPLAY: block"})
    ({'display': 'none'}, {'display': 'block'})
    """

    def __init__(self, sheets: Iterable[str]) -> None:
        self._rules: dict[str, dict[str, _Declaration]] = defaultdict(dict)  # by selector
        parts = _BRACE.split(_COMMENT.sub(" ", "".join(sheets)) + "}")
        depth = 0
        for position in range(1, len(parts), 2):
            if parts[position] == "{" and not depth and parts[position + 2] == "}":
                self._add_rule(parts[position - 1].rpartition(";")[2], parts[position + 1], position)
            depth = depth + 1 if parts[position] == "{" else max(depth - 1, 0)

    def style(self, name: str, attributes: dict[str, str]) -> dict[str, str]:
        """Return the value of each property that is set for an element."""
        found = _declarations(attributes["style"]) if "style" in attributes else {}
        if self._rules:
            classes = [f".{each}" for each in attributes.get("class", "").split()]
            own = [*classes, f"#{attributes.get('id')}"]
            for selector in [name, *own, *(name[:_LONGEST_VALUE] + each for each in own)]:
                _cascade(found, self._rules.get(selector, {}))
        return {key: declaration.value for key, declaration in found.items()}

    def _add_rule(self, selectors: str, block: str, position: int) -> None:
        declared = _declarations(block)
        for selector in map(str.strip, selectors.split(",")):
            specificity = 100 * ("#" in selector) + 10 * ("." in selector) + selector[:1].isalpha()
            ranked = {key: each._replace(specificity=specificity, position=position) for key, each in declared.items()}
            _cascade(self._rules[selector], ranked)


def _declarations(block: str) -> dict[str, _Declaration]:
    """Parse a block, with the specificity of a `style` attribute."""
    found: dict[str, _Declaration] = {}
    for position, declaration in enumerate(_COMMENT.sub(" ", block).lower().split(";")):
        name, _, rest = declaration.partition(":")
        name = _SYNONYMS.get(name.strip(), name.strip())
        value, _, priority = rest.partition("!")
        if name in _PROPERTIES and (value := value.strip()[:_LONGEST_VALUE]):
            _cascade(found, {name: _Declaration(priority.strip() == "important", 1000, position, value)})
    return found


def _cascade(found: dict[str, _Declaration], more: dict[str, _Declaration]) -> None:
    for name, declaration in more.items():
        found[name] = max(found.get(name, declaration), declaration)


@lru_cache(1024)
def _styled(parent: Look, declared: tuple[tuple[str, str], ...]) -> Look:
    style = dict(declared)
    background = style.get("background", "none")
    colour = style.get("color", "inherit")
    return Look(
        parent.is_gone or _removes(style),
        {"hidden": True, "collapse": True, "visible": False}.get(style.get("visibility", ""), parent.is_invisible),
        _pixels(style.get("font-size", "inherit"), parent.font_pixels, _USUAL_PIXELS),
        parent.colour if colour == "inherit" else colour,
        parent.background if background in ("none", "inherit") or _TRANSPARENT.fullmatch(background) else background,
    )


def _removes(style: dict[str, str]) -> bool:
    """Whether the style hides an element with all that is in it."""

    def least(names: Iterable[str]) -> float:
        return min(_pixels(style.get(name, ""), _USUAL_PIXELS, _USUAL_PIXELS) for name in names)

    is_placed = style.get("position") in ("absolute", "fixed", "relative")
    return (
        style.get("display") == "none"
        or _pixels(style.get("opacity", ""), 1, 1) <= _FAINTEST
        or (style.get("overflow", "visible") != "visible" and least(_BOX_SIZES) <= 1)
        or least(_OFFSETS if is_placed else _OFFSETS[2:]) <= _OFF_SCREEN_PIXELS
        or any(_NOTHING_LEFT.match(style.get(name, "")) for name in ("transform", "clip"))
    )


def _pixels(value: str, inherited: float, otherwise: float) -> float:
    """Return the length that a value gives. In the `font` shorthand that is the first with a unit, or a zero."""
    if value in ("", "inherit"):
        return inherited
    lengths = _LENGTH.findall(value)
    for number, unit in lengths:
        if unit or len(lengths) == 1 or not float(number):
            relative = {"em": inherited, "ex": inherited / 2, "%": inherited / 100}
            return float(number) * _PIXELS_PER_UNIT.get(unit, relative.get(unit, _USUAL_PIXELS))
    return otherwise


@lru_cache(1024)
def _blend(colour: str, background: str) -> bool:
    """Whether text of one colour is lost on the other."""
    if colour == background or _TRANSPARENT.fullmatch(colour):
        return True
    gaps = [abs(one - other) for one, other in zip(_channels(colour), _channels(background))]
    return bool(gaps) and max(gaps) <= 255 * _FAINTEST


def _channels(colour: str) -> list[int]:
    """Return red, green and blue, or nothing if they are not known."""
    if match := _HEX.fullmatch(_NAMED_COLOURS.get(colour, colour)):
        return list(bytes.fromhex(match[1])) if len(match[1]) == 6 else [17 * int(digit, 16) for digit in match[1]]
    return list(map(int, match.groups())) if (match := _RGB.fullmatch(colour)) else []
