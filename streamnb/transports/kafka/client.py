"""All that streamnb asks of a Kafka client library.

An adapter raises `RecoverableError` for whatever a fresh start might cure, and `StreamnbError` for the rest.
"""

import time
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import NamedTuple, ParamSpec, Protocol, TypeVar

from streamnb.errors import ConfigError
from streamnb.records import Headers, Offsets, Partition, Record
from streamnb.transports.kafka.settings import KafkaSettings

REQUEST_TIMEOUT_S = 20.0  # seconds allowed to any one call
CONNECT_TIMEOUT_S = 8.0
HANGING = "If this goes on, the broker has left a transaction hanging: see `kafka-transactions.sh find-hanging`"
Message = tuple[bytes | None, bytes | None, Headers]  # key, value, headers
_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


class RecoverableError(Exception):
    """The outcome of whatever was under way is unknown. Drop the clients and the memory, and recover."""


class AssignmentLost(RecoverableError):
    """The consumer's place changed between batches: a rebalance, or an offset that the log no longer holds."""


class Leaderless(RecoverableError):
    """A partition has no leader, or a group no coordinator, as for a moment after either is created or moved."""


def awaiting_leader(ask: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """For questions that change nothing. Consumers and producers wait for a leader, but admin clients do not."""

    @wraps(ask)
    def patiently(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Answer:
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        while True:
            try:
                return ask(*arguments, **options)
            except Leaderless:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    return patiently


class TopicInfo(NamedTuple):
    id: str
    partitions: int


class Admin(Protocol):
    def topics(self, names: list[str]) -> dict[str, TopicInfo]:
        """Those that exist."""

    def create(self, name: str, partitions: int, settings: dict[str, str]) -> None:
        """It is no error if the topic exists."""

    def settings(self, topic: str) -> dict[str, str]:
        """Empty if they may not be read."""

    def members(self, group: str) -> int: ...

    def group_offsets(self, group: str, partitions: list[Partition]) -> Offsets:
        """Of those that have one. Does not wait for open transactions."""

    def starts(self, partitions: list[Partition]) -> Offsets: ...

    def ends(self, partitions: list[Partition], settled: bool = True) -> Offsets:
        """If `settled`, short of any open transaction."""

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
        """Returns as soon as there is a record. Raises `AssignmentLost` once the assignment is no longer `join`'s."""

    def pause(self, partition: Partition) -> None: ...

    def resume(self, partition: Partition) -> None: ...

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


def make_client(settings: KafkaSettings) -> Client:
    for key, path in settings.properties.items():
        if key.endswith(".location") and not Path(path).exists():
            raise ConfigError(f"kafka.properties: {key} is {path}, which does not exist")
    if settings.client == "kafka-python":
        from streamnb.transports.kafka.kafka_python import KafkaPython

        return KafkaPython(settings)
    try:
        from streamnb.transports.kafka.confluent import Confluent
    except ModuleNotFoundError:
        raise ConfigError(
            'client = "confluent" needs confluent-kafka: install streamnb with its [confluent] extra'
        ) from None
    return Confluent(settings)
