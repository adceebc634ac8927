"""Kafka, with each client library behind the interface in `client`."""
