"""Padded and respaced text, on made-up messages. test_text.py has the disguises that need no vocabulary."""

import math
import random
from functools import cache
from unittest import mock

import numpy as np
import pytest

from streamnb import Classifier
from streamnb.errors import ConfigError
from streamnb.model import archive
from streamnb.model.features.counts import TokenCounts
from streamnb.model.features.text import Text
from streamnb.model.spec import Spec
from streamnb.pipeline import questions
from streamnb.records import Batch, Record
from tests.support.commands import as_bytes
from tests.support.pipelines import Driven

_RANDOM = random.Random(0)
HAM, SPAM, EITHER = (
    ["".join(_RANDOM.choice("bcdfgklmnprstvz") + _RANDOM.choice("aeiou") for _ in range(3)) for _ in range(size)]
    for size in (300, 60, 40)
)
ALERT = {"class": "spam", "threshold": 0.9}
CLASSES = {"classes": ["ham", "spam"]}


def message(rng, label, words=14):
    own = SPAM if label == "spam" else HAM
    return " ".join(rng.choice(rng.choices([own, EITHER, HAM + SPAM], [14, 4, 2])[0]) for _ in range(words))


def padded(text, rng, before=40, after=40):
    return f"{message(rng, 'ham', before)} {text} {message(rng, 'ham', after)}"


def mixed(text, rng):
    words = text.split()
    for word in rng.sample(HAM, 3):
        words.insert(rng.randrange(len(words)), word)
    return padded(" ".join(words), rng, 10, 10)


DISGUISES = {
    "before": lambda text, rng: padded(text, rng, 60, 0),
    "after": lambda text, rng: padded(text, rng, 0, 60),
    "around": padded,
    "within": mixed,
    "no spaces": lambda text, _: text.replace(" ", ""),
    "evenly spaced": lambda text, _: " ".join(text.replace(" ", "")),
    "in pairs": lambda text, _: " ".join(word[i : i + 2] for word in text.split() for i in (0, 2, 4)),
    "broken": lambda text, _: " ".join(f"{word[:3]}.{word[3:]}" for word in text.split()),
    "a few underscores": lambda text, _: " ".join(map("_".join, zip(*[iter(text.split())] * 2))),
    "spaced and padded": lambda text, rng: padded(" ".join(text.replace(" ", "")), rng),
}


@cache
def history(count=600, words=14):
    rng = random.Random(1)
    labels = rng.choices(["ham", "spam"], [3, 1], k=count)
    return [{"text": message(rng, label, words if label == "ham" else 14), "label": label} for label in labels]


def taught(feature=None, events=None, **tables):
    run = Driven({"text": {"type": "text", **(feature or {})}}, events=CLASSES, **tables)
    run.feed(events or history())
    return run


def scores(run, texts):
    return np.array([each["probabilities"]["spam"] for each in run.feed({"text": text} for text in texts)])


def disguised(name, label, count=40):
    rng = random.Random(2)
    return [DISGUISES[name](message(rng, label), rng) for _ in range(count)]


def log_odds(answer):
    return math.log(answer["probabilities"]["spam"] / answer["probabilities"]["ham"])


@pytest.mark.parametrize("name", DISGUISES)
def test_disguised_spam_is_caught_and_ham_so_altered_is_not(name):
    run = taught(alert=ALERT)
    assert (scores(run, disguised(name, "spam")) >= 0.9).mean() >= 0.8
    assert scores(run, disguised(name, "ham")).max() < 0.9


@pytest.mark.parametrize(
    ("feature", "tables", "is_caught"),
    [
        ({}, {}, False),
        ({}, {"alert": ALERT | {"class": "ham"}}, False),
        ({}, {"alert": {"unless": "ham", "budget": 0.1}}, True),
        ({"passages": []}, {"alert": ALERT}, False),
        ({"passages": "Spam"}, {}, True),
        ({"weighting": "counts"}, {"alert": ALERT}, True),
        ({"model": "complement"}, {"alert": ALERT}, True),
    ],
)
def test_passages_serve_the_classes_that_the_alert_or_the_feature_names(feature, tables, is_caught):
    assert (np.median(scores(taught(feature, **tables), disguised("around", "spam"))) >= 0.9) == is_caught


def test_the_library_and_the_api_use_passages_too():
    (text,) = disguised("around", "spam", 1)
    model = Classifier({"text": {"type": "text", "passages": ["spam"]}}, classes=["ham", "spam"])
    model.learn_many(history(), [event["label"] for event in history()])
    run = taught(alert=ALERT)
    expected = run.ask(text=text)["probabilities"]
    assert expected["spam"] >= 0.9
    assert model.predict_proba_one({"text": text}) == model.predict_proba_many([{"text": text}])[0] == expected
    assert model.predict_one({"text": text}) == "spam" and model.predict_one({"text": HAM[0]}) == "ham"
    record = Record("", -1, 0, 0, None, as_bytes({"text": text}), ())
    assert b'"alert":true' in questions.predict(run.pipeline, Batch.of([record]), 0)[1]


def test_a_passage_is_scored_as_a_text_of_its_own_and_the_reasons_add_up():
    run, plain = taught(alert=ALERT, output={"explain": 1000}), taught()
    unpadded = run.ask(text=HAM[0])
    rest = log_odds(unpadded) - sum(reason["weight"] for reason in unpadded["because"])
    for text in disguised("around", "spam", 5):
        answer = run.ask(text=text)
        assert log_odds(answer) - sum(reason["weight"] for reason in answer["because"]) == pytest.approx(rest)
        first, *others = answer["because"]
        assert first["passage"] and first["value"] in text and not any("passage" in each for each in others)
        correction = 1.3 * math.log(3)  # the least
        assert log_odds(answer) == pytest.approx(log_odds(plain.ask(text=first["value"])) - correction)
    for text in disguised("spaced and padded", "spam", 5):
        answer = run.ask(text=text)
        assert log_odds(answer) - sum(reason["weight"] for reason in answer["because"]) == pytest.approx(rest)
        assert len(set(answer["because"][0]["value"].split()) & set(SPAM)) >= 4


@pytest.mark.parametrize(("usual_words", "words", "windows"), [(14, 2000, 50), (200, 100, 40)])
def test_a_quotation_counts_for_less_in_a_very_long_text_and_where_texts_are_long(usual_words, words, windows):
    run = taught(events=history(words=usual_words), alert=ALERT, output={"explain": 1})
    answer = run.ask(text=padded(" ".join(SPAM[:20]), random.Random(3), words // 2, words // 2 - 20))
    alone = run.ask(text=answer["because"][0]["value"])
    assert log_odds(answer) == pytest.approx(log_odds(alone) - 1.3 * math.log(windows))


def test_a_known_identifier_keeps_its_say_and_noise_is_not_read_as_words():
    name = "".join(HAM[:5])
    run = taught(events=[*history(), {"text": name, "label": "spam"}], output={"explain": 50})
    assert {reason["value"] for reason in run.ask(text=name)["because"]} == {name, *HAM[:5]}
    run.feed([{"text": name, "label": "spam"}] * 2)
    assert [reason["value"] for reason in run.ask(text=name)["because"]] == [name]
    noise = f"xq{SPAM[0]}" + "".join(random.Random(0).choices("hjqwxy", k=60))
    assert SPAM[0] not in {reason["value"] for reason in run.ask(text=noise).get("because", ())}


def stream(count=400):
    """Disguised events of two texts and a group, some with their labels and some whose labels come later."""
    rng = random.Random(4)
    events, late = [], []
    for number in range(count):
        label = rng.choice(["ham", "spam"])
        texts = [
            rng.choice([*DISGUISES.values(), *[lambda text, _: text] * 15])(message(rng, label), rng) for _ in "ab"
        ]
        events.append({"id": number, "text": texts[0], "title": texts[1], "site": rng.choice("xy"), "x": rng.random()})
        if number % 3:
            events[-1]["label"] = label
        else:
            late.append({"id": number, "label": label})
        events += [late.pop(0)] if len(late) > 5 else []
    return events


FEATURES = {"text": {"type": "text", "per": "site", "max_features": 500}, "title": "text", "x": "number"}


def test_results_do_not_depend_on_batches_or_restarts():
    tables = {"alert": ALERT, "feedback": {}, "output": {"labeled": True, "explain": 3}}
    whole, cut = Driven(FEATURES, **tables), Driven(FEATURES, **tables)
    events = stream()
    whole.feed(events, batch=2048)
    cut.feed(events[:300], batch=7)
    cut.restart()
    cut.feed(events[300:], batch=1)
    assert whole.output.count(b'"passage":true') > 10
    assert (cut.output, cut.saved) == (whole.output, whole.saved)


@pytest.mark.parametrize("tables", [{}, {"history": {}}], ids=["weighted", "blended"])
def test_what_is_learned_does_not_depend_on_the_alert(tables):
    """A cluster's replicas learn with none."""
    tables = tables | {"feedback": {}, "output": {"labeled": True}}
    runs = Driven(FEATURES, alert=ALERT, **tables), Driven(FEATURES, **tables)
    alerting, plain = ([each["probabilities"] for each in run.feed(stream())] for run in runs)
    assert alerting != plain and runs[0].saved == runs[1].saved


def learned(run):
    """Each word's labels and counts, and the totals."""
    (text,) = run.pipeline.model.feature_models
    stored = text.dump(0)
    held = stored["labels"] > 0
    return [stored["labels"][held], stored["counts"][held], stored["totals"].copy()]


def assert_same(found, expected):
    for one, other in zip(found, expected):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-9)


def test_a_respaced_text_is_taken_back_exactly_though_the_vocabulary_has_changed():
    run = taught(feedback={})
    before = learned(run)
    run.feed([{"id": "first", "text": "".join(SPAM[:6]) + "wwxxyy" + SPAM[7], "label": "ham"}])
    run.feed([{"id": "second", "text": "wwxxyy", "label": "ham"}])
    run.feed([{"id": "first", "retract": True}, {"id": "second", "retract": True}])
    assert_same(learned(run), before)


@pytest.mark.parametrize("weighting", ["presence", "tfidf", "counts"])
def test_a_label_from_before_disguises_were_read_is_taken_back_with_the_words_that_it_taught(weighting):
    text = f"{' '.join(HAM[0])} ᴘʀɪᴢᴇ {'_'.join(HAM[1:8])}"
    run = taught({"weighting": weighting}, history(100), feedback={})
    before = learned(run)
    (feature,) = run.pipeline.model.feature_models
    feature._tokenizer = feature._earlier_tokenizer
    run.feed([{"id": "old", "text": text, "label": "spam"}])
    with mock.patch.object(Text, "dump", TokenCounts.dump):
        saved = run.saved
    with mock.patch.object(archive, "dumps", return_value=saved):
        run.restart()
    run.feed([{"id": "new", "text": text, "label": "ham"}])
    run.restart()
    run.feed([{"id": "new", "retract": True}, {"id": "old", "retract": True}])
    assert_same(learned(run), before)


def test_textbook_reads_every_text_as_it_is_written():
    texts = [*disguised("around", "spam", 3), " ".join(SPAM[0]), "".join(SPAM[:9]), "_".join(SPAM[:9])]
    feature = {"tokenizer": "unaccented"}
    alerting, plain = (scores(taught(feature, method="textbook", **each), texts) for each in ({"alert": ALERT}, {}))
    assert list(alerting) == list(plain) and len(set(plain[3:])) == 1 and plain[3] < 0.5


def test_passages_can_be_edited_under_a_learned_model():
    run = taught()
    run.edit(features={"text": {"type": "text", "passages": "spam"}})
    assert np.median(scores(run, disguised("around", "spam"))) >= 0.9


@pytest.mark.parametrize(
    ("passages", "tables", "error"),
    [
        ("spma", {"events": CLASSES}, "not a declared class.*spam"),
        ("spam", {"model": {"method": "textbook"}}, 'needs method = "weighted"'),
        (True, {}, "a class or a list of classes"),
    ],
)
def test_passages_that_cannot_work_are_refused(passages, tables, error):
    with pytest.raises(ConfigError, match=error):
        Spec.read({"features": {"text": {"type": "text", "passages": passages}}} | tables)


def test_odd_texts_are_read_within_bounds():
    rng = random.Random(5)
    run = taught(alert=ALERT, output={"explain": 1000}, limits={"max_tokens": 50})
    run.feed([{"text": "a e o б é 免费 £", "label": "spam"}] * 3)
    pieces = [*SPAM[:5], *"aeo_. \n!£é免费б0", "a" * 300, "ᴘ", "\u0301"]
    texts = ["".join(rng.choices(pieces, k=rng.choice([1, 5, 50, 500]))) for _ in range(200)]
    texts += ["".join(SPAM) * 40, "".join(SPAM) * 400, " ".join("".join(SPAM) * 40), "_" * 10_000]
    together = run.feed([{"id": 1, "text": text} for text in texts])
    assert len(together) == len(texts) and together == [run.feed([{"id": 1, "text": text}])[0] for text in texts]
