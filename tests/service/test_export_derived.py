"""`export`, `retrain` and `evaluate` of an export, with fields that are derived from the past."""

import random
from pathlib import Path

import orjson

from tests.support.commands import write_config, write_events

START = 1_700_000_000


def posts(count=600):
    """Only how often its author has posted lately, and how the load has changed, tell a bad post."""
    rng = random.Random(0)
    for number in range(count):
        is_bad = number % 60 >= 45
        author = f"flooder{number // 60}" if is_bad else f"user{rng.randrange(500)}"
        event = {"id": number, "time": START + 5 * number, "author": author, "load": round(rng.gauss(is_bad, 1), 3)}
        yield event
        if number % 3 == 0 and number >= 9:
            yield {"id": number - 9, "label": "bad" if (number - 9) % 60 >= 45 else "ok"}


def forum(path, within="2m", time="time", **tables):
    features = {"l*": "number", "posts": {"type": "count", "per": "author", "within": within}}
    events = {"classes": ["ok", "bad"]} | ({"time": time} if time else {})
    return write_config(path, name="forum", features=features, events=events, feedback={}, **tables)


def exported(cli, config, option):
    cli("export", config, "out.jsonl", option)
    return list(map(orjson.loads, Path("out.jsonl").read_bytes().splitlines()))


def test_an_export_of_labels_and_retraining_see_what_the_predictions_saw(cli):
    config = forum("c.toml", history={}, output={"copy": ["posts"]})
    spoofed = [each | {"posts": 99} if "author" in each else each for each in posts()]
    live = {
        each["id"]: each["fields"]["posts"] for each in cli("run", config, "--input", write_events("in", spoofed)).lines
    }
    labeled = exported(cli, config, "--labels")
    assert [each["posts"] for each in labeled] == [live[each["id"]] for each in labeled] and max(live.values()) == 15
    assert "load~~short" in labeled[-1]
    done = cli("evaluate", config, "out.jsonl", "--json", "--delay", 0)
    assert "as they were" in done.err and done.json["rejected"] == 0
    shorter = cli("evaluate", forum("short.toml", "1s", history={}), "out.jsonl", "--json", "--delay", 0).json
    assert shorter == done.json and done.json["log_loss"] < 0.6 * done.json["baselines"]["base_rate"]["log_loss"]
    learned = cli("inspect", config, "--json").json["features"]["posts"]["classes"]
    cli("retrain", config)
    assert exported(cli, config, "--labels") == labeled
    relearned = cli("inspect", config, "--json").json["features"]["posts"]["classes"]
    assert relearned == learned


def test_a_history_with_times_is_derived_again_so_that_an_edit_can_be_tried(cli):
    config = forum("c.toml", history={})
    cli("run", config, "--input", write_events("in.jsonl", posts()))
    assert exported(cli, config, "--history") == list(posts())
    figures = cli("evaluate", config, "out.jsonl", "--against", forum("short.toml", "1s", history={}), "--json").json
    assert figures["comparison"]["log_loss"]["difference"] < -0.05


def test_a_history_with_no_times_brings_its_counts(cli):
    cli("run", forum("c.toml"), "--input", write_events("in.jsonl", posts()))
    expected = cli("evaluate", "c.toml", "in.jsonl", "--json").json
    cli("run", forum("c.toml", time=None), "--input", write_events("none.jsonl", [{"id": 0, "label": "ok"}]))
    assert exported(cli, "c.toml", "--history")[0]["posts"] == 1
    assert cli("evaluate", "c.toml", "out.jsonl", "--json").json == expected


def test_the_report_credits_what_is_derived(cli):
    cli("evaluate", forum("c.toml", history={}), write_events("in.jsonl", posts()), "--report", "out.html")
    first_row = Path("out.html").read_text().partition('<ul id="feature-rows">')[2].partition("</li>")[0]
    assert "<bdi>posts</bdi>" in first_row
