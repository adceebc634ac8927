import logging
from pathlib import Path

import click

from streamnb.cli.options import INPUT, LabelOptions, file_options, label_options
from streamnb.transports.files.chunk import FileOptions


@click.command("init")
@click.argument("file", type=INPUT)
@click.option("--label", required=True, metavar="FIELD", help="The field that holds the class.")
@click.option("--id", "id_field", metavar="FIELD", help="The field that names an event, if that cannot be told.")
@file_options
@label_options
def command(file: str, label: str, id_field: str | None, reading: FileOptions, labels: LabelOptions | None) -> None:
    """Print a commented config, inferred from a sample."""
    from streamnb.onboarding.draft import draft
    from streamnb.onboarding.sample import read_sample

    label_file = read_sample(labels.path, labels.reading, [label], as_text=True) if labels else None
    sample = read_sample(file, reading, [name for name in (None if labels else label, id_field) if name])
    config = draft(sample, Path(file).name.partition(".")[0], label, id_field, label_file)
    click.echo(config.text.encode(), nl=False)
    for warning in config.warnings:
        logging.getLogger("streamnb").warning("%s", warning)
