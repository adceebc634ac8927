"""A new feature type is one file and one line of the registry."""

from pathlib import Path

import pytest

from streamnb.config import load_config
from streamnb.model.features.feature_types import TYPES
from streamnb.server.live_page import LivePage
from streamnb.worker.local_state import LocalState
from streamnb.worker.recent import Recent
from streamnb.worker.status import Status
from tests.model.toy_feature import WeekdayOptions
from tests.support.commands import write_config, write_events

MONDAY, FRIDAY = "2024-01-01", "2024-01-05"


@pytest.mark.parametrize("method", ["weighted", "textbook"])
def test_a_toy_type_works_everywhere(cli, monkeypatch, method):
    monkeypatch.setitem(TYPES, "weekday", WeekdayOptions)
    tables = {"model": {"method": method}, "feedback": {}, "output": {"explain": 1}}
    config = write_config("line.toml", features={"made": "weekday", "size": "number"}, **tables)
    history = [{"id": n, "made": (MONDAY, FRIDAY)[n % 2], "label": ("bad", "good")[n % 2]} for n in range(20)]
    first = cli("run", config, "--input", write_events("first.jsonl", [*history, {"id": "x", "made": "soon"}]))
    assert "'made' must be a date, not 'soon'" in first.err

    later = [{"id": 0, "retract": True}, {"id": "asked", "made": MONDAY}]  # from the checkpoint
    (answer,) = cli("run", config, "--input", write_events("later.jsonl", later)).lines
    (reason,) = answer["because"]
    assert answer["prediction"] == "bad" and (reason["feature"], reason["value"]) == ("made", MONDAY)
    assert cli("inspect", config, "--json").json["features"]["made"]["classes"]["bad"] == {
        "busiest": "Monday",
        "count": 9,
    }
    assert "busiest Friday, count 10" in cli("inspect", config).out
    assert {each["made"] for each in cli("sample", config, "--class", "good").lines} == {FRIDAY}

    status = Status("line")
    status.ready, status.recent = True, Recent()
    local = LocalState(load_config(Path(config)), status)
    local.load()
    status.publish(local.pipeline)
    local.store.close()
    assert b"<bdi>made</bdi>" in LivePage(status).render(None)
