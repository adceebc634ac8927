"""What an event may be, and what its prediction holds."""

import pytest

from tests.support.pipelines import Driven, labeled

X = {"x": "number"}


def test_bad_records_are_rejected_one_by_one():
    run = Driven(X)
    answers = run.feed([{"x": 1}, b"\xff{", b"[1]", None, {"x": 2}])
    assert answers == [
        {"id": line, "prediction": None, "probabilities": {}, "labels_seen": 0, "flags": ["warming_up", "no_evidence"]}
        for line in (1, 5)
    ]
    assert run.reasons == ["bad_json", "not_an_object"] and run.outcomes["ignored"] == 1


@pytest.mark.parametrize(
    ("event", "reason", "message"),
    [
        ({"x": "heavy"}, "bad_value", "'x' must be a number, not 'heavy'"),
        ({"x": "1_0"}, "bad_value", "must be a number"),
        ({"x": False}, "bad_value", "must be a number"),
        ({"X": 1}, "no_features", "did you mean 'X'"),
        ({"x": 1, "label": ["a"]}, "bad_label", "not a list"),
        ({"x": 1, "label": "a" * 300}, "bad_label", "over 256"),
        ({"x": 1, "label": "a", "w": -1}, "bad_weight", "not -1"),
        (b'{"x":1,"label":"a","w":Infinity}', "bad_weight", "not 'Infinity'"),
        (b'{"x":1,"label":"a","w":1e999}', "bad_weight", "not 'Infinity'"),
        ({"x": 1, "label": "c"}, "too_many_classes", "limits.max_classes (2)"),
        ({"x": 1, "s1": 1, "s2": 1, "label": "a"}, "too_many_fields", "limits.max_fields (2)"),
        ({"x": 1, "s1": "heavy"}, "bad_value", "'s1' must be a number"),
        ({"x": 1, "note": "y" * 2000}, "too_large", "limits.max_event_bytes"),
        (b'{"x":1,"y":' + b"[" * 64 + b"]" * 64 + b"}", "too_deep", "limits.max_depth (64)"),
        (b'{"x":NaN,', "bad_json", "not valid JSON"),
        (b"", "bad_json", "not valid JSON"),
    ],
)
def test_a_rejection_names_its_cause_and_changes_nothing(event, reason, message):
    limits = {"max_classes": 2, "max_event_bytes": 1000, "max_fields": 2}
    run = Driven(X | {"s*": "number"}, events={"label_weight": "w"}, limits=limits)
    run.feed(labeled("x", [1], "a") + labeled("x", [2], "b"))
    before = run.saved
    assert len(run.feed([{"x": 1}, event, {"x": 2}])) == 2
    assert run.reasons == [reason] and message in run.dead[0].message and run.saved == before


def test_what_only_looks_bad_is_accepted():
    run = Driven(X | {"note": "text"})
    deep = b'{"x":1,"y":' + b"[" * 63 + b"]" * 63 + b"}"
    events = [deep, {"note": "[{" * 200 + '\\"['}, b'\xef\xbb\xbf{"x":" 12.5"}', b'{"note":"NaN \\" NaN","x":NaN}']
    assert len(run.feed(events)) == 4 and not run.dead


def test_skip_treats_a_bad_value_as_missing():
    run = Driven(X | {"y": "number"}, events={"on_bad_value": "skip"})
    run.feed([{"x": "heavy", "y": 1, "label": "a"}])
    assert run.outcomes == {"learned": 1} and run.counters.missing == {"x": 1}


def test_dotted_names_reach_into_objects_and_a_literal_key_wins():
    names = {"id": "meta.id", "label": "meta.verdict"}
    run = Driven({"a.b": "number", "sensors.*": "number"}, events=names, output={"copy": ["meta.line", "absent"]})
    run.feed([{"a": {"b": 1}, "a.b": 5, "sensors": {"t": 2, "more": {"x": 1}}, "meta": {"verdict": "ok"}}])
    assert {name: each["classes"]["ok"]["mean"] for name, each in run.summary["features"].items()} == {
        "a.b": 5,
        "sensors.t": 2,
    }
    (answer,) = run.feed([{"a": {"b": 1}, "meta": {"id": 9, "line": [3]}}])
    assert (answer["id"], answer["fields"]) == (9, {"meta.line": [3]})


def test_a_wildcard_field_counts_from_its_first_label_and_only_a_star_is_special():
    run = Driven({"T [K] *": "number", "*": "categorical"})
    run.feed(
        [{"id": 1, "T [K] 1": 1, "early": "u"}, {"id": 2, "T [K] 2": 1, "T K 3": "u", "empty": None, "label": "a"}]
    )
    assert {name: each["type"] for name, each in run.summary["features"].items()} == {
        "T K 3": "categorical",
        "T [K] 2": "number",
    }


@pytest.mark.parametrize("identifier", ['a"],\\', "é\n", 0, -1.5, True, [1, {"a": "]"}]])
def test_any_id_and_class_name_come_through_whole(identifier):
    run = Driven(X, output={"labeled": True})
    run.feed([{"x": 1, "label": 'say "hi",\\'}])
    answers = run.feed([{"id": identifier, "x": 1}, {"id": identifier, "x": 1, "label": "<b>"}])
    assert [(each["id"], each["probabilities"], each.get("label")) for each in answers] == [
        (identifier, {'say "hi",\\': 1.0}, label) for label in (None, "<b>")
    ]


def test_warming_up_ends_when_two_classes_have_enough_and_holds_alerts_back():
    run = Driven(X, model={"min_labels": 3}, alert={"class": "BAD", "threshold": 0.5})
    run.feed(labeled("x", [1, 2, 3, 2], "ok") + labeled("x", [8, 9], "bad"))
    early = run.ask(x=9)
    run.feed(labeled("x", [10], "bad"))
    assert (early["prediction"], early["alert"], early["flags"]) == ("bad", False, ["warming_up"])
    assert run.ask(x=9)["alert"] and "flags" not in run.ask(x=9)


def test_reasons_are_for_the_alert_class_or_else_the_winner():
    events = [
        {"x": x, "note": note, "label": name}
        for name, note, xs in (("ok", "fine", (1, 2)), ("bad", "crack", (8, 9)))
        for x in xs
    ]
    found = []
    for tables in {}, {"alert": {"class": "bad", "threshold": 0.5}}:
        run = Driven(X | {"note": "text"}, "textbook", output={"explain": 2}, **tables)
        run.feed(events)
        found.append(run.ask(x=2, note="fine unheard")["because"])
    assert [(each["feature"], each["value"]) for each in found[0]] == [("x", 2), ("note", "fine")]
    assert [each["weight"] for each in found[0]] == [-each["weight"] for each in found[1]]
    assert found[0][1]["weight"] == pytest.approx(1.0986, abs=1e-4)  # ln((2 + 1) / (0 + 1))
