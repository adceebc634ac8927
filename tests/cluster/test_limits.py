"""What a cluster's operators impose: quotas, replication and ACLs."""

import re
from uuid import uuid4

from confluent_kafka.admin import ConfigResource

from tests.cluster.permissions import documented_acls
from tests.support.commands import side_by_side, write_events
from tests.support.deployment import CLIENTS

SIZE = {"features": {"size": "number"}}


def setting(deployment, topic, name):
    (future,) = deployment.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return future.result()[name].value


def test_a_backlog_gets_through_a_producer_quota(kafka, deploy_with, client):
    """20 MB, as predictions or as lessons: in one transaction it would outlast the timeout."""
    count = 5000

    def check(cluster):
        tables = {"output": {"labeled": not cluster, "copy": ["text"]}, "kafka": {"cluster": cluster}}
        deployment = deploy_with(client, features={"text": "text"}, **tables)
        deployment.set_properties({"transaction.timeout.ms": 4000})
        kafka.set_quota(deployment.name, producer_byte_rate=2**20)
        deployment.send({"id": number, "text": "wordy " * 680, "label": number % 2} for number in range(count))
        with deployment.start() as worker:
            worker.until(lambda: deployment.committed() == count, "the backlog", 300)
            worker.holds(count)
        if not cluster:
            assert deployment.predicted() == dict.fromkeys(range(count), 1)

    side_by_side(check, [False, True])


def test_new_topics_are_replicated_and_weak_ones_are_named(deploy):
    deployment = deploy(**SIZE, kafka={"cluster": True})
    deployment.create(deployment.dead, replicas=1)
    deployment.create(deployment.output, **{"min.insync.replicas": "1"})
    log = deployment.drain().err
    assert f"{deployment.dead!r} has 1 replica" in log
    assert f"{deployment.output!r} has min.insync.replicas = 1" in log
    for topic in (f"{deployment.name}-lessons", f"{deployment.name}-checkpoints"):
        assert deployment.replicas(topic) == 3
        assert setting(deployment, topic, "min.insync.replicas") == "2"
        assert repr(topic) not in log


def test_the_replication_factor_can_be_chosen(deploy):
    deployment = deploy(**SIZE, kafka={"cluster": True, "replication_factor": 2})
    assert "replica" not in deployment.drain().err
    for topic in (deployment.output, deployment.dead, f"{deployment.name}-lessons", f"{deployment.name}-checkpoints"):
        assert deployment.replicas(topic) == 2
    deployment.configure(kafka={"replication_factor": 4, "output_topic": f"{deployment.name}-other"})
    assert "--replication-factor 4" in deployment.drain(code=1).err


def test_send_waits_for_its_new_topic_to_reach_every_broker(deploy, cli):
    deployment = deploy(**SIZE)
    events = write_events("events.jsonl", [{"id": 1, "size": 1}])
    for _ in range(25):
        topic = f"{deployment.name}-{uuid4().hex}"
        cli("send", deployment.config, events, "--topic", topic)
    assert deployment.replicas(topic) == 3


def test_an_acl_that_is_revoked_in_mid_run_is_named(kafka, deploy_with):
    side_by_side(lambda client: revoke_each_in_turn(kafka, deploy_with(client, **SIZE)), CLIENTS)


def revoke_each_in_turn(kafka, deployment):
    acls = documented_acls(deployment.name, deployment.tables["kafka"])
    kafka.grant_only(deployment.name, acls)
    revoked = [acl for acl in acls if acl.operation != "Create" and acl.name != deployment.dead]
    for number, acl in enumerate(revoked):
        with deployment.start() as worker:
            worker.ready()
            kafka.revoke(deployment.name, [acl])
            deployment.send([{"id": number, "size": 1}])
            assert worker.wait() == 1
            last_line = worker.log.splitlines()[-1]
            assert acl.name in last_line and re.search(rf"\b{acl.operation}\b", last_line), acl
        kafka.grant(deployment.name, [acl])
    deployment.drain()
    assert deployment.predicted() == dict.fromkeys(range(len(revoked)), 1)
