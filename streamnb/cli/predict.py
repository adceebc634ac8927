import logging
from pathlib import Path

import click

from streamnb.cli.options import file_options, input_arguments, model_argument, state_option
from streamnb.cli.terminal import batches
from streamnb.transports.files.chunk import FileOptions, Input

log = logging.getLogger("streamnb")


@click.command("predict")
@model_argument
@input_arguments
@click.option("--explain", type=click.IntRange(0, 1000), metavar="N", help="Attach N reasons to each prediction.")
@state_option
@file_options
def command(
    model_path: Path, inputs: list[Input], explain: int | None, state: Path | None, reading: FileOptions
) -> None:
    """Score every event of a file; learn nothing. MODEL is a .npz or a config."""
    from streamnb.cli.model_argument import open_model
    from streamnb.deployment.inputs import all_rejected, open_source
    from streamnb.deployment.output_format import as_lines, text_encoder
    from streamnb.model.migrate import migrate
    from streamnb.pipeline.counters import Counters
    from streamnb.pipeline.pipeline import Mode, Pipeline
    from streamnb.pipeline.pipeline_settings import PipelineSettings
    from streamnb.transports.files.sink import Sink
    from streamnb.worker.compiling import warm_up

    opened = open_model(model_path, state)
    settings = opened.config or PipelineSettings.read(opened.model.spec.table())
    if explain is not None:
        settings = settings.model_copy(update={"output": settings.output.model_copy(update={"explain": explain})})
    pipeline = Pipeline(settings, migrate(opened.model, settings.spec), mode=Mode.SCORE)
    counters = Counters()
    stdout = Sink(None)
    encoder = text_encoder(opened.config) if opened.config else None
    source = open_source(inputs, reading, settings.spec, [*pipeline.model.fields.known, *settings.other_fields])
    warm_up(pipeline)
    for results in pipeline.process_file(batches(source, prints_results=True)):
        stdout.write(as_lines(results.output, encoder))
        counters.add(results.counters)
        for record, reason, message in results.output.dead:
            log.warning("rejected %s (%s): %s", record.topic if source.is_mail else record.place, reason, message)
    for sentence in counters.absent_features(pipeline.model):
        log.warning("%s", sentence)
    if counters.outcomes["rejected"] and not counters.scored:
        raise all_rejected(source)
