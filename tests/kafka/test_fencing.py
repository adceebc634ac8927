"""A producer that a newer one has fenced must fail with an error that the worker can recover from."""

from contextlib import closing

import pytest

from streamnb.config import load_config
from streamnb.transports.kafka.client import RecoverableError
from streamnb.transports.kafka.factory import make_client
from tests.kafka.test_worker import SIZE


@pytest.mark.gate
def test_a_producer_that_is_fenced_with_records_in_its_queue(deploy):
    """confluent-kafka may give those records' reports while the fatal error is pending. It is a race."""
    deployment = deploy(**SIZE)
    kafka = make_client(load_config(deployment.config).kafka, deployment.name)
    for _ in range(10):
        with closing(kafka.producer(deployment.name, 2**14)) as fenced:
            fenced.begin()
            kafka.producer(deployment.name, 2**14).close()
            with pytest.raises(RecoverableError, match=r"(?i)fenced"):
                fenced.send(deployment.input, [(None, b"{}", ())] * 100)
                fenced.flush()
