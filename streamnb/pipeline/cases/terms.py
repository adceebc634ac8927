"""An event in the two forms by which it is searched. Each is one string, so that a search is a test for a substring.

>>> terms = terms_of({"author": "Bob", "site": {"ids": [7, 8.0]}})
>>> fact("author", "Bob") in terms.facts, fact("author", "bob") in terms.facts, fact("site.ids", "8") in terms.facts
(True, False, True)
>>> terms.words
'bob\\n7\\n8'
"""

import hashlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streamnb.schema.values import as_text, folded

_LONGEST_FACT = 64


class Terms(NamedTuple):
    words: str  # its values, without letter case
    facts: str  # each field with its exact value


def terms_of(event: Mapping[str, object]) -> Terms:
    found = list(_leaves(event, ""))
    facts = "".join([f"\n{_short(name)}\t{_short(text)}" for name, text in found])
    return Terms(folded("\n".join([text for _, text in found])), f"{facts}\n")


def fact(field: str, value: str) -> str:
    """Return what is among an event's `facts` if the field has this value, or is a list that holds it."""
    return f"\n{_short(field)}\t{_short(as_text(value) or '')}\n"


def _leaves(fields: Mapping[str, object], prefix: str) -> Iterator[tuple[str, str]]:
    for name, value in fields.items():
        for item in value if type(value) is list else (value,):
            if type(item) is dict:
                yield from _leaves(item, f"{prefix}{name}.")
            elif type(item) is list:
                yield from _leaves({name: item}, prefix)
            elif text := repr(item).removesuffix(".0") if type(item) is float else as_text(item):
                yield prefix + name, text


def _short(text: str) -> str:
    """A digest stands for a text that is long, or that could pass for a separator."""
    if len(text) <= _LONGEST_FACT and text.isprintable():
        return text
    return "\r" + hashlib.blake2b(text.encode(errors="replace"), digest_size=12).hexdigest()
