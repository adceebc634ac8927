"""The `[kafka]` table."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from streamnb.sections import Section
from streamnb.transports.kafka.client import REQUEST_TIMEOUT_S
from streamnb.transports.kafka.properties import Properties, is_path, read_properties
from streamnb.transports.schema_registry import RegistrySettings

TOPIC_NAME = r"^[a-zA-Z0-9._-]{1,220}$"
Topic = Annotated[str, Field(pattern=TOPIC_NAME)]

_SWEEP_SECONDS = 15  # stock brokers look for transactions that have timed out every 10 s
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
    repartition: bool = False  # does nothing, but is in the configs that format 2 saved
    replication_factor: Annotated[int, Field(ge=1, lt=2**15)] | None = None
    schema_registry: RegistrySettings | None = None
    properties: Annotated[dict[str, str], Field(default_factory=dict, repr=False)]

    @field_validator("bootstrap_servers", mode="before")
    @classmethod
    def _join_servers(cls, servers: object) -> object:
        return ",".join(map(str, servers)) if isinstance(servers, list) else servers

    @field_validator("properties", mode="before")
    @classmethod
    def _read_properties(cls, table: object) -> object:
        return read_properties(table) if isinstance(table, dict) else table

    @model_validator(mode="after")
    def _check_cluster(self) -> Self:
        if self.cluster and not self.transactional:
            raise ValueError('cluster = true needs delivery = "exactly_once"')
        return self

    @property
    def transactional(self) -> bool:
        return self.delivery == "exactly_once"

    @property
    def client_properties(self) -> Properties:
        """The user's properties over streamnb's defaults."""
        properties = _DEFAULTS | self.properties
        properties.setdefault("heartbeat.interval.ms", str(min(int(properties["session.timeout.ms"]) // 4, 1000)))
        for key in properties.keys() & {"security.protocol", "sasl.mechanism"}:
            properties[key] = properties[key].upper()
        return properties

    def seconds(self, name: str) -> float:
        return int(self.client_properties[name]) / 1000

    @property
    def transaction_wait(self) -> float:
        """Seconds for a call that is part of a transaction, or waits for one: by then the broker has ended it."""
        return max(REQUEST_TIMEOUT_S, self.seconds("transaction.timeout.ms") + _SWEEP_SECONDS)

    def dead_letters(self, name: str) -> str:
        return self.dead_letter_topic or f"{name}-dead-letters"

    def prediction_topics(self, review_topic: str | None) -> list[str]:
        return [self.output_topic, *filter(None, [self.alert_topic, review_topic])]

    def output_topics(self, name: str, review_topic: str | None, episode_topic: str | None = None) -> list[str]:
        return [*self.prediction_topics(review_topic), *filter(None, [episode_topic]), self.dead_letters(name)]

    def inbox_topic(self, name: str) -> str:
        """A deployment from before there was an inbox may have given its name to another topic."""
        taken = [*self.input_topics, *self.output_topics(name, None)]
        return f"{name}-streamnb-inbox" if f"{name}-inbox" in taken else f"{name}-inbox"

    def check_topics(self, name: str, review_topic: str | None, episode_topic: str | None, keeps_past: bool) -> None:
        own = [self.inbox_topic(name), *cluster_topics(name), *[past_topic(name)] * (keeps_past and self.cluster)]
        own += [console_topic(name)] if self.cluster else []
        topics = [*self.input_topics, *self.output_topics(name, review_topic, episode_topic), *own]
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"the topic {topic!r} is given two roles under [kafka]")

    def relative_to(self, directory: Path) -> Self:
        files = {key: str(directory / value) for key, value in self.properties.items() if is_path(key, value)}
        registry = self.schema_registry and self.schema_registry.relative_to(directory)
        return self.model_copy(update={"properties": self.properties | files, "schema_registry": registry})


def console_topic(name: str) -> str:
    return f"{name}-console"


def cluster_topics(name: str) -> list[str]:
    return [f"{name}-lessons", f"{name}-checkpoints"]


def past_topic(name: str) -> str:
    """Only a cluster whose config keeps a past has it."""
    return f"{name}-past"
