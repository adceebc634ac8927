"""Many rows in few statements. Running a statement costs more than a small row does, and so does binding a None."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any

_ROWS_AT_ONCE = 64, 16, 4, 1  # few sizes, since each is a statement to prepare and to cache
STATEMENTS_CACHED = 512  # for a connection that is used so


def insert(
    database: sqlite3.Connection, table: str, columns: str, rows: Sequence[Sequence[object]], conflict: str = "FAIL"
) -> None:
    """`columns` are names with spaces between. A conflict undoes no row, so the caller must then roll back.

    >>> database = sqlite3.connect("")
    >>> _ = database.execute("CREATE TABLE parts (id, weight, note)")
    >>> insert(database, "parts", "id weight note", [(1, 490.5, None), (2, None, None)])
    >>> database.execute("SELECT * FROM parts").fetchall()
    [(1, 490.5, None), (2, None, None)]
    """
    if not rows:
        return
    filled = {
        name: values
        for name, values in zip(columns.split(), zip(*rows))
        if values[0] is not None or values.count(None) < len(values)
    }
    template = f"INSERT OR {conflict} INTO {table} ({', '.join(filled)}) {{}}"
    for statement, values in _statements(template, len(filled), list(chain.from_iterable(zip(*filled.values())))):
        database.execute(statement, values)


def select(database: sqlite3.Connection, query: str, values: Iterable[object]) -> list[Any]:
    """Return the rows of a query whose `{}` stands for a table of these values, as its `column1`."""
    return [row for statement in _statements(query, 1, list(values)) for row in database.execute(*statement)]


def _statements(template: str, width: int, values: list[object]) -> Iterator[tuple[str, list[object]]]:
    start = 0
    for rows in _ROWS_AT_ONCE:
        while (stop := start + rows * width) <= len(values):
            yield _with_values(template, width, rows), values[start:stop]
            start = stop


@lru_cache(STATEMENTS_CACHED)
def _with_values(template: str, width: int, rows: int) -> str:
    return template.format("VALUES " + ", ".join([f"({', '.join('?' * width)})"] * rows))
