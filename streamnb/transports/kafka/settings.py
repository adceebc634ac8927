"""The `[kafka]` table."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamnb.settings import Section

TOPIC_NAME = r"^[a-zA-Z0-9._-]{1,220}$"
Topic = Annotated[str, Field(pattern=TOPIC_NAME)]

# The guarantees rest on these, so only the values listed are accepted.
_FIXED = {
    "acks": ("all", "-1"),
    "allow.auto.create.topics": ("false",),
    "auto.offset.reset": (),
    "bootstrap.servers": (),
    "enable.auto.commit": ("false",),
    "enable.auto.offset.store": (),
    "enable.idempotence": ("true",),
    "enable.partition.eof": (),
    "group.id": (),
    "group.instance.id": (),
    "group.protocol": ("classic",),
    "isolation.level": ("read_committed",),
    "message.send.max.retries": (),
    "metadata.broker.list": (),
    "partition.assignment.strategy": ("range",),
    "partitioner": (),
    "request.required.acks": ("all", "-1"),
    "retries": (),
    "transactional.id": (),
}
_INSTEAD = {"auto.offset.reset": "kafka.start", "bootstrap.servers": "kafka.bootstrap_servers", "group.id": "name"}
# Java's spellings, where librdkafka's differ.
_SYNONYMS = {
    "sasl.mechanisms": "sasl.mechanism",
    "ssl.truststore.location": "ssl.ca.location",
    "compression.codec": "compression.type",
    "max.request.size": "message.max.bytes",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
}
_DEFAULTS = {
    "session.timeout.ms": "10000",
    "transaction.timeout.ms": "10000",
    "retry.backoff.ms": "10",
    "reconnect.backoff.max.ms": "1000",
    "fetch.wait.max.ms": "100",
    "message.max.bytes": "1048576",
}


class KafkaSettings(Section):
    bootstrap_servers: Annotated[str, Field(min_length=1)]
    input_topics: Annotated[list[Topic], Field(min_length=1)]
    output_topic: Topic
    dead_letter_topic: Topic | None = None
    alert_topic: Topic | None = None
    start: Literal["earliest", "latest"] = "earliest"
    delivery: Literal["exactly_once", "at_least_once"] = "exactly_once"
    on_gap: Literal["stop", "continue"] = "stop"
    client: Literal["kafka-python", "confluent"] = "kafka-python"
    cluster: bool = False
    repartition: bool = False
    properties: Annotated[dict[str, str], Field(default_factory=dict, repr=False)]

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _join_servers(cls, servers: Any) -> Any:
        return ",".join(map(str, servers)) if isinstance(servers, list) else servers

    @field_validator("properties", mode="before")
    @classmethod
    def _read_properties(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        properties = {_SYNONYMS.get(key, key): value for key, value in _flattened(table).items()}
        for key, value in properties.items():
            if key in _FIXED and value.lower() not in _FIXED[key]:
                remedy = f"set {_INSTEAD[key]} instead" if key in _INSTEAD else "remove it"
                raise ValueError(f"{key} is set by streamnb, whose guarantees depend on it; {remedy}")
            if key.endswith((".ms", ".bytes")) and not value.isdecimal():
                raise ValueError(f"{key} must be a whole number")
        for field, value in re.findall(r'(username|password)\s*=\s*"([^"]*)"', properties.pop("sasl.jaas.config", "")):
            properties.setdefault(f"sasl.{field}", value)
        return {key: value for key, value in properties.items() if key not in _FIXED}

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.cluster and not self.transactional:
            raise ValueError('cluster = true needs delivery = "exactly_once"')
        return self

    @property
    def transactional(self) -> bool:
        return self.delivery == "exactly_once"

    @property
    def client_properties(self) -> dict[str, str]:
        """The user's properties over streamnb's defaults, under librdkafka's names."""
        properties = _DEFAULTS | self.properties
        return {"heartbeat.interval.ms": str(min(int(properties["session.timeout.ms"]) // 4, 1000))} | properties

    def seconds(self, name: str) -> float:
        return int(self.client_properties[name]) / 1000

    def dead_letters(self, name: str) -> str:
        return self.dead_letter_topic or f"{name}-dead-letters"

    def output_topics(self, name: str) -> list[str]:
        return [self.output_topic, self.dead_letters(name), *filter(None, [self.alert_topic])]

    def check_topics(self, name: str) -> None:
        topics = [*self.input_topics, *self.output_topics(name), f"{name}-lessons", f"{name}-checkpoints"]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is given two roles under [kafka]")

    def relative_to(self, directory: Path) -> Self:
        files = {key: str(directory / path) for key, path in self.properties.items() if key.endswith(".location")}
        return self.model_copy(update={"properties": self.properties | files})


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """TOML reads an unquoted dotted key as nested tables."""
    flat: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = str(value).lower() if isinstance(value, bool) else str(value)
    return flat
