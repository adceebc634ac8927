import logging
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamnb.cli.options import INPUT, config_argument, file_options, refuse_to_overwrite, reset_option, state_option
from streamnb.errors import InputError, counted
from streamnb.monitoring.logs import start_logging
from streamnb.transports.files.chunk import FileOptions

if TYPE_CHECKING:
    from streamnb.config import Config
    from streamnb.runtime.status import Status

log = logging.getLogger("streamnb")


@click.command("run")
@config_argument
@click.option(
    "--input", "input_path", type=INPUT, metavar="FILE", help="Read a file, or - for stdin, instead of Kafka."
)
@click.option(
    "--output", type=click.Path(dir_okay=False, allow_dash=True), metavar="FILE", help="With --input. Default: stdout."
)
@click.option("--until-end", is_flag=True, help="Stop once the input topics are drained.")
@state_option
@reset_option
@click.option("--reconfigure", is_flag=True, help="In a cluster, make this config's model settings the cluster's.")
@click.option("--listen", metavar="HOST:PORT", help="Serve HTTP here, instead of at http.listen.")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option("--verbose", is_flag=True, help="Show the Kafka client's own log too.")
@file_options
def command(
    config_path: Path,
    input_path: str | None,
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
    from streamnb.config import HttpSettings, load_config
    from streamnb.monitoring.watchdog import watching
    from streamnb.runtime.status import Status
    from streamnb.state.store import storage_errors

    if output and not input_path:
        raise click.UsageError("--output needs --input; on Kafka, predictions go to kafka.output_topic.")
    start_logging(log_format == "json", timestamps=not input_path, verbose=verbose)
    config = load_config(config_path, state, with_kafka=not input_path)
    config.check_for_run()
    status = Status(config.name)
    signal.signal(signal.SIGTERM, status.stop)
    signal.signal(signal.SIGINT, status.stop)
    with ExitStack() as resources:
        resources.enter_context(watching(status))
        chosen = HttpSettings.read({"listen": listen}) if listen else config.http
        if chosen or (config.kafka and not input_path):
            from streamnb.monitoring.http import serving

            resources.enter_context(serving((chosen or HttpSettings()).listen, status, any_port=not chosen))
        with storage_errors(config.state_directory):
            if input_path:
                output_path = Path(output) if output and output != "-" else None
                _run_file(config, status, reset, input_path, output_path, reading)
            else:
                _run_kafka(config, status, reset, until_end, reconfigure)


def _run_kafka(config: "Config", status: "Status", reset: tuple[str, ...], until_end: bool, reconfigure: bool) -> None:
    from streamnb.runtime.cluster.session import ClusterSession
    from streamnb.runtime.connections import kafka_settings
    from streamnb.runtime.local_state import LocalState
    from streamnb.runtime.sessions.kafka import KafkaSession
    from streamnb.runtime.worker import Session, Worker
    from streamnb.transports.kafka.factory import make_client

    settings = kafka_settings(config)
    client = make_client(settings, config.name)
    status.liveness.allow_for(max(settings.seconds("transaction.timeout.ms"), settings.seconds("session.timeout.ms")))
    with ExitStack() as resources:
        if settings.cluster:
            session: Session = ClusterSession(config, client, status, until_end, reconfigure, reset)
        else:
            local = LocalState(config, status, reset)
            resources.callback(local.store.close)
            session = KafkaSession(local, client, status, until_end)
        Worker(session, status, config.state.checkpoint_seconds).run()
    _log_outcomes(status)


def _run_file(
    config: "Config", status: "Status", reset: tuple[str, ...], path: str, output: Path | None, reading: FileOptions
) -> None:
    from streamnb.cli.terminal import progress
    from streamnb.runtime.inputs import all_rejected, open_source
    from streamnb.runtime.local_state import LocalState
    from streamnb.runtime.sessions.file import DEAD_LETTERS, FileSession
    from streamnb.runtime.worker import Worker

    if output and not output.parent.is_dir():
        raise InputError(f"--output: the directory {output.parent} does not exist")
    if output:
        refuse_to_overwrite(output, "--output", path)
    source = open_source(path, reading, config.spec, config.output.copied)
    local = LocalState(config, status, reset)
    with closing(local.store), progress(source, prints_results=not output) as advance:
        session = FileSession(local, source, output)
        Worker(session, status, config.state.checkpoint_seconds, advance).run()
    outcomes = status.activity.counters.outcomes
    if session.skipped:
        remedy = "" if outcomes.total() else ". To take them as new, pipe them to --input - (a table needs --format)"
        log.info("skipped %s of %s, already processed%s", counted(session.skipped, "record"), source.name, remedy)
    _log_outcomes(status)
    if outcomes["rejected"]:
        log.warning("%s rejected; see %s", f"{outcomes['rejected']:,}", config.state_directory / DEAD_LETTERS)
        if outcomes["rejected"] == outcomes.total():
            raise all_rejected(source)


def _log_outcomes(status: "Status") -> None:
    counts = [f"{count:,} {outcome}" for outcome, count in status.activity.counters.outcomes.items() if count]
    summary = status.summary
    if summary and summary.ledger and summary.ledger.waiting_labels:
        counts.append(f"{counted(summary.ledger.waiting_labels, 'label')} waiting for an event")
    held = f"; the model holds {counted(summary.labels_seen, 'label')}" if summary else ""
    log.info("%s: %s%s", "stopped" if status.stopping else "done", ", ".join(counts) or "nothing new", held)
