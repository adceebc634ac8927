"""The registry's client, against a server on loopback."""

import pytest

from streamnb.errors import ConfigError
from streamnb.transports.schema_registry import Registry, RegistryError, RegistrySettings
from tests.support.fake_registry import FakeRegistry


def client(url, **settings):
    return Registry(RegistrySettings.read({"url": url, **settings}))


def test_tls_and_basic_auth(tmp_path):
    ca_file = str(tmp_path / "ca.pem")
    with FakeRegistry(("streamnb", "pässword"), ca_file) as server:
        server.add("parts-value", '"string"')
        assert (
            client(server.url, username="streamnb", password="pässword", ca_file=ca_file)
            .schema(1, "parts-value")
            .format
            == "AVRO"
        )
        with pytest.raises(RegistryError, match=r"certificate verify failed.*ca_file"):
            client(server.url, username="streamnb", password="pässword").schema(1, "parts-value")
        with pytest.raises(RegistryError, match=r"Basic \*\*\*.*username and password"):
            client(server.url, username="streamnb", password="wrong", ca_file=ca_file).schema(1, "parts-value")


def test_references_come_before_those_that_need_them():
    with FakeRegistry() as server:
        server.add("unit", "U", "JSON")
        server.add("probe", "P", "JSON", {"unit.json": "unit"})
        number = server.add("part", "R", "JSON", {"p": "probe", "unit.json": "unit"})
        schema = client(server.url + "/").schema(number, "part")
    assert list(schema.references.items()) == [("unit.json", "U"), ("p", "P")]


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        ((404, {"error_code": 404, "message": "Not Found"}), "Check kafka.schema_registry.url"),
        ((404, b"<html>"), "Check kafka.schema_registry.url"),
        ((200, b"<html>Log in</html>"), "not as a registry would"),
        ((302, b""), "HTTP 302"),
        ((503, b""), "may be down"),
        ((500, {"error_code": 50001, "message": "Error in\x1b the backend"}), "50001: Error in the backend"),
    ],
)
def test_only_the_registrys_own_word_means_that_there_is_no_schema(failure, words):
    with FakeRegistry() as server:
        assert client(server.url).schema(9, "parts-value") is None
        server.failure = failure
        with pytest.raises(RegistryError, match=words):
            client(server.url).schema(9, "parts-value")
    assert server.requests == ["/schemas/ids/9?subject=parts-value"] * 2


def test_a_schema_is_registered_only_if_the_subject_lacks_it():
    with FakeRegistry() as server:
        assert [client(server.url).register("out-value", text) for text in ('"int"', '"int"', '"long"')] == [1, 1, 2]
    assert server.requests.count("/subjects/out-value/versions") == 2


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"url": "registry.example:8081"}, "one address"),
        ({"url": "https://me:secret@registry.example"}, "should hold no login"),
        ({"url": "https://registry.example", "username": "me"}, "both username and password"),
        ({"url": "http://registry.example", "ca_file": "ca.pem"}, "https://"),
    ],
)
def test_mistakes_in_the_table(table, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        RegistrySettings.read(table)
    assert "secret" not in str(refusal.value)
