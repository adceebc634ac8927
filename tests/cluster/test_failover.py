"""Brokers are killed in mid-stream, under workers that have only the documented ACLs."""

import pytest

from tests.cluster.permissions import documented_acls
from tests.support.live_stream import MODES, LiveStream


@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_lost_or_doubled_when_a_leader_and_the_coordinator_die(kafka, deploy, mode):
    deployment = deploy(partitions=3, kafka=MODES[mode])
    acls = documented_acls(deployment.name, deployment.tables["kafka"])
    kafka.grant_only(deployment.name, acls)
    with LiveStream(deployment) as stream:
        created = [acl.name for acl in acls if acl.operation == "Create"]
        assert {topic: deployment.replicas(topic) for topic in created} == dict.fromkeys(created, 3)

        # Each node leads a partition of the input and one of the output. In a cluster, this one also leads the log.
        kafka.leader(deployment.output if mode == "single" else f"{deployment.name}-lessons").kill()
        stream.catch_up()
        kafka.mend()

        stream.wait_until_ready()
        kafka.transaction_coordinator(deployment.name).kill()
        stream.catch_up()
        stream.finish()
