import logging
import re
import time
from datetime import datetime
from pathlib import Path

import click

from streamnb.cli.options import OUTPUT, model_argument, refuse_to_overwrite, state_option
from streamnb.errors import counted

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhd])", text):
        return time.time() - float(ago[1]) * _SECONDS[ago[2]]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise click.BadParameter("give a time such as 2027-03-01T14:30Z, or an age such as 90m, 6h or 2d.") from None


@click.command("export")
@model_argument
@click.argument("out", metavar="OUT", type=OUTPUT)
@click.option(
    "--before",
    metavar="TIME",
    callback=_moment,
    help="The last model kept from then: an ISO time, or an age such as 6h.",
)
@click.option("--labels", is_flag=True, help="Write the ledger's labeled events instead, as JSON Lines.")
@state_option
def command(model_path: Path, out: Path, before: float | None, labels: bool, state: Path | None) -> None:
    """Write a model as one portable .npz file."""
    from streamnb.cli.model_argument import open_model
    from streamnb.model.archive import write_file

    if out.exists() and (not out.is_file() or out.samefile(model_path)):
        raise click.UsageError(f"OUT must be a file of its own, not {str(out)!r}.")
    if labels and (before is not None or model_path.suffix.lower() == ".npz"):
        raise click.UsageError("--labels takes a config and no --before: a model holds no events.")
    if labels:
        _export_labels(model_path, out, state)
        return
    opened = open_model(model_path, state, before)
    write_file(out, opened.data)
    logging.getLogger("streamnb").info("wrote %s, with %s", out, counted(opened.model.labels_seen, "label"))


def _export_labels(config_path: Path, out: Path, state: Path | None) -> None:
    from streamnb.admin.remembered import export_labels
    from streamnb.config import load_config
    from streamnb.model.archive import replacing

    refuse_to_overwrite(out, "--labels")
    config = load_config(config_path, state, with_kafka=False)
    with replacing(out) as file:
        count, held = export_labels(config, file)
    log = logging.getLogger("streamnb")
    log.info("wrote %s, with %s labeled events", out, f"{count:,}")
    if count < held:
        log.warning("the model has seen %s; the other events are not in the ledger", counted(held, "label"))
