"""What a cluster knows of an id must outlast its workers, and must not pass to another event. No broker is needed."""

import pytest

from tests.service.test_cluster_feedback import BAD, ERASE, EVENT, GOOD, RETRACT, Cluster, _timeless  # noqa: F401
from tests.service.test_cluster_repeats import either_way, mean, tell
from tests.support.commands import as_bytes

WEIGHTED = {"label_weight": "w"}
AT_ZERO = GOOD | {"id": "other", "size": 0}  # beside it, the mean size shows a label's weight
OTHER_SIZE = EVENT | {"size": 9}


def test_an_id_that_is_used_again_does_not_inherit_a_label():
    cluster = tell(Cluster(window=4), False, (0, EVENT | GOOD))
    for record in [*({"id": number, "size": 1} for number in range(6)), OTHER_SIZE]:
        cluster.send(0, record)
    cluster.rest().restart(0)
    assert tell(cluster, False, (0, BAD)).classes == {"good": 1, "bad": 1}


@either_way
@pytest.mark.parametrize("partition", [0, 1])
def test_an_erased_id_may_be_used_again(restarts, partition):
    cluster = tell(Cluster(), restarts, (0, EVENT), (partition, ERASE), (0, OTHER_SIZE), (0, BAD))
    assert cluster.classes == {"bad": 1} and mean(cluster, "bad") == 9


def test_an_erasure_that_is_not_settled_spares_an_event_that_was_sent_after_it():
    cluster = Cluster(3)
    cluster.send(1, ERASE)
    cluster.turn(1)
    cluster.turn(0)
    cluster.send(0, EVENT)
    for _ in range(3):
        cluster.turn(0)
    assert tell(cluster, False, (0, GOOD)).classes == {"good": 1}


@either_way
@pytest.mark.parametrize("again", [(1, GOOD), (0, GOOD | {"label": "Good"})])
def test_a_waiting_label_keeps_its_weight_when_it_comes_again(restarts, again):
    cluster = tell(Cluster(events=WEIGHTED), restarts, (0, AT_ZERO), (1, GOOD | {"w": 3}), again, (0, EVENT))
    assert mean(cluster, "good") == pytest.approx(7 * 3 / 4)


def test_of_two_rivals_that_differ_only_in_weight_the_later_stands():
    cluster = Cluster(events=WEIGHTED)
    cluster.send(0, EVENT | GOOD | {"w": 2})
    cluster.send(1, EVENT | GOOD | {"w": 3})
    cluster.turn(0, 1)
    assert mean(tell(cluster, False, (0, AT_ZERO)), "good") == pytest.approx(7 * 3 / 4)


def test_a_waiting_label_still_gives_up_after_a_restart():
    cluster = tell(Cluster(wait=2), True, (1, GOOD))
    tell(cluster, False, *((1, {"id": number, "size": 1}) for number in range(3)))
    assert cluster.kafka.values("test-dead-letters") == [as_bytes(GOOD)]


def test_after_a_restart_a_label_is_taken_from_the_version_that_it_was_given_for():
    steps = [AT_ZERO | {"size": 1}, EVENT, OTHER_SIZE, GOOD, EVENT | {"size": 20}, RETRACT]
    cluster = tell(Cluster(on_repeat="replace"), True, *((0, each) for each in steps))
    assert cluster.classes == {"good": 1} and mean(cluster, "good") == pytest.approx(1)
