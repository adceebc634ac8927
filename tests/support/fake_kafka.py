"""Just enough of a transactional broker, in memory, to run the real loop and to kill it between any two steps."""

from collections import defaultdict

from streamnb.records import Record
from streamnb.transports.kafka.client import Address, RecoverableError, TopicInfo


class Killed(BaseException):
    pass


class Fuse:
    """Counts steps, and fails the chosen ones."""

    def __init__(self, failing=(), failure=Killed):
        self._failing, self._failure, self.steps = set(failing), failure, []

    def step(self, name):
        self.steps.append(name)
        if len(self.steps) in self._failing and (self._failure is Killed or "broker" in name):
            raise self._failure(name)

    def around(self, name, function):
        def guarded(*arguments, **options):
            self.step(f"before {name}")
            result = function(*arguments, **options)
            self.step(f"after {name}")
            return result

        return guarded


class FakeKafka:
    """It is its own client and admin."""

    def __init__(self, random, fuse):
        self.random, self.fuse = random, fuse
        self.logs = {}  # lists of records, by partition
        self.offsets = {}
        self.commits = []  # every set of offsets ever committed, in order

    def append(self, topic, partition, key, value, headers=(), timestamp=0):
        log = self.logs[topic, partition]
        log.append(Record(topic, partition, len(log), timestamp, key, value, headers))

    def values(self, topic):
        return [record.value for (name, _), log in self.logs.items() if name == topic for record in log]

    def admin(self):
        return self

    def consumer(self, group):
        return _Consumer(self)

    def producer(self, transactional_id, batch_bytes):
        return _Producer(self, transactional_id is not None)

    def topics(self, names):
        counts = {name: sum(topic == name for topic, _ in self.logs) for name in names}
        return {name: TopicInfo(name, count) for name, count in counts.items() if count}

    def create(self, name, partitions, settings, replicas=1):
        self.logs |= {(name, partition): [] for partition in range(partitions)}

    def settings(self, topic):
        return {}

    def details(self, names):
        return {}

    def brokers(self):
        return {1: Address("127.0.0.1", 0)}

    def broker_settings(self, broker):
        return {}

    def members(self, group):
        return 0

    def starts(self, partitions):
        return dict.fromkeys(partitions, 0)

    def ends(self, partitions, settled=True):
        return {partition: len(self.logs[partition]) for partition in partitions}

    def commit_offsets(self, offsets):
        self.offsets |= offsets
        self.commits.append(dict(self.offsets))

    def close(self):
        pass


class _Consumer:
    def __init__(self, kafka):
        self._kafka, self._paused = kafka, set()
        self.pause, self.resume = self._paused.add, self._paused.discard
        self.commit = kafka.fuse.around("the broker stores offsets", kafka.commit_offsets)

    def subscribe(self, topics):
        self._partitions = sorted(partition for partition in self._kafka.logs if partition[0] in topics)

    def join(self):
        return self._partitions

    def committed(self, partitions):
        return dict(self._kafka.offsets)

    def start(self, offsets):
        self._positions = dict(offsets)

    def poll(self, timeout, most):
        """A few records of one partition, so that no two runs meet them in the same portions."""
        self._kafka.fuse.step("polling the broker")
        partition = self._kafka.random.choice(self._partitions)
        start = self._positions[partition]
        records = self._kafka.logs[partition][start : start + self._kafka.random.randint(1, 12)]
        self._positions[partition] += len(records)
        return records

    def position(self, partition):
        return self._positions[partition]

    def highwater(self, partition):
        return 0

    def close(self):
        pass


class _Producer:
    def __init__(self, kafka, transactional):
        self._kafka, self._transactional = kafka, transactional
        self._messages, self._offsets, self._failed = defaultdict(list), {}, False
        for name in ("begin", "send", "flush", "send_offsets", "commit"):
            setattr(
                self,
                name,
                self._once_failed_never_again(kafka.fuse.around(f"the broker's {name}", getattr(self, name))),
            )

    def _once_failed_never_again(self, function):
        def checked(*arguments):
            assert not self._failed, "a producer was used after an error"
            try:
                return function(*arguments)
            except RecoverableError:
                self._failed = True
                raise

        return checked

    def begin(self):
        pass

    def send(self, topic, messages, partition=None):
        self._messages[topic] += messages

    def flush(self):
        if not self._transactional:
            self.commit()

    def send_offsets(self, offsets, consumer):
        self._offsets = dict(offsets)

    def commit(self):
        for topic, messages in self._messages.items():
            for message in messages:
                self._kafka.append(topic, 0, *message)
        if self._offsets:
            self._kafka.commit_offsets(self._offsets)
        self._messages, self._offsets = defaultdict(list), {}

    def close(self):
        pass
