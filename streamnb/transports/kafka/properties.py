"""`[kafka.properties]`, whichever the client. Each property either has its effect or is refused by name."""

import re
import shlex
from pathlib import Path

from streamnb.errors import ConfigError

Properties = dict[str, str]  # under librdkafka's names
PROBE = "probe"  # in place of a path: the system's certificate authorities

# The guarantees rest on these, so only the values listed are accepted.
_FIXED = {
    "acks": ("all", "-1"),
    "allow.auto.create.topics": ("false",),
    "auto.commit.enable": ("false",),
    "auto.offset.reset": (),
    "bootstrap.servers": (),
    "delivery.report.only.error": (),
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
# A client would accept these and do nothing with them.
_WITHOUT_EFFECT = {
    r"max\.poll\.records|consume\.callback\..*|consumer\.timeout\.ms": "streamnb sizes its own batches",
    r"auto\.commit\.interval\.ms|offset\.store\..*": "offsets are committed with each batch",
    r"statistics\.interval\.ms|metrics?\..*": "the clients' own metrics are not served",
    r"group\.remote\.assignor|share\..*|exclude\.internal\.topics": "named topics are read in a classic group",
    r"sticky\.partitioning\.linger\.ms": "streamnb chooses the partition of a message with no key",
    r".*_cb|logger|on_delivery|opaque|default[._]topic[._]conf(ig)?": "a config cannot hold code",
    r"socket\.blocking\.max\.ms|reconnect\.backoff\.jitter\.ms|topic\.metadata\.refresh\.fast\.cnt"
    r"|produce\.offset\.report|queuing\.strategy": "librdkafka no longer uses it",
}
# Java's and kafka-python's spellings, and librdkafka's own aliases.
_SYNONYMS = {
    "compression.codec": "compression.type",
    "fetch.max.wait.ms": "fetch.wait.max.ms",
    "fetch.message.max.bytes": "max.partition.fetch.bytes",
    "max.in.flight": "max.in.flight.requests.per.connection",
    "max.request.size": "message.max.bytes",
    "message.timeout.ms": "delivery.timeout.ms",
    "queue.buffering.max.ms": "linger.ms",
    "receive.buffer.bytes": "socket.receive.buffer.bytes",
    "sasl.mechanisms": "sasl.mechanism",
    "sasl.plain.password": "sasl.password",
    "sasl.plain.username": "sasl.username",
    "send.buffer.bytes": "socket.send.buffer.bytes",
    "ssl.cafile": "ssl.ca.location",
    "ssl.certfile": "ssl.certificate.location",
    "ssl.ciphers": "ssl.cipher.suites",
    "ssl.crlfile": "ssl.crl.location",
    "ssl.keyfile": "ssl.key.location",
    "ssl.password": "ssl.key.password",
    "ssl.truststore.location": "ssl.ca.location",
}
_PROTOCOLS = "PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"
_PASSWORD_MECHANISMS = "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"


def read_properties(table: dict[str, object]) -> Properties:
    """Raises `ValueError`, for pydantic to place. No message quotes a value, which could be a secret."""
    properties: Properties = {}
    for written, value in _flattened(table).items():
        key = _SYNONYMS.get(written, written)
        _check(key, value)
        meant = _read_jaas(value) if key == "sasl.jaas.config" else {key: value}
        for name, text in meant.items():
            if properties.setdefault(name, text) != text:
                raise ValueError(f"{written} disagrees with another property that also sets {name}; remove one")
    return {key: value for key, value in properties.items() if key not in _FIXED}


def is_path(key: str, value: str) -> bool:
    if key.endswith(".ca.location") and value == PROBE:
        return False
    return key.endswith(".location") and value != ""


def check_files(properties: Properties) -> None:
    for key, value in properties.items():
        if is_path(key, value) and not Path(value).exists():
            raise ConfigError(f"kafka.properties: {key} is {value}, which does not exist")


def check_security(properties: Properties) -> None:
    """Either client would ignore these mistakes, and perhaps connect in the clear."""
    protocol = properties.get("security.protocol", "PLAINTEXT").upper()
    if protocol not in _PROTOCOLS:
        raise ConfigError(f"kafka.properties: security.protocol must be one of {', '.join(_PROTOCOLS)}")
    mechanism = properties.get("sasl.mechanism", "").upper()
    given = [key for key, value in properties.items() if value]
    for key in given:
        if "ssl" in key.split(".") and not protocol.endswith("SSL"):
            raise _idle(key, 'security.protocol = "SSL" or "SASL_SSL"')
        if "sasl" in key.split(".") and not protocol.startswith("SASL"):
            raise _idle(key, 'security.protocol = "SASL_SSL" or "SASL_PLAINTEXT"')
        if key in ("sasl.username", "sasl.password") and mechanism not in _PASSWORD_MECHANISMS:
            raise _idle(key, f"a sasl.mechanism among {', '.join(_PASSWORD_MECHANISMS)}")
        if ".oauthbearer." in key and mechanism != "OAUTHBEARER":
            raise _idle(key, 'sasl.mechanism = "OAUTHBEARER"')
        if key.startswith("sasl.kerberos.") and mechanism not in ("GSSAPI", ""):
            raise _idle(key, 'sasl.mechanism = "GSSAPI"')
    if mechanism in _PASSWORD_MECHANISMS and not {"sasl.username", "sasl.password"} <= set(given):
        raise ConfigError(f"kafka.properties: sasl.mechanism {mechanism} needs sasl.username and sasl.password")


def _idle(key: str, needed: str) -> ConfigError:
    return ConfigError(f"kafka.properties: {key} has no effect without {needed}. Set that, or remove it")


def _check(key: str, value: str) -> None:
    if key in _FIXED and value.lower() not in _FIXED[key]:
        remedy = f"set {_INSTEAD[key]} instead" if key in _INSTEAD else "remove it"
        raise ValueError(f"{key} is set by streamnb, whose guarantees depend on it; {remedy}")
    for pattern, reason in _WITHOUT_EFFECT.items():
        if re.fullmatch(pattern, key):
            raise ValueError(f"{key} would have no effect, since {reason}; remove it")
    if key.endswith((".ms", ".bytes")) and not value.isdecimal():
        raise ValueError(f"{key} must be a whole number")


def _read_jaas(line: str) -> Properties:
    """Java's `LoginModule required username="u" password='p';`, whose values may be quoted either way, or bare."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="=;")
    lexer.whitespace_split = True
    lexer.escapedquotes = "\"'"
    lexer.commenters = ""
    try:
        words = list(lexer)
    except ValueError:  # an unclosed quote
        words = []
    if words[-1:] == [";"]:
        words.pop()
    options = words[2:]
    if len(options) != 6 or options[1::3] != ["=", "="] or sorted(options[::3]) != ["password", "username"]:
        raise ValueError(
            "sasl.jaas.config can only give a login module's username and password; "
            "set sasl.username and sasl.password, or the mechanism's own sasl.* properties, instead"
        )
    return {f"sasl.{name}": value for name, value in zip(options[::3], options[2::3])}


def _flattened(table: dict[str, object], prefix: str = "") -> Properties:
    """TOML reads an unquoted dotted key as nested tables."""
    flat: Properties = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, bool):
            flat[prefix + key] = str(value).lower()
        elif isinstance(value, list):
            flat[prefix + key] = ",".join(map(str, value))
        else:
            flat[prefix + key] = str(value)
    return flat
