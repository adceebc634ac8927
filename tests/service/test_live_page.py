"""What the status page works out on its own thread, from a summary that lags behind the stream."""

import random
from contextlib import nullcontext
from unittest.mock import Mock

from streamnb.server.live_page import LivePage
from streamnb.worker.recent import RecentAlert
from streamnb.worker.status import Status
from streamnb.worker.summary import summarise
from tests.support.pipelines import Driven


def test_an_alert_that_is_newer_than_the_summary_still_gets_its_usual_range():
    run = Driven(features={"size": "number"}, alert={"class": "bad", "threshold": 0.7})
    status = Mock(summary=summarise(run.pipeline, Status("test").activity))
    status.visiting = lambda timeout: nullcontext(run.pipeline)
    rng = random.Random(0)
    run.feed([{"size": rng.gauss(4 * bad, 1), "label": "bad" if bad else "fine"} for bad in [0, 0, 0, 1] * 150])
    alert = RecentAlert(1, 0.0, "part", "part", {}, [], b'{"size": 5.5}')
    status.recent.alerts.return_value = [alert]
    LivePage(status).follow()
    assert alert.reasons[0].startswith("size 5.5, high (usually")
