"""Choosing the adapter. Only the chosen client's library is imported."""

from streamnb.errors import missing_extra
from streamnb.transports.kafka.client import Client
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.properties import check_files, check_security


def make_client(settings: KafkaSettings, name: str) -> Client:
    """`name` is the deployment's, and so its consumer group's."""
    check_files(settings.properties)
    client = _adapter(settings, name)
    check_security(settings.properties)  # last, since a misspelt property would look to it like a missing one
    return client


def _adapter(settings: KafkaSettings, name: str) -> Client:
    if settings.client == "kafka-python":
        from streamnb.transports.kafka.kafka_python import KafkaPython

        return KafkaPython(settings)
    try:
        from streamnb.transports.kafka.confluent import Confluent
    except ModuleNotFoundError:
        raise missing_extra('client = "confluent"', "confluent", "confluent-kafka") from None
    return Confluent(settings, name)
