"""Just enough of a transactional broker, in memory, to run the real loop and to fail it between any two steps.

It keeps those of Kafka's rules on which the guarantees rest:

- A transaction's records take their offsets when they are sent, and a marker takes one more when it ends. A reader
  sees only committed records, and nothing beyond the first of an open transaction.
- A dead producer's transaction stays open until it times out, or until another producer takes its id.
- A rebalance ends when every member has joined again. Offsets from an earlier generation are then refused.
- A compacted topic keeps only each key's last committed record.

Time is counted in turns.
"""

from dataclasses import dataclass, field

from streamnb.records import Record
from streamnb.transports.kafka.client import Address, AssignmentLost, RecoverableError, TopicInfo
from tests.support.fuse import Frozen, Killed, Turns

_LONGEST_TIMEOUT_TURNS = 60
_FROZEN_TURNS = 150


@dataclass(eq=False)
class _Transaction:
    producer_id: str
    places: list = field(default_factory=list)  # the partition and offset of each record
    offsets: dict = field(default_factory=dict)
    expires: float = float("inf")


class FakeKafka:
    """It is its own admin. Each process gets a `client`."""

    def __init__(self, random, fuse, most_polled=12):
        self.random = random
        self.fuse = fuse
        self.most_polled = most_polled
        self.turns = Turns(random)
        self.logs = {}  # by partition; None stands for a marker, or a record that was aborted or compacted away
        self.offsets = {}  # of the one group
        self.commits = []  # the group's offsets after each commit
        self.transactions = []  # the open ones
        self.group = _Group(self)
        self._compacted = set()

    def client(self):
        return _Client(self)

    def append(self, topic, partition, key, value, headers=(), timestamp=0):
        log = self.logs[topic, partition]
        log.append(Record(topic, partition, len(log), timestamp, key, value, headers))
        return len(log) - 1

    def records(self, topic):
        """Those that were committed."""
        self.abort(lambda transaction: True)
        return [record for (name, _), log in self.logs.items() if name == topic for record in log if record]

    def values(self, topic):
        return [record.value for record in self.records(topic)]

    def pass_time(self):
        self.turns.pause()
        self.abort(lambda transaction: transaction.expires < self.turns.count)

    def abort(self, is_chosen):
        for transaction in list(filter(is_chosen, self.transactions)):
            for partition, offset in transaction.places:
                self.logs[partition][offset] = None
            self._end(transaction)

    def commit(self, transaction):
        self._end(transaction)
        if transaction.offsets:
            self.commit_offsets(transaction.offsets)
        for partition, offset in transaction.places:
            log = self.logs[partition]
            if partition[0] in self._compacted:
                log[:offset] = [None if each and each.key == log[offset].key else each for each in log[:offset]]

    def commit_offsets(self, offsets):
        self.offsets |= offsets
        self.commits.append(dict(self.offsets))

    def _end(self, transaction):
        self.transactions.remove(transaction)
        for partition in {partition for partition, _ in transaction.places}:
            self.logs[partition].append(None)

    # The admin's calls.

    def topics(self, names):
        counts = {name: sum(topic == name for topic, _ in self.logs) for name in names}
        return {name: TopicInfo(name, count) for name, count in counts.items() if count}

    def create(self, name, partitions, settings, replicas=1):
        for partition in range(partitions):
            self.logs.setdefault((name, partition), [])
        if settings.get("cleanup.policy") == "compact":
            self._compacted.add(name)

    def settings(self, topic):
        return {}

    def details(self, names):
        return {}

    def brokers(self):
        return {1: Address("127.0.0.1", 0)}

    def broker_settings(self, broker):
        return {}

    def members(self, group):
        return len(self.group.members)

    def group_offsets(self, group, partitions):
        return {partition: self.offsets[partition] for partition in partitions if partition in self.offsets}

    def starts(self, partitions):
        return dict.fromkeys(partitions, 0)

    def ends(self, partitions, settled=True):
        ends = {partition: len(self.logs[partition]) for partition in partitions}
        for transaction in self.transactions if settled else []:
            for partition, offset in transaction.places:
                if partition in ends:
                    ends[partition] = min(ends[partition], offset)
        return ends

    def close(self):
        pass


class _Group:
    def __init__(self, kafka):
        self._kafka = kafka
        self.members = []
        self.generation = 0
        self.is_rebalancing = False
        self._joined = set()
        self._assignments = {}  # those that their members have yet to collect

    def leave(self, member):
        if member in self.members:
            self.members.remove(member)
            self.is_rebalancing = True

    def join(self, member):
        if member not in self.members:
            self.members.append(member)
            self.is_rebalancing = True
        elif member not in self._assignments:
            self.is_rebalancing = True
        if self.is_rebalancing:
            self._joined.add(member)
            if not self._joined.issuperset(self.members):
                return None
            self._assign()
        return self._assignments.pop(member)

    def _assign(self):
        self.generation += 1
        self.is_rebalancing = False
        self._joined = set()
        self._assignments = {member: [] for member in self.members}
        for topic, number in sorted(self._kafka.logs):
            if takers := [member for member in self.members if topic in member.topics]:
                self._assignments[takers[number % len(takers)]].append((topic, number))


class _Client:
    def __init__(self, kafka):
        self.kafka = kafka
        self._consumers = []

    def admin(self):
        return self.kafka

    def consumer(self, group):
        self._consumers.append(_Consumer(self))
        return self._consumers[-1]

    def producer(self, transactional_id, batch_bytes):
        self.kafka.abort(lambda transaction: transaction.producer_id == transactional_id)
        return _Producer(self, transactional_id)

    def step(self, name):
        self.kafka.pass_time()
        try:
            self.kafka.fuse.step(name)
        except Frozen:
            for consumer in self._consumers:
                self.kafka.group.leave(consumer)
            for _ in range(_FROZEN_TURNS):
                self.kafka.pass_time()


class _Consumer:
    def __init__(self, client):
        self._client = client
        self._kafka = client.kafka
        self._paused = set()
        self._positions = {}
        self.topics = []
        self.generation = None

    def subscribe(self, topics):
        self.topics = topics

    def join(self):
        self._kafka.pass_time()
        partitions = self._kafka.group.join(self)
        if partitions is not None:
            self.generation = self._kafka.group.generation
        return partitions

    @property
    def is_member(self):
        return self in self._kafka.group.members and self.generation == self._kafka.group.generation

    def committed(self, partitions):
        while any(transaction.offsets.keys() & set(partitions) for transaction in self._kafka.transactions):
            self._kafka.pass_time()
        return self._kafka.group_offsets(None, partitions)

    def start(self, offsets):
        self._positions = dict(offsets)
        self._paused.clear()

    def poll(self, timeout, most):
        """A few records of one partition, so that no two runs meet them in the same portions."""
        kafka = self._kafka
        kafka.pass_time()
        if self.topics and (kafka.group.is_rebalancing or not self.is_member):
            raise AssignmentLost("the group is rebalancing")
        ends = kafka.ends(self._positions.keys() - self._paused)
        unread = sorted(partition for partition, end in ends.items() if self._positions[partition] < end)
        if not unread:
            return []
        partition = kafka.random.choice(unread)
        start = self._positions[partition]
        stop = min(start + kafka.random.randint(1, min(kafka.most_polled, most)), ends[partition])
        records = [record for record in kafka.logs[partition][start:stop] if record]
        if self.topics:
            self._client.step("polling the broker")
        self._positions[partition] = stop
        return records

    def pause(self, partition):
        self._paused.add(partition)

    def resume(self, partition):
        self._paused.discard(partition)

    def seek(self, partition, offset):
        self._positions[partition] = offset

    def position(self, partition):
        return self._positions[partition]

    def highwater(self, partition):
        return 0

    def commit(self, offsets):
        self._client.step("before the broker stores offsets")
        self._kafka.commit_offsets(offsets)
        self._client.step("after the broker stores offsets")

    def close(self):
        self._kafka.group.leave(self)


class _Producer:
    def __init__(self, client, transactional_id):
        self._client = client
        self._kafka = client.kafka
        self._id = transactional_id
        self._transaction = None
        self._failure = None

    def begin(self):
        self._step("before the broker's begin")
        self._transaction = _Transaction(self._id)
        self._kafka.transactions.append(self._transaction)

    def send(self, topic, messages, partition=None):
        for message in messages:
            offset = self._kafka.append(topic, partition or 0, *message)
            if self._transaction:
                self._transaction.places.append(((topic, partition or 0), offset))
            self._kafka.pass_time()  # another producer's records may come between
        self._step("after the broker's send")

    def flush(self):
        self._step("after the broker's flush")

    def send_offsets(self, offsets, consumer):
        if not consumer.is_member:
            self._failure = RecoverableError("the group has moved on without this member")
            raise self._failure
        self._transaction.offsets = dict(offsets)
        self._step("after the broker's send_offsets")

    def commit(self):
        self._kafka.commit(self._transaction)
        self._step("after the broker's commit")

    def close(self):
        """A process that was killed aborts nothing."""
        if not isinstance(self._failure, Killed):
            self._kafka.abort(lambda transaction: transaction is self._transaction)
        elif self._transaction:
            self._transaction.expires = self._kafka.turns.count + self._kafka.random.randrange(_LONGEST_TIMEOUT_TURNS)

    def _step(self, name):
        assert not self._failure, "a producer was used after an error"
        try:
            self._client.step(name)
        except (Killed, RecoverableError) as failure:
            self._failure = failure
            raise
