"""Repeats on a real broker, without feedback: one worker that is killed, and the cluster that takes over from it."""

from tests.support.commands import Process

PARTS = [{"id": f"p{number}", "size": number, "label": "good"} for number in range(90)]


def test_a_repeat_counts_once_through_a_replay_and_in_any_partition(deploy, cli):
    deployment = deploy(partitions=2, features={"size": "number"}, state={"checkpoint_seconds": 3600})
    run = "run", deployment.config, "--until-end", "--listen", "127.0.0.1:0"
    deployment.send(PARTS[:40], partition=0)
    with Process(deployment.directory, "run", deployment.config) as worker:
        worker.ready().holds(40)
    deployment.send(PARTS[20:60], partition=1)
    assert "20 learned, 20 ignored; the model holds 60 labels" in cli(*run).err
    deployment.configure(kafka={"cluster": True})
    for partition in (0, 1):
        deployment.send(PARTS, partition=partition)
        assert "the model holds 90 labels" in cli(*run).err
