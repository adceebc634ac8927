import logging
from pathlib import Path

import click

from streamnb.cli.options import config_argument, state_option


@click.command("rename")
@config_argument
@state_option
def command(config_path: Path, state: Path | None) -> None:
    """Give a stopped worker's state this config's name and label field."""
    from streamnb.admin.models import rename
    from streamnb.config import load_config

    config = load_config(config_path, state, with_kafka=False)
    rename(config)
    logging.getLogger("streamnb").info("%s now belongs to %r", config.state_directory, config.name)
