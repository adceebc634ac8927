"""Backslash escapes, as MySQL, PostgreSQL's COPY, Hive and Spark write them in a table.

The `csv` module's `escapechar` keeps an escaped quote or separator in its cell, but reads `\\n` as the letter n. So
each escape is passed through it whole, and decoded afterwards.
"""

import re

ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_MEANINGS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "Z": "\x1a"}
_NULL = r"\N"


def protected(line: str) -> str:
    """Return a line from which `csv` makes cells that still hold their escapes."""
    return ESCAPE.sub(r"\\\\\\\1", line)


def decoded(cell: str) -> str:
    r"""
    >>> decoded(r"one\ntwo \"C:\\new\""), decoded(r"\N")
    ('one\ntwo "C:\\new"', '')
    """
    return "" if cell == _NULL else ESCAPE.sub(lambda escape: _MEANINGS.get(escape[1], escape[1]), cell)


class UnreadEscapes:
    """Notices escapes in a table that is read without them, unless another backslash shows that it has none."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._first: tuple[int, str] | None = None
        self._has_plain_backslash = False

    def see(self, line: int, cells: list[str]) -> None:
        text = self._delimiter.join(cells)
        if "\\" not in text:
            return
        text = self._delimiter.join(cell for cell in cells if not cell.startswith(('{"', '["', "[{")))  # JSON's own
        for escape in ESCAPE.finditer(text):
            if escape[1] in f'nrtN"{self._delimiter}':
                self._first = self._first or (line, escape[0].replace("\t", " and a tab"))
            elif escape[1] not in "\\'" and escape[1] not in _MEANINGS:
                self._has_plain_backslash = True

    def warning(self) -> str | None:
        if not self._first or self._has_plain_backslash:
            return None
        return (
            f"line {self._first[0]} has {self._first[1]}, which is read as it stands. If the export escapes with "
            "backslashes, add --backslash-escapes"
        )
