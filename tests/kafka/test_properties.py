"""Each client property works, or is refused by name."""

import shutil
import socket
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamnb.errors import ConfigError, StreamnbError
from streamnb.transports.kafka import topics
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.kafka.factory import make_client
from streamnb.transports.kafka.kafka_python_options import options
from streamnb.transports.kafka.kafka_settings import KafkaSettings
from tests.kafka.test_worker import secure
from tests.support.broker import PASSWORD, USER
from tests.support.commands import free_port
from tests.support.needs import need

TLS = {"security.protocol": "SSL"}
SASL = {"security.protocol": "SASL_PLAINTEXT"}
MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule required"


def settings_with(client, properties, bootstrap_servers="unused", directory=Path()):
    table = {"bootstrap_servers": bootstrap_servers, "input_topics": ["in"], "output_topic": "out", "client": client}
    return KafkaSettings.read(table | {"properties": properties}).relative_to(directory)


@pytest.fixture
def connects(broker, client, tmp_path, monkeypatch):
    """Whether a client can log in over TLS with these properties changed. None removes one."""
    table = secure(broker)

    def attempt(changes, expected=True):
        if not expected:
            for adapter in ("kafka_python", "confluent"):
                monkeypatch.setattr(f"streamnb.transports.kafka.{adapter}.CONNECT_TIMEOUT_S", 1)
        properties = {key: value for key, value in (table["properties"] | changes).items() if value is not None}
        settings = settings_with(client, properties, table["bootstrap_servers"], tmp_path)
        with closing(topics.connect(make_client(settings, "test"), settings)) as admin:
            return bool(admin.brokers())

    return attempt


@pytest.mark.parametrize("quote", ["'", '"'])
def test_a_jaas_config_logs_in(connects, quote):
    line = f"{MODULE} username={quote}{USER}{quote} password = {quote}{PASSWORD}{quote};"
    assert connects({"sasl.jaas.config": line, "sasl.username": None, "sasl.password": None})


@pytest.mark.parametrize("password", ['"a\\"b; c=d"', "'a\"b; c=d'"])
def test_a_jaas_password_may_hold_anything(password):
    properties = settings_with(
        "confluent", {"sasl.jaas.config": f"{MODULE} username=u password={password};"}
    ).properties
    assert properties == {"sasl.username": "u", "sasl.password": 'a"b; c=d'}


def test_a_directory_of_authorities(connects, broker, tmp_path):
    need(shutil.which("openssl"), "openssl")
    (tmp_path / "authorities").mkdir()
    shutil.copy(broker.authority, tmp_path / "authorities")
    subprocess.run(["openssl", "rehash", tmp_path / "authorities"], check=True)
    assert connects({"ssl.ca.location": "authorities"})


def test_probe_stands_for_the_systems_authorities(connects):
    """They do not include the test's own, so the broker is refused, unless verification is off."""
    assert connects({"ssl.ca.location": "probe", "enable.ssl.certificate.verification": False})
    with pytest.raises((RecoverableError, StreamnbError), match=r"certificate.verify.failed"):
        connects({"ssl.ca.location": "probe"}, expected=False)


def test_a_revocation_list_is_consulted(connects, tmp_path):
    """This one is not from the broker's authority, so the broker's certificate cannot be cleared."""
    now = datetime.now(UTC)
    revoked = x509.CertificateRevocationListBuilder(x509.Name.from_rfc4514_string("CN=other"), now, now + timedelta(1))
    signed = revoked.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    (tmp_path / "crl.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    with pytest.raises((RecoverableError, StreamnbError), match=r"certificate.verify.failed"):
        connects({"ssl.crl.location": "crl.pem"}, expected=False)


def test_socket_and_cipher_properties_connect(connects):
    assert connects({"socket.keepalive.enable": True, "ssl.cipher.suites": "ECDHE-ECDSA-AES256-GCM-SHA384"})


def test_kafka_python_is_given_the_socket_options_and_ciphers():
    suite = "ECDHE-ECDSA-AES256-GCM-SHA384"
    properties = TLS | {"socket.keepalive.enable": True, "socket.send.buffer.bytes": 65536, "ssl.cipher.suites": suite}
    given = options(settings_with("kafka-python", properties))
    assert (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1) in given["socket_options"]
    assert (socket.SOL_SOCKET, socket.SO_SNDBUF, 65536) in given["socket_options"]
    assert [each["name"] for each in given["ssl_context"].get_ciphers() if each["protocol"] != "TLSv1.3"] == [suite]


@pytest.mark.parametrize(
    ("properties", "words"),
    [
        ({"max.poll.records": 5}, "max.poll.records would have no effect"),
        ({"error_cb": "print"}, "error_cb would have no effect"),
        ({"no.such.thing": 5}, "no.such.thing"),
        ({"ssl.ca.location": "probe"}, "ssl.ca.location has no effect without security.protocol"),
        (TLS | {"sasl.username": "u"}, "sasl.username has no effect without security.protocol"),
        (TLS | {"ssl.cipher.suites": "NO-SUCH-SUITE"}, "ssl.cipher.suites"),
        (TLS | {"ssl.ca.location": __file__}, "ssl.ca.location"),
        (TLS | {"ssl.crl.location": "absent.pem"}, "ssl.crl.location"),
        (SASL | {"sasl.mechanism": "plain"}, "needs sasl.username and sasl.password"),
        (SASL | {"sasl.mechanism": "OAUTHBEARER"}, 'OAUTHBEARER.*(client = "confluent"|sasl.oauthbearer.method)'),
        (SASL | {"sasl.jaas.config": f'{MODULE} useKeyTab=true keyTab="hunter2";'}, "sasl.jaas.config can only"),
        (SASL | {"sasl.jaas.config": f'{MODULE} username="u" password="hunter2;'}, "sasl.jaas.config can only"),
        ({"compression.codec": "gzip", "compression.type": "zstd"}, "compression.type disagrees"),
        ({"compression.type": "zip"}, r"compression\.(type|codec)"),
        ({"socket.keepalive.enable": "perhaps"}, "socket.keepalive.enable"),
    ],
)
def test_a_property_that_cannot_work_is_refused_by_name(client, properties, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        make_client(settings_with(client, properties, f"127.0.0.1:{free_port()}"), "test").admin()
    assert "hunter2" not in str(refusal.value)
