"""The exam that the default method's channels sit together, against the plain-Python reference."""

import math
import random

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.model import explain, ops
from streamnb.model.model import Model
from streamnb.model.spec import Spec
from streamnb.schema.events import EventBatch
from tests.model.reference import Reference
from tests.model.reference_maths import words_of
from tests.support.pipelines import Driven

CLASSES = ["a", "b", "c"]
FEATURES = {
    "x": {"type": "number"},
    "y": {"type": "number"},
    "load": {"type": "number", "per": "site"},
    "shift": {"type": "categorical"},
    "tool": {"type": "categorical", "per": "site"},
    "note": {"type": "text"},
    "remark": {"type": "text", "per": "site"},
    "s_*": {"type": "number"},
    "t_*": {"type": "text"},
}
WORDS = ["free", "Pr1ze", "lunch", "at", "a", "win!", "$50", "e-mail", "l33t", "ok,", "extraordinarily"]
SINGLE_PRECISION = 2e-4  # of the trees' counts, the linear weights and the snapshots


def simulated(seed, count=110):
    """With missing values, a fault code, a class that comes late, and wildcard fields that come later still."""
    rng = random.Random(seed)
    for number in range(count):
        k = number if number < 2 else rng.randrange(2 if number < count // 3 else 3)
        site = rng.choice(["north", "south", None])
        x = rng.gauss(0, 1)
        event = {
            "x": -9999 if rng.random() < 0.1 else x,
            "y": rng.gauss((k - 1) * x, 0.5) * (40 if rng.random() < 0.02 else 1),
            "load": rng.gauss(k, 1) * 3 + 100 * (site == "north"),
            "shift": rng.choice("uvwx"[k : k + 3]),
            "tool": rng.choice("pqr"[k % 2 :]),
            "note": " ".join(rng.choices(WORDS[2 * k : 7 + 2 * k], k=rng.randint(1, 6))),
            "remark": " ".join(rng.choices(WORDS[k : 5 + k], k=3)),
        }
        if number > count // 2:
            event |= {"s_new": rng.gauss(k, 1), "t_new": rng.choice(WORDS[k : k + 3])}
        event = {name: value for name, value in event.items() if rng.random() > 0.1}
        yield event | {"id": number, "site": site}, CLASSES[k], rng.choice([1, 1, 0.5, 20])


def with_feedback(seed):
    """Labels that come at once or late, corrections and retractions. The first two labels are left alone."""
    rng = random.Random(seed)
    due = {}
    for event, label, weight in simulated(seed):
        number = event["id"]
        is_late = number > 1 and rng.random() < 0.4
        yield event if is_late else event | {"label": label, "w": weight}
        if is_late:
            due.setdefault(number + rng.randint(0, 12), []).append({"id": number, "label": label, "w": weight})
        yield from due.pop(number, [])
        if number > 50 and rng.random() < 0.3:
            change = {"retract": True} if rng.random() < 0.4 else {"label": rng.choice(CLASSES[:2])}
            yield {"id": rng.randrange(2, number - 12)} | change


def driven(half_life=None, **tables):
    tables = {"events": {"label_weight": "w"}, "output": {"labeled": True}, "feedback": {}} | tables
    return Driven(FEATURES, model={"half_life": half_life}, **tables)


class Examiner:
    """The reference behind a join of its own."""

    def __init__(self, half_life):
        self.reference = Reference(FEATURES, 0, "weighted", half_life)
        self.remembered = {}
        self.learned = {}

    def take(self, record):
        """Returns the probabilities for an event, and None for feedback."""
        reference, key = self.reference, record["id"]
        label = CLASSES.index(record["label"]) if "label" in record else None
        if key not in self.remembered:
            expected = reference.predict(record, label is not None) if reference.sizes else []
            self.remembered[key] = record, reference.snapshot(record)
            if label is not None:
                self.learned[key] = reference.learn(record, label, record["w"])
            return expected
        earlier = self.learned.get(key)
        if earlier and earlier.label != label:
            reference.unlearn(self.learned.pop(key))
        if label is not None and key not in self.learned:
            event, snapshot = self.remembered[key]
            self.learned[key] = reference.learn(event, label, record.get("w", 1), snapshot)
        return None

    def check(self, run, records):
        expected = [found for found in map(self.take, records) if found is not None]
        for number, (answer, wanted) in enumerate(zip(run.feed(records), expected, strict=True)):
            assert list(answer["probabilities"].values()) == pytest.approx(wanted, abs=SINGLE_PRECISION), number
        assert not run.dead


@pytest.mark.parametrize("half_life", [None, 30.0])
@pytest.mark.parametrize("seed", range(3))
def test_each_event_is_scored_by_the_feedback_before_it(seed, half_life):
    run, examiner = driven(half_life), Examiner(half_life)
    examiner.check(run, list(with_feedback(seed)))
    assert examiner.reference.joint.keys() == {"linear", "trees", "covariance"}
    assert all(run.outcomes[outcome] for outcome in ("joined", "corrected", "retracted"))


@pytest.mark.parametrize("name", ["x", "load", "shift", "note"])
@pytest.mark.slow
@pytest.mark.gate
def test_a_reset_feature_leaves_no_trace_in_the_joint_channels(name):
    run, examiner, records = driven(), Examiner(None), list(with_feedback(3))
    examiner.check(run, records[:70])
    run.edit(reset=[name])
    examiner.reference.reset(name)
    examiner.check(run, records[70:])


@pytest.mark.parametrize("half_life", [None, 30.0])
@pytest.mark.parametrize("limit", [2**30, 2**19], ids=["roomy", "full tables"])
def test_output_does_not_depend_on_batches_or_restarts(half_life, limit):
    records = list(with_feedback(4))
    tables = {"output": {"labeled": True, "explain": 3}, "limits": {"max_model_bytes": limit}}
    whole, singly, restarted = (driven(half_life, **tables) for _ in range(3))
    whole.feed(records, batch=1000)
    singly.feed(records, batch=1)
    for start in range(0, len(records), 13):
        restarted.feed(records[start : start + 13], batch=5)
        restarted.restart()
    assert not whole.dead
    assert (whole.output, whole.saved) == (singly.output, singly.saved) == (restarted.output, restarted.saved)


def test_one_event_per_call_gives_the_same_bits_as_a_batch():
    features = {name: options for name, options in FEATURES.items() if "*" not in name}
    one, many = Classifier(features), Classifier(features)
    events, labels, weights = zip(*simulated(5))
    for event, label, weight in zip(events, labels, weights):
        one.learn_one(event, label, weight)
    many.learn_many(events, labels, weights)
    assert list(map(one.predict_proba_one, events)) == many.predict_proba_many(events)


def test_predicting_changes_nothing():
    run = driven(30.0, feedback=None, output={"explain": 3})
    run.feed(event | {"label": label} for event, label, _ in simulated(6))
    before = run.saved
    run.feed(event | {"site": "unheard of", "s_other": 1} for event, _, _ in simulated(7))
    assert run.saved == before


def test_explanations_add_up_and_name_what_the_event_has():
    model = Classifier(FEATURES)
    model.learn_many(*zip(*simulated(8, 400)))
    offsets = {}
    for event, _, _ in simulated(9):
        (first, p), (second, q), _ = sorted(model.predict_proba_one(event).items(), key=lambda pair: -pair[1])
        terms = model.explain_one(event)
        offset = math.log(p / q) - sum(term["weight"] for term in terms)  # the prior and the bias
        assert offsets.setdefault((first, second), offset) == pytest.approx(offset, abs=1e-6)
        assert len({(term["feature"], term["value"]) for term in terms}) == len(terms)
        for term in terms:
            if term["feature"] in ("note", "remark", "t_new"):
                assert term["value"] in words_of(event[term["feature"]])
            else:
                assert term["feature"] in {*FEATURES, "s_new", "site"}
                assert term["value"] == event.get(term["feature"])
    assert len(offsets) > 2


@pytest.mark.parametrize("about", [(), (1,), (0, 1, 2)])
def test_reasons_are_the_same_alone_or_among_other_rows(about, monkeypatch):
    events, labels, _ = zip(*simulated(8, 200))
    model = Model.new(Spec.read({"features": FEATURES}))
    ops.learn(model, ops.Ops(EventBatch(events), list(labels)))

    def segments():
        return ops.apply(model, ops.Ops(EventBatch(events), [None] * len(events)), learn=False, explain=True)

    (whole,) = segments()
    together = explain.reasons(whole, np.arange(0, len(events), 2), about, most=3)
    monkeypatch.setattr(ops, "_TERM_CELLS", 10)  # as if the texts were too long to be held together
    alone = [explain.reasons(segment, np.arange(1), about)[0] for segment in segments()]
    assert together == [terms[:3] for terms in alone[::2]]
    assert any(together) == (len(about) < 3)  # with no other class, there is nothing to argue against
