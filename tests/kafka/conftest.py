from functools import partial

import pytest

from tests.support.deployment import CLIENTS, Deployment


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture
def deploy(broker, tmp_path, client):
    return partial(Deployment, broker, tmp_path, client)
