"""`run` on files and standard input, and the commands around its state."""

import gzip
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import orjson
import pytest

from streamnb.state.history import worth_keeping
from tests.support.commands import STREAMNB, Process, as_bytes, write_config, write_events
from tests.support.traffic import FEATURES, TEXTBOOK, Traffic


@pytest.fixture
def taught(cli):
    traffic = Traffic()
    write_config("line.toml", **TEXTBOOK)
    cli("run", "line.toml", "--input", write_events("first.jsonl", traffic.records(400)), "--output", "out.jsonl")
    return traffic


def model(cli, *arguments):
    return cli("inspect", *(arguments or ["line.toml"]), "--json").json


def run(cli, events, *arguments, code=0):
    return cli("run", "line.toml", "--input", write_events("more.jsonl", events), *arguments, code=code)


def test_a_file_is_known_by_its_content(cli, taught):
    before, output = model(cli), Path("out.jsonl").read_bytes()
    Path("renamed.jsonl.gz").write_bytes(gzip.compress(Path("first.jsonl").read_bytes().replace(b"\n", b"\r\n")))
    assert (
        "400 records of renamed.jsonl.gz, already"
        in cli("run", "line.toml", "--input", "renamed.jsonl.gz", "--output", "out.jsonl").err
    )
    assert (model(cli), Path("out.jsonl").read_bytes()) == (before, output)
    with Path("first.jsonl").open("ab") as file:
        file.writelines(as_bytes(record) + b"\n" for record in taught.records(300))
    cli("run", "line.toml", "--input", "first.jsonl", "--output", "out.jsonl")
    run(cli, taught.records(300), "--output", "out.jsonl")
    assert "nothing new" in cli("run", "line.toml", "--input", "renamed.jsonl.gz").err
    assert [orjson.loads(line)["id"] for line in Path("out.jsonl").read_bytes().splitlines()] == list(taught.unlabeled)
    assert model(cli)["labels_seen"] == len(taught.final)


def test_rejections_are_kept_and_only_all_of_them_fail_the_run(cli):
    write_config("line.toml", features=FEATURES)
    outcome = run(cli, [{"size": 1, "Shift": "a"}, b"", b"\xff{"])
    assert (
        "dead-letters.jsonl" in outcome.err and "'shift' had no value in 1 event (did you mean 'Shift'?)" in outcome.err
    )
    assert "every event was rejected" in run(cli, [{"weight": 1}], code=2).err
    letters = [orjson.loads(line) for line in Path("line.state/dead-letters.jsonl").read_bytes().splitlines()]
    assert [(each["line"], each["reason"], each["value"]) for each in letters] == [
        (3, "bad_json", "\\xff{"),
        (1, "no_features", '{"weight":1}'),
    ]


def test_a_file_that_was_all_rejected_is_read_once_the_config_is_mended(cli):
    events = [{"size": 1, "label": "bad"}, {"size": 2, "label": "bad"}]
    write_config("line.toml", features=FEATURES, events={"classes": ["good", "typo"]})
    run(cli, events, code=2)
    write_config("line.toml", features=FEATURES, events={"classes": ["good", "bad"]})
    assert "2 learned" in run(cli, events).err
    run(cli, [*events, {"size": 3, "label": "ugly"}], code=2)
    write_config("line.toml", features=FEATURES)
    assert "1 learned" in run(cli, [*events, {"size": 3, "label": "ugly"}]).err
    assert "--input -" in run(cli, events).err and model(cli)["classes"] == {"bad": 2, "ugly": 1}


def test_the_dead_letters_cannot_be_the_input(cli):
    write_config("line.toml", features=FEATURES)
    run(cli, [b"{broken"], code=2)
    letters = Path("line.state/dead-letters.jsonl")
    for name in letters, "-":  # in a child with a time limit, since it would otherwise feed itself without end
        with letters.open() as stdin:
            command = [*STREAMNB, "run", "line.toml", "--input", name]
            done = subprocess.run(command, stdin=stdin, capture_output=True, text=True, timeout=60)
        assert done.returncode == 2 and "take them out" in done.stderr
    assert len(letters.read_bytes().splitlines()) == 1


def test_stdin_is_answered_line_by_line_and_sigterm_saves(cli, tmp_path):
    write_config("line.toml", features=FEATURES)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with Process(tmp_path, "run", "line.toml", "--input", "-", "--log-format", "json", **pipes) as worker:
        worker.child.stdin.write(b'{"size": 1, "label": "a\\n\\"b"}\n{"id": "q", "size": 1}\n{"unfinished')
        assert orjson.loads(worker.child.stdout.readline())["prediction"] == 'a\n"b'
        worker.holds(1)
        assert worker.metric("labels_total", **{"class": 'a\n"b'}) == 1
        assert "another streamnb process" in run(cli, [{"size": 1}], code=3).err
        assert model(cli)["labels_seen"] == 0, "the checkpoint can be read meanwhile"
        worker.stop()
    assert model(cli)["labels_seen"] == 1
    assert {orjson.loads(line)["level"] for line in worker.log.splitlines()} == {"info", "warning"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit")
def test_input_past_each_limit_is_refused_under_a_memory_cap(cli):
    write_config("line.toml", features=FEATURES)
    lines = [b"[" * 4_000_000, *({"note": text} for text in ("a " * 2_000_000, "ﷺ" * 1_000_000, "免" * 1_000_000))]
    lines += [{"size": 1, "label": number} for number in range(257)]
    with open("hostile.jsonl", "wb") as file:
        file.write(b'{"note":"')
        file.seek(2**30)  # a sparse file, whose first line alone is as large as the cap
        file.writelines(b"\n" + as_bytes(line) for line in lines)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    command = [*STREAMNB, "run", "line.toml", "--input", "hostile.jsonl"]
    done = subprocess.run(command, capture_output=True, preexec_fn=cap, timeout=240)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 3
    reasons = [orjson.loads(line)["reason"] for line in Path("line.state/dead-letters.jsonl").read_bytes().splitlines()]
    assert reasons == ["too_large", "too_deep", "too_many_classes"]


def test_a_full_disk_stops_the_run_and_loses_nothing(cli, taught):
    records = taught.records(100)
    assert "storage failed" in run(cli, records, "--output", "/dev/full", code=1).err
    run(cli, records)
    assert model(cli)["labels_seen"] == len(taught.final)


def test_edits_that_keep_the_statistics_apply_at_once(cli, taught):
    before = model(cli)
    features = FEATURES | {
        "size": {"type": "gaussian", "ddof": 1},
        "shift": {"type": "categorical", "alpha": 2},
        "new": "number",
    }
    write_config("line.toml", **TEXTBOOK | {"features": features, "model": {"method": "textbook", "priors": "uniform"}})
    assert run(cli, [{"id": "q", "new": 1}]).lines[0]["probabilities"] == {"good": 0.5, "bad": 0.5}
    after = model(cli)
    assert (
        after["features"]["note"] == before["features"]["note"]
        and after["features"]["new"]["classes"]["bad"]["count"] == 0
    )


@pytest.mark.parametrize(
    ("features", "complaint"),
    [
        (FEATURES | {"note": {"type": "text", "stem": "english"}}, "'note' changed stem"),
        (FEATURES | {"note": "categorical"}, "'note' changed type from text to categorical"),
        ({"size": "number", "shift": "categorical"}, "'note' was removed"),
    ],
)
def test_an_edit_that_would_drop_statistics_needs_consent(cli, taught, features, complaint):
    before, (event, _) = model(cli), next(iter(taught.final.values()))
    write_config("line.toml", **TEXTBOOK | {"features": features})
    events = [event | {"id": "again", "label": "good"}, {"id": event["id"], "retract": True}]
    message = run(cli, events, code=3).err
    assert complaint in message and "--reset-feature 'note'" in message and model(cli) == before
    run(cli, events, "--reset-feature", "note")
    after = model(cli)
    assert after["labels_seen"] == before["labels_seen"]
    if "note" in features:  # the retracted label was never part of the new feature
        assert [each["count"] for each in after["features"]["note"]["classes"].values() if each["count"]] == [1]


def test_rolling_back_also_rolls_back_the_ledger(cli, taught):
    good, moment = model(cli), datetime.now(UTC).isoformat()
    (first, label), (second, _), new = *list(taught.final.values())[:2], taught.event()
    bad = [{"id": first["id"], "label": "poison"}, {"id": second["id"], "retract": True}, new | {"label": "poison"}]
    run(cli, bad)
    assert len(model(cli)["earlier_models"]) == 2
    cli("export", "line.toml", "earlier.npz", "--before", moment)
    cli("restore", "line.toml", "earlier.npz")
    assert model(cli)["features"] == good["features"]
    later = [
        {"id": first["id"], "label": label},
        {"id": second["id"], "retract": True},
        {"id": new["id"], "label": "good"},
    ]
    assert "1 joined, 1 retracted, 1 ignored" in run(cli, later).err
    assert "no model is kept from that time" in cli("export", "line.toml", "x.npz", "--before", "2d", code=3).err


def test_a_warm_start_from_another_deployments_model(cli, taught):
    cli("export", "line.toml", "model.npz")
    write_config("other.toml", **TEXTBOOK)
    assert "no labels" in cli("restore", "other.toml", "model.npz").err
    answers = [cli("predict", source, "first.jsonl").out for source in ("line.toml", "other.toml", "model.npz")]
    assert answers[0] == answers[1] == answers[2] != ""
    drawn = cli("sample", "model.npz", "-n", 50, "--class", "BAD", "--seed", 1).lines
    assert len(drawn) == 50 and {each["label"] for each in drawn} == {"bad"}
    assert "strongest: word" in cli("inspect", "model.npz").out


def test_earlier_models_thin_out_with_age():
    kept, start, day = set(), time.time(), 86_400
    for now in range(0, 10 * day, 120):
        kept = worth_keeping([*kept, start + now], start + now, 7)
    ages = sorted(start + now - moment for moment in kept)
    assert len(ages) < 40 and 6 * day < ages[-1] < 9 * day
    assert all(older <= 4 * younger + 240 for younger, older in zip(ages, ages[1:]))  # noqa: RUF007


def test_a_damaged_or_later_checkpoint_is_refused(cli, taught):
    path = Path("line.state/checkpoint.sqlite")
    intact, earlier = path.read_bytes(), next(Path("line.state/models").iterdir())
    event = next(iter(taught.final))
    for damaged in intact[:5000], b"x" + intact[1:], intact.replace(b'"note":"word', b'"note":"wore'):
        path.write_bytes(damaged)
        assert earlier.name in run(cli, [{"id": event, "retract": True}], code=3).err
    cli("restore", "line.toml", earlier)
    assert model(cli)["labels_seen"] == len(taught.final) and list(Path("line.state").glob("damaged-*/*.sqlite"))
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    assert "later release" in run(cli, [{"id": 1, "size": 1}], code=3).err
    assert "later release" in cli("restore", "line.toml", earlier, code=3).err


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[featurs]\nx = "number"', "did you mean 'features'"),
        ("[features", "not a TOML file"),
        ('features.x = "number"\nalert = { class = "a" }', "exactly one of threshold"),
        ('features.x = "number"\nstate.path = "${NOT_SET_ANYWHERE}"', "NOT_SET_ANYWHERE is not set"),
        ('features.x = "number"', "no [kafka] table"),
        (
            'features.x = "number"\nkafka = { bootstrap_servers = "x", input_topics = ["a"], output_topic = "b" }',
            "name is required",
        ),
    ],
)
def test_a_bad_config_is_explained(cli, text, complaint):
    Path("bad.toml").write_text(text)
    assert complaint in cli("run", "bad.toml", code=2).err


@pytest.mark.parametrize(
    ("kafka", "complaint"),
    [
        ({"output_topic": "a"}, "two roles"),
        ({"properties": {"enable.auto.commit": True}}, "guarantees depend on it"),
        ({"properties": {"sasl.pasword": "hunter2"}}, "did you mean 'sasl.password'"),
        ({"properties": {"ssl.ca.location": "nowhere.pem"}}, "does not exist"),
        ({"cluster": True, "delivery": "at_least_once"}, "needs delivery"),
    ],
)
def test_bad_kafka_settings_are_refused_before_connecting(cli, kafka, complaint):
    connection = {"bootstrap_servers": "127.0.0.1:1", "input_topics": ["a"], "output_topic": "b"}
    write_config("bad.toml", name="n", features=FEATURES, kafka=connection | kafka)
    message = cli("run", "bad.toml", "--listen", "127.0.0.1:0", code=2).err
    assert complaint in message and "hunter2" not in message


def test_users_text_cannot_drive_the_terminal(cli):
    write_config("line.toml", features=FEATURES)
    run(cli, [{"shift": "\x1b[2J[bold]", "label": "\x1b]0;x\x07[/red]"}])
    shown = cli("inspect", "line.toml").out
    assert "\x1b" not in shown and "[bold]" in shown and "[/red]" in shown
