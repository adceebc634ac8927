import logging
from pathlib import Path

import click

from streamnb.cli.options import config_argument, state_option
from streamnb.errors import counted


@click.command("retrain")
@config_argument
@click.option("--force", is_flag=True, help="Go on even if some of the model's labels cannot be learned again.")
@state_option
def command(config_path: Path, force: bool, state: Path | None) -> None:
    """Learn the ledger's labels afresh, under the config as it is now. A single worker must be stopped."""
    from streamnb.admin.remembered import load_for_ledger
    from streamnb.admin.retraining import retrain

    log = logging.getLogger("streamnb")
    done = retrain(load_for_ledger(config_path, state), force)
    if done.rejected:
        log.warning("left out %s that this config rejects", counted(done.rejected, "label"))
    log.info(
        "retrained on %s. To go back, `streamnb restore` %s under the old config",
        counted(done.labels, "label"),
        done.replaced,
    )
