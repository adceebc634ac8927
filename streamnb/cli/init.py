import logging
from pathlib import Path

import click

from streamnb.cli.options import INPUT, file_options
from streamnb.transports.files.chunk import FileOptions


@click.command("init")
@click.argument("file", type=INPUT)
@click.option("--label", required=True, metavar="FIELD", help="The field that holds the class.")
@click.option("--id", "id_field", metavar="FIELD", help="The field that names an event, if that cannot be told.")
@file_options
def command(file: str, label: str, id_field: str | None, reading: FileOptions) -> None:
    """Print a commented config, inferred from a sample."""
    from streamnb.onboarding.draft import draft
    from streamnb.onboarding.sample import read_sample

    sample = read_sample(file, reading, [label, id_field] if id_field else [label])
    config = draft(sample, Path(file).name.partition(".")[0], label, id_field)
    click.echo(config.text.encode(), nl=False)
    for warning in config.warnings:
        logging.getLogger("streamnb").warning("%s", warning)
