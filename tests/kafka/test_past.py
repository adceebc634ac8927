"""Tags, history, counts and episodes on a real broker, through kills and changes of owner."""

import signal

import pytest

from streamnb.config import load_config
from tests.support import plant
from tests.support.commands import wait_for
from tests.support.deployment import CLIENTS, Deployment
from tests.support.pipelines import Driven


@pytest.mark.gate(client="kafka-python", cluster=True)
@pytest.mark.parametrize(("client", "cluster"), [("kafka-python", False), *((client, True) for client in CLIENTS)])
def test_the_results_are_those_of_an_undisturbed_run(broker, tmp_path, client, cluster):
    deployment = Deployment(broker, tmp_path, client, 3, kafka={"cluster": cluster}, **plant.TABLES)
    pages = f"{deployment.name}-pages"
    deployment.configure(episodes={"topic": pages})
    stream, clean, sent = plant.Plant(machines=5), Driven(**plant.TABLES), 0

    def send(periods):
        nonlocal sent
        for key, record in stream.records(periods):
            deployment.enqueue([record], key=key)
            clean.feed([record])
            sent += 1
        deployment.send([])

    def catch_up():
        wait_for(lambda: deployment.committed() >= sent, "the workers to catch up", pause=0.3)

    with deployment.start() as first:
        send(150)
        catch_up()
        send(100)
        first.signal(signal.SIGKILL)
    with deployment.start() as second:
        send(100)
        catch_up()
        if cluster:
            with deployment.start():
                send(100)
                catch_up()
                send(50)
                second.signal(signal.SIGKILL)
                send(50)
                catch_up()
    send(50)
    deployment.drain()
    lines = [message.value() for message in deployment.messages(deployment.output)]
    assert plant.facts(lines) == plant.facts(clean.output.splitlines())
    assert plant.episodes([message.value() for message in deployment.messages(pages)]) == plant.episodes(clean.episodes)
    assert list(deployment.messages(deployment.dead)) == []
    wanted = plant.taught(clean.pipeline.ledger.store)
    assert plant.taught_under(load_config(deployment.config)) == wanted and len(wanted) == len(stream.labels)
    deployment.command("retrain")
    assert plant.taught_under(load_config(deployment.config)) == wanted
