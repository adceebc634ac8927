"""The final check of a `LiveStream`: what its topics hold, against what was sent. It reads each topic once."""

from array import array
from collections import Counter, defaultdict

import numpy as np
import orjson
import pytest

from streamnb import Classifier
from tests.support import plant
from tests.support.follower import id_in
from tests.support.long_traffic import CLASSES, number_of
from tests.support.pipelines import Driven
from tests.support.traffic import FEATURES

_PORTION = 2000  # readings
_SILENCE = 10_000  # events of other groups, which close a group's episode; see docs/time.md


class Audit:
    """It goes by the input topic, since after an outage the test's own producer may have written a record twice."""

    def __init__(self, deployment, traffic):
        self._deployment = deployment
        self._traffic = traffic
        self.counts = Counter()
        self._asked = array("q")  # events' numbers
        self._broken = Counter()
        self._readings = defaultdict(list)  # by machine
        self._predicted = array("q")
        self._times = array("q")  # at which the predictions were sent
        self._assembled = defaultdict(list)  # the time and the line of each prediction, by machine
        self._read_input()
        self._read_output()

    def check_predictions(self):
        sent = np.array(self._traffic.asked)
        asked, predicted = (np.bincount(each, minlength=len(sent)) for each in (self._asked, self._predicted))
        assert (asked >= sent).all(), "the test's own producer lost a record, so the result cannot be judged"
        assert len(predicted) == len(asked), "there is a prediction for an event that was never sent"
        lost, doubled = np.flatnonzero(predicted < asked), np.flatnonzero(predicted > asked)
        assert not len(lost), f"predictions were lost: {len(lost)}, such as those of the events {lost[:10]}"
        assert not len(doubled), f"predictions were doubled: {len(doubled)}, such as those of the events {doubled[:10]}"

    def check_dead_letters(self):
        assert len(self._broken) == self._traffic.bad
        dead = [each.value() for each in self._deployment.messages(self._deployment.dead)]
        _require_same("dead letters", dead, self._broken)
        self.counts["dead letters"] = len(dead)

    def check_classes(self, expected):
        classes = self._deployment.command("inspect", "--json").json["classes"]
        assert classes == expected, f"the model has the labels {classes}, and should have {dict(expected)}"
        self.counts["labels"] = expected.total()

    def check_textbook(self, model):
        """It must equal a model that only ever saw the final labels. This reads the input again."""
        labels, events = self._traffic.labels, {}
        for message in self._deployment.messages(self._deployment.input):
            if b'"size"' in (value := message.value()) and labels[int(id_in(value)[1:])]:
                event = orjson.loads(value)
                events[number_of(event)] = {name: event[name] for name in FEATURES}
        offline = Classifier(FEATURES, method="textbook")
        offline.learn_many(list(events.values()), [CLASSES[labels[number]] for number in events])
        for event in list(events.values())[:50]:
            assert model.predict_proba_one(event) == pytest.approx(offline.predict_proba_one(event), abs=1e-9)

    def check_plant(self):
        """Each machine's events, history, counts and episodes must be those of a run that nothing disturbed."""
        deployment = self._deployment
        pages = [orjson.loads(each.value()) for each in deployment.messages(deployment.tables["episodes"]["topic"])]
        assert self._assembled.keys() == self._readings.keys()
        for machine, readings in self._readings.items():
            lines, episodes = _undisturbed(readings)
            silences = self._silences(machine)
            own_lines = [line for _, line in self._assembled[machine]]
            own_episodes = [each for each in pages if each["group"]["machine"] == machine.decode()]
            _require_same("assembled events", _facts(own_lines, silences), _facts(lines, silences))
            _require_same("episodes' records", _episodes(own_episodes, silences), _episodes(episodes, silences))
            self.counts.update(
                {"assembled events": len(lines), "episodes' records": len(own_episodes), "silences": len(silences)}
            )

    def _silences(self, machine):
        """The times of its events after which a single worker took so many others that it may have closed an episode.

        That happens when the machine's partition is down, and the others are not.
        """
        if self._deployment.tables["kafka"].get("cluster"):
            return []
        times, lines = zip(*self._assembled[machine])
        every = np.sort(self._times)
        between = np.searchsorted(every, times[1:], "right") - np.searchsorted(every, times[:-1], "left")
        return [id_in(lines[place]).decode() for place in np.flatnonzero(between >= _SILENCE)]

    def _read_input(self):
        for message in self._deployment.messages(self._deployment.input):
            value = message.value()
            self.counts["records"] += 1
            if not value.endswith(b"}"):
                self._broken[value] += 1
            elif b'"tag":' in value:
                self._readings[message.key()].append(value)
            elif b'"label":' not in value and b'"retract":' not in value:
                self._asked.append(int(id_in(value)[1:]))

    def _read_output(self):
        for message in self._deployment.messages(self._deployment.output):
            line, sent = message.value(), message.timestamp()[1]
            machine, is_assembled, _ = (name := id_in(line)).partition(b"@")
            self._times.append(sent)
            if is_assembled:
                self._assembled[machine].append((sent, line))
            else:
                self._predicted.append(int(name[1:]))
        self.counts["predictions"] = len(self._times)


def _undisturbed(readings):
    """Returns the predictions and the episodes' records."""
    run, lines = Driven(**plant.BRIEF_TABLES), []
    for start in range(0, len(readings), _PORTION):
        run.feed(readings[start : start + _PORTION], _PORTION)
        lines += run.output.splitlines()
        run.output = b""
    return lines, run.episodes


def _facts(lines, silences):
    return [
        (name, is_alert, None if plant.is_near(name, silences) else is_in_episode, fields)
        for name, is_alert, is_in_episode, fields in plant.facts(lines)
    ]


def _episodes(records, silences):
    return [each for each in plant.episodes(records) if not plant.is_near(each[2], silences)]


def _require_same(what, found, expected):
    found, expected = Counter(found), Counter(expected)
    lost, extra = list(expected - found), list(found - expected)
    assert not (lost or extra), f"of the {what}, {len(lost)} are missing: {lost[:3]}; {len(extra)} extra: {extra[:3]}"
