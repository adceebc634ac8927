"""The values that a config's `missing` lists: codes such as -9999, and words such as "#N/A"."""

import numbers
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np

from streamnb.schema.values import class_key, trimmed

_LONGEST = 1000  # a longer text is not worth folding to find out


class Placeholders:
    """A word is matched as a label is. A code is matched as a number or as text, whichever way it is sent.

    >>> listed = Placeholders([-9999, "#N/A"], is_numeric=True)
    >>> [listed.holds(value) for value in (-9999.0, "-9.999e3", " #n/a ", 12.5, True)]
    [True, True, True, False, False]
    """

    def __init__(self, listed: Iterable[str | float], is_numeric: bool) -> None:
        """Unless the feature `is_numeric`, the text "007" is not the code 7."""
        self._words = {class_key(trimmed(str(each))) for each in listed}
        self._longest = max(map(len, self._words), default=0)
        self.codes: set[float] = set()
        for word in self._words:
            with suppress(ValueError):
                self.codes.add(float(word))
        self._reads_numbers = is_numeric and bool(self.codes)

    def holds(self, value: object) -> bool:
        if type(value) is float or type(value) is int:
            return value in self.codes
        if isinstance(value, str):
            if len(value) > _LONGEST:
                return False
            text = trimmed(value)
            if self._reads_numbers:
                with suppress(ValueError):
                    return float(text) in self.codes
            return class_key(text) in self._words
        if isinstance(value, Decimal | numbers.Real) and not isinstance(value, bool):
            return float(value) in self.codes
        return False

    def among(self, texts: Iterable[str]) -> set[str]:
        """Those that it holds. Folding and trimming cannot shorten most texts, so a long one needs no closer look."""
        longest = _LONGEST if self._reads_numbers else self._longest
        doubtful = (
            text
            for text in texts
            if len(text) <= longest or not text.isascii() or text[0] <= " " or text[-1] <= " " or text[-1] == "0"
        )
        return set(filter(self.holds, doubtful))

    def without(self, items: object) -> object:
        """A list with None for each placeholder. Anything else, or a list with none, is given back itself."""
        if isinstance(items, list | tuple | np.ndarray) and any(map(self.holds, items)):
            return [None if self.holds(item) else item for item in items]
        return items
