"""The model's side of `[history]`, on simulated readings. Events come to it with their history fields."""

import math
import random

import numpy as np
import pytest

from streamnb.errors import ConfigError
from streamnb.model import archive, explain, ops
from streamnb.model.admission import Admission
from streamnb.model.describe import describe, sample
from streamnb.model.migrate import migrate
from streamnb.model.model import Model
from streamnb.model.spec import Spec
from streamnb.schema.events import EventBatch
from streamnb.schema.history_fields import history_fields
from tests.model import test_channels
from tests.model.reference import Reference
from tests.support.history import with_history

FEATURES = {"flow": "number", "heat": "number"}
CLASSES = ["ok", "bad"]


def spec(features=FEATURES, **tables):
    return Spec.read({"features": features, "events": {"classes": CLASSES}} | tables)


def plant(count=1500, seed=0, time_tells=True, scales=(1,)):
    """Each machine's flow wanders. A part is bad if that has lately fallen, or else if its heat is high."""
    rng, flows, events = random.Random(seed), [[0.0] * 10 for _ in scales], []
    for _ in range(count):
        machine = rng.randrange(len(scales))
        own, heat = flows[machine], rng.gauss(0, 1)
        own.append(0.995 * own[-1] + rng.gauss(0, 1))
        is_bad = own[-1] < np.mean(own[-10:]) - 1 if time_tells else heat + rng.gauss(0, 0.5) > 1
        flow = (100 + own[-1]) * scales[machine]
        events.append({"machine": machine, "flow": flow, "heat": heat, "label": CLASSES[int(is_bad)]})
    return with_history(events, ["flow", "heat"], "machine")


def without_a_past(events):
    return [{name: event[name] for name in ("machine", "flow", "heat", "label")} for event in events]


def probabilities(model, events, learn=True):
    labels = [event["label"] if learn else None for event in events]
    segments = ops.apply(model, ops.Ops(EventBatch(events), labels))
    return np.concatenate([segment.workspace.probabilities.copy() for segment in segments])


def loss(model, events):
    """Test-then-train, over the second half."""
    chances = probabilities(model, events)[range(len(events)), [CLASSES.index(event["label"]) for event in events]]
    return -np.log(chances[len(events) // 2 :]).mean()


def taught(own_spec, events):
    model = Model.new(own_spec)
    probabilities(model, events)
    return model


@pytest.mark.parametrize(("time_tells", "most"), [(True, 0.6), (False, 1.02)])
@pytest.mark.parametrize("interactions", [True, False])
def test_it_gains_where_time_tells_and_costs_little_elsewhere(time_tells, most, interactions):
    events, tables = plant(3000, time_tells=time_tells), {"model": {"interactions": interactions}}
    ratio = loss(Model.new(spec(history={}, **tables)), events) / loss(Model.new(spec(**tables)), events)
    assert ratio < (most if interactions else max(most, 0.9))


def test_machines_of_any_scale_share_what_their_pasts_teach():
    features = {"flow": {"type": "number", "per": "machine"}, "heat": "number"}
    alike, unlike = (
        loss(Model.new(spec(features, history={"per": "machine"})), plant(scales=scales))
        for scales in [(1, 1, 1), (1, 100, 0.001)]
    )
    assert unlike == pytest.approx(alike, rel=0.01)


def test_an_event_with_no_past_is_scored_as_if_history_were_off():
    events, probes = plant(), without_a_past(plant(200, seed=1))
    model = taught(spec(history={}), events)
    expected = probabilities(taught(spec(), events), probes, learn=False).tolist()
    assert probabilities(model, probes, learn=False).tolist() == expected
    turned_off = archive.loads(archive.dumps(migrate(model, spec())))
    assert probabilities(turned_off, probes, learn=False).tolist() == expected
    assert turned_off.history_readings == []


def test_it_can_be_turned_on_for_a_learned_model():
    events = plant(3000)
    plain = taught(spec(), events[:1500])
    model = archive.loads(archive.dumps(migrate(plain, spec(history={}))))
    assert model.history_readings == ["flow", "heat"]
    assert loss(model, events[1500:]) < 0.7 * loss(plain, events[1500:])


def test_an_edit_drops_only_the_past_that_it_voids():
    features, events = {"*": "number"}, [event | {"label": None} for event in plant(200, scales=(1, 1))]
    model = Model.new(spec(features, history={}))
    ops.learn(model, ops.Ops(EventBatch(events), CLASSES * 100))

    def labels_held(edited):
        stored = {feature.name: own for feature, own in archive.loads(archive.dumps(edited)).state().features}
        return {name for name, own in stored.items() if own and own["histogram"].any()}

    everything = {"flow", "heat", "machine", "flow~~short", "flow~~long", "heat~~short", "heat~~long"}
    assert labels_held(migrate(model, spec(features, history={}, model={"half_life": 50}))) == everything
    assert labels_held(migrate(model, spec(features, history={}), ["heat"])) == {
        n for n in everything if "heat" not in n
    }
    regrouped = migrate(model, spec(features, history={"per": "machine"}))
    assert labels_held(regrouped) == {"flow", "heat"}
    assert regrouped.history_readings == ["flow", "heat"]


def test_a_patterns_field_gets_its_history_with_a_label_and_room_is_kept_for_it():
    model, events = Model.new(spec({"f*": "number", "h*": "number"}, history={})), plant(50)[1:]
    assert model.history_readings == []
    admission = Admission(model)
    foreseen = admission._bytes_after(admission._growth(events[0]), 0, events[0])
    probabilities(model, events)
    assert model.history_readings == ["flow", "heat"]
    assert model.fields.known == {"flow", "heat"}
    assert describe(model)["bytes"] == foreseen


def test_people_see_no_extra_features():
    model = taught(spec(history={}), plant(300))
    assert list(describe(model)["features"]) == ["flow", "heat"]
    assert describe(model)["joint_channels"]["history"] > 0
    assert set(*sample(model, 1, None, np.random.default_rng(0))) == {"flow", "heat", "label"}


def test_reasons_are_in_words_and_add_up():
    model = taught(spec(history={}), plant())
    falling = with_history([{"flow": 100 - max(row - 30, 0), "heat": row % 2} for row in range(36)], list(FEATURES))
    probes = [*plant(50, seed=1)[1:], falling[-1]]
    (segment,) = ops.apply(model, ops.Ops(EventBatch(probes), [None] * len(probes)), explain=True)
    reasons = explain.reasons(segment, np.arange(len(probes)), about=[1])
    rests = [
        math.log(bad / ok) - sum(reason["weight"] for reason in own)
        for (ok, bad), own in zip(segment.workspace.probabilities, reasons)
    ]
    assert rests == pytest.approx([rests[0]] * len(rests), abs=1e-6)
    assert (reasons[-1][0]["feature"], reasons[-1][0]["value"]) == (
        "flow",
        "falling over the last few readings, from about 98.1",
    )
    assert {reason["feature"] for own in reasons for reason in own} == {"flow", "heat"}


def test_results_do_not_depend_on_batches_or_restarts():
    own = spec({"f*": {"type": "number", "per": "machine"}, "heat": "number"}, history={"per": "machine"})
    events, whole, cut = plant(200, scales=(1, 5)), Model.new(own), Model.new(own)
    parts = []
    for start in range(0, len(events), 7):
        parts.append(probabilities(cut, events[start : start + 7]))
        cut = archive.loads(archive.dumps(cut))
    assert np.concatenate(parts).tolist() == probabilities(whole, events).tolist()
    assert archive.dumps(cut) == archive.dumps(whole)


def test_erasing_an_event_leaves_nothing_of_its_past():
    model = taught(spec(history={}), plant(100))
    event = {"flow": 101.0, "heat": 0.5} | dict(zip(history_fields("flow"), [0.25, 0.777, 0.333]))
    applied = ops.AppliedLabel("bad", 1.0, 0, 0.0)
    ops.learn(model, ops.Ops(EventBatch([event]), ["bad"], applied={0: applied}))
    traces = [np.float64(value).tobytes() for value in (100.75, 0.777, 0.333)]
    assert all(trace in archive.dumps(model) for trace in traces)
    ops.learn(model, ops.Ops(EventBatch([event]), [None], unlearn={0: applied}, erase={0}))
    assert not any(trace in archive.dumps(model) for trace in traces)


@pytest.mark.parametrize("half_life", [pytest.param(None, marks=pytest.mark.slow), 30.0])
def test_it_is_the_reference_through_late_labels_and_corrections(half_life):
    records = list(test_channels.with_feedback(3))
    events = [each for each in records if "site" in each]
    followed = {each["id"]: each for each in with_history(events, ["x", "y", "load"])}
    # A pattern's field is followed from the record after that whose label makes it a feature.
    first = next(place for place, each in enumerate(records) if "label" in each and "s_new" in followed[each["id"]])
    later = [followed[each["id"]] for each in records[first + 1 :] if "site" in each]
    followed |= {each["id"]: each for each in with_history(later, ["s_new"])}
    examiner = test_channels.Examiner(half_life)
    examiner.reference = Reference(test_channels.FEATURES, 0, "weighted", half_life, history=True)
    run = test_channels.driven(half_life, history={})
    examiner.check(run, [followed[each["id"]] if "site" in each else each for each in records])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"model": {"method": "textbook"}}, 'needs method = "weighted"'),
        ({"features": {"note": "text"}}, 'needs a feature of the type "number"'),
        ({"history": {"per": "label"}}, "is the label"),
        ({"features": {"flow~~step": "number"}}, "needs another name"),
    ],
)
def test_a_config_that_cannot_work_is_refused(tables, message):
    with pytest.raises(ConfigError, match=message):
        spec(**{"history": {}} | tables)
