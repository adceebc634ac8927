"""Kafka's dotted properties as kafka-python's keyword arguments.

The library accepts some arguments that it never reads, so only those listed here are passed on, and the TLS context
and the socket options are built here.
"""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from streamnb.errors import ConfigError
from streamnb.sections import did_you_mean
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from streamnb.transports.kafka.properties import PROBE, Properties

_USE_CONFLUENT = 'set client = "confluent" under [kafka]'
_NUMBERS = [
    "batch.size",
    "bootstrap.timeout.ms",
    "connections.max.idle.ms",
    "delivery.timeout.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.wait.max.ms",
    "heartbeat.interval.ms",
    "linger.ms",
    "max.block.ms",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "max.poll.interval.ms",
    "message.max.bytes",
    "metadata.max.age.ms",
    "receive.message.max.bytes",
    "reconnect.backoff.max.ms",
    "reconnect.backoff.ms",
    "request.timeout.ms",
    "retry.backoff.ms",
    "session.timeout.ms",
    "transaction.timeout.ms",
]
_SWITCHES = ["check.crcs", "enable.incremental.fetch.sessions"]
_TEXTS = [
    "client.dns.lookup",
    "client.id",
    "client.rack",
    "compression.type",
    "proxy.url",
    "sasl.kerberos.domain.name",
    "sasl.kerberos.name",
    "sasl.kerberos.service.name",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socks5.proxy",
]
_RENAMED = {
    "fetch.wait.max.ms": "fetch_max_wait_ms",
    "message.max.bytes": "max_request_size",
    "sasl.password": "sasl_plain_password",
    "sasl.username": "sasl_plain_username",
}
_SOCKET_BUFFERS = {"socket.receive.buffer.bytes": socket.SO_RCVBUF, "socket.send.buffer.bytes": socket.SO_SNDBUF}
_SOCKET = ["socket.keepalive.enable", "socket.nagle.disable", *_SOCKET_BUFFERS]
_TLS = [
    "enable.ssl.certificate.verification",
    "ssl.ca.location",
    "ssl.ca.pem",
    "ssl.certificate.location",
    "ssl.check.hostname",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.location",
    "ssl.key.password",
]
_KNOWN = [*_NUMBERS, *_SWITCHES, *_TEXTS, *_SOCKET, *_TLS]
_MECHANISM_PACKAGES = {"GSSAPI": "gssapi", "AWS_MSK_IAM": "botocore"}
_CODECS = "none", "gzip", "snappy", "lz4", "zstd"


def options(settings: KafkaSettings) -> dict[str, object]:
    properties = settings.client_properties
    _check_mechanism(properties)
    servers = [server.strip() for server in settings.bootstrap_servers.split(",")]
    found: dict[str, object] = {"bootstrap_servers": servers}
    for key in properties:
        name = _RENAMED.get(key, key.replace(".", "_"))
        if key in _NUMBERS:
            found[name] = _number(properties, key)
        elif key in _SWITCHES:
            found[name] = _switch(properties, key, True)
        elif key in _TEXTS:
            found[name] = _text(properties, key)
        elif key not in _KNOWN:
            hint = did_you_mean(key, _KNOWN)
            raise _refusal(f"kafka-python has no property {key!r}{hint}. Remove it, or {_USE_CONFLUENT} if that has it")
    found["socket_options"] = list(_socket_options(properties))
    if properties.get("security.protocol", "").endswith("SSL"):
        found["ssl_context"] = _tls_context(properties)
    return found


def _refusal(text: str) -> ConfigError:
    return ConfigError(f"kafka.properties: {text}")


def _number(properties: Properties, key: str) -> int:
    if not properties[key].isdecimal():
        raise _refusal(f"{key} must be a whole number")
    return int(properties[key])


def _switch(properties: Properties, key: str, default: bool) -> bool:
    text = properties.get(key, str(default)).lower()
    if text not in ("true", "false", "1", "0"):
        raise _refusal(f"{key} must be true or false")
    return text in ("true", "1")


def _text(properties: Properties, key: str) -> str | None:
    text = properties[key]
    if key == "compression.type" and text not in _CODECS:
        raise _refusal(f"{key} must be one of {', '.join(_CODECS)}")
    if key == "compression.type" and text == "none":
        return None
    if key == "client.dns.lookup" and text != "use_all_dns_ips":
        raise _refusal(f'kafka-python only has {key} = "use_all_dns_ips". Remove it, or {_USE_CONFLUENT}')
    return text


def _check_mechanism(properties: Properties) -> None:
    if not properties.get("security.protocol", "").startswith("SASL"):
        return
    mechanism = properties.get("sasl.mechanism", "")
    if mechanism == "OAUTHBEARER":
        raise _refusal(f"kafka-python cannot fetch tokens for sasl.mechanism OAUTHBEARER; {_USE_CONFLUENT}")
    if mechanism in _MECHANISM_PACKAGES:
        if not find_spec(package := _MECHANISM_PACKAGES[mechanism]):
            raise _refusal(f"sasl.mechanism {mechanism} needs a library: pip install {package}")
    elif mechanism not in ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"):
        raise _refusal("set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, GSSAPI or AWS_MSK_IAM")


def _socket_options(properties: Properties) -> Iterator[tuple[int, int, int]]:
    """The arguments of `setsockopt`."""
    yield socket.IPPROTO_TCP, socket.TCP_NODELAY, int(_switch(properties, "socket.nagle.disable", True))
    yield socket.SOL_SOCKET, socket.SO_KEEPALIVE, int(_switch(properties, "socket.keepalive.enable", False))
    for key, option in _SOCKET_BUFFERS.items():
        if key in properties and (size := _number(properties, key)):  # 0 stands for the system's default
            yield socket.SOL_SOCKET, option, size


def _tls_context(properties: Properties) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    _set_verification(context, properties)
    _load_authorities(context, properties)
    if revoked := properties.get("ssl.crl.location"):
        with _blaming("ssl.crl.location", "a PEM file of revocation lists"):
            context.load_verify_locations(revoked)
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_LEAF
    if suites := properties.get("ssl.cipher.suites"):
        with _blaming("ssl.cipher.suites", "OpenSSL's names of TLS 1.2 suites, such as ECDHE-RSA-AES256-GCM-SHA384"):
            context.set_ciphers(suites)
    key = properties.get("ssl.key.location")
    password = properties.get("ssl.key.password", "")  # with None, OpenSSL would ask at the terminal
    if certificate := properties.get("ssl.certificate.location"):
        with _blaming("ssl.certificate.location", "a PEM file that matches ssl.key.location and ssl.key.password"):
            context.load_cert_chain(certificate, key or None, password)
    elif key or password:
        raise _refusal("ssl.key.location and ssl.key.password have no effect without ssl.certificate.location")
    return context


def _set_verification(context: ssl.SSLContext, properties: Properties) -> None:
    algorithm = properties.get("ssl.endpoint.identification.algorithm", "https").lower()
    if algorithm not in ("https", "none", "", "true", "false"):
        raise _refusal('ssl.endpoint.identification.algorithm must be "https" or "none"')
    context.check_hostname = algorithm in ("https", "true") and _switch(properties, "ssl.check.hostname", True)
    if not _switch(properties, "enable.ssl.certificate.verification", True):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE


def _load_authorities(context: ssl.SSLContext, properties: Properties) -> None:
    location = properties.get("ssl.ca.location")
    text = properties.get("ssl.ca.pem")
    if text:
        with _blaming("ssl.ca.pem", "certificates as PEM text"):
            context.load_verify_locations(cadata=text)
    if location == PROBE or not (location or text):
        context.load_default_certs()
    elif location:
        with _blaming("ssl.ca.location", "a PEM file, or a directory of them prepared with `openssl rehash`"):
            if Path(location).is_dir():
                context.load_verify_locations(capath=location)
            else:
                context.load_verify_locations(cafile=location)


@contextmanager
def _blaming(key: str, expected: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise _refusal(f"{key} cannot be used ({error}). It must be {expected}") from None
