"""A batch's output as Kafka messages, and how they are committed: Kafka's consume-transform-produce pattern.

The rules:

1. The output and the input's offsets go in one transaction, so a reader sees all of a batch or none of it, once.
2. The offsets are sent in the name of the group's member, so the broker refuses a worker that has been evicted.
3. Every message is acknowledged before the offsets are sent. Without transactions, that order alone makes delivery
   at least once. With them it is still needed, since a client may commit although it has given up on a message.
4. After any error the outcome is unknown. Nothing is retried here: the session recovers, and asks the broker.
5. No record may stop the stream, so a message that is too large for its topic is cut, and marked as such.
"""

import re
from collections.abc import Callable, Iterable
from operator import attrgetter, itemgetter
from typing import NamedTuple

import orjson

from streamnb.records import DeadLetter, Headers, Offsets, Output, Record
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import Admin, Client, Consumer, Message
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.sizes import MIB, on_the_wire, total_on_the_wire

_PRODUCER_BATCH_BYTES = MIB // 4
_UNFLUSHED_BYTES = 16 * MIB
# Headers that say how to read a value: HTTP's and CloudEvents', and those of Confluent's, Apicurio's and Spring's
# serializers. On a prediction they would be false. Those about the key stay true, since the key is copied.
_ABOUT_THE_VALUE = re.compile(
    r"content[-_]?(type|encoding|length|md5|digest)|ce[-_].+|__value_schema_id|value\.schema\..+|apicurio\.value\..+"
    r"|__(Content|Key)?TypeId__|streamnb\.file",
    re.IGNORECASE,
)


class Sending(NamedTuple):
    topic: str
    messages: list[Message]
    partition: int | None = None  # None leaves it to each message's key


class Committer:
    def __init__(self, client: Client, transactional_id: str | None, room: int = _PRODUCER_BATCH_BYTES) -> None:
        self._transactional = transactional_id is not None
        self._producer = client.producer(transactional_id, min(room, _PRODUCER_BATCH_BYTES))

    def commit(
        self, sendings: Iterable[Sending], offsets: Offsets | None = None, consumer: Consumer | None = None
    ) -> int:
        """Returns the bytes sent. `sendings` may be lazy, and larger than memory."""
        if self._transactional:
            self._producer.begin()
        size = self._send(sendings)
        if offsets and consumer:
            if self._transactional:
                self._producer.send_offsets(offsets, consumer)
            else:
                consumer.commit(offsets)
        if self._transactional:
            self._producer.commit()
        return size

    def close(self) -> None:
        self._producer.close()

    def _send(self, sendings: Iterable[Sending]) -> int:
        sent = flushed = 0
        for sending in sendings:
            self._producer.send(*sending)
            sent += total_on_the_wire(sending.messages)
            if sent - flushed > _UNFLUSHED_BYTES:
                self._producer.flush()
                flushed = sent
        self._producer.flush()
        return sent


class OutputTopics:
    """A deployment's predictions, alerts, reviews, episodes and dead letters. Missing topics are created."""

    def __init__(
        self,
        admin: Admin,
        settings: KafkaSettings,
        name: str,
        partitions: int,
        headers: bool = True,
        review_topic: str | None = None,
        episode_topic: str | None = None,
    ) -> None:
        """Without `headers`, a prediction does not get its event's."""
        self.encoder: Callable[[bytes, int], bytes] | None = None  # from a prediction's JSON and a timestamp
        self._settings = settings
        self._copies_headers = headers
        self._dead_letters = settings.dead_letters(name)
        self._review_topic = review_topic
        self._episode_topic = episode_topic
        names = settings.output_topics(name, review_topic, episode_topic)
        self._partitions = {
            topic: topics.ensure(admin, topic, partitions, replicas=settings.replication_factor).partitions
            for topic in names
        }
        self.room = min(topics.room(admin, topic, settings) for topic in names)

    def sendings(self, records: list[Record], output: Output) -> list[Sending]:
        origins = [records[row] for row in output.rows]
        predictions = self._predictions(output.lines(), origins)
        sendings = self._routed(self._settings.output_topic, predictions, origins)
        for topic, chosen in ((self._settings.alert_topic, output.alerts), (self._review_topic, output.reviews)):
            if topic:
                sendings += self._routed(topic, [predictions[i] for i in chosen], [origins[i] for i in chosen])
        sendings += self.episodes(output.episodes)
        letters = [_dead_letter(letter, self.room) for letter in output.dead]
        return sendings + self._routed(self._dead_letters, letters, [letter.record for letter in output.dead])

    def episodes(self, records: list[tuple[str, bytes]]) -> list[Sending]:
        """Each is keyed by its id, so that its two records keep their order."""
        if not (self._episode_topic and records):
            return []
        return [Sending(self._episode_topic, [(name.encode(), line, ()) for name, line in records])]

    def _predictions(self, lines: list[bytes], origins: list[Record]) -> list[Message]:
        """Each has its event's key, and those of its headers that are not about its value."""
        values = lines
        if self.encoder:
            values = list(map(self.encoder, lines, map(attrgetter("timestamp"), origins)))
        keys = [record.key for record in origins]
        headers: list[Headers] = [record.headers for record in origins] if self._copies_headers else [()] * len(keys)
        names = {name for own in filter(None, headers) for name, _ in own}
        if dropped := set(filter(_ABOUT_THE_VALUE.fullmatch, names)):
            headers = [[header for header in own if header[0] not in dropped] for own in headers]
        messages: list[Message] = list(zip(keys, values, headers))
        longest_key = max(map(len, filter(None, keys)), default=0)
        if not any(headers) and longest_key + max(map(len, values), default=0) <= self.room:
            return messages
        return [
            message if on_the_wire(message) <= self.room else self._shortened(line, origin)
            for message, line, origin in zip(messages, lines, origins)
        ]

    def _shortened(self, line: bytes, origin: Record) -> Message:
        """A prediction that is too large sheds what it copied from its event, rather than stop the stream."""
        prediction = orjson.loads(line)
        prediction["flags"] = [*(flag for flag in prediction.get("flags", []) if flag != "truncated"), "truncated"]

        def message() -> Message:
            value = orjson.dumps(prediction)
            key = origin.key and origin.key[: self.room // 4]
            return key, self.encoder(value, origin.timestamp) if self.encoder else value, ()

        for shed in ("fields", "because", "id", "probabilities"):
            if on_the_wire(message()) > self.room and shed in prediction:
                prediction[shed] = None
        return message()

    def _routed(self, topic: str, messages: list[Message], origins: list[Record]) -> list[Sending]:
        """A key chooses the partition, as it does in Java. Without one, a message keeps its input's order."""
        count = self._partitions[topic]
        if not messages:
            return []
        if count == 1:
            return [Sending(topic, messages, 0)]
        if all(map(itemgetter(0), messages)):
            return [Sending(topic, messages)]
        groups: dict[int | None, list[Message]] = {}
        for message, origin in zip(messages, origins):
            partition = max(origin.partition, 0) % count if message[0] is None else None
            groups.setdefault(partition, []).append(message)
        return [Sending(topic, group, partition) for partition, group in groups.items()]


def _dead_letter(letter: DeadLetter, room: int) -> Message:
    record = letter.record
    facts = {"reason": letter.reason, "message": letter.message}
    facts |= {"topic": record.topic, "partition": str(record.partition), "offset": str(record.offset)}
    ours: Headers = [(f"streamnb.errors.{name}", text.encode()) for name, text in facts.items()]
    whole: Message = record.key, record.value, [*record.headers, *ours]
    if on_the_wire(whole) <= room:
        return whole
    kept = record.headers if on_the_wire((None, None, record.headers)) < room // 4 else ()
    key = record.key and record.key[: room // 4]
    headers = [*kept, *ours, ("streamnb.errors.truncated", b"true")]
    left = max(room - on_the_wire((key, None, headers)), 0)
    return key, (record.value or b"")[:left], headers
