"""What `init` drafts for events in time. Each draft is then run on its sample, and must reject nothing."""

import random
from pathlib import Path

import pytest

from streamnb.schema.times import iso
from tests.support.commands import write_events
from tests.support.drafts import drafted, measures, write_table

START = 1_772_352_000
TAGS = ["Line1.Flow", "heat"]


def readings(count=300, machines=("m1",), every=1, memory=0.9):
    """The machines take turns. Each has levels of its own, and a fault in every fourth stretch of 20 readings."""
    rng = random.Random(0)
    drifts = {(machine, tag): 0.0 for machine in machines for tag in TAGS}
    for number in range(count):
        for place, machine in enumerate(machines):
            is_bad = (number // 20 + 2 * place) % 4 == 1 if memory else rng.random() < 0.25
            event = {"timestamp": iso(1000 * (START + number * every)), "machine": machine}
            for tag in TAGS:
                drifts[machine, tag] = memory * drifts[machine, tag] + rng.gauss(0, 1)
                event[tag] = round(20 * len(tag) + 50 * place + drifts[machine, tag] + 2 * is_bad, 2)
            yield event | {"label": "fault" if is_bad else "ok"}


def as_rows(events, label_as="column"):
    for event in events:
        shared = {name: value for name, value in event.items() if name not in (*TAGS, "label")}
        for tag in [*TAGS, *["label"] * (label_as == "tag")]:
            row = shared | {"tag": tag, "value": event[tag], "unit": "C" if tag == "heat" else "l/s", "quality": "Good"}
            yield row | ({"label": event["label"]} if label_as == "column" else {})


def written(name, rows):
    return (write_table if name.endswith(".csv") else write_events)(name, list(rows))


def draft_of(cli, name, rows, *options):
    config, outcome = drafted(cli, written(name, rows), "--label", "label", *options)
    return config, outcome, measures(cli, name, "--delay", "0", *options)


@pytest.mark.parametrize(
    ("name", "value", "is_taken"),
    [
        ("seen", lambda n: iso(1000 * (START + n)), True),
        ("seen", lambda n: 1000 * (START + n) if n % 9 else None, True),
        ("timestamp", lambda n: START + n * 37 % 101, True),
        ("birth_date", lambda n: f"19{70 + n * 37 % 29}-05-01", False),
        ("date", lambda n: 20260101 + n // 10, False),
        ("timestamp", lambda n: f"03/04/2026 08:{n // 2:02}", False),
        ("timestamp", lambda n: iso(1000 * (START + n)) if n != 50 else "pending", False),
    ],
)
def test_a_time_is_taken_only_if_it_is_the_events_own_and_can_always_be_read(cli, name, value, is_taken):
    events = [
        {name: value(n), "heat": each["heat"], "label": each["label"]} for n, each in enumerate(readings(100, memory=0))
    ]
    config, outcome, _ = draft_of(cli, "in.csv", events)
    assert config["events"].get("time") == (name if is_taken else None)
    assert ("some would be rejected" in outcome.err) == (name == "timestamp" and not is_taken)


@pytest.mark.parametrize(("name", "label_as"), [("in.csv", "column"), ("in.csv", "tag"), ("in.jsonl", "tag")])
@pytest.mark.parametrize("machines", [["m1"], ["m1", "m2"]])
def test_a_historians_rows_are_drafted_as_their_wide_form_is(cli, name, label_as, machines):
    events = list(readings(machines=machines, every=5))
    wide, _, (_, *figures) = draft_of(cli, "wide.jsonl", events)
    long, outcome, (_, *own) = draft_of(cli, name, as_rows(events, label_as))
    per = {"per": "machine"} if len(machines) > 1 else {}
    assert long["tags"] == {"name": "tag", "value": "value", "every": "5s"} | per
    assert long["history"] == wide["history"] == long["episodes"] == wide["episodes"] == per
    assert long["features"] == wide["features"] and set(TAGS) <= set(long["features"])
    assert own == pytest.approx(figures, abs=0.03) and not outcome.err


def test_tags_that_report_at_their_own_pace(cli):
    rng, rows = random.Random(0), []
    for number, event in enumerate(readings(900, ["a", "b"])):
        for tag in [*TAGS, *["recipe"] * (number % 200 < 2)]:
            moment = START + number // 2 * 10 + rng.uniform(1, 4)
            value = event.get(tag, f"r{number // 400}")
            rows.append({"t": moment, "press": event["machine"], "Name": tag, "Wert": value, "label": event["label"]})
    config, _, _ = draft_of(cli, "in.jsonl", sorted(rows, key=lambda row: row["t"]))
    assert config["tags"] == {"name": "Name", "value": "Wert", "per": "press", "every": "10s", "hold": "1h"}
    assert config["features"] == dict.fromkeys(TAGS, "number") | {"press": "categorical", "recipe": "categorical"}


@pytest.mark.parametrize(
    ("spoil", "remark"),
    [
        (lambda rows: sorted(rows, key=lambda row: row["tag"]), "sort a file by time"),
        (lambda rows: [*rows[:-1], rows[-1] | {"timestamp": None}], "some have no 'timestamp'"),
        (lambda rows: [row | {"part": f"p{n // 2}"} for n, row in enumerate(rows)], "long format"),
        (lambda rows: [row | {"label": "ab"[n % 7 < 3]} for n, row in enumerate(rows)], ""),
        (lambda rows: [row | {"timestamp": f"2026-03-{1 + n // 40:02}"} for n, row in enumerate(rows)], ""),
    ],
    ids=["sorted by tag", "no time", "a part's readings", "a label for each row", "only dates"],
)
def test_rows_that_tags_would_spoil_get_none(cli, spoil, remark):
    config, outcome, _ = draft_of(cli, "in.csv", spoil(list(as_rows(readings()))))
    assert "tags" not in config and remark in outcome.err


@pytest.mark.parametrize(
    "events",
    [
        lambda: readings(machines=["m1", "m2"], memory=0),
        lambda: sorted(readings(machines=["m1", "m2"], memory=0), key=lambda event: event["machine"]),
        lambda: sorted(readings(), key=lambda event: event["label"]),
    ],
    ids=["independent", "sorted by machine", "sorted by class"],
)
def test_a_past_that_says_nothing_is_not_kept(cli, events):
    config, _, _ = draft_of(cli, "in.jsonl", events())
    assert config.keys().isdisjoint(["history", "episodes", "alert"])


def test_a_group_is_found_whatever_its_name(cli):
    events = [{"Ofen": event.pop("machine")} | event for event in readings(machines="abc")]
    config, _, _ = draft_of(cli, "in.jsonl", events)
    assert config["history"] == config["episodes"] == {"per": "Ofen"}


@pytest.mark.parametrize(("every", "lost", "are_on"), [(10, None, True), (3600, None, False), (10, 70, False)])
def test_a_busy_stream_of_texts_is_counted(cli, every, lost, are_on):
    rng, posts = random.Random(0), []
    for number in range(200):
        label = rng.choice(["spam", "ham"])
        text = " ".join(rng.choices(["see", "you", "at", "noon", "the", *["win"] * (label == "spam")], k=8))
        moment = None if number == lost else START + number * every
        posts.append({"ts": moment, "user_name": f"u{rng.randrange(60)}", "text": text, "label": label})
    config, outcome, _ = draft_of(cli, "in.csv", posts)
    tallies = {name: config["features"].get(name) for name in ("posts", "copies")}
    assert tallies == {
        "posts": {"type": "count", "per": "user_name", "within": "10m"} if are_on else None,
        "copies": {"type": "copies", "from": "text", "within": "1h"} if are_on else None,
    }
    assert "copies = " in outcome.out


def test_verdicts_on_lots_wait_for_the_users_word(cli):
    events = [event | {"lot": f"L{n // 10}"} for n, event in enumerate(readings())]
    written("lots.csv", [{"lot": event["lot"], "label": event["label"]} for event in events[::10]])
    options = "--labels", "lots.csv"
    config, outcome = drafted(cli, written("in.csv", as_rows(events, None)), "--label", "label", *options)
    assert config["feedback"] == {} and list(config["features"]) == TAGS and "choose lot_verdict" in outcome.err
    assert "300 predicted" in cli("run", "draft.toml", "--input", "in.csv").err
    chosen = outcome.out.replace("# lot = ", "lot = ").replace('# lot_verdict = "all"', 'lot_verdict = "all"')
    Path("draft.toml").write_text(chosen.replace('name = "in"', 'name = "chosen"'))
    cli("run", "draft.toml", "--input", "in.csv")
    assert "holds 300 labels" in cli("run", "draft.toml", "--input", "lots.csv").err


def test_labels_for_spans_of_time(cli):
    events = list(readings())
    ends = zip(events[::20], events[19::20])
    written("log.csv", [{"to": b["timestamp"], "from": a["timestamp"], "label": a["label"]} for a, b in ends])
    config, _ = drafted(cli, written("in.csv", as_rows(events, None)), "--label", "label", "--labels", "log.csv")
    assert config["feedback"] == {"span": ["from", "to"]}
    cli("run", "draft.toml", "--input", "in.csv")
    assert "holds 300 labels" in cli("run", "draft.toml", "--input", "log.csv").err
