"""A real Schema Registry API, which is Apicurio's, and Kafka Connect's converter. Maven fetches each once."""

import os
import shutil
import subprocess
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import filelock
import pytest

from tests.support.broker import VERSION, can_run_jars
from tests.support.commands import free_port, wait_for
from tests.support.needs import need
from tests.support.proxy import Proxy

_APICURIO = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"
_CONNECT_POM = """
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>connect</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>connect-json</artifactId><version>{0}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>connect-api</artifactId><version>{0}</version>
    </dependency>
  </dependencies>
</project>
"""


class Address(NamedTuple):
    port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/apis/ccompat/v6"


def _fetched(name, goal, pom=None):
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb" / name
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "lock"):
        if not (cache / "libs").exists():
            if pom:
                (cache / "pom.xml").write_text(pom)
            fetch = ["mvn", "-q", "-B", *goal, f"-DoutputDirectory={cache / 'partial'}"]
            subprocess.run(fetch, cwd=cache, check=True, timeout=900)
            for archive in (cache / "partial").glob("*.tar.gz"):
                shutil.unpack_archive(archive, cache / "partial")
                archive.unlink()
            (cache / "partial").rename(cache / "libs")
    return cache / "libs"


@pytest.fixture(scope="session")
def registry(tmp_path_factory):
    need(can_run_jars(), "Java 17 with Maven")
    (jar,) = _fetched("apicurio-2.3.1", ["dependency:copy", f"-Dartifact={_APICURIO}"]).glob("*-runner.jar")
    address = Address(free_port())
    log = tmp_path_factory.mktemp("registry") / "registry.log"
    command = ["java", "-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]
    command += [f"-Dquarkus.http.port={address.port}", "-jar", jar]

    def answers():
        assert server.poll() is None, log.read_text()[-5000:]
        with suppress(OSError), urllib.request.urlopen(f"{address.url}/subjects", timeout=10):
            return True

    with log.open("wb") as out, subprocess.Popen(command, stdout=out, stderr=out, cwd=log.parent) as server:
        try:
            wait_for(answers, "the registry", 300, pause=0.5)
            yield address
        finally:
            server.kill()


@pytest.fixture
def link(registry):
    """The way from a worker to the registry, which a test can break."""
    with closing(Proxy(registry.port)) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def connect_jars():
    need(can_run_jars() and shutil.which("javac"), "a JDK 17 with Maven")
    return _fetched(f"connect-{VERSION}", ["dependency:copy-dependencies"], _CONNECT_POM.format(VERSION))
