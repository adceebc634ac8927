"""An event in the two forms by which it is searched. Each is one string, so that a search is a test for a substring.

>>> terms = terms_of({"author": "Bob", "site": {"ids": [7, 8.0]}})
>>> fact("author", "Bob") in terms.facts, fact("author", "bob") in terms.facts, fact("site.ids", "8") in terms.facts
(True, False, True)
>>> terms.words
'bob\\n7\\n8'
"""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple, cast
from zlib import crc32

from streamnb.schema.values import as_text, folded

_LONGEST_FACT = 64
_MOST_BLOOMED = 64  # more would set nearly every bit


class Terms(NamedTuple):
    words: str  # its values, without letter case
    facts: str  # each field with its exact value


def terms_of(event: Mapping[str, object]) -> Terms:
    words: list[str] = []
    facts: list[str] = []
    _gather(event, "", words, facts)
    return Terms(folded("\n".join(words)), "".join(facts) + "\n")


def fact(field: str, value: str) -> str:
    """Return what is among an event's `facts` if the field has this value, or is a list that holds it."""
    return f"\n{_name(field)}\t{_short(as_text(value) or '')}\n"


def bloom_of(facts: str) -> int:
    """Return a Bloom filter of some facts, in 63 bits. An index holds it, so a search need read few rows."""
    bloom = 0
    for hashed in map(crc32, facts.encode().split(b"\n", _MOST_BLOOMED + 1)[1:-1]):
        bloom |= 1 << hashed % 63 | 1 << (hashed >> 16) % 63
    return bloom if facts.count("\n") <= _MOST_BLOOMED + 1 else 2**63 - 1


def _gather(fields: Mapping[str, object], prefix: str, words: list[str], facts: list[str]) -> None:
    """Every alert comes this way, so numbers and plain texts are spared the calls that others need."""
    for name, value in fields.items():
        if type(value) is float or type(value) is int:
            text = short = repr(value).removesuffix(".0")
        elif type(value) is dict:
            _gather(value, f"{prefix}{name}.", words, facts)
            continue
        elif type(value) is list:
            for item in value:
                _gather({name: item}, prefix, words, facts)
            continue
        else:
            is_plain = type(value) is str and value.isascii() and "\0" not in value
            text = cast(str, value).strip() if is_plain else as_text(value) or ""
            short = _short(text)
        if text:
            words.append(text)
            facts.append(f"\n{_name(prefix + name)}\t{short}")


def _short(text: str) -> str:
    """A digest stands for a text that is long, or that could pass for a separator."""
    if len(text) <= _LONGEST_FACT and text.isprintable():
        return text
    return "\r" + hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()


_name = lru_cache(4096)(_short)
