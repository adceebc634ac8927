"""A file may be read while it is being written, wherever it then stops. No whole row is lost or counts twice."""

import gzip
import shutil
import tarfile
from pathlib import Path

import pytest

from streamnb.errors import InputError
from streamnb.transports.files.bookmark import Bookmark, counted_bytes, find_place
from streamnb.transports.files.chunk import FileOptions, Layout
from streamnb.transports.files.source import Source
from tests.fixtures.make_bookmarks import FILES
from tests.support.commands import ROOT, write_config

CSV = 'id,note,label\r\n1,très,good\r\n2,"a,""b""",bad\r\nid,note,label\r\n3,"two\nlines",good,,\r\n4,免费,"bad"\r\n'
TSV = 'id\tnote\tlabel\n1\ttrès "bien\tgood\n2\t免费\tbad\n3\t\tgood'
JSONL = '{"id":1,"note":"très"}\r\n\n{"id":2,"note":"免费"} \n{"id":3,"note":"x"}'


def open_source(path, data, encoding="utf-8"):
    path.write_bytes(data)
    return Source(str(path), FileOptions(encoding=encoding), Layout(["id", "note", "label"], lambda _: None, 1000))


def records(source):
    return [record for chunk in source.chunks() for record in chunk.content]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gb18030"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.csv", CSV), ("a.tsv", TSV), ("a.jsonl", JSONL)], ids=["csv", "tsv", "jsonl"]
)
def test_a_cut_at_any_byte_leads_on_to_each_row_once(tmp_path, name, text, encoding):
    data = text.encode(encoding)
    finished = open_source(tmp_path / f"finished-{name}", data, encoding)
    whole = [record.rstrip(b", ") for record in records(finished)]
    resumed = 0
    for size in range(len(data)):
        try:
            cut = open_source(tmp_path / name, data[:size], encoding)
        except InputError as refusal:  # before anything was learned
            assert size <= len("id,".encode(encoding)) or "still being written" in str(refusal), size
            continue
        first = records(cut)
        if not first:
            continue
        place = find_place(finished, [Bookmark().after(first, counted_bytes(cut))])
        kept = [record.rstrip(b", ") for record in first[: place.read.records]]
        assert kept + whole[place.read.records :] == whole, size
        read_in_part = [record.rstrip(b", ") for record in first[place.read.records :]]
        assert len(read_in_part) <= 1 and not set(read_in_part) & set(whole), size
        assert not read_in_part or place.cut_line or b"id,".startswith(read_in_part[0]), size
        resumed += 1
    assert resumed > len(data) / 3


def test_what_is_added_during_a_run_waits_for_the_next(tmp_path):
    source = open_source(tmp_path / "a.csv", b"id,label\n1,good\n2,go")
    with (tmp_path / "a.csv").open("ab") as writer:
        writer.write(b'od\n3,"b')
    assert records(source) == [b"1,good", b"2,go"]


@pytest.fixture
def run(cli):
    write_config("parts.toml", features={"note": "text"})

    def run(data, name="parts.csv", code=0):
        Path(name).write_bytes(data)
        return cli("run", "parts.toml", "--input", name, code=code).err

    return run


def classes(cli, config="parts.toml"):
    return cli("inspect", config, "--json").json["classes"]


ROWS = b"id,note,label\n1,fine,good\n2,crack,defective\n"


def test_a_cut_label_is_named_and_the_rows_before_it_count_once(cli, run):
    run(ROWS + b"3,split,defec")
    warning = run(ROWS + b"3,split,defective\n4,fine,good")
    assert "parts.csv: line 4 was only half written" in warning
    assert "nothing new" in run(ROWS + b"3,split,defec")
    assert "half written" not in run(ROWS + b"3,split,defective\n4,fine,good\n5,fine,good\n")
    assert classes(cli) == {"good": 3, "defective": 2, "defec": 1}


def test_with_feedback_the_whole_row_corrects_a_cut_label(cli, run):
    write_config("parts.toml", features={"note": "text"}, feedback={})
    run(ROWS + b"3,split,defec")
    run(ROWS + b"3,split,defective\n")
    assert {name: count for name, count in classes(cli).items() if count} == {"good": 1, "defective": 2}


@pytest.mark.parametrize(
    ("last_row", "size", "place"),
    [
        (b'3,split,"defective"\n', -2, "a quoted cell"),
        ("3,fêlé,defective\n".encode(), 4, "a character"),
        (b"id,note,label\n3,split,defective\n", 11, "a repeat of the header"),
    ],
)
def test_a_row_that_is_plainly_unfinished_waits_for_the_next_run(cli, run, last_row, size, place):
    assert f"line 4 stops inside {place}" in run(ROWS + last_row[:size])
    assert classes(cli) == {"good": 1, "defective": 1}
    run(ROWS + last_row)
    assert classes(cli) == {"good": 1, "defective": 2}


def test_a_gzip_file_is_refused_until_it_is_closed_and_may_then_grow(cli, run):
    first = gzip.compress(b'{"note":"fine","label":"good"}\n{"note":"crack","la')
    second = gzip.compress(b'bel":"defective"}\n')
    assert "1 rejected" in run(first, "parts.jsonl.gz")
    assert "still being written" in run(first + second[:20], "parts.jsonl.gz", code=2)
    run(first + second, "parts.jsonl.gz")
    assert classes(cli) == {"good": 1, "defective": 1}


@pytest.mark.parametrize("name", ["cut.csv", "cut.jsonl", "long.csv", "long.jsonl"])
def test_a_bookmark_that_a_release_stored_is_followed(cli, tmp_path, name):
    """See tests/fixtures/make_bookmarks.py."""
    with tarfile.open(ROOT / "tests" / "fixtures" / "bookmarks-1b9aeb2.tar.gz") as files:
        files.extractall(tmp_path, filter="data")
    shutil.move(f"{name}.state", "parts.state")
    Path(name).write_bytes(FILES[name].read + FILES[name].added)
    cli("run", "parts.toml", "--input", name)
    assert classes(cli)["good"] == 3
