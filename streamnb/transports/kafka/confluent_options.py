"""librdkafka's properties: our tuning, then the user's, then what the guarantees rest on."""

import logging
from typing import Any

from streamnb.errors import ConfigError
from streamnb.transports.kafka.adapters import METADATA_REFRESH_MS
from streamnb.transports.kafka.kafka_settings import KafkaSettings

Options = dict[str, Any]
# librdkafka unpacks a whole fetch at once, and zstd can pack 4 MiB into 200 bytes. So only a small fetch bounds the
# memory. The broker still sends one whole record batch each time, however large.
_FETCH_BYTES = 2**12
_WIDE_FETCH_BYTES = 3 * 2**16
_FETCH_SIZES = "fetch.max.bytes", "max.partition.fetch.bytes", "fetch.min.bytes", "receive.message.max.bytes"


def common_options(settings: KafkaSettings) -> Options:
    properties = settings.client_properties
    _check_token_source(properties)
    tuning = {
        "client.id": "streamnb",
        "socket.nagle.disable": True,
        "metadata.recovery.strategy": "none",  # after an outage, the session makes new clients anyway
    }
    logger = logging.getLogger("kafka")
    if properties.get("debug"):
        logger = logging.getLogger("streamnb.librdkafka")
        logger.setLevel(logging.DEBUG)
    fixed = {"bootstrap.servers": settings.bootstrap_servers, "allow.auto.create.topics": False, "logger": logger}
    return tuning | properties | fixed


def consumer_options(common: Options, group: str) -> Options:
    asked = [int(common[key]) for key in ("max.partition.fetch.bytes", "fetch.min.bytes") if key in common]
    fetch_bytes = int(common.get("fetch.max.bytes", max([_FETCH_BYTES, *asked])))
    tuning = {
        "check.crcs": True,
        "fetch.max.bytes": fetch_bytes,
        "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": 32_768,
        "queued.min.messages": 20_000,
        "topic.metadata.refresh.interval.ms": METADATA_REFRESH_MS,
        "metadata.max.age.ms": 900_000,  # its default, which the line above would otherwise shorten
    }
    fixed = {
        "group.id": group,
        "enable.auto.commit": False,
        "enable.auto.offset.store": False,
        "enable.partition.eof": True,  # the only news of transaction markers
        "auto.offset.reset": "error",
        "isolation.level": "read_committed",
        "partition.assignment.strategy": "range",
        "message.max.bytes": 1000,  # only producers heed it, but it may not exceed fetch.max.bytes
    }
    return tuning | common | fixed


def wide_fetch_options(common: Options, group: str) -> Options | None:
    """Options for larger fetches of small record batches, or None if the user has chosen the sizes.

    librdkafka refuses to unpack a zstd batch to more than `receive.message.max.bytes`. A batch takes 80 bytes or more,
    so one such fetch comes to about 500 MiB at the very most. Other codecs pack less tightly than that anyway.
    """
    if common.keys() & _FETCH_SIZES:
        return None
    sizes = {"fetch.max.bytes": _WIDE_FETCH_BYTES, "receive.message.max.bytes": _WIDE_FETCH_BYTES + 2**14}
    return consumer_options(common | sizes, group)


def producer_options(common: Options, transactional_id: str | None, batch_bytes: int) -> Options:
    tuning = {"linger.ms": 50, "batch.size": batch_bytes, "queue.buffering.max.messages": 0}
    fixed: Options = {"enable.idempotence": True, "partitioner": "murmur2_random"}
    if transactional_id:
        fixed["transactional.id"] = transactional_id
    return tuning | common | fixed


def _check_token_source(properties: dict[str, str]) -> None:
    """With neither, librdkafka waits for a callback to give it a token."""
    has_oidc = properties.get("sasl.oauthbearer.method", "").lower() == "oidc"
    has_unsigned = properties.get("enable.sasl.oauthbearer.unsecure.jwt", "").lower() in ("true", "1")
    if properties.get("sasl.mechanism") == "OAUTHBEARER" and not (has_oidc or has_unsigned):
        raise ConfigError(
            'kafka.properties: sasl.mechanism OAUTHBEARER needs sasl.oauthbearer.method = "oidc", with '
            "sasl.oauthbearer.token.endpoint.url, sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret"
        )
