import random

import pytest

from streamnb.pipeline.counters import OUTCOMES
from streamnb.pipeline.pipeline_settings import FeedbackSettings
from tests.support.pipelines import Driven
from tests.support.traffic import FEATURES, TEXTBOOK, Traffic

M1 = {"id": "m1", "text": "win a prize"}
both_methods = pytest.mark.parametrize("method", ["textbook", "weighted"])


def mail(method="textbook", **feedback):
    run = Driven({"text": "text"}, method, feedback=feedback)
    run.feed([{"id": "h", "text": "lunch soon", "label": "ham"}, {"id": "s", "text": "claim prize", "label": "spam"}])
    run.counters.outcomes.clear()
    return run


def label(name, identifier="m1"):
    return {"id": identifier, "label": name}


@both_methods
@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(
    ("records", "outcomes"),
    [
        ([M1 | label(name) for name in ("spam", "Spam", "ham", "ham")], {"learned": 1, "ignored": 2, "corrected": 1}),
        ([M1, label("ham"), M1, label("ham")], {"predicted": 2, "joined": 1, "ignored": 1}),
        ([label("spam"), label("ham"), M1], {"predicted": 1, "joined": 1, "ignored": 1}),
        ([M1, label("ham") | {"text": ["not", "a", "text"]}], {"predicted": 1, "joined": 1}),
        ([M1, M1 | {"text": "something else"}, label("ham") | {"text": None}], {"predicted": 2, "joined": 1}),
        ([M1 | label("ham"), {"id": "m1", "retract": True}, label("ham")], {"learned": 1, "retracted": 1, "joined": 1}),
    ],
)
def test_an_event_is_learned_once_with_its_last_label(method, batch, records, outcomes):
    run, clean = mail(method), mail(method)
    run.feed(records, batch)
    clean.feed([M1 | label("ham")])
    assert run.outcomes == outcomes and run.summary["classes"] == {"ham": 2, "spam": 1}
    if method == "textbook":
        assert run.ask(text="a prize")["probabilities"] == pytest.approx(clean.ask(text="a prize")["probabilities"])


@both_methods
def test_retracting_twice_or_an_unknown_id_does_nothing(method):
    run = mail(method)
    run.feed([M1 | label("typo"), *[{"id": name, "retract": True} for name in ("m1", "m1", "unknown")]])
    assert run.outcomes == {"learned": 1, "retracted": 1, "ignored": 2}
    assert run.summary["classes"] == {"ham": 1, "spam": 1}
    assert run.ask(text="win")["probabilities"] == {"ham": 0.5, "spam": 0.5}


@both_methods
def test_a_label_after_a_restart_is_graded_on_the_prediction_made_at_the_time(method):
    run = mail(method)
    (then,) = run.feed([M1])
    run.feed([{"id": number, "text": "win a prize", "label": "ham"} for number in range(30)])
    run.restart()
    run.feed([label("spam")])
    truths, probabilities, *_ = run.pipeline.metrics.recent(2)
    assert truths[-1] == 1 and probabilities[-1].tolist() == pytest.approx(list(then["probabilities"].values()))
    assert run.summary["classes"] == {"ham": 31, "spam": 2}


def test_a_late_label_trains_the_layer_on_the_evidence_of_the_time():
    run = mail("weighted")
    run.feed([M1, *({"id": number, "text": "win a prize", "label": "ham"} for number in range(30))])
    before = run.summary["features"]["text"]["weights"]["all"]
    run.feed([label("spam")])
    assert run.summary["features"]["text"]["weights"]["all"] > before, "the text pointed to spam then, though not now"


def test_a_label_waits_within_a_bound_and_events_expire():
    run = mail(window=3, wait=2)
    filler = [{"id": f"f{number}", "text": "x"} for number in range(3)]
    run.feed([label("ham", "never"), M1, *filler, label("ham"), label("spam", "f0"), M1 | {"id": "x"}])
    assert [(letter.reason, letter.record.offset) for letter in run.dead] == [("unknown_id", 3), ("unknown_id", 8)]
    assert run.outcomes == {"predicted": 5, "joined": 1, "rejected": 2}


def test_no_event_can_hold_the_byte_that_parts_a_page():
    run, event = mail(), b'{"id":"%b","text":"lunch%b"}%b'
    run.feed([event % (b"a", b"\0", b""), event % (b"b", b"", b"\0"), event % (b"c\\u0000", b"\\u0000", b""), M1])
    run.restart()
    run.feed([label("spam"), label("ham", "c\0")])
    assert run.reasons == ["bad_json"] * 2 and run.outcomes["joined"] == 2
    assert "win" in [each["token"] for each in run.summary["features"]["text"]["classes"]["spam"]["strongest"]]


def test_a_wider_window_does_not_bring_expired_events_back():
    run = mail(window=3, wait=0)
    run.feed([M1 | label("ham"), *({"id": number, "text": "x"} for number in range(3))])  # all on one page
    run.settings = run.settings.model_copy(update={"feedback": FeedbackSettings(window=100, wait=0)})
    run.restart()
    run.feed([label("ham"), label("ham", 0)])
    assert run.reasons == ["unknown_id"] and run.summary["classes"] == {"ham": 3, "spam": 1}


def tangle(seed, count=600):
    """Few ids, so that they repeat, expire and come back, with every kind of record in between."""
    rng, traffic, records = random.Random(seed), Traffic(seed), []
    for number in range(count):
        name = max(number // 2 - int(rng.expovariate(0.08)), 0) + rng.choice([0, 0, 3])
        own = {"id": rng.choice([name, str(name), f"{name:050}"])}
        taught = {"label": rng.choice("aaabbbc"), "weight": rng.choice([None, 1, 2.5])}
        event = traffic.event() | own
        flawed = [own | {"retract": True}, event | {"size": "?"}, event | taught | {"size": "?"}, {"size": 1}, None]
        records.append(rng.choice([event] * 5 + [own | taught] * 3 + [event | taught, rng.choice(flawed)]))
        if number % 20 == 19:
            records.append(own | {rng.choice(["erase", "retract"]): True})
    return records


@both_methods
@pytest.mark.parametrize("seed", range(4))
def test_feedback_does_not_depend_on_batches_or_restarts(method, seed):
    def outcome(batch, cut):
        tables = {"events": {"label_weight": "weight"}, "model": {"half_life": 50}}
        run = Driven(FEATURES, method, feedback={"window": 25 * (seed + 1), "wait": 40}, **tables)
        run.feed(records[:cut], batch)
        run.restart()
        run.feed(records[cut:], batch)
        return run.output, run.saved, run.dead, run.outcomes, run.pipeline.metrics.curve()

    records = tangle(seed)
    singly = outcome(1, 0)
    assert set(singly[3]) == set(OUTCOMES) - {"assembled"}
    assert [outcome(7, 300), outcome(30, 123), outcome(600, 0)] == [singly] * 3


def test_a_retraction_cancels_a_waiting_label():
    run = mail()
    run.feed([label("ham"), {"id": "m1", "retract": True}, M1])
    assert run.outcomes == {"predicted": 1, "ignored": 2}


def test_what_counts_as_one_id():
    run, long = mail(), "x" * 500
    ids = [(17, "17"), (" 18", 18.0), (long + "a", long + "a"), (0, "0")]
    run.feed([record for first, second in ids for record in (M1 | {"id": first}, label("ham", second))])
    run.feed([label("ham", long + "b"), {"text": "x"}, M1 | {"id": [1]}, b'{"id":%d,"text":"x"}' % 2**70])
    assert run.outcomes["joined"] == 4 and run.reasons == ["missing_id", "bad_id", "bad_id"]


def test_a_correction_skips_what_was_pruned_since():
    run = Driven({"text": {"type": "text", "max_features": 5}}, "textbook", feedback={})
    flood = [{"id": n, "text": f"aa{n} bb{n} cc{n}", "label": "ham"} for n in range(5)]
    run.feed(
        [M1 | label("spam"), *flood, {"id": "m2", "text": "prize", "label": "spam"}, {"id": "m1", "retract": True}]
    )
    assert [each["token"] for each in run.summary["features"]["text"]["classes"]["spam"]["strongest"]] == ["prize"]


@pytest.mark.parametrize("batch", [1, 64, 5000])
def test_a_long_mixed_stream_equals_an_offline_fit(batch, tmp_path):
    from streamnb import Classifier

    run, traffic = Driven(**TEXTBOOK), Traffic(batch)
    run.feed(traffic.records(5000), batch)
    (tmp_path / "model.npz").write_bytes(run.saved)
    traffic.check_model(Classifier.load(tmp_path / "model.npz"))
    assert run.counters.outcomes.total() == 5000 and set(run.outcomes) == set(OUTCOMES) - {"erased", "assembled"}


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(
    ("weights", "early", "expected"),
    [([2, 5], 0, 5), ([2, None], 0, 2), ([None, 3, None], 0, 3), ([3, 1], 0, 1), ([4, None], 2, 4), ([4, None], 1, 4)],
)
def test_a_label_again_corrects_the_weight_only_if_it_states_one(batch, weights, early, expected):
    run = Driven({"x": "bernoulli"}, events={"label_weight": "w"}, feedback={})
    labels = [label("spam") | {"w": weight} for weight in weights]
    run.feed([*labels[:early], {"id": "m1", "x": True}, *labels[early:]], batch)
    assert run.summary["classes"] == {"spam": 1}
    assert run.summary["features"]["x"]["classes"]["spam"]["true"] == expected


def test_correcting_only_a_weight_neither_trains_the_mixer_nor_grades_again():
    run = Driven({"text": "text"}, events={"label_weight": "w"}, feedback={})
    run.feed(
        [{"id": 1, "text": "lunch", "label": "ham"}, {"id": 2, "text": "prize", "label": "spam"}, M1, label("spam")]
    )
    before = run.summary["features"]["text"]["weights"], run.pipeline.metrics.curve()
    run.feed([label("spam") | {"w": 7}])
    assert run.outcomes["corrected"] == 1
    assert (run.summary["features"]["text"]["weights"], run.pipeline.metrics.curve()) == before
