"""Apache Kafka for the tests and benchmarks.

`start_broker` gives one broker that is tuned for quick tests: a given one, a container, or the official jars, in that
order. For three nodes with stock defaults, see `stock_kafka`, which runs the same jars.
"""

import os
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import filelock
import trustme
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tests.support.commands import free_port, wait_for

VERSION = "4.3.2"
USER = "tester"
PASSWORD = "s3cret-of-the-test-broker"
# Client timeouts that only the tuned broker accepts.
QUICK = {"session.timeout.ms": 2000, "transaction.timeout.ms": 4000}
_CLUSTER_ID = "c3RyZWFtbmItdGVzdHMtMQ"
_START_SECONDS = 300
_SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://{bind}:{plain},SECURE://{bind}:{secure},CONTROLLER://127.0.0.1:{controller}
advertised.listeners=PLAINTEXT://127.0.0.1:{plain},SECURE://127.0.0.1:{secure}
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SECURE:SASL_SSL,CONTROLLER:PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \
required user_{user}="{password}";
ssl.keystore.type=PEM
ssl.keystore.location={directory}/server.pem
log.dirs={logs}
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=300
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
log.cleaner.backoff.ms=300
"""
# The tools' own dependencies are left out: they bring all of Connect, and a second logger.
_POM = f"""
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>{VERSION}</version>
      <exclusions><exclusion><groupId>*</groupId><artifactId>*</artifactId></exclusion></exclusions>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-api</artifactId><version>1.7.36</version></dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""


class JarNode:
    """One Kafka server process, run from the official jars. Its storage is formatted here; `start` launches it."""

    def __init__(self, settings_file, port, heap):
        self.port = port
        self._settings_file = settings_file
        self._heap = heap
        self._log = settings_file.with_name("broker.log")
        self._process = None
        run_tool("kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", settings_file)

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def start(self):
        command = [*_java(self._heap), "kafka.Kafka", self._settings_file]
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def wait_until_serving(self):
        def serves():
            assert self.is_running, f"the broker exited:\n{self._log.read_text()[-5000:]}"
            return _answers(self.port)

        wait_for(serves, f"the broker that logs to {self._log}", _START_SECONDS)

    def shut_down(self):
        """With SIGTERM, so that it hands over its partitions first."""
        self._process.terminate()
        self._process.wait(_START_SECONDS)

    def kill(self):
        if self.is_running:
            self._process.kill()
            self._process.wait()


class _LoneBroker:
    replicas = 1

    def client_settings(self, name):
        """What a deployment of this name puts under `[kafka]` to reach the broker."""
        return {"bootstrap_servers": self.bootstrap, "properties": QUICK}


class GivenBroker(_LoneBroker):
    secure = None
    can_restart = False

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def stop(self):
        pass


class _OwnBroker(_LoneBroker):
    can_restart = True

    def __init__(self, directory, bind, logs):
        self._directory = directory
        self._ports = {name: free_port() for name in ("plain", "secure", "controller")}
        self.bootstrap = f"127.0.0.1:{self._ports['plain']}"
        self.secure = f"127.0.0.1:{self._ports['secure']}"
        self.authority = directory / "ca.pem"
        self._write_certificates()
        self._settings = directory / "server.properties"
        values = {"bind": bind, "logs": logs, "directory": directory, "user": USER, "password": PASSWORD}
        self._settings.write_text(_SETTINGS.format(**self._ports, **values))

    def _write_certificates(self):
        from cryptography.hazmat.primitives import serialization as pem

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        server = authority.issue_cert("127.0.0.1")
        key = pem.load_pem_private_key(server.private_key_pem.bytes(), None)
        pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())  # all that Kafka reads
        (self._directory / "server.pem").write_bytes(pkcs8 + server.cert_chain_pems[0].bytes())


class JarBroker(_OwnBroker):
    def __init__(self, directory):
        super().__init__(directory, "127.0.0.1", directory / "logs")
        self._node = JarNode(self._settings, self._ports["plain"], heap="768m")
        self.start()

    def start(self):
        self._node.start()
        self._node.wait_until_serving()

    def shut_down(self):
        self._node.shut_down()

    def stop(self):
        self._node.kill()


class ContainerBroker(_OwnBroker):
    def __init__(self, directory):
        from testcontainers.core.container import DockerContainer

        super().__init__(directory, "0.0.0.0", "/tmp/logs")  # inside the container; published on loopback only
        directory.chmod(0o755)
        script = (
            f"/opt/kafka/bin/kafka-storage.sh format -g -t {_CLUSTER_ID} -c {self._settings} && "
            f"exec /opt/kafka/bin/kafka-server-start.sh {self._settings}"
        )
        self._container = DockerContainer(f"apache/kafka:{VERSION}").with_command(["bash", "-c", script])
        self._container.with_volume_mapping(str(directory), str(directory))
        for port in (self._ports["plain"], self._ports["secure"]):
            self._container.with_bind_ports(port, ("127.0.0.1", port))
        self._container.start()
        self._wait()

    def start(self):
        self._container.get_wrapped_container().start()
        self._wait()

    def shut_down(self):
        self._container.get_wrapped_container().stop(timeout=120)

    def stop(self):
        self._container.stop()

    def _wait(self):
        wait_for(lambda: _answers(self._ports["plain"]), "the broker's container", _START_SECONDS)


def start_broker(directory):
    """None if this machine has no way to run one."""
    if given := os.environ.get("STREAMNB_TEST_BOOTSTRAP"):
        return GivenBroker(given)
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        return ContainerBroker(directory)
    if can_run_jars():
        return JarBroker(directory)
    return None


def can_run_jars():
    return bool(shutil.which("java") and shutil.which("mvn"))


def tool_command(main_class):
    """One of Kafka's command-line tools, by the class that its script in `bin/` runs."""
    return [*_java("256m"), main_class]


def run_tool(main_class, *arguments):
    done = subprocess.run([*tool_command(main_class), *arguments], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def _java(heap):
    frugal = [f"-Xmx{heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    return ["java", *frugal, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{_jars()}/*"]


def _answers(port):
    with suppress(OSError, KafkaException):
        socket.create_connection(("127.0.0.1", port)).close()
        return AdminClient({"bootstrap.servers": f"127.0.0.1:{port}", "log_level": 0}).list_topics(timeout=2).brokers


def _jars():
    """The directory of Kafka's jars, which are fetched once for each machine."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb" / f"kafka-{VERSION}"
    cache.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(cache / "lock"):
        if not (cache / "libs").exists():
            (cache / "pom.xml").write_text(_POM)
            fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
            subprocess.run(fetch, cwd=cache, check=True)
            (cache / "partial").rename(cache / "libs")
    return cache / "libs"
