"""These tests are too slow for `make test`.

`make test-cluster` runs them in two processes. One has all the tests that need the three nodes, which mostly wait for
timeouts. The other has the rest, which mostly compute. Where a test waits long, it runs its deployments side by side.
"""

from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pytest

from tests.support.commands import Process
from tests.support.deployment import CLIENTS, Deployment


@pytest.hookimpl(tryfirst=True)  # before xdist reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group("three-nodes" if "stock_kafka" in item.fixturenames else "others"))


@pytest.fixture(autouse=True)
def _look_less_often(monkeypatch):
    """Reading many workers' metrics 20 times a second would take a core from them."""
    monkeypatch.setattr(Process, "pause", 0.25)


@pytest.fixture
def kafka(stock_kafka):
    """Whole at the start of each test, whatever the last one killed."""
    stock_kafka.mend()
    return stock_kafka


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def deploy(kafka, tmp_path, client):
    return partial(Deployment, kafka, tmp_path, client)


@pytest.fixture
def deploy_with(kafka, tmp_path):
    """Takes the client, and may be called many times, from any thread."""

    def deploy(client, partitions=1, **tables):
        return Deployment(kafka, Path(mkdtemp(prefix=f"{client}-", dir=tmp_path)), client, partitions, **tables)

    return deploy
