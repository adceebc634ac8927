"""Features from the past: counts, near-copies and history, through the pipeline."""

import random

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamnb import ConfigError
from streamnb.config import Config
from streamnb.pipeline import questions
from streamnb.records import Batch
from tests.support.commands import write_events
from tests.support.pipelines import Driven, sent

POSTS = {"type": "count", "per": "author", "within": "10s"}
COPIES = {"type": "copies", "from": "text", "within": "1m"}
FLOOD = "meet me at the old bridge after dark tonight"
WORDS = [a + b + c for a in "bdfgk" for b in "aeiou" for c in "lmnprst"]


def forum(posts=(), copies=(), **tables):
    features = {"text": "text", "posts": POSTS | dict(posts), "copies": COPIES | dict(copies)}
    output = {"copy": ["posts", "copies"]} | tables.pop("output", {})
    return Driven(features, events={"time": "at"}, output=output, **tables)


def post(number, text=FLOOD, author="ann", at=None, **more):
    return {"id": number, "text": text, "author": author, "at": 1000 + number if at is None else at} | more


def tallies(answers, name):
    return [each["fields"][name] for each in answers]


@settings(max_examples=8)
@given(st.integers(0, 2**32), st.sampled_from([1, 50, 1000]))
def test_counts_are_those_of_the_definition_in_any_order_of_time(seed, batch):
    rng = random.Random(seed)
    posts = [post(n, author=rng.choice("aAbc"), at=1000 + n + rng.choice([0, 0, -4, 3, 10**9])) for n in range(300)]
    wanted = [
        sum(
            other["author"].lower() == each["author"].lower() and abs(other["at"] - each["at"]) < 10
            for other in posts[: n + 1]
        )
        for n, each in enumerate(posts)
    ]
    assert tallies(forum().feed(posts, batch), "posts") == wanted


def test_a_count_holds_as_the_ring_grows_wraps_and_is_stored(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.past.tallies._GROUP_TRACES", 2048)
    rng, run = random.Random(0), forum({"within": "1d"})
    authors = [str(rng.randrange(900)) for _ in range(6000)]
    found = []
    for start in range(0, 6000, 750):
        found += tallies(run.feed([post(n, "hi", authors[n]) for n in range(start, start + 750)]), "posts")
        run.restart()
    assert found == [authors[max(n - 2048, 0) : n + 1].count(author) for n, author in enumerate(authors)]


def test_near_copies_share_three_fifths_of_at_least_four_words():
    texts = [
        FLOOD,
        FLOOD.upper() + " pal",
        "Tonight, after dark: meet me at the NEW bridge",
        "meet me at the pub",
        "a b c",
    ]
    texts += ["a b c", "请在今晚天黑以后到老桥见我", "请在今晚天黑以后到老桥见他", FLOOD.replace("e", "é")]
    answers = forum().feed([post(n, text, author=n) for n, text in enumerate(texts)] + [post(70)])
    assert tallies(answers, "copies") == [1, 2, 3, 1, None, None, 1, 2, 4, 1]


def test_nearly_all_near_copies_are_found_and_no_other_text_is():
    rng, records, wanted = random.Random(0), [], []
    for n in range(400):
        words = rng.sample(WORDS, rng.choice([10, 20, 100]))
        kept = len(words) * (9 if n % 2 else 5) // 10
        other = words[:kept] + rng.sample(sorted(set(WORDS) - set(words)), len(words) - kept)
        records += [post(2 * n, " ".join(words), at=100 * n), post(2 * n + 1, " ".join(other), at=100 * n)]
        wanted.append(1 + n % 2)
    found = tallies(forum().feed(records), "copies")[1::2]
    assert sum(a != b for a, b in zip(found, wanted)) <= 2


@pytest.mark.parametrize("feedback", [None, {}])
def test_only_a_new_event_is_counted_and_no_sender_can_set_a_count(feedback):
    records = [post(1), post(1), post(2, text=["bad"]), post(3, posts=0), post(4, author=None), post(5, copies="x")]
    answers = forum(feedback=feedback).feed(records)
    assert tallies(answers, "posts") == [1, 1, 2, None, 3]
    assert tallies(answers, "copies") == [1, 1, 2, 3, 4]


def test_a_late_label_teaches_the_count_that_its_prediction_saw():
    posts = [post(n, author="ann" if n % 3 else n, posts=-1) for n in range(30)]
    labels = [{"id": n, "label": "spam" if n % 3 else "ham"} for n in range(30)]
    at_once, late = forum(), forum(feedback={})
    at_once.feed([each | label for each, label in zip(posts, labels)])
    late.feed(posts)
    late.restart()
    late.feed(labels)
    assert late.summary["features"]["posts"]["classes"] == at_once.summary["features"]["posts"]["classes"]
    assert late.summary["features"]["posts"]["classes"]["spam"]["at_least"]["4"] > 10


def mixed_stream(seed, count):
    """Events, in pieces and whole, with repeats, labels, corrections, erasures and a sensor that sticks."""
    rng, records = random.Random(seed), []
    for n in range(count):
        event = post(n, " ".join(rng.sample(WORDS[:7], 5)), rng.choice("ab"), flow=rng.gauss(n, 1))
        heat = {"heat": 0.5 if n > count * 0.6 else rng.random()}
        records += rng.choice(
            [[event | heat], [event, {"id": n, "at": event["at"]} | heat], [event | heat | {"label": "ham"}]]
        )
        earlier = rng.randint(max(n - 5, 0), n)
        change = rng.choice([{"label": "spam"}, {"label": "ham"}] * 4 + [{"retract": True}, {"erase": True}])
        records += rng.choice([[], [{"id": earlier} | change], [{"id": earlier} | change], [rng.choice(records[-9:])]])
    return records


def everything(**tables):
    features = {"text": "text", "flow": "number", "heat": "number", "posts": POSTS, "copies": COPIES | {"alert_at": 9}}
    tables = {"history": {"per": "author"}, "episodes": {"per": "author", "quiet": "4s"}, "feedback": {}} | tables
    output = {"explain": 3, "copy": ["posts", "copies", "flow~~step", "heat~~long"]}
    return Driven(features, events={"time": "at"}, alert={"class": "spam", "budget": 0.3}, output=output, **tables)


@settings(max_examples=4)
@given(st.integers(0, 2**32), st.sampled_from(["keep", "replace", None]))
def test_results_depend_on_neither_batches_nor_restarts(seed, on_repeat):
    records = mixed_stream(seed, 170)
    whole, cut = (everything(feedback=on_repeat and {"on_repeat": on_repeat}) for _ in range(2))
    whole.feed(records, 1000)
    for start in range(0, len(records), 60):
        cut.feed(records[start : start + 60], 1 if start % 120 else 7)
        cut.restart()
    assert cut.output.splitlines() == whole.output.splitlines()
    assert cut.episodes == whole.episodes != []
    assert cut.saved == whole.saved


def test_history_that_is_stored_packed_gives_the_same_results(monkeypatch):
    plain, packed, records = everything(), everything(), mixed_stream(5, 120)
    plain.feed(records, 9)
    monkeypatch.setattr("streamnb.pipeline.past.derive._FEWEST_PACKED", 1)
    packed.feed(records, 9)
    assert any(b"~~history" in value for _, value in packed.pipeline.ledger.store.versions())
    assert (packed.output, packed.saved) == (plain.output, plain.saved)


def test_a_question_sees_the_past_and_changes_nothing():
    asked, quiet = everything(), everything()
    records = mixed_stream(3, 60)
    event = post(60, " ".join(WORDS[:5]), "a", flow=70.0, heat=0.1)
    for run in asked, quiet:
        run.feed(records)
    lines = [questions.predict(asked.pipeline, Batch.of([sent(event)]), 3)[1] for _ in range(2)]
    assert lines[0] == lines[1]
    (answer,) = asked.feed([event])
    assert [answer] == quiet.feed([event])
    assert orjson.loads(lines[0])["fields"] == answer["fields"]
    assert None not in answer["fields"].values() and answer["fields"]["posts"] > 1


def test_each_group_has_its_own_history_and_a_piece_adds_that_of_its_readings():
    run = Driven(
        {"flow": "number", "heat": "number"},
        history={"per": "line"},
        feedback={},
        output={"copy": ["flow~~step", "heat~~step"]},
    )
    records = [{"id": 1, "line": "a", "flow": 10}, {"id": 2, "line": "b", "flow": 50, "heat": 5}, {"id": 1, "heat": 7}]
    records += [{"id": 3, "line": "a", "flow": 11}, {"id": 3, "heat": 9}, {"id": 4, "line": "b", "flow": 48, "heat": 6}]
    steps = [tuple(each["fields"].values()) for each in run.feed([*records, records[-1]])]
    assert steps[3:] == [(1, None), (1, 2), (-2, 1), (-2, 1)]


def test_the_groups_that_were_silent_longest_make_room(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.past.history._MOST_GROUPS", 2)
    for batch in 1, 100:
        run = Driven({"flow": "number"}, history={"per": "line"}, output={"copy": ["flow~~step"]})
        answers = run.feed([{"line": line, "flow": 100 + n} for n, line in enumerate("abacab")], batch)
        assert tallies(answers, "flow~~step") == [None, None, 2, None, 2, None]


def test_an_erased_event_counts_no_more_and_an_edited_setting_starts_afresh():
    run = forum(feedback={})
    run.feed([post(1), post(2), {"id": 1, "erase": True}])
    run.restart()
    assert run.feed([post(3)])[0]["fields"] == {"posts": 2, "copies": 2}
    run.edit(features={"text": "text", "posts": POSTS | {"per": "text"}, "copies": COPIES | {"within": "2m"}})
    assert run.feed([post(4)])[0]["fields"] == {"posts": 1, "copies": 3}
    run.edit(features={"text": "text"}, reset=["posts", "copies"])
    assert list(run.pipeline.ledger.store.past.everything()) == []


def test_alert_at_alerts_even_in_warm_up_and_says_why():
    answers = forum(copies={"alert_at": 3}, alert={"class": "spam", "threshold": 0.9}).feed(map(post, range(4)))
    assert [each["alert"] for each in answers] == [False, False, True, True]
    words = "3 near-copies within 1m, which reaches alert_at = 3"
    assert answers[2]["because"] == [{"feature": "copies", "value": words, "weight": 0}]
    assert "warming_up" in answers[2]["flags"]


def test_alert_at_spends_a_budget():
    answers = forum(copies={"alert_at": 2}, alert={"class": "spam", "budget": 0.1}).feed(map(post, range(300)))
    assert 20 < sum(each["alert"] for each in answers) <= 30
    assert all(each["alert"] == ("because" in each) for each in answers)


@pytest.mark.parametrize("batch", [1, 100])
def test_alert_at_spares_the_exact_text_for_as_long_as_it_is_labeled_harmless(batch):
    run = forum({"alert_at": 3}, {"alert_at": 3}, alert={"class": "spam", "threshold": 0.9}, feedback={})
    records = [post(1), post(2), post(3), {"id": 1, "label": "ham"}, post(4), post(5, FLOOD + " casino")]
    records += [{"id": 1, "retract": True}, post(6), {"id": 2, "label": "spam"}, post(7)]
    assert [each["id"] for each in run.feed(records, batch) if each["alert"]] == [3, 5, 6, 7]


def test_a_count_is_learned_and_its_reason_is_in_words():
    rng, records = random.Random(0), []
    for n in range(600):
        is_flood = n % 100 >= 80
        text = " ".join(rng.sample(WORDS, 6))
        records.append(post(n, text, f"bot{n // 100}" if is_flood else n, label="spam" if is_flood else "ham"))
    run = forum(alert={"class": "spam", "threshold": 0.5}, output={"explain": 1})
    run.feed(records)
    answers = run.feed([post(n, " ".join(rng.sample(WORDS, 6)), n if n < 640 else "new") for n in range(600, 648)])
    assert not any(each["alert"] for each in answers[:40]) and answers[-1]["alert"]
    assert answers[-1]["because"][0]["value"] == "8 events of this author within 10s"
    assert np.isfinite(answers[-1]["because"][0]["weight"])


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"n": {"type": "copies", "within": "1h"}}, "from is required"),
        ({"n": {"type": "count", "per": "label", "within": "1h"}}, "is the label"),
        ({"n": {"type": "count", "from": "author", "within": "1h"}}, "takes per"),
        ({"author": POSTS}, "needs another"),
        ({"n": POSTS | {"alert_at": 5}}, r"needs an \[alert\]"),
    ],
)
def test_a_bad_setting_is_named(features, message):
    with pytest.raises(ConfigError, match=message):
        Config.read({"name": "forum", "features": {"text": "text"} | features})


def test_a_model_file_counts_within_the_file_that_it_is_given(cli, tmp_path):
    run = forum(copies={"alert_at": 3}, alert={"class": "spam", "threshold": 0.9})
    run.feed(post(n, author=n // 20 * n, label="ham" if n // 20 else "spam") for n in range(40))
    (tmp_path / "model.npz").write_bytes(run.saved)
    out = cli("predict", "model.npz", write_events(tmp_path / "new.jsonl", map(post, range(3))), "--explain", 20).out
    assert "3 events of this author within 10s" in out or "3 near-copies within 1m" in out
