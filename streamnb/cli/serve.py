import signal
from pathlib import Path

import click

from streamnb.cli.options import OUTPUT, config_argument, listen_option, log_format_option, reset_option, state_option
from streamnb.monitoring.logs import start_logging


@click.command("serve")
@config_argument
@listen_option
@click.option("--output", type=OUTPUT, metavar="FILE", help="Write the remembered events' predictions here.")
@state_option
@reset_option
@log_format_option
def command(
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
