import logging
from pathlib import Path

import click

from streamnb.cli.options import EXISTING, config_argument, reset_option, state_option
from streamnb.errors import counted


@click.command("restore")
@config_argument
@click.argument("model_path", metavar="IN.npz", type=EXISTING)
@state_option
@reset_option
def command(config_path: Path, model_path: Path, state: Path | None, reset: tuple[str, ...]) -> None:
    """Replace a deployment's model, and keep its offsets. A single worker must be stopped."""
    from streamnb.admin.models import restore
    from streamnb.config import load_config

    model = restore(load_config(config_path, state), model_path.read_bytes(), str(model_path), reset)
    logging.getLogger("streamnb").info("restored %s, with %s", model_path, counted(model.labels_seen, "label"))
