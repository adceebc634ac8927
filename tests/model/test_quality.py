"""The default method on public data. `make bench-quality` has the peers, and the streams that are too slow for here."""

import pytest

from benchmarks import scenarios
from benchmarks.streams import ABSENT, DATA, STREAMS, TARGETS

pytestmark = pytest.mark.skipif(not DATA.exists(), reason=ABSENT)


@pytest.mark.parametrize("name", ["sms-spam", "youtube-spam", "ai4i2020", "steel-plates", "bananas", "chess"])
def test_log_loss(name):
    events = STREAMS[name].events()
    assert scenarios.evaluated(STREAMS[name].config(events), events, skip=0.1).figures["log_loss"] <= TARGETS[name]


@pytest.mark.parametrize("scenario", [scenarios.spam_under_pressure, scenarios.groups])
def test_scenario(scenario):
    assert [result for result in scenario() if result.is_missed] == []
