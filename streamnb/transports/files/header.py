"""Finding a table's header, and matching its names to the config's, whatever their letter case or padding."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from streamnb.errors import InputError, shown
from streamnb.settings import did_you_mean
from streamnb.transports.files.rows import MAX_CELLS, Dialect

MAX_COLUMNS = 100_000
_MAX_NAME_CHARACTERS = 256
_GAPS = re.compile(r"[\s_-]+")


class Header(NamedTuple):
    line: int  # 0 if the file has none
    dialect: Dialect
    cells: list[str]


class Names:
    """The config's field names, of which some may be patterns with `*`."""

    def __init__(self, names: list[str]) -> None:
        self.wanted = names
        self._exact = set(names)
        self._loose = {_loose(name): name for name in reversed(names) if "*" not in name}
        self._patterns = [
            (parts, re.compile("(.*?)".join(map(re.escape, parts)), re.IGNORECASE))
            for parts in (name.split("*") for name in names if "*" in name)
        ]

    def configured(self, cell: str) -> str | None:
        """The config's spelling of a column's name."""
        if cell in self._exact:
            return cell
        if not 0 < len(cell) <= _MAX_NAME_CHARACTERS:
            return None
        if name := self._loose.get(_loose(cell)):
            return name
        for parts, pattern in self._patterns:
            if match := pattern.fullmatch(cell):
                return "".join(part + wild for part, wild in zip(parts, [*match.groups(), ""]))
        return None

    def likeness(self, cells: list[str]) -> "Likeness":
        found = set(filter(None, map(self.configured, cells)))
        return Likeness(len(found & self._exact), len(found), sum(map(bool, cells)))

    def columns(self, header: list[str]) -> list[str | None]:
        """Each column's field name. A column with no name, or a repeat of one that is not needed, has none."""
        spelled = set(header)
        taken: set[str | None] = set()
        columns = []
        for cell in header:
            name = self.configured(cell)
            if name != cell and name in spelled:  # another column has exactly that name
                name = None
            if name and name in taken:
                raise InputError(f"two columns are named {shown(name)}; rename one")
            if not name and cell and cell not in taken:
                name = cell
            columns.append(name)
            taken.add(name)
        return columns


class Likeness(NamedTuple):
    """How much a row looks like the header. An earlier field outweighs the later ones."""

    exact_names: int
    names: int  # with those that fit a pattern
    filled_cells: int


def find_header(lines: list[str], dialects: list[Dialect], names: Names) -> Header:
    """The line, and the delimiter, that give most of the config's names. The earliest wins a tie."""
    best = max(_candidates(lines, dialects), key=lambda each: names.likeness(each.cells), default=None)
    if best is None or not any(best.cells):
        raise InputError("the file is empty")
    if len(best.cells) > MAX_COLUMNS:
        raise InputError(f"line {best.line} has over {MAX_COLUMNS:,} columns, which is the most that a table may have")
    if not names.likeness(best.cells).names:
        widest = max((each.cells for each in _candidates(lines[:5], dialects)), key=len, default=[])
        cells = [cell[:_MAX_NAME_CHARACTERS] for cell in widest]
        hints = "".join(did_you_mean(name, cells) for name in names.wanted[:20])
        raise InputError(
            f"no header row names a column {' or '.join(map(shown, names.wanted[:3]))}{hints}; the file begins "
            f"{', '.join(map(shown, cells[:8]))}. If it has no header, name its columns with --columns"
        )
    return best


def given_header(lines: list[str], dialects: list[Dialect], columns: list[str]) -> Header:
    """For a file with no header: the delimiter that gives most rows as many cells as there are columns."""

    def rows_that_fit(dialect: Dialect) -> int:
        with suppress(csv.Error):
            rows = dialect.parse(_narrowed(line, dialect) for line in lines)
            return sum(len(cells) == len(columns) for cells in rows)
        return 0

    return Header(0, max(dialects, key=rows_that_fit), columns)


def _candidates(lines: list[str], dialects: list[Dialect]) -> Iterator[Header]:
    for number, line in enumerate(lines, 1):
        for dialect in dialects:
            with suppress(csv.Error):
                cells = next(dialect.parse([_narrowed(line, dialect)]))
                yield Header(number, dialect, cells[: MAX_COLUMNS + 1])


def _narrowed(line: str, dialect: Dialect) -> str:
    """No more of a line than is safe to split into cells."""
    return dialect.delimiter.join(line.split(dialect.delimiter, MAX_CELLS)[:MAX_CELLS])


def _loose(name: str) -> str:
    return _GAPS.sub(" ", unicodedata.normalize("NFKC", name)).strip(" \ufeff").casefold()
