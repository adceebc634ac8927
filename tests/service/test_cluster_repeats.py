"""Repeats that reach another of a cluster's workers. No broker is needed."""

import pytest

from streamnb.deployment.cluster.messages import Lessons
from streamnb.model import archive
from streamnb.model.describe import describe
from streamnb.transports.kafka.client import RecoverableError
from tests.service.test_cluster_feedback import BAD, ERASE, EVENT, GOOD, RETRACT, Cluster, _timeless  # noqa: F401
from tests.support.envelopes import cloud_event

CLOUD = {"unwrap": "cloudevents"}
either_way = pytest.mark.parametrize("restarts", [False, True])


def tell(cluster, restarts, *steps):
    """Each step is a partition and a record, and is dealt with before the next."""
    for partition, record in steps:
        cluster.send(partition, record)
        cluster.rest()
        for number in range(len(cluster.sessions) * restarts):
            cluster.restart(number)
    return cluster.rest()


def from_line(line, data):
    return cloud_event(data, "e") | {"source": line}


def mean(cluster, label):
    return describe(cluster.sessions[0].pipeline.model)["features"]["size"]["classes"][label]["mean"]


@either_way
def test_without_feedback_a_repeat_counts_once_even_in_a_race(restarts):
    cluster = Cluster(has_feedback=False)
    for partition in (0, 1):
        cluster.send(partition, EVENT | GOOD)
        cluster.send(partition, {"size": 1, "label": "nameless"})
    cluster.turn(0, 1)
    assert cluster.rest().classes == {"good": 1, "nameless": 2}
    cluster.sessions[0].checkpoint()
    tell(cluster, restarts, (0, EVENT | BAD), (1, GOOD | {"size": "7.0"}), (1, EVENT | BAD))
    assert cluster.classes == {"good": 1, "bad": 1, "nameless": 2}


def test_a_restore_takes_the_digests_back():
    cluster = tell(Cluster(has_feedback=False), False, (0, EVENT | GOOD))
    earlier = cluster.sessions[0]._log.replica.export()
    session = tell(cluster, False, (0, EVENT | BAD)).sessions[0]
    restoring = session._log.replica.restoring(earlier, archive.loads(earlier))
    session._intake.kafka.committer.commit([session._log.message(*restoring)])
    for number in (0, 1):
        cluster.restart(number)
    assert cluster.classes == {"good": 1}
    assert tell(cluster, False, (1, EVENT | GOOD), (1, EVENT | BAD)).classes == {"good": 1, "bad": 1}


@either_way
@pytest.mark.parametrize("first", [EVENT, EVENT | GOOD])
@pytest.mark.parametrize("partition", [0, 1])
def test_an_erased_event_stays_erased_on_every_worker(restarts, first, partition):
    cluster = tell(Cluster(), restarts, (0, first), (1, ERASE), (partition, EVENT | GOOD), (partition, EVENT))
    assert cluster.classes == {} and cluster.holders == []
    assert tell(cluster, restarts, (partition, EVENT | BAD | {"size": 8})).classes == {"bad": 1}


@pytest.mark.parametrize("is_settled", [False, True])
@pytest.mark.parametrize("first", [(0, EVENT), (0, EVENT | GOOD), (1, EVENT)])
def test_an_id_that_is_used_again_after_an_erasure_from_elsewhere_outlasts_a_rebuild(first, is_settled):
    cluster = tell(Cluster(3), False, first)
    cluster.send(1, ERASE)
    for number in [1, 0, 1, 0, 0] + [2, 0, 1, 2] * is_settled:  # an erasure is open until all have heard it
        cluster.turn(number)
    cluster.send(0, EVENT | {"size": 8})
    cluster.turn(0)
    cluster.restart(0)
    assert cluster.rest().holders == [0]
    assert tell(cluster, False, (0, BAD)).classes == {"bad": 1} and mean(cluster, "bad") == 8
    assert tell(cluster, True, (1, ERASE)).classes == {} and cluster.holders == []


def test_an_event_that_was_erased_while_the_cluster_repartitioned_stays_erased():
    cluster = Cluster()
    cluster.send(0, EVENT)
    cluster.send(0, {"id": "kept", "size": 1})
    cluster.send(1, ERASE)
    cluster.kafka.commit_offsets({("in", 0): 2, ("in", 1): 1})  # all were copied, and the copies have been deleted
    session = cluster.sessions[0]
    forwarded = Lessons(offsets=[("in", 0, 2), ("in", 1, 1)], repartition={})
    session._intake.kafka.committer.commit([session._log.message(forwarded)])
    for number in (0, 1):
        cluster.restart(number)
    assert cluster.holders == [] and "kept" in cluster.sessions[0].pipeline.ledger.numbers


def test_a_worker_stops_reading_while_its_own_words_pile_up_behind_an_open_transaction(monkeypatch):
    monkeypatch.setattr("streamnb.deployment.cluster.exchange._UNHEARD_BYTES", 2000)
    monkeypatch.setattr("streamnb.transports.kafka.reader.READ_TIMEOUT_S", -1)
    cluster = Cluster()
    stuck = cluster.kafka.client().producer("stuck", 1000)
    stuck.begin()
    stuck.send("test-lessons", [(None, b"", ())])
    with pytest.raises(RecoverableError, match="no progress in reading 'test-lessons'"):
        for number in range(50):
            cluster.send(0, {"id": number, "size": 1, "label": "good"})
            cluster.turn(0)
    assert cluster.kafka.offsets["in", 0] == 5


def test_a_rebuild_that_reaches_a_repeat_but_not_its_erasure():
    others = [(0, {"id": number, "size": 1}) for number in range(10)]
    cluster = tell(Cluster(window=8), False, (0, EVENT), (0, ERASE), *others[:6], (0, EVENT), *others[6:])
    cluster.restart(0)
    assert cluster.holders == []


@either_way
@pytest.mark.parametrize("step", [1, -1])
def test_feedback_with_no_source_finds_a_cloud_event_on_another_worker(restarts, step):
    cluster = tell(Cluster(events=CLOUD), restarts, *[(0, from_line("/1", {"size": 1})), (1, GOOD)][::step])
    assert cluster.classes == {"good": 1}
    assert tell(cluster, restarts, (1, BAD)).classes == {"bad": 1}
    assert tell(cluster, restarts, (1, RETRACT)).classes == {}
    assert tell(cluster, restarts, (1, GOOD), (1, ERASE)).classes == {}
    assert not cluster.sessions[0].pipeline.ledger.namesakes and cluster.kafka.values("test-dead-letters") == []


@either_way
def test_two_sources_on_two_workers(restarts):
    events = [(0, from_line("/1", {"size": 1})), (1, from_line("/2", {"size": 2}))]
    cluster = tell(
        Cluster(events=CLOUD),
        restarts,
        *events,
        (1, GOOD | {"ce_source": "/1"}),
        (0, from_line("/2", BAD | {"id": None})),
    )
    assert cluster.classes == {"good": 1, "bad": 1} and (mean(cluster, "good"), mean(cluster, "bad")) == (1, 2)


@pytest.mark.parametrize("partition", [0, 1])
@pytest.mark.parametrize("correction", [BAD, BAD | {"ce_source": "/1"}])
def test_a_label_that_was_logged_with_no_source_can_be_corrected(partition, correction, monkeypatch):
    with monkeypatch.context() as as_in_format_2:
        as_in_format_2.setattr("streamnb.codecs.json_events.with_source", lambda key, _: key)
        cluster = tell(Cluster(events=CLOUD), False, (0, from_line("/1", {"size": 1, "label": "good"})))
    for number in (0, 1):
        cluster.restart(number)
    assert tell(cluster, True, (partition, correction)).classes == {"bad": 1}
