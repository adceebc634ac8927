"""What stands for a group or an id in the past: a digest, which is short, and holds nobody's name."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from streamnb.codecs.digests import digests
from streamnb.compiled import Array
from streamnb.schema.events import EventBatch
from streamnb.schema.values import as_text, folded

NONE = 0  # the digest of no text


def text_of(value: object) -> str:
    """Return a field's value as text, or "" if it is missing or is no single value."""
    with suppress(ValueError):
        return as_text(value) or ""
    return ""


def group_names(events: EventBatch, rows: Sequence[int], per: Sequence[str]) -> list[str]:
    """Name each row's group. Groups are compared as categories are, and one that lacks all the fields is "".

    >>> events = EventBatch([{"line": " A ", "head": 7.0}, {"line": "a", "head": "7"}, {}])
    >>> group_names(events, range(3), ["line", "head"])
    ['a\\x1f7', 'a\\x1f7', '']
    """
    columns = [
        [
            each.lower() if type(each) is str and each.isascii() and each.isalnum() else folded(text_of(each))
            for each in events.reached_at(rows, name)
        ]
        for name in per
    ]
    if len(columns) < 2:
        return columns[0] if columns else [""] * len(rows)
    return ["\x1f".join(parts) if any(parts) else "" for parts in zip(*columns)]


def digests_of(texts: Sequence[str]) -> Array:
    found = digests(texts, [b"{}"] * len(texts))
    return found if all(texts) else np.where(list(map(bool, texts)), found, NONE)
