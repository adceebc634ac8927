"""A record of any size is rejected alone, and no file makes reading it take more than bounded memory."""

import csv
import gzip
import tracemalloc
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb.errors import InputError
from streamnb.transports.files.chunk import NUMBER, FileOptions, Layout
from streamnb.transports.files.rows import CutRow, Dialect, RowReader
from streamnb.transports.files.source import Source
from tests.support.commands import write_config

pytestmark = pytest.mark.slow

MIB = 2**20
FORMS = {
    "plain.csv": ("t,label\nhello,ham\n", "a ", ",spam\nbye,ham\n"),
    "quoted.csv": ('t,label\nhello,ham\n"', 'a,""b"" ' * 50 + "\nlike a row,spam\n", '",spam\nbye,ham\n'),
    "tabs.tsv": ('t\tlabel\r\nhello\tham\r\n"', "a ", "\tspam\r\nbye\tham"),
    "lines.jsonl": ('{"t":"hello","label":"ham"}\n{"t":"', "a ", '","label":"spam"}\n{"t":"bye","label":"ham"}\n'),
}


@pytest.mark.parametrize("size", [1000, 9 * MIB])
@pytest.mark.parametrize("name", FORMS)
def test_an_oversized_record_is_rejected_alone_and_a_higher_limit_doubles_nothing(cli, name, size):
    before, filling, after = FORMS[name]
    Path(name).write_bytes((before + filling * (size // len(filling)) + after).encode())
    write_config("long.toml", features={"t": "text"}, limits={"max_event_bytes": 100})
    log = cli("run", "long.toml", "--input", name).err
    assert "2 learned, 1 rejected" in log and "(too_large)" in log
    assert Path("long.state/dead-letters.jsonl").stat().st_size < 1000

    write_config("long.toml", features={"t": "text"}, limits={"max_event_bytes": 10 * MIB})
    assert "skipped 3 records" in cli("run", "long.toml", "--input", name).err
    assert cli("inspect", "long.toml", "--json").json["classes"] == {"ham": 2}


@settings(max_examples=1500)
@given(st.text('a,""\n\r ', max_size=24), st.integers(1, 8), st.integers(1, 5), st.booleans())
def test_rows_end_where_the_csv_module_ends_them_whatever_the_limit(text, limit, block_size, has_quotes):
    dialect = Dialect(",", has_quotes)
    data = text.encode()
    reader = RowReader((data[at : at + block_size] for at in range(0, len(data), block_size)), "utf-8", limit)
    quoting = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    reference = csv.reader(text.splitlines(keepends=True), quoting=quoting, skipinitialspace=True, strict=True)
    try:
        expected = [(reference.line_num, [cell.strip() for cell in cells]) for cells in reference]
    except csv.Error:
        with pytest.raises((InputError, CutRow)):
            list(reader.rows(dialect))
        return
    rows = list(reader.rows(dialect))
    assert [row.last_line for row in rows] == [last_line for last_line, _ in expected]
    assert all(row.is_oversized or row.cells == cells for row, (_, cells) in zip(rows, expected))


@settings(max_examples=1000)
@given(st.text('a,"\\\\\n', max_size=24), st.integers(1, 8), st.integers(1, 5), st.booleans())
def test_rows_with_escapes_end_in_the_same_places_whatever_the_limit(text, limit, block_size, has_quotes):
    data = f"{text}a\n".encode()

    def ends(limit):
        reader = RowReader((data[at : at + block_size] for at in range(0, len(data), block_size)), "utf-8", limit)
        return [row.last_line for row in reader.rows(Dialect(",", has_quotes, has_escapes=True))]

    with suppress(InputError):
        expected = ends(100)
        try:
            assert ends(limit) == expected
        except InputError as error:
            pytest.fail(str(error))


# The start of each file, then a part of about 1 MiB that is repeated, and the complaint if it is refused.
HUGE = {
    "endless.jsonl": (b'{"t":"', b"a" * MIB, None),
    "endless.csv": (b"t,label\n", b"a" * MIB, None),
    "endless-header.csv": (b"t,", b"a" * MIB, "line 1 is too long"),
    "open-quote.csv": (b't,label\n"', b"a" * MIB + b"\n", "quotes do not pair up"),
    "long-rows.csv": (b"t,label\n", b"a" * MIB + b",ham\n", None),
    "long-names.csv": (b"t," + b"n" * MIB + b"\n", b"a,b\n", None),
}


@pytest.mark.parametrize("name", HUGE)
def test_memory_does_not_follow_the_file(tmp_path, name):
    start, part, complaint = HUGE[name]
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress(start) + gzip.compress(part) * 150)
    tracemalloc.start()
    try:
        source = Source(str(path), FileOptions(), Layout(["t", "label"], lambda _: None, 4 * MIB))
        assert sum(len(chunk.values) for chunk in source.chunks()) in (1, 150) and not complaint
    except InputError as refusal:
        assert complaint and complaint in str(refusal)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 120 * MIB


def test_a_row_of_countless_cells_is_not_split_whole_but_quoted_commas_do_not_count(tmp_path):
    path = tmp_path / "cells.csv"
    path.write_text(f't,label\n{"ab," * 2_000_000}\n"{"1," * 1_000_000}",ham\n')
    source = Source(str(path), FileOptions(), Layout(["t", "label"], lambda _: None, 4 * MIB))
    countless, quoted, _ = source.chunks()
    assert countless.faults == {0: ("too_large", "the row has over 500,000 cells")}
    assert countless.content[0].count(b",") < 700_000
    assert not quoted.faults and quoted.values[0].endswith(b'1,","label":"ham"}')


def test_a_table_may_be_wide_but_not_endlessly_so(tmp_path):
    def read(columns):
        path = tmp_path / "wide.csv"
        path.write_text(",".join(f"c{n}" for n in range(columns)) + "\n" + ",".join(["1"] * columns) + "\n")
        return list(Source(str(path), FileOptions(), Layout(["c*"], lambda _: NUMBER, 4 * MIB)).chunks())

    assert read(30_000)[0].values[0].endswith(b'"c29999":1}')
    with pytest.raises(InputError, match="line 1 has over 100,000 columns"):
        read(100_001)
