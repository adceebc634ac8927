"""JSON as producers really write it, which is not always legal."""

import codecs
import math
import re

import orjson

from streamnb.errors import EventError

_MAY_BE_INFINITE = re.compile(rb"NaN|Infinity|[eE]\+?\d{3}|(?<!\d)\d{309}")
_STRING_OR_NUMBER = re.compile(
    rb'"(?:[^"\\]++|\\.)*+"?|(-?(?:NaN|Infinity|(?<![\d.])(?:\d{309,}+|\d++(?:\.\d++)?[eE]\+?\d{3,}+)))', re.DOTALL
)
# What is left of a character when a text is cut to a length. The first group is what must stay as it is.
_HALF_CHARACTER = re.compile(
    rb"(\\\\|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})"
    rb"|\\u[dD][89a-fA-F][0-9a-fA-F]{2}|\xed[\xa0-\xbf][\x80-\xbf]"  # a surrogate, escaped or not
    # The first bytes of a character, at the end of a string. One alone could be a letter in another encoding.
    rb'|(?:\xf0[\x80-\xbf]{0,2}|[\xe0-\xef][\x80-\xbf]|(?<=[\x80-\xbf])[\xc2-\xef])(?=\.{0,3}")'
)


def loads(value: bytes, infinity: bytes = b"null") -> object:
    r"""NaN is read as null, Infinity as the JSON `infinity`, and half a character as the replacement character.

    >>> loads(rb'[NaN, -Infinity, "NaN", "prize \ud83d"]')
    [None, None, 'NaN', 'prize �']
    """

    def legal(match: re.Match[bytes]) -> bytes:
        if not match[1] or math.isfinite(float(match[1])):
            return match[0]
        return b"null" if match[1].endswith(b"NaN") else infinity

    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        value = value.removeprefix(codecs.BOM_UTF8)
    if may_hold_infinity(value):
        value = _STRING_OR_NUMBER.sub(legal, value)
    value = _HALF_CHARACTER.sub(lambda match: match[1] or rb"\ufffd", value)
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError as error:
        raise EventError("bad_json", f"not valid JSON: {error.msg} (at character {error.pos + 1})") from None


def may_hold_infinity(value: bytes) -> bool:
    return _MAY_BE_INFINITE.search(value) is not None
