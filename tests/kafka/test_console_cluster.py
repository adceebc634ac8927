"""The console on a real broker, as one worker and as a cluster, across kills."""

from contextlib import ExitStack

import pytest

from tests.support import forum
from tests.support.console_api import event, every, ids, label, read, undo
from tests.support.deployment import Deployment
from tests.support.live_stream import MODES


@pytest.mark.parametrize(
    ("mode", "client"), [("single", "kafka-python"), ("cluster", "kafka-python"), ("cluster", "confluent")]
)
def test_any_worker_lists_every_alert_and_takes_labels(broker, tmp_path, mode, client):
    tables = forum.TABLES | {"review": {"budget": 0.3}, "state": {"checkpoint_seconds": 3600}}
    deployment = Deployment(broker, tmp_path, client, 2, kafka=MODES[mode], **tables)
    deployment.send(forum.comments(200))
    with ExitStack() as stack:
        workers = [stack.enter_context(deployment.start()).ready() for _ in range(1 if mode == "single" else 2)]

        def all_say(ask, expected):
            for worker in workers:
                worker.until(lambda: ask(worker) == expected, f"{expected}")  # noqa: B023

        all_say(lambda worker: worker.metric("model_labels"), 200)
        deployment.send([*forum.comments(60, 1, labeled=False, prefix="n")])
        deployment.send([{"id": "q-170", "author": "Quentin", "text": "win free cash prize zorblax"}])
        workers[0].until(lambda: len(deployment.predictions()) == 61, "the predictions")
        alerts = sorted(each["id"] for each in deployment.predictions() if each["alert"])
        chosen = sorted(each["id"] for each in deployment.predictions() if each.get("review"))
        all_say(lambda worker: sorted(ids(worker, "/v1/alerts?limit=5")), alerts)
        all_say(lambda worker: sorted(each["id"] for each in read(worker, "/v1/review")), chosen)
        receipt = label(workers[0], list="alerts", label="spam", by="ann")
        assert receipt["learned"] == len(alerts) > 10 and chosen and "q-170" in alerts
        listed = every(workers[0], "/v1/alerts")
        workers[0].kill()
        workers[0] = stack.enter_context(deployment.start()).ready()
        all_say(lambda worker: every(worker, "/v1/alerts"), listed)
        all_say(lambda worker: worker.metric("model_labels"), 200 + len(alerts))
        all_say(lambda worker: [each["by"] for each in event(worker, alerts[0])["labels"]], ["ann"])
        deployment.command("erase", "--where", "author=Quentin")
        all_say(lambda worker: (ids(worker, "/v1/alerts?q=zorblax"), worker.get("/v1/events/q-170")[0]), ([], 404))
        assert undo(workers[-1], receipt)["learned"] == len(alerts) - 1
        all_say(lambda worker: (worker.metric("model_labels"), ids(worker, "/v1/alerts?labeled=true")), (200, []))
