"""Repeats on a real broker, for one worker and for a cluster."""

import pytest

from tests.support.commands import write_events

PARTS = [{"id": f"p{number}", "size": number, "label": "good"} for number in range(90)]


def test_a_repeat_counts_once_through_a_replay_and_in_any_partition(deploy, cli):
    deployment = deploy(partitions=2, features={"size": "number"}, state={"checkpoint_seconds": 3600})
    run = "run", deployment.config, "--until-end", "--listen", "127.0.0.1:0"
    deployment.send(PARTS[:40], partition=0)
    with deployment.start() as worker:
        worker.ready().holds(40)
    deployment.send(PARTS[20:60], partition=1)
    assert "20 learned, 20 ignored; the model holds 60 labels" in cli(*run).err
    deployment.configure(kafka={"cluster": True})
    for partition in (0, 1):
        deployment.send(PARTS, partition=partition)
        assert "the model holds 90 labels" in cli(*run).err


@pytest.mark.parametrize("cluster", [False, True])
def test_an_export_that_is_sent_again_undoes_no_correction_and_no_erasure(deploy, cli, cluster):
    def send(records):
        cli("send", deployment.config, write_events("export.jsonl", records))
        cli("run", deployment.config, "--until-end", "--listen", "127.0.0.1:0")

    deployment = deploy(features={"size": "number"}, feedback={}, kafka={"cluster": cluster})
    send([{"id": "p0", "size": 0}, *PARTS[:3], {"id": "p0", "label": "bad"}, {"id": "p1", "erase": True}])
    send(PARTS[:4])
    assert cli("inspect", deployment.config, "--json").json["classes"] == {"good": 2, "bad": 1}
