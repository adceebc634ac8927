"""The inbox topic: one more input, for the records that the API and `erase` send. Users' topics are never written to.

It is only created when something is to be sent, so that a deployment which sends nothing needs no right to it. A
worker that could use one keeps looking for it.
"""

import math
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby

from streamnb.config import Config
from streamnb.deployment.internal_topics import RETAINED
from streamnb.errors import EventError
from streamnb.records import Submitted
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import Admin, Client, Denied, TopicInfo
from streamnb.transports.kafka.delivery import Committer, Sending
from streamnb.transports.kafka.kafka_settings import KafkaSettings

_LOOK_EVERY_SECONDS = 2.0
_AFTER_DENIAL_SECONDS = 60.0  # each denial is a line in the broker's log


def ensure_inbox(admin: Admin, settings: KafkaSettings, name: str) -> TopicInfo:
    """It is created with as many partitions as the input, so that a cluster's workers share it alike."""
    wanted = max(each.partitions for each in topics.require(admin, settings.input_topics).values())
    topic = settings.inbox_topic(name)
    return topics.ensure(admin, topic, wanted, RETAINED.essential, RETAINED.optional, settings.replication_factor)


class InboxWatch:
    def __init__(self, admin: Admin, settings: KafkaSettings, config: Config) -> None:
        self._admin = admin
        self._settings = settings
        self._name = config.name
        self.topic = settings.inbox_topic(config.name)
        self.is_needed = bool(config.http and config.http.api)
        self._next_look = 0.0

    def find(self) -> topics.Topics:
        """The inbox, if there is one or there has to be. Each watch returns it once."""
        if self._next_look < math.inf and (self.is_needed or self._has_appeared()):
            self._next_look = math.inf
            return {self.topic: ensure_inbox(self._admin, self._settings, self._name)}
        return {}

    def _has_appeared(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_EVERY_SECONDS
        try:
            return bool(self._admin.topics([self.topic]))
        except Denied:
            self._next_look = time.monotonic() + _AFTER_DENIAL_SECONDS
            return False


class KafkaInbox:
    """For one thread at a time. It connects when it is first used, and again after a failure."""

    def __init__(self, client: Client, settings: KafkaSettings, name: str) -> None:
        self._client = client
        self._settings = settings
        self._name = name
        self._topic = settings.inbox_topic(name)
        self._committer: Committer | None = None
        self._partitions = 1
        self._room = 0

    def check(self, records: Sequence[Submitted]) -> None:
        self._connected()
        if any(len(record.key or b"") + len(record.value) > self._room for record in records):
            raise EventError("too_large", f"a record is over the {self._room:,} bytes that {self._topic!r} takes")

    def append(self, records: Sequence[Submitted]) -> None:
        """Returns once every in-sync replica has them. After an error, some of them may be there."""
        committer = self._connected()
        sendings = [
            Sending(self._topic, [(record.key, record.value, ()) for record in run], partition)
            for partition, run in groupby(records, self._partition)
        ]
        try:
            committer.commit(sendings)
        except BaseException:
            self.close()
            raise

    def probe(self, size: int) -> None:
        self._connected()

    def close(self) -> None:
        committer, self._committer = self._committer, None
        if committer:
            committer.close()

    def _partition(self, record: Submitted) -> int | None:
        """Records with no id stay together, and so in their order."""
        if record.partition is None:
            return None if record.key else 0
        return record.partition % self._partitions

    def _connected(self) -> Committer:
        if self._committer is None:
            with closing(topics.connect(self._client, self._settings)) as admin:
                self._partitions = ensure_inbox(admin, self._settings, self._name).partitions
                self._room = topics.room(admin, self._topic, self._settings)
            self._committer = Committer(self._client, None, self._room)
        return self._committer
