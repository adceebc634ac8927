import signal
import time
from collections import deque
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from streamnb.cli.terminal import print_table, say

if TYPE_CHECKING:
    from streamnb.pipeline.counters import Counters
    from streamnb.worker.summary import Summary

_RECORDS = 25_000


@click.command("demo")
@click.argument("name", metavar="[line|spam|plant]", type=click.Choice(["line", "spam", "plant"]), default="line")
@click.option("--serve", is_flag=True, help="Keep the stream going, and show it on the status page.")
@click.option("--listen", default="127.0.0.1:9464", show_default=True, help="Where --serve listens.")
@click.option("--emit", is_flag=True, help="Only print the stream, without end, as for `streamnb send CONFIG -`.")
@click.option("--rate", type=click.FloatRange(0.1, 1e6), default=200, show_default=True, help="Records a second.")
def command(name: str, serve: bool, listen: str, emit: bool, rate: float) -> None:
    """Run the real pipeline on a simulated stream, with no broker."""
    from streamnb.config import HttpSettings
    from streamnb.onboarding.demo_session import DemoSession, paced
    from streamnb.onboarding.simulation import SCENARIOS, stream
    from streamnb.pipeline.pipeline_settings import PipelineSettings
    from streamnb.server.api import Api
    from streamnb.server.listener import serving
    from streamnb.state.inbox import LocalInbox
    from streamnb.worker.loop import Worker
    from streamnb.worker.status import Status

    scenario = SCENARIOS[name]
    status = Status(f"demo-{name}")
    signal.signal(signal.SIGTERM, status.stop)
    signal.signal(signal.SIGINT, status.stop)
    if emit:  # ids are numbered from the clock, so that a second run does not repeat the first's
        for lines in paced(stream(scenario, None, time.time_ns() // 1000), rate):
            click.echo(b"".join(line + b"\n" for line in lines), nl=False)
            if status.stopping:
                return
    episodes = deque[tuple[str, bytes]](maxlen=8)
    records = paced(stream(scenario), rate if serve else 0, _RECORDS)
    settings = PipelineSettings.read(scenario.config)
    with ExitStack() as resources:
        inbox = None
        if serve:
            inbox = LocalInbox(Path(resources.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))))
            api = Api(status, inbox, settings.limits, settings.events)
            resources.enter_context(serving(HttpSettings().overridden(listen), status, api, has_console=True))
        session = DemoSession(settings, records, (status, inbox) if inbox else None)
        Worker(session, status, 3600, lambda results: episodes.extend(results.output.episodes)).run()
    if status.summary and len(status.summary.graded.truths):
        predicted = status.summary.activity.counters.outcomes["predicted"]
        labels = status.summary.labels_seen
        say(f"{scenario.title}: {predicted:,} events, of which {labels:,} got a label a little later.")
        say()
        _show_predictions(session.latest, scenario.config["alert"]["class"])
        _show_episodes([line for _, line in episodes], status.summary.activity.counters)
        _show_quality(status.summary)


def _show_predictions(lines: list[bytes], positive_class: str) -> None:
    import orjson

    predictions = list(map(orjson.loads, lines))
    alerts = [each for each in predictions if each["alert"]]
    others = [each for each in predictions if not each["alert"]]
    rows = [
        (
            each["id"],
            each["probabilities"][positive_class],
            "ALERT" if each["alert"] else "",
            ", ".join(f"{why['feature']} {why['value']} ({why['weight']:+.1f})" for why in each.get("because", [])),
        )
        for each in alerts[-3:] + others[-2:]
    ]
    print_table(["event", f"P({positive_class})", "", "because (log-odds)"], rows, left=(0, 2, 3))


def _show_episodes(lines: list[bytes], counters: "Counters") -> None:
    import orjson

    closed = [each for each in map(orjson.loads, lines) if each["state"] == "closed"]
    rows = [
        (
            " ".join([f"{each['first'][11:19]} to {each['last'][11:19]}", *each["group"].values()]),
            each["alerts"],
            ", ".join(why["feature"] for why in each["reasons"]),
        )
        for each in closed[-2:]
    ]
    print_table([f"the last of {counters.episodes:,} episodes", "alerts", "because"], rows, left=(0, 2))


def _show_quality(summary: "Summary") -> None:
    from streamnb.pipeline.quality.scores import base_rate_loss, scores

    figures = scores(summary.graded, summary.classes, summary.alert_classes)
    rows = [
        ("streamnb", figures["log_loss"], figures["roc_auc"], figures["calibration_error"]),
        ("always the base rate", base_rate_loss(summary.graded), 0.5, None),
    ]
    print_table([f"last {len(summary.graded.truths):,} labels", "log loss", "ROC AUC", "calibration error"], rows)
    say("Next: `streamnb demo --serve` shows it live, and `streamnb init FILE --label FIELD` starts on your own data.")
