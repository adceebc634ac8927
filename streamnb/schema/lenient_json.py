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
_ENCODING_REMEDY = "Send UTF-8, or name a file's encoding with --encoding"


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
        mended = value = value.removeprefix(codecs.BOM_UTF8)
    if may_hold_infinity(value):
        mended = _STRING_OR_NUMBER.sub(legal, value)
    try:
        return orjson.loads(_HALF_CHARACTER.sub(lambda match: match[1] or rb"\ufffd", mended))
    except orjson.JSONDecodeError:
        raise EventError("bad_json", _fault(value)) from None


def _fault(value: bytes) -> str:
    """Say why a value cannot be read, and where. What `loads` forgives is blanked, so that no place moves."""
    if value.startswith(b"\x1f\x8b"):
        return "not JSON, but gzip data"
    if value.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"{\0", b"\0{\0")):
        return f"not UTF-8, but UTF-16. {_ENCODING_REMEDY}"
    value = _HALF_CHARACTER.sub(lambda match: match[1] or b"?" * len(match[0]), value)
    value = _STRING_OR_NUMBER.sub(lambda match: b"0".ljust(len(match[0])) if match[1] else match[0], value)
    try:
        orjson.loads(value.decode())
    except UnicodeDecodeError as error:
        found = f"byte {error.start + 1} is 0x{value[error.start]:02X}"
        return f"not UTF-8: {found}, as in Latin-1 or Windows-1252 text. {_ENCODING_REMEDY}"
    except orjson.JSONDecodeError as error:
        return f"not valid JSON: {error.msg} (at character {error.pos + 1})"
    return "not valid JSON"


def may_hold_infinity(value: bytes) -> bool:
    return _MAY_BE_INFINITE.search(value) is not None
