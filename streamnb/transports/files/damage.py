"""Signs that a table lost something before it got here. Such rows are well formed, so only a warning can tell of it."""

import re

from streamnb.errors import counted, shown
from streamnb.transports.files.rows import Row
from streamnb.transports.files.usual import Columns, Usual

_SCIENTIFIC = re.compile(r"\d(?:[.,]\d+)?[eE]\+\d+")
_SPREADSHEET_DIGITS = 15
_IDS_KEPT = 10_000
_PLACES_NAMED = 5


class RoundedIds:
    """A spreadsheet keeps 15 digits of a number, and may save only the 6 that it shows.

    >>> ids = RoundedIds("serial")
    >>> ids.see("8.96529E+19")
    >>> print(ids.warning()[:77])
    'serial' has 1 id such as '8.96529E+19', which a spreadsheet seems to have ro
    """

    def __init__(self, column: str) -> None:
        self._column = column
        self._scientific = 0
        self._example = ""
        self._zeroed = 0  # long ids with only zeros past the digits that a spreadsheet keeps
        self._different_zeroed: set[str] = set()
        self._some_are_whole = False

    def see(self, text: str) -> None:
        if "+" in text and _SCIENTIFIC.fullmatch(text):
            self._example = self._example if self._scientific else text
            self._scientific += 1
        elif len(text) > _SPREADSHEET_DIGITS and text.isdecimal():
            if text[_SPREADSHEET_DIGITS:].strip("0"):
                self._some_are_whole = True
            elif self._zeroed < _IDS_KEPT:
                self._zeroed += 1
                self._different_zeroed.add(text[:100])
                self._example = self._example or text

    def warning(self) -> str | None:
        have_merged = not self._some_are_whole and len(self._different_zeroed) <= self._zeroed / 2 and self._zeroed > 2
        if not (self._scientific or have_merged):
            return None
        ids = counted(self._scientific, "id") if self._scientific else "repeated ids"
        return (
            f"{shown(self._column)} has {ids} such as {shown(self._example)}, which a spreadsheet seems to have "
            "rounded. Rows that now share an id are one event under [feedback]. Export them again, with that column "
            "formatted as text"
        )


class StrayQuotes:
    """A lone quote, such as a ditto or an inch mark, opens a cell that swallows every row up to the next one."""

    def __init__(self, delimiter: str, usual: Usual) -> None:
        self._delimiter = delimiter
        self._usual = usual
        self._places: list[str] = []
        self._count = 0

    def see(self, row: Row, columns: Columns) -> None:
        """A row that runs over several lines."""
        lines = self._delimiter.join(row.cells).splitlines()[:100]
        alone = [[cell.strip() for cell in line.split(self._delimiter, len(columns))] for line in lines if line.strip()]
        rows = [cells for cells in alone if len(cells) == len(columns) and self._usual.any_fits(columns, cells)]
        if len(columns) > 1 and len(rows) > max(1, len(alone) / 2):
            self._count += 1
            if len(self._places) < _PLACES_NAMED:
                self._places.append(f"{row.first_line} to {row.last_line}")

    def warning(self) -> str | None:
        if not self._count:
            return None
        more = f" (and {self._count - _PLACES_NAMED:,} more places)" if self._count > _PLACES_NAMED else ""
        return (
            f"lines {', '.join(self._places)}{more} look like separate rows, but a quote on the first and one on the "
            'last make them a single row. If those are inch or ditto marks, remove them, or write 20" as "20"""'
        )
