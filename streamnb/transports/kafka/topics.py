"""Finding the broker, and checking or creating topics."""

import time
from typing import NamedTuple

from streamnb.errors import StateError, StreamnbError
from streamnb.records import Offsets, Partition
from streamnb.transports.kafka.client import Admin, Client, RecoverableError, TopicInfo
from streamnb.transports.kafka.settings import KafkaSettings

Topics = dict[str, TopicInfo]
_RECORD_OVERHEAD = 1024


class Unreachable(RecoverableError):
    pass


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


def require(admin: Admin, names: list[str]) -> Topics:
    topics = admin.topics(names)
    for name in names:
        if name not in topics:
            raise StreamnbError(
                f"the input topic {name!r} does not exist. "
                "Create it (`streamnb send` does), or correct kafka.input_topics"
            )
    return topics


def ensure(admin: Admin, name: str, partitions: int, settings: dict[str, str] | None = None) -> TopicInfo:
    """The topic, which is created if it is missing."""
    if found := admin.topics([name]):
        return found[name]
    try:
        admin.create(name, partitions, settings or {})
    except StreamnbError as error:
        raise StreamnbError(
            f"the topic {name!r} does not exist and could not be created ({error}). Create it"
        ) from error
    for _ in range(100):
        if found := admin.topics([name]):
            return found[name]
        time.sleep(0.05)
    raise RecoverableError(f"the new topic {name!r} has not appeared")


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
    low, high = admin.starts(list(wanted)), admin.ends(list(wanted), settled=False)
    offsets, gaps = {}, []
    for partition, offset in wanted.items():
        topic, place = partition[0], f"{partition[0]}[{partition[1]}]"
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
