"""One page for each fault."""

import random

import orjson
import pytest

from streamnb import ConfigError
from tests.support.commands import write_config, write_events
from tests.support.pipelines import Driven

FEATURES = {"flow": "number", "heat": "number"}
ALERT = {"class": "bad", "threshold": 0.5}


class Line:
    """A model that knows low flow to be bad, and events to order: `!` is a bad one, and `.` a good one."""

    def __init__(self, feedback=None, **episodes):
        self._rng, self._count = random.Random(0), 0
        self.run = Driven(FEATURES, events={"time": "at"}, alert=ALERT, episodes=episodes, feedback=feedback)
        self.run.feed(self.history())

    def history(self):
        marks = self._rng.choices("!..", k=200)
        return [each | {"label": "bad" if mark == "!" else "good"} for each, mark in zip(self.events(marks), marks)]

    def events(self, marks, **fields):
        for mark in marks:
            self._count += 1
            readings = {"flow": self._rng.gauss(10 if mark == "!" else 30, 1), "heat": self._rng.gauss(70, 1)}
            yield {"id": self._count, "at": 1000 + self._count} | readings | fields

    def feed(self, marks, **fields):
        """Returns a letter for each episode, in the place of each prediction that is part of it."""
        answers = self.run.feed(self.events(marks, **fields))
        ids = list(dict.fromkeys(each["episode"] for each in self.run.episodes))
        return "".join("abcdef"[ids.index(each["episode"])] if "episode" in each else "." for each in answers)

    @property
    def states(self):
        return [each["state"] for each in self.run.episodes]


def test_it_opens_at_two_alerts_in_three_events_and_closes_when_quiet():
    line = Line(quiet=4)
    assert line.run.episodes == [], "learning a history pages nobody"
    assert line.feed("!..!..!.!!...!......!!") == "........aaaaaaaaa....b"
    opened, closed, _ = line.run.episodes
    assert line.states == ["open", "closed", "open"]
    assert (opened["alerts"], closed["alerts"]) == (2, 4)
    assert (closed["first"], closed["last"]) == ("1970-01-01T00:20:07Z", "1970-01-01T00:20:14Z")
    assert closed["peak_score"] > 0.9 and closed["reasons"][0]["feature"] == "flow"


def test_each_group_has_its_own():
    line = Line(per="machine", quiet=2)
    assert line.feed("!", machine="A") + line.feed("!...", machine="B") + line.feed("!", machine="a") == ".....a"
    assert line.feed("....", machine="B") + line.feed("..", machine="A") == "....a."
    assert [each["group"] for each in line.run.episodes] == [{"machine": "A"}] * 2


def test_a_quiet_time_is_by_the_events_own_clocks():
    line = Line(quiet="1m")
    assert line.feed("!!" + "." * 50)[-1] == "a"
    assert line.feed(".", at=5000) + line.feed("!", at=5001) + line.feed("!", at=9000) == "..."
    assert line.states == ["open", "closed"]


def test_a_silent_group_is_closed_by_the_others_but_not_by_one_wrong_clock():
    line = Line(per="machine", quiet="20s")
    line.feed("!!", machine="A")
    line.feed(".", machine="B", at=10**10)
    line.feed("." * 10, machine="B")
    assert line.states == ["open"]
    line.feed("." * 20, machine="B")
    assert line.states == ["open", "closed"]


def test_an_alert_from_the_future_does_not_keep_it_open():
    line = Line(quiet="20s")
    line.feed("!!")
    line.feed("!", at=10**10)
    line.feed("!", at=10**10)
    assert line.feed("." * 40)[-1] == "."


def test_a_group_that_never_comes_again_is_closed_in_the_end(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.past.episodes._SILENCE", 50)
    line = Line(per="machine")
    line.feed("!!", machine="A")
    line.feed("." * 50, machine="B")
    assert line.states == ["open", "closed"]
    assert not line.run.pipeline.past.open_episodes()


@pytest.mark.parametrize("feedback", [None, {}])
def test_a_repeat_is_no_second_alert(feedback):
    line = Line(feedback)
    assert [each["alert"] for each in line.run.feed(list(line.events("!")) * 3)] == [True] * 3
    assert line.states == []


@pytest.mark.parametrize("batch", [1, 100])
def test_a_part_in_pieces_counts_once_whichever_piece_tells(batch):
    line = Line({})
    first, second = ({name: each[name] for name in ("id", "at", "flow")} for each in line.events("!!"))
    line.run.feed([first, {"id": first["id"], "heat": 70}], batch)
    assert line.states == []
    line.run.feed([{"id": second["id"], "heat": 70}, second], batch)
    assert [each["alerts"] for each in line.run.episodes] == [2]


@pytest.mark.parametrize(("heat", "fault"), [(70.25, "stuck"), (None, "dead")])
def test_a_failed_sensor_opens_one_and_hides_no_fault(heat, fault):
    line = Line(quiet=5)
    assert line.feed("." * 100, heat=heat)[-1] == "a"
    assert line.run.episodes[0]["reasons"] == [{"feature": "heat", "fault": fault}]
    assert line.feed("!!......", heat=heat) == "abbbbbaa"
    assert line.feed("......") == "aaaa.."
    assert [each["kind"] for each in line.run.episodes] == ["sensor", "alerts", "alerts", "sensor"]


def test_a_reading_that_often_rests_is_not_dead():
    line = Line()
    for gap in 20, 25, 50, 60:
        line.feed("." * gap, heat=None)
        line.feed(".")
    assert line.states == []


def test_a_reading_that_rests_at_one_value_night_after_night_stops_paging():
    line = Line(quiet=5)
    for night in 35, 35, 400:
        answers = line.run.feed(line.events("." * night, heat=0))
        line.feed("." * 20)
    assert answers[-1]["stuck"] == ["heat"] and line.states == []


def test_erasing_a_groups_last_event_forgets_its_name():
    line = Line({}, per="author")
    line.feed("!!", author="Zebulon")
    line.run.feed([{"id": 202, "erase": True}])
    line.run.restart()
    assert line.run.episodes[-1]["group"] == {"author": None}
    assert not any(b"Zebulon" in each.data for each in line.run.pipeline.ledger.store.past.everything())


def test_once_an_authors_events_are_erased_the_state_does_not_hold_the_name(cli, tmp_path):
    line = Line()
    features = FEATURES | {"posts": {"type": "count", "per": "author", "within": "1m"}}
    tables = {"features": features, "events": {"time": "at"}, "alert": ALERT, "feedback": {}}
    config = write_config(
        tmp_path / "line.toml", history={"per": "author"}, episodes={"per": "author", "quiet": 2}, **tables
    )
    events = [*line.history(), *line.events("!!..!!", author="Zebulon"), *line.events("....")]
    cli("run", config, "--input", write_events(tmp_path / "in.jsonl", events), "--output", "out.jsonl")
    assert (tmp_path / "out.episodes.jsonl").read_text().count("Zebulon") == 3
    cli("erase", config, "--where", "author=Zebulon")
    files = [path for path in (tmp_path / "line.state").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"zebulon" in path.read_bytes().lower()] == []


def test_a_run_on_files_keeps_their_records_and_a_flat_prediction_names_its_own(cli, tmp_path):
    line = Line()
    tables = {"features": FEATURES, "alert": ALERT, "episodes": {"quiet": 2}, "output": {"format": "flat"}}
    config = write_config(tmp_path / "line.toml", **tables)
    for events in [*line.history(), *line.events("!!")], line.events(".."):
        cli("run", config, "--input", write_events(tmp_path / "in.jsonl", events), "--output", "out.jsonl")
    opened, closed = map(orjson.loads, (tmp_path / "out.episodes.jsonl").read_text().splitlines())
    out = (tmp_path / "out.jsonl").read_text()
    assert (opened["state"], closed["state"], closed["first"]) == ("open", "closed", None)
    assert [orjson.loads(each)["episode"] for each in out.splitlines()] == [
        None,
        opened["episode"],
        opened["episode"],
        None,
    ]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"episodes": {}}, r"needs an \[alert\]"),
        ({"episodes": {"open": [3, 2]}, "alert": ALERT}, "cannot be the larger"),
        ({"episodes": {"quiet": 0}, "alert": ALERT}, "number of events"),
        ({"episodes": {"quiet": "long"}, "alert": ALERT}, "length of time"),
    ],
)
def test_a_bad_setting_is_named(tables, message):
    with pytest.raises(ConfigError, match=message):
        Driven(FEATURES, **tables)
