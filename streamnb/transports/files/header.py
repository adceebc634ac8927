"""Finding a table's header, and matching its names to the config's, whatever their letter case or padding."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from streamnb.errors import InputError, shown
from streamnb.sections import did_you_mean
from streamnb.transports.files.decimals import is_placeholder, readings
from streamnb.transports.files.rows import MAX_CELLS, Dialect

MAX_COLUMNS = 100_000
_MAX_NAME_CHARACTERS = 256
_WORD = re.compile(r"[^\W\d]")
_GAPS = re.compile(r"[\s_-]+")


class Header(NamedTuple):
    line: int  # 0 if the file has none
    dialect: Dialect
    cells: list[str]
    titles: frozenset[str] = frozenset()  # how the lines above it begin
    stacked: Sequence[list[str]] = ()  # its rows, if it has several


class Names:
    """The config's field names, of which some may be patterns with `*`. With none, a header is a row of words."""

    def __init__(self, names: list[str]) -> None:
        self.wanted = names
        self._exact = set(names)
        self._loose = {loose(name): name for name in reversed(names) if "*" not in name}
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
        if name := self._loose.get(loose(cell)):
            return name
        for parts, pattern in self._patterns:
            if match := pattern.fullmatch(cell):
                return "".join(part + wild for part, wild in zip(parts, [*match.groups(), ""]))
        return None

    def likeness(self, cells: list[str]) -> "Likeness":
        filled = sum(map(bool, cells))
        if not self.wanted:
            words = {cell for cell in cells if _WORD.match(cell) and not is_placeholder(cell)}
            is_header = 2 * len(words) > filled and not any(map(readings, filter(None, cells)))
            is_unsplit = filled == 1 and any(map(readings, "".join(cells).split()[:100]))
            return Likeness(0, len(words) if is_header and not is_unsplit else 0, 0)
        found = set(filter(None, map(self.configured, cells)))
        return Likeness(len(found & self._exact), len(found), filled)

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
    """The line, and the delimiter, that give most of the config's names. The earliest wins a tie.

    Any sentence splits at spaces, so those count only if they give more names, and the rows below bear them out.
    """
    rows = list(candidates(lines, [dialect for dialect in dialects if not dialect.gap]))
    best = likeliest(rows, names)
    found = names.likeness(best.cells).names if best else 0
    misfit = None
    for dialect in [dialect for dialect in dialects if dialect.gap]:
        spaced_rows = list(candidates(lines, [dialect]))
        spaced = likeliest(spaced_rows, names)
        if spaced and names.likeness(spaced.cells).names > found:
            if spaced.cells[0] == "#":  # as NumPy and gnuplot mark a header
                unmarked = spaced._replace(cells=spaced.cells[1:])
                spaced = spaced if _first_misfit(unmarked, spaced_rows) else unmarked
            if not (reason := _first_misfit(spaced, spaced_rows)):
                return _checked(spaced, spaced_rows)
            misfit = misfit or reason
    if best is None or not any(best.cells):
        raise InputError("the file is empty")
    if not found:
        raise no_header(max((row.cells for row in rows if row.line <= 5), key=len, default=[]), names, misfit)
    return _checked(best, rows)


def likeliest(rows: Iterable[Header], names: Names) -> Header | None:
    return max(rows, key=lambda row: names.likeness(row.cells), default=None)


def with_titles(header: Header, rows: list[Header]) -> Header:
    above = [row.cells for row in rows if row.line < header.line and row.dialect == header.dialect]
    return header._replace(titles=frozenset(cells[0] for cells in above if cells and cells[0]))


def no_header(first_row: list[str], names: Names, misfit: str | None = None) -> InputError:
    cells = [cell[:_MAX_NAME_CHARACTERS] for cell in first_row[:MAX_COLUMNS]]
    words = cells[0].split() if len(cells) == 1 else []
    hints = "".join(did_you_mean(name, cells + words) for name in names.wanted[:20])
    wanted = f"names a column {' or '.join(map(shown, names.wanted[:3]))}" if names.wanted else "was found"
    return InputError(
        f"no header row {wanted}{hints}; the file begins "
        f"{', '.join(map(shown, cells[:8]))}. {f'{misfit}. ' if misfit else ''}"
        "If it has no header, name its columns with --columns"
    )


def given_header(lines: list[str], dialects: list[Dialect], columns: list[str]) -> Header:
    """For a file with no header: the delimiter that gives most rows as many cells as there are columns."""
    best = Header(0, dialects[0], numbered(columns, len(columns)))
    most = 0
    for dialect in dialects:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            widths.update(len(cells) for cells in dialect.parse(_narrowed(line, dialect) for line in lines) if cells)
        usual = max(widths, key=widths.__getitem__, default=0)
        cells = numbered(columns, min(usual, MAX_COLUMNS))
        fitting = widths[len(cells)] if len(cells) > 1 else 0
        if fitting > most and (not dialect.gap or 2 * fitting > widths.total()):
            best = Header(0, dialect, cells)
            most = fitting
    return best


def numbered(columns: list[str], width: int) -> list[str]:
    """The first name with a `*` stands for as many columns as the others leave.

    >>> numbered(["id", "s*", "label"], 5)
    ['id', 's1', 's2', 's3', 'label']
    """
    for index, name in enumerate(columns):
        if "*" in name:
            many = [name.replace("*", str(number + 1), 1) for number in range(max(width - len(columns) + 1, 1))]
            return [*columns[:index], *many, *columns[index + 1 :]]
    return columns


def _checked(header: Header, rows: list[Header]) -> Header:
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(
            f"line {header.line} has over {MAX_COLUMNS:,} columns, which is the most that a table may have"
        )
    return with_titles(header, rows)


def _first_misfit(header: Header, rows: list[Header]) -> str | None:
    """Unless at least half of the rows are as wide as a header, a sentence about one that is not."""
    others = [row for row in rows if row.line != header.line and row.cells and not row.cells[0].startswith("#")]
    others.sort(key=lambda row: row.line < header.line)  # a title is the least telling
    misfits = [row for row in others if len(row.cells) != len(header.cells)]
    if 2 * len(misfits) <= len(others):
        return None
    return (
        f"Split at spaces, line {header.line} has {len(header.cells)} names but line {misfits[0].line} has "
        f"{len(misfits[0].cells)} cells; a cell with a space in it needs quotes"
    )


def candidates(lines: list[str], dialects: list[Dialect]) -> Iterator[Header]:
    """Yield each line, in each dialect, as the header that it may be."""
    for number, line in enumerate(lines, 1):
        for dialect in dialects:
            with suppress(csv.Error):
                cells = next(dialect.parse([_narrowed(line, dialect)]))
                yield Header(number, dialect, cells[: MAX_COLUMNS + 1])


def _narrowed(line: str, dialect: Dialect) -> str:
    """No more of a line than is safe to split into cells."""
    return dialect.delimiter.join(line.split(dialect.delimiter, MAX_CELLS)[:MAX_CELLS])


def loose(name: str) -> str:
    """A name without what exports change: letter case, padding, the gaps between words, and a comment mark."""
    return _GAPS.sub(" ", unicodedata.normalize("NFKC", name)).strip(" \ufeff").removeprefix("# ").casefold()
