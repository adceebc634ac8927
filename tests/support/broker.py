"""Apache Kafka for the tests and benchmarks: a given one, a container, or the official jars, in that order."""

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

VERSION, SLF4J = "4.3.2", "1.7.36"
USER, PASSWORD = "tester", "s3cret-of-the-test-broker"
_CLUSTER_ID = "c3RyZWFtbmItdGVzdHMtMQ"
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


class GivenBroker:
    secure = None
    can_restart = False

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def stop(self):
        pass


class _OwnBroker:
    can_restart = True

    def __init__(self, directory, bind, logs):
        self._directory, self._ports = directory, {name: free_port() for name in ("plain", "secure", "controller")}
        self.bootstrap, self.secure = (f"127.0.0.1:{self._ports[name]}" for name in ("plain", "secure"))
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

    def _wait(self):
        def answers():
            with suppress(OSError, KafkaException):
                socket.create_connection(("127.0.0.1", self._ports["plain"])).close()
                return AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0}).list_topics(timeout=2).brokers

        wait_for(answers, f"the broker in {self._directory}", 180)


class JarBroker(_OwnBroker):
    def __init__(self, directory):
        super().__init__(directory, "127.0.0.1", directory / "logs")
        self._java = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", f"{_jars()}/*"]
        formatting = ["kafka.tools.StorageTool", "format", "-t", _CLUSTER_ID, "-c", self._settings]
        subprocess.run([*self._java, *formatting], check=True, capture_output=True)
        self.start()

    def start(self):
        with (self._directory / "broker.log").open("ab") as log:
            quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
            self._process = subprocess.Popen(
                [*self._java, quiet, "kafka.Kafka", self._settings], stdout=log, stderr=log
            )
        self._wait()

    def shut_down(self):
        self._process.terminate()
        self._process.wait(120)

    def stop(self):
        self._process.kill()
        self._process.wait()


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


def start_broker(directory):
    """None if this machine has no way to run one."""
    if given := os.environ.get("STREAMNB_TEST_BOOTSTRAP"):
        return GivenBroker(given)
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        return ContainerBroker(directory)
    return JarBroker(directory) if shutil.which("java") and shutil.which("mvn") else None


def _jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamnb" / f"kafka-{VERSION}"
    cache.mkdir(parents=True, exist_ok=True)
    artifacts = [("org.apache.kafka", "kafka_2.13", VERSION)]
    artifacts += [("org.slf4j", name, SLF4J) for name in ("slf4j-api", "slf4j-simple")]
    coordinates = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
    with filelock.FileLock(cache / "lock"):
        if not (cache / "jars").exists():
            listed = "".join(f"<dependency>{coordinates.format(*each)}</dependency>" for each in artifacts)
            project = f"<modelVersion>4.0.0</modelVersion>{coordinates.format('test', 'broker', 1)}"
            (cache / "pom.xml").write_text(f"<project>{project}<dependencies>{listed}</dependencies></project>")
            fetch = ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=partial"]
            subprocess.run(fetch, cwd=cache, check=True)
            (cache / "partial").rename(cache / "jars")
    return cache / "jars"
