"""A deployment's model from outside its loop: reading, replacing and renaming it."""

import logging
from collections.abc import Collection
from contextlib import closing

from streamnb.config import Config
from streamnb.deployment.choice import deployment_of
from streamnb.deployment.interface import Stored
from streamnb.errors import StateError
from streamnb.model import archive
from streamnb.model.model import Model
from streamnb.state.store import read_checkpoint, storage_errors
from streamnb.worker.config_edit import ConfigEdit
from streamnb.worker.local_state import LocalState
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")


def read_model(config: Config, before: float | None = None) -> Stored:
    with deployment_of(config) as deployment:
        return deployment.model(before)


def restore(config: Config, data: bytes, source: str, reset: Collection[str]) -> Model:
    model = ConfigEdit(config.spec, reset).apply(archive.loads(data, source))
    with deployment_of(config) as deployment:
        own = deployment.restore(data, model)
    if config.feedback and not own:
        log.info(
            "this is not one of the deployment's own earlier models, so the ledger now holds no labels. A model file "
            "brings no events: use `streamnb send` for any that were predicted elsewhere and still await a label"
        )
    return model


def rename(config: Config) -> None:
    """Give a stopped worker's state to this config. Its other edits are left for the next run."""
    if read_checkpoint(config.state_directory) is None:
        raise StateError(f"there is no model in {config.state_directory} to rename; set state.path or --state")
    local = LocalState(config, Status(config.name))
    with closing(local.store), storage_errors(config.state_directory):
        local.load(check_config=False, renames=True)
        local.save()
