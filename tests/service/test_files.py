"""Files as people really save them give the clean file's result, or a message that names the cause."""

import gzip
from pathlib import Path

import pytest

from tests.support.commands import write_config, write_events

HEADER = ["id", "Air temp [K]", "speed", "note", "label"]
ROWS = [
    ["a1", "298.1", "1551", "très bien", "ok"],
    ["a2", "299.25", "1408", 'a "crack", deep', "bad"],
    ["a3", "", "1498", "bien", "ok"],
    ["a4", "301.5", "1433", "crack", "bad"],
    ["a5", "298.4", "1520", "", "ok"],
    ["a6", "300.0", "1450", "bien crack", ""],
]


def table(rows=(HEADER, *ROWS), delimiter=",", cell=lambda text: text):
    def quoted(text):
        return '"' + text.replace('"', '""') + '"' if delimiter != "\t" and {delimiter, '"'} & set(text) else text

    return "".join(delimiter.join(quoted(cell(text)) for text in row) + "\n" for row in rows)


def german(text):
    return text.replace(".", ",") if text[:1].isdigit() else text


def grouped(text):
    return f"{text[0]}.{text[1:]}" if text.isdigit() else german(text)


@pytest.fixture
def predictions(cli):
    features = {"Air temp [K]": "number", "speed": "number", "note": "text"}
    write_config("line.toml", features=features, output={"labeled": True})

    def run(name, content, *options, code=0):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("run", "line.toml", "--input", name, "--state", f"{name}.state", *options, code=code)

    return run


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("plain.csv", table(), []),
        ("tabs.tsv", table(delimiter="\t"), []),
        ("no-suffix", table(delimiter="\t"), []),
        ("pipes.txt", table(delimiter="|"), []),
        ("german.csv", table(delimiter=";", cell=german), []),
        ("quoted-commas.csv", table(cell=german), []),
        ("thousands.csv", table(delimiter=";", cell=grouped), ["--decimal", ","]),
        ("excel.CSV", "\ufeffsep=;\r\n" + table(delimiter=";").replace("\n", "\r\n"), []),
        ("old-mac.csv", table().replace("\n", "\r"), []),
        ("titled.csv", "Line 3, label and speed report\nExported 2026-01-05\n\n" + table(), []),
        ("empty-rows.csv", table([HEADER, [""] * 5, *ROWS[:2], [], *ROWS[2:], [" "] * 5]), []),
        ("joined.csv", table([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]), []),
        ("shouting.csv", table([[f" {name.upper()} " for name in HEADER], *ROWS]), []),
        ("trailing.csv", table([[*row, "", ""] for row in (HEADER, *ROWS)]), []),
        ("zipped.csv.gz", gzip.compress(table().encode()), []),
        ("windows.csv", table().encode("cp1252"), ["--encoding", "cp1252"]),
        ("unicode.txt", table(delimiter="\t").encode("utf-16"), ["--encoding", "utf-16"]),
        ("headless.csv", table(ROWS), ["--columns", ",".join(HEADER)]),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_variants_give_the_clean_result(predictions, name, content, options):
    numbers = {"Air temp [K]", "speed"}
    events = [{key: float(text) if key in numbers and text else text for key, text in zip(HEADER, row)} for row in ROWS]
    clean = predictions("clean.jsonl", write_events("events", events).read_bytes())
    assert len(clean.lines) == 6 and predictions(name, content, *options).out == clean.out


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("windows.csv", table().encode("cp1252"), "--encoding"),
        ("unicode.csv", table().encode("utf-16-le"), "--encoding"),
        ("unicode.jsonl", '{"speed": 1}'.encode("utf-16"), "--encoding"),
        ("thousands.csv", table(delimiter=";", cell=grouped), "line 2: 1.551 in the column 'speed' could be"),
        ("mixed.csv", table([HEADER, *ROWS, ["a7", "298,1", "1", "", ""]]), "both 298.1 (line 2) and 298,1 (line 8)"),
        ("headless.csv", table(ROWS), "--columns"),
        ("twice.csv", table([[*HEADER, "speed"], *ROWS]), "two columns are named 'speed'"),
        ("open-quote.csv", table() + 'a7,1,1,"never closed,ok\n', "line 8: the row's quotes"),
        ("pretty.json", '{\n  "speed": 1\n}', "one JSON document"),
        ("cut.csv.gz", gzip.compress(table().encode())[:-9], "gzip data stops short"),
        ("empty.csv", "\n", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_what_cannot_be_read_is_explained_before_anything_is_learned(predictions, name, content, complaint):
    outcome = predictions(name, content, code=2)
    assert complaint in outcome.err and not outcome.out


def test_a_row_with_too_many_cells_is_rejected_alone(predictions):
    outcome = predictions("ragged.csv", table() + "a7,298,1,1500,fine,ok\n")
    assert len(outcome.lines) == 6 and "line 8 (bad_row): the row has 6 cells, but the header has 5" in outcome.err


def test_cells_may_hold_lists_and_ids_keep_their_zeros(cli):
    write_config("bags.toml", features={"v": {"type": "vector", "size": 2}, "tags": "multinomial", "on": "bernoulli"})
    Path("bags.csv").write_text(
        'id,v,tags,on,label\n1,"[1,2]","[""a""]",Yes,1.0\n2,"[5,7]",,no,0\n007,"[1,2]",,TRUE,\n'
    )
    (answer,) = cli("run", "bags.toml", "--input", "bags.csv").lines
    assert (answer["id"], answer["prediction"]) == ("007", "1.0")
