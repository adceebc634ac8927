"""Three Kafka nodes on loopback, as people run them: only listeners, security and paths are set.

Leave every other setting alone, since faults hide behind friendly ones. So topics are created on first use with one
replica, sessions last 6 s or more, a killed node is missed after 9 s, and timed-out transactions are swept every 10 s.

| Listener | For |
| --- | --- |
| `bootstrap` | The tests themselves and the nodes: no login, and every permission |
| `secure` | Workers: SCRAM, and only what ACLs allow |
| `networks` | The same, through one `Proxy` for each node. Each network can fail by itself |
"""

from contextlib import closing, suppress
from typing import NamedTuple
from uuid import uuid4

from confluent_kafka import KafkaException, admin
from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from tests.support.broker import PASSWORD, JarNode, run_tool
from tests.support.commands import free_port, side_by_side, wait_for
from tests.support.proxy import Proxy

_NODE_IDS = (1, 2, 3)
_SETTINGS = """
process.roles=broker,controller
node.id={id}
log.dirs={logs}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
inter.broker.listener.name=OPEN
listeners=OPEN://{open},CONTROLLER://{controller},{bound}
advertised.listeners=OPEN://{open},{advertised}
listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,{protocols}
sasl.enabled.mechanisms=SCRAM-SHA-512
{logins}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
"""
_LOGIN = "scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;"
_RESOURCE_TYPES = {
    "Topic": admin.ResourceType.TOPIC,
    "Group": admin.ResourceType.GROUP,
    "TransactionalId": admin.ResourceType.TRANSACTIONAL_ID,
}
_OPERATIONS = {operation.name.title().replace("_", ""): operation for operation in admin.AclOperation}


class Acl(NamedTuple):
    """In Kafka's own spelling, such as `Acl("Topic", "events", "DescribeConfigs")`."""

    resource: str
    name: str
    operation: str
    prefixed: bool = False


class Network(NamedTuple):
    proxies: tuple  # one for each node

    @property
    def bootstrap(self):
        return ",".join(_address(proxy.port) for proxy in self.proxies)

    def mend(self):
        for proxy in self.proxies:
            proxy.mend()


class Node(JarNode):
    def __init__(self, directory, node_id, controllers, networks):
        self.id = node_id
        ports = {"open": free_port(), "secure": free_port(), "controller": controllers[node_id]}
        self.addresses = {name: _address(port) for name, port in ports.items()}
        hidden = {f"PROXIED{number}": free_port() for number in range(networks)}
        self.proxies = list(map(Proxy, hidden.values()))
        bound = {"SECURE": ports["secure"]} | hidden
        advertised = bound | {name: proxy.port for name, proxy in zip(hidden, self.proxies)}
        directory.mkdir()
        settings = directory / "server.properties"
        settings.write_text(
            _SETTINGS.format(
                id=node_id,
                logs=directory / "logs",
                voters=",".join(f"{voter}@{_address(port)}" for voter, port in controllers.items()),
                bound=_listeners(bound),
                advertised=_listeners(advertised),
                protocols=",".join(f"{name}:SASL_PLAINTEXT" for name in bound),
                logins="\n".join(f"listener.name.{name.lower()}.{_LOGIN}" for name in bound),
                **self.addresses,
            )
        )
        super().__init__(settings, ports["open"], heap="1g")

    def signal(self, number):
        self._process.send_signal(number)


class StockKafka:
    """A context manager, which stops the nodes on leaving."""

    replicas = len(_NODE_IDS)

    def __init__(self, directory, networks=1):
        controllers = {node_id: free_port() for node_id in _NODE_IDS}
        self.nodes = side_by_side(lambda each: Node(directory / f"node-{each}", each, controllers, networks), _NODE_IDS)
        self.networks = list(map(Network, zip(*(node.proxies for node in self.nodes))))
        self.bootstrap = self._addresses("open")
        self.secure = self._addresses("secure")

    def __enter__(self):
        try:
            self.mend()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in self.nodes:
            node.kill()
            for proxy in node.proxies:
                proxy.close()

    def mend(self):
        for network in self.networks:
            network.mend()
        self.start_nodes()

    def start_nodes(self):
        """Start those that are down, and wait until every replica is in sync."""
        for node in self.nodes:
            if not node.is_running:
                node.start()
        for node in self.nodes:
            node.wait_until_serving()
        wait_for(self._is_in_sync, "every replica to be in sync", 300, pause=0.5)

    # Users

    def client_settings(self, name):
        """Adds the user `name`, who may use all that starts with that name. Returns what goes under `[kafka]`."""
        self._add_user(name)
        self.grant(name, [Acl(resource, name, "All", prefixed=True) for resource in _RESOURCE_TYPES])
        return {"bootstrap_servers": self.secure, "properties": _login(name)}

    def grant(self, user, acls):
        client = self._admin()
        _results(client.create_acls([_binding(admin.AclBinding, user, acl) for acl in acls]))
        self._wait_for_every_node()

    def revoke(self, user, acls):
        client = self._admin()
        deleted = _results(client.delete_acls([_binding(admin.AclBindingFilter, user, acl) for acl in acls]))
        assert all(deleted), "the user did not have all of those"
        self._wait_for_every_node()

    def grant_only(self, user, acls):
        self.revoke(user, self.acls(user))
        self.grant(user, acls)

    def acls(self, user):
        resources = {code: name for name, code in _RESOURCE_TYPES.items()}
        operations = {code: name for name, code in _OPERATIONS.items()}
        anything = admin.AclBindingFilter("any", None, "any", f"User:{user}", None, "any", "any")
        client = self._admin()
        return {
            Acl(
                resources[found.restype],
                found.name,
                operations[found.operation],
                prefixed=found.resource_pattern_type == admin.ResourcePatternType.PREFIXED,
            )
            for found in client.describe_acls(anything).result()
        }

    def set_quota(self, user, **rates):
        """Such as `producer_byte_rate=2**20`. Each node applies the rate by itself."""
        settings = ",".join(f"{name}={rate}" for name, rate in rates.items())
        change = ["--alter", "--user", user, "--add-config", settings]
        run_tool("kafka.admin.ConfigCommand", "--bootstrap-server", self.bootstrap, *change)
        self._wait_for_every_node()

    # Roles

    def leader(self, topic, partition=0):
        def find():
            found = self._admin().list_topics(topic, timeout=30).topics[topic].partitions.get(partition)
            return found and self._running_node(found.leader)

        return wait_for(find, f"a leader of {topic}[{partition}]")

    def leaders(self, topic):
        count = len(self._admin().list_topics(topic, timeout=30).topics[topic].partitions)
        return {self.leader(topic, partition) for partition in range(max(count, 1))}

    def transaction_coordinator(self, prefix):
        """That of the transactional id with this prefix which took the latest producer id."""

        def find():
            with suppress(KafkaError), closing(KafkaAdminClient(bootstrap_servers=self.bootstrap)) as client:
                listed = client.list_transactions([node.id for node in self.nodes if node.is_running])
                coordinators = {
                    transaction.producer_id: node_id
                    for node_id, transactions in listed.items()
                    for transaction in transactions
                    if transaction.transactional_id.startswith(prefix)
                }
                return coordinators and self._running_node(coordinators[max(coordinators)])

        return wait_for(find, f"the coordinator of {prefix}*")

    def controller(self):
        """The leader of the metadata quorum. A metadata answer would name any node."""

        def find():
            with suppress(KafkaError), closing(KafkaAdminClient(bootstrap_servers=self.bootstrap)) as client:
                return self._running_node(client.describe_metadata_quorum()["topics"][0]["partitions"][0]["leader_id"])

        return wait_for(find, "the controller", pause=0.5)

    def _running_node(self, node_id):
        return next((node for node in self.nodes if node.id == node_id and node.is_running), None)

    def _addresses(self, listener):
        return ",".join(node.addresses[listener] for node in self.nodes)

    def _admin(self):
        """A new one each time, which knows nothing stale."""
        servers = ",".join(node.addresses["open"] for node in self.nodes if node.is_running)
        return admin.AdminClient({"bootstrap.servers": servers, "log_level": 0, "allow.auto.create.topics": False})

    def _is_in_sync(self):
        with suppress(KafkaException):
            metadata = self._admin().list_topics(timeout=5)
            partitions = [each for topic in metadata.topics.values() for each in topic.partitions.values()]
            in_sync = all(each.leader >= 0 and len(each.isrs) == len(each.replicas) for each in partitions)
            return in_sync and len(metadata.brokers) == len(self.nodes)

    def _add_user(self, name):
        credential = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4096)
        user = admin.UserScramCredentialUpsertion(name, credential, PASSWORD.encode(), uuid4().bytes)
        client = self._admin()
        _results(client.alter_user_scram_credentials([user]))

    def _wait_for_every_node(self):
        """Nodes apply changes in order, so one that admits a new user has applied all that came before."""
        marker = f"marker-{uuid4().hex}"
        self._add_user(marker)
        for node in self.nodes:
            if node.is_running:
                client = admin.AdminClient(
                    {"bootstrap.servers": node.addresses["secure"], "log_level": 0} | _login(marker)
                )
                client.list_topics(timeout=90)


def _address(port):
    return f"127.0.0.1:{port}"


def _listeners(ports):
    return ",".join(f"{name}://{_address(port)}" for name, port in ports.items())


def _login(user):
    return {
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "SCRAM-SHA-512",
        "sasl.username": user,
        "sasl.password": PASSWORD,
    }


def _binding(kind, user, acl):
    pattern = "prefixed" if acl.prefixed else "literal"
    resource = _RESOURCE_TYPES[acl.resource]
    return kind(resource, acl.name, pattern, f"User:{user}", "*", _OPERATIONS[acl.operation], "allow")


def _results(futures):
    return [future.result() for future in futures.values()]
