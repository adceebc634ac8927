"""The adapter for kafka-python 3."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec
from kafka.coordinator.assignors.range import RangePartitionAssignor
from kafka.structs import OffsetAndMetadata

from streamnb.errors import ConfigError, StreamnbError
from streamnb.records import Offsets, Partition, Record
from streamnb.transports.kafka import adapters
from streamnb.transports.kafka.adapters import Access, NewTopics, awaiting_leader, within
from streamnb.transports.kafka.client import (
    CONNECT_TIMEOUT_S,
    REQUEST_TIMEOUT_S,
    Address,
    AssignmentLost,
    Denied,
    Leaderless,
    Message,
    RecoverableError,
    TopicDetails,
    TopicInfo,
)
from streamnb.transports.kafka.kafka_python_internals import Fetches, force_close, keep_joining
from streamnb.transports.kafka.kafka_python_options import options
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.sizes import MIB

_NO_ACCESS = Access()
_CLOSE_TIMEOUT_S = 3.0
_STEP_RECORDS = 32  # they are unpacked as they are taken, and the next could each be 4 MiB


@contextmanager
def _translated(access: Access = _NO_ACCESS) -> Iterator[None]:
    try:
        yield
    except (errors.OffsetOutOfRangeError, errors.LogTruncationError) as error:
        raise AssignmentLost("an offset is no longer in the log") from error
    except errors.CorruptRecordError as error:
        raise StreamnbError(f"a record cannot be read ({error})") from error
    except errors.KafkaConfigurationError as error:
        raise ConfigError(f"kafka.properties: {error}") from error
    except (errors.KafkaError, OSError) as error:
        raise _failure(f"{type(error).__name__} {error}", str(error), access) from error


def _failure(description: str, text: str, access: Access) -> Exception:
    """One error often quotes another, so the names of all the errors in the description count."""
    named = [topic for topic in access.topics if re.search(rf"[ ']{re.escape(topic)}('|$)", text)]
    names = " ".join(re.findall(r"\b[A-Z]\w+Error\b", description))
    return adapters.failure(names, text[:300], access._replace(topics=named or access.topics))


def _ask(call: Callable[[], Any], access: Access = _NO_ACCESS, timeout: float = REQUEST_TIMEOUT_S) -> Any:
    with _translated(access):
        return within(timeout, call)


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
        defaults = {
            "client_id": "streamnb",
            "bootstrap_timeout_ms": CONNECT_TIMEOUT_S * 1000,
            "metrics_enabled": False,
            "allow_auto_create_topics": False,
        }
        self._options = defaults | options(settings)
        self._transaction_wait = settings.transaction_wait

    def admin(self) -> "_Admin":
        return _Admin(self._make(KafkaAdminClient))

    def consumer(self, group: str | None) -> "_Consumer":
        consumer = self._make(
            KafkaConsumer,
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            partition_assignment_strategy=(RangePartitionAssignor,),
            metadata_max_age_ms=adapters.METADATA_REFRESH_MS,
            fetch_max_bytes=16 * MIB,
        )
        return _Consumer(consumer, group, self._transaction_wait)

    def producer(self, transactional_id: str | None, batch_bytes: int) -> "_Producer":
        wait_ms = int(self._transaction_wait * 1000)
        made = self._make(
            KafkaProducer,
            transactional_id=transactional_id,
            linger_ms=200,  # every batch ends in a flush, so this delays nothing and makes for fewer requests
            batch_size=batch_bytes,
            max_block_ms=wait_ms,
            delivery_timeout_ms=wait_ms + KafkaProducer.DEFAULT_CONFIG["delivery_timeout_ms"],
        )
        return _Producer(made, transactional_id, self._transaction_wait)

    def _make(self, kind: Any, **own: object) -> Any:
        """kafka-python picks a bootstrap server at random, and spends its whole timeout on one that is silent, as a
        host without power is. So after a timeout, two servers are tried singly."""
        servers: Any = self._options["bootstrap_servers"]
        try:
            return self._bootstrap(kind, own, servers)
        except RecoverableError as error:
            if len(servers) > 1 and re.search("timed? ?out", str(error), re.IGNORECASE):
                for server in servers[:2]:
                    with suppress(RecoverableError):
                        return self._bootstrap(kind, own, [server])
            raise

    def _bootstrap(self, kind: Any, own: dict[str, object], servers: list[str]) -> Any:
        taken = {name: value for name, value in self._options.items() if name in kind.DEFAULT_CONFIG}
        _complaint.text = ""
        try:
            return _ask(lambda: kind(**(own | taken | {"bootstrap_servers": servers})))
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
        self._new_topics = NewTopics()

    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        return {
            topic["name"]: TopicInfo(str(topic.get("topic_id") or "").replace("-", ""), len(topic["partitions"]))
            for topic in self._describe(names)
        }

    def details(self, names: list[str]) -> dict[str, TopicDetails]:
        return {
            topic["name"]: TopicDetails(
                [partition["replica_nodes"] for partition in topic["partitions"]],
                adapters.denied_operations(topic.get("authorized_operations") or ()),
            )
            for topic in self._describe(names)
        }

    def create(self, name: str, partitions: int, settings: dict[str, str], replicas: int) -> None:
        request = {name: {"num_partitions": partitions, "replication_factor": replicas, "configs": settings}}
        (result,) = _ask(lambda: self._admin.create_topics(request, raise_errors=False))["topics"]
        error = errors.for_code(result["error_code"])
        text = result.get("error_message") or error.__name__
        if error is errors.TopicAuthorizationFailedError:
            raise Denied("Create", "topic", [name])
        if issubclass(error, errors.RetriableError):
            raise RecoverableError(text)
        if error not in (errors.NoError, errors.TopicAlreadyExistsError):
            raise StreamnbError(text)
        self._new_topics.add(name)

    def settings(self, topic: str) -> dict[str, str]:
        found = self._settings("topic", topic)
        if not found:  # the library drops the broker's reason
            details = self.details([topic]).get(topic)
            if details is None or "DescribeConfigs" not in details.denied:
                self._new_topics.note_missing(topic)
        return found

    def brokers(self) -> dict[int, Address]:
        listed = _ask(self._admin.describe_cluster)["brokers"]
        return {each["broker_id"]: Address(each["host"], each["port"]) for each in listed if not each.get("is_fenced")}

    def broker_settings(self, broker: int) -> dict[str, str]:
        return self._settings("broker", str(broker))

    @awaiting_leader
    def members(self, group: str) -> int:
        access = Access(group=group)
        described = _ask(lambda: self._admin.describe_groups([group]), access)[group]
        error = str(described.get("error") or "")
        if "Coordinator" in error or "Authorization" in error:
            raise _failure(error, error, access)
        return len(described["members"])

    @awaiting_leader
    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        asked = {group: [TopicPartition(*partition) for partition in partitions]}
        access = Access(topics={topic for topic, _ in partitions}, group=group)
        offsets = _ask(lambda: self._admin.list_group_offsets(asked), access)[group]
        return {(p.topic, p.partition): entry.offset for p, entry in offsets.items() if entry.offset >= 0}

    def starts(self, partitions: list[Partition]) -> Offsets:
        return self._offsets(partitions, OffsetSpec.EARLIEST, "read_uncommitted")

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        return self._offsets(partitions, OffsetSpec.LATEST, "read_committed" if settled else "read_uncommitted")

    def close(self) -> None:
        with suppress(Exception):
            within(_CLOSE_TIMEOUT_S, self._admin.close)

    @awaiting_leader
    def _describe(self, names: list[str]) -> list[Any]:
        found = []
        for topic in _ask(lambda: self._admin.describe_topics(names)):
            error = errors.for_code(topic["error_code"])
            if error is errors.NoError:
                found.append(topic)
            elif error is errors.UnknownTopicOrPartitionError:
                self._new_topics.note_missing(topic["name"])
            else:
                with _translated(Access(topics=[topic["name"]])):
                    raise error(topic["name"])
        return found

    def _settings(self, kind: str, name: str) -> dict[str, str]:
        try:
            found = _ask(lambda: self._admin.describe_configs([ConfigResource(kind.upper(), name)], False, "all"))
        except StreamnbError:
            return {}
        return {key: entry["value"] for key, entry in found.get(kind, {}).get(name, {}).items()}

    @awaiting_leader
    def _offsets(self, partitions: list[Partition], which: Any, isolation: str) -> Offsets:
        if not partitions:
            return {}
        wanted = {TopicPartition(*partition): which for partition in partitions}
        access = Access(topics={topic for topic, _ in partitions})
        found = _ask(lambda: self._admin.list_partition_offsets(wanted, isolation), access)
        if len(found) < len(wanted):
            raise Leaderless("a partition has no leader")
        return {(p.topic, p.partition): entry.offset for p, entry in found.items()}


class _Consumer(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, group: str | None, transaction_wait: float) -> None:
        self._consumer = consumer
        self._fetches = Fetches(consumer)
        self._wait_ms = transaction_wait * 1000
        self._assignment_lost = False
        self._assignment: tuple[list[Partition], Any] | None = None
        self.access = Access("Read", group=group)
        # Taken at assignment: after an eviction the client reports generation -1, which the broker would accept.
        self.membership: Any = None

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._assignment_lost = True
        self._assignment = None
        keep_joining(self._consumer)

    def on_partitions_assigned(self, assigned: Any) -> None:
        """Runs on the client's I/O thread, so it makes no request. The seek spares `poll` a missing offset."""
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        self._assignment_lost = True
        self._assignment = sorted((p.topic, p.partition) for p in assigned), self._consumer.group_metadata()

    def subscribe(self, topics: list[str]) -> None:
        self.access = self.access._replace(topics=topics)
        self._consumer.subscribe(topics, listener=self)

    def join(self) -> list[Partition] | None:
        if self._assignment is None:
            with _translated(self.access):
                self._consumer.poll(250)
        if self._assignment is None:
            return None
        partitions, self.membership = self._assignment
        self._assignment = None
        self._assignment_lost = False
        return partitions

    def committed(self, partitions: list[Partition]) -> Offsets:
        with _translated(self.access):
            found = {p: self._consumer.committed(TopicPartition(*p), timeout_ms=self._wait_ms) for p in partitions}
        return {partition: offset for partition, offset in found.items() if offset is not None}

    def start(self, offsets: Offsets) -> None:
        if self.access.group is None:
            self.access = self.access._replace(topics={topic for topic, _ in offsets})
            self._consumer.assign([TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self.seek(partition, offset)
            self.resume(partition)

    def poll(self, timeout: float, most: int) -> list[Record]:
        records: list[Record] = []
        if not self._assignment_lost:
            with _translated(self.access):
                first = _as_records(self._consumer.poll(timeout * 1000, 1))
                records = adapters.drain(first, self._take, most, _STEP_RECORDS)
                self._fetches.limit_paused()
                # With no backlog, such a fetch would bring the next record alone, and the rest would wait a batch.
                if records and self._fetches.is_behind():
                    self._fetches.fetch_ahead()
        if self._assignment_lost:
            raise AssignmentLost("the group is rebalancing")
        return records

    def pause(self, partition: Partition) -> None:
        with self._assigned():
            self._consumer.pause(TopicPartition(*partition))

    def resume(self, partition: Partition) -> None:
        with self._assigned():
            self._consumer.resume(TopicPartition(*partition))

    def seek(self, partition: Partition, offset: int) -> None:
        with self._assigned():
            self._consumer.seek(TopicPartition(*partition), offset)

    def position(self, partition: Partition) -> int:
        with self._assigned():
            return self._fetches.position(TopicPartition(*partition))

    def highwater(self, partition: Partition) -> int:
        with self._assigned():
            return int(self._consumer.highwater(TopicPartition(*partition)) or 0)

    def commit(self, offsets: Offsets) -> None:
        with _translated(self.access):
            self._consumer.commit(_committable(offsets), timeout_ms=REQUEST_TIMEOUT_S * 1000)

    def close(self) -> None:
        with suppress(Exception):
            within(_CLOSE_TIMEOUT_S, lambda: self._consumer.close(autocommit=False, timeout_ms=2000))

    def _take(self, most: int) -> list[Record]:
        return _as_records(self._fetches.take(most))

    @contextmanager
    def _assigned(self) -> Iterator[None]:
        """The I/O thread can take a partition away at any moment."""
        try:
            yield
        except (KeyError, ValueError, errors.KafkaError) as error:
            raise AssignmentLost(str(error)) from error


class _Producer:
    def __init__(self, producer: Any, transactional_id: str | None, timeout: float) -> None:
        self._producer = producer
        self._timeout = timeout
        self._topics: set[str] = set()
        self._access = Access("Write", self._topics, transactional_id=transactional_id)
        self._futures: list[Any] = []
        if transactional_id:
            try:
                _ask(producer.init_transactions, self._access, timeout)
            except BaseException:
                self.close()
                raise

    def begin(self) -> None:
        with _translated(self._access):
            self._producer.begin_transaction()

    def send(self, topic: str, messages: Iterable[Message], partition: int | None = None) -> None:
        self._topics.add(topic)
        send = self._producer.send
        with _translated(self._access):
            # kafka-python cannot send a header whose value is null.
            self._futures += [
                send(topic, value, key, [(name, data or b"") for name, data in headers] if headers else None, partition)
                for key, value, headers in messages
            ]

    def flush(self) -> None:
        """A commit succeeds even if a batch ran out of retries, so each future is checked."""
        futures = self._futures
        self._futures = []

        def wait_for_all() -> None:
            self._producer.flush(self._timeout)  # which allows that long for each of its batches
            for future in futures:
                if not future.is_done or future.exception:
                    future.get(self._timeout)

        _ask(wait_for_all, self._access, self._timeout)

    def send_offsets(self, offsets: Offsets, consumer: Any) -> None:
        access = consumer.access._replace(transactional_id=self._access.transactional_id)
        committable = _committable(offsets)
        _ask(
            lambda: self._producer.send_offsets_to_transaction(committable, consumer.membership), access, self._timeout
        )

    def commit(self) -> None:
        _ask(self._producer.commit_transaction, self._access, self._timeout)

    def close(self) -> None:
        # An open transaction would hold up readers until it timed out.
        with suppress(Exception):
            within(1, self._producer.abort_transaction)
        with suppress(Exception):
            within(_CLOSE_TIMEOUT_S, lambda: self._producer.close(timeout=0))
        with suppress(Exception):
            force_close(self._producer)


def _as_records(fetched: dict[Any, list[Any]]) -> list[Record]:
    make = tuple.__new__  # a third of the cost of Record(...)
    return [
        make(Record, (r.topic, r.partition, r.offset, r.timestamp, r.key, r.value, r.headers))
        for records in fetched.values()
        for r in records
    ]


def _committable(offsets: Offsets) -> dict[Any, Any]:
    return {TopicPartition(*partition): OffsetAndMetadata(offset, "", -1) for partition, offset in offsets.items()}
