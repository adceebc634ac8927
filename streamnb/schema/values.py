"""Single values: what counts as a number, a truth value, a label or an id, and when two of them are the same.

Each parser returns None for a missing value. A feature's parser raises ValueError with what it expected, such as
"a number", which the caller puts into a sentence that names the field.
"""

import hashlib
import math
import numbers
import re
import unicodedata
from decimal import Decimal

import numpy as np

from streamnb.errors import EventError, shown
from streamnb.schema.logical_types import from_mongodb

HUGE = 1e30  # sensors report faults as numbers like 9.9e37, so from here on a reading is missing, as NaN is
LONGEST_LABEL = 256
LONGEST_KEY = 40
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
_SURROGATE = re.compile("[\ud800-\udfff]")
_DIGEST = re.compile("\0[0-9a-f]{32}")
_NOT_AVAILABLE = frozenset({"", "na", "n/a"})
_TRUTH_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def trimmed(text: str) -> str:
    """Without the spaces, or the NULs, with which a fixed-width field is padded."""
    text = text.strip()
    if "\0" not in text:
        return text
    kept = re.sub(r"\s", "\0", text)
    return text[len(kept) - len(kept.lstrip("\0")) : len(kept.rstrip("\0"))]


def whole_characters(text: str) -> str:
    """With the replacement character for half a surrogate pair, which is what cutting a text leaves of an emoji."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def as_text(value: object) -> str | None:
    """A string, number or boolean as trimmed text.

    >>> as_text(" A7 "), as_text(7.0), as_text(True), as_text("")
    ('A7', '7', 'true', None)
    """
    if isinstance(value, str):
        return trimmed(whole_characters(value)) or None
    if value is None:
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real):
        number = float(value)
        if not math.isfinite(number):
            return None
        return str(int(number)) if number.is_integer() else repr(number)
    if (plain := from_mongodb(value)) is not value:
        return as_text(plain)
    raise ValueError("a string, number or boolean")


def reading(value: object) -> float | None:
    """A numeric feature's value.

    >>> reading("12.5"), reading("N/A"), reading(9.9e37)
    (12.5, None, None)
    """
    if value is None:
        return None
    if isinstance(value, str):
        value = trimmed(value)
        if value.casefold() in _NOT_AVAILABLE:
            return None
        try:
            number = float(value.replace("_", "?"))  # Python would read "1_0" as ten
        except ValueError:
            raise ValueError("a number") from None
    elif isinstance(value, Decimal | numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            return None
    elif (plain := from_mongodb(value, is_numeric=True)) is not value:
        return reading(plain)
    else:
        raise ValueError("a number")
    return number if abs(number) < HUGE else None


def truth(value: object) -> bool | None:
    try:
        text = as_text(value)
        return None if text is None else _TRUTH_WORDS[class_key(text)]
    except (KeyError, ValueError):
        raise ValueError("true or false, 1 or 0, yes or no") from None


def label_text(value: object) -> str | None:
    try:
        text = as_text(value)
    except ValueError:
        raise EventError("bad_label", f"a label must be a string, number or boolean, not {shown(value)}") from None
    if text and len(text) > LONGEST_LABEL:
        raise EventError("bad_label", f"the label {shown(text)} is over {LONGEST_LABEL} characters long")
    return text


def label_weight(value: object) -> float | None:
    """How many events a label says that it stands for, or None if it does not say."""
    if value is None or (isinstance(value, str) and not trimmed(value)):
        return None
    try:
        weight = float(as_text(value) or "nan")
    except ValueError:
        weight = math.nan
    if not 1e-6 <= weight <= 1e9:
        raise EventError("bad_weight", f"a label's weight must be a number from 1e-6 to 1e9, not {shown(value)}")
    return weight


def folded(text: str) -> str:
    """Without letter case, and with one spelling for characters that Unicode has several ways to write."""
    return unicodedata.normalize("NFKC", text).casefold()


def class_key(label: str) -> str:
    """Labels with the same key are one class.

    >>> class_key("Spam") == class_key("SPAM"), class_key("1.0") == class_key("1")
    (True, True)
    """
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else folded(label)


def _key_text(key: bytes) -> str:
    """In a binary key, such as a big-endian integer, a zero byte is no padding."""
    text = key.decode(errors="backslashreplace")
    unpadded = text.rstrip("\0")
    is_text = unpadded.isprintable() and key.startswith(unpadded.encode()) and unpadded == unpadded.strip() != ""
    return unpadded if is_text else text.strip()


def is_digest(key: str) -> bool:
    """Whether a `ledger_key` stands for a long id."""
    return _DIGEST.fullmatch(key) is not None


def ledger_key(identifier: object, record_key: bytes | None) -> str:
    """An event's id as the ledger knows it. A long one becomes a digest, so that the ledger's memory is bounded."""
    try:
        text = as_text(identifier) or _key_text(record_key or b"")
    except ValueError:
        raise EventError("bad_id", f"an id must be a string or a number, not {shown(identifier)}") from None
    if isinstance(identifier, float) and abs(identifier) > 2**53:
        raise EventError("bad_id", "this id has more digits than a JSON number keeps; send it as a string")
    if not text:
        raise EventError("missing_id", "with [feedback], each event needs an id field or a record key")
    if len(text) <= LONGEST_KEY:
        return text
    return "\0" + hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
