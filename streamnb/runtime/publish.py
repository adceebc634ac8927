"""Events from a file to an input topic. Bad JSON goes too, so that the worker dead-letters it like any other."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import groupby

from streamnb.config import Config
from streamnb.errors import EventError
from streamnb.model.fields import Fields
from streamnb.model.names import as_text
from streamnb.pipeline.parse import parse_one
from streamnb.records import Batch
from streamnb.runtime.connections import kafka_settings
from streamnb.runtime.models import broker_errors
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import Message, make_client
from streamnb.transports.kafka.delivery import Committer, Sending, size

log = logging.getLogger("streamnb")


def publish(config: Config, batches: Iterable[Batch], topic: str, partitions: int | None) -> tuple[int, int]:
    """Returns how many events were sent, and how many could not be."""
    settings, fields = kafka_settings(config), Fields(config)
    client, sent, unsent = make_client(settings), 0, 0

    def key_of(value: bytes) -> bytes | None:
        with suppress(EventError, ValueError):
            text = as_text(fields.flatten(parse_one(value, config.limits)).get(config.events.id))
            return text.encode() if text else None
        return None

    with broker_errors(), closing(topics.connect(client, settings)) as admin:
        count, room = topics.ensure(admin, topic, partitions or -1).partitions, topics.room(admin, topic, settings)
        with closing(Committer(client, None, room)) as committer:
            for number, batch in enumerate(batches):
                messages = []
                for row, value in enumerate(batch.values):
                    message: Message = key_of(value or b""), value, ()
                    if row in batch.faults or size(message) > room:
                        fault = (
                            batch.faults[row][1] if row in batch.faults else f"it is over the limit of {room:,} bytes"
                        )
                        log.warning("line %d was not sent: %s", batch.record(row).offset, fault)
                        unsent += 1
                    else:
                        messages.append(message)
                runs = groupby(messages, lambda each: number % count if count == 1 or each[0] is None else None)  # noqa: B023
                committer.commit([Sending(topic, list(run), partition) for partition, run in runs])
                sent += len(messages)
    return sent, unsent
