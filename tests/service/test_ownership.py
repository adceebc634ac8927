"""Two configs with one state directory."""

from contextlib import closing
from pathlib import Path

import pytest

from streamnb.state.meta import KafkaPositions
from streamnb.state.store import Store, read_checkpoint
from tests.support.commands import write_config, write_events
from tests.support.deployment import Deployment

STATE = Path("one.state")


def config(path, **tables):
    return write_config(path, features={"text": "text"}, feedback={}, state={"path": str(STATE)}, **tables)


def events(name, count=10):
    labels = [{"label": "ab"[n % 2], "topic": "cd"[n % 2]} for n in range(count)]
    return write_events(f"{name}.jsonl", [{"id": f"{name}{n}", "text": "hi"} | each for n, each in enumerate(labels)])


def edit_meta(**changes):
    with closing(Store(STATE, 0)) as store:
        checkpoint = store.load()
        store.save(checkpoint.model, 0, checkpoint.pipeline, checkpoint.meta.model_copy(update=changes))


@pytest.fixture
def first(cli):
    cli("run", config("spam.toml"), "--input", events("first"))
    cli("export", "spam.toml", "model.npz")


@pytest.mark.parametrize(
    ("path", "tables", "difference"),
    [
        ("topic.toml", {}, "belongs to 'spam', and this config's name is 'topic'"),
        ("spam.toml", {"name": "other"}, "belongs to 'spam', and this config's name is 'other'"),
        ("spam.toml", {"events": {"label": "topic"}}, "label field 'label', and this config's is 'topic'"),
    ],
)
def test_another_config_is_refused_until_the_state_is_renamed(cli, first, path, tables, difference):
    other, more, before = config(path, **tables), events("more"), read_checkpoint(STATE)
    for command, *arguments in [
        ["run", "--input", more],
        ["serve", "--listen", "127.0.0.1:0"],
        ["restore", "model.npz"],
        ["retrain"],
        ["erase", "--where", "id=first0"],
        ["predict", more],
        ["export", "other.npz"],
    ]:
        complaint = cli(command, other, *arguments, code=3).err
        assert difference in complaint and "streamnb rename" in complaint
    after = read_checkpoint(STATE)
    assert (after.model, after.meta) == (before.model, before.meta)

    cli("rename", other)
    assert "holds 20 labels" in cli("run", other, "--input", more).err
    assert "skipped 10 records" in cli("run", other, "--input", "first.jsonl").err
    cli("run", config("spam.toml"), "--input", more, code=3)


@pytest.mark.parametrize("edit", [{"label": ["verdict", "label"]}, {"unwrap": "connect", "label": "payload.label"}])
def test_a_config_may_move_and_find_its_label_in_more_places(cli, first, edit):
    assert "holds 20 labels" in cli("run", config("new.toml", name="spam", events=edit), "--input", events("more")).err
    cli("run", "spam.toml", "--input", events("last"))


def test_a_state_from_before_names_were_kept_takes_the_first_but_knows_its_label_field(cli, first):
    edit_meta(owner=None)
    cli("run", config("topic.toml", events={"label": "topic"}), "--input", events("more"), code=3)
    cli("run", config("renamed.toml"), "--input", events("more"))
    cli("run", "spam.toml", "--input", events("last"), code=3)


def test_a_kafka_worker_that_has_yet_to_replay_keeps_its_group(cli, first):
    edit_meta(kafka=KafkaPositions(stopped_cleanly=False))
    assert "did not stop cleanly" in cli("rename", config("other.toml"), code=3).err
    cli("rename", config("spam.toml", events={"label": "topic"}))


def test_there_must_be_a_state_to_rename(cli):
    assert "there is no model" in cli("rename", config("spam.toml"), code=3).err and not STATE.exists()


def test_a_renamed_kafka_worker_reads_on_from_where_it_was(cli, broker, tmp_path):
    deployment = Deployment(broker, tmp_path, features={"size": "number"}, state={"path": str(STATE)})
    run = "run", deployment.config, "--until-end", "--listen", "127.0.0.1:0"
    deployment.send([{"size": number, "label": "a"} for number in range(5)])
    cli(*run)
    deployment.send([{"size": 9, "label": "b"}])
    deployment.tables["name"] += "-renamed"
    deployment.configure()
    cli(*run, code=3)
    cli("rename", deployment.config)
    cli(*run)
    assert cli("inspect", deployment.config, "--json").json["classes"] == {"a": 5, "b": 1}
