"""All that streamnb asks of a Kafka client library.

Every call returns or raises within a deadline. An adapter raises `RecoverableError` for whatever a fresh start might
cure, and `StreamnbError` for the rest.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple, Protocol

from streamnb.errors import StreamnbError
from streamnb.records import Headers, Offsets, Partition, Record

REQUEST_TIMEOUT_S = 20.0  # for a call that waits for no transaction; for the others, see `KafkaSettings`
CONNECT_TIMEOUT_S = 8.0
HANGING = "If this goes on, the broker has left a transaction hanging: see `kafka-transactions.sh find-hanging`"
Message = tuple[bytes | None, bytes | None, Headers]  # key, value, headers
Operation = Literal["Create", "Describe", "DescribeConfigs", "Read", "Write"]


class RecoverableError(Exception):
    """The outcome of whatever was under way is unknown. Drop the clients and the memory, and recover."""


class AssignmentLost(RecoverableError):
    """The consumer's place changed between batches: a rebalance, or an offset that the log no longer holds."""


class Leaderless(RecoverableError):
    """A partition has no leader, or a group no coordinator, as for a moment after either is created or moved."""


class Denied(StreamnbError):
    """An ACL is missing. There are several `names` if the client does not say which one was refused."""

    def __init__(self, operation: Operation, resource: str, names: Collection[str]) -> None:
        listed = " or ".join(map(repr, sorted(names)))
        remedy = "Grant it to this client's principal"
        if operation == "Describe":
            remedy += "; Read and Write each include it"
        super().__init__(f"Kafka denies {operation} on the {resource} {listed}. {remedy}")


class TopicInfo(NamedTuple):
    id: str
    partitions: int


class TopicDetails(NamedTuple):
    replicas: list[list[int]]  # the brokers of each partition
    denied: Collection[Operation] = ()  # empty if the broker does not say


class Address(NamedTuple):
    host: str
    port: int


class Admin(Protocol):
    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        """Those that exist."""

    def details(self, names: list[str]) -> dict[str, TopicDetails]:
        """Of those that exist."""

    def create(self, name: str, partitions: int, settings: dict[str, str], replicas: int) -> None:
        """It is no error if the topic exists."""

    def settings(self, topic: str) -> dict[str, str]:
        """Empty if they may not be read."""

    def brokers(self) -> dict[int, Address]:
        """Those that the cluster believes to be up."""

    def broker_settings(self, broker: int) -> dict[str, str]:
        """Empty if they may not be read."""

    def members(self, group: str) -> int: ...

    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        """Of those that have one. Does not wait for open transactions."""

    def starts(self, partitions: list[Partition]) -> Offsets: ...

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        """If `settled`, short of any open transaction: the last stable offsets."""

    def close(self) -> None: ...


class Consumer(Protocol):
    def subscribe(self, topics: list[str]) -> None: ...

    def join(self) -> list[Partition] | None:
        """Wait a moment for an assignment. Its partitions stay paused until `start`."""

    def committed(self, partitions: list[Partition]) -> Offsets:
        """Waits for open transactions to end."""

    def start(self, offsets: Offsets) -> None:
        """Read from here. A consumer with no group takes just these partitions."""

    def poll(self, timeout: float, most: int) -> list[Record]:
        """Returns as soon as there is a record, and stops at a few MiB.

        Raises `AssignmentLost` once the assignment is no longer `join`'s.
        """

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

    def seek(self, partition: Partition, offset: int) -> None:
        """Of a paused partition."""

    def position(self, partition: Partition) -> int:
        """The next offset that `poll` could return, past any transaction markers. Asks nothing of the broker."""

    def highwater(self, partition: Partition) -> int:
        """As of the last fetch, or 0."""

    def commit(self, offsets: Offsets) -> None: ...

    def close(self) -> None: ...


class Producer(Protocol):
    """Never use one again after an error: an aborted transaction's offsets can leak into the next."""

    def begin(self) -> None: ...

    def send(self, topic: str, messages: Iterable[Message], partition: int | None = None) -> None: ...

    def flush(self) -> None:
        """Raises unless every message since the last flush was accepted."""

    def send_offsets(self, offsets: Offsets, consumer: Consumer) -> None:
        """As the member that `join` made the consumer, so that the broker refuses one that was evicted."""

    def commit(self) -> None: ...

    def close(self) -> None: ...


class Client(Protocol):
    def admin(self) -> Admin: ...

    def consumer(self, group: str | None) -> Consumer: ...

    def producer(self, transactional_id: str | None, batch_bytes: int) -> Producer:
        """With an id, any transaction that an earlier holder left open is ended first."""
