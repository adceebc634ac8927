"""`evaluate` with episodes, and on a historian's rows."""

import random
from pathlib import Path

import numpy as np
import pytest

from benchmarks import episodes as benchmark
from streamnb.evaluation.faults import Timeline, episode_figures, paging
from streamnb.schema.times import iso
from tests.service.test_pages import browser, check_layout, page  # noqa: F401 (fixtures)
from tests.support.commands import write_config, write_events
from tests.support.needs import needs_data

PLANT = {
    "features": {"flow": "number", "heat": "number"},
    "events": {"classes": ["ok", "bad"], "time": "time"},
    "alert": {"class": "bad", "threshold": 0.5},
    "episodes": {"per": "machine"},
}
START = 1_700_000_000


def judged(labels, episodes, alerts=None, groups=None, start=0, sensors=()):
    """Each is a text with a character for each event. A label is x, . or ?, and an episode a digit or a dot."""
    numbers = np.array([int(each) if each != "." else -1 for each in episodes])
    timeline = Timeline(
        np.array([{"x": 1, ".": 0, "?": -1}[each] for each in labels]),
        np.array([each != "." for each in alerts or episodes]),
        numbers,
        np.array(list(map(ord, groups or "a" * len(labels)))),
        [2000 * place for place in range(len(labels))],
        sensors,
    )
    return episode_figures(paging(timeline, start))


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (["..xxxx..", "....11.."], {"caught": 1, "delay": 2, "delay_seconds": 4, "pages_per_fault": 1}),
        (["x" + "." * 11, "." * 10 + "1."], {"caught": 1, "delay": 10, "false_pages": 0}),
        (["x" + "." * 11, "." * 11 + "1"], {"caught": 0, "delay": None, "false_pages": 1, "pages_per_fault": None}),
        (["xxxxxxxx", ".11.22.3"], {"faults": 1, "pages": 3, "pages_per_fault": 3}),
        (["..xxx", "11111", "!..!."], {"caught": 1, "delay": 1, "false_pages": 1, "false_pages_per_1000": 200}),
        (["..xxx", "11111", "!...."], {"caught": 0}),
        (["x.xx", "..11"], {"faults": 2, "caught": 1, "pages": 1}),
        (["x??x.", "...1."], {"faults": 1, "delay": 3}),
        (["??..", "11.2"], {"false_pages": 1, "unjudged_pages": 1, "pages": 2}),
        (["x.x.x.", "...2.2", None, "ababab"], {"faults": 1, "caught": 0, "false_pages": 1}),
        (["x...xx", "11..2.", None, None, 1], {"faults": 1, "pages": 1, "false_pages": 0}),
        (["....", ".1..", None, None, 0, [1, 2]], {"pages": 2, "sensor_pages": 2, "false_pages": 1}),
        (["...", "..."], {"faults": 0, "pages": 0}),
    ],
)
def test_faults_and_pages(case, expected):
    assert judged(*case).items() >= expected.items()


def plant(seconds=400):
    """Two machines, each with a fault in every 100 seconds. The last of b's shows in no reading."""
    rng = random.Random(0)
    for second in range(seconds):
        for machine, begins in ("a", 10), ("b", 60):
            is_bad = begins <= second % 100 < begins + 20
            shift = 6 * (is_bad and not (machine == "b" and second > 300))
            readings = {"flow": round(rng.gauss(shift, 1), 3), "heat": round(rng.gauss(0, 1), 3)}
            yield {"time": START + second, "machine": machine} | readings | {"label": "bad" if is_bad else "ok"}


def as_rows(events):
    for event in events:
        for tag in ["flow", "heat", "label"]:
            yield {"time": event["time"], "machine": event["machine"], "tag": tag, "value": event[tag]}


def as_csv(path, rows):
    Path(path).write_text(
        "".join(",".join(map(str, each)) + "\n" for each in [rows[0], *(row.values() for row in rows)])
    )
    return path


def test_evaluate_and_the_report_count_the_pages_that_run_would_raise(cli, page):  # noqa: F811
    config = write_config("c.toml", output={"labeled": True}, **PLANT)
    file = as_csv("in.csv", list(plant()))
    opened = {each.get("episode") for each in cli("run", config, "--input", file).lines} - {None}
    found = cli("evaluate", config, file, "--delay", 0, "--json").json["episodes"]
    # The labels of the fault that no reading shows make the model blame machine a, which is the one false page.
    assert (found["faults"], found["caught"], found["pages"], found["false_pages"]) == (8, 7, len(opened), 1)
    assert found["delay"] == found["delay_seconds"] == 1
    shown = cli("evaluate", config, file, "--delay", 0, "--report", "out.html").out
    assert "faults caught" in shown and "7 of 8" in shown
    page.goto(Path("out.html").resolve().as_uri())
    assert "7 of 8" in page.inner_text("#episodes")
    assert page.locator("#faults tr", has_text="missed").locator("th").inner_text() == "line 723"
    check_layout(page)


@pytest.mark.parametrize("options", [[], ["--delay", 0], ["--delay", 30], ["--test", "FILE"]])
def test_a_historians_rows_give_the_figures_of_their_wide_form(cli, options):
    events = [{"id": f"{each['machine']}{each['time']}"} | each for each in plant()]
    wide = write_config("wide.toml", **PLANT), write_events("wide.jsonl", events)
    tags = write_config("tags.toml", tags={"every": "1s", "per": "machine"}, **PLANT)
    long = tags, as_csv("rows.csv", list(as_rows(events)))
    expected, found = (
        cli("evaluate", config, file, "--json", *(file if each == "FILE" else each for each in options)).json
        for config, file in (wide, long)
    )
    assert found == expected and found["events"] == 800


def test_a_second_file_may_label_the_periods(cli):
    config = write_config("c.toml", tags={"every": "1s", "per": "machine"}, **PLANT)
    rows = list(as_rows(plant()))
    expected = cli("evaluate", config, write_events("in.jsonl", rows), "--json").json
    labels = [{"id": f"{each['machine']}@{iso(1000 * each['time'])}", "label": each["label"]} for each in plant()]
    readings = write_events("in.jsonl", [row for row in rows if row["tag"] != "label"])
    assert cli("evaluate", config, readings, "--labels", write_events("qc.jsonl", labels), "--json").json == expected


def test_a_held_value_is_no_stuck_sensor_and_a_bad_row_is_rejected_once(cli):
    config = write_config("c.toml", tags={"every": "1s", "per": "machine", "hold": "1h"}, **PLANT)
    one_machine = (each for each in plant(900) if each["machine"] == "a")
    rows = [row for row in as_rows(one_machine) if row["tag"] != "heat" or row["time"] < START + 600]
    rows[50]["time"] = "noon"
    for options in (["--delay", 30], ["--shuffle"]):
        figures = cli("evaluate", config, write_events("in.jsonl", rows), "--json", *options).json
        assert (figures["events"], figures["rejected"], figures["episodes"]["sensor_pages"]) == (900, 1, 0)


@needs_data
@pytest.mark.slow
@pytest.mark.parametrize("name", benchmark.FAULTS)
def test_a_fault_pages_once(name):
    alerts, episodes = benchmark.measured(name)
    assert episodes["pages_per_fault"] <= 1.2 and episodes["false_pages_per_1000"] <= 1.5
    assert episodes["caught"] >= 0.9 * alerts["caught"]
