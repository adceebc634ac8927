"""What a table's cells usually look like, as its first rows show it. Rows that are no data stand out against that."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from streamnb.transports.files import decimals

Columns = Sequence[str | None]  # each column's field name

_EDGE_COLUMNS = 100  # of a wide table, only this many at each end are looked at
_SHAPE_CHARACTERS = 40
_DIGITS = re.compile(r"\d+")


def is_number(cell: str) -> bool:
    return len(cell) <= _SHAPE_CHARACTERS and bool(decimals.readings(cell) or decimals.quantity(cell))


class Usual:
    """A cell *fits* its column if it is a number among numbers, or has a shape that recurs there.

    >>> usual = Usual(["id", "weight"], [["p-1", "490.5"], ["p-22", "512"]], numeric=[])
    >>> usual.fits("id", "p-333"), usual.fits("id", "Total"), usual.fits("weight", "1e3"), usual.fits("weight", "g")
    (True, False, True, False)
    """

    def __init__(self, columns: Columns, rows: Iterable[list[str]], numeric: Iterable[str]) -> None:
        """`numeric` are the columns that hold numbers by the config, whatever the rows show."""
        self._shapes: dict[str, Counter[str]] = defaultdict(Counter)
        numbers: Counter[str] = Counter()
        for cells in rows:
            if len(columns) == 1 or any(cells[1:]):  # a lone cell may be a title
                for name, cell in filled(columns, cells):
                    self._shapes[name][_shape(cell)] += 1
                    numbers[name] += is_number(cell)
        self.numeric = {*numeric, *(name for name, count in numbers.items() if 2 * count > self._shapes[name].total())}

    def fits(self, name: str, cell: str) -> bool:
        if name in self.numeric:
            return is_number(cell)
        return self._shapes[name][_shape(cell)] > 1

    def any_fits(self, columns: Columns, cells: list[str]) -> bool:
        return any(self.fits(name, cell) for name, cell in filled(columns, cells))

    def has_word_for_number(self, columns: Columns, cells: list[str]) -> bool:
        """A placeholder is no such word, since rows of data have those."""
        return any(
            name in self.numeric and not is_number(cell) and not decimals.is_placeholder(cell)
            for name, cell in filled(columns, cells)
        )

    def is_free_text(self, name: str | None) -> bool:
        """Whether anything at all could be one of the column's cells."""
        if name is None or name in self.numeric:
            return False
        shapes = self._shapes[name]
        return not shapes or 4 * sum(" " in shape for shape, count in shapes.items() if count == 1) > shapes.total()


def filled(columns: Columns, cells: list[str]) -> Iterator[tuple[str, str]]:
    """A row's cells that are not empty, each after its column's name."""
    pairs = list(zip(columns, cells))
    del pairs[_EDGE_COLUMNS:-_EDGE_COLUMNS]
    return ((name, cell) for name, cell in pairs if name and cell)


def _shape(cell: str) -> str:
    return _DIGITS.sub("9", cell[:_SHAPE_CHARACTERS]).casefold()
