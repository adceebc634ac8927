"""Mail through the commands and the API. The messages are made up."""

import gzip
import mailbox
import subprocess
import tomllib
from pathlib import Path

import orjson
import pytest

from streamnb.transports.files.chunk import FileOptions, Layout
from streamnb.transports.files.source import Source
from tests.support.commands import STREAMNB, Process, write_config, write_events
from tests.support.mail import ham, nested, spam

FEATURES = {"subject": "text", "body": "text", "from_domain": "categorical", "links": "multinomial"}
OUTPUT = {"copy": ["subject"], "labeled": True}
RFC822 = {"Content_Type": "message/rfc822"}


@pytest.fixture
def config(cli):
    return write_config(
        "mail.toml", name="mail", events={"unwrap": "mail"}, features=FEATURES, output=OUTPUT, feedback={}
    )


def mbox(path, messages):
    box = mailbox.mbox(path)
    for each in messages:
        box.add(mailbox.mboxMessage(each))
    box.close()
    return Path(path)


def zipped_mbox(path, messages):
    Path(path).write_bytes(gzip.compress(mbox(f"{path}.plain", messages).read_bytes()))
    return Path(path)


def maildir(path, messages):
    box = mailbox.Maildir(path)
    for each in messages:
        box.add(each)
    box.add_folder("Other").add(ham(999))
    return Path(path)


def directory(path, messages):
    Path(path, "inner").mkdir(parents=True)
    for number, each in enumerate(messages):
        Path(path, "inner", f"{number}.eml" if number % 2 else str(number)).write_bytes(each)
    return Path(path)


def subjects(outcome):
    return [line["fields"]["subject"] for line in outcome.lines]


@pytest.mark.parametrize("kind", [mbox, zipped_mbox, maildir, directory])
def test_labeled_inputs_are_merged_by_time_and_learned_once(cli, config, kind):
    inbox, junk = kind("inbox", [ham(4), ham(1), ham(3)]), kind("junk", [spam(2), spam(5)])
    run = "run", config, "--input", inbox, "--as", "ham", "--input", junk, "--as", "spam"
    first = cli(*run)
    assert subjects(first) == ["Minutes 1", "Prize 2", "Minutes 3", "Minutes 4", "Prize 5"]
    assert [line["label"] for line in first.lines] == ["ham", "spam", "ham", "ham", "spam"]
    assert "skipped 5 records" in cli(*run).err
    Path("one.eml").write_bytes(spam(2))
    (verdict,) = cli("predict", config, "one.eml").lines
    assert (verdict["id"], verdict["prediction"]) == (first.lines[1]["id"], "spam")
    assert cli("evaluate", config, inbox, "--as", "ham", junk, "--as", "spam", "--json").json["events"] == 5


def test_a_messages_whole_life(cli, config):
    cli("run", config, "--input", mbox("inbox", [ham(1), ham(2)]), "--as", "ham")
    ids = [line["id"] for line in cli("run", config, "--input", mbox("new", map(spam, range(3, 8)))).lines]
    by_id = write_events("labels.jsonl", [{"id": each, "label": "spam"} for each in ids[:3]])
    assert "3 joined" in cli("run", config, "--input", by_id).err
    junk = maildir("junk", [spam(6), spam(7), ham(2)])
    assert "2 joined, 1 corrected" in cli("run", config, "--input", junk, "--as", "spam").err
    orders = [{"id": ids[0], "retract": True}, {"rfc822": spam(4).decode(), "retract": True}]
    orders.append({"rfc822": spam(5).decode(), "erase": True})
    done = cli("run", config, "--input", write_events("orders.jsonl", orders)).err
    assert "2 retracted" in done and "1 erased" in done
    assert "erased 1 event" in cli("erase", config, "--where", "subject=Prize 6").err
    assert not any(b"Prize 6" in file.read_bytes() for file in Path("mail.state").rglob("*") if file.is_file())

    cli("export", config, "kept.jsonl", "--labels")
    kept = [orjson.loads(line) for line in Path("kept.jsonl").read_bytes().splitlines()]
    assert {(each["subject"], each["label"]) for each in kept} == {
        ("Minutes 1", "ham"),
        ("Minutes 2", "spam"),
        ("Prize 7", "spam"),
    }
    assert ids[4] in [each["id"] for each in kept]
    assert "3 learned" in cli("run", config, "--input", "kept.jsonl", "--state", "other").err

    features = FEATURES | {"sender": {"type": "categorical", "from": "headers.from"}}
    write_config(config, name="mail", events={"unwrap": "mail"}, features=features, feedback={})
    cli("retrain", config)
    assert "win@lottery.example" in str(cli("inspect", config, "--json").json["features"]["sender"])


def test_an_mbox_is_split_only_between_messages(cli, config):
    unquoted = b"Subject: one\n\nHello\n\nFrom here on it is text\nand more\n"
    Path("box").write_bytes(
        b"From a\n" + unquoted + b"\nFrom \r\nSubject: two\n\nx\nFrom b Mon Jan  5 09:00:00 2026\nSubject: three\n"
    )
    assert subjects(cli("run", config, "--input", "box")) == ["one", "two", "three"]
    Path("box").rename("one.eml")
    assert subjects(cli("run", config, "--input", "one.eml")) == ["one"]


def test_a_file_of_mail_never_passes_for_json(cli, config):
    Path("order.eml").write_bytes(b'{"id": "a", "label": "ham", "body": "x"}')
    (line,) = cli("run", config, "--input", "order.eml").lines
    assert line["id"] != "a" and "label" not in line


def test_a_message_on_stdin(cli, config):
    done = subprocess.run([*STREAMNB, "run", config, "--input", "-"], input=spam(1), capture_output=True, timeout=300)
    assert orjson.loads(done.stdout)["fields"] == {"subject": "Prize 1"}


def test_a_rejection_names_its_message_and_other_files_are_passed_over(cli, config):
    directory("mail", [ham(1), nested(30)])
    Path("mail/notes.txt").write_text("Not a message")
    mbox("mail/old.mbox", [ham(2), nested(30)])
    assert "mail/notes.txt" in cli("run", config, "--input", "mail", "--as", "ham").err
    letters = map(orjson.loads, Path("mail.state/dead-letters.jsonl").read_bytes().splitlines())
    assert sorted((each["file"], each["reason"]) for each in letters) == [
        ("mail/inner/1.eml", "too_deep"),
        ("mail/old.mbox#2", "too_deep"),
    ]


def test_a_maildir_may_change_while_it_is_read(tmp_path):
    source = Source(str(maildir(tmp_path / "box", [ham(1), ham(2)])), FileOptions(), Layout([], lambda _: None, 2**20))
    seen, deleted = (tmp_path / "box" / "new").iterdir()
    kept = seen.read_bytes()
    seen.rename(tmp_path / "box" / "cur" / f"{seen.name}:2,S")
    deleted.unlink()
    assert [value for chunk in source.chunks() for value in chunk.values] == [kept]


def test_mistakes_are_named(cli, config):
    inbox, junk = mbox("inbox", [ham(1)]), maildir("junk", [spam(2)])
    assert "an --as of its own" in cli("evaluate", config, inbox, "--as", "ham", junk, code=2).err
    assert (
        "are for mail" in cli("evaluate", config, write_events("a.jsonl", [{"body": "x"}]), "--as", "ham", code=2).err
    )
    other = write_config("other.toml", features=FEATURES)
    for each in inbox, junk:
        assert 'unwrap = "mail"' in cli("evaluate", other, each, code=2).err
    Path("empty").mkdir()
    assert "no message in empty" in cli("run", config, "--input", "empty").err
    assert "--label" in cli("init", "a.jsonl", code=2).err


def test_init_drafts_a_config_that_ignores_earlier_filters(cli):
    inbox = mbox("inbox", [ham(minute, X_Spam_Status="No") for minute in range(0, 60, 2)])
    junk = mbox("junk", [spam(minute, X_Spam_Flag="YES", X_Acme_Verdict="bad") for minute in range(1, 60, 2)])
    drafted = cli("init", inbox, "--as", "ham", junk, "--as", "spam")
    assert "x-acme-verdict" in drafted.err
    assert tomllib.loads(drafted.out)["events"]["classes"] == ["ham", "spam"]
    Path("mail.toml").write_text(drafted.out)
    cli("run", "mail.toml", "--input", inbox, "--as", "ham", "--input", junk, "--as", "spam")
    new = mbox("new", [spam(70), spam(70, X_Spam_Status="No"), spam(70, X_Spam_Flag="YES", X_Acme_Verdict="bad")])
    plain, *marked = cli("predict", "mail.toml", new).lines
    assert plain["alert"] and [each["probabilities"] for each in marked] == [plain["probabilities"]] * 2


def test_the_api(config, tmp_path):
    with Process(tmp_path, "serve", config) as server:
        server.ready()
        server.post("/v1/events?label=ham", ham(1), 202, **RFC822)
        first = server.post("/v1/predict?remember=true", spam(2), **RFC822)
        assert server.post("/v1/predict?remember=true&id=q3", spam(3), **RFC822)["id"] == "q3"
        server.post("/v1/events?label=spam", spam(2).replace(b"\n", b"\r\n"), 202, **RFC822)
        server.post("/v1/events", {"id": "q3", "label": "spam"})
        server.holds(3)
        assert server.post("/v1/predict", spam(4) + b"\xff", **RFC822)["prediction"] == "spam"
        order = {"id": first["id"], "retract": True}
        assert server.post("/v1/predict", order, **RFC822)["id"] != first["id"]
        assert server.post("/v1/predict", [order], **RFC822)["id"] != first["id"]
        server.post("/v1/events", order)
        server.holds(2)
        assert server.post("/v1/predict", nested(30), 400, **RFC822)["reason"] == "too_deep"
        assert "message/rfc822" in server.post("/v1/predict", spam(4), 400)["message"]
        assert server.post("/v1/events?label=spam", {"id": "q3"}, 400)["reason"] == "bad_parameter"
        assert server.post("/v1/events?label=", spam(4), 400, **RFC822)["reason"] == "bad_parameter"
