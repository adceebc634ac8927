"""The adapter for confluent-kafka."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import repeat
from operator import itemgetter, methodcaller
from typing import Any, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka import Message as Fetched
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from streamnb.errors import ConfigError, StreamnbError
from streamnb.records import Headers, Offsets, Partition, Record, ends_of
from streamnb.transports.kafka import adapters, sizes
from streamnb.transports.kafka.adapters import Access, NewTopics, awaiting_leader, within
from streamnb.transports.kafka.client import (
    CONNECT_TIMEOUT_S,
    REQUEST_TIMEOUT_S,
    Address,
    AssignmentLost,
    Denied,
    Message,
    RecoverableError,
    TopicDetails,
    TopicInfo,
)
from streamnb.transports.kafka.confluent_options import (
    Options,
    common_options,
    consumer_options,
    producer_options,
    wide_fetch_options,
)
from streamnb.transports.kafka.fetch_width import FetchWidth
from streamnb.transports.kafka.kafka_settings import KafkaSettings

_NO_ACCESS = Access()
_CLOSE_TIMEOUT_S = 5.0
_LONGEST_TIMEOUT_S = 3600.0  # that librdkafka accepts for a request
_STEP_RECORDS = 2000  # they are unpacked already, and the queue that holds them is bounded
_HEAVY_BYTES = 2**13  # of a record's key and headers
_HEAVY_WAIT_S = 0.02  # for more of them, since none is fetched ahead
_OFFSET_GONE = KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION
# What a message fails with when the fault is another's, or its transaction's.
_KNOCK_ON = KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT, KafkaError._STATE, KafkaError._FATAL
# librdkafka gives a login that got no answer the code of one that was refused. Only the text tells them apart.
_NO_ANSWER = "Local: Broker transport failure", "Local: Timed out", "SASL send failed"
# On a name that is not UTF-8, `headers` returns with its error still pending, and neither a direct call nor
# `map` is sure to notice. The name is then a null pointer.
_headers_of = methodcaller("headers")
_Answer = TypeVar("_Answer")


def _failure(error: Any, access: Access = _NO_ACCESS) -> Exception:
    if error.code() in _OFFSET_GONE:
        return AssignmentLost("an offset is no longer in the log")
    if error.code() == KafkaError._INVALID_ARG:
        return ConfigError(f"kafka.properties: {error.str()}")
    if error.code() == KafkaError._AUTHENTICATION and any(cause in error.str() for cause in _NO_ANSWER):
        return RecoverableError(error.str())
    return adapters.failure(error.name(), error.str(), access)


@contextmanager
def _unmasked() -> Iterator[None]:
    """confluent-kafka may run callbacks while a fatal error is pending. Python wraps it in a SystemError for each."""
    try:
        yield
    except SystemError as mask:
        cause = mask.__cause__
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KafkaException):
            raise KafkaException(*cause.args) from mask
        raise


@contextmanager
def _translated(access: Access = _NO_ACCESS) -> Iterator[None]:
    try:
        with _unmasked():
            yield
    except KafkaException as error:
        raise _failure(error.args[0], access) from error
    except TimeoutError as error:
        raise RecoverableError("no answer from the broker") from error


def _bounded(function: Callable[..., _Answer], *arguments: object, timeout: float) -> _Answer:
    """Call a function whose last argument is a timeout, without relying on that."""
    return within(timeout + 1, partial(function, *arguments, timeout))


def _headers(messages: list[Any]) -> list[Headers]:
    """A message with a name that is not UTF-8 loses its headers. Never ask again: the second answer has no error."""
    found: list[Headers] = []
    for message in messages:
        try:
            found.append(_headers_of(message) or ())
        except (UnicodeError, SystemError):
            found.append(())
    return found


def _result(future: Future[Any]) -> Any:
    return future.result(REQUEST_TIMEOUT_S + 1)  # the request's own timeout comes first, and says more


class Confluent:
    def __init__(self, settings: KafkaSettings, name: str) -> None:
        self._options = common_options(settings)
        self._name = name
        self._some_topic = settings.input_topics[0]
        self._transaction_wait = settings.transaction_wait

    def admin(self) -> "_Admin":
        """Most admin calls go to the broker that the last metadata named as the controller. That is a random one, which
        may just have died, so metadata is fetched again until it names one that answers."""
        complaints: list[Any] = []
        with _translated():
            admin = AdminClient(self._options | {"error_cb": complaints.append})
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        some_broker_answers = False
        while True:
            try:
                within(REQUEST_TIMEOUT_S, partial(admin.list_topics, self._some_topic, timeout=1))
                some_broker_answers = True
                within(REQUEST_TIMEOUT_S, admin.describe_cluster(request_timeout=1).result)
                return _Admin(admin, self._options)
            except KafkaException as error:
                if some_broker_answers and time.monotonic() > deadline:
                    return _Admin(admin, self._options)  # the address is right, so a later failure is worth a retry
                admin.poll(0)
                causes = [each for each in complaints if each.code() != KafkaError._ALL_BROKERS_DOWN]
                failure = _failure(causes[-1] if causes else error.args[0])
                if not isinstance(failure, RecoverableError) or time.monotonic() > deadline:
                    raise failure from error

    def consumer(self, group: str | None) -> "_Consumer":
        # librdkafka looks up a group's coordinator even where it joins none, and the ACLs only cover our own group.
        options = consumer_options(self._options, group or self._name)
        return _Consumer(options, self._transaction_wait, wide_fetch_options(self._options, group or self._name))

    def producer(self, transactional_id: str | None, batch_bytes: int) -> "_Producer":
        return _Producer(producer_options(self._options, transactional_id, batch_bytes), self._transaction_wait)


class _Admin:
    def __init__(self, admin: Any, options: Options) -> None:
        self._admin = admin
        self._options = options
        self._new_topics = NewTopics()

    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        return {topic.name: TopicInfo(_hex(topic.topic_id), len(topic.partitions)) for topic in self._describe(names)}

    def details(self, names: list[str]) -> dict[str, TopicDetails]:
        return {
            topic.name: TopicDetails(
                [[node.id for node in partition.replicas] for partition in topic.partitions],
                adapters.denied_operations([operation.name for operation in topic.authorized_operations or ()]),
            )
            for topic in self._describe(names)
        }

    def create(self, name: str, partitions: int, settings: dict[str, str], replicas: int) -> None:
        topic = NewTopic(name, partitions, replicas, config=settings)
        with _translated():
            try:
                _result(self._admin.create_topics([topic], request_timeout=REQUEST_TIMEOUT_S)[name])
            except KafkaException as raised:
                error = raised.args[0]
                if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                    raise Denied("Create", "topic", [name]) from raised
                if error.code() < KafkaError.UNKNOWN or error.code() == KafkaError.REQUEST_TIMED_OUT:
                    raise  # the client's own codes are negative: the broker has refused nothing
                if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise StreamnbError(error.str()) from raised
        self._new_topics.add(name)

    def settings(self, topic: str) -> dict[str, str]:
        return self._settings(ConfigResource("topic", topic))

    def brokers(self) -> dict[int, Address]:
        with _translated():
            nodes = _result(self._admin.describe_cluster(request_timeout=REQUEST_TIMEOUT_S)).nodes
        return {node.id: Address(node.host, node.port) for node in nodes}

    def broker_settings(self, broker: int) -> dict[str, str]:
        return self._settings(ConfigResource("broker", str(broker)))

    @awaiting_leader
    def members(self, group: str) -> int:
        """Only our own deadline may end the wait: librdkafka aborts if it finds the coordinator after its own has."""
        with _translated(Access(group=group)):
            described = _result(
                self._admin.describe_consumer_groups([group], request_timeout=_LONGEST_TIMEOUT_S)[group]
            )
        return len(described.members)

    @awaiting_leader
    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        """By a consumer that never joins: the admin client's call segfaults if the broker is not the coordinator."""
        self.members(group)  # names a missing ACL, where the consumer would only time out
        options = consumer_options(self._options, group) | {"isolation.level": "read_uncommitted"}
        with closing(_Consumer(options, REQUEST_TIMEOUT_S)) as consumer:
            return consumer.committed(partitions)

    def starts(self, partitions: list[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED)

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        isolation = IsolationLevel.READ_COMMITTED if settled else IsolationLevel.READ_UNCOMMITTED
        return self._offsets(partitions, OffsetSpec.latest(), isolation)

    def close(self) -> None:
        self._admin = None

    @awaiting_leader
    def _describe(self, names: list[str]) -> list[Any]:
        futures = self._admin.describe_topics(
            TopicCollection(names), include_authorized_operations=True, request_timeout=REQUEST_TIMEOUT_S
        )
        found = []
        for name, future in futures.items():
            with _translated(Access(topics=[name])):
                try:
                    found.append(_result(future))
                except KafkaException as error:
                    if error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                        raise
                    self._new_topics.note_missing(name)
        return found

    @awaiting_leader
    def _settings(self, resource: Any) -> dict[str, str]:
        try:
            with _translated():
                entries = _result(self._admin.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)[resource])
        except StreamnbError:
            return {}
        return {name: entry.value for name, entry in entries.items()}

    @awaiting_leader
    def _offsets(self, partitions: list[Partition], which: Any, isolation: Any) -> Offsets:
        if not partitions:
            return {}
        wanted = {TopicPartition(*partition): which for partition in partitions}
        with _translated(Access(topics={topic for topic, _ in partitions})):
            futures = self._admin.list_offsets(wanted, isolation_level=isolation, request_timeout=REQUEST_TIMEOUT_S)
            found = {(p.topic, p.partition): _result(future).offset for p, future in futures.items()}
        if any(offset < 0 for offset in found.values()):  # a timeout can come as an answer of "invalid offset"
            raise RecoverableError("no answer from the broker")
        return found


class _Consumer:
    """librdkafka's threads can deadlock when a broker dies, and then even a call that needs no broker never returns.

    So each call that has no timeout of its own goes through `_call`, which gives it one.

    A client's fetch size is fixed, so wide fetches are made by a second one, which is in no group; see `FetchWidth`.
    """

    def __init__(self, options: Options, transaction_wait: float, wide_options: Options | None = None) -> None:
        with _translated():
            self._consumer: Any = Consumer(options)
        self._fetcher = self._consumer
        self._wide_options = wide_options
        self._width = FetchWidth()
        self._transaction_wait = transaction_wait
        self._in_use = threading.Lock()  # a call that has timed out is still running
        self._assignment_lost = False
        self._assignment: list[Partition] | None = None
        self._positions: Offsets = {}
        self._highwaters: Offsets = {}  # as of the last poll
        self._paused: set[Partition] = set()
        self._is_resting = False
        self.access = Access("Describe", group=str(options["group.id"]))
        self.membership: Any = None

    def subscribe(self, topics: list[str]) -> None:
        self.access = self.access._replace(operation="Read", topics=topics)
        self._consumer.subscribe(topics, on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_revoke)

    def join(self) -> list[Partition] | None:
        if self._assignment is None:
            message = self._call(self._consumer.poll, 0.05)
            if message is not None and message.error():
                failure = _failure(message.error(), self.access)
                if not isinstance(failure, RecoverableError):
                    raise failure
        assignment = self._assignment
        self._assignment = None
        self._assignment_lost = assignment is None
        return assignment

    def committed(self, partitions: list[Partition]) -> Offsets:
        if not partitions:
            return {}
        asked = [TopicPartition(*partition) for partition in partitions]
        with _translated(self.access._replace(topics={topic for topic, _ in partitions})):
            return _as_offsets(_bounded(self._consumer.committed, asked, timeout=self._transaction_wait))

    def start(self, offsets: Offsets) -> None:
        self._call(self._close_wide_fetcher)
        self._call(self._consumer.assign, _as_list(offsets))
        self._call(self._consumer.resume, _as_list(offsets))
        self._positions = dict(offsets)
        self._highwaters = {}
        self._paused = set()
        self._is_resting = False

    def poll(self, timeout: float, most: int) -> list[Record]:
        records = [] if self._assignment_lost else self._call(self._poll, timeout, most)
        if self._assignment_lost:
            raise AssignmentLost("the group is rebalancing")
        return records

    def pause(self, partition: Partition) -> None:
        self._paused.add(partition)
        self._call(self._fetcher.pause, [TopicPartition(*partition)])

    def resume(self, partition: Partition) -> None:
        self._paused.discard(partition)
        self._call(self._fetcher.resume, [TopicPartition(*partition)])

    def seek(self, partition: Partition, offset: int) -> None:
        def seek_if_assigned() -> None:
            try:
                self._fetcher.seek(TopicPartition(*partition, offset))
            except KafkaException as error:
                raise AssignmentLost(str(error)) from error

        self._call(seek_if_assigned)
        self._positions[partition] = offset

    def position(self, partition: Partition) -> int:
        return self._positions[partition]

    def highwater(self, partition: Partition) -> int:
        return self._highwaters.get(partition, 0)

    def commit(self, offsets: Offsets) -> None:
        self._call(lambda: _as_offsets(self._consumer.commit(offsets=_as_list(offsets), asynchronous=False)))

    def close(self) -> None:
        with suppress(StreamnbError, RuntimeError, RecoverableError):
            self._call(self._consumer.close, seconds=_CLOSE_TIMEOUT_S)
            self._call(self._close_wide_fetcher, seconds=_CLOSE_TIMEOUT_S)

    def _call(self, function: Callable[..., _Answer], *arguments: object, seconds: float | None = None) -> _Answer:
        def alone() -> _Answer:
            with self._in_use:
                return function(*arguments)

        with _translated(self.access):
            return within(seconds or REQUEST_TIMEOUT_S, alone)

    def _poll(self, timeout: float, most: int) -> list[Record]:
        is_wide = self._fetcher is not self._consumer
        positions = dict(self._positions)
        if is_wide and (notice := self._consumer.poll(0)):  # it still has the group to see to
            self._is_notice(notice)
        try:
            records = self._fetch(timeout, most)
        except RecoverableError:
            if not is_wide:
                raise
            # Most likely a batch too large to unpack. Any other fault will come again.
            self._positions = positions
            self._width.refuse()
            records = []
        running = self._positions.keys() - self._paused
        backlog = sum(self.highwater(partition) - self._positions[partition] for partition in running)
        if self._wide_options and not self._assignment_lost and self._width.is_wide_after(records, backlog) != is_wide:
            self._change_fetcher(None if is_wide else self._wide_options)
        return records

    def _change_fetcher(self, wide_options: Options | None) -> None:
        self._close_wide_fetcher()
        if wide_options:
            self._consumer.assign([])
            self._fetcher = Consumer(wide_options)
            self._width.is_wide = True
        self._fetcher.assign(_as_list(self._positions))
        self._fetcher.resume(_as_list(self._positions))
        self._fetcher.pause([TopicPartition(*partition) for partition in self._paused])
        self._is_resting = False

    def _close_wide_fetcher(self) -> None:
        fetcher, self._fetcher = self._fetcher, self._consumer
        self._width.is_wide = False
        if fetcher is not self._consumer:
            fetcher.close()

    def _fetch(self, timeout: float, most: int) -> list[Record]:
        records: list[Record] = []
        take = partial(self._take, _HEAVY_WAIT_S if self._is_resting else 0)
        self._rest(False)
        # `consume` would wait until it had them all, so the wait is for one message only.
        first = self._fetcher.poll(timeout)
        if first is not None:
            records = adapters.drain(self._as_records([first]) or take(1), take, most, _STEP_RECORDS)
        if records and sizes.beside_values(records[-16:]) > _HEAVY_BYTES * len(records[-16:]):
            self._rest(True)
        for partition in self._positions:
            _, highwater = self._fetcher.get_watermark_offsets(TopicPartition(*partition), cached=True)
            self._highwaters[partition] = highwater if highwater >= 0 else self.highwater(partition)
        return records

    def _take(self, timeout: float, most: int) -> list[Record]:
        """Empty only if no record is ready."""
        while not self._assignment_lost and (messages := self._fetcher.consume(most, timeout)):
            if records := self._as_records(messages):
                return records
        return []

    def _as_records(self, messages: list[Any]) -> list[Record]:
        """A field at a time, since a loop over the messages would cost as much as scoring them."""
        if any(map(Fetched.error, messages)):
            messages = [message for message in messages if not self._is_notice(message)]
        fields = zip(
            map(Fetched.topic, messages),
            map(Fetched.partition, messages),
            map(Fetched.offset, messages),
            map(itemgetter(1), map(Fetched.timestamp, messages)),
            map(Fetched.key, messages),
            map(Fetched.value, messages),
            _headers(messages),
        )
        records = list(map(tuple.__new__, repeat(Record), fields))  # a third of the cost of Record(...)
        for partition, end in ends_of(records, len(self._positions)).items():
            self._move_to(partition, end)
        return records

    def _is_notice(self, message: Any) -> bool:
        """Of a partition's end. Raises if it is of anything else."""
        error = message.error()
        if error is None:
            return False
        if error.code() == KafkaError._PARTITION_EOF:
            self._move_to((message.topic(), message.partition()), message.offset())
            return True
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED and message.topic():
            raise Denied("Read", "topic", [message.topic()])
        raise _failure(error, self.access)

    def _move_to(self, partition: Partition, offset: int) -> None:
        self._positions[partition] = max(offset, self._positions.get(partition, 0))

    def _rest(self, resting: bool) -> None:
        """librdkafka weighs its queue by the values alone. Where the rest is heavy, it only fetches during a poll."""
        if resting == self._is_resting or self._assignment_lost:
            return
        self._is_resting = resting
        running = [TopicPartition(*partition) for partition in self._positions.keys() - self._paused]
        if resting:
            self._fetcher.pause(running)
        else:
            self._fetcher.resume(running)

    def _on_assign(self, consumer: Any, partitions: list[Any]) -> None:
        consumer.assign([])  # nothing is fetched until `start`
        self._assignment_lost = True
        self._assignment = sorted((p.topic, p.partition) for p in partitions)
        self.membership = consumer.consumer_group_metadata()

    def _on_revoke(self, consumer: Any, partitions: list[Any]) -> None:
        self._assignment_lost = True
        self._assignment = None


class _Producer:
    """A step of a transaction can outlast the timeout that it is given, as when all brokers die in mid-request.

    A message counts as stored only if the broker gave it an offset. librdkafka also reports success for one that was
    refused, once a later batch is accepted. That trusts the broker to notice a gap in the sequence numbers, which it
    cannot do in a producer's first batches to a partition (KAFKA-15591).
    """

    def __init__(self, options: Options, timeout: float) -> None:
        self._timeout = timeout
        self._topics: set[str] = set()
        self._access = Access("Write", self._topics, transactional_id=options.get("transactional.id"))
        self._undelivered: list[tuple[Any, str]] = []  # each error, and its topic
        self._unconfirmed: set[Partition] = set()
        # A callback that held `self` would keep a closed producer alive.
        undelivered, unconfirmed = self._undelivered, self._unconfirmed

        def report(error: Any, message: Any) -> None:
            if error:
                undelivered.append((error, message.topic()))
            elif message.offset() is None:
                unconfirmed.add((message.topic(), message.partition()))

        with _translated(self._access):
            self._producer: Any = Producer(options | {"on_delivery": report})
            if self._access.transactional_id:
                _bounded(self._producer.init_transactions, timeout=timeout)

    def begin(self) -> None:
        with self._explained():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message], partition: int | None = None) -> None:
        self._topics.add(topic)
        produce = self._producer.produce
        place = -1 if partition is None else partition
        with self._explained():
            for key, value, headers in messages:
                if headers:
                    produce(topic, value, key, place, headers=headers)
                else:
                    produce(topic, value, key, place)

    def flush(self) -> None:
        with self._explained():
            unsent = self._producer.flush(self._timeout)
            if self._undelivered:
                raise KafkaException(self._undelivered[0][0])
        if unsent:
            raise RecoverableError(f"no answer from the broker in {self._timeout:g} s")
        if self._unconfirmed:
            topic, number = min(self._unconfirmed)
            raise RecoverableError(f"the broker may not have stored a record of {topic}[{number}]: it gave no offset")

    def send_offsets(self, offsets: Offsets, consumer: Any) -> None:
        with _translated(consumer.access._replace(transactional_id=self._access.transactional_id)):
            _bounded(
                self._producer.send_offsets_to_transaction,
                _as_list(offsets),
                consumer.membership,
                timeout=self._timeout,
            )

    def commit(self) -> None:
        with _translated(self._access):
            _bounded(self._producer.commit_transaction, timeout=self._timeout)

    def close(self) -> None:
        # An open transaction would hold up readers until it timed out.
        with suppress(KafkaException, RecoverableError), _unmasked():
            _bounded(self._producer.abort_transaction, timeout=1)
        self._producer.purge(blocking=False)
        self._producer = None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Once one message has failed, the others only say that they were purged. This finds the cause."""
        try:
            with _unmasked():
                yield
        except BufferError as raised:
            raise RecoverableError("the producer's queue is full; see queue.buffering.max.*") from raised
        except KafkaException as raised:
            with suppress(KafkaException), _unmasked():
                self._producer.poll(0)
            for error, topic in self._undelivered:
                if error.code() not in _KNOCK_ON:
                    raise _failure(error, self._access._replace(topics=[topic])) from raised
            if self._access.transactional_id and raised.args[0].code() in _KNOCK_ON:
                with _translated(self._access):
                    self._producer.begin_transaction()  # it cannot succeed now, and fails with the transaction's error
            raise _failure(raised.args[0], self._access) from raised


def _hex(topic_id: Any) -> str:
    """Empty if the broker is too old to have topic ids."""
    halves = topic_id.get_most_significant_bits(), topic_id.get_least_significant_bits()
    if not any(halves):
        return ""
    return "".join(f"{half % 2**64:016x}" for half in halves)


def _as_list(offsets: Offsets) -> list[Any]:
    return [TopicPartition(*partition, offset) for partition, offset in offsets.items()]


def _as_offsets(partitions: list[Any]) -> Offsets:
    for partition in partitions:
        if partition.error:
            raise KafkaException(partition.error)
    return {(p.topic, p.partition): p.offset for p in partitions if p.offset >= 0}
