"""A historian's rows, each with one reading, as events."""

import random

import orjson
import pytest

from streamnb.schema.times import iso
from tests.support.commands import write_config
from tests.support.pipelines import Driven

START = 1_772_352_000
SENSORS = {"flow": "number", "heat": "number"}


def historian(features=SENSORS, tags=(), **tables):
    events = {"time": "at"} | tables.pop("events", {})
    output = {"copy": ["flow", "heat"]} | tables.pop("output", {})
    return Driven(features, events=events, tags={"every": "1s"} | dict(tags), output=output, **tables)


def row(second, tag, value, **more):
    return {"at": START + second, "tag": tag, "value": value} | more


def seen(answers):
    return [(each["id"].replace("2026-03-01T", ""), each["fields"]) for each in answers]


def wide_stream(count=400):
    rng = random.Random(0)
    for second in range(count):
        is_bad = second // 25 % 4 == 3
        readings = {"flow": round(rng.gauss(30 - 3 * is_bad, 1), 2), "heat": round(rng.gauss(70, 2), 2)}
        yield {"id": iso(1000 * (START + second)), "at": START + second} | readings, "bad" if is_bad else "good"


@pytest.mark.parametrize("batch", [1, 7, 256])
def test_rows_give_the_predictions_of_their_wide_form(batch):
    tables = {"feedback": {}, "history": {}, "alert": {"class": "bad", "threshold": 0.5}, "episodes": {}}
    wide, long = Driven(SENSORS, events={"time": "at"}, **tables), historian(output={"copy": []}, **tables)
    events = list(wide_stream(150 if batch == 1 else 400))
    wide_records, rows = [], []
    for second, (event, _) in enumerate(events):
        labels = [{"id": events[second - 10][0]["id"], "label": events[second - 10][1]}] * (second >= 10)
        labels += [{"id": events[20][0]["id"], "erase": True}] * (second == 60)
        wide_records += [*labels, event]
        rows += [row(second, "flow", event["flow"]), *labels, row(second + 0.5, "heat", event["heat"])]
    half = len(rows) // 2
    answers = long.feed(rows[:half], batch)
    long.restart()
    assert answers + long.feed(rows[half:], batch) + long.end() == wide.feed(wide_records)
    assert long.saved != historian().saved
    assert long.end() == []


def test_a_value_is_held_for_a_while_and_only_periods_with_a_reading_give_events():
    run = historian(tags={"hold": "3s"})
    answers = run.feed(
        [row(0, "flow", 1), row(0, "heat", 7), row(0.9, "flow", 2), row(2, "flow", 3), row(3, "flow", 4)]
    )
    assert seen(answers + run.end()) == [
        ("08:00:00Z", {"flow": 2, "heat": 7}),
        ("08:00:02Z", {"flow": 3, "heat": 7}),
        ("08:00:03Z", {"flow": 4}),
    ]


def test_each_group_has_its_own_periods_and_values():
    run = historian({"*": "number"}, {"per": "machine"})
    rows = [row(0, "flow", 1, machine="A"), row(5, "flow", 2, machine="B"), row(1, "heat", 3, machine="a ")]
    assert seen(run.feed(rows) + run.end()) == [
        ("A@08:00:00Z", {"flow": 1}),
        ("B@08:00:05Z", {"flow": 2}),
        ("A@08:00:01Z", {"flow": 1, "heat": 3}),
    ]
    assert not run.dead


def test_a_reading_that_is_a_little_late_is_held_for_the_next_event_unless_a_newer_has_come():
    run = historian()
    rows = [row(0, "flow", 1), row(1, "flow", 2), row(0.5, "heat", 7), row(0.6, "flow", 9)]
    assert seen(run.feed(rows) + run.end()) == [("08:00:00Z", {"flow": 1}), ("08:00:01Z", {"flow": 2, "heat": 7})]


def test_a_file_that_is_sorted_by_tag_is_told_so():
    run = historian()
    run.feed([row(second, tag, 1) for tag in SENSORS for second in range(200)])
    assert set(run.reasons) == {"late_reading"}
    assert "sort a file by time" in run.dead[0].message


@pytest.mark.parametrize(("ahead", "reasons"), [(3600, []), (86400 * 30, []), (86400 * 4000, ["future_time"])])
def test_one_wrong_clock_changes_no_other_event(ahead, reasons):
    rows = [row(second, tag, second) for second in range(6) for tag in SENSORS]
    clean, run = historian(), historian()
    assert run.feed([*rows[:6], row(ahead, "heat", -1), *rows[6:]]) == clean.feed(rows)
    assert run.reasons == reasons


def test_a_stream_goes_on_after_a_first_reading_from_the_future_and_after_a_pause_of_years():
    run = historian()
    later = 86400 * 800
    answers = run.feed([row(second, "flow", 1) for second in (10**9, 0, 1, 2, later, later + 1, later + 2, later + 3)])
    assert [each["id"][:4] for each in answers] == ["2057", "2026", "2026", "2026", "2028", "2028", "2028"]
    run = historian()
    answers = run.feed([row(second, "flow", 1) for second in (0, 1, later, later + 1, later + 2, later + 3)])
    assert [each["id"][:4] for each in answers] == ["2026", "2026", "2028"]
    assert run.reasons == ["future_time"] * 2


def test_a_tag_that_is_no_feature_ends_a_period_and_begins_none():
    run = historian(feedback={})
    rows = [row(0, "flow", 1), row(0, "id", "x"), row(0, "erase", True), row(1, "heartbeat", 1), row(2, "heartbeat", 1)]
    assert seen(run.feed(rows)) == [("08:00:00Z", {"flow": 1})]
    assert run.end() == []


def test_a_bad_value_rejects_its_own_reading_and_no_event():
    run = historian(events={"missing": ["Shutdown"]})
    rows = [row(0, "flow", "1.5"), row(0, "heat", 7), row(1, "flow", "Bad Input"), row(1, "HEAT", "Shutdown")]
    answers = run.feed([*rows, row(1, "flow", [1]), {"tag": "flow", "value": 1}]) + run.end()
    assert seen(answers)[1] == ("08:00:01Z", {"flow": 1.5, "heat": None})
    assert run.reasons == ["bad_value", "bad_value", "missing_time"]
    assert "'flow' must be a number, not 'Bad Input'" in run.dead[0].message


def test_a_label_may_be_a_column_a_tag_or_a_record_and_is_never_held():
    run = historian(feedback={})
    rows = [row(0, "flow", 1, label="good"), row(1, "flow", 2), row(1, "label", "bad"), row(2, "flow", 3)]
    rows += [
        row(3, "flow", 4),
        row(2, "label", "bad"),
        row(4, "flow", 5),
        {"id": "2026-03-01T08:00:03Z", "label": "bad"},
    ]
    run.feed([*rows, {"id": "plain", "at": START, "flow": 1}])
    assert run.outcomes == {"learned": 2, "predicted": 3, "joined": 2, "assembled": 2}


def test_a_held_value_is_not_stuck_but_a_repeated_one_is():
    rng = random.Random(1)
    rows = [row(second, tag, rng.random()) for second in range(200) for tag in SENSORS]
    rows += [row(second, "flow", rng.random()) for second in range(200, 400)]
    held = historian(tags={"hold": "1h"}).feed(rows)
    assert held[-1]["fields"]["heat"] and not any("stuck" in each for each in held)
    repeated = sorted(rows + [row(second, "heat", 0.5) for second in range(200, 400)], key=lambda each: each["at"])
    assert historian().feed(repeated)[-1]["stuck"] == ["heat"]


def test_an_erased_event_leaves_no_value_held():
    run = historian(feedback={})
    run.feed([row(0, "heat", 777.25), row(1, "flow", 1), {"id": "2026-03-01T08:00:00Z", "erase": True}])
    assert seen(run.end()) == [("08:00:01Z", {"flow": 1})]


def test_a_group_that_makes_room_gives_its_event_first(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.past.tags._MOST_GROUPS", 3)
    run = historian(tags={"per": "machine"})
    answers = run.feed([row(0, "flow", n, machine=n) for n in range(1, 9)])
    assert len(answers) == 5
    assert [each["fields"]["flow"] for each in answers + run.end()] == list(range(1, 9))


def test_an_export_as_a_spreadsheet_saves_it_gives_the_clean_files_result(cli, tmp_path):
    clean, saved = ["time,tag,value"], ["Historian export", "", "Time;Tag;Value;Quality"]
    for second, (event, _) in enumerate(wide_stream(50)):
        for tag in SENSORS:
            clean.append(f"2026-03-01T08:00:{second:02},{tag},{event[tag]}")
            saved.append(f"01.03.2026 08:00:{second:02};{tag.upper()};{str(event[tag]).replace('.', ',')};Good")
    tables = {"features": SENSORS, "events": {"time": "time"}, "tags": {"every": "1s"}, "output": {"copy": ["flow"]}}
    config = write_config(tmp_path / "line.toml", **tables)
    outputs = []
    for name, lines in ("clean", clean), ("saved", saved):
        (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n")
        outputs.append(cli("run", config, "--input", f"{name}.csv", "--state", name).out)
    assert outputs[0] == outputs[1]
    assert [orjson.loads(line)["fields"]["flow"] for line in outputs[0].splitlines()] == [
        event["flow"] for event, _ in wide_stream(50)
    ]
    assert cli("run", config, "--input", "clean.csv", "--state", "clean").out == ""
