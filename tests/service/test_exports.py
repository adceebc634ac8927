"""What exports put in a table besides its data, and the ways in which they spell or damage it."""

from pathlib import Path

import pytest

from streamnb.errors import InputError
from streamnb.schema.lookalikes import lookalike_warning
from tests.support.commands import write_config
from tests.support.tables import read_file

HEADER = "id,temp,pressure,label\n"
EVENTS = [
    {"id": f"p-{n}", "temp": 170.5 + n, "pressure": 3.25 + n, "label": "bad" if n % 3 else "ok"} for n in range(12)
]


def rows(events, order=HEADER, delimiter=","):
    return "".join(delimiter.join(str(event[name]) for name in order.strip().split(",")) + "\n" for event in events)


FIRST, SECOND, ALL = rows(EVENTS[:6]), rows(EVENTS[6:]), rows(EVENTS)
SWAPPED = "label,pressure,temp,id\n"


@pytest.fixture(autouse=True)
def in_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "between",
    [
        SWAPPED,
        " LABEL ,Pressure,TEMP,Id\n",
        "\ufeff" + SWAPPED,
        "\n# exported 2026-01-05, line 3\n# by: QC\n" + SWAPPED,
        "Line 3 report\nExported,2026-01-05\n\n" + SWAPPED + ",bar,degC,\n",
        "Total,1038.0,34.5,\n" + SWAPPED,
        "sep=,\n" + SWAPPED,
    ],
)
def test_a_second_export_is_read_by_its_own_header(between):
    found = read_file("joined.csv", HEADER + FIRST + between + rows(EVENTS[6:], SWAPPED))
    assert (found.events, found.faults) == (EVENTS, [])


def test_a_second_export_may_have_other_columns():
    more = "".join(f"{event['pressure']},north,{event['id']},{event['label']}\n" for event in EVENTS[6:])
    found = read_file("joined.csv", HEADER + FIRST + "pressure,plant,id,label\n" + more)
    assert found.events[-1] == {"pressure": 14.25, "plant": "north", "id": "p-11", "label": "bad"}
    assert "line 8 is a new header, which lacks 'temp'" in found.warnings


def test_a_second_export_with_another_separator_is_refused():
    with pytest.raises(InputError, match="line 8 begins another export, with ';'"):
        read_file("joined.csv", HEADER + FIRST + (HEADER + SECOND).replace(",", ";"))


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ('"TOA5","line3"\n' + HEADER + '"RN","degC","bar",""\n"","Avg","Smp","Smp"\n' + ALL, 3),
        (HEADER + ",[°C],[bar],\n" + ALL, 2),
        (HEADER + "-,°C,%,-\n" + ALL, 2),
        (HEADER + "string,float64,float64,string\n" + ALL, 2),
        (HEADER + "Part number,Oven temperature,Line pressure,Verdict\n" + ALL, 2),
        (HEADER + "--,----,--------,-----\n" + ALL, 2),
        (HEADER + FIRST + "# shift change\n" + SECOND, 8),
        (HEADER + FIRST + "// paused, 10 minutes\n" + SECOND, 8),
        (HEADER + ALL + "Total,2112.0,105.0,\n", 14),
        (HEADER + ALL + "(12 rows affected)\n", 14),
    ],
)
def test_rows_that_are_no_data_are_passed_over_and_named(content, line):
    found = read_file("export.csv", content)
    assert (found.events, found.faults) == (EVENTS, [])
    assert "passed over" in found.warnings and f"line {line} (" in found.warnings


@pytest.mark.parametrize(
    "row", ["p-99,Bad Input,Bad Input,ok", "p-99,Comm Fail,Comm Fail,", "#99,180.5,3.5,ok", "p-99,,,bad", "p-99"]
)
@pytest.mark.parametrize("place", [0, 6, 12])
def test_an_odd_row_of_data_is_kept(row, place):
    found = read_file("export.csv", HEADER + rows(EVENTS[:place]) + row + "\n" + rows(EVENTS[place:]))
    assert (len(found.events), found.warnings) == (13, "")


@pytest.mark.parametrize("text", ["#1 song ever", "# so good", "Total rubbish", "-----", "text", "// check this"])
def test_a_comment_that_a_person_wrote_is_data(text):
    lines = [
        "text,label",
        "what a song,ham",
        "buy my stuff now,spam",
        f"{text},spam",
        "love it so much,ham",
        f"{text},",
    ]
    found = read_file("comments.csv", "\n".join(lines) + "\n", numbers=(), others=("text", "label"))
    assert (len(found.events), found.warnings) == (5, "")


def test_a_run_resumes_after_rows_that_it_passed_over(cli):
    write_config("line.toml", features={"temp": "number", "pressure": "number"})
    start = HEADER + ",degC,bar,\n" + FIRST + "# second export\n" + SWAPPED
    Path("line.csv").write_text(start)
    assert "6 learned" in cli("run", "line.toml", "--input", "line.csv").err
    Path("line.csv").write_text(start + rows(EVENTS[6:], SWAPPED))
    assert "6 learned; the model holds 12 labels" in cli("run", "line.toml", "--input", "line.csv").err


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1415 rpm", "1538rpm", "1444"], [1415, 1538, 1444]),
        (["$1,200.50", "($3.25)", "-$4.00"], [1200.5, -3.25, -4]),
        (["12,5 %", "7 %"], [12.5, 7]),
        (["180.5°C", "-3 °C"], [180.5, -3]),
        (["(12.5)", "12.5-", "\u221212.5", "+12.5"], [-12.5, -12.5, -12.5, 12.5]),
        (["'12.5", '="12.5"', "1.25D+01", "1 200.5"], [12.5, 12.5, 12.5, 1200.5]),
        (["2 kg", "2 g", "3 kg"], ["2 kg", "2 g", "3 kg"]),
        (["5k", "4000", "3000"], ["5k", 4000, 3000]),
        (["<0.5", "1.5"], ["<0.5", 1.5]),
    ],
)
def test_spellings_of_a_number(cells, numbers):
    found = read_file("export.tsv", "temp\tlabel\n" + "".join(f"{cell}\tok\n" for cell in cells))
    assert [event["temp"] for event in found.events] == numbers


def test_a_unit_that_is_dropped_is_named():
    assert "'temp' in '°F' as bare numbers" in read_file("export.csv", "temp,label\n350°F,ok\n").warnings


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (rows(EVENTS, delimiter=" "), HEADER.strip().split(",")),
        ((HEADER + ALL).replace(",", " "), None),
        (
            "Line 3 report\n\n" + "".join(f"  {line}\n" for line in (HEADER + ALL).replace(",", "    ").splitlines()),
            None,
        ),
        ("# " + (HEADER + ALL).replace(",", " "), None),
    ],
)
def test_columns_split_by_spaces(content, columns):
    assert read_file("readings.txt", content, columns=columns).events == EVENTS


def test_aligned_columns_may_hold_a_space_but_not_a_gap():
    found = read_file(
        "aligned.txt", "oven temp   label\n180.5       not ok\n181.5       ok\n182.5\n", numbers=["oven temp"]
    )
    assert found.events == [{"oven temp": 180.5, "label": "not ok"}, {"oven temp": 181.5, "label": "ok"}]
    assert "no telling which are missing" in found.faults[0]


def test_a_star_numbers_the_columns_of_a_wide_file():
    found = read_file("wide.data", "1.5 2.5 NaN -1\n" * 3, numbers=(), columns=["s*", "label"])
    assert found.events[0] == {"s1": "1.5", "s2": "2.5", "s3": "NaN", "label": "-1"}


@pytest.mark.parametrize(
    ("ids", "is_rounded"),
    [
        (["8.96529E+19"] * 4, True),
        (["p-1", "1,23457E+11", "p-3", "p-4"], True),
        (["89652900123456700000"] * 4, True),
        ([f"8965290012345670000{n}" for n in range(4)], False),
        (["12E4", "13E5", "1e3", "7"], False),
    ],
)
def test_ids_that_a_spreadsheet_rounded(ids, is_rounded):
    found = read_file("ids.tsv", "id\ttemp\n" + "".join(f"{each}\t1.5\n" for each in ids))
    assert ("a spreadsheet seems to have rounded" in found.warnings) == is_rounded


@pytest.mark.parametrize("last", ['pipe 20"', '"'])
def test_stray_quotes_that_swallow_rows_are_named(last):
    sizes = ["pipe", "pipe", '"', "pipe", "pipe", last, "pipe", "pipe"]
    content = "id,size,temp,label\n" + "".join(f"p-{n},{size},18{n}.5,ok\n" for n, size in enumerate(sizes))
    assert "lines 4 to 7 look like separate rows" in read_file("pipes.csv", content).warnings


def test_a_cell_of_several_lines_is_no_stray_quote():
    content = (
        'id,note,temp,label\np-1,"dented, wet, late\nsee, if you can, the photo\nthanks",180.5,ok\np-2,,181.5,ok\n'
    )
    found = read_file("notes.csv", content)
    assert (len(found.events), found.warnings) == (2, "")


def test_a_header_alone_is_named():
    assert "a header, but no rows" in read_file("empty.csv", HEADER).warnings


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'\0\0\0\0\x07{"temp": 1}\n', "Schema Registry's wire format"),
        (b"\0\0\x01\x86\xa1\x04p1\xcd\xcc\xcc\xcc\xcc\x1cf@\n", "Schema Registry's wire format"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "old Excel workbook"),
        (b"Obj\x01\x04\x14avro.codec", "Avro container"),
        (b"\x28\xb5\x2f\xfd\x04", "other than gzip"),
        (b"PAR1\x15\x04\x15", "Parquet file cannot be read"),
        (b"PK\x03\x04\x14\0", "workbook cannot be read"),
    ],
)
@pytest.mark.parametrize("name", ["dump.jsonl", "dump.csv", "dump"])
def test_a_file_that_is_no_text_is_called_what_it_is(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(name, content)


@pytest.mark.parametrize(
    ("classes", "named"),
    [
        (["FALSE", "TRUE", "0", "1"], "'FALSE' and '0', 'TRUE' and '1'"),
        (["Y", "N", "yes"], "'Y' and 'yes'"),
        (["ok", "not ok", "not_ok", "O.K."], "'ok' and 'O.K.', 'not ok' and 'not_ok'"),
        (["<=50K", ">50K", ">50K."], "'>50K' and '>50K.'"),
        (["good", "scrap", "0", "1"], "'good' and 'scrap' and '0' and '1'"),
        (["01", "2", "1"], "'01' and '1'"),
        (["-1", "0", "1", "1.5", "15", "10"], None),
        (["A", "A-", "A+", "F", "N"], None),
    ],
)
def test_classes_that_look_alike(classes, named):
    warning = lookalike_warning(classes)
    assert (warning and warning.partition(" are different")[0]) == named


def test_a_run_warns_of_labels_in_two_spellings(cli):
    write_config("line.toml", features={"temp": "number"})
    Path("line.csv").write_text("temp,label\n1,TRUE\n2,FALSE\n3,1\n4,0\n")
    assert cli("run", "line.toml", "--input", "line.csv").err.count("'TRUE' and '1'") == 1
