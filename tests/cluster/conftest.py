"""These tests are too slow for `make test`. `make test-cluster` runs them one at a time, on one set of three nodes."""

from functools import partial

import pytest

from tests.support.deployment import Deployment


@pytest.fixture
def kafka(stock_kafka):
    """Whole at the start of each test, whatever the last one killed."""
    stock_kafka.mend()
    return stock_kafka


@pytest.fixture(params=["kafka-python", "confluent"])
def client(request):
    return request.param


@pytest.fixture
def deploy(kafka, tmp_path, client):
    return partial(Deployment, kafka, tmp_path, client)
