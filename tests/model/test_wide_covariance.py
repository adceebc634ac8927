"""The covariance of a model with more readings than it has places for."""

import math
import random

import numpy as np
import pytest

from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.joint import covariance
from tests.model import reference_joint
from tests.model.reference import Reference
from tests.model.test_channels import CLASSES, Examiner
from tests.support.pipelines import Driven


def parts(count, noise, seed=0):
    """Two gauges agree closely. In a bad part one is a little off, which shows far better in the pair."""
    rng = random.Random(seed)
    for number in range(count):
        k, size = number % 2 if number < 2 else rng.randrange(2), rng.gauss(0, 1)
        event = {f"noise{place}": rng.gauss(0, 1) for place in range(noise)}
        event |= {"left": size + 0.5 * k + rng.gauss(0, 0.2), "right": size + 1.5 * k + rng.gauss(0, 0.2)}
        yield event | {"id": number, "label": CLASSES[k]}


def driven(noise, **tables):
    names = [*(f"noise{place}" for place in range(noise)), "left", "right"]
    return Driven(dict.fromkeys(names, "number"), output={"labeled": True}, **tables)


def channel(run):
    return next(each for each in run.pipeline.model.joint_models if each.own.kind == "covariance")


def log_loss(noise):
    answers = driven(noise).feed(parts(2500, noise))[1500:]
    return -np.mean([math.log(each["probabilities"][each["label"]]) for each in answers])


@pytest.mark.parametrize("noise", [63, 100])
def test_telling_readings_take_the_places_of_useless_ones(noise):
    assert log_loss(noise) < 1.5 * log_loss(62)


def test_the_choice_does_not_depend_on_batches_or_restarts():
    events, whole, cut = list(parts(400, 70)), driven(70), driven(70)
    whole.feed(events, batch=400)
    for start in range(0, 400, 50):
        cut.feed(events[start : start + 50], batch=7)
        cut.restart()
    assert {70, 71} <= set(channel(whole).dump()["chosen"])
    assert (whole.output, whole.saved) == (cut.output, cut.saved)


def test_a_stored_choice_is_checked():
    run = driven(70)
    channel(run).dump()["chosen"][5] = 72
    with pytest.raises(StateError, match="unsound"):
        archive.loads(run.saved)


@pytest.mark.parametrize("half_life", [None, pytest.param(60.0, marks=pytest.mark.slow)])
def test_it_equals_the_reference_through_choices_and_corrections(half_life, monkeypatch):
    for owner, places, period in [
        (covariance, "MOST_CHOSEN", "FIRST_PERIOD"),
        (reference_joint.Covariance, "most_chosen", "first_period"),
    ]:
        monkeypatch.setattr(owner, places, 3)
        monkeypatch.setattr(owner, period, 25)
    rng, records = random.Random(0), []
    for event in parts(100, 3):
        lost = {name for name in event if name not in ("id", "label") and event["id"] and rng.random() < 0.05}
        records.append({name: x for name, x in event.items() if name not in lost} | {"w": 1})
        if event["id"] > 20 and rng.random() < 0.15:
            change = rng.choice([{"retract": True}, {"label": CLASSES[0]}])
            records.append({"id": rng.randrange(2, event["id"])} | change)
    features = {name: {"type": "number"} for name in ("noise0", "noise1", "noise2", "left", "r*")}
    run = Driven(features, model={"half_life": half_life}, output={"labeled": True}, feedback={})
    examiner = Examiner(half_life)
    examiner.reference = Reference(features, 0, "weighted", half_life)
    examiner.check(run, records)
    assert "right" in examiner.reference.joint["covariance"].chosen
