"""The one exam that every feature type sits, under both methods."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb import Classifier, EventError
from tests.model.reference import Reference
from tests.support.memory import memory_held
from tests.support.pipelines import Driven

CLASSES = ["a", "b", "c"]


def reading(rng, k):
    return round(rng.gauss(2 * k, 1 + k) * (30 if rng.random() < 0.03 else 1), 1)


def tokens(rng, k):
    return rng.choices(
        ["free", "Prize", "lunch", "at", "a", "win!", "$50", "extraordinarily"][k : 6 + k], k=rng.randint(1, 6)
    )


def text(rng, k):
    return ", ".join(tokens(rng, k))


KINDS = {
    "number": ({"type": "number"}, reading),
    "gaussian": ({"type": "gaussian"}, reading),
    "sample variance": ({"type": "gaussian", "ddof": 1}, reading),
    "fixed bins": ({"type": "binned", "edges": [-1, 1, 3.5], "alpha": 0.5}, reading),
    "adaptive bins": ({"type": "binned", "bins": 4}, reading),
    "kde": ({"type": "kde"}, reading),
    "kde with a bandwidth": ({"type": "kde", "bandwidth": 0.8}, reading),
    "vector": ({"type": "vector", "size": 3}, lambda rng, k: [reading(rng, k) for _ in range(3)]),
    "categorical": ({"type": "categorical", "alpha": 0.5}, lambda rng, k: rng.choice("uvwxyz"[k : k + 4])),
    "bernoulli": ({"type": "bernoulli"}, lambda rng, k: rng.random() < 0.2 + 0.3 * k),
    "token list": ({"type": "multinomial"}, tokens),
    "token counts": ({"type": "multinomial"}, lambda rng, k: {token: rng.choice([1, 2.5]) for token in tokens(rng, k)}),
    "text presence": ({"type": "text", "weighting": "presence"}, text),
    "text counts": ({"type": "text", "weighting": "counts"}, text),
    "text tfidf": ({"type": "text", "weighting": "tfidf"}, text),
    "complement text": ({"type": "text", "model": "complement", "weighting": "counts"}, text),
    "bernoulli text": ({"type": "text", "model": "bernoulli"}, text),
}
PAIRS = [(kind, method) for kind in KINDS for method in ("textbook", "weighted")]
PAIRS.remove(("text presence", "textbook"))  # which is not Naive Bayes
pytestmark = pytest.mark.parametrize(("kind", "method"), PAIRS)
seeds = st.integers(0, 2**32)
half_lives = st.sampled_from([None, 7.0])
few = settings(max_examples=6)


def stream(kind, seed, count=50):
    rng, events = random.Random(seed), []
    for number in range(count):
        k = rng.randrange(2 if number < count // 3 else 3)  # the last class comes late
        value = None if rng.random() < 0.1 else KINDS[kind][1](rng, k)
        label = {"label": CLASSES[k], "w": rng.choice([1, 1, 0.5, 20])} if rng.random() < 0.7 else {}
        events.append({"id": number, "x": "" if value is None else value} | label)
    return events


def driven(kind, method, half_life=None, classes=None, **tables):
    forgets = {"half_life": half_life} if half_life and kind != "bernoulli text" else {}
    events = {"label_weight": "w", "classes": classes}
    return Driven({"x": KINDS[kind][0]}, method, model=forgets, events=events, **tables)


@few
@given(seeds, half_lives)
def test_each_event_is_scored_by_the_labels_before_it(kind, method, seed, half_life):
    run, events = driven(kind, method, half_life, CLASSES, output={"labeled": True}), stream(kind, seed)
    reference = Reference({"x": KINDS[kind][0]}, 3, method, run.settings.model.half_life)
    margin = 1e-6 if run.pipeline.model.joint_models else 1e-9  # the linear channel's weights are float32
    for event, answer in zip(events, run.feed(events), strict=True):
        assert list(answer["probabilities"].values()) == pytest.approx(
            reference.predict(event, "label" in event), abs=margin
        )
        if "label" in event:
            reference.learn(event, CLASSES.index(event["label"]), event["w"])


def with_feedback(events, seed, erasures=0.0):
    """Labels, corrections and retractions of earlier events, strewn among them."""
    rng, mixed = random.Random(seed), []
    for event in events:
        mixed.append(event)
        if rng.random() < 0.5:
            change = (
                {"retract": True} if rng.random() < 0.3 else {"label": rng.choice(CLASSES), "w": rng.choice([1, 3])}
            )
            mixed.append({"id": rng.randint(0, event["id"])} | ({"erase": True} if rng.random() < erasures else change))
    return mixed


@few
@given(seeds, half_lives, st.integers(1, 70))
def test_output_does_not_depend_on_batches_or_restarts(kind, method, seed, half_life, cut):
    events = with_feedback(stream(kind, seed), seed, erasures=0.1)
    tables = {"output": {"labeled": True, "explain": 2}, "feedback": {"window": 30, "wait": 5}}
    runs = [
        driven(kind, method, half_life, alert={"class": "b", "budget": 0.3}, review={"budget": 0.4}, **tables)
        for _ in range(3)
    ]
    runs[0].feed(events, batch=1000)
    runs[1].feed(events, batch=1)
    runs[2].feed(events[:cut], batch=7)
    runs[2].restart()
    runs[2].feed(events[cut:], batch=7)
    outcomes = [(run.output, run.dead, run.saved, run.pipeline.metrics.curve(), run.state) for run in runs]
    assert outcomes[0] == outcomes[1] == outcomes[2]


@few
@given(seeds)
def test_one_event_per_call_gives_the_same_bits_as_a_batch(kind, method, seed):
    options, rng = KINDS[kind][0], random.Random(seed)
    one, many = (Classifier({"x": options, "y": options}, method=method) for _ in range(2))
    odd = [None, ""] + ([7, "7.5", math.nan, 10**400] if KINDS[kind][1] is reading else [])
    for event in stream(kind, seed):
        fields = {"x": event["x"]} | rng.choice([{}, {"y": rng.choice(odd)}, *[{"y": KINDS[kind][1](rng, 1)}] * 3])
        assert [one.predict_proba_one(fields)] == many.predict_proba_many([fields])
        with pytest.raises(EventError):
            one.learn_one(fields | {"y": [[{}]]}, "a")
        if "label" in event:
            one.learn_one(fields, event["label"], event["w"])
            many.learn_many([fields], [event["label"]], [event["w"]])


@few
@given(seeds)
def test_predictions_and_rejected_events_leave_no_trace(kind, method, seed):
    run = driven(kind, method, 7.0)
    run.feed(stream(kind, seed))
    before = run.saved
    run.feed([{"x": event["x"]} for event in stream(kind, seed + 1)])
    run.feed([{"x": [[{}]], "label": "a"}, {"x": [[{}]], "label": "a new class"}])
    assert run.reasons == ["bad_value"] * 2
    assert run.saved == before


@few
@given(seeds)
def test_corrections_leave_a_model_of_the_final_labels(kind, method, seed):
    if method == "weighted" or kind in ("text tfidf", "text presence"):
        return check_taking_back(kind, method, seed, None)  # these keep what the stream's order gave them
    events, final = with_feedback(stream(kind, seed), seed), {}
    for event in events:
        if "retract" in event:
            final.pop(event["id"], None)
        elif "label" in event:
            final[event["id"]] = next(each for each in events if each["id"] == event["id"]) | event
    corrected, clean = driven(kind, method, feedback={}), driven(kind, method)
    corrected.feed(events)
    clean.feed(final.values())
    probes = [{"id": "probe", "x": event["x"]} for event in stream(kind, seed + 1, 15)]
    for ours, theirs in zip(corrected.feed(probes), clean.feed(probes), strict=True):
        assert ours["probabilities"] == pytest.approx(theirs["probabilities"], abs=1e-9)
        assert ours["labels_seen"] == theirs["labels_seen"]
    return None


@few
@given(seeds)
def test_retracting_with_forgetting_on(kind, method, seed):
    check_taking_back(kind, method, seed, 7.0)


def check_taking_back(kind, method, seed, half_life):
    """Retracting a stretch of labels leaves what labels with no value, which only age the model, would have left."""
    first, second = stream(kind, seed, 30), [each | {"id": 100 + each["id"]} for each in stream(kind, seed + 1, 20)]
    retracted, aged = (driven(kind, method, half_life, CLASSES, feedback={}) for _ in range(2))
    retractions = [{"id": each["id"], "retract": True} for each in second]
    retracted.feed([*first, *second, *retractions])
    aged.feed(first)
    half_life = retracted.settings.model.half_life or math.inf
    fading = 2 ** (-sum("label" in each for each in second) / half_life)
    assert retracted.summary["classes"] == aged.summary["classes"]
    ours, theirs = (run.pipeline.model.state().features[0].statistics for run in (retracted, aged))
    gain, their_gain = (each.get("gain", [1])[0] for each in (ours, theirs))
    for name in ours.keys() - NOT_TAKEN_BACK:
        ours_now = ours[name]
        expected = theirs[name] * AGEING[name](fading, gain / their_gain)
        if name == "moments" and ours_now.shape[0] == 3 and kind == "number":  # the recent view is not unwound
            ours_now, expected = ours_now[0], expected[0]
        assert ours_now[: len(expected)] == pytest.approx(expected, abs=1e-6 * gain, rel=1e-6), name
        assert name == "points" or not ours_now[len(expected) :].any(), name


def _moments(fading, _):
    return np.array([[fading], [1], [fading], [1]])


# What forgetting multiplies each stored array by. One that is in neither table fails the test.
AGEING = dict.fromkeys(["counts", "weights", "histogram", "totals", "frequency"], lambda fading, gain: fading * gain)
AGEING |= {"moments": _moments, "tiers": _moments, "labels": lambda *_: 1, "points": lambda *_: 1}
NOT_TAKEN_BACK = {"gain", "pruned", "born", "lengths", "letters", "spellings"}  # a token keeps its empty entry
NOT_TAKEN_BACK |= {"fault_codes"}  # a code stays a code
NOT_TAKEN_BACK |= {"undisguised_since"}  # no label changes it


def test_explanations_add_up_to_the_log_odds(kind, method):
    model, events = Classifier({"x": KINDS[kind][0]}, method=method), stream(kind, 1, 200)
    taught = [event for event in events if "label" in event]
    model.learn_many(taught, [event["label"] for event in taught])
    offsets = {}
    for event in (event for event in events if event["x"] != "" and model.explain_one(event)):
        (first, p), (second, q), _ = sorted(model.predict_proba_one(event).items(), key=lambda pair: -pair[1])
        if q > 1e-200:  # what the terms leave unexplained is the prior and bias, the same for every event
            offset = math.log(p / q) - sum(term["weight"] for term in model.explain_one(event))
            assert offsets.setdefault((first, second), offset) == pytest.approx(offset, abs=1e-7)
    assert offsets


def test_samples_are_valid_events_of_their_class(kind, method):
    model, taught = Classifier({"x": KINDS[kind][0]}, method=method), [e for e in stream(kind, 2, 600) if "label" in e]
    model.learn_many(taught, [event["label"] for event in taught])
    chance_of_c = [sum(p["c"] for p in model.predict_proba_many(model.sample(300, name, seed=0))) for name in "ac"]
    assert chance_of_c[0] < chance_of_c[1]
    assert model.sample(5, seed=1) == model.sample(5, seed=1)


def test_memory_levels_off(kind, method):
    run, rng = driven(kind, method, limits={"max_features": 50}), random.Random(0)

    def novel(value):
        if isinstance(value, list | dict) and kind != "vector":
            return [novel(token) for token in value]
        return f"{value} {''.join(rng.choices('abcdefgh', k=8))}" if isinstance(value, str) else value

    sizes = []
    for seed in range(5):
        run.feed([event | {"x": novel(event["x"])} for event in stream(kind, seed, 3000)])
        sizes.append(memory_held(run.pipeline.model))
    assert max(sizes[2:]) < 1.2 * max(sizes[:2]) + 5000
