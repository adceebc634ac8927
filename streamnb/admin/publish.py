"""Events from a file to an input topic. Bad JSON goes too, so that the worker dead-letters it like any other."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import groupby

from streamnb.codecs.json_events import JsonCodec
from streamnb.config import Config
from streamnb.deployment.interface import broker_errors
from streamnb.deployment.kafka_connections import kafka_settings
from streamnb.deployment.portions import in_portions
from streamnb.records import FILE_HEADER, Batch
from streamnb.schema.values import as_text
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import Message
from streamnb.transports.kafka.delivery import Committer, Sending
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.sizes import MIB, on_the_wire

log = logging.getLogger("streamnb")
_FLUSH_BYTES = 2 * MIB  # little enough to pass a quota within the timeout


def publish(config: Config, batches: Iterable[Batch], topic: str, partitions: int | None) -> tuple[int, int]:
    """Returns how many events were sent, and how many could not be."""
    settings = kafka_settings(config)
    codec = JsonCodec(config.spec.new_fields(), config.events, config.limits)
    client = make_client(settings, config.name)
    read = sent = 0

    with broker_errors(), closing(topics.connect(client, settings)) as admin:
        count = topics.ensure(admin, topic, partitions or -1, replicas=settings.replication_factor).partitions
        room = topics.room(admin, topic, settings)
        with closing(Committer(client, None, room)) as committer:
            for number, batch in enumerate(batches):
                decoded = codec.decode(batch)
                keys = map(_key, decoded.events.values(config.events.id_field))
                headers = [[FILE_HEADER] if label and batch.is_from_a_file else [] for label in decoded.labels]
                messages: list[Message] = list(zip(keys, batch.values, headers))
                for portion in in_portions(_sendable(messages, batch, room), on_the_wire, _FLUSH_BYTES):
                    committer.commit(_routed(portion, topic, keyless_partition=number % count))
                    sent += len(portion)
                read += len(messages)
    return sent, read - sent


def _key(identifier: object) -> bytes | None:
    with suppress(ValueError):
        return (as_text(identifier) or "").encode() or None
    return None


def _sendable(messages: list[Message], batch: Batch, room: int) -> Iterator[Message]:
    for row, message in enumerate(messages):
        if row in batch.faults:
            log.warning("line %d was not sent: %s", batch.record(row).offset, batch.faults[row][1])
        elif on_the_wire(message) > room:
            log.warning("line %d was not sent: it is over the limit of %s bytes", batch.record(row).offset, f"{room:,}")
        else:
            yield message


def _routed(messages: list[Message], topic: str, keyless_partition: int) -> Iterator[Sending]:
    """Events with no id stay together, and so in their order."""
    for is_keyless, run in groupby(messages, lambda message: message[0] is None):
        yield Sending(topic, list(run), keyless_partition if is_keyless else None)
