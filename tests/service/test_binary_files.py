"""Parquet files and Excel workbooks."""

import datetime
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamnb.errors import InputError
from streamnb.transports.files import xlsx
from tests.support.commands import write_config, write_events
from tests.support.tables import open_file, read_file

HEADER = ["id", "temp", "pressure", "label"]
ROWS = [[f"p-{n}", 170.125 + n, None if n == 2 else 1000 + n, "bad" if n % 3 else "ok"] for n in range(12)]
EVENTS = [dict(zip(HEADER, row)) for row in ROWS]


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def write_file(path, events):
    if path.endswith(".xlsx"):
        return write_workbook(path, Parts=[HEADER, *(list(event.values()) for event in events)])
    pq.write_table(pa.Table.from_pylist(events), path, row_group_size=5)
    return path


@pytest.mark.parametrize("name", ["parts.parquet", "parts.xlsx"])
def test_a_run_gives_what_json_gives_and_goes_on_where_it_ended(cli, name):
    write_config("line.toml", features={"temp": "number", "pressure": "number"}, output={"labeled": True})
    clean = cli("run", "line.toml", "--input", write_events("parts.jsonl", EVENTS), "--state", "clean")
    first = cli("run", "line.toml", "--input", write_file(name, EVENTS[:7]))
    second = cli("run", "line.toml", "--input", write_file(name, EVENTS))
    assert len(clean.lines) == 12 and first.lines + second.lines == clean.lines
    assert 'temp = "number"' in cli("init", name, "--label", "LABEL").out


@pytest.mark.parametrize(
    ("name", "package", "reader"), [("a.parquet", "pyarrow", "parquet"), ("a.xlsx", "openpyxl", "workbook")]
)
def test_a_missing_extra_is_named_with_its_command(cli, monkeypatch, name, package, reader):
    write_file(name, EVENTS)
    monkeypatch.setitem(sys.modules, package, None)
    for module in (reader, "xlsx"):
        monkeypatch.delitem(sys.modules, f"streamnb.transports.files.{module}", raising=False)
    monkeypatch.delattr("streamnb.transports.files.xlsx")
    assert f"pip install {package}" in cli("init", name, "--label", "label", code=2).err


def test_parquets_types():
    columns = {
        "ID": pa.array([Decimal(10**20 + 1)], pa.decimal128(30, 0)),
        "temp": pa.array([176.9], pa.float32()),
        "pressure": pa.array([Decimal("3.74")]),
        "gap": pa.array([float("nan")]),
        "label": pa.array(["ok"]).dictionary_encode(),
        "at": pa.array([1_772_352_000_000_000_001], pa.timestamp("ns")),
        "took": pa.array([5], pa.duration("s")),
        "oven": pa.array([{"zones": [0.1, 0.2]}], pa.struct({"zones": pa.list_(pa.float32())})),
        "words": pa.array([[("prize", 2)]], pa.map_(pa.string(), pa.int8())),
        "raw": pa.array([b"abc"]),
    }
    pq.write_table(pa.table(columns), "part-0000")
    assert read_file("part-0000").events == [
        {"id": "100000000000000000001", "temp": 176.9, "pressure": 3.74, "gap": None, "label": "ok"}
        | {"at": "2026-03-01 08:00:00.000000001", "took": "5", "oven": {"zones": [0.1, 0.2]}}
        | {"words": {"prize": 2}, "raw": "abc"}
    ]


def test_a_parquet_file_is_not_unpacked_at_once():
    """One text of 1 MiB, stored once, stands in 300 rows."""
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 300), pa.array(["a" * 2**20]))
    pq.write_table(pa.table({"text": texts}), "texts.parquet", store_schema=False, dictionary_pagesize_limit=2**22)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in open_file("texts.parquet").chunks()]
    assert len(held) >= 300 and max(held) < 150 * 2**20


def test_the_sheet_and_its_header_are_found_by_their_names():
    table = [["Line 3"], [], [None, "ID", "Temp", "Pressure", "Label"], [None, None, "°C", "hPa"]]
    table += [[None, *row] for row in ROWS]
    path = write_workbook("report.xlsx", Notes=[["Read me"]], March=table, April=[HEADER, ROWS[0]])
    found = read_file(path)
    assert found.events == EVENTS
    assert "only the sheet 'March' is read, though 'April' could be too" in found.warnings
    assert read_file(path, sheet="April") == (EVENTS[:1], [], "")
    with pytest.raises(InputError, match="did you mean 'April'"):
        read_file(path, sheet="Aprl")


def test_a_workbooks_cells():
    rows = [[17, 1.551, "3,74", True, datetime.datetime(2026, 3, 1, 8)], ["007", "#DIV/0!", 2.125, False]]
    assert read_file(write_workbook("cells.xlsx", Parts=[[*HEADER, "at"], *rows])).events == [
        {"id": "17", "temp": 1.551, "pressure": 3.74, "label": "TRUE", "at": "2026-03-01 08:00:00"},
        {"id": "007", "temp": "#DIV/0!", "pressure": 2.125, "label": "FALSE", "at": None},
    ]


def test_formulas_with_no_saved_result_are_named():
    path = write_workbook("formulas.xlsx", Parts=[HEADER, ["p-1", 180.5, "=B2*2", "ok"]])
    assert "'pressure' has formulas with no saved result" in read_file(path).warnings


@pytest.mark.parametrize(
    ("member", "complaint"),
    [("xl/sharedStrings.xml", "texts and styles take over"), ("xl/worksheets/sheet2.xml", "a row")],
)
def test_a_workbook_that_unpacks_to_too_much_is_refused(monkeypatch, member, complaint):
    monkeypatch.setattr(xlsx, "MAX_HELD_BYTES", 2**20)
    monkeypatch.setattr(xlsx, "MAX_ROW_BYTES", 2**20)
    with zipfile.ZipFile(write_file("parts.xlsx", EVENTS), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(member.replace("Strings", "Strings2"), "<c/>" * 2**19)
    with pytest.raises(InputError, match=complaint):
        read_file("parts.xlsx")


@pytest.mark.parametrize("name", ["parts.parquet", "parts.xlsx"])
def test_a_file_that_is_cut_short_is_refused(name):
    with pytest.raises(InputError, match="damaged, or is still being written"):
        read_file(name, Path(write_file(name, EVENTS)).read_bytes()[:-40])
