"""A mail's bytes as text, whatever character set it claims."""

import re
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from encodings import normalize_encoding
from encodings.aliases import aliases

from streamnb.schema.values import whole_characters

# Only these are looked up. Python's other codecs are no character sets, and it remembers each name that it misses.
_KNOWN = {name for name in aliases.values() if not name.endswith("_codec")} - {"rot_13", "mbcs"} | {"koi8_u"}
# Mail programs say the first when they mean the second.
_WIDER = {
    "latin_1": "cp1252",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "euc_kr": "cp949",
    "shift_jis": "cp932",
    "windows_874": "cp874",
    "iso_8859_8_i": "iso8859_8",
}
_LONGEST_NAME = 40
_ENCODED_WORD = r"=\?[!->@-~]{1,40}+\?[bBqQ]\?[ ->@-~]*+\?="
# The library's own search for these is quadratic, so it is given nothing else.
_ENCODED_WORDS = re.compile(rf"{_ENCODED_WORD}(?:[ \t]*+{_ENCODED_WORD})*+")


def decoded(data: bytes, charset: str | None) -> str:
    r"""Decode text. With no known character set it is UTF-8 if it can be, and else Windows-1252.

    >>> decoded(b"\xf0\xd2\xc9\xda", "KOI8-R"), decoded(b"caf\xe9", "us-ascii"), decoded(b"caf\xc3\xa9", "punycode")
    ('Приз', 'café', 'café')
    """
    name = normalize_encoding((charset or "")[:_LONGEST_NAME].partition("*")[0].lower())
    name = aliases.get(name, name)
    if name != "ascii" and (name in _KNOWN or name in _WIDER):
        with suppress(LookupError, RuntimeError):  # ISO 2022's decoders raise the latter on some escapes
            return whole_characters(data.decode(_WIDER.get(name, name), "replace"))
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def header_text(value: str, charset: str | None) -> str:
    """Decode a header as the parser gave it. Bytes outside its encoded words are UTF-8, or else in `charset`.

    >>> header_text("Re: =?utf-8?q?caf=C3?= =?utf-8?b?qQ==?= at  ten", None)
    'Re: café at ten'
    """
    if not value.isascii():
        data = value.encode("ascii", "surrogateescape")
        try:
            value = data.decode()
        except UnicodeDecodeError:
            value = decoded(data, charset)
    return " ".join(_ENCODED_WORDS.sub(_decoded_words, value).split())


def _decoded_words(words: re.Match[str]) -> str:
    try:
        pieces = decode_header(words[0])
    except HeaderParseError:
        return words[0]
    return "".join(data if isinstance(data, str) else decoded(data, charset) for data, charset in pieces)
