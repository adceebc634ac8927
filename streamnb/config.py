"""A deployment's whole config, read from TOML."""

import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Self, cast

from pydantic import Field, field_validator, model_validator

from streamnb.errors import ConfigError
from streamnb.pipeline.pipeline_settings import PipelineSettings
from streamnb.sections import Section, Table, did_you_mean
from streamnb.transports.kafka.kafka_settings import TOPIC_NAME, KafkaSettings

TOKEN_VARIABLE = "STREAMNB_TOKEN"
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)\}")  # $${ stands for a literal ${


class StateSettings(Section):
    path: str | None = None
    checkpoint_seconds: Annotated[float, Field(gt=0)] = 30
    keep_days: Annotated[float, Field(ge=0)] = 7


class HttpSettings(Section):
    listen: str = "127.0.0.1:9464"
    api: bool = False
    token: Annotated[str | None, Field(repr=False)] = None
    tls_cert: str | None = None
    tls_key: str | None = None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            raise ValueError("give both tls_cert and tls_key, or neither")
        return self

    @field_validator("token")
    @classmethod
    def _check_token(cls, token: str | None) -> str | None:
        if token is not None and not re.fullmatch(r"[!-~]+", token):
            raise ValueError("must not be empty, and may only hold ASCII letters, digits and punctuation")
        return token

    @field_validator("listen")
    @classmethod
    def _check_address(cls, listen: str) -> str:
        host, _, port = listen.rpartition(":")
        if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
            raise ValueError('should be a host and a port, as in "127.0.0.1:9464"')
        return listen

    @property
    def faces_network(self) -> bool:
        return not is_loopback(self.listen.rpartition(":")[0])

    def overridden(self, listen: str | None, api: bool = False) -> "HttpSettings":
        """Apply the command line and the environment. Raises ConfigError if that opens the API to the network."""
        token = self.token or os.environ.get(TOKEN_VARIABLE) or None
        settings = self.read(dict(self) | {"listen": listen or self.listen, "api": api or self.api, "token": token})
        if settings.api and settings.faces_network and not settings.token:
            raise ConfigError(
                f"the API would let anyone who can reach {settings.listen} change the model. "
                f"Set token under [http], or {TOKEN_VARIABLE}, or listen on 127.0.0.1"
            )
        return settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Config(PipelineSettings):
    name: Annotated[str, Field(min_length=1)]
    state: StateSettings = Field(default_factory=StateSettings)
    kafka: KafkaSettings | None = None
    http: HttpSettings | None = None

    @model_validator(mode="after")
    def _check_floods(self) -> Self:
        """Not for a pipeline's own settings, since a model file has the features without the alert."""
        for name, options in self.features.items():
            if options.tally and options.tally.alert_at and not self.alert:
                raise ValueError(f"{name!r}: alert_at needs an [alert] table, which says what classes are harmless")
        return self

    @model_validator(mode="after")
    def _check_kafka(self) -> Self:
        if self.kafka:
            if not re.fullmatch(TOPIC_NAME, self.name):
                raise ValueError("with [kafka], name may only hold letters, digits, '.', '_' and '-'")
            if self.kafka.alert_topic and not self.alert:
                raise ValueError("kafka.alert_topic needs an [alert] table")
            if self.output.format == "avro" and not self.kafka.schema_registry:
                raise ValueError('output.format = "avro" needs a [kafka.schema_registry] table')
            for table, own in ("review", self.review_topic), ("episodes", self.episode_topic):
                if own is not None and not re.fullmatch(TOPIC_NAME, own):
                    raise ValueError(f"{table}.topic may only hold letters, digits, '.', '_' and '-'")
            self.kafka.check_topics(self.name, self.review_topic, self.episode_topic, self.keeps_past)
            for topic in (self.feedback and self.feedback.label_topics) or ():
                if topic not in self.kafka.input_topics:
                    hint = did_you_mean(topic, self.kafka.input_topics)
                    raise ValueError(f"feedback.label_topics: {topic!r} must be among kafka.input_topics too{hint}")
        return self

    @property
    def state_directory(self) -> Path:
        return Path(self.state.path or f"{self.name}.state")

    @property
    def review_topic(self) -> str | None:
        return self.review.topic if self.review else None

    @property
    def episode_topic(self) -> str | None:
        return self.episodes.topic if self.episodes else None

    def check_for_run(self) -> None:
        """What only matters where a stream is learned from."""
        if self.events.unwrap == "debezium" and not self.feedback:
            raise ConfigError(
                'unwrap = "debezium" needs a [feedback] table, even an empty one: every update of a row repeats the '
                "row, which would be predicted or learned again each time"
            )

    def pipeline_table(self) -> Table:
        """What a checkpoint keeps of the config. Secrets live only in the other tables."""
        return self.model_dump(include=set(PipelineSettings.model_fields), by_alias=True)


def load_config(path: Path, state: Path | None = None, with_kafka: bool = True, with_token: bool = False) -> Config:
    """A secret that a command has no use for need not be set: `http.token`, and `[kafka]` unless it is a cluster's."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        kafka = table.get("kafka")
        if not with_kafka and isinstance(kafka, dict) and not kafka.get("cluster"):
            del table["kafka"]
        if not with_token and isinstance(table.get("http"), dict) and table["http"].get("token"):
            del table["http"]["token"]
        table = cast(Table, expanded(table))
        if kafka is None:
            table.setdefault("name", path.stem)
        config = Config.read(table)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{path} is not a TOML file in UTF-8: {error}") from None
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    located: Table = {
        "state": config.state.model_copy(update={"path": str(state or path.parent / config.state_directory)})
    }
    if config.kafka:
        located["kafka"] = config.kafka.relative_to(path.parent)
    if (http := config.http) and http.tls_cert and http.tls_key:
        files = {"tls_cert": str(path.parent / http.tls_cert), "tls_key": str(path.parent / http.tls_key)}
        located["http"] = http.model_copy(update=files)
    return config.model_copy(update=located)


def expanded(value: object) -> object:
    if isinstance(value, dict):
        return {key: expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(expanded, value))
    if not isinstance(value, str):
        return value
    for name in filter(None, _VARIABLE.findall(value)):
        if name not in os.environ:
            raise ConfigError(f"the environment variable {name} is not set")
    return _VARIABLE.sub(lambda match: os.environ[match[1]] if match[1] else "${", value)
