"""Kafka's dotted properties as kafka-python's keyword arguments."""

from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from streamnb.errors import ConfigError
from streamnb.settings import did_you_mean
from streamnb.transports.kafka.settings import KafkaSettings

_RENAMED = {
    "fetch.wait.max.ms": "fetch_max_wait_ms",
    "message.max.bytes": "max_request_size",
    "sasl.password": "sasl_plain_password",
    "sasl.username": "sasl_plain_username",
    "ssl.ca.location": "ssl_cafile",
    "ssl.certificate.location": "ssl_certfile",
    "ssl.cipher.suites": "ssl_ciphers",
    "ssl.crl.location": "ssl_crlfile",
    "ssl.endpoint.identification.algorithm": "ssl_check_hostname",
    "ssl.key.location": "ssl_keyfile",
    "ssl.key.password": "ssl_password",
}
_DEFAULTS = KafkaAdminClient.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG | KafkaProducer.DEFAULT_CONFIG
_NOT_TEXT = ("serializer", "ssl_context", "api_version", "provider", "callback")
_NAMES = {
    name.replace("_", "."): name
    for name, default in _DEFAULTS.items()
    if isinstance(default, int | float | str | None) and not name.endswith(_NOT_TEXT)
} | _RENAMED


def options(settings: KafkaSettings) -> dict[str, Any]:
    found: dict[str, Any] = {"bootstrap_servers": [server.strip() for server in settings.bootstrap_servers.split(",")]}
    for key, text in settings.client_properties.items():
        if key not in _NAMES:
            raise ConfigError(f"kafka.properties: kafka-python has no property {key!r}{did_you_mean(key, _NAMES)}")
        try:
            found[_NAMES[key]] = _value(_NAMES[key], text)
        except ValueError:
            raise ConfigError(f"kafka.properties: {key} must be a whole number") from None
    return found


def _value(name: str, text: str) -> Any:
    if isinstance(_DEFAULTS[name], bool):
        return text.lower() not in ("false", "none", "")
    if isinstance(_DEFAULTS[name], int | float) or name.endswith("_bytes"):
        return int(text)
    if name in ("security_protocol", "sasl_mechanism"):
        return text.upper()
    return None if name == "compression_type" and text == "none" else text
