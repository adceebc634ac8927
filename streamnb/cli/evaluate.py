import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamnb import private
from streamnb.cli.options import (
    EXISTING,
    INPUT,
    OUTPUT,
    LabelOptions,
    config_argument,
    file_options,
    input_arguments,
    json_option,
    label_options,
    refuse_to_overwrite,
)
from streamnb.cli.terminal import batches, print_json, print_table, say
from streamnb.errors import counted
from streamnb.records import Batch
from streamnb.transports.files.chunk import FileOptions, Input

if TYPE_CHECKING:
    from streamnb.evaluation.comparison import AlertComparison, Comparison
    from streamnb.evaluation.faults import EpisodeFigures
    from streamnb.evaluation.replay import Evaluation, Figures

_NAMED_COLUMNS = 6  # the columns of a larger confusion matrix are numbered
_RECORD_SHOWN = 160  # characters
_LATE_LABELS = (
    "In this file a label gives the next ones away, which a live stream's late labels will not. So each came {} late. "
    "Unless you give --skip, the warm-up is not scored. Set --delay to how late yours come; "
    "--delay 0 gives each at once."
)
_MEASURES = {
    "accuracy": "accuracy",
    "macro_f1": "macro F1",
    "log_loss": "log loss",
    "brier_score": "Brier score",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
}


@click.command("evaluate")
@config_argument
@input_arguments
@click.option("--test", type=INPUT, metavar="FILE", help="Learn FILE, then score this one without learning it.")
@click.option(
    "--delay",
    type=click.IntRange(0, 10**7),
    metavar="N",
    help="Give each label N events late. Default: 0, unless the file's order gives labels away.",
)
@click.option("--shuffle", is_flag=True, help="Shuffle FILE first, the same way each time.")
@click.option(
    "--skip",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    help="Do not score the first events. By default, none; or the warm-up, where the delay is chosen for you.",
)
@click.option("--against", type=EXISTING, metavar="OTHER.toml", help="Compare with this config, on the same events.")
@json_option
@click.option("--report", type=OUTPUT, metavar="OUT.html", help="Also write a page with charts.")
@file_options
@label_options
def command(
    config_path: Path,
    inputs: list[Input],
    test: str | None,
    as_json: bool,
    report: Path | None,
    reading: FileOptions,
    labels: LabelOptions | None,
    delay: int | None,
    shuffle: bool,
    skip: float | None,
    against: Path | None,
) -> None:
    """Test-then-train on a labelled file, touching no state."""
    from streamnb.config import Config, load_config
    from streamnb.deployment.inputs import open_source
    from streamnb.evaluation.comparison import compare
    from streamnb.evaluation.label_file import LabelFile
    from streamnb.evaluation.prepared import prepared
    from streamnb.evaluation.replay import evaluate
    from streamnb.report.page import report_page

    files = [each.path for each in inputs]
    if report:
        refuse_to_overwrite(report, "--report", *files, test, labels.path if labels else None)
    if against and "-" in (*files, test):
        raise click.UsageError("--against reads the events twice, so it needs a file and not stdin.")
    config = load_config(config_path, with_kafka=False)
    other_config = load_config(against, with_kafka=False) if against else None

    if delay is not None:
        skip = skip or 0

    def evaluated(config: Config, delay: int | None) -> tuple["Evaluation", str]:
        train = open_source(inputs, reading, config.spec, config.other_fields)
        held_out = open_source(test, reading, config.spec, config.other_fields) if test else None
        to_learn = batches(train)
        to_score = batches(held_out) if held_out else None
        label_file = None
        if labels:
            source = open_source(labels.path, labels.reading, config.spec)
            label_file = LabelFile(source.name, batches(source), config)
            to_learn = label_file.attach(prepared(to_learn, config), train.name)  # a label is for a whole period
            if held_out and label_file.has_ids:
                to_score = label_file.attach(prepared(batches(held_out), config), held_out.name)
        evaluation = evaluate(config, to_learn, to_score, delay, shuffle, skip)
        if label_file:
            label_file.warn_of_unused()
        method = f"learned {train.name}, scored {held_out.name}" if held_out else f"test-then-train on {train.name}"
        return evaluation, method

    evaluation, method = evaluated(config, delay)
    late = evaluation.figures["delay"]
    other = evaluated(other_config, late)[0] if other_config else None
    if shuffle:
        method += ", shuffled"
    if (median := evaluation.figures["median_delay"]) > late:
        method += f", labels a median of {counted(median, 'event')} late"
    elif late:
        method += f", labels {counted(late, 'event')} late"
    note = _LATE_LABELS.format(counted(late, "event")) if late and delay is None else ""
    heading = f"{counted(evaluation.figures['scored'], 'event')} scored: {method}"
    comparison = compare(evaluation, other) if other else None
    if as_json:
        more = {"against": other.figures, "comparison": comparison} if other else {}
        print_json({**evaluation.figures, **more})
    else:
        _show(evaluation.figures, heading, note)
        if comparison:
            _show_comparison(comparison, str(config_path), str(against))
        if comparison and (alerts := comparison.get("alerts")):
            source = open_source(test or inputs, reading, config.spec)
            if config.tags:  # no one row is the event
                records = {each["line"]: str(each["id"]) for each in alerts["examples"]}
            else:
                records = _records_at({each["line"] for each in alerts["examples"]}, batches(source))
            _show_alerts(alerts, str(config_path), str(against), records)
        if other and "episodes" in evaluation.figures and "episodes" in other.figures:
            _show_episodes({str(config_path): evaluation.figures["episodes"], str(against): other.figures["episodes"]})
    if report:
        page = report_page(evaluation, config.name, heading, note)
        with open(report, "w", encoding="utf-8", opener=private.opener) as out:
            out.write(page)
        logging.getLogger("streamnb").info("wrote %s", report)


def _show(figures: "Figures", heading: str, note: str) -> None:
    say(f"{heading}; {figures['rejected']:,} rejected" if figures["rejected"] else heading)
    if note:
        say(note)
    say()
    baselines = figures["baselines"]
    measures = [
        [title, figures.get(key), *(baseline.get(key) for baseline in baselines.values())]
        for key, title in _MEASURES.items()
    ]
    print_table(["", "streamnb", *(name.replace("_", " ") for name in baselines)], measures)
    classes = [
        [name, each["precision"], each["recall"], each["f1"], each["support"]]
        for name, each in figures["classes"].items()
    ]
    print_table(["class", "precision", "recall", "F1", "events"], classes)
    _show_confusion(figures["confusion"])
    if alert := figures.get("alert"):
        row = [alert["class"], alert["alerts"], f"{alert['share']:.2%}", alert["precision"], alert["recall"]]
        row += [alert["caught"], alert["missed"], alert["false_alarms"]]
        header = ["alert on", "alerts", "share of events", "precision", "recall", "caught", "missed", "false alarms"]
        print_table(header, [row])
        say(
            f"Its probabilities expected {alert['expected']:,.0f} such events, and {alert['observed']:,} came "
            f"(calibration error {alert['calibration_error']:.3f})."
        )
    if episodes := figures.get("episodes"):
        say()
        _show_episodes({"streamnb": episodes})


def _show_episodes(configs: dict[str, "EpisodeFigures"]) -> None:
    def column(found: "EpisodeFigures") -> dict[str, object]:
        return {
            "faults caught": f"{found['caught']:,} of {found['faults']:,}",
            "median delay, in events": _brief(found["delay"]),
            "median delay, in seconds": _brief(found["delay_seconds"]),
            "pages": found["pages"],
            "pages for each fault caught": _brief(found["pages_per_fault"]),
            "false pages": found["false_pages"],
            "false pages in 1,000 events": _brief(found["false_pages_per_1000"]),
            "pages that no label judges": found["unjudged_pages"] or None,
            "pages for a failed sensor": found["sensor_pages"] or None,
        }

    columns = list(map(column, configs.values()))
    rows = [[title, *(each[title] for each in columns)] for title in columns[0]]
    print_table(["episodes", *configs], [row for row in rows if any(cell is not None for cell in row[1:])])


def _brief(value: float | None) -> str | None:
    return None if value is None else f"{value:,.2f}".rstrip("0").rstrip(".")


def _show_comparison(comparison: "Comparison", first: str, other: str) -> None:
    loss = comparison["log_loss"]
    rows = []
    for title, each in (("log loss", loss), ("accuracy", comparison["accuracy"])):
        interval = f"{each['low']:+.4f} to {each['high']:+.4f}"
        rows.append([title, each["first"], each["other"], f"{each['difference']:+.4f}", interval])
    say()
    print_table([f"on {comparison['events']:,} events", first, other, "difference", "95% interval"], rows)
    if loss["low"] <= 0 <= loss["high"]:
        say("The difference in log loss could be chance.")
    else:
        say(f"{first if loss['high'] < 0 else other} has the lower log loss, by more than chance.")


def _show_alerts(alerts: "AlertComparison", first: str, other: str, records: dict[int, str]) -> None:
    say()
    events = counted(alerts["events"], "event")
    if not alerts["differ"]:
        say(f"No alert differs: both raise the same {alerts['both']:,}, on {events}.")
        return
    say(f"Alerts differ on {alerts['differ']:,} of {events}. Both configs raise {alerts['both']:,} others.")
    say()
    own = (first, alerts["only_first"]), (other, alerts["only_other"])
    rows = [[name, each["alerts"], each["right"], each["wrong"], each["unlabeled"]] for name, each in own]
    print_table(["raised only by", "alerts", "right", "false alarms", "unlabeled"], rows)
    examples = [
        [
            first if each["alerted"] == "first" else other,
            each["line"],
            each["label"],
            f"{each['first']:.3g}",
            f"{each['other']:.3g}",
            records.get(each["line"]),
        ]
        for each in alerts["examples"]
    ]
    print_table(["such as, by", "line", "label", f"{first} score", f"{other} score", "record"], examples, (0, 2, 5))


def _records_at(lines: set[int], source: Iterable[Batch]) -> dict[int, str]:
    """Return the beginning of the record on each of these lines."""
    found: dict[int, str] = {}
    for batch in source if lines else ():
        for record in map(batch.record, range(len(batch.values))):
            if record.offset in lines:
                text = (record.value or b"").decode(errors="replace").strip()
                found[record.offset] = text if len(text) <= _RECORD_SHOWN else f"{text[: _RECORD_SHOWN - 1]}…"
    return found


def _show_confusion(confusion: dict[str, dict[str, int]]) -> None:
    columns = titles = list(confusion)
    if len(confusion) > _NAMED_COLUMNS:
        columns = [str(number) for number in range(1, len(confusion) + 1)]
        titles = [f"{number} {name}" for number, name in zip(columns, confusion)]
    rows = [[title, *counts.values()] for title, counts in zip(titles, confusion.values())]
    print_table(["true \\ predicted", *columns], rows)
