import logging
import re
import time
from datetime import datetime
from pathlib import Path

import click

from streamnb.cli.options import OUTPUT, model_argument, state_option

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
@click.argument("out", metavar="OUT.npz", type=OUTPUT)
@click.option(
    "--before",
    metavar="TIME",
    callback=_moment,
    help="The last model kept from then: an ISO time, or an age such as 6h.",
)
@state_option
def command(model_path: Path, out: Path, before: float | None, state: Path | None) -> None:
    """Write a model as one portable file."""
    from streamnb.cli.model_argument import open_model
    from streamnb.model.archive import write_file

    if out.exists() and (not out.is_file() or out.samefile(model_path)):
        raise click.UsageError(f"OUT.npz must be a file of its own, not {str(out)!r}.")
    opened = open_model(model_path, state, before)
    write_file(out, opened.data)
    logging.getLogger("streamnb").info("wrote %s, with %s labels", out, f"{opened.model.labels_seen:,}")
