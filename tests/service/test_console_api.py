"""The console's routes under `serve` and the demo, over real sockets."""

import re
import time
from urllib.parse import quote
from uuid import uuid4

import pytest

from streamnb.schema.times import milliseconds
from tests.service.test_api import Server, ask, connected
from tests.support import forum
from tests.support.commands import Process, write_events
from tests.support.console_api import event, every, ids, label, outcome, read, undo

SPAM = "win free cash prize now click"


def feed(server, records):
    """Returns once they are applied."""
    last = uuid4().hex
    server.post("/v1/events", [*records, {"id": last, "age": 30}])
    server.until(lambda: server.get(f"/v1/events/{last}")[0] == 200, "the records")


def spam(author, count, **fields):
    return [{"id": f"{author}{n}", "author": author, "text": f"{SPAM} x{n}"} | fields for n in range(count)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Every event is chosen for review. Each test has authors of its own."""
    review = {"budget": 0.999999, "random_share": 1}
    with Server(tmp_path_factory.mktemp("console"), review=review, events={"classes": ["ham", "spam"]}) as started:
        yield started.teach()


def test_any_remembered_event_is_shown_as_it_was_scored_and_as_it_is_now(server):
    sent = {"id": "a/b <i>é", "text": "nice lunch, free song", "age": 70, "unread": [1]}
    asked = server.post("/v1/predict", sent)
    before = time.time()
    feed(server, [sent])
    feed(server, [{"id": sent["id"], "label": "ham", "by": "ann"}, {"id": sent["id"], "retract": True}])
    feed(server, [{"id": sent["id"], "label": "spam", "by": "<bob>"}])
    found = event(server, sent["id"])
    assert found["event"] == sent and found["prediction"]["probabilities"] == asked["probabilities"]
    assert before - 1 < milliseconds(found["time"]) / 1000 <= time.time()
    assert [(each["label"], each["by"]) for each in found["labels"]] == [
        ("ham", "ann"),
        (None, None),
        ("spam", "<bob>"),
    ]
    assert found["label"] == "spam" and found["now"]["score"] > found["score"]
    weights = {each["word"]: each["weight"] for each in found["now"]["words"]["text"]}
    (age,) = found["now"]["readings"]
    assert weights["free"] > 0 > weights["lunch"] and 15 < age["low"] < 30 < age["high"] < age["value"]
    assert server.request("GET", "/v1/events/nobody")[1]["reason"] == "unknown_id"


def test_an_event_that_is_in_no_list_has_what_its_snapshot_and_its_own_label_say(server):
    found = event(server, "c299")
    assert [each["label"] for each in found["labels"]] == [found["event"]["label"]] and found["time"]
    assert found["prediction"]["labels_seen"] == 299 and found["prediction"]["prediction"] == found["label"]
    reason = found["prediction"]["because"][0]
    assert reason["feature"] == "text" and (reason["weight"] > 0) == (found["label"] == "spam")


def test_a_long_id_can_be_looked_up_and_labeled(server):
    name = "long-" * 20
    feed(server, [{"id": name, "text": SPAM, "author": "lena"}])
    (item,) = every(server, "/v1/alerts?where=author=lena")
    assert item["key"] == name and label(server, keys=[name], label="spam")["learned"] == 1
    assert event(server, name)["label"] == "spam"


def test_a_list_is_paged_newest_first_and_filtered(server):
    feed(server, [*spam("pat", 7, site={"tags": ["a=b", 5]}), *spam("Pat", 2, text=f"{SPAM} GRÜẞE 100%")])
    assert ids(server, "/v1/alerts?where=author=pat&limit=3") == [f"pat{n}" for n in range(7)][::-1]
    assert len(ids(server, "/v1/alerts?where=site.tags=5&where=site.tags=a=b&limit=2")) == 7
    assert ids(server, f"/v1/alerts?q={quote('grüsse pat')}") == ids(server, "/v1/alerts?q=0%25") == ["Pat1", "Pat0"]
    assert ids(server, "/v1/alerts?q=author") == ids(server, "/v1/alerts?where=text=pat") == []
    label(server, keys=["pat2"], label="spam")
    assert (
        ids(server, "/v1/alerts?where=author=pat&labeled=true")
        == ids(server, "/v1/alerts?q=pat&label=spam")
        == ["pat2"]
    )
    first = read(server, "/v1/alerts?limit=1&reasons=true")
    assert first["total"] == len(ids(server, "/v1/alerts")) == read(server, "/v1/console")["counts"]["alerts"]
    assert "in text" in first["items"][0]["reasons"][0]
    moment = first["items"][0]["time"]
    assert len(ids(server, f"/v1/alerts?since={moment}")) == 9 and ids(server, f"/v1/alerts?q=pat&until={moment}") == []
    with connected(server) as connection:
        path, pages = "/v1/review?where=author=pat&limit=4", []
        while path:
            _, headers, body = ask(connection, "GET", path)
            pages.append(body.count(b'"key"'))
            path = headers["Link"] and re.fullmatch(r'<(.+)>; rel="next"', headers["Link"])[1]
    assert pages == [4, 2]


@pytest.mark.parametrize(
    "query", ["limit=0", "since=noon", "where=author", "labeled=maybe", "q=%FF", "before=-1", "fold=x", "q=a&q=b"]
)
def test_a_bad_filter_is_named(server, query):
    code, answer = server.request("GET", f"/v1/review?{query}")
    assert code == 400 and query.partition("=")[0] in answer["message"]


@pytest.mark.parametrize(
    ("body", "code", "reason"),
    [
        (b"{", 400, "bad_json"),
        ({"keys": ["c1"]}, 400, "bad_parameter"),
        ({"keys": ["c1"], "where": ["a=b"], "label": "ham"}, 400, "bad_parameter"),
        ({"keys": ["c1"], "label": " "}, 400, "bad_parameter"),
        ({"where": ["author=user1"], "label": "ham"}, 400, "not_confirmed"),
        ({"keys": ["c1", "nobody"], "label": "ham"}, 404, "unknown_id"),
        ({"keys": ["c1"], "label": "hamm"}, 422, "unknown_class"),
    ],
)
def test_a_bad_request_to_label_sends_nothing(server, body, code, reason):
    assert server.post("/v1/labels", body, code)["reason"] == reason
    assert read(server, "/v1/labels?key=c1&key=nobody")["items"] == [
        {"key": "c1", "label": event(server, "c1")["event"]["label"], "by": None}
    ]


def test_two_people_do_not_undo_each_other_unawares(server):
    feed(server, spam("tom", 1))
    unseen = {"keys": ["tom0"], "seen": {"tom0": None}}
    anns = server.post("/v1/labels", unseen | {"label": "spam", "by": "ann"}, 202)
    conflicts = [{"key": "tom0", "label": "spam", "by": "ann"}]
    assert server.post("/v1/labels", unseen | {"label": "ham", "by": "bob"}, 409)["conflicts"] == conflicts
    assert outcome(server, anns)["learned"] == 1 and label(server, **unseen, label="SPAM")["unchanged"] == 1
    bobs = label(server, keys=["tom0"], seen={"tom0": "spam"}, label="ham", by="bob")
    assert bobs["overruled"] == [] and server.post(f"{anns['href']}/undo", {}, 202)["skipped"] == 1
    assert undo(server, bobs, by="bob")["learned"] == 1 and event(server, "tom0")["label"] == "spam"


def test_labeling_an_author_says_how_many_first_and_can_be_undone(server):
    feed(server, [*spam("eve", 4), {"id": "eve-own", "author": "eve", "text": "lunch", "label": "ham"}])
    label(server, keys=["eve0"], label="spam")
    held = read(server, "/v1/console")["labels_seen"]
    request = {"where": ["author=eve"], "label": "spam", "by": "ann"}
    counted = server.post("/v1/labels", request | {"dry_run": True})
    assert [counted[name] for name in ("count", "already", "labeled_otherwise")] == [3, 1, 1]
    feed(server, [{"id": "eve-later", "author": "eve", "text": SPAM}])
    receipt = outcome(server, server.post("/v1/labels", request | {"confirm": counted["confirm"]}, 202))
    assert (receipt["learned"], receipt["labels_seen"]) == (3, held + 3)
    assert ids(server, "/v1/alerts?where=author=eve&labeled=false") == ["eve-later"]
    assert undo(server, receipt)["labels_seen"] == held
    request |= {"overwrite": True}
    counted = server.post("/v1/labels", request | {"dry_run": True})
    label(server, keys=["eve1"], label="ham", by="bob")
    assert server.post("/v1/labels", request | {"confirm": counted["confirm"]}, 409)["reason"] == "changed"
    undo(server, label(server, **request))
    assert [event(server, key)["label"] for key in ("eve0", "eve1", "eve2", "eve-own")] == ["spam", "ham", None, "ham"]


def test_a_flood_is_one_item_and_only_its_exact_copies_are_cleared(server):
    text = "visit our lovely garden centre this weekend"
    flood = [{"id": f"f{n}", "author": "flo", "text": text + ["", " now", " soon"][n % 3]} for n in range(30)]
    feed(server, [{"id": "alone", "author": "flo", "text": "what a nice garden you have"}, *flood])
    item, alone = read(server, "/v1/review?folded=true&where=author=flo")
    assert (alone["fold"], item["id"], item["fold"]["size"], item["fold"]["exact"]) == (None, "f0", 30, 10)
    assert [each["text"].removeprefix(text) for each in item["fold"]["variants"]] == [" now", " soon"]
    fold = {"fold": item["fold"]["id"], "key": item["key"]}
    assert server.post("/v1/labels", fold | {"label": "ham", "dry_run": True})["not_exact"] == 20
    assert label(server, **fold, label="ham")["learned"] == 10
    assert label(server, **fold, label="spam")["learned"] == 20
    assert [each["id"] for each in read(server, "/v1/review?where=author=flo")] == ["alone"]


@pytest.mark.slow
def test_alerts_and_labels_outlast_a_kill_and_follow_erase_restore_and_retrain(tmp_path, cli):
    tables = {
        "events": {"time": "at"},
        "feedback": {"wait": 3},
        "limits": {"max_classes": 2},
        "review": {"budget": 0.9},
    }
    timed = [each | {"at": 1_700_000_000 + n} for n, each in enumerate(forum.comments(200))]
    with Server(tmp_path, **tables) as server:
        feed(
            server.ready(),
            [*timed, *spam("kim", 3, at="2026-03-01T08:00:00Z"), *spam("Quentin", 2, text=f"{SPAM} zorblax")],
        )
        cli("export", server.config, "before.npz", "--labels")  # which has it save
        cli("export", server.config, "before.npz")
        receipt = label(server, list="alerts", filter={"q": "kim", "since": "2026-01-01"}, label="spam", by="ann")
        label(server, keys=["Quentin0"], label="spam")
        third = label(server, keys=["kim0"], label="a third class", by="bob")
        assert (third["failed"], third["failures"][0]["reason"]) == (1, "too_many_classes")
        feed(server, [{"id": "typo", "label": "ham", "by": "cy"}, *spam("more", 4)])
        alerts, failed = every(server, "/v1/alerts"), every(server, "/v1/labels/failed")
        assert [(each["by"], each["reason"]) for each in failed] == [("cy", "unknown_id"), ("bob", "too_many_classes")]
    with Server(tmp_path, **tables) as server:
        feed(server.ready(), [])
        assert every(server, "/v1/alerts") == alerts and every(server, "/v1/labels/failed") == failed
        assert read(server, f"/v1/labels/{receipt['action']}")["learned"] == 3
        assert event(server, "kim1")["time"] == "2026-03-01T08:00:00Z"
        cli("erase", server.config, "--where", "author=Quentin")
        assert "Quentin" not in str(
            [read(server, path) for path in ("/v1/alerts", "/v1/review", "/v1/labels?key=Quentin0")]
        )
        assert server.get("/v1/events/Quentin0")[0] == 404
        server.stop()
    assert forum.secrets_in(tmp_path / "forum.state") == set()
    cli("retrain", server.config)
    with Server(tmp_path, **tables) as server:
        assert len(ids(server.ready(), "/v1/alerts?labeled=true")) == 3
        server.stop()
    cli("restore", server.config, "before.npz")
    with Server(tmp_path, **tables) as server:
        assert ids(server.ready(), "/v1/alerts?labeled=true") == [] == event(server, "kim1")["labels"]
        assert len(ids(server, "/v1/alerts?q=kim")) == 3


def test_the_console_needs_no_api_and_shows_what_a_run_with_no_page_found(tmp_path, cli):
    config = forum.config(tmp_path / "forum.toml")
    cli("run", config, "--input", write_events(tmp_path / "in.jsonl", [*forum.comments(200), *spam("ida", 2)]))
    with Process(tmp_path, "run", config, "--input", "-", stdin=-1) as worker:
        assert [(each["id"], each["time"]) for each in every(worker.ready(), "/v1/alerts")] == [
            ("ida1", None),
            ("ida0", None),
        ]
        assert label(worker, keys=["ida0"], label="spam")["learned"] == 1
        assert "api = true" in worker.post("/v1/events", {}, 404)["message"]
        worker.child.stdin.close()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "harmless"), [("line", "good"), ("spam", "ham")])
def test_a_label_given_in_the_demo_changes_its_model(tmp_path, name, harmless):
    with Process(tmp_path, "demo", name, "--serve", "--rate", 0.1) as demo:
        demo.ready().until(lambda: (demo.metric("events_total") or 0) >= 25_000, "the head start")
        key = read(demo, "/v1/alerts?labeled=false")["items"][0]["key"]
        before = event(demo, key)["now"]["score"]
        assert label(demo, keys=[key], label=harmless)["learned"] == 1 and read(demo, "/v1/review")
        assert event(demo, key)["now"]["score"] < before
