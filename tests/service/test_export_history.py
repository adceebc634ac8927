"""`export --history`, and what `evaluate` makes of it."""

import sqlite3
from contextlib import closing
from pathlib import Path

import orjson
import pytest

from streamnb.state.store import read_ledger
from tests.service.test_ledger_commands import STATE
from tests.support import forum
from tests.support.commands import write_events


def late(count=300, delay=40):
    """Two of three comments get a label, `delay` events later."""
    events = list(forum.comments(count))
    for number, event in enumerate(events):
        yield {name: value for name, value in event.items() if name != "label"}
        if number >= delay and number % 3:
            yield {"id": events[number - delay]["id"], "label": events[number - delay]["label"]}


def run(cli, config, records):
    return cli("run", config, "--input", write_events("in.jsonl", records))


def history(cli, config):
    said = cli("export", config, "history.jsonl", "--history").err
    return list(map(orjson.loads, Path("history.jsonl").read_bytes().splitlines())), said


@pytest.mark.parametrize("runs", [1, 3])
def test_it_is_the_stream_as_it_came_and_replays_to_the_same_predictions(cli, runs):
    config = forum.config("forum.toml")
    records = [*forum.comments(30, 2, prefix="h"), *late(), *forum.quentins(), {"id": "last", "text": "hi"}]
    size = -(-len(records) // runs)
    live = [line for at in range(0, len(records), size) for line in run(cli, config, records[at : at + size]).lines]
    found, said = history(cli, config)
    assert found == records and "335 events, 206 of them labeled" in said and "delay" not in said
    assert cli("run", config, "--state", "again", "--input", "history.jsonl").lines == live
    cli("retrain", config)
    assert history(cli, config)[0] == records


def test_evaluate_replays_its_delays_and_its_baselines_wait_as_long(cli):
    config = forum.config("forum.toml")
    events = [each | {"label": ["ham", "spam"][number // 25 % 2]} for number, each in enumerate(forum.comments(400))]
    labels = [{"id": each["id"], "label": each.pop("label")} for each in events]
    run(cli, config, [*events[:24], *(each for pair in zip(events[24:], labels) for each in pair)])
    history(cli, config)
    figures = cli("evaluate", config, "history.jsonl", "--json").json
    assert (figures["delay"], figures["median_delay"], figures["scored"]) == (0, 24, 376)
    assert figures["baselines"]["repeat_last_label"]["accuracy"] < 0.2
    assert "labels a median of 24 events late" in cli("evaluate", config, "history.jsonl").out


def test_an_early_label_follows_its_event_and_a_weight_is_kept(cli):
    config = forum.config("forum.toml", events={"classes": ["ham", "spam"], "label_weight": "w"})
    first, second = {"id": 1, "text": "a"}, {"id": 2, "text": "b"}
    early, later = {"id": 2, "label": "ham", "w": 3}, {"id": 1, "label": "spam", "w": 2}
    run(cli, config, [early, first, second, later, later])
    assert history(cli, config)[0] == [first, second, early, later]


def test_a_label_follows_the_version_that_it_teaches(cli):
    config = forum.config("forum.toml", feedback={"on_repeat": "replace"})
    versions = [{"id": 1, "text": text} for text in ("one", "two", "three", "four")]
    label, other = {"id": 1, "label": "ham"}, {"id": 2, "text": "other"}
    run(cli, config, [*versions[:3], label, other, versions[3]])
    assert history(cli, config)[0] == [versions[0], versions[2], label, other, versions[3]]


def test_an_event_in_pieces_is_replayed_in_pieces(cli):
    config = forum.config("forum.toml")
    first, label, other = {"id": 1, "text": "one"}, {"id": 1, "label": "ham"}, {"id": 2, "text": "other"}
    run(cli, config, [first, label, other, {"id": 1, "age": 30}])
    assert history(cli, config)[0] == [first, label, other, first | {"age": 30}]


def test_what_was_erased_restored_away_or_has_expired_is_left_out(cli):
    config = forum.config("forum.toml", feedback={"window": 100})
    records = list(late())
    run(cli, config, [*records, *forum.quentins()])
    cli("export", config, "good.npz")
    run(cli, config, [{"id": "c299", "label": "spam"}, {"id": "bad", "text": "poison", "label": "ham"}])
    cli("restore", config, "good.npz")
    cli("erase", config, "--where", "author=Quentin")
    found, said = history(cli, config)
    kept = [each for each in records if int(each["id"][1:]) >= 205]
    assert found == [*kept, {"id": "bad", "text": "poison", "label": None}] and "not in the ledger" in said
    with read_ledger(STATE) as (_, store):
        assert len(list(store.followups)) < 100


def test_an_earlier_releases_labels_follow_their_events_with_a_warning(cli):
    config = forum.config("forum.toml")
    first, second, label = {"id": 1, "text": "a"}, {"id": 2, "text": "b", "label": "ham"}, {"id": 1, "label": "spam"}
    run(cli, config, [first, second, label])
    with closing(sqlite3.connect(STATE / "checkpoint.sqlite")) as database:
        database.execute("DROP TABLE followups")
    found, said = history(cli, config)
    assert found == [first, label, second] and "follow their events at once: 1." in said


def test_it_needs_a_ledger(cli):
    config = forum.config("forum.toml", feedback=None)
    assert "[feedback]" in cli("export", config, "out.jsonl", "--history", code=2).err
    assert "not both" in cli("export", config, "out.jsonl", "--history", "--labels", code=2).err


def test_a_change_of_threshold_is_seen_in_the_alerts(cli):
    events = write_events("in.jsonl", late(600, 10))
    configs = [
        forum.config(f"{name}.toml", alert={"class": "spam", "threshold": threshold}, features={"length": "number"})
        for name, threshold in [("low", 0.22), ("high", 0.3)]
    ]
    low, high = ({each["id"]: each for each in cli("run", each, "--input", events).lines} for each in configs)
    labels = {each["id"]: each["label"] for each in late(600, 10) if "label" in each}
    differ = [labels.get(name) for name in low if low[name]["alert"] and not high[name]["alert"]]
    comparison = cli("evaluate", configs[1], events, "--against", configs[0], "--json").json["comparison"]
    alerts = comparison["alerts"]
    assert comparison["log_loss"]["difference"] == 0 and alerts["differ"] == len(differ) > 20
    assert (alerts["events"], alerts["both"]) == (600, sum(each["alert"] for each in high.values()))
    assert list(alerts["only_other"].values()) == [len(differ), *map(differ.count, ["spam", "ham", None])]
    assert alerts["only_first"]["alerts"] == 0 and len(alerts["examples"]) == 5
    shown = cli("evaluate", configs[1], events, "--against", configs[0]).out
    assert f"Alerts differ on {len(differ)} of 600 events" in shown
    for each in alerts["examples"]:
        assert each["other"] == pytest.approx(low[each["id"]]["probabilities"]["spam"], abs=1e-4)
        assert (each["alerted"], each["label"]) == ("other", labels.get(each["id"])) and f'"{each["id"]}"' in shown
    assert "No alert differs" in cli("evaluate", configs[0], events, "--against", configs[0]).out
