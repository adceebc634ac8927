"""A deployment's ledger from outside its loop."""

from pathlib import Path

from streamnb.config import Config, load_config
from streamnb.errors import ConfigError
from streamnb.state.store import read_checkpoint


def load_for_ledger(path: Path, state: Path | None) -> Config:
    """A state that has only run on files, or under `serve`, needs nothing of `[kafka]`."""
    config = load_config(path, state, with_kafka=False)
    checkpoint = None if config.kafka else read_checkpoint(config.state_directory)
    return load_config(path, state) if checkpoint and checkpoint.meta.kafka else config


def require_ledger(config: Config, command: str) -> None:
    if config.feedback is None:
        raise ConfigError(f"`{command}` works on the ledger, and only a config with a [feedback] table keeps one")
