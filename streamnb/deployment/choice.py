"""The one place that asks whether a config is for one worker or for a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from streamnb.config import Config
from streamnb.deployment.cluster.whole import Cluster
from streamnb.deployment.interface import Deployment, broker_errors
from streamnb.deployment.single import Single


@contextmanager
def deployment_of(config: Config) -> Iterator[Deployment]:
    with broker_errors(), ExitStack() as resources:
        yield Cluster(config, resources) if config.kafka and config.kafka.cluster else Single(config, resources)
