"""What the status page works out on its own thread, from a summary that lags behind the stream."""

import random
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

from streamnb.report.answers import Lately, Since, is_it_working
from streamnb.server.live_page import LivePage
from streamnb.server.timeline import Timeline
from streamnb.worker.activity import Activity, Requests
from streamnb.worker.recent import RecentAlert
from streamnb.worker.status import Status
from streamnb.worker.summary import summarise
from tests.support.pipelines import Driven


def test_an_alert_that_is_newer_than_the_summary_still_gets_its_usual_range():
    run = Driven(features={"size": "number"}, alert={"class": "bad", "threshold": 0.7})
    status = Mock(summary=summarise(run.pipeline, Status("test").activity), directory=None, requests=Requests())
    status.visiting = lambda timeout: nullcontext(run.pipeline)
    rng = random.Random(0)
    run.feed([{"size": rng.gauss(4 * bad, 1), "label": "bad" if bad else "fine"} for bad in [0, 0, 0, 1] * 150])
    alert = RecentAlert(1, 0.0, "part", "part", {}, [], b'{"size": 5.5}')
    status.recent.alerts.return_value = [alert]
    LivePage(status).follow()
    assert alert.reasons[0].startswith("size 5.5, high (usually")


class Line:
    """A pipeline whose sensor can be made to stick, and timelines that watch it."""

    def __init__(self, directory):
        self.directory = directory
        self.run = Driven(features={"size": "number"})
        self.rng = random.Random(0)

    def feed(self, count, stuck=False):
        self.run.feed(
            [{"size": 0.5 if stuck else self.rng.gauss(0, 1), "label": self.rng.choice("ab")} for _ in range(count)]
        )
        return summarise(self.run.pipeline, Activity())

    def onset(self, timeline, summary, now):
        timeline.note(summary, Requests(), self.directory, now)
        stuck = [each for each in summary.health.findings if each.fault == "stuck"]
        return timeline.onset(stuck[0], summary.health) if stuck else None


def test_an_onset_outlives_a_restart_and_a_replay_but_not_a_repair(tmp_path):
    line, first = Line(tmp_path), Timeline(0)
    sound, stuck = line.feed(600), line.feed(200, stuck=True)
    assert [line.onset(first, sound, 100), line.onset(first, stuck, 200)] == [None, Since(200)]

    second = Timeline(1000)
    behind = replace(sound, activity=Activity(lag={("inbox", 0): 200}))
    assert [line.onset(second, each, now) for each, now in [(behind, 1000), (behind, 1500), (stuck, 1501)]][
        -1
    ] == Since(200)
    assert second.graded_past(sound.graded_count) == Since(200)
    assert line.onset(second, sound, 1502) is None
    assert line.onset(second, stuck, 1503) == Since(1503)


def test_what_began_unwatched_is_from_before_the_first_look(tmp_path):
    line = Line(tmp_path)
    line.feed(600)
    (tmp_path / "timeline.json").write_text('{"onsets": [')
    timeline = Timeline(0)
    assert line.onset(timeline, line.feed(200, stuck=True), 50) == timeline.graded_past(700) == Since(50, is_bound=True)


def test_the_times_of_a_replaced_models_labels_are_dropped(tmp_path):
    line, timeline = Line(tmp_path), Timeline(0)
    few, many = line.feed(100), line.feed(500)
    for summary, now in [(few, 0), (many, 100), (few, 200), (many, 300)]:
        line.onset(timeline, summary, now)
    assert timeline.graded_past(few.graded_count) == Since(300)


def test_a_slow_line_is_working_between_its_records():
    status = Status("test")
    status.ready = True
    status.liveness.progressed()
    status.activity = Activity(start_time=0, last_event_time=3600)
    status.activity.counters.outcomes["predicted"] = 30
    status.publish(Driven(features={"size": "number"}).pipeline)
    assert is_it_working(status, Lately(records=5), 3700)[1:3] == ("Working", "30 records an hour, with 0 waiting.")
    assert is_it_working(status, Lately(), 4300).word == "No input"
