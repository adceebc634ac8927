"""A broker answers "not me" for a moment after a topic or its coordinator is created. Commands must sit that out."""

from contextlib import closing
from uuid import uuid4

from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import make_client
from streamnb.transports.kafka.settings import KafkaSettings


def test_a_new_topics_offsets_can_be_asked_for_at_once(broker, client):
    table = {"bootstrap_servers": broker.bootstrap, "input_topics": ["in"], "output_topic": "out", "client": client}
    settings = KafkaSettings.read(table)
    with closing(topics.connect(make_client(settings), settings)) as admin:
        for ask in (admin.starts, admin.ends):
            name = f"t{uuid4().hex[:10]}"
            partitions = topics.partitions_of({name: topics.ensure(admin, name, 60)})  # so many take a while to open
            assert ask(partitions) == dict.fromkeys(partitions, 0)
            assert (admin.members(name), admin.group_offsets(name)) == (0, {})
