"""The topics that streamnb keeps for itself: how they are created, and what an existing one must have."""

from typing import NamedTuple

from streamnb.errors import ConfigError
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.chunked import CHUNK_BYTES
from streamnb.transports.kafka.client import Admin, TopicInfo

_DAY_MS = 86_400_000
_RECORD_BYTES = CHUNK_BYTES + 2048
_KAFKA_DEFAULT_RECORD_BYTES = "1048588"  # stated, in case the broker's own default is lower


class TopicSettings(NamedTuple):
    essential: dict[str, str]
    optional: dict[str, str]  # left out if the broker's policy refuses them


RETAINED = TopicSettings(
    {"cleanup.policy": "delete", "retention.ms": str(30 * _DAY_MS)},
    {"retention.bytes": "-1", "max.message.bytes": _KAFKA_DEFAULT_RECORD_BYTES},
)
# Only closed segments are compacted, so small ones keep old checkpoints from piling up.
COMPACTED = TopicSettings(
    {"cleanup.policy": "compact"},
    {
        "segment.bytes": str(2**24),
        "segment.ms": "600000",
        "min.cleanable.dirty.ratio": "0.1",
        "max.message.bytes": _KAFKA_DEFAULT_RECORD_BYTES,
    },
)


def ensure_topic(admin: Admin, name: str, partitions: int, wanted: TopicSettings, replicas: int | None) -> TopicInfo:
    found = topics.ensure(admin, name, partitions, wanted.essential, wanted.optional, replicas)
    settings = admin.settings(name)
    policy = wanted.essential["cleanup.policy"]
    lacks = []
    if found.partitions != partitions:
        lacks.append(f"{partitions} partition(s), not {found.partitions}")
    if settings.get("cleanup.policy", policy) != policy:
        lacks.append(f"cleanup.policy = {policy}")
    if int(settings.get("max.message.bytes", _RECORD_BYTES)) < _RECORD_BYTES:
        lacks.append(f"max.message.bytes >= {_RECORD_BYTES}")
    if policy == "delete" and 0 <= int(settings.get("retention.ms", -1)) < _DAY_MS:
        lacks.append("retention.ms of a day or more")
    if lacks:
        raise ConfigError(f"the topic {name!r} must have {' and '.join(lacks)}")
    return found
