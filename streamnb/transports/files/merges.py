"""What a sheet's merged cells say: one value for several rows, or one heading over several columns.

A merge counts downward, in its first column. Spread sideways too, a note across the table would become a reading and a
label.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from streamnb.transports.files.decimals import readings
from streamnb.transports.files.header import Header, Names
from streamnb.transports.files.rows import Row

_MOST_HEADER_ROWS = 4


class Merge(NamedTuple):
    """Rows count from 1, as lines do, and columns from 0, as cells do. Both ends are included."""

    top: int
    left: int
    bottom: int
    right: int


def filled_down(rows: Iterable[Row], merges: list[Merge]) -> Iterator[Row]:
    """Give each row the cells that are merged into it from one of the rows above."""
    starting = defaultdict(list)
    for merge in merges:
        if merge.bottom > merge.top:
            starting[merge.top].append(merge)
    running: dict[int, tuple[int, str]] = {}  # by column, the last row and the value
    for row in rows:
        if running := {column: each for column, each in running.items() if each[0] >= row.first_line}:
            cells = row.cells + [""] * (max(running) + 1 - len(row.cells))
            for column, (_, value) in running.items():
                cells[column] = value
            row = row._replace(cells=cells, stored=row.stored or row.cells)
        for merge in starting.get(row.first_line, ()):
            if any(row.cells[merge.left : merge.left + 1]):
                running[merge.left] = merge.bottom, row.cells[merge.left]
        yield row


def merges_when_saved(head: list[Header]) -> list[Merge]:
    """Return the headings that were merged before a sheet was saved as text, which leaves only the gaps.

    Such a row has names where the row above it has gaps or repeats, and gaps under its other headings.
    """
    found = []
    for upper, lower in pairwise(head):
        pairs = list(zip_longest(upper.cells, lower.cells, fillvalue=""))
        if not any(heading and not name for heading, name in pairs):
            continue
        groups: list[Merge] = []
        for column, (heading, name) in enumerate(pairs):
            if name and groups and groups[-1].right == column - 1 and heading in ("", upper.cells[groups[-1].left]):
                groups[-1] = groups[-1]._replace(right=column)
            elif name and heading:
                groups.append(Merge(upper.line, column, upper.line, column))
        if not any(map(readings, filter(None, lower.cells))):
            found += [group for group in groups if group.right > group.left]
    return found


def stacks(head: list[Header], merges: list[Merge]) -> Iterator[list[Header]]:
    """Group a sheet's first rows into those that could be one header. Most stand alone."""
    stack: list[Header] = []
    for row in head:
        if stack and not (len(stack) < _MOST_HEADER_ROWS and _heads(stack[-1], row, merges)):
            yield stack
            stack = []
        stack.append(row)
    yield stack


def stacked_header(stack: list[Header], merges: list[Merge], names: Names) -> Header:
    """Name each column by all the headings above it, or by any one that the config uses and no other column has.

    >>> stack = [Header(1, None, ["id", "Oven", "", "Belt"]), Header(2, None, ["", "temp", "fan", "temp", "speed"])]
    >>> stacked_header(stack, [Merge(1, 1, 1, 2), Merge(1, 3, 1, 4)], Names(["speed"])).cells
    ['id', 'Oven temp', 'Oven fan', 'Belt temp', 'speed']
    """
    if len(stack) == 1:
        return stack[0]
    spread = [_spread(row, merges) for row in stack]
    columns = [list(filter(None, parts)) for parts in zip_longest(*spread, fillvalue="")]
    uses = Counter(part for parts in columns for part in set(parts))
    last = stack[-1].cells
    last_row_will_do = len(set(last) - {""}) == sum(map(bool, columns))
    cells = []
    for parts in columns:
        whole = " ".join(parts)
        spellings = [*parts[-1:], whole] if last_row_will_do else [whole]
        spellings += [part for part in reversed(parts) if uses[part] == 1]
        cells.append(next(filter(names.configured, spellings), spellings[0]))
    return stack[-1]._replace(cells=cells, stacked=[row.cells for row in stack])


def _heads(upper: Header, lower: Header, merges: list[Merge]) -> bool:
    """Whether a cell of `upper` is merged over several names in `lower`, beside cells that stand for both rows."""
    groups = [each for each in merges if each.bottom == upper.line == lower.line - 1 and each.right > each.left]
    if not any(len(set(lower.cells[each.left : each.right + 1]) - {""}) > 1 for each in groups):
        return False
    if any(each.top <= upper.line < each.bottom for each in merges):
        return True
    beside = {column for column, cell in enumerate(upper.cells) if cell}
    beside.difference_update(*(range(each.left, each.right + 1) for each in groups))
    is_title = not beside and len(groups) == 1 and not any(lower.cells[: groups[0].left])
    return not is_title and not any(any(lower.cells[column : column + 1]) for column in beside)


def _spread(row: Header, merges: list[Merge]) -> list[str]:
    """Return a row's cells, each merged one in all of its columns."""
    cells = list(row.cells)
    for merge in merges:
        if merge.top == row.line and merge.left < len(row.cells):
            cells[merge.left : merge.right + 1] = [row.cells[merge.left]] * (merge.right + 1 - merge.left)
    return cells
