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

        coordinator = kafka.transaction_coordinator(deployment.name)
        for topic in (deployment.input, deployment.output):
            assert coordinator in [kafka.leader(topic, partition) for partition in range(3)], "it is a leader too"
        coordinator.kill()
        stream.catch_up()

        if mode == "cluster":  # in one mode only, since each failover takes most of a minute
            kafka.mend()
            kafka.leader(f"{deployment.name}-lessons").kill()
            stream.catch_up()
        stream.finish()
