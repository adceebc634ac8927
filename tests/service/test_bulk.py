"""Many rows to a statement give what one row to a statement would."""

import sqlite3
from contextlib import closing

import pytest

from streamnb.state import bulk


@pytest.mark.parametrize("count", [0, 1, 3, 4, 21, 64, 151])
def test_any_number_of_rows_is_written_in_order_and_found_again(count):
    rows = [(f"k\0{n}' {{}}", None, b"x" if n == count - 1 else None, n / 2) for n in range(count)]
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE parts (key, never, last, size)")
        bulk.insert(database, "parts", "key never last size", rows)
        assert database.execute("SELECT * FROM parts").fetchall() == rows
        query = "SELECT parts.* FROM ({}) JOIN parts ON key = column1"
        assert sorted(bulk.select(database, query, ["k", *(row[0] for row in rows)])) == sorted(rows)
