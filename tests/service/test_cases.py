"""The casebook with no HTTP: what it holds for any batch size, its bounds, and a cluster's, with no broker."""

import random
from contextlib import ExitStack

import orjson
import pytest

from streamnb.deployment.cluster.case_topic import CaseReader
from streamnb.deployment.cluster.whole import Cluster as Whole
from streamnb.errors import EventError, StreamnbError
from streamnb.model import archive
from streamnb.pipeline.cases.folds import FOLDS_KEPT, Folds
from streamnb.pipeline.pipeline_settings import ReviewSettings
from streamnb.server.console import event, lists
from streamnb.server.console.desk import Desk
from streamnb.server.console.labeling import Labeler
from streamnb.server.console.requests import Filters, Labels
from streamnb.state.case_lists import END, CaseLists, Filter
from streamnb.transports.kafka.client import Denied
from streamnb.worker.casework import keep_cases
from streamnb.worker.status import Status
from tests.service.test_cluster_feedback import BAD, EVENT, GOOD, Cluster, _timeless  # noqa: F401
from tests.support import forum
from tests.support.pipelines import Driven

EVERYTHING = {"budget": 0.999999, "random_share": 1}
SPAM = "win free cash prize now click"


class Worked(Driven):
    def __init__(self, **tables):
        super().__init__(**forum.TABLES | tables)
        self.status = Status("test")
        self.desk = Desk(self.status)
        self.restart()
        self.feed(forum.comments(100, prefix="t"))

    def restart(self):
        super().restart()
        keep_cases(self.pipeline, self._store, self.status)
        self.status.pipeline = self.pipeline

    def listed(self, listing, limit=1000, **filters):
        wanted, items, before = Filters(**filters).read(listing in ("review", "folds")), [], None
        while True:
            found, before, _ = lists.page(self.desk, listing, wanted, before, limit, False)
            items += found
            if before is None:
                return items

    def rows(self, table):
        return self.status.casebook.database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def stories(count, seed):
    """Events, edits, and all kinds of feedback, some of it early and some for no event."""
    rng = random.Random(seed)
    for number, comment in enumerate(forum.comments(count, seed, labeled=False)):
        yield comment
        other = {"id": f"c{max(number + rng.randint(-30, 3), 0)}", "by": rng.choice(["ann", "bob"])}
        said = [{"label": "ham"}, {"label": "spam"}, {"retract": True}, {"text": f"{SPAM} {number}"}, {"erase": True}]
        yield other | rng.choices(said, [4, 4, 2, 2, 1])[0]


@pytest.mark.parametrize("on_repeat", ["keep", "replace"])
def test_the_lists_agree_with_the_ledger_for_any_batch_size_and_across_restarts(on_repeat):
    views = []
    for batch in 1, 7, 500:
        run = Worked(feedback={"window": 120, "wait": 5, "on_repeat": on_repeat}, review={"budget": 0.3})
        records = list(stories(300, seed=1))
        run.feed(records[:250], batch)
        if batch == 7:
            run.restart()
        run.feed(records[250:], batch)
        ledger = run.pipeline.ledger
        items = run.listed("alerts") + run.listed("review")
        for item in items:
            number = ledger.numbers[item["key"]]
            entry = ledger.store.recall([number], 1)[number]
            assert item["label"] == (entry.applied and entry.applied.label)
            assert item["event"] == run.pipeline.codec.document(entry.value)
        assert len(items) > 20 and any(item["by"] for item in items)
        views.append((items, [event.look_up(run.desk, key) for key in ledger.numbers if key.startswith("c")]))
    assert views[0] == views[1] == views[2]


def test_a_label_that_waited_for_its_event_is_still_its_senders():
    run = Worked()
    run.feed([{"id": "early", "label": "spam", "by": "ann"}])
    assert [each["reason"] for each in lists.failures(run.desk, None, 10).items] == ["waiting"]
    run.feed([{"id": "early", "text": SPAM}])
    assert [each["by"] for each in event.look_up(run.desk, "early")["labels"]] == ["ann"]
    assert lists.failures(run.desk, None, 10).items == []


@pytest.mark.parametrize("features", [{"*": "categorical"}, {"text": "text", "by": "categorical"}])
def test_a_label_from_the_console_is_only_a_label_whatever_the_features_are(features):
    run = Worked(features=features, feedback={"on_repeat": "replace"})
    sent = {"id": "e", "text": "hello", "by": "its author"}
    run.feed([sent])
    assert run.feed(Labeler(run.desk).plan(Labels("spam", "ann", keys=["e"])).records) == []
    found = event.look_up(run.desk, "e")
    assert (found["event"], [each["by"] for each in found["labels"]]) == (sent, ["ann"])


def test_a_cloud_event_is_labeled_by_its_key_where_two_sources_share_its_id():
    run = Worked(events={"unwrap": "cloudevents"})
    envelope = {"specversion": "1.0", "type": "comment", "id": "7", "data": {"text": SPAM}}
    run.feed(envelope | {"source": source} for source in ("/a", "/b"))
    with pytest.raises(EventError, match="2 sources"):
        event.look_up(run.desk, "7")
    run.feed(Labeler(run.desk).plan(Labels("spam", keys=[run.listed("alerts")[1]["key"]])).records)
    assert [each["label"] for each in run.listed("alerts")] == [None, "spam"]


def test_by_alone_is_no_feature_for_a_pattern():
    run = Worked(features={"*": "categorical"}, feedback={"on_repeat": "replace"})
    assert len(run.feed([{"id": "e", "text": "hello"}, {"id": "e", "label": "ham", "by": "ann"}])) == 1
    assert "by" not in run.pipeline.model.fields.known and run.outcomes["joined"] == 1


def test_an_action_names_the_label_that_slipped_in_before_it():
    run = Worked()
    run.feed([{"id": "e", "text": SPAM}])
    here, elsewhere = Labeler(run.desk), Labeler(run.desk)
    anns = elsewhere.plan(Labels("ham", "ann", keys=["e"], seen={"e": None}))
    bobs = here.plan(Labels("spam", "bob", keys=["e"], seen={"e": None}))
    assert here.receipt(bobs.action)["pending"] == 1
    run.feed([*anns.records, *bobs.records])
    assert here.receipt(bobs.action)["overruled"] == [{"key": "e", "label": "ham", "by": "ann"}]


def test_an_action_stays_done_when_its_events_are_erased_or_expire():
    run = Worked(feedback={"window": 5})
    run.feed({"id": name, "text": SPAM} for name in "abc")
    labeler = Labeler(run.desk)
    sent = labeler.plan(Labels("spam", "ann", keys=["a", "b", "c"]))
    run.feed([*sent.records, {"id": "b", "erase": True}, *({"id": n, "text": "hi"} for n in range(3))])
    assert "a" not in run.pipeline.ledger.numbers and labeler.receipt(sent.action)["done"]
    assert [orjson.loads(each)["id"] for each in labeler.plan_undo(sent.action, None).records] == ["c"]


@pytest.mark.parametrize("batch", [1, 100])
def test_an_episode_has_the_alerts_that_opened_it_and_goes_with_the_last_of_them(batch):
    run = Worked(episodes={"per": "author", "quiet": 3}, events={"time": "at"}, history={})
    story = ["a+", "a-", "a-", "a-", "a+", "b+", "a-", "b-", "a+", "b-", "b-", "a+", "b+", "b+", "a-", "a-", "a-"]
    texts = {"+": SPAM, "-": "lunch on friday"}
    sent = [
        {"id": n, "at": 1000 + n, "author": who, "text": texts[kind], "age": n} for n, (who, kind) in enumerate(story)
    ]
    run.feed(sent, batch)
    second, first = run.listed("episodes")
    assert [(each["group"], each["state"]) for each in (first, second)] == [
        ({"author": "a"}, "closed"),
        ({"author": "b"}, "open"),
    ]
    assert [each["id"] for each in run.listed("alerts", episode=first["episode"])] == [11, 8, 4] and first[
        "alerts"
    ] == 3
    assert run.listed("episodes", where=["author=b"]) == run.listed("episodes", since=1012) == [second]
    labeler, request = Labeler(run.desk), Labels("spam", episode=first["episode"], dry_run=True)
    request.confirm, request.dry_run = labeler.plan(request).answer["confirm"], False
    run.feed(labeler.plan(request).records)
    assert run.listed("episodes", labeled=True) == [first | {"labeled": 3}]
    assert [each["feature"] for each in event.look_up(run.desk, "11")["now"]["readings"]] == ["age"]
    run.feed({"id": n, "erase": True} for n, each in enumerate(story) if each[0] == "b")
    assert [each for each in run.listed("episodes") if each["group"] == {"author": "b"}] == []


@pytest.mark.parametrize("batch", [1, 100])
def test_a_lots_verdict_labels_its_parts_or_queues_the_likeliest_first(batch):
    run = Worked(review={"budget": 1e-9}, events={"time": "at"}, feedback={"lot": "lot", "lot_verdict": "any"})
    texts = {"middle": "lunch free", "high": SPAM, "low": "lunch on friday"}
    parts = [{"id": name, "at": 1000, "lot": "A", "text": text} for name, text in texts.items()]
    run.feed([*parts, {"lot": "A", "label": "spam"}], batch)
    (alert,) = run.listed("alerts")
    queue = [(each["id"], each["time"]) for each in run.listed("review")]
    assert queue == [(name, alert["time"]) for name in ("high", "middle", "low")]
    run.feed([{"lot": "A", "retract": True}], batch)
    assert run.listed("review") == [] and run.listed("alerts") == [alert]
    run.feed([{"lot": "A", "label": "ham", "by": "qc"}], batch)
    assert run.listed("alerts") == [alert | {"label": "ham", "by": "qc"}]
    assert [each["by"] for each in event.look_up(run.desk, "low")["labels"]] == ["qc"]
    assert lists.failures(run.desk, None, 10).items == []


def test_a_queue_from_before_there_was_a_casebook_is_kept():
    run = Worked(review=EVERYTHING)
    for table in "cases", "case_bodies":
        run.status.casebook.database.execute(f"DROP TABLE {table}")
    run.pipeline.clerk = None
    run.feed({"id": n, "text": SPAM} for n in range(3))
    run.restart()
    assert [each["id"] for each in run.listed("review")] == [2, 1, 0]


def test_a_search_goes_on_through_stretches_with_no_match(monkeypatch):
    monkeypatch.setattr("streamnb.state.case_lists._STRETCH", 4)
    run = Worked(review=EVERYTHING)
    run.feed({"id": n, "text": f"{SPAM} {'rare' * (n % 17 == 0)}" if n % 2 else words(n)} for n in range(100))
    assert [each["id"] for each in run.listed("review", 2, q="rare")] == [85, 51, 17]
    assert [each["id"] for each in run.listed("review", 3)] == list(range(100))[::-1]
    assert [each["id"] for each in run.listed("folds", 3)] == [*range(98, 0, -2), 1, 0]


def test_a_flood_pushes_nothing_out_of_the_queue():
    run = Worked(review=EVERYTHING)
    run.feed([{"id": "first", "text": "hello"}, *({"id": n, "text": f"{SPAM} x{n}"} for n in range(600))])
    run.restart()
    run.feed({"id": n, "text": f"{SPAM} x{n}"} for n in range(600, 1200))
    assert [(each["id"], each["fold"] and each["fold"]["size"]) for each in run.listed("folds")] == [
        (0, 1200),
        ("first", None),
    ]


def test_an_edit_leaves_its_fold_and_is_no_exact_copy():
    run = Worked(review=EVERYTHING, feedback={"on_repeat": "replace"})
    run.feed(
        [*({"id": n, "text": "see you at lunch"} for n in range(3)), {"id": 1, "text": "thanks, really great song"}]
    )
    assert [(each["id"], each["fold"] and each["fold"]["exact"]) for each in run.listed("folds")] == [(1, None), (0, 2)]


def words(number):
    """In letters, since digits are all one to the tokenizer."""
    return " ".join(start + str(number).translate(str.maketrans("0123456789", "abcdefghij")) for start in "klmnopqr")


def test_the_casebook_is_bounded(monkeypatch):
    monkeypatch.setattr("streamnb.state.casebook.MOST_AT_ONCE", 10)
    run = Worked(review=EVERYTHING, feedback={"window": 20})
    run.feed(({"id": n, "text": SPAM} for n in range(200)), 10)
    run.feed(({"id": 199, "label": ["ham", "spam"][n % 2]} for n in range(100)), 10)
    assert [run.rows(table) for table in ("cases", "case_bodies", "label_notes")] == [20, 20, 60]
    folds = Folds((n, words(n)) for n in range(FOLDS_KEPT + 1))
    assert (folds.join(-1, words(1) + " more"), folds.join(-2, words(0))) == (1, -2)


class Reviewed(Cluster):
    """Every event is chosen for review."""

    def restart(self, number, partitions=None):
        self._config = self._config.model_copy(update={"review": ReviewSettings(**EVERYTHING)})
        super().restart(number, partitions)

    def reader(self):
        return CaseReader(self.kafka.client(), self._config, self._config.feedback.window)


def labels_in(reader):
    cases = CaseLists(reader.up_to_date())
    found = map(cases.case, (seq for _, seq in cases.search("review", Filter(), END, 1000).found))
    return {case.key: case.label for case in found}


def test_a_clusters_lists_expire_by_all_its_events_whenever_a_worker_begins_to_read_them():
    cluster = Reviewed(window=10)
    early = cluster.reader()
    for number in range(40):
        cluster.send(number % 2, {"id": number, "size": 1})
        cluster.turn(0, 1)
        labels_in(early)
    late = cluster.reader()
    assert list(labels_in(early)) == list(labels_in(late)) == [str(number) for number in range(39, 29, -1)]
    assert early.up_to_date().seq == late.up_to_date().seq


def test_a_label_that_a_cluster_outranks_is_shown_as_failed():
    cluster = Reviewed()
    cluster.send(0, EVENT)
    cluster.send(0, GOOD, timestamp=100)
    cluster.turn(0)
    cluster.send(1, BAD | {"by": "ann"}, timestamp=50)
    assert cluster.rest().classes == {"good": 1} and labels_in(reader := cluster.reader()) == {"e": "good"}
    assert [(each.by, each.outcome) for each in CaseLists(reader.up_to_date()).failures(END, 9)] == [
        ("ann", "outranked")
    ]


def test_restoring_a_cluster_takes_the_later_labels_out_of_its_lists(monkeypatch):
    cluster = Reviewed()
    monkeypatch.setattr("streamnb.deployment.cluster.whole.make_client", lambda *_: cluster.kafka.client())
    for record in EVENT, GOOD, {"id": "f", "size": 1}:
        cluster.send(0, record)
    with ExitStack() as resources:
        whole = Whole(cluster.rest()._config, resources)
        saved = whole.model().data
        for record in BAD, BAD | {"id": "f"}:
            cluster.send(1, record)
        assert labels_in(cluster.rest().reader()) == {"e": "bad", "f": "bad"}
        whole.restore(saved, archive.loads(saved))
    assert labels_in(cluster.reader()) == {"e": "good", "f": None}


def test_a_cluster_that_may_not_use_the_topic_says_so_and_goes_on(monkeypatch, caplog):
    def details(_, names):
        if "test-console" in names:
            raise Denied("Describe", "topic", ["test-console"])
        return {}

    monkeypatch.setattr("tests.support.fake_kafka.FakeKafka.details", details)
    cluster = Reviewed()
    cluster.send(0, EVENT | GOOD)
    assert cluster.rest().classes == {"good": 1} and "denies Describe on the topic 'test-console'" in caplog.text
    with pytest.raises(StreamnbError, match="denies Describe"):
        cluster.reader().up_to_date()


def test_a_lots_verdict_reaches_a_clusters_lists_from_every_worker():
    cluster = Reviewed(lot="lot", lot_verdict="all")
    for number in range(4):
        cluster.send(number % 2, {"id": number, "lot": "A", "size": 1})
    cluster.rest().send(0, {"lot": "A", "label": "bad"})
    assert labels_in(cluster.rest().reader()) == dict.fromkeys("0123", "bad")
