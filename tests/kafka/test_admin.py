"""A broker answers "not me" for a moment after it starts or creates a topic. Commands must sit that out."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace
from unittest.mock import Mock
from uuid import uuid4

import pytest
from confluent_kafka import OFFSET_INVALID, TopicPartition
from confluent_kafka.admin import OffsetSpec

from streamnb.config import load_config
from streamnb.errors import StreamnbError
from streamnb.transports.kafka import confluent, topics
from streamnb.transports.kafka.client import RecoverableError, TopicInfo
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from tests.kafka.test_worker import RUN, SIZE
from tests.support.commands import wait_for


@pytest.fixture
def admin(broker, client):
    table = {"bootstrap_servers": broker.bootstrap, "input_topics": ["in"], "output_topic": "out", "client": client}
    settings = KafkaSettings.read(table)
    with closing(topics.connect(make_client(settings, "test"), settings)) as connected:
        yield connected


def test_a_new_topic_is_returned_only_once_its_leaders_answer(admin, deploy):
    onlooker, name = deploy().admin, f"t{uuid4().hex[:10]}"
    topics.ensure(admin, name, 100)  # so many take a while to open
    asked = onlooker.list_offsets({TopicPartition(name, number): OffsetSpec.latest() for number in range(100)})
    assert [answer.result().offset for answer in asked.values()] == [0] * 100


def test_an_added_partitions_offsets_can_be_asked_for_once_it_is_described(admin, deploy):
    """librdkafka looks for leaders only in the metadata that it has, so describing a topic must renew that."""
    deployment = deploy()
    first, added = (deployment.input, 0), (deployment.input, 1)
    assert admin.ends([first]) == {first: 0}
    deployment.add_partition(deployment.input)
    assert admin.topics([deployment.input])[deployment.input].partitions == 2
    assert admin.ends([first, added]) == {first: 0, added: 0}


def test_a_new_topics_offsets_can_be_asked_for_at_once(admin):
    for ask in (admin.starts, admin.ends):
        name = f"t{uuid4().hex[:10]}"
        admin.create(name, 60, {}, 1)
        partitions = topics.partitions_of(admin.topics([name]))
        assert ask(partitions) == dict.fromkeys(partitions, 0)
        assert admin.members(name) == 0
        assert admin.group_offsets(name, partitions) == {}


def test_a_topic_is_created_without_the_optional_settings_that_the_broker_refuses(admin):
    name = f"t{uuid4().hex[:10]}"
    topics.ensure(admin, name, 2, {"cleanup.policy": "compact"}, optional={"segment.bytes": "1"})
    assert admin.settings(name)["cleanup.policy"] == "compact"


def test_a_topic_that_cannot_be_created_is_spelled_out(admin):
    command = "--topic refused --replication-factor 1 --partitions 2 --config segment.bytes=1$"
    with pytest.raises(StreamnbError, match=command):
        topics.ensure(admin, "refused", 2, {"segment.bytes": "1"}, optional={"segment.ms": "600000"})


def test_the_brokers_own_defaults_can_be_read(admin):
    assert admin.broker_settings(min(admin.brokers()))["default.replication.factor"].isdigit()


@pytest.mark.parametrize(
    ("brokers", "defaults", "chosen", "replicas", "settings"),
    [
        (2, {}, None, 2, {}),
        (6, {}, None, 3, {"min.insync.replicas": "2"}),
        (6, {"default.replication.factor": "5", "min.insync.replicas": "3"}, None, 5, {}),
        (3, {"default.replication.factor": "3", "min.insync.replicas": "2"}, 1, 1, {"min.insync.replicas": "1"}),
    ],
)
def test_a_new_topic_is_no_weaker_than_the_brokers_default(brokers, defaults, chosen, replicas, settings):
    admin = Mock()
    admin.topics.side_effect = [{}, {"new": TopicInfo("", 1)}]
    admin.brokers.return_value = dict.fromkeys(range(brokers))
    admin.broker_settings.return_value = defaults
    topics.ensure(admin, "new", 1, replicas=chosen)
    admin.create.assert_called_once_with("new", 1, settings, replicas)


def test_a_groups_offsets_are_right_or_refused_all_through_a_broker_restart(broker, deploy, cli):
    if not broker.can_restart:
        pytest.skip("the given broker is not ours to restart")
    deployment = deploy(partitions=2, **SIZE)
    deployment.send([{"size": 1}] * 3, partition=1)
    cli("run", deployment.config, *RUN)
    client, partition = make_client(load_config(deployment.config).kafka, deployment.name), (deployment.input, 1)
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.01):
            with suppress(RecoverableError), closing(client.admin()) as admin:
                while not done.wait(0.01):
                    answers.append(admin.group_offsets(deployment.name, [partition]))

    with ThreadPoolExecutor() as pool:
        asking = pool.submit(keep_asking)
        try:
            wait_for(lambda: answers or asking.done(), "an answer")
            deployment.restart_broker([])
            before = len(answers)
            wait_for(lambda: len(answers) > before or asking.done(), "an answer after the restart")
        finally:
            done.set()
    asking.result()
    assert answers == [{partition: 3}] * len(answers)


def test_a_timeout_that_librdkafka_reports_as_an_offset_is_not_taken_for_one():
    future = SimpleNamespace(result=lambda timeout: SimpleNamespace(offset=OFFSET_INVALID))
    admin = confluent._Admin(Mock(list_offsets=Mock(return_value={TopicPartition("in", 0): future})), {})
    with pytest.raises(RecoverableError, match="no answer"):
        admin.ends([("in", 0)])
