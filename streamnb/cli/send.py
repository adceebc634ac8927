import logging
from pathlib import Path

import click

from streamnb.cli.options import config_argument, file_options, input_arguments
from streamnb.cli.terminal import batches
from streamnb.errors import InputError, counted
from streamnb.transports.files.chunk import FileOptions, Input


@click.command("send")
@config_argument
@input_arguments
@click.option("--topic", metavar="NAME", help="Default: the first of kafka.input_topics.")
@click.option(
    "--partitions", type=click.IntRange(1), metavar="N", help="If the topic must be created. Default: the broker's."
)
@file_options
def command(
    config_path: Path, inputs: list[Input], topic: str | None, partitions: int | None, reading: FileOptions
) -> None:
    """Publish a file's events to the input topic, keyed by id."""
    from streamnb.admin.publish import publish
    from streamnb.config import load_config
    from streamnb.deployment.inputs import open_source
    from streamnb.deployment.kafka_connections import kafka_settings

    config = load_config(config_path)
    topic = topic or kafka_settings(config).input_topics[0]
    source = open_source(inputs, reading, config.spec, config.other_fields)
    records = (batch._replace(is_from_a_file=not source.is_stdin) for batch in batches(source))
    sent, unsent = publish(config, records, topic, partitions)
    logging.getLogger("streamnb").info("sent %s to %r", counted(sent, "event"), topic)
    if unsent:
        raise InputError(f"{unsent:,} could not be sent; see the warnings above")
