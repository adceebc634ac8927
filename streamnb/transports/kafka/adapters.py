"""What the two adapters share: deadlines, the meaning of errors, and polling within a size."""

import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from functools import wraps
from typing import NamedTuple, ParamSpec, TypeVar, get_args

from streamnb.errors import StreamnbError
from streamnb.records import Record
from streamnb.transports.kafka import sizes
from streamnb.transports.kafka.client import CONNECT_TIMEOUT_S, Denied, Leaderless, Operation, RecoverableError

METADATA_REFRESH_MS = 5000  # a group's leader may have assigned partitions from a lagging broker's metadata
_POLL_BYTES = 8 * sizes.MIB
# Parts of the errors' names, in the form that `_plain` gives to both clients' spellings.
_INCURABLE = (
    "authentication",
    "authorization",
    "illegalsaslstate",
    "incompatiblebroker",
    "inconsistentgroupprotocol",
    "invalidrecord",
    "invalidsessiontimeout",
    "invalidtransactiontimeout",
    "policyviolation",
    "toolarge",
    "unsupported",
)
_LEADERLESS = "leader", "coordinator", "offsetnotavailable", "unknowntopic"
_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")


class Access(NamedTuple):
    """What a call uses. Kafka's refusals name neither the resource nor the operation, so the caller must."""

    operation: Operation = "Describe"
    topics: Collection[str] = ()
    group: str | None = None
    transactional_id: str | None = None


def failure(name: str, text: str, access: Access) -> Exception:
    """A client's error as one of ours."""
    name = _plain(name)
    if "transactionalidauthorization" in name and access.transactional_id:
        return Denied("Write", "transactional id", [access.transactional_id])
    if "groupauthorization" in name and access.group:
        return Denied(access.operation, "group", [access.group])
    # A producer that may write to no topic at all is refused its id, in the name of the cluster.
    if ("topicauthorization" in name or "clusterauthorization" in name) and access.topics:
        return Denied(access.operation, "topic", access.topics)
    if any(part in name for part in _INCURABLE):
        return StreamnbError(f"Kafka refused: {text}")
    if any(part in name for part in _LEADERLESS):
        return Leaderless(text)
    return RecoverableError(text)


def denied_operations(allowed: Collection[str]) -> list[Operation]:
    """From a topic's authorized operations. They always hold Describe, if the broker reports them at all."""
    names = set(map(_plain, allowed))
    if "describe" not in names or "all" in names:
        return []
    return [operation for operation in get_args(Operation) if _plain(operation) not in names]


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def within(seconds: float, call: Callable[[], _Answer]) -> _Answer:
    """For a call that has no timeout. One that hangs is left behind on a daemon thread, which cannot delay the exit."""
    outcome: Future[_Answer] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise RecoverableError(f"no answer from the broker in {seconds:g} s")
    return outcome.result()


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


class NewTopics:
    """Brokers hear of a new topic one by one, so for a moment one may deny what another has confirmed."""

    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def add(self, name: str) -> None:
        self._deadlines[name] = time.monotonic() + 2 * CONNECT_TIMEOUT_S

    def note_missing(self, name: str) -> None:
        if time.monotonic() < self._deadlines.get(name, 0):
            raise Leaderless(f"the new topic {name!r} has not reached every broker")


def drain(first: list[Record], take: Callable[[int], list[Record]], most: int, step: int) -> list[Record]:
    """Adds to `first` what the client has ready. A client only counts records, so they are weighed `step` at a time."""
    records = list(first)
    latest = first
    total = 0
    while latest:
        size = sizes.in_memory(latest)
        total += size
        if total >= _POLL_BYTES or len(records) >= most:
            break
        fitting = (_POLL_BYTES - total) * len(latest) // size + 1  # if the next are like these
        latest = take(min(step, fitting, most - len(records)))
        records += latest
    return records
