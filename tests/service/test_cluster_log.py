"""The rules of a cluster's log, each in a situation that random failures seldom bring about. No broker is needed."""

import random
import time
import tracemalloc
from contextlib import ExitStack, closing
from types import SimpleNamespace
from unittest import mock

import pytest

from streamnb.config import Config
from streamnb.deployment.cluster.log import ClusterLog
from streamnb.deployment.cluster.session import ClusterSession
from streamnb.errors import StateError
from streamnb.records import Record
from streamnb.transports.kafka.backwards import PASS_BYTES, BackwardReader
from streamnb.transports.kafka.chunked import CHUNK_BYTES, Chunks, Reassembler
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.kafka.delivery import Committer
from streamnb.transports.kafka.reader import Reader
from streamnb.upgrades import envelope
from streamnb.worker.status import Status
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse

LESSONS = ("test-lessons", 0)


@pytest.fixture
def kafka(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    kafka = FakeKafka(random.Random(0), Fuse(), most_polled=1)
    kafka.create("in", 1, {})
    return kafka


def config_for(feedback=True):
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out", "cluster": True}
    tables = {"name": "test", "features": {"size": "number"}, "kafka": connection}
    return Config.read(tables | ({"feedback": {}} if feedback else {}))


def start(kafka, **options):
    session = ClusterSession(config_for(**options), kafka.client(), Status("test"), until_end=True)
    session.recover()
    return session


def serve(kafka, session, *events):
    """Send the events, and run the session until it has nothing to do. Returns how many labels its model holds."""
    for event in events:
        kafka.append("in", 0, None, as_bytes(event))
    while (batch := session.poll()) is not None:
        session.deliver(session.pipeline.process(batch) if batch.values else None)
    return session.pipeline.model.labels_seen


def drop_from_group(kafka):
    """As the broker does with a worker that is frozen."""
    kafka.group.leave(kafka.group.members[0])


def labeled(event_id, **more):
    return {"id": event_id, "size": 1, "label": "a"} | more


def test_a_new_worker_waits_for_lessons_behind_an_open_transaction(kafka):
    with closing(start(kafka)) as first:
        stranger = kafka.client().producer("stranger", 0)
        stranger.begin()
        stranger.send(LESSONS[0], list(Chunks({})), 0)
        kafka.append("in", 0, None, as_bytes(labeled(1)))
        first.deliver(first.pipeline.process(first.poll()))
    kafka.transactions[0].expires = kafka.turns.count + 200
    assert serve(kafka, start(kafka), {"id": 1, "label": "a"}) == 1, "the repeat is known for what it is"


def test_no_checkpoint_is_taken_inside_a_message(kafka):
    session = start(kafka)
    serve(kafka, session)
    kafka.append("in", 0, None, as_bytes(labeled(1, padding="x" * 2 * CHUNK_BYTES)))
    session.deliver(session.pipeline.process(session.poll()))
    with mock.patch("streamnb.deployment.cluster.log._FOLLOW_SECONDS", -1):  # so that it stops after one chunk
        session.poll()
    assert session.pipeline.model.labels_seen == 0
    session.checkpoint()
    session.close()
    assert serve(kafka, start(kafka)) == 1


def test_a_former_owner_cannot_replace_a_newer_checkpoint(kafka):
    frozen = start(kafka)
    serve(kafka, frozen, labeled(1))
    drop_from_group(kafka)
    successor = start(kafka)
    serve(kafka, successor, labeled(2))
    successor.checkpoint()
    newer = kafka.records("test-checkpoints")
    with pytest.raises(RecoverableError):
        frozen.checkpoint()
    assert kafka.records("test-checkpoints") == newer


def test_a_worker_that_gets_its_partition_back_knows_what_happened_meanwhile(kafka):
    first = start(kafka)
    assert serve(kafka, first, {"id": 1, "size": 1}) == 0
    drop_from_group(kafka)
    with closing(start(kafka)) as second:
        assert serve(kafka, second, {"id": 1, "label": "a"}) == 1
    assert serve(kafka, first, {"id": 1, "label": "a"}) == 1


def test_a_worker_that_is_out_of_its_group_is_not_ready(kafka):
    status = Status("test")
    session = ClusterSession(config_for(), kafka.client(), status, until_end=True)
    session.recover()
    status.ready = True
    drop_from_group(kafka)
    join = kafka.group.join
    while_joining = []
    kafka.group.join = lambda member: while_joining.append(status.is_ready) or join(member)
    serve(kafka, session)
    assert (while_joining, status.is_ready) == ([False], True)


def test_a_gap_in_the_log_is_refused(kafka):
    with closing(start(kafka)) as session:
        serve(kafka, session, labeled(1))
    kafka.starts = lambda partitions: {partition: int(partition == LESSONS) for partition in partitions}
    with ExitStack() as resources, pytest.raises(StateError, match="no longer holds the lessons"):
        ClusterLog(kafka.client(), kafka, "test", lambda: None, resources).load()


def test_checkpoints_that_keep_failing_are_put_off(kafka, caplog, monkeypatch):
    clock = SimpleNamespace(now=0, time=time.time, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamnb.deployment.cluster.checkpointer.time", clock)

    def time_out(*_):
        clock.now += 10
        raise RecoverableError("the transaction timed out")

    session = start(kafka)
    for event_id in range(2):
        serve(kafka, session, labeled(event_id))
        with mock.patch.object(Committer, "commit", time_out), pytest.raises(RecoverableError):
            session.checkpoint()
        session.recover()
    assert "transaction.timeout.ms" in caplog.text
    clock.now += 30
    session.checkpoint()
    assert not kafka.records("test-checkpoints")
    clock.now += 3600
    session.checkpoint()
    assert kafka.records("test-checkpoints")


def test_reading_on_from_any_offset_gives_a_chunked_envelope_once(kafka):
    large = Record("in", 0, 7, 123, b"key", b"x" * 2 * CHUNK_BYTES, [("empty", b""), ("null", None)])
    kafka.create("copy", 1, {})
    head = b'[["in",0,7],123,["empty","null"],[3,%d,0,null]]\n' % len(large.value)
    for record in Chunks({}, head + large.key + large.value):  # as format 2 wrote it
        kafka.append("copy", 0, *record)
    offsets = {("copy", 0): 0}
    found = []
    for polls in range(1, 5):  # each reader gets one chunk further than the last
        reader = Reader(envelope.UnpackingConsumer(kafka.client().consumer(None), "copy"), offsets, offsets)
        for _ in range(polls):
            found += reader.next_batch(0)
        offsets = reader.offsets
    assert [envelope.original(record) for record in found] == [large]
    assert offsets == {("copy", 0): 3}


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_message_is_cut_and_put_together_without_a_second_copy():
    body = random.Random(0).randbytes(2**25)
    records = (Record("topic", 0, offset, 0, *chunk) for offset, chunk in enumerate(Chunks({"a": 1}, body)))
    (message,), peak = peak_bytes(lambda: list(Reassembler().feed(records)))
    assert (message.head, message.body == body) == ({"a": 1}, True)
    assert peak < 1.3 * len(body)


def test_reading_backwards_gives_every_message_in_bounded_memory(kafka):
    kafka.create("log", 1, {})
    count = 8 * PASS_BYTES // CHUNK_BYTES
    for number in range(count):
        for record in Chunks({"number": number}, bytes(CHUNK_BYTES * (1 + number % 3) // 2)):
            kafka.append("log", 0, *record)
    offsets = range(len(kafka.logs["log", 0]))
    messages = BackwardReader(kafka.client().consumer(None), ("log", 0), offsets, lambda: None, lambda head: True)
    numbers, peak = peak_bytes(lambda: [message.head["number"] for message in messages])
    assert numbers == list(reversed(range(count)))
    assert peak < 1.5 * PASS_BYTES
