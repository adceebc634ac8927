"""Format 1 kept the NULs that pad an id. A state is given today's keys as it is opened."""

import sqlite3
from contextlib import closing

import orjson

from streamnb.records import Record
from streamnb.state.ledger import _checksum
from tests.support.commands import write_config, write_events


def test_events_and_waiting_labels_are_found_by_their_trimmed_ids(cli, tmp_path):
    config = write_config(tmp_path / "line.toml", features={"size": "number"}, feedback={})
    cli("run", config, "--input", write_events(tmp_path / "first.jsonl", [{"id": "a", "size": 1}]))
    keys = ["b\0\0", "b\0", "c\0"]
    data = b"\0".join(map(orjson.dumps, [keys, *({"id": key, "size": size} for size, key in enumerate(keys))]))
    early = Record("in", 0, 0, 0, None, orjson.dumps({"id": "d\0", "label": "early"}), ())
    with closing(sqlite3.connect(tmp_path / "line.state" / "checkpoint.sqlite")) as database, database:
        database.execute("DELETE FROM pages")
        database.execute("INSERT INTO pages VALUES (2, 3, 0, 0, ?, ?, NULL)", (_checksum(2, 3, 0, data, None), data))
        database.execute(
            "INSERT INTO waiting VALUES (?, 99, 'early', NULL, 0, ?)", ("d\0", orjson.dumps(early.as_json()))
        )
    later = [{"id": "b", "label": "first"}, {"id": "d", "size": 7}]
    cli("run", config, "--input", write_events(tmp_path / "later.jsonl", later))
    cli("run", config, "--input", write_events(tmp_path / "last.jsonl", [{"id": "c", "label": "third"}]))
    learned = cli("inspect", config, "--json").json["features"]["size"]["classes"]
    assert {name: each["mean"] for name, each in learned.items()} == {"first": 0, "third": 2, "early": 7}
