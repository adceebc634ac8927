"""A `read_committed` reader of a live output topic, which keeps only the predictions that are awaited."""

import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

_BEFORE_THE_ID = len(b'{"id":"')


def id_in(line):
    """Of a prediction or an event, without parsing the rest."""
    return line[_BEFORE_THE_ID : line.index(b'"', _BEFORE_THE_ID)]


class Follower:
    """One thread calls `read`, and any may wait.

    It has a consumer for each partition: librdkafka can segfault on a fetch's answer that has a new leader for one
    partition and none for another, and that would end the test itself.
    """

    def __init__(self, deployment, partitions):
        options = {"group.id": "reader", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        options |= {"fetch.min.bytes": 2**20, "fetch.wait.max.ms": 500}  # each fetch takes CPU from the workers
        self._consumers = [Consumer(deployment.connection | options) for _ in partitions]
        self._awaited = {}  # where to put each prediction, by id
        for consumer, number in zip(self._consumers, partitions):
            consumer.assign([TopicPartition(deployment.output, number, OFFSET_BEGINNING)])

    def expect(self, events):
        """Call this before they are sent. Returns a dict that will get their probabilities, by id."""
        answers = {}
        self._awaited.update({event["id"].encode(): answers for event in events})
        return answers

    def read(self):
        for consumer in self._consumers:
            for message in consumer.consume(20_000, 0):
                if message.error() is None and (answers := self._awaited.pop(id_in(message.value()), None)) is not None:
                    prediction = orjson.loads(message.value())
                    answers[prediction["id"]] = prediction["probabilities"]

    def close(self):
        for consumer in self._consumers:
            consumer.close()
