"""One event from several records."""

import random

import orjson
import pytest

from streamnb.model.describe import describe
from streamnb.pipeline import questions
from streamnb.records import Batch
from tests.service.test_cluster_feedback import Cluster, _timeless  # noqa: F401
from tests.support.commands import write_config, write_events
from tests.support.pipelines import Driven, sent

FEATURES = {"a": "number", "b": "number", "c": "categorical"}
WHOLE = {"id": "p", "a": 1.0, "b": 9.0, "c": "x"}
A, B, C = ({"id": "p", name: WHOLE[name]} for name in "abc")
BAD = {"id": "p", "label": "bad"}


def parts(count, seed=0):
    """Only `b` tells the class."""
    rng = random.Random(seed)
    for number in range(count):
        is_bad = rng.random() < 0.2
        readings = {"a": rng.gauss(0, 1), "b": rng.gauss(5 * is_bad, 1), "c": rng.choice("xy")}
        yield {"id": f"{seed}-{number}", **readings, "label": "bad" if is_bad else "good"}


def in_pieces(events, names="abc"):
    return [{"id": event["id"], name: event[name]} for event in events for name in names]


def taught(features=FEATURES, method="textbook", **tables):
    run = Driven(features, method, **{"feedback": {}} | tables)
    run.feed(parts(100))
    return run


def remembered(run, key="p"):
    ledger = run.pipeline.ledger
    entry = ledger.store.recall([ledger.numbers[key]], 1)[ledger.numbers[key]]
    return entry.latest(run.pipeline.codec).event, entry.labeled(run.pipeline.codec).event


@pytest.mark.parametrize("batch", [1, 9])
@pytest.mark.parametrize(
    "records",
    [
        [A, B, C, BAD],
        [A, BAD, B, C],
        [BAD, C, B, A],
        [A, B, C | BAD],
        [A | BAD, B | BAD, C | BAD],
        [A, B, A, C, B, BAD],
    ],
)
def test_a_label_teaches_the_whole_whenever_it_comes(records, batch):
    whole, run = taught(), taught()
    (expected,) = whole.feed([WHOLE, BAD])
    answers = run.feed(records, batch)
    if records[-1] != C | BAD or records[0] == A | BAD:
        assert answers[-1]["probabilities"] == pytest.approx(expected["probabilities"])
    assert run.ask(a=0, b=3, c="x")["probabilities"] == pytest.approx(whole.ask(a=0, b=3, c="x")["probabilities"])
    assert run.counters.labels == whole.counters.labels and run.pipeline.metrics.graded == whole.pipeline.metrics.graded
    assert run.counters.outcomes.total() == 101 + len(records) and not run.dead and not +run.counters.repeats
    run.feed([{"id": "p", "retract": True}])
    assert run.summary["classes"] == taught().summary["classes"]


@pytest.mark.parametrize(("on_repeat", "a"), [("keep", 1), ("replace", 2)])
def test_on_repeat_says_what_becomes_of_a_value_that_differs(on_repeat, a):
    run = taught(feedback={"on_repeat": on_repeat})
    run.feed([A, C, B | {"a": 2, "c": None}, C, BAD])
    assert remembered(run)[1] == WHOLE | {"a": a}


def test_under_replace_a_label_stays_with_its_version():
    run = taught(feedback={"on_repeat": "replace"})
    run.feed([A, BAD, B])
    assert remembered(run) == (A | B, A)


def test_a_text_that_comes_after_the_label_is_scored_but_not_learned():
    run = Driven({"author": "categorical", "text": "text", "size": "number"}, "textbook", feedback={})
    run.feed([{"id": 1, "text": "buy now", "label": "spam"}, {"id": 2, "text": "nice song", "label": "ham"}])
    post = [{"id": "p", "author": "eve"}, {"id": "p", "label": "ham"}]
    answers = run.feed([*post, {"id": "p", "text": "buy zorblax now", "label": "ham"}, {"id": "p", "size": 4}])
    assert answers[1]["prediction"] == "spam" and "zorblax" not in str(run.summary)
    assert remembered(run)[1] == {"id": "p", "author": "eve", "size": 4}
    run.feed([{"id": "p", "label": "spam"}])
    assert "zorblax" in str(run.summary)
    assert run.feed([{"id": 2, "text": "buy zorblax now", "size": 4}])[0]["prediction"] == "spam"


def test_a_label_topic_never_fills_in():
    run = taught(feedback={"label_topics": ["qc"]})
    run.feed([A, sent(B | BAD, "qc")])
    assert remembered(run) == (A, A)


@pytest.mark.parametrize("first", [{}, {"B": None}, {"B": -9999}])
def test_neither_a_default_nor_a_placeholder_blocks_a_real_value(first):
    features = {"a": {"type": "number", "default": 0}, "b": {"type": "number", "from": "B", "default": 0}}
    run = taught(FEATURES | features, events={"missing": [-9999]})
    run.feed([A | first, {"id": "p", "B": 9.0}, C, BAD])
    assert WHOLE.items() <= remembered(run)[1].items() and not +run.counters.repeats


def test_nested_fields_and_lists_of_tags_are_filled_in():
    run = Driven({"oven.*": "number", "tags[id=*].v": "number"}, "textbook", feedback={})
    pieces = [{"oven": {"top": 1}, "tags": [{"id": "x", "v": 3}]}, {"oven": {"fan": 2}, "tags": [{"id": "y", "v": 4}]}]
    run.feed([*({"id": "p"} | piece for piece in pieces), BAD])
    assert len(run.summary["features"]) == 4


def test_a_bad_or_oversized_piece_is_rejected_and_changes_nothing():
    run = taught(limits={"max_event_bytes": 200})
    run.feed([A | {"note": "n" * 120}, C | {"b": "heavy"}, B | {"other": "n" * 120}, C | BAD | {"b": "heavy"}])
    assert run.reasons == ["bad_value", "too_large"]
    assert remembered(run)[1].get("b") is None and remembered(run)[1]["c"] == "x"


def test_an_erased_part_is_not_brought_back_by_its_pieces():
    run = taught()
    run.feed([A, B, C, BAD, {"id": "p", "erase": True}, B, C, A])
    assert "p" not in run.pipeline.ledger.numbers and run.summary["classes"] == taught().summary["classes"]


def test_budgets_and_figures_count_a_part_once():
    run = taught(method="weighted", alert={"class": "bad", "budget": 0.1}, review={"budget": 0.1})
    events = list(parts(1000, seed=1))
    answers = run.feed(in_pieces(events))
    alerted = {each["id"] for each in answers if each["alert"]}
    reviewed = [each["id"] for each in answers if each.get("review")]
    assert 80 <= len(alerted) <= 100 and 70 <= len(reviewed) == len(set(reviewed)) <= 115
    assert sum(event["label"] == "bad" for event in events if event["id"] in alerted) > 0.8 * len(alerted)
    assert run.pipeline.metrics.labeling.predicted.sum(axis=1).tolist() == [1000 - len(alerted), len(alerted)]
    queued = [each for _, each in reversed(run.pipeline.review.queue.items())]
    assert len(queued) == len(reviewed) and all(len(orjson.loads(each.event)) == 4 for each in queued)


@pytest.mark.parametrize("on_repeat", ["keep", "replace"])
def test_results_are_the_same_for_any_batch_size_and_across_restarts(on_repeat):
    rng = random.Random(0)
    events = [event | ({"a": 0.25} if number > 120 else {}) for number, event in enumerate(parts(260, seed=1))]
    timed = [(number + rng.uniform(0, 9), each) for number, each in enumerate(in_pieces(events, "abca"))]
    timed += [(4 * n + rng.uniform(0, 14), {"id": e["id"], "label": e["label"]}) for n, e in enumerate(events[:200])]
    records = [record for _, record in sorted(timed, key=lambda each: each[0])]
    tables = {"alert": {"class": "bad", "budget": 0.1}, "review": {"budget": 0.2}, "feedback": {"on_repeat": on_repeat}}
    first, second = (taught(method="weighted", **tables) for _ in range(2))
    first.feed(records, 2000)
    for start in range(0, len(records), 400):
        second.feed(records[start : start + 400], 3)
        second.restart()
    assert b'"stuck"' in first.output
    assert first.output == second.output and first.saved == second.saved and first.state == second.state


def test_a_question_is_answered_with_its_earlier_pieces_and_changes_nothing():
    run = taught()
    (expected,) = taught().feed([WHOLE])

    def ask(*events, remember=False):
        lines = questions.predict(run.pipeline, Batch.of(list(map(sent, events))), 0, remember)[1]
        return orjson.loads(lines.splitlines()[-1])

    assert ask(A, B, C, remember=True) == expected != ask(A, B, C)
    run.feed([A, B])
    assert ask(C) == expected and remembered(run)[0] == A | B


@pytest.mark.parametrize("options", [["--delay", 0], ["--delay", 20], ["--test", "test.jsonl"]])
def test_evaluate_scores_each_part_once_and_whole(cli, options):
    config = write_config("parts.toml", name="parts", features=FEATURES, model={"method": "textbook"}, feedback={})
    figures = []
    for is_split in (False, True):
        for name, events in ("test.jsonl", list(parts(50, seed=1))), ("train.jsonl", list(parts(200))):
            pieces = [
                each
                for e in events
                for each in (*in_pieces([e], "ba"), {"id": e["id"], "c": e["c"], "label": e["label"]})
            ]
            write_events(name, pieces if is_split else events)
        figures.append(cli("evaluate", config, "train.jsonl", "--json", *options).json)
    assert figures[0]["events"] == figures[1]["events"]
    assert figures[1]["log_loss"] == pytest.approx(figures[0]["log_loss"], rel=0.05)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clusters_label_teaches_the_whole_through_changes_of_owner(monkeypatch, restarts):
    monkeypatch.setattr("tests.service.test_cluster_feedback.FEATURES", FEATURES)
    cluster = Cluster(2)
    good, retract = BAD | {"label": "good"}, {"id": "p", "retract": True}
    for partition, record in (0, A), (1, good), (1, BAD), (0, B), (1, good), (1, retract), (0, C), (1, BAD):
        cluster.send(partition, record)
        cluster.rest()
        for number in range(2 * restarts):
            cluster.restart(number)
    whole = Driven(FEATURES, "textbook")
    whole.feed([WHOLE | BAD])
    assert cluster.classes == {"bad": 1}
    learned = describe(cluster.sessions[0].pipeline.model)["features"]
    assert all(learned[name]["classes"]["bad"] == whole.summary["features"][name]["classes"]["bad"] for name in "abc")
