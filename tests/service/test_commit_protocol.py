"""The commit protocol's rules that a crash alone does not put to the test. test_crashes.py has the others."""

import random
from unittest import mock

import pytest

from streamnb.config import Config
from streamnb.deployment.kafka import KafkaSession
from streamnb.errors import StateError
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.kafka.delivery import Committer, Sending
from streamnb.transports.kafka.reader import Reader
from tests.service.test_crashes import check_exactly_once, run_to_the_end
from tests.support.commands import as_bytes
from tests.support.fake_kafka import FakeKafka
from tests.support.fuse import Fuse


@pytest.fixture
def kafka():
    kafka = FakeKafka(random.Random(0), Fuse(), most_polled=100)
    kafka.create("in", 1, {})
    return kafka


def run(client, directory):
    connection = {"bootstrap_servers": "none", "input_topics": ["in"], "output_topic": "out"}
    connection["properties"] = {"session.timeout.ms": 1}
    tables = {"name": "test", "features": {"size": "number"}, "kafka": connection, "state": {"path": str(directory)}}
    run_to_the_end(Config.read(tables), lambda local, status: KafkaSession(local, client, status, until_end=True))


@pytest.mark.parametrize("transactional_id", ["test", None])
def test_offsets_do_not_move_past_a_message_that_the_broker_refused(transactional_id):
    client = mock.Mock()
    consumer = mock.Mock()
    producer = client.producer.return_value
    producer.flush.side_effect = RecoverableError("a message ran out of retries")
    with pytest.raises(RecoverableError):
        Committer(client, transactional_id).commit([Sending("out", [(None, b"1", ())])], {("in", 0): 1}, consumer)
    assert not (consumer.commit.called or producer.send_offsets.called or producer.commit.called)


def test_a_second_worker_is_refused_before_it_could_fence_the_first(kafka, tmp_path, monkeypatch):
    monkeypatch.setattr("streamnb.deployment.kafka._EXPIRY_MARGIN_SECONDS", 0)
    first = kafka.client().consumer("test")
    first.join()
    client = mock.Mock(wraps=kafka.client())
    with pytest.raises(StateError, match="another worker"):
        run(client, tmp_path)
    assert not client.producer.called


def test_batches_shrink_until_they_fit_in_a_transaction(kafka, tmp_path, monkeypatch):
    commit = Committer.commit
    timeouts = []

    def commit_if_small(self, sendings, *arguments):
        if sum(len(sending.messages) for sending in sendings) > 5:
            timeouts.append(RecoverableError("the transaction timed out"))
            assert len(timeouts) < 50, "it is getting nowhere"
            raise timeouts[-1]
        return commit(self, sendings, *arguments)

    monkeypatch.setattr(Committer, "commit", commit_if_small)
    monkeypatch.setattr("streamnb.worker.status.Status.sleep", mock.Mock())
    monkeypatch.setattr(kafka.random, "randint", lambda low, high: high)  # every poll is a full one
    for number in range(40):
        kafka.append("in", 0, None, as_bytes({"id": number, "size": 1}))
    run(kafka.client(), tmp_path)
    assert timeouts and len(kafka.values("out")) == 40


def test_the_order_in_which_live_records_arrived_survives_a_kill_in_a_checkpoint(monkeypatch):
    """A backlog is read in timestamp order, which a replay would find even without the journal."""
    monkeypatch.setattr(Reader, "_is_behind", lambda *_: False)
    check_exactly_once(1, undisturbed := Fuse())
    steps = [step for step, name in enumerate(undisturbed.steps, 1) if name in ("before save", "before clear")]
    assert len(steps) > 4
    for step in steps:
        check_exactly_once(1, Fuse([step]))
