"""Choosing the adapter. Only the chosen client's library is imported."""

from streamnb.errors import missing_extra
from streamnb.transports.kafka.client import Client
from streamnb.transports.kafka.properties import check_files, check_security
from streamnb.transports.kafka.settings import KafkaSettings


def make_client(settings: KafkaSettings, name: str) -> Client:
    """`name` is the deployment's, and so its consumer group's."""
    check_security(settings.properties)
    check_files(settings.properties)
    if settings.client == "kafka-python":
        from streamnb.transports.kafka.kafka_python import KafkaPython

        return KafkaPython(settings)
    try:
        from streamnb.transports.kafka.confluent import Confluent
    except ModuleNotFoundError:
        raise missing_extra('client = "confluent"', "confluent", "confluent-kafka") from None
    return Confluent(settings, name)
