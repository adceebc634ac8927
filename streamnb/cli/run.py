"""The commands that start a worker."""

import signal
from pathlib import Path

import click

from streamnb.cli.options import (
    INPUT,
    OUTPUT,
    as_option,
    config_argument,
    file_options,
    listen_option,
    log_format_option,
    reset_option,
    state_option,
    with_classes,
)
from streamnb.monitoring.logs import start_logging
from streamnb.transports.files.chunk import FileOptions


@click.command("run")
@config_argument
@click.option(
    "--input",
    "files",
    type=INPUT,
    metavar="FILE",
    multiple=True,
    help="Read a file, or - for stdin, instead of Kafka. Repeatable for mail.",
)
@as_option
@click.option(
    "--output", type=click.Path(dir_okay=False, allow_dash=True), metavar="FILE", help="With --input. Default: stdout."
)
@click.option("--until-end", is_flag=True, help="Stop once the input topics are drained.")
@state_option
@reset_option
@click.option("--reconfigure", is_flag=True, help="In a cluster, make this config's model settings the cluster's.")
@listen_option
@log_format_option
@click.option("--verbose", is_flag=True, help="Show the Kafka client's own log too.")
@file_options
def run(
    config_path: Path,
    files: tuple[str, ...],
    classes: tuple[str, ...],
    output: str | None,
    until_end: bool,
    state: Path | None,
    reset: tuple[str, ...],
    reconfigure: bool,
    listen: str | None,
    log_format: str,
    verbose: bool,
    reading: FileOptions,
) -> None:
    """Learn from labeled events and predict the others, on Kafka or a file."""
    signal.signal(signal.SIGTERM, lambda *_: click.get_current_context().exit(0))  # until there is something to save
    from streamnb.cli import service
    from streamnb.config import load_config

    inputs = with_classes(files, classes)
    if output and not inputs:
        raise click.UsageError("--output needs --input; on Kafka, predictions go to kafka.output_topic.")
    start_logging(log_format == "json", timestamps=not inputs, verbose=verbose)
    config = load_config(config_path, state, with_kafka=not inputs, with_token=True)
    if inputs:
        output_path = Path(output) if output and output != "-" else None
        service.run_file(config, listen, reset, inputs, output_path, reading)
    else:
        service.run_kafka(config, listen, reset, until_end, reconfigure)


@click.command("serve")
@config_argument
@listen_option
@click.option("--output", type=OUTPUT, metavar="FILE", help="Write the remembered events' predictions here.")
@state_option
@reset_option
@log_format_option
def serve(
    config_path: Path,
    listen: str | None,
    output: Path | None,
    state: Path | None,
    reset: tuple[str, ...],
    log_format: str,
) -> None:
    """Learn and predict over HTTP, with no Kafka."""
    signal.signal(signal.SIGTERM, lambda *_: click.get_current_context().exit(0))  # until there is something to save
    from streamnb.cli import service
    from streamnb.config import load_config

    start_logging(log_format == "json", timestamps=True)
    config = load_config(config_path, state, with_kafka=False, with_token=True)
    if config.kafka:
        raise click.UsageError("this config is a cluster's. To give its workers the API, set api = true under [http].")
    service.serve(config, listen, reset, output)
