import logging
import tomllib
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from streamnb.cli.options import INPUT, LabelOptions, as_option, file_options, label_options, with_classes
from streamnb.errors import ConfigError
from streamnb.transports.files.chunk import FileOptions

if TYPE_CHECKING:
    from streamnb.sections import Table


@click.command("init")
@click.argument("files", metavar="[FILE]...", type=INPUT, nargs=-1)
@as_option
@click.option("--label", metavar="FIELD", help="The field that holds the class. Mail needs none.")
@click.option("--id", "id_field", metavar="FIELD", help="The field that names an event, if that cannot be told.")
@click.option("--topic", "topics", metavar="NAME", multiple=True, help="Sample this topic, not a file. Repeatable.")
@click.option("--bootstrap-servers", metavar="HOST:PORT", help="With --topic. Default: localhost:9092.")
@click.option("--registry", metavar="URL", help="With --topic: its schema registry.")
@file_options
@label_options
def command(
    files: tuple[str, ...],
    classes: tuple[str, ...],
    label: str | None,
    id_field: str | None,
    topics: tuple[str, ...],
    bootstrap_servers: str | None,
    registry: str | None,
    reading: FileOptions,
    labels: LabelOptions | None,
) -> None:
    """Print a commented config, inferred from a sample of a file or a topic.

    For a broker that needs TLS or a login, FILE may be a .toml with a [kafka] table.
    """
    from streamnb.onboarding.draft import draft, kafka_lines
    from streamnb.onboarding.historian import sample_with_label
    from streamnb.onboarding.sample import read_sample

    inputs = with_classes(files, classes)
    file = files[0] if files else None
    kafka = _kafka_table(file, topics, bootstrap_servers, registry)
    label_file = read_sample(labels.path, labels.reading, [label or "label"], as_text=True) if labels else None
    if kafka:
        from streamnb.config import expanded
        from streamnb.onboarding.topic_sample import read_topic_sample
        from streamnb.transports.kafka.kafka_settings import KafkaSettings

        settings = KafkaSettings.read(expanded(kafka)).relative_to(Path(file or "").parent)
        sample = read_topic_sample(settings, label or "label")
        config = draft(sample, settings.input_topics[0], label, id_field, label_file, kafka_lines(kafka))
    else:
        assert file
        known = [name for name in (None if labels else label, id_field) if name]
        sample = sample_with_label(partial(read_sample, inputs, reading), known)
        name = "mail" if sample.is_mail else Path(file).name.partition(".")[0]
        config = draft(sample, name, label, id_field, label_file)
    click.echo(config.text.encode(), nl=False)
    for warning in config.warnings:
        logging.getLogger("streamnb").warning("%s", warning)


def _kafka_table(file: str | None, topics: tuple[str, ...], servers: str | None, registry: str | None) -> "Table":
    """With its variables as they were written, so that no secret is printed. It is empty for a file of events."""
    table: Table = {}
    if file and file.lower().endswith(".toml"):
        try:
            table = tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))["kafka"]
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, KeyError) as error:
            raise ConfigError(f"{file} is not a TOML file with a [kafka] table: {error}") from None
    elif file and not (topics or servers or registry):
        return {}
    elif file or not topics:
        raise click.UsageError("give either a FILE of events or --topic NAME.")
    if topics:
        table["input_topics"] = list(topics)
    if registry:
        table["schema_registry"] = {"url": registry}
    table["bootstrap_servers"] = servers or table.get("bootstrap_servers", "localhost:9092")
    inputs = table.get("input_topics")
    table.setdefault(
        "output_topic", f"{inputs[0]}-predictions" if isinstance(inputs, list) and inputs else "predictions"
    )
    return table
