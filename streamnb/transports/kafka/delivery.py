"""A batch's output as Kafka messages, and the order in which they are committed."""

from collections.abc import Iterable
from operator import itemgetter
from typing import NamedTuple

import orjson

from streamnb.records import DeadLetter, Headers, Offsets, Output, Record
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import Admin, Client, Consumer, Message
from streamnb.transports.kafka.settings import KafkaSettings

_BATCH_BYTES = 2**18
_HEADER_OVERHEAD = 10


class Sending(NamedTuple):
    topic: str
    messages: list[Message]
    partition: int | None = None


class Committer:
    def __init__(self, client: Client, transactional_id: str | None, room: int = _BATCH_BYTES) -> None:
        self._transactional = transactional_id is not None
        self._producer = client.producer(transactional_id, min(room, _BATCH_BYTES))

    def commit(
        self, sendings: Iterable[Sending], offsets: Offsets | None = None, consumer: Consumer | None = None
    ) -> None:
        """With transactions, all of it happens or none. Without, the offsets only move once the output is safe."""
        producer = self._producer
        if self._transactional:
            producer.begin()
        for sending in sendings:
            producer.send(*sending)
        producer.flush()
        if offsets and consumer:
            if self._transactional:
                producer.send_offsets(offsets, consumer)
            else:
                consumer.commit(offsets)
        if self._transactional:
            producer.commit()

    def close(self) -> None:
        self._producer.close()


class Outlets:
    """A deployment's output topics, which are created if they are missing."""

    def __init__(self, admin: Admin, settings: KafkaSettings, name: str, partitions: int) -> None:
        self._settings, self._dead_letters = settings, settings.dead_letters(name)
        names = settings.output_topics(name)
        self._partitions = {topic: topics.ensure(admin, topic, partitions).partitions for topic in names}
        self.room = min(topics.room(admin, topic, settings) for topic in names)

    def sendings(self, records: list[Record], output: Output) -> list[Sending]:
        lines, origins = output.lines(), [records[row] for row in output.rows]
        messages: list[Message] = [(record.key, line, record.headers) for record, line in zip(origins, lines)]
        keys = list(filter(None, map(itemgetter(0), messages)))
        longest = max(map(len, lines), default=0) + max(map(len, keys), default=0)
        if longest > self.room or any(map(itemgetter(2), messages)):
            messages = [each if size(each) <= self.room else _shortened(each, self.room) for each in messages]
        found = self._routed(self._settings.output_topic, messages, origins, len(keys) == len(messages))
        if self._settings.alert_topic:
            alerts = [messages[i] for i in output.alerts], [origins[i] for i in output.alerts]
            found += self._routed(self._settings.alert_topic, *alerts, False)
        letters = [_dead_letter(letter, self.room) for letter in output.dead]
        return found + self._routed(self._dead_letters, letters, [letter.record for letter in output.dead], False)

    def _routed(self, topic: str, messages: list[Message], origins: list[Record], all_keyed: bool) -> list[Sending]:
        """A key chooses the partition, as it does in Java. Without one, a message keeps its input's order."""
        count = self._partitions[topic]
        if count == 1 or all_keyed:
            return [Sending(topic, messages, 0 if count == 1 else None)] if messages else []
        groups: dict[int | None, list[Message]] = {}
        for message, origin in zip(messages, origins):
            groups.setdefault(max(origin.partition, 0) % count if message[0] is None else None, []).append(message)
        return [Sending(topic, group, partition) for partition, group in groups.items()]


def size(message: Message) -> int:
    key, value, headers = message
    extra = sum([len(name.encode()) + len(data or b"") + _HEADER_OVERHEAD for name, data in headers]) if headers else 0
    return len(key or b"") + len(value or b"") + extra


def _shortened(message: Message, room: int) -> Message:
    """A prediction that is too large sheds what it copied from its event, rather than stop the stream."""
    key, value, _ = message
    prediction = orjson.loads(value or b"")
    prediction["flags"] = [*(flag for flag in prediction.get("flags", []) if flag != "truncated"), "truncated"]
    key = key and key[: room // 4]
    for shed in ("fields", "because", "id", "probabilities"):
        if size((key, orjson.dumps(prediction), ())) > room and shed in prediction:
            prediction[shed] = None
    return key, orjson.dumps(prediction), ()


def _dead_letter(letter: DeadLetter, room: int) -> Message:
    record = letter.record
    facts = {"reason": letter.reason, "message": letter.message}
    facts |= {"topic": record.topic, "partition": str(record.partition), "offset": str(record.offset)}
    ours: Headers = [(f"streamnb.errors.{name}", text.encode()) for name, text in facts.items()]
    whole: Message = record.key, record.value, [*record.headers, *ours]
    if size(whole) <= room:
        return whole
    kept = record.headers if size((None, None, record.headers)) < room // 4 else ()
    key, headers = record.key and record.key[: room // 4], [*kept, *ours, ("streamnb.errors.truncated", b"true")]
    return key, (record.value or b"")[: max(room - size((key, None, headers)), 0)], headers
