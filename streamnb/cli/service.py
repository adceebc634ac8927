"""A worker and all that goes around it, for `run` and `serve`."""

import logging
import signal
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streamnb.cli.options import refuse_to_overwrite
from streamnb.cli.terminal import progress
from streamnb.config import Config, HttpSettings
from streamnb.deployment.file import DEAD_LETTERS, FileSession
from streamnb.errors import InputError, counted
from streamnb.monitoring.watchdog import watching
from streamnb.records import Inbox
from streamnb.state.inbox import LocalInbox
from streamnb.state.store import storage_errors
from streamnb.transports.files.chunk import FileOptions, Input
from streamnb.worker.local_state import LocalState
from streamnb.worker.loop import Worker
from streamnb.worker.status import Status

log = logging.getLogger("streamnb")


def run_kafka(config: Config, listen: str | None, reset: Collection[str], until_end: bool, reconfigure: bool) -> None:
    from streamnb.deployment.choice import deployment_of
    from streamnb.deployment.kafka_connections import kafka_settings
    from streamnb.deployment.kafka_inbox import KafkaInbox
    from streamnb.transports.kafka.factory import make_client

    settings = kafka_settings(config)
    client = make_client(settings, config.name)
    http = (config.http or HttpSettings()).overridden(listen)
    inbox = KafkaInbox(client, settings, config.name)
    with (
        _service(config, http, inbox, any_port=not (listen or config.http)) as status,
        deployment_of(config) as deployment,
    ):
        status.liveness.allow_for(max(map(settings.seconds, ("transaction.timeout.ms", "session.timeout.ms"))))
        session = deployment.session(client, status, until_end, reconfigure, reset)
        Worker(session, status, config.state.checkpoint_seconds).run()
        _log_outcomes(status)


def run_file(
    config: Config,
    listen: str | None,
    reset: Collection[str],
    inputs: list[Input],
    output: Path | None,
    reading: FileOptions,
) -> None:
    from streamnb.deployment.inputs import all_rejected, open_source

    _check_output(output, *(each.path for each in inputs))
    http = (config.http or HttpSettings()).overridden(listen) if listen or config.http else None
    with closing(LocalInbox(config.state_directory)) as inbox, _service(config, http, inbox) as status:
        source = open_source(inputs, reading, config.spec, config.other_fields)
        local = LocalState(config, status, reset)
        with closing(local.store), progress(source, prints_results=not output) as advance:
            session = FileSession(local, source, output, inbox)
            Worker(session, status, config.state.checkpoint_seconds, advance).run()
    outcomes = status.activity.counters.outcomes
    if session.skipped:
        remedy = "" if outcomes.total() else ". To read them again, pipe them to --input - (a table needs --format)"
        log.info("skipped %s of %s, already processed%s", counted(session.skipped, "record"), source.name, remedy)
    _log_outcomes(status, config.state_directory / DEAD_LETTERS)
    if outcomes["rejected"] and outcomes["rejected"] == outcomes.total():
        raise all_rejected(source)


def serve(config: Config, listen: str | None, reset: Collection[str], output: Path | None) -> None:
    _check_output(output)
    http = (config.http or HttpSettings()).overridden(listen, api=True)
    with closing(LocalInbox(config.state_directory)) as inbox, _service(config, http, inbox) as status:
        local = LocalState(config, status, reset)
        with closing(local.store):
            Worker(FileSession(local, None, output, inbox), status, config.state.checkpoint_seconds).run()
    _log_outcomes(status, config.state_directory / DEAD_LETTERS)


@contextmanager
def _service(config: Config, http: HttpSettings | None, inbox: Inbox, any_port: bool = False) -> Iterator[Status]:
    config.check_for_run()
    status = Status(config.name)
    signal.signal(signal.SIGTERM, status.stop)
    signal.signal(signal.SIGINT, status.stop)
    with ExitStack() as resources:
        resources.enter_context(watching(status))
        if http:
            from streamnb.server.api import Api
            from streamnb.server.listener import serving

            api = Api(status, inbox, config.limits, config.events) if http.api or config.feedback else None
            status.has_api = http.api
            resources.enter_context(serving(http, status, api, any_port, has_console=config.feedback is not None))
        with storage_errors(config.state_directory):
            yield status


def _check_output(output: Path | None, *inputs: str) -> None:
    if output and not output.parent.is_dir():
        raise InputError(f"--output: the directory {output.parent} does not exist")
    if output:
        refuse_to_overwrite(output, "--output", *inputs)


def _log_outcomes(status: Status, dead_letters: Path | None = None) -> None:
    outcomes = status.activity.counters.outcomes
    counts = [f"{count:,} {outcome}" for outcome, count in outcomes.items() if count]
    summary = status.summary
    if summary and summary.ledger and summary.ledger.waiting_labels:
        counts.append(f"{counted(summary.ledger.waiting_labels, 'label')} waiting for an event")
    held = f"; the model holds {counted(summary.labels_seen, 'label')}" if summary else ""
    log.info("%s: %s%s", "stopped" if status.stopping else "done", ", ".join(counts) or "nothing new", held)
    if dead_letters and outcomes["rejected"]:
        log.warning("%s rejected; see %s", f"{outcomes['rejected']:,}", dead_letters)
