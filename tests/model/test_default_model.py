"""What the default method promises beyond Naive Bayes, on simulated events."""

import random
import string

import pytest
from sklearn.metrics import roc_auc_score

from streamnb import Classifier, ConfigError
from streamnb.model.joint.tree_kernel import CLASS
from tests.support.memory import memory_held
from tests.support.pipelines import Driven

SENSORS = dict.fromkeys(["heat", "speed", "noise", "hum"], "number")


def parts(seed, count):
    """A part fails when its heat and its speed are on the same side of usual. Neither alone says anything."""
    rng = random.Random(seed)
    for _ in range(count):
        event = {name: rng.gauss(0, 1) for name in SENSORS}
        yield event | {"label": "bad" if event["heat"] * event["speed"] > 0.3 else "good"}


def auc(run, events):
    answers = run.feed(event | {"label": None} for event in events)
    return roc_auc_score([each["label"] == "bad" for each in events], [a["probabilities"]["bad"] for a in answers])


def test_a_part_that_fails_on_two_readings_together_is_explained_by_those_two():
    run = Driven(SENSORS, output={"explain": 4})
    run.feed(parts(0, 2000))
    for sign in 1, -1:
        answer = run.ask(heat=sign, speed=sign, noise=-0.5, hum=0.5)
        assert answer["probabilities"]["bad"] > 0.9
        first, second, third, *_ = answer["because"]
        assert {first["feature"], second["feature"]} == {"heat", "speed"}
        assert second["weight"] > 2 * abs(third["weight"])
    assert run.ask(heat=1, speed=-1, noise=-0.5, hum=0.5)["probabilities"]["bad"] < 0.1


def test_interactions_can_be_turned_off_and_on_without_losing_the_features():
    run, probes = Driven(SENSORS), list(parts(1, 500))
    run.feed(parts(0, 1000))
    learned = run.summary["features"]["heat"]["classes"]
    assert auc(run, probes) > 0.98
    run.edit(model={"interactions": False})
    assert run.summary["features"]["heat"]["classes"] == learned
    assert auc(run, probes) < 0.8
    run.edit(model={"interactions": True})
    run.feed(parts(2, 1000))
    assert auc(run, probes) > 0.98


def test_a_rare_class_keeps_its_rows_however_many_others_follow():
    run = Driven(SENSORS, limits={"max_model_bytes": 2**19})
    events = list(parts(0, 6000))
    run.feed([each for each in events if each["label"] == "bad"][:40])
    run.feed(each for each in events if each["label"] == "good")
    classes = run.pipeline.model.state().joint_models[0].statistics["rows"][:, CLASS]
    assert (len(classes), (classes == 0).sum()) == (1024, 40)


@pytest.mark.parametrize("code", [-9999, 32767, 1e9])
@pytest.mark.parametrize("is_faulty", [lambda row: row == 3, lambda row: row % 5 == 1], ids=["early", "often"])
def test_an_undeclared_fault_code_does_no_more_harm_than_an_empty_cell(code, is_faulty):
    def learned_with(fault):
        rng, events = random.Random(0), []
        for row in range(900):
            is_bad = rng.random() < 0.2
            reading = rng.gauss(180 + 4 * is_bad, 2)
            events.append({"heat": fault if is_faulty(row) else reading, "label": "bad" if is_bad else "good"})
        run = Driven({"heat": "number"})
        run.feed(events[:400])
        return auc(run, events[400:])

    assert learned_with(code) > learned_with(None) - 0.02 > 0.8


def test_the_order_of_a_batch_of_verdicts_hardly_moves_the_alerts():
    rng, events = random.Random(0), []
    for number in range(4000):
        is_bad = rng.random() < 0.04
        readings = {name: rng.gauss(0.8 * is_bad, 1) for name in SENSORS}
        events.append(readings | {"id": number, "label": "bad" if is_bad else "good"})

    def alerts(bad_last):
        run, answers = Driven(SENSORS, feedback={}, events={"classes": ["good", "bad"]}), []
        for start in range(0, len(events), 500):
            shift = events[start : start + 500]
            answers += run.feed(each | {"label": None} for each in shift)
            shift.sort(key=lambda each: (each["label"] == "bad") == bad_last)
            run.feed({"id": each["id"], "label": each["label"]} for each in shift)
        return sum(each["probabilities"]["bad"] > 0.1 for each in answers[1000:])

    assert 1 / 1.5 < alerts(bad_last=True) / alerts(bad_last=False) < 1.5


def made_up_words(rng, count):
    return ["".join(rng.choices(string.ascii_lowercase, k=7)) for _ in range(count)]


@pytest.fixture(scope="module")
def forum():
    """A model of simulated posts, and spam that it has not seen."""
    rng = random.Random(0)
    common, bait = ["lol", *made_up_words(rng, 300)], made_up_words(rng, 40)

    def post(is_spam):
        return " ".join(rng.choices(common, k=5) + (rng.choices(bait, k=6) if is_spam else ["lol"]))

    labels = rng.choices(["ham", "spam"], [6, 1], k=1500)
    model = Classifier({"text": "text"})
    model.learn_many([{"text": post(label == "spam")} for label in labels], labels)
    return model, [post(True) for _ in range(100)]


@pytest.mark.parametrize(
    "padded",
    [
        lambda text, rng: text + " lol" * 50,
        lambda text, rng: " ".join([text, *made_up_words(rng, 300)]),
        lambda text, rng: " ".join([*made_up_words(rng, 300), text]),
    ],
    ids=["a harmless word", "nonsense after", "nonsense before"],
)
def test_padding_does_not_hide_spam(forum, padded):
    model, spam = forum
    rng = random.Random(1)
    answers = model.predict_proba_many([{"text": padded(text, rng)} for text in spam])
    assert sum(each["spam"] > 0.9 for each in answers) > 85


def test_copies_of_one_spam_count_as_a_few():
    run = Driven({"text": "text"})
    run.feed([{"text": "lunch at noon", "label": "ham"}, {"text": "parcel fee due", "label": "spam"}])
    run.feed([{"text": "parcel fee due", "label": "spam"}] * 2000)
    assert run.summary["classes"]["spam"] == 2001
    assert run.pipeline.model.state().features[0].statistics["counts"].max() < 20


def machine_readings(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        line, machine, is_bad = rng.randrange(2), rng.randrange(2), rng.random() < 0.2
        torque = rng.gauss(3 * is_bad, 1) * (1 + line) + 4 * machine + 7 * line
        yield {"line": line, "machine": f"m{machine}", "torque": torque, "label": "bad" if is_bad else "good"}


def test_a_number_is_judged_against_its_own_group():
    def learned(**options):
        run = Driven({"torque": {"type": "number"} | options})
        run.feed(machine_readings(0, 1500))
        return auc(run, list(machine_readings(1, 500)))

    assert learned() < 0.9 < 0.96 < learned(per=["line", "machine"])


def test_a_new_group_is_flagged_and_gives_no_evidence_until_it_has_a_few_readings():
    run = Driven({"torque": {"type": "number", "per": "machine"}})
    run.feed(machine_readings(0, 300))
    assert "flags" not in run.ask(machine="M1 ", torque=5)
    assert run.ask(machine="m9", torque=500)["flags"] == ["no_evidence", "new_group"]
    run.feed({"machine": "m9", "torque": 500 + n, "label": "good"} for n in range(5))
    assert "flags" not in run.ask(machine="m9", torque=502)


@pytest.mark.parametrize("kind", ["text", "categorical"])
def test_groups_share_what_they_agree_on_and_learn_where_they_differ(kind):
    run, rng = Driven({"x": {"type": kind, "per": "forum"}}), random.Random(0)
    verdicts = {"a": {"hello": "ham", "casino": "spam", "subscribe": "spam"}, "b": {"hello": "ham", "subscribe": "ham"}}
    cases = [{"forum": forum, "x": x, "label": label} for forum, own in verdicts.items() for x, label in own.items()]
    run.feed(rng.choices(cases, k=400))
    for case in [*cases, {"forum": "unheard of", "x": "casino", "label": "spam"}]:
        assert run.ask(forum=case["forum"], x=case["x"])["prediction"] == case["label"]


def test_memory_levels_off_with_endless_groups_and_words():
    features = {"x": {"type": "number", "per": "site"}, "y": "number", "note": {"type": "text", "per": "site"}}
    run, rng, sizes = Driven(features, limits={"max_features": 50}), random.Random(0), []
    for _ in range(7):
        run.feed(
            {"x": rng.random(), "y": rng.random(), "site": site, "note": site, "label": rng.choice("ab")}
            for site in made_up_words(rng, 1500)
        )
        sizes.append(memory_held(run.pipeline.model))
    assert not run.dead
    assert max(sizes[4:]) < 1.02 * max(sizes[:4])


@pytest.mark.parametrize("options", [{"type": "number", "per": "site"}, {"type": "text", "weighting": "presence"}])
def test_textbook_refuses_what_is_not_naive_bayes(options):
    with pytest.raises(ConfigError, match='needs method = "weighted"'):
        Classifier({"x": options}, method="textbook")
