"""The join and the pipeline at their edges: the last record of a wait, a refused label, and the end of a slice."""

import pytest

from streamnb.model.admission import Admission
from streamnb.pipeline.pipeline import Mode, Pipeline
from streamnb.records import Batch, Record
from tests.support.commands import as_bytes
from tests.support.pipelines import Driven

X = {"x": "bernoulli"}


def event(identifier, **others):
    return {"id": identifier, "x": True} | others


def batch_of(events):
    return Batch.of([Record("test", 0, offset, 0, None, as_bytes(each), ()) for offset, each in enumerate(events)])


@pytest.mark.parametrize(("between", "reasons"), [(1, []), (2, ["unknown_id"])])
def test_a_label_waits_for_exactly_so_many_records(between, reasons):
    run = Driven(X, feedback={"wait": 2})
    run.feed([{"id": "late", "label": "a"}, *map(event, range(between)), event("late")])
    assert run.reasons == reasons


def test_a_wait_is_not_stretched_by_a_run_without_feedback():
    run = Driven(X, feedback={"wait": 2})
    run.feed([*map(event, range(10)), {"id": "never", "label": "a"}])
    run.edit(feedback=None)
    run.edit(feedback={"wait": 2})
    run.feed(map(event, range(10, 12)))
    assert run.reasons == ["unknown_id"]


def test_an_early_label_of_another_class_does_not_take_over_the_weight():
    run = Driven(X, events={"label_weight": "w"}, feedback={})
    run.feed([{"id": 1, "label": "a", "w": 5}, {"id": 1, "label": "b"}, event(1)])
    assert run.summary["features"]["x"]["classes"]["b"]["true"] == 1


def test_an_early_label_of_an_undeclared_class_leaves_the_waiting_one():
    run = Driven(X, events={"classes": ["a", "b"]}, feedback={})
    run.feed([{"id": 1, "label": "a"}, {"id": 1, "label": "typo"}, event(1)])
    assert run.reasons == ["unknown_class"]
    assert run.summary["classes"]["a"] == 1


def test_a_waiting_label_that_is_refused_when_its_event_comes_is_a_dead_letter():
    run = Driven(X, limits={"max_classes": 2}, feedback={})
    predictions = run.feed([{"id": 3, "label": "c"}, event(1, label="a"), event(2, label="b"), event(3)])
    assert [(letter.reason, letter.record.offset) for letter in run.dead] == [("too_many_classes", 1)]
    assert [each["id"] for each in predictions] == [3]


def test_correcting_a_labeled_event_does_not_grade_it_again():
    run = Driven(X, feedback={})
    run.feed([event(1, label="a"), event(2, label="b")])
    before = len(run.pipeline.metrics.recent(2).truths)
    run.feed([event(3, label="a"), {"id": 3, "label": "b"}])
    assert len(run.pipeline.metrics.recent(2).truths) == before + 1


def test_expired_events_leave_the_store():
    run = Driven(X, feedback={"window": 5})
    run.feed(map(event, range(50)), batch=5)
    assert run.pipeline.ledger.store.index().oldest == 45


def test_near_the_size_limit_waiting_labels_are_judged_as_if_one_by_one():
    """Each label brings the same words. Together they would seem too many, if they were not learned in turn."""
    words = " ".join(f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz")
    tables = {"features": {"note": "text"}, "events": {"classes": ["a", "b"]}, "feedback": {}}
    free = Driven(**tables)
    free.feed([{"id": 0, "note": words, "label": "a"}])
    run = Driven(**tables, limits={"max_model_bytes": free.summary["bytes"]})
    run.feed([*({"id": n, "label": "a"} for n in range(3)), *({"id": n, "note": words} for n in range(3))])
    assert run.reasons == []
    assert run.summary["classes"]["a"] == 3
    assert run.pipeline.ledger.records == 6, "a record that was put off counts once"


def test_scoring_takes_no_notice_of_a_bad_label():
    run = Driven(X)
    run.feed([event(1, label="a")])
    scorer = Pipeline(run.settings, run.pipeline.model, mode=Mode.SCORE)
    output = scorer.process(batch_of([event(2, label=["not", "a", "class"])])).output
    assert (output.rows, output.dead) == ([0], [])


@pytest.fixture
def slices_of_two(monkeypatch):
    monkeypatch.setattr(Pipeline, "_rows_that_fit", lambda _: 2)


def test_predictions_and_alerts_keep_their_places_across_slices(slices_of_two):
    run = Driven(X, "textbook", model={"min_labels": 1}, alert={"class": "bad", "threshold": 0.5})
    run.feed([{"x": True, "label": "bad"}, {"x": False, "label": "ok"}])
    values = [{"x": False}, b"{broken", {"x": False}, {"x": True}, {"x": True}, {"x": False}]
    output = run.pipeline.process(batch_of(values)).output
    assert output.rows == [0, 2, 3, 4, 5]
    assert output.alerts == [2, 3]


def test_a_clusters_lessons_keep_their_rows_weights_and_limits_across_slices(slices_of_two):
    run = Driven(X, events={"label_weight": "w"}, limits={"max_classes": 3})
    worker = Pipeline(run.settings, run.pipeline.model, mode=Mode.FORWARD)
    results = worker.process(batch_of(event(row, label=label, w=row + 2) for row, label in enumerate("abcd")))
    assert [(lesson.row, lesson.weight) for lesson in results.lessons] == [(0, 2), (1, 3), (2, 4)]
    assert [letter.reason for letter in results.output.dead] == ["too_many_classes"]


def test_a_rebuild_does_not_remember_an_event_whose_label_was_refused():
    run = Driven(X, events={"classes": ["a", "b"]}, feedback={})
    pipeline = run.pipeline
    decoded = pipeline.codec.decode(batch_of([event(1, label="typo"), event(2, label="a")]), feedback=True)
    assert pipeline.joiner.reenter_events(decoded, Admission(pipeline.model), range(len(decoded.keys)), 0) == [1]
