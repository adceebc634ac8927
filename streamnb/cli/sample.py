from pathlib import Path

import click

from streamnb.cli.options import model_argument, state_option

_AT_A_TIME = 10_000


@click.command("sample")
@model_argument
@click.option("-n", "count", type=click.IntRange(0), default=10, show_default=True, help="How many events.")
@click.option("--class", "label", metavar="NAME", help="Default: every class, in proportion to its prior.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Draw the same events each time.")
@state_option
def command(model_path: Path, count: int, label: str | None, seed: int | None, state: Path | None) -> None:
    """Draw synthetic events from a model. MODEL is a .npz or a config."""
    import numpy as np
    import orjson

    from streamnb.cli.model_argument import open_model
    from streamnb.model.describe import sample

    model = open_model(model_path, state).model
    random = np.random.default_rng(seed)
    for start in range(0, count, _AT_A_TIME):
        events = sample(model, min(count - start, _AT_A_TIME), label and label.strip(), random)
        named = (
            {model.spec.events.id_field: f"sample-{number}"} | event for number, event in enumerate(events, start + 1)
        )
        click.echo(b"\n".join(map(orjson.dumps, named)))
