"""One label for many events: verdicts on lots and spans, and the `label` command."""

import random
from pathlib import Path

import orjson
import pytest

from streamnb.errors import ConfigError
from streamnb.pipeline.pipeline_settings import PipelineSettings
from tests.service.test_api import Server
from tests.service.test_cluster_feedback import Cluster, _timeless  # noqa: F401
from tests.service.test_ledger_commands import HISTORY
from tests.support import forum
from tests.support.commands import write_config, write_events
from tests.support.memory import peak_memory
from tests.support.pipelines import Driven, sent

SIZE = {"size": "number"}
ALL = {"lot": "lot", "lot_verdict": "all"}
SPAN = {"span": ["start", "end"]}
ALERT = {"class": "bad", "threshold": 0.5}
GOOD, BAD = ({"lot": "A", "label": label} for label in ("good", "bad"))
RETRACT = {"lot": "A", "retract": True}


def lot(name="A", count=3, first=0):
    return [{"id": f"{name}{number}", "lot": name, "size": number} for number in range(first, first + count)]


def classes(run):
    return {name: count for name, count in run.summary["classes"].items() if count}


def queued(run):
    return [orjson.loads(each.prediction) for _, each in reversed(run.pipeline.review.queue.items())]


OWN = {"id": "A0", "label": "good"}
OTHERS = lot("B", 5)
STORIES = {
    "labeled": ([*lot(), *lot("B"), BAD], {"bad": 3}),
    "repeated": ([*lot(), BAD, BAD], {"bad": 3}),
    "corrected": ([*lot(), GOOD, BAD], {"bad": 3}),
    "retracted": ([*lot(), OWN, BAD, RETRACT, *lot(first=3)], {"good": 1}),
    "an own label before": ([*lot(), OWN, BAD], {"good": 1, "bad": 2}),
    "an own label after": ([*lot(), BAD, OWN, BAD], {"good": 1, "bad": 2}),
    "an own label that agreed": ([*lot(), GOOD, OWN, BAD], {"good": 1, "bad": 2}),
    "an own label that waited": ([OWN, BAD, *lot()], {"good": 1, "bad": 2}),
    "an own label that was retracted": ([*lot(), OWN, {"id": "A0", "retract": True}, BAD], {"bad": 3}),
    "parts within the wait": ([BAD, *lot(count=9)], {"bad": 5}),
    "a number that recurs": ([*lot(), GOOD, *OTHERS, *lot(count=2, first=3), GOOD, BAD], {"good": 3, "bad": 2}),
    "corrected after the wait": ([*lot(), GOOD, *OTHERS, *lot("C"), BAD], {"bad": 3}),
    "an erased part": ([*lot(), {"id": "A1", "erase": True}, BAD], {"bad": 2}),
}


@pytest.mark.parametrize("story", STORIES)
@pytest.mark.parametrize("batch", [1, 99])
def test_what_verdicts_on_a_lot_come_to(story, batch):
    records, expected = STORIES[story]
    run = Driven(SIZE, "textbook", feedback=ALL | {"wait": 5})
    for start in range(0, len(records), batch):
        run.feed(records[start : start + batch])
        run.restart()
    assert classes(run) == expected and not run.dead


@pytest.mark.parametrize("story", STORIES)
def test_they_come_to_the_same_in_a_cluster_through_changes_of_owner(story):
    """Events are in one partition, so that the wait is as long, and feedback in the other."""
    records, expected = STORIES[story]
    for restarts in (False, True):
        cluster = Cluster(2, **ALL, wait=5)
        for record in records:
            cluster.send(int("size" not in record), record)
            if "size" not in record or record is records[-1]:
                cluster.rest()
                for number in range(2 * restarts):
                    cluster.restart(number, [1 - number])
        assert cluster.rest().classes == expected and not cluster.kafka.values("test-dead-letters")


@pytest.mark.parametrize("seed", range(4))
def test_a_verdict_reaches_every_partition_whoever_is_ahead_or_is_killed(monkeypatch, seed):
    monkeypatch.setattr("streamnb.pipeline.join.feedback_join._MOST_OPS", 2)
    rng = random.Random(seed)
    cluster = Cluster(3, **ALL)
    for record in [*lot(count=12), *lot("B", 6), GOOD, OWN, GOOD | {"lot": "B"}, BAD, *lot(count=6, first=12)]:
        cluster.send(rng.randrange(3), record)
    for _ in range(12):
        cluster.turn(*rng.sample(range(3), rng.randint(1, 3)))
        if rng.random() < 0.3:
            cluster.restart(rng.randrange(3))
    assert cluster.rest().rest().rest().classes == {"good": 7, "bad": 17}


def test_a_verdicts_key_is_ignored_and_a_part_is_no_verdict():
    run = Driven(SIZE | {"lot": "categorical", "speed": {"type": "number", "default": 0}}, feedback=ALL)
    run.feed([*lot(), sent(BAD, key=b"A0"), sent(GOOD | {"size": 1}, key=b"new"), GOOD | {"id": "A1"}])
    assert classes(run) == {"good": 2, "bad": 2}


def test_a_lot_that_a_later_piece_names():
    run = Driven(SIZE | {"speed": "number"}, feedback=ALL)
    first, second = {"size": 1}, {"speed": 2, "lot": "A"}
    run.feed([first | {"id": 1}, first | {"id": 2}, second | {"id": 1}, BAD, second | {"id": 2}])
    assert classes(run) == {"bad": 2}


def test_events_from_before_the_setting_are_covered():
    run = Driven(SIZE, feedback={"window": 4})
    run.feed(lot(count=6))
    run.edit(feedback=ALL | {"window": 4})
    run.feed([BAD])
    assert classes(run) == {"bad": 4}


def test_under_any_a_bad_verdict_labels_none_and_queues_the_likeliest_first():
    tables = {"alert": ALERT, "review": {"budget": 1e-9}, "feedback": ALL | {"lot_verdict": "any"}}
    run = Driven(SIZE, "textbook", **tables)
    run.feed({"id": n, "size": n % 10, "label": "bad" if n % 10 > 6 else "good"} for n in range(100))
    before = classes(run)
    parts = [{"id": size, "lot": "A", "size": float(size)} for size in ("5.0", "8.0", "2.0", "6.5")]
    run.feed([*parts, GOOD])
    assert classes(run)["good"] == before["good"] + 4
    run.feed([BAD])
    assert classes(run) == before and [each["id"] for each in queued(run)] == ["8.0", "6.5", "5.0", "2.0"]
    run.feed([{"id": "8.0", "label": "bad"}, *lot(count=1)])
    run.restart()
    assert [each["id"] for each in queued(run)] == ["A0", "6.5", "5.0", "2.0"]
    run.feed([RETRACT])
    assert queued(run) == [] and classes(run)["bad"] == before["bad"] + 1


def test_a_span_covers_the_events_of_its_group_between_its_times():
    features = {"size": {"type": "number", "per": "machine"}}
    run = Driven(features, events={"time": "at"}, feedback=SPAN)
    events = [{"id": f"{machine}{at}", "machine": machine, "at": at, "size": 1} for at in range(9) for machine in "mn"]
    span = {"start": "1970-01-01T00:00:02Z", "end": 6}
    run.feed([*events[:10], span | {"machine": "m", "label": "bad"}, *events[10:]])
    assert classes(run) == {"bad": 5}
    run.feed([{"start": 6, "end": 7, "label": "good"}])
    assert classes(run) == {"bad": 4, "good": 4}
    run.feed([span | {"retract": True}])
    assert classes(run) == {"good": 2} and not run.dead


@pytest.mark.parametrize(
    ("verdict", "cause"),
    [
        ({"start": 9, "end": 2}, "ends at 1970-01-01T00:00:02Z, before"),
        ({"start": "noon", "end": 2}, "'start' (feedback.span): a time must be"),
        ({"start": 1}, "'end' has none"),
        ({"start": 1, "end": 2}, "needs `time` under [events]"),
        ({"lot": ["A"]}, "'lot' must be a string"),
        ({"lot": "A", "label": "odd"}, "not a declared class"),
    ],
)
def test_a_bad_verdict_is_a_dead_letter_that_names_the_cause(verdict, cause):
    run = Driven(SIZE, events={"classes": ["good", "bad"]}, feedback=ALL | SPAN)
    run.feed([*lot(), {"label": "bad"} | verdict])
    assert cause in run.dead[0].message and not classes(run)


@pytest.mark.parametrize("feedback", [{"lot": "lot"}, {"lot_verdict": "all"}, ALL | {"lot_verdict": "any"}])
def test_a_config_that_cannot_work_is_refused(feedback):
    with pytest.raises(ConfigError, match="lot_verdict"):
        PipelineSettings.read({"features": SIZE, "feedback": feedback})


def test_results_are_the_same_for_any_batch_size_and_across_restarts(monkeypatch):
    rng = random.Random(0)
    records = []
    for number in range(300):
        name = (number + rng.randrange(30)) // 25 % 9
        records.append({"id": number, "lot": name, "at": number, "size": rng.gauss(name % 2, 1)})
        said = rng.choice([{"label": "good"}, {"label": "good"}, {"label": "bad"}, {"retract": True}])
        about = [
            {"lot": name},
            {"id": rng.randrange(number + 1)},
            {"start": number - rng.randrange(number + 1), "end": number + 3},
        ]
        records += [rng.choice(about) | said] if rng.random() < 0.1 else []
    records += [*lot(count=9), BAD]
    feedback = ALL | SPAN | {"lot_verdict": "any", "window": 120, "wait": 20}
    tables = {"events": {"time": "at"}, "alert": ALERT, "review": {"budget": 0.1}, "feedback": feedback}
    first, second = Driven(SIZE, **tables), Driven(SIZE, **tables)
    first.feed(records, 2000)
    monkeypatch.setattr("streamnb.pipeline.join.feedback_join._MOST_OPS", 5)
    for start in range(0, len(records), 100):
        second.feed(records[start : start + 100], 3)
        second.restart()
    assert first.outcomes == second.outcomes and first.outcomes["corrected"] and queued(first)
    assert first.output == second.output and first.saved == second.saved and first.state == second.state


@pytest.mark.slow
def test_a_verdict_on_a_huge_lot_takes_little_memory():
    run = Driven(SIZE, "textbook", feedback=ALL)
    run.feed([*(each | {"note": "n" * 20_000} for each in lot(count=3000)), *lot("B"), BAD | {"lot": "B"}])
    with peak_memory() as peak:
        run.feed([BAD])
    assert classes(run) == {"bad": 3003} and peak.bytes < 30e6  # its events take 60 MB, and as much again decoded


@pytest.fixture
def line(cli):
    config = write_config("line.toml", name="line", features=SIZE, model={"method": "textbook"}, feedback=ALL)
    cli("run", config, "--input", write_events("parts.jsonl", [*lot(count=20), *lot("B", 10), OWN]))
    Path("lots.csv").write_text("lot,label,inspector\nA,bad,ann\nB,good,ann\nC,,\nD,good,bo\n")
    return config


def test_a_file_of_verdicts_holds_through_retrain_and_restore(cli, line):
    def learned():
        return {name: count for name, count in cli("inspect", line, "--json").json["classes"].items() if count}

    log = cli("run", line, "--input", "lots.csv").err
    assert "29 joined" in log and "1 verdict with no remembered event" in log and "rejected" not in log
    cli("export", line, "before.npz")
    cli(
        "run", line, "--input", write_events("own.jsonl", [{"id": "A1", "label": "bad"}, {"id": "A2", "label": "good"}])
    )
    cli("retrain", line)
    cli("run", line, "--input", write_events("retraction.jsonl", [RETRACT]))
    assert learned() == {"good": 12, "bad": 1}
    cli("restore", line, "before.npz")
    cli("run", line, "--input", write_events("later.jsonl", [*lot(first=20), GOOD | {"label": "odd"}]))
    assert learned() == {"good": 11, "odd": 22}


def test_evaluate_takes_a_file_of_verdicts(cli, line):
    write_events("parts.jsonl", [*lot(count=20), *lot("B", 10), *lot("C")])
    result = cli("evaluate", line, "parts.jsonl", "--labels", "lots.csv", "--json", "--delay", 0)
    assert result.json["events"] == 33 and result.json["scored"] == 29 and "1 verdict" in result.err


def test_the_label_command(cli):
    config = forum.config("forum.toml")
    posts = [{"id": f"f{n}", "author": "eve", "text": f"buy thing {n}"} for n in range(5)]
    cli("run", config, "--input", write_events("history.jsonl", [*HISTORY, *posts, {"id": "f0", "label": "ham"}]))

    def label(*arguments, code=0):
        log = cli("label", config, "--where", "author=eve", *arguments, code=code).err
        return log, cli("inspect", config, "--json").json["classes"]

    before = cli("inspect", config, "--json").json["classes"]
    log, learned = label("--as", "spam")
    assert "labeled 4 events, of 5" in log and "left 1 event" in log and learned["spam"] == before["spam"] + 4
    assert label("--as", "ham")[1] == before | {"ham": before["ham"] + 4}
    assert label("--retract")[1] == before
    assert label("--as", "spam", "--overrule")[1] == {"ham": before["ham"] - 1, "spam": before["spam"] + 5}
    assert "either" in label(code=2)[0]
    assert "did you mean 'author'" in cli("label", config, "--where", "autor=eve", "--as", "spam", code=2).err


@pytest.mark.slow
def test_verdicts_pieces_and_the_command_while_it_serves(cli, tmp_path):
    with Server(tmp_path, feedback={"lot": "thread", "lot_verdict": "all"} | SPAN) as server:
        posts = [{"id": n, "author": "eve", "thread": n % 2} for n in range(6)]
        server.teach(100).post("/v1/events", [*posts, {"thread": 1, "label": "spam"}])
        server.holds(103)
        piece, whole = {"id": 0, "text": "hello"}, {"id": "other", "author": "eve", "text": "hello"}
        assert server.post("/v1/predict", piece)["probabilities"] == server.post("/v1/predict", whole)["probabilities"]
        status, answer = server.request("POST", "/v1/events", {"start": 9, "end": 1, "label": "spam"})
        assert status == 422 and "before it starts" in str(answer)
        assert "labeled 3 events, of 6" in cli("label", server.config, "--where", "author=eve", "--as", "spam").err
        server.post("/v1/events", {"start": 0, "end": "2999-01-01", "retract": True})
        server.holds(106)


def test_a_historians_periods_have_lots_and_spans():
    tables = {"events": {"time": "at"}, "tags": {"every": "1s", "per": "machine"}, "history": {"per": "machine"}}
    run = Driven(SIZE, feedback=ALL | SPAN, **tables)
    run.feed({"at": at, "machine": "m", "lot": "AB"[at // 5], "tag": "size", "value": at} for at in range(10))
    run.feed([BAD, {"start": 6, "end": 7, "machine": "m", "label": "good"}])
    assert classes(run) == {"bad": 5, "good": 2} and not run.dead
