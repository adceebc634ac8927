"""The adapter for confluent-kafka."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from operator import methodcaller
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamnb.errors import ConfigError, StreamnbError
from streamnb.records import Offsets, Partition, Record
from streamnb.transports.kafka.client import (
    CONNECT_TIMEOUT_S,
    REQUEST_TIMEOUT_S,
    AssignmentLost,
    Leaderless,
    Message,
    RecoverableError,
    TopicInfo,
    awaiting_leader,
)
from streamnb.transports.kafka.settings import KafkaSettings

_INCURABLE = (
    "AUTHORIZATION",
    "AUTHENTICATION",
    "INVALID_SESSION_TIMEOUT",
    "INVALID_TRANSACTION_TIMEOUT",
    "UNSUPPORTED",
    "INCONSISTENT_GROUP_PROTOCOL",
    "INVALID_RECORD",
    "TOO_LARGE",
)
_LEADERLESS = "LEADER", "COORDINATOR", "OFFSET_NOT_AVAILABLE"
# On a name that is not UTF-8, `headers` returns with its error still pending, and a direct call may not notice.
_headers_of = methodcaller("headers")


def _failure(error: Any) -> Exception:
    if error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION):
        return AssignmentLost("an offset is no longer in the log")
    if error.code() == KafkaError._INVALID_ARG:
        return ConfigError(f"kafka.properties: {error.str()}")
    if any(word in error.name() for word in _INCURABLE):
        return StreamnbError(f"Kafka refused: {error.str()}")
    return (Leaderless if any(word in error.name() for word in _LEADERLESS) else RecoverableError)(error.str())


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise _failure(error.args[0]) from error
    except TimeoutError as error:
        raise RecoverableError("no answer from the broker") from error


class Confluent:
    def __init__(self, settings: KafkaSettings) -> None:
        own = {"bootstrap.servers": settings.bootstrap_servers, "logger": logging.getLogger("kafka")}
        defaults = {"client.id": "streamnb", "socket.nagle.disable": True, "allow.auto.create.topics": False}
        defaults["metadata.recovery.strategy"] = "none"  # after an outage, the session makes new clients anyway
        self._properties = defaults | settings.client_properties | own

    def admin(self) -> "_Admin":
        complaints: list[Any] = []
        with _translated():
            admin = AdminClient(self._properties | {"error_cb": complaints.append})
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while True:
            try:
                admin.describe_cluster(request_timeout=1).result()
                return _Admin(admin, self._properties)
            except KafkaException as error:
                admin.poll(0)
                causes = [each for each in complaints if each.code() != KafkaError._ALL_BROKERS_DOWN]
                failure = _failure(causes[-1] if causes else error.args[0])
                if not isinstance(failure, RecoverableError) or time.monotonic() > deadline:
                    raise failure from error

    def consumer(self, group: str | None) -> "_Consumer":
        tuning = {"fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 32_768, "check.crcs": True}
        fixed = {
            "group.id": group or "streamnb-reader",  # librdkafka wants one even where no group is joined
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,  # the only news of transaction markers
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "partition.assignment.strategy": "range",
        }
        with _translated():
            return _Consumer(Consumer(tuning | self._properties | fixed))

    def producer(self, transactional_id: str | None, batch_bytes: int) -> "_Producer":
        fixed: dict[str, Any] = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        fixed |= {"transactional.id": transactional_id} if transactional_id else {}
        tuning = {"linger.ms": 50, "batch.size": batch_bytes, "queue.buffering.max.messages": 0}
        return _Producer(tuning | self._properties | fixed)


class _Admin:
    def __init__(self, admin: Any, properties: dict[str, Any]) -> None:
        self._admin, self._properties = admin, properties

    @awaiting_leader
    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        found = {}
        for name, future in self._admin.describe_topics(
            TopicCollection(names), request_timeout=REQUEST_TIMEOUT_S
        ).items():
            try:
                topic = future.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                    raise _failure(error.args[0]) from error
            else:
                halves = topic.topic_id.get_most_significant_bits(), topic.topic_id.get_least_significant_bits()
                identity = "".join(f"{half % 2**64:016x}" for half in halves) if any(halves) else ""
                found[name] = TopicInfo(identity, len(topic.partitions))
        return found

    def create(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        try:
            self._admin.create_topics([NewTopic(name, partitions, config=settings)], request_timeout=REQUEST_TIMEOUT_S)[
                name
            ].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise StreamnbError(error.args[0].str()) from error

    def settings(self, topic: str) -> dict[str, str]:
        try:
            entries = _only(
                self._admin.describe_configs([ConfigResource("topic", topic)], request_timeout=REQUEST_TIMEOUT_S)
            )
        except StreamnbError:
            return {}
        return {name: entry.value for name, entry in entries.items()}

    @awaiting_leader
    def members(self, group: str) -> int:
        return len(_only(self._admin.describe_consumer_groups([group], request_timeout=REQUEST_TIMEOUT_S)).members)

    @awaiting_leader
    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        """By a consumer that never joins: the admin client's call segfaults if the broker is not the coordinator."""
        onlooker = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        with _translated(), closing(_Consumer(Consumer(self._properties | onlooker))) as consumer:
            return consumer.committed(partitions)

    def starts(self, partitions: list[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        isolation = IsolationLevel.READ_COMMITTED if settled else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(partitions, OffsetSpec.latest(), isolation)

    def close(self) -> None:
        self._admin = None

    @awaiting_leader
    def _offsets(self, partitions: list[Partition], which: Any, isolation: Any) -> Offsets:
        wanted = {TopicPartition(*partition): which for partition in partitions}
        futures = (
            self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=REQUEST_TIMEOUT_S)
            if wanted
            else {}
        )
        with _translated():
            found = {(p.topic, p.partition): future.result().offset for p, future in futures.items()}
        if any(offset < 0 for offset in found.values()):  # a timeout can come as an answer of "invalid offset"
            raise RecoverableError("no answer from the broker")
        return found


class _Consumer:
    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._displaced = False
        self._assignment: list[Partition] | None = None
        self._positions: Offsets = {}
        self.membership: Any = None

    def subscribe(self, topics: list[str]) -> None:
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke)

    def join(self) -> list[Partition] | None:
        if self._assignment is None:
            with _translated():
                message = self._consumer.poll(0.05)
            if (
                message is not None
                and message.error()
                and not isinstance(failure := _failure(message.error()), RecoverableError)
            ):
                raise failure
        assignment, self._assignment = self._assignment, None
        self._displaced = assignment is None
        return assignment

    def committed(self, partitions: list[Partition]) -> Offsets:
        with _translated():
            asked = [TopicPartition(*partition) for partition in partitions]
            return _as_offsets(self._consumer.committed(asked, REQUEST_TIMEOUT_S)) if asked else {}

    def start(self, offsets: Offsets) -> None:
        with _translated():
            self._consumer.assign(_as_list(offsets))
            self._consumer.resume(_as_list(offsets))
        self._positions = dict(offsets)

    def poll(self, timeout: float, most: int) -> list[Record]:
        with _translated():
            # `consume` would wait until it had `most`, so the wait is for one message only.
            first = None if self._displaced else self._consumer.poll(timeout)
            messages = [] if first is None or self._displaced else [first, *self._consumer.consume(most, 0)]
        if self._displaced:
            raise AssignmentLost("the group is rebalancing")
        make, positions, records = tuple.__new__, self._positions, []
        for m in messages:
            topic, partition, offset = m.topic(), m.partition(), m.offset()
            if m.error() is None:
                try:
                    headers = _headers_of(m) or ()
                except (UnicodeError, SystemError):
                    headers = ()
                records.append(make(Record, (topic, partition, offset, m.timestamp()[1], m.key(), m.value(), headers)))
                positions[topic, partition] = offset + 1
            elif m.error().code() == KafkaError._PARTITION_EOF:
                positions[topic, partition] = max(offset, positions.get((topic, partition), 0))
            else:
                raise _failure(m.error())
        return records

    def pause(self, partition: Partition) -> None:
        with _translated():
            self._consumer.pause([TopicPartition(*partition)])

    def resume(self, partition: Partition) -> None:
        with _translated():
            self._consumer.resume([TopicPartition(*partition)])

    def position(self, partition: Partition) -> int:
        return self._positions[partition]

    def highwater(self, partition: Partition) -> int:
        with _translated():
            return max(int(self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)[1]), 0)

    def commit(self, offsets: Offsets) -> None:
        with _translated():
            _as_offsets(self._consumer.commit(offsets=_as_list(offsets), asynchronous=False))

    def close(self) -> None:
        with suppress(KafkaException, RuntimeError):
            self._consumer.close()

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        consumer.assign([])  # nothing is fetched until `start`
        self._displaced, self.membership = True, consumer.consumer_group_metadata()
        self._assignment = sorted((p.topic, p.partition) for p in partitions)

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self._displaced, self._assignment = True, None


class _Producer:
    def __init__(self, properties: dict[str, Any]) -> None:
        self._failures: list[Any] = []
        report = self._failures.append
        reporting = {"delivery.report.only.error": True, "on_delivery": lambda error, _: error and report(error)}
        with _translated():
            self._producer: Any = Producer(properties | reporting)
            if "transactional.id" in properties:
                self._producer.init_transactions(REQUEST_TIMEOUT_S)

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message], partition: int | None = None) -> None:
        produce, place = self._producer.produce, -1 if partition is None else partition
        with _translated():
            for key, value, headers in messages:
                if headers:
                    produce(topic, value, key, place, headers=headers)
                else:
                    produce(topic, value, key, place)

    def flush(self) -> None:
        with _translated():
            unsent = self._producer.flush(REQUEST_TIMEOUT_S)
        if self._failures:
            raise _failure(self._failures[0])
        if unsent:
            raise RecoverableError(f"no answer from the broker in {REQUEST_TIMEOUT_S:g} s")

    def send_offsets(self, offsets: Offsets, consumer: Any) -> None:
        with _translated():
            self._producer.send_offsets_to_transaction(_as_list(offsets), consumer.membership, REQUEST_TIMEOUT_S)

    def commit(self) -> None:
        with _translated():
            self._producer.commit_transaction(REQUEST_TIMEOUT_S)

    def close(self) -> None:
        with suppress(KafkaException):
            self._producer.abort_transaction(1)
        self._producer.purge()
        self._producer = None


def _only(futures: dict[Any, Any]) -> Any:
    with _translated():
        return next(iter(futures.values())).result()


def _as_list(offsets: Offsets) -> list[Any]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


def _as_offsets(partitions: list[Any]) -> Offsets:
    for partition in partitions:
        if partition.error:
            raise _failure(partition.error)
    return {(p.topic, p.partition): p.offset for p in partitions if p.offset >= 0}
