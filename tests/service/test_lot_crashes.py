"""Pieces and verdicts on lots, with a kill at one step after another. The other crash tests lend their rigs."""

import pytest

from tests.service import test_cluster_crashes as cluster
from tests.service import test_crashes as single
from tests.service.test_cluster_crashes import _small_and_timeless  # noqa: F401
from tests.support.commands import as_bytes
from tests.support.fuse import Fuse
from tests.support.traffic import TEXTBOOK, Traffic

pytestmark = pytest.mark.slow
LOTS = {"lot": "lot", "lot_verdict": "all"}


def stream(traffic, rng, events):
    """Lot 0 is corrected, lot 1 is judged before its parts come, and lot 2's verdict is retracted."""
    parts = [traffic.event() | {"lot": number % 3} for number in range(events)]
    early, good, bad = ({"lot": lot, "label": label} for lot, label in ((1, "good"), (0, "good"), (0, "bad")))
    yield from (b"{broken", as_bytes(early))
    yield from ({name: part[name] for name in ("id", "lot", "note", "shift")} for part in parts)
    yield from (as_bytes(good), as_bytes(good | {"lot": 2}), {"id": parts[0]["id"], "label": "good"})
    yield from ({name: part[name] for name in ("id", "size")} for part in parts)
    yield from (as_bytes(bad), as_bytes({"lot": 2, "retract": True}))
    for part in parts:
        traffic.unlabeled[part["id"]] = 2
        if part["lot"] < 2:
            traffic.final[part["id"]] = part, "good" if part["lot"] or part is parts[0] else "bad"


@pytest.fixture(autouse=True)
def _in_small_portions(monkeypatch):
    monkeypatch.setattr("streamnb.pipeline.join.feedback_join._MOST_OPS", 2)


def test_one_worker(monkeypatch):
    monkeypatch.setattr(single, "TABLES", single.TABLES | {"feedback": single.TABLES["feedback"] | LOTS})
    monkeypatch.setattr(Traffic, "records", lambda self, count: list(stream(self, None, (count - 6) // 2))[1:])
    single.check_exactly_once(1, undisturbed := Fuse())
    for step in range(1, len(undisturbed.steps) + 1, 3):
        single.check_exactly_once(1, Fuse([step]))


def test_a_cluster(monkeypatch):
    monkeypatch.setattr(cluster, "TEXTBOOK", TEXTBOOK | {"feedback": LOTS})
    monkeypatch.setattr(cluster, "stream", stream)
    cluster.Scenario("keyed", 1, undisturbed := Fuse()).run().check()
    for step in range(1, len(undisturbed.steps) + 1):
        print(f"killed at step {step} of {len(undisturbed.steps)}")
        cluster.Scenario("keyed", 1, Fuse([step])).run().check()
