import logging
import re
import time
from datetime import datetime
from pathlib import Path

import click

from streamnb.cli.options import OUTPUT, model_argument, refuse_to_overwrite, state_option
from streamnb.errors import counted

log = logging.getLogger("streamnb")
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
@click.option(
    "--history", is_flag=True, help="Write all its events and labels instead, in the order in which they came."
)
@state_option
def command(model_path: Path, out: Path, before: float | None, labels: bool, history: bool, state: Path | None) -> None:
    """Write a model as one portable .npz file, or the ledger as JSON Lines."""
    from streamnb.cli.model_argument import open_model
    from streamnb.model.archive import write_file

    if out.exists() and (not out.is_file() or out.samefile(model_path)):
        raise click.UsageError(f"OUT must be a file of its own, not {str(out)!r}.")
    if labels and history:
        raise click.UsageError("Give --labels or --history, not both: a history has the labels too.")
    if labels or history:
        option = "--history" if history else "--labels"
        if before is not None or model_path.suffix.lower() == ".npz":
            raise click.UsageError(f"{option} takes a config and no --before: a model holds no events.")
        refuse_to_overwrite(out, option)
        _export_ledger(model_path, out, state, history)
        return
    opened = open_model(model_path, state, before)
    write_file(out, opened.data)
    log.info("wrote %s, with %s", out, counted(opened.model.labels_seen, "label"))


def _export_ledger(config_path: Path, out: Path, state: Path | None, history: bool) -> None:
    from streamnb.admin.exports import export_history, export_labels
    from streamnb.config import load_config
    from streamnb.model.archive import replacing

    config = load_config(config_path, state, with_kafka=False)
    with replacing(out) as file:
        done = (export_history if history else export_labels)(config, file)
    if history:
        log.info("wrote %s, with %s, %s of them labeled", out, counted(done.events, "event"), f"{done.labeled:,}")
    else:
        log.info("wrote %s, with %s labeled events", out, f"{done.labeled:,}")
    if done.labeled < done.labels_seen:
        seen = counted(done.labels_seen, "label")
        log.warning("the model has seen %s; the other events are not in the ledger", seen)
    if done.unplaced:
        log.warning(
            "labels whose delay the ledger does not know follow their events at once: %s. "
            "`evaluate --delay` can hold them back",
            f"{done.unplaced:,}",
        )
