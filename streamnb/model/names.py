"""Labels and categories: what counts as one, and as the same one."""

import math
import numbers
import re
import unicodedata

import numpy as np

from streamnb.errors import EventError, shown

LONGEST_LABEL = 256
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def as_text(value: object) -> str | None:
    """A string, number or boolean as trimmed text, or None if it is missing. Raises ValueError on anything else."""
    if isinstance(value, str):
        value.encode()  # refuses half a surrogate pair
        return value.strip() or None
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
    raise ValueError("a string, number or boolean")


def label_text(value: object) -> str | None:
    try:
        text = as_text(value)
    except ValueError:
        raise EventError("bad_label", f"a label must be a string, number or boolean, not {shown(value)}") from None
    if text and len(text) > LONGEST_LABEL:
        raise EventError("bad_label", f"the label {shown(text)} is over {LONGEST_LABEL} characters long")
    return text


def folded(text: str) -> str:
    """Without letter case, and with one spelling for characters that Unicode has several ways to write."""
    return unicodedata.normalize("NFKC", text).casefold()


def class_key(label: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(label)
    return whole[1] if whole else folded(label)


def label_weight(value: object) -> float:
    """How many events a label stands for: 1 unless it says otherwise."""
    try:
        weight = float(as_text(value) or 1)
    except ValueError:
        weight = 0.0
    if not 1e-6 <= weight <= 1e9:
        raise EventError("bad_weight", f"a label's weight must be a number from 1e-6 to 1e9, not {shown(value)}")
    return weight
