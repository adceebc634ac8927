"""Small inputs on which classifiers are known to fail."""

import math
import random

import numpy as np
import pytest

from benchmarks.streams import STREAMS
from tests.support.needs import needs_data
from tests.support.pipelines import Driven, labeled

OK, BAD = labeled("x", [19, 20, 21], "ok"), labeled("x", [29, 30, 31], "bad")
MAIL = labeled("text", ["lunch soon"] * 99, "ham") + labeled("text", ["prize claim"], "spam")
both_methods = pytest.mark.parametrize("method", ["textbook", "weighted"])
numeric_types = pytest.mark.parametrize("kind", ["number", "gaussian", "kde", "binned"])


def taught(features, stream, method="weighted", **tables):
    run = Driven(features, method, **tables)
    run.feed(stream)
    assert not run.dead
    return run


def odds_over_prior(run, name, **event):
    """How many times an event multiplies a class's odds. The prior alone gives 1."""
    stated, prior = run.ask(**event)["probabilities"][name], run.summary["priors"][name]
    return stated * (1 - prior) / (prior * max(1 - stated, 1e-300))


def losses(run, events):
    answers = run.feed(events)
    return np.array([-math.log(max(each["probabilities"].get(each["label"], 0), 1e-6)) for each in answers])


@both_methods
@numeric_types
def test_a_class_with_no_spread(method, kind):
    answer = taught({"x": kind}, labeled("x", [5, 5, 5], "ok") + labeled("x", [8, 9, 10], "bad"), method).ask(x=5)
    assert answer["prediction"] == "ok" and 0.5 < answer["probabilities"]["ok"] <= 1


@both_methods
def test_a_class_with_one_example(method):
    run = taught({"x": "number"}, OK + labeled("x", [90], "bad"), method)
    bad, prior = run.ask(x=90)["probabilities"]["bad"], run.summary["priors"]["bad"]
    assert bad * (1 - prior) > 5 * prior * (1 - bad)


@both_methods
@numeric_types
@pytest.mark.parametrize(("x_unit", "noise_unit"), [(0.001, 1), (1e9, 1), (1, 0.001), (1, 1e9)])
def test_units_do_not_matter(method, kind, x_unit, noise_unit):
    def answers(x_unit, noise_unit):
        events = [e | {"x": e["x"] * x_unit, "noise": n * noise_unit} for e, n in zip(OK + BAD, [3, 1, 2, 2, 3, 1])]
        run = taught({"x": kind, "noise": kind}, events, method)
        return [run.ask(x=x * x_unit, noise=2 * noise_unit)["probabilities"]["bad"] for x in (20, 24, 25, 28)]

    assert answers(x_unit, noise_unit) == pytest.approx(answers(1, 1), abs=1e-9)


@both_methods
@pytest.mark.parametrize("x", [45, 100, 1e6])
def test_a_reading_far_from_every_class_is_novel(method, x):
    run = taught({"x": "number"}, OK * 33 + BAD, method)
    assert "novel" in run.ask(x=x)["flags"] and run.ask(x=x)["prediction"] == "bad"
    assert "novel" not in run.ask(x=32)["flags"]
    assert run.summary["features"]["x"]["classes"]["bad"]["mean"] == 30


@both_methods
def test_large_readings_keep_their_variance(method):
    rng = random.Random(0)
    run = taught({"x": "number"}, labeled("x", [rng.gauss(1.7e9, 1) for _ in range(3000)], "ok"), method)
    assert run.summary["features"]["x"]["classes"]["ok"]["deviation"] == pytest.approx(1, abs=0.05)


@both_methods
@pytest.mark.parametrize("fault", ["1e200", "NaN", "-Infinity", "1e999", '"N/A"', '"NaN"', "1" + "0" * 400])
def test_an_impossible_reading_is_missing(method, fault):
    def run_with(value):
        events = [event | {"y": event["x"]} for event in OK + BAD]
        run = taught({"x": "number", "y": "number"}, [*events, b'{"x":%b,"y":30,"label":"bad"}' % value], method)
        return run.feed([b'{"x":%b,"y":29}' % value]), run.saved

    assert run_with(fault.encode()) == run_with(b"null")
    assert run_with(fault.encode())[0][0]["prediction"] == "bad"


@needs_data
def test_one_wild_price_is_soon_forgotten():
    events = STREAMS["elec2"].events()
    spiked = [*events[:4000], events[4000] | {"nsw_price": 1e9}, *events[4001:]]
    config = STREAMS["elec2"].config(events) | {"output": {"labeled": True}}
    clean, hurt = (losses(Driven(**config), stream)[4500:] for stream in (events, spiked))
    assert hurt.mean() <= 1.05 * clean.mean()


@both_methods
def test_new_categories_and_classes(method):
    events = labeled("colour", ["red"] * 5, "a") + labeled("colour", ["blue"] * 3, "b")
    for classes in None, ["a", "b", "c"]:
        run = taught({"colour": "categorical"}, events, method, events={"classes": classes})
        unseen = run.ask(colour="green")
        assert unseen["probabilities"] == run.summary["priors"] and "no_evidence" in unseen["flags"]
        assert all(run.ask(colour="red")["probabilities"].values())
        run.feed(labeled("colour", ["green"] * 6, "c"))
        assert run.ask(colour="green")["prediction"] == "c"


@both_methods
def test_spellings_of_a_label(method):
    labels = [1, "1", 1.0, "1.0", 0, "Spam ", "spam", True, "true", False, None, "", "ｓｐａｍ"]
    run = taught({"x": "number"}, [{"x": 1, "label": label} for label in labels], method)
    assert run.summary["classes"] == {"1": 4, "0": 1, "Spam": 3, "true": 2, "false": 1}
    assert run.outcomes == {"learned": 11, "predicted": 2}


def test_a_copied_sensor_does_not_count_ten_times():
    rng = random.Random(0)
    readings = [(rng.gauss(1.5 * bad, 1), bad) for bad in (rng.random() < 0.3 for _ in range(2000))]
    found = []
    for copies in 1, 10:
        events = [{f"s{i}": x for i in range(copies)} | {"label": bad} for x, bad in readings]
        run = Driven({"s*": "number"}, output={"labeled": True}, events={"classes": [True, False]})
        found.append(losses(run, events).mean())
    assert found[1] <= 1.1 * found[0]


@pytest.mark.parametrize(("method", "prior"), [("textbook", 0.01), ("weighted", 2 / 102)])
@pytest.mark.parametrize("text", ["three unseen words", ""])
def test_no_evidence_gives_the_prior(method, prior, text):
    answer = taught({"text": "text"}, MAIL, method).ask(text=text)
    assert answer["probabilities"]["spam"] == pytest.approx(prior) and "no_evidence" in answer["flags"]


@both_methods
def test_a_long_text_stays_finite_and_a_longer_one_is_cut(method):
    run = taught({"text": "text"}, MAIL, method)
    answer = run.ask(text="prize " * 5000)
    assert sum(answer["probabilities"].values()) == pytest.approx(1) and "truncated" not in answer["flags"]
    assert odds_over_prior(run, "spam", text="prize " * 5000) > 5
    cut = run.ask(text="prize " * 20_000 + "lunch " * 30_000)
    assert "truncated" in cut["flags"] and cut["probabilities"] == run.ask(text="prize " * 20_000)["probabilities"]
    assert odds_over_prior(run, "ham", text="lunch " * 20_000 + "prize " * 30_000) > 1


def test_padding_a_spam_with_ordinary_words_does_not_poison_them():
    rng, ordinary = random.Random(0), ["lunch", "soon", *(f"w{a}{b}" for a in "abcdefgh" for b in "abcdefgh")]
    padded = "prize claim " + " ".join(rng.choices(ordinary, k=2000))
    for method in "textbook", "weighted":
        run = taught({"text": "text"}, MAIL + labeled("text", [padded], "spam"), method)
        assert odds_over_prior(run, "ham", text="lunch soon") > 2


@both_methods
def test_a_flood_of_new_tokens_is_pruned(method):
    rng = random.Random(0)
    floods = ["prize " + " ".join("".join(rng.choices("abcdefghij", k=12)) for _ in range(100)) for _ in range(1000)]
    run = taught({"text": {"type": "text", "max_features": 1000}}, MAIL + labeled("text", floods, "spam"), method)
    text = run.summary["features"]["text"]
    assert text["size"] <= 1000 and text["size"] + text["pruned"] >= 100_000
    assert odds_over_prior(run, "ham", text="lunch") > 2 and odds_over_prior(run, "spam", text="prize") > 2


@both_methods
def test_uniform_priors_stay_uniform(method):
    events = labeled("text", ["lunch soon"] * 1000, "ham") + labeled("text", ["prize claim"] * 5, "spam")
    run = taught({"text": "text"}, events, method, model={"priors": "uniform"})
    assert run.ask(text="")["probabilities"] == {"ham": 0.5, "spam": 0.5}


def test_without_smoothing_a_contradiction_gives_the_prior():
    exact = {"type": "categorical", "alpha": 0}
    events = [{"x": "u", "y": "u", "label": "a"}] * 3 + [{"x": "v", "y": "v", "label": "b"}]
    run = taught({"x": exact, "y": exact}, events, "textbook", output={"explain": 2})
    assert run.ask(x="u", y="v")["probabilities"] == pytest.approx({"a": 0.75, "b": 0.25})
    assert run.ask(x="u", y="u")["probabilities"] == {"a": 1, "b": 0}


def test_retracting_a_huge_outlier_restores_the_variance():
    events = [event | {"id": number} for number, event in enumerate(OK + BAD)]
    outlier = [{"id": "outlier", "x": 1e15, "label": "ok"}]
    clean = taught({"x": "gaussian"}, events, "textbook").ask(x=24)["probabilities"]
    for order in events + outlier, outlier + events:
        run = taught({"x": "gaussian"}, [*order, {"id": "outlier", "retract": True}], "textbook", feedback={})
        assert run.ask(x=24)["probabilities"] == pytest.approx(clean, abs=1e-12)


@both_methods
def test_forgetting_follows_a_change_for_thousands_of_half_lives(method):
    features = {"x": "number", "text": "text"}
    before = [{"x": 1, "text": "red", "label": "a"}, {"x": 2, "text": "blue", "label": "b"}]
    after = [before[0] | {"label": "b"}, before[1] | {"label": "a"}]
    run = taught(features, before * 5000 + after * 30, method, model={"half_life": 5})
    assert run.ask(text="red")["prediction"] == "b"
