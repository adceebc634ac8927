"""Finding the broker, and checking or creating topics."""

import logging
import socket
import time
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from streamnb.errors import StateError, StreamnbError, counted
from streamnb.records import Offsets, Partition
from streamnb.transports.kafka.client import Admin, Client, Denied, Operation, RecoverableError, TopicInfo
from streamnb.transports.kafka.kafka_settings import KafkaSettings

log = logging.getLogger("streamnb")
Topics = dict[str, TopicInfo]
_RECORD_OVERHEAD = 1024
_SAFE_REPLICAS = 3  # with two of them in sync, one broker may fail without a loss or a stop
_MIN_IN_SYNC = "min.insync.replicas"
_SPREAD_SECONDS = 2.0  # for news of a topic to reach every broker


class Unreachable(RecoverableError):
    """No broker answers."""


def connect(client: Client, settings: KafkaSettings) -> Admin:
    try:
        return client.admin()
    except RecoverableError as error:
        raise Unreachable(
            f"cannot reach Kafka at {settings.bootstrap_servers} ({error}). "
            "Check that the broker is up, kafka.bootstrap_servers, and the TLS and SASL settings"
        ) from error
    except StreamnbError as error:
        raise type(error)(f"{error} (at {settings.bootstrap_servers})") from error


def broker_down(admin: Admin, names: list[str]) -> int | None:
    """One that holds a replica of these topics, and has left the cluster or takes no connection."""
    brokers = admin.brokers()
    needed = {broker for topic in admin.details(names).values() for replicas in topic.replicas for broker in replicas}
    if missing := needed - brokers.keys():
        return min(missing)
    for broker in sorted(needed):  # a cluster that has lost its quorum goes on listing them all
        try:
            socket.create_connection(brokers[broker], timeout=2).close()
        except OSError:
            return broker
    return None


def check_permissions(admin: Admin, needed: dict[str, Collection[Operation]]) -> None:
    """Otherwise a topic that is seldom written, such as the dead letters', would stop the worker weeks later."""
    for name, topic in admin.details(list(needed)).items():
        for operation in needed[name]:
            if operation in topic.denied:
                raise Denied(operation, "topic", [name])


def require(admin: Admin, names: list[str]) -> Topics:
    deadline = time.monotonic() + _SPREAD_SECONDS
    while len(topics := admin.topics(names)) < len(names) and time.monotonic() < deadline:
        time.sleep(0.1)
    for name in names:
        if name not in topics:
            raise StreamnbError(
                f"the input topic {name!r} does not exist. "
                "Create it (`streamnb send` does), or correct kafka.input_topics"
            )
    return topics


def ensure(
    admin: Admin,
    name: str,
    partitions: int,
    settings: dict[str, str] | None = None,
    optional: dict[str, str] | None = None,
    replicas: int | None = None,
) -> TopicInfo:
    """The topic, which is created if it is missing. It can do without the `optional` settings, if a policy objects."""
    if found := admin.topics([name]):
        _warn_if_weak(admin, name, replicas)
        return found[name]
    brokers = admin.brokers()
    defaults = admin.broker_settings(min(brokers))
    if replicas is None:
        replicas = max(min(_SAFE_REPLICAS, len(brokers)), int(defaults.get("default.replication.factor", 1)))
    _create(admin, name, partitions, replicas, settings or {}, _in_sync_setting(replicas, defaults), optional or {})
    if found := admin.topics([name]):
        admin.starts(partitions_of(found))  # waits for the leaders, which refuse writes for a moment after being named
        return found[name]
    raise RecoverableError(f"the new topic {name!r} has not appeared")


def _in_sync_setting(replicas: int, defaults: dict[str, str]) -> dict[str, str]:
    """Nothing, where the broker's own is sound."""
    default = int(defaults.get(_MIN_IN_SYNC, 1))
    sound = min(max(default, 2 if replicas >= _SAFE_REPLICAS else 1), replicas)
    return {} if sound == default else {_MIN_IN_SYNC: str(sound)}


def _create(
    admin: Admin,
    name: str,
    partitions: int,
    replicas: int,
    essential: dict[str, str],
    in_sync: dict[str, str],
    optional: dict[str, str],
) -> None:
    wanted = optional | in_sync | essential
    attempts = [wanted]
    for fewer in (in_sync | essential, essential):
        if fewer not in attempts:
            attempts.append(fewer)
    refusal = None
    for settings in attempts:
        try:
            admin.create(name, partitions, settings, replicas)
        except StreamnbError as error:
            refusal = error
            if isinstance(error, Denied):
                break
        else:
            if refusal:
                dropped = ", ".join(key for key in wanted if key not in settings)
                log.warning("the topic %r was created without %s, after a refusal: %s", name, dropped, refusal)
            return
    flags = [f"--topic {name}", f"--replication-factor {replicas}"]
    if partitions > 0:
        flags.append(f"--partitions {partitions}")
    flags += [f"--config {key}={value}" for key, value in (in_sync | essential).items()]
    raise StreamnbError(
        f"the topic {name!r} does not exist and could not be created ({refusal}). "
        f"To create it yourself: kafka-topics.sh --create {' '.join(flags)}"
    ) from refusal


def _warn_if_weak(admin: Admin, name: str, wanted: int | None) -> None:
    details = admin.details([name]).get(name)
    if details is None:
        return
    replicas = min(map(len, details.replicas))
    wanted = wanted or min(_SAFE_REPLICAS, len(admin.brokers()))
    if replicas < wanted:
        _warn_once(
            f"the topic {name!r} has {counted(replicas, 'replica')}, so a broker's failure can stop or lose it. "
            f"Raise that to {wanted} with kafka-reassign-partitions.sh, or accept it with kafka.replication_factor"
        )
    elif replicas >= _SAFE_REPLICAS and admin.settings(name).get(_MIN_IN_SYNC) == "1":
        _warn_once(f"the topic {name!r} has {_MIN_IN_SYNC} = 1, so a write may be on one broker alone. Set it to 2")


@cache
def _warn_once(text: str) -> None:
    """Topics are checked again at every recovery."""
    log.warning("%s", text)


def room(admin: Admin, topic: str, settings: KafkaSettings) -> int:
    """The most bytes that one record's key, value and headers may have."""
    ours = int(settings.client_properties["message.max.bytes"])
    return max(min(ours, int(admin.settings(topic).get("max.message.bytes", ours))) - _RECORD_OVERHEAD, 256)


def partitions_of(topics: Topics) -> list[Partition]:
    return sorted((name, number) for name, topic in topics.items() for number in range(topic.partitions))


class Starts(NamedTuple):
    offsets: Offsets
    gaps: list[str]  # what was lost and passed over


def check_starts(admin: Admin, wanted: Offsets, ids: dict[str, str], topics: Topics, on_gap: str) -> Starts:
    """Where to read from: `wanted`, if the log is still the one that those offsets were taken from.

    An offset of -1 stands for the partition's beginning.
    """
    low = admin.starts(list(wanted))
    high = admin.ends(list(wanted), settled=False)
    offsets = {}
    gaps = []
    for partition, offset in wanted.items():
        topic, number = partition
        place = f"{topic}[{number}]"
        offsets[partition] = low[partition]
        if ids.get(topic) and topics[topic].id and ids[topic] != topics[topic].id:
            gaps.append(f"the topic {topic!r} was deleted and created again")
        elif offset > high[partition]:
            gaps.append(f"{place} ends at offset {high[partition]}, before the checkpoint's {offset}")
        elif 0 <= offset < low[partition]:
            gaps.append(f"{place} now starts at offset {low[partition]}, so the records from {offset} were deleted")
        elif offset >= 0:
            offsets[partition] = offset
    gaps = list(dict.fromkeys(gaps))
    if gaps and on_gap == "stop":
        raise StateError(
            f"{'; '.join(gaps)}. The model is kept. To go on with it from the earliest records that there are, "
            'set on_gap = "continue" under [kafka]'
        )
    return Starts(offsets, gaps)
