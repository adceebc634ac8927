"""Inputs as other programs write them. Each must give what the same events give as JSON Lines, in every command."""

import csv
import gzip
import json
import random
import tomllib
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamnb.errors import InputError
from streamnb.transports.files import json_list
from tests.support.commands import write_config, write_events
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse
from tests.support.tables import read_file

NOTES = ['he said "no", twice and left', "first line\r\nsecond line\tof Köln", r"kept in C:\new as _x000D_ says"]
HEADER = ["id", "weight", "temp", "note", "shift", "label"]
EVENTS = [
    {"id": f"p{n}", "weight": 490.5 + n * 7 % 23, "temp": 170.25 + n * 5 % 17, "note": f"{NOTES[n % 3]} {n}"}
    | {"shift": "early" if n < 24 else "late night", "label": "scrap" if n // 4 % 3 else "good"}
    for n in range(48)
]
ROWS = [list(event.values()) for event in EVENTS]


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stored(cell):
    return cell.replace("_x", "_x005F_x").replace("\r", "_x000D_") if isinstance(cell, str) else cell


def workbook(rows, merges=""):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(list(map(stored, row)))
    for cells in merges.split():
        book.active.merge_cells(cells)
    book.save("parts.xlsx")
    return "parts.xlsx"


def merged_cells():
    batches = [f"F{top}:F{top + 3}" for top in range(2, 50, 4)]
    return [workbook([HEADER, *ROWS], " ".join([*batches, "E2:E25", "E26:E49"]))]


def backslashes(name, delimiter, quote):
    def escaped(cell):
        for plain, escape in [("\\", r"\\"), ("\r", r"\r"), ("\n", r"\n"), ("\t", r"\t"), ('"', r"\"")]:
            cell = cell.replace(plain, escape)
        return f"{quote}{cell}{quote}"

    Path(name).write_bytes("\n".join(delimiter.join(map(escaped, map(str, row))) for row in [HEADER, *ROWS]).encode())
    return [name, "--backslash-escapes"]


def parquet_files():
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    Path("parts/.part-0.parquet.crc").write_text("crc")
    for number in range(12):
        pq.write_table(pa.Table.from_pylist(EVENTS[4 * number : 4 * number + 4]), f"parts/part-{number}.parquet")
    return ["parts"]


def parquet_folders():
    pq.write_to_dataset(pa.Table.from_pylist(EVENTS), "parts.parquet", partition_cols=["shift"], use_threads=False)
    return ["parts.parquet/"]


def written(name, data, *options):
    Path(name).write_bytes(data)
    return [name, *options]


def as_lines():
    return "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in EVENTS)


FORMS = {
    "merged cells": merged_cells,
    "Excel's escapes": lambda: [workbook([HEADER, *([*row[:-1], row[-1] + "\r\n"] for row in ROWS)])],
    "two header rows": lambda: [
        workbook([[None, "Readings"], HEADER, *ROWS], "B1:C1"),
    ],
    "backslashes in CSV": lambda: backslashes("parts.csv", ",", '"'),
    "backslashes in TSV": lambda: backslashes("parts.tsv", "\t", ""),
    "Parquet files": parquet_files,
    "Parquet folders": parquet_folders,
    "a list with a byte-order mark": lambda: written("parts.json", json.dumps(EVENTS, indent=1).encode("utf-8-sig")),
    "a gzipped list": lambda: written("parts.gz", gzip.compress(json.dumps(EVENTS).encode())),
    "Latin-1": lambda: written("parts.jsonl", as_lines().encode("latin-1"), "--encoding", "latin-1"),
}


@pytest.fixture
def results(cli, monkeypatch):
    """What each command makes of a file."""

    def of(state, path, *options):
        kafka = FakeKafka(random.Random(0), Fuse())
        monkeypatch.setattr("streamnb.admin.publish.make_client", lambda *_: kafka.client())
        features = {"weight": "number", "temp": "number", "note": "text", "shift": "categorical"}
        topics = {"bootstrap_servers": "127.0.0.1:9", "input_topics": ["parts"], "output_topic": "out"}
        write_config(
            "line.toml", name="line", features=features, output={"labeled": True, "copy": ["note"]}, kafka=topics
        )
        cli("send", "line.toml", path, "--partitions", 1, *options)
        figures = cli("evaluate", "line.toml", path, "--json", "--delay", 0, *options).json
        return {
            "init": tomllib.loads(cli("init", path, "--label", "label", *options).out)["features"],
            "evaluate": {key: value for key, value in figures.items() if "second" not in key},
            "run": cli("run", "line.toml", "--input", path, "--state", state, *options).lines,
            "predict": cli("predict", "line.toml", path, "--state", state, *options).lines,
            "send": [json.loads(record.value) for record in kafka.records("parts")],
        }

    return of


@pytest.mark.parametrize("form", FORMS)
def test_every_command_reads_the_same_events(results, form):
    expected = results("clean", write_events("clean.jsonl", EVENTS))
    assert expected["send"] == EVENTS and len(expected["run"]) == len(expected["predict"]) == 48
    assert results("other", *FORMS[form]()) == expected


def two_row_header(form):
    head = [
        ["id", "Readings", "Readings" if form == "repeats" else None, *HEADER[3:]],
        [None, *HEADER[1:3], *[None] * 3],
    ]
    if form in ("merged", "unmerged"):
        return workbook(head + ROWS, "A1:A2 B1:C1 F1:F2" if form == "merged" else "")
    with open("parts.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(head + ROWS[:9] + head + ROWS[9:])
    return "parts.csv"


@pytest.mark.parametrize("form", ["merged", "unmerged", "gaps", "repeats"])
def test_every_command_reads_a_header_of_two_rows(results, form):
    expected = results("clean", write_events("clean.jsonl", EVENTS))
    expected["init"] |= {f"Readings {name}": expected["init"].pop(name) for name in ("weight", "temp")}
    assert results("other", two_row_header(form)) == expected


@pytest.mark.parametrize(
    ("head", "merges"),
    [
        ([["id", "Oven", None, "Belt", None, "label"], [None, "temp", "fan", "temp", "fan"]], "B1:C1 D1:E1"),
        ([[None, "Oven", None, "Belt"], ["id", "temp", "fan", "temp", "fan", "label"]], "B1:C1 D1:E1"),
        (
            [["March"], ["id", "Oven", None, "Belt", None, "label"], [None, "temp", "fan", "temp", "fan"]],
            "A1:F1 A2:A3 B2:C2 D2:E2 F2:F3",
        ),
    ],
)
def test_columns_of_one_name_are_told_apart_by_their_headings(head, merges):
    names = ["Oven temp", "Oven fan", "Belt temp", "Belt fan"]
    path = workbook([*head, ["p1", 1, 2, 3, 4, "ok"], *head[-2:], ["p2", 1, 2, 3, 4, "ok"]], merges)
    events = [{"id": each, **dict(zip(names, [1, 2, 3, 4])), "label": "ok"} for each in ("p1", "p2")]
    assert read_file(path, numbers=names) == (events, [], "")
    assert read_file(path, numbers=names, others=[]).events == events
    assert list(read_file(path, numbers=[]).events[0]) == list(events[0])


def test_a_header_of_three_rows_may_end_in_numbers():
    rows = [["id", "Oven"], [None, "Top", None, "Bottom"], [None, 1, 2, 1, 2], ["p1", 5, 6, 7, 8]]
    assert read_file(workbook(rows, "A1:A3 B1:E1 B2:C2 D2:E2"), numbers=[], others=["Oven *"]).events == [
        {"id": "p1", "Oven Top 1": "5", "Oven Top 2": "6", "Oven Bottom 1": "7", "Oven Bottom 2": "8"}
    ]


def test_merges_make_no_header_of_units_or_data_and_no_event_of_a_note():
    rows = [["id", "temp", "label"], [None, "°C"], ["p1", 181, "ok"], ["Shift change"], ["p2", 182, "ok"], []]
    found = read_file(workbook(rows, "A1:A2 C1:C2 A4:C4 A5:A6 B5:B6 C5:C6"))
    assert found.events == [{"id": "p1", "temp": 181, "label": "ok"}, {"id": "p2", "temp": 182, "label": "ok"}]
    found = read_file(workbook([["id", "name", None, "label"], ["p1", "Ann", "Lee"]], "B1:C1"))
    assert found.events == [{"id": "p1", "name": "Ann", "label": None}]


def test_a_column_with_values_and_no_name_is_reported():
    found = read_file("saved.csv", "id,temp,,label,\np1,1,2,\np2,1,2,ok,\n")
    assert "no name for 1 column with values (number 3)" in found.warnings
    assert read_file("pandas.csv", ",id,temp,label,\n0,p1,2,ok,\n").warnings == ""


def test_escapes_in_shared_texts_are_decoded_once():
    """Excel keeps its texts in a table of their own, which openpyxl does not write."""
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    edits = {
        "</Types>": f'<Override PartName="/xl/texts.xml" ContentType="{kind}"/></Types>',
        't="n"><v>0<': 't="s"><v>0<',
    }
    with zipfile.ZipFile(workbook([["id", "label"], ["p1", 0]])) as old, zipfile.ZipFile("new.xlsx", "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for before, after in edits.items():
                text = text.replace(before, after)
            new.writestr(name, text)
        item = "<si><t>a_x000d_b_x005F_x0041__x0042_ _xD83D_</t></si>"
        new.writestr("xl/texts.xml", f'<sst xmlns="{openpyxl.xml.constants.SHEET_MAIN_NS}">{item}</sst>')
    assert read_file("new.xlsx").events == [{"id": "p1", "label": "a\rb_x0041_B \ufffd"}]


def test_a_bookmark_counts_cells_as_they_are_stored(cli):
    """Bookmarks from before merges and escapes were read must still fit."""
    (path,) = merged_cells()
    with open("saved.csv", "w", newline="", encoding="utf-8") as file:
        rows = openpyxl.load_workbook(path).active.values
        csv.writer(file).writerows(
            [cell.replace("x005F_", "") if isinstance(cell, str) else cell for cell in row] for row in rows
        )
    write_config("line.toml", features={"weight": "number"})
    cli("run", "line.toml", "--input", "saved.csv")
    assert "skipped 48 records" in cli("run", "line.toml", "--input", path).err


def test_backslashes_that_are_not_read_as_escapes_name_the_option():
    with pytest.raises(InputError, match=r"line 2: .* add --backslash-escapes"):
        read_file(backslashes("parts.csv", ",", '"')[0])
    assert 'line 2 has \\", which is read as it stands' in read_file(backslashes("parts.tsv", "\t", "")[0]).warnings
    assert "add --backslash-escapes" in read_file("null.tsv", "id\ttemp\np1\t\\N\n").warnings
    assert read_file("paths.tsv", "id\tlabel\nC:\\temp\tok\nC:\\Users\tok\n").warnings == ""
    assert read_file("json.tsv", 'id\tlabel\tbody\np1\tok\t{"a": "b\\nc"}\n').warnings == ""


def test_mysqls_escapes():
    content = "id\ttemp\tlabel\na\\\tb\\\nc\\\\\t\\N\t\\\\N\np2\t1\tok\n"
    assert read_file("dump.tsv", content, backslash_escapes=True).events == [
        {"id": "a\tb\nc\\", "temp": None, "label": "\\N"},
        {"id": "p2", "temp": 1, "label": "ok"},
    ]


def write_part(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({name: [value] for name, value in columns.items()}), path)


def test_the_files_of_a_data_set_may_differ_in_their_columns():
    write_part("site=a/set/line=007/day=9/0.parquet", id="p1")
    write_part("site=a/set/line=007/day=10/0.parquet", id="p2", Temp=1.5, day=10)
    write_part("site=a/set/line=__HIVE_DEFAULT_PARTITION__/0.parquet", id="p3")
    write_part("site=a/set/_temporary/0.parquet", id="p4")
    assert read_file("site=a/set").events == [
        {"id": "p1", "line": "007", "day": "9"},
        {"id": "p2", "temp": 1.5, "line": "007", "day": 10},
        {"id": "p3", "line": None},
    ]


def test_a_run_goes_on_with_a_data_sets_new_files_and_labels_may_be_a_data_set(cli):
    write_config("line.toml", features={"temp": "number"})
    for number in (9, 10):
        write_part(f"parts/{number}.parquet", id=f"p{number}", temp=1.5)
        write_part(f"labels/{number}.parquet", id=f"p{number}", label=f"class {number}")
        assert [line["id"] for line in cli("run", "line.toml", "--input", "parts").lines] == [f"p{number}"]
    assert "class 10" in cli("evaluate", "line.toml", "parts", "--labels", "labels", "--json").out


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("_SUCCESS", "has no Parquet files"), ("notes.csv", "its file 'notes.csv' cannot"), ("_delta_log", "Delta Lake")],
)
def test_a_directory_that_is_no_data_set_is_refused(name, complaint):
    Path("parts").mkdir()
    Path("parts", name).write_text("id,label\np1,ok\n")
    with pytest.raises(InputError, match=complaint):
        read_file("parts")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ('{"text": "Grüße"}'.encode("latin-1"), "not UTF-8: byte 13 is 0xFC, as in Latin-1"),
        (rb'{"x": NaN, "text": "\ud83d \u00e9 ' + b'\x93"}', "not UTF-8: byte 35 is 0x93"),
        (b'{"x": -Infinity, "text" 1}', "(at character 25)"),
        ('{"text": "a"}'.encode("utf-16"), "not UTF-8, but UTF-16"),
        (gzip.compress(b"{}", mtime=0), "not JSON, but gzip data"),
    ],
    ids=range(5),
)
def test_a_line_that_cannot_be_read_is_rejected_with_its_cause_and_place(cli, line, complaint):
    write_config("spam.toml", features={"text": "text"})
    path = write_events("mixed.jsonl", [{"text": "hello", "label": "ham"}, line, {"text": "win", "label": "spam"}])
    for command in (["run", "spam.toml", "--input"], ["predict", "spam.toml"], ["evaluate", "spam.toml"]):
        log = cli(*command, path).err
        assert complaint in log and "line 2" in log
    assert complaint in cli("init", path, "--label", "label", code=None).err


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_table_in_another_encoding_is_refused_with_the_line(line_end):
    content = line_end.join(["id,label", *["p1,good"] * 40_000, "p2,schön"]).encode("latin-1")
    with pytest.raises(InputError, match=r"not UTF-8 text \(line 40002 has the byte 0xF6\)"):
        read_file("parts.csv", content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_list_on_stdin_names_the_option_that_reads_it(cli, monkeypatch, pack):
    write_config("spam.toml", features={"text": "text"})
    Path("body").write_bytes(pack('[{"id": "b1", "text": "casino bonus"}]'.encode("utf-8-sig")))

    def run(*options, code=0):
        with open("body") as body:
            monkeypatch.setattr("sys.stdin", body)
            return cli("run", "spam.toml", "--input", "-", *options, code=code)

    assert "--format json" in run(code=2).err
    assert [line["id"] for line in run("--format", "json").lines] == ["b1"]


def test_a_list_that_is_cut_short_or_too_long_is_refused(monkeypatch):
    with pytest.raises(InputError, match="begins as one JSON list"):
        read_file("parts.json", json.dumps(EVENTS)[:-9])
    monkeypatch.setattr(json_list, "MAX_LIST_BYTES", 1000)
    with pytest.raises(InputError, match="converts it to one event per line"):
        read_file("parts.json", json.dumps(EVENTS))


def test_a_text_that_was_sent_as_a_number_is_that_text(results):
    values = {5: 2000, 11: 12.5, 17: 2000, 29: True}
    sent = [event | {"note": values.get(n, event["note"])} for n, event in enumerate(EVENTS)]
    quoted = [event | {"note": json.dumps(event["note"])} if n in values else event for n, event in enumerate(sent)]
    expected, found = (
        results(name, write_events(f"{name}.jsonl", each)) for name, each in [("a", quoted), ("b", sent)]
    )
    assert found["init"] == expected["init"] and found["init"]["note"] == "text"
    assert found["evaluate"] == expected["evaluate"] and found["send"] == sent
    for command in ("run", "predict"):
        assert [line["probabilities"] for line in found[command]] == [
            line["probabilities"] for line in expected[command]
        ]
