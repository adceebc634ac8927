"""Brokers are killed in mid-stream, under workers that have only the documented ACLs."""

from contextlib import ExitStack

import pytest

from tests.cluster.permissions import documented_acls
from tests.support.commands import side_by_side
from tests.support.live_stream import MODES, LiveStream


def roles(kafka, deployment):
    """The nodes that hold each role now."""
    topics = [deployment.input, deployment.output]
    if deployment.tables["kafka"].get("cluster"):
        topics.append(f"{deployment.name}-lessons")
    found = {f"leader of {topic}": kafka.leaders(topic) for topic in topics}
    return found | {f"coordinator of {deployment.name}": {kafka.transaction_coordinator(deployment.name)}}


@pytest.mark.gate(client="kafka-python")
def test_nothing_is_lost_or_doubled_when_leaders_and_coordinators_die(kafka, deploy_with, client):
    """Every mode runs at once. Nodes are killed, one at a time, until each deployment has lost each role."""
    deployments = [deploy_with(client, 3, kafka=settings) for settings in MODES.values()]
    with ExitStack() as running:

        def start(deployment):
            acls = documented_acls(deployment.name, deployment.tables["kafka"])
            kafka.grant_only(deployment.name, acls)
            stream = running.enter_context(LiveStream(deployment, tick_seconds=0.1, rate=40))
            created = [acl.name for acl in acls if acl.operation == "Create"]
            assert {topic: deployment.replicas(topic) for topic in created} == dict.fromkeys(created, 3)
            return stream

        streams = side_by_side(start, deployments)
        lost = set()
        while spared := {
            role: nodes for each in deployments for role, nodes in roles(kafka, each).items() if role not in lost
        }:
            kafka.mend()
            victim = max(kafka.nodes, key=lambda node: sum(node in nodes for nodes in spared.values()))
            lost |= {role for each in deployments for role, nodes in roles(kafka, each).items() if victim in nodes}
            victim.kill()
            side_by_side(LiveStream.catch_up, streams)  # while the node is still down
        side_by_side(LiveStream.finish, streams)
