"""Records that come again: in an export that overlaps, a file that was edited, or a request that is retried."""

import json
import random
from pathlib import Path

import numpy as np
import orjson
import pytest

from streamnb.codecs.digests import digests
from streamnb.errors import EventError
from streamnb.pipeline import questions
from streamnb.pipeline.join.repeats import Seen
from streamnb.records import Batch
from tests.service.test_feedback import tangle
from tests.support.commands import Process, write_config, write_events
from tests.support.envelopes import change, cloud_event
from tests.support.pipelines import Driven, sent
from tests.support.traffic import FEATURES

PART = {"weight": "number"}
REPLACE = {"on_repeat": "replace"}


def part(number, label="good", **more):
    return {"id": f"p{number}", "weight": 490 + number, "label": label} | more


def digest(document, key="k"):
    return digests([key], [document if isinstance(document, bytes) else json.dumps(document).encode()])[0]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": "x"}, {"b": " x ", "a": "1.0", "c": None, "d": "", "e": []}),
        ({"a": 0.00150, "b": 1200, "c": 0}, b'{"a":15E-4,"b":1.2e+3,"c":-0.0}'),
        ({"a": True, "b": False}, {"a": "TRUE", "b": "False"}),
        ({"oven": {"temp": 1, "door": {"open": 0}}, "b": 2}, {"b": 2, "oven.temp": 1, "oven.door.open": 0}),
        ({"é": 'ß€😀\n"\\/\t.'}, orjson.dumps({"é": 'ß€😀\n"\\/\t.'})),
        ({"a": 1}, b'\xef\xbb\xbf{\n "a" : 1 ,\r\n "b": NaN }\n'),
    ],
)
def test_the_same_fields_have_the_same_digest(one, other):
    assert digest(one) == digest(other) != digest(other, "K")


def test_any_other_field_gives_another_digest():
    values = [1, -1, 10, 0.1, 11, 101, 1.1, 0, "01", "1e", "1x", "-", "a", "A", "null", True, False, 2**63, 2**63 + 1]
    values += [[1], [1, 2], [2, 1], [[1], 2], [[1, 2]], [None, 1], {"a": 1}, [{"a": 1}], [{"a": 1}, 2], "a b", "ab"]
    documents = [{"a": one, "b": other} for one in [*values, None] for other in [*values, None]]
    assert len(set(map(digest, documents))) == len(documents)


def test_digests_of_any_bytes_stay_within_bounds():
    rng = random.Random(0)
    pieces = [*(bytes([byte]) for byte in b'{}[]",:\\u 1e-.\xff'), b"\\ud83d", b"\\u00e9", b"[" * 300]
    documents = [b"".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(5000)]
    assert digests(['"'] * 5000, documents).tolist() == [digest(each, '"') for each in documents]


def test_digests_keep_their_numbers_as_their_table_grows():
    seen, digests = Seen(), np.random.default_rng(0).integers(-(2**63), 2**63 - 1, 40_001)
    for start in range(0, 40_000, 1000):
        seen.add(digests[start : start + 1000])
    for each in seen, Seen(seen.dump()):
        assert each.find(digests).tolist() == [*range(1, 40_001), 0]


def test_only_the_last_digests_are_kept(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.join.repeats.KEPT", 5)
    in_one_bucket = np.arange(8) << 32
    seen = Seen()
    seen.add(in_one_bucket)
    assert seen.find(in_one_bucket).tolist() == [0, 0, 0, 4, 5, 6, 7, 8]
    assert Seen(seen.dump()).find(in_one_bucket).tolist() == [0, 0, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("batch", [1, 256])
@pytest.mark.parametrize(
    ("again", "outcome"),
    [
        (part(1), "ignored"),
        ({"label": "good", "weight": "491.0", "id": "p1", "note": None}, "ignored"),
        (part(1, note="checked twice"), "learned"),
        (part(1, "bad"), "learned"),
        (part(1, id="P1"), "learned"),
        (part(1, None), "predicted"),
    ],
)
def test_without_feedback_a_labeled_record_with_an_id_counts_once(batch, again, outcome):
    run = Driven(PART)
    run.feed([*map(part, range(50)), again], batch)
    assert run.counters.outcomes[outcome] == 1 + 50 * (outcome == "learned")
    assert run.summary["labels_seen"] == 50 + (outcome == "learned")


@pytest.mark.parametrize("events", [{}, {"unwrap": "connect"}])
def test_a_record_with_no_id_field_always_counts_whatever_its_key(events):
    run = Driven(PART, events=events)
    run.feed([sent(part(1, id=identifier), key=b'"line-1"') for identifier in (None, None, "", "")])
    assert run.outcomes == {"learned": 4}


def test_a_rejected_record_can_be_sent_again():
    run = Driven(PART, limits={"max_classes": 1})
    run.feed([part(1), part(2, "bad"), part(2, "bad")])
    run.edit(limits={})
    run.feed([part(1), part(2, "bad")])
    assert run.outcomes == {"learned": 2, "rejected": 2, "ignored": 1}


@pytest.mark.parametrize("feedback", [None, {"window": 60}, {"window": 60} | REPLACE])
def test_repeats_do_not_depend_on_batches_or_restarts(feedback, monkeypatch):
    def outcome(batch, cut):
        run = Driven(FEATURES, feedback=feedback)
        run.is_a_file = True
        run.feed(records[:cut], batch)
        run.restart()
        run.feed(records[cut:], batch)
        return run.output, run.saved, run.dead, run.outcomes, run.counters.repeats

    monkeypatch.setattr("streamnb.pipeline.join.repeats.KEPT", 12)
    rng = random.Random(0)
    records = []
    for record in tangle(0, 400):
        records += [record, rng.choice([*records[-150:], record])]
    singly = outcome(1, 0)
    assert [outcome(7, 333), outcome(900, 0)] == [singly] * 2
    assert len(singly[4]) == (4 if feedback else 1)


def test_without_feedback_a_retraction_is_rejected():
    run = Driven(PART)
    run.feed([part(0, retract=False), part(1, retract=True), part(2, None, retract="yes")] * 20)
    assert run.summary["labels_seen"] == 1 and run.reasons == ["needs_feedback"] * 40
    with pytest.raises(EventError, match=r"needs a \[feedback\] table"):
        questions.check(run.pipeline, Batch.of([sent(part(1, retract=True))]))


def test_a_post_that_is_sent_again_counts_once_through_a_kill(tmp_path):
    config = write_config(tmp_path / "parts.toml", features=PART)
    for number in (1, 2):
        with Process(tmp_path, "serve", config) as server:
            server.ready().post("/v1/events", [part(1), part(1), part(1, id=None), part(number)])
            server.holds(2 * number)
            server.until(lambda: server.metric("repeats_total", kind="same") >= 2, "the repeats")
            assert server.post("/v1/events", part(3, retract=True), 422)


@pytest.fixture
def run(cli):
    """Runs parts.toml on a file, which it writes first if it is given records."""

    def running(name, records=None):
        return cli("run", "parts.toml", "--input", write_events(name, records) if records else name).err

    return running


def classes(cli):
    return cli("inspect", "parts.toml", "--json").json["classes"]


def test_exports_that_overlap_in_two_formats(cli, run):
    write_config("parts.toml", features=PART)
    run("monday.jsonl", [part(number, time=number, ok=True) for number in range(6)])
    rows = [f"good,{490 + number}.0,TRUE,p{number},{number}\n" for number in range(3, 9)]
    Path("tuesday.csv").write_text("".join(["label,weight,ok,id,time\n", *rows, "good,490,TRUE,p0,99\n"]))
    said = run("tuesday.csv")
    assert "4 learned, 3 ignored" in said and "3 records equal to an earlier one" in said
    Path("tuesday.csv").write_text(Path("tuesday.csv").read_text().replace("good,497", "bad,497"))
    assert "1 learned, 6 ignored" in run("tuesday.csv")
    assert classes(cli) == {"good": 10, "bad": 1}


@pytest.mark.parametrize("feedback", [{}, {"feedback": {}}])
@pytest.mark.parametrize("delay", [0, 3])
def test_evaluate_scores_a_repeated_row_once(cli, feedback, delay):
    write_config("parts.toml", features=PART, **feedback)
    parts = [part(number, ("good", "bad")[number % 2]) for number in range(40)]
    once, twice = (
        cli("evaluate", "parts.toml", write_events("parts.jsonl", records), "--delay", delay, "--json").json
        for records in (parts, parts[:30] + parts[10:])
    )
    assert once == twice


@pytest.mark.parametrize("feedback", [{}, REPLACE])
def test_an_overlapping_export_undoes_no_correction_and_no_erasure(cli, run, feedback):
    write_config("parts.toml", features=PART, feedback=feedback)
    run("monday.jsonl", [part(0), part(1), part(2), part(3), part(4, None)])
    run("fixes.jsonl", [{"id": "p1", "label": "bad"}, {"id": "p2", "retract": True}])
    for identifier in ("p3", "p4"):
        cli("erase", "parts.toml", "--where", f"id={identifier}")
    said = run("tuesday.jsonl", [part(1), part(2), part(3), part(4, checked_by="ann"), part(5), part(0)])
    assert "1 learned, 5 ignored" in said and "2 records taken before" in said and "2 records of an erased" in said
    assert classes(cli) == {"good": 2, "bad": 1}
    run("back.jsonl", [{"id": "p1", "label": "good"}])
    assert classes(cli) == {"good": 3}


@pytest.mark.parametrize(("is_a_file", "label"), [(True, "bad"), (False, "good")])
@pytest.mark.parametrize("has_digests", [True, False])
def test_a_live_record_may_change_a_label_back(is_a_file, label, has_digests):
    run = Driven(PART, feedback={})
    run.feed([part(1), part(1, "bad")])
    if not has_digests:  # as after an upgrade
        run.pipeline.ledger.store._database.execute("DELETE FROM seen")
    run.restart()
    run.is_a_file = is_a_file
    run.feed([part(1)])
    assert run.summary["classes"] == {label: 1}


def test_a_dump_of_a_databases_changes_may_change_a_label_back():
    run = Driven(PART, events={"unwrap": "debezium"}, feedback={})
    run.is_a_file = True
    updates = [change(part(1, label), "u") | {"ts_ms": time} for time, label in enumerate(["good", "bad", "good"])]
    run.feed([change(part(1, None)), *updates, updates[1]])
    assert run.summary["classes"] == {"good": 1} and run.counters.repeats == {"outdated": 1}


def test_an_old_row_undoes_no_edit():
    run = Driven(PART, feedback=REPLACE)
    versions = [part(1, None, weight=weight) for weight in (1, 2, 3)]
    run.feed(versions)
    run.is_a_file = True
    assert len(run.feed(versions[:2])) == 2
    run.feed([{"id": "p1", "label": "good"}])
    assert run.summary["features"]["weight"]["classes"]["good"]["mean"] == 3


@pytest.mark.parametrize(("feedback", "words"), [({}, "The first version stands"), (REPLACE, "as its latest version")])
def test_the_summary_says_what_became_of_a_corrected_reading(run, feedback, words):
    write_config("parts.toml", features=PART, feedback=feedback)
    said = run("parts.jsonl", [part(1), part(1, weight=419)])
    assert "1 record with a remembered id but other features" in said and words in said


def test_an_erased_event_stays_erased_for_a_window():
    run = Driven(PART, feedback={"window": 3} | REPLACE)
    versions = [part(1, None, weight=weight, shift="day") for weight in (1, 2, 3)]
    run.feed([*versions, {"id": "p1", "erase": True}, part(2), part(3), part(4)])
    run.edit(features=PART | {"shift": "categorical"})
    assert run.feed([*versions, versions[0] | {"label": "bad"}]) == []
    assert len(run.feed([part(1, None, weight=4), versions[0]])) == 2, "another event has the id, and ends the window"
    assert run.pipeline.ledger.marks == {}


@pytest.mark.parametrize("feedback", [{}, {"feedback": {}}])
@pytest.mark.parametrize("identifier", [{}, {"id": None}])
def test_what_a_restore_has_undone_is_learned_again(cli, run, feedback, identifier, monkeypatch):
    monkeypatch.setattr("streamnb.transports.files.chunk.CHUNK_ROWS", 2)
    write_config("parts.toml", features=PART, **({} if identifier else feedback))
    run("first.jsonl", [part(0, **identifier)])
    run("second.jsonl", [part(1, **identifier), part(2, **identifier)])
    cli("export", "parts.toml", "earlier.npz")
    run("second.jsonl", [part(number, **identifier) for number in (1, 2, 3)])
    run("third.jsonl", [part(4, **identifier)])
    cli("restore", "parts.toml", "earlier.npz")
    for _ in range(2):
        for name in ("first.jsonl", "second.jsonl", "third.jsonl"):
            run(name)
        assert classes(cli) == {"good": 5}


def test_a_growing_file_does_not_bring_back_what_a_restore_has_undone(cli, run):
    write_config("parts.toml", features=PART)
    run("parts.jsonl", [part(0)])
    cli("export", "parts.toml", "earlier.npz")
    run("parts.jsonl", [part(0), part(1, "poison")])
    cli("restore", "parts.toml", "earlier.npz")
    run("parts.jsonl", [part(0), part(1, "poison"), part(2)])
    assert classes(cli) == {"good": 2}


def test_a_file_of_labels_can_change_a_label_back(cli, run):
    write_config("parts.toml", features=PART, feedback={})
    run("parts.jsonl", [part(1, None)])
    for label in ("good", "bad", "good"):
        run("labels.jsonl", [{"id": "p1", "label": label}])
        assert classes(cli) == {label: 1}
        assert "skipped 1 record" in run("labels.jsonl") and "skipped 1 record" in run("parts.jsonl")
    run("fix.jsonl", [{"id": "p1", "label": "bad"}])
    run("labels.jsonl", [{"id": "p1", "label": "good"}, {"id": "p2", "retract": True}])
    assert classes(cli) == {"bad": 1}, "a file that has grown is only read on"


def from_line(line, data, identifier="1"):
    return cloud_event(data, identifier) | {"source": line}


def in_headers(line, data, identifier="1"):
    return sent(data, headers=[("ce_id", identifier.encode()), ("ce_source", line.encode())])


def cloud_run(**tables):
    return Driven({"*": "number"}, events={"unwrap": "cloudevents"}, **{"feedback": {}} | tables)


@pytest.mark.parametrize("wrap", [from_line, in_headers])
@pytest.mark.parametrize("feedback", [None, {}])
def test_a_cloud_event_is_known_by_its_source_and_id(wrap, feedback):
    run = cloud_run(feedback=feedback)
    lines = {"/line/1": "good", "/line/2": "defective", "/line/3": "defective"}
    records = [wrap(line, {"weight": 500, "label": label}, each) for each in "12" for line, label in lines.items()]
    run.feed(records * 2)
    assert run.outcomes == {"learned": 6, "ignored": 6} and run.summary["classes"] == {"good": 2, "defective": 4}


@pytest.mark.parametrize("identifier", ["1", "long" * 20])
@pytest.mark.parametrize(
    ("label", "lines", "is_early", "weight"),
    [
        (lambda id: {"id": id, "label": "bad"}, [2], False, 2),
        (lambda id: {"id": id, "label": "bad"}, [2], True, 2),
        (lambda id: from_line("/qc", {"id": id, "label": "bad"}, "q7"), [2], False, 2),
        (lambda id: from_line("/qc", {"label": "bad"}, id), [2], False, 2),
        (lambda id: from_line("/line/2", {"label": "bad"}, id), [1, 2], False, 2),
        (lambda id: from_line("/line/2", {"label": "bad"}, id), [1, 2], True, 2),
        (lambda id: {"id": id, "ce_source": "/line/1", "label": "bad"}, [1, 2], False, 1),
        (lambda id: {"id": id, "weight": 1, "label": "bad"}, [1, 2], False, 1),
        (lambda id: {"id": id, "ce_source": "/line/1", "label": "bad"}, [2], False, None),
        (lambda id: {"id": id, "label": "bad"}, [1, 2], False, None),
    ],
)
def test_a_label_finds_its_cloud_event(identifier, label, lines, is_early, weight):
    run = cloud_run()
    events = [from_line(f"/line/{line}", {"weight": line}, identifier) for line in lines]
    for records in [events, [label(identifier)]][:: -1 if is_early else 1]:
        assert {each["id"] for each in run.feed(records)} <= {identifier}
        run.restart()
    if weight:
        assert run.summary["features"]["weight"]["classes"]["bad"]["mean"] == weight
    else:
        assert run.summary["labels_seen"] == 0 and run.reasons == ["ambiguous_id"] * (len(lines) - 1)


def test_an_id_is_no_longer_ambiguous_once_its_namesake_has_gone():
    run = cloud_run(feedback={"window": 2})
    run.feed([from_line("/1", {"weight": 1}), from_line("/2", {"weight": 2}), {"id": "other", "weight": 3}])
    run.feed([{"id": "1", "label": "bad"}])
    assert run.summary["features"]["weight"]["classes"]["bad"]["mean"] == 2


def test_a_cloud_event_that_was_stored_with_no_source_is_still_found():
    run = cloud_run()
    run.feed([{"id": "1", "weight": 1}])
    run.feed([from_line("/1", {"weight": 1}), from_line("/2", {"weight": 2}), from_line("/1", {"label": "bad"})])
    assert run.summary["features"]["weight"]["classes"]["bad"]["mean"] == 1 and len(run.pipeline.ledger.numbers) == 2


def test_cloud_events_are_exported_evaluated_and_erased_apart(cli, run):
    write_config("parts.toml", features=PART, events={"unwrap": "cloudevents"}, feedback={})
    labels = ["good", "bad"]
    run("parts.jsonl", [from_line(f"/{n % 2}", {"weight": n, "label": labels[n % 2]}, str(n // 2)) for n in range(8)])
    cli("export", "parts.toml", "labeled.jsonl", "--labels")
    for name in ("parts.jsonl", "labeled.jsonl"):
        figures = cli("evaluate", "parts.toml", name, "--delay", 1, "--json").json
        assert figures["events"] == 8 and figures["rejected"] == 0
    cli("erase", "parts.toml", "--where", "weight=3")
    assert classes(cli) == {"good": 4, "bad": 3}
    cli("erase", "parts.toml", "--where", "id=0")
    assert classes(cli) == {"good": 3, "bad": 2}
