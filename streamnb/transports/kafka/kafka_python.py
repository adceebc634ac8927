"""The adapter for kafka-python 3."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.structs import OffsetAndMetadata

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
from streamnb.transports.kafka.kafka_python_options import options
from streamnb.transports.kafka.settings import KafkaSettings

_INCURABLE = (
    "Authorization",
    "Authentication",
    "Sasl",
    "InvalidSessionTimeout",
    "InvalidTransactionTimeout",
    "InvalidReplicationFactor",
    "PolicyViolation",
    "UnsupportedVersion",
    "IncompatibleBroker",
    "InconsistentGroupProtocol",
    "InvalidRecord",
    "TooLarge",
)
_LEADERLESS = "Leader", "Coordinator", "OffsetNotAvailable"


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
        raise AssignmentLost("an offset is no longer in the log") from error
    except errors.CorruptRecordError as error:
        raise StreamnbError(
            f'a record cannot be read ({error}). If one of its header names is not UTF-8, set client = "confluent"'
        ) from error
    except errors.KafkaConfigurationError as error:
        raise ConfigError(f"kafka.properties: {error}") from error
    except (errors.KafkaError, OSError) as error:
        cause = str(error)[:300]
        if any(
            word in type(error).__name__ or f"{word}Error" in cause or f"{word}Failed" in cause for word in _INCURABLE
        ):
            raise StreamnbError(f"Kafka refused: {cause}") from error
        raise (Leaderless if any(word in cause for word in _LEADERLESS) else RecoverableError)(cause) from error


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """A watchdog, for the calls that have no timeout. One that hangs is left behind on a daemon thread."""
    outcome: list[tuple[Any, BaseException | None]] = []

    def run() -> None:
        try:
            outcome.append((call(), None))
        except BaseException as error:
            outcome.append((None, error))

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome:
        raise RecoverableError(f"no answer from the broker in {seconds:g} s")
    result, failure = outcome[0]
    if failure:
        with _translated():
            raise failure
    return result


class _Complaint(logging.Handler):
    """kafka-python only logs why a connection failed, and then raises a timeout."""

    text = ""

    def emit(self, record: logging.LogRecord) -> None:
        if str(record.msg).startswith("Bootstrap connection") and isinstance(record.args, tuple):
            cause = str(record.args[1])[:300]
            # The last attempt usually just runs out of time, which says less than the others.
            self.text = cause if "Authentication" in cause or not self.text else self.text


_complaint = _Complaint()
logging.getLogger("kafka.net.manager").addHandler(_complaint)


class KafkaPython:
    def __init__(self, settings: KafkaSettings) -> None:
        defaults = {"client_id": "streamnb", "bootstrap_timeout_ms": CONNECT_TIMEOUT_S * 1000, "metrics_enabled": False}
        self._options = defaults | {"allow_auto_create_topics": False} | options(settings)

    def admin(self) -> "_Admin":
        return _Admin(self._make(KafkaAdminClient))

    def consumer(self, group: str | None) -> "_Consumer":
        fixed = {"enable_auto_commit": False, "auto_offset_reset": "none", "isolation_level": "read_committed"}
        strategy = {"group_id": group, "partition_assignment_strategy": (RangePartitionAssignor,)}
        return _Consumer(self._make(KafkaConsumer, **fixed, **strategy), group is not None)

    def producer(self, transactional_id: str | None, batch_bytes: int) -> "_Producer":
        # Every batch ends in a flush, so a long linger delays nothing and makes for fewer requests.
        tuning = {"linger_ms": 200, "batch_size": batch_bytes, "max_block_ms": REQUEST_TIMEOUT_S * 1000}
        producer = _Producer(self._make(KafkaProducer, transactional_id=transactional_id, **tuning))
        if transactional_id:
            producer.initialise()
        return producer

    def _make(self, kind: Any, **own: Any) -> Any:
        taken = {name: value for name, value in self._options.items() if name in kind.DEFAULT_CONFIG}
        _complaint.text = ""
        try:
            with _translated():
                return kind(**(own | taken))
        except RecoverableError as error:
            cause = _complaint.text or str(error)
            if "disconnected" in cause and "sasl_mechanism" in taken:  # the broker's reason is lost with the socket
                cause = "it closed the connection, as it does when SASL authentication failed"
            raise RecoverableError(cause) from error
        except (ValueError, AssertionError) as error:
            raise ConfigError(f"kafka.properties: {error}") from error


class _Admin:
    def __init__(self, admin: Any) -> None:
        self._admin = admin

    @awaiting_leader
    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        found = {}
        for topic in _within(REQUEST_TIMEOUT_S, lambda: self._admin.describe_topics(names)):
            if not topic["error_code"]:
                found[topic["name"]] = TopicInfo(
                    str(topic.get("topic_id") or "").replace("-", ""), len(topic["partitions"])
                )
            elif topic["error_code"] != errors.UnknownTopicOrPartitionError.errno:
                with _translated():
                    raise errors.for_code(topic["error_code"])(topic["name"])
        return found

    def create(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        request = {name: {"num_partitions": partitions, "configs": settings}}
        (result,) = _within(REQUEST_TIMEOUT_S, lambda: self._admin.create_topics(request, raise_errors=False))["topics"]
        if result["error_code"] not in (0, errors.TopicAlreadyExistsError.errno):
            raise StreamnbError(result.get("error_message") or errors.for_code(result["error_code"]).__name__)

    def settings(self, topic: str) -> dict[str, str]:
        try:
            found = _within(
                REQUEST_TIMEOUT_S, lambda: self._admin.describe_configs([ConfigResource("TOPIC", topic)], False, "all")
            )
        except StreamnbError:
            return {}
        return {name: entry["value"] for name, entry in found.get("topic", {}).get(topic, {}).items()}

    @awaiting_leader
    def members(self, group: str) -> int:
        described = _within(REQUEST_TIMEOUT_S, lambda: self._admin.describe_groups([group]))[group]
        error = str(described.get("error") or "")
        if "Coordinator" in error:
            raise Leaderless(error)
        return len(described["members"])

    @awaiting_leader
    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        asked = {group: [TopicPartition(*partition) for partition in partitions]}
        offsets = _within(REQUEST_TIMEOUT_S, lambda: self._admin.list_group_offsets(asked))[group]
        return {(p.topic, p.partition): entry.offset for p, entry in offsets.items() if entry.offset >= 0}

    def starts(self, partitions: list[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.EARLIEST, "read_uncommitted")

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        return self._offsets(partitions, OffsetSpec.LATEST, "read_committed" if settled else "read_uncommitted")

    def close(self) -> None:
        with suppress(Exception):
            _within(2, self._admin.close)

    @awaiting_leader
    def _offsets(self, partitions: list[Partition], which: Any, isolation: str) -> Offsets:
        wanted = {TopicPartition(*partition): which for partition in partitions}
        found = (
            _within(REQUEST_TIMEOUT_S, lambda: self._admin.list_partition_offsets(wanted, isolation)) if wanted else {}
        )
        return {(p.topic, p.partition): entry.offset for p, entry in found.items()}


class _Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, grouped: bool) -> None:
        self._consumer, self._grouped = consumer, grouped
        self._displaced = False
        self._assignment: tuple[list[Partition], Any] | None = None
        # Taken at assignment: after an eviction the client reports generation -1, which the broker would accept.
        self.membership: Any = None

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._displaced, self._assignment = True, None

    def on_partitions_assigned(self, assigned: Any) -> None:
        """Runs on the client's I/O thread, so it makes no request. The seek spares `poll` a missing offset."""
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        self._displaced = True
        self._assignment = sorted((p.topic, p.partition) for p in assigned), self._consumer.group_metadata()

    def subscribe(self, topics: list[str]) -> None:
        self._consumer.subscribe(topics, listener=self)

    def join(self) -> list[Partition] | None:
        if self._assignment is None:
            with _translated():
                self._consumer.poll(250)
        if self._assignment is None:
            return None
        (partitions, self.membership), self._assignment, self._displaced = self._assignment, None, False
        return partitions

    def committed(self, partitions: list[Partition]) -> Offsets:
        with _translated():
            found = {
                p: self._consumer.committed(TopicPartition(*p), timeout_ms=REQUEST_TIMEOUT_S * 1000) for p in partitions
            }
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def start(self, offsets: Offsets) -> None:
        if not self._grouped:
            self._consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            with self._assigned():
                self._consumer.seek(TopicPartition(*partition), offset)
            self.resume(partition)

    def poll(self, timeout: float, most: int) -> list[Record]:
        with _translated():
            fetched = {} if self._displaced else self._consumer.poll(timeout * 1000, most)
        if self._displaced:
            raise AssignmentLost("the group is rebalancing")
        make = tuple.__new__  # a third of the cost of Record(...)
        return [
            make(Record, (r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers))
            for records in fetched.values()
            for r in records
        ]

    def pause(self, partition: Partition) -> None:
        with self._assigned():
            self._consumer.pause(TopicPartition(*partition))

    def resume(self, partition: Partition) -> None:
        with self._assigned():
            self._consumer.resume(TopicPartition(*partition))

    def position(self, partition: Partition) -> int:
        with self._assigned():
            return int(self._consumer.position(TopicPartition(*partition), timeout_ms=0) or 0)

    def highwater(self, partition: Partition) -> int:
        with self._assigned():
            return int(self._consumer.highwater(TopicPartition(*partition)) or 0)

    def commit(self, offsets: Offsets) -> None:
        with _translated():
            self._consumer.commit(_committable(offsets), timeout_ms=REQUEST_TIMEOUT_S * 1000)

    def close(self) -> None:
        with suppress(Exception):
            _within(3, lambda: self._consumer.close(autocommit=False, timeout_ms=2000))

    @contextmanager
    def _assigned(self) -> Iterator[None]:
        """The I/O thread can take a partition away at any moment."""
        try:
            with _translated():
                yield
        except (KeyError, ValueError, RecoverableError) as error:
            raise AssignmentLost(str(error)) from error


class _Producer:
    def __init__(self, producer: Any) -> None:
        self._producer = producer
        self._futures: list[Any] = []

    def initialise(self) -> None:
        try:
            with _translated():
                self._producer.init_transactions()
        except BaseException:
            self.close()
            raise

    def begin(self) -> None:
        with _translated():
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message], partition: int | None = None) -> None:
        send = self._producer.send
        with _translated():
            # kafka-python cannot send a header whose value is null.
            self._futures += [
                send(topic, value, key, [(name, data or b"") for name, data in headers] if headers else None, partition)
                for key, value, headers in messages
            ]

    def flush(self) -> None:
        """A commit succeeds even if a batch ran out of retries, so each future is checked."""
        futures, self._futures = self._futures, []
        with _translated():
            self._producer.flush(REQUEST_TIMEOUT_S)
            for future in futures:
                if not future.is_done or future.exception:
                    future.get(REQUEST_TIMEOUT_S)

    def send_offsets(self, offsets: Offsets, consumer: Any) -> None:
        _within(
            REQUEST_TIMEOUT_S,
            lambda: self._producer.send_offsets_to_transaction(_committable(offsets), consumer.membership),
        )

    def commit(self) -> None:
        _within(REQUEST_TIMEOUT_S, self._producer.commit_transaction)

    def close(self) -> None:
        # An open transaction would hold up readers until it timed out.
        with suppress(Exception):
            _within(1, self._producer.abort_transaction)
        with suppress(Exception):
            _within(2, lambda: self._producer.close(timeout=0))


def _committable(offsets: Offsets) -> dict[Any, Any]:
    return {TopicPartition(*partition): OffsetAndMetadata(offset, "", -1) for partition, offset in offsets.items()}
